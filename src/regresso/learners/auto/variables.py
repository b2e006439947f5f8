"""The quantities that the automatic model may use, and the factors that it can make of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, cast

import numpy as np

from regresso.bases import Levels, Line, Spline
from regresso.bases.spline import Distribution
from regresso.bases.tails import LINE_REACH
from regresso.data.schema import ColumnSchema
from regresso.data.training import Training
from regresso.learners.auto.codes import behaves_as_codes
from regresso.learners.terms.smooth import SmoothFit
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
# With no more dates than this, no cycle can be told from noise.
FEW_DAYS = 8
# Dates on a regular grid show a cycle only if the grid's step is about half its length, or less.
NYQUIST = 0.51
# Dates that are never closer than this many days are on a grid of months, whichever day of each they fall on.
LEAST_MONTHLY_GAP = 25
# So many rows show whether a column of whole numbers holds codes.
CODE_ROWS = 25_000
# No calendar cycle that a table would hold as a column has more levels.
LONGEST_MONTH = 31
# Among more than so many rows, a variable that differs in fewer than the second figure is too rare to judge.
MANY_ROWS, RARE_ROWS = 1000, 30


@dataclass(frozen=True)
class Variable:
    """A `cycle` repeats every `period`. A `trend` is a forecast's time; in a pair it is a line, which can go on.

    With a `direction` of 1 the prediction may only rise with it, and with -1 only fall. With `most_knots` its curve
    is a broken line of no more.
    """

    expression: Expression
    kind: Kind
    period: float = 0.0
    direction: int = 0
    most_knots: int = 0

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.expression)

    @property
    def label(self) -> str:
        """As one of several in a term's name."""
        return f"({self.expression})" if len(self.expression.arguments) > 1 else str(self.expression)

    def distribution(self, training: Training) -> Distribution:
        return training.distribution(self.expression, every_value=self.kind == "levels")

    def distinct(self, training: Training) -> int:
        return self.distribution(training).count

    def is_rare(self, training: Training, least: int = RARE_ROWS) -> bool:
        """Do fewer than `least` of many rows differ from the usual value, which may be a gap?"""
        if training.sample.count <= MANY_ROWS:
            return False
        spread = self.distribution(training)
        gaps = int(np.isnan(self.expression.evaluate(training.sample.inputs)).sum()) if spread.missing else 0
        return (
            training.sample.count - max(gaps, spread.shares.max(initial=0.0) * (training.sample.count - gaps))
            < least
        )

    def can_bend(self, training: Training) -> bool:
        return self.kind == "curve" and len(self.distribution(training).values) > 2

    def factor(self, training: Training, size: int, degree: int) -> Factor:
        """The variable in about `size` columns; levels always have one each."""
        spread = self.distribution(training)
        if self.kind == "levels" or len(spread.values) < 2:
            return Factor((self.expression,), Levels(spread.values, spread.missing))
        if self.kind == "cycle":
            knots = np.linspace(0, self.period, max(degree + 2, min(size, len(spread.values))) + 1)
            return Factor((self.expression,), Spline(knots, degree, cyclic=True, missing=spread.missing))
        if self.most_knots:
            size, degree = min(size, self.most_knots), 1
        return Factor((self.expression,), spread.spline(size, degree))

    def limits(self, training: Training) -> tuple[float, float]:
        """How far a straight line in this variable runs. A small difference of two columns is too soon left behind."""
        reach = 0.0 if len(self.expression.columns()) > 1 else LINE_REACH
        low, high = self.distribution(training).values[[0, -1]].tolist()
        return low - reach * (high - low), high + reach * (high - low)

    def line(self, training: Training) -> Factor:
        spread = self.distribution(training)
        if spread.missing or len(spread.values) < 2:
            return self.factor(training, 2, 1)
        return Factor(
            (self.expression,), Line(spread.mean, spread.deviation, self.limits(training)), (spread.mean,)
        )

    def cells(self, training: Training, count: int) -> tuple[np.ndarray, int]:
        """Each row's bin, of about `count` and one for missing values, and how many bins there are."""
        spread, x = self.distribution(training), self.expression.evaluate(training.sample.inputs)
        edges = (
            spread.values[:-1]
            if self.kind == "levels" or len(spread.values) <= count
            else spread.knots(count + 1)[1:-1]
        )
        return np.where(np.isnan(x), len(edges) + 1, np.searchsorted(edges, x)), len(edges) + 2

    def pairs_with(self, other: "Variable") -> bool:
        """Two views of one date make a pair only if one is the time of day: others would just name the day."""
        if "trend" in (self.kind, other.kind) and (self.direction or other.direction):
            return False  # A trend goes on without end, and would in time turn any slope round.
        views = self.expression.operation, other.expression.operation
        return self.expression.columns() != other.expression.columns() or "hour" in views


