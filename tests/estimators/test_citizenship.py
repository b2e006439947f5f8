"""Every estimator works inside scikit-learn's tools, and it and `Model` survive pickles, threads and forks."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_info

import regresso
from regresso.runtime import threads
from tests.estimators.public import CLASSES

# Seeded, and with less to tune.
SETTINGS = {"random_state": 0, "bandwidth": 0.8, "n_components": 2, "n_estimators": 8}
ESTIMATORS = [cls(**{k: v for k, v in SETTINGS.items() if k in cls().get_params()}) for cls in CLASSES]
REGRESSORS = [estimator for estimator in ESTIMATORS if is_regressor(estimator)]
TRANSFORMERS = [estimator for estimator in ESTIMATORS if not is_regressor(estimator)]
FITS = [{}, {"model": "lasso"}, {"model": "tree"}, {"formula": "y ~ s(a) + poly(b)", "target": None}]

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
Y = 6 + X[:, 0] + np.sin(2 * X[:, 1]) + 0.1 * rng.normal(size=120)
WEIGHTS = rng.uniform(0.2, 3, 120)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"], index=np.arange(120) + 7)
NUMBERS = FRAME.assign(y=Y)


def name(estimator):
    return type(estimator).__name__


def output(fitted):
    if isinstance(fitted, regresso.Model):
        return np.array([fitted.predict(NUMBERS), *fitted.predict_interval(NUMBERS)])
    return fitted.predict(X) if is_regressor(fitted) else fitted.transform(X)


def fit(what):
    if isinstance(what, dict):
        return regresso.fit(NUMBERS, **{"target": "y", "folds": 2} | what)
    return clone(what).fit(X, Y)


def fitted_output(what):
    return output(fit(what))


def assert_alike(found, expected):
    for what, one, other in zip([*ESTIMATORS, *FITS], found, expected, strict=True):
        assert_allclose(one, other, rtol=1e-7, atol=1e-7, err_msg=str(what))


@pytest.fixture(scope="module")
def fitted():
    return [fit(what) for what in [*ESTIMATORS, *FITS]]


@pytest.fixture
def busy_pool(monkeypatch):
    """Small inputs go to the thread pool too."""
    monkeypatch.setattr(threads, "CELLS_PER_THREAD", 100)


def test_pickles_and_copies_predict_the_same(fitted):
    for model in fitted:
        expected = output(model)
        assert_array_equal(output(pickle.loads(pickle.dumps(model))), expected)
        assert_array_equal(output(copy.deepcopy(model)), expected)


def test_threads_fit_apart_and_predict_together(fitted, busy_pool):
    blas, expected = threadpool_info(), [output(model) for model in fitted]
    with ThreadPoolExecutor(4) as pool:
        fresh = list(pool.map(fit, [*ESTIMATORS, *FITS]))
        # Four at once on each, from its first prediction, which fills its caches.
        found = list(pool.map(output, [model for model in fresh for _ in range(4)]))
    for start in range(4):
        assert_alike(found[start::4], expected)
    assert threadpool_info() == blas


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="the system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_fits_after_the_parent_used_the_pool(fitted, busy_pool):
    expected = [output(model) for model in fitted]
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert_alike(child.map_async(fitted_output, [*ESTIMATORS, *FITS]).get(60), expected)


def test_a_search_on_two_processes_scores_pipelines_as_one_does():
    pipeline = Pipeline([("expand", StandardScaler()), ("model", regresso.Ridge())])
    grid, folds = [{"model": REGRESSORS}, {"expand": TRANSFORMERS}], KFold(2)
    search = GridSearchCV(pipeline, grid, cv=folds, n_jobs=2, error_score="raise").fit(FRAME, Y)
    for chosen, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"]):
        alone = cross_val_score(clone(pipeline).set_params(**chosen), FRAME, Y, cv=folds, error_score="raise")
        assert score == pytest.approx(alone.mean(), abs=1e-7), chosen
    assert search.best_score_ > 0.9


@pytest.mark.parametrize(
    "estimator", [r for r in REGRESSORS if has_fit_parameter(r, "sample_weight")], ids=name
)
def test_weights_are_routed_through_a_pipeline(estimator):
    expected = clone(estimator).fit(X, Y, sample_weight=WEIGHTS).predict(X)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline("passthrough", clone(estimator).set_fit_request(sample_weight="trust"))
        assert_array_equal(pipeline.fit(X, Y, trust=WEIGHTS).predict(X), expected)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=name)
def test_transformers_give_named_frames(transformer, library):
    steps = make_pipeline(clone(transformer), regresso.Ridge()).set_output(transform=library).fit(FRAME, Y)
    frame = steps[0].transform(FRAME)
    assert type(frame).__module__.startswith(library)
    assert list(frame.columns) == list(steps[0].get_feature_names_out()) == list(steps[1].feature_names_in_)
    assert_array_equal(frame.to_numpy(), fitted_output(transformer))
    assert library == "polars" or frame.index.equals(FRAME.index)


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV", "ElasticNetCV"])
def test_groups_are_routed_to_the_splitter(name):
    from sklearn import config_context
    from sklearn.model_selection import GroupKFold
    from sklearn.pipeline import make_pipeline

    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(60, 3)), rng.normal(size=60), np.arange(60) % 6
    direct = getattr(regresso, name)(cv=GroupKFold(3)).fit(X, y, groups=groups)
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(getattr(regresso, name)(cv=GroupKFold(3))).fit(X, y, groups=groups)
    assert routed[-1].alpha_ == direct.alpha_
