"""A threshold that picks a code path does pick one, and the answer is right on both sides of it."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model

import regresso
from regresso.linalg import dual
from regresso.linear.least_squares import direct
from regresso.objectives import L1

INF = np.inf


def table(n, p, fill=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < fill)
    return X, X[:, :3].sum(axis=1) + 1 + rng.normal(size=n)


TALL, WIDE = table(128, 6), table(20, 40)
OFFSET = TALL[0] + 1000, TALL[1] + 3000
COLLINEAR = TALL[0][:, [0, 1, 2, 0]], TALL[1]
INTEGERS = WIDE[0].round().astype(np.int8), WIDE[1]
SPARSE_TALL, SPARSE_WIDE = table(300, 20, fill=0.05), table(40, 300, fill=0.05)
SPARSE_WIDE[0][:, 0] = 30 * WIDE[0][0]  # One column is far longer than the rest.


def lines_run(call):
    """The result of `call`, and the package's lines that it runs once imports and compiling are done."""
    lines, before = set(), sys.gettrace()

    def trace(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith("regresso."):
            return None
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return trace

    call()
    sys.settrace(trace)
    try:
        return call(), lines
    finally:
        sys.settrace(before)


def check_both_sides(monkeypatch, name, values, ours, peer, data, stored=np.asarray, atol=1e-8):
    X, y = data
    expected, runs = peer.fit(X.astype(float), y).predict(X), []
    for value in values:
        monkeypatch.setattr(f"regresso.{name}", value)
        found, lines = lines_run(lambda: ours(stored(X), y).predict(stored(X)))
        assert_allclose(found, expected, atol=atol)
        runs.append(lines)
    assert runs[0] != runs[1]


def fitter(estimator, *arguments, **options):
    return lambda X, y: estimator(*arguments, **options).fit(X, y)


@pytest.mark.parametrize(
    ("name", "values", "data"),
    [
        ("linear.least_squares.direct.ALWAYS_REFINE_CELLS", (0, INF), COLLINEAR),
        ("linear.least_squares.direct.NEGLIGIBLE_ERROR", (0, INF), TALL),
        ("linear.least_squares.direct.NEGLIGIBLE_IN_UNITS", (0, 1), TALL),
        ("linear.least_squares.direct.EXACT_FIT", (0, 1), TALL),
        ("linear.least_squares.direct.SMALL_FIT_CANCELLATION", (0, INF), TALL),
        ("linear.least_squares.direct.TOLERATED_ERROR", (0, INF), TALL),
        ("linear.least_squares.dual.DUAL_CONDITION", (0, INF), WIDE),
        ("linear.least_squares.dual.TOLERATED_ERROR", (0, INF), WIDE),
        ("linalg.factor.CHOLESKY_CONDITION", (0, INF), TALL),
        ("linalg.factor.MOST_ROUNDING_SHARE", (0, INF), TALL),
        ("linalg.factor.CONFIRMING_PASSES", (0, 2), COLLINEAR),
        ("linalg.designs.design.WIDE_COLUMNS", (8, 1000), WIDE),
        ("linalg.designs.design.SHORT_ROW", (1, 64), OFFSET),
        ("linalg.designs.design.FEWEST_FLOAT32_COLUMNS", (0, INF), INTEGERS),
    ],
)
def test_least_squares(monkeypatch, name, values, data):
    ours = fitter(regresso.LinearRegression)
    check_both_sides(monkeypatch, name, values, ours, linear_model.LinearRegression(), data)


@pytest.mark.parametrize("name", ["INTERCEPT_REFINE_CELLS", "LARGER_FIT_CANCELLATION", "POLISHED_ERROR"])
def test_refinement_of_larger_fits(monkeypatch, name):
    monkeypatch.setattr(direct, "ALWAYS_REFINE_CELLS", 0)
    monkeypatch.setattr(direct, "LARGER_FIT_CANCELLATION", INF if name == "POLISHED_ERROR" else 0)
    monkeypatch.setattr(direct, "TOLERATED_ERROR", 0)
    ours, peer = fitter(regresso.LinearRegression), linear_model.LinearRegression()
    check_both_sides(monkeypatch, f"linear.least_squares.direct.{name}", (0, INF), ours, peer, OFFSET)


def test_chunks(monkeypatch):
    monkeypatch.setattr("regresso.estimators.linear.least_squares.ALWAYS_REFINE_CELLS", 0)

    def in_chunks(X, y):
        return regresso.Ridge().partial_fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])

    name = "linalg.sufficient.TRUSTED_ERROR"
    check_both_sides(monkeypatch, name, (0, 1), in_chunks, linear_model.Ridge(), TALL)


@pytest.mark.parametrize(
    ("name", "values", "data"),
    [
        ("linalg.designs.design.DENSE_FILL", (0.01, 0.5), SPARSE_TALL),
        ("linear.least_squares.iterative.FEWEST_WORTH_TRYING", (0, INF), table(300, 300, fill=0.02)),
        ("linear.least_squares.iterative.FAINT_PENALTY", (0, 1e9), SPARSE_TALL),
        ("linear.least_squares.iterative.PENALTY_DOMINATES", (0, INF), SPARSE_WIDE),
        ("linear.least_squares.iterative_systems.MOST_HEAVY", (0, 10), SPARSE_WIDE),
        ("linear.least_squares.iterative_systems.COLLINEAR_PIVOT", (0, 2), SPARSE_WIDE),
        ("linear.centred.OFFSET_SHARE", (0, 1), SPARSE_TALL),
    ],
)
def test_sparse_ridge(monkeypatch, name, values, data):
    monkeypatch.setattr(direct, "ALWAYS_FACTOR", 0)
    if not name.endswith(("DENSE_FILL", "WORTH_TRYING")):
        monkeypatch.setattr(direct, "LARGEST_FACTOR", 0)
    ours, peer = fitter(regresso.Ridge, 20), linear_model.Ridge(20)
    check_both_sides(monkeypatch, name, values, ours, peer, data, sparse.csr_array)


