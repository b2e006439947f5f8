"""Quadratic stand-ins for a family's loss, and their penalised minima. One may serve for many steps."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from regresso.linalg.cholesky import invert_upper, solver_of
from regresso.linalg.conjugate_gradients import conjugate_gradients
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import SparseDesign
from regresso.linalg.factor import Factor, factorise
from regresso.linalg.moments import Moments, add_each, complements, total
from regresso.linear.glm.passes import Likelihood, column_squares
from regresso.linear.lasso.columns import take_columns
from regresso.linear.lasso.elastic_net import FEW_COLUMNS, MOST_COLUMNS, elastic_net, suits_moments
from regresso.linear.lasso.problem import MAX_ITER, feasible_slope, require_in_range
from regresso.linear.reweighting.linear import MOST_FACTORED, NEWTON_PRODUCTS

# A Hessian costs about so many passes, and one more for every so many cells of a row.
HESSIAN_PASSES, CELLS_PER_PASS = 3.0, 25.0
# A factor of order `p` costs about as much as a pass over `p**3` cells, divided by this.
FACTOR_SPEED = 100.0
# With this many rows for each column, leaving a fold out hardly moves a fit's curvature.
SHARED_FROM = 20
# A working set takes in the columns whose gradient is this share of their penalty. It may double at once, or
# gain the second number.
NEAR, LEAST_GROWTH = 0.8, 100
# Conjugate gradients leave a share of the residual within these bounds. If that takes more products than the
# second figure, a Hessian is made instead.
CONJUGATE_GOALS, PRODUCTS_BEFORE_HESSIAN = (1e-3, 0.1), 40


@dataclass(frozen=True)
class Penalty:
    """`alpha * sum(factors * (l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2))`, plus any `extra` ridge."""

    alpha: float
    l1_ratio: float
    factors: np.ndarray
    positive: bool = False
    extra: np.ndarray | float = 0.0

    @cached_property
    def l1(self) -> np.ndarray:
        return self.factors * (self.alpha * self.l1_ratio)

    @cached_property
    def ridge(self) -> np.ndarray:
        return self.factors * (self.alpha * (1 - self.l1_ratio)) + self.extra

    def value(self, coef: np.ndarray) -> float:
        return float(self.l1 @ np.abs(coef) + self.ridge @ np.square(coef) / 2)

    def l1_rise(self, coef: np.ndarray, change: np.ndarray) -> float:
        if self.is_smooth:
            return 0.0
        # Where the sign is kept, a difference of sizes would lose the digits of a small step.
        signs = np.sign(coef + change)
        return float(self.l1.dot(signs * change + (signs * coef - np.abs(coef))))

    @cached_property
    def has_ridge(self) -> bool:
        return bool(self.ridge.any())

    @cached_property
    def is_smooth(self) -> bool:
        return not (self.positive or self.l1.any())

    @cached_property
    def is_absent(self) -> bool:
        return self.is_smooth and not self.has_ridge


class Quadratic(ABC):
    """`curvature` is the rows' mean, and `cost` is about how many passes a new stand-in would take."""

    name: str
    curvature: float
    cost = 0.0

    @abstractmethod
    def step(self, z: np.ndarray, descent: np.ndarray, penalty: Penalty) -> np.ndarray:
        """From `z`, where the loss has this `descent`, to the minimum."""

    def covers(self, descent: np.ndarray, penalty: Penalty) -> bool:
        """Can its step show convergence? Not if it lacks a column that the penalty lets move."""
        return True


