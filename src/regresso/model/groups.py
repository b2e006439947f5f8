"""`--by`: a separate fit for each level of a column, kept as one record."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from regresso import notes, progress
from regresso.assess.held_out import LEAST_ROWS
from regresso.bases import Levels
from regresso.data.extent import extent_of
from regresso.data.limits import limits_of
from regresso.data.prepare import Prepared
from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.data.training import Training
from regresso.errors import DataError, RegressoError
from regresso.inference.coefficients import Coefficients
from regresso.learners.catalogue import CURVE
from regresso.learners.structured.stack import Failures, StackedFits, can_stack, fit_stack
from regresso.linear.solution import Evidence
from regresso.model.gathering import response_of, target_of, weight_rule_of
from regresso.model.job import Job, job_of
from regresso.model.request import Request
from regresso.modelfile.record import Groups, ModelRecord, Settings
from regresso.modelfile.results import Statistics, Validation
from regresso.notes import Note
from regresso.predictors.ensemble import Predictor, Switch, rows_by_place
from regresso.predictors.stacked import Stacked
from regresso.predictors.transform import TargetTransform
from regresso.present.importance import term_summaries
from regresso.present.plot_data import gather_plot_data
from regresso.terms.expression import Expression, column
from regresso.terms.labels import value_label
from regresso.terms.term import Factor
from regresso.validation.scores import ForecastScores, Scores, Spread, r_squared

# Groups that need their rows are gathered from a long table in batches of about this many cells.
BATCH_CELLS = 25_000_000
# Each takes a fit and a record of its own.
MOST_SEPARATE_FITS = 20_000
# The whole model's terms and charts come from this many rows.
SHOWN_ROWS = 5000


def _sizes(by: str, rows: Rows) -> dict[float, int]:
    return dict(zip(*(own.tolist() for own in np.unique(rows.inputs[by], return_counts=True))))


def _added(left: dict[float, int], right: dict[float, int]) -> dict[float, int]:
    return left | {value: count + left.get(value, 0) for value, count in right.items()}


def _between(by: str, low: float, high: float, rows: Rows) -> list[Rows]:
    is_inside = (rows.inputs[by] >= low) & (rows.inputs[by] <= high)
    return [rows if is_inside.all() else rows.take(is_inside)]


def _each_group(training: Training, by: str) -> Iterator[tuple[float, Rows]]:
    """In order. The rows have their positions."""
    sizes = training.reduce(partial(_sizes, by), _added)
    if len(sizes) > MOST_SEPARATE_FITS:
        raise DataError(
            f"`{by}` has {len(sizes):,} levels. More than {MOST_SEPARATE_FITS:,} can be fitted only by plain least "
            "squares with classical errors, and without `folds`."
        )
    values = np.array(sorted(sizes))
    cells = np.cumsum([sizes[value] for value in values.tolist()]) * (1 + len(training.sample.inputs))
    done = 0
    for _, places in rows_by_place(cells // BATCH_CELLS * training.is_streamed):
        batch = Rows.joined(training.reduce(partial(_between, by, values[places[0]], values[places[-1]])))
        batch = (
            batch if training.is_streamed else dataclasses.replace(batch, positions=np.arange(batch.count))
        )
        for place, rows in rows_by_place(np.searchsorted(values, batch.inputs[by])):
            progress.report("Fitting the groups", (done := done + 1) / len(values))
            yield float(values[place]), batch.take(rows)


def _within(schema: ColumnSchema, x: np.ndarray) -> ColumnSchema:
    """With the range and gaps of one group. The levels stay, as they say what each code means."""
    ends = extent_of(x)
    present = ends[~np.isnan(ends)].astype(np.float64).tolist()
    has_range = schema.range and present
    return replace(
        schema, range=(present[0], present[-1]) if has_range else schema.range, gaps=len(present) < len(ends)
    )


def _request_of_group(job: Job, value: float) -> Request:
    """A refit keeps the terms of this group's earlier model, and searches if it had none."""
    request, by = job.request, str(job.task.options.by)
    earlier = request.earlier
    if earlier and earlier.groups and isinstance(earlier.predictor, Switch):
        schema = next(own for own in earlier.columns if own.name == by)
        known = dict(
            zip(map(schema.label, earlier.predictor.key.basis.levels.tolist()), earlier.groups.records)
        )
        earlier = known.get(job.task.schemas[by].label(value))
    return dataclasses.replace(
        request, options=dataclasses.replace(request.options, by=None), earlier=earlier
    )


