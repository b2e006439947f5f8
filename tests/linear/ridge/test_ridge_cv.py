import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context, linear_model
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline

from regresso import RidgeCV
from tests.linear.exact import exact_fit

pytestmark = pytest.mark.filterwarnings("ignore:.*at the end of the grid")

ALPHAS = [1e-14, 1e-7, 0.3, 200.0]


def lone_rows(X):
    X[:, 2] = 0
    X[3, 2] = 1000


def huge_lone_row(X):
    lone_rows(X)
    X[3, 2] = 1e7


def lone_row_behind_a_rotation(X):
    X[:, 2] = X[:, 1]
    X[3, 2] += 8


def wild_outlier(X):
    X[5, 0] = 1e7


def timestamp(X):
    X[:, 1] = np.round(1.7e12 + 1e9 * X[:, 1])


def tiny_and_huge(X):
    X[:, :2] *= [1e-9, 1e9]


def dummy_trap(X):
    X[:, :3] = np.eye(3)[np.arange(len(X)) % 3]


def repeated_row(X):
    X[1] = X[0]


@pytest.mark.parametrize("shape", [(14, 4), (7, 9), (7, 6)])
@pytest.mark.parametrize(
    "spoil",
    [
        len,
        lone_rows,
        huge_lone_row,
        lone_row_behind_a_rotation,
        wild_outlier,
        timestamp,
        tiny_and_huge,
        dummy_trap,
        repeated_row,
    ],
)
def test_leave_one_out_equals_exact_refits(shape, spoil):
    rng = np.random.default_rng(sum(shape))
    X, y, weights = rng.normal(size=shape), rng.normal(size=shape[0]), rng.uniform(0.5, 2, shape[0])
    spoil(X)
    found = RidgeCV(ALPHAS, store_cv_results=True).fit(X, y, weights).cv_results_
    for row in (0, 3, 5):
        others = np.arange(len(y)) != row
        refits = [
            exact_fit(X[others], y[others], weights[others], alpha, new=X[[row]])[0] for alpha in ALPHAS
        ]
        assert_allclose(found[row], weights[row] * (y[row] - refits) ** 2, rtol=1e-6)


@pytest.mark.parametrize("shape", [(80, 6), (25, 60)])
@pytest.mark.parametrize(
    "options",
    [
        {"store_cv_results": True},
        {"fit_intercept": False},
        {"alpha_per_target": True},
        {"scoring": "neg_mean_absolute_error", "store_cv_results": True},
        {"cv": 4},
        {"cv": KFold(3, shuffle=True, random_state=0), "scoring": "neg_mean_squared_error"},
        {"cv": TimeSeriesSplit(3)},
    ],
    ids=str,
)
def test_agrees_with_scikit_learn_on_well_scaled_data(shape, options):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=shape), rng.uniform(0.2, 3, shape[0])
    Y = X[:, :2] + rng.normal(size=(shape[0], 2)) * [0.3, 3]
    alphas = np.logspace(-2, 3, 9)
    for y, w in [(Y, None), (Y[:, 0], weights), (Y[:, :1], None)]:
        theirs = linear_model.RidgeCV(alphas, **options).fit(X, y, w)
        for storage in (np.array, sparse.csr_array):
            ours = RidgeCV(alphas, **options).fit(storage(X), y, w)
            for name in ["alpha_", "best_score_", "coef_", "intercept_"] + [
                "cv_results_"
            ] * ours.store_cv_results:
                assert_allclose(
                    getattr(ours, name), getattr(theirs, name), rtol=1e-7, atol=1e-10, err_msg=name
                )
            assert ours.predict(X).shape == theirs.predict(X).shape


@pytest.mark.parametrize("shape", [(40, 5), (12, 30)])
def test_gcv_follows_its_formula(shape):
    rng = np.random.default_rng(1)
    X, y, n = rng.normal(size=shape), rng.normal(size=shape[0]), shape[0]
    A = X - X.mean(axis=0)
    hats = [1 / n + A @ np.linalg.solve(A.T @ A + alpha * np.eye(shape[1]), A.T) for alpha in (0.1, 10)]
    expected = [np.mean((y - hat @ y) ** 2) / (1 - hat.trace() / n) ** 2 for hat in hats]
    assert_allclose(-RidgeCV([0.1, 10], cv="gcv").fit(X, y).scores_, expected)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("noise", [1e-3, 5.0])
def test_the_default_grid_holds_the_best_penalty(unit, noise):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(200, 10))
    y = X.sum(axis=1) + noise * rng.normal(size=200)
    model = RidgeCV().fit(X * unit, y)
    assert model.alphas_[0] < model.alpha_ < model.alphas_[-1]
    dense = RidgeCV(np.logspace(-12, 6, 300)).fit(X, y)
    assert_allclose(model.best_score_, dense.best_score_, rtol=1e-3)
    assert RidgeCV([1e-30, 1e-29]).fit(X * unit, y).alphas_.tolist() == [1e-30, 1e-29]


def test_groups_and_positive():
    rng = np.random.default_rng(3)
    X, groups, alphas = rng.normal(size=(90, 5)), np.arange(90) % 9, [0.1, 30, 1000]
    y = X @ [1, -1, 0.5, 0, 0] + 2 * rng.normal(size=90)
    peer = linear_model.Ridge(positive=True, tol=1e-12)
    search = GridSearchCV(peer, {"alpha": alphas}, cv=GroupKFold(3)).fit(X, y, groups=groups)
    ours = RidgeCV(alphas, cv=GroupKFold(3), positive=True).fit(X, y, groups=groups)
    assert_allclose(ours.scores_, search.cv_results_["mean_test_score"], atol=1e-5)
    assert_allclose(ours.coef_, search.best_estimator_.coef_, atol=1e-5)
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(RidgeCV(alphas, cv=GroupKFold(3), positive=True)).fit(X, y, groups=groups)
    assert_allclose(routed[0].scores_, ours.scores_)


def test_folds_may_be_masks():
    rng = np.random.default_rng(4)
    X, y, odd = rng.normal(size=(30, 3)), rng.normal(size=30), np.arange(30) % 2 == 1
    scores = [
        RidgeCV([1, 9], cv=[split]).fit(X, y).scores_
        for split in [(odd, ~odd), (odd.nonzero()[0], (~odd).nonzero()[0])]
    ]
    assert_allclose(*scores)
