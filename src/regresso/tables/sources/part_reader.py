"""Reading a long table a part at a time, so that each column has the type that reading it whole would give.

Each part is first typed alone. Usually the parts agree, and that one pass is all. Where they do not, a second
pass collects a digest of each disputed column, which is typed as if it were the column. If some part was read
as another type than that, a third pass reads the table again with the types fixed.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from regresso.errors import DataError
from regresso.runtime.parts import Parts, Runner
from regresso.tables.sources.source import CellSource, Opener, Source, opened
from regresso.tables.table import Column, ColumnType, Table
from regresso.tables.typed_parts import Scan
from regresso.tables.typing.agreement import ColumnEvidence, digest, merge_digests, type_of_digest
from regresso.tables.typing.columns import Cells, typed_column
from regresso.tables.typing.labels import declared_order
from regresso.tables.typing.levels import keys_of
from regresso.tables.typing.request import Request

# Every part may note the rows that it skipped, and a long list would bury the other notes.
_MOST_NOTES = 5
# A column with too many levels cannot be fitted, so it keeps only enough of them to show what it holds.
_EXAMPLE_LEVELS = 500

# `CellSource.read`, with the columns and their known types already given.
Read = Callable[..., Table]


class _StoredPart(NamedTuple):
    """A part's `values` by column, and the names of its `empty` columns, whose type it could not tell.

    Text is coded by the part's own levels, which `level_hashes` identifies.
    """

    values: dict[str, np.ndarray]
    level_hashes: dict[str, np.ndarray]
    empty: set[str]


@dataclass(frozen=True)
class _TableEvidence:
    """What some consecutive parts have shown: their numbers of rows, their notes, and each column's types."""

    sizes: list[int]
    notes: tuple[str, ...]
    columns: dict[str, ColumnEvidence]

    def __add__(self, later: "_TableEvidence") -> "_TableEvidence":
        notes = tuple(dict.fromkeys(self.notes + later.notes))[:_MOST_NOTES]
        columns = {name: evidence + later.columns[name] for name, evidence in self.columns.items()}
        return _TableEvidence(self.sizes + later.sizes, notes, columns)


def _placeholder(cells: Cells, request: Request) -> tuple[Column, ColumnType]:
    """An empty column, for a pass that cannot or need not type the cells."""
    return Column(request.name, "number", np.full(len(cells.values), np.nan)), ColumnType("number")


def _level_counts(column: Column) -> pl.DataFrame:
    """The levels of a text column, as `ColumnEvidence` holds them."""
    labels = pl.Series(column.levels, dtype=pl.String)
    rows = np.bincount(column.values + 1, minlength=len(labels) + 1)[1:]
    return pl.DataFrame({"hash": labels.hash(), "label": labels, "rows": rows})


def _type_part(read: Read, opener: Opener, at: int, *, final: bool) -> tuple[_StoredPart, _TableEvidence]:
    """Type one part. A bad cell is an error only in the `final` pass; before that, other parts may explain it."""
    evidence: dict[str, ColumnEvidence] = {}
    level_hashes = {}

    def type_and_record(cells: Cells, request: Request) -> tuple[Column, ColumnType]:
        typer = typed_column if len(cells.values) else _placeholder
        try:
            column, column_type = typer(cells, request)
        except DataError:
            if final:
                raise
            evidence[request.name] = ColumnEvidence(failed=True)
            return _placeholder(cells, request)
        levels = None
        if column.levels:
            levels = _level_counts(column)
            level_hashes[request.name] = levels["hash"].to_numpy()
        missing = column.missing()
        is_empty = missing.all()
        evidence[request.name] = ColumnEvidence(
            types=frozenset() if is_empty else frozenset([column_type]),
            type_if_empty=column_type if is_empty and len(missing) else None,
            has_missing=bool(missing.any()),
            levels=levels,
            spellings=column.spellings,
            categories=frozenset(() if cells.categories is None else [cells.categories]),
            notes=tuple(request.notes),
        )
        request.notes.clear()  # They are reported once for the column, not once for each part.
        return column, column_type

    table = read(opener().as_part(), typer=type_and_record)
    values = {name: np.ascontiguousarray(column.values) for name, column in table.columns.items()}
    empty = {name for name, shown in evidence.items() if not shown.types}
    return _StoredPart(values, level_hashes, empty), _TableEvidence([table.n_rows], table.notes, evidence)


def _digest_part(read: Read, opener: Opener, at: int) -> tuple[None, dict[str, pl.DataFrame]]:
    digests = {}

    def record_digest(cells: Cells, request: Request) -> tuple[Column, ColumnType]:
        digests[request.name] = digest(cells, at)
        return _placeholder(cells, request)

    read(opener().as_part(), typer=record_digest)
    return None, digests


def _merge_column_digests(
    earlier: dict[str, pl.DataFrame], later: dict[str, pl.DataFrame]
) -> dict[str, pl.DataFrame]:
    return {name: merge_digests(earlier[name], later[name]) for name in earlier}


