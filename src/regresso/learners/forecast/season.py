"""The cycle that each series has for its own: the year of monthly rows, the week of daily ones, and so on."""

from dataclasses import dataclass

import numpy as np

from regresso.bases import Levels, Spline
from regresso.linear.states.phases import Phases
from regresso.modelfile.timeline import SECONDS, Grid
from regresso.terms.expression import YEAR, Expression, column, joined
from regresso.terms.term import Factor

# A season needs this many cycles to be told from the level.
LEAST_CYCLES = 1.5
# A day is cut into no more phases than this. Finer rows are left to the shared curve over the hours.
MOST_PHASES = 400
# Where times are plain numbers, the period is sought in the last so many values of a few series.
SOUGHT_VALUES, SOUGHT_SERIES = 2000, 20
# Such a period must repeat this often. Any but the familiar ones must also gain this much log likelihood.
SOUGHT_CYCLES, FAMILIAR, UNFAMILIAR_COST = 2.5, (4, 7, 12, 24, 52), 6.0


@dataclass(frozen=True)
class Season:
    """The `factor` has a column for each phase, and a cycle is `length` steps of the grid."""

    name: str
    factor: Factor
    length: float

    def phases(self, times: np.ndarray) -> Phases:
        """For the consecutive times of a grid."""
        index = self.factor.values({self.factor.arguments[0].columns()[0]: times}).index
        assert index is not None
        phase = index[0].astype(np.intp)
        return Phases(phase, np.cumsum(np.diff(phase, prepend=0) < 0), self.factor.basis.size)


def _number(value: float) -> Expression:
    return Expression("number", value=float(value))


def _of_levels(operation: str, time: str, grid: Grid, length: int) -> Season:
    argument = Expression(operation, (column(time),))
    values = np.unique(argument.evaluate({time: grid.times(np.arange(length))}))
    return Season(str(argument), Factor((argument,), Levels(values)), length)


def _of_bins(name: str, argument: Expression, start: float, period: float, length: float) -> Season:
    knots = np.linspace(start, start + period, round(length) + 1)
    return Season(name, Factor((argument,), Spline(knots, 0, cyclic=True)), length)


def _about(operation: str, time: str, centres: np.ndarray, period: float) -> Season:
    """A phase for each of these uneven `centres`, which reaches halfway to the next."""
    argument, centres = Expression(operation, (column(time),)), np.sort(centres)
    around = np.concatenate([centres[-1:] - period, centres, centres[:1] + period])
    basis = Spline((around[1:] + around[:-1]) / 2, 0, cyclic=True)
    return Season(str(argument), Factor((argument,), basis), len(centres))


def part_of_month(time: str, grid: Grid) -> Expression:
    """It tells apart the rows that come several times a month, whichever days the weekends have moved them to."""
    day, days = Expression("day_of_month", (column(time),)), 1 + grid.days // 1
    edges = (days + np.append(days[1:], days[0] + 31)) / 2 % 31
    # The last edge parts one month's rows from the next's, which matters only if some roll over it.
    is_crossed = grid.roll is not None
    passed = [Expression(">", (day, _number(edge))) for edge in (edges if is_crossed else edges[:-1])]
    found = joined("+", passed)
    return Expression("%", (found, _number(len(days)))) if is_crossed else found


