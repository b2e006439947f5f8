"""Two-stage least squares as algebra on one triangle. Without instruments it is ordinary least squares."""

from dataclasses import dataclass

import numpy as np

from regresso.linalg.cholesky import invert_upper, scaled_cholesky
from regresso.linalg.dataset import Data
from regresso.linalg.factor import column_norms, in_range, triangle, triangle_of

# The moments leave eleven digits up to this condition. Past it the rows are factorised instead.
MOMENTS_CONDITION = 1e5
# A column depends on those before it if they leave under this share of it; or under the second share of what it was
# before fixed effects were absorbed, which is done only so exactly.
LEAST_LEFT, LEAST_LEFT_OF_WHOLE = 1e-10, 1e-8


def triangle_with_centre(data: Data, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    """A square `R` with the cross products of the columns, about their means if `centred`; and that centre."""
    moments = data.moments()
    about = moments if centred else moments.about_zero()
    R, condition = scaled_cholesky(about.cross) if about.cross.diagonal().min() > 0 else (about.cross, np.inf)
    if not (condition < MOMENTS_CONDITION and in_range(None, moments)):
        found = triangle_of(data, centred, moments.shift * centred)[centred:, centred:]
        R = np.vstack([found, np.zeros((found.shape[1] - len(found), found.shape[1]))])
    return R, about.mean


def independent(R: np.ndarray, columns: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """These columns, without each one of which those before it leave less than its floor."""
    basis = np.empty((len(R), 0))
    kept: list[int] = []
    if (np.abs(triangle(R[:, columns]).diagonal()) > floors[columns]).all():
        return columns
    for at in columns.tolist():
        left = R[:, at] - basis @ (R[:, at] @ basis)
        left -= basis @ (
            left @ basis
        )  # Once more, as the first time leaves rounding of the column's whole size.
        if (length := np.linalg.norm(left)) > floors[at]:
            basis, kept = np.column_stack([basis, left / length]), [*kept, at]
    return np.array(kept, dtype=np.intp)


def floors_of(R: np.ndarray, whole_lengths: np.ndarray | float) -> np.ndarray:
    return np.maximum(LEAST_LEFT * column_norms(R), LEAST_LEFT_OF_WHOLE * whole_lengths)


@dataclass(frozen=True)
class Stage:
    """A fit of one column on others. The residuals are the rows times `combination`, and `size` is their length.

    The rows times `whitening` are orthonormal, and span the fitted regressors. `bread` leads from there to `coef`.
    """

    coef: np.ndarray
    combination: np.ndarray
    size: float
    whitening: np.ndarray
    bread: np.ndarray


def two_stage(R: np.ndarray, target: int, regressors: np.ndarray, instruments: np.ndarray) -> Stage | None:
    """`instruments` are independent, and include any regressor that is its own. None if they cannot tell them apart."""
    count, size = len(instruments), len(regressors)
    first = triangle(R[:, [*instruments, *regressors, target]])[:count]
    if count < size:
        return None
    Q, second = np.linalg.qr(first[:, count:-1])
    if (np.abs(second.diagonal()) <= LEAST_LEFT * column_norms(R[:, regressors])).any():
        return None
    bread = invert_upper(np.asfortranarray(second))
    coef = bread @ (first[:, -1] @ Q)
    combination, whitening = np.zeros(len(R)), np.zeros((len(R), size))
    combination[regressors], combination[target] = -coef, 1.0
    whitening[instruments] = invert_upper(np.asfortranarray(first[:, :count])) @ Q
    return Stage(coef, combination, float(np.hypot.reduce(R @ combination)), whitening, bread)


def explained_share(R: np.ndarray, combination: np.ndarray, columns: np.ndarray) -> float:
    """The share of the squares of a combination of the columns that these ones explain."""
    both = triangle(np.column_stack([R[:, columns], R @ combination]))[:, -1]
    return float(np.square(both[: len(columns)] / (np.hypot.reduce(both) or 1.0)).sum())
