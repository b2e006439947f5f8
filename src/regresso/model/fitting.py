"""`regresso.fit`: from a table to a validated model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from regresso.errors import DataError, RegressoError, counted, suggest
from regresso.model.contents import Contents, Statistics, shape_of
from regresso.model.doubts import leak_notes, wild_row_notes
from regresso.model.duplicates import merge_copies
from regresso.model.formula_terms import check_columns
from regresso.model.from_formula import learn_formula
from regresso.model.intervals import Calibrated, calibrate
from regresso.model.learned import Details, Exact, Learned, Learner, TermSummary
from regresso.model.learning import learning
from regresso.model.link import Link
from regresso.model.model import Model
from regresso.model.options import Loss, Options
from regresso.model.portrait import portray
from regresso.model.prepare import Prepared, prepare
from regresso.model.rows import Rows
from regresso.model.schema import Known
from regresso.model.validate import Validated, validate
from regresso.tables import ReadOptions, open_table
from regresso.terms.formula import Formula, parse
from regresso.validation.scores import root_mean_square, score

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
    **reading: Any,
) -> Model:
    """Fit, tune and validate a model of `target`, or the one that `formula` describes.

    `data` is a path, or a Polars, pandas or Arrow table. `model` is "auto" (curves, levels and interactions),
    "linear", "ridge" or "lasso"; `loss` is "squared", "huber", "absolute" or "quantile:0.9".

    `weights`, `time` and `group` name columns. With `time`, validation goes forward and the trend is forecast;
    with `group`, it holds out whole groups. `folds` is a count or "loo", and `one_se` picks the simplest degree
    or largest penalty within a standard error of the best. `stderr` is "classical", "hc3" or "cluster".
    `reading` takes `sheet`, `encoding`, `delimiter`, `decimal`, `date_order`, `categorical`, `dates` and `missing`.
    """
    options = Options(
        model, Loss.parse(loss), interactions, penalty, folds, one_se, stderr, weights, time, group, seed
    )
    job = open_job(data, target, formula, drop, options, reading)
    first = job.learn(job.rows) if job.formula else None
    contents = _contents(job, validate(job.learn, job.rows, options, first), formula, loss)
    if contents.validation is None:
        return Model(contents)
    # A copy of some rows waits in memory, never in the file, in case a report asks for the learning curve.
    most = int(np.clip(LEARNING_CELLS // (1 + len(job.rows.inputs)), 1000, LEARNING_ROWS))
    return Model(contents, partial(learning, job.learn, job.rows.take(job.rows.positions(most))))


@dataclass
class Job:
    """The rows of a fit, and how to learn from any subset of them. The automatic model has no `formula`."""

    target: str
    options: Options
    prepared: Prepared
    rows: Rows
    formula: Formula | None
    learn: Learner


def open_job(
    data: Any,
    target: str | None,
    text: str | None,
    drop: Iterable[str],
    options: Options,
    reading: Mapping[str, Any],
) -> Job:
    if (target is None) == (text is None):
        raise RegressoError(
            "Give either a target column or a formula, such as `--target price` or `--formula 'y ~ x'`."
        )
    source = open_table(data, ReadOptions.of(reading))
    dropped = [drop] if isinstance(drop, str) else list(drop)
    roles = [name for name in (options.weights, options.time, options.group) if name]
    for name in dropped + roles:
        if name not in source.names:
            raise DataError(f"There is no column `{name}` in {source.label}. {suggest(name, source.names)}")
    automatic = options.model == "auto" and text is None
    # The automatic model gives each group a shrunken level, so that no other term takes a group's luck for a law.
    reserved = [*dropped, *filter(None, [options.weights, None if automatic else options.group])]
    formula = None if text is None else parse(text, source.names, reserved)
    target = formula.target if formula else str(target)
    predictors = (
        formula.columns()
        if formula
        else [name for name in source.names if name != target and name not in reserved]
    )
    if target in roles or target in dropped or (formula and set(dropped) & set(predictors)):
        clash = target if target in roles + dropped else min(set(dropped) & set(predictors))
        raise RegressoError(f"`{clash}` is given two roles that cannot go together; name it once.")
    table = source.read(
        dict.fromkeys([target, *predictors, *roles]), numeric=filter(None, [target, options.weights])
    )
    prepared = prepare(
        table,
        target,
        predictors,
        options,
        Link.named(formula.transform if formula else None),
        choose=formula is None,
    )
    known, rows = {column.name: column for column in prepared.known}, prepared.rows
    if options.stderr and (
        automatic
        or options.model in ("ridge", "lasso")
        or options.loss.name != "squared"
        or (formula and formula.penalised)
    ):
        raise RegressoError(
            "`stderr` goes with plain least squares: the linear model, or a formula without smooth terms."
        )
    if automatic:
        from regresso.model.auto.learn import learn_auto

        rows = merge_copies(rows) if options.loss.name == "squared" else rows
        if copies := prepared.rows.count - rows.count:
            prepared.notes.append(
                f"Counted {counted(copies, 'exact duplicate row')} as extra weight on the originals."
            )
        return Job(target, options, prepared, rows, None, partial(learn_auto, known, options))
    formula = formula or Formula.linear(target, list(known))
    check_columns(formula, prepared)
    return Job(target, options, prepared, rows, formula, partial(learn_formula, formula, known, options))


def _contents(job: Job, validated: Validated, formula: str | None, loss: str) -> Contents:
    predictor, details, prepared = validated.final.predictor, validated.final.details(), job.prepared
    terms = term_summaries(validated.final, details, job.rows)
    kinds: dict[str, str] = {column.name: column.type.kind for column in prepared.known}
    intervals = _intervals(job, validated, details, terms, kinds)
    needed = {*predictor.columns(), *(intervals.columns() if isinstance(intervals, Calibrated) else ())}
    notes = prepared.notes + details.notes
    if formula is None:
        notes += leak_notes(job.rows, kinds, terms, validated.validation, job.options.time)
    if job.options.loss.name == "squared":
        notes += wild_row_notes(job.rows, validated.held)
    if validated.validation is None:
        notes.append("There are too few rows to validate the model.")
    outliers = [] if details.outliers is None else details.outliers.tolist()
    return Contents(
        target=Known(job.target, prepared.table.types[job.target]),
        columns=tuple(column for column in prepared.known if column.name in needed),
        family=job.options.model if formula is None or job.options.model != "auto" else "formula",
        formula=formula,
        loss=loss,
        weights=job.options.weights,
        predictor=predictor,
        intervals=intervals,
        coefficients=details.coefficients,
        terms=tuple(terms),
        statistics=_statistics(job, validated.final, details),
        validation=validated.validation,
        curves=tuple(details.curves),
        evidence=details.evidence,
        outliers=tuple(prepared.table.locate(row) for row in outliers),
        notes=tuple(notes),
        portrait=portray(job.rows, prepared.known, predictor, validated.held, intervals),
    )


def term_summaries(learned: Learned, details: Details, rows: Rows) -> list[TermSummary]:
    """Most important first."""
    sample, predictor = (
        rows.sample(max(500, min(10_000, 5_000_000 // (1 + len(learned.predictor.effects))))),
        learned.predictor,
    )
    summaries = []
    for name, shares in predictor.explain(sample.inputs, sample.count)[1].items():
        importance = root_mean_square(shares - sample.shares() @ shares, sample.weights)
        summaries.append(
            TermSummary(
                name,
                shape_of(predictor.named[name]),
                importance,
                details.freedom.get(name),
                details.bands.get(name),
            )
        )
    return sorted(summaries, key=lambda term: -term.importance)


def _intervals(
    job: Job, validated: Validated, details: Details, terms: list[TermSummary], kinds: dict[str, str]
) -> Calibrated | Exact | None:
    options, predictor = job.options, validated.final.predictor
    if details.exact and not options.time and not options.group:
        return details.exact
    if validated.held is None:
        return None
    used = [name for term in terms for name in predictor.named[term.name][0].term.columns()]
    ranked = {name: kinds[name] for name in (*used, *kinds) if name != options.group}
    time = options.time if options.time in kinds else None
    within = validated.final.expected_error if options.group and job.formula is None else None
    return calibrate(validated.held, job.rows, predictor.link, ranked, time, validated.improvement, within)


def _statistics(job: Job, learned: Learned, details: Details) -> Statistics:
    """On the link's scale, as textbooks give them: R² is uncentred without an intercept."""
    rows, predictor = job.rows, learned.predictor
    measured = rows if details.residuals is not None else rows.sample(100_000)
    target = predictor.link.forward(measured.target)
    residuals = (
        target - predictor.total(measured.inputs, measured.count)
        if details.residuals is None
        else details.residuals
    )
    found, centred, left = (
        score(target, residuals, measured.weights),
        not job.formula or job.formula.intercept,
        rows.count - details.dof,
    )
    r2 = (
        found.r2
        if centred or not np.any(target)
        else 1 - (found.rmse / root_mean_square(target, measured.weights)) ** 2
    )
    adjusted = None if r2 is None or left <= 0 else 1 - (1 - r2) * (rows.count - centred) / left
    # Weights were scaled to average 1; the deviation is that of a row of average weight.
    sigma = found.rmse * (rows.count / left) ** 0.5 if left > 0 else None
    return Statistics(job.prepared.rows.count, job.prepared.skipped, float(details.dof), r2, adjusted, sigma)
