"""A sheet of an Excel or OpenDocument workbook."""

import io
import re
import zipfile
from datetime import datetime, time, timedelta
from typing import Any
from xml.etree import ElementTree

import numpy as np
import polars as pl
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from regresso.errors import DataError, listing, suggest
from regresso.tables.layout.header import find_layout
from regresso.tables.layout.totals import data_rows, take_rows
from regresso.tables.options import ReadOptions
from regresso.tables.sources.source import SAMPLE_ROWS, CellSource
from regresso.tables.typing.columns import Cells, clock_text

TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def _sheet(book: CalamineWorkbook, name: str) -> tuple[CalamineSheet, list[Any]]:
    """The sheet and its merged ranges. The library does not read those of OpenDocument."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        return sheet, sheet.merged_cell_ranges or []
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False), []


def _spans_in_open_document(content: bytes, sheet: str) -> list[Any]:
    """The ranges that are merged downwards, as the library gives them for Excel."""
    if b"opendocument" not in content[:200]:
        return []
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        document = archive.read("content.xml")
    if not re.search(rb'number-rows-spanned="(?!1")', document):
        return []
    tables = ElementTree.fromstring(document).iter(f"{TABLE}table")
    spans, top = [], 0
    for row in next(own for own in tables if own.get(f"{TABLE}name") == sheet).iter(f"{TABLE}table-row"):
        left = 0
        for cell in row:
            if (height := int(cell.get(f"{TABLE}number-rows-spanned", 1))) > 1:
                spans.append(((top, left), (top + height - 1, left)))
            left += int(cell.get(f"{TABLE}number-columns-repeated", 1))
        top += int(row.get(f"{TABLE}number-rows-repeated", 1))
    return spans


def _choose_sheet(
    book: CalamineWorkbook, wanted: str | int | None, label: str
) -> tuple[CalamineSheet, list[Any]]:
    """Unless one is wanted, the first visible sheet of several rows and columns, which passes over a cover or notes."""
    names = book.sheet_names
    if wanted is None:
        occupied = []
        for about in book.sheets_metadata:
            if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet:
                sheet, merged = _sheet(book, about.name)
                if sheet.width > 1 and sheet.height > 1:
                    return sheet, merged
                occupied += [(sheet, merged)] * bool(sheet.width)
        return occupied[0] if occupied else _sheet(book, names[0])
    if str(wanted) in names:
        return _sheet(book, str(wanted))
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return _sheet(book, names[int(wanted) - 1])
    raise DataError(f"There is no sheet `{wanted}` in {label}. {suggest(str(wanted), names)}")


def _text(value: Any) -> str | None:
    """A cell that is not a number."""
    if isinstance(value, timedelta):
        return clock_text(value.total_seconds())
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value).lower() if isinstance(value, bool) else str(value) or None


def _load(sheet: CalamineSheet, merged: list[Any], options: ReadOptions) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Every cell as text, and the values of those that the workbook holds as numbers. Rows count from the first."""
    top, left = sheet.start or (0, 0)
    rows: list[list[Any]] = [*([""] * sheet.width for _ in range(top)), *sheet.to_python()]
    # A merged cell stands for each of its rows. Across columns it is a title, which must not look like a full row.
    for (first, column), (last, _) in merged:
        for row in rows[first + 1 : last + 1] if 0 <= column - left < sheet.width else ():
            if row.count("") < len(row):  # A row with no cell of its own only makes the one above taller.
                row[column - left] = rows[first][column - left]
    for skipped in filter(options.skips, range(1, min(options.last_skipped, len(rows)) + 1)):
        rows[skipped - 1] = [""] * sheet.width
    texts, numbers = [], []
    for at, cells in enumerate(zip(*rows)):
        number = pl.Series(str(at), [x if type(x) in (float, int) else None for x in cells], pl.Float64)
        others = number.is_null().arg_true()
        text = number.cast(pl.String).str.strip_suffix(".0")
        texts.append(
            text.scatter(others, pl.Series([_text(cells[row]) for row in others.to_list()], dtype=pl.String))
        )
        numbers.append(number)
    return pl.DataFrame(texts), pl.DataFrame(numbers)


