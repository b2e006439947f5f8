"""Intervals from a family's own quantiles, for counts, successes and amounts that are often zero.

Their dispersion is the most likely one for the held-out rows, and they are used only if they then cover as they say.
"""

import numpy as np
from scipy.special import betaln

from regresso.assess.scores import HeldOut
from regresso.data.rows import Rows
from regresso.learners.terms.family.likelihood import WHOLE_SLACK, are_whole
from regresso.objectives.families import Binomial, Tweedie
from regresso.objectives.family import MARGIN, Family
from regresso.predictors.intervals import FamilyIntervals, variance_of

# One or two parameters need no more rows than this.
MOST_ROWS = 5000
# At this level, each tail may be off by this share of all rows, or by so many standard errors.
LEVEL, SLACK, STDERRS = 0.9, 0.025, 2.5
# Counts are taken to vary less than Poisson's only if they clearly do: by so many standard errors.
NARROW_STDERRS = 3
# Counts may come in lumps if at least this share are zero, and the others average at least the second figure.
LUMPY_ZEROS, LUMP = 0.1, 4
# The powers that are tried for them. The lower it is, the more alike the lumps are in size.
LUMP_POWERS = (1.1, 1.2, 1.35, 1.5)


def _count_deviance(counts: np.ndarray, means: np.ndarray, excess: np.ndarray) -> float:
    """Minus the mean log likelihood of a negative binomial law whose variance is `(1 + excess) * means`."""
    size = means / excess
    ways = -betaln(size, counts + 1) - np.log(counts + size)
    return -float(np.mean(ways + counts * np.log(excess) - (counts + size) * np.log1p(excess)))


def _of_counts(counts: np.ndarray, means: np.ndarray, unknown: np.ndarray) -> tuple[float, float]:
    """The most likely negative binomial law whose variance has a part in the mean and a part in its square."""
    from scipy.optimize import minimize

    pearson = (np.square(counts - means) - unknown) / means
    if 0 < pearson.mean() < 1 - NARROW_STDERRS * pearson.std() / len(counts) ** 0.5:
        return float(pearson.mean()), 0.0

    def deviance(logs: np.ndarray) -> float:
        return _count_deviance(counts, means, np.exp(logs[0]) + np.exp(logs[1]) * means + unknown / means)

    start = np.log(max(float(np.median(pearson)) + 0.5, 0.5) / np.array([2, 2 * means.mean()]))
    found = minimize(
        deviance, start, method="L-BFGS-B", bounds=[(at - 15, at + 15) for at in start], tol=1e-5
    )
    return 1 + float(np.exp(found.x[0])), float(np.exp(found.x[1]))


def _of_amounts(family: Family, y: np.ndarray, means: np.ndarray, weights: np.ndarray) -> float:
    from scipy.optimize import minimize_scalar

    start = float(np.log(np.mean(weights * family.deviance(y, means)) + 1e-300))
    found = minimize_scalar(
        lambda log: -family.log_likelihood(y, means, weights, np.exp(log)),
        bounds=(start - 2, start + 6), method="bounded", options={"xatol": 0.03},
    )  # fmt: skip
    return float(np.exp(found.x))


def _tweedies(y: np.ndarray, means: np.ndarray) -> dict[FamilyIntervals, float]:
    """The likeliest law of each power, with its log likelihood."""
    found = {}
    for family in map(Tweedie, LUMP_POWERS):
        dispersion = _of_amounts(family, y, means, np.ones(len(y)))
        found[FamilyIntervals(family.name, dispersion)] = family.log_likelihood(y, means, None, dispersion)
    return found


def _of_lumps(y: np.ndarray, means: np.ndarray, counted: FamilyIntervals) -> FamilyIntervals:
    """Rare orders of many units each. A negative binomial law would make most of them small, and a few huge."""
    excess = counted.dispersion - 1 + counted.relative * means
    if np.mean(y == 0) < LUMPY_ZEROS or not y.any() or y[y > 0].mean() < LUMP or excess.mean() < LUMP:
        return counted
    found = {counted: -len(y) * _count_deviance(y, means, excess)} | _tweedies(y, means)
    return max(found, key=lambda own: found[own])


def _covers(y: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> bool:
    """Too few rows must not lie beyond a bound, nor too many; those on it may count either way."""
    tail = (1 - LEVEL) / 2
    slack, near = max(SLACK, STDERRS * (tail * (1 - tail) / len(y)) ** 0.5), 1e-9 * np.abs(y)
    return all(
        np.mean(beyond > near) <= tail + slack and np.mean(beyond >= -near) >= tail - slack
        for beyond in (lower - y, y - upper)
    )


def family_intervals(
    family: Family,
    held: HeldOut,
    rows: Rows,
    unit_weight: float,
    exposure: str | None,
) -> FamilyIntervals | None:
    some = slice(None, None, len(held.rows) // MOST_ROWS + 1)
    few, means = (
        rows.take(held.rows[some]),
        np.clip(held.predictions[some], MARGIN, family.target_range.high - MARGIN),
    )
    y, unknown = few.target, variance_of(held.doubt[some])
    weights = np.ones(few.count) if few.weights is None else few.weights * unit_weight
    usual = float(np.median(weights))
    if isinstance(family, Binomial):
        # Targets of 0 and 1 are single trials, whatever the weights are for.
        if are_whole(y) and not exposure:
            return FamilyIntervals("binomial", 1.0, usual=usual, shared=1.0)
        if not are_whole(y * weights, WHOLE_SLACK):
            return None
        # Each further trial in a row adds their correlation to Pearson's statistic.
        pearson, more = (np.square(y - means) - unknown) * weights / family.variance(means), weights - 1
        shared = float(np.clip((pearson - 1).sum() / (more.sum() or 1.0), 0.0, 0.99))
        found = FamilyIntervals("binomial", 1 - shared, usual=usual, shared=shared)
    elif family.has_fixed_dispersion and are_whole(few.as_totals(y)):
        weights = few.as_totals(np.ones(few.count))
        law = _of_counts(np.rint(y * weights), means * weights, unknown * weights**2)
        found = FamilyIntervals("poisson", *law, exposure=exposure)
        if rows.times is not None and few.weights is None and not exposure:
            found = _of_lumps(y, means, found)
    elif isinstance(family, Tweedie) and 1 < family.parameter < 2 and not y.all() and y.any():
        found = FamilyIntervals(
            f"tweedie:{family.parameter!r}", _of_amounts(family, y, means, weights), usual=usual
        )
    elif (
        family.has_fixed_dispersion
        and rows.times is not None
        and few.weights is None
        and 0 < np.mean(y > 0) < 1
    ):
        # Amounts were fitted as counts.
        found = max(_tweedies(y, means).items(), key=lambda item: item[1])[0]
    else:
        return None
    # The folds of a forecast share their surprises, so they cannot show that the family's shape is wrong. And no
    # other shape lets the bounds of a count that has died out go with it.
    return (
        found
        if rows.times is not None or _covers(y, *found.quantiles(LEVEL, means, unknown, weights))
        else None
    )
