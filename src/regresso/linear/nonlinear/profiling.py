"""Tracing a parameter's profile: it is moved away from its estimate in steps, and the others are fitted again."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from regresso.inference.profiles import Branch, ParameterProfile
from regresso.linear.nonlinear.polish import Minimum, polish
from regresso.linear.nonlinear.problem import Problem, length
from regresso.linear.nonlinear.trust_region import descend

# A step is halved if its tau is further than this share from where the tangent pointed. A cubic through the points
# is then good to about three digits. Past the usual level, twice as much is allowed.
MOST_BEND = 0.04
# At a kink or a jump no step is short enough for that. So one that raises tau by under the first figure is taken, and
# so is one under the second share of the way so far.
SMALL_RISE, LEAST_STEP = 0.1, 0.003
# The other parameters are fitted until a step would move the fit by this share of the noise.
REFIT_TOLERANCE = 0.01
MOST_REFIT_STEPS = 30
MOST_POINTS = 80
# A profile has levelled off if, at its present rate, it would need so many e-fold changes of the parameter to reach
# the next level. That is judged only beyond the second figure of standard errors, and of times the estimate.
LEVEL_FOLDS, FAR = 30, 4
# The usual level's own point is looked for until its tau is this near, relatively, in at most so many tries.
AIM, MOST_AIMS = 1e-4, 6

# For a curve with many valleys: from a refit's parameters, any starts that may lead lower.
Elsewhere = Callable[[np.ndarray], Iterable[np.ndarray]]


@dataclass(frozen=True)
class _Point:
    """`rate` is the derivative of tau in the parameter's `value`, and `tangent` that of all parameters."""

    value: float
    theta: np.ndarray
    tau: float
    rate: float
    tangent: np.ndarray


class _Refits:
    """Fits with the parameter in place `at` held. `noise` is the deviation in whose units tau is measured."""

    def __init__(
        self, problem: Problem, best: Minimum, at: int, noise: float, elsewhere: Elsewhere | None
    ) -> None:
        self.problem, self.best, self.at, self.noise, self.elsewhere = problem, best, at, noise, elsewhere

    def _tangent(self, found: Minimum) -> tuple[np.ndarray, np.ndarray]:
        """Along with how the fitted values move on it, in units of the noise."""
        point, at = found.point, self.at
        others = self.problem.free(point) & (np.arange(len(point.theta)) != at)
        basis, inverse = point.span(others)
        tangent = np.zeros(len(others))
        tangent[others], tangent[at] = -inverse @ (point.jacobian[:, at] @ basis), 1.0
        return tangent, point.jacobian @ tangent / self.noise

    def origin(self, side: int) -> _Point:
        theta, (tangent, move) = self.best.point.theta, self._tangent(self.best)
        return _Point(float(theta[self.at]), theta, 0.0, side * length(move), tangent)

    def point(self, value: float, near: _Point) -> _Point | None:
        """None where the curve is undefined."""
        held, least = self.problem.holding(self.at, value), self.best.point.size / self.noise
        tolerance = REFIT_TOLERANCE / math.hypot(least, near.tau + 1)
        start = held.linearise(held.clipped(near.theta + (value - near.value) * near.tangent))
        found = polish(held, start, tolerance, patience=1) if start else None
        if not (found and found.is_within(tolerance)):
            if (end := descend(held, held.clipped(near.theta), tolerance, MOST_REFIT_STEPS)[0]) is None:
                return None
            found = Minimum.at(held, end)
        for theta in self.elsewhere(found.point.theta) if self.elsewhere else ():
            other = descend(held, held.clipped(theta), tolerance, MOST_REFIT_STEPS)[0]
            found = Minimum.at(held, other) if other and other.size < found.point.size else found
        size = found.point.size / self.noise
        left = np.square(found.move / self.noise) if found.is_within(tolerance) else 0.0
        tau = math.sqrt(max((size - least) * (size + least) - left, 0.0))
        tangent, move = self._tangent(found)
        rate = -float(found.point.residuals / self.noise @ move) / (tau or math.inf)
        return _Point(value, found.point.theta, tau, rate, tangent)


