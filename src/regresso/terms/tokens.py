"""A formula as a stream of tokens that can point at any of them in an error."""

import re
from dataclasses import dataclass
from typing import NoReturn

from regresso.errors import FormulaError

# A longer text is refused, so that a mistake such as passing a file's contents fails at once.
MOST_CHARACTERS = 100_000
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?:\w+::)?(?P<name>[^\W\d][\w.]*)"
    r"|`(?P<quoted>[^`]+)`|(?P<text>'[^']*'|\"[^\"]*\")|(?P<symbol>\*\*|[<>=!]=|\|\||&&|%in%|%%|\S))"
)
_SAME_SYMBOLS = {"**": "^", "&&": "&", "%%": "%"}


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    start: int


class Tokens:
    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise FormulaError(
                f"The formula has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}."
            )
        self.text = text
        self._at = 0
        self._tokens = [
            Token(
                kind,
                _SAME_SYMBOLS.get(match[kind], match[kind]) if kind == "symbol" else match[kind],
                match.start(kind),
            )
            for match in _TOKEN.finditer(text.rstrip())
            if (kind := match.lastgroup)
        ]

    def peek(self, ahead: int = 0) -> Token:
        at = self._at + ahead
        return self._tokens[at] if at < len(self._tokens) else Token("end", "", len(self.text.rstrip()))

    def next(self) -> Token:
        self._at += 1
        return self.peek(-1)

    def sees(self, *symbols: str, ahead: int = 0) -> bool:
        return self.peek(ahead).kind == "symbol" and self.peek(ahead).text in symbols

    def first_of(self, *symbols: str, ahead: int = 0) -> str | None:
        """The first of these to come, outside inner brackets and before the present ones close."""
        depth = 0
        while depth >= 0 and self.peek(ahead).kind != "end":
            if not depth and self.sees(*symbols, ahead=ahead):
                return self.peek(ahead).text
            depth += self.sees("(", ahead=ahead) - self.sees(")", ahead=ahead)
            ahead += 1
        return None

    def take(self, *symbols: str) -> str | None:
        return self.next().text if self.sees(*symbols) else None

    def expect(self, symbol: str, problem: str) -> None:
        if not self.take(symbol):
            self.fail(self.peek(), problem)

    def fail(self, token: Token, problem: str) -> NoReturn:
        start = max(0, token.start - 50)
        shown = re.sub(r"\s", " ", self.text[start : token.start + 30])
        pointer = " " * (token.start - start) + "^"
        raise FormulaError(
            f"In the formula, at character {token.start + 1}: {problem}\n    {shown}\n    {pointer}"
        )
