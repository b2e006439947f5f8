"""Combinations of two columns that no training row has, although each value is common by itself.

A sum of terms predicts them without hesitation, but nothing shows that the two effects still add there.
"""

from functools import partial
from itertools import combinations

import numpy as np

from regresso.bases import Levels, Spline
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.learners.auto.variables import Variable, strengths
from regresso.learners.terms.smooth import SmoothFit
from regresso.predictors.additive import Effect
from regresso.terms.term import Factor, Term

# All pairs of this many leading variables are looked at, on this many rows at first.
LEADING, SAMPLE_ROWS = 6, 25_000
# A number is cut into this many bins. A column with more levels than the second figure has too few rows in each.
BINS, MOST_LEVELS = 12, 50
# An empty stretch is a hole if unrelated columns would have put this many rows in it.
LEAST_EXPECTED = 10
# In a hole, each of the two effects may be off by this share of its deviation.
DOUBT = 0.5


def _binned(variable: Variable, training: Training) -> Factor:
    spread = variable.distribution(training)
    has_levels = variable.kind == "levels" or len(spread.values) < BINS // 2
    basis = Levels(spread.values) if has_levels else Spline(spread.knots(BINS + 1), 0)
    return Factor((variable.expression,), basis)


def _counts(pairs: list[tuple[Factor, Factor]], rows: Rows) -> list[np.ndarray]:
    values = {factor: factor.values(rows.inputs) for factor in {factor for pair in pairs for factor in pair}}
    return [
        values[a].times(values[b], b.basis.size).column_sums(np.ones(rows.count), a.basis.size * b.basis.size)
        for a, b in pairs
    ]


def _holes(pair: tuple[Factor, Factor], counts: np.ndarray) -> np.ndarray:
    """The cells that are empty along with their neighbours, since a row beside known ones is no stranger."""
    cells = counts.reshape(pair[0].basis.size, -1)
    near_a, near_b = (
        np.abs(np.subtract.outer(*[np.arange(factor.basis.size)] * 2)) <= (factor.basis.shape != "levels")
        for factor in pair
    )
    expected = np.outer(near_a @ cells.sum(axis=1), near_b @ cells.sum(axis=0)) / max(cells.sum(), 1)
    return ((near_a @ cells @ near_b == 0) & (expected >= LEAST_EXPECTED)).ravel()


def holes_of(fit: SmoothFit, variables: list[Variable]) -> tuple[Effect, ...]:
    """For each pair that has holes, a step function whose value is the variance that they add."""
    training, variances = fit.problem.training, strengths(fit, variables)
    usable = [
        v for v in variances
        if variances[v] and v.kind != "trend" and len(v.distribution(training).values) > 1
        and (v.kind != "levels" or v.distinct(training) <= MOST_LEVELS)
    ]  # fmt: skip
    bins = {v: _binned(v, training) for v in usable[:LEADING]}
    doubts = {
        (bins[a], bins[b]): fit.row_noise + DOUBT**2 * (variances[a] + variances[b])
        for a, b in combinations(bins, 2)
        if not set(a.expression.columns()) & set(b.expression.columns())
    }
    pairs, sample = list(doubts), training.rows(SAMPLE_ROWS)
    counts = _counts(pairs, sample)
    if sample.count < training.count:
        pairs = [pair for pair, own in zip(pairs, counts) if _holes(pair, own).any()]
        counts = (
            training.reduce(partial(_counts, pairs), lambda a, b: list(map(np.add, a, b))) if pairs else []
        )
    return tuple(
        Effect(Term(f"{pair[0].arguments[0]} and {pair[1].arguments[0]}", pair), doubts[pair] * holes)
        for pair, own in zip(pairs, counts)
        if (holes := _holes(pair, own)).any()
    )
