"""What a linear solver returns: the coefficients, and the evidence that they are right."""

from dataclasses import dataclass, field

import numpy as np

from regresso.linalg.factor import Factor
from regresso.linalg.moments import Moments


@dataclass(frozen=True)
class Separation:
    """The likelihood has no maximum: it rises for ever as some `rows` are fitted ever nearer to 0 or 1.

    The coefficients of `columns`, and the `intercept` if that is true, stand where the fit stopped. They have
    no standard errors. The other coefficients are those of the remaining rows.
    """

    columns: tuple[int, ...]
    intercept: bool
    rows: int


@dataclass(frozen=True)
class Evidence:
    """How a fit was found. A figure that the solver does not have is None.

    `condition` is that of the centred columns scaled to length 1, `error` the estimated normwise relative
    error of the scaled coefficients, and `gradient_norm` is relative to the gradient at zero.
    """

    solver: str
    reason: str
    rank: int | None = None
    condition: float | None = None
    error: float | None = None
    gradient_norm: float | None = None
    duality_gap: float | None = None
    iterations: int = 0
    converged: bool = True
    separation: Separation | None = None


@dataclass(frozen=True)
class Solution:
    """`coef` has a row per feature and a column per target.

    `groups` holds the sets of columns that depend on each other. `root` has the singular values of the
    centred design. Where least squares was refined, `low` is what rounding took from `[intercept; coef]`,
    and `squares` the residual sums of squares. `moments` are those that a Cholesky factor came from.
    """

    coef: np.ndarray
    intercept: np.ndarray
    evidence: Evidence
    groups: list[np.ndarray] = field(default_factory=list)
    factor: Factor | None = None
    root: np.ndarray | None = None
    low: np.ndarray | None = None
    squares: np.ndarray | None = None
    moments: Moments | None = None


def intercepts(shift: np.ndarray, offset: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """The intercepts that put each fit through the centre, `shift + offset`, of `[X, y]`."""
    p = len(coef)
    return (shift[p:] - shift[:p] @ coef) + (offset[p:] - offset[:p] @ coef)
