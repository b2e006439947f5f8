"""Learning a formula with absorbed effects, instruments or both."""

import dataclasses
from functools import partial

import numpy as np
from msgspec.structs import replace
from scipy.special import ndtr, stdtrit

from regresso import notes
from regresso.data.designs import design_of
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.errors import DataError, listing
from regresso.learners.details import Details
from regresso.learners.learned import Learned
from regresso.learners.structured.inference import Inference
from regresso.learners.structured.layout import Layout, coded_of
from regresso.learners.structured.poisson import PoissonFit, fit_poisson
from regresso.learners.structured.within import Within
from regresso.learners.task import Task
from regresso.learners.terms.analysis import fingerprint, quartiles_of
from regresso.learners.terms.describe import MOST_STORED_COLUMNS
from regresso.learners.terms.family.likelihood import log_weights, of_family, of_normal, with_criteria
from regresso.learners.terms.fit import VARIANCE_ROWS
from regresso.learners.terms.problem import Aim
from regresso.linear.grouped.absorption import slices_by_factor
from regresso.linear.grouped.parts import Coded
from regresso.linear.solution import Evidence
from regresso.modelfile.results import Analysis, Statistics
from regresso.objectives.family import Family
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.intervals import SCORES, CalibratedIntervals, NoiseByWeight, StudentIntervals
from regresso.predictors.transform import TargetTransform
from regresso.records import rounded
from regresso.runtime.threads import serial_blas
from regresso.terms.formula import grouping_name
from regresso.validation.scores import Spread, r_squared

# Staiger and Stock's (1997) rule: below this first-stage F, estimates lean towards least squares and tests mislead.
WEAK_F = 10
# The log effect of a level whose targets are all zero, which has no finite estimate. It predicts zero to 13 digits.
EMPTY_EFFECT = -30.0
# An interval needs the standard error of a level only to this share of the noise.
DEVIATION_STEP = 0.01


def _predictor(fit: Within, transform: TargetTransform, empty: np.ndarray | None = None) -> Additive:
    """The effects of each factor average zero, and a level that is unseen gets that average."""
    layout, intercept = fit.layout, fit.constant
    effects: list[Effect] = []
    few = fit.training.rows(VARIANCE_ROWS)
    for term, at in zip(layout.predictor_terms, layout.columns[: len(layout.regressors)]):
        spread = Spread.of(design_of(few, [term]).matvec(fit.coef[at]), few.weights)
        effects.append(
            Effect(
                term,
                fit.coef[at].copy(),
                spread.mean,
                unseen_variance=min(spread.deviation, 1e150) ** 2,
                term_id=len(effects),
            )
        )
    if fit.cells:
        values, spans = fit.level_effects, slices_by_factor(layout.coder.edges)
        noise = fit.stage.size / max(fit.training.count - len(fit.stage.coef) - len(values), 1) ** 0.5
        for term, place in zip(layout.predictor_terms[len(effects) :], layout.order):
            own, weights = values[spans[place]], fit.cells.level_weights[spans[place]]
            spread, deviations = Spread.of(own, weights), None
            coef, mean = own - spread.mean, 0.0
            if empty is not None:
                # Weights are expected totals, so the mean of the inverse factors gives the average row's.
                mean = -float(
                    np.log(np.average(np.exp(-coef.clip(-300, 300) * (weights > 0)), weights=weights))
                )
                coef[empty[spans[place]] | (weights == 0)] = EMPTY_EFFECT
            else:
                deviations = rounded(noise / np.sqrt(weights), DEVIATION_STEP * noise)
            intercept += spread.mean
            variance = min(spread.deviation, 1e150) ** 2
            effects.append(
                Effect(
                    term, coef, mean, unseen_variance=variance, term_id=len(effects), deviations=deviations
                )
            )
    return Additive(intercept, tuple(effects), transform, offset=layout.task.written.offset)


