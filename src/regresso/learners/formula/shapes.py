"""The shapes that a formula's terms are held to: by `s(x, shape=)`, or by the direction of a column."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from regresso.bases import Levels, Line, Spline
from regresso.bases.tails import UNBOUNDED, Tail
from regresso.errors import FormulaError
from regresso.learners.constraints.shapes import Shape
from regresso.learners.terms.model_term import ModelTerm
from regresso.predictors.additive import Effect
from regresso.terms.expression import Expression
from regresso.terms.formula import SHAPES, Product

RISING_FUNCTIONS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "tanh")


def _direction(argument: Expression) -> int:
    """1 if it only rises with its column, -1 if it only falls, and 0 if that is not known."""
    if argument.operation == "column":
        return 1
    if argument.operation in (*RISING_FUNCTIONS, "negative"):
        return _direction(argument.arguments[0]) * (-1 if argument.operation == "negative" else 1)
    if argument.operation not in ("+", "-", "*", "/") or all(part.columns() for part in argument.arguments):
        return 0
    left, right = argument.arguments
    if argument.operation in "+-":
        return (
            _direction(left)
            if left.columns()
            else _direction(right) * (-1 if argument.operation == "-" else 1)
        )
    if left.columns():
        return _direction(left) * int(np.sign(right.evaluate({})))
    return _direction(right) * int(np.sign(left.evaluate({}))) * (argument.operation == "*")


def _axis(term: ModelTerm, name: str) -> int:
    """The factor that holds the column. The others must be levels or splines, whose columns lie from 0 to 1."""
    factors = term.term.factors
    own = [at for at, factor in enumerate(factors) if any(name in x.columns() for x in factor.arguments)]
    factor, others = factors[own[0]], factors[: own[0]] + factors[own[0] + 1 :]
    is_ordered = len(own) == 1 and isinstance(factor.basis, Line | Spline) and _direction(factor.arguments[0])
    if not is_ordered or not all(isinstance(other.basis, Levels | Spline) for other in others):
        raise FormulaError(
            f"`{term.term.name}` cannot be held to a shape in `{name}`. That takes `{name}` itself, a function of it "
            f"such as `log`, `s({name})` or `te`, each alone or by levels."
        )
    return own[0]


def shapes_of(products: list[Product], terms: list[ModelTerm], directions: Mapping[str, int]) -> list[Shape]:
    shapes = []
    for piece in dict.fromkeys(piece for product in products for piece in product):
        if piece.shape:
            order, sign = SHAPES[piece.shape]
            name = piece.arguments[0].columns()[0]
            shapes.append(
                Shape({t: _axis(t, name) for p, t in zip(products, terms) if piece in p}, sign, order)
            )
    for name, sign in directions.items():
        # Terms in different functions of the column are each held to the direction.
        by_argument: dict[Expression, dict[ModelTerm, int]] = {}
        for term in terms:
            if name in term.term.columns() and term.term.arguments[0].operation != "missing":
                axis = _axis(term, name)
                by_argument.setdefault(term.term.factors[axis].arguments[0], {})[term] = axis
        shapes += [Shape(axes, sign * _direction(argument)) for argument, axes in by_argument.items()]
    return shapes


def with_tails_of(
    shapes: list[Shape], terms: list[ModelTerm], effects: tuple[Effect, ...]
) -> tuple[Effect, ...]:
    """A convex or concave curve goes on with the slope of its very end, for ever: any other tail would bend back."""
    bent, found = {term for shape in shapes if shape.order == 2 for term in shape.axes}, []
    for term, effect in zip(terms, effects):
        basis = effect.term.factors[0].basis
        if term in bent and effect.tails and isinstance(basis, Spline):
            slopes = (np.diff(effect.coef) / np.diff(basis.centres)).tolist()
            left, right = (tail.edge for tail in effect.tails)
            effect = replace(
                effect, tails=(Tail(left, -UNBOUNDED, slopes[0]), Tail(right, UNBOUNDED, slopes[-1]))
            )
        found.append(effect)
    return tuple(found)
