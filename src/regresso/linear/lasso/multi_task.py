"""The elastic net of several targets that share their columns (Obozinski, Taskar and Jordan 2010).

The objective is that of `problem.py`, with the squared errors summed over the targets, and with the length of each
column's coefficients in place of `abs(coef)`. So a column is in the model for all targets, or for none.

Block coordinate descent on the cross products finds which columns those are. Where it is slow, as on correlated
columns, Newton's method on them finishes the fit. Wide data is solved on a working set of its columns.
"""

from typing import Any

import numpy as np

from regresso.errors import DataError
from regresso.linalg.dataset import Data, Dataset
from regresso.linear.centred import Centred
from regresso.linear.lasso.columns import take_columns
from regresso.linear.lasso.elastic_net import suits_moments
from regresso.linear.lasso.gram import ROUNDING
from regresso.linear.lasso.problem import MAX_ITER, Path, check_factors, require_in_range
from regresso.runtime.jit import kernel
from regresso.runtime.threads import blas_for_order

# The optimality conditions are met to this share of the penalty, or to rounding.
TOLERANCE = 1e-9
# A round has at least this many sweeps, and more where a Newton step would cost more than they do.
LEAST_SWEEPS = 10
# This share is added to the diagonal, which gives copies of a column a long but finite Newton step.
DAMPING = 1e-13
# A Newton step is halved at most this often before descent takes over again.
MOST_HALVINGS = 30
# The working set grows by at least this many columns, and by half of its size, since each growth is a pass.
LEAST_GROWTH = 50
# The cross products of a working set this large take 500 MB.
LARGEST_WORKING_SET = 8000


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


@kernel(fastmath={"reassoc", "contract"})
def _descend(gram: Any, l1: Any, ridge: Any, allowed: Any, coef: Any, gradient: Any, sweeps: int) -> int:
    """Sweep until no column's gradient is out by more than is `allowed`. Returns the sweeps that came before that.

    `coef` and `gradient` have a row for each target.
    """
    n_targets, size = coef.shape
    for sweep in range(sweeps):
        is_settled = True
        for j in range(size):
            square, length, moved = gram[j, j], 0.0, 0.0
            for target in range(n_targets):
                length += (gradient[target, j] + square * coef[target, j]) ** 2
            length = np.sqrt(length)
            share = (1 - l1[j] / length) / (square + ridge[j]) if length > l1[j] and square > 0 else 0.0
            for target in range(n_targets):
                new = share * (gradient[target, j] + square * coef[target, j])
                step = new - coef[target, j]
                if step != 0.0:
                    coef[target, j] = new
                    moved += (step * (square + ridge[j])) ** 2
                    for other in range(size):
                        gradient[target, other] -= step * gram[j, other]
            is_settled &= moved <= allowed[j] ** 2
        if is_settled:
            return sweep
    return sweeps


