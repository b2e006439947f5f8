"""One indicator per level."""

import sys
from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING

import numpy as np

from regresso.bases.base import BaseBasis, Shape
from regresso.bases.modes import Modes
from regresso.linalg.designs.terms import Values
from regresso.records import require

if TYPE_CHECKING:
    from regresso.graph import Node, Quantity, WeightedLookup

# An export compares a code with up to this many unseen ones. For more, a table of flags is shorter.
MOST_COMPARED_CODES = 2
# Positions are looked up in a table if it has at most this many entries for each level.
TABLE_ENTRIES_PER_LEVEL = 16
# Fewer rows do not repay the making of a table of columns.
LOOKED_UP_ROWS = 4096


class Levels(BaseBasis, frozen=True, tag="levels"):
    """A column for each of the sorted `values`, and a last one for `missing`.

    If there is a `reference`, the level at the place `omitted` has none. An unknown value gives a row of zeros.
    """

    values: np.ndarray
    missing: bool = False
    reference: bool = False
    omitted: int = 0

    width = 1

    def __post_init__(self) -> None:
        require(
            self.values.ndim == 1 and len(self.values) and (np.diff(self.values) > 0).all(),
            "levels are out of order",
        )
        require(0 <= self.omitted < len(self.values), "the reference is no level")

    @classmethod
    def of(cls, x: np.ndarray, reference: bool = False) -> "Levels":
        missing = np.isnan(x)
        values = np.unique(x[~missing])
        return cls(values if len(values) else np.zeros(1), bool(missing.any()), reference)

    @property
    def size(self) -> int:
        return max(1, len(self.values) + self.missing - self.reference)

    @property
    def shape(self) -> Shape:
        return "levels"

    @property
    def levels(self) -> np.ndarray:
        return np.append(self.values, np.nan) if self.missing else self.values

    @cached_property
    def _are_codes(self) -> bool:
        """Whether the values are 0, 1, 2 ..., so that each is its own position and needs no search."""
        return np.array_equal(self.values, np.arange(len(self.values)))

    @cached_property
    def _table(self) -> np.ndarray | None:
        """For whole values that lie close together, the position of each from the first. It spares a search."""
        steps = self.values - self.values[0]
        if steps[-1] > TABLE_ENTRIES_PER_LEVEL * len(steps) or (steps % 1).any():
            return None
        table = np.zeros(int(steps[-1]) + 1, dtype=np.intp)
        table[steps.astype(np.intp)] = np.arange(len(steps))
        return table

    def positions(self, x: np.ndarray) -> np.ndarray:
        if self._are_codes:
            places = np.fmin(np.fmax(x, 0), len(self.values) - 1).astype(np.intp)
        elif (table := self._table) is not None:
            places = table.take(np.fmin(np.fmax(x - self.values[0], 0), len(table) - 1).astype(np.intp))
        else:
            places = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        places[self.values[places] != x] = -1
        if self.missing:
            places[np.isnan(x)] = len(self.values)
        return places

    def _columns(self, positions: np.ndarray) -> np.ndarray:
        """Each level's column, which is negative if it has none."""
        if not (self.reference and self.omitted):
            return positions - self.reference
        return np.where(positions == self.omitted, -1, positions - (positions > self.omitted))

    @property
    def level_of_column(self) -> np.ndarray:
        places = np.arange(len(self.levels))
        return places[self._columns(places) >= 0] if len(places) > 1 else places

    @cached_property
    def _by_code(self) -> Values | None:
        """If the values are small whole numbers, the columns of each from zero."""
        is_small = self._table is not None and 0 <= self.values[0] <= len(self._table)
        return self._searched(np.arange(self.values[-1] // 1 + 1)) if is_small else None

    def evaluate(self, x: np.ndarray) -> Values:
        """Many rows of known codes, as in each pass of a fit, are only looked up. That is not worth loading Numba."""
        if len(x) > LOOKED_UP_ROWS and "numba" in sys.modules and (table := self._by_code):
            from regresso.linalg.designs.term_kernels import look_up

            assert table.index is not None
            value, index = np.empty(len(x)), np.empty(len(x), dtype=np.uint32)
            if look_up(np.ascontiguousarray(x, dtype=float), table.value[0], table.index[0], value, index):
                return Values(value[None], index[None])
        return self._searched(x)

    def _searched(self, x: np.ndarray) -> Values:
        columns = self._columns(self.positions(x))
        return Values((columns >= 0).astype(np.float64)[None], np.maximum(columns, 0).astype(np.uint32)[None])

    def modes(self, means: np.ndarray | None, alone: bool) -> Modes:
        """Once centred, two levels differ by one contrast, so one mode is enough."""
        matrix = np.eye(self.size)
        if self.size <= 2 and means is not None:
            matrix = matrix[:, -1:]
        return Modes.independent(matrix).centred(means)

    def grid(self, low: float, high: float, points: int) -> np.ndarray:
        return self.values

    def export_factor(self, *arguments: "Quantity") -> "WeightedLookup":
        """A number is matched with the nearest level, as an engine may not reproduce its last digit."""
        from regresso.graph import LITERAL_TOLERANCE, entries, node, rank, where

        x = arguments[0]
        nearest = rank(x.value, (self.values[1:] + self.values[:-1]) / 2)
        distance = node("abs", x.value - entries(self.values, nearest, [0])[0])
        differs = distance > node("abs", x.value) * LITERAL_TOLERANCE
        code = where(x.gap, len(self.values) + 1, where(differs, 0, nearest + 1))
        return self._lookup(code, np.append(-1, self.positions(np.append(self.values, np.nan))))

    def export_codes(self, code: "Node", values: np.ndarray) -> "WeightedLookup":
        return self._lookup(code, self.positions(values))

    def _lookup(self, code: "Node", positions: np.ndarray) -> "WeightedLookup":
        """`positions` gives each code's place among the levels, or -1."""
        from regresso.graph import WeightedLookup, entries, number

        unseen_codes = (positions < 0).nonzero()[0].tolist()
        if len(unseen_codes) <= MOST_COMPARED_CODES:
            unseen = reduce(or_, map(code.equals, unseen_codes))
        else:
            unseen = entries(positions < 0, code, [0])[0].equals(1)
        return WeightedLookup([number(1)], np.maximum(self._columns(positions), -1), code, unseen)
