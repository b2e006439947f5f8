"""Proximal Newton's method for a family's loss, on several folds in step (Lee, Sun and Saunders 2014).

A Hessian costs several passes, so it is kept for as long as steps with it converge fast enough to be cheaper.
Without an L1 penalty those steps also correct it (L-BFGS).
"""

import math
from dataclasses import dataclass, field

import numpy as np

from regresso.errors import DataError
from regresso.linalg.dataset import Dataset
from regresso.linear.glm.passes import Likelihood, Slope
from regresso.linear.glm.quadratics import (
    Penalty,
    Quadratic,
    Request,
    can_share,
    quadratics_at,
    shared_quadratics,
)
from regresso.linear.glm.separation import Movement
from regresso.linear.reweighting.line_search import NEARLY_LEVEL, share_of_step
from regresso.linear.reweighting.linear import MOST_FACTORED
from regresso.linear.reweighting.loop import CHEAP_STEPS, History
from regresso.linear.solution import Separation

# What a step leaves is taken as this many times what the rate of convergence so far would leave.
RATE_MARGIN = 3.0
# No rate that is carried over from another penalty is trusted to be under this.
LEAST_RATE = 0.01
# A pass for many folds costs each of them about this share of a pass of its own.
SHARED_PASS = 0.5
# A new Hessian still needs about so many passes to converge.
PASSES_AFTER_HESSIAN = 2
# Steps are measured against the noise, but no less than this share of the fitted values' size.
LEAST_NOISE = 1e-4
# Steps under this share of the noise that have stopped shrinking are rounding.
ROUNDING_MOVE, STALLED_RATE = 1e-5, 0.9
# Rounding may decide the slope along a step this small, so it is taken whole.
UNCHECKED_MOVE = 1e-8
# A step under half the last may overshoot, until its slope has risen to this share of its gain. What that can
# cost adds up to little. A first step counts as following one of the second figure.
OVERSHOOT, FIRST_MOVE = 0.3, 0.5
# A shortened step may keep this share of its first slope, as each trial costs a pass.
UNDERSHOOT = 0.5
# A loss that rises by less than this share of itself may only have been rounded.
LOSS_ROUNDING = 1e-10
# Separation is looked for once steps shrink by less than the first figure, and gain less than the second, as a
# share of the variance about the start. Coefficients that have a limit are then about that near to it.
SEPARATING_RATE, SEPARATING_GAIN = 0.3, 1e-9


@dataclass
class Fit:
    """The search of one fold. It stands at `z`, and its answer is `z + step`, which needs no pass to confirm it.

    `move` is the size of that step as a share of the noise.
    """

    fold: int
    z: np.ndarray
    slope: Slope
    quadratic: Quadratic | None = None
    step: np.ndarray = field(default_factory=lambda: np.zeros(1))
    l1_rise: float = 0.0  # Over the whole step.
    gain: float = 0.0
    move: float = math.inf
    iterations: float = 0.0
    converged: bool = False
    separation: Separation | None = None
    # Was the Hessian taken at `z`, and did the last step show that it will not do?
    is_fresh: bool = False
    is_spent: bool = False
    # The passes that it has cost at earlier penalties, beyond one for each.
    wasted: int = 0
    last_gain: float = math.inf
    # The rate at which it converged at the last penalty, which foretells that of a first step.
    earlier_rate: float = 1.0
    first_variance: float = 0.0
    history: History = field(default_factory=History)

    @property
    def answer(self) -> np.ndarray:
        return self.z + self.step

    @property
    def rate(self) -> float:
        """This step's size over the last one's, or 0 for a first step."""
        return (self.gain / self.last_gain) ** 0.5


def start_fits(likelihood: Likelihood, z: np.ndarray, folds: list[int]) -> list[Fit]:
    slopes = likelihood.slopes(np.tile(z, (len(folds), 1)), folds)
    if not all(np.isfinite(slope.descent).all() for slope in slopes):
        likelihood.data.require_finite()
        family = likelihood.family
        raise DataError(
            f"No start was found whose means suit the {family.name} family under the {family.link_name} link. "
            "Use its default link, fit an intercept, or change the units."
        )
    return [Fit(fold, z, slope) for fold, slope in zip(folds, slopes)]


