"""The loop that evaluates B-splines."""

import numpy as np

from regresso.runtime.jit import kernel


@kernel(fastmath={"contract"})
def evaluate(
    x: np.ndarray,
    knots: np.ndarray,
    pieces: np.ndarray,
    functions: int,
    missing: bool,
    index: np.ndarray,
    value: np.ndarray,
) -> None:
    """Fill `index` and `value`; `x` is overwritten with the position inside each interval."""
    n, last, width = len(x), np.uint32(len(knots) - 2), len(index)
    interval = np.zeros(n, dtype=np.uint32)
    step = 1
    while 2 * step <= last:
        step *= 2
    while step:  # Bisect all rows in step, which needs no branch and hides the latency of each load.
        for i in range(n):
            trial = np.uint32(min(interval[i] + np.uint32(step), last))
            interval[i] = trial if knots[trial] <= x[i] else interval[i]
        step //= 2
    gaps = 0
    for i in range(n):
        j = interval[i]
        t = (x[i] - knots[j]) / (knots[j + np.uint32(1)] - knots[j])
        gaps += t != t
        x[i] = 0.0 if t < 0.0 else 1.0 if t > 1.0 else t
    for slot in range(width):
        for i in range(n):
            column = interval[i] + np.uint32(slot)
            index[slot, i] = column - np.uint32(functions) if column >= np.uint32(functions) else column
        if width == 4:
            for i in range(n):
                j, t = interval[i], x[i]
                value[slot, i] = pieces[j, slot, 0] + t * (
                    pieces[j, slot, 1] + t * (pieces[j, slot, 2] + t * pieces[j, slot, 3])
                )
        else:
            for i in range(n):
                total = 0.0
                for power in range(width):
                    total = total * x[i] + pieces[interval[i], slot, np.uint64(width - 1 - power)]
                value[slot, i] = total
    for i in range(n if gaps else 0):
        if x[i] != x[i]:
            for slot in range(width):
                value[slot, i] = 0.0
            if missing:
                index[0, i], value[0, i] = functions, 1.0
