"""How far to go along a direction. A rule holds settings; `start` makes the state of one run."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.linalg.blas import dnrm2

from regresso.checks import check_number
from regresso.optimize.problem import Point, Problem

# From a point, a direction, and whether a step of 1 is its natural length: the next point, or None if stuck.
Stepper = Callable[[Point, np.ndarray, bool], Point | None]

# Values closer than this share may differ by rounding alone, so slopes decide (Hager and Zhang 2005).
VALUE_NOISE = 1e-13
# A line search gives up after this many trials, or for backtracking after shrinking by this many decades.
MOST_TRIALS = 60
# Decaying steps are halved when they gain less than this share of what their slopes promised.
LEAST_GAIN = 1e-3
# A bracket narrower than this share of the step is down to rounding.
NARROWEST_BRACKET = 1e-14


class StepRule(ABC):
    @abstractmethod
    def start(self, problem: Problem) -> Stepper: ...


def unit_step(direction: np.ndarray) -> float:
    """The step that moves a distance of 1: a first guess that does not depend on the function's units."""
    return 1 / (float(dnrm2(direction)) or 1.0)


@dataclass(frozen=True)
class Constant(StepRule):
    """The same multiple of the direction every time. Gradient descent diverges past 2 / curvature."""

    size: float

    def __post_init__(self) -> None:
        check_number("step", self.size, strict=True)

    def start(self, problem: Problem) -> Stepper:
        return lambda point, direction, natural: problem.point(point.x + self.size * direction)


@dataclass(frozen=True)
class Decaying(StepRule):
    """`size / k**power` at step `k`, halved whenever `patience` steps gain next to nothing.

    It needs no smoothness, so it suits a minimum at a kink. Without a `size`, the first step has length 1.
    """

    size: float | None = None
    power: float = 0.5
    patience: int = 10

    def __post_init__(self) -> None:
        if self.size is not None:
            check_number("size", self.size, strict=True)
        check_number("power", self.power, 0, 1)
        check_number("patience", self.patience, 1, whole=True)

    def start(self, problem: Problem) -> Stepper:
        size = self.size
        best = before = math.inf
        promised = 0.0
        taken = 0

        def step(point: Point, direction: np.ndarray, natural: bool) -> Point:
            nonlocal size, best, before, promised, taken
            size = size or (1.0 if natural else unit_step(direction))
            best = min(best, point.f)
            if taken % self.patience == 0:
                size /= 2 if before - best < LEAST_GAIN * promised else 1
                before, promised = best, 0.0
            taken += 1
            move = size / taken**self.power * direction
            promised -= float(point.g @ move)
            return problem.point(point.x + move)

        return step


def _backtrack(
    problem: Problem,
    point: Point,
    direction: np.ndarray,
    size: float,
    level: float,
    decrease: float,
    shrink: float,
) -> tuple[Point | None, float]:
    """Shorten the step until the value is enough below `level`."""
    slope, noise = float(point.g @ direction), VALUE_NOISE * abs(point.f)
    for _ in range(int(MOST_TRIALS / -math.log10(shrink))):
        x = point.x + size * direction
        value = problem.value(x)
        if abs(value - level) <= noise:
            if (x == point.x).all():
                break
            trial = problem.point(x, value)
            if trial.g @ direction <= (2 * decrease - 1) * slope:
                return trial, size
        elif value <= level + decrease * size * slope:
            return problem.point(x, value), size
        size *= shrink
    return None, size


@dataclass(frozen=True)
class Armijo(StepRule):
    """Backtracking: shrink the step until it gains the share `decrease` of what the slope promises."""

    decrease: float = 0.1
    shrink: float = 0.5

    def __post_init__(self) -> None:
        check_number("decrease", self.decrease, 0, 0.5, strict=True)
        check_number("shrink", self.shrink, 0, 1, strict=True)

    def start(self, problem: Problem) -> Stepper:
        last = 0.0

        def step(point: Point, direction: np.ndarray, natural: bool) -> Point | None:
            nonlocal last
            size = 1.0 if natural else last / self.shrink or unit_step(direction)
            found, last = _backtrack(problem, point, direction, size, point.f, self.decrease, self.shrink)
            return found

        return step


