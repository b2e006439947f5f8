"""Letting slopes learn their size from each other: ridge where many matter a little, selection where few do."""

import numpy as np

# The share of slopes that are large, and its prior probability. All of them, which is ridge, is the default.
SHARES = np.array([1.0, 0.5, 0.25, 0.1, 0.03, 0.01])
BELIEFS = np.array([0.5, 0.2, 0.12, 0.08, 0.06, 0.04])
SIZES = 25
SMALL = 1 / 300


def pooled_variances(precision: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Prior variances that shrink each slope as a two-group Bayesian model would on average.

    Slope `j` is measured with the given precision, and `squares[j]` is its squared z statistic.
    """
    least = 0.3 / np.median(precision) / len(precision) ** 0.5
    sizes = np.geomspace(
        least, max(100 * least, 3 * (squares / precision)[squares > 4].max(initial=0.0)), SIZES
    )
    signal = np.multiply.outer(np.outer([1.0, SMALL], sizes), precision)
    kept = signal / (1 + signal)
    logs = (squares * kept - np.log1p(signal)) / 2
    peak = logs.max(axis=0)
    large, small = np.exp(logs - peak)
    large = SHARES[:, None, None] * large + 1e-300
    either = large + (1 - SHARES[:, None, None]) * small
    evidence = (np.log(either) + peak).sum(axis=2) + np.log(BELIEFS)[:, None]
    belief = np.exp(evidence - evidence.max())[:, :, None]
    chance = large / either
    lost = 1 / (1 + signal)
    shrinkage = (belief * (chance * lost[0] + (1 - chance) * lost[1])).sum(axis=(0, 1)) / belief.sum()
    return np.maximum(1 - shrinkage, 1e-12) / (shrinkage * precision)
