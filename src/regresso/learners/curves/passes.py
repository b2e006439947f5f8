"""A curve on a table's rows, as the solver sees it: each pass reduces them to the factor of the Jacobian."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.linalg.cholesky import cholesky
from regresso.linear.nonlinear.problem import Linearisation, Problem, triangular_factor
from regresso.predictors.transform import TargetTransform
from regresso.runtime.threads import map_pieces
from regresso.terms.curve_formula import CurveFormula
from regresso.terms.derivatives import BLOCK_ROWS, Differentiated, differentiated, linear_parameters
from regresso.terms.expression import Expression
from regresso.validation.scores import Spread

# From so many rows on, cross products are worth trying in place of a QR factorisation, which is slower.
PRODUCT_ROWS = 1000
# They square the condition, so they serve only if the other columns leave this share of each one's length.
LEAST_PIVOT = 1e-3
# A curve's offset may be so many times its target. Its predictions then keep nine digits.
MOST_CANCELLED = 1e7


def _added_alone(expression: Expression) -> list[str]:
    if expression.operation in ("+", "-", "negative"):
        return [name for argument in expression.arguments for name in _added_alone(argument)]
    return [expression.name] * (expression.operation == "column")


@dataclass(frozen=True)
class Curve:
    """A formula, ready to evaluate. It holds no rows, so it can be sent to where a part lies."""

    formula: CurveFormula

    @cached_property
    def transform(self) -> TargetTransform:
        return TargetTransform.named(self.formula.transform, self.formula.shift)

    @cached_property
    def movable(self) -> np.ndarray:
        return np.less(self.formula.lower, self.formula.upper)

    @cached_property
    def linear(self) -> np.ndarray:
        """Which parameters can be solved for, given the others."""
        names = self.formula.parameters
        return np.isin(names, linear_parameters(self.formula.expression, self.named(self.movable)))

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.isin(self.formula.parameters, _added_alone(self.formula.expression)) * 1.0

    def offset(self, theta: np.ndarray) -> np.ndarray:
        """The size of the parameters that are added on their own, of one `theta` or of a row for each.

        The rest of the curve may cancel them unseen by any derivative, as in `bottom + (top - bottom) * share`.
        """
        return np.abs(theta) @ self._offsets

    def most_offset(self, start: np.ndarray, rows: Rows) -> float:
        """How far a descent from there may take the `offset`, before rounding would pass for a gain."""
        sizes = np.abs(self.transform.forward(rows.target))
        return max(MOST_CANCELLED * float(np.median(sizes) or sizes.max()), 2 * float(self.offset(start)))

    def holding(self, chosen: np.ndarray, theta: np.ndarray) -> "Curve":
        lower, upper = (
            tuple(np.where(chosen, theta, ends).tolist()) for ends in (self.formula.lower, self.formula.upper)
        )
        return Curve(replace(self.formula, lower=lower, upper=upper))

    def through(self, theta: np.ndarray, rows: Rows) -> Training:
        """The rows, with targets that lie on the curve."""
        fitted = self.function(())(theta, rows.inputs)[0]
        return Training.in_memory(replace(rows, target=self.transform.backward(fitted)))

    def named(self, chosen: np.ndarray) -> tuple[str, ...]:
        return tuple(name for name, is_chosen in zip(self.formula.parameters, chosen) if is_chosen)

    def function(self, varied: tuple[str, ...] | None = None) -> Differentiated:
        """With derivatives in the `varied` parameters, which by default are all."""
        names = self.formula.parameters
        return differentiated(self.formula.expression, names, names if varied is None else varied)

    def residuals(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self.transform.forward(rows.target) - self.function(())(theta, rows.inputs)[0]


def _block(
    function: Differentiated, transform: TargetTransform, theta: np.ndarray, rows: Rows, piece: slice
) -> np.ndarray:
    """The weighted `[J, y - f]` of some rows, transposed."""
    target = transform.forward(rows.target[piece])
    *slopes, fitted = function(theta, rows.inputs, piece)
    block = np.empty((len(theta) + 1, len(target)))
    for at, values in enumerate(slopes):
        block[at] = values
    with np.errstate(all="ignore"):
        np.subtract(target, fitted, out=block[-1])
        if rows.weights is not None:
            block *= np.sqrt(rows.weights[piece])
    return block


def _stacked(*factors: np.ndarray) -> np.ndarray:
    return factors[0] if len(factors) == 1 else triangular_factor(np.concatenate(factors))


def _products(block: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.vecdot(block[:, None], block)  # For so few columns this is quicker than a matrix product.


def _factor_of_products(products: np.ndarray) -> np.ndarray | None:
    """None if it would lose digits."""
    scale = np.sqrt(products.diagonal())
    if not 1e-140 < scale.min() <= scale.max() < 1e140:
        return None
    factor = cholesky(products / np.outer(scale, scale))
    return None if factor is None or factor.diagonal().min() < LEAST_PIVOT else np.triu(factor) * scale


def target_spread(curve: Curve, training: Training) -> Spread:
    transform = curve.transform

    def of_part(rows: Rows) -> Spread:
        def of_piece(piece: slice) -> Spread:
            weights = None if rows.weights is None else rows.weights[piece]
            return Spread.of(transform.forward(rows.target[piece]), weights)

        first, *others = map_pieces(of_piece, rows.count, 4 * BLOCK_ROWS, 1)
        return sum(others, first)

    return training.reduce(of_part)


class _Passes:
    def __init__(self, curve: Curve, training: Training) -> None:
        self._training, self._function, self._transform = training, curve.function(), curve.transform
        self._offset = curve.offset
        self._tries_products = training.count >= PRODUCT_ROWS
        few = training.sample.target[:: training.sample.count // BLOCK_ROWS + 1]
        self._target_size, self._root = (
            float(np.abs(curve.transform.forward(few)).mean()),
            training.count**0.5,
        )

    def _factor(self, theta: np.ndarray) -> np.ndarray:
        training, block = self._training, partial(_block, self._function, self._transform, theta)
        width = len(theta) + 1
        if self._tries_products:
            products = training.reduce(
                lambda rows: np.sum(
                    map_pieces(lambda piece: _products(block(rows, piece)), rows.count, BLOCK_ROWS, width),
                    axis=0,
                )
            )
            if (factor := _factor_of_products(products)) is not None:
                return factor
            self._tries_products = not np.isfinite(products).all()
        if training.count <= BLOCK_ROWS and not training.is_streamed:
            return triangular_factor(block(training.sample, slice(None)).T)

        def of_part(rows: Rows) -> np.ndarray:
            return _stacked(
                *map_pieces(
                    lambda piece: triangular_factor(block(rows, piece).T), rows.count, BLOCK_ROWS, width
                )
            )

        return training.reduce(of_part, _stacked)

    def linearise(self, theta: np.ndarray) -> Linearisation | None:
        factor = self._factor(theta)
        size = max(self._target_size, float(self._offset(theta))) * self._root
        return Linearisation(theta, factor, size) if np.abs(factor).max() < 1e300 else None


def problem_of(curve: Curve, training: Training) -> Problem:
    formula = curve.formula
    return Problem(
        _Passes(curve, training).linearise, np.array(formula.lower), np.array(formula.upper), curve.linear
    )
