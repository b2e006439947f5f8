"""Factors of `I + B.T @ B`, the posterior precision of modes whose priors are standard normal.

`B` has a row for each row of the table and a column for each mode. The factor is of whichever side is smaller.
"""

from functools import cached_property

import numpy as np

from regresso.linalg.cholesky import cholesky, invert_upper, solve_cholesky, solve_upper
from regresso.runtime.threads import blas_for_order


def _plus_identity(square: np.ndarray) -> np.ndarray | None:
    """The factor, in the same memory. There is none if the identity is drowned in rounding."""
    square.flat[:: len(square) + 1] += 1.0
    return cholesky(square, overwrite=True)


class PrimalFactor:
    """`R.T @ R = I + B.T @ B`."""

    def __init__(self, R: np.ndarray) -> None:
        self.R = R

    @classmethod
    def of(cls, gram: np.ndarray) -> "PrimalFactor | None":
        return None if (R := _plus_identity(gram)) is None else cls(R)

    def solve(self, right: np.ndarray) -> np.ndarray:
        return solve_cholesky(self.R, right)

    @cached_property
    def root(self) -> np.ndarray:
        """An upper triangle, with `root @ root.T` the posterior covariance."""
        with blas_for_order(len(self.R)):
            return invert_upper(self.R)

    @cached_property
    def variances(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.root, self.root)

    def covariance(self, modes: np.ndarray) -> np.ndarray:
        own = self.root[modes]
        return own @ own.T


class DualFactor:
    """`R.T @ R = I + B @ B.T`, which has the same determinant. The covariance follows by Woodbury's identity."""

    def __init__(self, R: np.ndarray, B: np.ndarray) -> None:
        self.R, self._B = R, B

    @classmethod
    def of(cls, B: np.ndarray) -> "DualFactor | None":
        with blas_for_order(len(B)):
            R = _plus_identity(B @ B.T)
        return None if R is None else cls(R, B)

    def solve(self, right: np.ndarray) -> np.ndarray:
        return right - solve_cholesky(self.R, self._B @ right) @ self._B

    @cached_property
    def _learnt(self) -> np.ndarray:
        """The covariance is the identity less this matrix's cross products."""
        with blas_for_order(len(self.R)):
            return solve_upper(self.R, self._B, transposed=True)

    @cached_property
    def root(self) -> np.ndarray:
        primal = PrimalFactor.of(self._B.T @ self._B)
        assert primal is not None
        return primal.root

    @cached_property
    def variances(self) -> np.ndarray:
        return 1 - np.einsum("ij,ij->j", self._learnt, self._learnt)

    def covariance(self, modes: np.ndarray) -> np.ndarray:
        own = self._learnt[:, modes]
        return np.eye(len(modes)) - own.T @ own
