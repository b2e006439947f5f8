"""Parsing a formula into the terms that it asks for. Nothing in it is ever run as Python."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from regresso.terms.arithmetic import SPACED_HINT, Arithmetic
from regresso.terms.calls import CALLS, Call, sees_call, using_a_column
from regresso.terms.expression import COMPARISONS, Expression, joined
from regresso.terms.formula import Formula, Grouping, Piece, Product, Random, grouping_name
from regresso.terms.tokens import Token, Tokens

# Each `*` doubles the terms, so a short formula could otherwise exhaust memory.
MOST_TERMS = 10_000
# The functions around a target that predictions undo.
RESPONSES = ("log", "log2", "log10", "log1p", "sqrt")


def parse(text: str, names: Sequence[str], reserved: Sequence[str] = ()) -> Formula:
    """`names` are the table's columns. `.` stands for all but the `reserved` and those with another part to play."""
    # What `.` stands for is known only once the whole formula has been read.
    parser = _Parser(Tokens(text), names, reserved, is_final=False)
    formula = parser.formula()
    if not parser.has_dot:
        return formula
    others = replace(formula, products=formula.endogenous, offset=None, random=()).columns()
    others += [name for grouping in formula.groupings for x in grouping for name in x.columns()]
    return _Parser(Tokens(text), names, [*reserved, *others]).formula()


def _distinct(products: Iterable[Product]) -> list[Product]:
    found: dict[frozenset[Piece], Product] = {}
    for product in products:
        found.setdefault(frozenset(product), tuple(dict.fromkeys(product)))
    return list(found.values())


def of_response(response: Expression) -> Formula:
    """A formula without terms. `log(y + 1)` is a transform of `y`, and `log(y / a)` one of the target `y/a`."""
    transform, shift = None, 0.0
    if response.operation in RESPONSES and not response.label:
        transform, response = response.operation, response.arguments[0]
    if transform in ("log", "log2", "log10") and response.operation == "+":
        constant, rest = sorted(response.arguments, key=lambda part: part.operation != "number")
        if constant.operation == "number" and rest.operation == "column":
            shift, response = constant.value, rest
    is_derived = response.operation != "column"
    return Formula(str(response), transform, (), shift=shift, response=response if is_derived else None)


