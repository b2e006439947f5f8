"""`Model.evaluate`: how a model does on rows whose target is known, and where."""

from dataclasses import dataclass, fields
from functools import partial
from itertools import count
from typing import Any, cast

import numpy as np

from regresso.assess.slices import TENTHS, Slices
from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.errors import DataError, suggest
from regresso.model.monitoring.drift import Shares, drift_of, levels_of
from regresso.model.scoring import has_intervals, scoring_of, targeted_rows
from regresso.modelfile.record import ModelRecord
from regresso.objectives.families import family_named
from regresso.objectives.family import Family
from regresso.runtime.parts import merged
from regresso.tables import Source
from regresso.validation.scores import Spread, Tally

# A table by a column of text has a row for each level, up to this many.
MOST_LEVELS = 10_000


@dataclass(frozen=True)
class _Sums:
    """`outside` counts the targets that the family does not allow, and `unscored` the rows without a prediction.

    `below` is of whether each target is at most its prediction.
    """

    unscored: int
    shares: Shares
    tally: Tally | None = None
    by_prediction: Slices | None = None
    by_column: Slices | None = None
    deviance: Spread | None = None
    outside: int = 0
    below: Spread | None = None

    def __add__(self, other: "_Sums") -> "_Sums":
        pairs = ((getattr(self, own.name), getattr(other, own.name)) for own in fields(self))
        return _Sums(*(merged(lambda a, b: a + b, *pair) for pair in pairs))


def _sums(record: ModelRecord, level: float, has_weights: bool, by_labels: bool, rows: Rows) -> _Sums | None:
    if not rows.count:
        return None
    shares, scoring = Shares.of(record, rows), scoring_of(record, rows.inputs, rows.count)
    rates, is_scored = scoring.rates, np.isfinite(scoring.rates)
    if not is_scored.any():
        return _Sums(rows.count, shares)
    if unscored := int(np.count_nonzero(~is_scored)):
        rows, rates = rows.take(is_scored), rates[is_scored]
        scoring = scoring_of(record, rows.inputs, rows.count)
    weights = rows.weights_of_totals()
    scoring.weights = weights if has_weights else None
    (lower, upper), target = scoring.interval(level), rows.as_totals(rows.target)
    rounding = 0.0 if rows.exposures is None else 1e-12 * np.abs(target)
    inside = (lower <= target + rounding) & (target - rounding <= upper)
    covered = inside if has_intervals(record) else np.full(rows.count, np.nan)
    deviance, outside = None, 0
    if record.objective.is_family:
        family = cast(Family, family_named(record.objective.name, record.objective.link))
        outside, losses = int(family.outside(rows.target).sum()), family.as_measure(np.asarray).loss
        deviance = None if outside else Spread.of(rows.as_totals(2 * losses(rows.target, rates)), weights)
    return _Sums(
        unscored,
        shares,
        Tally.of(target, target - scoring.predictions, inside, weights),
        Slices.of(rates, rows, rates, covered),
        None if rows.groups is None else Slices.of(rows.groups, rows, rates, covered, by_labels),
        deviance,
        outside,
        Spread.of((target <= scoring.predictions) * 1.0, weights),
    )


def _range_label(schema: ColumnSchema, low: float, high: float) -> str:
    if schema.type.kind == "text":
        return schema.label(low if low >= 0 else np.nan)
    if schema.type.kind == "number" and high > low and not schema.type.zero:
        return f"{low:.6g} to {high:.6g}"
    return f"{schema.label(low)} to {schema.label(high)}" if high > low else schema.label(low)


def evaluate(record: ModelRecord, source: Source, level: float, by: str | None) -> dict[str, Any]:
    if by is not None and by not in source.names:
        raise DataError(f"There is no column `{by}` in {source.label}. {suggest(str(by), source.names)}")
    table, roles, parts = targeted_rows(record, source, beside=by)
    schema = ColumnSchema(by, table.heading.types[by], table.heading.columns[by].levels) if by else None
    if schema and len(schema.levels) > MOST_LEVELS:
        raise DataError(
            f"`{by}` has {len(schema.levels):,} levels, and a table by it may have {MOST_LEVELS:,}."
        )
    is_labels = bool(
        schema and (schema.levels or 0 < len(levels_of(record).get(schema.name, ())) <= MOST_LEVELS)
    )
    found = parts.reduce(partial(_sums, record, level, bool(roles.weights), is_labels))
    if not (found.tally and found.by_prediction):
        raise DataError(
            f"The model has no prediction for any row of {source.label}. `predict` flags each with why."
        )
    scores, errors, numbers = found.tally.scores(), found.tally.errors, count(1)
    figures: dict[str, Any] = {
        "rows": scores.rows,
        "rmse": scores.rmse,
        "mae": scores.mae,
        "r2": scores.r2,
        "coverage": found.tally.hits.mean if has_intervals(record) else None,
        "bias": -errors.mean + 0.0,
        "below": found.below.mean if found.below else None,
        "actual": found.tally.truth.mean,
        "unscored_rows": found.unscored,
        "tenths": found.by_prediction.table("tenth", lambda low, high: next(numbers), TENTHS),
        "drift": drift_of(record, found.shares),
    }
    if found.deviance and not found.outside:
        figures["deviance"] = found.deviance.mean
    if schema and found.by_column:
        figures["by"] = found.by_column.table("level", partial(_range_label, schema))
    return figures
