"""A model's prediction interval for one row as a graph. It follows `predictors/intervals.py` step by step."""

from functools import reduce
from operator import or_
from typing import cast

import numpy as np
from msgspec.structs import replace
from scipy.special import ndtri, stdtrit

from regresso import graph
from regresso.export.quantities import quantity
from regresso.export.recipe import curve_recipe
from regresso.graph import NEVER, Node, clip, exp, node, number, total, where
from regresso.modelfile.record import ModelRecord
from regresso.objectives.families import family_named
from regresso.objectives.family import LARGEST_LOG, MARGIN, Family
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.intervals import (
    SCORES,
    CalibratedIntervals,
    FamilyIntervals,
    NoiseByWeight,
    StudentIntervals,
)
from regresso.predictors.transform import LARGEST_EXPONENT, TargetTransform
from regresso.report.what_if.predictions import Schemas, exposure_of, indicator, limited, sum_of, with_centre

# A row's leverage takes a copy of the model for each coefficient. Past this many terms or coefficients in all, the
# training rows' average stands in for it.
MOST_COPIED_TERMS, MOST_COPIED_COEFFICIENTS = 2500, 50_000
# A curve's slope along a parameter is taken over this share of that parameter's standard error.
SLOPE_STEP = 1e-4


def _square(x: Node) -> Node:
    return x * x


def _forward(transform: TargetTransform, y: Node) -> Node:
    if transform.function == "sqrt":
        return node("sqrt", graph.most(y, 0))
    if transform.function == "logit":
        y = clip(y, 1e-300, 1 - 1e-16)
        return node("log", y / (number(1) - y))
    if transform.function == "log":
        return node("log", graph.most(y + transform.shift, 1e-300)) / transform.unit
    return y


def _backward(transform: TargetTransform, z: Node) -> Node:
    if transform.function == "sqrt":
        return _square(graph.most(z, 0))
    if transform.function == "logit":
        return number(1) / (node("exp", z * -1) + 1)
    if transform.function == "log":
        return node("exp", graph.least(z * transform.unit, LARGEST_EXPONENT)) - transform.shift
    return z


def _slope(transform: TargetTransform, z: Node) -> Node:
    if transform.function == "sqrt":
        return node("sqrt", _backward(transform, z) + (transform.noise + 1e-300)) * 2
    if transform.function == "logit":
        return _backward(transform, z) * _backward(transform, z * -1) + 1e-300
    if transform.function == "log":
        return exp(clip(z * transform.unit, -LARGEST_EXPONENT, LARGEST_EXPONENT), -LARGEST_EXPONENT)
    return number(1)


def _of_effect(effect: Effect, schemas: Schemas) -> Node:
    term, parts = effect.term, []
    if effect.deviations is not None:
        parts.append(_square(sum_of((Effect(term, effect.deviations),), schemas)))
    if effect.unseen_variance:
        factors = [factor for factor in term.factors if effect.seldom_missing or not factor.basis.missing]
        gaps = [quantity(argument, schemas).gap for factor in factors for argument in factor.arguments]
        gaps += [sum_of((indicator(effect),), schemas).equals(1)] if term.has_levels else []
        parts.append(where(reduce(or_, gaps, NEVER), effect.unseen_variance, 0))
    for tail in effect.tails:
        parts.append(
            _square(sum_of((Effect(term, np.zeros(term.size), tails=(tail,)),), schemas) * tail.doubt)
        )
    for gap in effect.gaps:
        place = clip(
            (quantity(term.arguments[0], schemas).filled(gap.low) - gap.low) / (gap.high - gap.low), 0, 1
        )
        parts.append(place * (number(1) - place) * (4 * gap.variance))
    return total(parts)


def _extra_variance(additive: Additive | None, schemas: Schemas) -> Node:
    if additive is None:
        return number(0)
    holes = (sum_of((hole,), schemas) for hole in (*additive.holes, *additive.forecast_variance))
    return total([*holes, *(_of_effect(effect, schemas) for effect in additive.effects)])


def _doubt(record: ModelRecord, schemas: Schemas, rate: Node) -> Node:
    """As a variance, in the target's units."""
    transform = record.predictor.transform
    slope = _slope(transform, _forward(transform, rate))
    return _extra_variance(record.predictor.readable_part, schemas) * _square(slope)


def _noise(by_weight: NoiseByWeight | None, weight: Node | None) -> Node:
    if by_weight is None or weight is None:
        return number(by_weight.usual if by_weight else 1)
    return where(
        weight > 0, number(by_weight.falling * by_weight.unit) / weight + by_weight.fixed, by_weight.usual
    )


def _calibrated(
    own: CalibratedIntervals,
    record: ModelRecord,
    schemas: Schemas,
    rate: Node,
    weight: Node | None,
    level: float,
) -> list[Node]:
    transform, score = own.transform or record.predictor.transform, -ndtri((1 - level) / 2)
    centre = _forward(transform, rate)
    extra = _doubt(record, schemas, rate) / _square(_slope(transform, centre)) * own.extra_share
    if horizon := own.horizon:
        time = node("fill", node("input", data=schemas[horizon.column]), horizon.last)
        ahead = graph.most(time - horizon.last, 0) / horizon.unit
        extra += ahead * (ahead * horizon.square + horizon.linear)
    noise = _noise(own.by_weight, weight)
    scale = node("sqrt", noise * own.base + (extra * noise if own.is_relative else extra))
    if own.spread:
        local = with_centre(sum_of(own.spread.effects, schemas, own.spread.intercept), centre)
        scale *= _square(graph.most(local, own.floor))
    ends = np.interp([-score, score], SCORES, own.quantiles).tolist()
    bounds = [limited(transform, _backward(transform, centre + scale * end)) for end in ends]
    return bounds if own.least is None else [graph.most(bound, own.least) for bound in bounds]


