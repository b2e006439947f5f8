"""The elastic net on many columns: solve on a working set, then check optimality on all of them.

The gradient is piecewise linear in the penalty, so extending its last piece foretells which columns will
enter. One matrix product checks a batch of penalties, and those that fail are solved again.
"""

from dataclasses import replace

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.factor import EPS
from regresso.linear.lasso.held import HeldColumns
from regresso.linear.lasso.lanes import LANES
from regresso.linear.lasso.problem import MAX_ITER, Path, Point, Problem, feasible_slope
from regresso.linear.lasso.subproblem import allowed_breach
from regresso.linear.lasso.working import WorkingSet
from regresso.runtime.threads import serial_blas, worker_count

# A batch reaches down to this share of the last penalty; further off, the forecast is poor.
REACH = 0.6
# A column joins the working set once its forecast gradient is this share of its penalty.
NEAR = 0.93
# Penalties further apart than this ratio get others between them as warm starts, up to the number below.
WIDEST_STEP, MOST_WARM_STARTS = 2.0, 16
# The working set starts with this many columns. Later it may double at once, or gain the second number.
FIRST_COLUMNS, LEAST_GROWTH = 8, 100
# Dropping idle columns copies the others, which is worth it only if this share of them can go.
LEAST_SHED_SHARE = 0.2
# A check takes at most this many penalties: one pass over a sparse matrix, and a few times that for BLAS.
SPARSE_BATCH, DENSE_BATCH = LANES, 3 * LANES
# Penalties in lockstep find their columns from fits with this breach, and so need no good forecast. Their batch
# reaches down to the second figure, and has a group of lanes for each of so many threads.
ROUGH, SCOUTED_REACH, MOST_GROUPS = 0.05, 0.25, 2


class TooManyColumns(Exception):
    """The working set would pass the limit that it was given."""


