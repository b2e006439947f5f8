"""Least squares and ridge from products alone: `sum(w * (y - b - X @ coef)**2) + alpha * sum(coef**2)`."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from regresso.linalg.conjugate_gradients import NEAR_FLOOR, Run, conjugate_gradients
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import SparseDesign
from regresso.linalg.factor import EPS, factorise
from regresso.linear.centred import Centred
from regresso.linear.least_squares.iterative_systems import ColumnSystem, RowSystem, split_columns
from regresso.linear.solution import Evidence, Solution
from regresso.runtime.threads import serial_blas

# A run that needs more iterations than this is reported as not converged.
MOST_ITERATIONS = 10_000
# Up to this many collinear columns are factorised, which is exact whatever their units.
MOST_FACTORISED = 1500
# A penalty under this share of the columns' squared lengths is too faint to share out their effect.
FAINT_PENALTY = 1e-6
# Few runs reach rounding in fewer iterations than this, so a smaller budget is not worth trying.
FEWEST_WORTH_TRYING = 30
# A penalty outweighs every column whose squared length is within this factor of it.
PENALTY_DOMINATES = 100


def iterations_worth_trying(data: Dataset) -> int:
    """As many iterations as take about half the time of a factorisation, or none if that is too few to be of use."""
    order = min(data.count, data.n_features)
    if not (isinstance(data.design, SparseDesign) and data.design.is_sparse):
        return 0
    filled = data.design.matrix.nnz
    # Rough nanoseconds; only their ratio matters.
    factorisation = order**3 / 150 + 30 * order**2 + 4 * filled**2 / max(data.count, data.n_features)
    iteration = 1.5 * filled + 5 * (data.count + data.n_features) + 50_000
    count = int(factorisation / iteration / data.n_targets / 2)
    return min(count, MOST_ITERATIONS) if count >= FEWEST_WORTH_TRYING else 0


def iterative_least_squares(
    data: Dataset,
    alpha: float = 0.0,
    *,
    intercept: bool = True,
    max_iter: int = MOST_ITERATIONS,
    reason: str = "it was asked for",
) -> Solution:
    """The minimiser, and of several the shortest, to rounding. `max_iter` bounds each run of a target."""
    with serial_blas():
        solver = _Solver(Centred(data, intercept), alpha, max_iter)
        runs = [solver.solve(np.ascontiguousarray(y)) for y in solver.design.targets.T]
    coef = np.column_stack([run.x for run in runs])
    residual = float(max(run.residual for run in runs))
    condition = max(run.condition for run in runs)
    evidence = Evidence(
        ", then ".join(solver.used),
        reason,
        solver.rank,
        error=min(1.0, max(residual, EPS) * condition),
        gradient_norm=residual,
        iterations=max(run.iterations for run in runs),
        converged=residual < NEAR_FLOOR,
    )
    return Solution(coef, solver.design.intercepts(coef) + 0.0, evidence, solver.groups)


class _Solver:
    """Chooses between the two systems, and keeps what the targets share."""

    def __init__(self, design: Centred, alpha: float, budget: int) -> None:
        self.design = design
        self._alpha = alpha
        self._budget = budget
        self._varying = np.flatnonzero(design.norms)
        self._is_wide = len(self._varying) >= design.data.count
        self.used: dict[str, None] = {}
        self.rank: int | None = None
        self.groups: list[np.ndarray] = []

    def solve(self, y: np.ndarray) -> Run:
        size = float(np.abs(y).max()) or 1.0
        run = self._by_rows(y / size) if self._rows is not None else None
        if run is None or run.residual > NEAR_FLOOR:
            spent = run.iterations if run else 0
            other = self._by_columns(y / size)
            run = other if run is None or not self._alpha or other.residual < run.residual else run
            run = replace(run, iterations=spent + other.iterations)
        return replace(run, x=run.x * size)

    @cached_property
    def _columns(self) -> ColumnSystem:
        return ColumnSystem(self.design, self._alpha)

    @cached_property
    def _rows(self) -> RowSystem | None:
        if not (self._is_wide and self.design.is_sparse):
            return None
        squares = self.design.norms**2
        if 2 * np.count_nonzero(squares > self._alpha) < self.design.data.count:
            # The penalty outweighs all but a few columns, so the problem is tall in effect, and suits the
            # system on the columns. If it outweighs all the light ones, though, that on the rows is nearly diagonal.
            light = split_columns(self.design, self._alpha, self._varying)[1]
            if squares[light].max() > PENALTY_DOMINATES * self._alpha:
                return None
        return RowSystem(self.design, self._alpha, self._varying)

    def _by_rows(self, y: np.ndarray) -> Run:
        assert self._rows is not None
        self.used[self._rows.name] = None
        run = self._rows.solve(y, self._budget)
        if self._rows.heavy_is_collinear:
            self._share_exactly(run.x, self._rows.heavy)
        return run

    @cached_property
    def _collinear(self) -> tuple[np.ndarray, float]:
        """The columns that may depend on each other, and the residual of the run that found them."""
        if self._alpha and np.count_nonzero(FAINT_PENALTY * self.design.norms**2 > self._alpha) < 2:
            return self._varying[:0], 0.0
        if self._is_wide and not self._alpha:
            return self._varying, 0.0
        columns, run = self._columns.collinear_columns(self._budget)
        if not (self._alpha or len(columns)):
            self.rank = len(self._varying)
        return columns, run.residual

    def _by_columns(self, y: np.ndarray) -> Run:
        """Scaling the columns gives the right fit but the shortest *scaled* solution, so shorten it after."""
        self.used[self._columns.name] = None
        run = self._columns.solve(y, self._budget)
        if run.residual > NEAR_FLOOR:
            return run
        columns, their_residual = self._collinear
        run = replace(run, residual=max(run.residual, their_residual))
        if not len(columns):
            return run
        self.used["minimum norm"] = None
        if self.design.is_sparse and len(columns) <= MOST_FACTORISED:
            spare = self._share_exactly(run.x, columns)
            self.rank = None if self._alpha else len(self._varying) - spare
            return run
        part = np.zeros_like(run.x)
        part[columns] = run.x[columns]
        shortest = self._shortest(self.design.forward(part), columns)
        # A failure here must not cost the fit, which is already right.
        coef = run.x - part + shortest.x if shortest.residual < NEAR_FLOOR else run.x
        return replace(shortest.after(run), x=coef, residual=max(run.residual, shortest.residual))

    def _shortest(self, fitted: np.ndarray, columns: np.ndarray) -> Run:
        """The shortest coefficients on `columns` that give `fitted`."""
        design = self.design
        if design.is_sparse:
            return RowSystem(design, 0.0, columns).solve(fitted, self._budget)
        chosen = np.bincount(columns, minlength=len(design.norms))
        run = conjugate_gradients(
            lambda u: design.forward(chosen * design.adjoint(u)),
            fitted,
            float(np.linalg.norm(fitted)),
            self._budget,
        )
        return replace(run, x=chosen * design.adjoint(run.x))

    def _share_exactly(self, coef: np.ndarray, columns: np.ndarray) -> int:
        """Shorten `coef` on a few `columns` by factorising them. Return how many of them are spare."""
        data = self.design.data
        assert isinstance(data.design, SparseDesign)
        part = Dataset(data.design.matrix[:, columns], np.zeros(data.n_rows), data.weights)
        factor = factorise(part, self.design.centred)
        shared, own = factor.minimum_norm, coef[columns]
        on_basis = own[factor.basis] + factor.combinations @ own[factor.dependent]
        coef[columns] = shared.expand(shared.whiten(on_basis[:, None]))[:, 0]
        self.groups = [] if self._alpha else [columns[group] for group in shared.groups]
        return len(columns) - factor.rank
