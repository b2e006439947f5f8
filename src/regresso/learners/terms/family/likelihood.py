"""A fit's deviance, dispersion and likelihood, for the weights as the user gave them."""

from functools import partial

import numpy as np

from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.learners.task import Task
from regresso.learners.terms.fit import TermFit
from regresso.learners.terms.residuals import Residuals
from regresso.modelfile.results import Likelihood
from regresso.objectives.families import Binomial, NegativeBinomial
from regresso.objectives.family import Family

# A share times its trials is a whole number if it is this near to one. Shares are often typed with few digits.
WHOLE_SLACK = 0.05


def are_whole(values: np.ndarray, slack: float = 1e-6) -> bool:
    return bool((np.abs(values - np.rint(values)) <= slack).all())


def known_noise(fit: TermFit, unit_weight: float) -> float | None:
    """The working noise where the dispersion is 1 by theory: counts of successes, and the negative binomial's."""
    rows, family = fit.problem.training.sample, fit.objective
    trials = 1.0 if rows.weights is None else rows.weights * unit_weight
    has_successes = isinstance(family, Binomial) and are_whole(rows.target * trials, WHOLE_SLACK)
    return unit_weight**-0.5 if has_successes or isinstance(family, NegativeBinomial) else None


def _sums(
    family: Family, residuals: Residuals, unit_weight: float, dispersion: float, rows: Rows
) -> np.ndarray:
    offset = residuals.offset.evaluate(rows.inputs) if residuals.offset else 0.0
    return of_family(family, rows, family.mean(residuals.fitted(rows) + offset), unit_weight, dispersion)


def log_weights(rows: Rows) -> float:
    return 0.0 if rows.weights is None else float(np.log(rows.weights).sum())


def of_normal(size: float, count: int, freedom: float, logs: float, task: Task) -> Likelihood:
    """Of least squares, from the weighted root mean square of its residuals and the sum of `log_weights`."""
    known = task.known_noise
    with np.errstate(divide="ignore", over="ignore"):
        deviance = float(task.unit_weight * count * np.square(size))
        scale = np.log(known or size) + np.log(2 * np.pi) / 2
        found = (logs - (deviance if known else count)) / 2 - count * scale
    dispersion = 1.0 if known else deviance / (count - freedom) if count > freedom else np.nan
    return with_criteria(deviance, dispersion, found, freedom, count)


def normal_likelihood(training: Training, size: float, freedom: float, task: Task) -> Likelihood:
    logs = 0.0 if training.sample.weights is None else training.reduce(log_weights)
    return of_normal(size, training.count, freedom, logs, task)


def with_criteria(
    deviance: float, dispersion: float, found: float, parameters: float, rows: int
) -> Likelihood:
    figures = deviance, dispersion, found, 2 * (parameters - found), parameters * np.log(rows) - 2 * found
    return Likelihood(*(float(figure) if np.isfinite(figure) else None for figure in figures))


def of_family(
    family: Family, rows: Rows, means: np.ndarray, unit_weight: float, dispersion: float
) -> np.ndarray:
    """The deviance and log likelihood."""
    y, weights = rows.target, rows.weights
    if family.has_fixed_dispersion and not isinstance(
        family, Binomial
    ):  # The chances are those of whole counts.
        y, means, weights = rows.as_totals(y), rows.as_totals(means), rows.weights_of_totals()
    weights = np.ones(rows.count) if weights is None else weights * unit_weight
    return np.array(
        [weights @ family.deviance(y, means), family.log_likelihood(y, means, weights, dispersion)]
    )


def likelihood_of(fit: TermFit, task: Task) -> Likelihood | None:
    """Of least squares or a family. The criteria count the coefficients, and a power or theta that was estimated."""
    family, problem, unit_weight = fit.objective, fit.problem, task.unit_weight
    if not (family.is_quadratic or isinstance(family, Family)) or (noise := fit.noise()) is None:
        return None
    if not isinstance(family, Family):
        return normal_likelihood(problem.training, fit.sums.residuals.size, fit.freedom, task)
    dispersion = 1.0 if known_noise(fit, unit_weight) else noise * noise * unit_weight * problem.aim.unit
    deviance, found = problem.training.reduce(
        partial(_sums, family, fit.residuals_of, unit_weight, dispersion)
    )
    return with_criteria(
        deviance, dispersion, found, fit.freedom + family.needs_estimate, problem.training.count
    )
