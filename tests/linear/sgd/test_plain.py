"""`SGDRegressor` takes the steps that it is given, which are scikit-learn's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from regresso import DataError, RegressoError, SGDRegressor
from regresso.objectives import Box, LogCosh

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 6)) * (RNG.random((120, 6)) < 0.6)
Y = X @ [2, -1, 0, 0, 0.5, 0] + 3 + 0.3 * RNG.normal(size=120)
WEIGHTS = RNG.integers(0, 3, 120)


def both(**settings):
    return [cls(random_state=3, **settings) for cls in (SGDRegressor, linear_model.SGDRegressor)]


def assert_same(ours, theirs):
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-9)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize(
    "loss", ["squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"]
)
@pytest.mark.parametrize("penalty", [None, "l2", "l1", "elasticnet"])
@pytest.mark.parametrize("form", [np.asfortranarray, sparse.csc_array])
def test_every_loss_and_penalty(loss, penalty, form):
    models = both(loss=loss, penalty=penalty, alpha=0.05, eta0=0.03, max_iter=4, tol=None)
    assert_same(*(model.fit(form(X), Y, sample_weight=WEIGHTS) for model in models))


@pytest.mark.parametrize(
    "settings",
    [
        {"learning_rate": "invscaling"},
        {"learning_rate": "constant", "shuffle": False, "fit_intercept": False},
        {"learning_rate": "adaptive"},
        {"learning_rate": "optimal", "alpha": 0.1, "tol": None, "max_iter": 5},
        {"learning_rate": "constant", "alpha": 30.0, "average": True, "tol": None, "max_iter": 2},
        {"power_t": 0.4, "n_iter_no_change": 2},
        {"eta0": 0.02, "average": True},
        {"eta0": 0.02, "average": 200},
        {"eta0": 0.02, "early_stopping": True, "validation_fraction": 0.25},
    ],
    ids=str,
)
def test_every_schedule_and_rule_to_stop(settings):
    assert_same(*(model.fit(X, Y) for model in both(**settings)))


@pytest.mark.parametrize("settings", [{}, {"average": 50}, {"penalty": "l1", "alpha": 0.05}], ids=str)
def test_a_stream_survives_pickling_and_bad_chunks(settings):
    ours, theirs = both(eta0=0.05, **settings)
    for rows in np.array_split(np.arange(120), [1, 30, 70]):
        ours = pickle.loads(pickle.dumps(ours.partial_fit(X[rows], Y[rows])))
        with pytest.raises(DataError, match="NaN"):
            ours.partial_fit(X * np.nan, Y)
        assert_same(ours, theirs.partial_fit(X[rows], Y[rows]))
        assert ours.t_ == theirs.t_


def test_warm_starts_and_coefficients_set_by_hand():
    models = both(eta0=0.01, warm_start=True, max_iter=1, tol=None)
    for model in models:
        model.fit(X, Y, coef_init=np.ones(6), intercept_init=[1.0]).fit(X, Y)
        model.coef_ = model.coef_ / 2
        model.partial_fit(X, Y)
    assert_same(*models)


def test_the_lesson_on_early_stopping():
    rng = np.random.RandomState(42)
    x = 6 * rng.rand(100, 1) - 3
    y = (0.5 * x**2 + x + 2 + rng.randn(100, 1)).ravel()
    features = make_pipeline(PolynomialFeatures(90, include_bias=False), StandardScaler()).fit(x[:50])
    train, test = features.transform(x[:50]), features.transform(x[50:])
    ours, theirs = (
        [np.sqrt(np.mean((model.partial_fit(train, y[:50]).predict(test) - y[50:]) ** 2)) for _ in range(150)]
        for model in both(penalty=None, eta0=0.002)
    )
    assert_allclose(ours, theirs, rtol=1e-6)
    assert min(ours) < 2


def test_a_batch_steps_by_its_mean_gradient_under_any_loss_and_penalty():
    settings = {"learning_rate": "constant", "eta0": 0.3, "tol": None, "max_iter": 3, "batch_size": 120}
    model = SGDRegressor(LogCosh(), penalty=Box(-0.1, 1), average=True, **settings).fit(X, Y)
    points = [np.zeros(7)]
    for _ in range(3):
        slopes = 0.3 * np.tanh(Y - X @ points[-1][:6] - points[-1][6]) / 120
        points.append(np.append((points[-1][:6] + slopes @ X).clip(-0.1, 1), points[-1][6] + slopes.sum()))
    assert_allclose([*model.coef_, *model.intercept_], np.mean(points[1:], axis=0))


def test_a_stream_can_change_between_given_and_automatic_steps():
    model = SGDRegressor(random_state=0).fit(X, Y)
    fitted = model.coef_
    assert_allclose(model.set_params(eta0=1e-12).partial_fit(X, Y).coef_, fitted, atol=1e-9)
    assert_allclose(model.set_params(eta0=None).partial_fit(X, Y).coef_, fitted, atol=0.1)


def test_divergence_is_named():
    with pytest.warns(ConvergenceWarning, match="diverged: standardise"):
        model = SGDRegressor(eta0=0.01, random_state=0).fit(1000 * X, Y)
    before = model.coef_
    with pytest.raises(RegressoError, match="overflowed"):
        model.partial_fit(1e300 * X, Y)
    assert_array_equal(model.coef_, before)
