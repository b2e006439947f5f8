"""`Model.refit`: the same terms on other rows, with notes on what moved."""

from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from regresso import notes
from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema, inputs_of
from regresso.errors import DataError, RegressoError, listing
from regresso.learners.catalogue import DEFAULT, MODELS, saved_entry
from regresso.model.job import Job, open_job
from regresso.model.monitoring.drift import levels_of
from regresso.model.request import Request
from regresso.model.running import run_job
from regresso.model.scoring import Scoring, scoring_of
from regresso.modelfile.record import ModelRecord
from regresso.notes import Note
from regresso.predictors.intervals import CalibratedIntervals
from regresso.runtime.parts import Runner
from regresso.tables import Column, ReadOptions, Source, open_table
from regresso.tables.sources.source import each_part
from regresso.validation.scores import Spread

# The two models are compared on this many rows.
COMPARED_ROWS = 5000
# So many terms and coefficients are named. A coefficient has moved if by this many of its new standard errors.
MOST_NAMED, MOVED_STDERRS = 5, 2


def _older_keywords(record: ModelRecord) -> dict[str, Any]:
    """What a file of format 1, which did not keep its options, still shows of them."""
    method, intervals = record.coefficients.method, record.intervals
    if method == "cluster" or (record.validation and "grouped" in record.validation.method):
        raise RegressoError(
            "This model was saved without the name of its `group` column. Fit it again instead."
        )
    horizon = intervals.horizon if isinstance(intervals, CalibratedIntervals) else None
    return {
        "model": record.learner if record.learner in MODELS else DEFAULT.name,
        "weights": record.weights,
        "time": horizon.column if horizon else None,
        "stderr": method if method == "hc3" else None,
        "incomplete": "fill",
    }


def _request(record: ModelRecord, names: list[str], reading: dict[str, Any]) -> Request:
    entry, objective, settings = saved_entry(record.learner), record.objective, record.settings
    if not (entry.fits_formula or entry is DEFAULT):
        raise RegressoError(
            f"The {record.learner} model has no terms to keep. Fit it to the new rows instead."
        )
    keywords: dict[str, Any] = dict(settings.options) if settings else _older_keywords(record)
    if not objective.is_family:
        keywords["loss"] = objective.name
    needed = (
        settings.predictors if settings and entry is not DEFAULT else [own.name for own in record.columns]
    )
    if lacking := [name for name in needed if name not in names]:
        raise DataError(f"The model needs {listing(lacking)}, which the new rows lack.")
    roles: list[Any] = [
        record.target.name,
        record.exposure,
        *(own.name for own in (record.response.columns if record.response else ())),
    ]
    roles += [keywords.get(name) for name in ("weights", "sigma", "exposure", "time", "by")] + [
        *np.ravel(keywords.get("group", []))
    ]
    roles += [*keywords.get("increasing", ()), *keywords.get("decreasing", ())]
    dropped = [name for name in names if name not in {*needed, *roles}]
    request = Request.of(
        None if record.formula else record.target.name, record.formula, dropped, **keywords, **reading
    )
    return replace(request, earlier=record)


def _constant(own: ColumnSchema, source: Source) -> float:
    """The one value of a column that the new fit left out, as it does not vary."""
    for part in each_part(source, [own.name]):
        x = inputs_of([own], part.read([own.name], known={own.name: own.type}))[own.name]
        if len(x := x[~np.isnan(x)]):
            return float(x[0])
    return np.nan


def _as_known(record: ModelRecord, job: Job, rows: Rows, source: Source) -> Scoring:
    """The rows as a model's own columns code them."""
    inputs = {}
    for own in record.columns:
        x = rows.inputs.get(own.name, rows.exposures if own.name == record.exposure else None)
        if x is None:
            x = np.full(rows.count, _constant(own, source))
        elif own.type.kind == "text" and (schema := job.task.schemas.get(own.name)):
            x = own.numbers(
                Column(own.name, "text", np.nan_to_num(x, nan=-1).astype(np.int32), schema.levels)
            )
        inputs[own.name] = x
    return scoring_of(record, inputs, rows.count)


