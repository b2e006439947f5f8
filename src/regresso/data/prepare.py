"""From a table to the rows that a model learns from, with a note for everything left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from regresso.data.census import Census, Check, Values, only, take_census, usable
from regresso.data.rows import Rows, stratified
from regresso.data.schema import ColumnSchema
from regresso.data.useless import why_too_varied, why_useless
from regresso.data.whole import Survey, Whole
from regresso.errors import DataError, listing
from regresso.learners.options import Options
from regresso.predictors.transform import TargetTransform
from regresso.runtime.parts import Parts
from regresso.tables import Scan, Table
from regresso.tables.table import require_few_levels
from regresso.terms.expression import column

# A table is long past so many rows or cells, unless its cross products would be nearly as large as itself.
LONG_ROWS, LONG_CELLS, ROWS_PER_COLUMN = 200_000, 25_000_000, 30
# Four fifths of the sample are as many rows as the automatic search takes.
SAMPLE_ROWS, SAMPLE_CELLS = 125_000, 6_000_000


@dataclass
class Prepared:
    """`heading` describes the table. `locate` words where one of the `rows` stands, if they are not a sample."""

    heading: Table
    rows: Rows
    known: list[ColumnSchema]
    notes: list[str]
    locate: Callable[[int], str]

    @property
    def skipped(self) -> int:
        return self.heading.n_rows - self.rows.whole_count


def row_parts(
    scan: Scan,
    sizes: list[int],
    target: str,
    known: Sequence[ColumnSchema],
    options: Options,
    numbered: bool = False,
) -> Parts[Rows]:
    """The usable rows of each part, `sizes` in number, with their weights as given."""
    lookups = {about.name: about.lookup(scan.heading.columns[about.name]) for about in known}
    starts = np.cumsum([0, *sizes])

    def rows_of(values: Values, at: int) -> Rows:
        needed = {name: values[name] for name in (*lookups, target, *options.roles)}
        values = only(needed, usable(target, options.weights, values))
        groups, times = (values[name] if name else None for name in (options.group, options.time))
        return Rows(
            {
                name: values[name] if lookup is None else lookup[values[name]]
                for name, lookup in lookups.items()
            },
            values[target].astype(np.float64, copy=False),
            values[options.weights].astype(np.float64) if options.weights else None,
            options.seed,
            groups,
            times,
            np.arange(starts[at], starts[at + 1]) if numbered else None,
        )

    return scan.parts.map_numbered(rows_of)


def joined(parts: list[Rows], unit: float) -> Rows:
    """With the weights divided by `unit`."""

    def join(arrays: list) -> np.ndarray:
        return arrays[0] if len(arrays) == 1 or arrays[0] is None else np.concatenate(arrays)

    fields = {
        name: join([getattr(part, name) for part in parts])
        for name in ("target", "weights", "groups", "times", "places")
    }
    inputs = {name: join([part.inputs[name] for part in parts]) for name in parts[0].inputs}
    weights = fields.pop("weights")
    return Rows(inputs, weights=None if weights is None else weights / unit, seed=parts[0].seed, **fields)  # type: ignore[arg-type]


def _sampled(places: np.ndarray, part: Rows) -> Rows:
    assert part.places is not None
    if not part.count:
        return part
    start, stop = np.searchsorted(places, [part.places[0], part.places[-1] + 1])
    return part.picked(places[start:stop] - part.places[0])


def _checks(table: Table, target: str, options: Options, transform: TargetTransform) -> list[Check]:
    if options.time and table.columns[options.time].kind == "text":
        raise DataError(f"The time column `{options.time}` holds text; it must hold dates or numbers.")
    refuse = partial(Check.of_column, table.source)
    problem = f"{transform.describe(target)} is undefined. Fit `{target}` itself, or drop those rows."
    checks = [refuse(target, lambda y: ~transform.admits(y), problem)]
    for role, name in [("groups", options.group), ("times", options.time)]:
        if name:
            is_missing = (lambda codes: codes < 0) if table.columns[name].kind == "text" else np.isnan
            checks.append(refuse(name, is_missing, f"a value is missing, and {role} cannot be. Fill it in."))
    return checks


def _survey(census: Census, target: str, known: list[ColumnSchema], options: Options) -> Survey:
    answers = {(column(about.name), bool(about.levels)): about.witnesses() for about in known}
    times = census.met[options.time] if options.time else np.empty(0)
    return Survey(census.count, census.weight, census.met[target], times, answers)


def _locator(scan: Scan, target: str, weights: str | None) -> Callable[[int], str]:
    @cache
    def kept() -> np.ndarray:
        return np.concatenate(scan.parts.gather(partial(usable, target, weights))).nonzero()[0]

    return lambda row: scan.heading.locate(int(kept()[row]))


def prepare(
    scan: Scan, target: str, predictors: list[str], options: Options, transform: TargetTransform,
    checks: list[Check], *, choose: bool, streamed: bool,
) -> Prepared:  # fmt: skip
    """With `choose`, predictors that cannot help are left out. A long table is sampled if it may be `streamed`."""
    table = scan.heading
    scan.require_levels(options.roles)
    census = take_census(scan, target, options.weights, _checks(table, target, options, transform) + checks)
    known = [ColumnSchema.of(table.columns[name], table.types[name], census.met[name]) for name in predictors]

    width, unit = len(known) + 1, census.weight / census.count
    is_long = streamed and census.count > max(min(LONG_ROWS, LONG_CELLS // width), ROWS_PER_COLUMN * width)
    if is_long:
        places = stratified(
            census.count, min(SAMPLE_ROWS, max(SAMPLE_CELLS // width, SAMPLE_ROWS // 25)), options.seed
        )
        found = row_parts(scan, census.sizes, target, known, options, numbered=True).gather(
            partial(_sampled, places)
        )
    else:
        whole = scan.in_one_part()
        found = row_parts(whole, [], target, known, options).gather(lambda part: part)
    rows = joined(found, unit)

    notes = [*table.notes, *census.notes(table.n_rows, target)]
    reasons: dict[str, list[str]] = {}
    for about in known if choose else ():
        if about.name in scan.cut_short:
            reason = why_too_varied(about.levels, scan.cut_short[about.name])
        else:
            count = census.present.get(about.name, census.count)
            reason = why_useless(about, rows.inputs[about.name], count, len(known) == 1)
        if reason and about.name != options.time:
            reasons.setdefault(reason, []).append(about.name)
    notes += [f"Left out {listing(names)}: {reason}." for reason, names in reasons.items()]
    left_out = {name for names in reasons.values() for name in names}
    known = [about for about in known if about.name not in left_out]
    scan.require_levels(about.name for about in known)
    for about in known:
        require_few_levels(about.name, len(about.levels))
    rows = replace(rows, inputs={about.name: rows.inputs[about.name] for about in known})
    if is_long:
        parts = row_parts(scan, census.sizes, target, known, options, numbered=True)
        rows.whole = Whole(parts, _survey(census, target, known, options))
    return Prepared(table, rows, known, notes, _locator(scan, target, options.weights))
