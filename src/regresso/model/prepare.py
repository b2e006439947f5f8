"""From a table to the rows that a model learns from, with a note for everything left out."""

import re
from dataclasses import dataclass

import numpy as np

from regresso.errors import DataError, counted, listing
from regresso.model.link import Link
from regresso.model.options import Options
from regresso.model.rows import Rows
from regresso.model.schema import Known, inputs_of, known_columns
from regresso.tables import Column, Table

MOST_LEVELS = 1_000_000
# A numeric identifier is known by its name: by the last word, or by the whole.
_ID_ENDINGS = {"id", "uid", "uuid", "guid", "key", "no", "nr", "number", "num", "serial"}
_ID_NAMES = {"index", "idx", "row", "rowid", "rownames", "unnamed", "column", "n", "obs", "record"}
_TIME_WORDS = {"time", "year", "quarter", "month", "week", "day", "hour", "period", "step", "cycle", "epoch"}


@dataclass
class Prepared:
    """`table` holds the same rows as `rows`."""

    table: Table
    rows: Rows
    known: list[Known]
    notes: list[str]
    skipped: int


def _refuse(table: Table, name: str, wrong: np.ndarray, problem: str) -> None:
    if wrong.any():
        first = table.locate(int(wrong.argmax()))
        raise DataError(
            f"In {table.source}, column `{name}`, {counted(int(wrong.sum()), 'row')} (first at {first}): {problem}"
        )


def usable_rows(table: Table, target: str, weights: str | None) -> tuple[Table, np.ndarray, list[str]]:
    """The rows that have a target and a weight above zero, a mask of them, and notes on the rest."""
    usable, notes = ~table.columns[target].missing(), []
    if not usable.any():
        raise DataError(f"There are no rows with a value of `{target}` in {table.source}.")
    if not usable.all():
        notes.append(f"Skipped {counted(int((~usable).sum()), 'row')} without `{target}`.")
    if weights:
        values = table.columns[weights].values
        _refuse(
            table,
            weights,
            usable & np.isnan(values),
            "the weight is missing. Fill it in, or use 0 to skip the row.",
        )
        _refuse(table, weights, usable & (values < 0), "the weight is negative. Weights must be 0 or more.")
        if zeros := int((usable & (values == 0)).sum()):
            notes.append(f"Skipped {counted(zeros, 'row')} of weight zero.")
        usable &= values > 0
        if not usable.any():
            raise DataError(f"Every weight in `{weights}` is zero; at least one must be positive.")
    return table if usable.all() else table.take(usable.nonzero()[0]), usable, notes


def prepare(
    table: Table, target: str, predictors: list[str], options: Options, link: Link, choose: bool
) -> Prepared:
    """With `choose`, predictors that cannot help are left out."""
    total, notes = table.n_rows, list(table.notes)
    table, _, skipping = usable_rows(table, target, options.weights)
    notes += skipping
    y = table.columns[target].values.astype(np.float64, copy=False)
    problem = f"{link.describe(target)} is undefined. Fit `{target}` itself, or drop those rows."
    _refuse(table, target, ~link.admits(y), problem)
    if options.time and table.columns[options.time].kind == "text":
        raise DataError(f"The time column `{options.time}` holds text; it must hold dates or numbers.")
    keys = {}
    for role, name in [("groups", options.group), ("times", options.time)]:
        if name:
            _refuse(
                table,
                name,
                table.columns[name].missing(),
                f"a value is missing, and {role} cannot be. Fill it in.",
            )
            keys[role] = table.columns[name].values
    known = known_columns(table, predictors)
    if choose:
        reasons: dict[str, list[str]] = {}
        for column in known:
            if reason := column.name != options.time and _useless(
                table.columns[column.name], column, len(known) == 1
            ):
                reasons.setdefault(reason, []).append(column.name)
        notes += [f"Left out {listing(names)}: {reason}." for reason, names in reasons.items()]
        left_out = {name for names in reasons.values() for name in names}
        known = [column for column in known if column.name not in left_out]
    for column in known:
        if len(column.levels) > MOST_LEVELS:
            raise DataError(
                f"`{column.name}` has {len(column.levels):,} levels, and the limit is {MOST_LEVELS:,}. "
                "Drop it or merge levels."
            )
    weights = None
    if options.weights:
        weights = table.columns[options.weights].values.astype(np.float64)
        weights /= weights.mean()
    rows = Rows(inputs_of(known, table), y, weights, options.seed, **keys)
    return Prepared(table, rows, known, notes, total - table.n_rows)


def _useless(column: Column, known: Known, alone: bool) -> str | None:
    """Why a column says nothing about new rows, if that is so."""
    if not known.levels and not known.range:
        return "empty"
    if not known.gaps and (len(known.levels) == 1 or (known.range and known.range[0] == known.range[1])):
        return "constant"
    if column.kind == "text":
        present = int((column.values >= 0).sum())
        sample = known.levels[:: len(known.levels) // 500 + 1]
        length = sum(len(level.split()) for level in sample) / len(sample)
        if len(known.levels) > max(2, (0.5 if length >= 2.5 else 0.9) * present):
            return "free text" if length >= 2.5 else "an identifier, different in nearly every row"
        return None
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).lower())
    values = column.values
    if (
        column.kind == "date"
        or alone
        or not words
        or _TIME_WORDS & set(words)
        or (values[:1000] % 1 != 0).any()
    ):
        return None
    # `userid` is one and `paid` is not, so there the values must also be a plain run.
    glued = words[-1].endswith("id") and np.ptp(values) == len(values) - 1
    if (words[-1] in _ID_ENDINGS or set(words) <= _ID_NAMES or glued) and len(np.unique(values)) == len(
        values
    ):
        return "an identifier, different in every row"
    return None
