"""Reading a table once, into typed parts that can be passed over again."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from regresso.runtime.parts import Parts, Runner
from regresso.runtime.threads import pieces
from regresso.tables.sources.source import Source, opened
from regresso.tables.table import ColumnType, Table, require_few_levels

# A table in memory is passed over in parts too, which bounds what a pass allocates.
_PART_CELLS = 1 << 23


@dataclass(frozen=True)
class Scan:
    """`heading` describes the whole table, but its columns hold no values. `parts` hold them, `sizes` rows each.

    Text is coded by the heading's levels. Of a column that passed their limit only a few are kept, so its codes tell
    only which cells are missing; `cut_short` has its levels per row up to there.
    """

    heading: Table
    parts: Parts[dict[str, np.ndarray]]
    sizes: list[int]
    in_memory: Table | None = None
    cut_short: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table) -> "Scan":
        step = max(_PART_CELLS // max(len(table.columns), 1), 1 << 15)
        spans = list(pieces(slice(0, table.n_rows), step))
        parts = [{name: column.values[span] for name, column in table.columns.items()} for span in spans]
        heading = replace(
            table, columns={name: column.take(slice(0)) for name, column in table.columns.items()}
        )
        return cls(heading, Parts(parts), [span.stop - span.start for span in spans], table)

    def table(self) -> Table:
        """All rows, in memory."""
        if self.in_memory:
            return self.in_memory
        self.require_levels(self.heading.columns)
        parts = self.parts.gather(lambda part: part)
        columns = {
            name: replace(column, values=np.concatenate([part[name] for part in parts]))
            for name, column in self.heading.columns.items()
        }
        return replace(self.heading, columns=columns)

    def in_one_part(self) -> "Scan":
        """Where that takes no copy."""
        if not self.in_memory:
            return self
        values = {name: column.values for name, column in self.in_memory.columns.items()}
        return replace(self, parts=Parts([values]), sizes=[self.heading.n_rows])

    def require_levels(self, names: Iterable[str]) -> None:
        for name in set(names) & set(self.cut_short):
            require_few_levels(name, math.inf)


def scan(
    source: Source,
    names: Iterable[str],
    *,
    numeric: Iterable[str] = (),
    known: Mapping[str, ColumnType] | None = None,
    runner: Runner | None = None,
) -> Scan:
    """`Source.read`, for a table of any length."""
    names, numeric = list(names), list(numeric)
    source.resolve(names, known or {})
    parts = source.parts(names)
    first = list(islice(parts, 2))
    if len(first) == 1:
        return Scan.of(opened(first[0]).read(names, numeric=numeric, known=known))
    from regresso.tables.sources.reading import PartReader

    return PartReader(source, names, numeric, known, runner or Runner()).scan(_drained(first, parts))


def _drained(first: list[Any], rest: Iterable[Any]) -> Iterable[Any]:
    """Both in turn, letting go of each of the first."""
    while first:
        yield first.pop(0)
    yield from rest
