"""Prediction intervals: Student's t, a family's quantiles, or quantiles that were calibrated on held-out errors."""

from typing import cast

import numpy as np
from scipy.special import ndtri, stdtrit

from regresso.inference.covariance import Covariance
from regresso.objectives.families import family_named
from regresso.objectives.family import LARGEST_LOG, MARGIN, Family
from regresso.predictors.additive import Additive
from regresso.predictors.ensemble import Predictor
from regresso.predictors.transform import TargetTransform
from regresso.records import Record, require
from regresso.terms.expression import CENTRE, Inputs

# The normal scores at which calibrated quantiles are kept.
SCORES = np.linspace(-4, 4, 81)
Bounds = tuple[np.ndarray, np.ndarray]


class Horizon(Record, frozen=True):
    """A forecast `h` past `last` has the extra variance `linear * h + square * h**2`, with `h` in `unit`s."""

    column: str
    last: float
    unit: float
    linear: float
    square: float

    def __post_init__(self) -> None:
        require(self.unit > 0 and min(self.linear, self.square) >= 0, "the horizon's growth is out of range")

    def variance(self, ahead: np.ndarray) -> np.ndarray:
        h = np.maximum(np.nan_to_num(ahead), 0) / self.unit
        return h * (self.linear + self.square * h)


class NoiseByWeight(Record, frozen=True):
    """A row of weight `w` has `fixed + falling * unit / w` times the variance, and one of unknown weight `usual`."""

    unit: float
    fixed: float
    falling: float
    usual: float = 1.0

    def __post_init__(self) -> None:
        require(
            self.unit > 0 and min(self.fixed, self.falling, self.usual) >= 0, "a weight's noise is negative"
        )

    def variance(self, weights: np.ndarray | None) -> np.ndarray | float:
        if weights is None:
            return self.usual
        is_known = weights > 0
        return np.where(
            is_known, self.fixed + self.falling * self.unit / np.where(is_known, weights, 1), self.usual
        )


