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

_GZIP, _PARQUET, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Text of up to this many bytes is read in one piece.
SHORT_BYTES = 1 << 25


@dataclass(frozen=True)
class File:
    """Without a `path` it is standard input.

    `copy` holds the bytes of a pipe, which gives them only once. `encoding` is one that must be undone first.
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
        """Is it one part? Compressed text is taken to be thirty times its size."""
        start = self.read(4)
        assert self.path
        return start != _PARQUET and self.path.stat().st_size <= SHORT_BYTES // (
            30 if start[:2] == _GZIP else 1
        )


def _rereadable(file: File) -> File:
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
    source = _by_content(replace(file, zipped=file.read(2) == _GZIP), options, short)
    if file.copy:
        weakref.finalize(source, file.copy.close)
    return source


def _by_content(file: File, options: ReadOptions, short: bool) -> Source:
    head, label, own_bytes = file.read(4096), file.label, None if file.zipped else file.path
    if head[:4] in (_ZIP, _OLD_EXCEL):
        from regresso.tables.sources.workbook import WorkbookSource

        return WorkbookSource(file.read(), label, options)
    if head[:4] == _PARQUET and (
        b"\0" in head or head[-4:] == _PARQUET or label.lower().endswith(".parquet")
    ):
        from regresso.tables.sources.frames import open_parquet

        return open_parquet(own_bytes or file.read(), label, options)
    from regresso.tables.sources.chunks import long_text
    from regresso.tables.sources.delimited import DelimitedSource

    if short:
        return DelimitedSource(file.read(), label, options)
    is_long = bool(own_bytes and own_bytes.stat().st_size > SHORT_BYTES)
    if not is_long and len(content := file.read(SHORT_BYTES + 1)) <= SHORT_BYTES:
        return DelimitedSource(content, label, options)
    # UTF-16 cannot be cut at the byte of a line end.
    if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or head.count(0) > len(head) / 4:
        file, own_bytes = replace(file, encoding=options.encoding or "utf-16"), None
        options = replace(options, encoding="utf-8")
    return long_text(file.open, own_bytes, label, options)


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
        """A short file is not opened until, and where, it is read."""
        for done, file in enumerate(files, 1):
            if file.is_short():
                yield partial(_open_file, file, options, short=True)
            else:
                yield from _open_file(file, options).parts(names)
            progress.report("Reading", done / len(files))

    return PartedSource(label, first.names, options, parts, first.delimiter)
