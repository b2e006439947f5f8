"""A long delimited file as parts that each hold whole records."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from regresso import progress
from regresso.tables.options import ReadOptions
from regresso.tables.sources.delimited import DelimitedSource
from regresso.tables.sources.parted import PartedSource
from regresso.tables.sources.source import Opener

Reopen = Callable[[], AbstractContextManager[BinaryIO]]
# The size of an ordinary part. Larger parts cost less Python and more memory.
PART_BYTES = 1 << 23
# Each column of each part costs some Python, so long cells and wide tables get parts that are a few times larger.
_USUAL_CELL_BYTES = 8
_MOST_GROWTH_FOR_LONG_CELLS = 3
_USUAL_COLUMNS = 250
_MOST_GROWTH_FOR_WIDTH = 6
# The end of a record is sought this far past a part's nominal end: a share of the part, or a least number of bytes.
_LOOKAHEAD_SHARE = 1 / 16
_LEAST_LOOKAHEAD = 4096
_EMPTY_ROW_BYTES = b',;|\t\r\n "'
_LINE_END = re.compile(rb"\r?\n|\r(?=[^\r\n])")


def _count(content: bytes, character: bytes) -> int:
    """As `content.count`, which is slower."""
    if character not in content:
        return 0
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(character)))


def _record_end(quotes: int, following: bytes, least: int) -> int:
    """The first line end past `least` that is outside quotes, given the number of `quotes` before `following`; else 0.

    A quote that stays open for all of `following` was a stray one, as in `5" pipe`, so the first line end counts.
    """
    start = first_end = 0
    for line_end in _LINE_END.finditer(following, least):
        end = line_end.end()
        quotes += following.count(b'"', start, end)
        if quotes % 2 == 0:
            return end
        first_end = first_end or end
        start = end
    return first_end


def _cut_into_parts(stream: BinaryIO, size: int) -> Iterator[tuple[list[bytes], bool]]:
    """Parts of about `size` bytes that hold whole records, each as a list of blocks and whether it is the last.

    A cut is made only where more rows follow, so that a total or a footnote stays with the rows above it. It is
    made after any subtotal nearby, which would otherwise have too few rows above it in its part to be known by.
    """
    lookahead = max(int(size * _LOOKAHEAD_SHARE), _LEAST_LOOKAHEAD)
    blocks = [stream.read(size)]
    quotes = 0
    while len(following := stream.read(2 * lookahead)) >= 2 * lookahead:
        # Only the last two blocks are new since the previous turn.
        quotes += sum(_count(block, b'"') for block in blocks[-2:])
        has_more_rows = following[-lookahead // 4 :].strip(_EMPTY_ROW_BYTES)
        last_total = following[:lookahead].lower().rfind(b"total") + 1
        if has_more_rows and (end := _record_end(quotes, following[: 3 * lookahead // 2], last_total)):
            yield [*blocks, following[:end]], False
            blocks = []
            quotes = 0
            following = following[end:]
        blocks += [following, stream.read(size)]
    yield [*blocks, following], True


def _count_lines(content: bytes) -> int:
    return _count(content, b"\n") or _count(content, b"\r")


def _read(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(start)
        return stream.read(length)


def _lines_before(path: Path, end: int) -> int:
    return sum(_count_lines(_read(path, at, min(PART_BYTES, end - at))) for at in range(0, end, PART_BYTES))


def _from_file(template: DelimitedSource, path: Path, start: int, length: int, ends: bool) -> DelimitedSource:
    """A part that is read wherever it is opened. The lines before it are counted only if a message needs them."""
    return template.part(
        _read(path, start, length), partial(_lines_before, path, start), begins=not start, ends=ends
    )


def open_long_text(reopen: Reopen, path: Path | None, label: str, options: ReadOptions) -> PartedSource:
    """`path` is given if the stream holds that file's own bytes, so that a part can be read by its offset."""
    with reopen() as stream:
        first_blocks, _ = next(_cut_into_parts(stream, PART_BYTES // 4))
    head = b"".join(first_blocks)
    template = DelimitedSource(head, label, options).without_rows()
    cell_bytes = len(head) // (len(template.names) * (_count_lines(head) + 1))
    for_long_cells = min(_MOST_GROWTH_FOR_LONG_CELLS, cell_bytes // _USUAL_CELL_BYTES)
    for_width = min(_MOST_GROWTH_FOR_WIDTH, 1 + len(template.names) // _USUAL_COLUMNS)
    size = PART_BYTES * max(for_long_cells, for_width)

    def parts(names: list[str]) -> Iterator[Opener]:
        start = lines = 0
        with reopen() as stream:
            for blocks, ends in _cut_into_parts(stream, size):
                length = sum(map(len, blocks))
                if path:
                    yield partial(_from_file, template, path, start, length, ends)
                else:
                    content = b"".join(blocks)
                    yield partial(template.part, content, partial(int, lines), begins=not start, ends=ends)
                    lines += _count_lines(content)
                start += length
                progress.report("Reading", start / path.stat().st_size if path else None)

    return PartedSource(label, template.names, options, parts, template.delimiter)
