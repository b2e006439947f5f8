"""Kernel and local-polynomial regression, against weighted least squares done plainly."""

import numpy as np
import pytest
from sklearn.preprocessing import PolynomialFeatures

from regresso import DataError, KernelRegressor, LocalRegressor, RegressoError
from regresso.local import bandwidth as bandwidths
from regresso.local import polynomial


def equivalent_kernel(X, query, bandwidth, degree, weights):
    near = weights * np.exp(-(((X - query) / bandwidth) ** 2).sum(axis=1) / 2)
    design = PolynomialFeatures(degree).fit_transform(X - query)
    return np.linalg.solve(design.T @ (near[:, None] * design), design.T * near)[0]


def smoother(degree, bandwidth="auto"):
    return LocalRegressor(bandwidth, degree=degree) if degree else KernelRegressor(bandwidth)


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("bandwidth", [[0.15], [0.3, 0.5]])
def test_equals_the_formula(degree, bandwidth):
    rng = np.random.default_rng(degree)
    X, queries = rng.random((60, len(bandwidth))).round(1), rng.random((9, len(bandwidth)))
    y, weights = np.sin(4 * X.sum(axis=1)) + 0.1 * rng.normal(size=60), 0.2 + rng.random(60)
    model = smoother(degree, bandwidth).fit(X, y, sample_weight=weights)
    rows = np.array([equivalent_kernel(X, query, bandwidth, degree, weights) for query in queries])
    others = np.array(
        [equivalent_kernel(X, X[i], bandwidth, degree, weights * (np.arange(60) != i)) for i in range(60)]
    )
    noise = np.mean((y - others @ y) ** 2 / (1 / weights + others**2 @ (1 / weights)))
    values, errors = model.predict(queries, return_std=True)
    np.testing.assert_allclose(values, rows @ y, atol=1e-8)
    np.testing.assert_allclose(model.leave_one_out(), others @ y, atol=1e-8)
    np.testing.assert_allclose(errors, np.sqrt(noise * rows**2 @ (1 / weights)), rtol=1e-7)


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_a_long_column_stays_close_to_the_formula(degree):
    rng = np.random.default_rng(0)
    X, queries = rng.random((20_000, 1)), np.linspace(0, 1, 9)[:, None]
    y = np.sin(9 * X[:, 0]) + 0.3 * rng.normal(size=20_000)
    expected = [equivalent_kernel(X, query, 0.02, degree, 1.0) @ y for query in queries]
    np.testing.assert_allclose(smoother(degree, 0.02).fit(X, y).predict(queries), expected, atol=1e-3)


def test_local_linear_beats_nadaraya_watson_at_a_boundary():
    rng = np.random.default_rng(1)
    X, ends = rng.random((400, 1)), np.array([[0.0], [1.0]])
    y = np.exp(2 * X[:, 0]) + 0.05 * rng.normal(size=400)
    flat, linear = (np.abs(smoother(d, 0.05).fit(X, y).predict(ends) - np.exp([0, 2])) for d in (0, 1))
    assert (linear < flat / 3).all()


def test_far_from_the_data():
    X = np.arange(20.0)[:, None]
    y, far = 3 * X[:, 0] + 1, np.array([[-1e6], [1e6]])
    assert KernelRegressor(0.01).fit(X, y).predict(far) == pytest.approx([1, 58])
    assert LocalRegressor(0.01).fit(X, y).predict(far) == pytest.approx(3 * far[:, 0] + 1)
    for degree in range(3):
        assert np.isfinite(smoother(degree).fit(X, y).predict(far * 1e300)).all()


@pytest.mark.parametrize("degree", [0, 1])
def test_tuning_ignores_units_and_a_useless_column(degree):
    rng = np.random.default_rng(2)
    X, queries = rng.random((250, 2)), rng.random((200, 2))
    y = np.sin(8 * X[:, 0]) + 0.2 * rng.normal(size=250)
    model, units, origin = smoother(degree).fit(X, y), np.array([1e-9, 1e7]), np.array([0, 1e12])
    assert np.std(model.predict(queries) - np.sin(8 * queries[:, 0])) < 0.09
    assert model.bandwidth_[1] > 3 * model.bandwidth_[0]
    moved = smoother(degree).fit(X * units + origin, y).predict(queries * units + origin)
    np.testing.assert_allclose(moved, model.predict(queries), atol=1e-8)


