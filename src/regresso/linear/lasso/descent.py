"""The elastic net on columns too many or too sparse for their cross products to pay.

Coordinate descent finds the signs; where it slows down, conjugate gradients solve on the active set.
Column `j` is `values[starts[j]:starts[j + 1]]` at `rows` (empty if dense).
"""

from typing import Any

import numpy as np

from regresso.linalg.conjugate_gradients import conjugate_gradients
from regresso.linalg.factor import EPS
from regresso.linear.lasso.held import HeldColumns
from regresso.linear.lasso.subproblem import Subproblem, gradient_bounds
from regresso.runtime.jit import kernel
from regresso.runtime.threads import parallel_map, spans

# After this many steps of conjugate gradients, sweeps look again at which columns are active.
STEPS_PER_ROUND = 40
# Once a sign has turned, conjugate gradients stop at this share of their first squared residual.
ROUGH_STEP = 1e-2
# This share of the diagonal is added to the Hessian, so that a step along dependent columns is long but finite.
LEAST_CURVATURE = 1e-14
# A coefficient whose gradient is within this share of its bound is left alone, which saves an update of the residuals.
SETTLED_SHARE = 0.25
# After the first few, sweeps give way to conjugate gradients once one leaves this share of the last one's error.
SLOW_SWEEP, FEWEST_SWEEPS, MOST_SWEEPS = 0.6, 3, 100
# Sweeps visit only the active columns, but one in this many visits all, in case others should enter.
FULL_SWEEP_EVERY = 8

vectorised = kernel(fastmath={"reassoc", "contract"})
# A call that is not inlined counts references to each array, which costs as much as a sparse column.
inlined = kernel(fastmath={"reassoc", "contract"}, forceinline=True)
Stored = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class DescentSolver(Subproblem):
    name = "coordinate descent and conjugate gradients"

    def __init__(self, held: HeldColumns, positive: bool) -> None:
        columns, along, squares, targets = held.stored, held.along, held.squares, held.targets[0]
        if isinstance(columns, np.ndarray):
            values, rows = columns.ravel(), np.empty(0, dtype=np.uint32)
            starts = np.arange(len(columns) + 1) * len(targets)
        else:
            values, rows, starts = columns.data, columns.indices.astype(np.uint32), columns.indptr
        self._stored = (values, rows, starts.astype(np.int64), along)
        self._squares, self._targets, self.positive = squares, targets, positive
        self._cells = len(values) / len(along)
        self.xy, self.yy = held.xy[:, 0], float(targets @ targets)
        self.coef, self.gradient = np.zeros(len(along)), self.xy.copy()
        self._residuals = targets.copy()

    def restart(self, coef: np.ndarray) -> None:
        self.coef = np.where((self._squares > 0) & ((coef > 0) | (not self.positive)), coef, 0.0)
        active = self.coef.nonzero()[0]
        self._residuals = self._targets - self._combine(active, self.coef[active])[0]

    def _combine(self, chosen: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, float]:
        """`X[:, chosen] @ times`, and its part along the intercept."""

        def of_span(span: slice) -> np.ndarray:
            out = np.zeros(len(self._targets))
            _combine(self._stored, chosen[span], times[span], out)
            return out

        parts = parallel_map(of_span, spans(len(chosen), self._cells))
        return sum(parts[1:], parts[0]), float(self._stored[3][chosen] @ times)

    def _correlate(self, chosen: np.ndarray, vector: np.ndarray, along: float) -> np.ndarray:
        """`X[:, chosen].T @ vector`, given the vector's part along the intercept."""
        out = np.empty(len(chosen))
        parallel_map(
            lambda span: _correlate(self._stored, chosen[span], vector, out[span]),
            spans(len(chosen), self._cells),
        )
        return out - self._stored[3][chosen] * along

    def minimise(self, l1: np.ndarray, ridge: np.ndarray, budget: int) -> tuple[int, bool]:
        norms, length = np.sqrt(self._squares), self.yy**0.5
        for done in range(1, budget + 1):
            bound = gradient_bounds(norms, length, l1, np.abs(self.coef), self.breach)
            # Longer steps than the exact ones converge faster, the more so as active columns near the rows.
            relaxation = 1 + 0.6 * min(np.count_nonzero(self.coef) / len(self._targets), 0.5)
            if _sweeps(
                self._stored, self._squares, relaxation, l1, ridge, self.positive, bound,
                self.coef, self.gradient, self._residuals, -float(self._stored[3] @ self.coef),
            ):  # fmt: skip
                return done, True
            self._newton(self.coef.nonzero()[0], l1, ridge, bound)
        return budget, False

    def _newton(self, active: np.ndarray, l1: np.ndarray, ridge: np.ndarray, bound: np.ndarray) -> None:
        """Step towards the minimum with the signs fixed, holding at zero what would cross it."""
        coef, l1, ridge, bound = self.coef[active], l1[active], ridge[active], bound[active]
        signs = np.sign(coef)
        signed = (l1 > 0) | self.positive  # Only these coefficients must keep their signs.
        diagonal = self._squares[active] + ridge
        along = -float(self._stored[3] @ self.coef)
        slope = self._correlate(active, self._residuals, along) - ridge * coef - l1 * signs
        first = slope @ (slope / diagonal)
        damping = ridge + LEAST_CURVATURE * diagonal

        def hessian_product(direction: np.ndarray) -> np.ndarray:
            return self._correlate(active, *self._combine(active, direction)) + damping * direction

        def is_enough(step: np.ndarray, left: np.ndarray) -> bool:
            if (np.abs(left) < SETTLED_SHARE * bound).all():
                return True
            # Once a sign has turned these are the wrong signs to solve for, and a rough step serves as well.
            is_rough = left @ (left / diagonal) < ROUGH_STEP * first
            return bool(is_rough and (signed & ((coef + step) * signs < 0)).any())

        step = conjugate_gradients(
            hessian_product, slope, 0.0, STEPS_PER_ROUND, precondition=lambda r: r / diagonal, stop=is_enough
        ).x
        crossing = signed & ((coef + step) * signs < 0)
        # The step is shortened until it lowers the objective, at worst to where the first coefficient meets zero.
        nearest = (-coef[crossing] / step[crossing]).min(initial=1.0)
        share = 1.0
        while True:
            moved = coef + share * step
            change = np.where(signed & (moved * signs <= 4 * EPS * np.abs(coef)), 0.0, moved) - coef
            fitted, along = self._combine(active, change)
            if fitted @ fitted - along**2 + (ridge * change) @ change <= 2 * (slope @ change):
                self.coef[active] += change
                self._residuals -= fitted
                return
            if share == nearest:
                return
            share = max(share / 4, nearest) if share > 1e-12 else nearest


