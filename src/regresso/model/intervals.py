"""Prediction intervals calibrated on held-out errors, whose width follows the local noise and the horizon."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from regresso.inference.covariance import Influence
from regresso.linalg.term_design import TermDesign
from regresso.model.additive import Additive, Effect
from regresso.model.ensemble import Predictor
from regresso.model.learned import Exact
from regresso.model.link import Link
from regresso.model.rows import Rows
from regresso.records import Record, require
from regresso.terms.expression import CENTRE, Inputs, column
from regresso.terms.term import BoundTerm, Term
from regresso.validation.scores import root_mean_square

SCORES = np.linspace(-4, 4, 81)
SPREAD_VARIABLES = 8
FORECAST_WORTH = 15
LEAST_FOR_SPREAD = 80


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
    """On the link's scale an error is `quantile * sqrt(base + doubt * extra variance) * max(spread, floor)**2`.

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


@dataclass
class HeldOut:
    """Predictions made without the rows that they are for. `ahead` is each one's distance from its training data."""

    rows: np.ndarray
    predictions: np.ndarray
    extra: np.ndarray
    ahead: np.ndarray


def bounds(
    intervals: Calibrated | Exact, predictor: Predictor, inputs: Inputs, predictions: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    link, n = predictor.link, len(predictions)
    if isinstance(intervals, Exact):
        assert isinstance(predictor, Additive)
        centre = predictions if link.transform == "identity" else predictor.total(inputs, n)
        scale = np.hypot(
            intervals.sigma * np.sqrt(1 + _leverage(intervals, predictor, inputs, n)),
            np.sqrt(predictor.extra_variance(inputs, n)),
        )
        reach = stdtrit(intervals.dof, (1 + level) / 2) * np.array([-1, 1])
    else:
        centre = link.forward(predictions)
        scale, reach = (
            intervals.scale(inputs, centre, predictor.extra_variance(inputs, n)),
            intervals.reach(level),
        )
    lower, upper = (link.backward(centre + scale * end) for end in reach)
    least = intervals.least if isinstance(intervals, Calibrated) else None
    return (lower, upper) if least is None else (np.maximum(lower, least), np.maximum(upper, least))


def _leverage(exact: Exact, predictor: Additive, inputs: Inputs, n: int) -> np.ndarray:
    design = TermDesign([BoundTerm(effect.term, inputs) for effect in predictor.effects], n)
    shift = np.where(design.shiftable, exact.centre, 0.0)

    return Influence(exact.level, shift, exact.centre - shift, exact.slopes).leverage(design)


def calibrate(
    held: HeldOut,
    rows: Rows,
    link: Link,
    kinds: dict[str, str],
    time: str | None,
    improvement: float,
    within: float | None,
) -> Calibrated:
    """`kinds` lists the columns that the width may follow, the most important first.

    The final model, with more rows to learn from, errs by `improvement` times what the validated ones did.
    Where whole groups were held out, `within` is the error to expect in a group that the model knows.
    """
    centre = link.forward(held.predictions)
    errors = link.forward(rows.target[held.rows]) - centre
    whole = root_mean_square(errors) ** 2
    base, extra, horizon = (
        max(whole - float(np.minimum(held.extra, whole).mean()), 0.1 * whole),
        held.extra,
        None,
    )
    if not whole:
        return Calibrated(np.zeros_like(SCORES), 0.0)
    doubt = 1.0
    if within and within**2 < whole and held.extra.all():
        base, doubt = within**2, (whole - within**2) / float(held.extra.mean())
        extra = doubt * extra
    if time and rows.times is not None:
        base, horizon = _growth(errors, held, time, rows.time_range()[1])
        extra = extra + horizon.variance(held.ahead)
    errors = errors / np.sqrt(base + extra)
    inputs = _spread_inputs({name: rows.inputs[name][held.rows] for name in kinds if name != time}, errors)
    # Rows of one group share their errors, and so do forecasts from neighbouring origins.
    units = held.rows if rows.groups is None or rows.times is not None else rows.groups[held.rows]
    independent, spread, floor = len(np.unique(units)), None, 0.0
    if independent >= LEAST_FOR_SPREAD:
        spread, floor = _spread(inputs | ({} if time else {CENTRE: centre}), kinds, errors, units)
    if spread:
        errors = errors / np.maximum(spread.total({**inputs, CENTRE: centre}, len(errors)), floor) ** 2
    quantiles = _quantiles(errors, min(independent, FORECAST_WORTH) if time else independent) * improvement
    least = 0.0 if link.transform != "identity" and rows.target_range()[0] >= 0 else None
    return Calibrated(quantiles, base, spread, floor, horizon, doubt, least)


def _growth(errors: np.ndarray, held: HeldOut, time: str, last: float) -> tuple[float, Horizon]:
    """The most likely of a grid of laws for the variance against the horizon."""
    unit = float(held.ahead.max())
    h, squares = held.ahead / unit, errors**2
    h, squares = h[:: len(h) // 5000 + 1], squares[:: len(h) // 5000 + 1]
    laws = [
        (size * share, size * (1 - share)) for size in 2.0 ** np.arange(-2, 13) for share in (1.0, 0.5, 0.0)
    ]
    shapes = [1 + h * (linear + square * h) for linear, square in laws]
    best = int(
        np.argmin([np.log(shape).mean() + np.log((squares / shape).mean() + 1e-300) for shape in shapes])
    )
    base = float((squares / shapes[best]).mean()) + 1e-300
    return base, Horizon(time, last, unit, base * laws[best][0], base * laws[best][1])


def _spread_inputs(inputs: dict[str, np.ndarray], errors: np.ndarray) -> dict[str, np.ndarray]:
    """The leading columns, and any other whose thirds clearly differ in the size of their errors."""
    step = len(errors) // 5000 + 1
    sizes = np.sqrt(np.abs(errors[::step]))

    def contrast(name: str) -> float:
        thirds = np.array_split(sizes[np.argsort(inputs[name][::step], kind="stable")], 3)
        return sum(len(third) * (third.mean() - sizes.mean()) ** 2 for third in thirds if len(third)) / (
            sizes.var() or 1.0
        )

    leading, others = list(inputs)[:SPREAD_VARIABLES], sorted(list(inputs)[SPREAD_VARIABLES:], key=contrast)
    telling = [name for name in others[-3:] if contrast(name) > 2 * np.log(100 * len(others))]
    return {name: inputs[name] for name in leading + telling}


def _spread(
    inputs: dict[str, np.ndarray], kinds: dict[str, str], errors: np.ndarray, which: np.ndarray
) -> tuple[Additive | None, float]:
    """An additive model of `sqrt(|error|)`, which is near normal where the error itself has long tails.

    It learns from one error for each value of `which`.
    """
    from regresso.model.auto.variables import Variable
    from regresso.model.penalised import Part, PenalisedFit

    once = np.unique(which, return_index=True)[1]
    sizes = np.sqrt(np.abs(errors[once]))
    rows = Rows({name: x[once] for name, x in inputs.items()}, sizes).sample(30_000)
    variables = [
        Variable(column(name), "levels" if kinds.get(name) == "text" else "curve") for name in inputs
    ]
    usable = [v for v in variables if v.distinct(rows) > 1 and (v.kind == "curve" or v.distinct(rows) <= 100)]
    parts = [Part.smooth(Term(v.expression.name, (v.factor(rows, 10, 1),)), rows) for v in usable]
    if not parts or not np.ptp(rows.target):
        return None, 0.0
    fit = PenalisedFit(rows, parts).tune(6)
    if fit.smoother.explained_evidence() < 2 + np.log(len(parts)):
        return None, 0.0
    effects = tuple(
        Effect(part.term, part.coef.copy()) for part, used in fit.degrees_of_freedom().items() if used > 0.5
    )
    return Additive(fit.intercept, effects, Link()), float(
        max(np.quantile(fit.fitted, 0.01), 0.15 * sizes.mean())
    )


def _quantiles(errors: np.ndarray, worth: int) -> np.ndarray:
    """Conformal quantiles, drawn towards Student's where `worth`, the number of independent errors, is small."""
    n, levels = len(errors), ndtr(SCORES)
    student = stdtrit(max(worth - 1, 1), levels) * root_mean_square(errors)
    inner = np.clip(levels, min(0.5, 2 / (n + 1)), max(0.5, 1 - 2 / (n + 1)))
    # The extreme errors are not used: they would be two training rows, and unstable.
    empirical = (
        np.quantile(errors, inner, method="weibull")
        + student
        - stdtrit(max(worth - 1, 1), inner) * root_mean_square(errors)
    )
    trust = worth / (worth + 100)
    return trust * empirical + (1 - trust) * student
