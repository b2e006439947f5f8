"""A working set: a growing copy of the columns that may enter the fit, with the solver that suits them."""

from typing import Any

import numpy as np
from scipy import sparse

from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import densify
from regresso.linear.lasso.columns import take_columns
from regresso.linear.lasso.gram import GramSolver
from regresso.linear.lasso.lanes import LANES
from regresso.linear.lasso.lockstep import Lockstep
from regresso.linear.lasso.problem import Point, require_in_range
from regresso.linear.lasso.subproblem import Subproblem, duality_gap, gradient_bounds
from regresso.runtime.threads import parallel_map, pieces

# Past these many active columns, dense factors cost more than iterating. A ridge needs one per penalty.
MOST_ACTIVE = {"dense": 2000, "dense with ridge": 700, "sparse": 100}
# Cross products of this many columns take 0.5 GB.
MOST_COLUMNS = 8000
# Iteration that needs more rounds than this has met ill-conditioned columns, and factors take over.
PATIENCE = 25
# A smaller working set keeps every column that it ever took.
SHED_FROM = 1000
# The line through the last two fits is followed for at most this many times the gap between them.
MOST_EXTRAPOLATION = 4
# Lockstep's sweeps cost about two plain ones, so a lone penalty takes them only after this many plain rounds.
PLAIN_ROUNDS = 2
# So many sweeps in lockstep count as a round, and after the second number of rounds other methods take over.
SWEEPS_PER_ROUND, LOCKSTEP_ROUNDS = 50, 60


