"""Giving a formula the numbers that it takes from the table: means, knots, the ends of bins and the codes of text.

They need no target, so they are taken once, from all rows that will be fitted.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

import numpy as np
from msgspec import structs

from regresso.data.derived import are_truths, evaluated, kinds_and_levels, with_text_values
from regresso.data.roles import Columns, Roles
from regresso.data.schema import ColumnSchema
from regresso.errors import FormulaError
from regresso.tables import Scan, Table
from regresso.terms.arithmetic import ENDLESS
from regresso.terms.expression import SUMMARIES, Expression, joined, number
from regresso.terms.formula import MOST_KNOTS, Formula, Piece
from regresso.validation.scores import Spread

# Quantiles are exact up to so many rows. A longer table gives them from this many, evenly spaced.
MOST_SORTED_ROWS = 5_000_000
# As in R, even bins reach past the column's ends by this share of its range.
BIN_MARGIN = 0.001


class _Numbers:
    """What an expression comes to on the rows that will be fitted. Each figure takes a pass."""

    def __init__(self, scan: Scan, roles: Roles) -> None:
        self.scan, self.roles, self.kinds = scan, roles, kinds_and_levels(scan.heading)[0]
        self.spread, self.values = cache(self._spread), cache(self._values)

    def _of_part(self, x: Expression) -> Callable[[Columns], np.ndarray]:
        roles, kinds = self.roles, self.kinds

        def of_part(columns: Columns) -> np.ndarray:
            values = evaluated(x, kinds, columns)
            return values[roles.usable(columns) & ~np.isnan(values)]

        return of_part

    def _spread(self, x: Expression) -> Spread:
        of_part = self._of_part(x)
        return self.scan.parts.reduce(lambda columns: Spread.of(of_part(columns)))

    def _values(self, x: Expression) -> np.ndarray:
        """With the least and the greatest among them."""
        of_part, step = self._of_part(x), 1 + self.scan.heading.n_rows // MOST_SORTED_ROWS

        def thinned(columns: Columns) -> np.ndarray:
            found = of_part(columns)
            return (
                found if step == 1 or not len(found) else np.append(found[::step], [found.min(), found.max()])
            )

        values = np.concatenate(self.scan.parts.gather(thinned))
        return values if len(values) else np.zeros(1)  # The lack of rows is reported when they are counted.

    def summarised(self, part: Expression) -> Expression:
        if part.operation not in SUMMARIES:
            return part
        x = part.arguments[0]
        if not x.columns():
            raise FormulaError(f"`{part}` needs a column.")
        if part.operation in ("mean", "sd", "std"):
            spread = self.spread(x)
            value = spread.mean if part.operation == "mean" else spread.deviation
            value *= (spread.weight / max(spread.weight - 1, 1)) ** 0.5 if part.operation == "sd" else 1
        else:
            value = float(SUMMARIES[part.operation](self.values(x)))
        return Expression("number", value=value, label=str(part))

    def placed(self, piece: Piece) -> Piece:
        if piece.basis == "cut":
            return self._binned(piece)
        return self._with_knots(piece) if piece.basis in ("bs", "ns") else piece

    def _with_knots(self, piece: Piece) -> Piece:
        values = self.values(piece.arguments[0])
        ends = piece.numbers("Boundary.knots") or [float(values.min()), float(values.max())]
        if len(ends) != 2 or not -ENDLESS < ends[0] < ends[1] < ENDLESS:
            raise FormulaError(f"`{piece}` needs a column that varies, or two `Boundary.knots`.")
        knots, least = piece.numbers("knots"), int(piece.option("degree", 1))
        if not all(ends[0] < knot < ends[1] for knot in knots):
            raise FormulaError(f"The knots of `{piece}` must lie between {ends[0]:g} and {ends[1]:g}.")
        if (count := int(piece.option("df", least)) - least) < 0:
            raise FormulaError(f"`{piece}` needs a `df` of at least its degree, {least}.")
        if count and len(inside := values[(values >= ends[0]) & (values <= ends[1])]):
            # A knot at an end, or one repeated more often than the degree, would only add a column of zeros.
            found = np.quantile(inside, np.linspace(0, 1, count + 2)[1:-1]).tolist()
            most = int(piece.option("degree", 3))
            knots = [
                k
                for at, k in enumerate(found)
                if ends[0] < k < ends[1] and (at < most or k > found[at - most])
            ]
        options = dict(piece.options) | {"knots": tuple(knots), "Boundary.knots": tuple(ends)}
        options.pop("df", None)
        return replace(piece, options=tuple(options.items()))

    def _binned(self, piece: Piece) -> Piece:
        """A bin's number is the count of the inner ends that a value passes. Outside all bins it is undefined."""
        x, ends, right = piece.arguments[0], piece.numbers("breaks"), bool(piece.option("right"))
        if len(ends) == 1:
            if ends[0] % 1 or not 2 <= ends[0] <= MOST_KNOTS:
                raise FormulaError(f"`{piece}` needs from 2 to {MOST_KNOTS:,} bins, or a list of their ends.")
            low, high = float(self.values(x).min()), float(self.values(x).max())
            margin = BIN_MARGIN * (high - low or abs(low) or 1.0)
            ends = [
                low - margin,
                *(low + np.arange(1, ends[0]) * ((high - low) / ends[0])).tolist(),
                high + margin,
            ]
        is_closed = bool(piece.option("include.lowest"))
        labels = [str(own) if isinstance(own, str) else f"{own:g}" for own in _tuple(piece.given("labels"))]
        if labels and len(labels) != len(ends) - 1:
            raise FormulaError(f"`{piece}` has {len(ends) - 1} bins, but {len(labels)} labels.")

        def compared(symbol: str, end: float) -> Expression:
            return Expression(symbol, (x, number(end)))

        passed = joined("+", [number(0), *(compared(">" if right else ">=", end) for end in ends[1:-1])])
        above = compared(">=" if is_closed or not right else ">", ends[0])
        inside = Expression("&", (above, compared("<=" if is_closed or right else "<", ends[-1])))
        levels = tuple(labels or _bin_labels(ends, right, is_closed))
        return Piece("", (Expression("/", (passed, inside), label=str(piece), levels=levels),))