def _job_of_group(job: Job, value: float, rows: Rows) -> Job:
    task, whole, positions = job.task, job.prepared, np.asarray(rows.positions)
    schemas = {
        name: _within(own, rows.inputs[name]) for name, own in task.schemas.items() if name != task.options.by
    }
    unit = None if rows.weights is None else task.unit_weight * float(rows.weights.mean())
    training = Training.in_memory(
        dataclasses.replace(rows, inputs={name: rows.inputs[name] for name in schemas}), job.training.seed
    )
    heading = dataclasses.replace(whole.heading, n_rows=rows.count)
    prepared = Prepared(
        heading, training, schemas, [], lambda at: whole.locate(positions[at]), unit, whole.complete
    )
    options = dataclasses.replace(task.options, by=None)
    return job_of(
        _request_of_group(job, value),
        dataclasses.replace(task, schemas=schemas, options=options, unit_weight=unit or 1.0),
        prepared,
    )


def _one_by_one(job: Job, run: Callable[[Job], ModelRecord]) -> tuple[dict[float, ModelRecord], Failures]:
    records, failed = {}, []
    for value, rows in _each_group(job.training, str(job.task.options.by)):
        try:
            with progress.listening(lambda step, share: None):
                record = run(_job_of_group(job, value, rows)) if rows.count >= LEAST_ROWS else None
        except RegressoError as error:
            failed.append((value, rows.count, str(error)))
            continue
        if record and not (record.analysis and record.statistics.rows <= (record.statistics.dof or 0)):
            records[value] = record
        else:
            failed.append((value, rows.count, notes.TOO_FEW_ROWS))
    return records, failed


def _with_reference_notes(
    records: dict[float, ModelRecord], schemas: Mapping[str, ColumnSchema]
) -> dict[float, ModelRecord]:
    """A group that lacks the usual reference level compares its other levels with another."""

    def references(record: ModelRecord) -> dict[Expression, float]:
        factors = record.predictor.level_factors()
        return {
            f.arguments[0]: f.basis.values[f.basis.omitted]
            for f in factors
            if isinstance(f.basis, Levels) and f.basis.reference
        }

    own = {value: references(record) for value, record in records.items()}
    counts = Counter(pair for found in own.values() for pair in found.items())
    return {
        value: replace(record, notes=(*record.notes, *_reference_notes(own[value], counts, schemas)))
        for value, record in records.items()
    }


def _reference_notes(
    own: dict[Expression, float], counts: Counter, schemas: Mapping[str, ColumnSchema]
) -> Iterator[Note]:
    for x, level in own.items():
        # Among equally common references the first is the usual one, as it is by default.
        usual = min((pair for pair in counts if pair[0] == x), key=lambda pair: (-counts[pair], pair[1]))[1]
        if level != usual:
            yield notes.other_reference(str(x), *(value_label(x, value, schemas) for value in (usual, level)))