class CentredQuadratic(Quadratic):
    """From cross products about the weighted means, which separates the intercept from the other columns."""

    def __init__(
        self, likelihood: Likelihood, fold: int, about: Moments | Factor, columns: np.ndarray | slice
    ):
        self.columns, self._intercept = columns, likelihood.intercept
        self._weight = float(likelihood.weights[fold])
        self.curvature = about.weight / self._weight
        shift = 0.0 if likelihood.shift is None else likelihood.shift[columns]
        self.centre = ((about.shift[:-1] - shift) + about.offset[:-1]) * self._intercept
        data, size = likelihood.data, len(self.centre)
        cells = data.design.cells_per_row if isinstance(data, Dataset) else size
        self.cost = HESSIAN_PASSES + min(cells, size) / CELLS_PER_PASS
        self.cost += size**3 / (FACTOR_SPEED * data.count * (cells + 1))

    @abstractmethod
    def _change(self, coef: np.ndarray, descent: np.ndarray, penalty: Penalty) -> np.ndarray: ...

    def step(self, z: np.ndarray, descent: np.ndarray, penalty: Penalty) -> np.ndarray:
        at, step = self.columns, np.zeros(len(z))
        step[1:][at] = change = self._change(z[1:][at], descent[1:][at] - self.centre * descent[0], penalty)
        step[0] = descent[0] / self.curvature - self.centre @ change
        return step


class FactorQuadratic(CentredQuadratic):
    """Without a penalty. The factor finds the rank, and of equal steps this takes the shortest."""

    name = "newton"

    def __init__(self, likelihood: Likelihood, fold: int, factor: Factor) -> None:
        super().__init__(likelihood, fold, factor, slice(None))
        self.factor, shortest = factor, factor.minimum_norm
        self._root = shortest.expand(shortest.whiten(invert_upper(factor.R))) * self._weight**0.5

    def _change(self, coef: np.ndarray, descent: np.ndarray, penalty: Penalty) -> np.ndarray:
        return self._root @ (descent @ self._root)

    def shortest(self, z: np.ndarray) -> np.ndarray:
        """The variables with the same fitted values and the shortest coefficients."""
        factor, coef = self.factor, z[1:]
        if factor.rank == len(coef):
            return z
        on_basis = coef[factor.basis] + factor.combinations @ coef[factor.dependent]
        found = factor.minimum_norm.expand(factor.minimum_norm.whiten(on_basis[:, None]))[:, 0]
        return np.append(z[0] + self.centre @ (coef - found), found)


class GramQuadratic(CentredQuadratic):
    """Under a penalty, on all `columns` or a working set of them."""

    name = "proximal newton"

    def __init__(
        self, likelihood: Likelihood, fold: int, moments: Moments, columns: np.ndarray | slice
    ) -> None:
        super().__init__(likelihood, fold, moments, columns)
        self.gram = (moments if self._intercept else moments.about_zero()).xx / self._weight
        require_in_range(self.gram.diagonal(), np.zeros(1))
        self._factored: Penalty | None = None
        self._active_set: Any = None

    def covers(self, descent: np.ndarray, penalty: Penalty) -> bool:
        if isinstance(self.columns, slice):
            return True
        is_free = feasible_slope(descent[1:], penalty.positive) > penalty.l1
        is_free[self.columns] = False
        return not is_free.any()

    def _change(self, coef: np.ndarray, descent: np.ndarray, penalty: Penalty) -> np.ndarray:
        ridge = penalty.ridge[self.columns]
        if penalty.is_smooth or not len(coef):
            if penalty is not self._factored:
                self._factored, self._solve = penalty, solver_of(self.gram + np.diag(ridge))
            # A constant column's gradient is only rounding.
            return self._solve(descent * (self.gram.diagonal() > 0) - ridge * coef)
        if (solver := self._active_set) is None:
            from regresso.linear.lasso.gram import GramSolver

            solver = self._active_set = GramSolver(
                self.gram, descent + self.gram @ coef, 0.0, penalty.positive
            )
            solver.restart(coef)
        else:
            solver.correct(descent + self.gram.dot(coef - solver.coef))
        solver.minimise(penalty.l1[self.columns], ridge, MAX_ITER)
        return solver.coef - coef


