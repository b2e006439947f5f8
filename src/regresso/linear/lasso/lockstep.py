"""Coordinate descent on sparse columns at eight penalties at once, a lane for each, with momentum between sweeps.

Where a fit holds nearly as many columns as there are rows, the sweeps that it needs hardly depend on how near it
starts. So penalties gain more by sharing each sweep than by waiting for each other's answers.
Momentum also carries a fit along the nearly flat valleys that rare words make, where conjugate gradients crawl
from one change of sign to the next. It is Nesterov's, and a lane drops it on going uphill
(O'Donoghue and Candès 2015).
"""

from typing import Any

import numpy as np

from regresso.linalg.factor import EPS
from regresso.linear.lasso.held import HeldColumns
from regresso.linear.lasso.lanes import (
    LANES,
    any_less,
    dot,
    filled,
    greatest,
    inlined,
    larger,
    load,
    size,
    smaller,
    store,
    subtract,
    unsigned,
    where_less,
    zeros,
)
from regresso.runtime.jit import kernel

# Sweeps visit only the columns that some lane uses, but one in this many visits all, in case others should enter.
FULL_SWEEP_EVERY = 4
# Momentum can make a cyclic sweep circle outwards, which shorter steps cure. A lane that does so keeps this share of
# their length.
SHORTER_STEPS = 0.9
# A rise in the objective under this share of the residuals' squares is rounding.
ROUNDING = 16 * EPS
# A column enters only if it passes its penalty by this share of its bound, which keeps out the copies of one in use.
LEAST_ENTRY = 0.25
# Later steps of a sweep disturb the earlier columns, so the fits are checked only once it finds them within this
# share of their bounds.
FIRST_GOAL = 0.7