def _pooled(found: list[Validation]) -> Validation:
    """The groups' held-out rows as one set. The baseline is each group's own."""
    shares = np.array([own.scores.rows for own in found]) / (rows := sum(own.scores.rows for own in found))
    errors, stderrs, baselines = np.array(
        [(own.scores.rmse, own.scores.rmse_stderr, own.baseline_rmse) for own in found]
    ).T
    rmse, baseline = (float(np.hypot.reduce(np.sqrt(shares) * own)) for own in (errors, baselines))
    stderr = float(np.hypot.reduce(shares * stderrs * (errors / (rmse or 1.0))))
    mae = float(shares @ [own.scores.mae for own in found])
    methods = {own.method for own in found}
    method = f"{methods.pop() if len(methods) == 1 else 'held-out rows'} within each group"
    scores, ahead = Scores(rows, rmse, mae, r_squared(rmse, baseline), stderr), None
    if forecasts := [own.forecast for own in found if own.forecast]:
        lag = max(own.lag for own in forecasts)
        ahead = ForecastScores(lag, max(own.scored_horizon for own in forecasts), (), (), ())
    return Validation(method, scores, baseline, forecast=ahead)


def _notes_of(job: Job, groups: Groups, labels: Callable[[float], str], values: np.ndarray) -> list[Note]:
    """A note that several groups share is said once. Those that tell only of choices stay with their groups."""
    by_reason: dict[str, list[str]] = defaultdict(list)
    for value, _, reason in groups.failed:
        by_reason[reason].append(labels(value))
    said = [notes.failed_groups(groups.column, own, reason) for reason, own in by_reason.items()][
        : notes.MOST_NAMED
    ]
    shared: dict[Note, list[str]] = defaultdict(list)
    for value, record in zip(values.tolist(), groups.records):
        for note in record.notes:
            shared[note].append(labels(value))
    everywhere = [note for note, own in shared.items() if len(own) == len(values)]
    warnings = [
        notes.in_groups(note, own)
        for note, own in shared.items()
        if note.is_warning and len(own) < len(values)
    ]
    rest = [notes.more_in_groups(len(warnings) - notes.MOST_NAMED)] * (len(warnings) > notes.MOST_NAMED)
    return [*job.prepared.notes, *said, *everywhere, *warnings[: notes.MOST_NAMED], *rest]


def _statistics(
    job: Job, predictor: Stacked | Switch, groups: Groups, fits: StackedFits | None, few: Rows
) -> Statistics:
    """Of all fitted rows together. A stack's are exact, and on the scale where terms add."""
    skipped = job.prepared.skipped + sum(count for _, count, _ in groups.failed)
    if fits:
        stack, means = fits.stack, fits.predictor.centre[:, -1]
        weights, rows, used = stack.counts * stack.units, int(stack.counts.sum()), float(fits.freedom.sum())
        squares, whole = float(stack.squares @ stack.units), float(stack.total_squares @ stack.units)
        whole += float(weights @ np.square(means - weights @ means / weights.sum()))
        r2, noise = (
            r_squared(squares**0.5, whole**0.5),
            float(squares / weights.sum() * rows / (rows - used)) ** 0.5,
        )
        adjusted = None if r2 is None else 1 - (1 - r2) * (rows - stack.has_intercept) / (rows - used)
        return Statistics(rows, skipped, used, r2, adjusted, noise)
    own = [record.statistics for record in groups.records]
    truth, weights_of_totals = few.as_totals(few.target), few.weights_of_totals()
    errors = truth - few.as_totals(predictor.predict(few.inputs, few.count))
    r2 = r_squared(Spread.of(errors, weights_of_totals).size, Spread.of(truth, weights_of_totals).deviation)
    dof = None if any(one.dof is None for one in own) else float(sum(one.dof or 0 for one in own))
    return Statistics(
        sum(one.rows for one in own), skipped + sum(one.skipped_rows for one in own), dof, r2, None, None
    )


