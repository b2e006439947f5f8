"""What a column of text cells means: numbers, dates or levels, and which cells are mistakes."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from regresso.errors import counted
from regresso.tables.table import Column, ColumnType
from regresso.tables.typing.dates import any_date, iso_days, numbered_days, parse_dates
from regresso.tables.typing.distinct import Distinct
from regresso.tables.typing.labels import MISSING, NOT_A_VALUE, shown
from regresso.tables.typing.levels import ZERO_PADDED, text_column
from regresso.tables.typing.numbers import EITHER_WAY, Numbers, any_number, parse_numbers
from regresso.tables.typing.request import Request
from regresso.tables.typing.words import MOST_WORDS, Coded, plain_words

Typed = tuple[Column, ColumnType]

# Up to this many distinct values could as well be labels.
_FEW = 20
_SCREENED = 1_000
_IDENTIFIER = r"^(?:[A-Za-z]+[-_]?[0-9]{3,}|[0-9]{4,}-?[A-Z]|(?:[0-9]+\.){3}[0-9]+)$"
_WITH_ANY_UNIT = "^[^0-9]{0,4}[0-9][0-9.,' ]*[^0-9]{0,6}$"


def _whole(values: np.ndarray) -> bool:
    return not any((np.floor(part) < part).any() for part in (values[:100], values))


def _plain_numbers(cells: pl.Series, request: Request) -> Typed | None:
    """The quick way, for a column of numbers as programs write them."""
    head = cells.head(50)
    if request.origin.options.decimal == "," or head.cast(pl.Float64, strict=False).null_count() == len(head):
        return None
    pointed = head.str.contains(".", literal=True).any()
    numbers = cells.cast(pl.Float64 if pointed else pl.Int64, strict=False)
    if numbers.null_count() > cells.null_count():
        others = cells.filter(numbers.is_null()).drop_nulls()
        if not others.str.to_lowercase().is_in([*MISSING, *request.missing]).all():
            return None
    values = numbers.cast(pl.Float64).to_numpy()
    if pointed:
        decimals = (part.filter(part.str.contains(".", literal=True)) for part in (head, cells))
        if np.isinf(values).any() or all(part.str.contains(EITHER_WAY).all() for part in decimals):
            return None
    if not request.kind and (not pointed or _whole(values)):
        # Comparing is several times quicker than matching.
        zeros = cells.filter(cells.str.starts_with("0") & (cells != "0"))
        if len(zeros) and zeros.str.contains(ZERO_PADDED).any():
            return None
    return Column(request.name, "number", values), ColumnType("number", decimal="." if pointed else None)


def _are_numbers(cells: Distinct, numbers: Numbers) -> bool:
    """Whether this is a column of numbers, so that any other cell in it is a mistake and not a label."""
    good = ~np.isnan(numbers.values)
    if not good.any():
        return False
    others = cells.texts.filter(~good)
    measured = not _whole(numbers.values) or bool(numbers.unit and not numbers.in_words)
    if not measured and (
        cells.texts.str.contains(ZERO_PADDED).any()
        or others.str.contains(_IDENTIFIER).sum() >= 3
        or (len(good) <= _FEW and (numbers.in_words or others.str.contains(r"^[0-9]+ ?\+$").any()))
    ):
        return False
    if len(others) <= 2 and good.sum() > _FEW:  # One word for no value, however common.
        return True
    if measured and numbers.unit and others.str.contains(_WITH_ANY_UNIT).all():
        return True
    # Labels recur, while mistakes are few or each different.
    rows, bad_rows = cells.counts.sum(), cells.counts[~good].sum()
    stray = bad_rows <= max(2, rows / 10) or bad_rows == len(others) <= _FEW
    return 2 * bad_rows <= rows and (measured or stray)


def _number_column(cells: Distinct, numbers: Numbers, request: Request) -> Typed:
    bad = ~np.isfinite(numbers.values)
    if bad.any():
        row, cell = cells.first(bad)
        if np.isinf(numbers.values[bad][0]) or re.fullmatch(r"(?i)[-+]?(inf|infinity|∞)", cell):
            raise request.infinite(row, cell)
        detail = f" in {shown(numbers.unit)}" if numbers.unit else ""
        if numbers.decimal and re.fullmatch("[-+0-9.,]*[.,][0-9]+", cell):
            detail += f" with `{numbers.decimal}` as the decimal mark (see --decimal)"
        raise request.bad_cell(row, cell, "number", detail)
    if numbers.doubt is not None:
        raise cells.error(
            request,
            np.arange(len(bad)) == numbers.doubt,
            "may have a decimal mark or a thousands mark. Say which with --decimal . or --decimal ,",
        )
    if numbers.unit == "%" and not request.known:
        request.notes.append(f"Read the percentages in `{request.name}` as fractions: 12% is 0.12.")
    elif numbers.in_words and not request.known:
        request.notes.append(f"Read `{request.name}` as numbers in {shown(numbers.unit)}.")
    column = Column(request.name, "number", cells.spread(numbers.values, np.nan))
    return column, ColumnType("number", decimal=numbers.decimal, unit=numbers.unit)


def _date_column(cells: Distinct, numbers: Numbers, request: Request) -> Typed | None:
    dates = parse_dates(cells, request)
    days = dates.values
    if request.kind == "date" and not numbers.unit:
        serials = numbered_days(numbers.values, declared=request.name in request.origin.options.dates)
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
    if dates.doubt is not None:
        raise cells.error(
            request,
            np.arange(len(bad)) == dates.doubt,
            "is ambiguous: no date in the column shows the order of day, month and year. "
            "Give it with --date-order dmy, mdy or ymd.",
        )
    return Column(request.name, "date", cells.spread(days, np.nan)), ColumnType(
        "date", date_order=dates.order, dotted=dates.dotted
    )


def _could_be_quantities(found: Distinct) -> bool:
    """Spares identifiers and free text a close reading of every cell."""
    texts = (
        found.texts.gather_every(len(found.texts) // _SCREENED + 1).str.normalize("NFKC").str.strip_chars()
    )
    if not texts.str.contains("[0-9]").any():
        return texts.str.to_lowercase().is_in(list(MISSING)).all()
    return len(found.texts) < _SCREENED or any_number(texts) or any_date(texts)


def _quantities(found: Distinct, request: Request) -> Typed | None:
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

    numbers = parse_numbers(cells, request)
    if request.kind == "number" or (not request.kind and _are_numbers(cells, numbers)):
        typed: Typed | None = _number_column(cells, numbers, request)
    else:
        request.notes.clear()
        typed = _date_column(cells, numbers, request)
    unusual = absent & ~lower.is_in([*MISSING, *request.missing]).to_numpy()
    words = np.isnan(numbers.values)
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
    """Type a column of strings."""
    if request.kind in (None, "number") and (plain := _plain_numbers(cells, request)):
        return plain
    if request.kind in (None, "date") and not request.missing and (days := iso_days(cells)) is not None:
        return Column(request.name, "date", days), ColumnType("date")
    found = Distinct.of(cells)
    if len(found.texts) <= MOST_WORDS and (
        plain := plain_words(Coded(found.texts.to_list(), found.codes), request)
    ):
        return plain
    typed = None if request.kind == "text" else _quantities(found, request)
    return typed or text_column(found, request)
