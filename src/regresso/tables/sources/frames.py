"""Tables that Polars holds or scans with their types: its own frames, Arrow tables and Parquet files."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import polars as pl

from regresso import progress
from regresso.errors import DataError
from regresso.tables.options import ReadOptions
from regresso.tables.sources.parted import PartedSource
from regresso.tables.sources.source import CellSource, Opener, Source
from regresso.tables.table import CLOCK, EXACT_INTEGERS, row_number
from regresso.tables.typing.columns import Cells, unusable

# The cells in a part of a long table. Larger parts cost less Python and more memory.
PART_CELLS = 1 << 21
# In sizing a part, a table counts as no narrower and no wider than this, which bounds the part's rows both ways.
_NARROWEST = 8
_WIDEST = 256


def series_cells(series: pl.Series, categories: tuple[str, ...] | None = None) -> Cells:
    """A Polars series as numbers, datetimes or text. `categories` are any that its file or array declared."""
    if isinstance(series.dtype, pl.Enum):
        categories = tuple(series.dtype.categories)
    elif series.dtype == pl.Categorical:
        categories = categories or ()
    return replace(_plain_cells(series), categories=categories)


def _plain_cells(series: pl.Series) -> Cells:
    """A duration or a time of day becomes a number of days."""
    dtype = series.dtype
    if isinstance(
        dtype, pl.Extension
    ):  # What it stores means nothing alone, as with the counts of a pandas period.
        raise unusable(series.name, dtype.ext_name())
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise unusable(series.name, dtype)
    series = series.alias("")  # Some methods take a name such as `^a$` for a pattern.
    if dtype in (pl.Date, pl.Datetime):
        return Cells(series.to_numpy(), zone=getattr(dtype, "time_zone", None) or "")
    if dtype in (pl.Duration, pl.Time):
        return Cells(
            series.cast(pl.Duration("ns") if dtype == pl.Time else dtype).dt.total_microseconds().to_numpy()
            / 86_400e6,
            unit=CLOCK,
        )
    if (dtype.is_integer() or dtype.is_decimal()) and (series.cast(pl.Float64).abs() >= EXACT_INTEGERS).any():
        return Cells(series.cast(pl.String))  # Only text keeps every digit beside missing cells.
    if dtype.is_decimal():  # By way of text, which is rounded only once.
        return Cells(series.cast(pl.String).cast(pl.Float64).to_numpy())
    if dtype.is_numeric():
        # These keep their type, since as float64 they would be spelled differently if read as labels.
        keeps_type = dtype in (pl.Float32, pl.Int64, pl.UInt64)
        return Cells((series if keeps_type else series.cast(pl.Float64)).to_numpy())
    return Cells(series.cast(pl.String))


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DataError(f"Cannot read {label}: {str(error).splitlines()[0]}") from error


class FrameSource(CellSource):
    """A Polars frame. A lazy one is asked only for the columns that are read.

    If the frame is one part of a table, `start` is the number of rows before it. `categories` are those that
    its file declares, by column.
    """

    def __init__(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        label: str,
        options: ReadOptions,
        start: int = 0,
        categories: Mapping[str, tuple[str, ...]] = {},
    ) -> None:
        self._frame = frame
        self._start = start
        self._categories = categories
        with _reading(label):
            super().__init__(label, frame.collect_schema().names(), options)

    def _locate(self, row: int) -> str:
        return row_number(self._start + row)

    def _collect(self, names: list[str]) -> pl.DataFrame:
        if isinstance(self._frame, pl.DataFrame):
            return self._frame
        # By position, since Polars takes names such as `*` and `^a$` for patterns.
        with _reading(self.label):
            return self._frame.select(pl.nth(sorted({self._positions[name] for name in names}))).collect()

    def _cells(self, names: list[str], as_text: set[str]) -> tuple[list[Cells], int]:
        frame = self._collect(names or self.names[:1])
        return [
            series_cells(frame.get_column(name), self._categories.get(name)) for name in names
        ], frame.height

    def _output_frame(self) -> pl.DataFrame:
        def written(series: pl.Series) -> pl.Series:
            if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Object, pl.Duration):
                texts = [None if value is None else str(value) for value in series.to_list()]
                return pl.Series(series.name, texts, dtype=pl.String)
            return series

        return pl.DataFrame(
            [written(series) for series in map(self._collect(self.names).get_column, self.names)]
        )


def _part_rows(width: int) -> int:
    return PART_CELLS // min(max(width, _NARROWEST), _WIDEST)


def _declared_categories(file: Path | bytes, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
    """The columns of a Parquet file that were categories when it was written, each with their order."""
    described = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}")).get("columns", ())
    from_pandas = [column["field_name"] for column in described if column["pandas_type"] == "categorical"]
    found: dict[str, tuple[str, ...]] = dict.fromkeys(from_pandas, ())
    if names := [name for name, dtype in schema.items() if dtype == pl.Categorical]:
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(io.BytesIO(file) if isinstance(file, bytes) else file) as reader:
            for batch in islice(reader.iter_batches(1, columns=names), 1):
                for name, values in zip(batch.schema.names, batch.columns):
                    # pandas keeps the order of its categories even where it does not call them ordered.
                    ordered = values.type.ordered or name in from_pandas
                    found[name] = tuple(values.dictionary.to_pylist()) if ordered else ()
    return found


def open_parquet(file: Path | bytes, label: str, options: ReadOptions) -> Source:
    """A file of up to two parts is read whole. A longer one is sliced, and each slice is read where it is used."""
    frame = pl.scan_parquet(file, glob=False)
    with _reading(label):
        length = frame.select(pl.len()).collect().item()
        categories = _declared_categories(file, frame.collect_schema())
    whole = FrameSource(frame, label, options, 0, categories)
    if length <= 2 * _part_rows(len(whole.names)):
        return whole

    def parts(names: list[str]) -> Iterator[Opener]:
        step = _part_rows(len(names))
        for start in range(0, length, step):
            yield partial(FrameSource, frame.slice(start, step), label, options, start, categories)
            progress.report("Reading", min(1.0, (start + step) / length))

    return PartedSource(label, whole.stored_names, options, parts)


def open_lazy(frame: pl.LazyFrame, options: ReadOptions, label: str = "the table") -> Source:
    """Parts are batches of one run of the query. Slices would each run it anew, and its order may vary."""
    whole = FrameSource(frame, label, options)

    def parts(names: list[str]) -> Iterator[Opener]:
        wanted = frame.select(pl.nth([whole.stored_names.index(name) for name in names]))
        start = 0
        with _reading(whole.label):
            for batch in wanted.collect_batches(chunk_size=_part_rows(len(names))):
                yield partial(FrameSource, batch, whole.label, options, start)
                start += batch.height
                progress.report("Reading")
        if not start:
            raise whole.no_rows()

    return PartedSource(label, whole.stored_names, options, parts)
