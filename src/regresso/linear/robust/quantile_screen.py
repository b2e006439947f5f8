"""A rough quantile fit under an L1 penalty, whose dual solution tells which columns matter.

It skips the whitening of an exact fit, so the penalty's rows stay diagonal and a step factors a matrix
whose order is the smaller of the rows and the columns.
"""

from typing import Any

import numpy as np
from scipy import sparse

from regresso.linalg.cholesky import solver_of
from regresso.linalg.dataset import Dataset
from regresso.linear.reweighting.coordinates import centre_and_spread, shifted_targets, used_weights
from regresso.linear.reweighting.matrices import Matrix, NewtonSolve, weighted_gram
from regresso.linear.robust.quantile_interior import Minimum, Programme, minimise


class _PenalisedMatrix(Matrix):
    """The data's `n` rows, then a row for each column. `z[0]` is the intercept, if there is one."""

    def __init__(self, columns: Any, intercept: bool) -> None:
        self._columns = columns
        self._intercept = intercept
        self._n = columns.shape[1]
        self.count = sum(columns.shape)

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

    def newton_system(self, curvature: np.ndarray, hessian: Any, z: np.ndarray) -> NewtonSolve:
        """With more columns than rows, it solves for the rises of the data's multipliers in place of the step."""
        n = self._n
        columns = self._columns
        if columns.shape[0] < n:
            return super().newton_system(curvature, np.zeros(1), z[:1])
        inverse = 1 / curvature
        square = weighted_gram(columns.T, inverse[n:])
        square.flat[:: n + 1] += inverse[:n]
        # The intercept fixes the sum of the rises, so a constant may be added, which keeps the rank full.
        constant = square.diagonal().mean() / n * self._intercept
        solve = solver_of(square + constant)
        per_intercept = solve(np.ones(n))

        def solve_for(multipliers: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            imbalance = self.rmatvec(multipliers)
            rise = solve(
                wanted[:n] - (wanted[n:] + inverse[n:] * imbalance[1:]) @ columns - constant * imbalance[0]
            )
            intercept_step = (rise.sum() + imbalance[0]) / per_intercept.sum() * self._intercept
            rise -= intercept_step * per_intercept
            of_penalty = -imbalance[1:] - columns @ rise
            return np.append(intercept_step, wanted[n:] - inverse[n:] * of_penalty), np.append(
                rise, of_penalty
            )

        return solve_for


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
        _PenalisedMatrix(sparse.diags_array(1 / sizes) @ columns, intercept),
        np.append(targets, np.zeros(k)), np.append(weights, 2 * l1 / sizes),
        np.repeat([quantile, 0.5], [n, k]), n, sparse.csr_array((k + 1, k + 1)), spread or 1.0,
    )  # fmt: skip
    return minimise(programme, np.zeros(k + 1), tolerance, budget)
