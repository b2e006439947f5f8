"""Whole numbers past 2^53, whose last digits a float64 cannot hold."""

from dataclasses import replace

import numpy as np
import polars as pl

from regresso.tables.table import Column, ColumnType
from regresso.tables.typing.distinct import DistinctCells
from regresso.tables.typing.levels import text_column
from regresso.tables.typing.request import Request

# In a column that spans more than this, rounding costs under a billionth of the span.
_WIDE_SPAN = 2**40
# A column is counted from a multiple of this, which is easy to read and the same for most parts of a table.
_ROUND = 10**9


def exact_integers(
    texts: pl.Series, column: Column, column_type: ColumnType, request: Request
) -> tuple[Column, ColumnType]:
    """The typed column again: counted from a round number if its values lie close, or as labels if they are codes."""
    whole = texts.str.strip_chars().cast(pl.Int128, strict=False).set(pl.Series(column.missing()), None)
    zero = request.known.zero if request.known else 0
    if not request.known:
        if (
            whole.null_count() > column.missing().sum()
            or (whole.cast(pl.Float64).cast(pl.Int128) == whole).all()
        ):
            return column, column_type
        low, high = int(whole.min()), int(whole.max())  # type: ignore[arg-type]
        codes = DistinctCells.of(whole.cast(pl.String))
        if high - low < _WIDE_SPAN:
            zero = low // _ROUND * _ROUND
            request.notes.append(f"Counted `{request.name}` from {zero}, to keep its last digits.")
        elif 2 * len(codes.texts) <= whole.count() and not codes.texts.str.ends_with("000").all():
            # Timestamps in nanoseconds recur too, but those end in zeros.
            request.notes.append(f"Read `{request.name}` as labels, as its numbers are long and recur.")
            return text_column(codes, request)
    if not zero:
        return column, column_type
    exact = (whole - pl.Series([zero], dtype=pl.Int128)).cast(pl.Float64).to_numpy()
    # A cell that came as a float has lost its digits already.
    values = np.where(np.isnan(exact), column.values - float(zero), exact)
    return replace(column, values=values), replace(column_type, zero=zero)
