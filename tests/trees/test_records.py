"""Every family's record survives JSON, and a damaged one is refused or still predicts safely."""

import json
from contextlib import suppress
from functools import partial

import msgspec
import numpy as np
import pytest

from regresso import RegressoError
from regresso.local.mixture_fitting import fit_mixture
from regresso.local.neighbours import fit_neighbours
from regresso.local.smoother import fit_smoother
from regresso.trees.boosting import fit_boosting
from regresso.trees.forest import fit_forest
from regresso.trees.tree import fit_tree

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=120), RNG.integers(6, size=120)])
y = np.abs(X[:, 0]) * 2 + X[:, 1] % 2 * 3 + 0.1 * RNG.normal(size=120)
LEVELS = {"categorical": np.array([False, True])}
FAMILIES = {
    "tree": partial(fit_tree, **LEVELS),
    "linear leaves": partial(fit_tree, leaf="linear", **LEVELS),
    "forest": partial(fit_forest, **LEVELS),
    "boosting": partial(fit_boosting, **LEVELS),
    "neighbours": fit_neighbours,
    "smoother": partial(fit_smoother, iterations=1),
    "mixture": fit_mixture,
}


def stored(record):
    return msgspec.json.encode(record, enc_hook=lambda array: array.tolist())


def loaded(text, kind):
    return msgspec.json.decode(text, type=kind, dec_hook=lambda _, values: np.array(values, dtype=float))


@pytest.mark.parametrize("fit", FAMILIES.values(), ids=FAMILIES)
def test_round_trip(fit):
    record = fit(X, y, 1 + np.arange(120) % 3)
    assert np.std(record.predict(X) - y) < 0.5 * y.std()
    np.testing.assert_array_equal(loaded(stored(record), type(record)).predict(X), record.predict(X))
    assert record.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize("fit", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_the_smallest_tables(fit, n_rows):
    assert fit(X[:n_rows], np.full(n_rows, 4.0)).predict(X) == pytest.approx(4.0)


def test_damaged_trees_are_refused_or_stay_in_bounds():
    tree, rng, refused = FAMILIES["tree"](X, y), np.random.default_rng(1), 0
    for _ in range(400):
        fields = json.loads(stored(tree))
        values = fields["nodes"][rng.choice(["sizes", "splits", "values", "levels"])]
        values[rng.integers(len(values))] = float(rng.choice([-2, -1, 0, 0.5, 2, 6, 9, 1e4, 1e18]))
        refused += 1
        with suppress(msgspec.ValidationError, RegressoError):
            nodes = loaded(json.dumps(fields), type(tree)).nodes
            refused -= 1
            assert (nodes.splits[nodes.walk(X)[1]] == -1).all()
    assert refused > 200