@dataclass(frozen=True)
class BarzilaiBorwein(StepRule):
    """One over the curvature met in the last step. The value may rise, but not past the last `memory`."""

    memory: int = 10

    def __post_init__(self) -> None:
        check_number("memory", self.memory, 1, whole=True)

    def start(self, problem: Problem) -> Stepper:
        values: deque[float] = deque(maxlen=self.memory)
        guess, counter = 0.0, count()

        def step(point: Point, direction: np.ndarray, natural: bool) -> Point | None:
            nonlocal guess
            values.append(point.f)
            size = 1.0 if natural else guess or unit_step(direction)
            found, size = _backtrack(problem, point, direction, size, max(values), 1e-4, 0.25)
            if found is not None:
                change = found.g - point.g
                along = float(direction @ change)
                if along <= 0:
                    guess = 4 * size
                else:  # The long and the short formula do better in turn than either alone.
                    guess = size * (
                        direction @ direction / along if next(counter) % 2 else along / (change @ change)
                    )
            return found

        return step


@dataclass(frozen=True)
class Wolfe(StepRule):
    """A step that gains enough and cuts the slope to the share `curvature` (Nocedal and Wright, 3.5)."""

    curvature: float = 0.9
    decrease: float = 1e-4

    def __post_init__(self) -> None:
        check_number("curvature", self.curvature, 0, 1, strict=True)
        check_number("decrease", self.decrease, 0, min(0.5, self.curvature), strict=True)

    def start(self, problem: Problem) -> Stepper:
        promised = 0.0

        def step(point: Point, direction: np.ndarray, natural: bool) -> Point | None:
            nonlocal promised
            slope = float(point.g.dot(direction))
            if not slope < 0:
                return None
            size = 1.0 if natural else promised / slope or unit_step(direction)
            found, size = self._search(problem, point, direction, slope, size)
            promised = size * slope
            return found

        return step

    def _search(
        self, problem: Problem, point: Point, direction: np.ndarray, slope: float, size: float
    ) -> tuple[Point | None, float]:
        noise, best = VALUE_NOISE * abs(point.f), None
        low, high = (0.0, point.f, slope), None  # Each is a step with its value and slope.
        for _ in range(MOST_TRIALS):
            trial = problem.point(point.x + (direction if size == 1 else size * direction))
            if trial.f == -math.inf:
                return trial, size
            latest = size, trial.f, float(trial.g.dot(direction))
            gains = trial.f <= min(point.f + self.decrease * size * slope, low[1]) + noise
            if gains and abs(latest[2]) <= -self.curvature * slope:
                return trial, size
            if not (gains and math.isfinite(latest[2])):
                high = latest
            else:
                if latest[2] * (size - low[0]) > 0:
                    high = low
                before, low, best = low, latest, trial
            if high is None:
                guess = _cubic_minimum(before, low, noise)
                size = min(max(guess, 1.1 * size), 100 * size) if guess > size else 10 * size
                continue
            width = high[0] - low[0]
            if abs(width) <= NARROWEST_BRACKET * low[0]:
                break
            share = (_cubic_minimum(low, high, noise) - low[0]) / width
            size = low[0] + width * (min(max(share, 0.01), 0.9) if share > 0 else 0.25)
        return (best, low[0]) if low[1] < point.f else (None, 0.0)


def _cubic_minimum(one: tuple[float, float, float], other: tuple[float, float, float], noise: float) -> float:
    """Where the cubic through two steps' values and slopes is least, or NaN."""
    (a, f_a, d_a), (b, f_b, d_b) = one, other
    if abs(f_a - f_b) <= noise:
        return a + (b - a) * d_a / (d_a - d_b) if d_a != d_b else math.nan
    mixed = d_a + d_b - 3 * (f_a - f_b) / (a - b or math.nan)
    square = mixed * mixed - d_a * d_b
    root = math.copysign(math.sqrt(square), b - a) if square >= 0 else math.nan
    return b - (b - a) * (d_b + root - mixed) / (d_b - d_a + 2 * root or math.nan)
