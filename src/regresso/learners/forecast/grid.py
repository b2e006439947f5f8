"""Finding the frequency of a table's times."""

import numpy as np
from msgspec.structs import replace

from regresso.modelfile.timeline import SECONDS, Grid, month_numbers
from regresso.terms.expression import CALENDAR

# Times are regular if this share of their gaps are within the second share of a whole number of steps, and the
# third share of them are a single step.
REGULAR_SHARE, JITTER, SINGLE_SHARE = 0.9, 0.15, 0.2
# Dates that are seldom closer than this many days are on a grid of months, whichever day of each they fall on.
LEAST_MONTHLY_GAP = 25
# Irregular times are put in bins, at most this many. A finer regular grid than the second figure is binned too.
MOST_BINS, MOST_STEPS = 2000, 2_000_000
# The widths of bins of dates, in seconds. Wider ones are months.
WIDTHS = (1, 10, 60, 600, 3600, SECONDS, 7 * SECONDS)
# Rows keep to some weekdays or times of day if the others were passed over at least this often.
CLOSED_CYCLES = 3


def _regular_step(gaps: np.ndarray) -> float | None:
    for usual in np.quantile(gaps, [0.5, 0.1], method="lower"):
        # The mean is nearer the truth where times were rounded, as months written as decimal years are.
        usual = gaps[np.abs(gaps / usual - 1) < 2 * JITTER].mean()
        steps = np.rint(gaps / usual)
        fits = (np.abs(gaps / usual - steps) < JITTER) & (steps > 0)
        if fits.mean() >= REGULAR_SHARE and np.mean(steps == 1) >= SINGLE_SHARE:
            return float(gaps[fits].sum() / steps[fits].sum())
    return None


def _of_months(days: np.ndarray) -> Grid:
    gaps = np.diff(np.unique(month_numbers(days)))
    months = int(np.gcd.reduce(gaps)) if len(gaps) else 1
    days_in = CALENDAR["day_of_month"](days) - 1 + days % 1
    ends = np.mean(CALENDAR["days_to_month_end"](days) == 0) > 0.5
    usual = 30 + days[-1] % 1 if ends else np.quantile(days_in, 0.5, method="lower")
    return Grid.monthly(float(days[-1]), months, float(usual))


def _binned(times: np.ndarray, least: float, is_date: bool) -> Grid:
    if not is_date:
        return Grid(float(times[-1]), least, binned=True)
    for width in (width / SECONDS for width in WIDTHS):
        if width >= least:
            # A week's bin starts on a Monday.
            return Grid(float((times[-1] + 3) // width * width - 3), width, binned=True)
    return Grid.monthly(float(times[-1]), max(1, round(least / 30)), 0.0, binned=True)


def _with_opening_hours(grid: Grid, days: np.ndarray) -> Grid:
    """Markets close at weekends and shops at night, so there are no rows to forecast."""
    seconds, span = np.rint(days * SECONDS), days[-1] - days[0]
    weekdays, of_day = np.unique(CALENDAR["weekday"](seconds / SECONDS)), np.unique(seconds % SECONDS)
    if grid.step <= 1 and len(weekdays) < 7 and span >= 7 * CLOSED_CYCLES - 3:
        grid = replace(grid, weekdays=tuple(map(int, weekdays)))
    on_grid = SECONDS % max(round(grid.step * SECONDS), 1) == 0 and round(grid.last * SECONDS) in seconds
    if on_grid and len(of_day) < round(1 / grid.step) and span >= CLOSED_CYCLES - 1:
        grid = replace(grid, seconds=tuple(map(int, of_day)))
    return grid


def grid_of(times: np.ndarray, is_date: bool) -> Grid:
    """Gaps are allowed. Times that keep to no grid get one of bins, about as wide as their usual gap."""
    times = np.unique(times).astype(np.float64)
    if len(times) == 1:
        return Grid(float(times[0]), 1.0)
    gaps, span = np.diff(times), float(times[-1] - times[0])
    step = _regular_step(gaps)
    # Rows every four weeks, or every thirty days, are not monthly.
    is_even = (
        len(gaps) > 2 and step is not None and not np.any(np.abs(gaps / step - np.rint(gaps / step)) > 1e-6)
    )
    is_sparse = is_date and np.quantile(gaps, 1 - REGULAR_SHARE) >= LEAST_MONTHLY_GAP
    if is_sparse and (not is_even or np.ptp(CALENDAR["day_of_month"](times)) == 0):
        return _of_months(times)
    if step is None or span / step > MOST_STEPS:
        least = max(float(np.median(gaps)), span / MOST_BINS) if step is None else span / MOST_STEPS
        return _binned(times, least, is_date)
    if not is_date:
        return Grid(float(times[-1]), float(f"{step:.12g}"))
    if step * SECONDS >= 1:
        step = (
            float(np.quantile(np.rint(gaps * SECONDS)[np.rint(gaps / step) == 1], 0.5, method="lower"))
            / SECONDS
        )
    return _with_opening_hours(Grid(float(times[-1]), step), times)
