"""`Model.refit`: the same terms on other rows, with notes on what moved."""

from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from regresso import notes
from regresso.data.rows import Rows
from regresso.errors import DataError, RegressoError, listing
from regresso.learners.catalogue import DEFAULT, MODELS, saved_entry
from regresso.model.job import Job, open_job
from regresso.model.request import Request
from regresso.model.running import run_job
from regresso.model.scoring import Scoring, scoring_of
from regresso.modelfile.record import ModelRecord
from regresso.notes import Note
from regresso.predictors.intervals import CalibratedIntervals
from regresso.runtime.parts import Runner
from regresso.tables import Column, ReadOptions, open_table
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


def _as_known(record: ModelRecord, job: Job, rows: Rows) -> Scoring:
    """The rows as a model's own columns code them."""
    inputs = {}
    for own in record.columns:
        x = rows.inputs.get(own.name, rows.exposures if own.name == record.exposure else None)
        x = np.full(rows.count, np.nan) if x is None else x
        if own.type.kind == "text" and (schema := job.task.schemas.get(own.name)):
            x = own.numbers(
                Column(own.name, "text", np.nan_to_num(x, nan=-1).astype(np.int32), schema.levels)
            )
        inputs[own.name] = x
    return scoring_of(record, inputs, rows.count)


def _moved_coefficients(before: ModelRecord, after: ModelRecord) -> list[Note]:
    if not saved_entry(after.learner).fits_formula:
        return []
    old, new = dict(zip(before.coefficients.terms, before.coefficients.estimates)), after.coefficients
    moves = [
        (abs(value - old[term]) / stderr, term, old[term], value)
        for term, value, stderr in zip(new.terms, new.estimates, new.stderrs)
        if term in old and stderr and abs(value - old[term]) > MOVED_STDERRS * stderr
    ]
    return [
        notes.moved_coefficients([own[1:] for own in sorted(moves, reverse=True)[:MOST_NAMED]], len(moves))
    ] * bool(moves)


def _what_moved(before: ModelRecord, after: ModelRecord, job: Job) -> list[Note]:
    rows = job.training.rows(COMPARED_ROWS)
    old, new = (_as_known(record, job, rows) for record in (before, after))
    is_known, weights = np.isfinite(new.predictions - old.predictions), rows.weights_of_totals()

    def spread(values: np.ndarray) -> Spread:
        return Spread.of(values[is_known], None if weights is None else weights[is_known])

    moves = spread(new.predictions - old.predictions)
    said = [
        notes.refitted(
            before.statistics.rows,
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
    levels = {own.name: own.levels for own in before.columns}
    for own in after.columns:
        earlier = levels.get(own.name, own.levels)
        added, gone = (sorted(set(a) - set(b)) for a, b in [(own.levels, earlier), (earlier, own.levels)])
        said += [notes.changed_levels(own.name, added, gone)] * bool(added or gone)
    return said + _moved_coefficients(before, after)


def refitted(record: ModelRecord, data: Any, reading: dict[str, Any]) -> ModelRecord:
    source = open_table(data, ReadOptions.of(reading))
    job = open_job(source, _request(record, list(source.names), reading), Runner())
    found = run_job(job)
    return structs.replace(found, notes=(*_what_moved(record, found, job), *found.notes))
