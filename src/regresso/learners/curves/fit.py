"""A fitted curve, whichever objective it minimises."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regresso.data.training import Training
from regresso.errors import DataError
from regresso.learners.curves import search
from regresso.learners.curves.limits import runs_off
from regresso.learners.curves.passes import Curve, problem_of
from regresso.learners.curves.starts import SCORED_ROWS, given_start
from regresso.linear.nonlinear.polish import Minimum
from regresso.linear.nonlinear.problem import Linearisation, determined, lengths
from regresso.objectives.objective import Objective

# A parameter is undetermined if the directions that the rows do determine leave more than this share of it.
UNRESOLVED_SHARE = 1e-6
# Of a fit that did not converge, those parameters are named whose relative step is this share of the largest.
MOVING_SHARE = 0.03
# A parameter may be on its way to a limit if its standard error is so many times its size.
LOOSE = 1e3


@dataclass(frozen=True)
class CurveFit:
    """`step` is what the solver would still take. Least squares also has its `minimum`.

    Where the best curve is a limit, the `runaways` are the parameters that go there.
    """

    curve: Curve
    training: Training
    theta: np.ndarray
    step: np.ndarray
    converged: bool
    steps: int
    minimum: Minimum | None = None
    runaways: np.ndarray | None = None

    @cached_property
    def point(self) -> Linearisation:
        point = (
            self.minimum.point
            if self.minimum
            else problem_of(self.curve, self.training).linearise(self.theta)
        )
        if point is None:
            raise search.undefined(self.curve, self.theta, self.training)
        return point

    @cached_property
    def idle(self) -> np.ndarray:
        """The parameters with which the curve moves by no more than rounding, as under an amplitude of zero."""
        sizes = np.maximum(np.abs(self.theta), np.abs(given_start(self.curve)))
        is_lost = ~self.curve.linear & (sizes > 0) & (self.point.lengths * sizes <= self.point.rounding)
        return self.curve.movable & (is_lost | (self.point.lengths <= 1e-290))

    @cached_property
    def _determined(self) -> tuple[np.ndarray, np.ndarray]:
        return determined(self.point.jacobian * (self.curve.movable & ~self.idle))

    @property
    def bread(self) -> np.ndarray:
        """`bread @ bread.T` is the covariance of least squares, for noise of 1. A fixed parameter has none."""
        return self._determined[1]

    @property
    def rank(self) -> int:
        return self.bread.shape[1]

    @property
    def dof(self) -> int:
        return self.training.count - self.rank

    @property
    def noise(self) -> float | None:
        return self.point.size / self.dof**0.5 if self.dof > 0 else None

    @property
    def residual_size(self) -> float:
        """The weighted root mean square."""
        return self.point.size / self.training.count**0.5

    @cached_property
    def undetermined(self) -> np.ndarray:
        basis, inverse = self._determined
        resolved = np.einsum("ij,ji->i", inverse, basis.T @ self.point.jacobian)
        return self.curve.movable & (resolved < 1 - UNRESOLVED_SHARE)

    @cached_property
    def moving(self) -> np.ndarray:
        """The parameters that keep the fit from converging."""
        if self.runaways is not None:
            return self.runaways
        shares = np.abs(self.step) / np.maximum(np.abs(self.theta), 1e-300)
        return self.curve.movable & (shares >= MOVING_SHARE * min(shares.max(), 1.0)) & (not self.converged)


def _with_runaways(fit: CurveFit) -> CurveFit:
    """A solver also stops where the way to a limit has become too flat to follow."""
    curve, used = fit.curve, fit.curve.movable & ~fit.idle
    if fit.minimum and fit.converged and not (fit.undetermined & used).any():
        return fit
    rows = fit.training.rows(SCORED_ROWS)
    stderrs = np.median(np.abs(curve.residuals(fit.theta, rows))) * lengths(fit.bread.T)
    loose = used & (fit.undetermined | (stderrs > LOOSE * np.abs(fit.theta)))
    # Where the rows lie on the limit itself, only the linear parameters may be loose.
    for at in [*np.flatnonzero(loose), *np.flatnonzero(used & ~loose & loose.any())]:
        if runs_off(curve, rows, fit.theta, at, used):
            return replace(fit, converged=False, runaways=loose | (np.arange(len(used)) == at))
    return fit


def refitted(fit: CurveFit, start: np.ndarray) -> CurveFit:
    """By least squares, from that start too."""
    found = search.search(fit.curve, fit.training, search.TOLERANCE, start)
    theta = found.point.theta
    return _with_runaways(
        CurveFit(fit.curve, fit.training, theta, found.step, found.converged, found.steps, found)
    )


def _fitted(curve: Curve, training: Training, objective: Objective, near: np.ndarray | None) -> CurveFit:
    if not objective.is_quadratic:
        from regresso.learners.curves.robust import robust_fit

        robust = robust_fit(curve, training, objective, near)
        return CurveFit(curve, training, robust.theta, robust.step, robust.converged, robust.steps)
    found = None if near is None else search.resumed(curve, training, near, search.NEAR**2)
    found = found or search.least_squares(curve, training)
    is_long = training.count > search.LONG_ROWS and found.converged
    theta = found.last_stepped(problem_of(curve, training)) if is_long else found.point.theta
    return CurveFit(curve, training, theta, found.step, found.converged, found.steps, found)


def fit_curve(
    curve: Curve, training: Training, objective: Objective, near: np.ndarray | None = None
) -> CurveFit:
    """`near` are the parameters of a fit to more rows of the same table, such as those that validation holds out."""
    fit = _fitted(curve, training, objective, near)
    if near is None:
        return _with_runaways(fit)
    if fit.undetermined.any():
        # What these rows do not determine would stay as the others set it, and flatter the fit when it predicts them.
        with suppress(DataError):
            return _fitted(curve, training, objective, None)
    return fit
