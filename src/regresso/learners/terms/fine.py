"""The passes that fitting fine terms needs, on a table in memory or on one part of a long one."""

from dataclasses import dataclass

import numpy as np

from regresso.linalg.designs.terms import TermDesign


@dataclass(frozen=True)
class Stretch:
    """Some rows with their dense columns `X`, fine columns `F` and weights `W`.

    The values that a pass works on are `v = F @ b`, plus `target - level` unless `level` is None.
    """

    dense: TermDesign
    fine: TermDesign
    target: np.ndarray
    weights: np.ndarray | None

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self.weights is None else values * self.weights

    def _values(self, b: np.ndarray, level: float | None) -> np.ndarray:
        if level is None:
            return self.fine.matvec(b)
        return self.target - level + self.fine.matvec(b) if b.any() else self.target - level

    def dense_products(self, b: np.ndarray, level: float | None) -> np.ndarray:
        """`[X, 1, v].T @ W @ v`."""
        values = self._values(b, level)
        weighted = self.weighted(values)
        return np.append(self.dense.rmatvec(weighted), [weighted.sum(), values @ weighted])

    def fine_products(
        self, b: np.ndarray, level: float | None, coef: np.ndarray, constant: float
    ) -> np.ndarray:
        """`F.T @ W @ (v - X @ coef - constant)`."""
        return self.fine.rmatvec(self.weighted(self._values(b, level) - self.dense.matvec(coef) - constant))

    def fine_sums(self) -> np.ndarray:
        """The weighted sums of the fine columns, and of their squares."""
        weights, found = self.weighted(np.ones(len(self.target))), []
        for term in self.fine.terms:
            values = term.values(slice(None))
            found.append([own.column_sums(weights, term.size) for own in (values, values.squared())])
        return np.hstack(found)
