"""The filters and smoothers against the same models written as one multivariate normal."""

import numpy as np
import pytest

from regresso.linear.states import kalman
from regresso.linear.states.models import models_for
from regresso.linear.states.regressors import regress_changes
from regresso.linear.states.season_kernels import filter_phases, moving_lines, smooth_phases

N, AHEAD = 30, 6


def covariances(model, n):
    """Of the level and of the transient, but for the level's unknown start."""
    _, walk, slope_kept, slope, drift_kept, drift, transient_kept, transient = model
    lags, sums = np.abs(np.subtract.outer(*[np.arange(n)] * 2)), np.tri(n)
    changes = walk * np.eye(n) + slope * slope_kept**lags + drift * drift_kept**lags
    return sums @ changes @ sums.T, transient * transient_kept**lags


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    w = rng.uniform(0.3, 2, N)
    w[[4, 5, 17, N - 1]] = 0
    return rng.normal(0.2, 1, N).cumsum(), w


def projection(covariance, w, noise):
    """The precision of the values that were seen, once their unknown mean is taken out; and its log determinant."""
    seen = w > 0
    inverse = np.linalg.inv(covariance[:N, :N][np.ix_(seen, seen)] + np.diag(noise / w[seen]))
    ones = inverse.sum(axis=0)
    return inverse - np.outer(ones, ones) / ones.sum(), np.log(ones.sum()) - np.linalg.slogdet(inverse)[1]


def expected(covariance, cross, z, w, noise):
    """The conditional mean of what has the covariance `cross` with the series, and shares its unknown mean."""
    seen = w > 0
    own = covariance[:N, :N][np.ix_(seen, seen)] + np.diag(noise / w[seen])
    scores = projection(covariance, w, noise)[0] @ z[seen]
    return np.mean(z[seen] - own @ scores) + cross[..., :N][..., seen] @ scores


def test_each_model_has_the_likelihood_and_forecast_of_its_normal(series):
    (z, w), models, ahead = series, models_for(N), np.array([AHEAD])
    states, _ = kalman.filter_models(z, w, models.table, models.scored, models.scored_reach, np.ones(N))
    rows, columns = np.triu_indices(4)
    for k in range(0, len(models.prior), 7):
        model = models.table[:, k]
        covariance = sum(covariances(model, N + AHEAD))
        precision, logs = projection(covariance, w, model[0])
        assert states[14, k] == pytest.approx(z[w > 0] @ precision @ z[w > 0], rel=1e-4)
        assert states[15, k] == pytest.approx(logs, abs=2e-3)
        loadings = np.append(1, models.reach(ahead)[0, :, k])
        assert loadings @ states[:4, k] == pytest.approx(
            expected(covariance, covariance[-1], z, w, model[0]), abs=1e-3
        )
        # The variance of a value given the others is the inverse of its precision among them all.
        known = np.append((w > 0).nonzero()[0], N + AHEAD - 1)
        inverse = np.linalg.inv(covariance[np.ix_(known, known)] + np.diag(np.append(model[0] / w[w > 0], 1)))
        variance = 1 / (inverse[-1, -1] - inverse[-1].sum() ** 2 / inverse.sum()) - 1
        pairs = loadings[rows] * loadings[columns] * (1 + (rows != columns))
        assert pairs @ states[4:14, k] + models.future_variance(ahead)[0, k] == pytest.approx(
            variance, rel=1e-3, abs=1e-6
        )


@pytest.mark.parametrize("k", [0, 49, 113, 200])
def test_the_smoother_gives_the_level_and_the_t_statistics_of_generalised_least_squares(series, k):
    (z, w), model = series, models_for(N).table[:, k].copy()
    level, transient = covariances(model, N)
    found, seen = kalman.smooth(z, w, np.zeros(N), model), w > 0
    assert found[0] == pytest.approx(expected(level + transient, level, z, w, model[0]), abs=1e-3)
    precision, _ = projection(level + transient, w, model[0])
    for row, shock in [(2, np.arange(N) == 12), (3, np.arange(N) >= 12)]:
        x = shock[seen] * 1.0
        assert found[row, 12] == pytest.approx(x @ precision @ z[seen] / np.sqrt(x @ precision @ x), abs=1e-3)
    size = kalman.smooth(z, w, np.eye(N)[12], model)[4, 12]
    assert size == pytest.approx(x @ precision @ z[seen] / (x @ precision @ x), abs=1e-3)


def test_each_phase_is_a_random_walk(series):
    (z, w), first, walk = series, 2.0, 0.1
    covariance, seen = first + walk * np.minimum.outer(*[np.arange(N)] * 2), w > 0
    own = covariance[np.ix_(seen, seen)] + np.diag(1 / w[seen])
    smoothed = covariance[:, seen] @ np.linalg.solve(own, z[seen])
    assert smooth_phases(z[None], w[None], first, walk)[0] == pytest.approx(smoothed)
    likelihood, last, _ = filter_phases(z[None], w[None], np.array([first]), np.array([walk]))
    scale = z[seen] @ np.linalg.solve(own, z[seen]) / seen.sum()
    assert last[0, 0] == pytest.approx(smoothed[-1])
    assert likelihood[0] == pytest.approx(-(seen.sum() * np.log(scale) + np.linalg.slogdet(own)[1]) / 2)


@pytest.mark.parametrize("period", [4, 7])
def test_a_moving_line_keeps_a_trend_and_none_of_a_season(period):
    t = np.arange(40.0)
    found = moving_lines((2 * t + np.sin(2 * np.pi * t / period))[None], np.ones((1, 40)), period)
    assert found[0, period:-period] == pytest.approx(2 * t[period:-period])


def test_regressors_are_found_beside_a_wandering_level_and_only_where_they_matter():
    rng = np.random.default_rng(1)
    X, walks = rng.normal(size=(300, 3)), rng.normal(size=(2, 300)).cumsum(axis=1)
    coef = regress_changes(walks + np.outer([1, 0], X @ [2, -1, 0]), np.ones((2, 300)), X)
    assert coef[0] == pytest.approx([2, -1, 0], abs=0.15) and not coef[1].any()
