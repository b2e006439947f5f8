"""Whether the best curve is a limit, such as the line that a saturation becomes as its plateau recedes.

On the way there, some derivatives come to depend on each other, as those of `a * b * x` always do. What tells the two
apart is that moving a parameter back makes them independent again, and moving it on does not.
"""

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.curves.knots import knots_of
from regresso.learners.curves.passes import Curve
from regresso.learners.curves.starts import DECADES, unit_length
from regresso.linear.nonlinear.problem import RANK_TOLERANCE

# Moving back must make the derivatives so many times as independent. Moving on may do so by the second factor, or up
# to the third figure, which can be the rounding of terms that cancel.
LEAST_RECOVERY, MOST_RECOVERY, ROUNDING = 1e3, 10, 1e-7


def _independence(curve: Curve, rows: Rows, candidates: np.ndarray, used: np.ndarray) -> np.ndarray:
    """For each candidate, the least singular value of the `used` derivatives, once each has a length of 1."""
    shape = len(candidates), rows.count
    slopes = curve.function(curve.named(used))(candidates.T[:, :, None], rows.inputs)[:-1]
    columns = np.stack([unit_length(np.broadcast_to(slope, shape)) for slope in slopes], axis=2)
    return np.linalg.svd(np.nan_to_num(columns), compute_uv=False)[:, -1]


def runs_off(curve: Curve, rows: Rows, theta: np.ndarray, at: int, used: np.ndarray) -> bool:
    """Is the parameter in place `at` on its way to zero or infinity? Only the `used` ones move the curve."""
    if curve.linear[at] or any(knot.at == at for knot in knots_of(curve)):
        return False
    sizes = np.append(3.0, 10.0 ** np.arange(1, DECADES + 1))
    candidates = np.tile(theta, (1 + 2 * len(sizes), 1))
    candidates[1:, at] *= np.append(sizes, 1 / sizes)
    found = _independence(curve, rows, candidates, used)
    here, sides = max(found[0], RANK_TOLERANCE), found[1:].reshape(2, -1)
    return any(
        on[0] <= max(MOST_RECOVERY * here, ROUNDING) and back.max() > LEAST_RECOVERY * here
        for on, back in (sides, sides[::-1])
    )
