"""Fitting penalised terms, whose smoothness is chosen along with their coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from regresso.data.designs import design_of
from regresso.data.rows import Response, Rows
from regresso.inference.covariance import Covariance
from regresso.learners.terms.fit import TermFit
from regresso.learners.terms.model_term import ModelTerm
from regresso.learners.terms.problem import Aim, Problem
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.layered import LayeredDesign
from regresso.linear.smoothing.fine import FinePrior
from regresso.linear.smoothing.least_squares import PenalisedLeastSquares
from regresso.linear.smoothing.reml import Posterior, Prior
from regresso.linear.solution import Evidence, Solution
from regresso.objectives.objective import weighted
from regresso.records import rounded
from regresso.terms.term import Term

# The smoothness nearly always settles in fewer updates than this.
MOST_UPDATES = 30
# A start needs only this many: the winsorised target of a robust fit, or the fit to a long table's sample.
START_UPDATES = 2
# No more leverage than this is taken of a row, where a fit has spent nearly all of them.
MOST_LEVERAGE = 0.8
# An interval needs a standard error only to this share of the noise.
DEVIATION_STEP = 0.01


@dataclass(frozen=True)
class SumOfTerms:
    """A fit's values on any rows, without the rest of the fit, which takes much memory."""

    terms: list[Term]
    intercept: float
    coef: np.ndarray

    def __call__(self, rows: Rows) -> np.ndarray:
        return self.intercept + design_of(rows, self.terms).matvec(self.coef)


def working_response(aim: Aim, total: SumOfTerms, rows: Rows) -> tuple[np.ndarray, ...]:
    """A family's target and weights for Fisher scoring about an earlier fit, or else the plain ones; and that fit."""
    fitted = total(rows)
    part = aim(fitted[:, None], rows)
    part = aim.family.on(part).working(part, fitted, 1.0) if aim.family else part
    return part.targets[:, 0], part.weighted(np.ones(rows.count)), fitted