def has_own_leverage(record: ModelRecord) -> bool:
    """If not, a t interval is that of a usual row."""
    covariance, additive = record.covariance, record.predictor.additive
    if not (isinstance(record.intervals, StudentIntervals) and covariance and additive):
        return True
    is_small = covariance.bread.size <= MOST_COPIED_COEFFICIENTS
    return is_small and covariance.rank * len(additive.effects) <= MOST_COPIED_TERMS


def _leverage(record: ModelRecord, schemas: Schemas) -> Node:
    covariance, additive, curve = record.covariance, record.predictor.additive, record.predictor.curve
    assert covariance
    if not has_own_leverage(record):
        return number((covariance.rank + 1) / record.statistics.rows)
    effects = additive.effects if additive else ()
    whitened, step = [], SLOPE_STEP * (covariance.sigma or 1.0)
    for direction in covariance.bread.T:
        if curve:
            plain = replace(curve, transform=TargetTransform())
            above, below = (replace(plain, values=curve.values + side * step * direction) for side in (1, -1))
            found = (curve_recipe(above, schemas) - curve_recipe(below, schemas)) / (2 * step)
        else:
            parts = np.split(direction, np.cumsum([effect.term.size for effect in effects]))
            pairs = zip(effects, parts)
            found = sum_of(
                tuple(Effect(e.term, own, term_id=e.term_id) for e, own in pairs if own.any()), schemas
            )
        whitened.append(found - float(covariance.centre @ direction))
    return total([covariance.level**2, *map(_square, whitened)])


def _student(
    own: StudentIntervals,
    record: ModelRecord,
    schemas: Schemas,
    rate: Node,
    weight: Node | None,
    level: float,
) -> list[Node]:
    additive, transform, centre = record.predictor.additive, record.predictor.transform, rate
    if transform.function != "identity" and additive:
        offset = quantity(additive.offset, schemas).value if additive.offset else 0
        centre = sum_of(additive.effects, schemas, additive.intercept) + offset
    elif transform.function != "identity":
        centre = curve_recipe(replace(record.predictor.curve, transform=TargetTransform()), schemas)
    shares = _noise(own.by_weight, weight) + _leverage(record, schemas)
    # The deviation is kept outside the root, where its square could overflow.
    extra = _extra_variance(additive, schemas) / (own.sigma or 1.0) / (own.sigma or 1.0)
    reach = node("sqrt", shares * bool(own.sigma) + extra) * (
        (own.sigma or 1.0) * stdtrit(own.dof, (1 + level) / 2)
    )
    return [_backward(transform, centre - reach), _backward(transform, centre + reach)]


def _family(
    own: FamilyIntervals, record: ModelRecord, schemas: Schemas, rate: Node, weight: Node | None, level: float
) -> list[Node]:
    family, kind = cast(Family, family_named(own.family)), own.family.partition(":")[0]
    parameter = family.parameter or 0.0
    mean = clip(rate, MARGIN, min(family.target_range.high - MARGIN, float(np.exp(LARGEST_LOG))))
    if not own.by_weight:
        weight = exposure_of(own.exposure, schemas) if own.exposure else None
    weight = number(own.usual) if weight is None else where(weight > 0, weight, own.usual)
    if kind == "binomial":
        variance = mean * (number(1) - mean)
    else:
        variance = (
            mean * (mean / parameter + 1) if kind == "negative-binomial" else node("power", mean, parameter)
        )
    unknown = _square(mean) * own.relative + _doubt(record, schemas, rate)
    dispersion = number(own.dispersion) / weight + unknown / variance
    dispersion = graph.least(dispersion + own.shared, 1) if kind == "binomial" else dispersion
    unit = number(1) if own.by_weight else weight
    law = {"binomial": "binomial", "negative-binomial": "negativeBinomial"}.get(kind, "tweedie")
    return [
        node("quantile", (1 + side * level) / 2, mean * unit, dispersion * unit, parameter, data=law) / unit
        for side in (-1, 1)
    ]


def _weight(record: ModelRecord, schemas: Schemas) -> Node | None:
    """As `Scoring.interval` has it. It is not above zero where it is unknown."""
    exposure = exposure_of(record.exposure, schemas)
    if not record.weights:
        return exposure if record.exposure else None
    given = node("input", data=schemas[record.weights])
    return (where(given > 0, number(1) / _square(given), 0) if record.known_errors else given) * exposure


def bounds_of(record: ModelRecord, schemas: Schemas, rate: Node, level: float) -> list[Node]:
    """In the target's units. There are none if the model has no intervals."""
    own, exposure = record.intervals, exposure_of(record.exposure, schemas)
    given = record, schemas, rate, _weight(record, schemas), level
    if isinstance(own, CalibratedIntervals):
        bounds = _calibrated(own, *given)
    elif isinstance(own, StudentIntervals):
        bounds = _student(own, *given)
    else:
        bounds = _family(own, *given) if own else []
    return [limited(record.predictor.transform, bound) * exposure for bound in bounds]