@pytest.mark.parametrize(
    ("name", "values", "data"),
    [
        ("linear.ridge.path.SINGULAR_SPREAD", (0, INF), TALL),
        ("linear.ridge.path.GRADED_DECADES", (0, INF), TALL),
        ("linear.ridge.path.LEAST_SLACK", (0, 0.9), TALL),
        ("linalg.dual.GRAM_ERROR", (0, 1), WIDE),
        ("linalg.dual.QR_PREFERRED", (0, 8), WIDE),
    ],
)
@pytest.mark.filterwarnings("ignore:.*at the end of the grid")
def test_ridge_by_leave_one_out(monkeypatch, name, values, data):
    monkeypatch.setattr(dual, "GRAM_ERROR", 0)
    alphas = np.logspace(-1, 3, 17)
    ours, peer = fitter(regresso.RidgeCV, alphas), linear_model.RidgeCV(alphas)
    check_both_sides(monkeypatch, name, values, ours, peer, data)


@pytest.mark.parametrize(
    ("name", "values", "data"),
    [
        ("linear.lasso.elastic_net.FEW_COLUMNS", (0, INF), WIDE),
        ("linear.lasso.elastic_net.MOST_COLUMNS", (0, INF), TALL),
        ("linear.lasso.elastic_net.VERY_TALL", (0, INF), TALL),
        ("linear.lasso.elastic_net.SCREENED_COLUMNS", (0, INF), TALL),
        ("linear.lasso.elastic_net.SCREENED_SHARE", (0, 1), TALL),
        ("linear.lasso.pooled.LEAST_COLUMNS", (0, INF), WIDE),
        ("linear.lasso.columns.CACHED_CELLS", (0, INF), WIDE),
        ("linear.lasso.gram.TRUSTED_CONDITION", (0, INF), TALL),
        ("linear.lasso.wide.WIDEST_STEP", (1.5, INF), WIDE),
        ("linear.lasso.problem.HUGE_PAGES_FROM", (0, INF), TALL),
        ("estimators.linear.lasso.PICKED_SHARE", (0, 1), INTEGERS),
    ],
)
def test_lasso(monkeypatch, name, values, data):
    for limit, value in {"FEW_COLUMNS": 0, "MOST_COLUMNS": 4, "SCREENED_COLUMNS": 0}.items():
        monkeypatch.setattr(f"regresso.linear.lasso.elastic_net.{limit}", value)
    monkeypatch.setattr("regresso.estimators.linear.lasso.WIDE_COLUMNS", 0)
    peer = linear_model.Lasso(0.1, tol=1e-13, max_iter=100_000)
    check_both_sides(monkeypatch, name, values, fitter(regresso.Lasso, 0.1), peer, data)


def test_threads_for_the_folds_of_a_lasso(monkeypatch):
    ours, peer = fitter(regresso.LassoCV, alphas=5), linear_model.LassoCV(alphas=5, tol=1e-13)
    check_both_sides(monkeypatch, "linear.lasso.problem.THREADED_COLUMNS", (0, INF), ours, peer, TALL)


@pytest.mark.parametrize(
    "name",
    [
        "linear.sgd.column_moments.SMALL_CELLS",
        "linear.sgd.column_moments.MOST_WHITENED",
        "linear.sgd.descent.RUNS_FROM",
        "estimators.linear.sgd.FULL_STEPS_FROM",
    ],
)
def test_stochastic_gradient(monkeypatch, name):
    monkeypatch.setattr("regresso.estimators.linear.sgd.FULL_STEPS_FROM", INF)
    ours, peer = fitter(regresso.SGDRegressor, alpha=0.1, random_state=0), linear_model.Ridge(0.1 * 128)
    check_both_sides(monkeypatch, name, (0, INF), ours, peer, TALL, atol=1e-3)


class OwnLasso(L1):
    """A subclass might have changed the formula, so it goes to the general solvers."""


@pytest.mark.parametrize(
    "name", ["MOST_NEWTON_COLUMNS", "FIRST_ORDER_CONDITION", "FACTORED_ROWS_TO_A_COLUMN"]
)
def test_general_solvers(monkeypatch, name):
    ours, peer = fitter(regresso.LinearModel, penalty=OwnLasso(0.1)), linear_model.Lasso(0.1, tol=1e-13)
    check_both_sides(monkeypatch, f"linear.general.solvers.{name}", (0, INF), ours, peer, TALL, atol=1e-6)


def test_a_median_fit(monkeypatch):
    ours, peer = fitter(regresso.LinearModel, "absolute"), linear_model.QuantileRegressor(alpha=0)
    name = "linear.general.solvers.MOST_INTERIOR_ORDER"
    check_both_sides(monkeypatch, name, (0, INF), ours, peer, TALL, atol=1e-6)
