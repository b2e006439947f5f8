"""Least squares and ridge by factorisation: `sum(w * (y - b - X @ coef)**2) + alpha * sum(coef**2)`."""

from dataclasses import replace

import numpy as np

from regresso.errors import DataError
from regresso.linalg.cholesky import solve_upper
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.dual import Dual
from regresso.linalg.factor import (
    EPS,
    SMALLEST,
    Factor,
    column_norms,
    factorise,
    factorise_moments,
    triangle,
    triangular_condition,
)
from regresso.linalg.moments import Moments
from regresso.linalg.refine import polish, refine, solve_error
from regresso.linalg.sufficient import EXACT_ERROR, SufficientStatistics
from regresso.linear.least_squares.dual import TOLERATED_ERROR, solve_dual
from regresso.linear.least_squares.mixed import solve_mixed
from regresso.linear.solution import Evidence, Solution, intercepts
from regresso.runtime.threads import blas_for_order

# Up to this many cells, refinement takes a fraction of a millisecond, so every fit gets its last digits.
ALWAYS_REFINE_CELLS = 8192
# Up to this many it takes milliseconds, which an intercept that is far from the data is worth.
INTERCEPT_REFINE_CELLS = 2**18
# An error under this is not worth a refinement that would double the time of a small fit.
NEGLIGIBLE_ERROR = 5e-14
# A factor of this order takes 3.2 GB.
LARGEST_FACTOR = 20_000
# Up to this order a factor takes about a tenth of a second, and it brings the rank and standard errors.
ALWAYS_FACTOR = 1500
# An iterative solution stands in for a factor's only if its estimated error is under this.
ITERATIVE_ERROR = 10 * TOLERATED_ERROR
# An intercept deserves refinement if it is the difference of numbers this many times its size.
SMALL_FIT_CANCELLATION, LARGER_FIT_CANCELLATION = 100, 1000
# A target fits exactly if the fit leaves less than this share of its squares.
EXACT_FIT = 1e-6
# In the user's units the largest coefficient may have this relative error before it is refined.
NEGLIGIBLE_IN_UNITS = 20 * NEGLIGIBLE_ERROR
# Cheap refinement aims far past float64, for callers that combine coefficients. Costly refinement aims safely
# within the tolerance, and is skipped if corrections in float64 have come near enough.
CHEAP_GOAL, COSTLY_GOAL, POLISHED_ERROR = EPS / 4096, TOLERATED_ERROR / 100, TOLERATED_ERROR / 4
# A scaled coefficient of the non-negative fit under this is rounding, and its column leaves the support.
LEAST_IN_SUPPORT = 64 * EPS


def least_squares(
    data: Data | SufficientStatistics,
    alpha: float = 0.0,
    *,
    intercept: bool = True,
    positive: bool = False,
    moments: Moments | None = None,
    factor: Factor | None = None,
    last_digits: bool = True,
    needs_factor: bool = True,
) -> Solution:
    """The minimiser, and of several the shortest. Pass `moments` or an unpenalised `factor` if at hand.

    A small fit is always refined, for callers that go on to combine its coefficients. Without `last_digits`,
    it is spared that where the error is negligible. Unless the caller `needs_factor`, or the moments, a fit of
    many columns may come without them.
    """
    if isinstance(data, SufficientStatistics):
        rows = None
        moments = None if data.underflowed else data.moments
    else:
        rows = data
        unreduced = moments is None and factor is None
        if unreduced and not positive and (solution := _matrix_free(data, alpha, intercept)):
            return solution
        require_factorable(data)
        if unreduced and not (positive or needs_factor) and (solution := solve_mixed(data, alpha, intercept)):
            return solution
        wide = data if isinstance(data, Dataset) and data.n_features >= data.count else None
        if wide and not (factor or positive) and (solution := solve_dual(Dual(wide, intercept), alpha)):
            return solution
        # Where the dual fails, a penalty often leaves the cross products of a few columns well-conditioned.
        by_moments = not wide or (alpha and data.n_features <= ALWAYS_FACTOR)
        moments = (moments or data.moments()) if by_moments and not factor else None
    if alpha and moments and not positive and (ridge := factorise_moments(rows, moments, intercept, alpha)):
        solution = _solve(data, ridge, alpha, last_digits)
        return replace(solution, evidence=replace(solution.evidence, rank=None), moments=moments)
    if factor is None:
        factor = (
            data.factor(intercept)
            if isinstance(data, SufficientStatistics)
            else factorise(data, intercept, moments)
        )
    if positive:
        solution = _non_negative(data, factor, alpha)
    elif alpha:
        root = alpha**0.5 * factor.minimum_norm.whiten(np.eye(factor.rank))
        penalty = root if len(factor.dependent) else alpha
        solution = _solve(data, _refactored(factor, factor.R, root), penalty, last_digits)
    else:
        solution = _solve(data, factor, 0.0, last_digits)
    kept = moments if factor.method == "cholesky" else None
    return replace(solution, factor=factor if positive or not alpha else None, moments=kept)