def _of_months(time: str, grid: Grid, steps: int) -> Season | None:
    """Rows that come several times a month have the month for their season, until they have shown the year."""
    length = 12 * len(grid.days) // grid.months
    if grid.months not in (1, 2, 3, 4, 6):
        return None
    if grid.is_by_month:
        return _of_levels("month", time, grid, length)
    if grid.later_days and steps < LEAST_CYCLES * length:
        return _about("day_of_month", time, 1 + grid.days // 1, 31)
    return _about("day_of_year", time, grid.times(-np.arange(length)) % YEAR, YEAR)


def _of_dates(time: str, grid: Grid) -> Season | None:
    if grid.step == 1:
        return _of_levels("weekday", time, grid, 7)
    if grid.step in (7, 14):
        argument = Expression("day_of_year", (column(time),))
        return _of_bins(str(argument), argument, 0.0, YEAR, YEAR / grid.step)
    seconds = round(grid.step * SECONDS)
    if seconds and SECONDS % seconds == 0 and 2 <= SECONDS // seconds <= MOST_PHASES:
        argument, hours = Expression("hour", (column(time),)), 24 * grid.step
        start = (24 * grid.last + 1e-4) % hours - 2e-4 - (0 if grid.binned else hours / 2)
        return _of_bins(str(argument), argument, round(start, 3), 24.0, SECONDS // seconds)
    return None


def period_of(values: np.ndarray) -> int:
    """The period whose phases best explain these series, by Schwarz's criterion, or 1. Gaps are NaN."""
    values = values[np.argsort(np.isnan(values).sum(axis=1), kind="stable")[:SOUGHT_SERIES], -SOUGHT_VALUES:]
    longest = min(MOST_PHASES, int(values.shape[1] / SOUGHT_CYCLES))
    periods = np.arange(3, longest + 1)
    gains = np.where(np.isin(periods, FAMILIAR), 0.0, -UNFAMILIAR_COST)
    for z in values if len(periods) else ():
        t = (z == z).nonzero()[0]
        if len(t) < 8 or not np.ptp(z[t]):
            continue
        left = (z - z[t].mean()) / z[t].std()
        left -= np.polyval(np.polyfit(t, left[t], 1), np.arange(len(z)))
        # Taking out what each value owes to the one before keeps a wandering level from looking like a long cycle.
        left = left[1:] - np.nansum(left[1:] * left[:-1]) / (np.nansum(left**2) + 1e-20) * left[:-1]
        t = (left == left).nonzero()[0]
        if len(t) < 8:
            continue
        left = np.clip(left[t], *np.quantile(left[t], [0.01, 0.99]))
        left -= left.mean()
        for at, period in enumerate(periods):
            counts = np.bincount(t % period)
            explained = (np.bincount(t % period, left) ** 2 / np.maximum(counts, 1)).sum() / (
                left @ left + 1e-20
            )
            spent = np.count_nonzero(counts) - 1
            gain = -(len(t) - spent) * np.log(1.0001 - explained) - spent * np.log(np.e + len(t) / period)
            gains[at] += gain / 2
    return int(periods[gains.argmax()]) if len(periods) and gains.max() > 0 else 1


def season_of(time: str, is_date: bool, grid: Grid, values: np.ndarray) -> Season | None:
    """`values` has the target by series and step, in which plain numbers for times may show a period."""
    if grid.binned and grid.step != 1 and not grid.months:
        return None
    if is_date:
        found = _of_months(time, grid, values.shape[1]) if grid.months else _of_dates(time, grid)
    else:
        # Times such as 1990.25 are years.
        per_unit = 1 / grid.step
        is_yearly = round(per_unit) in (4, 12) and abs(per_unit / round(per_unit) - 1) < 0.01
        period = round(per_unit) if is_yearly else 1 if grid.binned else period_of(values)
        start, width = grid.last - grid.step / 2, 1.0 if is_yearly else period * grid.step
        found = _of_bins(f"season({time})", column(time), start, width, period) if period > 1 else None
    return found if found and values.shape[1] >= LEAST_CYCLES * found.length else None


def trading_days(time: str) -> tuple[tuple[Factor, Factor], np.ndarray]:
    """The weekday on which a month starts and its length; and for each pair of them, the regressors.

    Those count each weekday that the month has five times, and February's leap day.
    """
    date = column(time)
    day, left = (Expression(operation, (date,)) for operation in ("day_of_month", "days_to_month_end"))
    first = Expression("-", (Expression("+", (date, _number(1))), day))
    factors = (
        Factor((Expression("weekday", (first,)),), Levels(np.arange(7.0))),
        Factor((Expression("+", (day, left)),), Levels(np.arange(28.0, 32))),
    )
    start, extra = np.divmod(np.arange(28), 4)
    fifths = (np.arange(7) - start[:, None]) % 7 < extra[:, None]
    leap = np.array([-0.5, 1.5, 0.0, 0.0])[extra]
    return factors, np.column_stack([fifths - extra[:, None] / 7, leap])
