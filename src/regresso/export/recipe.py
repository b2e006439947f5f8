"""An additive model as arithmetic on one row: the one description that every export spells out."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import mul, or_

import numpy as np

from regresso.bases import Fourier, Levels, Line, Polynomial, Radial, Spline
from regresso.data.schema import UNSEEN, ColumnSchema
from regresso.export import graph
from regresso.export.graph import NEVER, Node, clip, entries, exp, modulo, node, number, rank, total, where
from regresso.export.quantities import Quantity, quantity
from regresso.predictors.additive import Additive, Effect, Tail
from regresso.predictors.transform import TargetTransform
from regresso.terms.term import Factor

# Workbooks keep 16 digits, and SQLite may read a literal one bit off.
SLACK = 2e-15


@dataclass
class Side:
    """One factor of a term. A row weighs the coefficients at `start`, `start + 1` ... with `weights`.

    `columns` says which of the basis's columns stands at each of those places, -1 meaning none.
    """

    weights: list[Node]
    columns: np.ndarray
    start: Node = number(0)  # noqa: RUF009 (nodes are immutable)
    unseen: Node = NEVER


def recipe(predictor: Additive, known: Mapping[str, ColumnSchema]) -> Node:
    terms = [
        node("term", value, data=name)
        for name, effects in predictor.named.items()
        if (value := total(_effect(effect, known) for effect in effects)) is not number(0)
    ]
    return _back_transformed(predictor.transform, total([predictor.intercept, *terms]))


def _effect(effect: Effect, known: Mapping[str, ColumnSchema]) -> Node:
    factors, unseen = effect.term.factors, NEVER
    if len(factors) == 1 and isinstance(factors[0].basis, Spline):
        value = _curve(factors[0].basis, effect.coef, _arguments(factors[0], known)[0])
    else:
        sides = [_side(factor, known) for factor in factors]
        value = _contract(effect.coef.reshape([factor.basis.size for factor in factors]), sides)
        unseen = reduce(or_, (side.unseen for side in sides)) if effect.mean else NEVER
    tails = (_tail(tail, quantity(effect.term.arguments[0], known)) for tail in effect.tails)
    return where(unseen, effect.mean, total([value, *tails]))


def _contract(coef: np.ndarray, sides: list[Side]) -> Node:
    for axis, side in enumerate(sides):
        coef = np.insert(coef, coef.shape[axis], 0.0, axis).take(side.columns, axis)
    # With the widest sides running fastest, the entries that a row needs lie close together.
    order = sorted(range(len(sides)), key=lambda axis: len(sides[axis].weights))
    coef, sides = coef.transpose(order), [sides[axis] for axis in order]
    strides = [int(np.prod(coef.shape[axis + 1 :])) for axis in range(coef.ndim)]
    offsets = product(*(range(0, len(s.weights) * stride, stride) for s, stride in zip(sides, strides)))
    values = entries(coef, total(s.start * stride for s, stride in zip(sides, strides)), map(sum, offsets))
    for side in reversed(sides):
        width = len(side.weights)
        values = [
            total(map(mul, values[at : at + width], side.weights)) for at in range(0, len(values), width)
        ]
    return values[0]


def _arguments(factor: Factor, known: Mapping[str, ColumnSchema]) -> list[Quantity]:
    found = [quantity(argument, known) for argument in factor.arguments]
    return [Quantity(x.filled(fill)) for x, fill in zip(found, factor.fills)] or found


def _side(factor: Factor, known: Mapping[str, ColumnSchema]) -> Side:
    basis, column = factor.basis, known.get(factor.arguments[0].name)
    if isinstance(basis, Levels) and column and column.type.kind == "text":
        values = np.array([UNSEEN, *range(len(column.levels)), np.nan])
        return _levels(basis, node("code", data=column), basis.positions(values))
    arguments = _arguments(factor, known)
    if isinstance(basis, Levels):
        x, values = arguments[0], basis.values
        nearest = rank(x.value, (values[1:] + values[:-1]) / 2)
        differs = node("abs", x.value - entries(values, nearest, [0])[0]) > node("abs", x.value) * SLACK
        code = where(x.gap, len(values) + 1, where(differs, 0, nearest + 1))
        return _levels(basis, code, np.append(-1, basis.positions(np.append(values, np.nan))))
    if isinstance(basis, Spline):
        return _spline(basis, arguments[0])
    return Side(_dense(basis, [x.value for x in arguments]), np.arange(basis.size))


def _levels(basis: Levels, code: Node, positions: np.ndarray) -> Side:
    strange = (positions < 0).nonzero()[0].tolist()
    unseen = (
        reduce(or_, map(code.equals, strange))
        if len(strange) <= 2
        else entries(positions < 0, code, [0])[0].equals(1)
    )
    return Side([number(1)], np.maximum(positions - basis.reference, -1), code, unseen)


def _locate(spline: Spline, x: Node) -> tuple[Node, Node]:
    """The interval between knots, and the position within it from 0 to 1."""
    knots = spline.knots
    if spline.cyclic:
        x = modulo(x - knots[0], knots[-1] - knots[0]) + knots[0]
    x = clip(x, knots[0], knots[-1])
    interval = rank(x, knots[1:-1])
    low, high = entries(knots, interval, [0, 1])
    return interval, (x - low) / (high - low)


def _horner(coefficients: list[Node], t: Node) -> Node:
    return reduce(lambda rest, coefficient: coefficient + t * rest, reversed(coefficients))


def _curve(spline: Spline, coef: np.ndarray, x: Quantity) -> Node:
    """A spline on its own is a polynomial in each interval."""
    interval, t = _locate(spline, x.value)
    places = (np.arange(len(spline.pieces))[:, None] + np.arange(spline.width)) % spline.functions
    powers = np.einsum("if,ifp->ip", coef[places], spline.pieces)
    value = _horner(entries(powers, interval * spline.width, range(spline.width)), t)
    return where(x.gap, coef[-1] * spline.missing, value)


def _spline(spline: Spline, x: Quantity) -> Side:
    (interval, t), width = _locate(spline, x.value), spline.width
    if spline.degree == 1:
        weights = [number(1) - t, t]
    else:
        pieces = entries(spline.pieces, interval * width**2, range(width**2))
        weights = [_horner(pieces[at : at + width], t) for at in range(0, width**2, width)]
    columns = np.arange(len(spline.knots) - 1 + spline.degree) % spline.functions
    # The weights sum to 1, so a missing value can be sent to a stretch of equal coefficients.
    absent = np.full(width, spline.functions if spline.missing else -1)
    return Side(weights, np.append(columns, absent), where(x.gap, len(columns), interval))


def _dense(basis: Line | Polynomial | Fourier | Radial, arguments: list[Node]) -> list[Node]:
    x = arguments[0]
    if isinstance(basis, Line):
        return [((clip(x, *basis.limits) if basis.limits else x) - basis.centre) / basis.scale]
    if isinstance(basis, Fourier):
        angle = modulo(x, basis.period) * (2 * np.pi / basis.period)
        return [node(wave, angle * k) for k in range(1, basis.order + 1) for wave in ("sin", "cos")]
    if isinstance(basis, Radial):
        distances = (
            [(x - at) / width for x, at, width in zip(arguments, centre, basis.widths)]
            for centre in basis.centres
        )
        return [exp(total(node("power", d, 2) for d in apart) * -0.5, -200) for apart in distances]
    ladders = []
    for x, recurrence in zip(arguments, basis.recurrence):
        ladder = [number(0), number(1)]
        for a, b, c in recurrence:
            ladder.append(((x - a) * ladder[-1] - ladder[-2] * b) * c)
        ladders.append(ladder[1:])
    return [reduce(mul, (ladders[i][k] for i, k in powers.items())) for powers in basis.monomials]


def _tail(tail: Tail, x: Quantity) -> Node:
    beyond = clip(x.filled(tail.edge), *sorted([tail.edge, tail.limit])) - tail.edge
    step = where(node("abs", beyond) > SLACK * abs(tail.edge), tail.step, 0) if tail.step else 0
    return beyond * tail.slope + step


def _back_transformed(transform: TargetTransform, z: Node) -> Node:
    """`TargetTransform.predict`."""
    plain, slope = z, number(1)
    if transform.function == "sqrt":
        plain = node("power", graph.most(z, 0), 2) + transform.noise
        slope = node("sqrt", plain) * 2
    elif transform.function == "log":
        slope = exp(graph.least(z * transform.unit, 700))
        plain = slope - transform.shift
    y = plain
    if transform.correction is not None:
        y += slope * (
            _curve(transform.spline, transform.correction, Quantity(z))
            if transform.spline
            else transform.correction[0]
        )
        if transform.function != "identity":
            y = graph.most(y, plain * 0.01 if transform.function == "log" else 0)
    return y if transform.ceiling is None else graph.least(y, transform.ceiling)
