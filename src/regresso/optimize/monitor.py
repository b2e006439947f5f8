"""Following a run, and deciding when and how it has ended."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from regresso.errors import counted
from regresso.optimize.differences import EPS
from regresso.optimize.problem import Point, Problem
from regresso.optimize.result import Trace
from regresso.optimize.units import Units

# The default gradient is about the root of the rounding, past which values no longer tell points apart.
DEFAULT_TOL = 1e-8
# A run has diverged once it rises this many times the function's first size, and has no bottom once it falls
# the second. Both are far past what a run that is going to recover would do.
DIVERGENT_RISE = 1e12
UNBOUNDED_FALL = 1e30
# A rise above the start by less than this share of the function's size may be rounding.
NEGLIGIBLE_RISE = 1e-9
# After a stall, gradients this near the point, relatively, must average to under the second share of its own.
NEARBY, CANCELLED = 1e-6, 1e-6
# A gradient under this share of the function's size may be down to its rounding.
GRADIENT_ROUNDING = 1e-6
# Past this size a variable's slope counts for more, or -log(x) would seem to level off.
FAR = 1e3
# A run that falls by less than this share of its last value is on a function that is mostly a constant. Its default
# tolerance is tightened by the share, but no further than rounding.
MOSTLY_CONSTANT, TIGHTEST = 1e-3, EPS / DEFAULT_TOL
# A run that has ended goes on if a better gradient may be over this many times the tolerance.
RECHECKED = 10

Ending = tuple[str, str]  # A status and its message.


@dataclass(frozen=True)
class Limits:
    tol: float | None
    max_iter: int
    max_evaluations: float
    max_seconds: float
    ftol: float
    patience: int
    callback: Callable[[np.ndarray], Any] | None


class Monitor:
    """`best` is the point to report: the one that met the tolerance, or else the lowest. It is in the user's units."""

    def __init__(self, problem: Problem, start: Point, limits: Limits, units: Units, spent: int) -> None:
        """The evaluations that were `spent` up to the one of the start belong to other runs."""
        self._problem, self._limits, self._start, self._units = problem, limits, start, units
        self._began, self._spent = perf_counter(), spent - 1
        self.trace, self.best = Trace(), start
        self.notes: list[str] = []
        self._tightening = 1.0
        self._first_norm = float(np.abs(problem.from_user(start).g).max())
        self._size = max(abs(start.f), self._first_norm)
        self.tol = DEFAULT_TOL * min(1.0, self._size) if limits.tol is None else limits.tol

    @property
    def evaluations(self) -> int:
        return self._problem.evaluations - self._spent

    def follow(self, points: Iterator[Point]) -> Ending | None:
        """Record `points` until one ends the run. None means that progress ceased."""
        limits, trace = self._limits, self.trace
        ftol = max(limits.ftol, 4 * EPS)
        ceiling, floor = self._start.f + DIVERGENT_RISE * self._size, -UNBOUNDED_FALL * max(1.0, self._size)
        level, least_norm, idle = math.inf, math.inf, 0
        for own in points:
            x, f, g = point = self._problem.for_user(own)
            sizes = np.abs(g)
            norm = float(sizes[sizes.argmax()])  # On a few variables this is quicker than `max`.
            seconds = perf_counter() - self._began
            trace.add(x, f, norm, self._problem.evaluations - self._spent, seconds)
            if not (floor < f <= ceiling and math.isfinite(norm)):
                return self._failure(f, floor)
            if f <= self.best.f:
                self.best = point
            if self._is_rounding(own):
                self.best = point
                return "settled", self._rounding_message()
            if (norm <= self.tol and self._is_level(point)) if own is point else self._is_level_in_units(own):
                if f > self._start.f + NEGLIGIBLE_RISE * self._size:
                    return self._failure(f, floor)
                self.best = point
                return "gradient", f"Converged: the gradient is {norm:.2g}, within the tolerance."
            idle += 1
            if f < level - ftol * abs(f):
                level, idle = f, 0
            if norm < least_norm and not limits.ftol:
                least_norm, idle = norm, 0
            if limits.callback is not None and len(trace) > 1 and limits.callback(x.copy()) is True:
                return "budget", "Stopped by the callback."
            if idle >= limits.patience and not self._is_recovering(ftol):
                break
            if len(trace.fun) > limits.max_iter:
                return self._spent_on(counted(limits.max_iter, "iteration"), "max_iter", f)
            if trace.evaluations[-1] >= limits.max_evaluations:
                return self._spent_on(counted(self.evaluations, "evaluation"), "max_evaluations", f)
            if seconds >= limits.max_seconds:
                return self._spent_on(f"{seconds:.3g} s", "max_seconds", f)
        return self._failure(f, floor) if self._is_rising() else None

    @property
    def is_mostly_constant(self) -> bool:
        return self._start.f - self.best.f < MOSTLY_CONSTANT * abs(self.best.f)

    def goes_on_from(self, point: Point) -> bool:
        """Whether a run that has ended should go on, given a better gradient at its `point`, in the run's units.

        A constant added to the function loosens the default tolerance, so that is judged again by how far it fell.
        """
        fall, size = self._start.f - point.f, min(1.0, abs(point.f))
        if self._limits.tol is None and fall < MOSTLY_CONSTANT * size:
            self._tightening = max(fall / size, TIGHTEST)
            self.tol *= self._tightening
        doubt = np.abs(point.g) + (0.0 if self._problem.slope_errors is None else self._problem.slope_errors)
        return bool(np.isfinite(doubt).all() and doubt.max() > RECHECKED * self.tol)

    def _is_rounding(self, point: Point) -> bool:
        errors = self._problem.slope_errors
        return errors is not None and bool((np.abs(point.g) <= errors).all() and np.isfinite(errors).all())

    def _rounding_message(self) -> str:
        value = self.best.f
        return (
            f"Converged as far as differences can tell, with values near {value:.3g} rounded to "
            f"{np.spacing(abs(value)):.1g}. For more digits, give `grad` or leave out any constant."
        )

    def _is_level(self, point: Point) -> bool:
        return bool(np.abs(point.g * point.x).max() <= FAR * self.tol)

    def _is_level_in_units(self, point: Point) -> bool:
        """The user's own tolerance is for the gradient as they know it, and the default is for the run's units."""
        if self._limits.tol is not None and np.abs(self._problem.over_units(point.g)).max() > self.tol:
            return False
        default = DEFAULT_TOL * min(1.0, self._units.size) * self._tightening
        tol = default if self._limits.tol is None else FAR * self.tol
        return bool(np.abs(point.g).max() <= tol and np.abs(point.g * point.x).max() <= FAR * tol)

    def _is_recovering(self, ftol: float) -> bool:
        """Momentum can pass a low point, and then take longer than the patience to come back down to it."""
        recent = np.array(self.trace.fun[-1 - self._limits.patience // 2 :])
        return len(recent) > 1 and bool((np.diff(recent) < -ftol * np.abs(recent[1:])).all())

    def _is_rising(self) -> bool:
        recent = self.trace.fun[-4:]
        return len(recent) > 1 and min(recent[1:]) > self._start.f + NEGLIGIBLE_RISE * self._size

    def _spent_on(self, amount: str, name: str, f: float) -> Ending:
        if self._is_rising():
            return self._failure(f, -math.inf)
        gradient = self.trace.grad_norm[-1]
        return "budget", (
            f"Not converged after {amount}: the gradient is still {gradient:.2g}. "
            f"Raise `{name}` or try another method; if the objective keeps falling, it may be unbounded."
        )

    def _failure(self, f: float, floor: float) -> Ending:
        if f <= floor:
            return (
                "unbounded",
                f"The objective is unbounded below: it fell to {f:.3g}. Check its sign, or add bounds.",
            )
        if f > self._start.f or self._is_rising():
            return "diverged", (
                f"Diverged: the objective rose from {self._start.f:.3g} to {f:.3g}. "
                "Use a smaller step, or a line search."
            )
        return "nan", (
            f"The objective or its gradient became NaN or infinite at iteration {len(self.trace) - 1}. "
            "Use a line search or bounds to stay where both are defined."
        )

    def after_stall(self, slope_at: Callable[[np.ndarray], np.ndarray]) -> Ending:
        best = self._problem.from_user(self.best)
        norm = float(np.abs(best.g).max())
        # Where the gradient is already down to its rounding, it need only turn round close by.
        share = 0.5 if norm <= GRADIENT_ROUNDING * min(self._size, max(1.0, abs(self.best.f))) else CANCELLED
        if self._problem.slope_errors is not None:  # Slopes close by would cancel by their rounding alone.
            return "stalled", (
                f"Not converged: progress ceased with the gradient at {np.abs(self.best.g).max():.2g}, and "
                f"values rounded to {np.spacing(abs(best.f)):.1g}. Give `grad`, or leave out any constant."
            )
        if slopes_cancel(slope_at, best, share):
            return "settled", "Converged: no step makes progress, and the slopes around this point cancel."
        return "stalled", (
            f"Not converged: progress ceased with the gradient at {np.abs(self.best.g).max():.2g}. "
            'Check the gradient with `check_gradient`, or use `step="decaying"` if the function has kinks.'
        )


def slopes_cancel(slope_at: Callable[[np.ndarray], np.ndarray], point: Point, share: float) -> bool:
    """Whether an average of the gradients close to `point` is under `share` of the gradient there.

    That is Goldstein's (1977) stationarity, which holds at a kink too. Each gradient is taken a little way
    down the shortest average so far.
    """
    from scipy.optimize import nnls

    radius = NEARBY * np.maximum(1.0, np.abs(point.x))
    size = float(np.linalg.norm(point.g))
    slopes, shortest = [point.g], point.g
    for _ in range(min(4 * len(point.x) + 4, 60)):
        if not (length := float(np.linalg.norm(shortest))) > share * size:
            break
        slopes.append(slope_at(point.x - radius * shortest / length))
        if not np.isfinite(slopes[-1]).all():
            return False
        lengths = np.maximum(np.linalg.norm(slopes, axis=1), 1e-150)
        system = np.vstack([np.transpose(slopes) / lengths, np.ones(len(slopes))])
        weights = (
            nnls(system, np.append(np.zeros_like(shortest), 1.0), maxiter=100 * len(slopes))[0] / lengths
        )
        shortest = weights @ slopes / weights.sum()
    return bool(np.linalg.norm(shortest) <= share * size)
