"""Prediction intervals calibrated on held-out errors, whose width follows the local noise and the horizon."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

from regresso.data.rows import Rows
from regresso.predictors.additive import Additive, Effect, numbered_by_name
from regresso.predictors.intervals import SCORES, Calibrated, Horizon
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import CENTRE, column
from regresso.terms.term import Term
from regresso.validation.scores import root_mean_square

SPREAD_VARIABLES = 8
FORECAST_WORTH = 15
LEAST_FOR_SPREAD = 80


@dataclass
class HeldOut:
    """Predictions made without the rows that they are for. `ahead` is each one's distance from its training data."""

    rows: np.ndarray
    predictions: np.ndarray
    extra: np.ndarray
    ahead: np.ndarray


def calibrate(
    held: HeldOut,
    rows: Rows,
    transform: TargetTransform,
    kinds: dict[str, str],
    time: str | None,
    improvement: float,
    within: float | None,
) -> Calibrated:
    """`kinds` lists the columns that the width may follow, the most important first.

    The final model, with more rows to learn from, errs by `improvement` times what the validated ones did.
    Where whole groups were held out, `within` is the error to expect in a group that the model knows.
    """
    centre = transform.forward(held.predictions)
    errors = transform.forward(rows.target[held.rows]) - centre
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
    least = 0.0 if transform.function != "identity" and rows.target_range()[0] >= 0 else None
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
    from regresso.learners.auto.variables import Variable
    from regresso.learners.terms.penalised import Part, PenalisedFit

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
    effects = numbered_by_name(
        Effect(part.term, part.coef.copy()) for part, used in fit.degrees_of_freedom().items() if used > 0.5
    )
    return Additive(fit.intercept, effects, TargetTransform()), float(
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
