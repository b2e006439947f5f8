"""Durations and times of day, such as `1:23:45` or `9:30 pm`, as numbers of days."""

import numpy as np
import polars as pl

from regresso.tables.table import CLOCK, HOURS_MINUTES, MINUTES_SECONDS
from regresso.tables.typing.distinct import DistinctCells
from regresso.tables.typing.numbers import Numbers
from regresso.tables.typing.request import Request

_FEW_PAIRS = 20
# Python and pandas write whole days in front: `1 day, 2:03:04` and `-1 days +23:00:00`.
_DURATION = (
    r"^(?:(?P<days>-?[0-9]+) days?,? \+?|(?P<minus>-))?(?P<first>[0-9]+):(?P<second>[0-5][0-9])"
    r"(?::(?P<third>[0-5][0-9]))?(?P<fraction>[.,][0-9]+)? ?(?P<am_pm>[ap]m)?$"
)


def are_pairs(texts: pl.Series) -> bool:
    return texts.str.contains(r"^[0-9]+:[0-9][^:]*$").all()


def are_few_pairs(texts: pl.Series) -> bool:
    """A few cells such as 12:30 or 1:80 could as well be shifts or ratios."""
    return len(texts) <= _FEW_PAIRS and are_pairs(texts)


def _unit_of_pairs(fields: pl.DataFrame, seconds: np.ndarray, is_pair: np.ndarray) -> str:
    """Whether cells such as `25:30` are hours and minutes, or minutes and seconds. `seconds` takes them as hours."""
    pairs = fields.filter(is_pair)
    if pairs["am_pm"].count():
        return HOURS_MINUTES
    if pairs["fraction"].count():
        return MINUTES_SECONDS
    full = seconds[~is_pair & (seconds > 0)]
    if len(
        full
    ):  # Race times lose their hours when they are under one: take the reading nearer to the others.
        return (
            MINUTES_SECONDS if np.median(seconds[is_pair]) > np.sqrt(60) * np.median(full) else HOURS_MINUTES
        )
    return MINUTES_SECONDS if seconds[is_pair].max() > 86_400 else HOURS_MINUTES


def parse_durations(cells: DistinctCells, request: Request) -> Numbers | None:
    """None unless most rows are durations."""
    if 2 * cells.counts[cells.texts.str.contains(":", literal=True).to_numpy()].sum() < cells.counts.sum():
        return None
    fields = cells.texts.str.to_lowercase().str.extract_groups(_DURATION).struct.unnest()
    valid = fields["first"].is_not_null().to_numpy()
    if 2 * cells.counts[valid].sum() < cells.counts.sum():
        return None
    days, first, second, third, fraction = (
        fields[name].str.replace(",", ".").cast(pl.Float64).fill_null(0).to_numpy()
        for name in ("days", "first", "second", "third", "fraction")
    )
    am_pm = fields["am_pm"].fill_null("").to_numpy()
    first = np.where(am_pm == "", first, first % 12 + 12 * (am_pm == "pm"))
    seconds = np.where(valid, 3600 * first + 60 * second + third, np.nan)
    is_pair = valid & fields["third"].is_null().to_numpy()
    unit = request.known.unit if request.known else None
    if unit not in (None, CLOCK, HOURS_MINUTES, MINUTES_SECONDS):
        raise cells.error(request, valid, "is a duration, but the model was fitted on plain numbers here.")
    if unit == CLOCK and (is_pair & (am_pm == ""))[valid].all():
        raise cells.error(
            request, is_pair, "may be hours and minutes, or minutes and seconds. Write it as h:mm:ss."
        )
    if is_pair.any() and unit in (None, CLOCK):
        unit = _unit_of_pairs(fields, seconds, is_pair)
    seconds = np.where(is_pair & (unit == MINUTES_SECONDS), seconds / 60, seconds) + fraction
    seconds = 86_400 * days + np.where(fields["minus"].is_null().to_numpy(), seconds, -seconds)
    return Numbers(seconds / 86_400, None, unit or CLOCK, False, None)
