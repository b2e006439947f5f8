"""How far predictions are from the truth."""

import math
from dataclasses import dataclass

import numpy as np

from regresso.records import Record, require


class Scores(Record, frozen=True):
    """`r2` is None where the target does not vary."""

    rows: int
    rmse: float
    mae: float
    r2: float | None
    rmse_stderr: float


class ForecastScores(Record, frozen=True):
    """The `rmse` of forecasts up to each of the `horizons`, and past the one before, which are in steps of time.

    The baseline repeats the last `lag` steps. The other scores are of forecasts up to `scored_horizon` steps ahead.
    """

    lag: int
    scored_horizon: int
    horizons: tuple[int, ...]
    rmse: tuple[float, ...]
    baseline_rmse: tuple[float, ...]

    def __post_init__(self) -> None:
        require(
            len(self.horizons) == len(self.rmse) == len(self.baseline_rmse),
            "the errors by horizon are ragged",
        )


def root_mean_square(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    size = float(np.abs(values).max(initial=0.0))
    return size and size * float(np.average(np.square(values / size), weights=weights)) ** 0.5


def rmse_pulls(errors: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Each row's first-order effect on the RMSE. They sum to zero, and their spread gives its standard error."""
    rmse = root_mean_square(errors, weights)
    return (
        (np.square(errors / (rmse or 1.0)) - 1)
        * (rmse / 2)
        * (1 / len(errors) if weights is None else weights / weights.sum())
    )


@dataclass(frozen=True)
class Spread:
    """The weighted mean and standard deviation of some values. Those of two sets add, and no square overflows."""

    weight: float
    mean: float
    deviation: float

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None = None) -> "Spread":
        if not len(values):
            return cls(0.0, 0.0, 0.0)
        shifted = values - values[0]
        offset = float(np.average(shifted, weights=weights))
        weight = len(values) if weights is None else float(weights.sum())
        return cls(weight, float(values[0]) + offset, root_mean_square(shifted - offset, weights))

    def __add__(self, other: "Spread") -> "Spread":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.mean - self.mean
        own, share = self.weight / weight, other.weight / weight
        deviation = math.hypot(
            own**0.5 * self.deviation, share**0.5 * other.deviation, (own * share) ** 0.5 * gap
        )
        return Spread(weight, self.mean + share * gap, deviation)

    @property
    def size(self) -> float:
        """The root mean square."""
        return math.hypot(self.mean, self.deviation)


def r_squared(rmse: float, spread: float) -> float | None:
    return 1 - min(rmse / spread, 1e150) ** 2 if spread else None


@dataclass(frozen=True)
class Tally:
    """What scores are made from, in a form that adds over parts. `hits` is of some event, such as being covered."""

    rows: int
    truth: Spread
    errors: Spread
    distances: Spread
    hits: Spread

    @classmethod
    def of(
        cls, truth: np.ndarray, errors: np.ndarray, hits: np.ndarray, weights: np.ndarray | None
    ) -> "Tally":
        return cls(
            len(truth),
            *(Spread.of(x, weights) for x in (truth, errors, np.abs(errors), hits.astype(np.float64))),
        )

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(own + others for own, others in zip(vars(self).values(), vars(other).values())))

    def scores(self, rmse_stderr: float = 0.0) -> Scores:
        rmse = self.errors.size
        return Scores(
            self.rows, rmse, self.distances.mean, r_squared(rmse, self.truth.deviation), rmse_stderr
        )
