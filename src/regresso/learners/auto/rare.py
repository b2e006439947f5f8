"""Rare levels that have a slope of their own, which a search of many rows is too coarse to notice."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.auto.plan import MOST_DENSE_LEVELS, Group
from regresso.learners.auto.variables import Variable, strengths
from regresso.learners.terms.smooth import SmoothFit

# A level is rare under this share of the rows. It needs the second figure of them to show a slope.
RARE_SHARE, LEAST_ROWS = 0.01, 10
# Slopes are tried along this many leading variables, and this many pairs may be added.
LEADING, MOST_PAIRS = 8, 3
# The slopes of all rare levels together raise a false alarm in about one of so many tables.
FALSE_ALARM_TABLES = 1000


def _sums(
    rare: dict[Variable, np.ndarray],
    lines: dict[Variable, float],
    residuals_on: Callable[[Rows], tuple[np.ndarray, np.ndarray]],
    rows: Rows,
) -> np.ndarray:
    """By rare level and line: the count, and the weighted sums of 1, x, r, x x, x r and r r for the residuals r."""
    found = []
    for variable, levels in rare.items():
        own = rows.take(np.isin(variable.expression.evaluate(rows.inputs), levels))
        found.append(sums := np.zeros((7, len(lines), len(levels))))
        if not own.count:
            continue
        places, (r, weights) = (
            np.searchsorted(levels, variable.expression.evaluate(own.inputs)),
            residuals_on(own),
        )
        for at, (line, centre) in enumerate(lines.items()):
            x = line.expression.evaluate(own.inputs) - centre
            present, x = ~np.isnan(x), np.nan_to_num(x)
            w = present * weights
            for row, values in enumerate([present, w, w * x, w * r, w * x * x, w * x * r, w * r * r]):
                sums[row, at] = np.bincount(places, values, len(levels))
    return np.concatenate(found, axis=2)


def _rare_levels(variable: Variable, fit: SmoothFit) -> np.ndarray:
    spread = variable.distribution(fit.problem.training)
    has_levels = spread.count <= (MOST_DENSE_LEVELS if variable.kind == "levels" else 2)
    return spread.values[spread.shares < RARE_SHARE] if has_levels else np.empty(0)


def pairs_for_rare_levels(fit: SmoothFit, variables: list[Variable]) -> list[Group]:
    """Pairs of a variable with levels and a number, along which one of its rare levels leaves more than the noise."""
    training = fit.problem.training
    if training.count * RARE_SHARE < LEAST_ROWS:
        return []
    rare = {v: levels for v in variables if len(levels := _rare_levels(v, fit))}
    numbers = [v for v in strengths(fit, variables) if v.can_bend(training)]
    lines = {v: v.distribution(training).mean for v in numbers[:LEADING]}
    if not (rare and lines):
        return []
    sums = training.reduce(partial(_sums, rare, lines, fit.residuals_on(fit.problem.response)))
    count, weight, x, r, xx, xr, rr = sums
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = xx - x * x / weight
        explained = np.square(xr - x * r / weight) / spread
        left = np.maximum(rr - r * r / weight - explained, (count - 2) * fit.row_noise)
        # The log likelihood ratio, at the level's own noise. One wild row cannot raise it far.
        gains = (count - 2) / 2 * np.log1p(explained / left)
        is_sound = (count >= LEAST_ROWS) & (spread > 1e-9 * xx) & (explained > left)
    gains = np.where(is_sound, gains, 0.0) - math.log(FALSE_ALARM_TABLES * gains.size)
    owners = [v for v, levels in rare.items() for _ in levels]
    order = zip(*np.unravel_index(np.argsort(-gains, axis=None)[: int((gains > 0).sum())], gains.shape))
    pairs: dict[Group, None] = dict.fromkeys((owners[level], numbers[line]) for line, level in order)
    return [pair for pair in pairs if pair[0].pairs_with(pair[1])][:MOST_PAIRS]
