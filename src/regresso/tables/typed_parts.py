"""A typed table as a sequence of parts, which a fit can pass over many times without reading the file again."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from regresso.runtime.parts import Parts
from regresso.runtime.threads import pieces
from regresso.tables.table import Table, require_few_levels

# A table in memory is passed over in parts of this many cells, which bounds what a pass allocates.
_PART_CELLS = 1 << 23
# Each column of each part costs some Python, so even a very wide table has parts of this many rows.
_LEAST_PART_ROWS = 1 << 15


@dataclass(frozen=True)
class Scan:
    """The result of reading a table once.

    `heading` describes the whole table, but its columns hold no values. Each of the `parts` maps the columns'
    names to their values, and `sizes` gives each part's number of rows. Text is coded by the heading's levels.

    `cut_short` names the text columns that passed the limit on levels, each with the number of levels per row
    that it had until then. Only a few of their levels are kept, so their codes tell only which cells are missing.
    """

    heading: Table
    parts: Parts[dict[str, np.ndarray]]
    sizes: list[int]
    in_memory: Table | None = None
    cut_short: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table) -> "Scan":
        """A table that is already in memory. Its parts are views, not copies."""
        step = max(_PART_CELLS // max(len(table.columns), 1), _LEAST_PART_ROWS)
        spans = list(pieces(slice(0, table.n_rows), step))
        parts = [{name: column.values[span] for name, column in table.columns.items()} for span in spans]
        empty_columns = {name: column.take(slice(0)) for name, column in table.columns.items()}
        heading = replace(table, columns=empty_columns)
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
        """The same rows as a single part if they are in memory, where that takes no copy; otherwise unchanged."""
        if not self.in_memory:
            return self
        values = {name: column.values for name, column in self.in_memory.columns.items()}
        return replace(self, parts=Parts([values]), sizes=[self.heading.n_rows])

    def require_levels(self, names: Iterable[str]) -> None:
        """Refuse any of these columns whose levels were too many to keep."""
        for name in set(names) & set(self.cut_short):
            require_few_levels(name, math.inf)