def variables_of(
    schemas: Mapping[str, ColumnSchema],
    training: Training,
    time: str | None,
    group: str | None,
    directions: Mapping[str, int],
    codes: bool = True,
) -> list[Variable]:
    """Each column that varies and, for a date, the calendar cycles that it covers well enough to show.

    With `codes`, whole numbers that behave as names are levels.
    """
    variables = []
    for name, schema in schemas.items():
        is_levels = schema.type.kind == "text" or name == group
        is_levels = is_levels or (codes and name not in directions and _holds_codes(schema, training))
        kind: Kind = "trend" if name == time else "levels" if is_levels else "curve"
        variables.append(Variable(column(name), kind, direction=directions.get(name, 0)))
    for name in (
        n for n, schema in schemas.items() if schema.type.kind == "date" and n not in (group, *directions)
    ):
        days = training.distribution(column(name)).values
        for operation, (kind, period, length, repeats) in CYCLES.items() if len(days) > FEW_DAYS else ():
            if days[-1] - days[0] >= repeats * length and _grid_step(days) < NYQUIST * length:
                cycle = Variable(Expression(operation, (column(name),)), kind, period)
                if not any(_same_levels(cycle, other, training) for other in variables):
                    variables.append(cycle)
    counts = map_columns(lambda variable: variable.distinct(training), variables, training.sample.count)
    return [
        variable
        for variable, count in zip(variables, counts)
        if count > 1 + bool(variable.direction and variable.distribution(training).missing)
    ]


def strengths(fit: SmoothFit, variables: list[Variable]) -> dict[Variable, float]:
    """The variance of the factorised terms that hold each variable, the greatest first."""
    found = dict.fromkeys(variables, 0.0)
    for term, share in zip(fit.problem.terms, fit.posterior.shares_of_noise()):
        for variable in cast(tuple[Variable, ...], term.identity):
            found[variable] = found.get(variable, 0.0) + share * fit.posterior.noise
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _holds_codes(schema: ColumnSchema, training: Training) -> bool:
    if schema.type.kind != "number" or not schema.range or schema.range[0] % 1 or schema.range[1] % 1:
        return False
    rows = training.rows(CODE_ROWS)
    return behaves_as_codes(rows.inputs[schema.name], rows)


def _grid_step(days: np.ndarray) -> float:
    """In days, the step of the coarsest grid on which these sorted dates lie.

    Leaving rows out can only make it coarser, so no fold is offered a cycle that the final fit is not.
    """
    seconds = np.rint(days * 86400).astype(np.int64)
    if np.diff(days).min() >= LEAST_MONTHLY_GAP:
        months = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
        return float(np.gcd.reduce(np.diff(months))) * YEAR / 12
    return float(np.gcd.reduce(np.diff(seconds))) / 86400


def _same_levels(a: Variable, b: Variable, training: Training) -> bool:
    """Does the table already have this cycle as a column?"""
    if not a.distinct(training) == b.distinct(training) <= LONGEST_MONTH:
        return False
    (first, _), (second, count) = a.cells(training, LONGEST_MONTH), b.cells(training, LONGEST_MONTH)
    return len(np.unique(first * count + second)) == a.distinct(training)
