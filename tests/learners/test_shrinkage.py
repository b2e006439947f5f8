"""Each route to a tuned ridge or lasso is taken when it should be, and gives scikit-learn's fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Lasso, Ridge

import regresso
from regresso.learners.terms import shrinkage
from regresso.learners.terms.shrinkage import Tuning, lasso, ridge
from regresso.linalg.dataset import Dataset
from regresso.linear.lasso.search import cross_validated_lasso
from regresso.linear.ridge import scorers
from regresso.validation.folds import make_folds

RNG = np.random.default_rng(0)
LEVELS = RNG.integers(25, size=300)
X = np.eye(25)[LEVELS]
Y = RNG.normal(size=25)[LEVELS] + RNG.normal(size=300)
DATA = Dataset(sparse.csr_array(X), Y)
FOLDS = make_folds(300, 5)


def tuning(**changes):
    usual = {"folds": lambda: FOLDS, "independent": True, "asked": None, "one_se": False}
    return Tuning(moments=lambda: FOLDS.moments(DATA), sample=lambda: DATA, **(usual | changes))


@pytest.mark.parametrize(
    ("scorer", "limits", "changes"),
    [
        ("leave_one_out", {}, {}),
        ("leave_one_out", {}, {"folds": None, "independent": False}),
        ("leave_one_out", {"MANY_ROWS": 0}, {}),
        ("leave_one_out", {"MANY_TO_A_COLUMN": 1}, {}),
        ("leave_one_out", {"MANY_ROWS": 0, "MANY_TO_A_COLUMN": 1}, {"asked": "loo"}),
        ("folds_by_moments", {"MANY_ROWS": 0, "MANY_TO_A_COLUMN": 1}, {}),
        ("folds_by_paths", {}, {"independent": False}),
        ("folds_by_paths", {}, {"asked": 5}),
        ("folds_by_iteration", {"DECOMPOSED_COLUMNS": 24}, {}),
    ],
)
def test_every_route_to_ridge_agrees(monkeypatch, scorer, limits, changes):
    for name, value in limits.items():
        monkeypatch.setattr(shrinkage, name, value)
    for other in {"leave_one_out", "folds_by_moments", "folds_by_paths", "folds_by_iteration"} - {scorer}:
        monkeypatch.delattr(scorers, other)
    found = ridge(DATA, None, True, tuning(**changes))
    assert 0.3 < found.penalty < 3.2  # The effects vary as much as the noise, so the best is near 1.
    assert_allclose(found.solution.coef[:, 0], Ridge(found.penalty).fit(X, Y).coef_, atol=1e-9)
    squares = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    slack = 1 if scorer == "folds_by_iteration" else 1e-9
    assert found.freedom == pytest.approx((squares / (squares + found.penalty)).sum(), abs=slack)
    fixed = ridge(DATA, found.penalty, True, tuning(**changes))
    assert fixed.curve is None and fixed.freedom == pytest.approx(found.freedom)


@pytest.mark.parametrize("tall", [1, 1000])
@pytest.mark.parametrize("one_se", [False, True])
def test_the_lasso_is_fitted_at_the_penalty_that_its_curve_chose(monkeypatch, tall, one_se):
    monkeypatch.setattr(shrinkage, "TALL_ROWS_TO_A_COLUMN", tall)
    found = lasso(Dataset(X, Y), None, True, tuning(one_se=one_se))
    curve, peer = found.curve, Lasso(found.penalty, tol=1e-12, max_iter=10_000).fit(X, Y)
    assert (found.penalty > curve.values[curve.validation_rmse.argmin()]) == one_se
    assert_allclose(X @ found.solution.coef[:, 0] + found.solution.intercept, peer.predict(X), atol=1e-7)
    assert_allclose(curve.train_rmse[curve.values == found.penalty], np.std(Y - peer.predict(X)))


def _table(rows, columns, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    table = {f"x{at}": own for at, own in enumerate(x.T)} | {"w": rng.uniform(0.5, 2, rows)}
    return table | {"y": x[:, :3].sum(axis=1) + rng.normal(size=rows)}


@pytest.mark.parametrize(
    ("model", "limits"),
    [("ridge", {}), ("ridge", {"MANY_ROWS": 0, "MANY_TO_A_COLUMN": 1}), ("lasso", {})],
    ids=["leave-one-out", "moments", "lasso"],
)
def test_the_folds_that_tune_give_the_error_of_tuning_again(monkeypatch, model, limits):
    for name, value in limits.items():
        monkeypatch.setattr(shrinkage, name, value)
    table = _table(400, 20, 1)
    crossed, nested = (
        regresso.fit(table, "y", model=model, weights="w", folds=folds).validation for folds in (None, 10)
    )
    assert crossed["method"] == "the folds that chose the penalty" and crossed["rows"] == 400
    assert crossed["rmse"] == pytest.approx(nested["rmse"], rel=0.015)


def test_iterated_folds_give_their_errors_too(monkeypatch):
    monkeypatch.setattr(shrinkage, "DECOMPOSED_COLUMNS", 24)
    found = ridge(DATA, None, True, tuning(crosses=True))
    rows, errors = found.crossed()
    for train, test in FOLDS:
        rivals = [
            Y[test] - Ridge(alpha).fit(X[train], Y[train]).predict(X[test])
            for alpha in 10 ** (np.arange(-2, 3) / 2)
        ]
        assert min(np.abs(errors[np.isin(rows, test)] - own).max() for own in rivals) < 1e-6


def test_folds_too_large_to_hold_take_their_moments_from_the_whole(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(5, 1, size=(300, 12))
    x[:, 3] = np.arange(300) == 7  # One fold has all of this column's variance.
    data = Dataset(x, x[:, :4].sum(axis=1) + rng.normal(size=300), rng.uniform(0.5, 2, 300))
    expected = cross_validated_lasso(data, FOLDS).errors
    monkeypatch.setattr("regresso.validation.folds.MOST_MOMENT_CELLS", 0)
    assert_allclose(cross_validated_lasso(data, FOLDS).errors, expected, rtol=1e-9)
