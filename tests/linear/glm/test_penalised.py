"""The families' estimators and their cross-validated paths: optimality, scikit-learn and glum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import mean_poisson_deviance, mean_tweedie_deviance
from sklearn.model_selection import ShuffleSplit

import regresso
from regresso.linear.glm.fit import fit_family
from regresso.linear.glm.search import cross_validated_family
from regresso.objectives import Binomial, Gamma, NegativeBinomial, Poisson, Tweedie
from regresso.validation.folds import Folds
from tests.linear.glm.problems import problem, streamed, violation

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def arrays(family, n=400, p=4):
    data = problem(family, n, p)
    return data.design.array, data.targets[:, 0], data.weights, data.offset


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("PoissonRegressor", {}),
        ("PoissonRegressor", {"alpha": 0.01, "fit_intercept": False}),
        ("GammaRegressor", {"alpha": 0.1}),
        ("TweedieRegressor", {}),
        ("TweedieRegressor", {"power": 1.5, "alpha": 0}),
        ("TweedieRegressor", {"power": 3, "alpha": 0.1}),
        ("TweedieRegressor", {"power": -1, "link": "log"}),
    ],
    ids=str,
)
def test_fits_and_scores_are_those_of_scikit_learn(name, options):
    X, y, weights, _ = arrays(Gamma())
    X = (X - X.mean(axis=0)) / [100, 0.1, 1, 1]
    ours = getattr(regresso, name)(**options).fit(X, y, weights)
    theirs = getattr(linear_model, name)(**options, tol=1e-12, max_iter=1000).fit(X, y, weights)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-5)
    assert ours.score(X, y, weights) == pytest.approx(theirs.score(X, y, weights), rel=1e-5)
    assert theirs.set_params(tol=1e-4, max_iter=100).get_params().items() <= ours.get_params().items()


@pytest.mark.parametrize(("n", "p", "fill"), [(400, 6, 1), (60, 300, 1), (400, 30, 0.3), (300, 700, 0.03)])
@pytest.mark.parametrize(("power", "l1_ratio"), [(1, 0), (1, 1), (1.5, 0.5), (2, 0.9)])
def test_every_shape_is_solved_to_the_minimum(n, p, fill, power, l1_ratio):
    X, y, weights, offset = arrays(Tweedie(power), n, p)
    if fill < 1:
        X = sparse.csr_array(X * (np.random.default_rng(1).random(X.shape) < fill))
    model = regresso.TweedieRegressor(power=power, alpha=0.02, l1_ratio=l1_ratio).fit(X, y, weights, offset)
    assert violation(X, y, model.coef_, model.intercept_, power, 0.02, l1_ratio, weights, offset) < 1e-8
    assert_allclose(model.predict(X, offset), np.exp(X @ model.coef_ + model.intercept_ + offset))


def test_the_elastic_net_with_an_offset_is_that_of_glum():
    glum = pytest.importorskip("glum")
    X, y, weights, offset = arrays(Poisson(), p=8)
    options = {"alpha": 0.05, "l1_ratio": 0.7}
    theirs = glum.GeneralizedLinearRegressor(family="poisson", gradient_tol=1e-9, **options)
    ours = regresso.PoissonRegressor(**options).fit(X, y, weights, offset)
    assert_allclose(ours.coef_, theirs.fit(X, y, weights, offset).coef_, atol=1e-7)


def test_signs_and_unpenalised_columns():
    X, y, _, _ = arrays(Poisson())
    model = regresso.PoissonRegressor(alpha=1e3, l1_ratio=1, positive=True, penalty_factor=[1, 0, 0, 1])
    alone = regresso.PoissonRegressor(alpha=0).fit(X[:, [2]], y)
    assert_allclose(model.fit(X, y).coef_, [0, 0, alone.coef_[0], 0], rtol=1e-8)


def test_separation_is_a_warning_that_a_penalty_removes():
    X, y, _, _ = arrays(Poisson())
    X[:, 3] = np.arange(len(X)) < 5
    y[:5] = 0
    with pytest.warns(ConvergenceWarning, match="`x3`.* 5 rows"):
        regresso.PoissonRegressor(alpha=0).fit(X, y)
    assert regresso.PoissonRegressor(alpha=1e-12).fit(X, y).evidence_.separation is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offset": [1.0, 2.0]}, "one value per row"),
        ({"offset": np.nan}, "offset contains NaN"),
        ({}, "above 0"),
    ],
)
def test_bad_input_is_explained(change, message):
    with pytest.raises(regresso.DataError, match=message):
        regresso.GammaRegressor().fit(*arrays(Poisson())[:2], **change)


@pytest.mark.parametrize(("n", "p", "l1_ratio"), [(300, 6, 1.0), (300, 6, 0.0), (80, 250, 0.8)])
def test_held_out_deviances_are_those_of_separate_fits(n, p, l1_ratio):
    X, y, weights, offset = arrays(Tweedie(1.5), n, p)
    X, folds = X / X.std(axis=0), ShuffleSplit(3, test_size=0.3, random_state=0)
    options = {"power": 1.5, "l1_ratio": l1_ratio}
    search = regresso.TweedieRegressorCV(alphas=12, cv=folds, **options).fit(X, y, weights, offset)
    train, test = list(folds.split(X))[-1]
    for place in (2, 11):
        alpha = search.alphas_[place]
        model = regresso.TweedieRegressor(alpha=alpha, **options)
        means = model.fit(X[train], y[train], weights[train], offset[train]).predict(X[test], offset[test])
        expected = mean_tweedie_deviance(y[test], means, sample_weight=weights[test], power=1.5)
        assert search.deviance_path_[place, -1] == pytest.approx(expected, rel=1e-3)
        assert_allclose(search.coef_path_[:, place], model.fit(X, y, weights, offset).coef_, atol=5e-4)
    assert search.alpha_ == search.alphas_[search.deviance_path_.mean(axis=1).argmin()]
    assert (
        violation(X, y, search.coef_, search.intercept_, 1.5, search.alpha_, l1_ratio, weights, offset) < 1e-8
    )
    assert not l1_ratio or (not search.coef_path_[:, 0].any() and search.coef_path_[:, 1].any())


@pytest.mark.parametrize("family", [Binomial(), NegativeBinomial()], ids=repr)
@pytest.mark.parametrize("forward", [False, True])
def test_a_stream_gives_the_search_of_its_rows(family, forward):
    data, labels = problem(family), np.arange(400) // 134
    expected = cross_validated_family(family, data, Folds(labels, 3, forward), alphas=8)
    stream, sample = streamed(data)
    found = cross_validated_family(family, stream, Folds(labels, 3, forward), alphas=8, sample=sample)
    assert found.errors.shape == (1, 8, 3 - forward)
    assert_allclose(found.errors, expected.errors, rtol=3e-4)
    alone, own = fit_family(family, data, found.alpha, 1.0)
    assert_allclose(found.solution.coef, alone.coef, rtol=1e-6)
    assert (found.family.parameter or 0) == pytest.approx(own.parameter or 0, rel=1e-6)


def test_a_search_can_stop_once_the_error_has_turned():
    data = problem(Poisson(), 100, 60)
    data = data.with_design(data.design.array / data.design.array.std(axis=0))
    folds = Folds(np.arange(100) % 3, 3)
    short, full = (
        cross_validated_family(Poisson(), data, folds, alphas=24, stop_early=s) for s in (True, False)
    )
    assert short.alpha == full.alpha and short.errors.shape[1] < 24


@pytest.mark.filterwarnings("ignore:PoissonRegressorCV found")
def test_folds_that_share_their_hessians_have_the_errors_of_separate_fits():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 5))
    y, weights = rng.poisson(np.exp(X[:, 0] / 2)), rng.integers(0, 3, 300)
    alphas = np.geomspace(0.5, 0.005, 6)
    model = regresso.PoissonRegressorCV(alphas=alphas, cv=3).fit(X, y, weights)
    for fold, test in enumerate(np.arange(300).reshape(3, 100)):
        train = np.setdiff1d(np.arange(300), test)
        for place, alpha in enumerate(alphas):
            own = regresso.PoissonRegressor(alpha=alpha, l1_ratio=1.0).fit(X[train], y[train], weights[train])
            error = mean_poisson_deviance(y[test], own.predict(X[test]), sample_weight=weights[test])
            assert model.deviance_path_[place, fold] == pytest.approx(error, rel=1e-4)
