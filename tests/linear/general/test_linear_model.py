"""Losses, penalties and solvers in every pairing that suits."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog, lsq_linear
from scipy.sparse.linalg import aslinearoperator
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from regresso import DataError, LinearModel, RegressoError
from regresso import objectives as o
from regresso.linear.general.solvers import SOLVERS


class Expectile(o.Loss):
    def value(self, r):
        return np.where(r > 0, 0.8, 0.2) * r**2

    def slope(self, r):
        return np.where(r > 0, 1.6, 0.4) * r


class Kinked(o.Loss):
    smooth = False

    def value(self, r):
        return np.abs(r) + r**2 / 4

    def slope(self, r):
        return np.sign(r) + r / 2


class Roughness(o.Penalty):
    def value(self, coef):
        return 0.1 * np.sum(np.diff(coef) ** 2)

    def gradient(self, coef):
        return -0.2 * np.diff(np.diff(coef), prepend=0, append=0)


class Ball(o.Penalty):
    def value(self, coef):
        return 0.0

    def prox(self, v, step):
        assert np.ndim(step) == 0
        return v / max(1.0, np.linalg.norm(v) / 2)


LOSSES = [
    o.Squared(), o.Huber(0.7), o.Absolute(), o.Quantile(0.8), o.EpsilonInsensitive(0.3),
    o.SquaredEpsilonInsensitive(0.3), o.LogCosh(), o.Cauchy(3.0), Expectile(), Kinked(),
]  # fmt: skip
PENALTIES = [
    o.L2(0.0), o.L2(0.1), o.L1(0.1), o.ElasticNet(0.1), o.GroupLasso([0, 0, 1, 1, 2], 0.1), o.Box(0, 1.5),
    Roughness(), Ball(),
]  # fmt: skip


def table(seed=0, n=80, raw=False):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 5)) + 0.5 * rng.standard_normal((n, 1))
    y = X @ [2, -1, 0, 0, 1] + 3 + rng.standard_t(3, n)
    if raw:
        X = X * [1e7, 1e-4, 1, 5e4, 30] + [1.7e12, 0, 2000, 0, 100]
    return X, y, rng.integers(0, 4, n)


def name(part):
    return type(part).__name__


@pytest.mark.parametrize("solver", [solver for solver in SOLVERS if solver != "interior-point"])
@pytest.mark.parametrize("alpha", [0.0, 0.3])
@pytest.mark.parametrize("raw", [False, True])
def test_every_solver_reaches_the_direct_objective(solver, alpha, raw):
    X, y, weights = table(raw=raw)
    scale = X.std(axis=0)
    rows = np.column_stack([(X - X.mean(axis=0)) / scale, np.ones(len(y))])
    root = np.sqrt(weights / weights.sum())
    stacked = np.vstack([rows * root[:, None], np.sqrt(alpha) * np.eye(5, 6) / scale[:, None]])
    least = np.linalg.lstsq(stacked, np.append(y * root, np.zeros(5)))[1][0] / 2
    model = LinearModel("squared", o.L2(alpha), solver).fit(X, y, weights)
    assert model.evidence_.converged
    assert model.objective(X, y, weights) == pytest.approx(least, rel=1e-8)


@pytest.mark.parametrize("loss", LOSSES, ids=name)
@pytest.mark.parametrize("penalty", PENALTIES, ids=name)
def test_suitable_solvers_agree_on_a_minimum(loss, penalty):
    X, y, weights = table()
    model = LinearModel(loss, penalty).fit(X, y, weights)
    assert model.evidence_.converged and model.evidence_.reason
    least, rng = model.objective(X, y, weights), np.random.default_rng(0)
    for size in np.geomspace(1e-5, 0.1, 40):
        coef = model.coef_ + size * rng.standard_normal(5) * (rng.random(5) < 0.5)
        coef = coef if penalty.smooth else penalty.prox(coef, 1e-300)
        residuals = y - X @ coef - model.intercept_ - size * rng.standard_normal()
        assert np.average(loss.value(residuals), weights=weights) + penalty.value(coef) > least - 1e-9
    for solver in SOLVERS[1:]:
        try:
            other = LinearModel(loss, penalty, solver, tol=1e-4 if solver == "sgd" else None).fit(
                X, y, weights
            )
        except RegressoError as error:
            assert "needs" in str(error) and solver not in ("multipliers", "sgd")
            continue
        assert other.evidence_.converged, solver
        assert other.objective(X, y, weights) == pytest.approx(
            least, rel=5e-3 if solver == "sgd" else 1e-8
        ), solver


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("solver", ["auto", "multipliers"])
def test_quantile_lasso_against_a_linear_programme(seed, solver):
    X, y, _ = table(seed)
    n, eye = len(y), np.eye(len(y))
    costs = np.concatenate([np.full(10, 0.05), [0, 0], np.full(n, 0.7 / n), np.full(n, 0.3 / n)])
    best = linprog(costs, A_eq=np.hstack([X, -X, np.outer(np.ones(n), [1, -1]), eye, -eye]), b_eq=y)
    model = LinearModel("quantile:0.7", "l1", solver, alpha=0.05).fit(X, y)
    assert model.objective(X, y) == pytest.approx(best.fun, rel=1e-8)
    np.testing.assert_array_equal(model.coef_ == 0, best.x[:5] == best.x[5:10])


@pytest.mark.parametrize("loss", [o.Huber, o.EpsilonInsensitive, o.LogCosh, o.Cauchy])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_change_nothing(loss, unit):
    (X, y, _), raw = table(), table(raw=True)[0]
    expected = LinearModel(loss(0.5)).fit(X, y).predict(X)
    found = LinearModel(loss(0.5 * unit)).fit(raw, y * unit).predict(raw)
    np.testing.assert_allclose(found / unit, expected, atol=1e-6)


def test_group_lasso_on_raw_columns_meets_its_optimality_conditions():
    X, y, _ = table(raw=True)
    model = LinearModel(penalty=o.GroupLasso([0, 0, 1, 1, 2], 0.05)).fit(X, y)
    pull = (X - X.mean(axis=0)).T @ (y - model.predict(X)) / len(y)
    lengths = np.repeat(
        [np.hypot(*model.coef_[:2]), np.hypot(*model.coef_[2:4]), abs(model.coef_[4])], [2, 2, 1]
    )
    assert model.evidence_.converged
    np.testing.assert_allclose((pull - 0.05 * model.coef_ / lengths) / X.std(axis=0), 0, atol=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_long_table_under_the_squared_loss_meets_bounded_least_squares(intercept):
    X, y, weights = table(n=500)
    X = np.column_stack([X, X[:, 1], np.full(500, 0.5)])
    model = LinearModel(penalty=o.Box(-0.2, 1.5), fit_intercept=intercept).fit(X, y, weights)
    rows, roots = np.column_stack([X, np.full(500, float(intercept))]), np.sqrt(weights / weights.sum())
    best = lsq_linear(rows * roots[:, None], y * roots, ([-0.2] * 7 + [-99], [1.5] * 7 + [99]), tol=1e-14)
    assert model.objective(X, y, weights) == pytest.approx(best.cost, rel=1e-9)


def test_a_huber_loss_far_narrower_than_the_noise():
    X, y, _ = table()
    narrow, median = LinearModel("huber").fit(X, 1e8 * y), LinearModel("absolute").fit(X, 1e8 * y)
    assert narrow.evidence_.converged
    np.testing.assert_allclose(narrow.coef_, median.coef_, atol=100)


@pytest.mark.parametrize("storage", [sparse.csr_array, sparse.csc_matrix, aslinearoperator])
@pytest.mark.parametrize(
    ("loss", "penalty"), [("squared", "l2"), ("huber", "l1"), ("log_cosh", None), ("absolute", "l2")]
)
@pytest.mark.parametrize("intercept", [True, False])
def test_storage_and_weights_change_nothing(storage, loss, penalty, intercept):
    X, y, weights = table()
    X[np.abs(X) < 0.7] = 0
    model = LinearModel(loss, penalty, alpha=0.05, fit_intercept=intercept)
    expected = clone(model).fit(np.repeat(X, weights, axis=0), np.repeat(y, weights))
    model.fit(storage(X), y, weights)
    np.testing.assert_allclose(model.predict(storage(X)), expected.predict(X), atol=1e-6)
    assert intercept or model.intercept_ == 0


def test_auto_explains_its_choice():
    X, y, _ = table()
    twins = np.column_stack([X, X[:, 0] + 1e-4 * X[:, 1] ** 2])
    wide = sparse.random_array((80, 600), density=0.02, rng=0)
    for data, loss, penalty, solver, reason in [
        (X, "squared", "l2", "cholesky", "condition"),
        (aslinearoperator(X), "squared", "l2", "conjugate gradients", "operator"),
        (X, "squared", "l1", "active set", "lasso"),
        (X, "absolute", None, "interior point", "piecewise linear"),
        (X, "huber", "l2", "newton", "smooth"),
        (wide, "huber", "l2", "lbfgs", "600 columns"),
        (X, "huber", "l1", "accelerated", "condition"),
        (twins, "huber", "l1", "multipliers", "condition"),
        (X, "epsilon_insensitive", "l2", "multipliers", "kink"),
    ]:
        evidence = LinearModel(loss, penalty, alpha=0.01).fit(data, y).evidence_
        assert evidence.converged and evidence.solver.startswith(solver) and reason in evidence.reason


@pytest.mark.parametrize("solver", ["lbfgs", "multipliers", "matrix-free", "sgd"])
def test_a_spent_budget_warns(solver):
    with pytest.warns(ConvergenceWarning):
        assert not LinearModel(solver=solver, max_iter=1).fit(*table()).evidence_.converged


@pytest.mark.parametrize("solver", ["newton", "accelerated", "multipliers", "sgd"])
def test_degenerate_tables(solver):
    X, y, _ = table()
    padded = np.column_stack([X, X[:, 0], np.full(len(y), 0.1)])
    model = LinearModel("huber", solver=solver)
    np.testing.assert_allclose(model.fit(padded, y).predict(padded), model.fit(X, y).predict(X), atol=1e-3)
    np.testing.assert_allclose(model.fit(X, np.full(len(y), 4.0)).predict(X), 4.0)
    np.testing.assert_allclose(model.fit(X[:1], y[:1]).predict(X), y[0])
    X[3, 2] = np.inf
    with pytest.raises(DataError, match="row 3, column 2"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": "hubber"}, "Did you mean `huber`"),
        ({"loss": "quantile:1.5"}, "below 1"),
        ({"loss": "squared:2"}, "cannot take"),
        ({"loss": o.Huber}, "instance"),
        ({"penalty": "l1", "alpha": -1}, "at least 0"),
        ({"penalty": o.GroupLasso([0, 1])}, "2 labels"),
        ({"penalty": o.Box(1, 0)}, "lower bound"),
        ({"loss": "absolute", "solver": "newton"}, "needs a smooth loss.*multipliers"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(RegressoError, match=message):
        LinearModel(**arguments).fit(*table())


@pytest.mark.parametrize("loss", LOSSES, ids=name)
def test_slopes_match_values(loss):
    r = np.random.default_rng(0).standard_normal(50) * 3
    np.testing.assert_allclose(loss.slope(r), (loss.value(r + 1e-6) - loss.value(r - 1e-6)) / 2e-6, atol=1e-6)
    np.testing.assert_allclose(loss.smoothed_slope(r, 0.7), o.Loss.smoothed_slope(loss, r, 0.7), atol=1e-12)
