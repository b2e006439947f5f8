"""Cross-validated penalties, their plots, and the constrained form."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import optimize, sparse
from sklearn import linear_model
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from regresso import ConstrainedRegression, ElasticNetCV, Lasso, LassoCV, RegressoError, Ridge
from regresso.linalg.dataset import Dataset
from regresso.linear.lasso.search import cross_validated_lasso
from regresso.validation.folds import Folds
from tests.linear.lasso.problems import PlainDesign, problem, violation

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*at the end of the grid")
PATIENT = {"tol": 1e-12, "max_iter": 10**6}


@pytest.mark.parametrize("cv", [4, KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(3)], ids=str)
@pytest.mark.parametrize(("n", "p", "fill"), [(90, 8, 1.0), (50, 240, 1.0), (150, 260, 0.05)])
def test_matches_scikit_learn_when_that_runs_to_the_end(monkeypatch, cv, n, p, fill):
    monkeypatch.setattr("regresso.estimators.linear.lasso.DENSE_CELLS", 0)
    X, y, rng = problem(0, n, p, fill)
    options, weights = {"cv": cv, "alphas": 8, "eps": 0.05, "l1_ratio": [0.5, 0.9]}, rng.uniform(0.5, 2, n)
    ours = ElasticNetCV(**options).fit(sparse.csr_array(X) if fill < 1 else X, y, weights)
    theirs = linear_model.ElasticNetCV(**options, **PATIENT).fit(X, y, weights)
    for name in ("alphas_", "mse_path_", "alpha_", "l1_ratio_", "coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-6, 1e-8, err_msg=name)


@pytest.mark.parametrize(
    "options", [{"positive": True}, {"fit_intercept": False}, {"alphas": [0.1, 1, 0.01]}]
)
def test_options_match_scikit_learn(options):
    X, y, _ = problem(1, 63, 7)
    ours, theirs = LassoCV(**options).fit(X, y), linear_model.LassoCV(**options, **PATIENT).fit(X, y)
    np.testing.assert_allclose(ours.mse_path_, theirs.mse_path_, rtol=1e-7)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)


@pytest.mark.parametrize("p", [10, 220])
def test_labels_and_factors_on_any_design_equal_refitting(p):
    X, y, rng = problem(2, 60, p)
    labels, factors = rng.integers(0, 3, 60), np.append(0, rng.uniform(0.5, 2, p - 1))
    search = cross_validated_lasso(Dataset(PlainDesign(X), y), Folds(labels, 3), factors, alphas=6)
    alphas, mean, error = search.curve()
    assert search.path.coefficients()[:, 0].nonzero()[0].tolist() == [0]
    for position, alpha in enumerate(alphas):
        fit = Lasso(alpha, penalty_factor=factors).fit(X[labels != 1], y[labels != 1])
        assert search.errors[0, position, 1] == pytest.approx(np.mean((y - fit.predict(X))[labels == 1] ** 2))
    assert search.alpha_1se == alphas[mean <= mean.min() + error[mean.argmin()]].max()
    grouped = LassoCV(cv=GroupKFold(3), alphas=alphas, penalty_factor=factors).fit(X, y, groups=labels)
    np.testing.assert_allclose(grouped.coef_, search.solution.coef[:, 0], atol=1e-9)


def test_plots_draw_the_path_and_the_curve():
    model = LassoCV().fit(*problem(3, 60, 5)[:2])
    left, right = Figure().subplots(1, 2)
    lines = {line.get_label(): line for line in model.plot_path(left).lines}
    np.testing.assert_array_equal(lines["x2"].get_ydata(), model.coef_path_[2])
    np.testing.assert_allclose(model.plot_cv(right).lines[0].get_ydata(), model.mse_path_.mean(axis=1))


@pytest.mark.parametrize(
    "model", [LassoCV(), ConstrainedRegression("l1"), ConstrainedRegression("l2")], ids=str
)
def test_a_constant_target_fits(model):
    X = problem(4, 30, 3)[0]
    np.testing.assert_allclose(model.fit(X, np.full(30, 2.0)).predict(X), 2.0)


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize(("seed", "p"), [(0, 5), (1, 9), (2, 30)])
def test_ball_agrees_with_a_general_solver_and_with_its_penalty(norm, seed, p):
    X, y, rng = problem(seed, 25, p)
    weights = rng.uniform(0.5, 2, 25)
    model = ConstrainedRegression(f"l{norm}", 2.0).fit(X, y, weights)

    def loss(parts):
        return np.average((y - parts[-1] - X @ (parts[:p] - parts[p:-1])) ** 2, weights=weights)

    ball = {"type": "ineq", "fun": lambda parts: 2.0**norm - np.sum(parts[:-1] ** norm)}
    bounds = [(0, None)] * (2 * p) + [(None, None)]
    parts = optimize.minimize(loss, np.zeros(2 * p + 1), bounds=bounds, constraints=ball, tol=1e-13).x
    np.testing.assert_allclose(model.coef_, parts[:p] - parts[p:-1], atol=1e-4)
    assert np.linalg.norm(model.coef_, norm) == pytest.approx(2.0, rel=1e-12)
    penalised = (Lasso if norm == 1 else Ridge)(model.alpha_).fit(X, y, weights)
    np.testing.assert_allclose(penalised.predict(X), model.predict(X), atol=1e-9)


@pytest.mark.parametrize("norm", ["l1", "l2"])
@pytest.mark.parametrize("p", [4, 300])
def test_balls_that_are_empty_tight_slack_or_tuned(norm, p):
    X, y, _ = problem(5, 40, p)
    empty, slack = (ConstrainedRegression(norm, radius).fit(X, y) for radius in (0, 1e6))
    assert not empty.coef_.any() and empty.intercept_ == pytest.approx(y.mean())
    centred = X - X.mean(axis=0)
    assert slack.alpha_ == 0
    np.testing.assert_allclose(
        slack.predict(X), y.mean() + centred @ np.linalg.lstsq(centred, y)[0], atol=1e-8
    )
    tuned = ConstrainedRegression(norm, "cv").fit(X, y)
    assert tuned.radius_ == pytest.approx(tuned.radii_[tuned.mse_path_.mean(axis=1).argmin()])
    fixed = ConstrainedRegression(norm, tuned.radius_ * 1e-9).fit(X, y * 1e-9)
    np.testing.assert_allclose(fixed.coef_ * 1e9, tuned.coef_, atol=1e-7)


def test_an_l1_ball_reaches_a_column_in_far_smaller_units():
    X, y, _ = problem(7, 40, 4)
    X[:, 0] *= 1e-9
    radius = abs(np.polyfit(X[:, 0], y, 1)[0]) / 10
    model = ConstrainedRegression("l1", radius).fit(X, y)
    assert np.abs(model.coef_).sum() == pytest.approx(radius, rel=1e-12)
    assert violation(X, y, model.coef_, model.intercept_, model.alpha_) < 1e-4


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (ConstrainedRegression(radius=-1), "`radius`"),
        (ConstrainedRegression("l3"), "`norm`"),
        (LassoCV(alphas=[1, -1]), r"alphas\[1\]"),
        (LassoCV(cv=50), "lower `cv`"),
        (ElasticNetCV(l1_ratio=0), "give `alphas` as a list"),
    ],
)
def test_bad_arguments_are_named(model, words):
    with pytest.raises(RegressoError, match=words):
        model.fit(*problem(0, 10, 3)[:2])


@pytest.mark.parametrize("p", [40, 220])
def test_stopping_early_keeps_the_curve_up_to_its_turn(p):
    X, y, _ = problem(6, 60, p)
    whole, early = (
        cross_validated_lasso(
            Dataset(X, y), Folds(np.arange(60) % 4, 4), alphas=40, eps=1e-3, stop_early=stop
        )
        for stop in (False, True)
    )
    length = early.alphas.shape[1]
    assert whole.best == early.best and early.best[1] < length < 40
    np.testing.assert_allclose(early.errors, whole.errors[:, :length], rtol=1e-9)
    np.testing.assert_allclose(early.path.coefficients(), whole.path.coefficients()[:, :length], atol=1e-9)
