"""Turning a table's columns into the features that trees and distance-based methods need."""

import numpy as np

from regresso.bases import Fourier, Levels, Line
from regresso.data.rows import Rows
from regresso.learners.auto.variables import Variable
from regresso.predictors.additive import Effect
from regresso.predictors.ensemble import matrix_of
from regresso.terms.expression import Expression
from regresso.terms.term import Factor, Term
from regresso.trees.forest import grow_forest
from regresso.trees.limits import Limits

# A level's mean target is shrunk as if it had this many more rows, at the overall mean.
LEVEL_PRIOR = 5.0
RELEVANCE_ROWS = 10_000
NOISE_COLUMNS = 2
LEAST_RELEVANCE = 0.001


def _feature(factor: Factor, coef: np.ndarray, mean: float = 0.0) -> Effect:
    return Effect(Term(str(factor.arguments[0]), (factor,)), np.array(coef, dtype=np.float64), mean)


def for_trees(variables: list[Variable]) -> tuple[tuple[Effect, ...], np.ndarray]:
    """Each variable as it is, gaps included, and which of them are codes."""
    features = tuple(_feature(Factor((v.expression,), Line()), np.ones(1)) for v in variables)
    return features, np.array([v.kind == "levels" for v in variables])


def _relevance(variables: list[Variable], rows: Rows) -> np.ndarray:
    """Each variable's importance in a small forest, beyond what noise gets, relative to the greatest."""
    sample, (features, codes) = rows.sample(RELEVANCE_ROWS), for_trees(variables)
    limits = Limits(min_leaf=max(3, sample.count // 200), tries=max(1, len(variables) // 2) + 1)
    noise = np.random.default_rng(rows.seed).random((sample.count, NOISE_COLUMNS))
    X, codes = (
        np.hstack([matrix_of(features, sample.inputs, slice(None)), noise]),
        np.pad(codes, (0, NOISE_COLUMNS)),
    )
    found = grow_forest(
        X, sample.target, sample.weights, rows.seed, categorical=codes, limits=limits, n_trees=30
    )
    own, by_chance = np.split(found.forest.importances, [len(variables)])
    beyond = np.maximum(own - 1.5 * by_chance.max(), 0.0)
    relevance = beyond if beyond.any() else own
    return relevance / relevance.max() if relevance.any() else np.ones(len(variables))


def _standardised(variable: Variable, rows: Rows, size: float, most_indicators: int) -> list[Effect]:
    """Features whose total variance is about `size**2`, with gaps and unseen levels at the mean."""
    spread, arguments = variable.spread(rows), (variable.expression,)
    if variable.kind == "levels":
        factor = Factor(arguments, Levels(spread.values, spread.missing))
        values, count = factor.values(rows.inputs), factor.basis.size
        shares = values.column_sums(rows.shares(), count)
        sums = values.column_sums(rows.shares() * (rows.target - rows.shares() @ rows.target), count)
        few = count <= most_indicators
        columns = (
            np.eye(count)[int(count == 2) :] if few else (sums / (shares + LEVEL_PRIOR / rows.count))[None]
        )
        columns = (
            columns * size / (float((columns**2 @ shares - (columns @ shares) ** 2).sum()) ** 0.5 or 1.0)
        )
        return [_feature(factor, coef, float(shares @ coef)) for coef in columns]
    if variable.kind == "cycle":
        factor = Factor(arguments, Fourier(variable.period, 1), (spread.mean,))
        return [_feature(factor, size * coef) for coef in np.eye(2)]
    features = []
    if len(spread.values) > 1:
        factor = Factor(arguments, Line(spread.mean, spread.deviation, variable.limits(rows)), (spread.mean,))
        features.append(_feature(factor, np.array([size])))
    if spread.missing:
        features.append(_feature(Factor((Expression("missing", arguments),), Line()), np.array([size])))
    return features


def for_distances(
    variables: list[Variable], rows: Rows, most: int, most_indicators: int
) -> tuple[Effect, ...]:
    """The `most` relevant variables, each stretched by how much it matters: distance suffers from the others.

    Text with more than `most_indicators` levels becomes one feature, its levels' shrunken mean targets.
    """
    relevance = _relevance(variables, rows)
    chosen = [at for at in np.argsort(-relevance, kind="stable")[:most] if relevance[at] >= LEAST_RELEVANCE]
    return tuple(
        f
        for at in sorted(chosen)
        for f in _standardised(variables[at], rows, float(relevance[at]) ** 0.5, most_indicators)
    )
