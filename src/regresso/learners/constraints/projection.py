"""From a free fit to the best one that keeps its shapes, at the same smoothness.

In the coordinates `u` that whiten the fit's covariance, least squares asks for the shortest move that meets the
bounds. Any other objective takes such moves in turn, each corrected by a pass over the rows.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.linalg import lstsq

from regresso import notes
from regresso.data.rows import Rows
from regresso.errors import RegressoError
from regresso.inference.covariance import Covariance
from regresso.learners.constraints.shapes import Bounds, Shape
from regresso.learners.terms.fit import TermFit
from regresso.linalg.factor import factorise
from regresso.linear.inequalities import shortest_move

# A bound is met if it is missed by less than this share of the sizes that cancel in it.
SLACK = 1e-12
# Each round adds the tightest bound of every stretch. For plain terms they are nearly always all met within ten.
MOST_ROUNDS = 500
# Moves end when the next is under so many standard errors: the first for plain terms, and the second for smooths.
TOLERANCE, SMOOTH_TOLERANCE = 1e-8, 0.05
# A smooth's moves cost far more, and need this many only where the free fit was nearly exact.
MOST_MOVES, SMOOTH_MOVES = 200, 25
# A fit that has not converged is compared with so many constants, and may lose to them by this factor.
LEVELS, CONSTANT_MARGIN = 21, 1.05
FAILURE = (
    "The fit could not be held to its shape. That happens if a column predicts the target perfectly the other way, "
    "so check the directions."
)


class _Projector:
    """For plain terms, whose few bounds are met to the last digit. `active` has those that bind."""

    def __init__(self, bounds: list[Bounds], coef: np.ndarray, bread: np.ndarray) -> None:
        self._bounds, self._coef, self._bread = bounds, coef, bread
        self.active = np.zeros((0, len(coef)))

    def missed(self, u: np.ndarray) -> np.ndarray:
        coef, size = self._coef + self._bread @ u, np.abs(self._coef) + np.abs(self._bread) @ np.abs(u)
        tightest = np.vstack([own.tightest(coef) for own in self._bounds])
        return tightest[tightest @ coef < -SLACK * (np.abs(tightest) @ size)]

    def nearest(self, aim: np.ndarray) -> np.ndarray:
        """By Lawson and Hanson's least-distance programme, on the bounds that bind and those that are missed."""
        from scipy.optimize import nnls

        u, missed, known = aim, self.missed(aim), self.active
        self.active = known[:0]
        for _ in range(MOST_ROUNDS):
            if not len(missed):
                return u
            known = np.vstack([known, missed])
            directions = known @ self._bread
            lengths = np.linalg.norm(directions, axis=1)
            needed = -(known @ self._coef + directions @ aim) / lengths
            Q, R = np.linalg.qr(directions.T / lengths)
            system = np.vstack([R, needed / needed.max()])
            binds = nnls(system, np.append(np.zeros(len(R)), 1.0), maxiter=100 * len(known))[0] > 0
            # The bounds that bind are solved as equations, which gives all their digits.
            u = aim + Q @ lstsq(R[:, binds].T, needed[binds], cond=1e-12, lapack_driver="gelsy")[0]
            self.active = known = known[binds]
            missed = self.missed(u)
        raise RegressoError(FAILURE)


class _SmoothProjector(_Projector):
    """Interactions have too many bounds to be met one round at a time, and need them only to some `tolerance`."""

    def __init__(self, bounds: list[Bounds], coef: np.ndarray, bread: np.ndarray, tolerance: float) -> None:
        super().__init__(bounds, coef, bread)
        self._tolerance = tolerance

    def nearest(self, aim: np.ndarray) -> np.ndarray:
        if not len(self.missed(aim)):
            return aim
        A, free = zip(*(own.listed() for own in self._bounds if own.has_any))
        matrices = sparse.vstack(A, format="csr"), sparse.block_diag(free, format="csr")
        move = shortest_move(*matrices, self._coef + self._bread @ aim, self._bread, self._tolerance**2)
        if move is None:
            raise RegressoError(FAILURE)
        return aim + move


def _moved(fit: TermFit, unit: Covariance, u: np.ndarray) -> tuple[float, np.ndarray]:
    """The change in the intercept and in all coefficients. `u` starts with the move of the level."""
    change = np.zeros(len(fit.coef))
    change[: len(unit.centre)] = unit.bread @ u[1:]
    return unit.level * u[0] - unit.centre @ change[: len(unit.centre)], change


def _descent(fit: TermFit, unit: Covariance, u: np.ndarray) -> np.ndarray:
    """Minus the gradient at `u`. The free fit's is zero, so only the change in the rows' scores is needed."""
    objective, residuals, layered_of = (
        fit.objective,
        fit.residuals_of,
        fit.problem.layered_of(fit.problem.aim),
    )
    (constant, change), curvature, width = _moved(fit, unit, u), fit.curvature, len(unit.centre)
    if objective.depends_on_residual and not fit.is_penalised:
        curvature = float(
            np.average(
                objective.curvature(fit.residuals, 0 * fit.residuals), weights=fit.problem.sample.weights
            )
        )

    def of_rows(rows: Rows) -> np.ndarray:
        part = layered_of(rows)
        own, fitted, step = objective.on(part), residuals.fitted(rows), constant + part.design.matvec(change)
        scores = own.score(part.targets[:, 0], fitted + step) - own.score(part.targets[:, 0], fitted)
        left = part.weighted(
            scores / curvature + step if own.depends_on_residual else scores + own.information(fitted) * step
        )
        return np.append(left.sum(), part.design.rmatvec(left)[:width])

    sums = fit.problem.training.reduce(of_rows)
    return np.append(unit.level * sums[0], (sums[1:] - sums[0] * unit.centre) @ unit.bread) - u


