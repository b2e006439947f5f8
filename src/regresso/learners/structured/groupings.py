"""The levels of a grouping, such as `firm` or `firm:year`, and the level of each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np

from regresso.bases import Levels
from regresso.data.extent import extent_of
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.errors import DataError, FormulaError
from regresso.linalg.arrays import distinct_values
from regresso.linear.grouped.parts import Index
from regresso.runtime.threads import map_columns
from regresso.terms.expression import Expression, number
from regresso.terms.formula import Grouping, grouping_name
from regresso.terms.term import Factor

# Every level is held in memory, with a sum for each column.
MOST_LEVELS, MOST_CELLS = 20_000_000, 200_000_000
# The number of a combination must be exact in every export.
LARGEST_KEY = 1e14


def _whole_extent(x: Expression, rows: Rows) -> float:
    """The largest size of a value, which is infinite if one is not whole."""
    values = x.evaluate(rows.inputs)
    return np.inf if (values % 1 > 0).any() else float(np.nan_to_num(np.abs(extent_of(values))).max())


def _key(grouping: Grouping, training: Training) -> Expression:
    """One number for each combination."""
    if len(grouping) == 1:
        return grouping[0]
    # Text that the model has not met is -1, so a width always has room for that.
    widths = [2 * training.reduce(partial(_whole_extent, x), max) + 4 for x in grouping]
    if np.prod(widths) > LARGEST_KEY:
        raise FormulaError(
            f"`{grouping_name(grouping)}` combines columns whose numbers are not whole, or are very long. "
            "Name them in `categorical`."
        )
    return reduce(
        lambda key, pair: Expression("pair", (key, pair[0], number(pair[1]))),
        zip(grouping[1:], widths[1:]),
        grouping[0],
    )


def _united(names: list[str], left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
    both = [distinct_values(np.append(a, b)) for a, b in zip(left, right)]
    for name, values in zip(names, both):
        if len(values) > MOST_LEVELS:
            raise DataError(f"`{name}` has more levels than the limit, {MOST_LEVELS:,}.")
    return both


def factors_of(groupings: Sequence[Grouping], training: Training) -> list[Factor]:
    keys = [_key(grouping, training) for grouping in groupings]

    def of_rows(rows: Rows) -> list[np.ndarray]:
        return map_columns(lambda key: distinct_values(key.evaluate(rows.inputs)), keys, rows.count)

    found = training.reduce(of_rows, partial(_united, list(map(grouping_name, groupings))))
    present = [values[~np.isnan(values)] for values in found]
    return [
        Factor((key,), Levels(own if len(own) else np.zeros(1), len(own) < len(values)))
        for key, own, values in zip(keys, present, found)
    ]


@dataclass(frozen=True)
class Coder:
    """Numbers the levels of some factors on from each other. It holds no rows."""

    factors: list[Factor]

    @cached_property
    def edges(self) -> list[int]:
        return np.cumsum([0, *(factor.basis.size for factor in self.factors)]).tolist()

    @cached_property
    def _indexes(self) -> list[Index]:
        return [Index(factor.basis.grid(0.0, 0.0, 0)) for factor in self.factors]

    def codes(self, rows: Rows) -> np.ndarray:
        codes = np.empty((len(self.factors), rows.count), dtype=np.int32)
        for out, factor, index, start in zip(codes, self.factors, self._indexes, self.edges):
            index.places(partial(factor.arguments[0].evaluate, rows.inputs), out)
            if start:
                out += start
        return codes

    def require_room(self, columns: int) -> None:
        if self.edges[-1] * columns > MOST_CELLS:
            raise FormulaError(
                f"{self.edges[-1]:,} levels with {columns:,} numbers each pass the limit of {MOST_CELLS:,} in all. "
                "Use fewer terms or fewer levels."
            )
