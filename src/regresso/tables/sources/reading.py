"""Typing the parts of a long table one by one, and again as a whole where they disagree."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from regresso.errors import DataError
from regresso.runtime.parts import Parts, Runner
from regresso.tables.sources.scanning import Scan
from regresso.tables.sources.source import CellSource, Opener, Source, opened
from regresso.tables.table import Column, ColumnType, Table
from regresso.tables.typing.agreement import Findings, digest, merge_digests, settle
from regresso.tables.typing.columns import Cells, typed_column
from regresso.tables.typing.levels import keys_of
from regresso.tables.typing.request import Request

_MOST_NOTES = 5
_SOME_LEVELS = 500
# A part's values by column; for text, the hashes of the levels that its codes stand for; and its empty columns.
Stored = tuple[dict[str, np.ndarray], dict[str, np.ndarray], set[str]]
Read = Callable[..., Table]


@dataclass(frozen=True)
class Summary:
    sizes: list[int]
    notes: tuple[str, ...]
    columns: dict[str, Findings]

    def __add__(self, other: "Summary") -> "Summary":
        notes = tuple(dict.fromkeys(self.notes + other.notes))[:_MOST_NOTES]
        return Summary(
            self.sizes + other.sizes, notes, {n: own + other.columns[n] for n, own in self.columns.items()}
        )


def _placeholder(cells: Cells, request: Request) -> tuple[Column, ColumnType]:
    return Column(request.name, "number", np.full(len(cells.values), np.nan)), ColumnType("number")


def _type_part(read: Read, final: bool, opener: Opener, at: int) -> tuple[Stored, Summary]:
    """Until the reading is `final`, a column that fails may only lack what other parts show."""
    findings: dict[str, Findings] = {}
    hashes = {}

    def typed(cells: Cells, request: Request) -> tuple[Column, ColumnType]:
        try:
            column, found = (
                typed_column(cells, request) if len(cells.values) else _placeholder(cells, request)
            )
        except DataError:
            if final:
                raise
            findings[request.name] = Findings(failed=True)
            return _placeholder(cells, request)
        gaps, levels = column.missing(), None
        if column.levels:
            labels = pl.Series(column.levels, dtype=pl.String)
            rows = np.bincount(column.values + 1, minlength=len(labels) + 1)[1:]
            levels = pl.DataFrame(
                {"hash": keys_of(labels).hash(), "spelling": labels.hash(), "label": labels, "rows": rows}
            )
            hashes[request.name] = levels["hash"].to_numpy()
        types, blank = (frozenset(), found) if gaps.all() else (frozenset([found]), None)
        findings[request.name] = Findings(
            types, blank if len(gaps) else None, False, bool(gaps.any()), levels, tuple(request.notes)
        )
        request.notes.clear()
        return column, found

    table = read(opener().as_part(), typer=typed)
    values = {name: np.ascontiguousarray(column.values) for name, column in table.columns.items()}
    return (values, hashes, {name for name, found in findings.items() if not found.types}), Summary(
        [table.n_rows], table.notes, findings
    )


def _digest_part(read: Read, opener: Opener, at: int) -> tuple[None, dict[str, pl.DataFrame]]:
    digests = {}

    def digested(cells: Cells, request: Request) -> tuple[Column, ColumnType]:
        digests[request.name] = digest(cells, at)
        return _placeholder(cells, request)

    read(opener().as_part(), typer=digested)
    return None, digests


class _Codes:
    """From the hashes of a part's levels to their positions among the whole column's."""

    def __init__(self, findings: Findings) -> None:
        found, self.complete = findings.levels, not findings.is_cut_short
        assert found is not None
        self.variety = findings.n_levels / int(found["rows"].sum())
        found = found if self.complete else found.head(_SOME_LEVELS)
        ranked = found.with_columns(key=keys_of(found["label"])).sort(
            "key", "rows", "label", descending=[False, True, False]
        )
        ranked = ranked.with_columns(code=pl.col("key").rle_id().cast(pl.Int32))
        self.labels = ranked.filter(pl.col("key").is_first_distinct())["label"]
        self._hashes, self._codes = (column.to_numpy() for column in ranked.sort("hash")["hash", "code"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "labels"}

    def __call__(self, values: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        at = np.minimum(np.searchsorted(self._hashes, hashes), len(self._hashes) - 1)
        if self.complete and (self._hashes[at] != hashes).any():
            raise DataError("The table changed while it was being read. Fit it again.")
        return np.append(self._codes[at], np.int32(-1))[values]


def _recoded(kinds: Mapping[str, str], codes: dict[str, _Codes], stored: Stored) -> dict[str, np.ndarray]:
    def recoded(name: str, values: np.ndarray) -> np.ndarray:
        if name in stored[1]:
            return codes[name](values, stored[1][name])
        if name not in stored[2]:
            return values
        return np.full(len(values), np.int32(-1) if kinds[name] == "text" else np.nan)

    return {name: recoded(name, values) for name, values in stored[0].items()}


@dataclass
class PartReader:
    source: Source
    names: list[str]
    numeric: list[str]
    known: Mapping[str, ColumnType] | None
    runner: Runner

    def _read(self, names: list[str], settled: Mapping[str, ColumnType]) -> Read:
        return partial(CellSource.read, names=names, numeric=self.numeric, known=self.known, settled=settled)

    def _part(self, at: int, names: list[str], **options: Any) -> Table:
        part = opened(next(islice(self.source.parts(self.names), at, None))).as_part()
        return self._read(names, {})(part, **options)

    def _place(self, at: int, row: int) -> str:
        table = self._part(at, self.names[:1], typer=_placeholder)
        return table.locate(row) + ("" if table.source == self.source.label else f" of {table.source}")

    def _settle(self, disputed: list[str]) -> tuple[dict[str, ColumnType], dict[str, list[str]]]:
        """The types of these columns, and the notes on them."""
        work = partial(_digest_part, self._read(disputed, dict.fromkeys(disputed, ColumnType("text"))))
        digests = self.runner.keep(
            self.source.parts(self.names), work, lambda a, b: {n: merge_digests(a[n], b[n]) for n in a}
        )[1]
        requests: dict[str, Request] = {}

        def noted(cells: Cells, request: Request) -> tuple[Column, ColumnType]:
            requests[request.name] = replace(
                request, origin=replace(request.origin, label=self.source.label), notes=[]
            )
            return _placeholder(cells, request)

        self._part(0, disputed, typer=noted)
        types = {name: settle(digests[name], requests[name], self._place) for name in disputed}
        return types, {name: requests[name].notes for name in disputed}

    def scan(self, parts: Iterable[Opener]) -> Scan:
        handles, summary = self.runner.keep(
            parts, partial(_type_part, self._read(self.names, {}), False), Summary.__add__
        )
        if not summary or not sum(summary.sizes):
            raise self.source.no_rows()
        agreed = {name: summary.columns[name].agreed() for name in self.names}
        disputed = [name for name, found in agreed.items() if found is None]
        settled, settled_notes = self._settle(disputed) if disputed else ({}, {})
        if not all(summary.columns[name].were_read_as(found) for name, found in settled.items()):
            del handles
            work = partial(_type_part, self._read(self.names, settled), True)
            handles, summary = self.runner.keep(self.source.parts(self.names), work, Summary.__add__)
        types = {name: found or settled[name] for name, found in agreed.items()}
        notes = [note for name in self.names for note in settled_notes.get(name, summary.columns[name].notes)]
        return self._assemble(handles, replace(summary, notes=(*summary.notes, *notes)), types)

    def _assemble(self, handles: list[Any], summary: Summary, types: dict[str, ColumnType]) -> Scan:
        codes = {name: _Codes(found) for name, found in summary.columns.items() if found.levels is not None}
        columns = {
            name: Column(name, found.kind, np.empty(0), tuple(codes[name].labels) if name in codes else ())
            for name, found in types.items()
        }
        starts = np.cumsum([0, *summary.sizes])

        def locate(row: int) -> str:
            at = int(np.searchsorted(starts, row, "right")) - 1
            return self._place(at, int(row - starts[at]))

        heading = Table(columns, int(starts[-1]), self.source.label, summary.notes, locate, types)
        parts: Parts[Stored] = Parts(handles, self.runner)
        kinds = {name: found.kind for name, found in types.items()}
        cut_short = {name: own.variety for name, own in codes.items() if not own.complete}
        return Scan(heading, parts.map(partial(_recoded, kinds, codes)), summary.sizes, cut_short=cut_short)
