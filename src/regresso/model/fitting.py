"""`regresso.fit`: from a table to a validated model."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from regresso import progress
from regresso.assess.held_out import Validated, validate
from regresso.assess.intervals import calibrate
from regresso.assess.learning import learning
from regresso.assess.warnings import leak_notes, wild_row_notes
from regresso.data.schema import ColumnSchema
from regresso.errors import RegressoError
from regresso.learners.learned import Details
from regresso.learners.options import Loss, Options
from regresso.model.job import Job, open_job
from regresso.model.model import Model
from regresso.modelfile.record import ModelRecord
from regresso.modelfile.results import Statistics, TermSummary
from regresso.predictors.additive import Additive
from regresso.predictors.ensemble import Predictor
from regresso.predictors.intervals import Calibrated, Exact
from regresso.present.importance import term_summaries
from regresso.present.plot_data import gather_plot_data
from regresso.runtime.cluster import client_of, run_on
from regresso.runtime.parts import Runner
from regresso.tables.sources.opening import for_workers
from regresso.validation.scores import Spread, r_squared, root_mean_square

LEARNING_ROWS = 20_000
LEARNING_CELLS = 2_000_000


def fit(
    data: Any,
    target: str | None = None,
    *,
    formula: str | None = None,
    drop: Iterable[str] = (),
    model: str = "auto",
    loss: str = "squared",
    weights: str | None = None,
    time: str | None = None,
    group: str | None = None,
    interactions: int | str = "auto",
    penalty: float | None = None,
    folds: int | str | None = None,
    one_se: bool = False,
    stderr: str | None = None,
    seed: int = 0,
    scheduler: Any = None,
    **reading: Any,
) -> Model:
    """Fit, tune and validate a model of `target`, or the one that `formula` describes.

    `data` is a path, a pattern or a list of them, or a Polars, pandas, Arrow or Dask table. A long one is streamed;
    `scheduler`, a Dask scheduler's address, a client or "local", runs the fit on a cluster.

    `model` is "auto" (curves, levels and interactions),
    "linear", "ridge", "lasso", "tree", "forest", "knn", "local", "gaussian" or "blend". `loss` is "squared",
    "huber", "absolute" or "quantile:0.9".

    `weights`, `time` and `group` name columns. With `time`, validation goes forward and the trend is forecast;
    with `group`, it holds out whole groups. `folds` is a count or "loo", and `one_se` picks the simplest degree
    or largest penalty within a standard error of the best. `stderr` is "classical", "hc3" or "cluster".
    `reading` takes `sheet`, `encoding`, `delimiter`, `decimal`, `date_order`, `categorical`, `dates` and `missing`.
    """
    options = Options(
        model, Loss.parse(loss), interactions, penalty, folds, one_se, stderr, weights, time, group, seed
    )
    opening = partial(
        open_job,
        target=target,
        text=formula,
        drop=[drop] if isinstance(drop, str) else list(drop),
        options=options,
        reading=reading,
    )
    if scheduler := scheduler or (client_of(data) if options.can_stream else None):
        if not options.can_stream:
            raise RegressoError(
                "A cluster fits the auto, linear, ridge and lasso models and formulas, with the squared loss."
            )
        data = for_workers(data)
        return Model(run_on(scheduler, lambda runner: _fitted(opening(data, runner=runner), formula, loss)))
    job = opening(data, runner=Runner())
    record = _fitted(job, formula, loss)
    if record.validation is None:
        return Model(record)
    # A copy of some rows waits in memory, never in the file, in case a report asks for the learning curve.
    most = int(np.clip(LEARNING_CELLS // (1 + len(job.rows.inputs)), 1000, LEARNING_ROWS))
    return Model(record, partial(learning, job.learn, job.rows.take(job.rows.positions(most))))


def _fitted(job: Job, formula: str | None, loss: str) -> ModelRecord:
    progress.report("Fitting")
    validated = validate(job.learn, job.rows, job.options, job.learn(job.rows) if job.formula else None)
    if job.final_rows is not job.rows:
        validated.final = job.learn(job.final_rows)
    return _record(job, validated, formula, loss)


def _record(job: Job, validated: Validated, formula: str | None, loss: str) -> ModelRecord:
    predictor, details, prepared = validated.final.predictor, validated.final.details(), job.prepared
    terms = term_summaries(predictor, details.freedom, details.bands, job.rows.sample, job.rows.seed)
    kinds: dict[str, str] = {column.name: column.type.kind for column in prepared.known}
    intervals = _intervals(job, validated, details, terms, kinds)
    needed = {*predictor.columns(), *(intervals.columns() if isinstance(intervals, Calibrated) else ())}
    notes = prepared.notes + details.notes
    if formula is None:
        notes += leak_notes(job.rows, kinds, terms, validated.validation, job.options.time)
    if job.options.loss.name == "squared":
        notes += wild_row_notes(job.rows, validated.held)
    if job.rows.whole:
        notes.append(
            f"All rows were fitted. Terms and intervals were chosen on a sample of {job.rows.count:,}."
        )
    if validated.validation is None:
        notes.append("There are too few rows to validate the model.")
    outliers = [] if details.outliers is None else details.outliers.tolist()
    return ModelRecord(
        target=ColumnSchema(job.target, prepared.heading.types[job.target]),
        columns=tuple(column for column in prepared.known if column.name in needed),
        learner=job.options.model if formula is None or job.options.model != "auto" else "formula",
        formula=formula,
        loss=loss,
        weights=job.options.weights,
        predictor=predictor,
        intervals=intervals,
        coefficients=details.coefficients,
        terms=tuple(terms),
        statistics=_statistics(job, predictor, details),
        validation=validated.validation,
        curves=tuple(details.curves),
        evidence=details.evidence,
        outliers=tuple(prepared.locate(row) for row in outliers),
        notes=tuple(notes),
        plot_data=gather_plot_data(job.rows, job.rows.seed, prepared.known, predictor, validated.held, terms),
    )


def _intervals(
    job: Job, validated: Validated, details: Details, terms: list[TermSummary], kinds: dict[str, str]
) -> Calibrated | Exact | None:
    options, predictor = job.options, validated.final.predictor
    if details.exact and not options.time and not options.group:
        return details.exact
    if validated.held is None:
        return None
    named = predictor.named if isinstance(predictor, Additive) else {}
    used = [name for t in terms for name in (named[t.name][0].term.columns() if named else [t.name])]
    ranked = {name: kinds[name] for name in (*used, *kinds) if name != options.group}
    time = options.time if options.time in kinds else None
    within = (
        validated.final.expected_error
        if options.held_out_group and options.model == "auto" and job.formula is None
        else None
    )
    return calibrate(
        validated.held, job.rows, predictor.transform, ranked, time, validated.improvement, within
    )


def _statistics(job: Job, predictor: Predictor, details: Details) -> Statistics:
    """On the scale where terms add, as textbooks give them: R² is uncentred without an intercept."""
    rows, count = job.final_rows, job.final_rows.whole_count
    if details.sums:
        target, rmse = details.sums.target, details.sums.residuals.size
    else:
        if isinstance(predictor, Additive):
            sample = rows.sample(100_000)
            truth, fitted = (
                predictor.transform.forward(sample.target),
                predictor.total(sample.inputs, sample.count),
            )
        else:
            sample = rows.sample(5000)
            truth, fitted = sample.target, predictor.predict(sample.inputs, sample.count)
        target, rmse = Spread.of(truth, sample.weights), root_mean_square(truth - fitted, sample.weights)
    centred = not job.formula or job.formula.intercept
    r2 = r_squared(rmse, target.deviation if centred else target.size)
    left = 0 if details.dof is None else count - details.dof
    adjusted = None if r2 is None or left <= 0 else 1 - (1 - r2) * (count - centred) / left
    # Weights were scaled to average 1, so this is the deviation of a row of average weight.
    sigma = rmse * (count / left) ** 0.5 if left > 0 else None
    return Statistics(job.prepared.rows.whole_count, job.prepared.skipped, details.dof, r2, adjusted, sigma)
