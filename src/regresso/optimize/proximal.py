"""Accelerated gradient with restart, in its plain, proximal and projected forms."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from regresso.optimize.problem import Point, Problem
from regresso.optimize.steps import VALUE_NOISE, unit_step

# A step that has been halved this often, by 60 decades, is not going to be accepted.
MOST_HALVINGS = 200
GROWTH = 1.1  # Lets the step recover where the function flattens.


class Proximable(Protocol):
    """A convex term. `prox(v, step)` minimises `value(x) + sum((x - v)**2) / (2 * step)`."""

    def value(self, x: np.ndarray, /) -> float: ...

    def prox(self, v: np.ndarray, step: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Projection:
    """A convex set, known by the function that returns its nearest point."""

    project: Callable[[np.ndarray], Any]

    def value(self, x: np.ndarray) -> float:
        return 0.0

    def prox(self, v: np.ndarray, step: Any) -> np.ndarray:
        return np.array(self.project(v.copy()), dtype=np.float64)


class Box(Projection):
    """Bounds on each variable. They hold in whatever units the problem has."""

    def __init__(self, problem: Problem, lower: np.ndarray, upper: np.ndarray) -> None:
        super().__init__(lambda x: np.clip(x, problem.over_units(lower), problem.over_units(upper)))


def proximal_gradient(
    problem: Problem, start: Point, term: Proximable | None, fixed_step: float | None, momentum: bool
) -> Iterator[Point]:
    """FISTA (Beck and Teboulle 2009), restarted when it turns uphill (O'Donoghue and Candès 2015).

    Each point yielded has the value of the whole objective, and one of its subgradients.
    """
    current = ahead = start
    step, weight = fixed_step or unit_step(start.g), 1.0
    while True:
        for _ in range(MOST_HALVINGS):
            free = ahead.x - step * ahead.g
            trial = problem.point(free if term is None else term.prox(free, step))
            move = trial.x - ahead.x
            if fixed_step or _under_parabola(ahead, trial, move, step):
                break
            step /= 2
        else:
            return
        if term is None:
            yield trial
        else:
            yield Point(trial.x, trial.f + term.value(trial.x), trial.g + (free - trial.x) / step)
        advance = trial.x - current.x
        if not momentum or move.dot(advance) < 0:
            weight = 1.0
        previous, weight = weight, (1 + math.sqrt(1 + 4 * weight**2)) / 2
        current = trial
        ahead = trial if previous == 1 else problem.point(trial.x + (previous - 1) / weight * advance)
        if not math.isfinite(ahead.f):  # Momentum carried it out of the function's domain.
            ahead, weight = trial, 1.0
        step = fixed_step or step * GROWTH


def _under_parabola(origin: Point, trial: Point, move: np.ndarray, step: float) -> bool:
    allowed = move.dot(move) / (2 * step)
    if allowed < VALUE_NOISE * abs(origin.f) * 10:
        return bool((trial.g - origin.g).dot(move) <= 2 * allowed)
    return bool(trial.f <= origin.f + origin.g.dot(move) + allowed)
