"""Days on which a shop is closed. Their zeros say nothing of its level, so they are set aside and predicted apart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regresso.bases import Levels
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


@dataclass(frozen=True)
class Closures:
    """`rows` marks those to set aside. `terms` are far below zero at each level that predicts them.

    `ended` marks the rows of the series that have closed for good.
    """

    rows: np.ndarray
    terms: list[tuple[Term, np.ndarray]]
    ended: np.ndarray


def _candidates(panel: Panel) -> Iterator[Term]:
    inputs, time = panel.rows.inputs, column(panel.time.name)

    def term(*arguments: Expression) -> Term:
        factors = tuple(Factor((x,), Levels.of(x.evaluate(inputs))) for x in arguments)
        return Term(f"closed by {' × '.join(map(str, arguments))}", factors)

    for name, x in inputs.items():
        if name not in (*panel.fixed, panel.time.name) and len(np.unique(x)) <= MOST_VALUES:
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


def _closed_levels(cells: np.ndarray, size: int, y: np.ndarray, series: np.ndarray) -> np.ndarray:
    """For each level that means closed, the log of the share of the usual target that it still has; otherwise zero."""
    counts, is_open = np.bincount(series), y != 0
    usual, mean = (np.bincount(series, x)[series] / counts[series] for x in (is_open, y))
    seen, expected, total, usual_total = (np.bincount(cells, x, size) for x in (is_open, usual, y, mean))
    # About the log of the chance of so few open rows, were the level like the rest of its series.
    chance = np.bincount(cells, ~is_open * np.log(1 - usual + 1e-300), size) + seen * np.log(expected + 1)
    is_closed = (seen < OPEN_SHARE * expected) & (chance < BY_CHANCE - math.log(len(np.unique(cells))) / 2)
    return is_closed * np.maximum(np.log(total / (usual_total + 1e-300) + 1e-300), CLOSED)


def _runs(panel: Panel, is_zero: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the length of the run of zeros that it lies in, and whether that reaches its series' end."""
    order = np.lexsort((panel.step, panel.series))
    series, zero = panel.series[order], is_zero[order]
    runs = np.empty(len(order), dtype=np.intp)
    runs[order] = np.cumsum((np.diff(series, prepend=-1) != 0) | (np.diff(zero, prepend=True) != 0))
    lasts = runs[order][np.append(np.diff(series) != 0, True)]
    return np.bincount(runs)[runs] * is_zero, np.isin(runs, lasts) & is_zero


def _strays(panel: Panel, is_zero: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The zeros that no level explains but that are closures all the same, and the series that they end."""
    y, series, is_open = panel.rows.as_totals(panel.rows.target), panel.series, ~is_zero
    lengths, is_last = _runs(panel, is_zero)
    mean = panel.by_series(y, is_open)
    is_clear = panel.by_series(y < CLEAR_SHARE * mean[series], is_open) < 0.05
    is_clear &= (mean >= LEAST_COUNT) | (panel.by_series(y % 1 > 0, is_open) > 0)
    is_clear &= panel.by_series(is_zero, (lengths < LONG_RUN) & ~is_last) < STRAY_SHARE
    last, before = np.zeros((2, panel.shape[0]))
    np.maximum.at(last, series, lengths * is_last)
    np.maximum.at(before, series, lengths * ~is_last * (panel.step > lengths))
    return is_zero & is_clear[series], is_clear & (last >= ENDED_RUN) & (last > before)


def closures_of(panel: Panel) -> Closures | None:
    """For a target that is never negative."""
    is_zero, left, terms = panel.rows.target == 0, np.ones(panel.rows.count, dtype=bool), []
    if is_zero.all() or not is_zero.any():
        return None
    for term in _candidates(panel):
        if term.size <= MOST_COEFFICIENTS and is_zero[left].any():
            index = term.values(panel.rows.inputs).index
            assert index is not None
            cells = index[0].astype(np.intp)
            closed = _closed_levels(cells[left], term.size, panel.rows.target[left], panel.series[left])
            if closed.any():
                terms.append((term, closed))
                left &= closed[cells] == 0
    rest, ended = panel.take(left), np.zeros(panel.shape[0], dtype=bool)
    strays, is_over = _strays(rest, is_zero[left])
    ended[panel.series[left][rest.firsts]] = is_over
    left[left.nonzero()[0][strays]] = False
    return None if left.all() else Closures(~left, terms, ended[panel.series])
