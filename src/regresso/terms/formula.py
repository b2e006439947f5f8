"""Parsing a formula into the terms that it asks for. Nothing in it is ever run as Python."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

from regresso.bases.polynomial import MOST_DEGREE
from regresso.errors import suggest
from regresso.terms.expression import CALENDAR, FUNCTIONS, OPERATORS, Expression, column, exact_number
from regresso.terms.tokens import Token, Tokens

# Each `*` doubles the terms, so a short formula could otherwise exhaust memory.
MOST_TERMS = 10_000
# The parser and the expressions that it builds are recursive, and must stay within Python's limit.
MOST_DEPTH = 40
# The functions that may stand around the target.
RESPONSES = ("log", "log2", "log10", "log1p", "sqrt")
# The bases whose smoothness REML chooses.
PENALISED = ("s", "te", "rbf")
# What a smooth may be held to: the derivative that is bounded, and its sign. As an option, a shape is its place here.
SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}


@dataclass(frozen=True)
class Signature:
    """How many columns a basis takes, and its options' ranges and defaults. Integer bounds mean a whole number."""

    least: int
    most: int
    options: dict[str, tuple[float, float]] = field(default_factory=dict)
    defaults: dict[str, float] = field(default_factory=dict)


BASES = {
    "C": Signature(1, 1),
    "poly": Signature(1, 1000, {"degree": (1, MOST_DEGREE)}),
    "s": Signature(1, 1, {"k": (4, 1000), "shape": (1, len(SHAPES))}, {"k": 20}),
    "offset": Signature(1, 1),
    "te": Signature(2, 3, {"k": (4, 50)}, {"k": 8}),
    "fourier": Signature(1, 1, {"period": (1e-300, 1e300), "order": (1, 1000)}, {"order": 3}),
    "rbf": Signature(1, 1000, {"k": (1, 2000), "width": (1e-3, 1e3)}, {"k": 50, "width": 1}),
}


@dataclass(frozen=True)
class Piece:
    """One factor as written: a name from `BASES`, or "" for an expression as it stands.

    `options` are kept sorted, and without those at their defaults, so that pieces which mean the same are equal.
    """

    basis: str
    arguments: tuple[Expression, ...]
    options: tuple[tuple[str, float], ...] = ()

    def __post_init__(self) -> None:
        if self.options:
            defaults = BASES[self.basis].defaults
            changed = sorted((name, value) for name, value in self.options if value != defaults.get(name))
            object.__setattr__(self, "options", tuple(changed))

    def option(self, name: str, fallback: float = 0) -> float:
        """The value as written, or else its default, or else `fallback`."""
        defaults = BASES[self.basis].defaults if self.basis else {}
        return dict(self.options).get(name, defaults.get(name, fallback))

    @property
    def shape(self) -> str | None:
        return [None, *SHAPES][int(self.option("shape"))]

    def __str__(self) -> str:
        """A short label, which different pieces may share."""
        names = ", ".join(map(str, self.arguments))
        return f"{self.basis}({names})" if self.basis else names

    def spelled_out(self) -> str:
        """A label that no different piece has, and that a formula would read as this piece."""
        parts = [argument.spelled_out() for argument in self.arguments]
        if not self.basis:
            is_arithmetic = self.arguments[0].operation in (*OPERATORS, "negative")
            return f"I({parts[0]})" if is_arithmetic else parts[0]
        given = {name: f'"{self.shape}"' if name == "shape" else exact_number(v) for name, v in self.options}
        parts += [f"{name}={given[name]}" for name in BASES[self.basis].options if name in given]
        return f"{self.basis}({', '.join(parts)})"


Product = tuple[Piece, ...]


@dataclass(frozen=True)
class Formula:
    target: str
    transform: str | None
    products: tuple[Product, ...]
    intercept: bool = True
    offset: Expression | None = None

    @property
    def pieces(self) -> list[Piece]:
        return list(dict.fromkeys(piece for product in self.products for piece in product))

    @property
    def penalised(self) -> bool:
        return any(piece.basis in PENALISED for piece in self.pieces)

    @property
    def open_polynomials(self) -> list[Piece]:
        """Those whose degree is left to cross-validation."""
        return [
            piece for piece in self.pieces if piece.basis == "poly" and "degree" not in dict(piece.options)
        ]

    def columns(self) -> list[str]:
        arguments = [*(x for piece in self.pieces for x in piece.arguments), *filter(None, [self.offset])]
        return list(dict.fromkeys(name for argument in arguments for name in argument.columns()))

    @classmethod
    def linear(cls, target: str, names: Sequence[str]) -> "Formula":
        return cls(target, None, tuple((Piece("", (column(name),)),) for name in names))


def parse(text: str, names: Sequence[str], reserved: Sequence[str] = ()) -> Formula:
    """`names` are the table's columns. `.` stands for all of them but the target and the `reserved`."""
    return _Parser(Tokens(text), names, reserved).formula()


