"""Intervals for a model that knows the variance of its own forecasts. Held-out errors correct their size and shape."""

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from regresso.assess.intervals import LEAST_FOR_SPREAD, own_scale
from regresso.assess.scores import STRETCHES, HeldOut
from regresso.assess.spread import spread_inputs, spread_model
from regresso.assess.weights import noise_by_weight
from regresso.data.training import Training
from regresso.predictors.ensemble import Predictor
from regresso.predictors.intervals import SCORES, CalibratedIntervals
from regresso.predictors.transform import TargetTransform

# Before any are seen, errors are taken to be Student's with so many degrees of freedom, and to be as large as normal
# ones of this many times the model's deviation at the quantile `MATCHED`. The future holds surprises.
FREEDOM, SIZE, MATCHED = 6, 1.1, 0.7
# With so many independent errors, their size counts as much as that belief does; with the second figure, their shape.
SIZE_WORTH, SHAPE_WORTH = 15, 150
# Errors that share their cause, such as one slump, correct the size by at most this factor.
MOST_CORRECTION = 2.5
# A calm stretch is weaker evidence than a rough one, as calm is what comes before a surprise.
CALM_TRUST = 0.5
# No quantile lies further out than so many times Student's, plus as many times the errors' size.
MOST_STRETCH = 3.0
# A miss of so many times the errors' size, to or from nothing, is a closing or an opening.
GROSS = 10.0


def knows_its_noise(predictor: Predictor, training: Training) -> bool:
    """Its variance includes the noise unless its scale has no value for some targets."""
    readable = predictor.readable_part
    return bool(readable and readable.forecast_variance and not own_scale(predictor.transform, training))


def _worth(errors: np.ndarray, times: np.ndarray) -> float:
    """The number of independent errors whose sizes would vary as much from one stretch of time to the next."""
    is_large = (np.abs(errors) > np.median(np.abs(errors)))[np.argsort(times, kind="stable")]
    shares = [stretch.mean() for stretch in np.array_split(is_large, min(STRETCHES, len(errors)))]
    return float(1 / (np.var(shares) / 0.25 / len(shares) + 1 / len(errors)))


def _size(errors: np.ndarray) -> float:
    return float(np.quantile(np.abs(errors), MATCHED)) if len(errors) else 0.0


def _quantiles(errors: np.ndarray, seen: float, worth: float) -> np.ndarray:
    """`seen` is the errors' size."""
    levels = ndtr(SCORES)
    student = stdtrit(FREEDOM, levels) / stdtrit(FREEDOM, (1 + MATCHED) / 2)
    expected = SIZE * float(ndtri((1 + MATCHED) / 2))
    if not seen:
        return expected * student
    trust, most = worth / (worth + SIZE_WORTH), np.log(MOST_CORRECTION) * (1 + worth / SHAPE_WORTH)
    correction = np.clip(np.log(seen / expected), -most, most)
    size = expected * np.exp(trust * correction * (CALM_TRUST if correction < 0 else 1.0))
    # Beyond the quantiles that so few errors can tell, the tails are Student's.
    inner = np.clip(levels, min(0.5, 2 / (worth + 1)), max(0.5, 1 - 2 / (worth + 1)))
    shape = np.quantile(errors / seen, inner) + student - np.interp(inner, levels, student)
    trust, reach = worth / (worth + SHAPE_WORTH), MOST_STRETCH * (1 + np.abs(student))
    return size * (trust * np.clip(shape, -reach, reach) + (1 - trust) * student)


def _while_open(held: HeldOut, y: np.ndarray, transform: TargetTransform) -> tuple[np.ndarray, np.ndarray]:
    """The held-out rows whose errors say something of an open series, and those errors in its deviations.

    One product that is launched or withdrawn would otherwise set the bounds of all the others.
    """
    chosen = held.doubt.nonzero()[0]
    y, predictions = y[chosen], held.predictions[chosen]
    centre = transform.forward(predictions)
    errors = np.clip(
        (transform.forward(y) - centre) * transform.slope(centre) / held.doubt[chosen], -1e6, 1e6
    )
    is_nothing = np.abs(predictions) <= 1e-3 * np.abs(y)
    is_open = ~is_nothing & (y > 0 if transform.function == "log" else transform.admits(y))
    is_open &= (y != 0) | (np.abs(errors) <= GROSS * max(_size(errors[is_open & (y != 0)]), 1.0))
    is_open |= not is_open.any()
    return chosen[is_open], errors[is_open]


def forecast_intervals(
    held: HeldOut | None,
    predictor: Predictor,
    training: Training,
    kinds: dict[str, str],
    unit_weight: float | None,
    quantile: float | None,
) -> CalibratedIntervals:
    """`kinds` lists the columns that the width may follow. The model may predict a `quantile`."""
    transform, sample, off_centre = predictor.transform, training.sample, ndtri(quantile or 0.5)
    least = None if transform.function == "identity" else 0.0
    if held is None or not held.doubt.any():
        quantiles = _quantiles(np.empty(0), 0.0, 0.0) - off_centre
        return CalibratedIntervals(quantiles, 0.0, least=least, is_relative=True)
    chosen, errors = _while_open(held, sample.target[held.rows], transform)
    rows = sample.take(held.rows[chosen])
    errors, by_weight, spread, floor = errors + off_centre, None, None, 0.0
    if unit_weight and rows.weights is not None:
        by_weight = noise_by_weight(errors, rows.weights, unit_weight)
        errors = errors / np.sqrt(by_weight.variance(rows.weights * unit_weight))
    assert rows.times is not None
    worth = _worth(errors, rows.times)
    if worth >= LEAST_FOR_SPREAD and kinds and not off_centre:
        inputs = spread_inputs({name: rows.inputs[name] for name in kinds}, errors)
        spread, floor = spread_model(inputs, kinds, errors, held.rows[chosen])
    size = 1.0
    if spread:
        # What is believed of the errors' size is of them all, and not of what the spread leaves.
        left = errors / np.maximum(spread.total(inputs, len(errors)), floor) ** 2
        size = _size(left) / (_size(errors) or 1.0) or 1.0
        errors = left / size
    quantiles = size * _quantiles(errors, _size(errors), worth) - off_centre
    return CalibratedIntervals(
        quantiles, 0.0, spread, floor, least=least, by_weight=by_weight, is_relative=True
    )
