"""From a table to the rows that a model learns from, with a note for everything left out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regresso import notes
from regresso.data.census import Census, Check, require_complete_rows, take_census
from regresso.data.extent import Extent
from regresso.data.roles import Columns, Roles, only
from regresso.data.rows import Rows, stratified
from regresso.data.schema import ColumnSchema
from regresso.data.suspects import judge
from regresso.data.training import Training
from regresso.data.useless import why_too_varied, why_useless
from regresso.data.wild import as_missing, find_wild, within_series
from regresso.errors import DataError
from regresso.notes import Note
from regresso.runtime.parts import Parts
from regresso.tables import Scan, Table
from regresso.tables.table import require_few_levels, row_number
from regresso.terms.expression import column

# A table is long past so many rows or cells, unless its cross products would be nearly as large as itself.
LONG_ROWS, LONG_CELLS, ROWS_PER_COLUMN = 200_000, 25_000_000, 30
# Four fifths of the sample are as many rows as the automatic search takes.
SAMPLE_ROWS = 125_000
# The sample of a wide table has fewer rows, to bound its memory, but never under this share of the usual.
SAMPLE_CELLS, LEAST_SAMPLE_SHARE = 6_000_000, 0.04


@dataclass
class Prepared:
    """`heading` describes the table. `locate` words where the usable rows at some sorted positions stand in it.

    `unit_weight` is the mean of the user's weights times exposures, by which those of the `training` rows were divided.
    Rows were dropped for a gap in the `complete` columns.
    """

    heading: Table
    training: Training
    schemas: dict[str, ColumnSchema]
    notes: list[Note]
    locate: Callable[[np.ndarray], list[str]]
    unit_weight: float | None
    complete: tuple[str, ...] = ()

    @property
    def skipped(self) -> int:
        return self.heading.n_rows - self.training.count


def row_parts(
    scan: Scan, roles: Roles, schemas: Sequence[ColumnSchema], sizes: list[int] | None = None
) -> Parts[Rows]:
    """The usable rows of each part, with their weights as given. Given the parts' `sizes`, they have positions."""
    lookups = {schema.name: schema.lookup(scan.heading.columns[schema.name]) for schema in schemas}
    starts = None if sizes is None else np.cumsum([0, *sizes])

    def rows_of(columns: Columns, at: int) -> Rows:
        needed = {name: columns[name] for name in (*lookups, roles.target, *roles.others, *roles.complete)}
        columns = only(needed, roles.usable(columns))
        return Rows(
            {
                name: columns[name] if lookup is None else lookup.take(columns[name])
                for name, lookup in lookups.items()
            },
            roles.target_of(columns),
            roles.weights_of(columns),
            columns[roles.group] if roles.group else None,
            columns[roles.time] if roles.time else None,
            None if starts is None else np.arange(starts[at], starts[at + 1]),
            columns[roles.exposure].astype(np.float64) if roles.exposure else None,
            columns[roles.second_group] if roles.second_group else None,
        )

    return scan.parts.map_numbered(rows_of)


def _at_positions(positions: np.ndarray, part: Rows) -> Rows:
    assert part.positions is not None
    if not part.count:
        return part
    start, stop = np.searchsorted(positions, [part.positions[0], part.positions[-1] + 1])
    return part.take(positions[start:stop] - part.positions[0])


def _role_checks(table: Table, roles: Roles) -> list[Check]:
    if roles.time and table.columns[roles.time].kind == "text":
        raise DataError(f"The time column `{roles.time}` holds text; it must hold dates or numbers.")
    checks = []
    for role, name in [("groups", roles.group), ("groups", roles.second_group), ("times", roles.time)]:
        if name:
            is_missing = (lambda codes: codes < 0) if table.columns[name].kind == "text" else np.isnan
            problem = f"a value is missing, and {role} cannot be. Fill it in."
            checks.append(Check.of_column(table.source, name, is_missing, problem))
    return checks


def _locate(scan: Scan, roles: Roles, sizes: list[int], positions: np.ndarray) -> list[str]:
    starts, usable_starts = np.cumsum([0, *scan.sizes]), np.cumsum([0, *sizes])

    def of_part(columns: Columns, at: int) -> list[int]:
        own = positions[slice(*np.searchsorted(positions, usable_starts[at : at + 2]))] - usable_starts[at]
        return (starts[at] + roles.usable(columns).nonzero()[0][own]).tolist()

    rows = scan.parts.map_numbered(of_part).reduce(lambda own: own) if len(positions) else []
    # Finding a line of a table that was read in parts means reading a part again, so there the rows are counted.
    return list(map(scan.heading.locate if scan.in_memory else row_number, rows))


def _useless(
    scan: Scan, census: Census, schemas: list[ColumnSchema], sample: Rows, roles: Roles
) -> dict[str, list[str]]:
    """The names of the predictors that cannot help, by the reason."""
    reasons: dict[str, list[str]] = {}
    for schema in schemas:
        if schema.name in scan.cut_short:
            reason = why_too_varied(schema.levels, scan.cut_short[schema.name])
        else:
            count = census.present.get(schema.name, census.count)
            reason = why_useless(schema, sample.inputs[schema.name], count, len(schemas) == 1)
        if reason and schema.name not in (roles.time, roles.by):
            reasons.setdefault(reason, []).append(schema.name)
    return reasons


