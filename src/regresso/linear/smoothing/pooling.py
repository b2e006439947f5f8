"""Letting slopes learn their size from each other: ridge where many matter a little, selection where few do."""

import numpy as np

# The share of slopes that are large, and its prior probability. All of them, which is ridge, is the default.
SHARES = np.array([1.0, 0.5, 0.25, 0.1, 0.03, 0.01, 0.003])
BELIEFS = np.array([0.5, 0.2, 0.12, 0.07, 0.05, 0.03, 0.03])
# The variance of the other slopes, relative to the large ones': small, or as good as nothing.
OTHERS = np.array([1 / 300, 1e-7])
SIZES = 25
LEAST_BELIEF = 1e-9


def pooled_variances(precision: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Prior variances that shrink each slope as a two-group Bayesian model would on average.

    Slope `j` is measured with the given precision, and `squares[j]` is its squared z statistic.
    """
    least = 0.3 / np.median(precision) / len(precision) ** 0.5
    most = max(100 * least, 3 * (squares / precision)[squares > 4].max(initial=0.0))
    signal = np.multiply.outer(np.outer([1.0, *OTHERS], np.geomspace(least, most, SIZES)), precision)
    lost = 1 / (1 + signal)
    logs = (squares * (1 - lost) - np.log1p(signal)) / 2
    peak = logs.max(axis=0)
    likelihoods = np.exp(logs - peak)
    # From here the axes are: share, variance of the others, size of the large, slope.
    shares = SHARES[:, None, None, None]
    large = shares * likelihoods[0] + 1e-300
    either = (1 - shares) * likelihoods[1:]
    either += large
    evidence = np.log(either).sum(axis=3) + peak.sum(axis=1) + np.log(BELIEFS)[:, None, None]
    belief = np.exp(evidence - evidence.max())
    # With many slopes, all but a few of the models are ruled out.
    share, other, size = (belief > LEAST_BELIEF).nonzero()
    rest, odds = lost[1 + other, size], large[share, 0, size] / either[share, other, size]
    belief = belief[share, other, size]
    shrinkage = belief @ (rest + odds * (lost[0, size] - rest)) / belief.sum()
    return np.maximum(1 - shrinkage, 1e-12) / (np.maximum(shrinkage, 1e-15) * precision)