class CalibratedIntervals(Record, frozen=True, tag="calibrated"):
    """An error is `quantile * sqrt(base * by_weight + extra_share * extra variance) * max(spread, floor)**2`.

    That is on the scale where terms add, or on that of a `transform` of their own where they add up to a link,
    which a target of zero does not have. `quantiles` are at the `SCORES`, and no bound is under `least`.
    If the extra variance holds the noise too, as a forecast's does, the weights' effect `is_relative` to it.
    """

    quantiles: np.ndarray
    base: float
    spread: Additive | None = None
    floor: float = 0.0
    horizon: Horizon | None = None
    extra_share: float = 1.0
    least: float | None = None
    by_weight: NoiseByWeight | None = None
    transform: TargetTransform | None = None
    is_relative: bool = False

    def __post_init__(self) -> None:
        require(
            self.quantiles.shape == SCORES.shape and min(self.base, self.extra_share) >= 0,
            "the intervals' quantiles are damaged",
        )

    def scale(
        self, inputs: Inputs, centre: np.ndarray, extra: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        extra = self.extra_share * extra
        if self.horizon:
            extra = extra + self.horizon.variance(inputs[self.horizon.column] - self.horizon.last)
        local = (
            np.maximum(self.spread.total({**inputs, CENTRE: centre}, len(centre)), self.floor)
            if self.spread
            else 1.0
        )
        by_weight = _by_weight(self, weights)
        return np.sqrt(self.base * by_weight + extra * (by_weight if self.is_relative else 1.0)) * local**2

    def columns(self) -> list[str]:
        names = (self.spread.columns() if self.spread else []) + (
            [self.horizon.column] if self.horizon else []
        )
        return [name for name in names if name != CENTRE]

    def bounds(
        self,
        predictor: Predictor,
        covariance: Covariance | None,
        inputs: Inputs,
        predictions: np.ndarray,
        level: float,
        weights: np.ndarray | None,
    ) -> Bounds:
        """The held-out errors already hold the uncertainty of the coefficients, so the `covariance` is not read."""
        transform, score = self.transform or predictor.transform, -ndtri((1 - level) / 2)
        centre = transform.forward(predictions)
        extra = np.square(predictor.doubt(inputs, predictions) / transform.slope(centre))
        scale = self.scale(inputs, centre, extra, weights)
        ends = np.interp([-score, score], SCORES, self.quantiles) * max(1.0, score / SCORES[-1])
        lower, upper = (transform.limited(transform.backward(centre + scale * end)) for end in ends)
        if self.least is None:
            return lower, upper
        return np.maximum(lower, self.least), np.maximum(upper, self.least)


class StudentIntervals(Record, frozen=True, tag="student"):
    """The t intervals of plain least squares, for equal normal noise of the deviation `sigma`."""

    sigma: float
    dof: int
    by_weight: NoiseByWeight | None = None

    def __post_init__(self) -> None:
        require(self.dof > 0 and self.sigma >= 0, "the interval's spread is out of range")

    def columns(self) -> list[str]:
        return []

    def bounds(
        self,
        predictor: Predictor,
        covariance: Covariance | None,
        inputs: Inputs,
        predictions: np.ndarray,
        level: float,
        weights: np.ndarray | None,
    ) -> Bounds:
        own, transform, n = predictor.additive or predictor.curve, predictor.transform, len(predictions)
        assert own and covariance
        centre = predictions if transform.function == "identity" else own.total(inputs, n)
        leverage = covariance.leverage(own.design(inputs, n))
        scale = np.hypot(
            self.sigma * np.sqrt(_by_weight(self, weights) + leverage),
            np.sqrt(own.extra_variance(inputs, n)),
        )
        reach = stdtrit(self.dof, (1 + level) / 2) * scale
        return transform.backward(centre - reach), transform.backward(centre + reach)


class FamilyIntervals(Record, frozen=True, tag="family"):
    """Quantiles of a `family`, so that counts get whole bounds and a target that is mostly zero a lower bound of 0.

    A row's variance is `dispersion * variance(mean) / weight + relative * mean**2`, plus what is unknown of its
    mean. A row of unknown weight has the `usual` one. Counts are totals over the `exposure`, which is their weight.
    The trials of one row have the correlation `shared`.
    """

    family: str
    dispersion: float
    relative: float = 0.0
    usual: float = 1.0
    exposure: str | None = None
    shared: float = 0.0

    def __post_init__(self) -> None:
        require(
            min(self.dispersion, self.usual) > 0 and min(self.relative, self.shared) >= 0,
            "the intervals' spread is out of range",
        )
        require(isinstance(family_named(self.family), Family), "the intervals' family is unknown")

    @property
    def by_weight(self) -> bool:
        return self.family != "poisson"

    def columns(self) -> list[str]:
        return [self.exposure] if self.exposure else []

    def quantiles(
        self, level: float, means: np.ndarray, unknown: np.ndarray, weights: np.ndarray | float
    ) -> Bounds:
        """`unknown` is the variance of the means."""
        family = cast(Family, family_named(self.family))
        means = np.clip(means, MARGIN, min(family.target_range.high - MARGIN, np.exp(LARGEST_LOG)))
        dispersion = self.dispersion / weights + (self.relative * means**2 + unknown) / family.variance(means)
        unit = 1.0 if self.by_weight else weights
        if self.family == "binomial":  # No share varies more than a single trial does.
            dispersion = np.minimum(dispersion + self.shared, 1.0)
        lower, upper = (
            family.quantile_at((1 + side * level) / 2, means * unit, dispersion * unit) for side in (-1, 1)
        )
        return lower / unit, upper / unit

    def bounds(
        self,
        predictor: Predictor,
        covariance: Covariance | None,
        inputs: Inputs,
        predictions: np.ndarray,
        level: float,
        weights: np.ndarray | None,
    ) -> Bounds:
        unknown = variance_of(predictor.doubt(inputs, predictions))
        if not self.by_weight:
            weights = inputs[self.exposure] if self.exposure else None
        known = self.usual if weights is None else np.where(weights > 0, weights, self.usual)
        is_defined = np.isfinite(predictions)
        found = self.quantiles(
            level, np.where(is_defined, predictions, 0.5), np.where(is_defined, unknown, 0), known
        )
        return np.where(is_defined, found[0], np.nan), np.where(is_defined, found[1], np.nan)


Intervals = CalibratedIntervals | StudentIntervals | FamilyIntervals


def variance_of(deviations: np.ndarray) -> np.ndarray:
    """Those too large to square are as good as endless anyway."""
    return np.square(np.minimum(deviations, 1e150))


def _by_weight(
    intervals: CalibratedIntervals | StudentIntervals, weights: np.ndarray | None
) -> np.ndarray | float:
    return intervals.by_weight.variance(weights) if intervals.by_weight else 1.0
