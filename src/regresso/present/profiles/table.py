"""`Model.profile`: a profile as the columns of a frame."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from regresso.errors import RegressoError
from regresso.modelfile.record import ModelRecord
from regresso.present.profiles.averaging import Profiler, Setting
from regresso.present.profiles.columns import CYCLIC_POINTS, POINTS, Variable
from regresso.present.rounding import as_dates

# A profile is made in memory, and has at most this many rows.
MOST_ROWS = 1_000_000


def _shown(variable: Variable, values: np.ndarray) -> Any:
    """As a column of the user's table would hold them."""
    if variable.schema.levels or variable.cycle in ("weekday", "month"):
        return [variable.label(value) if value == value else None for value in values.tolist()]
    if variable.is_date:
        return as_dates(values)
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
    profiler = Profiler(replace(record, columns=record.columns + unused) if unused else record)
    if by is not None and by == column:
        raise RegressoError(f"A profile of `{column}` can be `by` any column but itself.")
    has_cycles = any([column] == own.expression.columns() for own in profiler.cycles.found.values())
    grids = {column: profiler.variable(column).grid(CYCLIC_POINTS if has_cycles else POINTS)}
    if by is not None:
        grids[by] = profiler.variable(by).few_values()
    if (rows := int(np.prod([len(grid) for grid in grids.values()]))) > MOST_ROWS:
        raise RegressoError(f"That profile would have {rows:,} rows, and the limit is {MOST_ROWS:,}.")
    setting = Setting.crossed(grids)
    found = {name: _shown(profiler.variables[name], values) for name, values in setting.values.items()}
    for name, values in zip(("prediction", "lower", "upper"), profiler.banded(setting, level)):
        found[f"profile {name}" if name in found else name] = values
    return found
