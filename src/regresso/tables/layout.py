"""Finding the table on a sheet: under titles, beside empty columns, above totals and footnotes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median_high

import numpy as np
import polars as pl

from regresso.errors import counted
from regresso.tables.labels import NOT_A_VALUE, shown, tidy

_NUMBER_OR_DATE = re.compile(r"[-+−(]?[$€£¥]? ?[-+]?[.,]?\d[\d.,' \xa0/:T-]*([eE][-+]?\d+)? ?[$€£¥%)Z]?")
_SUMMARY = re.compile(
    r"(?i)((grand|sub)[- ]?)?(totals?|totale|totaal|sum|summe|summa|suma|somme|gesamt\w*|average|mean|合計|合计)\b"
)
_FOOTNOTE = re.compile(r"(?i)#|```|\*|©|\(\d+ rows?|(sources?|notes?|quelle) ?:|(generated|exported) ")
_TITLE_ROWS = 50
_FOOTER_ROWS = 20


@dataclass(frozen=True)
class Layout:
    """Positions among a sheet's rows of the `header` and of the `first` data; each named column's position."""

    header: int
    first: int
    names: list[str]
    positions: list[int]
    notes: list[str]


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell]


def _wordy(row: list[str]) -> bool:
    return any(row) and not any(
        _NUMBER_OR_DATE.fullmatch(cell) or cell.lower() in NOT_A_VALUE - {"-"} for cell in _filled(row)
    )


def _header_position(rows: list[list[str]]) -> int:
    """The first row that spans the table, unless a fuller row of words follows before the data begin."""
    # An index column has no name, yet the header spans it.
    sizes = [len(_filled(row)) + (len(row) > 1 and not row[0] and all(row[1:])) for row in rows]
    occupied = [index for index, size in enumerate(sizes) if size]
    width = median_high(sizes[index] for index in occupied)
    header = next(index for index in occupied if 2 * sizes[index] > width)
    for index, below in zip(occupied, occupied[1:_TITLE_ROWS]):
        if index > header:
            above = max(sizes[header:index])
            # Export details come as pairs, and an empty row parts them from a table of two columns.
            fuller = sizes[index] > above or (sizes[index] == above == 2 and not sizes[index - 1])
            if fuller and _wordy(rows[index]) and not _wordy(rows[below]):
                header = index
    return header


def _is_units(row: list[str], below: list[list[str]]) -> bool:
    """Words over every numeric column are units. One word alone could be a typing mistake, unless bracketed."""
    over_numbers = [
        cell
        for cell, *column in zip(row, *below)
        if cell not in ("", "-") and any(column) and all(map(_NUMBER_OR_DATE.fullmatch, _filled(column)))
    ]
    if not _wordy(row) or any(re.search(r"\d\d|\d\.|^\d", cell) for cell in over_numbers):
        return False
    return len(over_numbers) > 1 or any(cell[0] in "([" for cell in over_numbers)


def find_layout(rows: list[list[str]], place: Callable[[int], str]) -> Layout:
    """`rows` are a sheet's first, and not all empty; `place` words the position of one."""
    rows = [[cell.strip() for cell in row] for row in rows]
    header = _header_position(rows)
    first, notes = header + 1, []
    if titles := [row for row in rows[:header] if any(row)]:
        example = shown(_filled(titles[0])[0])
        notes.append(f"Skipped {counted(len(titles), 'row')} above the header on {place(header)}: {example}.")
    if len(rows) > first + 1 and _is_units(
        rows[first], [row for row in rows[first + 1 : first + 9] if any(row)]
    ):
        notes.append(f"Skipped {place(first)}, which holds units: {shown(', '.join(_filled(rows[first])))}.")
        first += 1
    names = {}
    for position, cell in enumerate(rows[header]):
        if name := tidy(cell):
            names[position] = name
        elif any(position < len(row) and row[position] for row in rows[first:]):
            names[position] = f"column_{position + 1}"
    return Layout(header, first, list(names.values()), list(names), notes)