def fit_groups(job: Job, run: Callable[[Job], ModelRecord]) -> ModelRecord:
    """`run` fits one group, unless all can be fitted at once."""
    task, entry, by = job.task, job.request.entry, str(job.task.options.by)
    predictor: Stacked | Switch | None = None
    records: dict[float, ModelRecord] = {}
    stack = None
    if can_stack(task, entry.tests_coefficients and entry is not CURVE):
        predictor, stack, failed = fit_stack(task, job.training)
    else:
        records, failed = _one_by_one(job, run)
    if records:
        records = _with_reference_notes(records, task.schemas)
        parts = tuple(record.predictor for record in records.values())
        predictor = Switch(Factor((column(by),), Levels(np.array(list(records)))), parts, TargetTransform())  # type: ignore[arg-type]
    if predictor is None:
        value, _, reason = max(failed, key=lambda own: own[1])
        raise DataError(
            f"No level of `{by}` could be fitted. In the largest, `{task.schemas[by].label(value)}`: {reason}"
        )
    groups = Groups(by, tuple(records.values()), stack, tuple(failed))
    fits = StackedFits(predictor, stack, task.schemas) if isinstance(predictor, Stacked) and stack else None
    said = _notes_of(job, groups, task.schemas[by].label, predictor.key.basis.levels)
    if fits and fits.is_dropped.any():
        names = np.array(fits.labels[fits.stack.has_intercept :])[fits.stack.null.any(axis=0)].tolist()
        said.append(notes.dropped_in_groups(names, int(fits.is_dropped.any(axis=1).sum())))
    if fits:
        said += [notes.not_validated_by_default()] * (job.request.options.folds is None)
    rows = job.training.sample if records else job.training.rows(SHOWN_ROWS)
    if not (is_fitted := predictor.places(rows.inputs) >= 0).any():
        rows = Rows.joined(job.training.reduce(partial(_between, by, *predictor.key.basis.levels[[0, 0]])))
    shown = Training.in_memory(rows.take(is_fitted) if is_fitted.any() else rows, job.training.seed)
    return _whole(
        job, predictor, groups, shown, said, _statistics(job, predictor, groups, fits, shown.sample)
    )


def _whole(
    job: Job, predictor: Predictor, groups: Groups, shown: Training, said: list[Note], statistics: Statistics
) -> ModelRecord:
    task, options, types = job.task, job.task.options, job.prepared.heading.types
    terms = term_summaries(predictor, {}, {}, shown.rows, shown.seed)
    needed = {*predictor.columns(), *(own.name for record in groups.records for own in record.columns)}
    schemas = {
        name: task.schemas.get(name) or ColumnSchema(name, types[name]) for name in types if name in needed
    }
    validated = [record.validation for record in groups.records if record.validation]
    objectives = {
        (record.objective.name, record.objective.link): record.objective for record in groups.records
    }
    converged = all(record.evidence.converged for record in groups.records)
    return ModelRecord(
        target=target_of(job),
        columns=tuple(schemas.values()),
        learner=job.request.entry.name,
        formula=job.request.formula,
        objective=objectives.popitem()[1] if len(objectives) == 1 else options.objective.record(),
        weights=options.weights,
        predictor=predictor,
        intervals=None,
        coefficients=Coefficients((), (), (), 0.0, None, False),
        terms=tuple(terms),
        statistics=statistics,
        validation=_pooled(validated) if validated else None,
        curves=(),
        evidence=Evidence(
            "moments by group" if groups.stack else "a fit for each group",
            "`by` was given",
            converged=converged,
        ),
        outliers=tuple(place for record in groups.records for place in record.outliers),
        notes=tuple(said),
        plot_data=gather_plot_data(
            shown.sample, shown.seed, list(schemas.values()), predictor, None, terms, options.exposure
        ),
        outlier_count=sum(record.outlier_count for record in groups.records),
        exposure=options.exposure,
        limits=limits_of(shown),
        complete=job.prepared.complete,
        response=response_of(job),
        known_errors=options.known_errors,
        weight_rule=weight_rule_of(job, predictor) if groups.stack else None,
        groups=groups,
        settings=Settings(job.request.keywords(), tuple(task.schemas)),
    )