class Lockstep:
    """For sparse columns. It holds no fit, so threads can share it."""

    def __init__(self, held: HeldColumns, positive: bool) -> None:
        columns, along, squares, targets = held.stored, held.along, held.squares, held.targets[0]
        # In order of length, the processor foresees where each column's loop ends.
        order = np.argsort(-np.diff(columns.indptr), kind="stable")
        self._order = order = order[squares[order] > 0]
        columns = columns[order]
        self._stored = columns.data, unsigned(columns.indices), columns.indptr, along[order]
        self._squares, self._targets, self._positive = squares[order], targets, positive

    def descend(
        self,
        starts: np.ndarray,
        factors: np.ndarray,
        alphas: np.ndarray,
        l1_ratio: float,
        bound: np.ndarray,
        budget: int,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """From a row of `starts` for each of `alphas`, sweep until every gradient is within `bound` of its optimum.

        Returns a row of coefficients and of gradients for each, whether it got there, and the sweeps taken.
        """
        order, count = self._order, len(alphas)
        lane_of = np.minimum(np.arange(LANES), count - 1)  # Spare lanes repeat the last penalty.
        coef, gradient, residuals = zeros(len(order)), zeros(len(order)), zeros(len(self._targets))
        coef[:] = starts.T[order][:, lane_of]
        penalties = np.outer([l1_ratio, 1 - l1_ratio], alphas[lane_of])
        terms = (
            self._squares,
            factors[order],
            1 / bound[order],
            penalties,
            -np.inf if not self._positive else 0.0,
        )
        tables = residuals, zeros(len(order)), zeros(len(residuals)), zeros(len(residuals))
        sweeps, breach = _sweeps(self._stored, terms, self._targets, coef, gradient, tables, budget)
        found = np.zeros((2, count, len(factors)))
        found[0][:, order], found[1][:, order] = coef.T[:count], gradient.T[:count]
        return found[0], found[1], breach[0, :count] <= 1, sweeps


@kernel
def _set_residuals(stored: Any, targets: np.ndarray, coef: np.ndarray, residuals: np.ndarray) -> Any:
    """Return their part along the intercept."""
    values, rows, starts, along = stored
    for row in range(len(targets)):
        store(residuals, row, filled(targets[row]))
    part = filled(0.0)
    for j in range(len(coef)):
        own = load(coef, j)
        if any_less(0.0, size(own)):
            subtract(values, rows, starts[j], starts[j + 1], own, residuals)
            part = part - along[j] * own
    return part


@kernel
def _breach(
    stored: Any,
    terms: Any,
    targets: np.ndarray,
    coef: np.ndarray,
    residuals: np.ndarray,
    gradient: np.ndarray,
) -> np.ndarray:
    """Fill `gradient` from fresh residuals, and return each lane's worst error as a multiple of its bound."""
    values, rows, starts, along = stored
    _, factors, strictness, penalties, lowest = terms
    part, worst = _set_residuals(stored, targets, coef, residuals), filled(0.0)
    for j in range(len(coef)):
        own, l1 = load(coef, j), factors[j] * load(penalties, 0)
        slope = dot(values, rows, starts[j], starts[j + 1], residuals) - along[j] * part
        store(gradient, j, slope)
        slope = slope - factors[j] * load(penalties, 1) * own
        most = where_less(own, 0.0, 0.0 - l1, l1)
        least = where_less(0.0, own, l1, where_less(lowest, 0.0, 0.0 - l1, slope))
        error = larger(slope - most, least - slope) * strictness[j]
        worst = larger(worst, where_less(error, np.inf, error, np.inf))
    found = np.empty((1, LANES))
    store(found, 0, worst)
    return found


@inlined
def _rise_of_squares(now: np.ndarray, before: np.ndarray) -> Any:
    """How much greater the sum of squares is `now`, beyond rounding."""
    rise = filled(0.0)
    for row in range(len(now)):
        new, old = load(now, row), load(before, row)
        rise = rise + (new - old - ROUNDING * new) * (new + old)
    return rise


@kernel
def _sweeps(
    stored: Any,
    terms: Any,
    targets: np.ndarray,
    coef: np.ndarray,
    gradient: np.ndarray,
    tables: Any,
    budget: int,
) -> tuple[int, np.ndarray]:
    """Return the sweeps taken, and the `_breach`. `tables` are zeros to work in."""
    residuals, last_coef, last_residuals, spare = tables
    values, rows, starts, along = stored
    squares, factors, strictness, penalties, lowest = terms
    part = last_part = _set_residuals(stored, targets, coef, residuals)
    is_live = np.ones(len(coef), dtype=np.bool_)
    momentum, age, inverse_step = filled(0.0), filled(0.0), filled(1.0)
    everything, goal = True, FIRST_GOAL
    for sweep in range(1, budget + 1):
        worst = rise = downhill = filled(0.0)
        for row in range(len(residuals)):
            now = load(residuals, row)
            store(residuals, row, now + momentum * (now - load(last_residuals, row)))
            store(last_residuals, row, now)
        part, last_part = part + momentum * (part - last_part), part
        for j in range(len(coef)):
            if not (everything or is_live[j]):
                continue
            before, l1 = load(coef, j), factors[j] * load(penalties, 0)
            carried = before + momentum * (before - load(last_coef, j))
            ridge, stiffness = factors[j] * load(penalties, 1), squares[j] * inverse_step
            curvature = stiffness + ridge
            free = dot(values, rows, starts[j], starts[j + 1], residuals) + stiffness * carried
            free = free - along[j] * part
            bar = where_less(0.0, size(before), l1, l1 + LEAST_ENTRY / strictness[j])
            own = larger(free - larger(smaller(free, bar), 0.0 - bar), lowest) * (1.0 / curvature)
            change = own - carried
            if any_less(0.0, size(change)):
                subtract(values, rows, starts[j], starts[j + 1], change, residuals)
                part = part - along[j] * change
            store(last_coef, j, before)
            store(coef, j, own)
            is_live[j] = any_less(0.0, size(own) + size(before))
            pull = change * curvature
            worst = larger(worst, size(pull) * strictness[j])
            downhill = downhill + pull * (own - before)
            rise = rise + l1 * (size(own) - size(before)) + 0.5 * ridge * (own - before) * (own + before)
        error = greatest(worst)
        if error <= goal and everything:
            breach = _breach(stored, terms, targets, coef, spare, gradient)
            missed = greatest(load(breach, 0))
            if missed <= 1:
                return sweep, breach
            goal = FIRST_GOAL * error / missed
        everything = error <= goal or sweep % FULL_SWEEP_EVERY == 0
        rise = rise + 0.5 * (
            _rise_of_squares(residuals, last_residuals) - (part - last_part) * (part + last_part)
        )
        circling = where_less(downhill, 0.0, 0.0, rise)
        inverse_step = where_less(0.0, circling, inverse_step / SHORTER_STEPS, inverse_step)
        age = where_less(smaller(downhill, 0.0 - rise), 0.0, 0.0, age + 1.0)
        momentum = age / (age + 2.0)
    return budget, _breach(stored, terms, targets, coef, spare, gradient)
