"""One step of Fisher scoring, which costs what least squares does and lets a family keep up with the search."""

from dataclasses import replace

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.terms.problem import Aim, Problem
from regresso.learners.terms.smooth import (
    SmoothFit,
    SumOfTerms,
    evidence_of,
    layered_data,
    least_squares_of,
    working_response,
)
from regresso.linear.solution import Solution

# A step may raise the deviance by this factor, as when terms were dropped.
OVERSHOOT = 1.05
# The fit has converged if the step moved it by less than this share of its standard error.
SETTLED = 0.2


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
    fitted, freedom = intercept + sample.design.matvec(coef), float(working.degrees_of_freedom().sum()) + 1
    old, new = (
        real.weighted(family.on(real).loss(real.targets[:, 0], own)).sum() for own in (before, fitted)
    )
    if not new <= OVERSHOOT * old:
        return None
    moved = weights @ np.square(fitted - before) * problem.training.count / rows.count
    evidence = replace(
        evidence_of(problem), converged=bool(moved <= SETTLED**2 * freedom * working.posterior.noise)
    )
    return SmoothFit(
        problem,
        Solution(coef[:, None], np.array([intercept]), evidence),
        family,
        freedom,
        working=working,
        layered=real,
    )