def _tuple(option: object) -> tuple[float | str, ...]:
    return option if isinstance(option, tuple) else ()


def _written(end: float, digits: int) -> str:
    if abs(end) >= ENDLESS:
        return f"{'-' * (end < 0)}inf"
    return f"{end if end % 1 == 0 else float(f'{end:.{digits}g}'):.15g}"


def _bin_labels(ends: list[float], right: bool, is_closed: bool) -> list[str]:
    """With as few digits as tell the ends apart."""
    for digits in range(3, 16):
        if len(set(written := [_written(end, digits) for end in ends])) == len(ends):
            break
    labels = [f"({low}, {high}]" if right else f"[{low}, {high})" for low, high in pairwise(written)]
    if is_closed:
        labels[0 if right else -1] = f"[{labels[0 if right else -1][1:-1]}]"
    return labels


def with_truths(formula: Formula, table: Table) -> Formula:
    """In arithmetic, a column of true and false is 1 and 0."""
    truths = {
        name: own.levels
        for name, own in table.columns.items()
        if own.kind == "text" and are_truths(own.levels)
    }

    def as_number(x: Expression) -> Expression:
        if x.operation != "column" or x.name not in truths:
            return x
        level = truths[x.name][0]
        return Expression(
            "==" if level.casefold() == "true" else "!=", (x, Expression("text", name=level)), label=x.name
        )

    def change(part: Expression) -> Expression:
        is_with_text = any(argument.operation == "text" for argument in part.arguments)
        return (
            part if is_with_text else structs.replace(part, arguments=tuple(map(as_number, part.arguments)))
        )

    response = formula.response and formula.response.rewritten(change)
    return replace(formula.rewritten(change), response=response) if truths else formula


def bound_to_table(formula: Formula, scan: Scan, roles: Roles) -> Formula:
    """`roles` say which rows count. Text is coded as in the `scan`."""
    numbers, (kinds, levels) = _Numbers(scan, roles), kinds_and_levels(scan.heading)

    def change(part: Expression) -> Expression:
        return numbers.summarised(with_text_values(part, kinds, levels, must_exist=True))

    response = formula.response and formula.response.rewritten(change)
    return replace(formula.rewritten(change, numbers.placed), response=response)


def bound_to_schemas(formula: Formula, schemas: Mapping[str, ColumnSchema]) -> Formula:
    """With text coded as the model's inputs have it."""
    kinds = {name: schema.type.kind for name, schema in schemas.items()}
    levels = {name: schema.levels for name, schema in schemas.items()}
    return formula.rewritten(partial(with_text_values, kinds=kinds, levels=levels))
