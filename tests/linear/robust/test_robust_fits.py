"""What Huber and quantile regression share: invariances, standard errors, outliers and messages."""

import numpy as np
import pytest
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from regresso import HuberRegressor, QuantileRegressor, RegressoError
from regresso.linalg.dataset import Dataset
from regresso.linear.reweighting import coordinates
from regresso.linear.robust.fit import outlier_rule
from regresso.linear.robust.huber import huber
from regresso.linear.robust.quantile import quantile_regression
from tests.linear.lasso.problems import PlainDesign
from tests.linear.robust.problems import assert_huber_optimal, assert_quantile_optimal, problem

pytestmark = pytest.mark.filterwarnings("error")
each_model = pytest.mark.parametrize("model", [HuberRegressor(alpha=0), QuantileRegressor(alpha=0)], ids=str)
each_solver = pytest.mark.parametrize("solver", [huber, quantile_regression])


def whitened_matrix(data):
    return coordinates.whitened_coordinates(data, True).apply(data).matrix()


@pytest.mark.parametrize("n", [60, 12_000])
def test_a_penalty_matrix_on_collinear_columns_of_any_design(n):
    X, y, rng = problem(5, n, 4)
    X, weights = np.column_stack([X, X[:, 0] - X[:, 1]]), rng.uniform(0.5, 2, n)
    differences = np.diff(np.eye(5), 2, axis=0)
    ridge, data = n / 20 * differences.T @ differences, Dataset(PlainDesign(X), y, weights)
    fit = huber(data, ridge=ridge)
    coef = fit.solution.coef[:, 0]
    assert_huber_optimal(X, y, weights, coef, fit.solution.intercept, fit.huber_scale, ridge @ coef)
    fit = quantile_regression(data, 0.3, ridge=ridge)
    assert_quantile_optimal(X, y, weights, 0.3, fit, 2 * ridge @ fit.solution.coef[:, 0])


@each_model
@pytest.mark.parametrize("size", [1e-9, 1e12])
def test_timestamps_and_tiny_targets(model, size):
    X, y, _ = problem(6, 101, 3)
    X[:, 0] = np.round(X[:, 0] * 1024) / 1024
    model.fit(X, y)
    coef, stderr, rows, units = model.coef_, model.stderr_, model.outlier_rows_, np.array([1024, 1e-8, 1e7])
    model.fit(X * units + [1.7e12, 0, 0], y * size)
    np.testing.assert_allclose(model.coef_ * units / size, coef, rtol=1e-8)
    np.testing.assert_allclose(model.stderr_ * units / size, stderr, rtol=1e-6)
    np.testing.assert_array_equal(model.outlier_rows_, rows)


@each_model
def test_how_far_out_an_outlier_lies_does_not_matter(model):
    X, y, _ = problem(7, 61, 2)
    fits = [model.fit(X, np.where(np.arange(61) % 20 == 3, far, y)).coef_ for far in (1e3, 1e15)]
    np.testing.assert_allclose(*fits, rtol=1e-8)


@each_model
@pytest.mark.parametrize("noise", [0.05, 0])
def test_a_calibration_line_names_its_three_bad_readings(model, noise):
    x = np.linspace(0, 10, 24)[:, None]
    y = 0.4 + 2.1 * x[:, 0] + noise * np.random.default_rng(0).standard_normal(24)
    y[[3, 11, 20]] += [4, -2.5, 6]
    model.fit(x, y)
    assert model.outlier_rows_.tolist() == [3, 11, 20]
    assert abs(model.coef_[0] - 2.1) <= 3 * model.stderr_[0] + 1e-10
    assert model.noise_scale_ == pytest.approx(noise, rel=0.3, abs=1e-10)
    assert model.stderr_[0] == pytest.approx(noise / np.sqrt(21 * x.var()), rel=1, abs=1e-10)


