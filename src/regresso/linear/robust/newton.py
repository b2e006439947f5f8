"""The two halves of a Newton step that the robust fits share: its direction and its length."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack


def solver_of(hessian: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Solves with a positive semi-definite matrix, nudged along its diagonal until it has a factor."""
    diagonal = np.maximum(hessian.diagonal(), 1e-30 * hessian.diagonal().max(initial=1e-270))
    for nudge in 10.0 ** np.arange(-14, 1, 2):
        R, failed = lapack.dpotrf(hessian + np.diag(nudge * diagonal))
        if not failed:
            break
    return lambda right: lapack.dpotrs(R, right)[0] if R.size else right


def share_of_step(slope: Callable[[float], float], gain: float) -> float:
    """How much of a step to take on a convex function whose `slope` along it starts at `-gain`.

    It reads slopes alone, as a gross outlier would drown a difference of values.
    """
    if (at_end := slope(1.0)) <= 0 or at_end + slope(0.5) <= 0:
        return 1.0
    low, high = 0.0, 1.0
    for _ in range(50):
        middle = (low + high) / 2 if low else high / 4
        if (found := slope(middle)) > 0:
            high = middle
        elif (low := middle) and found > -0.01 * gain:
            break
    return low
