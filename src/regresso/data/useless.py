"""Columns that say nothing about new rows."""

import re
from collections.abc import Sequence

import numpy as np

from regresso.data.schema import ColumnSchema

# Labels of this many words on average are prose, and are left out if this share of the rows have one of their own.
PROSE_WORDS, PROSE_SHARE = 2.5, 0.5
# Shorter labels may be shops or towns with a row or two each, so more of them must differ to be an identifier.
IDENTIFIER_SHARE = 0.9
# So many cells are enough to tell prose from codes, and whole numbers from fractions.
EXAMINED_CELLS = 500
# A numeric identifier is known by its name: by the last word, or by the whole.
_ID_ENDINGS = {"id", "uid", "uuid", "guid", "key", "no", "nr", "number", "num", "serial"}
_ID_NAMES = {"index", "idx", "row", "rowid", "rownames", "unnamed", "column", "n", "obs", "record"}
_TIME_WORDS = {"time", "year", "quarter", "month", "week", "day", "hour", "period", "step", "cycle", "epoch"}


def why_too_varied(labels: Sequence[str], levels_per_row: float) -> str | None:
    sample = labels[:: len(labels) // EXAMINED_CELLS + 1]
    if sum(len(label.split()) for label in sample) >= PROSE_WORDS * len(sample):
        return "free text" if levels_per_row > PROSE_SHARE else None
    return "an identifier, different in nearly every row" if levels_per_row > IDENTIFIER_SHARE else None


def why_useless(schema: ColumnSchema, values: np.ndarray, count: int, alone: bool) -> str | None:
    """`values` may be a sample. `count` is of the whole column's cells; for text, of those that are not missing."""
    if not schema.levels and not schema.range:
        return "empty"
    if not schema.gaps and (len(schema.levels) == 1 or (schema.range and schema.range[0] == schema.range[1])):
        return "constant"
    if not schema.range:
        return why_too_varied(schema.levels, len(schema.levels) / count) if len(schema.levels) > 2 else None
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", schema.name).lower())
    if (
        schema.type.kind == "date"
        or alone
        or not words
        or _TIME_WORDS & set(words)
        or (values[: 2 * EXAMINED_CELLS] % 1 != 0).any()
    ):
        return None
    span = schema.range[1] - schema.range[0] + 1
    # `userid` is one and `paid` is not, so there the values must also be a plain run.
    named = (
        words[-1] in _ID_ENDINGS or set(words) <= _ID_NAMES or (words[-1].endswith("id") and span == count)
    )
    if named and span + schema.gaps >= count and len(np.unique(values)) == len(values):
        return "an identifier, different in every row"
    return None
