"""What every likelihood family shares. Its loss is half the unit deviance of `y` from `mean(fitted)`."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from regresso.errors import DataError, RegressoError, listing
from regresso.linalg.dataset import Data, Dataset
from regresso.objectives.links import LINKS, Link
from regresso.objectives.objective import Objective, ObjectiveRecord, RowValues

# A mean lies within 1e-100 to 1e100, so that sums of its squares are finite.
LARGEST_LOG = 230.0
# Under a link that can leave the family's range, a mean is held this far inside it.
MARGIN = 1e-12
# In a Newton step a row has at least this share of its expected curvature, as its own may be zero or negative.
LEAST_CURVATURE_SHARE = 1e-3


@dataclass(frozen=True)
class TargetRange:
    """The targets that a family allows. `low` itself is allowed unless the range `is_open`."""

    low: float = -np.inf
    high: float = np.inf
    is_open: bool = False

    def outside(self, y: np.ndarray) -> np.ndarray:
        """A mask, which does not mark NaN."""
        return (y <= self.low if self.is_open else y < self.low) | (y > self.high)

    def __str__(self) -> str:
        if self.high < np.inf:
            return f"from {self.low:g} to {self.high:g}"
        return f"above {self.low:g}" if self.is_open else f"{self.low:g} or more"


@dataclass(frozen=True, kw_only=True)
class Family(Objective):
    """A row of weight `w` has the variance `dispersion * variance(mean) / w`.

    `fitted` is on the link's scale and never includes the offset: `on(part)` gives the family that adds it.
    """

    link_name: str = "log"
    offset: np.ndarray | None = field(default=None, compare=False, repr=False)

    measure = "deviance"
    predicts_mean = True
    depends_on_residual = False
    is_unit_free = False
    links: ClassVar[tuple[str, ...]] = ("log", "identity")

    def __post_init__(self) -> None:
        if self.link_name not in self.links:
            raise RegressoError(
                f"The {self.name} family has no link `{self.link_name}`. Choose from {listing(self.links)}."
            )

    @property
    @abstractmethod
    def target_range(self) -> TargetRange: ...

    @property
    @abstractmethod
    def has_fixed_dispersion(self) -> bool:
        """Does theory say that the dispersion is 1?"""

    @abstractmethod
    def variance(self, mean: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _variance_growth(self, mean: np.ndarray) -> np.ndarray | float:
        """The derivative of the variance's log in the mean."""

    @abstractmethod
    def deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Each row's, before its weight."""

    @abstractmethod
    def log_likelihood(
        self, y: np.ndarray, mean: np.ndarray, weights: np.ndarray | None = None, dispersion: float = 1.0
    ) -> float:
        """The sum over rows, as statsmodels has it with `var_weights`. A fixed dispersion ignores the argument."""

    @abstractmethod
    def quantile_at(self, share: float, mean: np.ndarray, dispersion: np.ndarray | float = 1.0) -> np.ndarray:
        """The least target with `share` of the chance at or below it. Divide `dispersion` by a row's weight."""

    @property
    def needs_estimate(self) -> bool:
        """Has it a parameter of its own that a fit must estimate?"""
        return False

    def estimated(self, data: Data, sample: Dataset, fitted: RowValues) -> Self:
        """With that parameter at its best for these fitted values. The `sample` is `data`, unless that is a stream."""
        return self

    def is_near(self, other: Self) -> bool:
        """Does that parameter differ from the other's by no more than it is known?"""
        return True

    def extrapolated(self, first: Self, second: Self) -> Self:
        """Where that parameter is heading, if this estimate follows those two."""
        return self

    def fixed(self) -> Self:
        """With that parameter held where it is in later fits."""
        return self

    @property
    def parameter(self) -> float | None:
        """The power or the theta in use."""
        return None

    @property
    def _link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def _is_canonical(self) -> bool:
        """Is the mean's slope in the fitted value equal to the variance?"""
        return False

    @property
    def _largest_log(self) -> float:
        return LARGEST_LOG

    @property
    def _mean_range(self) -> tuple[float, float]:
        return self.target_range.low, self.target_range.high

    @property
    def can_leave_range(self) -> bool:
        """Can a fitted value stand for a mean that the family does not allow?"""
        (low, high), (least, most) = self._mean_range, self._link.limits
        return least < low or most > high

    @property
    def is_convex(self) -> bool:
        """Is every row's loss convex in its fitted value?"""
        return True

    def on(self, part: Dataset) -> Self:
        return self if part.offset is self.offset else replace(self, offset=part.offset)

    def mean(self, fitted: np.ndarray) -> np.ndarray:
        mean = self._link.mean(fitted if self.offset is None else fitted + self.offset, self._largest_log)
        if not self.can_leave_range:
            return mean
        low, high = self._mean_range
        return mean.clip(low + MARGIN, high - MARGIN)

    def excess(self, fitted: np.ndarray) -> np.ndarray:
        """How far the mean would lie outside the family's range, were it not held inside."""
        mean = self._link.mean(fitted if self.offset is None else fitted + self.offset, self._largest_log)
        return np.abs(mean - mean.clip(*self._mean_range))

    def link(self, mean: np.ndarray) -> np.ndarray:
        """The inverse of `mean`. A mean at one of the link's limits gives an infinite value."""
        with np.errstate(divide="ignore"):
            fitted = self._link.of(mean)
        return fitted if self.offset is None else fitted - self.offset

    def outside(self, y: np.ndarray) -> np.ndarray:
        """A mask of the targets that the family does not allow."""
        return self.target_range.outside(y)

    def require_in_range(self, part: Dataset) -> None:
        if (
            self.link_name == "log"
            and part.n_rows
            and float(part.targets.max()) > math.exp(self._largest_log)
        ):
            raise DataError(f"y is too large for the {self.name} family. Change its units.")
        if (wrong := self.outside(part.targets[:, 0])).any():
            row = int(wrong.argmax())
            raise DataError(
                f"Some value(s) of y are out of the valid range of the {self.name} family, which is "
                f"{self.target_range} (first {part.targets[row, 0]:g}, at row {part.start + row})."
            )

    def limit_side(self, y: np.ndarray) -> np.ndarray:
        """-1 or 1 where a row's loss falls for ever as its fitted value falls or rises, and otherwise 0."""
        least, most = self._link.limits
        return (y >= most).astype(np.float64) - (y <= least)

    def _slope_over_variance(self, mean: np.ndarray) -> np.ndarray:
        return self._link.slope(mean) / self.variance(mean)

    def loss(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return self.deviance(y, self.mean(fitted)) / 2

    def score(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        mean = self.mean(fitted)
        return y - mean if self._is_canonical else (y - mean) * self._slope_over_variance(mean)

    def information(self, fitted: np.ndarray) -> np.ndarray:
        mean = self.mean(fitted)
        slope = self._link.slope(mean)
        return slope if self._is_canonical else slope * self._slope_over_variance(mean)

    def curvature(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return self._curvature(y, fitted, -np.inf)

    def newton_curvature(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """`curvature`, but positive in every row. Only the expected one grows towards the edge of the range."""
        if self.can_leave_range:
            return self.information(fitted)
        return self._curvature(y, fitted, LEAST_CURVATURE_SHARE)

    def _curvature(self, y: np.ndarray, fitted: np.ndarray, least_share: float) -> np.ndarray:
        mean = self.mean(fitted)
        slope = self._link.slope(mean)
        if self._is_canonical:
            return slope
        bent = slope - (y - mean) * (self._link.bend(mean) - slope * self._variance_growth(mean))
        return np.maximum(bent, least_share * slope) * self._slope_over_variance(mean)

    def safe_mean(self, mean: float) -> float:
        """A mean of targets, moved off any limit of the link or the family so that a fit can start from it."""
        (low, high), (least, most) = self._mean_range, self._link.limits
        low, high = max(low, least), min(high, most)
        return mean if low < mean < high else low + 0.01 if mean <= low else high - 0.01

    def first_target(self, sample: Dataset) -> Callable[[np.ndarray], np.ndarray]:
        """The link of targets that are drawn halfway to their mean. It knows nothing of an offset."""
        centre = self.safe_mean(float(np.average(sample.targets[:, 0], weights=sample.weights)))
        link = self._link
        return lambda y: link.of((y.clip(*link.limits) + centre) / 2)

    def as_measure(self, forward: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Predictions are means."""
        return replace(self, link_name="identity", offset=None)

    def error(self, mean_loss: np.ndarray | float) -> np.ndarray | float:
        return 2 * mean_loss

    def mean_loss(self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None) -> float:
        return float(np.average(self.as_measure(np.asarray).loss(y, predictions), weights=weights))

    def record(self) -> ObjectiveRecord:
        return ObjectiveRecord(self.name, self.measure, self.predicts_mean, link=self.link_name)
