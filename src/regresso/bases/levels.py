"""One indicator per level."""

from functools import cached_property

import numpy as np

from regresso.linalg.designs.terms import Values
from regresso.records import Record, require


class Levels(Record, frozen=True, tag="levels"):
    """A column for each of the sorted `values`, and a last one for `missing`.

    The first has none if it is the `reference`. An unknown value gives a row of zeros.
    """

    values: np.ndarray
    missing: bool = False
    reference: bool = False

    width = arity = 1

    def __post_init__(self) -> None:
        require(
            self.values.ndim == 1 and len(self.values) and (np.diff(self.values) > 0).all(),
            "levels are out of order",
        )

    @classmethod
    def of(cls, x: np.ndarray, reference: bool = False) -> "Levels":
        missing = np.isnan(x)
        values = np.unique(x[~missing])
        return cls(values if len(values) else np.zeros(1), bool(missing.any()), reference)

    @property
    def size(self) -> int:
        return max(1, len(self.values) + self.missing - self.reference)

    @cached_property
    def _are_codes(self) -> bool:
        return np.array_equal(self.values, np.arange(len(self.values)))

    def positions(self, x: np.ndarray) -> np.ndarray:
        """Each value's place among the levels, or -1."""
        if self._are_codes:
            places = np.fmin(np.fmax(x, 0), len(self.values) - 1).astype(np.intp)
        else:
            places = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        places[self.values[places] != x] = -1
        if self.missing:
            places[np.isnan(x)] = len(self.values)
        return places

    def evaluate(self, x: np.ndarray) -> Values:
        columns = self.positions(x) - self.reference
        return Values((columns >= 0).astype(np.float64)[None], np.maximum(columns, 0).astype(np.uint32)[None])
