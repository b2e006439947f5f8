"""The columns that a profile can vary: how each is spread, which values to try, and how people read them."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np
from msgspec.structs import replace
from scipy.special import ndtr, ndtri

from regresso.bases import Line
from regresso.data.schema import ColumnSchema
from regresso.modelfile.population import Marginal
from regresso.modelfile.record import ModelRecord
from regresso.predictors.additive import Effect
from regresso.present.profiles.population import MOST_DISCRETE, level_columns
from regresso.present.rounding import is_crowded_near_zero, roundest
from regresso.terms.expression import column
from regresso.terms.labels import WEEKDAYS

# A number is tried at about this many values, and at more if it has cycles that should show.
POINTS, CYCLIC_POINTS = 60, 1500
# They stop this share of the rows' usual range beyond it, as a far outlier would squeeze all else into a corner.
MARGIN = 0.25
# Fewer groups than this say less about a number than its range does.
FEW_GROUPS = 4
# A group with under this share of the rows may owe its mean to one wild value.
TINY_GROUP = 0.005
# A number that divides the rows into lines is set near these quantiles, unless it has at most so many values.
LINE_QUANTILES, MOST_LINES = np.array([0.1, 0.5, 0.9]), 5
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


@dataclass
class Variable:
    """A column, or a cycle of one. `levels` are all the values of one that is no quantity.

    A `cycle` is a calendar operation such as "weekday", or "phase" for a place within any other period. The
    marginal is a guess unless it `is_counted`. It `is_key` if the model has a fit for each of its levels.
    """

    schema: ColumnSchema
    marginal: Marginal
    rows: int
    levels: np.ndarray | None = None
    cycle: str = ""
    is_counted: bool = False
    is_key: bool = False

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def is_date(self) -> bool:
        return self.schema.type.kind == "date"

    @property
    def is_nominal(self) -> bool:
        """Whether its values have no order."""
        is_code = (
            self.levels is not None and (self.is_key or len(self.levels) > MOST_DISCRETE) and not self.is_date
        )
        return bool(self.schema.levels) or is_code

    @cached_property
    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """The marginal's values and shares, with the unlisted levels in the middle. The shares sum to 1."""
        values, shares = self.marginal.values, self.marginal.shares
        if self.levels is not None and (self.marginal.unlisted or not len(values)):
            rest = np.setdiff1d(self.levels, values)
            at, each = len(values) // 2, (self.marginal.unlisted or 1.0) / max(len(rest), 1)
            values, shares = np.insert(values, at, rest), np.insert(shares, at, np.full(len(rest), each))
        return (values, shares / shares.sum()) if len(values) else (np.array([np.nan]), np.ones(1))

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The range, less any far outliers."""
        values, shares = self.atoms
        low, high = self.schema.range or (values.min(), values.max())
        if self.marginal.is_discrete or len(values) < FEW_GROUPS:
            return low, high
        first, last = values[int(shares[0] < TINY_GROUP)], values[-1 - int(shares[-1] < TINY_GROUP)]
        room = MARGIN * (last - first) or np.inf
        return float(np.clip(first - room, low, high)), float(np.clip(last + room, low, high))

    @cached_property
    def _knots(self) -> tuple[np.ndarray, np.ndarray]:
        """Normal scores, and the values there. A group of equal values is level from end to end."""
        (values, shares), (low, high) = self.atoms, self.ends
        middles, least = np.cumsum(shares) - shares / 2, min(0.5 / self.rows, shares.min() / 4)
        is_tied = (shares > 2 * np.median(shares)) | np.isin(values, [low, high])
        reach = np.outer(0.49 * shares * is_tied, [-1, 1])
        places = np.r_[least, np.clip((middles[:, None] + reach).ravel(), least, 1 - least), 1 - least]
        return ndtri(places), np.r_[min(low, values[0]), values.repeat(2), max(high, values[-1])]

    def at_scores(self, scores: np.ndarray, in_steps: bool = True) -> np.ndarray:
        """The values that have these normal scores."""
        values, shares = self.atoms
        if self.marginal.is_discrete:
            return values[np.searchsorted(np.cumsum(shares)[:-1], ndtr(scores))]
        found, step = np.interp(scores, *self._knots), self.marginal.step
        return np.rint(found / step) * step if step and in_steps else found

    def scores_of(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `at_scores`, for a number. A value that many rows share gets the middle of their scores."""
        values, shares = self.atoms
        if self.marginal.is_discrete:
            return np.interp(x, values, ndtri(np.cumsum(shares) - shares / 2))
        scores, values = self._knots
        distinct, members = np.unique(values, return_inverse=True)
        return np.interp(x, distinct, ndtri(np.bincount(members, ndtr(scores)) / np.bincount(members)))

    def quantiles(self, shares: np.ndarray | float) -> np.ndarray:
        return self.at_scores(ndtri(np.asarray(shares, dtype=np.float64)))

    def evenly(self, count: int) -> np.ndarray:
        """So many values, each standing for an equal share of the rows."""
        return self.quantiles((np.arange(count) + 0.5) / count)

    def weighted_values(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """About so many values that stand for all rows, with their shares. A missing value is one of them."""
        values, shares = self.atoms
        if len(values) > most or (len(values) < FEW_GROUPS and not self.marginal.is_discrete):
            values, shares = self.evenly(most), np.full(most, 1 / most)
        if missing := self.marginal.missing:
            return np.append(values, np.nan), np.append(shares * (1 - missing), missing)
        return values, shares

    def share_of(self, levels: np.ndarray) -> np.ndarray:
        values, shares = self.atoms
        order = np.argsort(values)
        places = order[np.minimum(np.searchsorted(values[order], levels), len(order) - 1)]
        found = shares[places] * (values[places] == levels) * (1 - self.marginal.missing)
        return np.where(np.isnan(levels), self.marginal.missing, found)

    @property
    def is_few(self) -> bool:
        """Whether it is to be shown value by value, with nothing between them."""
        return self.levels is not None or (self.marginal.is_discrete and len(self.marginal.values) <= 2)

    @property
    def is_skewed(self) -> bool:
        low, high = self.ends
        return not (self.is_date or self.cycle) and is_crowded_near_zero(
            low, float(self.quantiles(0.5)), high
        )

    def grid(self, points: int = POINTS) -> np.ndarray:
        """Every level; or numbers across the range, closer together where the rows are."""
        if self.levels is not None:
            return np.append(self.levels, [np.nan] * self.schema.gaps)
        if self.marginal.is_discrete:
            return np.union1d(self.marginal.values, self.ends)
        (low, high), step = self.ends, self.marginal.step
        found = np.append(np.linspace(low, high, points - points // 3), self.evenly(points // 3))
        found = np.append(found, np.geomspace(low, high, points // 2)[1:-1]) if self.is_skewed else found
        if step:
            is_short = high - low <= step * points * (1 + bool(self.cycle))
            found = np.arange(low, high + step / 2, step) if is_short else np.rint(found / step) * step
            found = np.rint(found / step) * step
        elif not self.is_date and high > low:
            slack = (found if self.is_skewed else high - low) / points / 20
            found = np.where(
                np.isin(found, [low, high]), found, roundest(found - slack, found, found + slack, False)
            )
        return np.unique(np.clip(found, low, high))

    def commonest(self, most: int) -> np.ndarray:
        """In their own order."""
        levels = self.grid()
        return levels[np.sort(np.argsort(-self.share_of(levels), kind="stable")[:most])]

    def round_quantiles(self, shares: np.ndarray) -> np.ndarray:
        """Round values of a number near these quantiles."""
        near = self.quantiles(shares)
        if self.marginal.is_discrete:
            return near
        low, high = (self.quantiles(np.clip(shares + side, 1e-3, 1 - 1e-3)) for side in (-0.03, 0.03))
        found, step = roundest(low, near, high, self.is_date), self.marginal.step
        return np.where(low < high, np.rint(found / step) * step if step else found, near)

    def few_values(self) -> np.ndarray:
        """For each of which a line may be drawn."""
        if self.levels is not None or len(self.grid()) <= MOST_LINES:
            return self.grid()
        found = np.unique(self.round_quantiles(LINE_QUANTILES))
        return (
            found
            if len(found) > 1
            else np.unique(np.append(found, self.round_quantiles(np.array([0.01, 0.99]))))
        )

    def usual(self) -> float:
        """The commonest level, or a round number near the median."""
        if self.levels is not None:
            return float(self.atoms[0][self.atoms[1].argmax()])
        return float(self.round_quantiles(np.array([0.5]))[0])

    def label(self, value: float) -> str:
        if value != value or not self.cycle:
            is_plain = value == value and self.schema.type.kind == "number" and not self.schema.type.zero
            return f"{value + 0.0:.10g}" if is_plain and abs(value) < 1e10 else self.schema.label(value)
        if self.cycle == "weekday":
            return WEEKDAYS[int(value) % 7]
        if self.cycle == "month":
            return MONTHS[int(value - 1) % 12]
        if self.cycle == "hour":
            return "{:02}:{:02}".format(*divmod(round(value * 60), 60))
        if self.cycle == "day_of_year":
            day = date(1970, 1, 1) + timedelta(days=int(min(value, 364)))
            return f"{day.day} {MONTHS[day.month - 1]}"
        return f"{value:.4g}"


def _from_counts(record: ModelRecord, name: str, levels: np.ndarray | None) -> Marginal | None:
    """Earlier releases counted the rows along their leading terms."""
    additive = record.predictor.additive
    for term, counts in record.plot_data.coverage.items():
        effects = additive.named.get(term, []) if additive else []
        arguments = [str(argument) for argument in effects[0].term.arguments] if effects else [term]
        bins, rows = counts.bins[0], counts.rows
        if arguments != [name] or rows.ndim > 1 or not rows.any() or bins.levels != (levels is not None):
            continue
        values, shares = bins.centres[rows > 0], rows[rows > 0] / rows.sum()
        if levels is None:
            return Marginal(values, shares)
        if values[-1] < len(levels):
            return Marginal(levels[values.astype(np.intp)], shares, True)
    return None


def _assumed(schema: ColumnSchema, levels: np.ndarray | None) -> Marginal:
    """For want of anything better, the rows are taken to be spread evenly."""
    if levels is not None:
        return Marginal(np.zeros(0), np.zeros(0), True, unlisted=1.0)
    low, high = schema.range or (1.0, 1.0)
    middles = (np.arange(8) + 0.5) / 8
    return Marginal(low * (1 - middles) + high * middles, np.full(8, 1 / 8))


def _is_plain_line(effect: Effect) -> bool:
    basis = effect.term.factors[0].basis
    return isinstance(basis, Line) and (basis.centre, basis.scale) == (0, 1)


def _of_group(record: ModelRecord, variable: Variable) -> Variable:
    """One of many groups has no marginals of its own, but a straight line's mean and importance tell where it lies."""
    additive, ends = record.predictor.additive, variable.schema.range
    effects = additive.main_effect(column(variable.name)) if additive and ends else []
    if not (ends and effects and _is_plain_line(effects[0]) and (slope := effects[0].coef[0])):
        return variable
    importance = next(term.importance for term in record.terms if term.name == effects[0].term.name)
    scores = ndtri((np.arange(9) + 0.5) / 9)
    values = effects[0].mean / slope + importance / abs(slope) * np.r_[-2, scores, 2]
    values, step = np.clip(values, *ends), variable.marginal.step
    own = np.rint(values[[0, -1]] / step) * step if step else values[[0, -1]]
    marginal = Marginal(values[1:-1], np.full(9, 1 / 9), step=step)
    return Variable(replace(variable.schema, range=(float(own[0]), float(own[1]))), marginal, variable.rows)


def variables_of(record: ModelRecord) -> dict[str, Variable]:
    """For every column that the model reads."""
    schemas, population = {own.name: own for own in record.columns}, record.plot_data.population
    all_levels, found = level_columns(record.predictor, schemas), {}
    for name, schema in schemas.items():
        levels, marginal = all_levels.get(name), population.marginals.get(name) if population else None
        if marginal and levels is not None and not np.isin(marginal.values, levels).all():
            marginal = None  # A level may have been dropped after the rows were counted.
        counted = marginal or _from_counts(record, name, levels)
        marginal = counted or _assumed(schema, levels)
        found[name] = Variable(
            schema, marginal, max(record.statistics.rows, 1), levels, is_counted=bool(counted)
        )
        found[name].is_key = bool(record.groups and record.groups.column == name)
        if population and population.target is None and not (marginal.is_discrete or marginal.missing):
            found[name] = _of_group(record, found[name])
    return found
