"""Cholesky factors, what to do when there is none, and solves with a triangle.

Every factor is an upper triangle `R` with `R.T @ R` equal to the given symmetric matrix. Failure is never an
exception: `cholesky` says so with None, `scaled_cholesky` with an infinite condition, `leading_cholesky`
factors as many columns as it can, and `nudged_cholesky` lifts the diagonal until it succeeds.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from regresso.runtime.threads import blas_for_order

# The shares of the diagonal that are added in turn. The first is a few dozen roundings.
NUDGES = (1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2, 1.0)
# A zero on the diagonal is lifted as if it were this share of the largest entry there.
LEAST_DIAGONAL_SHARE = 1e-30
# A matrix of zeros is lifted as if its largest entry were this, which keeps the nudges from underflowing.
LEAST_SCALE = 1e-270


def cholesky(matrix: np.ndarray, overwrite: bool = False) -> np.ndarray | None:
    """The factor, or None if `matrix` is not positive definite. `overwrite` lets it use the matrix's memory."""
    if not matrix.size:
        return matrix
    # A symmetric matrix is its own transpose, so LAPACK can be given whichever is in column-major order.
    by_columns = matrix.T if matrix.flags.c_contiguous else matrix
    with blas_for_order(len(matrix)):
        factor, failed = lapack.dpotrf(by_columns, overwrite_a=overwrite)
    # Some builds of LAPACK do not report a NaN, but it spreads to the last pivot.
    return None if failed or not math.isfinite(factor[-1, -1]) else factor


def scaled_cholesky(gram: np.ndarray) -> tuple[np.ndarray, float]:
    """The factor, and the condition of `gram` once it is scaled to a unit diagonal.

    If there is no factor the condition is infinite, and the matrix that comes with it means nothing.
    """
    if not gram.size:
        return gram, 1.0
    norms = np.sqrt(gram.diagonal())
    scaled = gram / norms
    scaled /= norms[:, None]
    size = lapack.dlange("1", scaled.T)
    factor = cholesky(scaled, overwrite=True)
    if factor is None:
        return scaled, np.inf
    with blas_for_order(len(gram)):
        reciprocal = lapack.dpocon(factor, size)[0]
    factor *= norms
    return factor, 1 / reciprocal if reciprocal > 0 else np.inf


def leading_cholesky(matrix: np.ndarray, least_pivot: float) -> np.ndarray:
    """The row-major factor of the leading columns, up to the first that depends on those before it.

    A column depends on them if they leave no more than the share `least_pivot` of its diagonal entry.
    `matrix` is overwritten.
    """
    least = least_pivot * matrix.diagonal()
    lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    count = failed - 1 if failed else len(matrix)
    independent = lower.diagonal()[:count] ** 2 > least[:count]
    if not independent.all():
        count = int(independent.argmin())
    return lower.T[:count, :count]


def nudged_cholesky(matrix: np.ndarray, least_nudge: float = 0.0) -> np.ndarray:
    """The factor of `matrix`, whose diagonal is lifted by as small a share of itself as gives one.

    A positive semi-definite matrix always has one. Any other gets the factor of its diagonal alone, which is
    where more lifting would lead. The share is at least `least_nudge`, which keeps a pivot that is
    only rounding from passing.
    """
    if not least_nudge and (factor := cholesky(matrix)) is not None:
        return factor
    diagonal = matrix.diagonal()
    diagonal = np.maximum(diagonal, LEAST_DIAGONAL_SHARE * diagonal.max(initial=LEAST_SCALE))
    for nudge in NUDGES:
        if nudge >= least_nudge:
            factor = cholesky(matrix + np.diag(nudge * diagonal), overwrite=True)
            if factor is not None:
                return factor
    return np.diag(np.sqrt(diagonal))


def solver_of(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function that solves with a positive semi-definite matrix, such as a Hessian that may be singular."""
    factor = nudged_cholesky(matrix, NUDGES[0])
    return lambda right: solve_cholesky(factor, right)


def solve_cholesky(R: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`inv(R.T @ R) @ right`."""
    return solve_upper(R, solve_upper(R, right, transposed=True))


def solve_upper(R: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    """`inv(R) @ right`, or `inv(R.T) @ right`, for an upper triangle."""
    # LAPACK's `dtrtrs` would wake its threads however small the system, which can take milliseconds.
    if not (R.size and right.size):
        return right.copy()
    if right.ndim == 1:
        return blas.dtrsv(R, right, trans=transposed)
    if right.shape[1] == 1:
        return blas.dtrsv(R, right[:, 0], trans=transposed)[:, None]
    return blas.dtrsm(1.0, R, right, trans_a=transposed)


def invert_upper(R: np.ndarray) -> np.ndarray:
    return lapack.dtrtri(R)[0] if R.size else R


def upper_times_transpose(R: np.ndarray) -> np.ndarray:
    """`R @ R.T` for an upper triangle, in a third of the work."""
    upper = lapack.dlauum(R)[0] if R.size else R
    return upper + np.triu(upper, 1).T
