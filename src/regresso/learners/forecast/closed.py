"""Days on which a shop is closed. Their zeros say nothing of its level, so they are set aside and predicted apart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from regresso.bases import Levels
from regresso.learners.forecast.columns import restates_calendar
from regresso.learners.forecast.panel import Panel
from regresso.terms.expression import Expression, column
from regresso.terms.term import Factor, Term

# On a log scale, this takes any prediction to nothing.
CLOSED = -30.0
# A level means closed if it is open under this share as often as is usual, and the log of the chance of that is
# under the second figure.
OPEN_SHARE, BY_CHANCE = 0.1, -6.0
# Columns with up to this many values are tried, and terms with up to the second figure of coefficients.
MOST_VALUES, MOST_COEFFICIENTS = 40, 1_000_000
# Other zeros are closures too if they are under this share of a series, or lie in runs of the second length or more,
# and its other values keep clear of them: a twentieth are under the third share of their mean.
STRAY_SHARE, LONG_RUN, CLEAR_SHARE = 0.1, 7, 0.25
# Counts with a smaller mean than this are zero by chance.
LEAST_COUNT = 15
# A series has ended if its last so many values are zero, and it was never closed for as long before.
ENDED_RUN = 3
# They must also span so many days, or else this share of all steps; the third figure if times are plain numbers.
ENDED_DAYS, ENDED_SHARE, ENDED_SHARE_OF_NUMBERS = 28, 0.25, 0.05
# A level that was closed has opened, or the reverse, once that has been so on this many occasions running.
NEW_HABIT = 3


@dataclass(frozen=True)
class Closures:
    """`rows` marks those to set aside. `terms` are far below zero at each level that predicts them.

    `ended` marks the rows of the series that have closed for good, and `paused` of those that only end in zeros.
    """

    rows: np.ndarray
    terms: list[tuple[Term, np.ndarray]]
    ended: np.ndarray
    paused: np.ndarray


def _term(panel: Panel, *arguments: Expression) -> Term:
    factors = tuple(Factor((x,), Levels.of(x.evaluate(panel.rows.inputs))) for x in arguments)
    return Term(f"closed by {' × '.join(map(str, arguments))}", factors)


def _levels_of(term: Term, panel: Panel) -> np.ndarray:
    index = term.values(panel.rows.inputs).index
    assert index is not None
    return index[0].astype(np.intp)


def _candidates(panel: Panel) -> Iterator[Term]:
    inputs, time, term = panel.rows.inputs, column(panel.time.name), partial(_term, panel)
    for name, x in inputs.items():
        is_varying = name not in (*panel.fixed, panel.time.name)
        if is_varying and len(np.unique(x)) <= MOST_VALUES and not restates_calendar(x, panel):
            yield term(column(name))
    if panel.time.type.kind != "date":
        if season := panel.season:
            keys = term(*map(column, panel.keys)).factors if panel.keys else ()
            yield Term(f"closed by {season.name}", (*keys, season.factor))
        return
    weekday, hour, month, day = (
        Expression(own, (time,)) for own in ("weekday", "hour", "month", "day_of_month")
    )
    cycles = [(month,)] if panel.grid.months else [(weekday,), (month, day)] if panel.grid.step <= 1 else []
    if panel.grid.step < 1 and not panel.grid.binned:
        cycles += [(hour,), (weekday, hour)]
    yield from (term(*cycle) for cycle in cycles)
    yield from (term(*map(column, panel.keys), *cycle) for cycle in cycles if panel.keys and day not in cycle)


def _cells(panel: Panel) -> Iterator[tuple[Term, np.ndarray]]:
    """Each term that might predict closures, with each row's level of it."""
    for term in _candidates(panel):
        if term.size <= MOST_COEFFICIENTS:
            yield term, _levels_of(term, panel)


