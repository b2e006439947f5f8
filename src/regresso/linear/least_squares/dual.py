"""Least squares and ridge in the dual, for no more rows than columns."""

from collections.abc import Callable

import numpy as np

from regresso.linalg.cholesky import scaled_cholesky, solve_cholesky
from regresso.linalg.dual import Dual
from regresso.linalg.factor import EPS, SMALLEST
from regresso.linear.solution import Evidence, Solution, intercepts

# The dual cannot rescale columns, so Cholesky is trusted only this far.
DUAL_CONDITION = 1e9
# A solution whose estimated relative error is larger than this is refined, at the cost of more passes.
TOLERATED_ERROR = 1e-10

Inverse = Callable[[np.ndarray], np.ndarray]


def solve_dual(dual: Dual, alpha: float) -> Solution | None:
    """`coef = A.T @ inv(A @ A.T + alpha * I) @ y`, or None if that system is too ill-conditioned."""
    n, diagonal = len(dual.gram), dual.gram.diagonal()
    if not SMALLEST**2 < diagonal.max() < SMALLEST**-2:
        return None
    R, condition = _cholesky(dual, alpha) if diagonal.min() > SMALLEST**2 else (dual.gram, np.inf)
    if condition <= DUAL_CONDITION:
        method = "cholesky"
        rank = n - dual.centred
        null = np.empty((n, 0))
        root = R.T
        steps = int(EPS * condition > TOLERATED_ERROR)

        def inverse(values: np.ndarray) -> np.ndarray:
            return solve_cholesky(R, values)

    elif dual.is_large and (spectrum := dual.spectrum):
        left, squares, null = spectrum.left, spectrum.squares + alpha, spectrum.null
        method = "decomposition"
        rank = len(squares)
        condition = float(squares[-1] / squares[0])
        root = left * np.sqrt(squares)
        steps = int(EPS * condition > TOLERATED_ERROR) + (condition > DUAL_CONDITION)

        def inverse(values: np.ndarray) -> np.ndarray:
            return left @ (left.T @ values / squares[:, None])

    else:
        return None
    targets = dual.targets - null @ (null.T @ dual.targets)
    coef, residuals = _refined(dual, alpha, targets, inverse, steps)
    evidence = Evidence(
        f"dual {method}" + " with refinement" * bool(steps), "there are no more rows than columns",
        None if alpha else rank, condition**0.5, EPS * condition ** (0.5 if steps else 1),
        float(np.abs(residuals).max() / np.abs(targets).max(initial=1e-300)), iterations=steps,
    )  # fmt: skip
    constants = intercepts(dual.shift, dual.offset, coef)
    if alpha:
        return Solution(coef, constants, evidence)
    varying = np.flatnonzero(coef.any(axis=1))  # A constant column is exactly zero once shifted.
    return Solution(
        coef, constants, evidence, [varying] if len(varying) > rank else [], root=dual.project(root)
    )


def _cholesky(dual: Dual, alpha: float) -> tuple[np.ndarray, float]:
    # The intercept's direction is null and unused; filling it in makes the system definite.
    system = np.outer(dual.ones, dual.ones * (dual.gram.diagonal().mean() * dual.centred))
    system += dual.gram
    system.flat[:: len(system) + 1] += alpha
    return scaled_cholesky(system)


def _refined(
    dual: Dual, alpha: float, targets: np.ndarray, inverse: Inverse, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients after `steps` corrections against X itself, and the residuals of the dual system."""
    multipliers = change = inverse(targets)
    coef = dual.coefficients(change)
    residuals = targets
    for _ in range(steps):
        residuals = targets - dual.fitted(coef) - alpha * multipliers
        change = inverse(residuals)
        multipliers = multipliers + change
        coef += dual.coefficients(change)
    return coef, residuals - dual.gram @ change - alpha * change