def _reading_notes(table: Table, census: Census, roles: Roles) -> list[Note]:
    found = [Note("reading", text) for text in table.notes]
    if census.without_target:
        found.append(notes.without_target(census.without_target, roles.target))
    if census.incomplete:
        found.append(notes.incomplete(census.incomplete, census.gaps.most_common()))
    if weightless := table.n_rows - census.without_target - census.incomplete - census.count:
        found.append(notes.without_weight(weightless, bool(roles.exposure)))
    return found


def prepare(
    scan: Scan,
    roles: Roles,
    predictors: list[str],
    checks: list[Check],
    *,
    seed: int,
    choose: bool,
    may_stream: bool,
    doubted: Collection[str] = (),
    cleaned: Collection[str] = (),
    complete: Collection[str] = (),
    series_of: Callable[[Rows, list[ColumnSchema]], np.ndarray] | None = None,
) -> Prepared:
    """With `choose`, predictors that cannot help are left out. A long table is sampled if it `may_stream`.

    Wild values are named in the columns that are `doubted`, and read as missing in those that are also `cleaned`.
    If `series_of` numbers each row's series, they must be wild within that too.
    A row is dropped if it lacks one of the `complete` predictors, unless that predictor is left out.
    """
    table = scan.heading
    scan.require_levels(roles.others)
    # Predictors that may yet be left out cannot cost rows until that is known.
    if needed := [name for name in complete if not (choose and name in predictors)]:
        # Later passes need test only the columns that have gaps.
        census = take_census(scan, roles := roles.needing(needed, table), _role_checks(table, roles) + checks)
        roles = roles.needing(census.gaps, table)
    else:
        census = take_census(scan, roles, _role_checks(table, roles) + checks)
    schemas = [
        ColumnSchema.of(table.columns[name], table.types[name], census.extents[name]) for name in predictors
    ]

    width = len(schemas) + 1
    is_long = may_stream and census.count > max(min(LONG_ROWS, LONG_CELLS // width), ROWS_PER_COLUMN * width)
    if is_long:
        most = int(np.clip(SAMPLE_CELLS // width, LEAST_SAMPLE_SHARE * SAMPLE_ROWS, SAMPLE_ROWS))
        sampled = partial(_at_positions, stratified(census.count, most, seed))
        sample = Rows.joined(row_parts(scan, roles, schemas, census.sizes).gather(sampled))
    else:
        sample = Rows.joined(row_parts(scan.in_one_part(), roles, schemas).gather(lambda part: part))

    columns = {roles.target: sample.as_totals(sample.target), **sample.inputs}
    numbers = {name: columns[name] for name in doubted if table.columns[name].kind == "number"}
    wild = find_wild(scan, roles, numbers, census.extents)
    if wild and series_of:
        series = series_of(sample, schemas)
        wild = {name: within_series(own, numbers[name], series) for name, own in wild.items()}
    set_aside, wild_notes = judge(wild, cleaned, roles, census)
    if set_aside:
        clean = as_missing(scan, set_aside)
        prepared = prepare(
            clean,
            roles,
            predictors,
            checks,
            seed=seed,
            choose=choose,
            may_stream=may_stream,
            complete=complete,
        )
        return replace(prepared, notes=prepared.notes + wild_notes)

    reasons = _useless(scan, census, schemas, sample, roles) if choose else {}
    left_out = {name for names in reasons.values() for name in names}
    schemas = [schema for schema in schemas if schema.name not in left_out]
    if gappy := [schema.name for schema in schemas if schema.gaps and schema.name in complete]:
        gappy += roles.complete
        prepared = prepare(
            scan,
            roles,
            [schema.name for schema in schemas],
            checks,
            seed=seed,
            choose=False,
            may_stream=may_stream,
            complete=gappy,
        )
        left_out_notes = [notes.left_out(names, reason) for reason, names in reasons.items()]
        return replace(prepared, notes=prepared.notes + left_out_notes + wild_notes)
    require_complete_rows(census, 2 + sum(max(len(schema.levels) - 1, 1) for schema in schemas), roles)
    scan.require_levels(schema.name for schema in schemas)
    for schema in schemas:
        require_few_levels(schema.name, len(schema.levels))
    sample = replace(sample, inputs={schema.name: sample.inputs[schema.name] for schema in schemas})

    if is_long:
        quantities = {(column(schema.name), bool(schema.levels)): schema.extent() for schema in schemas}
        times = census.extents[roles.time] if roles.time else np.empty(0)
        extent = Extent(census.count, census.weight, census.rates, times, quantities)
        training = Training.streamed(sample, seed, row_parts(scan, roles, schemas, census.sizes), extent)
    else:
        training = Training.in_memory(sample, seed)
    found = _reading_notes(table, census, roles)
    found += [notes.left_out(names, reason) for reason, names in reasons.items()]
    by_name = {schema.name: schema for schema in schemas}
    locate, unit = partial(_locate, scan, roles, census.sizes), census.weight / census.count
    return Prepared(
        table, training, by_name, found + wild_notes, locate, unit if roles.amounts else None, roles.complete
    )
