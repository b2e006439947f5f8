"""Single steps of Fisher scoring on smooth terms. Each costs what least squares does, and a good start needs few."""

from dataclasses import replace

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.terms.problem import Aim, Problem
from regresso.learners.terms.smooth import (
    MOST_UPDATES,
    SmoothFit,
    SumOfTerms,
    evidence_of,
    fit_smooth,
    layered_data,
    least_squares_of,
    working_response,
)
from regresso.linear.solution import Solution

# A step may raise the deviance by this factor, as when terms were dropped.
OVERSHOOT = 1.05
# The fit has converged if the next step would move it by less than this share of its standard error.
SETTLED = 0.1
# A long table starts from the fit to so many rows, and takes up to so many steps from there.
START_ROWS, MOST_STEPS = 30_000, 4


def fisher_step(problem: Problem, updates: int, start: SumOfTerms) -> SmoothFit | None:
    """None if the problem has no family, or if the step is not safe and so needs the full loop."""
    aim, family, rows = problem.aim, problem.aim.family, problem.training.sample
    if family is None or family.can_leave_range:
        return None
    target, weights, before = working_response(aim, start, rows)
    known = {} if problem.training.is_streamed else {rows: (target, weights)}

    def response(part: Rows) -> tuple[np.ndarray, np.ndarray]:
        found = known.get(part) or working_response(aim, start, part)
        return found[0], found[1]

    sample, data = layered_data(problem, Aim(response))
    working = least_squares_of(problem, data)
    working.tune(updates)
    (intercept, coef), real = working.solution(), aim(sample.design, rows)
    fitted, freedom = (
        intercept + sample.design.matvec(coef),
        float(working.degrees_of_freedom().sum()) + problem.intercept,
    )
    old, new = (
        real.weighted(family.on(real).loss(real.targets[:, 0], own)).sum() for own in (before, fitted)
    )
    if not new <= OVERSHOOT * old:
        return None
    # What a step leaves is of the order of its square and, where curvature is only expected, of its share of the rows.
    count, squares = problem.training.count, np.square(np.clip(fitted - before, -1e50, 1e50))
    left = weights @ (np.square(squares / 2) + squares * freedom / count) * count / rows.count
    evidence = replace(
        evidence_of(problem), converged=bool(left <= SETTLED**2 * freedom * working.posterior.noise)
    )
    return SmoothFit(
        problem,
        Solution(coef[:, None], np.array([intercept]), evidence),
        family,
        freedom,
        working=working,
        layered=real,
    )


def fit_from_sample(problem: Problem) -> SmoothFit | None:
    """For a long table. None where only the full loop is safe: it finds separation, and a theta from all rows."""
    if not (problem.training.is_streamed and problem.aim.family) or problem.aim.family.needs_estimate:
        return None
    fit: SmoothFit | None = fit_smooth(replace(problem, training=problem.training.subsample(START_ROWS)))
    assert fit is not None
    spreads = fit.working.moments.xx.diagonal()
    if fit.solution.evidence.separation or not all(
        spreads[at].all() for t, at in zip(problem.terms, problem.columns) if not t.prior
    ):
        return None
    for _ in range(MOST_STEPS):
        fit = fisher_step(problem, MOST_UPDATES, fit.sum_of_terms())
        if fit is None or fit.solution.evidence.converged:
            return fit
    return None
