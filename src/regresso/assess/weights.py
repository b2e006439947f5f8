"""How the noise of a row follows its weight.

A row that averages `w` readings has a noise of variance `1 / w`. A survey's weights say nothing of the noise, and
averages of groups that also differ for other reasons lie in between. The errors tell which it is.
"""

import numpy as np
from msgspec.structs import replace

from regresso.data.training import Training
from regresso.inference.wald import NORMAL_DOF
from regresso.predictors.ensemble import Predictor
from regresso.predictors.intervals import NoiseByWeight, StudentIntervals

# The shares of an average row's variance, not falling with its weight, that are tried.
FIXED_SHARES = np.append(1 - 1 / (1 + np.append(0.0, 2.0 ** np.arange(-6, 9))), 1.0)
# Weighted least squares assumes a share of zero, which stands unless another gains this much log likelihood.
LEAST_GAIN = 2
# The law has two parameters, for which so many rows are plenty.
MOST_ROWS = 20_000


def noise_by_weight(errors: np.ndarray, weights: np.ndarray, unit: float) -> NoiseByWeight:
    """For `weights` that were divided by `unit`, so as to average 1. A row of unknown weight has the mean variance."""
    step = len(errors) // MOST_ROWS + 1
    squares, weights = np.square(errors[::step] / (np.abs(errors).max() or 1.0)), weights[::step]
    shapes = [share + (1 - share) / weights for share in FIXED_SHARES]
    deviances = np.array([np.log(own).mean() + np.log((squares / own).mean() + 1e-300) for own in shapes])
    best = int(deviances.argmin()) if len(squares) * (deviances[0] - deviances.min()) / 2 > LEAST_GAIN else 0
    mean = float(shapes[best].mean())
    return NoiseByWeight(unit, FIXED_SHARES[best] / mean, (1 - FIXED_SHARES[best]) / mean)


def following_weights(
    intervals: StudentIntervals, predictor: Predictor, training: Training, unit: float
) -> StudentIntervals:
    """Their `sigma` is that of a row of average weight, if the noise falls as weighted least squares assumes."""
    rows = training.sample.take(training.positions(MOST_ROWS))
    assert rows.weights is not None
    if intervals.dof >= NORMAL_DOF:  # The errors are known.
        return replace(intervals, by_weight=NoiseByWeight(unit, 0.0, 1.0, float(np.mean(1 / rows.weights))))
    errors = np.subtract(*predictor.fitted_scale(rows.inputs, rows.target, rows.count))
    if not errors.any():
        return intervals
    law, squares = noise_by_weight(errors, rows.weights, unit), np.square(errors / np.abs(errors).max())
    size = (squares / law.variance(rows.weights * unit)).mean() / (squares * rows.weights).mean()
    fixed, falling = float(size * law.fixed), float(size * law.falling)
    return replace(intervals, by_weight=NoiseByWeight(unit, fixed, falling, fixed + falling))
