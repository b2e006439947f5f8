"""From a fitted model and its assessment to the record that users hold and save."""

import numpy as np

from regresso import notes
from regresso.assess.family_intervals import family_intervals
from regresso.assess.forecast_intervals import forecast_intervals, knows_its_noise
from regresso.assess.forecasts import while_selling
from regresso.assess.held_out import Assessment, with_deviance
from regresso.assess.intervals import calibrate, from_residuals
from regresso.assess.statistics import training_statistics, with_chi_squared
from regresso.assess.warnings import leak_notes, wild_row_notes
from regresso.assess.weights import following_weights
from regresso.data.extent import extent_of
from regresso.data.limits import limits_of
from regresso.data.schema import ColumnSchema
from regresso.learners.details import Details
from regresso.learners.learned import Learned
from regresso.model.job import Job
from regresso.modelfile.record import ModelRecord, Response, Settings
from regresso.modelfile.results import TermSummary
from regresso.notes import Note
from regresso.predictors.ensemble import Predictor
from regresso.predictors.intervals import Intervals, StudentIntervals
from regresso.predictors.weight_rule import WeightRule, weight_rule
from regresso.present.importance import term_summaries
from regresso.present.plot_data import gather_plot_data

# Events are rare if over this share of the rows have none.
RARE_ZEROS = 0.5
# The rule that the weights follow is fitted to so many rows.
RULE_ROWS = 500


def gather_record(job: Job, final: Learned, assessment: Assessment | None) -> ModelRecord:
    prepared, training, options = job.prepared, job.training, job.task.options
    predictor, details = final.predictor, final.details()
    if assessment and final.family:
        assessment = with_deviance(assessment, final.family, training.sample)
    terms = term_summaries(predictor, details.freedom, details.bands, training.rows, training.seed)
    intervals = details.intervals or _calibrated(job, final, details, assessment, terms)
    if (
        isinstance(intervals, StudentIntervals)
        and (predictor.additive or predictor.curve)
        and prepared.unit_weight
    ):
        intervals = following_weights(intervals, predictor, job.final_training, prepared.unit_weight)
    if options.known_errors:
        details = with_chi_squared(details, job.final_training.count)
    needed = {*predictor.columns(), *(intervals.columns() if intervals else ())}
    schemas, held = list(prepared.schemas.values()), assessment.held if assessment else None
    if exposure := options.exposure:
        needed.add(exposure)
        schemas += [ColumnSchema(exposure, prepared.heading.types[exposure])] * (
            exposure not in prepared.schemas
        )
    return ModelRecord(
        target=target_of(job),
        columns=tuple(schema for schema in schemas if schema.name in needed),
        learner=job.request.entry.name,
        formula=job.request.formula,
        objective=(final.family or options.objective).record(),
        weights=options.weights,
        predictor=predictor,
        intervals=intervals,
        coefficients=details.coefficients,
        terms=tuple(terms),
        statistics=training_statistics(
            predictor, details, job.final_training, prepared.training.count, prepared.skipped
        ),
        validation=assessment.validation if assessment else None,
        curves=tuple(details.curves),
        evidence=details.evidence,
        outliers=tuple(prepared.locate(details.outliers)),
        notes=(*prepared.notes, *details.notes, *_notes(job, assessment, terms, intervals is not None)),
        plot_data=gather_plot_data(training.sample, training.seed, schemas, predictor, held, terms, exposure),
        covariance=details.covariance,
        outlier_count=details.outlier_count,
        exposure=exposure,
        likelihood=details.likelihood,
        limits=limits_of(training),
        complete=prepared.complete,
        response=response_of(job),
        analysis=details.analysis,
        settings=Settings(job.request.keywords(), tuple(prepared.schemas)),
        known_errors=options.known_errors,
        weight_rule=weight_rule_of(job, predictor),
        timeline=job.panel.timeline(job.task.schemas, needed) if job.panel else None,
    )


def target_of(job: Job) -> ColumnSchema:
    """Its type tells how to read it in new rows, which depends on its size. Its extremes are not kept."""
    name, heading, rows = job.task.target, job.prepared.heading, job.training.sample
    found = ColumnSchema.of(
        heading.columns[name], heading.types[name], extent_of(rows.as_totals(rows.target))
    )
    return ColumnSchema(name, found.type)