class RowQuadratic(Quadratic):
    """For too many columns to multiply out: least squares and the lasso choose their solver for the working rows."""

    name = "reweighted least squares"

    def __init__(self, likelihood: Likelihood, fold: int, z: np.ndarray) -> None:
        self._likelihood = likelihood
        self._rows = likelihood.data.map(likelihood.reweighted(z, fold, with_target=True))
        self.curvature = self._rows.weight / float(likelihood.weights[fold])

    def step(self, z: np.ndarray, descent: np.ndarray, penalty: Penalty) -> np.ndarray:
        found = elastic_net(
            self._rows, penalty.alpha / self.curvature, penalty.l1_ratio,
            factors=None if (penalty.factors == 1).all() else penalty.factors,
            intercept=self._likelihood.intercept, positive=penalty.positive, start=z[1:],
        )  # fmt: skip
        return self._likelihood.variables(float(found.intercept[0]), found.coef[:, 0]) - z


class ConjugateQuadratic(Quadratic):
    """For a ridge on many sparse columns, whose products cost far less than their Hessian. It solves roughly."""

    name = "newton with conjugate gradients"

    def __init__(self, likelihood: Likelihood, fold: int, z: np.ndarray, earlier: Quadratic | None) -> None:
        rows = likelihood.data.map(likelihood.reweighted(z, fold))
        assert isinstance(rows, Dataset) and rows.weights is not None
        self._design, self._shift, weight = rows.design, likelihood.shift, float(likelihood.weights[fold])
        self._shares, self.curvature = rows.weights / weight, rows.weight / weight
        self._centre = self._design.rmatvec_about(self._shift, self._shares) * (
            likelihood.intercept / self.curvature
        )
        # The diagonal only preconditions, so it is kept once the weights have nearly settled.
        if isinstance(earlier, ConjugateQuadratic) and earlier._is_near:
            self._diagonal: np.ndarray = earlier._diagonal
        else:
            self._diagonal = column_squares(rows, likelihood.intercept) / weight
        self._is_near: bool = False
        self._budget = PRODUCTS_BEFORE_HESSIAN if suits_moments(rows) else NEWTON_PRODUCTS
        self.has_failed = False

    def covers(self, descent: np.ndarray, penalty: Penalty) -> bool:
        return not self.has_failed

    def step(self, z: np.ndarray, descent: np.ndarray, penalty: Penalty) -> np.ndarray:
        diagonal = self._diagonal + penalty.ridge
        scales = np.divide(1.0, np.sqrt(diagonal), out=np.zeros(len(diagonal)), where=diagonal > 0)

        def product(scaled: np.ndarray) -> np.ndarray:
            change = scales * scaled
            values = self._shares * (self._design.matvec_about(self._shift, change) - self._centre @ change)
            return scales * (self._design.rmatvec_about(self._shift, values) + penalty.ridge * change)

        right = scales * (descent[1:] - self._centre * descent[0] - penalty.ridge * z[1:])
        size = float(np.linalg.norm(right))
        # The nearer the minimum, the more a Newton step is worth solving for.
        goal = float(np.clip(size / self.curvature**0.5, *CONJUGATE_GOALS))
        run = conjugate_gradients(product, right, size, self._budget, goal=goal, keep_last=True)
        self.has_failed, self._is_near = run.residual > goal, goal < CONJUGATE_GOALS[1]
        change = scales * run.x
        return np.append(descent[0] / self.curvature - self._centre @ change, change)


class Request(NamedTuple):
    """A fold's variables, their descent, and the stand-in that it had."""

    fold: int
    z: np.ndarray
    descent: np.ndarray
    earlier: Quadratic | None = None


def _suits_products(data: Data, penalty: Penalty) -> bool:
    is_stored_sparse = (
        isinstance(data, Dataset) and isinstance(data.design, SparseDesign) and data.design.is_sparse
    )
    return is_stored_sparse and data.n_features > FEW_COLUMNS and penalty.is_smooth and not penalty.is_absent


