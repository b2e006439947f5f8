"""Finding files, and telling from their first bytes how to read them."""

import codecs
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from regresso import progress
from regresso.errors import DataError, RegressoError, suggest
from regresso.runtime.forks import require_polars
from regresso.tables.options import ReadOptions
from regresso.tables.sources.folders import PartitionSource, expand, partition_of
from regresso.tables.sources.formats import PACKINGS, READABLE, format_of, refuse_unreadable, unpacked
from regresso.tables.sources.parted import PartedSource
from regresso.tables.sources.source import Source

# So much of a file is enough to tell its format, and whether it is UTF-16.
_HEAD_BYTES = 4096
# Text of up to this many bytes is read in one piece, which is simpler but holds all its cells in memory.
SHORT_BYTES = 1 << 25
# A generous guess at how far compression shrinks text, since a file wrongly taken for short is read whole.
_PACKING_RATIO = 30


@dataclass(frozen=True)
class File:
    """A file that can be opened many times. Without a `path` it is standard input or another pipe.

    `copy` holds the bytes of a pipe, which gives them only once. On opening, a file with a `packing` is
    decompressed, and one with an `encoding` is turned into UTF-8.
    """

    label: str
    path: Path | None
    copy: Any = None
    packing: str | None = None
    encoding: str | None = None

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb") if self.path else nullcontext(self.copy or sys.stdin.buffer) as stream:
                if self.copy:
                    stream.seek(0)
                plain: Any = unpacked(stream, self.packing, self.label) if self.packing else stream
                yield codecs.EncodedFile(plain, "utf-8", self.encoding) if self.encoding else plain
        except FileNotFoundError as error:
            assert self.path
            beside = os.listdir(self.path.parent) if os.access(self.path.parent, os.R_OK) else []
            advice = suggest(self.path.name, beside)
            advice = advice if advice.startswith("Did") else "Check the path."
            raise DataError(f"Cannot read {self.label}: there is no such file. {advice}") from error
        except (UnicodeError, LookupError) as error:
            raise DataError(
                f"Cannot read {self.label} as text ({error}). Name its encoding with --encoding."
            ) from error
        except (RegressoError, MemoryError):
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            if self.packing and not getattr(error, "errno", None):
                what = "archive or workbook is" if self.packing == "zip" else "data are"
                problem = f"the {self.packing} {what} damaged, locked or cut short"
                raise DataError(f"Cannot read {self.label}: {problem}.") from error
            raise DataError(
                f"Cannot read {self.label}: {getattr(error, 'strerror', None) or error}."
            ) from error

    def read(self, size: int = -1) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def is_short(self) -> bool:
        """Whether its size on disk shows that it can be read as one part."""
        head = self.read(_HEAD_BYTES)
        assert self.path
        expansion = _PACKING_RATIO if format_of(head, PACKINGS) else 1
        return format_of(head, READABLE) != "parquet" and self.path.stat().st_size <= SHORT_BYTES // expansion


def _rereadable(file: File) -> File:
    """The file itself or, for a pipe, a temporary copy."""
    if file.path and file.path.is_file():
        return file
    if not file.path and (sys.stdin is None or sys.stdin.isatty()):
        raise DataError("Nothing is piped to standard input. Pipe a table in, or name a file.")
    copy = tempfile.SpooledTemporaryFile(SHORT_BYTES + 1)  # noqa: SIM115 (closed with the source)
    with file.open() as stream:
        shutil.copyfileobj(stream, copy)
    return File(file.label, None, copy)


def _open_file(file: File, options: ReadOptions, short: bool = False) -> Source:
    file = _rereadable(file)
    source = _open_by_format(
        replace(file, packing=format_of(file.read(_HEAD_BYTES), PACKINGS)), options, short
    )
    if file.copy:
        weakref.finalize(source, file.copy.close)
    return source


def _open_by_format(file: File, options: ReadOptions, short: bool) -> Source:
    """The reader for the file's format. `short` says that text is already known to be one part."""
    head = file.read(_HEAD_BYTES)
    label = file.label
    # A path from which the content can be read as it stands, at any offset.
    plain_path = None if file.packing else file.path
    is_long = bool(plain_path and plain_path.stat().st_size > SHORT_BYTES)
    refuse_unreadable(head, label)
    kind = format_of(head, READABLE)
    if kind in ("parquet", "json"):
        options.refuse(label, "header", "skip")
    if kind == "json":
        from regresso.tables.sources.json_tables import is_lines, open_json, open_long_lines

        if plain_path and is_long and is_lines(file.read(SHORT_BYTES)):
            return open_long_lines(plain_path, label, options)
        return open_json(file.read(), label, options)
    if kind == "workbook":
        from regresso.tables.sources.workbook import WorkbookSource

        return WorkbookSource(file.read(), label, options)
    if kind == "parquet":
        from regresso.tables.sources.frames import open_parquet

        return open_parquet(plain_path or file.read(), label, options)
    from regresso.tables.sources.chunks import open_long_text
    from regresso.tables.sources.delimited import DelimitedSource, is_full_of_zeros

    if short:
        return DelimitedSource(file.read(), label, options)
    if not is_long and len(content := file.read(SHORT_BYTES + 1)) <= SHORT_BYTES:
        return DelimitedSource(content, label, options)
    # UTF-16 cannot be cut at the byte of a line end, so it is turned into UTF-8 as it is read.
    if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or is_full_of_zeros(head):
        file = replace(file, encoding=options.encoding or "utf-16")
        plain_path = None
        options = replace(options, encoding="utf-8")
    return open_long_text(file.open, plain_path, label, options)


def _matches(name: str) -> list[File]:
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", name):
        raise DataError(f"Cannot read {name}: regresso reads only local files. Download it first.")
    if name == "-":
        return [File("standard input", None)]
    return [File(found, Path(os.path.expanduser(found)).absolute()) for found in expand(name)]


def open_files(names: list[str], options: ReadOptions) -> Source:
    """Several files make one table, and each has its own header."""
    require_polars()
    files = [file for name in names for file in _matches(name)]
    keys = list(dict.fromkeys(key for file in files for key in partition_of(file.label)))
    if len(files) == 1 and not (keys and files[0].path and files[0].path.is_file()):
        return _open_file(files[0], options)
    if odd := [file for file in files if not file.path or (file.path.exists() and not file.path.is_file())]:
        raise DataError(f"Several inputs must all be plain files, and {odd[0].label} is not.")
    label = names[0] if len(names) == 1 else f"the {len(files):,} files"
    first = _open_file(files[0], options)

    def parts(names: list[str]) -> Iterator[Any]:
        """A short file is opened only when its part is read, which on a cluster happens on a worker."""
        for done, file in enumerate(files, 1):
            whole: Any = partial(_open_file, file, options, short=True)
            partition = dict.fromkeys(keys, "") | partition_of(file.label)
            for opener in [whole] if file.is_short() else _open_file(file, options).parts(names):
                yield partial(PartitionSource, opener, partition) if keys else opener
            progress.report("Reading", done / len(files))

    added = [key for key in keys if not first.find(key)]
    return PartedSource(label, [*first.stored_names, *added], options, parts, first.delimiter)
