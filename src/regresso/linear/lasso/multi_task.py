"""The elastic net of several targets that share their columns (Obozinski, Taskar and Jordan 2010).

The objective is that of `problem.py`, with the squared errors summed over the targets, and with the length of each
column's coefficients in place of `abs(coef)`. So a column is in the model for all targets, or for none.

Block coordinate descent with momentum finds which columns those are. Where it is slow, as on correlated columns,
Newton's method on them finishes the fit. Wide data is solved on a working set of its columns.
"""

from typing import Any

import numpy as np

from regresso.errors import DataError
from regresso.linalg.dataset import Data, Dataset
from regresso.linear.lasso.elastic_net import suits_moments
from regresso.linear.lasso.held import HeldColumns
from regresso.linear.lasso.problem import MAX_ITER, Path, check_factors, require_in_range
from regresso.linear.lasso.subproblem import allowed_breach, gradient_bounds
from regresso.runtime.jit import kernel
from regresso.runtime.threads import blas_for_order, serial_blas

# A round has at least this many sweeps. It goes on while they promise to end sooner than Newton's steps would.
LEAST_SWEEPS = 10
# Those steps on `m` columns take about as long as a sweep over this many times `m**3` cells.
NEWTON_CELLS = 3
# This share is added to the diagonal, which gives copies of a column a long but finite Newton step.
DAMPING = 1e-13
# A Newton step is halved at most this often before descent takes over again.
MOST_HALVINGS = 30
# A column whose step ends within this share of its length from zero has left the model.
ARRIVAL = 1e-9
# The working set takes columns whose gradient is this share of their penalty. It may double, or gain so many.
NEAR, LEAST_GROWTH = 0.9, 50
# Of those, a round sweeps the ones whose gradient is this share of it.
SWEPT = 0.98
# The cross products of a working set this large take 500 MB.
LARGEST_WORKING_SET = 8000


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


@kernel(fastmath={"reassoc", "contract"})
def _descend(table: Any, by_rows: bool, terms: Any, coef: Any, state: Any, budget: int) -> bool:
    """Sweep until every column's gradient is within its bound, and say if that came about.

    `state` has a row for each target: its residuals if `by_rows`, or else its gradients. A unit of a coefficient
    takes that column's row of `table` from it, which is the column itself or its cross products.
    """
    squares, l1, ridge, bound = terms
    size, n_targets = coef.shape
    last_coef, last_state, free = coef.copy(), state.copy(), np.empty(n_targets)
    age, first, least = 0, 0.0, np.inf
    for sweep in range(budget):
        worst, downhill, momentum = 0.0, 0.0, age / (age + 2)
        for target in range(n_targets):
            for at in range(state.shape[1]):
                now = state[target, at]
                state[target, at] += momentum * (now - last_state[target, at])
                last_state[target, at] = now
        for j in range(size):
            length, moved, curvature = 0.0, 0.0, squares[j] + ridge[j]
            for target in range(n_targets):
                now = coef[j, target]
                coef[j, target] += momentum * (now - last_coef[j, target])
                last_coef[j, target] = now
                slope = 0.0 if by_rows else state[target, j]
                for at in range(state.shape[1] if by_rows else 0):
                    slope += table[j, at] * state[target, at]
                free[target] = slope + squares[j] * coef[j, target]
                length += free[target] ** 2
            length = np.sqrt(length)
            share = (1 - l1[j] / length) / curvature if length > l1[j] and squares[j] > 0 else 0.0
            for target in range(n_targets):
                step = share * free[target] - coef[j, target]
                if step != 0.0:
                    coef[j, target] = share * free[target]
                    moved += (step * curvature) ** 2
                    downhill += step * curvature * (coef[j, target] - last_coef[j, target])
                    for at in range(state.shape[1]):
                        state[target, at] -= step * table[j, at]
            worst = max(worst, np.sqrt(moved) / bound[j])
        if worst <= 1:
            return True
        age = age + 1 if downhill > 0 and worst < 2 * least else 0
        first, least = first or worst, min(least, worst)
        if sweep >= LEAST_SWEEPS and np.log(first / least) * (budget - sweep) < np.log(least) * sweep:
            break
    return False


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
        move = np.where((share * inward >= 1 - ARRIVAL)[:, None], -coef, share * step)
        grown = np.sum(move * (2 * coef + move), axis=1)  # Differences are taken so that they do not cancel.
        penalty = l1 @ (grown / (_lengths(coef + move) + lengths)) + ridge @ grown / 2
        if np.vdot(move, gram @ move / 2 - gradient) + penalty < 0:
            return coef + move, bool(share < 1 or inward.max() >= 1)
    return coef, False


