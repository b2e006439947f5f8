"""Reading a table of any length once, into typed parts that can be passed over again."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from regresso.runtime.parts import Runner
from regresso.tables.sources.source import Opener, Source, opened
from regresso.tables.table import ColumnType
from regresso.tables.typed_parts import Scan


def scan(
    source: Source,
    names: Iterable[str],
    *,
    numeric: Iterable[str] = (),
    known: Mapping[str, ColumnType] | None = None,
    runner: Runner | None = None,
) -> Scan:
    """As `Source.read`, but a table of several parts is kept by the `runner`, so it need not fit in memory."""
    names = list(names)
    numeric = list(numeric)
    source.resolve(names, known or {})
    parts = source.parts(names)
    first = list(islice(parts, 2))
    if len(first) == 1:
        return Scan.of(opened(first[0]).read(names, numeric=numeric, known=known))
    # This reader loads Polars, which a table of numbers in one part does not need.
    from regresso.tables.sources.part_reader import PartReader

    reader = PartReader(source, names, numeric, known, runner or Runner())
    return reader.scan(_chain_and_release(first, parts))


def _chain_and_release(first: list[Opener], rest: Iterable[Opener]) -> Iterator[Opener]:
    """As `itertools.chain`, but it empties `first`, whose parts may hold many megabytes each."""
    while first:
        yield first.pop(0)
    yield from rest
