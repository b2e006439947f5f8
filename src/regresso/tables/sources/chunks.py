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
PART_BYTES = 1 << 23
_LINE_END = re.compile(rb"\r?\n|\r(?=[^\r\n])")


def _count(content: bytes, character: bytes) -> int:
    return (
        int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(character)))
        if character in content
        else 0
    )


def _record_end(quotes: int, following: bytes) -> int:
    """Where in `following` the record ends that has had so many `quotes` before it; 0 if it does not.

    A quote that stays open for all of `following` was a stray one, as in `5" pipe`.
    """
    start = first = 0
    for end in (found.end() for found in _LINE_END.finditer(following)):
        quotes, start, first = quotes + following.count(b'"', start, end), end, first or end
        if not quotes % 2:
            return end
    return first


def cut(stream: BinaryIO, size: int) -> Iterator[tuple[list[bytes], bool]]:
    """Whole records, about `size` bytes at a time, in pieces; and whether they are the last, which are never few."""
    blocks, quotes, ahead = [stream.read(size)], 0, max(size // 16, 4096)
    while len(following := stream.read(2 * ahead)) >= 2 * ahead:
        quotes += sum(_count(block, b'"') for block in blocks[-2:])
        # Empty rows may trail the table, and then belong with its last rows.
        if following[-ahead // 4 :].strip(b',;|\t\r\n "') and (end := _record_end(quotes, following[:ahead])):
            yield [*blocks, following[:end]], False
            blocks, quotes, following = [], 0, following[end:]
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


def _from_file(model: DelimitedSource, path: Path, start: int, length: int, ends: bool) -> DelimitedSource:
    """A part that is read wherever it is opened. The lines before it are counted only if a message needs them."""
    return model.part(
        _read(path, start, length), partial(_lines_before, path, start), begins=not start, ends=ends
    )


def long_text(reopen: Reopen, path: Path | None, label: str, options: ReadOptions) -> PartedSource:
    """`path` is given if the stream is that file's own bytes."""
    with reopen() as stream:
        head = b"".join(next(cut(stream, PART_BYTES // 4))[0])
    model = DelimitedSource(head, label, options).without_rows()
    # Each column of each part costs some Python, so long cells and wide tables have larger parts.
    cell_bytes = len(head) // (len(model.names) * (_count_lines(head) + 1))
    size = PART_BYTES * max(min(3, cell_bytes // 8), min(6, 1 + len(model.names) // 250))

    def parts(names: list[str]) -> Iterator[Opener]:
        start = lines = 0
        with reopen() as stream:
            for pieces, ends in cut(stream, size):
                length = sum(map(len, pieces))
                if path:
                    yield partial(_from_file, model, path, start, length, ends)
                else:
                    content = b"".join(pieces)
                    yield partial(model.part, content, partial(int, lines), begins=not start, ends=ends)
                    lines += _count_lines(content)
                start += length
                progress.report("Reading", start / path.stat().st_size if path else None)

    return PartedSource(label, model.names, options, parts, model.delimiter)
