"""Measuring the variables' units, so that a run can go on in ones of about equal effect.

A variable's unit is the distance over which it changes the function by the function's own size. That comes from
values alone, by differences whose width adapts, so it assumes nothing about the size of a variable.
"""

import math

import numpy as np

from regresso.optimize.differences import RELATIVE_STEP
from regresso.optimize.problem import Point, Problem

# A difference is widened or narrowed until it bends by about the first share of the function's size, within the
# second figure either way. That is far above rounding, and still local.
AIMED_BEND, BEND_SLACK = 1e-6, 1e3
MOST_PROBES, LARGEST_WIDENING = 8, 1e4
# Units are changed if two differ by this factor, or they are so far from 1. Less costs only a few iterations. The
# second factor holds once a run has proved slow, and for differenced gradients, whose error grows as its square.
UNEVEN, SLIGHTLY_UNEVEN = 300, 16
# Near a minimum of zero, the function's size is taken to fall at most to this share between two measurements.
LEAST_FALL = 1e-4
# The usual differences span over a hundredth of a variable that is smaller than this.
TINY = 100 * RELATIVE_STEP


class Units:
    """`size` is the function's, when the units were last changed."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.size = problem, math.inf
        self._least_size = 0.0

    def _value(self, point: Point, axis: int, change: float) -> float:
        x = point.x.copy()
        x[axis] += change
        try:
            return self._problem.value(x)
        except ValueError:
            # The `math` module raises this outside a domain, where the run itself may never go.
            return math.nan

    def _unit(self, point: Point, axis: int, size: float) -> float:
        """NaN if the function shows no curvature along the axis."""
        width, narrowest, widest = math.sqrt(AIMED_BEND) * (abs(float(point.x[axis])) or 1.0), 0.0, math.inf
        for _ in range(MOST_PROBES):
            ahead, behind = self._value(point, axis, width), self._value(point, axis, -width)
            bend, slope = abs(ahead + behind - 2 * point.f) / size, abs(ahead - behind) / (2 * size)
            # Where the slope changes the function sooner than the curvature does, the slope counts.
            change = max(bend, slope * slope) / AIMED_BEND if math.isfinite(bend) else math.inf
            if 1 / BEND_SLACK <= change <= BEND_SLACK:
                return width / math.sqrt(change * AIMED_BEND)
            narrowest, widest = (width, widest) if change < 1 else (narrowest, width)
            width /= min(max(math.sqrt(change), 1 / LARGEST_WIDENING), LARGEST_WIDENING)
            if not narrowest < width < widest:
                width = math.sqrt(narrowest * widest)
        return math.nan

    def _are_uneven(self, units: dict[int, float], x: np.ndarray, is_slow: bool) -> bool:
        known = [(unit, abs(x[axis])) for axis, unit in units.items() if unit == unit]
        if not known:
            return False
        smallest, largest = min(known)[0], max(known)[0]
        # Iterations grow about as the ratio of the units does, and measuring all takes a few calls for each.
        is_differenced = not self._problem.has_gradient
        if largest > max(SLIGHTLY_UNEVEN if is_slow else UNEVEN, len(x) * (not is_differenced)) * smallest:
            return True
        least = 1 / (SLIGHTLY_UNEVEN if is_differenced else UNEVEN)
        return smallest > UNEVEN or any(max(pair) < least for pair in known)

    def _largest_effect(self, point: Point) -> float:
        """Of a variable's slope times its value.

        The usual differences are far too wide for a tiny variable, so its slope is taken again over a share of itself.
        """
        effects = np.abs(point.g * point.x)
        if not self._problem.has_gradient:
            for axis in np.flatnonzero((np.abs(point.x) < TINY) & (point.x != 0)).tolist():
                ahead, behind = (
                    self._value(point, axis, side * RELATIVE_STEP * point.x[axis]) for side in (1, -1)
                )
                effects[axis] = abs(ahead - behind) / (2 * RELATIVE_STEP)
        return float(effects.max(initial=0.0, where=np.isfinite(effects)))

    def review(self, point: Point, is_slow: bool) -> Point | None:
        """If the problem's units needed changing, the same point in the new ones.

        Measuring all variables costs about as much as a differenced gradient. Given a cheaper one, the steepest and
        the flattest are measured first, and the others only if those two call for it.
        """
        x, slopes = point.x, np.abs(point.g)
        size = max(abs(point.f), self._largest_effect(point), self._least_size) or 1.0
        self._least_size = LEAST_FALL * size
        first = {int(slopes.argmax()), int(slopes.argmin())} if self._problem.has_gradient else range(len(x))
        units = {axis: self._unit(point, axis, size) for axis in first}
        if not self._are_uneven(units, x, is_slow):
            return None
        every = np.array([units.get(axis) or self._unit(point, axis, size) for axis in range(len(x))])
        # Powers of two change no digit of a point.
        factors = np.exp2(np.round(np.log2(np.where(every > 0, every, 1.0))))
        self.size = size
        self._problem.rescale(factors)
        return self._problem.point(x / factors)