def response_of(job: Job) -> Response | None:
    if not (expression := job.task.formula and job.task.formula.response):
        return None
    types = job.prepared.heading.types
    return Response(expression, tuple(ColumnSchema(name, types[name]) for name in expression.columns()))


def weight_rule_of(job: Job, predictor: Predictor) -> WeightRule | None:
    """For a model that can be inverted."""
    names = [name for name in predictor.columns() if name != job.task.options.by]
    if not (job.task.options.weights and len(names) == 1):
        return None
    rows = job.final_training.sample.take(job.final_training.positions(RULE_ROWS))
    if rows.weights is None or names[0] not in rows.inputs:
        return None
    predictions = predictor.predict(rows.inputs, rows.count)
    return weight_rule(rows.inputs[names[0]], predictions, rows.weights * (job.prepared.unit_weight or 1.0))


def _kinds(job: Job) -> dict[str, str]:
    return {name: schema.type.kind for name, schema in job.task.schemas.items()}


def _varying(job: Job) -> dict[str, str]:
    """The kinds of the columns that neither name a series nor are its time."""
    own = [job.panel.time.name, *job.panel.fixed] if job.panel else []
    return {name: kind for name, kind in _kinds(job).items() if name not in own}


def _calibrated(
    job: Job, final: Learned, details: Details, assessment: Assessment | None, terms: list[TermSummary]
) -> Intervals | None:
    options, predictor, training = job.task.options, final.predictor, job.training
    unit_weight = job.prepared.unit_weight
    kinds, columns = _kinds(job), predictor.term_columns()
    by_importance = [name for term in terms for name in columns[term.name]]
    ranked = {name: kinds[name] for name in (*by_importance, *kinds) if name != options.group}
    held = assessment.held if assessment else None
    if job.panel and knows_its_noise(predictor, training):
        # A column that only the width followed would still need future values.
        used = set(_varying(job)) & set(predictor.columns())
        varying = {name: kind for name, kind in ranked.items() if name in used}
        return forecast_intervals(held, predictor, training, varying, unit_weight, options.objective.quantile)
    if assessment:
        held, improvement = assessment.held, assessment.improvement
    elif options.folds == "none" and (residuals := from_residuals(predictor, training, details.dof)):
        held, improvement = residuals, 1.0
    else:
        return None
    # A family's quantiles cannot widen with the horizon, unless the model knows how its forecasts' variance grows.
    may_widen = bool(predictor.readable_part and predictor.readable_part.forecast_variance)
    if final.family and (not options.time or may_widen or np.mean(training.sample.target == 0) > RARE_ZEROS):
        usual = while_selling(held, training.sample, job.panel) if job.panel else held
        usual = usual or from_residuals(predictor, training, details.dof) or held
        found = family_intervals(final.family, usual, training.sample, unit_weight or 1.0, options.exposure)
        if found:
            return found
    time = options.time if options.time in kinds else None
    knows_groups = options.held_out_group and job.request.entry.models_groups and predictor.additive
    within = final.expected_error if knows_groups else None
    return calibrate(held, training, predictor.transform, ranked, time, improvement, within, unit_weight)


def _notes(
    job: Job, assessment: Assessment | None, terms: list[TermSummary], has_intervals: bool
) -> list[Note]:
    options, training, found = job.task.options, job.training, list(assessment.notes if assessment else ())
    if assessment and job.request.formula is None:
        found += leak_notes(training, _kinds(job), terms, assessment.validation, _varying(job))
    if assessment and options.objective.is_quadratic and not assessment.validation.loss:
        found += wild_row_notes(training.sample, assessment.held)
    # The automatic forecast says for itself which rows it used.
    is_told = (job.panel and job.request.entry.models_groups) or (
        job.task.formula and job.task.formula.is_structured and not assessment
    )
    if training.is_streamed and not is_told:
        found.append(notes.sampled(training.sample.count))
    if not assessment and options.folds != job.request.options.folds:
        found.append(notes.not_validated_by_default())
    elif not assessment:
        found.append(
            notes.not_validated(has_intervals) if options.folds == "none" else notes.too_few_to_validate()
        )
    return found