def _smeared(fit: Within) -> TargetTransform:
    transform, training, to_part = fit.layout.task.transform, fit.training, fit.coded_of
    if transform.function == "identity":
        return transform
    residuals_of, growth = fit.residuals_of(fit.stage), 0.0
    if transform.function == "log":
        growth = training.reduce(
            lambda rows: Spread.of(transform.growth(residuals_of(to_part(rows))), rows.weights)
        ).mean
    return transform.smeared(fit.stage.size / training.count**0.5, growth, training.target_range()[0] < 0)


def _left_out_notes(fit: Within, separated: set[int]) -> list[notes.Note]:
    layout, absorbed = fit.layout, list(map(grouping_name, fit.layout.task.written.absorbed))
    used = {*fit.regressors.tolist(), *fit.instruments.tolist(), *separated}
    gone = [at for at in range(layout.target) if at not in used]
    taken = [layout.labels[at] for at in gone if fit.is_absorbed[at]]
    if absorbed and layout.width and not len(fit.regressors) and not separated:
        raise DataError(
            f"The fixed effects of {listing(absorbed)} absorb {listing(taken)}, which leaves no slope to estimate. "
            "A column must vary within their levels."
        )
    dependent = [layout.labels[at] for at in gone if not fit.is_absorbed[at]]
    return [notes.absorbed(taken, absorbed)] * bool(taken) + [notes.dependent(dependent)] * bool(dependent)


def _instrument_figures(inference: Inference, details: Details) -> tuple[tuple, dict[str, float]]:
    stages = inference.first_stages()
    strengths = [np.inf if test.statistic is None else test.statistic for test in stages]
    least = np.minimum(strengths, inference.conditional_strengths()) if len(stages) > 1 else strengths
    details.notes += [
        notes.weak_instruments(test.term, f, WEAK_F) for test, f in zip(stages, least) if f < WEAK_F
    ]
    figures = {"first_stage_f": min(strengths, default=np.inf)}
    if (sargan := inference.sargan()) and sargan.statistic is not None and sargan.p_value is not None:
        figures |= {"sargan": sargan.statistic, "sargan_p_value": sargan.p_value}
    return stages, figures


def _details(
    inference: Inference, training: Training, figures: dict[str, float | None], separated: set[int]
) -> Details:
    fit, layout, count = inference.fit, inference.fit.layout, inference.count
    said = _left_out_notes(fit, separated)
    solver = "absorption" if fit.cells else "two-stage least squares"
    reason = "the formula has " + ("fixed effects" if fit.cells else "instruments")
    evidence = Evidence(
        solver, reason, len(fit.regressors), iterations=fit.absorbed.steps, converged=fit.absorbed.converged
    )
    details = Details(
        inference.coefficients(),
        inference.freedom(fit.stage),
        evidence,
        notes=[*said, *inference.of_fit.notes],
    )
    details.notes += [notes.singletons(fit.training.count - count)] * (count < fit.training.count)
    details.notes += [notes.undefined_errors(inference.of_fit.method)] * (not inference.of_fit.is_defined)
    details.notes += [notes.not_converged()] * (not evidence.converged)
    stages, of_instruments = _instrument_figures(inference, details) if len(fit.endogenous) else ((), {})
    absorbed = layout.task.written.absorbed
    details.analysis = Analysis(
        *inference.tests(),
        fingerprint(training),
        absorbed={
            grouping_name(grouping): inference.levels[at] for grouping, at in zip(absorbed, layout.order)
        },
        first_stages=stages,
        figures={
            name: float(value)
            for name, value in (figures | of_instruments).items()
            if value is not None and np.isfinite(value)
        },
    )
    return details


def _target_sums(rows: Rows, part: Coded) -> np.ndarray:
    return np.array([Spread.of(part.data.targets[:, 0], rows.weights), log_weights(rows)], dtype=object)


