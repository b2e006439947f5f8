"""One column's cells, from any source, to a typed column. Numeric arrays never touch Polars."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from regresso.errors import DataError
from regresso.runtime.forks import require_polars
from regresso.tables.table import (
    CLOCK,
    CLOCK_UNITS,
    EXACT_INTEGERS,
    EXCEL_1970,
    LIKELY_SERIALS,
    Column,
    ColumnType,
)
from regresso.tables.typing.labels import declared_order
from regresso.tables.typing.numbered_dates import FIRST_PACKED_MONTH, numbered_days
from regresso.tables.typing.request import Request
from regresso.tables.typing.words import CodedText, plain_words
from regresso.tables.zones import fixed_zone, offsets_at

if TYPE_CHECKING:
    import polars as pl


# The word date in a column's name, but not as in `update` or `sales_to_date`.
_DATE_NAME = re.compile(r"(?i:(?<![a-z])(?<!to[-_ ])(?:date|datum|fecha)(?![a-z]))|(?<!To)Date(?![a-z])")

# Names that are often those of dates, such as `day`, `due` or `shipped_on`. Their serials must be recent ones.
_EVENT_NAME = re.compile(
    r"(?i)(?:^|[^a-z])(?:day|week|month|period|timestamp|when|start|end|due|sold|born|dt|at|on|[a-z]{3,}(?<!e)ed)$"
)
_CODE_NAME = re.compile(
    r"(?i)^(?!.*(?:date|day|month|period|time))(?:.*[^a-z])?(?:id|sku|code|zip|no|number)$"
)
# The serials of 1990 to 2039.
_RECENT_SERIALS = (32_874, 51_136)
# So many cells are enough to show the size of a column's numbers.
_SAMPLED = 200


@dataclass(frozen=True)
class Cells:
    """A NumPy array of numbers or of datetime64, or strings: `CodedText`, or a Polars series.

    `categories` are as in `Column`. `finite` marks numbers that are known to hold
    no infinity and are to be used in their own dtype; `decimal` is the mark that a text file gave them.
    Datetimes with a `zone` are given in UTC, and numbers with a `unit` are durations in days.
    """

    values: Any
    categories: tuple[str, ...] | None = None
    finite: bool = False
    decimal: str | None = None
    zone: str = ""
    unit: str = ""

    def as_text(self) -> "pl.Series":
        import polars as pl

        if isinstance(self.values, CodedText):
            texts = pl.Series([*self.values.texts, None], dtype=pl.String)
            return texts.gather(self.values.codes % len(texts))
        if not isinstance(self.values, np.ndarray):
            return self.values
        if self.unit:
            seconds = (self.values * 86_400).tolist()
            return pl.Series([clock_text(x) if x == x else None for x in seconds], dtype=pl.String)
        if self.values.dtype.kind == "M":
            moments = pl.Series(self.values.astype("datetime64[us]"))
            if self.zone:
                offsets = pl.Series(offsets_at(_microseconds(self.values) / 1e6, self.zone))
                local = (moments + (offsets * 1e6).cast(pl.Duration("us"))).cast(pl.String)
                return local.str.replace(r"\.0+$", "") + offsets.replace_strict(
                    {x: fixed_zone(x) for x in offsets.unique()}
                )
            text = moments.cast(pl.String)
            return text.str.replace(r"( 00:00:00)?\.0+$", "")
        return pl.Series(self.values, nan_to_null=True).cast(pl.String)


def clock_text(seconds: float) -> str:
    """A duration as h:mm:ss."""
    size = round(abs(seconds), 6)
    return f"{'-' * (seconds < 0)}{size // 3600:.0f}:{size // 60 % 60:02.0f}:{size % 60:09.6f}".removesuffix(
        ".000000"
    )


def _microseconds(moments: np.ndarray) -> np.ndarray:
    return (moments.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "us")


def _without_markers(values: np.ndarray, request: Request) -> np.ndarray:
    """Numbers with those that the user calls missing, such as -999, made NaN."""
    markers = [float(text) for text in request.missing if re.fullmatch(r"[-+]?([0-9]*\.?[0-9]+|inf)", text)]
    if not markers:
        return values
    # A float32 column holds -999.9 only to its own precision.
    return np.where(
        np.isin(values, np.array(markers, np.result_type(values.dtype, np.float32))), np.nan, values
    )


def _typed(cells: Cells, request: Request) -> tuple[Column, ColumnType]:
    """An array that already has the wanted kind is used as it is. Anything else is typed from its text."""
    values = cells.values
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "M" and request.kind in (None, "date"):
            moments, zone = _microseconds(values), request.known.zone if request.known else cells.zone
            if cells.zone and (zone := "" if zone == "UTC" else zone):
                moments += 1e6 * offsets_at(moments / 1e6, zone)
            return Column(request.name, "date", moments / 86_400e6), ColumnType("date", zone=zone)
        if values.dtype.kind != "M" and request.kind in (None, "number"):
            values = _without_markers(values, request)
            if not cells.finite:
                values = values if values.dtype.kind == "f" else values.astype(np.float64)
                if (infinite := np.isinf(values)).any():
                    raise request.infinite(int(infinite.argmax()), values[infinite][0])
            return Column(request.name, "number", values), ColumnType(
                "number", cells.decimal, unit=cells.unit
            )
        # The text made here has a decimal point, whatever the rest of the source has.
        options = replace(request.origin.options, decimal=".")
        request = replace(request, origin=replace(request.origin, options=options))
    if isinstance(values, CodedText) and (plain := plain_words(values, request)):
        return plain
    from regresso.tables.typing.inference import infer

    require_polars()
    column, column_type = infer(cells.as_text(), request)
    if column.kind == "number":
        column = replace(column, values=_without_markers(column.values, request))
    return column, column_type


def _lie_within(values: np.ndarray, low: int, high: int) -> bool:
    # The first cells nearly always settle it, which spares a pass over a long column.
    return not any(((part < low) | (part >= high)).any() for part in (values[:100], values))


def _as_serials(cells: Cells, request: Request) -> tuple[Column, ColumnType]:
    """A model fitted on what were really Excel serials may be given the dates themselves."""
    try:
        return _typed(cells, request)
    except DataError as error:
        try:
            dates, _ = _typed(cells, replace(request, kind="date"))
        except DataError:
            raise error from None
    return Column(request.name, "number", dates.values + EXCEL_1970), ColumnType("number")


def _in_declared_order(column: Column, categories: tuple[str, ...]) -> Column:
    order = declared_order(column.levels, categories)
    codes = np.append(np.argsort(order), -1).astype(np.int32)
    levels = tuple(column.levels[at] for at in order)
    return replace(column, values=codes[column.values], levels=levels, categories=categories)


def _is_rounded(cells: Cells, column: Column) -> bool:
    """Whether whole numbers may have lost digits in becoming floats."""
    if isinstance(cells.values, np.ndarray) and not (
        cells.values.dtype.kind in "iu" and cells.values.itemsize == 8
    ):
        return False
    # Codes and timestamps are all of a size, so a sample spares a pass over a long column.
    sample = column.values[:: len(column.values) // _SAMPLED + 1].astype(np.float64)
    return bool(np.fmax.reduce(np.abs(column.values if np.isnan(sample).all() else sample)) >= EXACT_INTEGERS)


def _days_if_dates(column: Column) -> np.ndarray | None:
    """The days of numbers that are all YYYYMMDD or YYYYMM or, under the name of a date, Excel serials."""
    name, head = column.name, column.values[:100]
    # The first cells nearly always settle it, which spares a pass over a long column.
    if (head < LIKELY_SERIALS[0]).any() or _CODE_NAME.search(name):
        return None
    serials = (
        LIKELY_SERIALS if _DATE_NAME.search(name) else _RECENT_SERIALS if _EVENT_NAME.search(name) else (0, 0)
    )
    if not serials[1] and (head[0] < FIRST_PACKED_MONTH or head[0] % 1 > 0):
        return None
    for values in (head, column.values):
        days = numbered_days(values, serials)
        if not np.array_equal(np.isnan(days), np.isnan(values)):
            return None
    return None if np.isnan(days).all() else days


def _numbers_or_dates(column: Column, column_type: ColumnType, request: Request) -> tuple[Column, ColumnType]:
    """A column of numbers that is free to be dates."""
    name = request.name
    if not column_type.unit and (days := _days_if_dates(column)) is not None:
        request.notes.append(f"Read `{name}` as dates written as Excel serials, YYYYMMDD or YYYYMM.")
        return Column(name, "date", days), ColumnType("date")
    serials = _lie_within(column.values, *LIKELY_SERIALS)
    if serials and _lie_within(column.values, *_RECENT_SERIALS) and not column.missing().all():
        request.notes.append(f"Read `{name}` as numbers. If they are Excel's dates, name it with --dates.")
    return column, replace(column_type, serials=serials)


def _require_fractions(column: Column, request: Request, unit: str) -> None:
    """A spreadsheet writes 20% as 0.2 and six hours as 0.25. A plain 20 has lost its unit."""
    if (is_large := np.abs(column.values) > 1).any():
        row = int(is_large.argmax())
        problem = f"has no unit, but the model was fitted on cells in `{unit}`. Write it as those were."
        raise request.error(row, f"{column.values[row]:g}", problem)


def typed_column(cells: Cells, request: Request) -> tuple[Column, ColumnType]:
    """The column, and the type that a model should remember for it."""
    if cells.categories is not None:
        request = replace(request, kind=request.kind or "text", declared=True)
    known = request.known
    column, column_type = (_as_serials if known and known.serials else _typed)(cells, request)
    is_free = column.kind == "number" and not request.kind
    if column.kind == "text" and cells.categories is not None:
        column = _in_declared_order(column, cells.categories)
    elif column.kind == "text" and column.name in request.origin.options.categorical:
        column = replace(column, categories=())
    elif (known and known.zero) or (is_free and _is_rounded(cells, column)):
        from regresso.tables.typing.integers import exact_integers

        require_polars()
        column, column_type = exact_integers(cells.as_text(), column, column_type, request)
    elif is_free:
        column, column_type = _numbers_or_dates(column, column_type, request)
    if (
        known
        and known.unit in ("%", *CLOCK_UNITS)
        and not (known.exceeds_one or column_type.unit or request.settled)
    ):
        _require_fractions(column, request, known.unit)
    if column_type.unit in CLOCK_UNITS and (request.settled or not known):
        written = "" if column_type.unit == CLOCK else f", written as {column_type.unit},"
        request.notes.append(f"Read the times in `{request.name}`{written} as days: 6 hours are 0.25.")
    return column, replace(column_type, missing=request.missing)


def unusable(name: str, dtype: object) -> DataError:
    return DataError(f"Column `{name}` holds {dtype} values, not numbers, dates or text. Convert or drop it.")
