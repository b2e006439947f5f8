"""Columns that move together, and the case of very many, such as the channels of a spectrum.

The terms of such a crowd are often huge, and cancel. Made-up rows are never true enough to keep that balance, so
their sum is measured on the real rows, as a straight line along each column.
"""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from regresso.modelfile.population import Population
from regresso.predictors.additive import Additive, Effect
from regresso.terms.expression import Inputs

# Columns whose normal scores are correlated more than this move together.
HIGH_CORRELATION = 0.9
# So many of them are a crowd.
LEAST_CROWD = 10
# A column stands for a companion with at least this correlation, at which they share half of their variance.
ALIKE = 0.5**0.5


def groups_of(correlations: np.ndarray, are_quantities: np.ndarray) -> np.ndarray:
    """For each column, the first that a chain of close pairs leads to."""
    linked = (np.abs(correlations) > HIGH_CORRELATION) & np.outer(are_quantities, are_quantities)
    np.fill_diagonal(linked, True)
    while not np.array_equal(further := linked.astype(np.float32) @ linked > 0, linked):
        linked = further
    return linked.argmax(axis=1)


def is_of_crowd(effect: Effect, members: Collection[str], lesser: Collection[str]) -> bool:
    """Nothing is kept of how the `lesser` columns of a wide table go with the others, so their terms join the sum."""
    return bool(members) and all(name in members or name in lesser for name in effect.term.columns())


def _mean(x: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(x[x == x], weights=weights[x == x] + 1e-300))


@np.errstate(all="ignore")
def with_crowd(
    population: Population, additive: Additive, sample: Inputs, weights: np.ndarray, levels: Collection[str]
) -> Population:
    """With its `lines`, if there is a crowd. `weights` sum to 1, and `levels` are the columns that hold labels."""
    marginals = list(population.marginals.items())[: population.correlated]
    are_labels = np.array([name in levels or own.is_binary for name, own in marginals])
    groups = groups_of(population.correlation_matrix(), ~are_labels)
    members = [name for (name, _), size in zip(marginals, np.bincount(groups)[groups]) if size >= LEAST_CROWD]
    if not members:
        return population
    own = (e.values(sample) for e in additive.effects if is_of_crowd(e, members, population.means))
    total, names = sum(own, np.zeros(len(weights))), [*members, *population.means]
    total -= weights @ total
    # The means keep the balance only if all are of the same rows.
    means = {name: _mean(sample[name], weights) for name in names}
    X = np.nan_to_num([sample[name] - mean for name, mean in means.items()])
    sizes = np.sqrt(np.square(X) @ weights)
    X = np.nan_to_num(X / sizes[:, None])
    explained, closest = X @ (weights * total), np.abs((X * weights) @ X[: len(members)].T).max(axis=1)
    left = np.sqrt(np.maximum(weights @ np.square(total) - np.square(explained), 0))
    found = zip(names, (explained / sizes).tolist(), left.tolist(), closest >= ALIKE)
    lines = {name: (means[name], slope, deviation) for name, slope, deviation, is_close in found if is_close}
    if not np.isfinite([*means.values(), *np.ravel(list(lines.values()))]).all():
        return population
    return replace(population, lines=lines, means={name: means[name] for name in population.means})
