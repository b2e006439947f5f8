"""The columns that play a part other than predicting."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from regresso.tables import Table

# A part of a table: each column's numbers, or for text its codes.
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Roles:
    """With an `exposure`, what is learned is the target's rate, and a row counts in proportion to its exposure.

    Standard errors may be clustered by a `second_group` too. A row is used only if it has a value in each of the
    `complete` columns, of which `texts` hold codes. With `known_errors`, the column of `weights` holds each row's
    standard deviation. A model that `may_fill` gaps has a way to use the other rows.
    """

    target: str
    weights: str | None = None
    time: str | None = None
    group: str | None = None
    exposure: str | None = None
    second_group: str | None = None
    by: str | None = None
    complete: tuple[str, ...] = ()
    texts: frozenset[str] = frozenset()
    known_errors: bool = False
    may_fill: bool = True

    @property
    def amounts(self) -> list[str]:
        """The columns whose product is a row's weight."""
        return [name for name in (self.weights, self.exposure) if name]

    @property
    def others(self) -> list[str]:
        """All but the target."""
        return [*self.amounts, *(name for name in (self.time, self.group, self.second_group) if name)]

    def needing(self, names: Iterable[str], table: Table) -> "Roles":
        """With these as the complete columns."""
        texts = frozenset(name for name, column in table.columns.items() if column.kind == "text")
        return replace(self, complete=tuple(names), texts=texts)

    def gaps(self, columns: Columns) -> dict[str, np.ndarray]:
        """The missing cells of each column that must be complete."""
        return {
            name: columns[name] < 0 if name in self.texts else np.isnan(columns[name])
            for name in self.complete
        }

    def usable(self, columns: Columns) -> np.ndarray:
        usable = self.informative(columns)
        for gaps in self.gaps(columns).values():
            usable &= ~gaps
        return usable

    def informative(self, columns: Columns) -> np.ndarray:
        """The rows that have a target and a weight that is not zero. Nothing over no exposure tells nothing."""
        target = columns[self.target]
        usable = target >= 0 if self.target in self.texts else ~np.isnan(target)
        if self.weights and not self.known_errors:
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
        if self.known_errors and amounts:
            return weights_of_errors(amounts[0])
        return np.prod(amounts, axis=0, dtype=np.float64) if amounts else None


def weights_of_errors(deviations: np.ndarray) -> np.ndarray:
    """Zero, which stands for unknown, where a deviation is not above zero."""
    return np.where(deviations > 0, deviations.astype(np.float64), np.inf) ** -2


def only(columns: Columns, kept: np.ndarray) -> Columns:
    return columns if kept.all() else {name: x[kept] for name, x in columns.items()}