def blank_rows(grid: pl.DataFrame) -> np.ndarray:
    rows = np.arange(grid.height)
    for column in sorted(grid, key=lambda column: column.dtype == pl.String):
        cells = column if len(rows) == grid.height else column.gather(rows)
        blank = cells.is_null() if cells.dtype != pl.String else cells.fill_null("").str.strip_chars() == ""
        rows = rows[blank.to_numpy()]
        if not len(rows):
            break
    marked = np.zeros(grid.height, bool)
    marked[rows] = True
    return marked


def _readings(cells: pl.Series) -> list[pl.Series]:
    """Rough values by each decimal mark: enough to check a sum."""
    if cells.dtype != pl.String:
        return [cells]
    both = (cells.str.replace_all(f"[^-+0-9eE{mark}]", "").str.replace(",", ".") for mark in ".,")
    return [digits.cast(pl.Float64, strict=False) for digits in both]


def _is_summary(grid: pl.DataFrame, above: np.ndarray, row: int) -> bool:
    """A row labelled as a total must also act as one, since Total may be the name of a company."""
    filled = {
        index: text
        for index, cell in enumerate(grid.row(row))
        if cell is not None and (text := str(cell).strip())
    }
    numeric = [index for index, text in filled.items() if _NUMBER_OR_DATE.fullmatch(text)]
    label = next((index for index in filled if _SUMMARY.match(filled[index])), None)
    if label is None:
        if len(above) < 5 or len(numeric) < len(filled) or 0 in filled or grid[int(above[-1]), 0] is None:
            return False
    else:
        labels = grid.to_series(label).gather(above).drop_nulls()
        if len(above) < 2 or filled[label] in labels or label > min(numeric, default=label):
            return False
        if all(_NUMBER_OR_DATE.fullmatch(cell) for cell in labels.tail(5)):
            return label == min(filled)
    averaged = label is not None and filled[label].lower().startswith(("average", "mean"))

    def adds_up(index: int) -> bool:
        for values in _readings(grid.to_series(index).gather(np.append(above, row))):
            stated, parts = values[-1], values[:-1].drop_nulls().drop_nans().to_numpy()
            if (
                stated
                and np.count_nonzero(parts) > 1
                and np.isfinite(parts).all()
                and np.ptp(parts) + (not averaged)
            ):
                if abs(stated - (parts.mean() if averaged else parts.sum())) <= 1e-3 * abs(stated):
                    return True
        return False

    if label is None:
        return all(map(adds_up, numeric))
    return any(map(adds_up, numeric)) and not (
        averaged and len(filled) == grid.width and len(numeric) < grid.width - 1
    )


def data_rows(grid: pl.DataFrame, place: Callable[[int], str]) -> tuple[np.ndarray, list[str]]:
    """The positions of the rows that hold data, among those under the header, and notes on the others."""
    if grid.width == 1:  # An empty line in a single column is a missing value, unless it trails.
        return np.arange(np.flatnonzero(grid.to_series().is_not_null().to_numpy()).max(initial=-1) + 1), []
    rows = np.flatnonzero(~blank_rows(grid))
    end = len(rows)
    # Work upwards through lines of one cell and totals. Lone cells go only if something marks them as notes.
    for index in range(len(rows) - 1, max(0, len(rows) - _FOOTER_ROWS), -1):
        first, *others = grid.row(int(rows[index]))
        if isinstance(first, str) and not any(cell is not None and str(cell).strip() for cell in others):
            apart = rows[index] - rows[index - 1] > 1 and " " in first.strip()
            if (
                _FOOTNOTE.match(first)
                or (apart and _wordy([first]))
                or _is_summary(grid, rows[:index], int(rows[index]))
            ):
                end = index
        elif _is_summary(grid, rows[:index], int(rows[index])):
            end = index
        else:
            break
    notes = []
    if end < len(rows):
        cell = next(cell for cell in grid.row(int(rows[end])) if cell is not None and str(cell).strip())
        count = counted(len(rows) - end, "row")
        notes.append(
            f"Skipped {count} of totals or notes below the data, from {place(int(rows[end]))}: {shown(cell)}."
        )
    return rows[:end], notes


def keep(grid: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
    """The rows at rising positions, without a copy when none is left out between them."""
    return grid.head(len(rows)) if not len(rows) or rows[-1] == len(rows) - 1 else grid[rows]
