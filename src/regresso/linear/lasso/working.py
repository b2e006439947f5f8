"""A working set: the columns that may enter the fit, and the choice of a solver for them."""

from functools import partial
from typing import Any

import numpy as np

from regresso.linear.lasso.gram import GramSolver
from regresso.linear.lasso.held import HeldColumns
from regresso.linear.lasso.lanes import LANES
from regresso.linear.lasso.lockstep import Lockstep
from regresso.linear.lasso.problem import Point
from regresso.linear.lasso.subproblem import Subproblem, duality_gap, gradient_bounds
from regresso.runtime.threads import parallel_map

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
    """The columns that are `held` for one target, and the `solver` that suits their number and kind."""

    def __init__(self, held: HeldColumns, factors: np.ndarray, positive: bool) -> None:
        self.held, self._factors, self._positive = held, factors, positive
        self._stalled = False
        self._lockstep: Lockstep | None = None
        self._recent: list[tuple[float, np.ndarray]] = []
        self.solver: Subproblem = self._empty_solver()

    def _empty_solver(self) -> GramSolver:
        targets = self.held.targets[0]
        return GramSolver(np.empty((0, 0)), np.empty(0), float(targets @ targets), self._positive)

    def add(self, columns: np.ndarray) -> None:
        if not self.held.add(columns):
            return
        # Sparse cross products are dear, and wasted if the next solve is going to iterate.
        outgrown = (
            self.held.is_sparse
            and not self._stalled
            and np.count_nonzero(self.solver.coef) > MOST_ACTIVE["sparse"]
        )
        if isinstance(self.solver, GramSolver) and len(self.held) <= MOST_COLUMNS and not outgrown:
            self._extend(self.solver)
        else:
            self._iterate()

    @property
    def can_shed(self) -> bool:
        return len(self.held) > SHED_FROM and not (self.held.is_sparse or self.iterates)

    def shed(self, idle: np.ndarray) -> None:
        """Drop the columns marked `idle`, which are not in use."""
        assert isinstance(self.solver, GramSolver)
        kept = np.flatnonzero(~idle)
        self.solver.keep(kept)
        self.held.keep(kept)
        self.forget_fits()

    def _extend(self, solver: GramSolver) -> None:
        """Give the solver the held columns that it lacks."""
        held, new = self.held, slice(len(solver.xy), len(self.held))
        cost = held.stored[new].size / 64
        solver.extend(partial(held.cross_products, new), held.xy[new, 0], cost, len(held.holds))

    def _iterate(self) -> None:
        from regresso.linear.lasso.descent import DescentSolver

        self._use(DescentSolver(self.held, self._positive))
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
        return self.iterates and self.held.is_sparse

    def solve(self, alphas: np.ndarray, l1_ratio: float, budget: int, breach: float | None) -> list[Point]:
        if not self.shares_sweeps:
            return [self._solve_next(alpha, l1_ratio, budget, breach) for alpha in alphas]
        points = []
        if len(alphas) == 1:
            points = [self._solve_next(alphas[0], l1_ratio, min(budget, PLAIN_ROUNDS), breach)]
        if not (points and points[0].converged):
            points = self._in_lockstep(alphas, l1_ratio, budget, breach)
        for place, point in enumerate(points):
            if not point.converged and point.iterations < budget:
                self.restart(point.coef)
                points[place] = self._solve(alphas[place], l1_ratio, budget - point.iterations, breach)
        if not np.array_equal(points[-1].coef, self.solver.coef):
            self.restart(points[-1].coef)
        self._remember(alphas, points)
        return points

    def _solve_next(self, alpha: float, l1_ratio: float, budget: int, breach: float | None) -> Point:
        if self.iterates and (guess := self._guess(alpha, MOST_EXTRAPOLATION)) is not self.solver.coef:
            self.restart(guess)
        point = self._solve(alpha, l1_ratio, budget, breach)
        self._remember([alpha], [point])
        return point

    def _in_lockstep(
        self, alphas: np.ndarray, l1_ratio: float, budget: int, breach: float | None
    ) -> list[Point]:
        """Threads take turns along the penalties, so that their groups of lanes are equally hard."""
        solver, factors = self.solver, self._factors[self.held.columns]
        lockstep = self._lockstep = self._lockstep or Lockstep(self.held, self._positive)
        starts = np.array([self._guess(alpha, 3 * len(alphas) + MOST_EXTRAPOLATION) for alpha in alphas])
        l1, sweeps = (
            factors * (alphas[-1] * l1_ratio),
            SWEEPS_PER_ROUND * self._patience(min(budget, LOCKSTEP_ROUNDS)),
        )
        bound = gradient_bounds(np.sqrt(self.held.squares), solver.yy**0.5, l1, np.abs(starts[-1]), breach)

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
        return np.append(coef, np.zeros(len(self.held) - len(coef)))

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

    def _solve(self, alpha: float, l1_ratio: float, budget: int, breach: float | None) -> Point:
        factors, solver = self._factors[self.held.columns], self.solver
        kind = "sparse" if self.held.is_sparse else "dense" if l1_ratio == 1 else "dense with ridge"
        if isinstance(solver, GramSolver):
            active = int(np.count_nonzero(solver.coef))
            # Dense columns that number half of the rows are too ill-conditioned for iteration to pay.
            crowded = kind == "dense" and 2 * active > len(self.held.roots)
            if self._stalled or crowded or active <= MOST_ACTIVE[kind]:
                return solver.solve(factors, alpha, l1_ratio, budget)
            self._iterate()
        self.solver.breach = breach
        if (patience := self._patience(budget)) == budget:
            return self.solver.solve(factors, alpha, l1_ratio, budget)
        if (point := self.solver.solve(factors, alpha, l1_ratio, patience)).converged:
            return point
        self._stalled = True
        self._extend(exact := self._empty_solver())
        self._use(exact)
        return self.solver.solve(factors, alpha, l1_ratio, budget)

    def _patience(self, budget: int) -> int:
        """The rounds that iteration gets before factors take over."""
        size, active = len(self.held), int(np.count_nonzero(self.solver.coef))
        # Beside a round on very sparse columns, factors are so dear that it pays to wait far longer.
        patience = max(PATIENCE, (active**3 // 10 + 30 * size**2) // (100 * self.held.stored.size + 1))
        return budget if size > MOST_COLUMNS else min(patience, budget)

    def refine(self) -> bool:
        if not (isinstance(self.solver, GramSolver) and self.solver.is_ill_conditioned()):
            return False
        self.solver.correct(self.held.stored @ self.held.residuals(self.solver.coef[None])[0])
        return True
