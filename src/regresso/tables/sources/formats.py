"""Telling a file's format from its first bytes, and unpacking one that is compressed."""

import bz2
import gzip
import lzma
import re
import sys
import zipfile
from typing import Any, BinaryIO

from regresso.errors import DataError, listing

PACKINGS = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK\x03\x04",
}
READABLE = {
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    # A CSV could have a first column named PAR1, so Parquet needs a second sign.
    "parquet": rb"PAR1(?:\x15|.*\0|.*PAR1$)",
    "json": rb'(?:\xef\xbb\xbf)?\s*(?:(?:```|//)[^\n]*\n\s*)?(?:\[\s*[\[{]|\{\s*")',
}
_UNREADABLE = {
    "an SQLite database": rb"SQLite format 3\0",
    "a DuckDB database": rb".{8}DUCK.\0",
    "an Arrow or Feather file": rb"ARROW1\0|FEA1\0",
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC[\0-\x08\x0e-\x1f]",
    "an HDF5 or NetCDF file": rb"\x89HDF|CDF[\x01\x02]",
    "a NumPy file": rb"\x93NUMPY",
    "a Python pickle": rb"\x80(?:[\x02\x03]|[\x04\x05]\x95)",
    "an R data file": rb"RD[XA][23]\n|X\n\0\0\0",
    "a Stata file": rb"<stata_dta>|[\x6e-\x73][\x01\x02]\x01\0",
    "an SPSS file": rb"\$FL[23]@",
    "a SAS file": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*",
    "a MATLAB file": rb"MATLAB [0-9.]+ MAT-file",
    "an ARFF file": rb"(?:%[^\n]*\n|\s)*(?i:@relation)\s",
    "an HTML or XML document": rb"(?:\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|html|table)[\s>]",
    "a PDF document": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "a tar, 7z or RAR archive": rb".{257}ustar[\0 ]|7z\xbc\xaf|Rar!\x1a",
    "a Git LFS pointer": rb"version \S+git-lfs",
}
# What stands beside the data in a folder or an archive: notes, hidden files and the marks that Spark and Office leave.
NOT_DATA = re.compile(
    r"(?i)(?:^|[/\\])(?:[._~](?![./\\]|$)[^=]*$|(?:readme|licen[cs]e)[^/\\]*$)|\.(?:md|pdf|names|crc)$"
)


def format_of(head: bytes, formats: dict[str, bytes]) -> str | None:
    return next((name for name, start in formats.items() if re.match(start, head, re.DOTALL)), None)


def refuse_unreadable(head: bytes, label: str) -> None:
    if name := format_of(head, _UNREADABLE):
        raise DataError(
            f"Cannot read {label}: it is {name}, a format that is not supported. "
            "Save the table as CSV or Parquet, or pass it from Python as a frame."
        )


def _table_in(stream: BinaryIO, label: str) -> Any:
    archive = zipfile.ZipFile(stream)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):  # A workbook is a zip archive too.
        stream.seek(0)
        return stream
    names = [
        item.filename for item in archive.infolist() if item.file_size and not NOT_DATA.search(item.filename)
    ]
    if len(names) != 1:
        raise DataError(
            f"Cannot read {label}: it holds {listing(names) or 'no table'}. Unpack it, and name the files."
        )
    return archive.open(names[0])


def unpacked(stream: BinaryIO, packing: str, label: str) -> Any:
    if packing == "zstd":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return zstd.open(stream)
    if packing == "zip":
        return _table_in(stream, label)
    openers: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
    return openers[packing](stream)
