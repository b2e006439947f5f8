"""The loop that finds each value's bin."""

from typing import Any

import numpy as np

from regresso.runtime.jit import U, kernel

# This many binary searches take each step together, so that none waits for its own last load.
BATCH = 64


@kernel
def find_bins(columns: Any, least: Any, counts: Any, codes: Any) -> None:
    """Count how many of its column's bins start at or below each value, which for a missing value is none.

    `least` has the first value in every bin, for one column after another, and `counts` the columns' numbers of bins.
    """
    places, first = np.empty(BATCH, np.uint64), 0
    for column in range(len(columns)):
        edges, first = least[first:], first + counts[column]
        for start in range(0, columns.shape[1] if counts[column] else 0, BATCH):
            values, size = columns[column][start : start + BATCH], U(counts[column])
            places[:] = 0
            while size > U(1):
                half = size >> U(1)
                for i in range(U(len(values))):
                    places[i] += half * U(edges[places[i] + half] <= values[i])
                size -= half
            for i in range(U(len(values))):
                codes[column, U(start) + i] = places[i] + U(edges[places[i]] <= values[i])
