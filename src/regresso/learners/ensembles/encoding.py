"""Turning a table's columns into the features that trees and distance-based methods need."""

import numpy as np

from regresso.bases import Fourier, Levels, Line
from regresso.data.training import Training
from regresso.learners.auto.variables import Variable
from regresso.predictors.additive import Effect
from regresso.predictors.ensemble import matrix_of
from regresso.terms.expression import Expression
from regresso.terms.term import Factor, Term
from regresso.trees.forest import grow_forest
from regresso.trees.limits import Limits

# A level's mean target is shrunk as if it had this many more rows, at the overall mean.
LEVEL_PRIOR = 5.0
# The forest that ranks variables is small, as it need only rank them: this many rows, and this many trees.
RELEVANCE_ROWS = 10_000
RELEVANCE_TREES = 30
# Its leaves are large enough to give a tree at most about this many, which keeps splits on noise few.
RELEVANCE_LEAVES = 200
# This many random columns are added, to show how much importance a useless variable gets by chance.
NOISE_COLUMNS = 2
# A variable is credited only with what exceeds this multiple of theirs, as so few understate the luckiest.
NOISE_MARGIN = 1.5
# A variable with less than this share of the top relevance would hardly change a distance, and is left out.
LEAST_RELEVANCE = 0.001


def _feature(factor: Factor, coef: np.ndarray, mean: float = 0.0) -> Effect:
    return Effect(Term(str(factor.arguments[0]), (factor,)), np.array(coef, dtype=np.float64), mean)


def for_trees(variables: list[Variable]) -> tuple[tuple[Effect, ...], np.ndarray]:
    """Each variable as it is, missing values included, and which of them are categorical."""
    features = tuple(_feature(Factor((v.expression,), Line()), np.ones(1)) for v in variables)
    return features, np.array([v.kind == "levels" for v in variables])


def _relevance(variables: list[Variable], training: Training) -> np.ndarray:
    """Each variable's importance in a small forest, beyond what noise gets, relative to the greatest."""
    sample = training.rows(RELEVANCE_ROWS)
    features, codes = for_trees(variables)
    limits = Limits(min_leaf=max(3, sample.count // RELEVANCE_LEAVES), tries=max(1, len(variables) // 2) + 1)
    noise = np.random.default_rng(training.seed).random((sample.count, NOISE_COLUMNS))
    X = np.hstack([matrix_of(features, sample.inputs, slice(None)), noise])
    codes = np.pad(codes, (0, NOISE_COLUMNS))
    found = grow_forest(
        X,
        sample.target,
        sample.weights,
        training.seed,
        categorical=codes,
        limits=limits,
        n_trees=RELEVANCE_TREES,
    )
    own, by_chance = np.split(found.forest.importances, [len(variables)])
    beyond = np.maximum(own - NOISE_MARGIN * by_chance.max(), 0.0)
    relevance = beyond if beyond.any() else own
    return relevance / relevance.max() if relevance.any() else np.ones(len(variables))


def _standardised(variable: Variable, training: Training, size: float, most_indicators: int) -> list[Effect]:
    """Features whose total variance is about `size**2`, with gaps and unseen levels at the mean."""
    spread = variable.distribution(training)
    rows = training.sample
    arguments = (variable.expression,)
    if variable.kind == "levels":
        factor = Factor(arguments, Levels(spread.values, spread.missing))
        values = factor.values(rows.inputs)
        count = factor.basis.size
        shares = values.column_sums(rows.shares(), count)
        sums = values.column_sums(rows.shares() * (rows.target - rows.shares() @ rows.target), count)
        if count <= most_indicators:
            # Of two levels, one indicator says all.
            columns = np.eye(count)[int(count == 2) :]
        else:
            columns = (sums / (shares + LEVEL_PRIOR / rows.count))[None]
        variance = float((columns**2 @ shares - (columns @ shares) ** 2).sum())
        columns = columns * size / (variance**0.5 or 1.0)
        return [_feature(factor, coef, float(shares @ coef)) for coef in columns]
    if variable.kind == "cycle":
        factor = Factor(arguments, Fourier(variable.period, 1), (spread.mean,))
        return [_feature(factor, size * coef) for coef in np.eye(2)]
    features = []
    if len(spread.values) > 1:
        factor = Factor(
            arguments, Line(spread.mean, spread.deviation, variable.limits(training)), (spread.mean,)
        )
        features.append(_feature(factor, np.array([size])))
    if spread.missing:
        features.append(_feature(Factor((Expression("missing", arguments),), Line()), np.array([size])))
    return features


def for_distances(
    variables: list[Variable], training: Training, most: int, most_indicators: int
) -> tuple[Effect, ...]:
    """The `most` relevant variables, each scaled by its relevance, as useless ones would blur every distance.

    Text with more than `most_indicators` levels becomes one feature, its levels' shrunken mean targets.
    """
    relevance = _relevance(variables, training)
    chosen = [at for at in np.argsort(-relevance, kind="stable")[:most] if relevance[at] >= LEAST_RELEVANCE]
    return tuple(
        f
        for at in sorted(chosen)
        for f in _standardised(variables[at], training, float(relevance[at]) ** 0.5, most_indicators)
    )
