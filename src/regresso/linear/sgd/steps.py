"""One mini-batch step of a linear model, in a metric that takes out the columns' units and offsets."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import Block, RowIndex
from regresso.linear.sgd.column_moments import ColumnMoments
from regresso.objectives import L1, ElasticNet, Loss, Penalty
from regresso.runtime.threads import map_pieces

# Threads fetch batches of this many cells in all, 8 MB, ahead of the steps.
READ_AHEAD_CELLS = 1_000_000
# Correlations are inverted with this much added to their diagonal, which keeps collinear columns invertible.
WHITENING_RIDGE = 1e-10
# The loss's typical curvature only sets a scale, so about this many rows are enough for it.
CURVATURE_ROWS = 512


class Batch(NamedTuple):
    rows: np.ndarray
    block: Block


class Stepper:
    """Works on `x = [level, *coef]`, where `level` is the prediction at the columns' centre."""

    def __init__(
        self, data: Dataset, moments: ColumnMoments, loss: Loss, penalty: Penalty, intercept: bool
    ) -> None:
        self.data, self.moments, self.loss, self.penalty = data, moments, loss, penalty
        self._shift = moments.shift if moments.shift.any() else None
        self._variances, self._stiffness = moments.variances, penalty.stiffness(data.n_features)
        self._moves = np.append(intercept, self._variances > 0)
        self.mean_weight = 1.0 if data.weights is None else float(data.weights.sum()) / data.count
        self.is_whitened = moments.cross.ndim == 2 and penalty.smooth
        self._curvature = 0.0
        self._held: np.ndarray | None = None

    def rescale(self, curvature: float) -> None:
        """Set the metric for a loss with this typical curvature."""
        if curvature == self._curvature:
            return
        self._curvature, diagonal = curvature, curvature * self._variances + self._stiffness
        steps = 1 / np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
        self._steps: Any = steps if self.penalty.smooth else self.penalty.shared_steps(steps)
        if self.is_whitened:
            self._whiten(True)

    def _whiten(self, columns: Any) -> None:
        roots = np.sqrt(self._steps)
        scale = roots * (self._moves[1:] & columns)
        unit = self.moments.cross * np.outer(scale, scale * (self._curvature / self.moments.weight))
        np.fill_diagonal(unit, 1 + WHITENING_RIDGE)
        self._inverse = np.linalg.inv(unit) * np.outer(roots, roots)

    @property
    def can_hold_signs(self) -> bool:
        return (
            type(self.penalty) in (L1, ElasticNet)
            and not self.penalty.smooth
            and self.moments.cross.ndim == 2
        )

    def hold_signs(self, point: "Evaluation | None") -> bool:
        """A lasso is smooth in the coefficients that will keep their signs, so those can be whitened."""
        self._held = None
        if point and self.can_hold_signs:
            held = point.x[1:] * self._move(point.x, point.gradient, 1.0)[0][1:] > 0
            if held.any():
                self._hold(held)
        return self._held is not None

    def _hold(self, held: np.ndarray) -> None:
        self._whiten(held)
        self._held = held

    def read(self, batches: list[np.ndarray]) -> Iterator[Batch]:
        """Steps are serial, but fetching scattered rows is most of their cost, and threads share that."""
        design = self.data.design
        cells = len(batches[0]) * design.cells_per_row
        count = max(2, int(READ_AHEAD_CELLS / cells))
        for first in range(0, len(batches), count):
            group = batches[first : first + count]
            blocks = map_pieces(partial(self._read, group), len(group), 1, cells)
            yield from map(Batch, group, blocks)

    def _read(self, group: list[np.ndarray], at: slice) -> Block:
        return self.data.design.block(group[at.start], self._shift)

    def _fitted(self, block: Any, x: np.ndarray) -> np.ndarray:
        return block @ x[1:] + (x[0] - self.moments.offset @ x[1:])

    def _gradient(self, block: Any, slopes: np.ndarray) -> np.ndarray:
        gradient = np.empty(len(self._moves))
        gradient[0] = total = -slopes.sum()
        gradient[1:] = -total * self.moments.offset - slopes @ block
        return gradient * self._moves

    def _weighted(self, values: np.ndarray, rows: RowIndex) -> np.ndarray:
        if self.data.weights is None and self.mean_weight == 1:
            return values
        return values * ((1.0 if self.data.weights is None else self.data.weights[rows]) / self.mean_weight)

    def evaluate(self, x: np.ndarray) -> "Evaluation":
        """The objective and its gradient at `x`, from one threaded pass over all rows."""
        data, residuals = self.data, np.zeros(self.data.n_rows)

        def sums(blocks: Iterator[RowIndex]) -> np.ndarray:
            total = np.zeros(len(x) + 1)
            with np.errstate(all="ignore"):
                for rows in blocks:
                    block = data.design.block(rows, self._shift)
                    residuals[rows] = r = data.targets[rows, 0] - self._fitted(block, x)
                    total[0] += self._weighted(self.loss.value(r), rows).sum()
                    total[1:] += self._gradient(block, self._weighted(self.loss.slope(r), rows))
            return total

        # Long blocks, as each costs many calls that hold the GIL.
        size = max(4 * data.design.block_rows, data.n_rows // 8 * data.design.is_sparse)
        total = np.sum(data.map_blocks(sums, size), axis=0) / data.count
        return Evaluation(
            x, float(total[0]), float(total[0]) + self.penalty.value(x[1:]), total[1:], residuals
        )

    def _move(self, x: np.ndarray, gradient: np.ndarray, rate: float) -> tuple[np.ndarray, float]:
        """Where a step of `rate` leads, and the square of its length in the metric."""
        new, coef, slope = np.empty_like(x), x[1:], gradient[1:]
        new[0] = x[0] - rate * gradient[0] / self._curvature
        if self.penalty.smooth:
            slope = slope + self.penalty.gradient(coef)
            direction = self._inverse @ slope if self.is_whitened else self._steps * slope
            new[1:], square = coef - rate * direction, rate**2 * (direction @ slope)
        else:
            new[1:] = self.penalty.prox(coef - rate * self._steps * slope, rate * self._steps)
            squares = (new[1:] - coef) ** 2 / self._steps
            if self._held is not None:
                assert isinstance(self.penalty, ElasticNet)
                held, slope = self._held, slope + self.penalty.l1 * np.sign(coef) + self.penalty.l2 * coef
                direction = rate * (self._inverse @ slope)
                new[1:][held], squares[held] = (coef - direction)[held], (rate * direction * slope)[held]
            square = squares.sum()
        return new, float(square + self._curvature * (new[0] - x[0]) ** 2)

    def predicted_decrease(self, point: "Evaluation") -> float:
        """About how far the objective is above its minimum, if the metric is near the Hessian."""
        return self._move(point.x, point.gradient, 1.0)[1] / 2

    def full_step(self, point: "Evaluation", curvature: float) -> np.ndarray:
        """One step with all rows as its batch, for a loss with this curvature."""
        self.rescale(curvature)
        if not self.hold_signs(point) and self.can_hold_signs:  # No signs are known yet, so find them.
            self._hold(self._moves[1:])
        return self._move(point.x, point.gradient, 1.0)[0]

    def curvature_between(self, one: "Evaluation", other: "Evaluation") -> float:
        """The loss's mean curvature on the way."""
        move = other.x - one.x
        square = move[0] ** 2 + move[1:] @ self.moments.cross @ move[1:] / self.moments.weight
        return float(move @ (other.gradient - one.gradient) / square) if square > 0 else 0.0

    def typical_curvature(self, x: np.ndarray) -> float:
        """The loss's typical curvature, from some of the rows."""
        rows = np.arange(self.data.n_rows)[self.data.used_rows()][:: self.data.count // CURVATURE_ROWS + 1]
        block = self.data.design.block(rows, self._shift)
        return self.loss.typical_curvature(self.data.targets[rows, 0] - self._fitted(block, x))

    def step(self, x: np.ndarray, batch: Batch, rate: float, anchor: "Evaluation | None") -> np.ndarray:
        """An `anchor` cancels the batch's noise (SVRG; Johnson and Zhang 2013).

        The step is cut to where the batch's own objective would turn up, so no rate can diverge.
        """
        rows, block = batch
        slopes = self.loss.slope(self.data.targets[rows, 0] - self._fitted(block, x))
        if anchor is not None:
            slopes = slopes - self.loss.slope(anchor.residuals[rows])
        gradient = self._gradient(block, self._weighted(slopes, rows) / len(rows))
        if anchor is not None:
            gradient += anchor.gradient
        for _ in range(3):
            new, square = self._move(x, gradient, rate)
            move = new - x
            change = self._fitted(block, move)
            rise = self._curvature * (self._weighted(change, rows) @ change) / len(rows)
            if self.penalty.smooth:
                rise += (self.penalty.gradient(new[1:]) - self.penalty.gradient(x[1:])) @ move[1:]
            if not rate * rise > square > 0:
                break
            if self.penalty.smooth:
                return x + move * (square / (rate * rise))
            rate = 0.8 * square / rise
        return new


@dataclass(frozen=True)
class Evaluation:
    """At `x`: the mean loss, the whole objective, the mean loss's gradient, and every row's residual."""

    x: np.ndarray
    loss: float
    objective: float
    gradient: np.ndarray
    residuals: np.ndarray
