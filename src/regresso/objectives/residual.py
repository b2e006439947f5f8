"""The objectives whose loss depends on the residual alone: squared, Huber's, a quantile's, and any `Loss`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from regresso.errors import RegressoError, suggest
from regresso.linalg.dataset import Dataset
from regresso.objectives.losses import Absolute, Loss, Quantile, Squared
from regresso.objectives.objective import Objective, RowValues, ScaledObjective, weighted

# A quantile's kink is rounded off over a window of `WINDOW * rows**(-1/3)` typical errors on each side: the rate
# at which the bias from rounding stays below the noise of the fit. The bounds keep rows in it, and the bias small.
WINDOW, WINDOW_BOUNDS = 2.6, (0.08, 0.85)
# The local size of the errors ignores what lies beyond so many robust deviations, and stays above this share of
# their mean size, since a fitted size can fall below zero.
FAR_DEVIATIONS, LEAST_SPREAD = 6.0, 0.25


@dataclass(frozen=True)
class LeastSquares(Objective):
    name = "squared"
    measure = "RMSE"
    is_quadratic = True
    predicts_mean = True

    def loss(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return np.square(y - fitted) / 2

    def score(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return y - fitted

    def curvature(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return np.ones(len(y))

    def error(self, mean_loss: np.ndarray | float) -> np.ndarray | float:
        return np.sqrt(2 * mean_loss)


@dataclass(frozen=True)
class HuberObjective(ScaledObjective):
    """`scale * (1 + H(r / scale)) / 2`, where `H(t)` is `t**2` up to `epsilon` and straight beyond (Owen 2007)."""

    epsilon: float = 1.35

    name = "huber"
    measure = "Huber loss"

    def loss(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        slope = self.score(y, fitted)
        return slope * (y - fitted) + self.scale * (1 - slope**2) / 2

    def score(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        slope = y - fitted
        slope *= 1 / self.scale
        return slope.clip(-self.epsilon, self.epsilon, out=slope)

    def curvature(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return (np.abs(y - fitted) <= self.epsilon * self.scale) / self.scale

    def cautious_curvature(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return self.epsilon / np.maximum(np.abs(y - fitted), self.epsilon * self.scale)

    def scale_descent(self, score: np.ndarray, weighted_score: np.ndarray, weight: float) -> float:
        return (float(weighted_score @ score) - weight) / 2

    def scale_column(self, score: np.ndarray) -> np.ndarray:
        return score

    def scaled_to(self, residuals: np.ndarray, weights: np.ndarray | None) -> "HuberObjective":
        """The best scale makes the squared scores average 1. That is solved for each count of rows inside."""
        order = np.argsort(np.abs(residuals))
        sizes = np.abs(residuals[order])
        shares = np.full(len(sizes), 1 / len(sizes)) if weights is None else weights[order] / weights.sum()
        unit = float(sizes[sizes > 0][0]) if sizes[-1] else 1.0
        unit = max(unit, float(sizes[len(sizes) // 2]))
        squares = np.square(np.minimum(sizes / unit, 1e100))
        inside, left = np.cumsum(shares * squares), 1 - self.epsilon**2 * (1 - np.cumsum(shares))
        # A row is inside if the scale that puts it on the boundary would leave the scores averaging over 1.
        last = max(int(np.count_nonzero(self.epsilon**2 * inside >= left * squares)) - 1, 0)
        scale = unit * float(inside[last] / left[last]) ** 0.5 if left[last] > 0 else 0.0
        # Where most residuals are zero so is the best scale, and the loss is the absolute error.
        return self.at_scale(max(scale, 1e-12 * unit if sizes[-1] else 0.0, 1e-280))


@dataclass(frozen=True)
class QuantileObjective(Objective):
    """The pinball loss `r * (quantile - (r < 0))`. Without a penalty it has an exact solver.

    For the loop its kink is rounded off over `window * spread` on each side. `spread` is the local size of the
    errors, so that the rounding is slight among quiet rows too. `spread_of` gives it for any part of the data.
    """

    quantile: float = 0.5
    name: str = "absolute"
    window: float = 1.0
    spread: np.ndarray | float = 1.0
    spread_of: RowValues | None = None

    measure = "pinball loss"

    def loss(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return (y - fitted) * (self.quantile - (y < fitted))

    def score(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        width = self.window * self.spread
        return np.clip(y - fitted, -width, width) / (2 * width) + (self.quantile - 0.5)

    def curvature(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        width = self.window * self.spread
        return (np.abs(y - fitted) <= width) / (2 * width)

    def cautious_curvature(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        rarer = min(self.quantile, 1 - self.quantile)
        return 2 * rarer / np.maximum(np.abs(y - fitted), self.window * self.spread)

    def adapted(
        self, sample: Dataset, fitted: RowValues, smooth: Callable[[RowValues], RowValues]
    ) -> "QuantileObjective":
        residuals = sample.targets[:, 0] - fitted(sample)
        middle = float(np.quantile(residuals, 0.5, **weighted(sample.weights)))
        distances = np.abs(residuals - middle)
        deviation = float(np.quantile(distances, 0.5, **weighted(sample.weights))) / ndtri(0.75)
        # Where most rows are tied the median distance is zero, and the mean stands in.
        deviation = deviation or float(np.average(distances, weights=sample.weights)) or abs(middle)
        if not deviation:
            return replace(self, spread=1e-280, spread_of=None)
        far = FAR_DEVIATIONS * deviation
        typical = float(np.average(np.minimum(distances, far), weights=sample.weights)) or deviation
        local = smooth(lambda part: np.minimum(np.abs(part.targets[:, 0] - fitted(part) - middle), far))
        return replace(
            self,
            window=float(np.clip(WINDOW * sample.count ** (-1 / 3), *WINDOW_BOUNDS)),
            spread=typical,
            spread_of=lambda part: np.maximum(local(part), LEAST_SPREAD * typical),
        )

    def on(self, part: Dataset) -> "QuantileObjective":
        return replace(self, spread=self.spread_of(part), spread_of=None) if self.spread_of else self


@dataclass(frozen=True)
class LossObjective(Objective):
    """Any smooth `Loss`, in the units of what is fitted, as `LinearModel` has it."""

    function: Loss
    to_fitted_scale: Callable[[np.ndarray], np.ndarray] = np.asarray

    is_unit_free = False

    @property
    def name(self) -> str:  # type: ignore[override]
        return type(self.function).__name__

    @property
    def measure(self) -> str:  # type: ignore[override]
        return f"{self.name} loss"

    def loss(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return self.function.value(self.to_fitted_scale(y) - self.to_fitted_scale(fitted))

    def as_measure(self, forward: Callable[[np.ndarray], np.ndarray]) -> "LossObjective":
        return replace(self, to_fitted_scale=forward)

    def score(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return self.function.slope(y - fitted)

    def curvature(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return self.function.curvature(y - fitted)

    def convex_start(self) -> Objective | None:
        return None if self.function.convex else HuberObjective()


def as_objective(loss: object) -> Objective:
    """From what `regresso.fit` takes as `loss`: a name, a `Loss` or an `Objective`."""
    if isinstance(loss, Objective):
        return loss
    if isinstance(loss, Loss):
        return _of_loss(loss)
    name, _, level = str(loss).partition(":")
    if name == "quantile":
        try:
            return _of_loss(Quantile(float(level)))
        except ValueError:
            raise RegressoError(
                f"The loss `{loss}` needs a quantile between 0 and 1, as in `quantile:0.9`."
            ) from None
    named = {"squared": LeastSquares(), "huber": HuberObjective(), "absolute": QuantileObjective()}
    if str(loss) not in named:
        raise RegressoError(f"There is no loss `{loss}`. {suggest(str(loss), [*named, 'quantile:0.9'])}")
    return named[str(loss)]


def _of_loss(loss: Loss) -> Objective:
    # Exact types are asked for, as a subclass may have changed the formula.
    if type(loss) is Squared:
        return LeastSquares()
    if type(loss) is Absolute:
        return QuantileObjective()
    if type(loss) is Quantile:
        return QuantileObjective(loss.quantile, f"quantile:{loss.quantile}")
    if not loss.smooth:
        raise RegressoError(
            f"The slope of the loss {type(loss).__name__} jumps. A table is fitted under a smooth loss, "
            "the absolute error or a quantile's; `LinearModel` takes any."
        )
    return LossObjective(loss)
