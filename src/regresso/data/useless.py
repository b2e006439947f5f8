"""Columns that say nothing about new rows."""

import re
from collections.abc import Sequence

import numpy as np

from regresso.data.schema import ColumnSchema

# A numeric identifier is known by its name: by the last word, or by the whole.
_ID_ENDINGS = {"id", "uid", "uuid", "guid", "key", "no", "nr", "number", "num", "serial"}
_ID_NAMES = {"index", "idx", "row", "rowid", "rownames", "unnamed", "column", "n", "obs", "record"}
_TIME_WORDS = {"time", "year", "quarter", "month", "week", "day", "hour", "period", "step", "cycle", "epoch"}


def why_too_varied(labels: Sequence[str], levels_per_row: float) -> str | None:
    sample = labels[:: len(labels) // 500 + 1]
    if sum(len(label.split()) for label in sample) >= 2.5 * len(sample):
        return "free text" if levels_per_row > 0.5 else None
    return "an identifier, different in nearly every row" if levels_per_row > 0.9 else None


def why_useless(known: ColumnSchema, values: np.ndarray, count: int, alone: bool) -> str | None:
    """`values` may be a sample. `count` is of the whole column's cells; for text, of those that are not missing."""
    if not known.levels and not known.range:
        return "empty"
    if not known.gaps and (len(known.levels) == 1 or (known.range and known.range[0] == known.range[1])):
        return "constant"
    if not known.range:
        return why_too_varied(known.levels, len(known.levels) / count) if len(known.levels) > 2 else None
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", known.name).lower())
    if (
        known.type.kind == "date"
        or alone
        or not words
        or _TIME_WORDS & set(words)
        or (values[:1000] % 1 != 0).any()
    ):
        return None
    span = known.range[1] - known.range[0] + 1
    # `userid` is one and `paid` is not, so there the values must also be a plain run.
    named = (
        words[-1] in _ID_ENDINGS or set(words) <= _ID_NAMES or (words[-1].endswith("id") and span == count)
    )
    if named and span + known.gaps >= count and len(np.unique(values)) == len(values):
        return "an identifier, different in every row"
    return None
