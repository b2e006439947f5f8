"""Actual against expected, in slices of the rows along some key. The sums of several parts add."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.data.rows import Rows

# Rows are summed by their key's every value up to so many values, and otherwise in this many ranges of equal weight.
MOST_VALUES = 20_000
# A key with up to this many values has a slice for each.
FEW_VALUES, TENTHS = 24, 10


@dataclass(frozen=True)
class Slices:
    """A column of `sums` for each range from `lows` to `highs`. Those of NaN are the missing rows'.

    The sums are of: rows, weights with and without the exposure, the expected and actual totals, the error squared and
    whether it was covered; and for standard errors, the squared weights times 1, the rate's error and its square.
    """

    lows: np.ndarray
    highs: np.ndarray
    sums: np.ndarray
    are_levels: bool = False

    @classmethod
    def of(
        cls, keys: np.ndarray, rows: Rows, rates: np.ndarray, covered: np.ndarray, are_levels: bool = False
    ) -> "Slices":
        ones, errors = np.ones(rows.count), rows.target - rates
        weights = ones if rows.weights is None else rows.weights
        plain = weights if rows.exposures is None else weights / rows.exposures
        with np.errstate(over="ignore"):
            sums = [
                ones,
                weights,
                plain,
                weights * rates,
                weights * rows.target,
                plain * np.square(rows.as_totals(errors)),
            ]
            sums += [plain * covered, weights**2, weights**2 * errors, np.square(weights * errors)]
        keys = keys.astype(np.float64)
        return cls(keys, keys, np.array(sums), are_levels)._merged()

    def __add__(self, other: "Slices") -> "Slices":
        both = (
            np.concatenate([getattr(own, name) for own in (self, other)], axis=-1)
            for name in ("lows", "highs", "sums")
        )
        return Slices(next(both), next(both), next(both), self.are_levels)._merged()

    def _joined(self, places: np.ndarray) -> "Slices":
        """`places` rise, and neighbours with the same one are summed."""
        starts = np.flatnonzero(np.diff(places, prepend=-1))
        lows, highs = np.fmin.reduceat(self.lows, starts), np.fmax.reduceat(self.highs, starts)
        return Slices(lows, highs, np.add.reduceat(self.sums, starts, axis=1), self.are_levels)

    def _in_ranges(self, count: int) -> "Slices":
        weights = np.where(np.isnan(self.lows), 0.0, self.sums[1])
        middles = (np.cumsum(weights) - weights / 2) / (weights.sum() or 1.0)
        return self._joined(np.where(np.isnan(self.lows), count + 1, np.floor(middles * count)))

    def _merged(self) -> "Slices":
        """In order. Equal keys always stay together, so that the order of the rows cannot matter."""
        order = np.argsort(self.lows)
        lows = self.lows[order]
        is_new = np.append(True, (lows[1:] != lows[:-1]) & ~np.isnan(lows[:-1]))
        found = Slices(lows, self.highs[order], self.sums.take(order, axis=1), self.are_levels)._joined(
            np.cumsum(is_new)
        )
        return found if self.are_levels or len(found.lows) <= MOST_VALUES else found._in_ranges(MOST_VALUES)

    def table(
        self, name: str, label: Callable[[float, float], Any], most_values: int = FEW_VALUES
    ) -> list[dict[str, Any]]:
        """A row for each value, or else for each tenth. `stderr` is that of the gap between actual and expected."""
        own = self if self.are_levels or len(self.lows) <= most_values else self._in_ranges(TENTHS)
        rows, weights, plain, expected, actual, squares, covered, s0, s1, s2 = own.sums
        gap = (actual - expected) / weights
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            stderr = np.sqrt(np.maximum(s2 - 2 * gap * s1 + gap**2 * s0, 0) * rows / (rows - 1)) / weights
        stderr[rows < 2] = np.nan
        figures = {"expected": expected / weights, "actual": actual / weights, "stderr": stderr}
        figures |= {"rmse": np.sqrt(squares / plain), "coverage": covered / plain}
        return [
            {name: label(own.lows[at], own.highs[at]), "rows": int(rows[at])}
            | {key: float(values[at]) if np.isfinite(values[at]) else None for key, values in figures.items()}
            for at in range(len(rows))
        ]