def _newton_step(
    gram: np.ndarray, gradient: np.ndarray, coef: np.ndarray, l1: np.ndarray, ridge: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Coefficients with a lower objective, or the same ones, and whether the step was cut short.

    No row of `coef` may be zero.
    A length has no curvature along its own direction. So the Hessian is one matrix for all targets less a term of
    rank one for each column, and Woodbury's identity solves it at a cost that does not grow with the targets.
    """
    lengths = _lengths(coef)
    directions, bends = coef / lengths[:, None], l1 / lengths
    slope = gradient - (ridge + bends)[:, None] * coef
    try:
        inverse = np.linalg.inv(gram + np.diag(ridge + bends + DAMPING * gram.diagonal()))
        coupling = np.eye(len(coef)) - bends[:, None] * inverse * (directions @ directions.T)
        radial = np.linalg.solve(coupling, bends * np.sum(directions * (inverse @ slope), axis=1))
    except np.linalg.LinAlgError:
        return coef, False
    step = inverse @ (slope + radial[:, None] * directions)
    # A penalised column that would pass through zero leaves the model there.
    inward = -np.sum(directions * step, axis=1) / lengths * (l1 > 0)
    first_exit = 1 / max(inward.max(), 1.0)
    for share in (1.0, *(first_exit * 0.5 ** np.arange(MOST_HALVINGS))):
        move = np.where((share * inward >= 1 - TOLERANCE)[:, None], -coef, share * step)
        grown = np.sum(move * (2 * coef + move), axis=1)  # Differences are taken so that they do not cancel.
        penalty = l1 @ (grown / (_lengths(coef + move) + lengths)) + ridge @ grown / 2
        if np.vdot(move, gram @ move / 2 - gradient) + penalty < 0:
            return coef + move, bool(share < 1 or inward.max() >= 1)
    return coef, False


class MultiTaskProblem:
    """One dataset with its penalty factors. `coef` has a row for each of `columns`, the working set."""

    def __init__(self, data: Data, factors: Any, intercept: bool) -> None:
        self.data, self.factors, self.intercept = data, check_factors(factors, data.n_features), intercept
        is_wide = isinstance(data, Dataset) and not suits_moments(data)
        self._rows = Centred(data, intercept) if is_wide and isinstance(data, Dataset) else None
        self.columns, self.coef = np.zeros(0, dtype=np.intp), np.zeros((0, data.n_targets))
        self._admit(np.flatnonzero(self.factors == 0) if is_wide else np.arange(data.n_features))

    def _admit(self, columns: np.ndarray) -> None:
        self.columns = np.append(self.columns, columns)
        self.coef = np.vstack([self.coef, np.zeros((len(columns), self.data.n_targets))])
        data = self.data
        if self._rows:
            if len(self.columns) > LARGEST_WORKING_SET:
                raise DataError(
                    f"A path for several targets holds at most {LARGEST_WORKING_SET:,} columns at once; "
                    "end it at a larger penalty with `eps` or `alphas`."
                )
            design = self._rows.data.design
            taken = take_columns(design, self.columns, slice(None)).T if len(self.columns) else None
            data = self._rows.data.with_design(np.empty((data.n_rows, 0)) if taken is None else taken)
        moments = data.moments() if self.intercept else data.moments().about_zero()
        self._gram, self._xy = moments.xx / moments.weight, moments.xy / moments.weight
        self._yy, self._means = moments.yy.trace() / moments.weight, moments.mean
        require_in_range(np.append(self._gram.diagonal(), self._yy), np.append(self._xy.any(axis=1), 0))

    def _gradient(self) -> np.ndarray:
        return self._xy - self._gram @ self.coef

    def _outside(self) -> np.ndarray:
        """For each column outside the working set, the least penalty that keeps it out. It is 0 for the others."""
        if not (rows := self._rows):
            return np.zeros(self.data.n_features)
        residuals = rows.targets
        if len(used := np.flatnonzero(self.coef.any(axis=1))):
            taken = take_columns(rows.data.design, self.columns[used], slice(None))
            fitted = (taken.T @ self.coef[used])[rows.rows] * rows.root[:, None]
            residuals = residuals - np.column_stack([rows.project(each) for each in fitted.T])
        strengths = _lengths(np.column_stack([rows.adjoint(each) for each in residuals.T])) / rows.weight
        strengths[self.columns] = 0.0
        return strengths * (rows.norms > 0) / np.where(self.factors > 0, self.factors, 1.0)

    def largest_alpha(self) -> float:
        """The least lasso penalty that makes every penalised coefficient zero."""
        factors = self.factors[self.columns]
        self.coef[:] = 0.0
        self._minimise(np.where(factors > 0, np.finfo(np.float64).max ** 0.5, 0.0), 0 * factors, MAX_ITER)
        inside = _lengths(self._gradient())[factors > 0] / factors[factors > 0]
        return float(max(inside.max(initial=0.0), self._outside().max()))

    def restart(self, coef: np.ndarray) -> None:
        """Continue from `coef`, which has a row for each feature."""
        if len(new := np.setdiff1d(np.flatnonzero(coef.any(axis=1)), self.columns)):
            self._admit(new)
        self.coef = coef[self.columns]

    def _minimise(self, l1: np.ndarray, ridge: np.ndarray, budget: int) -> tuple[int, bool]:
        """Fit the working set. Returns the rounds taken, and whether they were enough."""
        norms = np.sqrt(self._gram.diagonal().clip(0))
        for rounds in range(1, budget + 1):
            allowed = TOLERANCE * l1 + ROUNDING * norms * (self._yy**0.5 + norms @ _lengths(self.coef))
            sweeps = max(LEAST_SWEEPS, np.count_nonzero(self.coef.any(axis=1)) // self.data.n_targets)
            coef, gradient = self.coef.T.copy(), self._gradient().T.copy()
            taken = _descend(self._gram, l1, ridge, allowed, coef, gradient, sweeps)
            self.coef = coef.T
            if taken < sweeps:
                return rounds, True
            self._polish(l1, ridge)
        return budget, False

    def _polish(self, l1: np.ndarray, ridge: np.ndarray) -> None:
        """Newton steps until one is whole. Descent would only bring back the columns that the others send out."""
        for _ in range(MOST_HALVINGS + len(self.columns)):
            if not len(used := np.flatnonzero(_lengths(self.coef))):
                return
            gram, coef = self._gram[np.ix_(used, used)], self.coef[used]
            with blas_for_order(len(used)), np.errstate(over="ignore", invalid="ignore"):
                self.coef[used], is_short = _newton_step(
                    gram, self._xy[used] - gram @ coef, coef, l1[used], ridge[used]
                )
            if not is_short:
                return

    def _gap(self, l1: np.ndarray, ridge: np.ndarray) -> float:
        """The duality gap, at the residuals scaled down until they are feasible."""
        slope, lengths = self._gradient() - ridge[:, None] * self.coef, _lengths(self.coef)
        share = 1 / (_lengths(slope)[l1 > 0] / l1[l1 > 0]).max(initial=1.0)
        squares = self._yy - np.vdot(self._xy + slope, self.coef)
        return abs(float(squares * (1 - share) ** 2 / 2 + l1 @ lengths - share * np.vdot(slope, self.coef)))

    def _solve(self, alpha: float, l1_ratio: float, max_iter: int) -> tuple[float, int, bool]:
        """Fit at one penalty. Returns the duality gap, the rounds taken, and whether they were enough."""
        rounds = 0
        while True:
            penalties = alpha * self.factors[self.columns]
            l1, ridge = penalties * l1_ratio, penalties * (1 - l1_ratio)
            taken, converged = self._minimise(l1, ridge, max_iter - rounds)
            rounds += taken
            if not converged or (strengths := self._outside()).max() <= alpha * l1_ratio * (1 + TOLERANCE):
                return self._gap(l1, ridge), rounds, converged
            count = min(max(LEAST_GROWTH, len(self.columns) // 2), int(np.count_nonzero(strengths)))
            self._admit(np.argpartition(-strengths, count - 1)[:count])

    def path(self, alphas: np.ndarray, l1_ratio: float, max_iter: int) -> list[Path]:
        """For each target, its fits at `alphas`, which descend. Gaps and rounds are those of the joint fit."""
        coefs, outcomes = [], []
        for alpha in alphas.tolist():
            outcomes.append(self._solve(alpha, l1_ratio, max_iter))
            coefs.append(self.coef.copy())
        size = len(self.columns)
        values = np.stack([np.pad(coef, ((0, size - len(coef)), (0, 0))).T for coef in coefs], axis=2)
        intercepts = self._means[size:, None] - self._means[:size] @ values
        gaps, rounds, converged = map(np.array, zip(*outcomes))
        return [
            Path(alphas, self.data.n_features, self.columns, own, constants, gaps, rounds, converged)
            for own, constants in zip(values, intercepts)
        ]
