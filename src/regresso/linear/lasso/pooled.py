"""The elastic net on an array too wide to read often: solve on a pool of its columns, and check in one pass.

A pass checks a stretch of the path for every fold at once, and refills the pool for the next stretch.
"""

from dataclasses import replace

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import DenseDesign
from regresso.linear.lasso.columns import products
from regresso.linear.lasso.pool import Duals, Pool
from regresso.linear.lasso.problem import MAX_ITER, Path, Problem, feasible_slope
from regresso.linear.lasso.wide import WideProblem, with_warm_starts
from regresso.runtime.threads import serial_blas

# Past either of these sizes a pass over the array for every batch of penalties costs more than a pool does.
LEAST_BYTES, LEAST_COLUMNS = 2**30, 2**19
# A step in the residuals moves a typical column's margin by `1 / sqrt(rows)` of its length. A stretch ends
# when that comes to this share of the pool's radius, as outside columns then start to enter.
STRETCH = 0.3
# Penalties are tried in batches that reach down to this share of their first.
BATCH = 0.75
# A gradient may pass its penalty by these shares of that penalty and of the largest: that much is rounding.
OF_PENALTY, OF_LARGEST = 1e-9, 1e-13


def suits_pool(design: DenseDesign) -> bool:
    return design.array.nbytes > LEAST_BYTES or design.shape[1] > LEAST_COLUMNS


class PooledProblem(Problem):
    reason = "the matrix is too wide to read often"
    solver = "working sets within a pool of columns"
    shares_passes = True

    def __init__(
        self, data: Dataset, pool: Pool, tol: float | None = None, largest: float | None = None
    ) -> None:
        self._data, self.pool, self._tol = data, pool, tol
        self.factors, self.intercept, self.positive = pool.factors, pool.intercept, pool.positive
        self._unpenalised = np.flatnonzero(pool.factors == 0)
        self.start = self._unpenalised[:0], np.empty(0)  # The columns and values of the last fit.
        self._largest = self._find_largest() if largest is None else largest

    def like(self, data: Dataset) -> "PooledProblem":
        return PooledProblem(data, self.pool, self._tol, self._largest)

    @property
    def needed(self) -> np.ndarray:
        return np.union1d(self._unpenalised, self.start[0])

    def on_pool(self) -> WideProblem:
        """The problem on the pool's present columns, at the last fit."""
        pool, (columns, values) = self.pool, self.start
        data = Dataset(pool.design, self._data.targets, self._data.weights)
        inner = WideProblem(data, pool.factors[pool.columns], pool.intercept, pool.positive, self._tol)
        if len(columns):
            coef, order = np.zeros(len(pool.columns)), pool.columns.argsort()
            coef[order[pool.columns.searchsorted(columns, sorter=order)]] = values
            inner.restart(coef)
        return inner

    def _find_largest(self) -> float:
        self.pool.include(self.needed)
        self.pool.require_finite()
        inner, exact = self.on_pool(), False
        while True:
            self._largest = inner.largest_alpha()
            duals = self.duals(inner.weighted_residuals(), np.array([self._largest]))
            self.pool.refresh([duals], self.needed, exact)
            inner = self.on_pool()
            if self.pool.radius > 0:
                return inner.largest_alpha()
            if exact and inner.largest_alpha() <= self._largest:
                self.pool.grow(2 * len(self.pool.columns))
            exact = True

    def largest_alpha(self) -> float:
        return self._largest

    def restart(self, coef: np.ndarray) -> None:
        self.start = (columns := coef.nonzero()[0]), coef[columns]

    def duals(self, residuals: np.ndarray, levels: np.ndarray) -> Duals:
        """The dual points of fits with these weighted residuals and L1 penalties."""
        if self.pool.intercept:
            residuals = residuals - residuals.mean(axis=1, keepdims=True)
        lengths = np.linalg.norm(residuals, axis=1)
        lengths[lengths == 0] = 1.0
        bounds = (levels * (1 + OF_PENALTY) + OF_LARGEST * self._largest) / lengths
        return Duals(residuals / lengths[:, None], bounds + 1e-100)

    def widened(self, path: Path) -> Path:
        """A path on the pool as one on the whole array."""
        return replace(path, n_features=len(self.factors), columns=self.pool.columns[path.columns])

    def path(self, alphas: np.ndarray, l1_ratio: float = 1.0, max_iter: int = MAX_ITER) -> Path:
        return self.paths([self], alphas, l1_ratio, max_iter)[0]

    @staticmethod
    @serial_blas()
    def paths(
        problems: list["PooledProblem"], alphas: np.ndarray, l1_ratio: float, max_iter: int
    ) -> list[Path]:
        states = [_PathState(problem, alphas, l1_ratio, max_iter) for problem in problems]
        _finish(states, problems[0].pool)
        return [state.result() for state in states]

    def refined(self, path: Path, l1_ratio: float, max_iter: int) -> tuple[Path, int]:
        self.pool.include(self.needed)
        inner = self.on_pool()
        better, steps = inner.refined(inner.path(path.alphas, l1_ratio, max_iter), l1_ratio, max_iter)
        return self.widened(better) if steps else path, steps


