"""Finding a table's header on a sheet: under titles, above units, beside empty columns."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

from regresso.errors import counted
from regresso.tables.typing.labels import NOT_A_VALUE, shown, tidy
from regresso.tables.typing.numbers import any_unit

NUMBER_OR_DATE = re.compile(r"[-+−(]?[$€£¥]? ?[-+]?[.,]?\d[\d.,' \xa0/:T-]*([eE][-+]?\d+)? ?[$€£¥%)Z]?")
_NOT_A_WORD = NOT_A_VALUE - {"-"}  # Among units, a dash says that there is none.
# A fuller header is sought only among this many rows, since a row of words further down is likelier to be data.
_TITLE_ROWS = 50
# A row is judged to hold units by this many rows under it.
_ROWS_UNDER_UNITS = 8


@dataclass(frozen=True)
class Layout:
    """The positions of the `header` row, of the `first` row of data, and of each named column."""

    header: int
    first: int
    names: list[str]
    positions: list[int]
    notes: list[str]


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell]


def _is_all_words(row: list[str]) -> bool:
    return any(row) and not any(
        NUMBER_OR_DATE.fullmatch(cell) or cell.lower() in _NOT_A_WORD for cell in _filled(row)
    )


def _header_position(rows: list[list[str]]) -> int:
    """The first row that spans the table, unless a fuller row of words follows before the data begin."""
    # An index column has no name, yet the header spans it.
    sizes = [len(_filled(row)) + (len(row) > 1 and not row[0] and all(row[1:])) for row in rows]
    occupied = [index for index, size in enumerate(sizes) if size]
    # A row spans the table if it has over half as many cells as the typical row.
    width = median_high(sizes[index] for index in occupied)
    header = next(index for index in occupied if 2 * sizes[index] > width)
    for index, below in pairwise(occupied[:_TITLE_ROWS]):
        if index > header:
            above = max(sizes[header:index])
            # Details such as `Exported, 2024-01-01` are as wide as a table of two columns, so there an empty
            # row between them is the sign of a header.
            fuller = sizes[index] > above or (sizes[index] == above == 2 and not sizes[index - 1])
            if fuller and _is_all_words(rows[index]) and not _is_all_words(rows[below]):
                header = index
    return header


def _is_units(row: list[str], below: list[list[str]]) -> bool:
    """Words over every numeric column are units. One strange word alone could be a typing mistake."""
    if not _is_all_words(row):
        return False
    over_numbers = [
        cell
        for cell, *column in zip(row, *below)
        if cell not in ("", "-") and any(column) and all(map(NUMBER_OR_DATE.fullmatch, _filled(column)))
    ]
    if not over_numbers or any(re.search(r"\d\d|\d\.|^\d", cell) for cell in over_numbers):
        return False
    return len(over_numbers) > 1 or over_numbers[0][0] in "([" or any_unit(over_numbers)


def find_layout(rows: list[list[str]], place: Callable[[int], str]) -> Layout:
    """The layout that a sheet's first `rows` show. They are not all empty. `place(row)` names one in a note."""
    rows = [[cell.strip() for cell in row] for row in rows]
    header = _header_position(rows)
    first = header + 1
    notes = []
    if titles := [row for row in rows[:header] if any(row)]:
        example = shown(_filled(titles[0])[0])
        notes.append(f"Skipped {counted(len(titles), 'row')} above the header on {place(header)}: {example}.")
    below = rows[first + 1 : first + 1 + _ROWS_UNDER_UNITS]
    if below and _is_units(rows[first], [row for row in below if any(row)]):
        notes.append(f"Skipped {place(first)}, which holds units: {shown(', '.join(_filled(rows[first])))}.")
        first += 1
    names = {}
    for position, cell in enumerate(rows[header]):
        if name := tidy(cell):
            names[position] = name
        elif any(position < len(row) and row[position] for row in rows[first:]):
            names[position] = f"column_{position + 1}"
    return Layout(header, first, list(names.values()), list(names), notes)