@serial_blas()
def _of_least_squares(fit: Within) -> Details:
    inference, task, training, stage = Inference(fit), fit.layout.task, fit.training, fit.stage
    count, used, noise = inference.count, inference.freedom(stage), inference.noise(stage)
    within = r_squared(stage.size, float(np.hypot.reduce(fit.R[:, -1]))) if fit.cells else None
    details = _details(inference, training, {"within_r2": within}, set())
    if count == training.count and training.sample.weights is None and task.written.intercept:
        total, logs = float(fit.absorbed.lengths[-1] if fit.cells else np.hypot.reduce(fit.R[:, -1])), 0.0
    else:
        spread, logs = inference.over_rows(_target_sums)
        total = (spread.deviation if task.written.intercept else spread.size) * spread.weight**0.5
    r2 = r_squared(stage.size, total)
    adjusted = (
        None
        if r2 is None or noise is None
        else 1 - (1 - r2) * (count - task.written.intercept) / (count - used)
    )
    details.statistics = Statistics(count, training.count - count, used, r2, adjusted, noise)
    assert details.analysis is not None
    if not training.is_streamed:
        residuals_of = fit.residuals_of(stage)
        quartiles = inference.over_rows(lambda rows, part: quartiles_of(residuals_of(part), rows.weights))
        details.analysis = replace(details.analysis, residuals=quartiles)
    if not fit.cells and fit.layout.width <= MOST_STORED_COLUMNS:
        details.covariance = inference.of_fit.covariance
    if noise is None:
        return details
    if not len(fit.endogenous):  # Instruments maximise no likelihood.
        details.likelihood = of_normal(stage.size / count**0.5, count, used, logs, task)
    if task.options.folds == "none":
        by_weight = NoiseByWeight(task.unit_weight, 0.0, 1.0) if training.sample.weights is not None else None
        details.intervals = (
            StudentIntervals(noise, count - used)
            if details.covariance
            else CalibratedIntervals(
                stdtrit(count - used, ndtr(SCORES)), min(noise, 1e150) ** 2, by_weight=by_weight
            )
        )
    return details


@serial_blas()
def _of_poisson(found: PoissonFit, training: Training, family: Family) -> Details:
    fit, task = found.tested, found.tested.layout.task
    inference, means = Inference(fit), found.fitted
    separated = set(found.last.regressors.tolist()) - set(fit.regressors.tolist())
    details = _details(inference, training, {}, separated)
    details.evidence = dataclasses.replace(
        details.evidence, iterations=found.steps, converged=found.converged
    )
    details.notes += [notes.not_converged()] * (not found.converged)
    details.notes += [notes.empty_levels(found.empty_rows, task.target)] * bool(found.empty_rows)
    if found.separated:
        names = [fit.layout.labels[at] for at in sorted(separated)]
        details.notes.append(
            notes.separation(names or map(grouping_name, task.written.absorbed), found.separated)
        )
    rows = inference.over_rows(lambda rows, _: rows)
    count, used, noise, means = (
        rows.count,
        inference.freedom(fit.stage),
        inference.noise(fit.stage),
        means[rows.positions],
    )
    totals, weights = rows.as_totals(rows.target), rows.weights_of_totals()
    r2 = r_squared(
        Spread.of(totals - rows.as_totals(means), weights).size, Spread.of(totals, weights).deviation
    )
    details.statistics = Statistics(count, training.count - count, used, r2, None, None)
    if noise:
        dispersion = noise**2 * task.unit_weight
        deviance, likelihood = of_family(family, rows, means, task.unit_weight, dispersion)
        details.likelihood = with_criteria(deviance, dispersion, likelihood, used, count)
    return details


# The passes have their own threads, and between them BLAS would only wake its own for small work.
@serial_blas()
def learn_panel(task: Task, training: Training) -> Learned:
    layout, family = Layout.of(task, training), task.options.objective
    if isinstance(family, Family):
        found = fit_poisson(layout, training)
        predictor = _predictor(found.last, TargetTransform.of_link(family), found.empty)
        return Learned(predictor, partial(_of_poisson, found, training, family), family=family)
    aim = Aim(task.transform.response, task.written.offset)
    fit = Within.of(layout, training, coded_of(layout.terms, aim, layout.coder))
    return Learned(_predictor(fit, _smeared(fit)), partial(_of_least_squares, fit))
