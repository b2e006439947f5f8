"""The product of a sparse matrix with eight vectors in one pass."""

import numpy as np

from regresso.runtime.jit import kernel


@kernel(fastmath={"contract"})
def multiply(
    values: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    lanes: np.ndarray,
    out: np.ndarray,
    span: tuple[int, int],
) -> None:
    """Fill a `span` of the columns of `out` from `lanes.T @ X`, given the CSC arrays of X."""
    for column in range(span[0], span[1]):
        # Named sums stay in registers; a loop over the lanes would go through memory.
        a = b = c = d = e = f = g = h = 0.0
        for at in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
            value, row = values[at], np.uint64(rows[at])
            a += value * lanes[row, 0]
            b += value * lanes[row, 1]
            c += value * lanes[row, 2]
            d += value * lanes[row, 3]
            e += value * lanes[row, 4]
            f += value * lanes[row, 5]
            g += value * lanes[row, 6]
            h += value * lanes[row, 7]
        sums = (a, b, c, d, e, f, g, h)
        for lane in range(len(out)):
            out[lane, column] = sums[lane]
