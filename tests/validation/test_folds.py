"""Folds against scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit, cross_val_predict

from regresso import BlendRegressor, LassoCV, RidgeCV
from regresso.linalg.dataset import Dataset
from regresso.linear.lasso.search import cross_validated_lasso
from regresso.validation import folds
from regresso.validation.folds import affordable_folds, consecutive_folds, hold_out, make_folds

RNG = np.random.default_rng(0)
X = RNG.normal(size=(53, 4))
Y = X[:, 0] + RNG.normal(size=53)


@pytest.mark.parametrize("count", [2, 5, 53])
def test_consecutive_folds_are_those_of_kfold(count):
    for ours, theirs in zip(consecutive_folds(53, count), KFold(count).split(X), strict=True):
        assert_array_equal(np.concatenate(ours), np.concatenate(theirs))


def test_a_blend_has_scikit_learns_shuffled_folds():
    blend = BlendRegressor([Ridge(), Ridge(30)], cv=4, random_state=7).fit(X, Y)
    expected = cross_val_predict(Ridge(), X, Y, cv=KFold(4, shuffle=True, random_state=7))
    assert_allclose(blend.cv_predictions_[:, 0], expected)


def test_a_held_out_share_is_rounded_up():
    train, test = hold_out(np.arange(10, 14), 0.1, np.random.default_rng(0))
    assert len(test) == 1 and sorted([*train, *test]) == [10, 11, 12, 13]


def test_only_a_partition_has_labels():
    data = Dataset(X, Y)
    assert_array_equal(affordable_folds(data, list(KFold(2).split(X))).labels, np.arange(53) > 26)
    for splitter in (TimeSeriesSplit(3), ShuffleSplit(2, test_size=0.5, random_state=0)):
        assert affordable_folds(data, list(splitter.split(X))) is None


@pytest.mark.filterwarnings("ignore:.*at the end of the grid")
def test_folds_score_the_same_whether_or_not_their_moments_are_held(monkeypatch):
    def scores():
        forward = make_folds(53, 3, times=np.arange(53))
        return (
            RidgeCV([0.1, 10], cv=3).fit(X, Y).scores_,
            LassoCV(alphas=5, cv=3).fit(X, Y).mse_path_,
            cross_validated_lasso(Dataset(X, Y), forward, alphas=5).errors,
        )

    held = scores()
    assert affordable_folds(Dataset(X, Y), consecutive_folds(53, 3)) is not None
    monkeypatch.setattr(folds, "MOST_MOMENT_CELLS", 0)
    assert affordable_folds(Dataset(X, Y), consecutive_folds(53, 3)) is None
    for found, expected in zip(scores(), held):
        assert_allclose(found, expected, rtol=1e-9)
