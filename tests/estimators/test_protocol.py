"""Every public estimator passes scikit-learn's own checks."""

import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from regresso import DecisionTreeRegressor, RandomForestRegressor, SGDRegressor
from tests.estimators.public import CLASSES

# Each is fitted about a hundred times, so those that search get less to search.
SETTINGS = {
    "GammaRegressorCV": {"alphas": 8},
    "PoissonRegressorCV": {"alphas": 8},
    "TweedieRegressorCV": {"alphas": 8},
    "BlendRegressor": {"cv": 2},
}
ESTIMATORS = [cls(**SETTINGS.get(cls.__name__, {})) for cls in CLASSES] + [
    DecisionTreeRegressor(criterion="absolute_error"),
    RandomForestRegressor(5, criterion="poisson"),
    SGDRegressor(eta0=0.01),
]
# Only an estimator that resamples or splits rows may be listed here.
SPLITS_ROWS = {
    "BlendRegressor",
    "ForestRegressor",
    "GaussianMixtureRegressor",
    "RandomForestRegressor",
    "SGDRegressor",
}


def excused(estimator):
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    reasons = (
        dict.fromkeys(checks, "it resamples or splits rows")
        if type(estimator).__name__ in SPLITS_ROWS
        else {}
    )
    if getattr(estimator, "criterion", None) == "poisson":
        reasons["check_regressor_multioutput"] = "the check ignores the tag that asks for positive targets"
    return reasons


@pytest.mark.filterwarnings("ignore:.*The steps diverged")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=excused)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
