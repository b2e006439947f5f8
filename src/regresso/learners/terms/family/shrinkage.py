"""Ridge and the lasso under a likelihood family, with the penalty chosen by held-out deviance."""

from collections.abc import Callable

import numpy as np

from regresso.learners.terms.problem import Problem
from regresso.learners.terms.shrinkage import EMPTYING_PENALTY, TIES, TRAINING_ERROR_ROWS, Shrunk, stored
from regresso.linear.glm.fit import fit_family
from regresso.linear.glm.search import FamilySearch, cross_validated_family
from regresso.linear.ridge.scorers import moment_spectrum
from regresso.objectives.family import Family
from regresso.validation.curves import Curve, CurveErrors, choose
from regresso.validation.folds import Folds

# Each penalty takes a pass or two over the rows, so there are fewer than for least squares.
PENALTIES = 40


def _curve(search: FamilySearch, problem: Problem, unit: float, one_se: bool) -> Curve:
    alphas, deviances, stderr = search.curve()
    few, coef = problem.dataset_of(problem.training.rows(TRAINING_ERROR_ROWS)), search.path.coefficients()
    family, fitted = search.scored_by.on(few), few.design.matvec(coef) + search.path.intercepts
    train = [np.average(2 * family.loss(few.targets[:, 0], own), weights=few.weights) for own in fitted.T]
    chosen = float(alphas[choose(deviances, stderr, one_se, TIES * deviances.min())] * unit)
    loss = CurveErrors(family.measure, np.array(train), deviances, stderr)
    return Curve("penalty", alphas * unit, None, None, None, np.linalg.norm(coef, axis=0), chosen, loss=loss)


def shrunk_family(
    problem: Problem,
    family: Family,
    kind: str,
    penalty: float | None,
    folds: Callable[[], Folds] | None,
    one_se: bool,
) -> tuple[Shrunk, Family]:
    """As under least squares, ridge's `penalty` goes with the sum over the rows, and the lasso's with their mean."""
    data, sample, is_lasso = stored(problem.data), problem.sample, kind == "lasso"
    unit, curve, solution = 1.0 if is_lasso else data.weight, None, None
    if penalty is None and folds:
        # Passes over a long table for every fold and penalty would take minutes, so it is tuned on its sample.
        # The best lasso penalty falls with the root of the rows, and ridge's stays as it is.
        search = cross_validated_family(
            family, stored(sample) if problem.training.is_streamed else data, folds(), l1_ratios=(float(is_lasso),),
            alphas=PENALTIES, intercept=problem.intercept, stop_early=True,
        )  # fmt: skip
        tuned_unit = (sample.count / data.count) ** 0.5 if is_lasso else sample.weight
        curve = _curve(search, problem, tuned_unit, one_se)
        penalty = curve.chosen
        if penalty == search.alpha * tuned_unit and not problem.training.is_streamed:
            solution, family = search.solution, search.family
    penalty = EMPTYING_PENALTY if penalty is None else penalty
    if solution is None:
        solution, family = fit_family(
            family, data, penalty / unit, float(is_lasso), intercept=problem.intercept, sample=sample
        )
    freedom = float(np.count_nonzero(solution.coef))
    if not is_lasso and penalty:
        working = family.on(sample).working(
            sample, sample.design.matvec(solution.coef[:, 0]) + solution.intercept[0], 1
        )
        spectrum = moment_spectrum(working.moments(), problem.intercept) * data.count / sample.count
        freedom = float((spectrum / (spectrum + penalty)).sum())
    return Shrunk(solution, penalty, freedom, curve), family
