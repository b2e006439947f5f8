"""Numbers as people read them: the roundest one within a window, days as dates, and when a logarithm helps."""

import math
from collections.abc import Sequence

import numpy as np

SECONDS_PER_DAY = 86_400
# Powers of ten are kept within this, so that none overflows.
MOST_EXPONENT = 300
# An axis is logarithmic if its values span this factor, and half of them lie in this share of their range.
LOG_SPAN, LOG_CROWDING = 30, 0.15


def round_step(least: float, choices: Sequence[float] = (1, 2, 2.5, 4, 5, 10)) -> float:
    """The smallest round number that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next((choice * power for choice in choices if choice * power >= least), 10 * power)


def roundest(low: np.ndarray, near: np.ndarray, high: np.ndarray, is_date: np.ndarray | bool) -> np.ndarray:
    """From `low` to `high`, the value with the fewest digits that is closest to `near`; or else `near` itself.

    Dates are in days, and the roundest of them starts a year, then a month, a day, an hour, a minute or a second.
    """
    with np.errstate(all="ignore"):
        best = near = np.asarray(near, dtype=np.float64)
        exponent = np.clip(np.floor(np.log10(high - low)), -MOST_EXPONENT, MOST_EXPONENT)
        # Dividing by a power of ten gives the double nearest to the decimal, which multiplying by a tenth does not.
        times, over = 10.0 ** np.maximum(exponent, 0), 10.0 ** np.maximum(-exponent, 0)
        for multiple in (1, 5, 10):
            below = np.floor(near * over / (times * multiple)) * multiple
            best = _better(best, below * times / over, (below + multiple) * times / over, low, near, high)
    if np.any(is_date):
        dates = np.nan_to_num(np.where(is_date, near, 0.0))
        moments = np.rint(dates * SECONDS_PER_DAY).astype(np.int64).astype("datetime64[s]")
        for unit in "smhDMY":
            start = moments.astype(f"datetime64[{unit}]")
            below, above = (
                (start + k).astype("datetime64[s]").astype(np.int64) / SECONDS_PER_DAY for k in (0, 1)
            )
            dates = below if unit == "s" else _better(dates, below, above, low, near, high)
        best = np.where(is_date, dates, best)
    return best + 0.0


def _better(
    best: np.ndarray,
    below: np.ndarray,
    above: np.ndarray,
    low: np.ndarray,
    near: np.ndarray,
    high: np.ndarray,
) -> np.ndarray:
    """The nearer of `below` and `above` that is in the window, or else `best`."""
    fits_below, fits_above = ((low <= value) & (value <= high) for value in (below, above))
    takes_below = fits_below & (~fits_above | (near - below <= above - near))
    return np.where(takes_below, below, np.where(fits_above, above, best))


def as_dates(days: np.ndarray) -> np.ndarray:
    return np.rint(np.asarray(days) * 1000 * SECONDS_PER_DAY).astype("datetime64[ms]")


def is_crowded_near_zero(least: float, median: float, most: float) -> bool:
    """Whether values are positive, and read better on a logarithmic axis."""
    return bool(least > 0 and median < LOG_CROWDING * most and most > LOG_SPAN * least)
