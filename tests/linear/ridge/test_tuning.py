"""The tuner on losses whose best penalty is known, and each scorer against refits by scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge

from regresso.linalg.dataset import Dataset
from regresso.linear.ridge import scorers
from regresso.linear.ridge.moments import fold_errors
from regresso.linear.ridge.path import ridge_path
from regresso.linear.ridge.tuning import COARSE, FINE, Scorer, Scores, tune
from regresso.validation.folds import consecutive_folds, make_folds

ALPHAS = np.array([30.0, 1.0, 0.01])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 4)) + 1
Y = X[:, 0] + RNG.normal(size=30)
WEIGHTS = RNG.uniform(0.5, 2, 30)


def bowl(best, grid=FINE, stderr=0.0):
    """A scorer whose loss is the square of the decades from `best`, and the list of penalties that it is given."""
    seen = []

    def score(alphas):
        seen.extend(alphas)
        losses = np.log10(alphas[:, None] / best) ** 2
        return Scores.of_losses(losses)._replace(stderr=np.full_like(losses, stderr))

    return Scorer(score, np.array([1.0, 100.0]), grid), seen


@pytest.mark.parametrize(("grid", "best"), [(FINE, [10.0]), (FINE, [1e-9, 1e6]), (COARSE, [0.01, 1e4])])
def test_the_grid_grows_to_hold_every_targets_best(grid, best):
    scorer, seen = bowl(np.array(best), grid)
    tuned = tune(scorer)
    assert_allclose(tuned.alphas[tuned.best], best)
    assert tuned.alphas[-1] < min(best) and max(best) < tuned.alphas[0]
    assert_allclose(np.diff(np.log10(tuned.alphas)), -1 / grid.per_decade)
    assert sorted(seen) == sorted(tuned.alphas)


def test_the_grid_stops_growing_far_from_the_spectrum():
    alphas = tune(bowl(np.array([1e-40, 1e40]))[0]).alphas
    assert 1e-16 < alphas[-1] <= 1e-12 and 1e8 <= alphas[0] < 1e12


def test_one_standard_error_chooses_a_larger_penalty():
    tuned = tune(bowl(10.0, stderr=9.1)[0], one_se=True)
    assert tuned.curve().chosen == pytest.approx(1e4)


def refitted_rmse(folds, intercept):
    squares, weight = np.zeros(len(ALPHAS)), 0.0
    for train, test in folds:
        fits = [
            Ridge(alpha, fit_intercept=intercept).fit(X[train], Y[train], WEIGHTS[train]) for alpha in ALPHAS
        ]
        squares += [WEIGHTS[test] @ (Y[test] - fit.predict(X[test])) ** 2 for fit in fits]
        weight += WEIGHTS[test].sum()
    return np.sqrt(squares / weight)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("times", [None, np.arange(30)], ids=["random", "forward"])
def test_every_scorer_of_folds_equals_refits(times, intercept):
    data, folds = Dataset(X, Y, WEIGHTS), make_folds(30, 3, times=times)
    by_paths, by_moments, by_iteration = (
        scorer.score(ALPHAS)
        for scorer in (
            scorers.folds_by_paths(ridge_path(data, intercept), folds),
            scorers.folds_by_moments(folds.moments(data), intercept),
            scorers.folds_by_iteration(Dataset(sparse.csr_array(X), Y, WEIGHTS), folds, intercept),
        )
    )
    assert_allclose(by_moments.validation, refitted_rmse(folds, intercept), rtol=1e-10)
    assert_allclose(by_iteration, by_moments, rtol=1e-9)
    assert_allclose(by_paths[1:3], by_moments[1:3], rtol=1e-9)
    assert_allclose(fold_errors(folds.moments(data).splits(), np.arange(4), ALPHAS, intercept), by_moments)


def test_leave_one_out_equals_refits():
    scores = scorers.leave_one_out(ridge_path(Dataset(X, Y, WEIGHTS))).score(ALPHAS)
    assert_allclose(scores.validation, refitted_rmse(consecutive_folds(30, 30), True), rtol=1e-10)


def test_iteration_runs_only_the_last_folds_once_they_hold_enough_rows(monkeypatch):
    monkeypatch.setattr(scorers, "SCORED_ROWS", 18)
    folds = consecutive_folds(30, 5)
    scores = scorers.folds_by_iteration(Dataset(sparse.csr_array(X), Y, WEIGHTS), folds, True).score(ALPHAS)
    assert_allclose(scores.validation, refitted_rmse(list(folds)[-3:], True), rtol=1e-9)
