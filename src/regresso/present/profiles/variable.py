"""A column that a profile can vary: how it is spread, which values to try, and how people read them."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from regresso.data.schema import ColumnSchema
from regresso.modelfile.population import Marginal
from regresso.present.profiles.population import MOST_DISCRETE
from regresso.present.rounding import is_crowded_near_zero, roundest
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
    The time of a forecast takes only the `times` of its grid.
    """

    schema: ColumnSchema
    marginal: Marginal
    rows: int
    levels: np.ndarray | None = None
    cycle: str = ""
    is_counted: bool = False
    is_key: bool = False
    times: np.ndarray | None = None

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
        found = np.interp(scores, *self._knots)
        return self._snapped(found) if in_steps else found

    def _snapped(self, x: np.ndarray) -> np.ndarray:
        """The nearest values that the column can have."""
        if (times := self.times) is not None:
            return times[np.searchsorted(times[1:] / 2 + times[:-1] / 2, x)]
        return np.rint(x / step) * step if (step := self.marginal.step) else x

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
        return self.levels is not None or self.marginal.is_binary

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
        seen = np.union1d(self.marginal.values, self.ends) if self.marginal.is_discrete else np.zeros(0)
        if self.is_few:
            return seen
        (low, high), step = self.ends, self.marginal.step
        found = np.append(np.linspace(low, high, points - points // 3), self.evenly(points // 3))
        found = np.append(found, np.geomspace(low, high, points // 2)[1:-1]) if self.is_skewed else found
        if self.times is not None:
            found = self.times if len(self.times) <= points else self._snapped(found)
        elif step:
            is_short = high - low <= step * points * (1 + bool(self.cycle))
            found = self._snapped(np.arange(low, high + step / 2, step) if is_short else found)
        elif not self.is_date and high > low:
            slack = (found if self.is_skewed else high - low) / points / 20
            found = np.where(
                np.isin(found, [low, high]), found, roundest(found - slack, found, found + slack, False)
            )
        return np.union1d(np.clip(found, low, high), seen)

    @cached_property
    def distinct(self) -> int:
        """About how many values it has, up to those of its grid."""
        return len(self.marginal.values if self.marginal.is_discrete and self.levels is None else self.grid())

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
        return np.where(low < high, self._snapped(roundest(low, near, high, self.is_date)), near)

    def few_values(self) -> np.ndarray:
        """For each of which a line may be drawn."""
        if self.marginal.is_discrete and self.levels is None and len(self.marginal.values) <= MOST_LINES:
            return self.marginal.values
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
