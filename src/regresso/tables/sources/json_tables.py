"""Tables in JSON and JSON Lines."""

import json
import re
from pathlib import Path
from typing import Any

import polars as pl

from regresso.errors import DataError
from regresso.tables.options import ReadOptions
from regresso.tables.sources.frames import open_lazy
from regresso.tables.sources.memory import MemorySource
from regresso.tables.sources.source import Source


def _all(values: Any, kind: type) -> bool:
    return bool(values) and all(isinstance(value, kind) for value in values)


def _records(found: Any) -> Any:
    """The records of a document, which may hold them as one field, or by column or row as pandas writes them."""
    if not isinstance(found, dict):
        return found
    if isinstance(found.get("columns"), list) and _all(found.get("data"), list):
        return [dict(zip(map(str, found["columns"]), row, strict=True)) for row in found["data"]]
    if (
        len(tables := [value for value in found.values() if isinstance(value, list) and _all(value, dict)])
        == 1
    ):
        return tables[0]
    if _all(found.values(), list):
        return [dict(zip(found, row)) for row in zip(*found.values(), strict=True)]
    if _all(found.values(), dict) and all(map(str.isdecimal, found)):
        return list(found.values())
    if _all(found.values(), dict):
        return [{name: cells.get(row) for name, cells in found.items()} for row in next(iter(found.values()))]
    return [found]


def is_lines(head: bytes) -> bool:
    """Whether the first line is an object of its own."""
    return bool(re.match(rb"\{[^\n]*\}\s*\n\s*\{", head))


def open_long_lines(path: Path, label: str, options: ReadOptions) -> Source:
    return open_lazy(pl.scan_ndjson(path, infer_schema_length=None), options, label)


def open_json(content: bytes, label: str, options: ReadOptions) -> Source:
    """Values may follow one another, as they do in JSON Lines."""
    decoder, gap = json.JSONDecoder(), re.compile(r"\s*")
    try:
        text, values, at = content.decode(options.encoding or "utf-8-sig"), [], 0
        while (at := gap.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = decoder.raw_decode(text, at)
            values.append(value)
        records = _records(values[0]) if len(values) == 1 else values
    except (ValueError, LookupError, RecursionError, TypeError) as error:
        raise DataError(f"Cannot read {label} as a table in JSON: {error}.") from error
    if _all(records, list):
        first = records[0]
        is_named = _all(first, str) and len(set(first)) == len(first) and not _all(records[-1], str)
        names = dict(enumerate(records.pop(0))) if is_named else {}
        records = [
            {names.get(at, f"column_{at + 1}"): cell for at, cell in enumerate(row)} for row in records
        ]
    if not _all(records, dict):
        raise DataError(f"Cannot read {label}: JSON must hold a list of records, or an object of columns.")
    source = MemorySource.of_records(records, options)
    source.label = label
    return source
