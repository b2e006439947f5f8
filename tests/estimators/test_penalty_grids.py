"""The warning at the end of a user's grid, and the plots of `RidgeCV`."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import cross_val_score

import regresso
from regresso import RegressoError, RidgeCV

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 25))
Y = np.exp(0.4 * X[:, 0] + 0.3 * RNG.normal(size=60))
SEARCHES = [
    "RidgeCV",
    "LassoCV",
    "ElasticNetCV",
    "PoissonRegressorCV",
    "GammaRegressorCV",
    "TweedieRegressorCV",
]


def warned(model, y=Y):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        model.fit(X, y)
    assert all(each.filename == __file__ for each in found)
    return " ".join(str(each.message) for each in found)


@pytest.mark.parametrize("name", SEARCHES)
def test_only_a_best_penalty_at_the_end_of_a_given_grid_warns(name):
    cls = getattr(regresso, name)
    automatic = cls()
    assert not warned(automatic)
    best = automatic.alpha_
    assert "largest of `alphas`" in warned(cls(alphas=best / np.array([100, 10, 1000])))
    assert "smallest of `alphas`" in warned(cls(alphas=best * np.array([2, 3, 4])))
    too_large = warned(cls(alphas=[1e4, 1e5, 1e6]))
    assert ("smallest of `alphas`" if "Ridge" in name else "keeps no column") in too_large
    assert not warned(cls(alphas=[best / 30, best, best * 30]))
    assert not warned(cls(alphas=[best]))


def test_an_end_with_nothing_beyond_it_does_not_warn():
    assert not warned(regresso.LassoCV(alphas=[0.0, 1.0]), X @ np.ones(25))
    noise = np.random.default_rng(1).normal(size=60)
    empty = regresso.LassoCV(alphas=[0.001, 0.01, 10.0])
    assert not warned(empty, noise) and not empty.coef_.any()


def test_any_target_at_an_end_warns():
    model = RidgeCV(np.geomspace(0.1, 1e4, 6), alpha_per_target=True)
    assert "smallest" in warned(model, np.c_[Y, X @ np.ones(25)])


@pytest.mark.filterwarnings("ignore:RidgeCV found")
@pytest.mark.parametrize("n_rows", [60, 20])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("most", [500, 12])
@pytest.mark.parametrize("positive", [False, True])
def test_the_ridge_path_is_scikit_learns_at_each_penalty(monkeypatch, n_rows, form, most, positive):
    monkeypatch.setattr("regresso.estimators.linear.ridge_cv.PATH_COLUMNS", most)
    rows, y, weights = X[:n_rows] + 5, np.c_[Y, X[:, 3]][:n_rows], np.arange(n_rows) % 4
    model = RidgeCV([10.0, 1.0, 100.0], positive=positive).fit(form(rows), y, weights)
    peers = (linear_model.Ridge(alpha, positive=positive, tol=1e-12) for alpha in model.alphas_)
    expected = np.stack([peer.fit(rows, y, weights).coef_ for peer in peers], axis=2)
    assert_allclose(model.coef_path_, expected[:, model.path_columns_], atol=1e-4 if positive else 1e-10)
    assert len(model.path_columns_) == min(most, 25) and {0, 3} <= set(model.path_columns_)


def test_ridge_plots_name_the_largest_columns_and_show_the_scores():
    frame = pd.DataFrame(X[:, ::-1], columns=[f"c{j}" for j in range(25)])
    model = pickle.loads(pickle.dumps(RidgeCV().fit(frame, Y)))
    ax = model.plot_path(Figure().add_subplot())
    assert ax.get_legend().texts[0].get_text() == "c24" and len(ax.lines) == 26
    assert ax.lines[-1].get_xdata()[0] == model.alpha_
    ax = model.plot_cv(Figure().add_subplot())
    assert "squared error" in ax.get_ylabel() and ax.lines[0].get_ydata().min() == -model.best_score_

    ax = RidgeCV([1e4, 1.0, 50.0], cv=4).fit(X, Y).plot_cv(Figure().add_subplot())
    scores = np.array([cross_val_score(linear_model.Ridge(alpha), X, Y, cv=4) for alpha in (1, 50, 1e4)])
    assert_allclose(ax.lines[0].get_ydata(), scores.mean(axis=1))
    top = (scores.mean(axis=1) + scores.std(axis=1, ddof=1) / 2).max()
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top)

    model = RidgeCV(alpha_per_target=True).fit(X, np.c_[Y, X[:, 1] + Y])
    for plot in (model.plot_path, model.plot_cv):
        assert plot(Figure().add_subplot(), target=1).lines[-1].get_xdata()[0] == model.alpha_[1]
        with pytest.raises(RegressoError, match="target"):
            plot(target=2)


def test_a_wide_array_on_a_device_has_the_same_path():
    xp = pytest.importorskip("array_api_strict")
    wide = np.random.default_rng(2).normal(size=(20, 600))
    host, local = RidgeCV().fit(wide, Y[:20]), RidgeCV().fit(xp.asarray(wide), xp.asarray(Y[:20]))
    assert host.coef_path_.shape == (500, len(host.alphas_))
    assert_allclose(local.coef_path_, host.coef_path_, atol=1e-12)
