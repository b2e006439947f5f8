"""Making the rows that come after a model's last time, and forecasting them."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from regresso.data.schema import ColumnSchema, inputs_of
from regresso.errors import DataError, RegressoError, listing
from regresso.learners.forecast.keys import combined
from regresso.model.results.by_group import ByGroup
from regresso.model.results.frames import frame_of
from regresso.model.scoring import Scoring
from regresso.modelfile.record import ModelRecord
from regresso.modelfile.timeline import SECONDS, Timeline, in_utc
from regresso.tables import ColumnType, Source
from regresso.tables.sources.source import each_part
from regresso.tables.zones import offsets_at
from regresso.terms.expression import Inputs

if TYPE_CHECKING:
    import polars as pl

# A forecast is made in memory, and has at most this many rows.
MOST_ROWS = 10_000_000
# Beside a future row's columns, its time in UTC. A table's names have no outer spaces.
MOMENT = " moment "
# The last day that a date can name: 9999-12-31.
LAST_DAY = 2_932_896


def _future_times(timeline: Timeline, horizon: int, end: float) -> tuple[np.ndarray, np.ndarray]:
    """The next times after its `end` at which the table would have rows: as the model reads them, and in UTC."""
    grid, count, zone = timeline.grid, horizon, timeline.time.type.zone
    passed = grid.steps_until(end)
    while True:
        times = moments = grid.times(passed + np.arange(1, count + 1))
        if timeline.time.type.kind == "date":
            # A row on the hour must not fall just short of it by rounding.
            times = moments = np.rint(times * SECONDS * 1e3) / (SECONDS * 1e3)
        if timeline.time.type.kind == "date" and not times[-1] < LAST_DAY:
            raise RegressoError("That horizon reaches past the year 9999. Ask for a shorter one.")
        if zone and grid.step * 24 < 1.5:
            # Hours follow each other in UTC, so that none is invented or lost when the clocks change.
            start = in_utc(grid.times(np.array([passed])), zone)[0]
            moments = start + grid.step * (timeline.repeated + np.arange(1, count + 1))
            times = moments + offsets_at(np.rint(moments * SECONDS), zone) / SECONDS
            times = np.rint(times * SECONDS * 1e3) / (SECONDS * 1e3)
        elif zone:
            # Longer steps keep to the local clock.
            moments = in_utc(times, zone)[0]
        if len(chosen := grid.is_open(times).nonzero()[0][:horizon]) == horizon:
            return times[chosen], moments[chosen]
        count *= 2


def _shown(schema: ColumnSchema, values: np.ndarray) -> Any:
    """As a column of the user's table would hold them."""
    import polars as pl

    if schema.levels:
        codes = np.nan_to_num(values, nan=len(schema.levels)).astype(np.intp)
        return np.array([*schema.levels, None], dtype=object)[codes].tolist()
    if schema.type.kind == "date":
        moments = pl.Series(np.rint(values * SECONDS * 1e3).astype("datetime64[ms]")).cast(pl.Datetime("us"))
        if zone := schema.type.zone:
            # Polars knows no fixed offsets by name, so those are given as the zone's own clocks show them.
            if zone[0] not in "+-":
                return moments.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
            return _shown(
                replace(schema, type=ColumnType("date")),
                values + offsets_at(values[:1], zone) / SECONDS,
            )
        return moments if (values % 1 > 0).any() else moments.dt.date()
    is_whole = not (values % 1 != 0).any() and np.abs(values).max() < 2**53
    return (
        values.astype(np.int64) + schema.type.zero
        if is_whole
        else np.array([float(f"{x:.12g}") for x in values])
    )


def _read(source: Source, schemas: list[ColumnSchema]) -> Inputs:
    """Those of these columns that the source has, in the rows that have the first of them, which is the time."""
    schemas = list({schema.name: schema for schema in schemas if schema.name in source.names}.values())
    known = {schema.name: schema.type for schema in schemas}
    tables = (part.read(known, known=known) for part in each_part(source, known))
    if not (parts := [inputs_of(schemas, table) for table in tables if table.n_rows]):
        raise source.no_rows()
    found = {name: np.concatenate([part[name] for part in parts]) for name in known}
    return {name: x[~np.isnan(found[schemas[0].name])] for name, x in found.items()}


def _joined(timeline: Timeline, rows: Inputs, given: Inputs, wanted: list[str], label: str) -> Inputs:
    """The future `rows` with the `wanted` columns of those `given`, matched by the time and by any keys they have."""
    time, count = timeline.time, len(rows[timeline.time.name])
    keys = [key for key in timeline.columns[: timeline.keys] if key.name in given]
    times = np.append(rows[time.name], given[time.name])
    series = combined((np.append(rows[key.name], given[key.name]) for key in keys), len(times))
    codes = combined([series, timeline.grid.numbers(times)], len(times))
    ours, theirs = codes[:count], codes[count:]
    matches = np.bincount(theirs, minlength=codes.max() + 1)[ours]
    # An hour comes twice when the clocks go back, and may then have two rows.
    first, last = in_utc(rows[time.name], time.type.zone) if time.type.zone else (rows[MOMENT],) * 2
    most, repeat = 1 + (last > first), (last > first) & (2 * rows[MOMENT] > first + last)
    # A series that is left out altogether is not wanted.
    is_wanted = np.isin(series[:count], series[:count][matches > 0]) if keys else np.ones(count, dtype=bool)
    if (is_wrong := is_wanted & ((matches == 0) | (matches > most))).any():
        at = int(is_wrong.argmax())
        place = ", ".join(f"`{own.name}` {own.label(rows[own.name][at])}" for own in (*keys, time))
        if matches[at]:
            raise DataError(
                f"There are {matches[at]:,} rows for {place} in {label}. To score each one, use `predict`."
            )
        raise DataError(f"There is no row for {place} in {label}. Add it, or shorten the horizon.")
    # Of those two, the earlier comes first unless the table runs backwards.
    direction = -1 if np.sign(np.diff(given[time.name])).sum() < 0 else 1
    order = np.lexsort((direction * np.arange(len(theirs)), theirs))
    chosen = order[(np.searchsorted(theirs[order], ours) + np.minimum(repeat, matches - 1))[is_wanted]]
    return {name: x[is_wanted] for name, x in rows.items()} | {name: given[name][chosen] for name in wanted}


