"""What all rows of a table hold that a sample could miss: their number, their extremes and their levels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from regresso.data.rows import Rows
from regresso.tables.table import require_few_levels
from regresso.terms.expression import Expression

# An expression, and whether its every value is wanted or only its ends.
Quantity = tuple[Expression, bool]


def extent_of(x: np.ndarray, every_value: bool = False) -> np.ndarray:
    """The least and greatest of `x`, or its every value, in order; and last of all NaN, if it has gaps.

    The extent of two parts' extents together is that of both parts.
    """
    if every_value or not len(x):
        return np.unique(x)
    x = np.ascontiguousarray(x)
    ends = [x.min(), x.max()]
    has_gaps = ends[0] != ends[0]
    return np.unique([*ends, np.fmin.reduce(x), np.fmax.reduce(x)] if has_gaps else ends)


@dataclass(frozen=True)
class Extent:
    """The count and total weight of some rows, with the extent of their target, times and other `quantities`."""

    count: int
    weight: float
    target: np.ndarray
    times: np.ndarray
    quantities: dict[Quantity, np.ndarray]

    @classmethod
    def of(cls, quantities: Iterable[Quantity], rows: Rows) -> "Extent":
        return cls(
            rows.count,
            rows.count if rows.weights is None else float(rows.weights.sum()),
            extent_of(rows.target),
            extent_of(np.empty(0) if rows.times is None else rows.times),
            {(x, every): extent_of(x.evaluate(rows.inputs), every) for x, every in quantities},
        )

    def __add__(self, other: "Extent") -> "Extent":
        quantities = {}
        for (expression, every), own in self.quantities.items():
            both = extent_of(np.append(own, other.quantities[expression, every]), every)
            require_few_levels(str(expression), int(np.count_nonzero(~np.isnan(both))))
            quantities[expression, every] = both
        return Extent(
            self.count + other.count,
            self.weight + other.weight,
            extent_of(np.append(self.target, other.target)),
            extent_of(np.append(self.times, other.times)),
            quantities,
        )
