"""Where a text file's table starts, and what separates its cells."""

import csv
import re
from statistics import mode

from regresso.tables.layout.header import NUMBER_OR_DATE, stands_over_data

DELIMITERS = "\t;|,"
# Stands for the delimiter of a file that has one column. It is ASCII's unit separator, which no text holds.
ONE_COLUMN = "\x1f"
# A quoted cell, with the delimiter before it as group 1.
QUOTED = r'(^|[\t\n;|, \x1f])(?:"[^"]*")+'
# A run of this many lines without an empty one is taken for the table, and not for a title above it.
_LINES_OF_A_TABLE = 10
_COMMENTS = re.compile(rb"(?:[ \t]*(?:(?:#|%|//)[^\n]*)?\r?\n)*")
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


def aligned_rows(rows: list[list[str]]) -> list[list[str]]:
    """The first rows of a file that is split at spaces, which split its titles too."""
    width = mode([len(row) for row in rows[::-1] if row])
    top = next(at for at, row in enumerate(rows) if len(row) == width)
    titles = [[" ".join(row)] for row in rows[:top]]
    if top and len(rows[top - 1]) == width - 1 > 1 and stands_over_data(rows[top - 1], rows[top]):
        titles[-1] = ["", *rows[top - 1]]  # R and pandas print no name over the names of the rows.
    return titles + rows[top:]


def _is_aligned(lines: list[str]) -> bool:
    """Whether spaces separate columns, and are not those of one column of names, times or amounts."""
    rows = [line.split() for line in lines]
    width = mode(map(len, rows))
    regular = [row for row in rows if len(row) == width]
    if width == 1 or 2 * len(regular) <= len(rows):
        return False
    if 2 * sum(bool(re.search(r"\S\s\s+\S", line)) for line in lines) > len(lines):
        return True
    return len(rows[0]) > 1 and any(map(_PLAIN_NUMBER.fullmatch, regular[-1][1:] + regular[-1][: width - 2]))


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
        return " " if _is_aligned(lines) else "," if any(marks) else ONE_COLUMN
    is_rare = 2 * sum(found in mark for mark in marks) <= len(marks)
    # Some programs pad numbers with spaces, and put a tab only before the text.
    is_padding = found == "\t" and 2 * sum(bool(re.search(r"[0-9]  +-?[0-9]", line)) for line in lines) > len(
        lines
    )
    return " " if (is_rare or is_padding) and _is_aligned(lines) else found
