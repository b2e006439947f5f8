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
_FOOTER_ROWS = 20
_MOST_SUBTOTALS = 1_000
# A total that also sums rows in earlier parts of the file is known by exceeding at least this many rows.
_ENOUGH_TO_EXCEED = 100


def _blank(grid: pl.DataFrame) -> np.ndarray:
    rows = np.arange(grid.height)
    for column in sorted(grid, key=lambda column: column.dtype == pl.String):
        cells = column if len(rows) == grid.height else column.gather(rows)
        blank = cells.str.strip_chars().fill_null("") == "" if cells.dtype == pl.String else cells.is_null()
        if not len(rows := rows[blank.to_numpy()]):
            break
    return rows


def _filled(grid: pl.DataFrame, row: int) -> dict[int, str]:
    cells = enumerate(grid.row(int(row)))
    return {index: text for index, cell in cells if cell is not None and (text := str(cell).strip())}


def _could_sum_up(stated: float, parts: np.ndarray, mean: bool) -> bool:
    """Could this be the mean or sum of `parts` and of earlier rows? For a sum it must be far from an ordinary value."""
    if mean:
        return bool(abs(stated - parts.mean()) < parts.std() / 2)
    return bool(stated >= parts.sum() if parts.min() >= 0 else abs(stated) > 10 * np.abs(parts).max())


def _adds_up(
    column: pl.Series, above: np.ndarray, row: int, *, mean: bool, bare: bool, partial: bool
) -> bool:
    """Whether the row's cell is the sum or mean of those above, up to rounding, by either decimal mark."""
    cells = column.gather(np.append(above, row))
    for mark in ".,":
        digits = cells.cast(pl.String).str.replace_all(f"[^-+0-9eE{mark}]", "").str.replace(",", ".")
        values = digits.cast(pl.Float64, strict=False).to_numpy()
        stated, parts = values[-1], values[:-1][np.isfinite(values[:-1])]
        if bare and ((parts > 0).sum() < 5 or (parts < 0).any()):  # A match could then be chance.
            continue
        if partial and np.count_nonzero(parts) >= _ENOUGH_TO_EXCEED and _could_sum_up(stated, parts, mean):
            return True
        if len(parts) and stated and np.isclose(parts.mean() if mean else parts.sum(), stated, 1e-3, 0):
            return True
    return False


def _is_summary(grid: pl.DataFrame, above: np.ndarray, row: int, *, last: bool, partial: bool) -> bool:
    """A row labelled as a total must also act as one, since Total may be the name of a company."""
    filled = _filled(grid, row)
    numeric = [index for index, text in filled.items() if NUMBER_OR_DATE.fullmatch(text)]
    label = next(
        (at for at, text in filled.items() if re.search(_TOTAL, text) or re.match(_MEAN, text)), None
    )
    mean = label is not None and not re.search(_TOTAL, filled[label])
    sums = (
        _adds_up(grid.to_series(index), above, row, mean=mean, bare=label is None, partial=partial)
        for index in numeric
    )
    if label is None:  # Bare sums, under a first column of labels or dates.
        bare = len(above) >= 5 and len(numeric) == len(filled) and 0 not in filled
        return bare and 0 in _filled(grid, above[-1]) and all(sums)
    if not len(above) or label > min(numeric, default=label):
        return False
    labels = grid.to_series(label).gather(above).drop_nulls()
    if filled[label] in labels:
        return False
    if len(labels) and all(NUMBER_OR_DATE.fullmatch(cell) for cell in labels.tail(5)):
        return label == min(filled)
    gaps = (grid.to_series(index).gather(above) for index in range(grid.width) if index not in filled)
    if any(cells.null_count() == 0 for cells in gaps):
        return (last and len(above) > 1 and bool(re.fullmatch(f"{_TOTAL}:?", filled[label]))) or any(sums)
    # A full row that says only Total may belong to a table of men, women and totals.
    return not mean and len(above) > 1 and (last or not re.fullmatch(r"\w+", filled[label])) and any(sums)


def _subtotals(grid: pl.DataFrame, rows: np.ndarray, begins: bool, ends: bool) -> list[int]:
    """Positions in `rows` of those that total the rows since the one before."""
    labelled = np.zeros(grid.height, bool)
    for column in grid[:, :3]:
        if column.dtype == pl.String:
            labelled |= (
                column.str.contains_any(["total"], ascii_case_insensitive=True).fill_null(False).to_numpy()
            )
    found: list[int] = []
    candidates = np.flatnonzero(labelled[rows[: len(rows) - ends]])
    for before, index in zip([-1, *candidates], candidates[:_MOST_SUBTOTALS]):
        partial = before < 0 and not begins
        if _is_summary(grid, rows[before + 1 : index], rows[index], last=False, partial=partial):
            found.append(index)
        elif not found and not partial:
            break
    # If the others are subtotals so is the first, whose rows lay in the part before.
    return sorted({*found, candidates[0]}) if found and not begins else found


def _footer_start(grid: pl.DataFrame, rows: np.ndarray, group: int, begins: bool) -> int:
    """Works upwards through totals and lone cells. These go only if something marks them as notes.

    `group` is where the rows since the last subtotal start.
    """
    end = len(rows)
    for index in range(len(rows) - 1, max(0, len(rows) - _FOOTER_ROWS), -1):
        filled = _filled(grid, rows[index])
        lone = filled[0] if list(filled) == [0] else ""
        apart = rows[index] - rows[index - 1] > 1 and re.search(r"[^\W\d] \S+ ", lone)
        starts = {0, min(group, index)}
        if (
            apart
            or _FOOTNOTE.match(lone)
            or any(
                _is_summary(grid, rows[start:index], rows[index], last=True, partial=not (start or begins))
                for start in starts
            )
        ):
            end = index
        elif not lone:
            break
    return end


def data_rows(
    grid: pl.DataFrame, place: Callable[[int], str], *, begins: bool = True, ends: bool = True
) -> tuple[np.ndarray, list[str]]:
    """The positions of the rows that hold data, and a note on any others that are not empty.

    The grid may be a part of a file, that does not hold the row which `begins` it or the one which `ends` it.
    """
    if grid.width == 1:  # An empty line in a single column is a missing value, unless it trails.
        filled = np.flatnonzero(grid.to_series().is_not_null().to_numpy())
        return np.arange(filled.max(initial=-1) + 1 if ends else grid.height), []
    rows = np.delete(np.arange(grid.height), _blank(grid))
    subtotals = _subtotals(grid, rows, begins, ends)
    skipped, rows = list(rows[subtotals]), np.delete(rows, subtotals)
    group = subtotals[-1] + 1 - len(subtotals) if subtotals else 0
    end = _footer_start(grid, rows, group, begins) if ends else len(rows)
    skipped += list(rows[end:])
    if not skipped:
        return rows, []
    count, cell = counted(len(skipped), "row"), shown(next(iter(_filled(grid, min(skipped)).values())))
    return rows[:end], [f"Skipped {count} of totals or notes, from {place(int(min(skipped)))}: {cell}."]


def keep(grid: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
    """The rows at rising positions, without a copy when none is left out between them."""
    return grid.head(len(rows)) if not len(rows) or rows[-1] == len(rows) - 1 else grid[rows]
