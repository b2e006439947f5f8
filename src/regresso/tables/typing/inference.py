"""What a column of text cells means: numbers, dates or levels, and which cells are mistakes."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from regresso.errors import counted
from regresso.tables.table import LIKELY_SERIALS, Column, ColumnType
from regresso.tables.typing.dates import DOTTED_MONTH, any_date, iso_days, parse_dates
from regresso.tables.typing.distinct import DistinctCells
from regresso.tables.typing.durations import are_few_pairs, parse_durations
from regresso.tables.typing.labels import MISSING, NOT_A_VALUE, shown
from regresso.tables.typing.levels import ZERO_PADDED, text_column
from regresso.tables.typing.numbered_dates import ALL_SERIALS, numbered_days
from regresso.tables.typing.numbers import AMBIGUOUS_NUMBER, Numbers, any_number, parse_numbers
from regresso.tables.typing.request import Request
from regresso.tables.typing.words import MOST_WORDS, CodedText, plain_words

Typed = tuple[Column, ColumnType]

# Up to this many distinct values could as well be labels.
_FEW_VALUES = 20
# Three cells like `C536379` among whole numbers make a column of identifiers; fewer could be typing mistakes.
_LEAST_IDENTIFIERS = 3
# Up to this many cells, or this share of the rows, may be typing mistakes. More are taken for labels.
_FEW_MISTAKES = 2
_ROWS_PER_MISTAKE = 10
# A column with more distinct cells is read closely only if a sample of this size holds a number or a date.
_SCREENED = 1_000
# The first cells show whether a column is worth parsing as plain numbers, and whether as integers.
_HEAD_CELLS = 50
_IDENTIFIER = r"^(?:[A-Za-z]+[-_]?[0-9]{3,}|[0-9]{4,}-?[A-Z]|(?:[0-9]+\.){3}[0-9]+)$"
_WITH_ANY_UNIT = "^[^0-9]{0,4}[0-9][0-9.,' ]*[^0-9]{0,6}$"
_DETECTION_LIMIT = (
    r"(?i)^(?:[<>≤≥]=? ?(?:-?[0-9.,]*[0-9]\S*(?: \S+)?|lo[dq]|[mr]?dl)|n\.?d\.?|bdl|blq|lo[dq])$"
)


def _are_whole(values: np.ndarray) -> bool:
    """Whether no value has a fraction. NaN has none."""
    return not (np.floor(values) < values).any()


def _are_months(texts: pl.Series) -> bool:
    """Whether what look like decimals are all months, as in 01.2001."""
    return all(part.str.contains(DOTTED_MONTH).all() for part in (texts.head(_HEAD_CELLS), texts))


def _plain_numbers(cells: pl.Series, request: Request) -> Typed | None:
    """A column of numbers as programs write them, which one cast can parse; None if it needs a closer reading."""
    head = cells.head(_HEAD_CELLS)
    if request.origin.options.decimal == "," or head.cast(pl.Float64, strict=False).null_count() == len(head):
        return None
    has_point = head.str.contains(".", literal=True).any()
    numbers = cells.cast(pl.Float64 if has_point else pl.Int64, strict=False)
    if numbers.null_count() > cells.null_count():
        others = cells.filter(numbers.is_null()).drop_nulls()
        if not others.str.to_lowercase().is_in([*MISSING, *request.missing]).all():
            return None
    values = numbers.cast(pl.Float64).to_numpy()
    if has_point:
        if not request.kind and _are_months(cells.drop_nulls()):
            return None
        decimals = (part.filter(part.str.contains(".", literal=True)) for part in (head, cells))
        if np.isinf(values).any() or all(part.str.contains(AMBIGUOUS_NUMBER).all() for part in decimals):
            return None
    if not request.kind and (not has_point or _are_whole(values)):
        # Leading zeros mark codes. Comparing first spares most cells the pattern, which is several times slower.
        zeros = cells.filter(cells.str.starts_with("0") & (cells != "0"))
        if len(zeros) and zeros.str.contains(ZERO_PADDED).any():
            return None
    return Column(request.name, "number", values), ColumnType("number", decimal="." if has_point else None)


def _are_numbers(cells: DistinctCells, numbers: Numbers) -> bool:
    """Whether this is a column of numbers, so that any other cell in it is a mistake and not a label."""
    good = ~np.isnan(numbers.values)
    if not good.any() or _are_months(cells.texts):
        return False
    others = cells.texts.filter(~good)
    # A fraction, a currency or a percentage shows a measurement. Whole numbers could still be codes or classes.
    measured = not _are_whole(numbers.values) or bool(numbers.unit and not numbers.has_named_unit)
    if not measured and (
        cells.texts.str.contains(ZERO_PADDED).any()
        or others.str.contains(_IDENTIFIER).sum() >= _LEAST_IDENTIFIERS
        or (
            len(good) <= _FEW_VALUES
            and (numbers.has_named_unit or others.str.contains(r"^[0-9]+ ?\+$").any())
        )
    ):
        return False
    # Among a few whole numbers, `<5` may be a class.
    may_be_classes = (
        not measured and good.sum() <= _FEW_VALUES and others.str.contains("^[<>≤≥]=? ?[0-9]+( |$)").any()
    )
    if not may_be_classes and len(others) and others.str.contains(_DETECTION_LIMIT).all():
        return True
    # Among many numbers, one or two words probably stand for no value, however often they occur.
    if len(others) <= _FEW_MISTAKES and good.sum() > _FEW_VALUES:
        return True
    if measured and numbers.unit and others.str.contains(_WITH_ANY_UNIT).all():
        return True
    # Labels recur, while mistakes are few or each different.
    rows = cells.counts.sum()
    bad_rows = cells.counts[~good].sum()
    stray = bad_rows <= max(_FEW_MISTAKES, rows / _ROWS_PER_MISTAKE) or bad_rows == len(others) <= _FEW_VALUES
    return 2 * bad_rows <= rows and (measured or stray)


def _number_column(cells: DistinctCells, numbers: Numbers, request: Request) -> Typed:
    """The column as numbers, or the error for its first cell that is not one."""
    bad = ~np.isfinite(numbers.values)
    if bad.any():
        row, cell = cells.first(bad)
        if np.isinf(numbers.values[bad][0]) or re.fullmatch(r"(?i)[-+]?(inf|infinity|∞)", cell):
            raise request.infinite(row, cell)
        if re.match(_DETECTION_LIMIT, cell):
            raise request.detection_limit(row, cell)
        detail = f" in {shown(numbers.unit)}" if numbers.unit else ""
        if numbers.decimal and re.fullmatch("[-+0-9.,]*[.,][0-9]+", cell):
            detail += f" with `{numbers.decimal}` as the decimal mark (see --decimal)"
        raise request.bad_cell(row, cell, "number", detail)
    if numbers.ambiguous is not None:
        raise cells.error(
            request,
            np.arange(len(bad)) == numbers.ambiguous,
            "may have a decimal mark or a thousands mark. Say which with --decimal . or --decimal ,",
        )
    if numbers.unit == "%" and not request.known:
        request.notes.append(f"Read the percentages in `{request.name}` as fractions: 12% is 0.12.")
    elif numbers.has_named_unit and not request.known:
        request.notes.append(f"Read `{request.name}` as numbers in {shown(numbers.unit)}.")
    column = Column(request.name, "number", cells.per_row(numbers.values, np.nan))
    return column, ColumnType(
        "number", decimal=numbers.decimal, unit=numbers.unit, thousands=numbers.thousands
    )


def _date_column(cells: DistinctCells, numbers: Numbers, request: Request) -> Typed | None:
    """The column as dates; None if most cells are not dates and it is free to be labels."""
    dates = parse_dates(cells, request)
    days = dates.values
    if request.kind == "date" and not numbers.unit:
        is_declared = request.name in request.origin.options.dates
        serials = numbered_days(numbers.values, ALL_SERIALS if is_declared else LIKELY_SERIALS)
        days = np.where(np.isnan(days), serials, days)
    bad = np.isnan(days)
    if not request.kind and cells.counts[bad].sum() > cells.counts[~bad].sum():
        return None
    if bad.any():
        row, cell = cells.first(bad)
        detail = (
            f" in the order {dates.order} (see --date-order)" if dates.order and cell[0].isdigit() else ""
        )
        if not request.kind and not np.isnan(numbers.values[bad][0]):
            detail = " (--dates reads Excel serials)"
        raise request.bad_cell(row, cell, "date", detail)
    if dates.ambiguous is not None:
        raise cells.error(
            request,
            np.arange(len(bad)) == dates.ambiguous,
            "is ambiguous: no date in the column shows the order of day, month and year. "
            "Give it with --date-order dmy, mdy or ymd.",
        )
    column = Column(request.name, "date", cells.per_row(days, np.nan))
    if dates.first_year and not request.known and not request.origin.part:
        years = np.array([days.min(), days.max()]).astype("datetime64[D]").astype("datetime64[Y]")
        request.notes.append(
            f"Took the century of the years in `{request.name}` so that they run from {years[0]} to {years[1]}."
        )
    return column, ColumnType(
        "date", date_order=dates.order, dotted=dates.dotted, zone=dates.zone, first_year=dates.first_year
    )


def _could_be_quantities(found: DistinctCells) -> bool:
    """Whether a sample could be numbers or dates. This spares identifiers and free text a reading of every cell."""
    texts = (
        found.texts.gather_every(len(found.texts) // _SCREENED + 1).str.normalize("NFKC").str.strip_chars()
    )
    if not texts.str.contains("[0-9]").any():
        return texts.str.to_lowercase().is_in(list(MISSING)).all()
    return (
        len(found.texts) < _SCREENED
        or any_number(texts)
        or any_date(texts)
        or texts.str.contains("[0-9]:[0-5][0-9]").any()
    )


def _quantities(found: DistinctCells, request: Request) -> Typed | None:
    """Numbers or dates, or None for a column of labels."""
    if not request.kind and not _could_be_quantities(found):
        return None
    # The caret keeps a power or a footnote mark from becoming one more digit.
    texts = found.texts.str.replace("([0-9])([¹²³⁰-⁹])", "${1}^${2}").str.normalize("NFKC")
    texts = texts.str.replace_all(r"[\p{Cf}\x00]", "").str.strip_chars()
    lower = texts.str.to_lowercase()
    if request.kind == "number":
        texts = texts.zip_with(
            ~lower.is_in(["true", "false"]), (lower == "true").cast(pl.Int8).cast(pl.String)
        )
    # Accounting formats show zero as a currency sign and a dash.
    texts = texts.str.replace(r"^(\p{Sc}) *-$|^- *(\p{Sc})$", "${1}0${2}")
    absent = lower.is_in([*NOT_A_VALUE, *request.missing]).to_numpy()
    cells = replace(found, texts=texts).without(absent)
    if not len(cells.texts):
        kind = request.kind or "number"
        return Column(request.name, kind, np.full(len(found.codes), np.nan)), ColumnType(kind)

    durations = None if request.kind == "date" else parse_durations(cells, request)
    if durations and not request.kind and are_few_pairs(cells.texts):
        durations = None
    numbers = durations or parse_numbers(cells, request)
    if durations or request.kind == "number" or (not request.kind and _are_numbers(cells, numbers)):
        typed: Typed | None = _number_column(cells, numbers, request)
    else:
        request.notes.clear()  # A note on the decimal mark no longer applies.
        typed = _date_column(cells, numbers, request)
    unusual = absent & ~lower.is_in([*MISSING, *request.missing]).to_numpy()
    words = np.isnan(numbers.values)
    # Tell the user of a guess that might surprise: rare words read as missing, or mostly numbers read as labels.
    if typed and unusual.any():
        count = "cells" if request.origin.part else counted(found.counts[unusual].sum(), "cell")
        example = shown(found.first(unusual)[1])
        request.notes.append(f"Read {count} such as {example} in `{request.name}` as missing.")
    elif not typed and words.any() and cells.counts[words].sum() < cells.counts[~words].sum():
        row, cell = cells.first(words)
        place = "" if request.origin.part else f" ({request.origin.locate(row)})"
        request.notes.append(f"Read `{request.name}` as labels, as it holds {shown(cell)}{place}.")
    return typed


def infer(cells: pl.Series, request: Request) -> Typed:
    """Type a column of strings. The common, plain forms are tried first, since each is much quicker to read."""
    if request.kind in (None, "number") and (plain := _plain_numbers(cells, request)):
        return plain
    zone = request.known.zone if request.known else ""
    if request.kind in (None, "date") and not request.missing and (days := iso_days(cells, zone)) is not None:
        return Column(request.name, "date", days), ColumnType("date", zone=zone)
    found = DistinctCells.of(cells)
    if len(found.texts) <= MOST_WORDS and (
        plain := plain_words(CodedText(found.texts.to_list(), found.codes), request)
    ):
        return plain
    typed = None if request.kind == "text" else _quantities(found, request)
    return typed or text_column(found, request)