def _is_beyond_chance(chance: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return chance < BY_CHANCE - math.log(np.count_nonzero(np.bincount(cells))) / 2


@dataclass(frozen=True)
class _Habits:
    """Changes of opening days. By series, `opens` and `counts` are running totals of the open rows and of all."""

    panel: Panel
    opens: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, panel: Panel) -> "_Habits":
        y = panel.rows.target
        return cls(panel, *(panel.sums(x).cumsum(axis=1) for x in (y != 0, np.ones(len(y)))))

    def _since(self, cells: np.ndarray, size: int, marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By level, the last step with a `marked` row, and whether there was one and enough occasions came after."""
        step, length, last = self.panel.step, self.panel.shape[1] + 1, np.full(size, -1)
        np.maximum.at(last, cells[marked], step[marked])
        later = np.unique((cells * length + step)[(step > last[cells]) & (last[cells] >= 0)])
        # The hours of one Sunday are one occasion.
        occasions = later[np.diff(later, prepend=-2) > 1] // length
        return last, np.bincount(occasions, minlength=size) >= NEW_HABIT

    def opened(self, cells: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Of the levels that used to be closed and no longer are: the rows from before, and those since."""
        panel, is_open = self.panel, self.panel.rows.target != 0
        last, is_habit = self._since(cells, size, ~is_open)
        is_before, then = panel.step <= last[cells], (panel.series, last[cells])
        usual = is_before * self.opens[then] / (self.counts[then] + 1)
        seen, expected = (np.bincount(cells, x, size) for x in (is_before & is_open, usual))
        chance = np.bincount(cells, ~is_open * np.log1p(-usual), size) + seen * np.log(expected + 1)
        has_opened = (is_habit & (seen < OPEN_SHARE * expected) & _is_beyond_chance(chance, cells))[cells]
        return has_opened & is_before, has_opened & ~is_before

    def shut(self, cells: np.ndarray, size: int, left: np.ndarray) -> np.ndarray:
        """Marks the levels that used to be open, and of late were not while the rest of their series was."""
        panel, is_open = self.panel, self.panel.rows.target != 0
        last, is_habit = self._since(cells, size, is_open)
        is_since, then = panel.step > last[cells], (panel.series, last[cells])
        opens, counts = (x[panel.series, -1] - x[then] for x in (self.opens, self.counts))
        own = np.bincount(cells, is_open, size) / (np.bincount(cells, ~is_since, size) + 1)
        usual = (is_since & left) * np.minimum(opens / np.maximum(counts, 1), own[cells])
        return is_habit & _is_beyond_chance(np.bincount(cells, np.log1p(-usual), size), cells)


def _closed_levels(cells: np.ndarray, size: int, y: np.ndarray, series: np.ndarray) -> np.ndarray:
    """For each level that means closed, the log of the share of the usual target that it still has; otherwise zero."""
    counts, is_open = np.bincount(series), y != 0
    usual, mean = (np.bincount(series, x)[series] / counts[series] for x in (is_open, y))
    seen, expected, total, usual_total = (np.bincount(cells, x, size) for x in (is_open, usual, y, mean))
    # About the log of the chance of so few open rows, were the level like the rest of its series.
    chance = np.bincount(cells, ~is_open * np.log(1 - usual + 1e-300), size) + seen * np.log(expected + 1)
    is_closed = (seen < OPEN_SHARE * expected) & _is_beyond_chance(chance, cells)
    return is_closed * np.maximum(np.log(total / (usual_total + 1e-300) + 1e-300), CLOSED)


def _runs(panel: Panel, is_zero: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the length of the run of zeros that it lies in, and whether that reaches its series' end."""
    order = np.lexsort((panel.step, panel.series))
    series, zero = panel.series[order], is_zero[order]
    runs = np.empty(len(order), dtype=np.intp)
    runs[order] = np.cumsum((np.diff(series, prepend=-1) != 0) | (np.diff(zero, prepend=True) != 0))
    lasts = runs[order][np.append(np.diff(series) != 0, True)]
    return np.bincount(runs)[runs] * is_zero, np.isin(runs, lasts) & is_zero


def _steps_to_end(panel: Panel) -> float:
    """A few days without stock, or a week off at Christmas, are no end."""
    if panel.time.type.kind != "date":
        return min(ENDED_DAYS, ENDED_SHARE_OF_NUMBERS * panel.shape[1])
    return min(ENDED_DAYS / panel.grid.step, ENDED_SHARE * panel.shape[1])


def _strays(panel: Panel, is_zero: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The zeros that no level explains but that are closures all the same; the series that they end, and pause."""
    y, series, is_open = panel.rows.as_totals(panel.rows.target), panel.series, ~is_zero
    lengths, is_last = _runs(panel, is_zero)
    mean = panel.by_series(y, is_open)
    is_clear = panel.by_series(y < CLEAR_SHARE * mean[series], is_open) < 0.05
    is_clear &= (mean >= LEAST_COUNT) | (panel.by_series(y % 1 > 0, is_open) > 0)
    is_first = is_zero & (np.cumsum(panel.sums(is_open), axis=1)[series, panel.step] == 0)
    # A long run between sales counts as one zero. Where most sales stand alone, they are rare and nothing is closed.
    counted = np.where(lengths < LONG_RUN, ~is_last, ~(is_first | is_last) / np.maximum(lengths, 1))
    is_clear &= panel.by_series(is_zero, counted) < STRAY_SHARE
    first, last, before, last_open = np.zeros((4, panel.shape[0]))
    np.maximum.at(last_open, series, panel.step * is_open)
    np.maximum.at(first, series, lengths * is_first)
    np.maximum.at(last, series, lengths * is_last)
    np.maximum.at(before, series, lengths * ~is_last * ~is_first)
    sales, rows = np.bincount(series, is_open), np.bincount(series)
    is_clear &= (sales >= ENDED_RUN) | (last == 0)
    is_long = (last >= ENDED_RUN) & (panel.shape[1] - 1 - last_open >= _steps_to_end(panel))
    ended = is_clear & is_long & (last > before)
    # Rare sales show their launch too, if chance would not have put them all after so long a wait.
    chance = sales * np.log1p(-first / (rows + 1))
    is_launched = (first >= np.maximum(2 * before, LONG_RUN)) & (chance < BY_CHANCE)
    strays = is_zero & is_clear[series] | is_first & is_launched[series]
    return strays, ended, is_clear & (last > 0) & ~ended


def _of_amounts(panel: Panel) -> Closures | None:
    """For a target that is never negative."""
    y, terms = panel.rows.target, []
    is_zero, left, is_back = y == 0, np.ones(len(y), dtype=bool), np.zeros(len(y), dtype=bool)
    if is_zero.all():
        return None
    habits = _Habits.of(panel)
    for term, cells in _cells(panel):
        before, since = habits.opened(cells, term.size)
        left &= ~(before & is_zero)
        is_back |= since
    for term, cells in _cells(panel):
        if not is_zero[left].any():
            break
        closed = _closed_levels(cells[left], term.size, y[left], panel.series[left])
        # One shop that now opens on Sundays leaves each of the others to be closed by its own term.
        closed[cells[is_back]] = 0.0
        closed[habits.shut(cells, term.size, left)] = CLOSED
        if closed.any():
            terms.append((term, closed))
            left &= closed[cells] == 0
    rest, ends = panel.take(left), np.zeros((2, panel.shape[0]), dtype=bool)
    strays, *found = _strays(rest, is_zero[left])
    ends[:, panel.series[left][rest.firsts]] = found
    left[left.nonzero()[0][strays]] = False
    # Products that have never sold must not make a table of steady ones look intermittent.
    is_unsold = (np.bincount(panel.series, y) == 0)[panel.series]
    if is_unsold.any() and not (is_zero & left & ~is_unsold).any():
        term = _term(panel, *map(column, panel.keys))
        terms.append((term, CLOSED * np.isin(np.arange(term.size), _levels_of(term, panel)[is_unsold])))
        ends[:, panel.series[is_unsold]] = [[True], [False]]
        left &= ~is_unsold
    return None if left.all() else Closures(~left, terms, *ends[:, panel.series])


def closures_of(panel: Panel) -> Closures | None:
    """Where there are any, a few negative values such as refunds are set aside with them."""
    y = panel.rows.target
    is_amount = y >= 0
    if y.all() or panel.by_series(~is_amount, np.ones(len(y))).max() >= STRAY_SHARE:
        return None
    if is_amount.all():
        return _of_amounts(panel)
    if not (found := _of_amounts(panel.take(is_amount))):
        return None
    rows, (ended, paused) = ~is_amount, np.zeros((2, len(y)), dtype=bool)
    rows[is_amount], ended[is_amount], paused[is_amount] = found.rows, found.ended, found.paused
    return Closures(rows, found.terms, ended, paused)
