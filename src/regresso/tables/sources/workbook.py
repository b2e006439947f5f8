"""A sheet of an Excel or OpenDocument workbook."""

from typing import Literal

import fastexcel
import numpy as np
import polars as pl

from regresso.errors import DataError, listing, suggest
from regresso.tables.layout.header import find_layout
from regresso.tables.layout.totals import data_rows, take_rows
from regresso.tables.options import ReadOptions
from regresso.tables.sources.source import SAMPLE_ROWS, CellSource
from regresso.tables.typing.columns import Cells


def _first_table(book: fastexcel.ExcelReader) -> str:
    """The first visible sheet of several rows and columns, which passes over a cover or notes."""
    occupied = []
    for name in book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, dtypes="string")
        if sheet.visible == "visible" and sheet.width:
            if sheet.width > 1 and sheet.height > 1:
                return name
            occupied.append(name)
    return (occupied or book.sheet_names)[0]


def _choose_sheet(book: fastexcel.ExcelReader, wanted: str | int | None, label: str) -> str:
    names = book.sheet_names
    if wanted is None:
        return names[0] if len(names) == 1 else _first_table(book)
    if str(wanted) in names:
        return str(wanted)
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise DataError(f"There is no sheet `{wanted}` in {label}. {suggest(str(wanted), names)}")


def _load(book: fastexcel.ExcelReader, sheet: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Every cell as text, and the values of those that the workbook holds as numbers."""

    def view(dtype: Literal["string", "float", "boolean"]) -> pl.DataFrame:
        return pl.DataFrame(book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype))

    # Neither of fastexcel's views is enough: its text keeps only nine decimals, and its floats include text such
    # as 007. Only true numbers and booleans have a truth value, so a third view tells them from text.
    texts, numbers = [], []
    for text, number, truth in zip(view("string"), view("float"), view("boolean")):
        native = truth.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
        number = number.set(~native, None)
        exact = number.cast(pl.String).str.strip_suffix(".0")
        texts.append(exact.fill_null(text.str.replace(r"^([0-9]{4}-[0-9-]{5}) 00:00:00$", "${1}")))
        numbers.append(number)
    return pl.DataFrame(texts), pl.DataFrame(numbers)


class WorkbookSource(CellSource):
    def __init__(self, content: bytes, label: str, options: ReadOptions) -> None:
        try:
            book = fastexcel.read_excel(content)
            sheet = _choose_sheet(book, options.sheet, label)
            texts, numbers = _load(book, sheet)
        except fastexcel.FastExcelError as error:
            raise DataError(
                f"Cannot read {label}: it is damaged, locked or not a workbook. Save it again as xlsx or CSV."
            ) from error
        if len(book.sheet_names) > 1:
            label = f"{label}, sheet `{sheet}`"
        head = [[cell or "" for cell in row] for row in texts.head(SAMPLE_ROWS).rows()]
        if not any(cell.strip() for row in head for cell in row):
            raise DataError(f"There are no columns and no rows in {label}: the sheet is empty.")
        layout = find_layout(head, lambda row: f"row {row + 1}")
        super().__init__(label, layout.names, options, f", row {layout.header + 1}")
        texts, numbers = (grid[layout.first :, layout.positions] for grid in (texts, numbers))
        rows, footer = data_rows(texts, lambda row: f"row {layout.first + row + 1}")
        self._texts = take_rows(texts, rows)
        self._numbers = take_rows(numbers, rows)
        self._sheet_rows: np.ndarray = layout.first + rows + 1
        self._reading_notes = [*layout.notes, *footer]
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