@kernel(fastmath={"contract"}, forceinline=True)
def _sparse_dot(stored: Stored, at: Any, stop: Any, vector: np.ndarray) -> float:
    """Two sums in order: left free, the compiler would use vector gathers, which are slower."""
    values, rows, _, _ = stored
    even, odd, one = 0.0, 0.0, np.uint64(1)
    while at + one < stop:
        even += values[at] * vector[rows[at]]
        odd += values[at + one] * vector[rows[at + one]]
        at += one + one
    return even + odd + (values[at] * vector[rows[at]] if at < stop else 0.0)


@inlined
def _dot(stored: Stored, j: int, vector: np.ndarray) -> float:
    values, rows, starts, _ = stored
    total, start, stop = 0.0, np.uint64(starts[j]), np.uint64(starts[j + 1])
    if len(rows):
        return _sparse_dot(stored, start, stop, vector)
    for row in range(stop - start):
        total += values[start + row] * vector[row]
    return total


@inlined
def _add(stored: Stored, j: int, times: float, vector: np.ndarray) -> None:
    values, rows, starts, _ = stored
    start, stop = np.uint64(starts[j]), np.uint64(starts[j + 1])
    if len(rows):
        for at in range(start, stop):
            vector[rows[at]] += times * values[at]
    else:
        for row in range(stop - start):
            vector[row] += times * values[start + row]


@vectorised
def _combine(stored: Stored, chosen: np.ndarray, times: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(chosen)):
        _add(stored, chosen[i], times[i], out)


@vectorised
def _correlate(stored: Stored, chosen: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(chosen)):
        out[i] = _dot(stored, chosen[i], vector)


@vectorised
def _sweeps(
    stored: Stored,
    squares: np.ndarray,
    relaxation: float,
    l1: np.ndarray,
    ridge: np.ndarray,
    positive: bool,
    bound: np.ndarray,
    coef: np.ndarray,
    gradient: np.ndarray,
    residuals: np.ndarray,
    along: float,
) -> bool:
    """Sweep while that converges quickly. True once a sweep finds every column within its `bound`."""
    everything = True
    last = np.inf
    sweep = 0
    while True:
        worst = 0.0
        sweep += 1
        for j in range(len(coef)):
            if squares[j] <= 0 or not (everything or coef[j] != 0):
                continue
            gradient[j] = _dot(stored, j, residuals) - stored[3][j] * along
            curvature = (squares[j] + ridge[j]) / relaxation
            free = gradient[j] + (curvature - ridge[j]) * coef[j]
            shrunk = max((free if positive else abs(free)) - l1[j], 0.0) / curvature
            change = (shrunk if free > 0 else -shrunk) - coef[j]
            error = abs(change) * curvature / bound[j]
            worst = max(worst, error)
            if error > SETTLED_SHARE or (shrunk == 0 and change != 0):
                coef[j] += change
                gradient[j] -= squares[j] * change
                along -= stored[3][j] * change
                _add(stored, j, -change, residuals)
        if worst <= 1 and everything:
            return True
        is_slow = worst > 1 and worst > SLOW_SWEEP * last and sweep > FEWEST_SWEEPS and not everything
        if is_slow or sweep > MOST_SWEEPS:
            return False
        last = np.inf if everything else worst
        everything = worst <= 1 or sweep % FULL_SWEEP_EVERY == 2