def suits_all_columns(data: Data, penalty: Penalty) -> bool:
    """Is the Hessian of all columns the first choice?"""
    if not isinstance(data, Dataset) or data.n_features <= FEW_COLUMNS:
        return True
    if penalty.is_absent:
        return data.n_features <= MOST_FACTORED
    return suits_moments(data) and not (penalty.l1.any() or _suits_products(data, penalty))


def quadratics_at(likelihood: Likelihood, penalty: Penalty, requests: list[Request]) -> list[Quadratic]:
    """Stand-ins with the loss's own Hessian, of the kind that suits the data and the penalty."""
    data = likelihood.data
    if not suits_all_columns(data, penalty):
        return [_for_many_columns(likelihood, penalty, *request) for request in requests]
    changes = [likelihood.reweighted(request.z, request.fold) for request in requests]
    if penalty.is_absent:
        return [
            FactorQuadratic(likelihood, request.fold, factorise(data.map(change), likelihood.intercept))
            for request, change in zip(requests, changes)
        ]
    found = data.reduce(lambda part: [_moments(change(part)) for change in changes], add_each)
    return [
        GramQuadratic(likelihood, request.fold, moments, slice(None))
        for request, moments in zip(requests, found)
    ]


def can_share(likelihood: Likelihood, penalty: Penalty) -> bool:
    """Are the folds' fits so alike that the curvature at one of them serves all?"""
    data = likelihood.data
    is_tall = isinstance(data, Dataset) and data.count > SHARED_FROM * data.n_features
    return (
        likelihood.labels is not None
        and is_tall
        and suits_all_columns(data, penalty)
        and not penalty.is_absent
    )


def shared_quadratics(likelihood: Likelihood, z: np.ndarray, folds: list[int]) -> list[Quadratic]:
    """Each fold's Hessian on its own rows, but all at `z`, which takes one pass instead of one for each."""
    assert likelihood.labels is not None
    rows = likelihood.data.map(likelihood.reweighted(z, 0))
    shares = rows.fold_moments(likelihood.labels, len(likelihood.weights) - 1)
    moments = [total(shares), *complements(shares)]
    return [GramQuadratic(likelihood, fold, moments[fold], slice(None)) for fold in folds]


def _moments(part: Dataset) -> Moments:
    """A fold may have no rows in a part."""
    if part.count:
        return part.moments()
    zeros = np.zeros(part.n_features + 1)
    return Moments(0, 0.0, zeros, zeros, np.outer(zeros, zeros), part.n_features)


def _for_many_columns(
    likelihood: Likelihood,
    penalty: Penalty,
    fold: int,
    z: np.ndarray,
    descent: np.ndarray,
    earlier: Quadratic | None,
) -> Quadratic:
    data = likelihood.data
    assert isinstance(data, Dataset)
    can_iterate = earlier is None or (isinstance(earlier, ConjugateQuadratic) and not earlier.has_failed)
    if can_iterate and _suits_products(data, penalty):
        return ConjugateQuadratic(likelihood, fold, z, earlier)
    is_held = (z[1:] != 0) | (penalty.l1 == 0)
    strength = feasible_slope(descent[1:], penalty.positive) / np.where(is_held, np.inf, penalty.l1)
    near, most = np.flatnonzero(strength > NEAR), max(LEAST_GROWTH, int(is_held.sum()))
    is_held[near[np.argsort(-strength[near])[:most]]] = True
    columns = np.flatnonzero(is_held)
    if not suits_moments(data) and (len(columns) > MOST_COLUMNS or not penalty.l1.any()):
        return RowQuadratic(likelihood, fold, z)
    rows = likelihood.reweighted(z, fold)(data)
    if 2 * len(columns) > data.n_features and suits_moments(data):
        return GramQuadratic(likelihood, fold, rows.moments(), slice(None))
    taken = take_columns(data.design, columns, slice(None)).T if len(columns) else np.empty((data.n_rows, 0))
    return GramQuadratic(likelihood, fold, rows.with_design(taken).moments(), columns)
