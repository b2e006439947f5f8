"""Parsing the call of a basis, such as `bs(x, df=6)`, under the names that it has in R and patsy."""

import math
from itertools import pairwise

from regresso.errors import listing, suggest
from regresso.terms.arithmetic import Arithmetic, plain_name
from regresso.terms.expression import Expression
from regresso.terms.formula import BASES, MOST_KNOTS, SHAPES, Option, Piece, Product
from regresso.terms.tokens import Token

SYNONYMS = dict.fromkeys(["factor", "as.factor", "as_factor", "relevel", "as.character", "i"], "C")
OPTION_SYNONYMS = {"reference": "ref", "bins": "breaks", "include_lowest": "include.lowest"}
CALLS = [*BASES, *SYNONYMS]
# Options that are set here, and never written.
INNER = ("place", "omit")
TREATMENT = ("Treatment", "contr.treatment")
OTHER_CONTRASTS = ("Sum", "Helmert", "Poly", "Diff", "contr.sum", "contr.helmert", "contr.poly")


def sees_call(parser: Arithmetic) -> bool:
    token = parser.tokens.peek()
    return token.kind == "name" and plain_name(token.text) in CALLS and parser.tokens.sees("(", ahead=1)


def using_a_column(parser: Arithmetic, token: Token, expression: Expression) -> Expression:
    if not expression.columns():
        parser.tokens.fail(
            token,
            "a term needs a column. Put arithmetic inside I(), and backticks around a name that starts with a digit.",
        )
    return expression


class Call:
    """Reads one call from the parser's tokens."""

    def __init__(self, parser: Arithmetic) -> None:
        self.parser, self.tokens, self.token = parser, parser.tokens, parser.tokens.next()
        name = plain_name(self.token.text)
        self.basis = SYNONYMS.get(name, name)
        self.signature = BASES[self.basis]
        self.arguments: list[Expression] = []
        self.options: dict[str, Option] = {}
        self.by: Product = ()

    def read(self) -> Product:
        """The piece, followed by any that it is multiplied `by`."""
        self.parser.nested(self.tokens.next())
        self._item()
        while self.tokens.take(","):
            self._item()
        self.parser.close()
        self._check()
        # Coefficients are always those of ordinary powers, and the fit is the same either way.
        self.options.pop("raw", None)
        ref = self.options.get("ref")
        if self.token.text == "relevel" and isinstance(ref, float) and ref >= 1 and not ref % 1:
            self.options["place"] = ref  # In R a number counts the levels.
        if self.token.text == "i" and ref is not None:
            self.options["omit"] = 1.0  # fixest leaves the reference out of a product too.
        return (Piece(self.basis, tuple(self.arguments), tuple(self.options.items())), *self.by)

    def _item(self) -> None:
        tokens, token = self.tokens, self.tokens.peek()
        if token.kind == "name" and tokens.sees("=", ahead=1):
            name = OPTION_SYNONYMS.get(tokens.next().text, token.text)
            tokens.next()
            self._option(token, name)
        elif self.basis == "C" and not self.arguments and sees_call(self.parser):
            inner = Call(self.parser).read()[0]
            if inner.basis != "C":
                tokens.fail(token, f"`{token.text}` cannot stand inside another call.")
            self.arguments, self.options = list(inner.arguments), dict(inner.options)
        elif self.basis == "C" and self.arguments and token.text in (*TREATMENT, *OTHER_CONTRASTS):
            self._contrast()
        elif self.arguments and self.parser.sees_list():
            self._option(token, "levels" if self.basis == "C" else self._next_option())
        elif (
            (value := self.parser.arithmetic()).columns()
            and self.arguments
            and self.token.text == "i"
            and not self.by
        ):
            self.by = (Piece("", (value,)),)
        elif value.columns() or not self.arguments:
            self.arguments.append(using_a_column(self.parser, token, value))
        else:
            self._option(token, self._next_option(), [value])

    def _next_option(self) -> str:
        return next((name for name in self.signature.options if name not in self.options), "")

    def _contrast(self) -> None:
        tokens, token = self.tokens, self.tokens.next()
        if token.text not in TREATMENT:
            tokens.fail(
                token,
                "levels are always compared with a reference. `anova` does not depend on that, "
                "and `test` gives any other contrast.",
            )
        if tokens.take("(") and not tokens.take(")"):
            self._item()
            tokens.expect(")", "expected `)` here.")

    def _option(self, token: Token, name: str, values: list[Expression] | None = None) -> None:
        tokens, kinds = self.tokens, self.signature.options
        if name not in kinds or name in (*self.options, *INNER) or (name == "by" and self.by):
            takes = (
                f"takes {listing(own for own in kinds if own not in INNER)}, once each"
                if kinds
                else "takes no options"
            )
            tokens.fail(token, f"`{self.token.text}` {takes}.")
        kind = kinds[name]
        if kind == "column" and values is None:
            by = Call(self.parser).read() if sees_call(self.parser) else None
            self.by = by or (Piece("", (using_a_column(self.parser, token, self.parser.arithmetic()),)),)
            return
        if kind == "shape" and values is None and tokens.peek().kind == "name":
            values = [Expression("text", name=tokens.next().text)]
        found = tuple(map(_constant, values or self.parser.listed(self.parser.arithmetic)))
        if problem := _problem(kind, found):
            tokens.fail(token, f"`{name}` must be {problem}")
        self.options[name] = found if kind in ("numbers", "levels") else found[0]

    def _check(self) -> None:
        signature, given, name = self.signature, self.options, self.token.text
        if not signature.least <= len(self.arguments) <= signature.most:
            wanted = "one column" if signature.most == 1 else f"{signature.least} to {signature.most} columns"
            self.tokens.fail(
                self.token, f"`{name}` takes {wanted}." + " For a surface write `te(a, b)`." * (name == "s")
            )
        problems = {
            "needs a period, as in `fourier(t, period=365.25)`": self.basis == "fourier"
            and "period" not in given,
            "needs a number of bins or their ends, as in `cut(x, c(0, 10, 50))`": self.basis == "cut"
            and "breaks" not in given,
            "takes `df` or `knots`, not both": "df" in given and "knots" in given,
        }
        for problem, is_so in problems.items():
            if is_so:
                self.tokens.fail(self.token, f"`{name}` {problem}.")