def _moved_coefficients(before: ModelRecord, after: ModelRecord, rebased: list[str]) -> list[Note]:
    """The `rebased` columns have another first level, from which their coefficients are measured."""
    if not saved_entry(after.learner).fits_formula:
        return []
    if rebased:
        return [notes.rebased(rebased)]
    old, new = dict(zip(before.coefficients.terms, before.coefficients.estimates)), after.coefficients
    moves = [
        (abs(value - old[term]) / stderr, term, old[term], value)
        for term, value, stderr in zip(new.terms, new.estimates, new.stderrs)
        if term in old and stderr and abs(value - old[term]) > MOVED_STDERRS * stderr
    ]
    return [
        notes.moved_coefficients([own[1:] for own in sorted(moves, reverse=True)[:MOST_NAMED]], len(moves))
    ] * bool(moves)


def _what_moved(before: ModelRecord, after: ModelRecord, job: Job, source: Source) -> list[Note]:
    rows = job.training.rows(COMPARED_ROWS)
    old, new = (_as_known(record, job, rows, source) for record in (before, after))
    is_known, weights = np.isfinite(new.predictions - old.predictions), rows.weights_of_totals()

    def spread(values: np.ndarray) -> Spread:
        return Spread.of(values[is_known], None if weights is None else weights[is_known])

    moves = spread(new.predictions - old.predictions)
    said = [
        notes.refitted(
            before.statistics.rows,
            rows.count if rows.count < after.statistics.rows else None,
            moves.size,
            moves.mean,
            spread(rows.as_totals(rows.target) - new.predictions).size,
        )
    ]
    if before.predictor.additive and after.predictor.additive:
        first, second = old.explanation(), new.explanation()
        shared = [term.name for term in after.terms if f"effect of {term.name}" in first]
        sizes = {
            name: spread(second[f"effect of {name}"] - first[f"effect of {name}"]).deviation
            for name in shared
        }
        if largest := sorted(
            ((size, name) for name, size in sizes.items() if size > 0.1 * moves.size > 0), reverse=True
        ):
            said.append(notes.moved_terms([(name, size) for size, name in largest[:MOST_NAMED]]))
        if lost := [term.name for term in before.terms if term.name not in shared]:
            said.append(notes.lost_terms(lost))
    if (by := job.task.options.by) in rows.inputs and by:
        values, places = np.unique(rows.inputs[by][is_known], return_inverse=True)
        squares = np.bincount(places, (new.predictions - old.predictions)[is_known] ** 2) / np.bincount(
            places
        )
        label = job.task.schemas[by].label
        if most := [
            at for at in np.argsort(-squares)[:MOST_NAMED] if squares[at] ** 0.5 > 0.1 * moves.size > 0
        ]:
            said.append(notes.moved_terms([(label(values[at]), squares[at] ** 0.5) for at in most], "groups"))
    earlier, rebased = _labels(before), []
    for name, labels in _labels(after).items():
        own = earlier.get(name, labels)
        added, gone = (
            [x for x in a if x not in known] for a, known in [(labels, set(own)), (own, set(labels))]
        )
        said += [notes.changed_levels(name, added, gone)] * bool(added or gone)
        is_contrast = any(f"{name}[" in term or f"({name})[" in term for term in after.coefficients.terms)
        rebased += [name] * (is_contrast and labels[:1] != own[:1])
    return said + _moved_coefficients(before, after, rebased)


def _labels(record: ModelRecord) -> dict[str, list[str]]:
    levels = levels_of(record)
    return {
        own.name: list(map(own.label, levels[own.name].tolist()))
        for own in record.columns
        if own.name in levels
    }


def refitted(record: ModelRecord, data: Any, reading: dict[str, Any]) -> ModelRecord:
    source = open_table(data, ReadOptions.of(reading))
    job = open_job(source, _request(record, list(source.names), reading), Runner())
    found = run_job(job)
    return structs.replace(found, notes=(*_what_moved(record, found, job, source), *found.notes))
