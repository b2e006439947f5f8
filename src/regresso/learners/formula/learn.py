"""Learning the model that a formula describes. `--model linear`, `ridge` and `lasso` are formulas too."""

from functools import partial

import numpy as np

from regresso import notes
from regresso.data.training import Training
from regresso.inference.wald import NORMAL_DOF
from regresso.learners.constraints.projection import constrained
from regresso.learners.details import Details
from regresso.learners.formula.builder import Builder
from regresso.learners.formula.degrees import tune_degrees
from regresso.learners.formula.shapes import shapes_of, with_tails_of
from regresso.learners.learned import Learned, LeftOut
from regresso.learners.task import Task
from regresso.learners.terms.describe import describe
from regresso.learners.terms.effects import effects_of, smeared_transform
from regresso.learners.terms.fit import TermFit
from regresso.learners.terms.fitter import Shrinkage, ShrunkFit, fit_terms
from regresso.learners.terms.model_term import ModelTerm, smoothness_prior
from regresso.learners.terms.problem import Problem
from regresso.objectives.family import Family
from regresso.predictors.additive import Additive
from regresso.predictors.intervals import StudentIntervals
from regresso.predictors.transform import TargetTransform
from regresso.terms.formula import PENALISED, Product
from regresso.terms.term import Term
from regresso.validation.scores import root_mean_square

# Leaving a row out divides its residual by one less its leverage. Below this, that is mostly rounding.
LEAST_SLACK = 1e-6
# Noise is uneven if its size in two thirds of the rows differs by this factor, and by so many standard errors.
UNEVEN_RATIO, UNEVEN_STDERRS, UNEVEN_ROWS = 1.5, 4, 6000


def _model_term(product: Product, term: Term, training: Training) -> ModelTerm:
    is_smooth = any(piece.basis in PENALISED for piece in product)
    prior = smoothness_prior(term, training, centre_levels=False) if is_smooth else None
    return ModelTerm(term, prior, frozenset(product), ":".join(piece.spelled_out() for piece in product))


def _left_out(fit: TermFit, transform: TargetTransform, chosen: np.ndarray) -> LeftOut | None:
    sample, covariance = fit.problem.sample, fit.unit_covariance
    assert covariance is not None
    weights = None if sample.weights is None else sample.weights[chosen]
    slack = 1 - covariance.leverage(fit.problem.design, 1.0 if weights is None else weights, rows=chosen)
    if slack.min() < LEAST_SLACK:
        return None
    residuals = fit.residuals[chosen]
    predictions = transform.predict(sample.targets[chosen, 0] - residuals / slack)
    if transform.function != "identity":
        return LeftOut(predictions)
    return LeftOut(predictions, root_mean_square(residuals, weights), (fit.sums.target, fit.sums.residuals))


def _unevenness(fit: TermFit) -> float | None:
    """The ratio of the largest noise to the least, over the thirds of the predictions, if they clearly differ."""
    sample, chosen = fit.problem.sample, fit.problem.training.positions(UNEVEN_ROWS)
    target, residuals = sample.targets[chosen, 0], fit.residuals[chosen]
    if len(chosen) < 10 * max(fit.freedom, 3) or not np.ptp(fitted := target - residuals) > 1e-9 * np.ptp(
        target
    ):
        return None
    sizes = np.abs(residuals) * (1.0 if sample.weights is None else np.sqrt(sample.weights[chosen]))
    thirds = np.array_split(sizes[np.argsort(fitted, kind="stable")] / (np.ptp(target) or 1.0), 3)
    least, _, most = sorted(thirds, key=np.mean)
    stderr = np.sqrt((least.var() + most.var()) / len(most))
    is_clear = least.mean() > 1e-9 and most.mean() - least.mean() > UNEVEN_STDERRS * stderr
    return (
        float(most.mean() / least.mean()) if is_clear and most.mean() > UNEVEN_RATIO * least.mean() else None
    )


def _crossed(fit: ShrunkFit, transform: TargetTransform) -> tuple[np.ndarray, np.ndarray]:
    assert fit.crossed is not None
    rows, errors = fit.crossed()
    return rows, transform.predict(fit.problem.sample.targets[rows, 0] - errors)


def learn_formula(task: Task, training: Training, shrinkage: str | None = None) -> Learned:
    """Without a formula, the terms are all the predictors. `shrinkage` is "ridge" or "lasso"."""
    options, formula, transform = task.options, task.written, task.transform
    builder = Builder(formula, task.schemas, training, shrunk=shrinkage is not None)
    tuned = tune_degrees(builder, transform, options, shrinkage == "ridge")
    products = builder.terms(tuned.degrees)
    terms = [_model_term(product, term, training) for product, term in products]
    fit = fit_terms(
        Problem(training, terms, options.objective, transform, formula.intercept, offset=formula.offset),
        Shrinkage(shrinkage, tuned.penalty, options.tuning_folds, options.one_se) if shrinkage else None,
    )
    shapes = shapes_of([product for product, _ in products], terms, options.directions)
    fit = constrained(fit, shapes)
    effects = with_tails_of(shapes, terms, effects_of(fit))
    predictor = Additive(fit.intercept, effects, smeared_transform(fit), offset=formula.offset)
    family = fit.objective if isinstance(fit.objective, Family) else None
    is_least_squares = options.objective.is_quadratic and not fit.is_penalised

    def details() -> Details:
        found = describe(fit, predictor.effects, task, options.errors.kind)
        found.notes[:0] = [notes.chosen_degree(degree, str(piece)) for piece, degree in tuned.degrees.items()]
        found.curves[:0] = tuned.curves
        found.spreads = None if family else (fit.sums.target, fit.sums.residuals)
        is_textbook = is_least_squares and training.sample.are_independent
        if is_textbook and found.covariance and (noise := fit.noise()) is not None:
            found.intervals = StudentIntervals(noise, int(training.count - fit.freedom))
        assumes_one_size = options.errors.kind == "classical" and not (family or options.objective.quantile)
        if assumes_one_size and not fit.is_penalised and (ratio := _unevenness(fit)):
            found.notes.append(notes.uneven_noise(ratio, found.intervals is not None))
        if found.intervals and task.known_noise:
            found.intervals = StudentIntervals(task.known_noise, int(NORMAL_DOF))
        return found

    is_plain = not (tuned.degrees or shapes or formula.offset)
    return Learned(
        predictor,
        details,
        left_out=partial(_left_out, fit, predictor.transform) if is_plain and is_least_squares else None,
        crossed=partial(_crossed, fit, predictor.transform)
        if is_plain and isinstance(fit, ShrunkFit) and fit.crossed
        else None,
        family=family,
    )


learn_ridge = partial(learn_formula, shrinkage="ridge")
learn_lasso = partial(learn_formula, shrinkage="lasso")
