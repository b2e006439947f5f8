"""An additive model as arithmetic on one row: the one description that every export spells out."""

from collections.abc import Mapping
from functools import reduce
from itertools import product
from operator import mul, or_

import numpy as np

from regresso import graph
from regresso.bases.tails import Tail
from regresso.data.schema import UNSEEN, ColumnSchema
from regresso.export.curve import curve_quantity
from regresso.export.quantities import quantity
from regresso.graph import (
    LITERAL_TOLERANCE,
    NEVER,
    Node,
    Quantity,
    WeightedLookup,
    clip,
    entries,
    exp,
    node,
    number,
    total,
    where,
)
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.ensemble import Predictor, Switch
from regresso.predictors.nonlinear import Nonlinear
from regresso.predictors.stacked import Stacked
from regresso.predictors.transform import KEPT_SHARE, LARGEST_EXPONENT, TargetTransform
from regresso.terms import expression
from regresso.terms.term import Factor


def recipe(predictor: Additive, schemas: Mapping[str, ColumnSchema], exposure: str | None = None) -> Node:
    """A row without its offset or its exposure has no prediction."""
    terms = [
        node("term", value, data=name)
        for name, effects in predictor.named.items()
        if (value := total(_effect(effect, schemas) for effect in effects)) is not number(0)
    ]
    offset = quantity(predictor.offset, schemas) if predictor.offset else Quantity(number(0))
    found, gap = (
        _back_transformed(predictor.transform, total([predictor.intercept, *terms, offset.value])),
        offset.gap,
    )
    if exposure:
        amount = quantity(expression.column(exposure), schemas)
        found, gap = found * amount.value, gap | amount.gap | (amount.value < 0)
    return found if gap is NEVER else where(gap, node("none", gap), found)


def recipe_of(predictor: Predictor, schemas: Mapping[str, ColumnSchema], exposure: str | None) -> Node | None:
    """None for a model that is not arithmetic, such as a forest."""
    if isinstance(predictor, Stacked | Switch):
        key = _lookup(predictor.key, schemas)
        if isinstance(predictor, Stacked):
            found, gap = _of_stack(predictor, key, schemas), NEVER
        else:
            parts = [recipe_of(part, schemas, exposure) for part in predictor.parts]
            if any(part is None for part in parts):
                return None
            found, gap = _of_parts(
                entries(key.columns, key.start, [0])[0], [_opened(part) for part in parts if part], 0
            )
        return where(gap | key.unseen, node("none", gap | key.unseen), found)
    if isinstance(predictor, Nonlinear):
        return curve_recipe(predictor, schemas)
    return recipe(predictor, schemas, exposure) if isinstance(predictor, Additive) else None


def _opened(root: Node) -> tuple[Node, Node]:
    """A recipe's value, and the condition under which it has none."""
    has_gap = root.operation == "if" and root.arguments[1].operation == "none"
    return (root.arguments[2], root.arguments[0]) if has_gap else (root, NEVER)