class WorkingSet:
    """Rows carry the root of their share of the weight, and those of weight zero are left out."""

    def __init__(self, data: Dataset, factors: np.ndarray, intercept: bool, positive: bool) -> None:
        self._design, self._factors, self._intercept = data.design, factors, intercept
        self.rows = slice(None) if data.count == data.n_rows else data.used_rows()
        weights = np.ones(data.count) if data.weights is None else data.weights[self.rows]
        self.roots = np.sqrt(weights / weights.sum())
        targets = data.targets[self.rows, :1].T.astype(np.float64)
        self.y_mean = float(self._centre(targets)[0])
        self.targets = targets[0]
        self.columns = np.empty(0, dtype=np.int64)
        self.holds = np.zeros(data.n_features, dtype=bool)
        self.means, self._along, self._squares = np.empty(0), np.empty(0), np.empty(0)
        self._store: Any = (sparse.csr_array if data.design.is_sparse else np.empty)((0, data.count))
        self._stalled = False
        self._lockstep: Lockstep | None = None
        self._recent: list[tuple[float, np.ndarray]] = []
        self.solver: Subproblem = GramSolver(
            np.empty((0, 0)), np.empty(0), float(self.targets @ self.targets), positive
        )

    @property
    def _held(self) -> Any:
        return self._store if self._design.is_sparse else self._store[: len(self.columns)]

    def _centre(self, block: np.ndarray) -> np.ndarray:
        """Centre and weight each row of `block` in place, and return the means."""
        means = np.zeros(len(block))
        if self._intercept:
            # A column is first shifted by one of its own values, which makes a constant column exactly zero.
            means += block[:, self.roots.argmax()]
            block -= means[:, None]
            block -= (rest := block @ self.roots**2)[:, None]
            means += rest
        block *= self.roots
        return means

    def _centre_sparse(self, block: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """Centre only the mostly full columns: in the others, a mean cannot dwarf the spread."""
        if not self._intercept:
            block.data *= self.roots[block.indices]
            return block, np.zeros(block.shape[0]), np.zeros(block.shape[0])
        full = np.flatnonzero(np.diff(block.indptr) > block.shape[1] / 2)
        dense, means = block[full].toarray(), block @ self.roots**2
        block.data *= self.roots[block.indices]
        along = means.copy()
        if len(full):
            means[full], along[full] = self._centre(dense), 0.0
            order = np.arange(block.shape[0])
            order[full] = block.shape[0] + np.arange(len(full))
            block = sparse.vstack([block, sparse.csr_array(dense)], format="csr")[order]
        return block, means, along

    def add(self, columns: np.ndarray) -> None:
        columns = np.sort(columns[~self.holds[columns]])
        if not len(columns):
            return
        block = take_columns(self._design, columns, self.rows)
        old = len(self.columns)
        if self._design.is_sparse:
            block, means, along = self._centre_sparse(block)
            squares = block.power(2).sum(axis=1) - along**2
            self._store = sparse.vstack([self._store, block], format="csr")
        else:
            means = self._centre(block)
            along = np.zeros(len(columns))
            size = old + len(columns)
            squares = np.einsum("ij,ij->i", block, block)
            if size > len(self._store):
                held, self._store = self._held, np.empty((min(2 * size, len(self.holds)), block.shape[1]))
                self._store[:old] = held
            self._store[old:size] = block
        xy = block @ self.targets
        require_in_range(squares, xy)
        self.holds[columns] = True
        self.columns, self.means = np.append(self.columns, columns), np.append(self.means, means)
        self._along, self._squares = np.append(self._along, along), np.append(self._squares, squares)
        # Sparse cross products are dear, and wasted if the next solve is going to iterate.
        outgrown = (
            self._design.is_sparse
            and not self._stalled
            and np.count_nonzero(self.solver.coef) > MOST_ACTIVE["sparse"]
        )
        if isinstance(self.solver, GramSolver) and len(self.columns) <= MOST_COLUMNS and not outgrown:
            self._extend(self.solver, block, along, xy)
        else:
            self._iterate()

    @property
    def can_shed(self) -> bool:
        return (
            len(self.columns) > SHED_FROM
            and not self._design.is_sparse
            and isinstance(self.solver, GramSolver)
        )

    def shed(self, idle: np.ndarray) -> None:
        """Drop the columns marked `idle`, which are not in use."""
        assert isinstance(self.solver, GramSolver)
        kept = np.flatnonzero(~idle)
        self.solver.keep(kept)
        for part in pieces(slice(0, len(kept)), 64):
            self._store[part] = self._store[kept[part]]
        self.holds[self.columns[idle]] = False
        self.forget_fits()
        self.columns, self.means = self.columns[kept], self.means[kept]
        self._along, self._squares = self._along[kept], self._squares[kept]

    def _extend(self, solver: GramSolver, block: Any, along: np.ndarray, xy: np.ndarray) -> None:
        held, is_sparse = self._held, self._design.is_sparse

        def products(part: slice) -> np.ndarray:
            found = densify(block @ held[part].T)
            return found - np.outer(along, self._along[part]) if along.any() else found

        solver.extend(products, xy, (block.nnz if is_sparse else block.size) / 64, len(self.holds))

    def _iterate(self) -> None:
        from regresso.linear.lasso.descent import DescentSolver

        self._use(DescentSolver(self._held, self._along, self._squares, self.targets, self.solver.positive))
        self._lockstep = None

    def _use(self, solver: Subproblem) -> None:
        coef, self.solver = self.solver.coef, solver
        self.restart(coef)

    def restart(self, coef: np.ndarray) -> None:
        """Continue from `coef`, which covers the first so many columns."""
        self.solver.restart(self._padded(coef))

    @property
    def iterates(self) -> bool:
        return not isinstance(self.solver, GramSolver)

    @property
    def shares_sweeps(self) -> bool:
        return self.iterates and self._design.is_sparse

    def solve(self, alphas: np.ndarray, l1_ratio: float, budget: int, tol: float | None) -> list[Point]:
        if not self.shares_sweeps:
            return [self._solve_next(alpha, l1_ratio, budget, tol) for alpha in alphas]
        points = []
        if len(alphas) == 1:
            points = [self._solve_next(alphas[0], l1_ratio, min(budget, PLAIN_ROUNDS), tol)]
        if not (points and points[0].converged):
            points = self._in_lockstep(alphas, l1_ratio, budget, tol)
        for place, point in enumerate(points):
            if not point.converged and point.iterations < budget:
                self.restart(point.coef)
                points[place] = self._solve(alphas[place], l1_ratio, budget - point.iterations, tol)
        if not np.array_equal(points[-1].coef, self.solver.coef):
            self.restart(points[-1].coef)
        self._remember(alphas, points)
        return points

    def _solve_next(self, alpha: float, l1_ratio: float, budget: int, tol: float | None) -> Point:
        if self.iterates and (guess := self._guess(alpha, MOST_EXTRAPOLATION)) is not self.solver.coef:
            self.restart(guess)
        point = self._solve(alpha, l1_ratio, budget, tol)
        self._remember([alpha], [point])
        return point

    def _in_lockstep(
        self, alphas: np.ndarray, l1_ratio: float, budget: int, tol: float | None
    ) -> list[Point]:
        """Threads take turns along the penalties, so that their groups of lanes are equally hard."""
        solver, factors = self.solver, self._factors[self.columns]
        lockstep = self._lockstep = self._lockstep or Lockstep(
            self._held, self._along, self._squares, self.targets, solver.positive
        )
        starts = np.array([self._guess(alpha, 3 * len(alphas) + MOST_EXTRAPOLATION) for alpha in alphas])
        l1, sweeps = (
            factors * (alphas[-1] * l1_ratio),
            SWEEPS_PER_ROUND * self._patience(min(budget, LOCKSTEP_ROUNDS)),
        )
        bound = gradient_bounds(np.sqrt(self._squares), solver.yy**0.5, l1, np.abs(starts[-1]), tol)

        def solve_group(group: slice) -> list[Point]:
            *found, taken = lockstep.descend(starts[group], factors, alphas[group], l1_ratio, bound, sweeps)
            points = []
            for alpha, coef, gradient, converged in zip(alphas[group], *found):
                l1, ridge = factors * (alpha * l1_ratio), factors * (alpha * (1 - l1_ratio))
                gap = duality_gap(solver.xy, solver.yy, l1, ridge, solver.positive, coef, gradient)
                points.append(Point(coef, gap, -(-taken // SWEEPS_PER_ROUND), bool(converged)))
            return points

        count = -(-len(alphas) // LANES)
        groups = parallel_map(solve_group, [slice(first, None, count) for first in range(count)])
        return [groups[place % count][place // count] for place in range(len(alphas))]

    def _remember(self, alphas: Any, points: list[Point]) -> None:
        """Keep these fits, and the one before them, as starts for later ones."""
        earlier = [fit for fit in self._recent if fit[0] > alphas[0]][-1:]
        self._recent = earlier + [(alpha, point.coef) for alpha, point in zip(alphas, points)]

    def forget_fits(self) -> None:
        self._recent = []

    def _padded(self, coef: np.ndarray) -> np.ndarray:
        return np.append(coef, np.zeros(len(self.columns) - len(coef)))

    def _guess(self, alpha: float, reach: float) -> np.ndarray:
        """A recent fit at `alpha`, or the line through the last two, which is the path until a column enters.

        The line is followed for at most `reach` times the gap between them. Failing both, it is the solver's fit.
        """
        if (coef := dict(self._recent).get(alpha)) is not None:
            return self._padded(coef)
        if len(self._recent) < 2:
            return self.solver.coef
        (before, earlier), (last, coef) = self._recent[-2:]
        if not (alpha < last < before and last - alpha < reach * (before - last)):
            return self.solver.coef
        coef = self._padded(coef)
        guess = coef + (coef - self._padded(earlier)) * ((last - alpha) / (before - last))
        return np.where(guess * coef > 0, guess, 0.0)

    def _solve(self, alpha: float, l1_ratio: float, budget: int, tol: float | None) -> Point:
        factors, solver = self._factors[self.columns], self.solver
        kind = "sparse" if self._design.is_sparse else "dense" if l1_ratio == 1 else "dense with ridge"
        if isinstance(solver, GramSolver):
            active = int(np.count_nonzero(solver.coef))
            # Dense columns that number half of the rows are too ill-conditioned for iteration to pay.
            crowded = kind == "dense" and 2 * active > len(self.roots)
            if self._stalled or crowded or active <= MOST_ACTIVE[kind]:
                return solver.solve(factors, alpha, l1_ratio, budget)
            self._iterate()
        self.solver.tol = tol
        if (patience := self._patience(budget)) == budget:
            return self.solver.solve(factors, alpha, l1_ratio, budget)
        if (point := self.solver.solve(factors, alpha, l1_ratio, patience)).converged:
            return point
        self._stalled = True
        exact = GramSolver(np.empty((0, 0)), np.empty(0), solver.yy, solver.positive)
        self._extend(exact, self._held, self._along, self.solver.xy)
        self._use(exact)
        return self.solver.solve(factors, alpha, l1_ratio, budget)

    def _patience(self, budget: int) -> int:
        """The rounds that iteration gets before factors take over."""
        size, active = len(self.columns), int(np.count_nonzero(self.solver.coef))
        # Beside a round on very sparse columns, factors are so dear that it pays to wait far longer.
        patience = max(PATIENCE, (active**3 // 10 + 30 * size**2) // (100 * self._held.size + 1))
        return budget if size > MOST_COLUMNS else min(patience, budget)

    def residuals(self, coef: np.ndarray) -> np.ndarray:
        """A row of residuals for each row of `coef`."""
        fitted = np.ascontiguousarray(coef @ self._held)
        if self._along.any():
            fitted -= np.outer(coef @ self._along, self.roots)
        return np.subtract(self.targets, fitted, out=fitted)

    def refine(self) -> bool:
        if not (isinstance(self.solver, GramSolver) and self.solver.is_ill_conditioned()):
            return False
        self.solver.correct(self._held @ self.residuals(self.solver.coef[None])[0])
        return True
