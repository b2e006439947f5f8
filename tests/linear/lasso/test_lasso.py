"""`Lasso`, `ElasticNet` and their paths, against published figures and the optimality conditions."""

import json

import mpmath
import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

from regresso import DataError, ElasticNet, Lasso, RegressoError, Ridge, enet_path, lasso_path
from regresso.linalg.dataset import Dataset
from regresso.linear.lasso import working as lasso_working
from regresso.linear.lasso.elastic_net import elastic_net
from tests.linear.lasso.problems import PlainDesign, problem, violation
from tests.shared import case_files, check_case, reference

pytestmark = pytest.mark.filterwarnings("error")
SHAPES = [(80, 12, 1.0), (30, 90, 1.0), (60, 700, 1.0), (300, 900, 0.03)]


@pytest.mark.parametrize("path", case_files("Lasso", "ElasticNet"))
def test_cases(path):
    check_case(path)


def test_prostate_lasso_of_the_elements_of_statistical_learning():
    published = json.loads(reference("published.json").read_text())["esl_table_3_3"]["lasso"]
    cells = np.loadtxt(reference("tables/prostate.csv"), delimiter=",", skiprows=1, dtype=str)
    X, y, train = cells[:, :8].astype(float), cells[:, 8].astype(float), cells[:, 9] == "T"
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    model = Lasso(published["penalty"], penalty_factor=X[train].std(axis=0)).fit(X[train], y[train])
    found, error = np.append(model.intercept_, model.coef_), np.mean((y - model.predict(X))[~train] ** 2)
    np.testing.assert_allclose(found, published["printed"]["coef"], atol=5e-4)
    np.testing.assert_allclose(found, published["recomputed"]["coef"], atol=1e-7)
    assert error == pytest.approx(published["recomputed"]["test_mse"], rel=1e-7)