class _Parser(Arithmetic):
    """Between terms `+ - * / : ^` are set operations; inside a call they are arithmetic."""

    def __init__(
        self, tokens: Tokens, names: Sequence[str], reserved: Sequence[str], is_final: bool = True
    ) -> None:
        super().__init__(tokens, names, CALLS)
        self.is_final = is_final
        self.reserved = set(reserved)
        self.target = ""
        self.intercept, self.has_dot = True, False
        self.random: list[Random] = []

    def name(self, token: Token) -> Expression:
        if token.text == self.target:
            self.tokens.fail(token, f"`{token.text}` is the target, so it cannot also be a predictor.")
        return super().name(token)

    def formula(self) -> Formula:
        tokens, first = self.tokens, self.tokens.peek()
        if tokens.sees("~") or first.kind == "end":
            tokens.fail(first, "the target is missing. Write it first, as in `y ~ x`.")
        response = self.arithmetic()
        if not (used := response.columns()):
            tokens.fail(first, "the target needs a column.")
        self.target = used[0] if len(used) == 1 else ""
        self.reserved |= set(used)
        tokens.expect("~", "expected `~` between the target and the terms, as in `y ~ x`.")
        products, offset = self._without_offsets(first, self.terms())
        formula = replace(
            of_response(response), products=tuple(products), intercept=self.intercept, offset=offset
        )
        formula = self._with_later_parts(replace(formula, random=tuple(dict.fromkeys(self.random))))
        if tokens.peek().kind != "end":
            token = tokens.peek()
            hint = " Write a comparison inside I()." if tokens.sees(*COMPARISONS) else SPACED_HINT
            tokens.fail(
                token, f"did not expect `{token.text}` here.{hint * (not tokens.sees(')', '~', '|'))}"
            )
        if not (formula.products or formula.intercept or formula.groupings):
            tokens.fail(tokens.peek(), "nothing is left to fit. `y ~ 1` fits the mean.")
        return formula

    def _without_offsets(
        self, token: Token, products: list[Product]
    ) -> tuple[list[Product], Expression | None]:
        fixed = [product for product in products if any(piece.basis == "offset" for piece in product)]
        if any(len(product) > 1 for product in fixed):
            self.tokens.fail(token, "an offset has no coefficient, so it cannot be part of an interaction.")
        offset = joined("+", [product[0].arguments[0] for product in fixed]) if fixed else None
        return [product for product in products if product not in fixed], offset

    def _with_later_parts(self, formula: Formula) -> Formula:
        """`| firm + year`, and then `| educ ~ near`. Either may be left out."""
        tokens, token = self.tokens, self.tokens.peek()
        if not tokens.take("|"):
            return formula
        if formula.random:
            tokens.fail(token, "random effects cannot go with absorbed effects or instruments.")
        if tokens.first_of("|", "~") != "~":
            absorbed = [] if tokens.peek().text == "0" and tokens.next() else self._groupings("+")
            formula = replace(
                formula, absorbed=tuple(absorbed), intercept=formula.intercept or bool(absorbed)
            )
            plain = {
                product[0].arguments
                for product in formula.products
                if len(product) == 1 and not product[0].basis
            }
            if (both := plain & set(absorbed)) and (self.is_final or not self.has_dot):
                tokens.fail(
                    token,
                    f"`{min(map(grouping_name, both))}` is both a term and a fixed effect, which would absorb it. "
                    "Instruments are written `y ~ x | educ ~ near`.",
                )
            if not tokens.take("|"):
                return formula
        token, endogenous = tokens.peek(), self._plain_terms()
        tokens.expect("~", "expected `~` and the instruments, as in `y ~ x | firm | educ ~ near`.")
        instruments, exogenous = self._plain_terms(), {frozenset(product) for product in formula.products}
        for product in endogenous:
            is_settled = self.is_final or not self.has_dot
            if is_settled and frozenset(product) in exogenous | set(map(frozenset, instruments)):
                name = ":".join(map(str, product))
                tokens.fail(token, f"`{name}` is instrumented, so write it only between `|` and `~`.")
        if self.is_final or not self.has_dot:
            instruments = tuple(product for product in instruments if frozenset(product) not in exogenous)
        return replace(
            formula, products=formula.products + endogenous, endogenous=endogenous, instruments=instruments
        )

    def _plain_terms(self) -> tuple[Product, ...]:
        token = self.tokens.peek()
        products, intercept = self._inner_terms()
        if not (products and intercept):
            self.tokens.fail(token, "expected a column here.")
        return products

    def _inner_terms(self) -> tuple[tuple[Product, ...], bool]:
        """Terms that have an intercept of their own, and whether they keep it."""
        token, outer, count = self.tokens.peek(), self.intercept, len(self.random)
        self.intercept = True
        products, offset = self._without_offsets(token, self.terms())
        if offset or len(self.random) > count:
            self.tokens.fail(token, "offsets and random effects belong among the first terms.")
        intercept, self.intercept = self.intercept, outer
        return tuple(products), intercept

    def _groupings(self, separator: str) -> list[Grouping]:
        """Joined by `+`; or by `/`, which nests each in those before it."""
        found: list[Grouping] = []
        while not found or self.tokens.take(separator):
            parts = [*(found[-1] if found and separator == "/" else ()), self._grouping_column()]
            while self.tokens.take(":", "^"):
                parts.append(self._grouping_column())
            found.append(tuple(dict.fromkeys(parts)))
        if self.tokens.sees("[", "*"):
            self.tokens.fail(
                self.tokens.peek(), "groups are columns, or combinations such as `firm:year`. "
                "For a slope in each group, write `x:C(firm)` among the terms, or `(1 + x | firm)`.",
            )  # fmt: skip
        return list({frozenset(grouping): grouping for grouping in found}.values())

    def _grouping_column(self) -> Expression:
        token = self.tokens.peek()
        if not sees_call(self):
            return using_a_column(self, token, self.atom())
        if (piece := Call(self).read()[0]).basis != "C" or piece.options:
            self.tokens.fail(token, "groups are given by a column, which needs no reference or basis.")
        return piece.arguments[0]

    def _random_effects(self) -> None:
        """`(1 + x | school)`, whose opening bracket has been read."""
        token = self.tokens.peek()
        products, intercept = self._inner_terms()
        if not (bar := self.tokens.take("|", "||")) or not (products or intercept):
            self.tokens.fail(token, "expected a random effect, such as `(1 | school)`.")
        self.random += [
            Random(products, intercept, grouping, bar == "|") for grouping in self._groupings("/")
        ]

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
            elif self._sees_random_effects() and sign == "+":
                self.nested(tokens.next())
                self._random_effects()
                self.close()
            else:
                for product in self._crossed():
                    if sign == "+":
                        found.setdefault(frozenset(product), product)
                    elif found.pop(frozenset(product), None) is None and len(product) == 1:
                        tokens.fail(
                            token,
                            f"`{product[0]}` is not among the terms, so cannot be removed. "
                            "For a difference write `I(a - b)`.",
                        )
                self._limit(len(found), token)
            sign = tokens.take("+", "-")
        return list(found.values())

    def _sees_random_effects(self) -> bool:
        return self.tokens.sees("(") and self.tokens.first_of("|", "||", *COMPARISONS, ahead=1) in ("|", "||")

    def _limit(self, count: int, token: Token) -> None:
        if count > MOST_TERMS:
            self.tokens.fail(token, f"this expands to {count:,} terms, and the limit is {MOST_TERMS:,}.")

    def _joined(self, symbols: Sequence[str], operand: Callable[[], list[Product]]) -> list[Product]:
        left = operand()
        while symbol := self.tokens.take(*symbols):
            token, right = self.tokens.peek(), operand()
            self._limit(len(left) * len(right), token)
            if left == right and len(left) == 1:
                self.tokens.fail(token, "a term is crossed with itself. For a square write `x^2`.")
            if symbol == "/":
                left = left + [sum(left, ()) + b for b in right]
            elif symbol == "%in%":
                left = [a + sum(right, ()) for a in left]
            else:
                left = (left + right) * (symbol == "*") + [a + b for a in left for b in right]
            left = _distinct(left)
        return left

    def _crossed(self) -> list[Product]:
        return self._joined("*/", lambda: self._joined(["%in%"], lambda: self._joined(":", self._operand)))

    def _operand(self) -> list[Product]:
        tokens, token = self.tokens, self.tokens.peek()
        products: list[Product]
        if self._sees_random_effects():
            tokens.fail(token, "random effects can only be added, as in `y ~ x + (1 | school)`.")
        if tokens.sees("(") and not tokens.first_of(*COMPARISONS, ahead=1):
            self.nested(tokens.next())
            products = self.terms()
            self.close()
        elif tokens.take("."):
            self.has_dot = True
            products = list(
                Formula.linear("", [name for name in self.names if name not in self.reserved]).products
            )
        elif sees_call(self):
            products = [Call(self).read()]
        else:
            return [(Piece("", (using_a_column(self, token, self.power()),)),)]
        return self._up_to_order(products) if tokens.sees("^") else products

    def _up_to_order(self, products: list[Product]) -> list[Product]:
        """`(a + b + c)^2` is the terms and their products in pairs."""
        caret, order = self.tokens.next(), self.tokens.next()
        if len(products) < 2 or order.kind != "number" or not order.text.isdecimal() or float(order.text) < 1:
            self.tokens.fail(
                caret,
                "this power is ambiguous. Write `(a + b)^2` for interactions, "
                "`poly(a, b, degree=2)` for a polynomial, or `I((a + b)^2)` for arithmetic.",
            )
        found, newest = list(products), list(enumerate(products))
        for _ in range(int(min(float(order.text), len(products))) - 1):
            self._limit(len(found) + sum(len(products) - 1 - last for last, _ in newest), caret)
            newest = [
                (at, own + products[at]) for last, own in newest for at in range(last + 1, len(products))
            ]
            found += [product for _, product in newest]
        return _distinct(found)
