"""Prediction intervals calibrated on held-out errors, whose width follows the local noise and the horizon."""

import numpy as np
from scipy.special import ndtr, stdtrit

from regresso.assess.scores import HeldOut
from regresso.assess.spread import spread_inputs, spread_model
from regresso.assess.weights import noise_by_weight
from regresso.data.training import Training
from regresso.predictors.ensemble import Predictor
from regresso.predictors.intervals import SCORES, CalibratedIntervals, Horizon, variance_of
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import CENTRE
from regresso.validation.scores import root_mean_square

# Forecasts from one series share their errors, so they count as at most this many independent ones.
FORECAST_WORTH = 15
# With fewer independent errors than this, a width that varied would follow their noise.
LEAST_FOR_SPREAD = 80
# Whatever unseen levels are thought to add, this share of the variance is left to every row.
LEAST_BASE = 0.1
# The law of a forecast's variance is fitted to this many errors.
GROWTH_ROWS = 5000
# With this many independent errors, their own quantiles and Student's count alike.
EVEN_TRUST = 100
# Without validation, intervals come from this many of the fit's own residuals.
RESIDUAL_ROWS = 25_000


def from_residuals(predictor: Predictor, training: Training, dof: float | None) -> HeldOut | None:
    """What held-out errors would be about, for a sum of terms that spent `dof` degrees of freedom.

    Leaving a row out would add to its residual in proportion to its leverage, whose average is known.
    """
    additive, rows = predictor.additive, training.sample
    if additive is None or dof is None or training.count < dof + 2:
        return None
    if rows.times is not None and not additive.forecast_variance:  # Residuals say nothing of the horizon.
        return None
    chosen = training.positions(RESIDUAL_ROWS)
    few = rows.take(chosen)
    target, total = additive.fitted_scale(few.inputs, few.target, few.count)
    # Under a link, a prediction that was moved away from its target could leave the family's range.
    if not additive.transform.is_link:
        total = additive.transform.predict(target - (target - total) / (1 - dof / training.count))
    return HeldOut(chosen, total, additive.doubt(few.inputs, total), np.zeros(few.count))


def own_scale(transform: TargetTransform, training: Training) -> TargetTransform | None:
    """A scale for the errors, where the model's link is not defined for every target."""
    ends, rows = np.array(training.target_range()), training.sample
    if not transform.is_link or transform.admits(ends).all():
        return None
    if transform.function == "logit":
        return TargetTransform(lowest=0.0, highest=1.0)
    if ends[0] < 0:
        return TargetTransform()
    # A little noise keeps the slope of the square above zero.
    return TargetTransform("sqrt", noise=1e-3 * float(rows.shares() @ rows.target))


def calibrate(
    held: HeldOut,
    training: Training,
    transform: TargetTransform,
    kinds: dict[str, str],
    time: str | None,
    improvement: float,
    within: float | None,
    unit_weight: float | None,
) -> CalibratedIntervals:
    """`kinds` lists the columns that the width may follow, the most important first.

    The final model, with more rows to learn from, errs by `improvement` times what the validated ones did.
    Where whole groups were held out, `within` is the error to expect in a group that the model knows.
    `unit_weight` is the mean of the user's weights, if there are any.
    """
    rows, own = training.sample, own_scale(transform, training)
    transform, within = (own, None) if own else (transform, within)
    centre = transform.forward(held.predictions)
    errors = transform.forward(rows.target[held.rows]) - centre
    whole = root_mean_square(errors) ** 2
    extra, horizon = variance_of(held.doubt / transform.slope(centre)), None
    base = max(whole - float(np.minimum(extra, whole).mean()), LEAST_BASE * whole)
    if not whole:
        return CalibratedIntervals(np.zeros_like(SCORES), 0.0)
    extra_share = 1.0
    if within and within**2 < whole and extra.all():
        base, extra_share = within**2, (whole - within**2) / float(extra.mean())
        extra = extra_share * extra
    if time and held.ahead.any():
        base, horizon = _growth(errors, held, time, training.last_time())
        extra = extra + horizon.variance(held.ahead)
    by_weight, noise = None, np.full(len(errors), base)
    if unit_weight and rows.weights is not None:
        weights = rows.weights[held.rows]
        by_weight = noise_by_weight(errors / np.sqrt(base + extra), weights, unit_weight)
        noise *= by_weight.variance(weights * unit_weight)
    errors = errors / np.sqrt(noise + extra)
    inputs = spread_inputs({name: rows.inputs[name][held.rows] for name in kinds if name != time}, errors)
    # Rows of one group share their errors, and so do forecasts from neighbouring origins.
    units = held.rows if rows.groups is None or rows.times is not None else rows.groups[held.rows]
    independent, spread, floor = len(np.unique(units)), None, 0.0
    if independent >= LEAST_FOR_SPREAD:
        spread, floor = spread_model(inputs | ({} if time else {CENTRE: centre}), kinds, errors, units)
    if spread:
        errors = errors / np.maximum(spread.total({**inputs, CENTRE: centre}, len(errors)), floor) ** 2
    quantiles = _quantiles(errors, min(independent, FORECAST_WORTH) if time else independent) * improvement
    least = 0.0 if transform.function != "identity" and training.target_range()[0] >= 0 else None
    return CalibratedIntervals(quantiles, base, spread, floor, horizon, extra_share, least, by_weight, own)


def _growth(errors: np.ndarray, held: HeldOut, time: str, last: float) -> tuple[float, Horizon]:
    """The most likely of a grid of laws for the variance against the horizon."""
    unit = float(held.ahead.max())
    h, squares = held.ahead / unit, errors**2
    h, squares = h[:: len(h) // GROWTH_ROWS + 1], squares[:: len(h) // GROWTH_ROWS + 1]
    laws = [
        (size * share, size * (1 - share)) for size in 2.0 ** np.arange(-2, 13) for share in (1.0, 0.5, 0.0)
    ]
    shapes = [1 + h * (linear + square * h) for linear, square in laws]
    best = int(
        np.argmin([np.log(shape).mean() + np.log((squares / shape).mean() + 1e-300) for shape in shapes])
    )
    base = float((squares / shapes[best]).mean()) + 1e-300
    return base, Horizon(time, last, unit, base * laws[best][0], base * laws[best][1])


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
    trust = worth / (worth + EVEN_TRUST)
    return trust * empirical + (1 - trust) * student