class _LevelRecoder:
    """Turns a part's codes for a text column into positions among the whole column's `labels`."""

    def __init__(self, evidence: ColumnEvidence) -> None:
        levels = evidence.levels
        assert levels is not None
        self.is_complete = not evidence.is_cut_short
        self.levels_per_row = evidence.n_levels / int(levels["rows"].sum())
        if not self.is_complete:
            levels = levels.head(_EXAMPLE_LEVELS)
        ranked = levels.with_columns(key=keys_of(levels["label"])).sort("key", "label")
        if evidence.categories:
            ranked = ranked[
                declared_order(ranked["label"].to_list(), max(sorted(evidence.categories), key=len))
            ]
        self.labels = ranked["label"]
        self._codes = ranked["hash"].arg_sort().to_numpy().astype(np.int32)
        self._hashes = ranked["hash"].to_numpy()[self._codes]

    def __getstate__(self) -> dict[str, Any]:
        """Workers need only the hashes, so the labels are not sent to them."""
        return {name: value for name, value in vars(self).items() if name != "labels"}

    def __call__(self, values: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        at = np.minimum(np.searchsorted(self._hashes, hashes), len(self._hashes) - 1)
        if self.is_complete and (self._hashes[at] != hashes).any():
            raise DataError("The table changed while it was being read. Fit it again.")
        return np.append(self._codes[at], np.int32(-1))[values]


def _recoded(
    kinds: Mapping[str, str], recoders: dict[str, _LevelRecoder], part: _StoredPart
) -> dict[str, np.ndarray]:
    """A stored part's values, in the codes and kinds of the whole table."""

    def recoded(name: str, values: np.ndarray) -> np.ndarray:
        if name in part.level_hashes:
            return recoders[name](values, part.level_hashes[name])
        if name in part.empty:
            return np.full(len(values), np.int32(-1) if kinds[name] == "text" else np.nan)
        return values

    return {name: recoded(name, values) for name, values in part.values.items()}


@dataclass
class PartReader:
    """Reads the columns `names` of a source that has several parts. The other fields are as in `scan`."""

    source: Source
    names: list[str]
    numeric: list[str]
    known: Mapping[str, ColumnType] | None
    runner: Runner

    def scan(self, parts: Iterable[Opener]) -> Scan:
        """`parts` serve the first pass. A later pass asks the source for them again."""
        handles, evidence = self._type_parts(parts, {}, final=False)
        if not evidence or not sum(evidence.sizes):
            raise self.source.no_rows()
        agreed = {name: evidence.columns[name].agreed() for name in self.names}
        disputed = [name for name, column_type in agreed.items() if column_type is None]
        settled, settled_notes = self._settle(disputed) if disputed else ({}, {})
        if not all(evidence.columns[name].were_read_as(settled[name]) for name in settled):
            del handles  # Free the first copy of the table before making another.
            handles, evidence = self._type_parts(self.source.parts(self.names), settled, final=True)
        types = {name: column_type or settled[name] for name, column_type in agreed.items()}
        notes = list(evidence.notes)
        for name in self.names:
            notes += settled_notes.get(name, evidence.columns[name].notes)
        return self._assemble(handles, replace(evidence, notes=tuple(notes)), types)

    def _reader(self, names: list[str], settled: Mapping[str, ColumnType]) -> Read:
        return partial(CellSource.read, names=names, numeric=self.numeric, known=self.known, settled=settled)

    def _type_parts(
        self, parts: Iterable[Opener], settled: Mapping[str, ColumnType], *, final: bool
    ) -> tuple[list[Any], _TableEvidence]:
        work = partial(_type_part, self._reader(self.names, settled), final=final)
        return self.runner.keep(parts, work, _TableEvidence.__add__)

    def _read_part(self, at: int, names: list[str], **options: Any) -> Table:
        part = opened(next(islice(self.source.parts(self.names), at, None))).as_part()
        return self._reader(names, {})(part, **options)

    def _locate(self, at: int, row: int) -> str:
        """Where a row of a part stands, for a message. Positions are not stored, so the part is read again."""
        table = self._read_part(at, self.names[:1], typer=_placeholder)
        return table.locate(row) + ("" if table.source == self.source.label else f" of {table.source}")

    def _settle(self, disputed: list[str]) -> tuple[dict[str, ColumnType], dict[str, list[str]]]:
        """The types of columns on which the parts disagree, and the notes on them."""
        read_as_text = self._reader(disputed, dict.fromkeys(disputed, ColumnType("text")))
        _, digests = self.runner.keep(
            self.source.parts(self.names), partial(_digest_part, read_as_text), _merge_column_digests
        )
        requests: dict[str, Request] = {}

        def record_request(cells: Cells, request: Request) -> tuple[Column, ColumnType]:
            origin = replace(request.origin, label=self.source.label)
            requests[request.name] = replace(request, origin=origin, notes=[])
            return _placeholder(cells, request)

        # The first part supplies what a digest lacks: the options, the dialect and the other columns' cells.
        self._read_part(0, disputed, typer=record_request)
        types = {name: type_of_digest(digests[name], requests[name], self._locate) for name in disputed}
        return types, {name: requests[name].notes for name in disputed}

    def _assemble(self, handles: list[Any], evidence: _TableEvidence, types: dict[str, ColumnType]) -> Scan:
        recoders = {
            name: _LevelRecoder(shown) for name, shown in evidence.columns.items() if shown.levels is not None
        }
        kinds = {name: column_type.kind for name, column_type in types.items()}
        columns = {name: Column(name, kind, np.empty(0)) for name, kind in kinds.items()}
        for name, recoder in recoders.items():
            shown = evidence.columns[name]
            categories = () if shown.categories or name in self.source.options.categorical else None
            columns[name] = Column(
                name, "text", np.empty(0), tuple(recoder.labels), categories, shown.spellings
            )
        starts = np.cumsum([0, *evidence.sizes])

        def locate(row: int) -> str:
            at = int(np.searchsorted(starts, row, "right")) - 1
            return self._locate(at, int(row - starts[at]))

        heading = Table(columns, int(starts[-1]), self.source.label, evidence.notes, locate, types)
        stored: Parts[_StoredPart] = Parts(handles, self.runner)
        parts = stored.map(partial(_recoded, kinds, recoders))
        cut_short = {name: each.levels_per_row for name, each in recoders.items() if not each.is_complete}
        return Scan(heading, parts, evidence.sizes, cut_short=cut_short)