def _tolerance(fit: TermFit) -> float:
    """The length of a move that does not matter. A standard error in each direction makes the root of the freedom."""
    return (SMOOTH_TOLERANCE * fit.freedom**0.5 if fit.is_penalised else TOLERANCE) * (fit.noise() or 0.0)


def _best_move(fit: TermFit, unit: Covariance, projector: _Projector) -> tuple[np.ndarray, bool]:
    """Projected gradient descent with Barzilai and Borwein's steps, and whether it converged."""
    u = np.append(0.0, projector.nearest(np.zeros(unit.rank)))
    if fit.objective.is_quadratic:
        return u, True
    enough = _tolerance(fit)
    descent, share = _descent(fit, unit, u), 1.0
    for _ in range(SMOOTH_MOVES if fit.is_penalised else MOST_MOVES):
        # Under a log link a gradient can be vast, so no step is much longer than the whole move so far.
        share = min(share, 2 * float(np.linalg.norm(u) / (np.linalg.norm(descent) or 1.0)))
        aim = u + share * descent
        step = np.append(aim[0], projector.nearest(aim[1:])) - u
        # A smooth's projection is itself only so exact, however short the step that was asked for.
        if np.linalg.norm(step) <= max(share, fit.is_penalised) * enough:
            return u + step, True
        after = _descent(fit, unit, u + step)
        bend = float(step @ (descent - after))
        # A step is taken unless it went well past the lowest point on its way.
        if share * bend < 1.5 * (step @ step):
            u, descent = u + step, after
        share = min(max(step @ step / bend if bend > 0 else 0.0, share / 10), 4 * share)
    return u, False


def _is_worse_than_a_constant(fit: TermFit, constant: float, change: np.ndarray) -> bool:
    """A constant keeps every shape, so a fit that it beats is far from the best."""
    problem, rows = fit.problem, fit.problem.training.sample
    part = problem.layered_of(problem.aim)(rows)
    objective, y = fit.objective.on(part), part.targets[:, 0]
    fitted = fit.residuals_of.fitted(rows) + constant + part.design.matvec(change)
    levels = (np.full(rows.count, level) for level in np.quantile(fitted, np.linspace(0, 1, LEVELS)))
    own, *others = (part.weighted(objective.loss(y, values)).sum() for values in (fitted, *levels))
    return not own <= CONSTANT_MARGIN * min(others)


def constrained(fit: TermFit, shapes: list[Shape]) -> TermFit:
    if not shapes:
        return fit
    problem, unit = fit.problem, fit.unit_covariance
    assert unit is not None
    if fit.objective.quantile is not None and not fit.is_penalised:
        raise RegressoError(
            "A plain quantile fit cannot be held to a direction. Write `s(x)`, or use the automatic model."
        )
    given = [Bounds(shape, problem) for shape in shapes], fit.coef[: len(unit.centre)], unit.bread
    projector = _SmoothProjector(*given, _tolerance(fit) / 2) if fit.is_penalised else _Projector(*given)
    if not len(projector.missed(np.zeros(unit.rank))):
        return fit
    u, converged = _best_move(fit, unit, projector)
    (constant, change), held = _moved(fit, unit, u), projector.active
    coef = fit.coef + change
    zeros = held[np.count_nonzero(held, axis=1) == 1].nonzero()[1]
    coef[zeros] = 0.0
    if not converged and _is_worse_than_a_constant(fit, constant, change):
        raise RegressoError(FAILURE)
    evidence = replace(fit.solution.evidence, converged=fit.solution.evidence.converged and converged)
    solution = replace(
        fit.solution,
        coef=coef[:, None],
        intercept=fit.solution.intercept + constant,
        evidence=evidence,
        squares=None,
        low=None,
    )
    if fit.is_penalised:  # Its covariance stays that of the free fit, as a flat stretch is no better known.
        return replace(fit, solution=solution, moments=None)
    if problem.aim.family:
        family, intercept = fit.objective, float(solution.intercept[0])
        working = problem.data.map(
            lambda part: family.on(part).working(part, part.design.matvec(coef) + intercept, 1)
        )
        solution = replace(solution, factor=factorise(working, problem.intercept))
    names = [term.term.name for term, at in zip(problem.terms, problem.columns) if not coef[at].any()]
    return replace(
        fit,
        solution=solution,
        freedom=fit.freedom - int(np.linalg.matrix_rank(held)) if len(held) else fit.freedom,
        moments=None,
        held=held if len(held) else None,
        notes=[notes.held_at_zero(names)] if names else [],
    )
