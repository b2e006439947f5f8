"""A rough quantile fit under an L1 penalty, whose dual solution tells which columns matter.

It skips the whitening of an exact fit, so the penalty's rows stay diagonal and a step factors a matrix
whose order is the smaller of the rows and the columns.
"""

from typing import Any

import numpy as np
from scipy import sparse

from regresso.linalg.dataset import Dataset
from regresso.linear.robust.coordinates import centre_and_spread, shifted_targets, used_weights
from regresso.linear.robust.matrices import Matrix, NewtonSolve, weighted_gram
from regresso.linear.robust.newton import solver_of
from regresso.linear.robust.quantile_interior import Minimum, Programme, minimise


class _Penalised(Matrix):
    """The data's `n` rows, then a row for each column. `z[0]` is the intercept, if there is one."""

    def __init__(self, columns: Any, intercept: bool) -> None:
        self._columns, self._intercept = columns, intercept
        self._n, self.count = columns.shape[1], sum(columns.shape)

    def matvec(self, z: np.ndarray) -> np.ndarray:
        return np.append(z[1:] @ self._columns + z[0], z[1:])

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        of_data = values[: self._n]
        return np.append(of_data.sum() * self._intercept, self._columns @ of_data + values[self._n :])

    def gram(self, weights: np.ndarray) -> np.ndarray:
        of_data = weights[: self._n]
        gram = np.diag(np.append(of_data.sum(), weights[self._n :]))
        gram[1:, 1:] += weighted_gram(self._columns, of_data)
        gram[0, 1:] = gram[1:, 0] = self._columns @ of_data * self._intercept
        return gram

    def newton_system(self, stiffness: np.ndarray, hessian: Any, z: np.ndarray) -> NewtonSolve:
        n, columns, give = self._n, self._columns, 1 / stiffness
        if columns.shape[0] < n:
            return super().newton_system(stiffness, np.zeros(1), z[:1])
        square = weighted_gram(columns.T, give[n:])
        square.flat[:: n + 1] += give[:n]
        # The intercept fixes the sum of the rises, so a constant may be added, which keeps the rank full.
        lift = square.diagonal().mean() / n * self._intercept
        solve = solver_of(square + lift)
        by_level = solve(np.ones(n))

        def settle(slopes: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            excess = self.rmatvec(slopes)
            rise = solve(wanted[:n] - (wanted[n:] + give[n:] * excess[1:]) @ columns - lift * excess[0])
            level = (rise.sum() + excess[0]) / by_level.sum() * self._intercept
            rise -= level * by_level
            of_penalty = -excess[1:] - columns @ rise
            return np.append(level, wanted[n:] - give[n:] * of_penalty), np.append(rise, of_penalty)

        return settle


def rough_fit(
    data: Dataset, columns: Any, quantile: float, l1: float, intercept: bool, tolerance: float, budget: int
) -> Minimum:
    """`columns` holds some columns, one to a row, over the rows of `data` that count."""
    centre, spread = centre_and_spread(data, intercept)
    targets = shifted_targets(data, centre)
    weights = used_weights(data)
    k, n = columns.shape
    if intercept and not sparse.issparse(columns):
        columns = columns - columns.mean(axis=1, keepdims=True)
    sizes = np.sqrt((columns * columns).sum(axis=1) / n)
    sizes[sizes == 0] = 1.0
    programme = Programme(
        _Penalised(sparse.diags_array(1 / sizes) @ columns, intercept),
        np.append(targets, np.zeros(k)), np.append(weights, 2 * l1 / sizes),
        np.repeat([quantile, 0.5], [n, k]), n, sparse.csr_array((k + 1, k + 1)), spread or 1.0,
    )  # fmt: skip
    return minimise(programme, np.zeros(k + 1), tolerance, budget)
