"""Tables with more columns, or more levels, than can be factorised together."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge

import regresso
from regresso.linalg.dataset import Dataset
from regresso.linalg.moments import RowMoments
from regresso.linear.smoothing.factors import DualFactor, PrimalFactor
from regresso.linear.smoothing.reml import Posterior, Prior


def test_the_dual_is_the_primal():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(3, 1, size=(30, 70)), rng.uniform(0.5, 2, 30)
    y = X[:, 0] + X[:, -1] + rng.normal(size=30)
    found = []
    for moments in (
        Dataset(X, y, weights).moments(),
        RowMoments(np.column_stack([X, y]), weights, np.zeros(71), 70),
    ):
        priors = [Prior(np.eye(1), {"line": np.ones(1)}) for _ in range(60)]
        posterior = Posterior(moments, [*priors, Prior(np.tri(10), {"free": np.ones(10)})])
        posterior.tune(4)
        root = posterior.covariance_root()
        found.append([
            posterior.coefficients(), posterior.deviance, posterior.degrees_of_freedom(), root @ root.T,
            posterior.shares_of_noise(), posterior._factor.covariance(np.arange(55, 62)), type(posterior._factor),
        ])  # fmt: skip
    assert [own.pop() for own in found] == [PrimalFactor, DualFactor]
    for primal, dual in zip(*found):
        assert_allclose(dual, primal, rtol=1e-7, atol=1e-12)


def test_a_curve_without_a_slope_is_found_among_hundreds_of_idle_columns():
    rng = np.random.default_rng(1)
    X = rng.uniform(-2, 2, size=(700, 500))
    truth = X[:, 0] + X[:, 1] - X[:, 2] ** 2
    table = {f"x{at}": x[:200] for at, x in enumerate(X.T)} | {"y": truth[:200] + 0.5 * rng.normal(size=200)}
    found = regresso.fit(table, "y", folds="none").predict({f"x{at}": x[200:] for at, x in enumerate(X.T)})
    assert np.std(found - truth[200:]) < 0.25


@pytest.mark.parametrize(("real", "size"), [(4, 1.0), (40, 0.2), (40, 0.07)])
def test_crowded_text_columns_earn_their_place(real, size):
    rng = np.random.default_rng(2)
    codes = rng.integers(40, size=(40, 5000))
    truth = sum((size * rng.normal(size=40)[own] for own in codes[:real]), np.zeros(5000))
    table = {f"c{at}": np.char.add("v", own.astype(str)) for at, own in enumerate(codes)}
    known = {name: x[:3000] for name, x in table.items()} | {"y": truth[:3000] + rng.normal(size=3000)}
    found = regresso.fit(known, "y", folds="none").predict({name: x[3000:] for name, x in table.items()})
    # Ridge is the best there is, given the columns that matter and the size of their effects.
    dummies = sparse.hstack([sparse.csr_array(np.eye(40)[own]) for own in codes[:real]]).tocsr()
    best = Ridge(size**-2).fit(dummies[:3000], known["y"]).predict(dummies[3000:])
    assert np.std(found - truth[3000:]) < 1.15 * np.std(best - truth[3000:])
