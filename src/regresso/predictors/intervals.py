"""Prediction intervals: Student's t, or quantiles that were calibrated on held-out errors."""

import numpy as np
from scipy.special import ndtri, stdtrit

from regresso.inference.covariance import Influence
from regresso.linalg.designs.terms import TermDesign
from regresso.predictors.additive import Additive
from regresso.predictors.ensemble import Predictor
from regresso.records import Record, require
from regresso.terms.expression import CENTRE, Inputs
from regresso.terms.term import BoundTerm

SCORES = np.linspace(-4, 4, 81)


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


class Calibrated(Record, frozen=True, tag="calibrated"):
    """On the transform's scale an error is `quantile * sqrt(base + doubt * extra variance) * max(spread, floor)**2`.

    `quantiles` are at the normal scores -4, -3.9 ... 4.
    """

    quantiles: np.ndarray
    base: float
    spread: Additive | None = None
    floor: float = 0.0
    horizon: Horizon | None = None
    doubt: float = 1.0
    least: float | None = None

    def __post_init__(self) -> None:
        require(
            self.quantiles.shape == SCORES.shape and min(self.base, self.doubt) >= 0,
            "the intervals' quantiles are damaged",
        )

    def scale(self, inputs: Inputs, centre: np.ndarray, extra: np.ndarray) -> np.ndarray:
        extra = self.doubt * extra
        if self.horizon:
            extra = extra + self.horizon.variance(inputs[self.horizon.column] - self.horizon.last)
        local = (
            np.maximum(self.spread.total({**inputs, CENTRE: centre}, len(centre)), self.floor)
            if self.spread
            else 1.0
        )
        return np.sqrt(self.base + extra) * local**2

    def columns(self) -> list[str]:
        names = (self.spread.columns() if self.spread else []) + (
            [self.horizon.column] if self.horizon else []
        )
        return [name for name in names if name != CENTRE]

    def reach(self, level: float) -> np.ndarray:
        score = -ndtri((1 - level) / 2)
        return np.interp([-score, score], SCORES, self.quantiles) * max(1.0, score / SCORES[-1])


class Exact(Record, frozen=True, tag="exact"):
    """What the t interval of plain least squares needs: `level**2 + |(x - centre) @ slopes|**2` is a leverage."""

    sigma: float
    dof: int
    level: float
    centre: np.ndarray
    slopes: np.ndarray

    def __post_init__(self) -> None:
        require(
            self.slopes.ndim == 2 and self.centre.shape == self.slopes.shape[:1],
            "the interval's factor is ragged",
        )
        require(self.dof > 0 and self.sigma >= 0, "the interval's spread is out of range")


def bounds(
    intervals: Calibrated | Exact, predictor: Predictor, inputs: Inputs, predictions: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    transform, n = predictor.transform, len(predictions)
    if isinstance(intervals, Exact):
        assert isinstance(predictor, Additive)
        centre = predictions if transform.function == "identity" else predictor.total(inputs, n)
        scale = np.hypot(
            intervals.sigma * np.sqrt(1 + _leverage(intervals, predictor, inputs, n)),
            np.sqrt(predictor.extra_variance(inputs, n)),
        )
        reach = stdtrit(intervals.dof, (1 + level) / 2) * np.array([-1, 1])
    else:
        centre = transform.forward(predictions)
        scale, reach = (
            intervals.scale(inputs, centre, predictor.extra_variance(inputs, n)),
            intervals.reach(level),
        )
    lower, upper = (transform.backward(centre + scale * end) for end in reach)
    least = intervals.least if isinstance(intervals, Calibrated) else None
    return (lower, upper) if least is None else (np.maximum(lower, least), np.maximum(upper, least))


def _leverage(exact: Exact, predictor: Additive, inputs: Inputs, n: int) -> np.ndarray:
    design = TermDesign([BoundTerm(effect.term, inputs) for effect in predictor.effects], n)
    shift = np.where(design.shiftable, exact.centre, 0.0)

    return Influence(exact.level, shift, exact.centre - shift, exact.slopes).leverage(design)
