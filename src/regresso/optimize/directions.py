"""Which way to go. Each function makes the state of one run."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg.blas import dgemv

from regresso.linalg.cholesky import cholesky, solve_cholesky
from regresso.linalg.conjugate_gradients import conjugate_gradients
from regresso.optimize.problem import Point, Problem
from regresso.optimize.steps import StepRule

# A function from a point to a direction downhill, and whether a step of 1 is its natural length.
NextDirection = Callable[[Point], tuple[np.ndarray, bool]]
Direction = Callable[[Problem], NextDirection]

# A Cholesky pivot under this share of its diagonal entry is rounding, and the Hessian is singular.
LEAST_PIVOT = 1e-14
# A Hessian-free step cuts the residual of Newton's system at least to this share of the gradient.
LOOSEST_NEWTON_RESIDUAL = 0.1
# A conjugate direction must fall at least this share as steeply as the gradient, or the method restarts.
LEAST_DESCENT = 1e-3
# An eigenvalue under this share of the largest is lifted to it. Along those, a slope under the second share of
# the largest is rounding, and is not followed.
LEAST_EIGENVALUE, LEAST_SLOPE = 1e-10, 1e-7
# L-BFGS keeps more pairs on up to so many variables, where they save iterations and cost no more time.
FEW_VARIABLES, MORE_PAIRS, USUAL_PAIRS = 1000, 20, 10


def descend(problem: Problem, point: Point, direction: Direction, rule: StepRule) -> Iterator[Point]:
    """Successive points, until not even a fresh start straight downhill finds a lower one."""
    next_direction, step = direction(problem), rule.start(problem)
    while True:
        found = step(point, *next_direction(point))
        if found is None:
            next_direction, step = direction(problem), rule.start(problem)
            if (found := step(point, -point.g, False)) is None:
                return
        yield (point := found)


def steepest(problem: Problem) -> NextDirection:
    return lambda point: (-point.g, False)


def conjugate(problem: Problem) -> NextDirection:
    """Polak and Ribière's direction, begun afresh where it would not lead downhill."""
    last: tuple[np.ndarray, np.ndarray, float] | None = None

    def next_direction(point: Point) -> tuple[np.ndarray, bool]:
        nonlocal last
        g, direction = point.g, None
        square = float(g.dot(g))
        if last is not None and last[2] > 0:
            direction = max(0.0, (square - g.dot(last[0])) / last[2]) * last[1] - g
        if direction is None or not direction.dot(g) < -LEAST_DESCENT * square:
            direction = -g
        last = g, direction, square
        return direction, False

    return next_direction


def newton(problem: Problem) -> NextDirection:
    def next_direction(point: Point) -> tuple[np.ndarray, bool]:
        hessian = problem.hessian(point.x)
        factor = cholesky(hessian)
        if factor is not None and not np.count_nonzero(
            factor.diagonal() ** 2 <= LEAST_PIVOT * hessian.diagonal()
        ):
            return -solve_cholesky(factor, point.g), True
        if not (np.isfinite(hessian).all() and hessian.any()):
            return -point.g, False
        # Flip the sign of negative curvature and lift what is flat, so that the step leads down and is finite.
        scale = equilibration(hessian)
        values, vectors = np.linalg.eigh(hessian * np.outer(scale, scale))
        slopes = scale * point.g @ vectors
        least = LEAST_EIGENVALUE * np.abs(values).max()
        slopes[(np.abs(values) < least) & (np.abs(slopes) < LEAST_SLOPE * np.abs(slopes).max())] = 0.0
        return -scale * (vectors @ (slopes / np.maximum(np.abs(values), least))), True

    return next_direction


def equilibration(hessian: np.ndarray) -> np.ndarray:
    """Scales that take the variables' units out of a Hessian. The signs of its eigenvalues stay."""
    sizes, scale = np.abs(hessian), np.ones(len(hessian))
    for _ in range(4):
        largest = (sizes * scale).max(axis=1) * scale
        scale /= np.sqrt(np.where(largest > 0, largest, 1.0))
    return scale


def hessian_free(problem: Problem) -> NextDirection:
    """Newton's step by conjugate gradients: loosely at first, and only up to any negative curvature."""
    first_size = 0.0

    def next_direction(point: Point) -> tuple[np.ndarray, bool]:
        nonlocal first_size
        downhill = -point.g
        size = math.sqrt(downhill.dot(downhill))
        first_size = first_size or size
        # A goal that tightens as the gradient falls makes the convergence superlinear.
        goal = min(LOOSEST_NEWTON_RESIDUAL, math.sqrt(size / (first_size or 1.0)))
        # Exact arithmetic would need one product for each variable; the rest allows for rounding.
        budget = 2 * len(downhill) + 10
        product = problem.hessian_product(point)
        run = conjugate_gradients(product, downhill, size, budget, goal=goal, keep_last=True)
        return (run.x, True) if run.iterations else (downhill, False)

    return next_direction


def limited_memory(problem: Problem) -> NextDirection:
    memory: Memory
    last: Point | None = None

    def next_direction(point: Point) -> tuple[np.ndarray, bool]:
        nonlocal memory, last
        if last is None:
            memory = Memory(len(point.x))
        else:
            memory.remember(point.x - last.x, point.g - last.g)
        last = point
        return memory.direction(point.g), memory.count > 0

    return next_direction


class Memory:
    """L-BFGS in the compact form of Byrd, Nocedal and Schnabel (1994): a few matrix products a step.

    The moves `S` and changes of gradient `Y` sit in a ring. `R` is the triangle of `S @ Y.T` in order of age.
    """

    def __init__(self, n: int) -> None:
        self.count, self._gamma = 0, 0.0
        self._memory = m = MORE_PAIRS if n <= FEW_VARIABLES else USUAL_PAIRS
        self._pairs, self._products, self._sy = np.zeros((2 * m, n)), np.zeros(2 * m), np.zeros(m)
        self._inverse_r, self._yy = np.zeros((m, m), order="F"), np.zeros((m, m), order="F")
        self._by_s, self._by_y = self._products[:m], self._products[m:]

    def direction(self, g: np.ndarray) -> np.ndarray:
        if not self.count:
            return -g
        gamma = self._gamma
        self._pairs.dot(g, self._products)
        u = self._inverse_r.dot(self._by_s)
        inner = dgemv(-gamma, self._yy, u, gamma, self._by_y)
        inner -= self._sy * u
        inner.dot(self._inverse_r, self._by_s)
        np.multiply(u, gamma, self._by_y)
        direction = self._products.dot(self._pairs)
        direction -= gamma * g
        return direction

    def remember(self, s: np.ndarray, y: np.ndarray) -> None:
        if not (sy := float(s.dot(y))) > 1e-290:
            return
        slot, inverse = self.count % self._memory, self._inverse_r
        self._pairs[slot], self._pairs[self._memory + slot] = s, y
        self._pairs.dot(y, self._products)
        inverse[slot] = 0.0  # The oldest pair leaves with its row; its column holds nothing else.
        inverse[:, slot] = dgemv(-1 / sy, inverse, self._by_s)
        inverse[slot, slot] = 1 / sy
        self._yy[slot] = self._yy[:, slot] = self._by_y
        self._sy[slot], self._gamma = sy, float(sy / self._by_y[slot])
        self.count += 1
