"""An opened table: its names at once, its typed columns on request, and its cells again for output."""

import io
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import numpy as np

from regresso.errors import DataError, counted, listing, suggest
from regresso.runtime.parts import is_dask
from regresso.tables.options import ReadOptions
from regresso.tables.table import Column, ColumnType, Kind, Table, row_number
from regresso.tables.typing.columns import Cells, typed_column
from regresso.tables.typing.labels import level_key, shown
from regresso.tables.typing.request import Origin, Request

if TYPE_CHECKING:
    import polars as pl

# Each column costs some Python, so wider data belong in an array that goes straight to an estimator.
MAX_COLUMNS = 100_000
# The first rows, from which the header, the dialect and the decimal mark are guessed.
SAMPLE_ROWS = 200
# Output is formatted this many cells at a time, which bounds its buffer.
_WRITTEN_CELLS = 4_000_000
# How pandas and Dask store an index that has no name. It is no column, and may give away the order of the target.
_STORED_INDEX = re.compile(r"__index_level_[0-9]+__|__null_dask_index__")

# Opens one part of a table, in this process or another. That of a Dask collection is a delayed value.
Opener = Callable[[], "CellSource"]
# Turns one column's cells into a typed column, as `typed_column` does.
Typer = Callable[[Cells, Request], tuple[Column, ColumnType]]


def check_width(width: int, label: str) -> None:
    if width > MAX_COLUMNS:
        raise DataError(
            f"There are {width:,} columns in {label}, and the limit for a table is {MAX_COLUMNS:,}. "
            "Give wider data to an estimator such as Ridge or Lasso, as an array."
        )


class Source(ABC):
    """An opened table. `names` lists the columns, and `label` is what messages call the table.

    `stored_names` also has any index that was stored with them.
    """

    delimiter: str | None = None

    def __init__(self, label: str, names: Sequence[str], options: ReadOptions, header: str = "") -> None:
        check_width(len(names), label)
        if not names:
            raise DataError(f"There are no columns and no rows in {label}.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise DataError(
                f"In {label}{header}: the column name {shown(repeated[0])} is a duplicate. "
                "Give each column a name of its own."
            )
        self.label = label
        self.stored_names = list(names)
        self.names = [name for name in names if not _STORED_INDEX.fullmatch(name)] or self.stored_names
        self.options = options
        self._positions = {name: position for position, name in enumerate(names)}

    @cached_property
    def _by_key(self) -> dict[str, str | None]:
        """Each column's name by its `level_key`, or None where two columns share the key."""
        found: dict[str, str | None] = {}
        for name in self.names:
            found[level_key(name)] = None if level_key(name) in found else name
        return found

    def find(self, name: str) -> str | None:
        """The column of that name, or else the only one that differs from it in case or spaces alone."""
        return name if name in self._positions else self._by_key.get(level_key(name))

    def _resolve(self, name: str, known: Mapping[str, ColumnType]) -> str:
        # Only a model's columns match loosely: a target that did could also be taken for a predictor.
        found = self.find(name)
        if found == name or (found and name in known and found not in known):
            return found
        advice = suggest(name, [other for other in self.names if other not in known] or self.names)
        if len(self.names) == 1 and self.delimiter:
            advice += " If the file has more columns, give their separator with --delimiter."
        elif self.names[-1].startswith("column_") or self._names_are_mostly_numbers():
            advice += " If the names are on another row, or there are none, say so with --header ROW or --header none."
        raise DataError(f"There is no column `{name}` in {self.label}. {advice}")

    def _names_are_mostly_numbers(self) -> bool:
        return 2 * sum(name[:1] in "-0123456789" for name in self.names) > len(self.names)

    def resolve(self, names: Iterable[str], known: Mapping[str, ColumnType]) -> dict[str, str]:
        """The table's own name for each of these. Columns that the options name must be there too."""
        found = {name: self._resolve(name, known) for name in names}
        for name in (*self.options.categorical, *self.options.dates):
            self._resolve(name, known)
        return found

    def no_rows(self) -> DataError:
        return DataError(f"There are no rows of data in {self.label}, only the columns' names.")

    @abstractmethod
    def parts(self, names: Iterable[str] | None = None) -> Iterator[Opener]:
        """The rows in order, in parts that fit in memory and have at least the named columns."""

    @abstractmethod
    def read(
        self,
        names: Iterable[str],
        *,
        numeric: Iterable[str] = (),
        known: Mapping[str, ColumnType] | None = None,
    ) -> Table:
        """Type the named columns. Those in `numeric` must be numbers; `known` are a fitted model's types."""


def opened(part: Any) -> "CellSource":
    """Call an `Opener`, computing it first if Dask has delayed it."""
    return (part.compute() if is_dask(part) else part)()


def each_part(source: Source, names: Iterable[str] | None = None) -> Iterator["CellSource"]:
    """Open the parts one at a time, so that only one is in memory."""
    for part in map(opened, source.parts(names)):
        yield part if part is source else part.as_part()


