"""What a fit of terms minimises, in the form that the reweighting loop, tuning and validation all use."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.records import Record

# A value for each row of whichever part of the data it is given.
RowValues = Callable[[Dataset], np.ndarray]


class ObjectiveRecord(Record, frozen=True, eq=True):
    """What a saved model says of its objective. The fields are those of `Objective`, and a family's link."""

    name: str = "squared"
    measure: str = "RMSE"
    predicts_mean: bool = True
    quantile: float | None = None
    link: str = "identity"

    @property
    def is_family(self) -> bool:
        return self.measure == "deviance"


class Objective(ABC):
    """A fit minimises `sum(w * loss(y, fitted))`, plus any penalty. Instances are immutable.

    A new objective needs `loss`, `score` and `curvature`. It then works with every term, in validation, in a
    stream and on a cluster. Other code reads the attributes below, and never asks which objective it has.
    """

    # What `--loss` calls it, and what the mean of `loss` is called in a summary.
    name: str
    measure: str
    # Is one weighted least-squares fit the minimum?
    is_quadratic = False
    # Do predictions estimate the mean? Any other objective resists outliers, and names them.
    predicts_mean = False
    # The share of targets that should lie at or below their predictions, if that is its aim.
    quantile: float | None = None
    # Does the loss depend on `y - fitted` alone? Then every row has the same expected curvature, and the
    # design's cross products need to be summed only once. Otherwise write `information` too.
    depends_on_residual = True
    # The variance of a row's score, where theory gives it. Standard errors then allow for uneven noise.
    score_variance: float | None = None
    # Is the fit the same in any units of y? Only then may the automatic model transform the target.
    is_unit_free = True

    @abstractmethod
    def loss(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Each row's cost."""

    @abstractmethod
    def score(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """How fast each row's loss falls as its fitted value rises."""

    @abstractmethod
    def curvature(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """The second derivative of each row's loss in its fitted value."""

    def information(self, fitted: np.ndarray) -> np.ndarray:
        """The curvature to expect of a row, before its target is seen."""
        raise NotImplementedError

    def cautious_curvature(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """A curvature that is positive in every row, for steps that are far from the minimum.

        For a loss of the residual it is that of the parabola about zero with the row's slope, which gives
        the weights of classical reweighted least squares.
        """
        if not self.depends_on_residual:
            return self.information(fitted)
        residuals = y - fitted
        at_zero = self.curvature(y, fitted)
        return np.divide(self.score(y, fitted), residuals, out=at_zero, where=residuals != 0)

    def working(self, part: Dataset, fitted: np.ndarray, curvature: float) -> Dataset:
        """The part with the target and weights whose least-squares fit is a step of Fisher scoring.

        `curvature` is the mean over all rows, which is what a loss of the residual expects of each.
        The target stands for `fitted`, so the result has no offset.
        """
        score = self.score(part.targets[:, 0], fitted)
        if self.depends_on_residual:
            return Dataset(part.design, fitted + score / curvature, part.weights)
        information = self.information(fitted)
        return Dataset(part.design, fitted + score / information, part.weighted(information))

    def first_target(self, sample: Dataset) -> Callable[[np.ndarray], np.ndarray]:
        """From targets to values whose least-squares fit is a safe start. Here far ones are drawn in."""
        low, high = np.quantile(sample.targets[:, 0], [0.1, 0.9], **weighted(sample.weights))
        return lambda y: np.clip(y, low - (high - low), high + (high - low))

    def convex_start(self) -> "Objective | None":
        """For an objective with several minima, a convex one whose fit lies near the right one."""
        return None

    def scaled_to(self, residuals: np.ndarray, weights: np.ndarray | None) -> "Objective":
        """With any scale of its own set to suit these residuals."""
        return self

    def adapted(
        self, sample: Dataset, fitted: RowValues, smooth: Callable[[RowValues], RowValues]
    ) -> "Objective":
        """With any setting that follows the fit brought up to date, as far as the `sample` shows.

        `smooth` regresses values on the model's terms, for a setting that varies from row to row.
        """
        return self

    def on(self, part: Dataset) -> "Objective":
        """With any setting that varies from row to row evaluated on these rows."""
        return self

    def as_measure(self, forward: Callable[[np.ndarray], np.ndarray]) -> "Objective":
        """For scoring predictions of y, when `forward(y)` was fitted. A loss with units of its own must follow."""
        return self

    def error(self, mean_loss: np.ndarray | float) -> np.ndarray | float:
        """The `measure`, from the mean of `loss`."""
        return mean_loss

    def mean_loss(self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None) -> float:
        """How well some predictions do, at the scale that suits their errors."""
        scaled = self.scaled_to(y - predictions, weights)
        return float(np.average(scaled.loss(y, predictions), weights=weights))

    def record(self) -> ObjectiveRecord:
        return ObjectiveRecord(self.name, self.measure, self.predicts_mean, self.quantile)


@dataclass(frozen=True)
class ScaledObjective(Objective):
    """An objective that is minimised over a `scale` too, and is convex in the fit and the scale together.

    Its loss is `scale * f((y - fitted) / scale)`. The scale then bends the loss as one more column of the
    design would, so the loop finds it along with the coefficients.
    """

    scale: float = 1.0

    def at_scale(self, scale: float) -> Self:
        return type(self)(**{**vars(self), "scale": scale})

    @abstractmethod
    def scale_descent(self, score: np.ndarray, weighted_score: np.ndarray, weight: float) -> float:
        """How fast the loss of some rows, of this total `weight`, falls as the scale rises."""

    @abstractmethod
    def scale_column(self, score: np.ndarray) -> np.ndarray:
        """That further column: `(y - fitted) / scale` wherever the loss has curvature, and bounded elsewhere."""


def weighted(weights: np.ndarray | None) -> dict:
    """The arguments with which NumPy's quantiles count a row of weight 2 as two rows."""
    return {"weights": weights, "method": "inverted_cdf"}