@each_solver
@pytest.mark.parametrize("weighted", [False, True])
def test_standard_errors_match_the_spread_over_samples(solver, weighted):
    X, _, rng = problem(8, 300, 2)
    weights = rng.uniform(0.2, 3, 300) if weighted else None
    fits = [solver(Dataset(X + 5, rng.standard_t(4, 300), weights)) for _ in range(250)]
    spread = np.std([np.append(fit.solution.intercept, fit.solution.coef) for fit in fits], axis=0)
    np.testing.assert_allclose(np.mean([fit.stderr for fit in fits], axis=0), spread, rtol=0.2)


@each_solver
def test_gaussian_noise_rarely_has_an_outlier(solver):
    X, _, rng = problem(9, 80, 2)
    assert sum(len(solver(Dataset(X, rng.standard_normal(80))).outliers) > 0 for _ in range(100)) <= 5


@each_model
def test_weights_repeats_constants_and_duplicates(model):
    X, y, rng = problem(10, 41, 3)
    times = rng.integers(0, 4, 41)
    repeated = model.fit(X.repeat(times, axis=0), y.repeat(times)).coef_
    np.testing.assert_allclose(model.fit(X, np.where(times, y, 1e30), times).coef_, repeated, rtol=1e-9)
    single = model.fit(X[:, :1], y).coef_[0]
    model.fit(np.column_stack([X[:, 0], X[:, 0], np.full(41, 0.1)]), y)
    np.testing.assert_allclose(model.coef_, [single / 2, single / 2, 0], rtol=1e-9)
    model.fit(X, np.full(41, 0.3))
    assert not model.coef_.any() and model.intercept_ == 0.3 and not len(model.outlier_rows_)


@pytest.mark.parametrize(
    "model", [HuberRegressor(max_iter=1), QuantileRegressor(alpha=0, max_iter=2)], ids=str
)
def test_a_spent_budget_is_said(model):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model.fit(*problem(11, 50, 3)[:2])


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (QuantileRegressor(quantile=1), "`quantile` must be a number above 0 and below 1"),
        (QuantileRegressor(alpha=-1), "`alpha`"),
        (QuantileRegressor(solver_options=3), "`solver_options`"),
        (HuberRegressor(alpha=-1), "`alpha`"),
        (HuberRegressor(epsilon=0.5), "`epsilon`"),
    ],
)
def test_bad_arguments_are_named(model, words):
    with pytest.raises(RegressoError, match=words):
        model.fit(*problem(0, 10, 3)[:2])


@pytest.mark.parametrize("step", [1, 5])
def test_the_outlier_rule_reads_all_rows_or_a_sample(step):
    count = 100_000
    residuals = np.random.default_rng(20).normal(1, 2, count)
    residuals[::101] = 1e6
    median, scale, bound = outlier_rule(residuals[::step], None, 3, count, 0.0)
    assert median == pytest.approx(1, abs=0.08) and scale == pytest.approx(2, rel=0.02)
    assert bound / scale == pytest.approx(stats.norm.isf(0.01 / 2 / count), rel=1e-3)


def test_the_outlier_rule_marks_nothing_within_rounding_or_without_freedom():
    assert outlier_rule(np.array([0, 0, 0, 0, 1e-12]), None, 1, 5, 1e-9)[2] == 1e-9
    _, scale, bound = outlier_rule(np.zeros(2), None, 2, 2, 0.0)
    assert np.isnan(scale) and bound == np.inf


@each_solver
@pytest.mark.parametrize("whiten_first", [0.0, np.inf])
def test_a_stored_and_an_implicit_matrix_give_one_fit(solver, whiten_first, monkeypatch):
    X, y, _ = problem(21, 301, 4)
    stored, kinds = solver(Dataset(X, y)), [type(whitened_matrix(Dataset(X, y)))]
    monkeypatch.setattr(coordinates, "DENSE_CELLS", 0)
    monkeypatch.setattr(coordinates, "WHITEN_FIRST", whiten_first)
    implicit = solver(Dataset(X, y))
    assert type(whitened_matrix(Dataset(X, y))) not in kinds
    np.testing.assert_allclose(implicit.solution.coef, stored.solution.coef, rtol=1e-7)
    np.testing.assert_allclose(implicit.stderr, stored.stderr, rtol=1e-6)