class WideProblem(Problem):
    reason = "the cross products of all columns would cost more"

    @serial_blas()
    def __init__(
        self,
        data: Dataset,
        factors: np.ndarray,
        intercept: bool,
        positive: bool,
        tol: float | None = None,
        limit: float = np.inf,
    ) -> None:
        self._tol, self._limit = tol, limit
        self.factors, self.intercept, self.positive = factors, intercept, positive
        self._held = held = HeldColumns(data, intercept)
        self._set = working = WorkingSet(held, factors, positive)
        with np.errstate(invalid="ignore", over="ignore"):
            means, gradient = self._held.gradients(np.array([held.roots, held.targets[0]]))
        if not np.isfinite(means).all():
            data.require_finite()
        self._inverse = np.divide(1.0, factors, out=np.zeros(len(factors)), where=factors > 0)
        # Columns are not centred for the check, so a large mean adds rounding to its product with the residuals.
        self._rounding = 16 * EPS * np.abs(means) * self._inverse
        if not factors.all():
            self._add(np.flatnonzero(factors == 0))
            working.solver.fit_unpenalised(factors[held.columns])
            gradient = self._gradient_at(working.solver.coef)
        self._add_strongest(feasible_slope(gradient, positive) * self._inverse, 0.0, FIRST_COLUMNS)
        gradient[held.columns] = working.solver.gradient
        self._largest = self._strongest(gradient)
        # The last two gradients over all columns, each with its L1 penalty.
        self._known = [(self._largest, gradient)]

    @property
    def solver(self) -> str:  # type: ignore[override]
        return f"working sets, {self._set.solver.name}"

    def like(self, data: Dataset) -> "WideProblem":
        return WideProblem(data, self.factors, self.intercept, self.positive, self._tol)

    def largest_alpha(self) -> float:
        return self._largest

    @property
    def level(self) -> float:
        """The L1 penalty that the last fit suits."""
        return self._known[-1][0]

    @serial_blas()
    def restart(self, coef: np.ndarray) -> None:
        self._add(coef.nonzero()[0])
        self._set.restart(coef[self._held.columns])
        self._set.forget_fits()
        gradient = self._gradient_at(self._set.solver.coef)
        self._known = [(self._strongest(gradient), gradient)]

    def refine(self) -> bool:
        return self._set.refine()

    def weighted_residuals(self, path: Path | None = None) -> np.ndarray:
        """A row for each fit of the latest `path`, or for the last fit; times X they give the gradients."""
        coef = self._set.solver.coef[None]
        if path is not None:
            coef = np.zeros((len(path.alphas), len(self._held.columns)))
            coef[:, np.isin(self._held.columns, path.columns)] = path.values.T
        return self._held.weighted(self._held.residuals(coef))

    def _gradient_at(self, coef: np.ndarray) -> np.ndarray:
        return self._held.gradients(self._held.residuals(coef[None]))[0]

    def _add_strongest(self, scores: np.ndarray, least: float, most: int | None = None) -> None:
        """Add the columns that score above `least`, but no more than the fit is likely to use."""
        most = most or max(LEAST_GROWTH, int(np.count_nonzero(self._set.solver.coef)))
        columns = np.flatnonzero((scores > least) & ~self._held.holds)
        if len(columns) > most:
            columns = columns[np.argpartition(scores[columns], -most)[-most:]]
        self._add(columns)

    def _add(self, columns: np.ndarray) -> None:
        if len(self._held.columns) + len(columns) > self._limit:
            raise TooManyColumns
        self._set.add(columns)

    def _forecast(self, level: float) -> np.ndarray:
        (before, earlier), (last, gradient) = self._known[0], self._known[-1]
        if before > last:
            gradient = gradient + (gradient - earlier) * np.clip((last - level) / (before - last), -1, 3)
        return feasible_slope(gradient, self.positive) * self._inverse

    @serial_blas()
    def path(self, alphas: np.ndarray, l1_ratio: float = 1.0, max_iter: int = MAX_ITER) -> Path:
        steps, wanted = with_warm_starts(alphas, self.level, l1_ratio)
        points: list[Point] = []
        spent = np.zeros(len(steps), dtype=np.int64)
        while (start := len(points)) < len(steps):
            levels = self._batch(steps[start:] * l1_ratio)
            forecast = self._forecast(levels[-1])
            # Nothing is dropped before a second try, which needs the columns that failed the first.
            if self._set.can_shed and not spent[start]:
                points = self._shed(forecast[self._held.columns] < NEAR * levels[-1], points)
            self._add_strongest(forecast, NEAR * levels[-1])
            batch = slice(start, start + len(levels))
            if self._set.shares_sweeps and not spent[start]:
                found = self._scout(steps[batch], l1_ratio, max_iter)
                if not wanted[batch].any():
                    points += found
                    continue
            found = self._set.solve(steps[batch], l1_ratio, max_iter, self._breach(levels[0]))
            spent[batch] += [point.iterations for point in found]
            failed = self._check(found, levels) & wanted[batch]
            sound = int(failed.argmax()) if failed.any() else len(found)
            points += [replace(point, iterations=int(n)) for point, n in zip(found[:sound], spent[batch])]
            if sound < len(found) - 1:
                self._set.restart(found[sound].coef)
        kept = [point for point, keep in zip(points, wanted) if keep]
        return self._assemble(
            alphas, self._held.columns, kept, self._held.means, float(self._held.y_means[0])
        )

    def _breach(self, level: float) -> float | None:
        solver = self._set.solver
        penalty = level * float(self.factors[self._held.columns] @ np.abs(solver.coef))
        return allowed_breach(self._tol, solver.yy, penalty)

    def _batch(self, levels: np.ndarray) -> np.ndarray:
        """The first few of these L1 penalties, which are solved before the next check."""
        reach, most = REACH, SPARSE_BATCH if self._held.is_sparse else DENSE_BATCH
        if self._set.shares_sweeps:
            reach, most = SCOUTED_REACH, LANES * min(worker_count(), MOST_GROUPS)
            # Spare lanes cost as much as used ones, so the short batch comes early, where sweeps are cheap.
            most = len(levels) % most or most
        lowest = reach * min(self.level, levels[0] / REACH**0.25)
        return levels[: np.clip(np.count_nonzero(levels >= lowest), 1, most)]

    def _scout(self, alphas: np.ndarray, l1_ratio: float, max_iter: int) -> list[Point]:
        """Find the columns that a batch needs from rough fits, which cost a small part of finished ones."""
        level = alphas[-1] * l1_ratio
        while True:
            found = self._set.solve(alphas, l1_ratio, max_iter, ROUGH)
            gradient = self._gradient_at(found[-1].coef)
            self._known = [self._known[-1] if self.level > level else self._known[0], (level, gradient)]
            scores = feasible_slope(gradient, self.positive) * self._inverse
            self._add_strongest(scores, NEAR * level)
            if not (scores[~self._held.holds] > level).any():
                return found

    def _shed(self, far: np.ndarray, points: list[Point]) -> list[Point]:
        """Drop `far` columns that none of `points` uses, and return those points on the rest."""
        idle = far & (self.factors[self._held.columns] > 0) & (self._set.solver.coef == 0)
        for point in points:
            idle[: len(point.coef)] &= point.coef == 0
        if idle.mean() < LEAST_SHED_SHARE:
            return points
        self._set.shed(idle)
        return [replace(point, coef=point.coef[~idle[: len(point.coef)]]) for point in points]

    def _check(self, found: list[Point], levels: np.ndarray) -> np.ndarray:
        """Which fits a column outside the working set would improve. Such columns join it."""
        if self._held.holds.all():
            self._known = [(levels[-1], self._known[-1][1])]
            return np.zeros(len(found), dtype=bool)
        residuals = self._held.residuals(np.array([point.coef for point in found]))
        gradients = self._held.gradients(residuals)
        middle = len(found) // 2 - 1
        earlier = self._known[-1] if middle < 0 else (levels[middle], gradients[middle])
        self._known = [earlier, (levels[-1], gradients[-1])]
        allowance = self._rounding * max(np.linalg.norm(residuals[0]), 1e-2 * self._set.solver.yy**0.5)
        peaks = gradients.max(axis=0)
        peaks = peaks if self.positive else np.maximum(peaks, -gradients.min(axis=0))
        suspects = np.flatnonzero((peaks * self._inverse + allowance > levels[-1]) & ~self._held.holds)
        excess = (
            feasible_slope(gradients[:, suspects], self.positive) * self._inverse[suspects]
            + allowance[suspects]
        )
        excess -= levels[:, None]
        if (failed := (excess > 0).any(axis=1)).any():
            scores = np.zeros(len(peaks))
            scores[suspects] = excess.max(axis=0)
            self._add_strongest(scores, 0.0)
        return failed


def with_warm_starts(alphas: np.ndarray, level: float, l1_ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """`alphas` with penalties in their wide gaps from the L1 `level` down, and which of those were asked for."""
    start = level / l1_ratio if l1_ratio else 0.0
    steps, wanted = [], []
    for above, alpha in zip([start, *np.minimum(alphas, start)], alphas):
        if above > WIDEST_STEP * alpha > 0:
            count = min(int((np.log(above) - np.log(alpha)) / np.log(WIDEST_STEP)), MOST_WARM_STARTS)
            steps += list(np.geomspace(above, alpha, count + 2)[1:-1])
            wanted += [False] * count
        steps.append(alpha)
        wanted.append(True)
    return np.array(steps), np.array(wanted)