def _matrix_free(data: Data, alpha: float, intercept: bool) -> Solution | None:
    """An iterative solution where no factor fits in memory, or where it is as exact and comes sooner."""
    order = min(data.count, data.n_features)
    if order <= ALWAYS_FACTOR or not isinstance(data, Dataset):
        return None
    from regresso.linear.least_squares.iterative import iterations_worth_trying, iterative_least_squares

    if order > LARGEST_FACTOR:
        reason = f"a factor of order {order:,} would be too large"
        return iterative_least_squares(data, alpha, intercept=intercept, reason=reason)
    if not (budget := iterations_worth_trying(data)):
        return None
    reason = f"X is sparse, and a factor of order {order:,} would take longer"
    solution = iterative_least_squares(data, alpha, intercept=intercept, max_iter=budget, reason=reason)
    exact = solution.evidence.converged and (solution.evidence.error or 0.0) < ITERATIVE_ERROR
    return solution if exact else None


def require_factorable(data: Data) -> None:
    if min(data.count, data.n_features) > LARGEST_FACTOR:
        raise DataError(
            f"{data.count:,} rows by {data.n_features:,} columns is past the limit for a direct solver, "
            f"which needs one of the two to be at most {LARGEST_FACTOR:,}."
        )


def _refactored(factor: Factor, columns: np.ndarray, penalty_root: np.ndarray) -> Factor:
    """The factor for other `columns` in the same row space, with penalty rows beneath them."""
    rank, k = columns.shape[1], factor.qty.shape[1]
    stacked = np.zeros((len(columns) + len(penalty_root), rank + k))
    stacked[: len(columns)] = np.hstack([columns, factor.qty])
    stacked[len(columns) :, :rank] = penalty_root
    upper = triangle(stacked)[:rank]
    R = np.asfortranarray(upper[:, :rank])
    return replace(factor, R=R, qty=upper[:, rank:], condition=triangular_condition(R))


def _solve(
    data: Data | SufficientStatistics, factor: Factor, penalty: np.ndarray | float, last_digits: bool = True
) -> Solution:
    """Back-substitute, refine where that is cheap or needed, and share among collinear columns."""
    b = solve_upper(factor.R, factor.qty)
    norms = factor.norms
    error = solve_error(factor)
    steps = 0
    exact = gradient = None
    in_range = norms.max() < SMALLEST**-1 and (
        factor.method != "qr" or not ((norms > 0) & (norms < SMALLEST)).any()
    )
    cells = data.count * len(norms)
    if cells <= ALWAYS_REFINE_CELLS:
        cheap = last_digits or not (in_range and _is_good_enough(factor, b))
    else:
        cheap = cells <= INTERCEPT_REFINE_CELLS and _intercept_cancels(factor, b, LARGER_FIT_CANCELLATION)
    is_inaccurate = EPS * factor.condition**2 > TOLERATED_ERROR
    if in_range and is_inaccurate and not cheap and factor.method == "cholesky" and isinstance(data, Data):
        b, error, gradient = polish(data, factor, b, penalty)
        steps = 2
        is_inaccurate = error > POLISHED_ERROR
    if in_range and (cheap or is_inaccurate):
        exact = refine(data, factor, b, penalty, CHEAP_GOAL if cheap else COSTLY_GOAL)
        b, error, gradient = exact.coef[0], exact.error, exact.gradient
        steps += exact.steps
    if isinstance(data, SufficientStatistics):
        error = max(error, data.error, EXACT_ERROR * factor.condition**2)
    shared = factor.minimum_norm
    coef = shared.expand(shared.whiten(b))
    low = None
    if exact is None or len(factor.dependent):
        constants = intercepts(factor.shift, factor.offset, coef)
    else:
        constants = exact.intercept[0]
        low = np.vstack([exact.intercept[1], shared.expand(exact.coef[1])])
    slope = _relative_gradient(factor, b, gradient) if in_range else None
    squares = None if exact is None or np.any(penalty) else exact.squares
    reason = "the scaled condition is about {:.2g}" if factor.method == "cholesky" else _QR_REASON
    solver = factor.method + (" with refinement" if steps else "")
    evidence = Evidence(
        solver, reason.format(factor.condition), factor.rank, factor.condition, error, slope, iterations=steps
    )
    return Solution(coef, constants + 0.0, evidence, shared.groups, low=low, squares=squares)