class MultiTaskProblem:
    """One dataset with its penalty factors. `coef` has a row for each of `columns`, the working set."""

    def __init__(self, data: Data, factors: Any, intercept: bool, tol: float | None = None) -> None:
        self.factors, self._tol = check_factors(factors, data.n_features), tol
        self._held: HeldColumns | None = None
        self._gram, self.coef = np.empty((0, 0)), np.zeros((0, data.n_targets))
        if isinstance(data, Dataset) and not suits_moments(data):
            self._held = HeldColumns(data, intercept)
            self._yy = float(np.square(self._held.targets).sum())
            with np.errstate(invalid="ignore", over="ignore"):
                means = self._held.gradients(self._held.roots[None])[0]
            if not np.isfinite(means).all():
                data.require_finite()
            self._admit(np.flatnonzero(self.factors == 0))
        else:
            moments = data.moments() if intercept else data.moments().about_zero()
            self._gram, self._xy = moments.xx / moments.weight, moments.xy / moments.weight
            self._yy, self._means = moments.yy.trace() / moments.weight, moments.mean
            self.columns, self._squares = np.arange(data.n_features), self._gram.diagonal()
            self.coef = np.zeros(self._xy.shape)
        require_in_range(np.append(self._squares, self._yy), np.append(self._xy.any(axis=1), 0))

    def _admit(self, columns: np.ndarray) -> None:
        held = self._held
        assert held is not None
        if len(held) + len(columns) > LARGEST_WORKING_SET:
            raise DataError(
                f"A path for several targets holds at most {LARGEST_WORKING_SET:,} columns at once; "
                "end it at a larger penalty with `eps` or `alphas`."
            )
        self.coef = np.pad(self.coef, ((0, held.add(columns)), (0, 0)))
        self.columns, self._squares, self._xy = held.columns, held.squares, held.xy
        self._means = np.append(held.means, held.y_means)

    def _cross_products(self, places: np.ndarray) -> np.ndarray:
        """Of the columns at these places. Those of the working set are computed once they are first needed."""
        if self._held is not None and (old := len(self._gram)) < len(self._held):
            new = self._held.cross_products(slice(old, None), slice(None))
            self._gram = np.block([[self._gram, new[:, :old].T], [new]])
        return self._gram.take(places, axis=0).take(places, axis=1)

    def _gradient(self) -> np.ndarray:
        if (held := self._held) is None:
            return self._xy - self._gram @ self.coef
        return held.stored @ held.residuals(self.coef.T).T

    def _outside(self) -> np.ndarray:
        """For each column outside the working set, the least penalty that keeps it out. It is 0 for the others."""
        if (held := self._held) is None:
            return np.zeros(len(self.factors))
        strengths = _lengths(held.gradients(held.residuals(self.coef.T)).T)
        return np.divide(strengths, self.factors, out=np.zeros(len(strengths)), where=~held.holds)

    def _admit_strongest(self, strengths: np.ndarray, least: float) -> None:
        near = np.flatnonzero(strengths > least)
        if len(near):
            self._admit(near[np.argsort(-strengths[near])[: max(LEAST_GROWTH, len(self.columns))]])

    def largest_alpha(self) -> float:
        """The least lasso penalty that makes every penalised coefficient zero."""
        factors = self.factors[self.columns]
        self.coef[:] = 0.0
        self._minimise(np.where(factors > 0, np.finfo(np.float64).max ** 0.5, 0.0), 0 * factors, MAX_ITER)
        # Columns are centred only once they are held, so until then their gradients carry the rounding of their means.
        self._admit_strongest(strengths := self._outside(), NEAR * strengths.max())
        factors = self.factors[self.columns]
        return float((_lengths(self._gradient())[factors > 0] / factors[factors > 0]).max(initial=0.0))

    def restart(self, coef: np.ndarray) -> None:
        """Continue from `coef`, which has a row for each feature."""
        if len(new := np.setdiff1d(np.flatnonzero(coef.any(axis=1)), self.columns)):
            self._admit(new)
        self.coef = coef[self.columns]

    def _minimise(self, l1: np.ndarray, ridge: np.ndarray, budget: int) -> tuple[int, bool]:
        """Fit the working set. Returns the rounds taken, and whether they were enough."""
        norms = np.sqrt(self._squares.clip(0))
        for rounds in range(budget + 1):
            lengths, gradient = _lengths(self.coef), self._gradient()
            bound = gradient_bounds(
                norms, self._yy**0.5, l1, lengths, allowed_breach(self._tol, self._yy, l1 @ lengths)
            )
            pull = ridge + np.divide(l1, lengths, out=np.zeros(len(l1)), where=lengths > 0)
            breach = _lengths(gradient - pull[:, None] * self.coef) - np.where(lengths > 0, 0.0, l1)
            if (converged := bool((breach <= bound).all())) or rounds == budget:
                break
            near = np.flatnonzero((lengths > 0) | (breach > (SWEPT - 1) * l1))
            terms = self._squares[near], l1[near], ridge[near], bound[near] / 2
            if not self._sweep(near, terms, gradient):
                self._polish(l1, ridge)
        return rounds, converged

    def _sweep(self, near: np.ndarray, terms: Any, gradient: np.ndarray) -> bool:
        """Descend on the columns at these places, by their rows if those are fewer than their cross products."""
        held, coef = self._held, self.coef[near]
        by_rows = held is not None and not held.is_sparse and len(held.roots) < len(near)
        if held is not None and by_rows:
            table, state = held.stored[near], held.residuals(self.coef.T)
        else:
            table, state = self._cross_products(near), gradient[near].T.copy()
        budget = LEAST_SWEEPS + NEWTON_CELLS * len(near) ** 2 // (state.size * (1 + by_rows))
        is_settled = _descend(table, by_rows, terms, coef, state, budget)
        self.coef[near] = coef
        return bool(is_settled)

    def _polish(self, l1: np.ndarray, ridge: np.ndarray) -> None:
        """Newton steps until one is whole. Descent would only bring back the columns that the others send out."""
        for _ in range(MOST_HALVINGS + len(self.columns)):
            if not len(used := np.flatnonzero(_lengths(self.coef))):
                return
            gram, gradient = self._cross_products(used), self._gradient()[used]
            with blas_for_order(len(used)), np.errstate(over="ignore", invalid="ignore"):
                self.coef[used], is_short = _newton_step(
                    gram, gradient, self.coef[used], l1[used], ridge[used]
                )
            if not is_short:
                return

    def _gap(self, l1: np.ndarray, ridge: np.ndarray) -> float:
        """The duality gap, at the residuals scaled down until they are feasible."""
        slope, lengths = self._gradient() - ridge[:, None] * self.coef, _lengths(self.coef)
        share = 1 / (_lengths(slope)[l1 > 0] / l1[l1 > 0]).max(initial=1.0)
        squares = self._yy - np.vdot(self._xy + slope, self.coef)
        return abs(float(squares * (1 - share) ** 2 / 2 + l1 @ lengths - share * np.vdot(slope, self.coef)))

    def _solve(
        self, alpha: float, l1_ratio: float, max_iter: int, following: float
    ) -> tuple[float, int, bool]:
        """Fit at one penalty. Returns the duality gap, the rounds taken, and whether they were enough.

        Its check also admits the columns that the `following` penalty is likely to need.
        """
        rounds = 0
        while True:
            penalties = alpha * self.factors[self.columns]
            l1, ridge = penalties * l1_ratio, penalties * (1 - l1_ratio)
            taken, converged = self._minimise(l1, ridge, max_iter - rounds)
            rounds += taken
            gap, strengths = self._gap(l1, ridge), self._outside()
            self._admit_strongest(strengths, NEAR * following * l1_ratio)
            if not converged or strengths.max() <= alpha * l1_ratio:
                return gap, max(rounds, 1), converged

    def _extrapolate(self, fits: list[np.ndarray], alphas: np.ndarray) -> None:
        """Start at the last of three `alphas` from the line through the `fits` at the first two."""
        if 0 < alphas[1] - alphas[2] < 2 * (alphas[0] - alphas[1]):
            earlier, last = (np.pad(fit, ((0, len(self.coef) - len(fit)), (0, 0))) for fit in fits)
            guess = last + (last - earlier) * ((alphas[1] - alphas[2]) / (alphas[0] - alphas[1]))
            self.coef = guess * (np.vecdot(guess, last) > 0)[:, None]

    @serial_blas()
    def path(self, alphas: np.ndarray, l1_ratio: float, max_iter: int) -> list[Path]:
        """For each target, its fits at `alphas`, which descend. Gaps and rounds are those of the joint fit."""
        coefs: list[np.ndarray] = []
        outcomes = []
        for place, alpha in enumerate(alphas.tolist()):
            if place >= 2:
                self._extrapolate(coefs[-2:], alphas[place - 2 : place + 1])
            outcomes.append(self._solve(alpha, l1_ratio, max_iter, alphas[place : place + 2][-1]))
            coefs.append(self.coef.copy())
        size = len(self.columns)
        values = np.stack([np.pad(coef, ((0, size - len(coef)), (0, 0))).T for coef in coefs], axis=2)
        intercepts = self._means[size:, None] - self._means[:size] @ values
        gaps, rounds, converged = map(np.array, zip(*outcomes))
        return [
            Path(alphas, len(self.factors), self.columns, own, constants, gaps, rounds, converged)
            for own, constants in zip(values, intercepts)
        ]
