"""Which columns of new rows are spread otherwise than the training rows were.

The measure is the population stability index, less what chance adds to it. By custom 0.1 is a shift, and 0.25 a large
one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import bdtrc, chdtrc

from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.modelfile.population import Marginal
from regresso.modelfile.record import ModelRecord
from regresso.present.profiles.population import level_columns
from regresso.present.wording import number

LEAST_INDEX = 0.1
# Chance names a column of a table that has not drifted this seldom.
FALSE_ALARMS = 0.01
# A number is compared in so many ranges. One of levels is compared in up to twice as many of its commonest.
RANGES = 10
# The training rows' spread is known at least as well as from a sample of this many.
KNOWN_ROWS = 400
# A column is named if this share of its rows lie outside the training range, whatever its index.
LEAST_OUTSIDE = 0.05


@dataclass(frozen=True)
class _Cells:
    """The ranges or levels of a column, followed by one cell for all other values and one for missing ones."""

    marginal: Marginal
    is_labels: bool

    @property
    def _are_levels(self) -> bool:
        return self.is_labels or bool(self.marginal.unlisted)

    @property
    def listed(self) -> np.ndarray:
        """The levels, or the edges between the ranges."""
        values, shares = self.marginal.values, self.marginal.shares
        if self._are_levels:
            return np.sort(values[np.argsort(-shares, kind="stable")[: 2 * RANGES]])
        order = np.argsort(values)
        values, tenths = (
            values[order],
            np.floor(RANGES * (np.cumsum(shares[order]) - shares[order] / 2) / (shares.sum() or 1)),
        )
        return (values[1:] / 2 + values[:-1] / 2)[np.diff(tenths) > 0]

    def sums(self, x: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        listed = self.listed
        places = np.searchsorted(listed, x)
        if self._are_levels:
            places[~np.isin(x, listed)] = len(listed)
        return np.bincount(np.where(np.isnan(x), len(listed) + 1, places), weights, len(listed) + 2).astype(
            np.float64
        )

    def trained(self) -> np.ndarray:
        own = self.marginal
        found = self.sums(own.values, own.shares)
        found[-2:] += own.unlisted, own.missing
        return found / found.sum()


def levels_of(record: ModelRecord) -> dict[str, np.ndarray]:
    """The columns whose values are labels, numbered codes included, each with those that the model knows."""
    return level_columns(record.predictor, {own.name: own for own in record.columns})


def _watched(record: ModelRecord) -> Iterator[tuple[ColumnSchema, np.ndarray | None, _Cells | None]]:
    """Each column with its levels and cells, if it has them. The time of a forecast always moves on."""
    population, time = record.plot_data.population, record.timeline and record.timeline.time.name
    levels = levels_of(record)
    for column in (own for own in record.columns if own.name != time):
        marginal = population.marginals.get(column.name) if population else None
        yield column, levels.get(column.name), _Cells(marginal, column.name in levels) if marginal else None


@dataclass(frozen=True)
class Shares:
    """For each column: the weight in each of its cells, then that outside its training range, missing, and its sum.

    `squares` is the sum of the squared weights.
    """

    rows: int
    weight: float
    squares: float
    sums: list[np.ndarray]

    @classmethod
    def of(cls, record: ModelRecord, rows: Rows) -> "Shares":
        weights, sums = np.ones(rows.count) if (given := rows.weights_of_totals()) is None else given, []
        for column, levels, cells in _watched(record):
            x = rows.inputs[column.name].astype(np.float64, copy=False)
            low, high = column.range or (0, np.inf)
            is_outside = (x < low) | (x > high) if levels is None else ~(np.isin(x, levels) | np.isnan(x))
            totals = [weights @ is_outside, weights @ np.isnan(x), weights @ np.nan_to_num(x)]
            sums.append(np.append(cells.sums(x, weights) if cells else [], totals))
        return cls(rows.count, float(weights.sum()), float(weights @ weights), sums)

    def __add__(self, other: "Shares") -> "Shares":
        sums = [a + b for a, b in zip(self.sums, other.sums)]
        return Shares(self.rows + other.rows, self.weight + other.weight, self.squares + other.squares, sums)


def _index(before: np.ndarray, now: np.ndarray, worth: float) -> tuple[float, float]:
    """With its p-value. Half a row is added to each cell, as an empty one has no logarithm."""
    is_used = (before > 0) | (now > 0)
    before, now = before[is_used] + 0.5 / worth, now[is_used] + 0.5 / worth
    index, df = float((now - before) @ np.log(now / before)), max(len(now) - 1, 1)
    return max(index - df / worth, 0.0), float(chdtrc(df, index * worth))


def _shift_in_words(
    column: ColumnSchema, cells: _Cells, before: np.ndarray, now: np.ndarray, mean: float
) -> str:
    own, at = cells.marginal, int(np.abs(now - before).argmax())
    shares = f"in {now[at]:.0%} of the rows, where it was in {before[at]:.0%}"
    if at == len(now) - 1 or not len(own.values):
        return f"is missing in {now[-1]:.0%} of the rows, where it was in {before[-1]:.0%}"
    if cells.is_labels or own.unlisted:
        return (
            f"is `{column.label(cells.listed[at])}` {shares}"
            if at < len(cells.listed)
            else f"has a rare or new level {shares}"
        )
    means = mean, float(np.average(own.values, weights=own.shares))
    is_plain = column.type.kind == "number" and not column.type.zero
    new, old = (number(value) if is_plain else column.label(round(value)) for value in means)
    deviation = np.average(np.square(own.values - means[1]), weights=own.shares) ** 0.5
    is_level = abs(means[0] - means[1]) < LEAST_INDEX * deviation
    return (
        f"averages {new}, much as before, but is spread otherwise"
        if is_level
        else f"averages {new}, where it was {old}"
    )


def _chance_outside(levels: np.ndarray | None, rows: int) -> float:
    """A new row is an extreme, or has a level of its own, about as often as a training row was or did.

    The rows of a level are taken to be geometric in number. The chance is doubled, as it is itself uncertain.
    """
    return min(2 * max(0 if levels is None else len(levels) ** 2 / rows, 2) / rows, 1.0)


def drift_of(record: ModelRecord, shares: Shares) -> list[dict[str, Any]]:
    """The columns that have moved, the furthest first."""
    # Rows of uneven weight tell less. Those of training are taken to have been as uneven as these.
    efficiency, found = shares.weight**2 / shares.squares / shares.rows, []
    worth = efficiency / (1 / shares.rows + 1 / min(record.statistics.rows, KNOWN_ROWS))
    count = max(round(efficiency * shares.rows), 1)
    bar = FALSE_ALARMS / max(len(shares.sums), 1)
    for (column, levels, cells), sums in zip(_watched(record), shares.sums):
        now, (outside, missing, total) = sums[:-3] / shares.weight, sums[-3:] / shares.weight
        index, p_value = _index(cells.trained(), now, worth) if cells else (None, 1.0)
        changes = []
        if cells and (index or 0) > LEAST_INDEX and p_value < bar:
            changes.append(_shift_in_words(column, cells, cells.trained(), now, total / (1 - missing or 1.0)))
        elif missing > LEAST_OUTSIDE and not column.gaps:
            changes.append(f"is missing in {missing:.0%} of the rows, but in none that were fitted")
        chance = _chance_outside(levels, record.statistics.rows)
        if outside > LEAST_OUTSIDE and bdtrc(round(outside * count) - 1, count, chance) < bar:
            changes.append(
                f"{'is outside its training range' if levels is None else 'has a new level'} in {outside:.0%} of "
                "the rows"
            )
        if changes:
            found.append(
                {
                    "column": column.name,
                    "index": index,
                    "outside": float(outside),
                    "change": ", and ".join(changes),
                }
            )
    return sorted(found, key=lambda own: -(own["index"] or own["outside"]))
