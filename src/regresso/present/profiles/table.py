"""`Model.profile`: a profile as the columns of a frame."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from regresso.errors import RegressoError
from regresso.modelfile.record import ModelRecord
from regresso.present.groups import group_count, group_levels
from regresso.present.profiles.averaging import Profiler, Setting
from regresso.present.profiles.by_group import group_averages
from regresso.present.profiles.variable import CYCLIC_POINTS, POINTS, Variable
from regresso.present.rounding import as_dates

# A number is tried at fewer values, but no fewer than the second figure, to keep a profile to about so many rows.
USUAL_ROWS, LEAST_POINTS = 500_000, 6
# A profile is made in memory, and has at most this many rows.
MOST_ROWS = 5_000_000
# A long profile is averaged over fewer stand-ins, so that it takes about so many predictions, or the second a row.
MOST_PREDICTIONS, LEAST_STAND_INS = 100_000_000, 80


def _shown(variable: Variable, values: np.ndarray) -> Any:
    """As a column of the user's table would hold them."""
    if variable.schema.levels or variable.cycle in ("weekday", "month"):
        distinct, members = np.unique(values, return_inverse=True)
        labels = [variable.label(value) if value == value else None for value in distinct.tolist()]
        return np.array(labels, dtype=object)[members].tolist()
    if variable.is_date:
        return as_dates(values) if (values % 1 > 0).any() else as_dates(values).astype("datetime64[D]")
    is_whole = (variable.levels is not None or variable.marginal.step == 1) and np.abs(values).max() < 2**53
    return (
        values.astype(np.int64) + variable.schema.type.zero if is_whole and not (values % 1).any() else values
    )


def profile_columns(
    record: ModelRecord, column: str, by: str | None, level: float, whole: ModelRecord | None = None
) -> dict[str, Any]:
    """The column, any `by`, `prediction`, `lower` and `upper`; one value of `by` after another.

    The `record` may be one group's of the `whole`, and need not use every column that the other groups do.
    """
    known = {own.name for own in record.columns}
    unused = tuple(own for own in whole.columns if own.name in {column, by} - known) if whole else ()
    record = replace(record, columns=record.columns + unused) if unused else record
    if by is not None and by == column:
        raise RegressoError(f"A profile of `{column}` can be `by` any column but itself.")
    profiler = Profiler(record)
    variable, lines = (
        profiler.variable(column),
        {} if by is None else {by: profiler.variable(by).few_values()},
    )
    has_cycles = profiler.cycles.any_of(column)
    repeats = max(map(len, lines.values()), default=1) * (group_count(whole) if whole else 1)
    points = min(CYCLIC_POINTS if has_cycles else POINTS, max(USUAL_ROWS // repeats, LEAST_POINTS))
    grids = {column: group_levels(record) if variable.is_key else variable.grid(points), **lines}
    if (rows := len(grids[column]) * repeats) > MOST_ROWS:
        raise RegressoError(f"That profile would have {rows:,} rows, and the limit is {MOST_ROWS:,}.")
    if rows * profiler.count > MOST_PREDICTIONS:
        profiler = Profiler(record, max(MOST_PREDICTIONS // rows, LEAST_STAND_INS))
    setting = Setting.crossed(grids)
    found = {name: _shown(profiler.variables[name], values) for name, values in setting.values.items()}
    if variable.is_key:
        bands = group_averages(record, group_count(record), Setting(lines) if lines else None, level)
    else:
        bands = profiler.banded(setting, level)
    for name, values in zip(("prediction", "lower", "upper"), bands):
        found[f"profile {name}" if name in found else name] = values
    return found