class _Trace:
    """One side of a profile. `points` are those at which tau reached a new height, and `last` is the furthest."""

    def __init__(self, refits: _Refits, side: int, usual: float, highest: float) -> None:
        self.refits, self.side, self.usual, self.highest = refits, side, usual, highest
        self.last = refits.origin(side)
        self.points, self.estimate, self.stderr = [self.last], self.last.value, 1 / abs(self.last.rate)
        self.limit = float((refits.problem.upper if side > 0 else refits.problem.lower)[refits.at])
        # The nearest value at which the curve was undefined, and whether a step across zero has failed.
        self.edge, self.stops_at_zero = side * math.inf, False

    def _is_level(self, distance: float) -> bool:
        """Were the parameter's `distance` from somewhere to change e-fold, would tau hardly move?"""
        height = self.points[-1].tau
        left = (self.usual if height < self.usual else self.highest) - height
        return LEVEL_FOLDS * abs(self.last.rate * distance) < left

    def _has_ended(self) -> bool:
        last, distance = self.last, abs(self.last.value - self.estimate)
        if abs(self.edge - last.value) <= LEAST_STEP * min(distance, abs(last.value)):
            self.limit = self.edge
            return True
        is_far = distance > FAR * max(self.stderr, abs(self.estimate))
        has_turned = self.points[-1].tau > max(self.usual, last.tau + 1)
        is_done = last.tau >= self.highest or last.value == self.limit
        return is_done or has_turned or (is_far and self._is_level(distance))

    def _next_value(self, step: float) -> float:
        """Zero is often a singular place, which a rate or an amplitude approaches by ever smaller steps."""
        here = self.last.value
        step = min(step, abs(self.edge - here) / 2)
        if self.stops_at_zero and self.side * here < 0 and not self._is_level(here):
            step = min(step, 0.9 * abs(here))
        return self.limit if step >= abs(self.limit - here) else here + self.side * step

    def _bend(self, found: _Point) -> float:
        """Over what is allowed."""
        expected = self.last.tau + self.last.rate * (found.value - self.last.value)
        allowed = MOST_BEND * (1 if self.last.tau < self.usual else 2)
        return abs(found.tau - expected) / max(found.tau, 1.0) / allowed

    def walk(self) -> None:
        # Where the profile starts flat, the standard error says nothing of how far away it rises.
        is_linear = self.refits.problem.linear[self.refits.at]
        step = min(self.usual * self.stderr, math.inf if is_linear else abs(self.estimate) / 2 or math.inf)
        for _ in range(MOST_POINTS):
            if self._has_ended():
                return
            last, value = self.last, self._next_value(step)
            found, step = self.refits.point(value, last), abs(value - last.value)
            is_short = step <= LEAST_STEP * min(abs(last.value - self.estimate), abs(last.value))
            if found and (self._bend(found) <= 1 or abs(found.tau - last.tau) <= SMALL_RISE or is_short):
                growth = min(max(0.9 / math.sqrt(self._bend(found) or 1e-9), 0.5), 4.0)
                wanted = (1.02 * self.highest - found.tau) / max(self.side * found.rate, 1e-300)
                # Over many valleys, an interval runs to the furthest value that fits, past any ridge on the way.
                while self.refits.elsewhere and 0 < found.tau < self.points[-1].tau:
                    self.points.pop()
                self.points += [found] * (found.tau > self.points[-1].tau)
                self.last, step = found, min(step * growth, wanted)
            elif self.side * last.value < 0 <= self.side * value:
                is_walled = found is None or found.tau > self.highest
                if self.stops_at_zero and is_walled and self._is_level(last.value):
                    self.limit = 0.0
                    return
                step, self.stops_at_zero = step / 2, True
            else:
                step, self.edge = step / 2, self.edge if found else value

    def aim(self) -> None:
        """Add a point at the usual level."""
        points, usual = self.points, self.usual
        for _ in range(MOST_AIMS):
            near = min(points, key=lambda point: abs(point.tau - usual))
            if points[-1].tau < usual or abs(near.tau - usual) <= AIM * usual:
                return
            found = self.refits.point(self.branch().at_tau(usual), near)
            place = int(np.searchsorted([point.tau for point in points], usual))
            if found is None or not points[place - 1].tau < found.tau < points[place].tau:
                return
            points.insert(place, found)

    def branch(self) -> Branch:
        taus, values, rates = np.array([(point.tau, point.value, point.rate) for point in self.points]).T
        return Branch(
            taus.copy(),
            values.copy(),
            self.side / np.clip(np.abs(rates), 1e-200, 1e200),
            self.limit if math.isfinite(self.limit) else None,
            levels_off=bool(taus[-1] < self.highest),
        )


def profile_of(
    problem: Problem,
    best: Minimum,
    at: int,
    noise: float,
    usual: float,
    highest: float,
    elsewhere: Elsewhere | None,
) -> ParameterProfile | None:
    """Of the parameter in place `at`, up to the `highest` tau and with a point at the `usual` one.

    None if the others can make up for any change of it.
    """
    refits = _Refits(problem, best, at, noise, elsewhere)
    if not 1e-200 < refits.origin(1).rate < 1e200:
        return None
    lower, upper = (_Trace(refits, side, usual, highest) for side in (-1, 1))
    for trace in (lower, upper):
        trace.walk()
        trace.aim()
    return lower.branch(), upper.branch()
