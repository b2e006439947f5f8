"""Making the rows that come after a model's last time, and forecasting them."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from regresso.data.schema import ColumnSchema, inputs_of
from regresso.errors import DataError, RegressoError, counted, listing
from regresso.learners.forecast.keys import combined
from regresso.model.results.frames import Columns
from regresso.model.scoring import Scoring
from regresso.modelfile.record import ModelRecord
from regresso.modelfile.timeline import SECONDS, Timeline
from regresso.tables import ColumnType, Source, Table
from regresso.tables.sources.source import each_part
from regresso.tables.zones import offsets_at

if TYPE_CHECKING:
    import polars as pl

# A forecast is made in memory, and has at most this many rows.
MOST_ROWS = 10_000_000
# The last day that a date can name: 9999-12-31.
LAST_DAY = 2_932_896


def _in_utc(days: np.ndarray, zone: str) -> np.ndarray:
    seconds = np.rint(days * SECONDS)
    return days - offsets_at(seconds - offsets_at(seconds, zone), zone) / SECONDS


def _future_times(timeline: Timeline, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The next times at which the table would have rows: as the model reads them, and in UTC."""
    grid, count, zone = timeline.grid, horizon, timeline.time.type.zone
    while True:
        times = moments = grid.times(np.arange(1, count + 1))
        if timeline.time.type.kind == "date":
            # A row on the hour must not fall just short of it by rounding.
            times = moments = np.rint(times * SECONDS * 1e3) / (SECONDS * 1e3)
        if timeline.time.type.kind == "date" and not times[-1] < LAST_DAY:
            raise RegressoError("That horizon reaches past the year 9999. Ask for a shorter one.")
        if zone and grid.step < 1:
            # Hours follow each other in UTC, so that none is invented or lost when the clocks change.
            moments = _in_utc(np.array([grid.last]), zone) + grid.step * np.arange(1, count + 1)
            times = moments + offsets_at(np.rint(moments * SECONDS), zone) / SECONDS
            times = np.rint(times * SECONDS * 1e3) / (SECONDS * 1e3)
        elif zone:
            moments = _in_utc(times, zone)
        if len(chosen := grid.is_open(times).nonzero()[0][:horizon]) == horizon:
            return times[chosen], moments[chosen]
        count *= 2


def _shown(schema: ColumnSchema, values: np.ndarray) -> Any:
    """As a column of the user's table would hold them."""
    import polars as pl

    if schema.levels:
        return pl.Series([*schema.levels, None]).gather(
            np.nan_to_num(values, nan=len(schema.levels)).astype(np.int64)
        )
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


def _read(source: Source, schemas: list[ColumnSchema]) -> dict[str, np.ndarray]:
    known = {schema.name: schema.type for schema in schemas}
    tables: list[Table] = [part.read(known, known=known) for part in each_part(source, known)]
    if not (parts := [inputs_of(schemas, table) for table in tables if table.n_rows]):
        raise source.no_rows()
    return {name: np.concatenate([part[name] for part in parts]) for name in known}


def _joined(
    timeline: Timeline, rows: dict[str, np.ndarray], wanted: list[ColumnSchema], source: Source
) -> dict[str, np.ndarray]:
    """The future `rows` with the `wanted` columns of the source, matched by the time and by the keys that it has."""
    time, count = timeline.time, len(rows[timeline.time.name])
    keys = [key for key in timeline.columns[: timeline.keys] if key.name in source.names]
    if time.name not in source.names:
        raise DataError(f"{source.label} needs the column `{time.name}`, to say which row is for which time.")
    given = _read(source, list({schema.name: schema for schema in (time, *keys, *wanted)}.values()))
    given = {name: x[~np.isnan(given[time.name])] for name, x in given.items()}
    both = {name: np.append(rows[name], given[name]) for name in (time.name, *(key.name for key in keys))}
    series = combined((both[key.name] for key in keys), len(both[time.name]))
    codes = combined([series, timeline.grid.numbers(both[time.name])], len(series))
    ours, theirs = codes[:count], codes[count:]
    matches = np.bincount(theirs, minlength=codes.max() + 1)[ours]
    # A series that the source leaves out altogether is not wanted.
    is_wanted = np.isin(series[:count], series[:count][matches > 0]) | (not matches.any())
    # An hour comes twice when the clocks go back, and then both have two rows for it.
    if (
        is_wrong := is_wanted
        & (matches != 1)
        & ((matches != np.bincount(ours)[ours]) | (matches != 2) | (timeline.keys > len(keys)))
    ).any():
        at = int(is_wrong.argmax())
        place = ", ".join(
            f"`{schema.name}` {schema.label(rows[schema.name][at])}" for schema in (*keys, time)
        )
        advice = (
            "To score rows as they are, use `predict`." if matches[at] else "Add it, or shorten the horizon."
        )
        raise DataError(
            f"{source.label} has {counted(matches[at], 'row') if matches[at] else 'no row'} for {place}. {advice}"
        )
    order = np.argsort(theirs, kind="stable")
    chosen = order[np.searchsorted(theirs[order], ours[is_wanted])]
    return {name: x[is_wanted] for name, x in rows.items()} | {
        own.name: given[own.name][chosen] for own in wanted
    }


def forecast_columns(record: ModelRecord, horizon: int, source: Source | None, level: float) -> Columns:
    """The keys, the time, `prediction`, `lower` and `upper`; series by series."""
    if not (timeline := record.timeline):
        raise RegressoError(
            "Only a model that was fitted with `time` can forecast. Fit it again with `--time COL`."
        )
    if isinstance(horizon, bool) or not isinstance(horizon, Integral) or horizon < 1:
        raise RegressoError("`horizon` is a whole number of steps, 1 or more.")
    fixed, time, horizon = timeline.values(), timeline.time, int(horizon)
    count = max(map(len, fixed.values()), default=1)
    if count * horizon > MOST_ROWS:
        raise RegressoError(f"That would make {count * horizon:,} rows, and the limit is {MOST_ROWS:,}.")
    keys, given = timeline.columns[: timeline.keys], source.names if source else ()
    others = [
        column for column in record.columns if column.name not in (time.name, *(key.name for key in keys))
    ]
    if missing := [column.name for column in others if column.name not in (*fixed, *given)]:
        raise DataError(
            f"The forecast needs the future values of {listing(missing)}"
            + (
                f", which {source.label} lacks."
                if source
                else f". Give them with `--data`, in a table with `{time.name}`."
            )
        )
    times, moments = _future_times(timeline, horizon)
    rows = {name: x.repeat(horizon) for name, x in fixed.items()} | {time.name: np.tile(times, count)}
    rows[" moment "] = np.tile(moments, count)
    if source:
        rows = _joined(timeline, rows, [column for column in others if column.name in given], source)
    if record.exposure and (rows[record.exposure] < 0).any():
        raise DataError(f"The exposure `{record.exposure}` is negative in a row of the future.")
    scoring = Scoring(record, rows, len(rows[time.name]))
    found = {key.name: _shown(key, rows[key.name]) for key in keys} | {
        time.name: _shown(time, rows[" moment "])
    }
    for name, values in zip(
        ("prediction", "lower", "upper"), (scoring.predictions, *scoring.interval(level))
    ):
        found[f"forecast {name}" if name in found else name] = values
    return found


def as_csv(frame: "pl.DataFrame") -> bytes:
    """Times have their offset if they have a zone, and fractions of a second only if there are any."""
    zoned = any(getattr(kind, "time_zone", None) for kind in frame.dtypes)
    return frame.write_csv(datetime_format="%Y-%m-%dT%H:%M:%S%.f" + "%:z" * zoned).encode()
