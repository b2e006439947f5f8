"""The Gaussian mixture, against least squares and against conditioning done plainly."""

import numpy as np
import pytest
from scipy import stats

from regresso import GaussianMixtureRegressor
from regresso.local import mixture_fitting


def branches(rng, n):
    x = rng.normal(size=n)
    return x[:, None], np.where(rng.random(n) < 0.3, 3 + 2 * x, -x) + 0.3 * rng.normal(size=n)


def test_one_component_is_least_squares():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(80, 3)), rng.random(80)
    y, design = X @ [1, -2, 3] + rng.normal(size=80), np.column_stack([X, np.ones(80)])
    expected = design @ np.linalg.lstsq(design * weights[:, None] ** 0.5, y * weights**0.5)[0]
    awkward = np.column_stack([X * [1e-8, 1, 1e8], X[:, 1], np.full(80, 7.0)])
    for columns in (X, awkward):
        model = GaussianMixtureRegressor(1).fit(columns, y, sample_weight=weights)
        np.testing.assert_allclose(model.predict(columns), expected, atol=1e-11)
    assert GaussianMixtureRegressor().fit(X, y).n_components_ == 1


def test_equals_the_conditional_formula():
    rng = np.random.default_rng(1)
    model, x = GaussianMixtureRegressor(3).fit(*branches(rng, 500)), np.linspace(-3, 3, 7)[:, None]
    (x_mean, y_mean), ((xx, xy), (_, yy)) = model.means_.T, model.covariances_.transpose(1, 2, 0)
    shares = model.weights_ * stats.norm.pdf(x, x_mean, xx**0.5)
    shares /= shares.sum(axis=1, keepdims=True)
    means, variances = y_mean + xy / xx * (x - x_mean), yy - xy**2 / xx
    mean, spread = model.predict(x, return_std=True)
    assert mean == pytest.approx((shares * means).sum(axis=1))
    assert spread**2 == pytest.approx((shares * (variances + means**2)).sum(axis=1) - mean**2)
    for level in (0.01, 0.5, 0.9):
        found = model.predict_quantiles(x, level)[:, None]
        assert (shares * stats.norm.cdf(found, means, variances**0.5)).sum(axis=1) == pytest.approx(level)
    assert np.isfinite(model.predict_quantiles([[1e200], [-1e9]])).all()


def test_finds_two_branches_and_covers_new_rows():
    rng = np.random.default_rng(2)
    model, (X, y) = GaussianMixtureRegressor().fit(*branches(rng, 2000)), branches(rng, 4000)
    assert sorted(model.weights_) == pytest.approx([0.3, 0.7], abs=0.03)
    lower, upper = model.predict_interval(X, 0.9)
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.02)


def test_starts_reach_the_same_mixture_together_or_apart(monkeypatch):
    X, y = branches(np.random.default_rng(3), 300)
    step, widths = mixture_fitting._ExpectationMaximisation.step, []

    def counted_step(self, mixtures):
        widths.append(len(mixtures.shares))
        return step(self, mixtures)

    monkeypatch.setattr(mixture_fitting._ExpectationMaximisation, "step", counted_step)
    together = GaussianMixtureRegressor(2, tol=1e-10).fit(X, y).predict(X)
    assert max(widths) == mixture_fitting.STARTS
    widths.clear()
    monkeypatch.setattr(mixture_fitting, "PIECE_CELLS", 1_000)
    np.testing.assert_allclose(
        GaussianMixtureRegressor(2, tol=1e-10).fit(X, y).predict(X), together, atol=1e-5
    )
    assert max(widths) == 1


def test_an_impatient_search_tries_fewer_sizes_and_finds_the_same(monkeypatch):
    X, y = branches(np.random.default_rng(4), 300)
    fit, tried = mixture_fitting._ExpectationMaximisation.fit, []

    def counted_fit(self, count, seed):
        tried.append(count)
        return fit(self, count, seed)

    monkeypatch.setattr(mixture_fitting._ExpectationMaximisation, "fit", counted_fit)
    for cheap_rows, n_sizes in ((300, len(mixture_fitting.SIZES)), (100, 1 + mixture_fitting.PATIENCE)):
        monkeypatch.setattr(mixture_fitting, "CHEAP_ROWS", cheap_rows)
        tried.clear()
        assert GaussianMixtureRegressor().fit(X, y).n_components_ == 2
        assert len(tried) == n_sizes


@pytest.mark.parametrize(("least_rows", "n_components"), [(200, 2), (201, 1)])
def test_too_few_rows_to_choose_give_one_component(monkeypatch, least_rows, n_components):
    monkeypatch.setattr(mixture_fitting, "LEAST_ROWS_TO_CHOOSE", least_rows)
    assert (
        GaussianMixtureRegressor().fit(*branches(np.random.default_rng(5), 200)).n_components_ == n_components
    )


def test_the_held_out_rows_come_from_all_over_a_sorted_table(monkeypatch):
    X, y = branches(np.random.default_rng(6), 200)
    order = X[:, 0].argsort()
    log_densities, held = mixture_fitting.Mixture.log_densities, []

    def recorded(self, Z, targets):
        held.append(Z)
        return log_densities(self, Z, targets)

    monkeypatch.setattr(mixture_fitting.Mixture, "log_densities", recorded)
    GaussianMixtureRegressor(max_iter=1).fit(X[order], y[order])
    assert held[0].min() < -1 and held[0].max() > 1