def _others(record: ModelRecord, timeline: Timeline, source: Source | None) -> list[ColumnSchema]:
    """The columns to take from the source. It must have all that the model needs and does not know."""
    time, given = timeline.time.name, source.names if source else ()
    known = [column.name for column in timeline.columns]
    others = [column for column in record.columns if column.name not in (time, *known[: timeline.keys])]
    if missing := [column.name for column in others if column.name not in (*known, *given)]:
        advice = (
            f"Add them to {source.label}."
            if source
            else f"Give them with `--data`, in a table with `{time}`."
        )
        if labels := [
            column.name for column in others if column.levels and column.name in missing and not timeline.keys
        ]:
            advice += f" If `{labels[0]}` tells series apart, name it with `--group` when fitting."
        raise DataError(f"The forecast needs the future values of {listing(missing)}. {advice}")
    if source and time not in given:
        raise DataError(f"There is no column `{time}` in {source.label}, to say which row is for which time.")
    return [column for column in others if column.name in given]


def _require_values(columns: list[ColumnSchema], rows: Inputs, time: ColumnSchema, label: str) -> None:
    """A forecast has no flags, so it must not fill a gap of a kind that the model never met."""
    for column in columns:
        if not column.gaps and (is_empty := np.isnan(rows[column.name])).any():
            when = time.label(rows[time.name][is_empty.argmax()])
            raise DataError(
                f"`{column.name}` is missing for {when} in {label}. Fill it in, or shorten the horizon."
            )


def _forecast(record: ModelRecord, timeline: Timeline, rows: Inputs, level: float) -> "pl.DataFrame":
    if record.exposure and (rows[record.exposure] < 0).any():
        raise DataError(f"The exposure `{record.exposure}` is negative in a row of the future.")
    found = {key.name: _shown(key, rows[key.name]) for key in timeline.columns[: timeline.keys]}
    found[timeline.time.name] = _shown(timeline.time, rows[MOMENT])
    scoring = Scoring(record, dict(rows), len(rows[MOMENT]))
    for name, values in zip(
        ("prediction", "lower", "upper"), (scoring.predictions, *scoring.interval(level))
    ):
        found[f"forecast {name}" if name in found else name] = values
    return frame_of(found)


def _future_rows(timeline: Timeline, horizon: int, end: float) -> Inputs:
    times, moments = _future_times(timeline, horizon, end)
    rows = {name: x.repeat(horizon) for name, x in timeline.values().items()}
    return rows | {
        timeline.time.name: np.tile(times, timeline.count),
        MOMENT: np.tile(moments, timeline.count),
    }


def _parts(record: ModelRecord) -> list[tuple[ModelRecord, Timeline]]:
    """The model or, if it was fitted `by` a column, each group's, with that column as its first key."""
    records = record.groups.records if record.groups else (record,)
    if not (found := [(own, own.timeline) for own in records if own.timeline]):
        raise RegressoError(
            "Only a model that was fitted with `time` can forecast. Fit it again with `--time COL`."
        )
    if not record.groups:
        return found
    groups = ByGroup(record)
    return [
        (own, timeline.with_key(groups.schema, value))
        for (own, timeline), value in zip(found, groups.values.tolist())
    ]


def forecast(record: ModelRecord, horizon: int, source: Source | None, level: float) -> "pl.DataFrame":
    """The keys, the time, `prediction`, `lower` and `upper`; series by series."""
    import polars as pl

    parts, frames = _parts(record), list[pl.DataFrame]()
    if isinstance(horizon, bool) or not isinstance(horizon, Integral) or horizon < 1:
        raise RegressoError("`horizon` is a whole number of steps, 1 or more.")
    if (count := int(horizon) * sum(timeline.count for _, timeline in parts)) > MOST_ROWS:
        raise RegressoError(f"That would make {count:,} rows, and the limit is {MOST_ROWS:,}.")
    others = [_others(own, timeline, source) for own, timeline in parts]
    read = [own for _, timeline in parts for own in (timeline.time, *timeline.columns[: timeline.keys])]
    given = _read(source, [*read, *(own for wanted in others for own in wanted)]) if source else {}
    # A group that ended early is forecast for the same times as the others.
    end = max(timeline.grid.last for _, timeline in parts)
    for (own, timeline), wanted in zip(parts, others):
        rows = _future_rows(timeline, int(horizon), end)
        if source:
            rows = _joined(timeline, rows, given, [column.name for column in wanted], source.label)
            _require_values(wanted, rows, timeline.time, source.label)
        if len(rows[MOMENT]):
            frames.append(_forecast(own, timeline, rows, level))
    if source and not frames:
        raise DataError(
            f"No row of {source.label} is for one of the model's series at the times that come next."
        )
    return pl.concat(frames, how="diagonal_relaxed")


def as_csv(frame: "pl.DataFrame") -> bytes:
    """Times have their offset if they have a zone, and fractions of a second only if there are any."""
    zoned = any(getattr(kind, "time_zone", None) for kind in frame.dtypes)
    return frame.write_csv(datetime_format="%Y-%m-%dT%H:%M:%S%.f" + "%:z" * zoned).encode()
