"""How the training rows' weights follow a model's one column, or its prediction.

Standards are often weighted by `1 / x^2` or `1 / y`. The weight of an unknown sample then depends on the very value
that is sought, so only the rule can give it.
"""

import numpy as np

from regresso.records import Record, require

# The offsets that are tried, as shares of the largest size. The last makes the rule nearly an exponential.
OFFSETS = np.append(0.0, np.geomspace(1e-7, 30, 60))
# There is no rule if the logs of the variances stray further from it than this, which is 65% of a standard deviation.
MOST_STRAY = 1.0
# A rule that strays by less than this is exact, so the simplest such rule wins.
ROUNDING = 1e-6


class WeightRule(Record, frozen=True):
    """`log(1 / weight)` is `level + power * log(hypot(offset, u - origin))`, and never under `least`.

    `u` is the column, or the prediction if the rule `is_of_prediction`.
    """

    is_of_prediction: bool
    origin: float
    offset: float
    level: float
    power: float
    least: float

    def __post_init__(self) -> None:
        require(self.offset >= 0, "the rule of the weights is out of range")

    def weights(self, x: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        sizes = np.hypot(self.offset, (predictions if self.is_of_prediction else x) - self.origin)
        logs = self.level + self.power * np.log(np.maximum(sizes, 1e-300))
        return np.exp(-np.clip(logs, self.least, 690))


def weight_rule(x: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> WeightRule | None:
    """The best by Schwarz's criterion, which may be a constant. None if the weights vary much for other reasons."""
    is_known = np.isfinite(x) & np.isfinite(predictions) & (weights > 0)
    if not (count := int(is_known.sum())):
        return None
    logs = -np.log(weights[is_known])
    centred = logs - logs.mean()

    def criterion(strays: np.ndarray, parameters: np.ndarray | int) -> np.ndarray:
        return 2 * count * np.log(np.maximum(strays, ROUNDING)) + parameters * np.log(count)

    best, shape, fitted = criterion(centred.std(), 0), (False, 0.0, 0.0, 0.0), np.zeros(count)
    for is_of_prediction, u in enumerate((x[is_known], predictions[is_known])):
        # From the lowest value as well as from zero, for a logged dose or a signal above a background.
        for origin in (0.0, float(u.min())):
            offsets = OFFSETS * np.abs(u - origin).max()
            with np.errstate(all="ignore"):
                sizes = np.log(np.hypot(offsets[:, None], u - origin))
                spreads = sizes - sizes.mean(axis=1, keepdims=True)
                powers = spreads @ centred / np.square(spreads).sum(axis=1)
                strays = (centred - powers[:, None] * spreads).std(axis=1)
                found = np.nan_to_num(criterion(strays, 1 + (offsets > 0) + bool(origin)), nan=np.inf)
            if found[at := int(found.argmin())] < best:
                best, fitted = found[at], powers[at] * sizes[at]
                shape = bool(is_of_prediction), origin, float(offsets[at]), float(powers[at])
    left = logs - fitted
    if left.std() > MOST_STRAY:
        return None
    # A new row has the mean of the variances about the rule, and not their median.
    level = float(left.mean() + np.log(np.exp(left - left.mean()).mean()))
    return WeightRule(*shape[:3], level, shape[3], level + float(fitted.min()))