def _is_good_enough(factor: Factor, b: np.ndarray) -> bool:
    """Is the error negligible, in the user's units as well as in scaled ones?"""
    error = EPS * factor.condition**2
    norms = factor.norms[factor.basis, None]
    if error > NEGLIGIBLE_ERROR or len(factor.dependent) or not factor.rank:
        return False
    lengths = factor.norms[factor.n_features :]
    sizes = np.abs(b).max(axis=0)
    # A target that fits exactly deserves its last digits, so that 2 comes out as 2.
    noisy = np.square(factor.qty).sum(axis=0) < lengths**2 * (1 - EXACT_FIT)
    in_units = error * lengths < (NEGLIGIBLE_IN_UNITS * norms.min()) * sizes
    return bool((noisy & in_units).all()) and not _intercept_cancels(factor, b, SMALL_FIT_CANCELLATION)


def _intercept_cancels(factor: Factor, b: np.ndarray, ratio: float) -> bool:
    """Is an intercept the difference of numbers `ratio` times its size?"""
    centre = factor.shift + factor.offset
    means, targets = centre[factor.basis], centre[factor.n_features :]
    return bool((np.abs(means) @ np.abs(b) > ratio * np.abs(targets - means @ b)).any())


def _relative_gradient(factor: Factor, b: np.ndarray, gradient: np.ndarray | None) -> float:
    """The largest scaled gradient at `b`, over that at zero. Without the rows' own, the factor's serves."""
    R, lengths = factor.R, factor.norms[factor.basis, None]
    with blas_for_order(factor.rank):
        gradient = R.T @ (factor.qty - R @ b) if gradient is None else gradient
        at_zero = R.T @ factor.qty
    return float(np.abs(gradient / lengths).max(initial=0.0) / np.abs(at_zero / lengths).max(initial=1e-300))


_QR_REASON = "the cross products could not decide the rank; the scaled condition is about {:.2g}"


def _non_negative(data: Data | SufficientStatistics, factor: Factor, alpha: float) -> Solution:
    """Find the support by Lawson and Hanson's method on the factor, then solve exactly on it."""
    from scipy.optimize import nnls

    usable = np.concatenate([factor.basis, factor.dependent])
    root = factor.root()[:, usable]
    matrix = np.vstack([root, alpha**0.5 * np.eye(len(usable))]) if alpha else root
    lengths = column_norms(matrix)
    solutions = []
    for target in range(data.n_targets):
        right = np.append(factor.qty[:, target], np.zeros(len(matrix) - factor.rank))
        size = np.abs(right).max(initial=0.0)
        found = (
            nnls(matrix / lengths, right / size, maxiter=30 * len(usable))[0]
            if size
            else np.zeros(len(usable))
        )
        support = found > LEAST_IN_SUPPORT
        kept = np.append(np.arange(data.n_features), data.n_features + target)
        single = replace(
            factor, qty=factor.qty[:, [target]], shift=factor.shift[kept], offset=factor.offset[kept],
            norms=factor.norms[kept], dependent=usable[:0],
        )  # fmt: skip
        one = data.with_targets(np.arange(data.n_targets) == target)
        while True:
            count = int(support.sum())
            chosen = replace(single, basis=usable[support], combinations=np.empty((count, 0)))
            solution = _solve(one, _refactored(chosen, root[:, support], alpha**0.5 * np.eye(count)), alpha)
            if (solution.coef >= 0).all():
                break
            support &= solution.coef[usable, 0] > 0
        solutions.append(solution)
    worst = max((solution.evidence for solution in solutions), key=lambda evidence: evidence.error or 0.0)
    evidence = replace(
        worst,
        solver=f"active set, then {worst.solver}",
        reason="coefficients must not be negative",
        rank=factor.rank,
    )
    coef, constants = np.hstack([s.coef for s in solutions]), np.concatenate([s.intercept for s in solutions])
    return Solution(coef, constants, evidence, factor.minimum_norm.groups)
