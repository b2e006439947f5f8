"""Finding the frequency of a table's times."""

import numpy as np
from msgspec.structs import replace

from regresso.modelfile.timeline import SECONDS, Grid, month_numbers
from regresso.terms.expression import CALENDAR, YEAR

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
# The grid goes through most of so many last times.
ANCHOR_ROWS = 5
# Rows may keep to a few days of the month: up to so many, at least so many days apart. This share of the dates must
# be just where such a rule puts them, which leaves room for holidays.
MOST_MONTH_DAYS, LEAST_APART, EXACT_SHARE = 4, 6, 0.75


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


def _on_best_days(rule: Grid, dates: np.ndarray, count: int) -> tuple[np.ndarray, int]:
    """The `count` days of the month that the `rule` turns into most of these dates, and the number of those."""
    first, last = month_numbers(dates[[0, -1]])
    due = rule.in_months(np.arange(first - 1, last + 2)[:, None], np.arange(31.0))
    days, left = list[int](), dates
    for _ in range(count):
        hits = np.isin(due, left).sum(axis=0)
        days.append(30 if hits[30] == hits.max() else int(hits.argmax()))
        left = np.setdiff1d(left, due[:, days[-1]])
    return np.sort(days), len(dates) - len(left)


def _by_calendar(grid: Grid, times: np.ndarray) -> Grid:
    """Such as the 1st and the 15th, the last business day or the third Friday, if that fits more rows."""
    dates = np.floor(times)
    # One row off the grid is no evidence of a rule.
    is_on_grid = np.floor(grid.times(grid.numbers(times)) + 1e-6) == dates
    most = 1 + int(is_on_grid.sum()) * (not grid.binned)
    if most >= len(dates) or not np.diff(dates).all():
        return grid
    count = int(np.median(np.unique(month_numbers(dates), return_counts=True)[1]) + 0.5)
    if count > MOST_MONTH_DAYS or len(dates) < CLOSED_CYCLES * count:
        return grid
    months = max(round(float(np.quantile(np.diff(dates), 0.25)) * 12 / YEAR), 1)
    plain = Grid(float(times[-1]), months * YEAR / 12 / count, months)
    # Weekly rows nearly fit the first four Mondays of each month, so that rule is not offered.
    usual = (int(np.bincount(CALENDAR["weekday"](dates).astype(np.intp)).argmax()),)
    rules = [
        replace(plain, weekdays=weekdays, roll=roll)
        for weekdays in [(0, 1, 2, 3, 4), *[usual] * (count <= 2)]
        for roll in ("forward", "backward")
    ]
    for rule in [plain, *rules]:
        days, hits = _on_best_days(rule, dates, count)
        is_spread = np.diff(days, append=days[0] + 31).min() >= LEAST_APART
        if is_spread and hits > most and hits >= EXACT_SHARE * len(dates):
            first, *later = (days + np.quantile(times % 1, 0.5, method="lower")).tolist()
            grid, most = replace(rule, days_in=first, later_days=tuple(later)), hits
    return grid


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


def _usual_weekdays(days: np.ndarray) -> tuple[int, ...]:
    """Those of rows that come a few times a week, such as Monday, Wednesday and Friday. Otherwise none."""
    counts = np.bincount(CALENDAR["weekday"](days).astype(np.intp), minlength=7)
    weeks = (days[-1] - days[0] + 1) / 7
    usual = np.flatnonzero(counts > weeks / 2)
    is_pattern = (
        weeks >= CLOSED_CYCLES and 1 < len(usual) < 7 and counts[usual].sum() >= REGULAR_SHARE * len(days)
    )
    return tuple(usual.tolist()) if is_pattern and not (np.diff(days) % 1).any() else ()


def _last_on_grid(days: np.ndarray, step: float) -> float:
    """A last row may be early or late, as for a part of a week. The rows to come keep to those before it."""
    recent = days[-ANCHOR_ROWS:]
    phases = np.rint(recent * SECONDS) % max(round(step * SECONDS), 1)
    usual = recent[2 * (phases[:, None] == phases).sum(axis=1) > len(recent)]
    return float(usual[-1] + step * np.rint((days[-1] - usual[-1]) / step) if len(usual) else days[-1])


def _with_open_months(grid: Grid, days: np.ndarray) -> Grid:
    """A seasonal trade has no rows for the rest of the year."""
    months = np.unique(month_numbers(days) % 12)
    is_seasonal = grid.step < 32 and len(months) < 12 and days[-1] - days[0] > 365 * (CLOSED_CYCLES - 1)
    is_every_year = len(np.unique(month_numbers(days))) >= (CLOSED_CYCLES - 1) * len(months)
    return (
        replace(grid, open_months=tuple(months.tolist()))
        if is_seasonal and is_every_year and not grid.binned
        else grid
    )


def grid_of(times: np.ndarray, is_date: bool, series: np.ndarray | None = None) -> Grid:
    """If each of the `series` is monthly, so is the grid, whichever day of the month each uses."""
    if not is_date:
        return _even_grid(times, is_date)
    days = np.unique(times).astype(np.float64)
    grid = _by_calendar(_even_grid(days, is_date), days)
    if series is not None and series.any() and grid.step < LEAST_MONTHLY_GAP:
        order = np.lexsort((times, series))
        gaps = np.diff(times[order])[np.diff(series[order]) == 0]
        if len(gaps) and np.quantile(gaps, 1 - REGULAR_SHARE) >= LEAST_MONTHLY_GAP and np.median(gaps) > 29:
            grid = _of_months(days)
    return _with_open_months(grid, days)


def _even_grid(times: np.ndarray, is_date: bool) -> Grid:
    """Gaps are allowed. Times that keep to no grid get one of bins, about as wide as their usual gap."""
    times = np.unique(times).astype(np.float64)
    if len(times) == 1:
        return Grid(float(times[0]), 1.0)
    gaps, span = np.diff(times), float(times[-1] - times[0])
    step = _regular_step(gaps)
    if is_date and step != 1 and (weekdays := _usual_weekdays(times)):
        return Grid(float(times[-1]), 1.0, weekdays=weekdays)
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
    return _with_opening_hours(
        Grid(_last_on_grid(times, step) if step >= 1 else float(times[-1]), step), times
    )