class WorkbookSource(CellSource):
    def __init__(self, content: bytes, label: str, options: ReadOptions) -> None:
        try:
            book = CalamineWorkbook.from_filelike(io.BytesIO(content))
            chosen, merged = _choose_sheet(book, options.sheet, label)
            merged = merged or _spans_in_open_document(content, chosen.name)
            texts, numbers = _load(chosen, merged, options)
        except (CalamineError, ElementTree.ParseError) as error:
            raise DataError(
                f"Cannot read {label}: it is damaged, locked or not a workbook. Save it again as xlsx or CSV."
            ) from error
        sheet = chosen.name
        if len(book.sheet_names) > 1:
            label = f"{label}, sheet `{sheet}`"
        filled: Any = (
            texts.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series().arg_true()
            if texts.width
            else []
        )
        top = options.header_row - 1 if options.header_row else min(filled, default=0)
        if top not in filled:
            where = f"row {options.header}" if options.header_row else "the sheet"
            raise DataError(f"There are no columns and no rows in {label}: {where} is empty.")
        head = [[cell or "" for cell in row] for row in texts.slice(top, SAMPLE_ROWS).rows()]
        layout = find_layout(
            head, lambda row: f"row {top + row + 1}", 0 if options.header_row else options.header
        )
        super().__init__(label, layout.names, options, f", row {top + layout.header + 1}")
        first = top + layout.first
        texts, numbers = (grid[first:, layout.positions] for grid in (texts, numbers))
        rows, footer = data_rows(texts, lambda row: f"row {first + row + 1}")
        rows = options.unskipped(rows, first + 1) if texts.width == 1 else rows
        self._texts = take_rows(texts, rows)
        self._numbers = take_rows(numbers, rows)
        self._sheet_rows: np.ndarray = first + rows + 1
        self._reading_notes = [*layout.notes, *footer]
        second_rows = [start + 2 for (start, _), (end, _) in merged if first <= start < end]
        if len(repeats := np.intersect1d(second_rows, self._sheet_rows)):
            self._reading_notes.append(
                f"Repeated merged cells in each of their rows, as in row {repeats[0]}."
            )
        if options.sheet is None and len(book.sheet_names) > 1:
            others = listing(name for name in book.sheet_names if name != sheet)
            self._reading_notes.insert(0, f"Read sheet `{sheet}`; --sheet chooses among {others}.")

    def _column(self, name: str) -> Cells:
        text, number = (grid.to_series(self._positions[name]) for grid in (self._texts, self._numbers))
        if number.null_count() == text.null_count():
            return Cells(number.to_numpy())
        # The column mixes numbers and text, so it is all typed from text. The numbers are written with the text's
        # decimal mark, and one like 1.234 gains a zero so that its mark cannot be taken for thousands.
        written = text.str.replace(r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})$", "${1}0")
        commas = text.filter(number.is_null()).str.contains(r"^[^,]*[0-9],[0-9]{1,2}[^0-9]*$").any()
        if (self.options.decimal or ("," if commas else ".")) == ",":
            written = written.str.replace(".", ",", literal=True)
        numeric = 2 * number.count() >= text.count() or commas or self.options.decimal
        return Cells(text.zip_with(number.is_null(), written) if numeric else text)

    def _cells(self, names: list[str], as_text: set[str]) -> tuple[list[Cells], int]:
        return [
            Cells(self._texts.to_series(self._positions[name])) if name in as_text else self._column(name)
            for name in names
        ], self._texts.height

    def _output_frame(self) -> pl.DataFrame:
        return pl.DataFrame(dict(zip(self.names, self._texts)))

    def _locate(self, row: int) -> str:
        return f"row {self._sheet_rows[row]}"

    def _notes(self) -> list[str]:
        return self._reading_notes
