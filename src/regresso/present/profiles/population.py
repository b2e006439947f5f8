"""Describing the training rows' columns at the end of a fit. It takes one sort of a sample of each."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from regresso.data.rows import Rows, stratified
from regresso.data.schema import ColumnSchema
from regresso.modelfile.population import Marginal, Population
from regresso.predictors.ensemble import Predictor
from regresso.present.profiles.crowds import HIGH_CORRELATION, LEAST_CROWD, with_crowd
from regresso.terms.expression import Inputs

# The sample has about this many cells, within these bounds on its rows, so that it is quick beside any fit.
SAMPLE_CELLS, SAMPLE_ROWS = 24_000, (400, 5000)
# So many leading columns are described in full. Of other numbers only the mean is kept, from this many rows.
MOST_DESCRIBED, MEAN_ROWS = 64, 200
# Text among so many leading columns is counted over all rows.
MOST_RECOUNTED = 12
# The means of so many leading terms are kept.
MOST_TERMS = 40
# Every value that is kept is the mean of at least this many rows, or is shared by as many.
LEAST_GROUP = 3
# With fewer rows, a correlation would be chance, and would tell how single rows rank.
LEAST_CORRELATED_ROWS = 10
# Groups end at these shares of the rows. They are smaller in the tails, where values lie further apart.
CUTS = np.union1d(ndtr(np.array([-2.9, -2.5, -2.2, -1.9, 1.9, 2.2, 2.5, 2.9])), np.arange(1, 20) / 20)
# A number with up to so many values, each of them repeated, is discrete. Of levels, so many are listed.
MOST_DISCRETE, MOST_LISTED = 32, 200
# Shares and correlations are kept to this many decimals.
DECIMALS = 5


def level_columns(predictor: Predictor, schemas: Mapping[str, ColumnSchema]) -> dict[str, np.ndarray]:
    """The columns whose values are labels, each with those that the model knows."""
    found = {name: np.arange(float(len(own.levels))) for name, own in schemas.items() if own.levels}
    for factor in predictor.level_factors():
        if (argument := factor.arguments[0]).operation == "column" and not schemas[argument.name].levels:
            levels = factor.basis.levels[np.isfinite(factor.basis.levels)]
            found[argument.name] = (
                np.union1d(found[argument.name], levels) if argument.name in found else levels
            )
    return found


def is_linear(predictor: Predictor) -> bool:
    """Whether a prediction is the plain sum of its terms, so that the average of each says all about it."""
    own = predictor.transform
    bends = own.correction, own.ceiling, own.lowest, own.highest
    return bool(predictor.additive) and own.function == "identity" and all(bend is None for bend in bends)


def _step(distinct: np.ndarray, is_date: bool) -> float:
    if (distinct == np.floor(distinct)).all():
        return 1.0
    return 1 / 24 if is_date and np.abs(distinct * 24 - np.rint(distinct * 24)).max() < 1e-6 else 0.0


def _grouped(distinct: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and the shares of groups of neighbouring values. A value that is common makes a group of its own."""
    after, rows = shares.cumsum(), counts.cumsum()
    ends, total = after.searchsorted(CUTS * after[-1]), int(rows[-1])
    if len(distinct) < total:
        ends = np.union1d(ends, (shares[1:] > CUTS[3] * after[-1]).nonzero()[0])
    starts, done = [0], 0
    for end, so_far in zip(ends.tolist(), rows[ends].tolist()):
        if done + LEAST_GROUP <= so_far <= total - LEAST_GROUP:
            starts.append(end + 1)
            done = so_far
    sums = np.add.reduceat(shares, starts)
    # Rounding must not take the mean of equal values off that value.
    lowest, highest = distinct[starts], np.maximum.reduceat(distinct, starts)
    return np.minimum(np.maximum(np.add.reduceat(shares * distinct, starts) / sums, lowest), highest), sums


