"""Time zones. A zone is an IANA name or a fixed offset such as `+09:00`; the empty name is UTC.

Moments are in seconds since 1970 in UTC, and offsets in seconds ahead of it.
"""

import re
from bisect import bisect_left
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from itertools import pairwise
from statistics import mode
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from regresso.errors import DataError

_WEEK = 7 * 86_400
# Clocks are followed from 1900 to 2100, and keep their first and last offsets beyond. No zone changes twice a week.
_WEEKS = range(-2_208_988_800, 4_102_444_800, _WEEK)
# Zones that fit the same rows are compared at these moments, from 1970 to 2037.
_COMPARED = range(0, 2**31, 8 * _WEEK)
# So many of a column's changes of offset pick its zone, which is then checked on all its rows.
_MOST_PROBES = 100
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone(timedelta()))


def _clock(zone: str) -> tzinfo:
    try:
        fixed = re.fullmatch(r"[-+][0-9]{2}:[0-9]{2}", zone)
        return (fixed and datetime.strptime(zone, "%z").tzinfo) or ZoneInfo(zone)
    except (LookupError, ValueError, OSError) as error:
        raise DataError(f"The time zone `{zone}` is not known here. Try: pip install -U tzdata") from error


def _offset(clock: tzinfo, moment: float) -> int:
    ahead = (_EPOCH + timedelta(seconds=moment)).astimezone(clock).utcoffset()
    return int(ahead.total_seconds()) if ahead else 0


def fixed_zone(offset: float) -> str:
    hours, minutes = divmod(round(abs(offset) / 60), 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"


@cache
def clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The moments at which the zone's clocks change, and the offsets before the first and from each of them."""
    clock = _clock(zone or "+00:00")
    weekly = [_offset(clock, week) for week in _WEEKS]
    moments, offsets = [], weekly[:1]
    for week, (before, after) in zip(_WEEKS, pairwise(weekly)):
        if before != after:
            seconds = range(week, week + _WEEK + 1)
            moments.append(week + bisect_left(seconds, True, key=lambda at: _offset(clock, at) == after))
            offsets.append(after)
    return np.array(moments, np.float64), np.array(offsets, np.float64)


def offsets_at(moments: np.ndarray, zone: str) -> np.ndarray:
    changes, offsets = clock_changes(zone)
    return offsets[np.searchsorted(changes, moments, "right")]


def zone_with(moments: np.ndarray, offsets: np.ndarray) -> str | None:
    """A zone that has these offsets at these moments, or None if they are those of several places."""
    if (offsets == offsets[0]).all():
        return fixed_zone(offsets[0]) if offsets[0] else ""
    order = np.argsort(moments)
    changes = np.flatnonzero(np.diff(offsets[order]))[-_MOST_PROBES:]
    probes = order[[0, *changes, *changes + 1, -1]]
    probed = list(zip(moments[probes].clip(_WEEKS[0], _WEEKS[-1]).tolist(), offsets[probes].tolist()))
    fitting = [
        zone
        for zone in sorted(available_timezones() - {"localtime"})
        if all(_offset(ZoneInfo(zone), moment) == offset for moment, offset in probed)
    ]
    # Many zones fit a few years. The history that most of them share is the likeliest to hold in other years.
    histories = {zone: tuple(_offset(ZoneInfo(zone), moment) for moment in _COMPARED) for zone in fitting}
    usual = mode(histories.values()) if fitting else None
    fitting.sort(key=lambda zone: histories[zone] != usual)
    return next((zone for zone in fitting if (offsets_at(moments, zone) == offsets).all()), None)
