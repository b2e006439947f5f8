"""Parsing arithmetic on columns, as it is typed in R or NumPy. Nothing in it is ever run as Python."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from itertools import islice

from msgspec.structs import replace

from regresso.errors import listing, suggest
from regresso.terms.expression import (
    CALENDAR,
    COMPARISONS,
    FUNCTIONS,
    SUMMARIES,
    Expression,
    column,
    joined,
    number,
)
from regresso.terms.tokens import Token, Tokens

# The parser and the expressions that it builds are recursive, and must stay within Python's limit.
MOST_DEPTH = 40
# `scale(x)` holds `x` three times, so nested calls could otherwise multiply without bound.
MOST_PARTS = 10_000
# It stands for infinity, which neither a model file nor an export can hold.
ENDLESS = 1e300
CONSTANTS = {"pi": math.pi, "Inf": ENDLESS, "inf": ENDLESS}
CONSTANTS |= dict.fromkeys(["TRUE", "True", "T"], 1.0) | dict.fromkeys(["FALSE", "False", "F"], 0.0)
SYNONYMS = {
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "ceiling": "ceil", "absolute": "abs", "ln": "log",
    "pmin": "min", "minimum": "min", "pmax": "max", "maximum": "max", "where": "ifelse", "pow": "power",
    "as.double": "as.numeric", "float": "as.numeric", "arcsinh": "asinh", "expit": "plogis",
}  # fmt: skip
# The options that a function may be given in R. Missing values are always passed over.
FLAGS: dict[str, list[tuple[str, float]]] = {
    name: [("na.rm", 1)] for name in ("mean", "median", "sd", "min", "max")
}
FLAGS |= {"scale": [("center", 1), ("scale", 1), ("scale", 0)], "center": [("center", 1)]}
_SHIFTS = "make a column of it first, within each series, in your own tool."
# Functions that users know from elsewhere. A name that is merely spelled alike would be the wrong advice.
ELSEWHERE = {
    **dict.fromkeys(
        ["lag", "lead", "L", "l", "shift", "diff", "d", "cumsum"], f"It depends on other rows: {_SHIFTS}"
    ),
    **dict.fromkeys(["cr", "rcs", "nsk"], "For a natural cubic spline write `ns(x, df=4)`."),
    **dict.fromkeys(["cc", "harmonic"], "For a cycle write `fourier(t, period=12)`."),
    **dict.fromkeys(["ti", "t2"], "For a surface write `te(a, b)`."),
    **dict.fromkeys(["bs", "ns"], "A spline is a term of its own."),
    "round": "Write `floor(x + 0.5)`.",
    "as.integer": "Write `as.numeric(x)` for a comparison, or `floor(x)`.",
    "is.na": "With `--incomplete fill`, each column that has gaps gets an indicator.",
    "quantile": "Write the numbers out.",
    "ordered": "Write `factor(x)`; levels are compared with the first.",
    "cbind": "For successes out of trials, fit their share with the binomial family and the trials as weights.",
    "Error": "For a random intercept write `(1 | subject)`.",
    **dict.fromkeys(["logistic", "SSfpl", "LL.4"], "For a dose response write `y ~ logistic4(dose)`."),
    "SSmicmen": "Write `y ~ michaelis_menten(x)`.",
    "SSasymp": "Write `y ~ exp_decay(x)`.",
    "interaction": "For every combination write `a:b`.",
}
# Only a name this alike is taken for a slip of the finger. Two of three letters that differ in one mean other things.
LEAST_LIKENESS = 0.75
SPACED_HINT = " Put backticks around a name that has spaces or symbols."


def plain_name(text: str) -> str:
    """Without the module that it is written with in Python."""
    return re.sub(r"^(np|numpy|math|pd)\.", "", text)


def _call(operation: str, *arguments: Expression) -> Expression:
    return Expression(operation, arguments)


def _standardised(name: str, x: Expression, spread: str | None) -> Expression:
    centred = _call("-", x, _call("mean", x))
    return replace(_call("/", centred, _call(spread, x)) if spread else centred, label=f"{name}({x})")


def _inverse_sinh(x: Expression) -> Expression:
    size = _call("abs", x)
    root = _call("sqrt", _call("+", _call("^", x, number(2)), number(1)))
    rest = _call("/", _call("^", x, number(2)), _call("+", root, number(1)))
    return replace(_call("*", _call("sign", x), _call("log1p", _call("+", size, rest))), label=f"asinh({x})")


# By name and number of arguments: the functions that are written in terms of others.
_COMPOSED: dict[tuple[str, int], Callable[..., Expression]] = {
    ("I", 1): lambda x: x,
    ("as.numeric", 1): lambda x: replace(_call("*", x, number(1)), label=f"as.numeric({x})"),
    ("scale", 1): lambda x: _standardised("scale", x, "sd"),
    ("standardize", 1): lambda x: _standardised("standardize", x, "std"),
    ("center", 1): lambda x: _standardised("center", x, None),
    ("asinh", 1): _inverse_sinh,
    ("square", 1): lambda x: _call("^", x, number(2)),
    ("power", 2): lambda x, y: _call("^", x, y),
    ("log", 2): lambda x, base: replace(
        _call("/", _call("log", x), _call("log", base)), label=f"log({x}, {base})"
    ),
    ("min", 1): lambda x: replace(_call("least", x), label=f"min({x})"),
    ("max", 1): lambda x: replace(_call("greatest", x), label=f"max({x})"),
    ("clip", 3): lambda x, low, high: _call("min", _call("max", x, low), high),
    ("ifelse", 3): lambda *parts: _call("ifelse", *parts),
}
_UNARY = [*FUNCTIONS, *CALENDAR, *(name for name in SUMMARIES if name not in ("least", "greatest"))]
FUNCTION_NAMES = list(dict.fromkeys([*_UNARY, *(name for name, _ in _COMPOSED)]))


class Arithmetic:
    """Recursive descent, with R's precedence. `outer` are functions that exist, but not inside arithmetic."""

    def __init__(self, tokens: Tokens, names: Sequence[str], outer: Iterable[str] = ()) -> None:
        self.tokens, self.names, self.outer = tokens, dict.fromkeys(names), list(outer)
        self.depth = 0

    def nested(self, token: Token) -> None:
        self.depth += 1
        if self.depth > MOST_DEPTH:
            self.tokens.fail(token, f"this is nested more than {MOST_DEPTH} deep.")

    def close(self) -> None:
        self.depth -= 1
        self.tokens.expect(")", "expected `)` here.")

    def _chain(self, symbols: Iterable[str], operand: Callable[[], Expression]) -> Expression:
        depth, left = self.depth, operand()
        while self.tokens.sees(*symbols):
            self.nested(self.tokens.peek())
            left = _call(self.tokens.next().text, left, operand())
        self.depth = depth
        return left

    def arithmetic(self) -> Expression:
        return self._chain("|", lambda: self._chain("&", self._comparison))

    def _sum(self) -> Expression:
        return self._chain("+-", lambda: self._chain("*/%", self.power))

    def _comparison(self) -> Expression:
        tokens, token = self.tokens, self.tokens.peek()
        if tokens.take("!"):
            self.nested(token)
            found = _call("not", self._comparison())
            self.depth -= 1
            return found
        found = self._sum()
        if tokens.take("%in%"):
            options = self.listed(self._sum)
            either = joined("|", [_call("==", found, option) for option in options])
            found = replace(either, label=f"{found} %in% c({', '.join(map(str, options))})")
        elif symbol := tokens.take(*COMPARISONS):
            found = _call(symbol, found, self._sum())
        if tokens.sees(*COMPARISONS):
            tokens.fail(tokens.peek(), "comparisons cannot be chained. Write `(a < x) & (x < b)`.")
        return found

    def sees_list(self) -> bool:
        tokens = self.tokens
        is_range = tokens.peek().kind == "number" and tokens.sees(":", ahead=1)
        return (
            tokens.sees("[") or is_range or (tokens.peek().text in ("c", "seq") and tokens.sees("(", ahead=1))
        )

    def _sequence(self) -> list[Expression]:
        """`1:5`, `seq(0, 100, 10)` or `seq(0, 100, by=10)`."""
        tokens, token = self.tokens, self.tokens.peek()
        parts: list[Expression] = []
        is_call = token.text == "seq" and tokens.next() and tokens.take("(")
        while not parts or tokens.take("," if is_call else ":"):
            if len(parts) == 2 and tokens.peek().text == "by" and tokens.sees("=", ahead=1):
                tokens.next()
                tokens.next()
            parts.append(self._sum() if is_call else self.atom())
        if is_call:
            tokens.expect(")", "expected `)` here.")
        low, high, step, *_ = (
            *(math.nan if own.columns() else float(own.evaluate({})) for own in parts),
            1.0,
            1.0,
        )
        if not (2 <= len(parts) <= 2 + bool(is_call) and step > 0 and 0 <= (high - low) / step < MOST_PARTS):
            tokens.fail(token, "expected a short, rising sequence, such as `seq(0, 100, by=10)`.")
        return [
            number(float(f"{low + at * step:.15g}")) for at in range(int((high - low) / step + 1e-10) + 1)
        ]

    def listed(self, item: Callable[[], Expression]) -> list[Expression]:
        """`c(1, 2)` or `[1, 2]`, or else one item."""
        tokens = self.tokens
        if not self.sees_list():
            return [item()]
        if tokens.peek().text == "seq" or tokens.sees(":", ahead=1):
            return self._sequence()
        closing = "]" if tokens.next().text == "[" else ")"
        tokens.take("(" * (closing == ")"))
        items = [item()]
        while tokens.take(","):
            items.append(item())
        tokens.expect(closing, f"expected `{closing}` here.")
        return items

    def power(self) -> Expression:
        depth, token = self.depth, self.tokens.peek()
        self.nested(token)
        if sign := self.tokens.take("-", "+"):
            result = _call("negative", self.power()) if sign == "-" else self.power()
        else:
            result = self.atom()
            if self.tokens.take("^"):
                result = _call("^", result, self.power())
        self.depth = depth
        return result

    def atom(self) -> Expression:
        tokens, token = self.tokens, self.tokens.next()
        if token.kind == "number" and math.isfinite(float(token.text)):
            return number(float(token.text))
        if token.kind == "text":
            return Expression("text", name=token.text[1:-1])
        if token.kind == "name" and tokens.take("("):
            return self.call(token)
        if (token.kind, token.text) == ("symbol", "("):
            self.nested(token)
            inner = self.arithmetic()
            self.close()
            return inner
        if token.kind not in ("name", "quoted"):
            mark = {"`": "backtick", "'": "quotation mark", '"': "quotation mark"}.get(token.text)
            tokens.fail(token, f"this {mark} is not closed." if mark else "expected a column here.")
        return self.name(token)

    def name(self, token: Token) -> Expression:
        if token.text in self.names:
            return column(token.text)
        if plain_name(token.text) in CONSTANTS:
            return number(CONSTANTS[plain_name(token.text)])
        spaced = any(name.startswith(token.text) and not name.isidentifier() for name in self.names)
        advice = suggest(token.text, self.names) + SPACED_HINT * spaced
        # A name that is like no column, and is multiplied or divided, may be meant as a parameter.
        if not advice.startswith("Did") and (
            self.tokens.sees("*", "/") or self.tokens.sees("*", "/", "^", ahead=-2)
        ):
            advice += " If it is a parameter of a curve, give each one a `start`."
        self.tokens.fail(token, f"there is no column `{token.text}`. {advice}")

    def call(self, token: Token) -> Expression:
        """The opening bracket has been read."""
        tokens, name = self.tokens, SYNONYMS.get(plain_name(token.text), plain_name(token.text))
        self.nested(token)
        if name == "Q" and tokens.peek().kind == "text":
            quoted = tokens.next()
            self.close()
            return self.name(Token("quoted", quoted.text[1:-1], quoted.start))
        if name not in FUNCTION_NAMES:
            tokens.fail(token, f"there is no function `{token.text}` here. {self._advice(name)}")
        arguments = [self.arithmetic()]
        while tokens.take(","):
            option = tokens.peek().text, tokens.peek(2).text
            if tokens.sees("=", ahead=1) and (option[0], CONSTANTS.get(option[1])) in FLAGS.get(name, ()):
                name = "center" if (name, option[0], CONSTANTS[option[1]]) == ("scale", "scale", 0) else name
                for _ in range(3):
                    tokens.next()
                continue
            if tokens.sees("=", ahead=1):
                if (name, tokens.peek().text) != ("log", "base"):
                    tokens.fail(tokens.peek(), f"`{token.text}` has no option `{tokens.peek().text}`.")
                tokens.next()
                tokens.next()
            arguments.append(self.arithmetic())
        self.close()
        if name in ("min", "max") and len(arguments) > 1:
            return joined(name, arguments)
        if composed := _COMPOSED.get((name, len(arguments))):
            found = composed(*arguments)
            if next(islice(found.parts(), MOST_PARTS, None), None):
                tokens.fail(token, f"this has more parts than the limit, {MOST_PARTS:,}.")
            return found
        if name not in _UNARY or len(arguments) > 1:
            tokens.fail(
                token, f"`{token.text}` cannot take {len(arguments)} argument{'s' * (len(arguments) > 1)}."
            )
        return _call(name, arguments[0])

    def _advice(self, name: str) -> str:
        if name in self.outer:
            return "It cannot stand inside another call."
        if name in ELSEWHERE:
            return ELSEWHERE[name]
        known = {own.lower(): own for own in (*FUNCTION_NAMES, *self.outer)}
        near = get_close_matches(name.lower(), known, 1, LEAST_LIKENESS)
        return f"Did you mean `{known[near[0]]}`?" if near else f"Choose from {listing(known.values(), 99)}."