def _residuals_about(aim: Aim, total: SumOfTerms, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    target, weights, fitted = working_response(aim, total, rows)
    return target - fitted, weights


@dataclass(kw_only=True)
class SmoothFit(TermFit):
    """`working` is the least-squares problem that this fit solves; under the squared loss, the problem itself.

    `layered` is the sample with both its dense and its fine columns.
    """

    working: PenalisedLeastSquares
    layered: Dataset

    is_penalised = True

    @property
    def posterior(self) -> Posterior:
        return self.working.posterior

    @cached_property
    def fitted(self) -> np.ndarray:
        """On the sample."""
        return self.intercept + self.layered.design.matvec(self.coef)

    @cached_property
    def working_sample(self) -> Dataset:
        """The sample, with the working problem's target and weights."""
        if self.objective.is_quadratic:
            return self.layered
        return self.objective.on(self.layered).working(self.layered, self.fitted, self.curvature)

    @property
    def working_residuals(self) -> np.ndarray:
        return self.working_sample.targets[:, 0] - self.fitted

    def unexplained(self, values: np.ndarray) -> np.ndarray:
        """What the dense terms, at their present smoothness, leave of a value for each row of a table in memory."""
        other = Dataset(self.layered.design, values, self.working_sample.weights)
        return values - self.working.smooth(other)(self.layered)

    def residuals_on(self, response: Response) -> Callable[[Rows], tuple[np.ndarray, np.ndarray]]:
        """For any rows, their residuals on the scale where terms add, and their weights there."""
        return partial(_residuals_about, replace(self.problem.aim, response=response), self.sum_of_terms())

    def coef_of(self, term: ModelTerm) -> np.ndarray:
        return self.coef[self.problem.columns[self.problem.terms.index(term)]]

    def sum_of_terms(self) -> SumOfTerms:
        terms = [term.term for term in self.problem.terms]
        return SumOfTerms(terms, self.intercept, self.coef)

    def term_freedom(self) -> np.ndarray:
        return self.working.degrees_of_freedom()

    @cached_property
    def freedom_of(self) -> dict[ModelTerm, float]:
        return dict(zip(self.problem.terms, self.term_freedom().tolist()))

    @cached_property
    def column_means(self) -> np.ndarray:
        return self.working.column_means()

    def term_variances(self) -> list[float]:
        """An unseen level is a fresh draw from its term's prior, which may be wider than the levels that were seen."""
        shares = [*self.posterior.shares_of_noise(), *[0.0] * len(self.working.fine)]
        return [
            max(share, sum(term.variances.values()) * term.term.has_levels) * self.posterior.noise
            for term, share in zip(self.problem.terms, shares)
        ]

    def own_deviations(self, term: int) -> np.ndarray | None:
        own, columns, width = self.problem.terms[term], self.problem.columns[term], len(self.working.centre)
        if own.prior is None:
            return None
        if own.is_fine:
            deviations = np.sqrt(self.working.fine_variances()[columns.start - width : columns.stop - width])
        else:
            deviations = self.posterior.own_deviations(term)
        return rounded(self.noise() * deviations, self.noise() * DEVIATION_STEP)

    def noise(self) -> float:
        return self.posterior.noise**0.5

    def expected_error(self) -> float:
        """About the error on new rows, on the scale of the fit."""
        used = self.freedom - self.problem.intercept
        return float(self.row_noise + self.posterior.noise * used / self.working.moments.count) ** 0.5

    @property
    def row_noise(self) -> float:
        """The variance of a row about the fit, without what uneven weights add to that of an estimate."""
        return float(self.posterior.noise / self.problem.design_effect)

    @cached_property
    def unit_covariance(self) -> Covariance:
        """The Bayesian posterior's, which allows for the bias of smoothing (Nychka 1988)."""
        working, weight = self.working, self.working.moments.weight
        fine = working.fine_variances() if working.fine else None
        level = working.centred / weight**0.5
        return Covariance(level, weight, working.centre, self.posterior.covariance_root(), fine=fine)

    def rough_leverage(self, most: int) -> np.ndarray:
        """Of the rows of `training.subsample(most)`."""
        problem, weights = self.problem, self.working_sample.weights
        training = problem.training.subsample(most)
        return self.unit_covariance.leverage(
            training.designs.design(problem.dense_terms),
            1.0 if weights is None else weights[problem.training.positions(most)],
            fine=design_of(training.sample, problem.fine_terms),
            rough=True,
        )


def layered_data(problem: Problem, aim: Aim) -> tuple[Dataset, Data]:
    """The sample and all rows, with the dense and the fine columns side by side."""
    training = problem.training
    design = LayeredDesign(problem.design, training.designs.design(problem.fine_terms))
    sample = aim(design, training.sample)
    return sample, training.data(sample, problem.layered_of(aim))


def least_squares_of(problem: Problem, data: Data) -> PenalisedLeastSquares:
    priors = [term.prior or Prior(np.eye(term.term.size), {}) for term in problem.terms]
    return PenalisedLeastSquares(
        data,
        [prior for prior in priors if isinstance(prior, Prior)],
        [prior for prior in priors if isinstance(prior, FinePrior)],
        problem.intercept,
        problem.design_effect,
    )


def _first_problem(
    problem: Problem, sample: Dataset, data: Data, start: SumOfTerms | None
) -> PenalisedLeastSquares:
    """A least-squares fit to begin from: to an earlier fit's values, or else to a target that is safe."""
    # Values without noise could not tune a fine term's variance.
    if start and all(term.prior.is_tuned for term in problem.terms if isinstance(term.prior, FinePrior)):
        response = problem.response
        _, earlier = layered_data(problem, Aim(lambda rows: (start(rows), response(rows)[1])))
        first = least_squares_of(problem, earlier)
        first.tune(0)
        return first
    safe: Callable[[np.ndarray], np.ndarray] = problem.objective.first_target(sample)
    first = least_squares_of(
        problem, data.map(lambda part: Dataset(part.design, safe(part.targets), part.weights))
    )
    first.tune(START_UPDATES)
    return first


def _with_level_of_quantile(fit: SmoothFit, quantile: float) -> SmoothFit:
    """Moved so that the right share of new rows would lie below it, despite its rounded kink and its overfitting."""
    sample, leverage = fit.layered, min(fit.freedom / fit.layered.count, MOST_LEVERAGE)
    left_out = sample.targets[:, 0] - fit.fitted + fit.working_residuals * leverage
    intercept = fit.solution.intercept + np.quantile(left_out, quantile, **weighted(sample.weights))
    return replace(fit, solution=replace(fit.solution, intercept=intercept))


def evidence_of(problem: Problem) -> Evidence:
    solver = "penalised cholesky" + " with conjugate gradients" * bool(problem.fine_terms)
    return Evidence(solver, "REML chose each term's smoothness on the moments")


def fit_smooth(problem: Problem, updates: int = MOST_UPDATES, start: SumOfTerms | None = None) -> SmoothFit:
    """With up to so many `updates` of the smoothness. `start` is an earlier fit's sum of terms."""
    objective, training = problem.objective, problem.training
    sample, data = layered_data(problem, problem.aim)
    evidence, curvature = evidence_of(problem), 1.0
    if objective.is_quadratic:
        working = least_squares_of(problem, data)
        working.tune(updates)
        intercept, coef = working.solution()
    else:
        from regresso.linear.smoothing.system import minimise_smooth

        if start is None and training.is_streamed:
            on_sample = replace(problem, training=training.subsample(training.sample.count))
            start, updates = fit_smooth(on_sample, updates).sum_of_terms(), START_UPDATES
        elif start is None and (convex := objective.convex_start()):
            start = fit_smooth(replace(problem, objective=convex), updates).sum_of_terms()
        found = minimise_smooth(
            objective, data, sample, _first_problem(problem, sample, data, start), updates
        )
        intercept, coef, working = found.intercept, found.coef, found.working
        objective, curvature = found.objective, found.curvature
        evidence = replace(
            evidence,
            iterations=int(np.ceil(found.steps)),
            converged=found.converged,
            separation=found.separation,
        )
    fit = SmoothFit(
        problem,
        Solution(coef[:, None], np.array([intercept]), evidence),
        objective,
        float(working.degrees_of_freedom().sum()) + problem.intercept,
        working.moments
        if objective.is_quadratic and not (working.fine or problem.reweighted or problem.offset)
        else None,
        working=working,
        layered=sample,
        curvature=curvature,
    )
    # In a long table a quantile's bias is slight, and its sample would add more noise than that.
    if objective.quantile is not None and problem.intercept and not training.is_streamed:
        return _with_level_of_quantile(fit, objective.quantile)
    return fit
