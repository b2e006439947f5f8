"""`minimize`: a named method is a direction and a step rule, run under one monitor."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from regresso.checks import check_number
from regresso.errors import RegressoError, suggest
from regresso.optimize import directions
from regresso.optimize.arguments import as_point
from regresso.optimize.curvature import examine, is_clear_minimum, lower_along, negative_curvature
from regresso.optimize.monitor import Ending, Limits, Monitor
from regresso.optimize.problem import Point, Problem
from regresso.optimize.proximal import Box, Projection, Proximable, proximal_gradient
from regresso.optimize.result import Result
from regresso.optimize.steps import (
    VALUE_NOISE,
    Armijo,
    BarzilaiBorwein,
    Constant,
    Decaying,
    StepRule,
    Wolfe,
    unit_step,
)
from regresso.optimize.units import Units

_PAIRINGS: dict[str, tuple[directions.Direction, StepRule]] = {
    "gd": (directions.steepest, BarzilaiBorwein()),
    "cg": (directions.conjugate, Wolfe(0.1)),
    "newton": (directions.newton, Wolfe()),
    "lbfgs": (directions.limited_memory, Wolfe()),
    "hessian-free": (directions.hessian_free, Wolfe()),
}
METHODS = ("gd", "accelerated", "cg", "newton", "lbfgs", "hessian-free")
_RULES = {"armijo": Armijo(), "wolfe": Wolfe(), "barzilai-borwein": BarzilaiBorwein(), "decaying": Decaying()}
CONVERGED = ("gradient", "settled")

# Up to this many variables, the whole Hessian costs no more than a search for negative curvature.
MOST_EXAMINED = 10
# Past that, the search takes a Lanczos step for every so many iterations of the run, within these limits.
ITERATIONS_PER_LANCZOS_STEP, FEWEST_LANCZOS_STEPS, MOST_LANCZOS_STEPS = 25, 4, 30
# A run of fewer iterations than this may have begun on a saddle, and gets the longest search.
BARELY_MOVED = 3
# The variables' units are reviewed at the start, after this many iterations, and each time that number has doubled.
# They are also reviewed when progress ceases, up to the second figure of times.
FIRST_REVIEW, MOST_STALLS = 100, 5
# Of several starts, one that converged wins over one that is lower by no more than this share.
NEAR_TIE = 1e-9


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    grad: Any = None,
    hess: Any = None,
    hessp: Any = None,
    method: str | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    *,
    step: StepRule | str | float | None = None,
    penalty: Proximable | None = None,
    project: Callable[[np.ndarray], Any] | None = None,
    bounds: tuple[Any, Any] | None = None,
    escape: bool | None = True,
    rescale: bool = True,
    restarts: int = 0,
    spread: Any = None,
    seed: Any = 0,
    ftol: float = 0.0,
    patience: int = 100,
    max_evaluations: int | None = None,
    max_seconds: float | None = None,
    callback: Callable[[np.ndarray], Any] | None = None,
) -> Result:
    """Find a local minimum of `fun(x)`, plus `penalty.value(x)` if given, from `x0`.

    Args:
        grad, hess, hessp: `grad(x)`, `hess(x)` and `hessp(x, v)`; finite differences stand in for those left
            out. `grad=True` says that `fun` returns `(value, gradient)`.
        method: One of `METHODS`. By default "accelerated" under a penalty or constraint, "gd" given only a
            constant or decaying step, "newton" given `hess`, "hessian-free" given `hessp`, else "lbfgs".
        tol: Stop when no entry of the gradient is larger. By default 1e-8, and less for a tiny function;
            where the variables' sizes differ widely, that default is for units in which they do not.
        max_iter, max_evaluations, max_seconds: Budgets for each start; by default 20,000 iterations.
        step: A `StepRule`, a constant, or "armijo", "wolfe", "barzilai-borwein" or "decaying".
        penalty, project, bounds: One of: an object with `value(x)` and `prox(v, step)`; a function that
            returns the nearest point of a convex set; `(lower, upper)`, each a number, an array or None.
        escape: At a saddle or maximum, True goes on downhill, False stops and says so, None never looks.
        rescale: Measure the variables' units, and work in ones of equal effect if they differ widely.
        restarts, spread, seed: Also start from so many `random_starts`, and return the best result.
        ftol, patience: Stop when `patience` iterations gain less than the share `ftol` of the value.
        callback: Called with each iterate; return True to stop.
    """
    start = as_point(x0)
    problem, rule = Problem(fun, grad, hess, hessp), _rule(step)
    term = _term(penalty, project, bounds, problem, len(start))
    if method is None:
        implied = {"accelerated": term is not None, "newton": hess, "hessian-free": hessp}
        implied |= {"gd": isinstance(rule, Constant | Decaying), "lbfgs": True}
        method = next(name for name, given in implied.items() if given)
    if method not in METHODS:
        raise RegressoError(f"There is no method `{method}`. {suggest(str(method), METHODS)}")
    if term is not None and method not in ("gd", "accelerated"):
        raise RegressoError(f'`{method}` takes no penalty or constraint; use "accelerated" or "gd".')
    is_proximal = term is not None or method == "accelerated"
    if is_proximal and not isinstance(rule, Constant | Armijo | None):
        raise RegressoError('Accelerated and proximal steps are constant or "armijo"; leave `step` out.')
    counts = {
        "max_iter": max_iter,
        "max_evaluations": max_evaluations,
        "restarts": restarts,
        "patience": patience,
    }
    for name, value in {**counts, "tol": tol, "ftol": ftol, "max_seconds": max_seconds}.items():
        if value is not None:
            check_number(name, value, int(name == "patience"), whole=name in counts)
    limits = Limits(
        tol, 20_000 if max_iter is None else max_iter,
        math.inf if max_evaluations is None else max_evaluations,
        math.inf if max_seconds is None else max_seconds, ftol, patience, callback,
    )  # fmt: skip
    minimiser = _Minimiser(problem, method, rule, term, limits, escape, rescale)
    starts = [start, *random_starts(start, restarts, spread, seed)] if restarts else [start]
    with np.errstate(all="ignore"):
        return min(map(minimiser.run, starts), key=_rank)


def random_starts(x0: Any, count: int, spread: Any = None, seed: Any = 0) -> np.ndarray:
    """`count` normal draws about `x0`, one to a row. `spread` defaults to `max(1, abs(x0))`."""
    centre = as_point(x0)
    spread = np.maximum(1.0, np.abs(centre)) if spread is None else spread
    return centre + spread * np.random.default_rng(seed).standard_normal((count, len(centre)))


def _rank(result: Result) -> float:
    """Lowest first, so that a run that found no bottom is not hidden; convergence breaks near ties."""
    if math.isnan(result.fun):
        return math.inf
    return result.fun - NEAR_TIE * (abs(result.fun) + 1e-6) if result.converged else result.fun


def _rule(step: Any) -> StepRule | None:
    if step is None or isinstance(step, StepRule):
        return step
    if isinstance(step, Real):
        return Constant(float(step))
    if not isinstance(step, str) or step not in _RULES:
        raise RegressoError(
            f"There is no step rule `{step}`. {suggest(str(step), _RULES)} A number is a constant."
        )
    return _RULES[step]


def _term(
    penalty: Proximable | None, project: Any, bounds: Any, problem: Problem, n: int
) -> Proximable | None:
    if sum(given is not None for given in (penalty, project, bounds)) > 1:
        raise RegressoError(
            "Give only one of `penalty`, `project` and `bounds`; a penalty's `prox` can do all."
        )
    if bounds is not None:
        if not isinstance(bounds, tuple) or len(bounds) != 2:
            raise RegressoError("`bounds` must be the tuple `(lower, upper)`, not a pair for each variable.")
        lower, upper = (
            np.asarray(far if end is None else end, float) for end, far in zip(bounds, (-np.inf, np.inf))
        )
        if not {lower.shape, upper.shape} <= {(), (1,), (n,)}:
            raise RegressoError(f"Each bound must be a number, or {n:,} of them: one per variable.")
        if not (lower <= upper).all():
            raise RegressoError("Each lower bound must be a number no greater than its upper bound.")
        return Box(problem, lower, upper)
    if penalty is not None and not (hasattr(penalty, "value") and hasattr(penalty, "prox")):
        raise RegressoError("`penalty` needs the methods `value(x)` and `prox(v, step)`.")
    return penalty if project is None else Projection(project)


@dataclass(frozen=True)
class _Minimiser:
    """A method with its settings, which can be run from any start."""

    problem: Problem
    method: str
    rule: StepRule | None
    term: Proximable | None
    limits: Limits
    escape: bool | None
    rescale: bool

    def run(self, x0: np.ndarray) -> Result:
        self.problem.units = self.problem.slope_errors = None
        point = self.problem.point(x0 if self.term is None else self.term.prox(x0, 1e-300))
        problem, units = self.problem, Units(self.problem)
        spent = problem.evaluations
        # A differenced gradient means nothing in the wrong units, so they are measured before it is trusted.
        if math.isfinite(point.f):
            point = self._reviewed(units, point, is_slow=False) or point
        if not np.isfinite(point.g).all():
            message = "The objective or its gradient is NaN or infinite at the start; choose another `x0`."
            return Result(problem.times_units(point.x), point.f, "nan", message, self.method, math.nan, 0, 1)
        monitor = Monitor(problem, problem.for_user(self._with_term(point)), self.limits, units, spent)
        kind, stalls = None, 0
        first: tuple[Ending, Point] | None = None
        while True:
            ending = monitor.follow(chain([self._with_term(point)], self._points_in_units(point, units)))
            if ending is None and (stalls := stalls + 1) <= MOST_STALLS:
                last = problem.from_user(monitor.best)
                if rescaled := self._reviewed(units, last if self.term is None else problem.point(last.x)):
                    point = rescaled
                    continue
            status, message = ending = ending or self._after_stall(monitor)
            if first is not None and status not in CONVERGED:
                # At a kink, a second look finds nothing lower and is no better a judge than the first.
                if first[0][0] in CONVERGED and not monitor.best.f < first[1].f - VALUE_NOISE * abs(
                    first[1].f
                ):
                    (status, message), monitor.best = first
            elif first is None and status in (*CONVERGED, "stalled") and not self.limits.ftol:
                first = ending, monitor.best
                if again := self._second_look(monitor):
                    point = again
                    continue
            if status not in CONVERGED or self.escape is None or self.term is not None:
                break
            kind, lower = self._examine(problem.from_user(monitor.best), len(monitor.trace) - 1)
            if lower is None:
                if problem.slope_errors is not None and kind in ("saddle", "maximum"):
                    kind = "undecided"  # No value bears the curvature out, so it may be rounding.
                break
            name = f"a {kind}" if kind in ("saddle", "maximum") else "a stationary point that is no minimum"
            if not self.escape or len(monitor.trace) > self.limits.max_iter:
                status, message = "not a minimum", f"Stopped at {name}; `escape=True` goes on from it."
                break
            point, kind = lower, None
            monitor.notes.append(f"It left {name} on the way.")
        best = monitor.best
        message = " ".join([message, *dict.fromkeys(monitor.notes)])
        return Result(
            best.x, best.f, status, message, self.method, float(np.abs(best.g).max()), len(monitor.trace) - 1,
            monitor.evaluations, kind, monitor.trace,
        )  # fmt: skip

    def _second_look(self, monitor: Monitor) -> Point | None:
        """The point to go on from, if a large constant in the function ended the run early.

        Its rounding spoils plain differences, so from here on they are extrapolated.
        """
        problem = self.problem
        if not problem.has_gradient:
            problem.slope_errors = np.zeros_like(monitor.best.x)
            if problem.units is not None and monitor.is_mostly_constant:
                problem.units = np.minimum(problem.units, 1.0)  # The constant inflated them.
        point = problem.from_user(monitor.best)
        if not problem.has_gradient or self.term is not None:
            point = problem.point(point.x)
        if monitor.goes_on_from(self._with_term(point)):
            return point
        problem.slope_errors = None
        return None

    def _with_term(self, point: Point) -> Point:
        """`point` with the term's value added, and the slope that a short proximal step finds."""
        if self.term is None:
            return point
        step = 1e-4 * unit_step(point.g) * max(1.0, float(np.abs(point.x).max()))
        free = point.x - step * point.g
        slope = point.g + (free - self.term.prox(free, step)) / step
        return Point(point.x, point.f + self.term.value(point.x), slope)

    def _points(self, point: Point) -> Iterator[Point]:
        if self.term is not None or self.method == "accelerated":
            fixed = self.rule.size if isinstance(self.rule, Constant) else None
            return proximal_gradient(self.problem, point, self.term, fixed, self.method == "accelerated")
        direction, rule = _PAIRINGS[self.method]
        return directions.descend(self.problem, point, direction, self.rule or rule)

    def _reviewed(self, units: Units, point: Point, is_slow: bool = True) -> Point | None:
        """A step of a given size, a penalty and a projection are all tied to the user's units."""
        is_tied = isinstance(self.rule, Constant | Decaying) or not isinstance(self.term, Box | None)
        return units.review(point, is_slow) if self.rescale and not is_tied else None

    def _points_in_units(self, start: Point, units: Units) -> Iterator[Point]:
        """The method begins afresh whenever the units change."""
        points, taken, due = self._points(start), 0, FIRST_REVIEW
        while (point := next(points, None)) is not None:
            yield point
            if (taken := taken + 1) == due:
                due *= 2
                if rescaled := self._reviewed(units, point):
                    points = self._points(rescaled)

    def _after_stall(self, monitor: Monitor) -> Ending:
        def slope_at(x: np.ndarray) -> np.ndarray:
            return self._with_term(self.problem.point(x)).g

        return monitor.after_stall(slope_at)

    def _examine(self, point: Point, iterations: int) -> tuple[str | None, Point | None]:
        """The kind of point, where that is cheap to know, and a lower one if it is no minimum."""
        kind, direction = None, None
        if len(point.x) <= MOST_EXAMINED:
            if is_clear_minimum(self.problem, point):
                return "minimum", None
            curvature = examine(self.problem, point)
            kind, direction = curvature.kind, None if curvature.kind == "minimum" else curvature.direction
        else:
            steps = max(iterations // ITERATIONS_PER_LANCZOS_STEP, FEWEST_LANCZOS_STEPS)
            steps = MOST_LANCZOS_STEPS if iterations < BARELY_MOVED else min(steps, MOST_LANCZOS_STEPS)
            direction = negative_curvature(self.problem, point, steps)
        return kind, None if direction is None else lower_along(self.problem, point, direction)
