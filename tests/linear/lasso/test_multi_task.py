"""Paths of several targets, against scikit-learn and the conditions for a minimum."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model

from regresso import DataError, RegressoError, enet_path, lasso_path, plot_path

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def table(n, p, shared=0.5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + shared * rng.normal(size=(n, 1))
    return X, X[:, :4] @ rng.normal(size=(4, 3)) + rng.normal(size=(n, 3)) + [5, 0, -2]


@pytest.mark.parametrize("shape", [(60, 12), (30, 260)])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_matches_scikit_learn(shape, l1_ratio, form):
    X, Y = table(*shape)
    settings = {"l1_ratio": l1_ratio, "alphas": 8, "eps": 0.03}
    alphas, coefs, gaps = enet_path(form(X), Y, **settings)
    expected = linear_model.enet_path(X, Y, tol=1e-12, max_iter=10_000, **settings)
    assert_allclose(alphas, expected[0])
    assert_allclose(coefs, expected[1], atol=1e-6)
    assert gaps.shape == (8,) and gaps.max() < 1e-6


@pytest.mark.parametrize("shape", [(80, 15), (40, 250)])
@pytest.mark.parametrize("kind", ["correlated", "copies", "units", "sparse"])
def test_weights_factors_and_intercepts_meet_the_conditions_for_a_minimum(shape, kind, monkeypatch):
    monkeypatch.setattr("regresso.estimators.linear.lasso.DENSE_CELLS", 0)
    X, Y = table(*shape, shared=100 if kind == "correlated" else 0.5)
    weights, factors = np.arange(len(X)) % 4, np.r_[0, 0, np.linspace(0.5, 2, X.shape[1] - 2)]
    if kind == "copies":
        X[:, 1], X[:, 4:6], X[:, 6], factors[4:6] = X[:, 0], X[:, 2:4], 7.0, factors[2:4]
    elif kind == "units":
        X = X * np.geomspace(1e-3, 1e3, X.shape[1]) + 1e3
    elif kind == "sparse":
        X[np.abs(X) < 1] = 0
    alphas, coefs, _, intercepts = lasso_path(
        sparse.csr_array(X) if kind == "sparse" else X, Y, alphas=12, fit_intercept=True,
        sample_weight=weights, penalty_factor=factors,
    )  # fmt: skip
    assert np.abs(coefs[:, 2:, 0]).max() < 1e-8 < np.abs(coefs[:, 2:, 1]).max()
    for alpha, coef, intercept in zip(alphas, coefs.T, intercepts.T):
        residuals = (Y - X @ coef - intercept) * (weights / weights.sum())[:, None]
        slopes, lengths = (X - X.mean(axis=0)).T @ residuals / alpha, np.linalg.norm(coef, axis=1)
        used = lengths > 0
        assert_allclose(residuals.sum(axis=0), 0, atol=1e-7)
        assert_allclose(slopes[used], coef[used] * (factors[used] / lengths[used])[:, None], atol=1e-5)
        assert (np.linalg.norm(slopes, axis=1) <= factors + 1e-5).all()


@pytest.mark.parametrize("shape", [(60, 12), (30, 260)])
def test_starts_shapes_and_plots(shape):
    X, Y = table(*shape)
    alphas, coefs, _ = lasso_path(X, Y, alphas=[0.5, 1.0])
    _, listed, _, rounds = lasso_path(
        X, Y, alphas=[0.5], coef_init=coefs[:, :, 1], sparse_output=True, return_n_iter=True
    )
    assert_allclose([each.toarray()[:, 0] for each in listed], coefs[:, :, 1], atol=1e-7)
    assert rounds == [1]
    assert_allclose(lasso_path(X, Y[:, :1], alphas=alphas)[1], lasso_path(X, Y[:, 0], alphas=alphas)[1][None])
    for given, found in ((alphas, coefs), ([0.5], listed)):
        lines = plot_path(given, found, ax=Figure().add_subplot()).lines
        assert max(line.get_ydata()[-1] for line in lines) == pytest.approx(
            np.linalg.norm(coefs, axis=0)[:, 1].max()
        )


def test_what_cannot_be_done_is_refused(monkeypatch):
    X, Y = table(30, 260)
    with pytest.raises(RegressoError, match="one target"):
        lasso_path(X, Y, positive=True)
    with pytest.raises(DataError, match="NaN"):
        lasso_path(X, Y * [1, np.nan, 1])
    monkeypatch.setattr("regresso.linear.lasso.multi_task.LARGEST_WORKING_SET", 20)
    with pytest.raises(DataError, match="at most 20 columns"):
        lasso_path(X, Y)


def test_tol_bounds_the_gap_to_the_minimum():
    X, Y = table(30, 260)
    found = []
    for tol in (None, 1e-3):
        alphas, coefs, gaps = lasso_path(X, Y, alphas=20, tol=tol)
        squares = np.square(Y.T[:, :, None] - X @ coefs).sum(axis=(0, 1))
        found.append(squares / 60 + alphas * np.linalg.norm(coefs, axis=0).sum(axis=0))
    assert (found[1] - found[0] <= gaps + 1e-12).all()
    assert 1e-6 < gaps.max() < 1e-3 * np.square(Y).sum() / 30
