"""The formula of a curve: arithmetic on columns and named parameters, or a call to a curve that has a name."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from regresso.errors import FormulaError, RegressoError, listing, suggest
from regresso.terms.arithmetic import SPACED_HINT, Arithmetic, plain_name
from regresso.terms.derivatives import differentiated, substituted
from regresso.terms.expression import SUMMARIES, Expression, column, number
from regresso.terms.formula import Formula
from regresso.terms.parameters import Bounds, Starts
from regresso.terms.parser import of_response
from regresso.terms.tokens import Token, Tokens

# Each pass takes time in the square of their number, and each profile a fit of all the others.
MOST_PARAMETERS = 100
# It changes no sum but that of zeros.
TINY = 1e-300


@dataclass(frozen=True)
class NamedCurve:
    """`text` is its arithmetic on `x`. If it `is_of_amount`, x cannot be negative.

    `plateaus` are the parameters at which it levels off. A `shift` keeps `shift + x` from zero within the data: it is
    0 or more unless bounds say otherwise.
    """

    text: str
    parameters: tuple[str, ...]
    is_of_amount: bool = True
    plateaus: tuple[str, ...] = ()
    shift: str = ""


NAMED_CURVES = {
    "logistic4": NamedCurve(
        "bottom + (top - bottom) / (1 + (ec50 / x)^hill)",
        ("bottom", "top", "ec50", "hill"),
        plateaus=("bottom", "top"),
    ),
    "michaelis_menten": NamedCurve("vmax * x / (km + x)", ("vmax", "km"), plateaus=("vmax",), shift="km"),
    "exp_decay": NamedCurve(
        "plateau + amplitude * exp(-rate * x)", ("plateau", "amplitude", "rate"), False, ("plateau",)
    ),
    "power_law": NamedCurve("scale * x^exponent", ("scale", "exponent")),
}


@dataclass(frozen=True, kw_only=True)
class CurveFormula(Formula):
    """It has no terms. The `parameters` stand in its `expression` as columns do, and each has a `start` and bounds.

    A curve with a `name` is of one `argument`, and a start that is None is left to it.
    """

    expression: Expression
    parameters: tuple[str, ...]
    start: tuple[float | None, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    name: str = ""
    argument: Expression | None = None

    def columns(self) -> list[str]:
        return [name for name in self.expression.columns() if name not in self.parameters]

    def rewritten(self, change: Callable[[Expression], Expression], finish: object = None) -> "CurveFormula":
        argument = self.argument and self.argument.rewritten(change)
        return replace(self, expression=self.expression.rewritten(change), argument=argument)


def calls_named_curve(text: str) -> bool:
    tokens = Tokens(text)
    while (token := tokens.next()).kind != "end":
        if token.kind == "name" and token.text in NAMED_CURVES and tokens.sees("("):
            return True
    return False


class _Parser(Arithmetic):
    """A parameter hides a column of the same name."""

    def __init__(self, tokens: Tokens, names: Sequence[str]) -> None:
        super().__init__(tokens, names, NAMED_CURVES)
        self.parameters: Sequence[str] = ()
        self.targets: list[str] = []

    def name(self, token: Token) -> Expression:
        text = token.text
        if self.targets == [text]:
            self.tokens.fail(token, f"`{text}` is the target, so it cannot also be in the curve.")
        if text in self.parameters or text in self.names:
            return column(text)
        # Other constants, such as R's `T`, are more likely a temperature that was left out.
        if plain_name(text) == "pi":
            return number(math.pi)
        if text == "e" and self.tokens.sees("^"):
            self.tokens.fail(token, "there is no constant `e`. Write `exp(-k * x)` for `e^(-k * x)`.")
        if not self.parameters:
            self._fail_at(token, f"there is no column `{text}`.", "")
        self._fail_at(
            token, f"`{text}` is neither a column nor a parameter.", " A parameter needs a `start`."
        )

    def _fail_at(self, token: Token, problem: str, remedy: str) -> NoReturn:
        spaced = any(name.startswith(token.text) and not name.isidentifier() for name in self.names)
        advice = suggest(
            token.text, [*self.parameters, *(name for name in self.names if [name] != self.targets)]
        )
        self.tokens.fail(token, f"{problem} {advice}{remedy}{SPACED_HINT * spaced}")

    def call(self, token: Token) -> Expression:
        if token.text in NAMED_CURVES:
            self._fail_beside(token, token.text)
        found = super().call(token)
        if any(
            part.operation in SUMMARIES and set(part.columns()) & set(self.parameters)
            for part in found.parts()
        ):
            self.tokens.fail(token, f"`{token.text}` sums up a whole column, so it cannot hold a parameter.")
        return found

    def _fail_beside(self, token: Token, name: str) -> NoReturn:
        self.tokens.fail(
            token,
            f"`{name}` must be all that follows `~`. To build on it, write it out as "
            f"`{NAMED_CURVES[name].text}`, and give each parameter a `start`.",
        )

    def target(self) -> Formula:
        tokens, first = self.tokens, self.tokens.peek()
        if tokens.sees("~") or first.kind == "end":
            tokens.fail(first, "the target is missing. Write it first, as in `y ~ a * x^b`.")
        response = self.arithmetic()
        self.targets = response.columns()
        if not self.targets:
            tokens.fail(first, "the target needs a column.")
        tokens.expect("~", "expected `~` between the target and the curve, as in `y ~ a * x^b`.")
        return of_response(response)

    def named_curve(self) -> tuple[str, Expression, Expression] | None:
        """Its name, its argument and its arithmetic."""
        tokens, token = self.tokens, self.tokens.peek()
        if token.text not in NAMED_CURVES or not tokens.sees("(", ahead=1):
            return None
        named = NAMED_CURVES[tokens.next().text]
        tokens.next()
        argument = self.arithmetic()
        tokens.expect(
            ")", f"`{token.text}` takes one column, and names its parameters {listing(named.parameters)}."
        )
        if tokens.peek().kind != "end":
            self._fail_beside(tokens.peek(), token.text)
        if clashes := set(argument.columns()) & set(named.parameters):
            tokens.fail(token, f"`{token.text}` has a parameter `{min(clashes)}`, so rename that column.")
        arithmetic = Arithmetic(Tokens(named.text), ["x", *named.parameters]).arithmetic()
        # At a shift of zero, `x / (shift + x)` must still be 0 where x is.
        whole = substituted(arithmetic, {"x": argument})
        plain = Expression("+", (column(named.shift), argument))
        nudged = Expression(
            "+", (Expression("+", (column(named.shift), number(TINY))), argument), label=f"({plain})"
        )
        return token.text, argument, whole.rewritten(lambda part: nudged if part == plain else part)

    def written_curve(self, parameters: Sequence[str]) -> Expression:
        self.parameters, tokens = parameters, self.tokens
        found = self.arithmetic()
        if (token := tokens.peek()).kind != "end":
            hint = " With `start`, a formula is arithmetic, so write a product as `a * x`."
            tokens.fail(token, f"did not expect `{token.text}` here.{hint * (not tokens.sees(')', '~'))}")
        return found


def _check(formula: CurveFormula, starts: Starts, bounds: Bounds) -> None:
    parameters, used = formula.parameters, formula.expression.columns()
    for option, given in [("start", starts), ("bounds", bounds)]:
        for name, _ in given:
            if name not in used or name not in parameters:
                advice = suggest(name, known) if (known := [own for own in parameters if own in used]) else ""
                raise FormulaError(
                    f"`{option}` names `{name}`, which is no parameter of the formula. {advice}".strip()
                )
    if not formula.columns():
        raise FormulaError(
            "The curve uses no column. A name in `start` is a parameter, even if a column has it too."
        )
    for name, start, lower, upper in zip(parameters, formula.start, formula.lower, formula.upper):
        if start is not None and lower < upper and not lower <= start <= upper:
            raise RegressoError(
                f"The start of `{name}`, {start:g}, is outside its bounds, {lower:g} to {upper:g}."
            )
    free = tuple(
        name for name, lower, upper in zip(parameters, formula.lower, formula.upper) if lower < upper
    )
    if not free:
        raise RegressoError("The bounds fix every parameter, so nothing is left to fit.")
    if idle := differentiated(formula.expression, parameters, free).idle:
        raise FormulaError(
            f"The curve only jumps as {listing(idle)} changes, so there is no slope to follow. "
            "For a bend write `max(x - knot, 0)`, and for a step a steep curve such as `tanh((x - knot) / width)`."
        )


def parse_curve(text: str, names: Sequence[str], starts: Starts, bounds: Bounds) -> CurveFormula:
    """`names` are the table's columns."""
    if len(starts) > MOST_PARAMETERS:
        raise FormulaError(f"The curve has {len(starts):,} parameters, and the limit is {MOST_PARAMETERS}.")
    parser, given, limits = _Parser(Tokens(text), names), dict(starts), dict(bounds)
    left = parser.target()
    if named := parser.named_curve():
        name, argument, expression = named
        parameters = NAMED_CURVES[name].parameters
        if shift := NAMED_CURVES[name].shift:
            least, most = limits.get(shift, (-math.inf, math.inf))
            limits[shift] = 0.0 if least == -math.inf and most > 0 else least, most
    else:
        parameters = tuple(given)
        name, argument, expression = "", None, parser.written_curve(parameters)
    lower, upper = zip(*(limits.get(own, (-math.inf, math.inf)) for own in parameters))
    formula = CurveFormula(
        **vars(left), expression=expression, parameters=parameters, start=tuple(map(given.get, parameters)),
        lower=lower, upper=upper, name=name, argument=argument,
    )  # fmt: skip
    _check(formula, starts, bounds)
    return formula
