"""Stochastic gradient descent as the textbook has it: from zero, on the columns as they are, at the rate given.

Nothing is scaled, cut short or undone, since the way to the minimum is what such a user has asked for.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.errors import RegressoError
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import SparseDesign
from regresso.linear.solution import Evidence, Solution
from regresso.objectives import (
    L1,
    L2,
    Absolute,
    ElasticNet,
    EpsilonInsensitive,
    Huber,
    Loss,
    Penalty,
    Squared,
    SquaredEpsilonInsensitive,
)
from regresso.runtime.threads import pieces

# These four are scikit-learn's, so that the same settings take the same steps. A slope is clipped to the first.
STEEPEST = 1e12
# Every row moves the intercept and few move a sparse column, so there the intercept takes this share of the rate.
SPARSE_INTERCEPT_SHARE = 0.01
# An adaptive rate is divided by this whenever progress stops, until it is no more than the least.
ADAPTIVE_CUT, LEAST_ADAPTIVE_RATE = 5, 1e-6
# The steps have diverged if their loss is this many times that of the point that they started from.
DIVERGED = 1e4
DIVERGENCE = "the steps diverged"
DIVERGED_ADVICE = (
    "The steps diverged: standardise the columns, lower `eta0`, "
    "or leave out `learning_rate`, `eta0` and `power_t` for steps that suit the data."
)


@dataclass(frozen=True)
class Steps:
    """After `seen` rows the rate is `rate / (1 + decay * seen) ** power`. It multiplies a batch's mean gradient.

    From step number `average`, unless that is 0, the answer is the mean of the points since. `seed` shuffles the rows.
    """

    rate: float
    decay: float
    power: float
    adaptive: bool
    intercept: bool
    batch_size: int
    average: int
    seed: int | None


@dataclass(frozen=True)
class Iterate:
    """`x` is the coefficients and then the intercept, and `total` the sum of the last so many `averaged`.

    `first_loss` is the greatest mean loss that any rows have had before a pass over them could diverge.
    """

    x: np.ndarray
    total: np.ndarray
    averaged: int = 0
    seen: int = 0
    first_loss: float = 0.0

    @classmethod
    def at(cls, start: Solution | None, n_features: int) -> "Iterate":
        x = np.zeros(n_features + 1) if start is None else np.append(start.coef, start.intercept)
        return cls(x, np.zeros(n_features + 1))

    def solution(self, evidence: Evidence) -> Solution:
        x = self.total / self.averaged if self.averaged else self.x.copy()
        return Solution(x[:-1, None], x[-1:], evidence)


def _slope_shape(loss: Any) -> tuple[float, float, float] | None:
    """The margin within which a loss is flat, its curvature beyond, and its steepest slope, if those describe it."""
    if type(loss) is Squared:
        return 0.0, 1.0, STEEPEST
    if type(loss) is Huber:
        return 0.0, 1.0, float(loss.delta)
    if type(loss) in (EpsilonInsensitive, Absolute):
        return float(loss.epsilon), float(np.finfo(np.float64).max), 1.0
    return (float(loss.epsilon), 2.0, STEEPEST) if type(loss) is SquaredEpsilonInsensitive else None


class _Epochs:
    """Passes over some rows. They change a copy of the iterate, so that a failure leaves the model as it was."""

    def __init__(self, data: Dataset, loss: Loss, penalty: Penalty, steps: Steps, start: Iterate) -> None:
        data.require_finite()
        self.loss, self.penalty, self.steps = loss, penalty, steps
        self.is_sparse = isinstance(data.design, SparseDesign)
        if isinstance(data.design, SparseDesign):
            self.X = data.design.matrix.astype(np.float64, copy=False)
        else:
            self.X = np.ascontiguousarray(data.design.block(slice(0, data.n_rows)))
        self.y = data.targets[:, 0].astype(np.float64)
        self.weights = np.ones(data.n_rows) if data.weights is None else data.weights.copy()
        self.is_weighted = data.weights is not None
        self.intercept_share = steps.intercept * (SPARSE_INTERCEPT_SHARE if self.is_sparse else 1.0)
        self.x, self.total, self.paid = start.x.copy(), start.total.copy(), np.zeros(len(start.x))
        self.averaged, self.seen = start.averaged, start.seen

    def residuals(self, rows: Any) -> np.ndarray:
        return self.y[rows] - (self.X[rows] @ self.x[:-1] + self.x[-1])

    def mean_loss(self, residuals: np.ndarray, rows: Any) -> float:
        if not self.is_weighted:
            return float(self.loss.value(residuals).sum() / len(residuals))
        weights = self.weights[rows]
        return float(weights @ self.loss.value(residuals) / weights.sum())

    def run(self, order: np.ndarray, rate: float) -> float:
        """One epoch. Returns the mean loss of its rows, each just before its step."""
        steps, shape, residuals = self.steps, _slope_shape(self.loss), np.empty(len(order))
        rates = rate / (1 + steps.decay * np.arange(self.seen, self.seen + len(order))) ** steps.power
        skipped = min(max(steps.average - 1 - self.seen, 0), len(order)) if steps.average else len(order)
        if shape and steps.batch_size == 1 and type(self.penalty) in (ElasticNet, L1, L2):
            self._by_rows(order, rates, shape, skipped, residuals)
        else:
            self._by_batches(order, rates, skipped, residuals)
        self.seen += len(order)
        self.averaged += len(order) - skipped
        if not np.isfinite(self.x).all():
            raise RegressoError(f"The coefficients overflowed. {DIVERGED_ADVICE}")
        return self.mean_loss(residuals, order)

    def _by_rows(
        self, order: np.ndarray, rates: np.ndarray, shape: Any, skipped: int, residuals: np.ndarray
    ) -> None:
        from regresso.linear.sgd.plain_kernels import row_steps

        X, penalty, none = self.X, self.penalty, np.zeros(0, dtype=np.int32)
        assert isinstance(penalty, ElasticNet)
        matrix = (X.data, X.indices, X.indptr) if self.is_sparse else (X.reshape(-1), none, none)
        objective = *shape, float(penalty.l1), float(penalty.l2), float(self.intercept_share)
        row_steps(
            matrix,
            self.y,
            self.weights,
            order,
            rates,
            objective,
            (self.x, self.total, self.paid),
            skipped,
            residuals,
        )

    def _by_batches(self, order: np.ndarray, rates: np.ndarray, skipped: int, residuals: np.ndarray) -> None:
        """The same for batches, and for any loss or penalty. A penalty with kinks takes a proximal step."""
        x, penalty = self.x, self.penalty
        for batch in pieces(slice(0, len(order)), self.steps.batch_size):
            rows, rate = order[batch], rates[batch.start]
            residuals[batch] = self.residuals(rows)
            moves = (
                self.loss.slope(residuals[batch]).clip(-STEEPEST, STEEPEST)
                * self.weights[rows]
                * rate
                / len(rows)
            )
            coef = x[:-1] + moves @ self.X[rows]
            if penalty.smooth:
                x[:-1] = coef - rate * penalty.gradient(x[:-1])
            else:
                x[:-1] = penalty.prox(coef, penalty.shared_steps(np.full(len(coef), rate)))
            x[-1] += moves.sum() * self.intercept_share
            self.total += x * max(batch.stop - max(batch.start, skipped), 0)


def plain_descent(
    data: Dataset,
    loss: Loss,
    penalty: Penalty,
    steps: Steps,
    start: Iterate,
    *,
    max_epochs: int = 1,
    tol: float | None = None,
    patience: int = 1,
    held_out: np.ndarray | None = None,
    report: Callable[[int, float], None] | None = None,
) -> tuple[Solution, Iterate]:
    """Epochs until `patience` in a row lower the objective, or raise R² on the `held_out` rows, by less than `tol`."""
    from regresso.linear.sgd.plain_kernels import shuffle

    epochs = _Epochs(data, loss, penalty, steps, start)
    order, trains = np.arange(data.n_rows), np.ones(data.n_rows, dtype=bool)
    if held_out is not None:
        trains[held_out] = False
        y, weights = epochs.y[held_out], epochs.weights[held_out]
        spread = weights @ (y - np.average(y, weights=weights)) ** 2 or 1.0
    rate, least, idle, reason = steps.rate, math.inf, 0, None
    with np.errstate(over="ignore", invalid="ignore"):
        # A later chunk may meet a point that has diverged already, so it is measured at zero.
        first = epochs.residuals(slice(None)) if not start.seen and start.x.any() else epochs.y
        first_loss = max(start.first_loss, epochs.mean_loss(first, slice(None)))
        before = penalty.value(epochs.x[:-1])
        for epoch in range(1, max_epochs + 1):
            if steps.seed is not None:
                shuffle(order, steps.seed)
            mean_loss = epochs.run(order if held_out is None else order[trains[order]], rate)
            after = penalty.value(epochs.x[:-1])
            error, before = mean_loss + (before + after) / 2, after
            if report:
                report(epoch, error)
            if held_out is not None:
                error = weights @ epochs.residuals(held_out) ** 2 / spread
            idle = idle + 1 if tol is not None and error > least - tol else 0
            least = min(least, error)
            if idle >= patience and steps.adaptive and rate > LEAST_ADAPTIVE_RATE:
                rate, idle = rate / ADAPTIVE_CUT, 0
            elif idle >= patience:
                reason = f"the {'objective' if held_out is None else 'validation loss'} stopped falling"
                break
    diverged = not mean_loss <= DIVERGED * first_loss and first_loss > 0
    evidence = Evidence(
        "sgd", DIVERGENCE if diverged else reason or "it ran all its epochs",
        iterations=epoch, converged=not diverged and (bool(reason) or tol is None),
    )  # fmt: skip
    end = Iterate(epochs.x, epochs.total, epochs.averaged, epochs.seen, first_loss)
    return end.solution(evidence), end
