"""The columns that play a part other than predicting."""

from dataclasses import dataclass

import numpy as np

# A part of a table: each column's numbers, or for text its codes.
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Roles:
    target: str
    weights: str | None = None
    time: str | None = None
    group: str | None = None

    @property
    def others(self) -> list[str]:
        """All but the target."""
        return [name for name in (self.weights, self.time, self.group) if name]

    def usable(self, columns: Columns) -> np.ndarray:
        """The rows that have a target, and a weight that is not zero."""
        present = ~np.isnan(columns[self.target])
        return present & (columns[self.weights] != 0) if self.weights else present


def only(columns: Columns, kept: np.ndarray) -> Columns:
    return columns if kept.all() else {name: x[kept] for name, x in columns.items()}
