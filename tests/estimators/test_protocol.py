"""Every public estimator passes scikit-learn's own checks."""

import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from tests.estimators.public import CLASSES

ESTIMATORS = [cls() for cls in CLASSES]
# Only an estimator that resamples or splits rows may be listed here.
SPLITS_ROWS = {"BlendRegressor", "ForestRegressor", "GaussianMixtureRegressor", "SGDRegressor"}


def excused(estimator):
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return (
        dict.fromkeys(checks, "it resamples or splits rows")
        if type(estimator).__name__ in SPLITS_ROWS
        else {}
    )


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=excused)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
