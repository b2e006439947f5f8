"""Giving a column one type in all parts of a table: the one that reading it whole would give.

Where the parts disagree, the column is typed from a digest: a bounded sample of its distinct cells that keeps
every pattern of cell, such as that of `12.5` or `A-7`, with the number of rows that have it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from regresso.tables.table import MOST_LEVELS, ColumnType
from regresso.tables.typing.columns import Cells, typed_column
from regresso.tables.typing.durations import are_few_pairs, are_pairs
from regresso.tables.typing.levels import CAPITAL_CODE
from regresso.tables.typing.request import Request

# These bound a digest's memory. Past them it keeps only some cells of each pattern, and the commonest patterns.
_DIGEST_CELLS = 20_000
_DIGEST_PATTERNS = 2_000
# Typing weighs cells by their rows, so a digest's cells are repeated in proportion, up to about this many rows.
_EXPANDED_ROWS = 200_000


def common_type(types: Iterable[ColumnType]) -> ColumnType | None:
    """What all parts agree on, or None. A part that shows no decimal mark or date order agrees with any."""
    types = list(types)
    marks = {each.decimal for each in types if each.decimal}
    orders = {each.date_order for each in types if each.date_order}
    must_match = {(each.kind, each.unit, each.digits, each.keeps_na, each.zone, each.zero) for each in types}
    centuries = {each.first_year for each in types if each.first_year}
    if max(len(marks), len(orders), len(centuries), len(must_match)) > 1:
        return None
    return replace(
        types[0],
        decimal=min(marks, default=None),
        date_order=min(orders, default=None),
        first_year=min(centuries, default=None),
        thousands=any(each.thousands for each in types),
        dotted=any(each.dotted for each in types),
        serials=all(each.serials for each in types),
    )


@dataclass(frozen=True)
class ColumnEvidence:
    """What some parts of a table have shown of one column. Adding two gives the evidence of both.

    `types` are those of the parts that have a value in the column, and `type_if_empty` is that of a part without
    one. `failed` says that a part could not type it. `levels` has a row for each text level: its `hash`, its
    `label` and its `rows`. It stops growing once it has passed the limit on levels, and so do their other
    `spellings`. `categories` are those that each part declares.
    """

    types: frozenset[ColumnType] = frozenset()
    type_if_empty: ColumnType | None = None
    failed: bool = False
    has_missing: bool = False
    levels: pl.DataFrame | None = None
    spellings: frozenset[str] = frozenset()
    categories: frozenset[tuple[str, ...]] = frozenset()
    notes: tuple[str, ...] = ()

    @property
    def n_levels(self) -> int:
        return 0 if self.levels is None else len(self.levels)

    @property
    def is_cut_short(self) -> bool:
        return self.n_levels > MOST_LEVELS

    def __add__(self, later: "ColumnEvidence") -> "ColumnEvidence":
        return ColumnEvidence(
            types=self.types | later.types,
            type_if_empty=self.type_if_empty or later.type_if_empty,
            failed=self.failed or later.failed,
            has_missing=self.has_missing or later.has_missing,
            levels=self._levels_with(later.levels),
            spellings=self.spellings if self.is_cut_short else self.spellings | later.spellings,
            categories=self.categories | later.categories,
            notes=self.notes or later.notes,
        )

    def _levels_with(self, later: pl.DataFrame | None) -> pl.DataFrame | None:
        if self.levels is None:
            return later
        if later is None or self.is_cut_short:
            return self.levels
        # NumPy does the grouping, as Polars' `group_by` of a million rows takes several times the memory.
        both = pl.concat([self.levels, later])
        _, first, members = np.unique(both["hash"].to_numpy(), return_index=True, return_inverse=True)
        return both[first].with_columns(rows=np.bincount(members, both["rows"].to_numpy()).astype(np.int64))

    def agreed(self) -> ColumnType | None:
        """The type on which the parts agree, or None if only the column as a whole can tell."""
        if self.failed:
            return None
        common = common_type(self.types) if self.types else self.type_if_empty
        if common is None or self.levels is None:
            return common
        labels = self.levels["label"]
        if not self.categories and are_pairs(labels.head(_DIGEST_PATTERNS)) and not are_few_pairs(labels):
            return None  # Each part had too few times to tell them from labels.
        # Parts that each hold one region, such as `EU`, cannot tell that `NA` is another and not a missing cell.
        may_have_lost_na = common.kind == "text" and self.has_missing and not common.keeps_na
        return None if may_have_lost_na and labels.str.contains(CAPITAL_CODE).all() else common

    def were_read_as(self, settled: ColumnType) -> bool:
        """Whether the values that the parts gave are already those of the `settled` type."""
        return not self.failed and common_type([settled, *self.types]) is not None and not settled.keeps_na


def digest(cells: Cells, part: int) -> pl.DataFrame:
    """A part's distinct cells, with how many `rows` hold each, and the `part` and `row` of the first."""
    found = pl.DataFrame({"cell": cells.as_text()}).with_row_index("row").drop_nulls()
    found = found.group_by("cell").agg(pl.min("row"), rows=pl.len().cast(pl.Float64))
    # A run of letters becomes `a` and a run of digits `9`. A leading zero stays visible, since it marks a code.
    pattern = (
        pl.col("cell")
        .str.replace_all(r"\p{L}+", "a")
        .str.replace("^0[0-9]", "z9")
        .str.replace_all("[0-9]+", "9")
    )
    return _thinned(
        found.with_columns(part=pl.lit(part), pattern=pattern, declared=cells.categories is not None)
    )


def merge_digests(earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    both = pl.concat([earlier, later]).group_by("cell").agg(pl.exclude("rows").first(), pl.sum("rows"))
    return _thinned(both.select(earlier.columns))


def _thinned(found: pl.DataFrame) -> pl.DataFrame:
    """The digest within its limits. The cells that a pattern keeps take over the rows of those that it drops."""
    if len(found) <= _DIGEST_CELLS:
        return found
    patterns = found.group_by("pattern").agg(total=pl.sum("rows"))
    patterns = patterns.sort("total", "pattern").tail(_DIGEST_PATTERNS)
    rank = pl.col("cell").hash().rank("ordinal").over("pattern")
    kept = found.join(patterns, "pattern").filter(rank <= _DIGEST_CELLS // len(patterns))
    rows = pl.col("rows")
    return kept.with_columns(rows * pl.col("total") / rows.sum().over("pattern")).drop("total")


def type_of_digest(found: pl.DataFrame, request: Request, locate: Callable[[int, int], str]) -> ColumnType:
    """Type a digest as if it were the column. `locate(part, row)` says where a row stands, for a message."""
    found = found.sort("part", "row")
    rows = found["rows"].to_numpy()
    repeats = np.ceil(rows * min(1, _EXPANDED_ROWS / (rows.sum() or 1))).astype(int)
    cells = found[np.arange(len(rows)).repeat(repeats)]
    origin = replace(request.origin, locate=lambda row: locate(cells["part"][row], cells["row"][row]))
    request = replace(request, origin=origin)
    _, column_type = typed_column(Cells(cells["cell"], () if cells["declared"].any() else None), request)
    return column_type