class _PathState:
    """One problem's progress along its path. `fits` are known to be optimal; `trials` follow, and await a pass."""

    def __init__(self, problem: PooledProblem, alphas: np.ndarray, l1_ratio: float, max_iter: int) -> None:
        self.problem, self._alphas, self._ratio, self._max_iter = problem, alphas, l1_ratio, max_iter
        self._steps, self._wanted = np.empty(0), np.empty(0, dtype=bool)
        self.fits: list[Path] = []
        self.trials: list[Path] = []
        self.duals: Duals

    @property
    def is_done(self) -> bool:
        return 0 < len(self._steps) == len(self.fits)

    def propose(self) -> None:
        """Solve a stretch on the pool. Fits that the last pass already proves optimal are settled at once."""
        problem, pool, inner = self.problem, self.problem.pool, self.problem.on_pool()
        if not len(self._steps):
            self._steps, self._wanted = with_warm_starts(self._alphas, inner.level, self._ratio)
        self.trials, found, distances = [], [], [0.0]
        reach = max(STRETCH * pool.design.shape[0] ** 0.5 * pool.radius, 0.0)
        while len(left := self._steps[len(self.fits) + len(self.trials) :]) and distances[-1] <= reach:
            path = inner.path(left[left >= BATCH * left[0]], self._ratio, self._max_iter)
            found.append(problem.duals(inner.weighted_residuals(path), path.alphas * self._ratio))
            distances += pool.distances(found[-1]).tolist()
            self.trials += [problem.widened(path.at(place)) for place in range(len(path.alphas))]
        self.duals = Duals.joined(found)
        self._settle(np.array(distances[1:]) < pool.radius, spare_warm_starts=False)

    def check(self) -> bool:
        """Settle the trials that pass on the pool's new columns. True if the first failed there, or passed."""
        pool, duals, before = self.problem.pool, self.duals, len(self.fits)
        slopes = feasible_slope(products(pool.design, duals.units), pool.positive)
        failed = (slopes > duals.bounds[:, None] * pool.factors[pool.columns]).any(axis=1, where=pool.arrived)
        self._settle(~failed & (pool.radius > 0), spare_warm_starts=True)
        return bool(failed[0]) or len(self.fits) > before

    def _settle(self, sound: np.ndarray, spare_warm_starts: bool) -> None:
        # A fit that ran out of rounds is reported as such, and a warm start is not reported at all.
        sound = sound | [not trial.converged[0] for trial in self.trials]
        if spare_warm_starts:
            sound |= ~self._wanted[len(self.fits) :][: len(sound)]
        count = len(sound) if sound.all() else int(sound.argmin())
        start = self.trials[min(count, len(sound) - 1)]
        self.problem.start = start.columns, start.values[:, 0]
        self.fits += self.trials[:count]
        self.trials, self.duals = self.trials[count:], self.duals[count:]

    def result(self) -> Path:
        return Path.joined([fit for fit, wanted in zip(self.fits, self._wanted) if wanted])


def _finish(states: list[_PathState], pool: Pool) -> None:
    def needed() -> np.ndarray:
        return np.unique(np.concatenate([state.problem.needed for state in unfinished]))

    exact = False
    while unfinished := [state for state in states if not state.is_done]:
        pool.include(needed())
        for state in unfinished:  # In turn, so that memory does not grow with the threads.
            state.propose()
        if not (unfinished := [state for state in unfinished if state.trials]):
            continue
        for state in unfinished if exact else ():
            state.trials, state.duals = state.trials[:1], state.duals[:1]
        pool.refresh([state.duals for state in unfinished], needed(), exact)
        if not any([state.check() for state in unfinished]) and exact:  # noqa: C419 (each must be checked)
            pool.grow(2 * len(pool.columns))
        # More columns than the pool holds may be at their bounds, so the next pass takes one fit of each path
        # and approximates nothing.
        exact = pool.radius <= 0