def test_diabetes_path_turns_at_the_published_knots():
    published = json.loads(reference("published.json").read_text())["lars_diabetes"]["recomputed"]
    values = np.loadtxt(reference("tables/diabetes.csv"), delimiter=",", skiprows=1)
    values -= values.mean(axis=0)
    X, y = values[:, :10] / np.linalg.norm(values[:, :10], axis=0), values[:, 10]
    around = np.outer(published["lasso_knots"], [1 + 1e-7, 1 - 1e-7]).ravel()
    coefs = lasso_path(X, y, alphas=np.append(around, 0) / len(y))[1]
    changes = (coefs[:, 1::2] != 0).astype(int) - (coefs[:, :-1:2] != 0)
    assert list(np.arange(1, 11) @ changes) == published["lasso_events"]
    np.testing.assert_allclose(coefs[:, -1], published["least_squares_coef"], rtol=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_agrees_with_a_general_convex_solver(seed):
    X, y, rng = problem(seed, 25, 8 + 4 * seed)
    p, ratio, weights = X.shape[1], [1.0, 0.6][seed % 2], rng.uniform(0.2, 2, 25)
    shares = weights / weights.sum()
    A, b = X - shares @ X, y - shares @ y

    def objective(parts):
        coef = parts[:p] - parts[p:]
        residuals, ridge = b - A @ coef, 0.1 * (1 - ratio) * coef
        slope = ridge - (shares * residuals) @ A
        value = (shares @ residuals**2 + ridge @ coef) / 2 + 0.1 * ratio * parts.sum()
        return value, np.append(slope, -slope) + 0.1 * ratio

    options = {"ftol": 0, "gtol": 1e-12}
    parts = optimize.minimize(
        objective, np.zeros(2 * p), jac=True, bounds=[(0, None)] * 2 * p, options=options
    ).x
    model = ElasticNet(0.1, l1_ratio=ratio).fit(X, y, weights)
    np.testing.assert_allclose(model.coef_, parts[:p] - parts[p:], atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("n", "p", "fill"), SHAPES)
def test_optimality_with_every_option(seed, n, p, fill):
    X, y, rng = problem(seed, n, p, fill)
    weights, factors = rng.integers(0, 4, n).astype(float), rng.choice([0.5, 1, 3], p)
    factors[: seed % 3] = 0
    alpha, ratio, positive = 10 ** rng.uniform(-4, -1), [1, 1, 0.5, 0.02, 0][seed % 5], seed % 4 == 3
    model = ElasticNet(
        alpha, l1_ratio=ratio, penalty_factor=factors, positive=positive, fit_intercept=seed != 2
    )
    model.fit(sparse.csr_array(X) if fill < 1 else X, y, weights)
    found = violation(X, y, model.coef_, model.intercept_, alpha, ratio, factors, weights, positive)
    assert found < (1e-5 if "descent" in model.evidence_.solver else 1e-8)
    assert 0 <= model.dual_gap_ < 1e-6 * y.var()
    assert not positive or model.coef_.min() >= 0
    assert seed == 2 or abs(weights @ (y - model.predict(X))) < 1e-9


@pytest.mark.parametrize(("n", "p", "fill"), [*SHAPES, (2000, 4000, 0.005)])
def test_every_point_of_a_path_is_optimal(monkeypatch, n, p, fill):
    monkeypatch.setattr(lasso_working, "SHED_FROM", 0)
    X, y, _ = problem(1, n, p, fill)
    given = sparse.csc_array(X) if fill < 1 else X
    alphas, coefs, gaps, intercepts = lasso_path(given, y, eps=0.003, alphas=40, fit_intercept=True)
    assert not coefs[:, 0].any() and coefs[:, 1].any()
    assert max(violation(given, y, *fit) for fit in zip(coefs.T, intercepts, alphas)) < 1e-5
    assert gaps.max() < 1e-6 * y.var()


def rare_words(seed, n=400, p=1500):
    """Standardised counts, in which words that occur once or twice copy and mimic each other."""
    rng = np.random.default_rng(seed)
    X = np.zeros((n, p))
    np.add.at(X, (np.arange(20 * n) // 20, (p ** rng.random(20 * n) - 1).astype(int)), 1.0)
    X /= np.where(X.any(axis=0), X.std(axis=0), 1.0)
    return X, X[:, :30] @ rng.standard_normal(30) + 5 * rng.standard_normal(n), rng


@pytest.mark.parametrize(("threads", "ratio", "positive"), [(1, 1.0, False), (2, 1.0, True), (2, 0.3, False)])
def test_penalties_in_lockstep_reach_every_optimum(monkeypatch, threads, ratio, positive):
    monkeypatch.setattr(lasso_working, "MOST_COLUMNS", 50)  # No factors can come to the rescue.
    monkeypatch.setattr("regresso.linear.lasso.wide.worker_count", lambda: threads)
    X, y, rng = rare_words(threads)
    weights, factors = rng.integers(0, 3, len(y)).astype(float), rng.choice([1.0, 2.0], X.shape[1])
    factors[:2] = 0
    alphas, coefs, gaps, intercepts = enet_path(
        sparse.csc_array(X), y, l1_ratio=ratio, eps=0.01, alphas=45, fit_intercept=True,
        sample_weight=weights, penalty_factor=factors, positive=positive,
    )  # fmt: skip
    for fit in zip(coefs.T, intercepts, alphas):
        assert violation(X, y, *fit, ratio, factors, weights, positive) < 3e-6
    assert gaps.max() < 1e-6 * y.var()
    assert not positive or coefs.min() >= 0


def test_other_methods_finish_what_lockstep_cannot(monkeypatch):
    monkeypatch.setattr(lasso_working, "SWEEPS_PER_ROUND", 1)
    monkeypatch.setattr(lasso_working, "LOCKSTEP_ROUNDS", 2)
    X, y, _ = problem(2, 500, 900, 0.02)
    alphas, coefs, _, intercepts = lasso_path(sparse.csc_array(X), y, eps=0.02, alphas=20, fit_intercept=True)
    assert max(violation(X, y, *fit) for fit in zip(coefs.T, intercepts, alphas)) < 1e-5


def test_tol_bounds_the_gap_and_saves_rounds():
    X, y, _ = rare_words(0)
    rounds = []
    for tol in (1e-2, 1e-9):
        alphas, coefs, gaps, intercepts, taken = lasso_path(
            sparse.csc_array(X), y, eps=0.01, alphas=30, fit_intercept=True, tol=tol, return_n_iter=True
        )
        assert max(violation(X, y, *fit) for fit in zip(coefs.T, intercepts, alphas)) < tol**0.5
        assert gaps.max() < tol * y.var()  # That is what scikit-learn promises.
        rounds.append(sum(taken))
    assert rounds[0] < rounds[1] / 2
    with pytest.raises(RegressoError, match="tol"):
        Lasso(tol=-1.0).fit(X, y)


@pytest.mark.parametrize(("alpha", "solver"), [(0.5, "working sets"), (0.002, "active set")])
def test_one_tall_fit_takes_all_cross_products_only_if_it_needs_many_columns(alpha, solver):
    X, y, _ = problem(3, 700, 620, shared=0)
    model = Lasso(alpha).fit(X, y)
    assert model.evidence_.solver.startswith(solver) and model.coef_.any()
    assert violation(X, y, model.coef_, model.intercept_, alpha) < 1e-8


def test_path_matches_scikit_learn_when_that_runs_to_the_end():
    X, y, _ = problem(2, 60, 9)
    ours, theirs = (
        enet_path(X, y, alphas=20),
        linear_model.enet_path(X, y, alphas=20, tol=1e-13, max_iter=10**5),
    )
    np.testing.assert_allclose(ours[0], theirs[0])
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-8)


@pytest.mark.parametrize(("n", "p", "fill"), SHAPES)
def test_storage_does_not_matter(n, p, fill):
    X, y, _ = problem(3, n, p, fill)
    X = X.astype(np.float32).astype(float)
    expected, kept = Lasso(0.02).fit(X, y).coef_, X.copy()
    forms = [np.asfortranarray(X), X.astype(np.float32), X.repeat(2, axis=1)[:, ::2], sparse.coo_array(X)]
    for form in forms:
        np.testing.assert_allclose(Lasso(0.02).fit(form, y).coef_, expected, atol=1e-6)
    np.testing.assert_allclose(elastic_net(Dataset(PlainDesign(X), y), 0.02).coef[:, 0], expected, atol=1e-9)
    assert (kept == X).all()


@pytest.mark.parametrize(("n", "p", "fill"), SHAPES)
@pytest.mark.parametrize("size", [1e-9, 1e12])
def test_units_and_timestamps_do_not_matter(n, p, fill, size):
    X, y, rng = problem(4, n, p, fill)
    X[:, 0] = np.round(X[:, 0] * 1024) / 1024
    expected, units = Lasso(0.02).fit(X, y).coef_, 10.0 ** rng.integers(-8, 9, p)
    units[0] = 1024
    X = X * units
    X[:, 0] += 1.7e12
    model = Lasso(0.02 * size, penalty_factor=units).fit(sparse.csr_array(X) if fill < 1 else X, y * size)
    assert ((model.coef_ != 0) == (expected != 0)).all()
    np.testing.assert_allclose(model.coef_ * units / size, expected, atol=1e-6)


def test_ill_conditioned_columns_are_refined():
    x = np.linspace(0, 1, 40)
    X, y = x[:, None] ** np.arange(1, 9), np.sin(9 * x)
    model = Lasso(1e-13, fit_intercept=False).fit(X, y)
    with mpmath.workdps(50):
        A = mpmath.matrix(X.tolist())
        right = A.T * mpmath.matrix(y.tolist()) - 40 * 1e-13 * mpmath.matrix(np.sign(model.coef_).tolist())
        exact = np.array(mpmath.lu_solve(A.T * A, right).tolist(), dtype=float).ravel()
    np.testing.assert_allclose(model.coef_, exact, rtol=1e-8)


@pytest.mark.parametrize(("n", "p", "fill"), SHAPES)
def test_warm_start_reaches_the_same_fit(n, p, fill):
    X, y, rng = problem(5, n, p, fill)
    model, expected = Lasso(0.05, warm_start=True), Lasso(0.05).fit(X, y)
    model.coef_ = rng.standard_normal(p)
    np.testing.assert_allclose(model.fit(X, y).coef_, expected.coef_, atol=1e-9)
    assert model.fit(X, y).n_iter_ == 1


def test_several_targets_and_the_unpenalised_and_ridge_ends():
    X, y, _ = problem(6, 50, 5)
    both = Lasso(0.1).fit(X, np.column_stack([y, -2 * y]))
    np.testing.assert_allclose(both.coef_[1], Lasso(0.1).fit(X, -2 * y).coef_)
    np.testing.assert_allclose(Lasso(0).fit(X, y).coef_, np.linalg.lstsq(X - X.mean(axis=0), y)[0])
    np.testing.assert_allclose(ElasticNet(0.1, l1_ratio=0).fit(X, y).coef_, Ridge(5).fit(X, y).coef_)


@pytest.mark.parametrize("p", [4, 300])
def test_constant_target_single_column_and_duplicates(p):
    X, y, _ = problem(7, 40, p)
    flat = Lasso(0.1).fit(X, np.full(40, 0.3))
    assert not flat.coef_.any() and flat.intercept_ == pytest.approx(0.3)
    slope = np.cov(X[:, 0], y, ddof=0)[0, 1]
    assert Lasso(0.1).fit(X[:, :1], y).coef_[0] == pytest.approx((slope - 0.1) / X[:, 0].var())
    twice = np.column_stack([X, X, np.full(40, 0.1)])
    np.testing.assert_allclose(Lasso(0.01).fit(twice, y).predict(twice), Lasso(0.01).fit(X, y).predict(X))


def test_dependent_unpenalised_columns_fit_exactly():
    for seed in range(20):
        X, y, _ = problem(seed, 4, 250)
        model = Lasso(0.1, penalty_factor=np.arange(250) >= 40).fit(X, y)
        np.testing.assert_allclose(model.predict(X), y, atol=1e-8)


def test_a_spent_budget_is_said_and_the_gap_bounds_the_loss():
    X, y, _ = problem(8, 30, 90)

    def loss(model):
        return np.mean((y - model.predict(X)) ** 2) / 2 + 1e-3 * np.abs(model.coef_).sum()

    with pytest.warns(ConvergenceWarning, match="did not converge"):
        early = Lasso(1e-3, max_iter=2).fit(X, y)
    assert 0 < loss(early) - loss(Lasso(1e-3).fit(X, y)) <= early.dual_gap_
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        lasso_path(X, y, max_iter=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"alpha": -1}, "`alpha` must be a number at least 0"),
        ({"l1_ratio": 2}, "`l1_ratio`"),
        ({"penalty_factor": [1, 2]}, "one per column"),
        ({"penalty_factor": [1, -2, 1]}, "-2 for column 1"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises(RegressoError, match=words):
        ElasticNet(**options).fit(*problem(0, 10, 3)[:2])


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_a_missing_value_in_wide_data_is_placed(form):
    X, y, _ = problem(0, 200, 700, 0.03)
    X[7, 333] = np.nan
    with pytest.raises(DataError, match="row 7, column 333"):
        Lasso().fit(form(X), y)
