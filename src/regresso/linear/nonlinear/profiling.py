"""Tracing a parameter's profile: it is moved away from its estimate in steps, and the others are fitted again."""

import math
from dataclasses import dataclass

import numpy as np

from regresso.inference.profiles import Branch, ParameterProfile
from regresso.linear.nonlinear.polish import Minimum, polish
from regresso.linear.nonlinear.problem import Problem, determined, length
from regresso.linear.nonlinear.trust_region import descend

# A step is halved if its tau is further than this share from where the tangent pointed. A cubic through the points
# is then good to about three digits.
MOST_BEND = 0.08
# At a kink or a jump no step is short enough for that. So one that raises tau by under the first figure is taken, and
# one that is under the second share of the way so far.
SMALL_RISE, LEAST_STEP = 0.1, 0.01
# The other parameters are fitted until a step would move the fit by this share of the noise.
REFIT_TOLERANCE = 0.01
MOST_REFIT_STEPS = 30
MOST_POINTS = 60
# A profile has levelled off if it is still low so many standard errors, and so many times the estimate, away.
FAR = 1e4
# The usual level's own point is looked for until its tau is this near, relatively, in at most so many tries.
AIM, MOST_AIMS = 1e-4, 6


@dataclass(frozen=True)
class _Point:
    """`rate` is the derivative of tau in the parameter, and `tangent` that of all parameters."""

    theta: np.ndarray
    tau: float
    rate: float
    tangent: np.ndarray


class _Tracer:
    """`noise` is the deviation in whose units tau is measured."""

    def __init__(self, problem: Problem, best: Minimum, at: int, noise: float) -> None:
        self.problem, self.best, self.at, self.noise = problem, best, at, noise

    def _tangent(self, found: Minimum) -> tuple[np.ndarray, np.ndarray]:
        """Along with how the fitted values move on it."""
        point, at = found.point, self.at
        others = self.problem.free(point) & (np.arange(len(point.theta)) != at)
        basis, inverse = determined(point.jacobian[:, others], point.lengths[others])
        tangent = np.zeros(len(others))
        tangent[others], tangent[at] = -inverse @ (point.jacobian[:, at] @ basis), 1.0
        return tangent, point.jacobian @ tangent

    def origin(self, side: int) -> _Point:
        tangent, move = self._tangent(self.best)
        return _Point(self.best.point.theta, 0.0, side * length(move) / self.noise, tangent)

    def point(self, value: float, near: _Point) -> _Point | None:
        """None where the curve is undefined."""
        held = self.problem.holding(self.at, value)
        tolerance = (
            REFIT_TOLERANCE * self.noise / math.hypot(self.best.point.size, self.noise * (near.tau + 1))
        )
        start = held.linearise(held.clipped(near.theta + (value - near.theta[self.at]) * near.tangent))
        found = start and polish(held, start, tolerance, patience=1)
        if not (found and found.is_within(tolerance)):
            if (end := descend(held, held.clipped(near.theta), tolerance, MOST_REFIT_STEPS)[0]) is None:
                return None
            found = Minimum.at(held, end)
        size, least = found.point.size / self.noise, self.best.point.size / self.noise
        left = (found.move / self.noise) ** 2 if found.is_within(tolerance) else 0.0
        tau = math.sqrt(max((size - least) * (size + least) - left, 0.0))
        tangent, move = self._tangent(found)
        rate = -float(found.point.residuals / self.noise @ move) / self.noise / (tau or math.inf)
        return _Point(found.point.theta, tau, rate, tangent)

    def _branch(self, points: list[_Point], limit: float, levels_off: bool) -> Branch:
        rates = np.array([point.rate for point in points])
        return Branch(
            np.array([point.tau for point in points]),
            np.array([point.theta[self.at] for point in points]),
            np.sign(rates[0]) / np.maximum(np.abs(rates), abs(rates[0]) / FAR**2),
            limit if math.isfinite(limit) else None,
            levels_off,
        )

    def trace(self, side: int, usual: float, highest: float) -> Branch:
        """Up to the `highest` tau, with a point at the `usual` one."""
        at, last = self.at, self.origin(side)
        points, estimate, stderr = [last], float(last.theta[at]), 1 / abs(last.rate)
        limit = float((self.problem.upper if side > 0 else self.problem.lower)[at])
        # Where the profile starts flat, the standard error says nothing of how far away it rises.
        step = (
            usual * stderr if self.problem.linear[at] else min(usual * stderr, abs(estimate) / 2 or math.inf)
        )
        edge = limit
        for _ in range(MOST_POINTS):
            here = float(last.theta[at])
            if (
                last.tau >= highest
                or here == limit
                or abs(here - estimate) > FAR * max(stderr, abs(estimate))
            ):
                break
            value = limit if step >= abs(limit - here) else here + side * step
            found, step = self.point(value, last), abs(value - here)
            if found is None:  # The next try is halfway to where the curve is undefined.
                step, edge = step / 2, value
                continue
            bend = abs(found.tau - last.tau - last.rate * (value - here)) / max(found.tau, 1.0) / MOST_BEND
            if (
                bend > 1
                and abs(found.tau - last.tau) > SMALL_RISE
                and step > LEAST_STEP * abs(here - estimate)
            ):
                step /= 2
                continue
            points += [found] * (found.tau > points[-1].tau)
            last, wanted = found, (1.02 * highest - found.tau) / max(side * found.rate, 1e-300)
            step = min(step * min(max(0.9 / math.sqrt(bend or 1e-9), 0.5), 4.0), wanted)
            step = min(step, abs(edge - value) * 0.9) if edge != limit and side * (edge - value) > 0 else step
        levels_off = last.tau < highest
        if levels_off and side * (edge - last.theta[at]) > 0:
            limit = edge
        for _ in range(MOST_AIMS):
            near = min(points, key=lambda point: abs(point.tau - usual))
            if points[-1].tau < usual or abs(near.tau - usual) <= AIM * usual:
                break
            found = self.point(self._branch(points, limit, levels_off).at_tau(usual), near)
            place = int(np.searchsorted([point.tau for point in points], usual))
            if found is None or not points[place - 1].tau < found.tau < points[place].tau:
                break
            points.insert(place, found)
        return self._branch(points, limit, levels_off)


def profile_of(
    problem: Problem, best: Minimum, at: int, noise: float, usual: float, highest: float
) -> ParameterProfile | None:
    """Of the parameter in place `at`. None if the others can make up for any change of it."""
    tracer = _Tracer(problem, best, at, noise)
    if not 1e-290 < abs(tracer.origin(1).rate) < 1e290:
        return None
    return tracer.trace(-1, usual, highest), tracer.trace(1, usual, highest)