def test_the_tuned_bandwidth_has_nearly_the_least_error_and_copies_do_not_shrink_it():
    rng = np.random.default_rng(3)
    X = rng.random((150, 1))
    y = np.sin(8 * X[:, 0]) + 0.3 * rng.normal(size=150)
    errors = [
        np.mean((KernelRegressor(h).fit(X, y).leave_one_out() - y) ** 2) for h in np.geomspace(0.003, 1, 40)
    ]
    model = KernelRegressor().fit(X, y)
    assert np.mean((model.leave_one_out() - y) ** 2) < 1.005 * min(errors)
    assert KernelRegressor().fit(np.tile(X, (3, 1)), np.tile(y, 3)).bandwidth_ == pytest.approx(
        model.bandwidth_
    )


@pytest.mark.parametrize("degree", [0, 1])
def test_tuning_on_merged_cells_nearly_minimises_the_exact_error(degree):
    rng = np.random.default_rng(5)
    X = rng.random((600, 1))
    y = np.sin(20 * X[:, 0]) + 0.3 * rng.normal(size=600)
    tuned, *given = (
        np.mean((smoother(degree, h).fit(X, y).leave_one_out() - y) ** 2)
        for h in ["auto", *np.geomspace(0.004, 0.04, 12)]
    )
    assert tuned < 1.005 * min(given)


def test_tied_values_are_averaged():
    X, y = np.tile([0.0, 1.0, 2.0], 10)[:, None], np.random.default_rng(4).normal(size=30)
    for degree in range(3):
        assert smoother(degree, 1e-3).fit(X, y).predict(X[:3]) == pytest.approx(
            y.reshape(10, 3).mean(axis=0), abs=0.01
        )
        assert smoother(degree).fit(0 * X, y).predict(X[:3]) == pytest.approx(y.mean())


@pytest.mark.parametrize("bandwidth", ["auto", 1.0, 5.0])
@pytest.mark.parametrize("degree", [1, 2])
def test_a_spike_on_a_line_is_removed(bandwidth, degree):
    X = np.arange(40.0)[:, None]
    y = 2 * X[:, 0] + 100 * (X[:, 0] == 17)
    model = LocalRegressor(bandwidth, degree=degree, iterations=3).fit(X, y)
    np.testing.assert_allclose(model.predict(X), 2 * X[:, 0], atol=1e-6)
    assert model.robust_weights_[17] == 0


def test_bad_input_is_named():
    with pytest.raises(RegressoError, match="bandwidth"):
        KernelRegressor([1, 2]).fit(np.eye(3), [1, 2, 3])
    with pytest.raises(DataError, match="limit"):
        LocalRegressor(degree=2).fit(np.eye(40), np.ones(40))


@pytest.mark.parametrize(("exact_points", "tolerance"), [(1_000, 1e-8), (999, 2e-3)])
def test_a_column_follows_the_formula_whether_or_not_it_is_merged_into_cells(
    monkeypatch, exact_points, tolerance
):
    monkeypatch.setattr(polynomial, "EXACT_POINTS", exact_points)
    rng = np.random.default_rng(6)
    X, queries = rng.random((1_000, 1)), np.linspace(0, 1, 9)[:, None]
    y = np.sin(9 * X[:, 0]) + 0.3 * rng.normal(size=1_000)
    model = smoother(1, 0.05).fit(X, y)
    assert model.model_._fits[0].is_window == (exact_points < 1_000)
    expected = [equivalent_kernel(X, query, 0.05, 1, 1.0) @ y for query in queries]
    np.testing.assert_allclose(model.predict(queries), expected, atol=tolerance)


@pytest.mark.parametrize(("all_points", "most_columns"), [(250, 2), (249, 2), (250, 1)])
def test_tuning_finds_the_surface_on_either_side_of_its_limits(monkeypatch, all_points, most_columns):
    monkeypatch.setattr(bandwidths, "ALL_POINTS", all_points)
    monkeypatch.setattr(bandwidths, "MOST_COLUMNS_TUNED", most_columns)
    rng = np.random.default_rng(7)
    X, queries = rng.random((250, 2)), rng.random((200, 2))
    model = smoother(1).fit(X, np.sin(5 * X[:, 0]) + 0.1 * rng.normal(size=250))
    assert model.model_.kernel.most == (0 if all_points == 250 else bandwidths.NEAREST_POINTS)
    in_deviations = model.bandwidth_ / X.std(axis=0)
    assert np.isclose(*in_deviations) == (most_columns == 1)
    assert np.std(model.predict(queries) - np.sin(5 * queries[:, 0])) < 0.06
