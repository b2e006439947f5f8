"""Finding files, and telling from their first bytes how to read them."""

import codecs
import glob
import gzip
import os
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from regresso import progress
from regresso.errors import DataError, suggest
from regresso.runtime.forks import require_polars
from regresso.tables.options import ReadOptions
from regresso.tables.sources.parted import PartedSource
from regresso.tables.sources.source import Source

# The bytes with which each format starts.
_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
# So much of a file is enough to tell its format, and whether it is UTF-16.
_HEAD_BYTES = 4096
# Text of up to this many bytes is read in one piece, which is simpler but holds all its cells in memory.
SHORT_BYTES = 1 << 25
# A generous guess at how far gzip shrinks text, since a file wrongly taken for short is read whole.
_GZIP_RATIO = 30


@dataclass(frozen=True)
class File:
    """A file that can be opened many times. Without a `path` it is standard input or another pipe.

    `copy` holds the bytes of a pipe, which gives them only once. On opening, a `zipped` file is decompressed,
    and one with an `encoding` is turned into UTF-8.
    """

    label: str
    path: Path | None
    copy: Any = None
    zipped: bool = False
    encoding: str | None = None

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb") if self.path else nullcontext(self.copy or sys.stdin.buffer) as stream:
                if self.copy:
                    stream.seek(0)
                plain: Any = gzip.GzipFile(fileobj=stream, mode="rb") if self.zipped else stream
                yield codecs.EncodedFile(plain, "utf-8", self.encoding) if self.encoding else plain
        except FileNotFoundError as error:
            assert self.path
            beside = os.listdir(self.path.parent) if os.access(self.path.parent, os.R_OK) else []
            advice = suggest(self.path.name, beside)
            advice = advice if advice.startswith("Did") else "Check the path."
            raise DataError(f"Cannot read {self.label}: there is no such file. {advice}") from error
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"Cannot read {self.label}: the gzip data are damaged or cut short.") from error
        except (UnicodeError, LookupError) as error:
            raise DataError(
                f"Cannot read {self.label} as text ({error}). Name its encoding with --encoding."
            ) from error
        except DataError:
            raise
        except (OSError, ValueError) as error:
            raise DataError(
                f"Cannot read {self.label}: {getattr(error, 'strerror', None) or error}."
            ) from error

    def read(self, size: int = -1) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def is_short(self) -> bool:
        """Whether its size on disk shows that it can be read as one part."""
        start = self.read(4)
        assert self.path
        expansion = _GZIP_RATIO if start[:2] == _GZIP else 1
        return start != _PARQUET and self.path.stat().st_size <= SHORT_BYTES // expansion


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
    source = _open_by_format(replace(file, zipped=file.read(2) == _GZIP), options, short)
    if file.copy:
        weakref.finalize(source, file.copy.close)
    return source


def _open_by_format(file: File, options: ReadOptions, short: bool) -> Source:
    """The reader for the file's format. `short` says that text is already known to be one part."""
    head = file.read(_HEAD_BYTES)
    label = file.label
    # A path from which the content can be read as it stands, at any offset.
    plain_path = None if file.zipped else file.path
    if head[:4] in (_ZIP, _OLD_EXCEL):
        from regresso.tables.sources.workbook import WorkbookSource

        return WorkbookSource(file.read(), label, options)
    # A CSV could have a first column named PAR1, so Parquet needs a second sign.
    if head[:4] == _PARQUET and (
        b"\0" in head or head[-4:] == _PARQUET or label.lower().endswith(".parquet")
    ):
        from regresso.tables.sources.frames import open_parquet

        return open_parquet(plain_path or file.read(), label, options)
    from regresso.tables.sources.chunks import open_long_text
    from regresso.tables.sources.delimited import DelimitedSource, is_full_of_zeros

    if short:
        return DelimitedSource(file.read(), label, options)
    is_long = bool(plain_path and plain_path.stat().st_size > SHORT_BYTES)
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


def expand(name: str) -> list[str]:
    """The file of that name or else, in order of name, those that match it as a pattern and are not empty."""
    pattern = os.path.expanduser(name)
    if os.path.lexists(pattern) or not re.search(r"[*?\[]", name):
        return [name]
    found = sorted(p for p in glob.glob(pattern, recursive=True) if os.path.isfile(p) and os.path.getsize(p))
    if not found:
        raise DataError(f"Cannot read {name}: there is no such file, and none matches it as a pattern.")
    return found


def open_files(names: list[str], options: ReadOptions) -> Source:
    """Several files make one table, and each has its own header."""
    require_polars()
    files = [file for name in names for file in _matches(name)]
    if len(files) == 1:
        return _open_file(files[0], options)
    if odd := [file for file in files if not file.path or (file.path.exists() and not file.path.is_file())]:
        raise DataError(f"Several inputs must all be plain files, and {odd[0].label} is not.")
    label = names[0] if len(names) == 1 else f"the {len(files):,} files"
    first = _open_file(files[0], options)

    def parts(names: list[str]) -> Iterator[Any]:
        """A short file is opened only when its part is read, which on a cluster happens on a worker."""
        for done, file in enumerate(files, 1):
            if file.is_short():
                yield partial(_open_file, file, options, short=True)
            else:
                yield from _open_file(file, options).parts(names)
            progress.report("Reading", done / len(files))

    return PartedSource(label, first.names, options, parts, first.delimiter)
