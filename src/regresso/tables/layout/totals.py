"""The rows under a header that hold no data: empty ones, subtotals, totals and footnotes."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from regresso.errors import counted
from regresso.tables.layout.header import NUMBER_OR_DATE
from regresso.tables.typing.labels import shown

_TOTAL = r"(?i)\b(?:sub-?|grand )?(?:totals?|totale|totaal|sum|summe|summa|suma|somme|gesamt\w*|合計|合计)\b"
_MEAN = r"(?i)(?:average|mean|mittelwert)\b"
_FOOTNOTE = re.compile(r"(?i)# |```|\* |©|\(\d+ rows?|(sources?|notes?|quelle) ?:|(generated|exported) ")
_PROSE = re.compile(r"[^\W\d] \S+ ")  # At least three words.

# Rows are judged one at a time, in Python, so only this many at the end and this many subtotals are examined.
_FOOTER_ROWS = 20
_MOST_SUBTOTALS = 1_000
# A subtotal's label is sought only in the first columns, where labels stand, to spare a search of every cell.
_LABEL_COLUMNS = 3
# A total is often rounded, or summed from unrounded values, so it need only match to this relative tolerance.
_ROUNDING = 1e-3
# With fewer rows than this above it, a row that has no label could equal their sum by chance.
_LEAST_ROWS_FOR_BARE_SUM = 5
# A label among this many numbers or dates in its own column cannot be data.
_NEIGHBOURS_OF_LABEL = 5
# A total that also covers earlier parts of the file cannot be checked exactly. It is accepted if at least this
# many rows of its own part make it plausible: as a sum of mixed signs, by being this many times the largest.
_LEAST_ROWS_FOR_PLAUSIBLE_TOTAL = 100
_TIMES_THE_LARGEST = 10


def _empty_rows(grid: pl.DataFrame) -> np.ndarray:
    """The positions of the empty rows. Numeric columns go first, since they rule rows out most cheaply."""
    rows = np.arange(grid.height)
    for column in sorted(grid, key=lambda column: column.dtype == pl.String):
        cells = column if len(rows) == grid.height else column.gather(rows)
        blank = cells.str.strip_chars().fill_null("") == "" if cells.dtype == pl.String else cells.is_null()
        if not len(rows := rows[blank.to_numpy()]):
            break
    return rows


def _filled(grid: pl.DataFrame, row: int) -> dict[int, str]:
    """The text of a row's cells that are not empty, by the column's position."""
    cells = enumerate(grid.row(int(row)))
    return {index: text for index, cell in cells if cell is not None and (text := str(cell).strip())}


def _is_plausible_total(stated: float, values: np.ndarray, is_mean: bool) -> bool:
    """Whether `stated` could be the mean or sum of `values` together with earlier rows that are not at hand."""
    if is_mean:
        return bool(abs(stated - values.mean()) < values.std() / 2)
    if values.min() >= 0:
        return bool(stated >= values.sum())
    return bool(abs(stated) > _TIMES_THE_LARGEST * np.abs(values).max())


def _adds_up(
    column: pl.Series, above: np.ndarray, row: int, *, is_mean: bool, is_bare: bool, is_partial: bool
) -> bool:
    """Whether the row's cell is the sum or mean of those `above`, up to rounding, by either decimal mark.

    A bare row has no label. The rows above are partial if more of them lie in an earlier part of the file.
    """
    cells = column.gather(np.append(above, row))
    for mark in ".,":
        digits = cells.cast(pl.String).str.replace_all(f"[^-+0-9eE{mark}]", "").str.replace(",", ".")
        numbers = digits.cast(pl.Float64, strict=False).to_numpy()
        stated = numbers[-1]
        values = numbers[:-1][np.isfinite(numbers[:-1])]
        if is_bare and ((values > 0).sum() < _LEAST_ROWS_FOR_BARE_SUM or (values < 0).any()):
            continue  # A match could then be chance.
        if (
            is_partial
            and np.count_nonzero(values) >= _LEAST_ROWS_FOR_PLAUSIBLE_TOTAL
            and _is_plausible_total(stated, values, is_mean)
        ):
            return True
        if len(values) and stated:
            actual = values.mean() if is_mean else values.sum()
            if np.isclose(actual, stated, rtol=_ROUNDING, atol=0):
                return True
    return False


def _is_total(grid: pl.DataFrame, above: np.ndarray, row: int, *, is_last: bool, is_partial: bool) -> bool:
    """Whether a row totals or averages the rows `above`.

    A label is not enough, since Total may be the name of a company: the row must also act as a total.
    """
    filled = _filled(grid, row)
    numeric = [index for index, text in filled.items() if NUMBER_OR_DATE.fullmatch(text)]
    label = next(
        (at for at, text in filled.items() if re.search(_TOTAL, text) or re.match(_MEAN, text)), None
    )
    is_mean = label is not None and not re.search(_TOTAL, filled[label])
    adds_up = (
        _adds_up(
            grid.to_series(index), above, row, is_mean=is_mean, is_bare=label is None, is_partial=is_partial
        )
        for index in numeric
    )
    if label is None:  # Sums alone count only if the first column, which the row above fills, is empty here.
        is_bare = len(above) >= _LEAST_ROWS_FOR_BARE_SUM and len(numeric) == len(filled) and 0 not in filled
        return is_bare and 0 in _filled(grid, above[-1]) and all(adds_up)
    if not len(above) or label > min(numeric, default=label):  # A total's label comes before its numbers.
        return False
    labels = grid.to_series(label).gather(above).drop_nulls()
    if filled[label] in labels:  # A label that recurs is a level.
        return False
    if len(labels) and all(NUMBER_OR_DATE.fullmatch(cell) for cell in labels.tail(_NEIGHBOURS_OF_LABEL)):
        return label == min(filled)
    left_empty = (grid.to_series(index).gather(above) for index in range(grid.width) if index not in filled)
    if any(cells.null_count() == 0 for cells in left_empty):  # It lacks a cell that every row of data has.
        return (is_last and len(above) > 1 and bool(re.fullmatch(f"{_TOTAL}:?", filled[label]))) or any(
            adds_up
        )
    # A full row that says only Total may belong to a table of men, women and totals.
    is_one_word = re.fullmatch(r"\w+", filled[label])
    return not is_mean and len(above) > 1 and (is_last or not is_one_word) and any(adds_up)


def _subtotals(grid: pl.DataFrame, rows: np.ndarray, begins: bool, ends: bool) -> list[int]:
    """The positions in `rows` of those that total the rows since the previous subtotal."""
    labelled = np.zeros(grid.height, bool)
    for column in grid[:, :_LABEL_COLUMNS]:
        if column.dtype == pl.String:
            labelled |= (
                column.str.contains_any(["total"], ascii_case_insensitive=True).fill_null(False).to_numpy()
            )
    found: list[int] = []
    # The file's last row is left to the search for a footer.
    candidates = np.flatnonzero(labelled[rows[:-1] if ends else rows])
    for before, index in zip([-1, *candidates], candidates[:_MOST_SUBTOTALS]):
        is_partial = before < 0 and not begins
        if _is_total(grid, rows[before + 1 : index], rows[index], is_last=False, is_partial=is_partial):
            found.append(index)
        elif not found and not is_partial:
            break
    # If the others are subtotals so is the first, whose rows lay in the part before.
    return sorted({*found, candidates[0]}) if found and not begins else found


def _footer_start(grid: pl.DataFrame, rows: np.ndarray, group: int, begins: bool) -> int:
    """The position in `rows` at which the data end, and the totals and footnotes begin.

    The search goes upwards through totals and rows that fill only their first cell. Such a row is dropped only if
    it, or one above it, is marked as a note. `group` is where the rows since the last subtotal start.
    """
    end = len(rows)
    for index in range(len(rows) - 1, max(0, len(rows) - _FOOTER_ROWS), -1):
        filled = _filled(grid, rows[index])
        lone = filled[0] if list(filled) == [0] else ""
        is_prose_after_gap = rows[index] - rows[index - 1] > 1 and _PROSE.search(lone)
        # A total may cover the whole table, or only the last group.
        is_total = (
            _is_total(grid, rows[start:index], rows[index], is_last=True, is_partial=not (start or begins))
            for start in {0, min(group, index)}
        )
        if is_prose_after_gap or _FOOTNOTE.match(lone) or any(is_total):
            end = index
        elif not lone:
            break
    return end


def data_rows(
    grid: pl.DataFrame, place: Callable[[int], str], *, begins: bool = True, ends: bool = True
) -> tuple[np.ndarray, list[str]]:
    """The positions of the rows that hold data, and a note on any others that are not empty.

    If the grid is one part of a file, `begins` and `ends` say whether it holds the file's first and last rows.
    `place(row)` names a row in the note.
    """
    if grid.width == 1:  # An empty line in a single column is a missing value, unless it trails.
        filled = np.flatnonzero(grid.to_series().is_not_null().to_numpy())
        return np.arange(filled.max(initial=-1) + 1 if ends else grid.height), []
    rows = np.delete(np.arange(grid.height), _empty_rows(grid))
    subtotals = _subtotals(grid, rows, begins, ends)
    skipped = list(rows[subtotals])
    rows = np.delete(rows, subtotals)
    group = subtotals[-1] + 1 - len(subtotals) if subtotals else 0
    end = _footer_start(grid, rows, group, begins) if ends else len(rows)
    skipped += list(rows[end:])
    if not skipped:
        return rows, []
    count = counted(len(skipped), "row")
    cell = shown(next(iter(_filled(grid, min(skipped)).values())))
    return rows[:end], [f"Skipped {count} of totals or notes, from {place(int(min(skipped)))}: {cell}."]


def take_rows(grid: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
    """The rows at rising positions, without a copy when none is left out between them."""
    return grid.head(len(rows)) if not len(rows) or rows[-1] == len(rows) - 1 else grid[rows]
