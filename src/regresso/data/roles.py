"""The columns that play a part other than predicting."""

from dataclasses import dataclass

import numpy as np

# A part of a table: each column's numbers, or for text its codes.
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Roles:
    """With an `exposure`, what is learned is the target's rate, and a row counts in proportion to its exposure."""

    target: str
    weights: str | None = None
    time: str | None = None
    group: str | None = None
    exposure: str | None = None

    @property
    def amounts(self) -> list[str]:
        """The columns whose product is a row's weight."""
        return [name for name in (self.weights, self.exposure) if name]

    @property
    def others(self) -> list[str]:
        """All but the target."""
        return [*self.amounts, *(name for name in (self.time, self.group) if name)]

    def usable(self, columns: Columns) -> np.ndarray:
        """The rows that have a target and a weight that is not zero. Nothing over no exposure tells nothing."""
        usable = ~np.isnan(columns[self.target])
        if self.weights:
            usable &= columns[self.weights] != 0
        if self.exposure:
            usable &= (columns[self.exposure] != 0) | (columns[self.target] != 0)
        return usable

    def target_of(self, columns: Columns) -> np.ndarray:
        target = columns[self.target].astype(np.float64, copy=False)
        with np.errstate(divide="ignore", invalid="ignore"):
            return target / columns[self.exposure] if self.exposure else target

    def weights_of(self, columns: Columns) -> np.ndarray | None:
        amounts = [columns[name] for name in self.amounts]
        return np.prod(amounts, axis=0, dtype=np.float64) if amounts else None


def only(columns: Columns, kept: np.ndarray) -> Columns:
    return columns if kept.all() else {name: x[kept] for name, x in columns.items()}