def _distinct(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, whose checks would take longer than the work on a short column."""
    order, is_new, members = x.argsort(), np.ones(len(x), dtype=bool), np.empty(len(x), dtype=np.intp)
    x = x[order]
    is_new[1:] = (x[1:] != x[:-1]) & (x[:-1] == x[:-1])
    members[order] = is_new.cumsum() - 1
    return x[is_new], members


def _describe(
    x: np.ndarray, weights: np.ndarray, target: np.ndarray, is_levels: bool, is_date: bool
) -> tuple[Marginal | None, np.ndarray]:
    """A column's marginal, unless it has too few rows, and each row's normal score. `weights` sum to 1."""
    distinct, members = _distinct(x.astype(np.float64, copy=False))
    counts, shares = np.bincount(members), np.bincount(members, weights) + 1e-300
    scores, missing, unlisted = np.zeros(len(distinct)), 0.0, 0.0
    if distinct[-1] != distinct[-1]:
        missing, distinct, counts, shares = float(shares[-1]), distinct[:-1], counts[:-1], shares[:-1]
    if len(distinct) < LEAST_GROUP and counts.sum() < LEAST_GROUP:
        return None, scores[members]
    order: np.ndarray | slice = slice(len(distinct))
    if is_levels:
        listed = np.argsort(-shares, kind="stable")[:MOST_LISTED]
        listed = listed[counts[listed] >= LEAST_GROUP]
        order = listed[np.argsort(np.bincount(members, weights * target)[listed] / shares[listed])]
        unlisted = max(float(shares.sum() - shares[listed].sum()), 0.0)
    values, own = distinct[order], shares[order]
    # The margin keeps the score of a row with hardly any weight finite.
    scores[order] = ndtri((own.cumsum() - own / 2 + 1e-9) / (own.sum() + 2e-9))
    is_discrete = is_levels or bool(len(distinct) <= MOST_DISCRETE and counts.min() >= LEAST_GROUP)
    if not is_discrete:
        values, own = _grouped(distinct, counts, shares)
    own = np.maximum(own.round(DECIMALS), 10.0**-DECIMALS)
    step = 0.0 if is_levels else _step(distinct, is_date)
    marginal = Marginal(values, own, is_discrete, round(missing, DECIMALS), round(unlisted, DECIMALS), step)
    return marginal, scores[members]


def _recounted(marginal: Marginal, codes: np.ndarray, weights: np.ndarray | None, count: int) -> Marginal:
    """With the levels' shares of all rows, which take no sort. The page states them."""
    sums = np.bincount(np.fmin(codes, count).astype(np.intp), weights, count + 1)
    shares, missing = sums[marginal.values.astype(np.intp)] / sums.sum(), float(sums[count] / sums.sum())
    unlisted, shares = (
        max(1 - missing - float(shares.sum()), 0.0),
        np.maximum(shares.round(DECIMALS), 10.0**-DECIMALS),
    )
    return Marginal(marginal.values, shares, True, round(missing, DECIMALS), round(unlisted, DECIMALS))


def _correlations(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if len(scores) < 2 or len(weights) < LEAST_CORRELATED_ROWS:
        return np.zeros(0)
    scores = (scores - (scores @ weights)[:, None]) * np.sqrt(weights)
    products = scores @ scores.T
    sizes = np.sqrt(products.diagonal()) + 1e-12
    is_upper = np.arange(len(scores))[:, None] < np.arange(len(scores))
    return (products / sizes / sizes[:, None])[is_upper].round(DECIMALS)


def _mean_prediction(predictions: np.ndarray, departures: np.ndarray, weights: np.ndarray) -> float | None:
    """Of all rows. How far the sample's targets depart from their known mean tells how its predictions do."""
    if not (np.abs(predictions) < 1e150).all() or not np.abs(departures).max() < 1e150:
        return None
    mean, miss = weights @ predictions, weights @ departures
    spread = weights @ np.square(departures - miss)
    slope = weights @ ((predictions - mean) * departures) / spread if spread > 0 else 0.0
    return float(mean - np.clip(slope, 0, 1) * miss)


def _predicted(predictor: Predictor, inputs: Inputs, count: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Along with the values of each term, if there are terms."""
    if not (additive := predictor.additive):
        return predictor.predict(inputs, count), {}
    start = np.full(count, additive.intercept) + (
        additive.offset.evaluate(inputs) if additive.offset else 0.0
    )
    terms = {
        name: sum((e.values(inputs) for e in own), np.zeros(count)) for name, own in additive.named.items()
    }
    return additive.transform.predict(sum(terms.values(), start)), terms


def gather_population(
    rows: Rows,
    seed: int,
    schemas: Mapping[str, ColumnSchema],
    predictor: Predictor,
    ranked: Sequence[str],
    leading: Sequence[str],
    exposure: str | None,
) -> Population:
    """`ranked` has all of the predictor's columns and `leading` its terms, the most important first."""
    names = list(dict.fromkeys([exposure, *ranked] if exposure else ranked))
    most = int(np.clip(SAMPLE_CELLS // (1 + min(len(names), MOST_DESCRIBED)), *SAMPLE_ROWS))
    chosen = stratified(rows.count, most, seed)
    columns = rows.inputs | ({exposure: rows.exposures} if exposure and rows.exposures is not None else {})
    every = np.ones(rows.count) if (given := rows.weights_of_totals()) is None else given
    weights, levels = every[chosen] / every[chosen].sum(), level_columns(predictor, schemas)
    target = rows.target[chosen]
    described = [name for at, name in enumerate(names) if at < MOST_DESCRIBED or name in levels]
    marginals: dict[str, Marginal] = {}
    scores = []
    for name in described:
        is_date = schemas[name].type.kind == "date"
        marginal, own = _describe(columns[name][chosen], weights, target, name in levels, is_date)
        if marginal and schemas[name].levels and len(chosen) < rows.count and len(marginals) < MOST_RECOUNTED:
            marginal = _recounted(marginal, columns[name], given, len(schemas[name].levels))
        if marginal:
            marginals[name] = marginal
            scores.append(own)
    means = {}
    if len(described) < len(names) and rows.count >= LEAST_GROUP:
        few, lesser = chosen[:: len(chosen) // MEAN_ROWS + 1], names[MOST_DESCRIBED:]
        X = np.array([columns[name][few] for name in lesser], dtype=np.float64)
        counts = (X == X).sum(axis=1)
        found = zip(lesser, (np.nansum(X, axis=1) / np.maximum(counts, 1)).tolist(), counts >= LEAST_GROUP)
        means = {name: mean for name, mean, is_kept in found if is_kept and name not in levels}
    totals, prediction = rows.as_totals(rows.target), None
    average, term_means = float((every / every.sum()) @ totals), {}
    if exposure or not is_linear(predictor):
        rates, terms = _predicted(predictor, {name: columns[name][chosen] for name in ranked}, len(chosen))
        prediction = _mean_prediction(rows.as_totals(rates, chosen), totals[chosen] - average, weights)
        # On the target's own scale a term knows its mean over all rows, which is better than a sample's.
        is_own_scale = predictor.transform.function == "identity" and not (
            predictor.transform.is_link or exposure
        )
        kept = [] if is_own_scale else leading[:MOST_TERMS]
        own_means = ((name, float(weights @ terms[name])) for name in kept if name in terms)
        term_means = {name: mean for name, mean in own_means if math.isfinite(mean)}
    correlations = _correlations(np.array(scores[:MOST_DESCRIBED]), weights)
    population = Population(marginals, correlations, means, average, prediction, term_means)
    if not predictor.additive or np.count_nonzero(np.abs(correlations) > HIGH_CORRELATION) < LEAST_CROWD - 1:
        return population
    sample = {name: columns[name][chosen] for name in names}
    return with_crowd(population, predictor.additive, sample, weights, levels)
