"""Tables that are already in memory: NumPy arrays, dictionaries of columns and pandas frames."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from regresso.errors import DataError
from regresso.tables.options import ReadOptions
from regresso.tables.sources.source import CellSource, check_width
from regresso.tables.table import CLOCK, EXACT_INTEGERS
from regresso.tables.typing.columns import Cells, unusable
from regresso.tables.typing.words import CodedText

if TYPE_CHECKING:
    import polars as pl

# An array is searched for infinities this many cells at a time, so that the mask stays in the cache.
_BLOCK_CELLS = 1 << 16


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _coded_text(values: list[Any]) -> CodedText:
    places: dict[str, int] = {}
    codes = [-1 if value is None else places.setdefault(_text(value), len(places)) for value in values]
    return CodedText(list(places), np.array(codes, dtype=np.intp))


def _array_cells(name: str, values: np.ndarray) -> Cells:
    kind = values.dtype.kind
    if kind in "cV":
        raise unusable(name, values.dtype)
    if kind == "m":  # A duration is a number of days.
        return Cells(np.asarray(values / np.timedelta64(1, "D")), unit=CLOCK)
    if kind not in "iufM":
        return Cells(_coded_text(values.tolist()))
    if np.ma.is_masked(values):
        values = np.where(np.ma.getmaskarray(values), np.datetime64("NaT") if kind == "M" else np.nan, values)
    if kind == "f" and values.itemsize not in (4, 8):
        values = values.astype(np.float64)
    return Cells(np.asarray(values, dtype=values.dtype.newbyteorder("=")))


def _zone_name(clock: Any) -> str | None:
    """The IANA name of a zone from Arrow, zoneinfo or pytz. Other zones show only in their offsets."""
    return clock if isinstance(clock, str) else getattr(clock, "key", None) or getattr(clock, "zone", None)


def _list_cells(name: str, values: list[Any]) -> Cells:
    types = set(map(type, values)) - {type(None)}
    if any(issubclass(found, list | tuple | dict | np.ndarray) for found in types):
        raise unusable(name, "nested")
    if all(issubclass(found, float | np.floating) for found in types):
        return Cells(np.array(values, dtype=np.float64))
    if all(issubclass(found, datetime) for found in types):
        zones = {_zone_name(value.tzinfo) for value in values if value is not None}
        if len(zones) == 1 and (zone := zones.pop()):
            moments = [value and value.astimezone(UTC).replace(tzinfo=None) for value in values]
            return Cells(np.array(moments, "datetime64[us]"), zone=zone)
    return Cells(_coded_text(values))


def _pandas_cells(name: str, series: Any) -> Cells:
    series = series.infer_objects() if series.dtype == object else series
    dtype = series.dtype
    if dtype.kind == "M":
        if not (clock := getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)):
            return Cells(series.astype("datetime64[us]").to_numpy())
        if zone := "UTC" if str(clock) == "UTC" else _zone_name(clock):
            return Cells(series.dt.tz_convert(None).astype("datetime64[us]").to_numpy(), zone=zone)
    if isinstance(dtype, np.dtype) and dtype.kind in "iufmc":
        return _array_cells(name, series.to_numpy())
    if dtype.kind == "f" or (dtype.kind in "iu" and not (series.abs() >= EXACT_INTEGERS).any()):
        return Cells(series.to_numpy(np.float64, na_value=np.nan))
    try:
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError) as error:
        raise unusable(name, "nested") from error
    coded = CodedText(list(map(_text, distinct.tolist())), codes)
    return Cells(coded, tuple(map(_text, dtype.categories.tolist())) if dtype.name == "category" else None)


def _arrow_categories(values: Any) -> tuple[str, ...] | None:
    """The categories of an Arrow dictionary array, which Polars does not keep; None for any other array."""
    if not hasattr(getattr(values, "type", None), "ordered"):
        return None
    chunks = getattr(values, "chunks", [values]) if values.type.ordered else []
    return tuple(dict.fromkeys(_text(value) for chunk in chunks for value in chunk.dictionary.to_pylist()))


class MemorySource(CellSource):
    """Columns of equal length, each a NumPy array, a list, or a pandas, Polars or Arrow series.

    `finite` promises that none holds an infinity, which spares a search of each.
    """

    def __init__(
        self, columns: list[tuple[object, Any]], options: ReadOptions, *, finite: bool = False
    ) -> None:
        super().__init__("the table", [str(name) for name, _ in columns], options)
        self._columns = [values for _, values in columns]
        self._finite = finite
        for name, values in columns:
            if isinstance(values, str | bytes | Mapping | set) or getattr(values, "ndim", 1) != 1:
                raise DataError(f"Column `{name}` must be a list or an array of one dimension.")
            if not hasattr(values, "__len__"):
                raise DataError(f"Column `{name}` is a single value. Put it in a list, as in [{values!r}].")
            if len(values) != len(self._columns[0]):
                raise DataError(
                    f"Columns must be of one length, but `{name}` has length {len(values):,} "
                    f"and `{self.names[0]}` has length {len(self._columns[0]):,}."
                )

    @classmethod
    def of_array(cls, array: np.ndarray, options: ReadOptions) -> "MemorySource":
        if array.dtype.names:
            return cls([(name, array[name]) for name in array.dtype.names], options)
        if array.ndim != 2:
            raise DataError(f"A table needs rows and columns, but this array has shape {array.shape}.")
        check_width(array.shape[1], "the table")
        array = np.asarray(array) if isinstance(array, np.matrix) else array
        # One pass in memory order costs less than a strided pass for each column.
        lines = array.T if array.flags.f_contiguous else array
        step = max(1, _BLOCK_CELLS // max(1, lines.shape[1]))
        finite = array.dtype.kind == "f" and not any(
            np.isinf(lines[start : start + step]).any() for start in range(0, len(lines), step)
        )
        return cls([(f"x{index}", column) for index, column in enumerate(array.T)], options, finite=finite)

    @classmethod
    def of_records(cls, records: list[Mapping[Any, Any]], options: ReadOptions) -> "MemorySource":
        names = dict.fromkeys(name for record in records for name in record)
        return cls([(name, [record.get(name) for record in records]) for name in names], options)

    def _column(self, name: str) -> Cells:
        values = self._columns[self._positions[name]]
        if hasattr(values, "iloc") and values.dtype.name.startswith("dictionary"):
            values = values.array.__arrow_array__()
        if hasattr(values, "iloc"):
            return _pandas_cells(name, values)
        if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
            import polars as pl

            from regresso.tables.sources.frames import series_cells

            return series_cells(pl.Series(name, values), _arrow_categories(values))
        if not isinstance(values, np.ndarray):
            return _list_cells(name, list(values))
        cells = _array_cells(name, values)
        return replace(cells, finite=self._finite or values.dtype.kind in "iu")

    def _cells(self, names: list[str], as_text: set[str]) -> tuple[list[Cells], int]:
        return [self._column(name) for name in names], len(self._columns[0])

    def _output_frame(self) -> "pl.DataFrame":
        import polars as pl

        def written(name: str, values: Any) -> "pl.Series":
            try:
                return self._column(name).as_text()
            except DataError:
                return Cells(_coded_text(list(values))).as_text()

        return pl.DataFrame(
            {
                name: written(name, values)
                for name, values in zip(self.stored_names, self._columns)
                if name in self.names
            }
        )