def _constant(value: Expression) -> float | str:
    """NaN if it is none."""
    if value.operation == "text":
        return value.name
    return math.nan if value.columns() or value.uses("text") else float(value.evaluate({}))


def _problem(kind: tuple[float, float] | str, found: tuple[float | str, ...]) -> str | None:
    """What an option of this kind should be, if these values are not that."""
    numbers = [value for value in found if not isinstance(value, str) and not math.isnan(value)]
    if isinstance(kind, tuple):
        (least, most), whole = kind, isinstance(kind[0], int)
        is_right = (
            len(found) == len(numbers) == 1 and least <= numbers[0] <= most and not (whole and numbers[0] % 1)
        )
        return None if is_right else f"a {'whole ' * whole}number from {least:g} to {most:g}."
    are_labels = all(value == value for value in found) and len(set(found)) == len(found)
    are_rising = len(numbers) == len(found) <= MOST_KNOTS and all(a < b for a, b in pairwise(numbers))
    is_right, wanted = {
        "flag": (found in [(0,), (1,)], "TRUE or FALSE."),
        "shape": (
            len(found) == 1 and found[0] in SHAPES,
            f"one of four, and there is no shape `{found[0]}`. {suggest(str(found[0]), SHAPES)}",
        ),
        "level": (are_labels and len(found) == 1, "one level, with text in quotation marks."),
        "levels": (are_labels, "a list of different labels, with text in quotation marks."),
        "numbers": (are_rising, f"up to {MOST_KNOTS:,} rising numbers, as in `c(10, 20)`."),
        "column": (False, "a column."),
    }[kind]
    return None if is_right else wanted
