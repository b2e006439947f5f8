"""How a fitted curve continues past the range of its training data, and across gaps in it."""

import numpy as np

from regresso.records import Record, require

# A curve keeps its outer slope for this many training ranges and is then level, as a bend says little further out.
CURVE_REACH = 0.5
# A straight line is trusted much further, but not so far that one wild input gives a wild prediction.
LINE_REACH = 10.0
# The `limit` of a tail that never levels off. JSON has no infinity.
UNBOUNDED = 1e300


class Tail(Record, frozen=True):
    """Past `edge` a curve moves by `step`, then runs with `slope` as far as `limit`, and is level after that.

    `doubt` is the standard deviation of this extrapolation, as a share of what it adds to the curve.
    """

    edge: float
    limit: float
    slope: float
    step: float = 0.0
    doubt: float = 0.5

    @property
    def is_unbounded(self) -> bool:
        return abs(self.limit) >= UNBOUNDED

    def extra(self, x: np.ndarray) -> np.ndarray:
        """What the tail adds to the curve's value at its edge."""
        beyond = np.nan_to_num(np.clip(x, min(self.edge, self.limit), max(self.edge, self.limit)) - self.edge)
        return self.slope * beyond + self.step * (beyond != 0)


class Gap(Record, frozen=True):
    """No training row lies between `low` and `high`. Midway, the curve's error has this `variance`."""

    low: float
    high: float
    variance: float

    def __post_init__(self) -> None:
        require(self.low < self.high and self.variance >= 0, "a gap is out of order")

    def depth(self, x: np.ndarray) -> np.ndarray:
        """The share of that variance: 1 midway and 0 from the ends outwards, as for a random walk tied at both."""
        place = np.nan_to_num(np.clip((x - self.low) / (self.high - self.low), 0, 1))
        return 4 * place * (1 - place)
