"""The loop that looks for structure left in the residuals."""

import numpy as np

from regresso.runtime.jit import kernel


@kernel
def cell_gains(
    codes: np.ndarray,
    sizes: np.ndarray,
    groups: np.ndarray,
    spent: np.ndarray,
    stats: np.ndarray,
    gains: np.ndarray,
) -> None:
    """For each group of three rows of `codes`, the log Bayes factor that its cells differ in mean residual.

    Each row of `stats` is a weighted residual, its variance and its weight; cells have random effects.
    """
    for g in range(len(groups)):
        a, b, c = groups[g, 0], groups[g, 1], groups[g, 2]
        across, down = np.uint32(sizes[b]), np.uint32(sizes[c])
        cells = np.zeros((sizes[a] * sizes[b] * sizes[c], 3))
        for i in range(len(stats)):
            cell = np.uint32((codes[a, i] * across + codes[b, i]) * down + codes[c, i])
            cells[cell, 0] += stats[i, 0]
            cells[cell, 1] += stats[i, 1]
            cells[cell, 2] += stats[i, 2]
        filled = 0
        for j in range(len(cells)):
            filled += cells[j, 1] > 0
        variance, free = 2.0, max(1 - spent[g] / max(filled, 1), 0.3)
        for _ in range(8):
            gain = 0.0
            for j in range(len(cells)):
                if cells[j, 1] > 0:
                    signal = variance * cells[j, 2] ** 2 / cells[j, 1]
                    gain += cells[j, 0] ** 2 / cells[j, 1] * signal / (1 + signal) - free * np.log1p(signal)
            if gain / 2 < gains[g] and gains[g] > 0:
                break
            gains[g] = max(gains[g], gain / 2)
            variance /= 4
