"""The loops of plain stochastic gradient descent, which `plain.py` describes."""

from typing import Any

import numpy as np

from regresso.runtime.jit import U, kernel, prefetch

# The coefficients' common factor is multiplied into them once it is this small, before their sums lose digits.
LEAST_FACTOR = 1e-4
# Shuffled rows miss the cache, so the start of each is asked for this many steps early, a line of 8 values at a time.
LOOKAHEAD, LINE, MOST_AHEAD = 6, 8, 128


@kernel(_nrt=False)
def shuffle(order: Any, seed: int) -> None:
    """Fisher and Yates's shuffle, by Marsaglia's 32-bit xorshift. A seed gives the same order as in scikit-learn."""
    state = seed or 1
    for i in range(len(order) - 1):
        state = (state ^ (state << 13)) & 0xFFFFFFFF
        state ^= state >> 17
        state = (state ^ (state << 5)) & 0xFFFFFFFF
        j = i + np.uint32(state & 0x7FFFFFFF) % np.uint32(len(order) - i)
        order[i], order[j] = order[j], order[i]


@kernel(_nrt=False, fastmath={"reassoc", "contract"})
def row_steps(
    matrix: Any,
    y: Any,
    weights: Any,
    order: Any,
    rates: Any,
    objective: Any,
    point: Any,
    skipped: int,
    residuals: Any,
) -> None:
    """A step for each row in `order`, whose residual before it goes to `residuals`.

    `matrix` is the three arrays of CSR; without indices, it is dense. `x` is the coefficients and then the intercept.
    `total` sums the values of `x` after all but the first `skipped` steps.

    A step touches only the row's own entries. For that the ridge penalty shrinks a common `factor`, the lasso takes
    from a coefficient all that it has come to owe since it was last touched (Tsuruoka, Tsujii and Ananiadou 2009),
    and `total` is given each change times the factors that it missed, and the rest at the end.
    """
    values, indices, starts = matrix
    margin, stiffness, steepest, l1, l2, intercept_share = objective
    x, total, paid = point
    width, is_dense = U(len(x) - 1), len(starts) == 0
    factor, factors = 1.0, 0.0
    for step in range(len(order)):
        coming = U(order[min(step + LOOKAHEAD, len(order) - 1)])
        prefetch(y, coming)
        prefetch(weights, coming)
        for i in range(0, min(len(x) + LINE - 2, MOST_AHEAD) * is_dense, LINE):
            prefetch(values, coming * width + U(i))
        row, rate = U(order[step]), rates[step]
        start = row * width if is_dense else U(starts[row])
        count = width if is_dense else U(starts[row + U(1)]) - start
        fitted = 0.0
        for i in range(count):
            fitted += values[start + i] * x[i if is_dense else U(indices[start + i])]
        residuals[step] = residual = y[row] - (factor * fitted + x[width])
        slope = min(max(abs(residual) - margin, 0.0) * stiffness, steepest)
        move = rate * weights[row] * (slope if residual > 0 else -slope)
        factor *= max(1 - rate * l2, 0.0)
        if factor < LEAST_FACTOR:
            for j in range(width):
                total[j] += factors * x[j]
                x[j] *= factor
            factor, factors = 1.0, 0.0
        x[width] += move * intercept_share
        paid[width] += rate * l1  # What a coefficient that was never zero would have paid by now.
        move /= factor
        if is_dense and not l1 and not factors:
            for i in range(count):
                x[i] += move * values[start + i]
        else:
            for i in range(count):
                at = i if is_dense else U(indices[start + i])
                new = x[at] + move * values[start + i]
                if l1:
                    owed = (paid[width] + (paid[at] if new > 0 else -paid[at])) / factor
                    shrunk = max(new - owed, 0.0) if new > 0 else min(new + owed, 0.0) if new < 0 else 0.0
                    paid[at] += factor * (shrunk - new)
                    new = shrunk
                total[at] -= factors * (new - x[at])
                x[at] = new
        if step >= skipped:
            factors += factor
            total[width] += x[width]
    for j in range(width):
        total[j] += factors * x[j]
        x[j] *= factor