class Newton:
    """Brings fits to the minimum under one penalty, to `tolerance` of the noise."""

    def __init__(self, likelihood: Likelihood, penalty: Penalty, tolerance: float, max_iter: float) -> None:
        self.likelihood, self.penalty, self.tolerance, self.max_iter = (
            likelihood,
            penalty,
            tolerance,
            max_iter,
        )
        self._ridge = np.append(0.0, penalty.ridge)
        self._sharers = 1  # So many folds would share the cost of new Hessians.

    def run(self, fits: list[Fit]) -> None:
        for fit in fits:
            fit.earlier_rate = max(fit.rate, LEAST_RATE) if fit.rate else fit.earlier_rate
            fit.iterations, fit.last_gain, fit.converged, fit.history = 0.0, math.inf, False, History()
        passes, everyone = 0, fits
        self._sharers = len(fits) if can_share(self.likelihood, self.penalty) else 1
        while fits:
            stale = [fit for fit in fits if not self._plans_with_old_hessian(fit)]
            if stale and self._sharers > 1:
                self._renew_together(everyone, fits)
                self._sharers = 1  # A fold that needs another at this penalty needs its own.
            else:
                self._renew(stale)
            going = [fit for fit in fits if not self._has_ended(fit)]
            for fit in fits:
                fit.wasted += max(passes - 1, 0) * (fit.converged and fit.iterations < 1)
            fits, passes = self._advance(going) if going else [], passes + 1

    def _plans_with_old_hessian(self, fit: Fit) -> bool:
        quadratic = fit.quadratic
        if quadratic is None or fit.is_spent or not quadratic.cost:
            return False
        if not quadratic.covers(fit.slope.descent, self.penalty):
            return False
        self._plan(fit)
        if self._left(fit) <= self.tolerance:
            return True
        if fit.rate >= STALLED_RATE:
            return False
        passes = math.log(self.tolerance / self._left(fit)) / math.log(fit.rate) if fit.rate else 0.0
        cost = quadratic.cost / (1.0 if self.likelihood.members is None else SHARED_PASS) / self._sharers
        return passes + fit.wasted <= cost + PASSES_AFTER_HESSIAN

    def _renew(self, fits: list[Fit]) -> None:
        if not fits:
            return
        points = [Request(fit.fold, fit.z, fit.slope.descent, fit.quadratic) for fit in fits]
        for fit, quadratic in zip(fits, quadratics_at(self.likelihood, self.penalty, points)):
            fit.quadratic, fit.is_fresh, fit.is_spent, fit.wasted = quadratic, True, False, 0
            fit.iterations, fit.history = fit.iterations + 1, History()
            self._plan(fit)

    def _renew_together(self, everyone: list[Fit], going: list[Fit]) -> None:
        """New Hessians for all folds at the price of one. None is taken at its own fit, so none counts as fresh."""
        z = np.mean([fit.z for fit in going], axis=0)
        for fit, quadratic in zip(
            everyone, shared_quadratics(self.likelihood, z, [fit.fold for fit in everyone])
        ):
            fit.quadratic, fit.is_fresh, fit.is_spent, fit.wasted = quadratic, False, False, 0
        for fit in going:
            fit.iterations, fit.history = fit.iterations + 1, History()
            self._plan(fit)

    def _plan(self, fit: Fit) -> None:
        quadratic, penalty = fit.quadratic, self.penalty
        assert quadratic is not None
        if penalty.is_smooth and not fit.is_fresh:
            origin, descent = np.zeros(len(fit.z)), fit.slope.descent - self._ridge * fit.z
            fit.step = fit.history.solve(descent, lambda left: quadratic.step(origin, left, penalty))
        else:
            fit.step = quadratic.step(fit.z, fit.slope.descent, penalty)
        fit.l1_rise = penalty.l1_rise(fit.z[1:], fit.step[1:])
        # A step goes uphill only if the Hessian has lost its digits. That must not pass for convergence.
        fit.gain = abs(self._slope_along(fit, 0.0, fit.slope))
        curvature = quadratic.curvature
        size = 1.0 if self.likelihood.family.link_name != "identity" else float(abs(fit.z[0]))
        variance = max(fit.slope.squares / curvature, curvature * (LEAST_NOISE * size) ** 2)
        fit.first_variance = fit.first_variance or variance
        fit.move = (fit.gain / variance) ** 0.5 if variance else 0.0

    def _slope_along(self, fit: Fit, share: float, slope: Slope) -> float:
        """Of the objective, at this share of the step. The L1 penalty is taken along its chord, which lies above it."""
        penalty = self.penalty
        found = fit.l1_rise - slope.descent.dot(fit.step)
        if penalty.has_ridge:
            found += (penalty.ridge * (fit.z[1:] + share * fit.step[1:])) @ fit.step[1:]
        return float(found)

    def _has_risen(self, fit: Fit, share: float, slope: Slope) -> bool:
        """A loss that is not convex levels off far from its minimum, where its slope would seem to be right."""
        if self.likelihood.family.is_convex:
            return False
        before = fit.slope.loss + self.penalty.value(fit.z[1:])
        after = slope.loss + self.penalty.value((fit.z + share * fit.step)[1:])
        return after > before + LOSS_ROUNDING * abs(before) and fit.move > ROUNDING_MOVE

    def _left(self, fit: Fit) -> float:
        """How far the answer may be from the minimum, as a share of the noise."""
        return fit.move * min(RATE_MARGIN * (fit.rate or fit.earlier_rate), 1.0)

    def _has_ended(self, fit: Fit) -> bool:
        assert fit.quadratic is not None
        if fit.quadratic.covers(fit.slope.descent, self.penalty):
            has_stalled = fit.is_fresh and fit.rate >= STALLED_RATE and fit.move <= ROUNDING_MOVE
            fit.converged = self._is_separated(fit) or self._left(fit) <= self.tolerance or has_stalled
        if not fit.converged and fit.iterations > self.max_iter:
            fit.step = np.zeros(len(fit.z))
            return True
        return fit.converged

    def _is_separated(self, fit: Fit) -> bool:
        likelihood, data = self.likelihood, self.likelihood.data
        if fit.gain > SEPARATING_GAIN * fit.first_variance:
            return False
        if fit.separation:  # It was found at an earlier penalty.
            fit.step = np.zeros(len(fit.z))
            return True
        if not (fit.is_fresh and fit.rate >= SEPARATING_RATE):
            return False
        movement = Movement.of(
            likelihood.rows_of(fit.fold),
            likelihood.family,
            likelihood.fitted(fit.z),
            likelihood.fitted(fit.step),
        )
        if not movement.is_separation:
            return False
        is_wide = isinstance(data, Dataset) and data.n_features > MOST_FACTORED
        found = movement.separation(fit.step[1:], None if is_wide else data.moments(), likelihood.intercept)
        # However faint a penalty is, it ends the run.
        if (self.penalty.l1 + self.penalty.ridge)[list(found.columns)].any():
            return False
        fit.separation, fit.step = found, np.zeros(len(fit.z))
        return True

    def _advance(self, fits: list[Fit]) -> list[Fit]:
        """Take as much of each step as gains, and return the fits that can go on."""
        slopes = self.likelihood.slopes(np.array([fit.answer for fit in fits]), [fit.fold for fit in fits])
        return [fit for fit, slope in zip(fits, slopes) if self._take(fit, slope)]

    def _take(self, fit: Fit, at_end: Slope) -> bool:
        found = {1.0: at_end}

        def slope_at(share: float) -> float:
            if share not in found:
                found[share] = self.likelihood.slopes((fit.z + share * fit.step)[None], [fit.fold])[0]
            return (
                math.nan
                if self._has_risen(fit, share, found[share])
                else self._slope_along(fit, share, found[share])
            )

        is_closing = fit.rate <= 0.5 if fit.rate else fit.move <= FIRST_MOVE / 2
        is_whole = slope_at(1.0) <= (OVERSHOOT if is_closing else NEARLY_LEVEL) * fit.gain
        is_whole |= fit.move <= UNCHECKED_MOVE and math.isfinite(slope_at(1.0))
        share = 1.0 if is_whole else share_of_step(slope_at, fit.gain, level=UNDERSHOOT)
        if not share and fit.is_fresh:
            fit.converged, fit.step = fit.move <= ROUNDING_MOVE, np.zeros(len(fit.z))
            return False
        if share:
            step = share * fit.step
            if self.penalty.is_smooth:
                fit.history.remember(step, fit.slope.descent - found[share].descent + self._ridge * step)
            fit.z, fit.slope, fit.is_fresh = fit.z + step, found[share], False
            fit.last_gain = fit.gain or math.inf
        fit.is_spent = not is_whole
        fit.iterations += 1 / CHEAP_STEPS
        return True
