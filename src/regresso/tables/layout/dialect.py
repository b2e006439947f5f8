"""Where a text file's table starts, and what separates its cells."""

import csv
import re
from statistics import mode
from typing import Any

from regresso.errors import DataError
from regresso.tables.layout.header import NUMBER_OR_DATE, stands_over_data

DELIMITERS = "\t;|,"
# Stands for the delimiter of a file that has one column. It is ASCII's unit separator, which no text holds.
ONE_COLUMN = "\x1f"
# Stands for a tab or several spaces, where cells hold single spaces.
WIDE_GAPS = "  "
# A quoted cell, with the delimiter before it as group 1.
QUOTED = r'(^|[\t\n;|, \x1f])(?:"[^"]*")+'
# A run of this many lines without an empty one is taken for the table, and not for a title above it.
_LINES_OF_A_TABLE = 10
_COMMENTS = re.compile(rb"(?:[ \t]*(?:(?:#|%|//)[^\n]*|; [^;\n]*)?\r?\n)*")
_WIDE_GAP = re.compile(rb"\s{2,}|\t")
_WORD = re.compile(rb'(?:"[^"]*")+|\S+')
_PLAIN_NUMBER = re.compile(r"[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?")


def end_of_comments(content: bytes, start: int) -> int:
    """Where the comments and empty lines from `start` end. If nothing else follows, they were no comments."""
    end = _COMMENTS.match(content, start).end()  # type: ignore[union-attr]
    return end if end < len(content) else start


def single_spaced(content: bytes) -> bytes:
    """Columns that were aligned with spaces or tabs, with one space between them."""
    words = _WORD.findall if b'"' in content else bytes.split
    return b"\n".join(b" ".join(words(line)) for line in content.split(b"\n"))


def tabbed(content: bytes) -> bytes:
    """Columns that were set apart by `WIDE_GAPS`, with one tab between them."""
    return b"\n".join(_WIDE_GAP.sub(b"\t", line.strip()) for line in content.split(b"\n"))


def without_comments(content: bytes) -> bytes:
    """With empty lines in their place. A space must follow the mark, as `#ff0000` is a cell."""
    return re.sub(rb"(?m)^[ \t]*#+(?: [^\n]*|\r?)$", b"", content) if b"#" in content else content


def aligned_rows(rows: list[list[str]]) -> list[list[str]]:
    """The first rows of a file that is split at spaces, which split its titles too."""
    width = mode([len(row) for row in rows[::-1] if row])
    top = next(at for at, row in enumerate(rows) if len(row) == width)
    titles = [[" ".join(row)] for row in rows[:top]]
    if top and len(rows[top - 1]) == width - 1 > 1 and stands_over_data(rows[top - 1], rows[top]):
        if stamp := re.search(r"[0-9]+[-/.][0-9]+[-/.][0-9]+ [0-9]+:[0-9:.]+", " ".join(rows[top])):
            raise DataError(
                f"Spaces separate the columns, but `{stamp[0]}` holds one too. Put quotes around the times, or a T "
                "in place of their space."
            )
        titles[-1] = ["", *rows[top - 1]]  # R and pandas print no name over the names of the rows.
    return titles + rows[top:]


def _regular(rows: list[list[Any]]) -> list[list[Any]]:
    """The rows of the usual width, if that is more than one cell and they are most of the rows."""
    width = mode(map(len, rows[::-1]))
    regular = [row for row in rows if len(row) == width]
    return regular if width > 1 and 2 * len(regular) > len(rows) else []


def _spacing(lines: list[str]) -> str | None:
    """The spaces that separate columns; None if they are those of one column of names, times or amounts."""
    rows = [line.split() for line in lines]
    regular, by_gaps = _regular(rows), _regular([_WIDE_GAP.split(line.encode()) for line in lines])
    if len(by_gaps) > len(regular):
        return WIDE_GAPS
    if not regular:
        return None
    last = regular[-1]
    has_numbers = len(rows[0]) > 1 and any(map(_PLAIN_NUMBER.fullmatch, last if len(last) > 2 else last[1:]))
    return " " if has_numbers or 2 * sum("  " in line for line in lines) > len(lines) else None


def sniff(head: str) -> str:
    """The delimiter. Titles, quoted text and ragged rows would mislead the sniffer, so it sees none."""
    blocks = re.split(r"\n\r?\n", re.sub(QUOTED, r"\1q", head))
    block = max(blocks, key=lambda block: min(block.count("\n"), _LINES_OF_A_TABLE))
    if not (lines := [line.strip(" \r") for line in block.split("\n") if line.strip(" \r")]):
        return ","
    marks = ["".join(mark for mark in DELIMITERS if mark in line) for line in lines]
    is_number = [
        NUMBER_OR_DATE.fullmatch(line) and re.search(r",(?:[0-9]{3}|[0-9]+[^0-9.,]*$)", line)
        for line in lines
    ]
    # One name over numbers whose commas are decimal or thousands marks. A title would have more words.
    if not marks[0] and any(marks) and all(number for number, mark in zip(is_number, marks) if mark):
        return ONE_COLUMN
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    try:
        found = sniffer.sniff("\n".join(filter(None, marks)), DELIMITERS).delimiter
    except csv.Error:
        return _spacing(lines) or ("," if any(marks) else ONE_COLUMN)
    is_rare = 2 * sum(found in mark for mark in marks) <= len(marks)
    # Some programs pad numbers with spaces, and put a tab only before the text.
    is_padding = found == "\t" and 2 * sum(bool(re.search(r"[0-9]  +-?[0-9]", line)) for line in lines) > len(
        lines
    )
    return ((is_rare or is_padding) and _spacing(lines)) or found
