"""Finding the columns that, together with the time, identify a row. Each of their combinations is a series."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from regresso.terms.expression import Inputs

# This share of the rows may repeat a series' time, as an hour does when the clocks go back.
REPEATED_SHARE = 0.01
# Keys are tried on the rows of whole times, about this many rows and at least the second figure of times.
TRIED_ROWS, LEAST_TIMES = 30_000, 6
# Series have on average at least this many rows, and rows at this share of the times from their first to their last.
LEAST_LENGTH, LEAST_FILL = 2.0, 0.15
# A model holds a path for every combination of the keys' levels, so keys are given up while there are more.
MOST_COMBINATIONS = 100_000


def combined(columns: Iterable[np.ndarray], count: int) -> np.ndarray:
    """A number for each of `count` rows, from 0 up, that is the same where all columns are."""
    found = np.zeros(count, dtype=np.int64)
    for x in columns:
        codes = np.unique(x, return_inverse=True)[1]
        found = np.unique(found * (codes.max() + 1) + codes, return_inverse=True)[1] if found.any() else codes
    return found


def is_constant_within(x: np.ndarray, series: np.ndarray) -> bool:
    one = np.empty(series.max() + 1)
    one[series] = x
    return np.array_equal(one[series], x, equal_nan=True)


def _turnover(x: np.ndarray, moments: np.ndarray) -> int:
    """How much the counts of a column's values change from one time to the next. Those of a key hardly do."""
    length = moments.max() + 2
    cells, counts = np.unique(combined([x], len(x)) * length + moments, return_counts=True)
    return int(len(x) - (np.minimum(counts[1:], counts[:-1]) * (np.diff(cells) == 1)).sum())


def _lasts(series: np.ndarray, moments: np.ndarray) -> bool:
    first, last = np.full(series.max() + 1, moments.max()), np.zeros(series.max() + 1, dtype=moments.dtype)
    np.minimum.at(first, series, moments)
    np.maximum.at(last, series, moments)
    return bool(len(series) >= max(LEAST_LENGTH * len(first), LEAST_FILL * (last - first + 1).sum()))


def _fewest(names: list[str], inputs: Inputs, series: np.ndarray) -> list[str]:
    """Few of these columns that tell all series apart. Of equals, the first is taken."""
    first, chosen = np.unique(series, return_index=True)[1], list[str]()

    def told_apart(own: list[str]) -> int:
        return int(combined((inputs[name][first] for name in own), len(first)).max()) + 1

    while told_apart(chosen) < len(first):
        chosen.append(max(names, key=lambda name: told_apart([*chosen, name])))
    return chosen


def keys_of(inputs: Inputs, times: np.ndarray, are_text: Mapping[str, bool], group: str | None) -> list[str]:
    """`are_text` lists the columns to try. If no columns identify the rows, a `group` is still a key."""
    count, moments = len(times), np.unique(times, return_inverse=True)[1]
    fallback = [group] if group in are_text and group and np.ptp(np.nan_to_num(inputs[group])) else []
    if moments.max() + 1 >= (1 - REPEATED_SHARE) * count:
        return fallback
    names = [name for name in are_text if are_text[name] or not (inputs[name][:TRIED_ROWS] % 1 > 0).any()]
    names.sort(key=lambda name: (name != group, not are_text[name]))
    tried = np.unique(
        np.linspace(0, moments.max(), max(LEAST_TIMES, TRIED_ROWS * (moments.max() + 1) // count)).round()
    )
    chosen = np.isin(moments, tried)
    few, when = {name: inputs[name][chosen] for name in names}, combined([moments[chosen]], int(chosen.sum()))

    def identify(own: list[str]) -> bool:
        return bool(
            combined([when, *(few[name] for name in own)], len(when)).max() + 1
            >= (1 - REPEATED_SHARE) * len(when)
        )

    # Columns join in the order of their likeness to a key until they identify the rows, and then leave if they can.
    keys: list[str] = []
    for name in sorted(names, key=lambda name: _turnover(few[name], when)):
        if identify(keys):
            break
        keys.append(name)
    if not identify(keys):
        return fallback
    for name in keys[::-1]:
        if identify(others := [other for other in keys if other != name]):
            keys = others
    series = combined((inputs[name] for name in keys), count)
    if not keys or not _lasts(series, moments):
        return fallback
    keys = _fewest([name for name in names if is_constant_within(inputs[name], series)], inputs, series)
    while math.prod(len(np.unique(inputs[name])) for name in keys) > MOST_COMBINATIONS:
        keys.pop()
    return [name for name in are_text if name in keys]
