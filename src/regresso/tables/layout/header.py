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
    """The positions of the `header` row, of the `first` row of data, and of each named column.

    Without a header, the two rows are the same.
    """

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
            if fuller and stands_over_data(rows[index], rows[below]):
                header = index
    return header


def _is_rule(row: list[str]) -> bool:
    """A line drawn under the names. Single dashes would be missing cells."""
    return any(row) and all(re.fullmatch(r"[-=+:]{3,}", cell) for cell in _filled(row))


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


def _number(cell: str) -> float | None:
    return (
        float(cell.replace(",", "."))
        if re.fullmatch(r"[-+]?[0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?", cell)
        else None
    )


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether the row that stands where a header would is like those under it."""
    numbers, outside = [], []
    for at, cell in enumerate(row):
        column = [other[at] for other in below if at < len(other) and other[at].lower() not in NOT_A_VALUE]
        values = [value for value in map(_number, column) if value is not None]
        if (number := _number(cell)) is not None:
            numbers.append(number)
            outside.append(
                bool(values) and not 2 * min(values) - max(values) <= number <= 2 * max(values) - min(values)
            )
        elif cell.lower() not in NOT_A_VALUE and column:
            is_quantity = 2 * sum(bool(NUMBER_OR_DATE.fullmatch(other)) for other in column) > len(column)
            if 2 * len(values) > len(column) or (is_quantity and not NUMBER_OR_DATE.fullmatch(cell)):
                return False
    # Numbers can be names too: years, positions, or codes and wavelengths that are unlike the values under them.
    are_whole = all(number % 1 == 0 for number in numbers)
    are_years = are_whole and all(1800 <= number < 2200 for number in numbers)
    is_rising = min(len(row), len(below)) > 1 and all(a < b for a, b in pairwise(numbers))
    are_unlike = (are_whole or is_rising) and 2 * sum(outside) > len(outside)
    return not (are_years or are_unlike or numbers == list(range(len(row))))


def stands_over_data(row: list[str], below: list[str]) -> bool:
    return _is_all_words(row) and not _is_all_words(below)


def find_layout(
    rows: list[list[str]], place: Callable[[int], str], header: int | str | None = None
) -> Layout:
    """The layout that a sheet's first `rows` show. They are not all empty. `place(row)` names one in a note.

    `header` is "none" or the position of the header, if the user gave it.
    """
    rows = [[cell.strip() for cell in row] for row in rows]
    given = header
    header = given if isinstance(given, int) else _header_position(rows)
    first = header + 1
    notes = []
    if given is None and _is_data(rows[header], [row for row in rows[first:] if any(row)]):
        notes.append(
            f"Took {place(header)} for data, and named the columns by position; --header names their row."
        )
        given = "none"
    if not isinstance(given, int) and (titles := [row for row in rows[:header] if any(row)]):
        example = shown(_filled(titles[0])[0])
        what = "data" if given else "header"
        notes.append(f"Skipped {counted(len(titles), 'row')} above the {what} on {place(header)}: {example}.")
    if given == "none":
        first, header = header, len(rows)
        rows.append([""] * len(rows[first]))
    if given != "none" and first + 1 < len(rows) and _is_rule(rows[first]):
        first += 1
    below = rows[first + 1 : first + 1 + _ROWS_UNDER_UNITS]
    if given != "none" and below and _is_units(rows[first], [row for row in below if any(row)]):
        notes.append(f"Skipped {place(first)}, which holds units: {shown(', '.join(_filled(rows[first])))}.")
        first += 1
    names = {}
    for position, cell in enumerate(rows[header]):
        if name := tidy(cell):
            names[position] = name
        elif any(position < len(row) and row[position] for row in rows[first:]):
            names[position] = f"column_{position + 1}"
    return Layout(min(header, first), first, list(names.values()), list(names), notes)
