"""Giving a column one type in all parts of a table: the one that reading it whole would give."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from regresso.linalg.arrays import count_distinct
from regresso.tables.table import MOST_LEVELS, ColumnType
from regresso.tables.typing.columns import Cells, typed_column
from regresso.tables.typing.levels import CAPITAL_CODE
from regresso.tables.typing.request import Request

# A digest holds about this many distinct cells, in at most so many shapes.
_DIGEST_CELLS = 20_000
_DIGEST_SHAPES = 2_000


def common_type(types: Iterable[ColumnType]) -> ColumnType | None:
    """What all parts agree on, or None. A part that shows no decimal mark or date order agrees with any."""
    types = list(types)
    marks, orders = ({getattr(found, name) for found in types} - {None} for name in ("decimal", "date_order"))
    common = replace(
        types[0], decimal=min(marks, default=None), date_order=min(orders, default=None),
        dotted=any(found.dotted for found in types), serials=all(found.serials for found in types),
    )  # fmt: skip
    rest = {(found.kind, found.unit, found.digits, found.keeps_na) for found in types}
    return common if len(rest) == 1 and max(len(marks), len(orders)) < 2 else None


@dataclass(frozen=True)
class Findings:
    """What the parts have shown of a column.

    `types` are those of parts with a value in it, and `blank` that of one without. `levels` has a row for each
    spelling: the `hash` of its key, its `label`, that label's hash `spelling`, and its `rows`.
    It stops growing past the limit on levels.
    """

    types: frozenset[ColumnType] = frozenset()
    blank: ColumnType | None = None
    failed: bool = False
    gaps: bool = False
    levels: pl.DataFrame | None = None
    notes: tuple[str, ...] = field(default=())

    @property
    def n_levels(self) -> int:
        return 0 if self.levels is None else count_distinct(self.levels["hash"].to_numpy())

    @property
    def is_cut_short(self) -> bool:
        return self.n_levels > MOST_LEVELS

    def __add__(self, other: "Findings") -> "Findings":
        levels = self.levels if other.levels is None else other.levels
        if self.levels is not None and other.levels is not None:
            levels = self.levels
            if not self.is_cut_short:
                # A `group_by` of a million rows takes several times the memory.
                both = pl.concat([levels, other.levels])
                _, first, members = np.unique(
                    both["spelling"].to_numpy(), return_index=True, return_inverse=True
                )
                levels = both[first].with_columns(
                    rows=np.bincount(members, both["rows"].to_numpy()).astype(np.int64)
                )
        return Findings(
            self.types | other.types, self.blank or other.blank, self.failed or other.failed,
            self.gaps or other.gaps, levels, self.notes or other.notes,
        )  # fmt: skip

    def agreed(self) -> ColumnType | None:
        """None if only the column as a whole can tell."""
        if self.failed:
            return None
        common = common_type(self.types) if self.types else self.blank
        if common and common.kind == "text" and self.gaps and not common.keeps_na and self.levels is not None:
            # Parts that each hold one region cannot tell that `NA` is another.
            return None if self.levels["label"].str.contains(CAPITAL_CODE).all() else common
        return common

    def were_read_as(self, settled: ColumnType) -> bool:
        return not self.failed and common_type([settled, *self.types]) is not None and not settled.keeps_na


def digest(cells: Cells, part: int) -> pl.DataFrame:
    """A part's distinct cells, with how many `rows` hold each, and the `part` and `row` of the first."""
    found = pl.DataFrame({"cell": cells.as_text()}).with_row_index("row").drop_nulls()
    found = found.group_by("cell").agg(pl.min("row"), rows=pl.len().cast(pl.Float64))
    shape = (
        pl.col("cell")
        .str.replace_all(r"\p{L}+", "a")
        .str.replace("^0[0-9]", "z9")
        .str.replace_all("[0-9]+", "9")
    )
    return _thinned(found.with_columns(part=pl.lit(part), shape=shape, labels=pl.lit(cells.labels)))


def merge_digests(earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    both = pl.concat([earlier, later]).group_by("cell").agg(pl.exclude("rows").first(), pl.sum("rows"))
    return _thinned(both.select(earlier.columns))


def _thinned(found: pl.DataFrame) -> pl.DataFrame:
    """Each shape of cell, such as that of `12.5` or `A-7`, keeps some of its cells and all its share of the rows."""
    if len(found) <= _DIGEST_CELLS:
        return found
    shapes = found.group_by("shape").agg(all=pl.sum("rows")).sort("all", "shape").tail(_DIGEST_SHAPES)
    found = found.join(shapes, "shape").filter(
        pl.col("cell").hash().rank("ordinal").over("shape") <= _DIGEST_CELLS // len(shapes)
    )
    return found.with_columns(pl.col("rows") * pl.col("all") / pl.col("rows").sum().over("shape")).drop("all")


def settle(found: pl.DataFrame, request: Request, locate: Callable[[int, int], str]) -> ColumnType:
    """Type a digest as if it were the column. `locate` words the place of a row in a part."""
    found = found.sort("part", "row")
    rows = found["rows"].to_numpy()
    cells = found[
        np.arange(len(rows)).repeat(
            np.ceil(rows * min(1, 10 * _DIGEST_CELLS / (rows.sum() or 1))).astype(int)
        )
    ]
    origin = replace(request.origin, locate=lambda row: locate(cells["part"][row], cells["row"][row]))
    return typed_column(Cells(cells["cell"], labels=cells["labels"].any()), replace(request, origin=origin))[
        1
    ]