def _of_parts(place: Node, parts: list[tuple[Node, Node]], first: int) -> tuple[Node, Node]:
    """By halving, so that the conditions nest only a few deep."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    (low, low_gap), (high, high_gap) = (
        _of_parts(place, parts[:half], first),
        _of_parts(place, parts[half:], first + half),
    )
    is_low, is_high = place < first + half, place > first + half - 1
    return where(is_low, low, high), low_gap if low_gap is high_gap else (is_low & low_gap) | (
        is_high & high_gap
    )


def _of_stack(predictor: Stacked, key: WeightedLookup, schemas: Mapping[str, ColumnSchema]) -> Node:
    terms = []
    for at, (term, span) in enumerate(zip(predictor.terms, predictor.spans)):
        lookups = [_lookup(factor, schemas) for factor in term.factors]
        coef = predictor.coef[:, span].reshape(-1, *(factor.basis.size for factor in term.factors))
        unseen = reduce(or_, (lookup.unseen for lookup in lookups))
        value = where(unseen, _contract(predictor.means(at), [key]), _contract(coef, [key, *lookups]))
        terms.append(node("term", value, data=term.name))
    intercepts = predictor.intercepts + np.log1p(predictor.growth) / predictor.transform.unit
    return _back_transformed(predictor.transform, total([_contract(intercepts, [key]), *terms]))


def curve_recipe(predictor: Nonlinear, schemas: Mapping[str, ColumnSchema]) -> Node:
    curve = curve_quantity(predictor.with_values(), schemas)
    found = _back_transformed(predictor.transform, curve.value)
    return found if curve.gap is NEVER else where(curve.gap, node("none", curve.gap), found)


def _effect(effect: Effect, schemas: Mapping[str, ColumnSchema]) -> Node:
    factors = effect.term.factors
    value = None
    unseen = NEVER
    if len(factors) == 1 and not effect.term.has_levels:
        value = factors[0].basis.export_sum(effect.coef, *_arguments(factors[0], schemas))
    if value is None:
        lookups = [_lookup(factor, schemas) for factor in factors]
        value = _contract(effect.coef.reshape([factor.basis.size for factor in factors]), lookups)
        unseen = reduce(or_, (lookup.unseen for lookup in lookups)) if effect.mean else NEVER
    tails = (_tail(tail, quantity(effect.term.arguments[0], schemas)) for tail in effect.tails)
    return where(unseen, effect.mean, total([value, *tails]))


def _contract(coef: np.ndarray, lookups: list[WeightedLookup]) -> Node:
    """The sum of each coefficient, in an array with an axis for each factor, times its factors' weights."""
    for axis, lookup in enumerate(lookups):
        coef = np.insert(coef, coef.shape[axis], 0.0, axis).take(lookup.columns, axis)
    # With the widest factors running fastest, the entries that a row needs lie close together.
    order = sorted(range(len(lookups)), key=lambda axis: len(lookups[axis].weights))
    coef = coef.transpose(order)
    lookups = [lookups[axis] for axis in order]
    strides = [int(np.prod(coef.shape[axis + 1 :])) for axis in range(coef.ndim)]
    offsets = product(*(range(0, len(s.weights) * stride, stride) for s, stride in zip(lookups, strides)))
    values = entries(coef, total(s.start * stride for s, stride in zip(lookups, strides)), map(sum, offsets))
    for lookup in reversed(lookups):
        width = len(lookup.weights)
        values = [
            total(map(mul, values[at : at + width], lookup.weights)) for at in range(0, len(values), width)
        ]
    return values[0]


def _arguments(factor: Factor, schemas: Mapping[str, ColumnSchema]) -> list[Quantity]:
    found = [quantity(argument, schemas) for argument in factor.arguments]
    return [Quantity(x.filled(fill)) for x, fill in zip(found, factor.fills)] or found


def _lookup(factor: Factor, schemas: Mapping[str, ColumnSchema]) -> WeightedLookup:
    column = schemas.get(factor.arguments[0].name)
    if factor.basis.shape == "levels" and column and column.type.kind == "text":
        values = np.array([UNSEEN, *range(len(column.levels)), np.nan])
        return factor.basis.export_codes(node("code", data=column), values)
    return factor.basis.export_factor(*_arguments(factor, schemas))


def _tail(tail: Tail, x: Quantity) -> Node:
    beyond = clip(x.filled(tail.edge), *sorted([tail.edge, tail.limit])) - tail.edge
    step = where(node("abs", beyond) > LITERAL_TOLERANCE * abs(tail.edge), tail.step, 0) if tail.step else 0
    return beyond * tail.slope + step


def _back_transformed(transform: TargetTransform, z: Node) -> Node:
    """`TargetTransform.predict`."""
    plain, slope = z, number(1)
    if transform.function == "sqrt":
        plain = node("power", graph.most(z, 0), 2) + transform.noise
        slope = node("sqrt", plain) * 2
    elif transform.function == "log":
        slope = exp(graph.least(z * transform.unit, LARGEST_EXPONENT))
        plain = slope - transform.shift
    elif transform.function == "logit":
        plain = number(1) / (exp(graph.least(z * -1, LARGEST_EXPONENT)) + 1)
    y = plain
    if transform.correction is not None:
        y += slope * (
            transform.spline.export_sum(transform.correction, Quantity(z))
            if transform.spline
            else transform.correction[0]
        )
        if transform.function != "identity":
            kept = (plain - transform.least) * KEPT_SHARE if transform.function == "log" else number(0)
            y = graph.most(y, kept + transform.least)
    for limit, bound in [
        (transform.ceiling, graph.least),
        (transform.highest, graph.least),
        (transform.lowest, graph.most),
    ]:
        y = y if limit is None else bound(y, limit)
    return y
