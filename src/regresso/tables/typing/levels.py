"""A text column as sorted levels. Letter case tells them apart here; `tables/spellings.py` may merge them."""

from collections.abc import Callable

import numpy as np
import polars as pl

from regresso.tables.table import Column, ColumnType
from regresso.tables.typing.distinct import DistinctCells
from regresso.tables.typing.labels import MISSING, level_key, spelling
from regresso.tables.typing.request import Request

ZERO_PADDED = "^0[0-9]+$"
CAPITAL_CODE = "^[A-Z]{2,5}$"


def _mapped(texts: pl.Series, plain: pl.Series, function: Callable[[str], str]) -> pl.Series:
    """`function` of each text. For ordinary ASCII `plain` already holds the result, so only the rest need Python."""
    odd = texts.str.contains(r"[^ -~]|^ | $|  |^-?[0-9]+[.,][0-9]+$|^(?i:true|false)$").arg_true()
    return plain.clone().scatter(odd, [function(text) for text in texts[odd]]) if len(odd) else plain


def keys_of(labels: pl.Series) -> pl.Series:
    """The `level_key` of each label."""
    return _mapped(labels, labels.str.to_lowercase(), level_key)


def text_column(cells: DistinctCells, request: Request) -> tuple[Column, ColumnType]:
    labels = _mapped(cells.texts, cells.texts, spelling)
    absent = labels.str.to_lowercase().is_in([*MISSING, *request.missing])
    present = labels.filter(~absent)
    if request.known:
        digits = request.known.digits
        keeps_na = request.known.keeps_na
        if digits:  # A spreadsheet or a frame drops the zeros from 00742.
            labels = labels.str.zfill(digits).zip_with(labels.str.contains("^[0-9]+$"), labels)
    else:
        # If all codes have one width and some start with a zero, the model remembers to pad them to it.
        widths = present.str.extract("^[0-9]{1,30}$", 0).str.len_bytes().drop_nulls().unique()
        digits = widths[0] if len(widths) == 1 and present.str.contains(ZERO_PADDED).any() else 0
        # Beside EU and APAC, or DE and FR, NA is a place.
        keeps_na = len(present) > 1 and present.str.contains(CAPITAL_CODE).all()
        keeps_na = keeps_na and not present.is_in(["YES", "NO"]).all()
        keeps_na = (keeps_na or request.declared) and "NA" in labels
    if keeps_na and "na" not in request.missing:
        absent &= labels.str.to_uppercase() != "NA"

    found = pl.DataFrame({"key": keys_of(labels), "label": labels}).with_row_index("position")
    found = found.filter(~absent).sort("key", "label")
    starts = (found["label"] != found["label"].shift()).fill_null(True)
    codes = np.full(len(labels), -1, np.int32)
    codes[found["position"].to_numpy()] = np.cumsum(starts.to_numpy()) - 1
    levels = tuple(found["label"].filter(starts).to_list())
    others = cells.texts.filter(~absent & (cells.texts.str.strip_chars(" ") != labels))
    column = Column(request.name, "text", cells.per_row(codes, -1), levels, spellings=frozenset(others))
    return column, ColumnType("text", digits=digits, keeps_na=keeps_na, missing=request.missing)