class _Parser:
    """Recursive descent. Between terms `+ - * :` are set operations; inside a call they are arithmetic."""

    def __init__(self, tokens: Tokens, names: Sequence[str], reserved: Sequence[str]) -> None:
        self.tokens = tokens
        self.names = dict.fromkeys(names)
        self.reserved = set(reserved)
        self.target = ""
        self.intercept = True
        self.depth = 0

    def formula(self) -> Formula:
        tokens = self.tokens
        first = self.tokens.peek()
        if tokens.sees("~") or first.kind == "end":
            tokens.fail(first, "the target is missing. Write it first, as in `y ~ x`.")
        response = self.arithmetic()
        transform = None if response.operation == "column" else response.operation
        if transform and (transform not in RESPONSES or response.arguments[0].operation != "column"):
            tokens.fail(first, f"the target must be a column, alone or inside one of {', '.join(RESPONSES)}.")
        self.target = response.columns()[0]
        tokens.expect("~", "expected `~` between the target and the terms, as in `y ~ x`.")
        products = self.terms()
        if tokens.peek().kind != "end":
            hint = " Put backticks around a name that has spaces or symbols." * (not tokens.sees(")", "~"))
            tokens.fail(tokens.peek(), f"did not expect `{tokens.peek().text}` here.{hint}")
        fixed = [product for product in products if any(piece.basis == "offset" for piece in product)]
        if any(len(product) > 1 for product in fixed):
            tokens.fail(first, "an offset has no coefficient, so it cannot be part of an interaction.")
        products, offsets = [p for p in products if p not in fixed], [p[0].arguments[0] for p in fixed]
        offset = reduce(lambda a, b: Expression("+", (a, b)), offsets) if offsets else None
        if not products and not self.intercept:
            tokens.fail(tokens.peek(), "nothing is left to fit. `y ~ 1` fits the mean.")
        return Formula(self.target, transform, tuple(products), self.intercept, offset)

    def terms(self) -> list[Product]:
        tokens = self.tokens
        found: dict[frozenset[Piece], Product] = {}
        sign: str | None = tokens.take("+", "-") or "+"
        while sign:
            token = tokens.peek()
            if (
                token.kind == "number"
                and token.text in ("0", "1")
                and not tokens.sees("*", ":", "/", ahead=1)
            ):
                self.intercept = (tokens.next().text == "1") == (sign == "+")
            else:
                for product in self.crossed():
                    if sign == "+":
                        found.setdefault(frozenset(product), product)
                    elif found.pop(frozenset(product), None) is None and len(product) == 1:
                        tokens.fail(
                            token,
                            f"`{product[0]}` is not among the terms, so cannot be removed. "
                            "For a difference write `I(a - b)`.",
                        )
                self.limit(len(found), token)
            sign = tokens.take("+", "-")
        return list(found.values())

    def limit(self, count: int, token: Token) -> None:
        if count > MOST_TERMS:
            self.tokens.fail(token, f"this expands to {count:,} terms, and the limit is {MOST_TERMS:,}.")

    def joined(self, symbol: str, operand: Callable[[], list[Product]]) -> list[Product]:
        left = operand()
        while self.tokens.take(symbol):
            token = self.tokens.peek()
            right = operand()
            self.limit(len(left) * len(right), token)
            if any(a == b for a in left for b in right) and len(left) == len(right) == 1:
                self.tokens.fail(token, "a term is crossed with itself. For a square write `x^2`.")
            products = [tuple(dict.fromkeys(a + b)) for a in left for b in right]
            left = list({frozenset(p): p for p in (left + right) * (symbol == "*") + products}.values())
        return left

    def crossed(self) -> list[Product]:
        return self.joined("*", lambda: self.joined(":", self.operand))

    def nested(self, token: Token) -> None:
        self.depth += 1
        if self.depth > MOST_DEPTH:
            self.tokens.fail(token, f"this is nested more than {MOST_DEPTH} deep.")

    def close(self) -> None:
        self.depth -= 1
        self.tokens.expect(")", "expected `)` here.")

    def operand(self) -> list[Product]:
        tokens = self.tokens
        token = self.tokens.peek()
        products: list[Product]
        if tokens.take("("):
            self.nested(token)
            products = self.terms()
            self.close()
        elif tokens.take("."):
            others = [name for name in self.names if name != self.target and name not in self.reserved]
            products = list(Formula.linear(self.target, others).products)
        elif token.kind == "name" and token.text in BASES and tokens.sees("(", ahead=1):
            products = [(self.basis(),)]
        else:
            products = [(Piece("", (self.using_a_column(token, self.power()),)),)]
        if tokens.sees("^"):
            tokens.fail(
                tokens.peek(),
                "this power is ambiguous. Write `a*b` for interactions, "
                "`poly(a, b, degree=2)` for a polynomial, or `I((a + b)^2)` for arithmetic.",
            )
        if tokens.sees("/"):
            tokens.fail(tokens.peek(), "for a ratio write `I(a / b)`.")
        return products

    def using_a_column(self, token: Token, expression: Expression) -> Expression:
        if not expression.columns():
            self.tokens.fail(
                token,
                "a term needs a column. Put arithmetic inside I(), "
                "and backticks around a name that starts with a digit.",
            )
        return expression

    def basis(self) -> Piece:
        tokens = self.tokens
        call = self.tokens.next()
        signature = BASES[call.text]
        arguments: list[Expression] = []
        options: dict[str, float] = {}
        self.nested(tokens.next())
        while True:
            token = tokens.peek()
            name = None
            if token.kind == "name" and tokens.sees("=", ahead=1):
                name = tokens.next().text
                tokens.next()
            value = self.shape() if name == "shape" else self.arithmetic()
            if name is None and (value.columns() or not arguments):
                arguments.append(self.using_a_column(token, value))
            else:
                name = name or next((o for o in signature.options if o not in (*options, "shape")), "")
                options[name] = self.option(call, token, name, value, options)
            if not tokens.take(","):
                break
        self.close()
        if not signature.least <= len(arguments) <= signature.most:
            wanted = "one column" if signature.most == 1 else f"{signature.least} to {signature.most} columns"
            tokens.fail(
                call,
                f"`{call.text}` takes {wanted}." + " For a surface write `te(a, b)`." * (call.text == "s"),
            )
        if call.text == "fourier" and "period" not in options:
            tokens.fail(call, "`fourier` needs a period, as in `fourier(t, period=365.25)`.")
        return Piece(call.text, tuple(arguments), tuple(options.items()))

    def shape(self) -> Expression:
        quote = self.tokens.take('"', "'")
        token = self.tokens.next()
        if token.text not in SHAPES:
            self.tokens.fail(token, f"there is no shape `{token.text}`. {suggest(token.text, SHAPES)}")
        if quote:
            self.tokens.expect(quote, "this quotation mark is not closed.")
        return Expression("number", value=float(list(SHAPES).index(token.text) + 1))

    def option(
        self, call: Token, token: Token, name: str, value: Expression, given: dict[str, float]
    ) -> float:
        ranges = BASES[call.text].options
        if name not in ranges or name in given:
            takes = f"takes {' and '.join(ranges)}, once each" if ranges else "takes no options"
            self.tokens.fail(token, f"`{call.text}` {takes}.")
        least, most = ranges[name]
        number = math.nan if value.columns() else float(value.evaluate({}))
        whole = isinstance(least, int)
        if not least <= number <= most or (whole and number % 1):
            self.tokens.fail(
                token, f"`{name}` must be a {'whole ' * whole}number from {least:g} to {most:g}."
            )
        return number

    def chain(self, symbols: str, operand: Callable[[], Expression]) -> Expression:
        depth = self.depth
        left = operand()
        while self.tokens.sees(*symbols):
            self.nested(self.tokens.peek())
            left = Expression(self.tokens.next().text, (left, operand()))
        self.depth = depth
        return left

    def arithmetic(self) -> Expression:
        return self.chain("+-", lambda: self.chain("*/", self.power))

    def power(self) -> Expression:
        depth = self.depth
        token = self.tokens.peek()
        self.nested(token)
        if self.tokens.take("-"):
            result = Expression("negative", (self.power(),))
        else:
            result = self.atom()
            if self.tokens.take("^"):
                result = Expression("^", (result, self.power()))
        self.depth = depth
        return result

    def atom(self) -> Expression:
        tokens = self.tokens
        token = self.tokens.next()
        if token.kind == "number" and math.isfinite(float(token.text)):
            return Expression("number", value=float(token.text))
        is_call = token.kind == "name" and tokens.take("(")
        if is_call or (token.kind, token.text) == ("symbol", "("):
            functions = [*FUNCTIONS, *CALENDAR, "I"]
            if is_call and token.text not in functions:
                advice = (
                    "It cannot stand inside another call."
                    if token.text in BASES
                    else suggest(token.text, [*functions, *BASES])
                )
                tokens.fail(token, f"there is no function `{token.text}` here. {advice}")
            self.nested(token)
            inner = self.arithmetic()
            self.close()
            return Expression(token.text, (inner,)) if is_call and token.text != "I" else inner
        if token.kind not in ("name", "quoted"):
            tokens.fail(
                token, "this backtick is not closed." if token.text == "`" else "expected a column here."
            )
        if token.text not in self.names:
            if token.text == "pi":
                return Expression("number", value=math.pi)
            spaced = any(name.startswith(token.text) and not name.isidentifier() for name in self.names)
            hint = " Put backticks around a name that has spaces or symbols." * spaced
            tokens.fail(token, f"there is no column `{token.text}`. {suggest(token.text, self.names)}{hint}")
        if token.text == self.target:
            tokens.fail(token, f"`{token.text}` is the target, so it cannot also be a predictor.")
        return column(token.text)