class CellSource(Source):
    """A table, or one part of a table, whose cells are all at hand."""

    _is_scoring = False  # The rows are being read for a fitted model, which must predict every one.
    _is_part = False

    @abstractmethod
    def _cells(self, names: list[str], as_text: set[str]) -> tuple[list[Cells], int]:
        """The named columns and the number of rows. Those in `as_text` must keep their spelling."""

    @abstractmethod
    def _output_frame(self) -> "pl.DataFrame":
        """Every column, as it should be written out."""

    def _locate(self, row: int) -> str:
        """What a message calls this row of data."""
        return row_number(row)

    def _notes(self) -> list[str]:
        """What reading skipped or assumed about the table as a whole."""
        return []

    def _sample(self, columns: list[Cells]) -> list[str]:
        """Cells from the first rows of all columns, which may show a decimal mark or an order of dates."""
        texts = (cells.as_text() for cells in columns if not isinstance(cells.values, np.ndarray))
        return [cell for text in texts for cell in text.head(SAMPLE_ROWS).drop_nulls()]

    def parts(self, names: Iterable[str] | None = None) -> Iterator[Opener]:
        return iter([lambda: self])

    def as_part(self) -> Self:
        """Mark this as one part of several: it may then have no rows, and its notes give no counts of cells."""
        self._is_part = True
        return self

    def read(
        self,
        names: Iterable[str],
        *,
        numeric: Iterable[str] = (),
        known: Mapping[str, ColumnType] | None = None,
        settled: Mapping[str, ColumnType] = {},
        typer: Typer = typed_column,
    ) -> Table:
        """As `Source.read`. If this is one part of a table, `settled` has types that the whole table decided."""
        self._is_scoring = known is not None
        known = known or {}
        options = self.options
        found = self.resolve(names, known)
        # Later entries win: an option gives way to the model's type, and that to the need for a number.
        kinds: dict[str, Kind] = {
            **dict.fromkeys(options.categorical, "text"),
            **dict.fromkeys(options.dates, "date"),
            **{name: column_type.kind for name, column_type in known.items()},
            **dict.fromkeys(numeric, "number"),
            **{name: column_type.kind for name, column_type in settled.items()},
        }
        as_text = {found[name] for name in found if kinds.get(name) == "text"}
        columns, n_rows = self._cells(list(found.values()), as_text)
        if not n_rows and not self._is_part:
            raise self.no_rows()
        sample = cache(lambda: self._sample(columns))
        delimiter = self.delimiter if len(self.names) > 1 else None
        origin = Origin(self.label, options, self._locate, sample, delimiter, self._is_part)

        def request(name: str) -> Request:
            if not (whole := settled.get(name)):
                return Request(name, kinds.get(name), known.get(name), origin)
            # A part must not guess its own decimal mark or order of dates, so they are given as options.
            forced = replace(options, decimal=whole.decimal or options.decimal, date_order=whole.date_order)
            whole = known.get(name) or replace(whole, serials=False)
            return Request(
                name, whole.kind, whole, replace(origin, options=forced), settled=name not in known
            )

        requests = list(map(request, found))
        typed = list(map(typer, columns, requests))
        return Table(
            {column.name: column for column, _ in typed},
            n_rows,
            self.label,
            (*self._notes(), *(note for request in requests for note in request.notes)),
            self._locate,
            {column.name: column_type for column, column_type in typed},
        )

    def write_csv(
        self,
        stream: BinaryIO,
        extra: Mapping[str, np.ndarray | Sequence[str]],
        under: list[str] | None = None,
    ) -> None:
        """Write the rows as UTF-8 CSV, then `extra`. An input column of the same name gains `_input`.

        A later part of a table is written without a header, and `under` names the columns of the first.
        """
        import polars as pl

        frame = self._output_frame()
        if under:
            found = [self.find(name) or name for name in under]
            if odd := sorted(set(found) ^ set(self.names)):
                raise DataError(
                    f"The files must have the same columns to be written together, "
                    f"but {self.label} differs in {listing(odd)}."
                )
            frame = pl.DataFrame([frame.get_column(name) for name in found])
        taken = {*frame.columns, *extra}
        for name, values in extra.items():
            if len(values) != frame.height:
                raise DataError(f"`{name}` has {len(values):,} values for {counted(frame.height, 'row')}.")
            if name in frame.columns:
                other = name
                while other in taken:
                    other += "_input"
                taken.add(other)
                frame = frame.rename({name: other})
            added = pl.Series(name, values, nan_to_null=True)
            if added.dtype == pl.String:
                # A spreadsheet would run a flag that starts with a column's name such as `=2+3`.
                added = added.replace("", None).str.replace(r"^\s*[-=+@]", "'${0}")
            frame = frame.hstack([added])
        # Going through a buffer keeps a full disk or a closed pipe an ordinary OSError.
        step = max(1, _WRITTEN_CELLS // frame.width)
        for start in range(0, max(1, frame.height), step):
            buffer = io.BytesIO()
            frame.slice(start, step).write_csv(buffer, include_header=start == 0 and not under)
            stream.write(buffer.getbuffer())
