"""The rows under a header that hold no data: empty ones, subtotals, totals and footnotes."""

import re
from collections.abc import Callable
from enum import IntEnum

import numpy as np
import polars as pl

from regresso.errors import counted
from regresso.tables.layout.header import NUMBER_OR_DATE
from regresso.tables.typing.labels import shown

_TOTAL = (
    r"(?i)(?:\b(?:sub-?|grand |zwischen)?(?:totals?|totale|totaal|sum|summe|summa|suma|somme|gesamt\w*|ergebnis"
    r"|合計|合计)\b|^(?:over)?all$)"
)
_MEAN = r"(?i)\b(?:average|mean|mittelwert)\b"
# Each of those words holds one of these, which are much quicker to seek.
_STEMS = ["tota", "sum", "somme", "gesamt", "ergebnis", "合", "all", "average", "mean", "mittelwert"]
_FOOTNOTE = re.compile(r"(?i)# |```|\* |©|\(\d+ rows?|(sources?|notes?|quelle) ?:|(generated|exported) ")
_PROSE = re.compile(r"[^\W\d] \S+ ")  # At least three words.

# Only this many rows at the end are examined, and this many labelled rows must be mostly subtotals for any to be.
_FOOTER_ROWS = _PROBED_LABELS = 20
# A subtotal's label is sought only in the first columns, where labels stand, to spare a search of every cell.
_LABEL_COLUMNS = 3
# A total is often rounded, or summed from unrounded values, so it need only match to this relative tolerance.
_ROUNDING = 1e-3
# With fewer rows than this, a row could equal their mean by chance, or their sum if it has no label.
_LEAST_ROWS_PAST_CHANCE = 5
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


class _Verdict(IntEnum):
    DATA = 0
    CONSISTENT = 1  # It adds up, but over so few rows that it is a total only if others are.
    TOTAL = 2


class _Judge:
    """Tells totals from data. A label is not enough, since Total may be a company: the row must also act as one."""

    def __init__(self, grid: pl.DataFrame) -> None:
        self.grid = grid
        self._numbers: dict[tuple[int, str], np.ndarray] = {}

    def numbers(self, index: int, mark: str) -> np.ndarray:
        if (index, mark) not in self._numbers:
            digits = self.grid.to_series(index).cast(pl.String).str.replace_all(f"[^-+0-9eE{mark}]", "")
            self._numbers[index, mark] = (
                digits.str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy()
            )
        return self._numbers[index, mark]

    def adds_up(self, index: int, group: np.ndarray, row: int, kind: str, is_partial: bool) -> bool:
        """Whether the cell is the `sum`, `mean` or `bare` sum of the group's, up to rounding, by either decimal mark.

        A bare row has no label. The group is partial if more of it lies in another part of the file.
        """
        for mark in ".,":
            stated, values = self.numbers(index, mark)[row], self.numbers(index, mark)[group]
            values = values[np.isfinite(values)]
            if kind == "bare" and ((values > 0).sum() < _LEAST_ROWS_PAST_CHANCE or (values < 0).any()):
                continue
            is_long = is_partial and np.count_nonzero(values) >= _LEAST_ROWS_FOR_PLAUSIBLE_TOTAL
            if is_long and _is_plausible_total(stated, values, kind == "mean"):
                return True
            if len(values) and stated:
                # A mean is shown to fewer digits than it has.
                decimals = len(str(self.grid[int(row), index]).partition(mark)[2]) if kind == "mean" else 0
                slack = max(_ROUNDING * abs(stated), 0.5 * 0.1**decimals if decimals else 0)
                if abs((values.mean() if kind == "mean" else values.sum()) - stated) <= slack:
                    return True
        return False

    def verdict(self, group: np.ndarray, row: int, *, is_last: bool, is_partial: bool) -> _Verdict:
        """Whether a row totals or averages the `group` of rows, whose last is next to it."""
        grid, filled = self.grid, _filled(self.grid, row)
        numeric = [index for index, text in filled.items() if NUMBER_OR_DATE.fullmatch(text)]
        label = next(
            (at for at, text in filled.items() if re.search(_TOTAL, text) or re.search(_MEAN, text)), None
        )
        kind = "bare" if label is None else "sum" if re.search(_TOTAL, filled[label]) else "mean"
        # Too many rows of data are near their neighbours' mean for that to count anywhere but at the end.
        is_partial &= is_last or kind != "mean"
        adds_up = (self.adds_up(index, group, row, kind, is_partial) for index in numeric)

        def total_if(is_shown: object) -> _Verdict:
            return _Verdict.TOTAL if is_shown else _Verdict.DATA

        if (
            label is None
        ):  # Sums alone count only if the first column, which the row above fills, is empty here.
            is_bare = (
                len(group) >= _LEAST_ROWS_PAST_CHANCE and len(numeric) == len(filled) and 0 not in filled
            )
            return total_if(is_bare and 0 in _filled(grid, group[-1]) and all(adds_up))
        if not len(group) or label > min(numeric, default=label):  # A total's label comes before its numbers.
            return _Verdict.DATA
        labels = grid.to_series(label).gather(group).drop_nulls()
        if (labels == filled[label]).any():  # A label that recurs is a level.
            return _Verdict.DATA
        if len(labels) and all(NUMBER_OR_DATE.fullmatch(cell) for cell in labels.tail(_NEIGHBOURS_OF_LABEL)):
            return total_if(label == min(filled))
        left_empty = (
            grid.to_series(index).gather(group) for index in range(grid.width) if index not in filled
        )
        if any(
            cells.null_count() == 0 for cells in left_empty
        ):  # It lacks a cell that every row of data has.
            if is_last and len(group) > 1 and re.fullmatch(f"{_TOTAL}:?", filled[label]):
                return _Verdict.TOTAL
            if is_last or kind == "sum":
                return total_if(any(adds_up))
        # A full row that says only Total may belong to a table of men, women and totals, where its year is no sum.
        is_named = (
            kind == "sum"
            and len(group) > 1
            and (is_last or not re.fullmatch(r"(?i)totals?|all", filled[label]))
        )
        if not (numeric and (any if is_named else all)(adds_up)):
            return _Verdict.DATA
        least = 2 if is_named else _LEAST_ROWS_PAST_CHANCE
        return _Verdict.TOTAL if len(group) >= least else _Verdict.CONSISTENT


