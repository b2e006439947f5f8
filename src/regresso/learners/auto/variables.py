"""The quantities that the automatic model may use, and the factors that it can make of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from regresso.bases import Levels, Line, Spline
from regresso.bases.spline import Distribution
from regresso.bases.tails import LINE_REACH
from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.runtime.threads import map_columns
from regresso.terms.expression import YEAR, Expression, column
from regresso.terms.term import Factor

Kind = Literal["curve", "levels", "cycle", "trend"]

# Each calendar cycle: its kind, its period, its length in days, and how many must be seen.
CYCLES: dict[str, tuple[Kind, float, float, float]] = {
    "day_of_year": ("cycle", YEAR, YEAR, 1.5),
    "day_of_month": ("curve", 31, 31, 6),
    "weekday": ("levels", 7, 7, 2),
    "hour": ("cycle", 24, 1, 2),
}


@dataclass(frozen=True)
class Variable:
    """A `cycle` repeats every `period`. A `trend` is a forecast's time; in a pair it is a line, which can go on."""

    expression: Expression
    kind: Kind
    period: float = 0.0

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.expression)

    def spread(self, rows: Rows) -> Distribution:
        return rows.distribution(self.expression, every_value=self.kind == "levels")

    def distinct(self, rows: Rows) -> int:
        return self.spread(rows).count

    def is_rare(self, rows: Rows, least: int = 30) -> bool:
        """Do fewer than `least` of many rows differ from the usual value, which may be a gap?"""
        if rows.count <= 1000:
            return False
        spread = self.spread(rows)
        gaps = int(np.isnan(self.expression.evaluate(rows.inputs)).sum()) if spread.missing else 0
        return rows.count - max(gaps, spread.shares.max(initial=0.0) * (rows.count - gaps)) < least

    def can_bend(self, rows: Rows) -> bool:
        return self.kind == "curve" and len(self.spread(rows).values) > 2

    def factor(self, rows: Rows, size: int, degree: int) -> Factor:
        """The variable in about `size` columns; levels always have one each."""
        spread = self.spread(rows)
        if self.kind == "levels" or len(spread.values) < 2:
            return Factor((self.expression,), Levels(spread.values, spread.missing))
        if self.kind == "cycle":
            knots = np.linspace(0, self.period, max(degree + 2, min(size, len(spread.values))) + 1)
            return Factor((self.expression,), Spline(knots, degree, cyclic=True, missing=spread.missing))
        return Factor((self.expression,), spread.spline(size, degree))

    def limits(self, rows: Rows) -> tuple[float, float]:
        """How far a straight line in this variable runs."""
        low, high = self.spread(rows).values[[0, -1]].tolist()
        return low - LINE_REACH * (high - low), high + LINE_REACH * (high - low)

    def line(self, rows: Rows) -> Factor:
        spread = self.spread(rows)
        if spread.missing or len(spread.values) < 2:
            return self.factor(rows, 2, 1)
        return Factor(
            (self.expression,), Line(spread.mean, spread.deviation, self.limits(rows)), (spread.mean,)
        )

    def cells(self, rows: Rows, count: int) -> tuple[np.ndarray, int]:
        """Each row's bin, of about `count` and one for missing values, and how many bins there are."""
        spread, x = self.spread(rows), self.expression.evaluate(rows.inputs)
        edges = (
            spread.values[:-1]
            if self.kind == "levels" or len(spread.values) <= count
            else spread.knots(count + 1)[1:-1]
        )
        return np.where(np.isnan(x), len(edges) + 1, np.searchsorted(edges, x)), len(edges) + 2

    def pairs_with(self, other: "Variable") -> bool:
        """Two views of one date make a pair only if one is the time of day: others would just name the day."""
        views = self.expression.operation, other.expression.operation
        return self.expression.columns() != other.expression.columns() or "hour" in views


def variables_of(
    known: Mapping[str, ColumnSchema], rows: Rows, time: str | None, group: str | None
) -> list[Variable]:
    """Each column that varies and, for a date, the calendar cycles that it covers well enough to show."""
    variables = []
    for name, about in known.items():
        kind: Kind = (
            "trend" if name == time else "levels" if about.type.kind == "text" or name == group else "curve"
        )
        variables.append(Variable(column(name), kind))
    for name in (name for name, about in known.items() if about.type.kind == "date" and name != group):
        days = rows.distribution(column(name)).values
        gaps = np.diff(days)
        for operation, (kind, period, length, repeats) in CYCLES.items() if len(days) > 8 else ():
            # Regular samples a cycle or more apart would alias it.
            if days[-1] - days[0] >= repeats * length and (
                np.median(gaps) < 0.51 * length or np.ptp(gaps) > 3 * np.median(gaps)
            ):
                cycle = Variable(Expression(operation, (column(name),)), kind, period)
                if not any(_same_levels(cycle, other, rows) for other in variables):
                    variables.append(cycle)
    counts = map_columns(lambda variable: variable.distinct(rows), variables, rows.count)
    return [variable for variable, count in zip(variables, counts) if count > 1]


def _same_levels(a: Variable, b: Variable, rows: Rows) -> bool:
    """Does the table already have this cycle as a column?"""
    if not a.distinct(rows) == b.distinct(rows) <= 31:
        return False
    return len(np.unique(a.cells(rows, 31)[0] * 64 + b.cells(rows, 31)[0])) == a.distinct(rows)
