"""A table that is read a part at a time: a long file, several files, a lazy frame or a Dask collection."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from regresso.tables.options import ReadOptions
from regresso.tables.sources.scanning import scan
from regresso.tables.sources.source import Opener, Source
from regresso.tables.table import ColumnType, Table


class PartedSource(Source):
    """`parts` takes the names of the columns that are wanted, and gives an opener for each part in order."""

    def __init__(
        self,
        label: str,
        names: Sequence[str],
        options: ReadOptions,
        parts: Callable[[list[str]], Iterable[Opener]],
        delimiter: str | None = None,
    ) -> None:
        super().__init__(label, names, options)
        self._parts = parts
        self.delimiter = delimiter

    def parts(self, names: Iterable[str] | None = None) -> Iterator[Opener]:
        wanted = self.names if names is None else [*names, *self.options.categorical, *self.options.dates]
        found = [self.find(name) or name for name in wanted]
        present = [name for name in dict.fromkeys(found) if name in self._positions]
        # Even if no column is wanted, one must be read to count the rows.
        return iter(self._parts(present or self.names[:1]))

    def read(
        self,
        names: Iterable[str],
        *,
        numeric: Iterable[str] = (),
        known: Mapping[str, ColumnType] | None = None,
    ) -> Table:
        return scan(self, names, numeric=numeric, known=known).table()