def _labelled(grid: pl.DataFrame) -> np.ndarray:
    """Which rows have a total's word in their first columns."""
    found = np.zeros(grid.height, bool)
    for column in grid[:, :_LABEL_COLUMNS]:
        if column.dtype == pl.String:
            rows = column.str.contains_any(_STEMS, ascii_case_insensitive=True).arg_true()
            found[rows.filter(column.gather(rows).str.contains(f"(?:{_TOTAL})|{_MEAN}")).to_numpy()] = True
    return found


def _after_their_groups(judge: _Judge, rows: np.ndarray, labelled: np.ndarray, begins: bool) -> list[int]:
    """Those of the `labelled` positions in `rows` that total rows before them.

    In a run of totals, the second covers the rows since the last run of two, and so on: a region after its towns.
    """
    is_data, depth, verdicts = np.ones(len(rows), bool), 0, []
    starts: dict[int, int] = {}
    for before, at in zip([-1, *labelled], labelled):
        depth = depth + 1 if at == before + 1 and not is_data[before] else 0
        verdict = max(
            judge.verdict(
                rows[start:at][is_data[start:at]], rows[at], is_last=False, is_partial=not (start or begins)
            )
            # The rows since the previous label are tried too, so that one wrong subtotal does not hide the rest.
            for start in {starts.get(depth, 0) if depth else before + 1, before + 1}
        )
        verdicts.append(verdict)
        if verdict:
            is_data[at], starts[depth] = False, at + 1
    if _Verdict.TOTAL not in verdicts or 2 * np.count_nonzero(verdicts[not begins :]) < len(
        verdicts[not begins :]
    ):
        return []
    # If the others are subtotals so is the first, whose rows lay in the part before.
    is_data[labelled[0]] &= begins
    return list(np.flatnonzero(~is_data))


def _subtotals(judge: _Judge, rows: np.ndarray, begins: bool, ends: bool) -> list[int]:
    """The positions in `rows` of the subtotals, which all stand below their groups or all above."""
    labelled = np.flatnonzero(_labelled(judge.grid)[rows])
    if len(labelled) > _PROBED_LABELS:
        # This spares a table with a level such as Average from having all its cells read as numbers.
        head = rows[: labelled[_PROBED_LABELS]]
        if not _subtotals(_Judge(judge.grid.head(head[-1] + 1)), head, begins, False):
            return []
    last = len(rows) - 1
    # The file's last row is left to the search for a footer.
    below = _after_their_groups(judge, rows, labelled[labelled < last] if ends else labelled, begins)
    if len(below) >= len(labelled) - 1 and below:
        return below
    above = _after_their_groups(judge, rows[::-1], last - labelled[::-1], ends)
    return below if len(below) >= len(above) else sorted(last - at for at in above)


def _footer_start(judge: _Judge, rows: np.ndarray, group: int, begins: bool) -> int:
    """The position in `rows` at which the data end, and the totals and footnotes begin.

    The search goes upwards through totals and rows that fill only their first cell. Such a row is dropped only if
    it, or one above it, is marked as a note. `group` is where the rows since the last subtotal start.
    """
    end = len(rows)
    for index in range(len(rows) - 1, max(0, len(rows) - _FOOTER_ROWS), -1):
        filled = _filled(judge.grid, rows[index])
        lone = filled[0] if list(filled) == [0] else ""
        is_prose_after_gap = rows[index] - rows[index - 1] > 1 and _PROSE.search(lone)
        # A total may cover the whole table, or only the last group.
        is_total = (
            judge.verdict(rows[start:index], rows[index], is_last=True, is_partial=not (start or begins))
            > (_Verdict.DATA if group else _Verdict.CONSISTENT)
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
    judge = _Judge(grid)
    subtotals = _subtotals(judge, rows, begins, ends)
    skipped = list(rows[subtotals])
    rows = np.delete(rows, subtotals)
    group = subtotals[-1] + 1 - len(subtotals) if subtotals else 0
    end = _footer_start(judge, rows, group, begins) if ends else len(rows)
    skipped += list(rows[end:])
    if not skipped:
        return rows, []
    count = counted(len(skipped), "row")
    cell = shown(next(iter(_filled(grid, min(skipped)).values())))
    return rows[:end], [f"Skipped {count} of totals or notes, from {place(int(min(skipped)))}: {cell}."]


def take_rows(grid: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
    """The rows at rising positions, without a copy when none is left out between them."""
    return grid.head(len(rows)) if not len(rows) or rows[-1] == len(rows) - 1 else grid[rows]
