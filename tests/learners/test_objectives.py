"""One objective serves every kind of model: in formulas, smooths, the automatic search, validation and streams."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import regresso
from regresso.data import prepare
from regresso.learners.formula import degrees
from regresso.learners.terms import outliers
from regresso.objectives import Absolute, EpsilonInsensitive, Huber, LogCosh, Loss, Objective, Quantile


class Fair(Loss):
    """A loss that the package does not have."""

    def value(self, r):
        return np.abs(r) - np.log1p(np.abs(r))

    def slope(self, r):
        return r / (1 + np.abs(r))


class Welsch(Loss):
    convex = False

    def value(self, r):
        return 1 - np.exp(-(r**2) / 2)

    def slope(self, r):
        return r * np.exp(-(r**2) / 2)


@dataclass(frozen=True)
class PoissonOfMean(Objective):
    """Counts whose mean, not its log, is the sum of the terms. Its rows differ in their expected curvature."""

    name, measure = "poisson", "deviance"
    predicts_mean, depends_on_residual, is_unit_free = True, False, False

    def loss(self, y, fitted):
        return fitted - y * np.log(fitted)

    def score(self, y, fitted):
        return y / fitted - 1

    def curvature(self, y, fitted):
        return y / fitted**2

    def information(self, fitted):
        return 1 / fitted


def rmse(a, b):
    return np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2))


def contaminated(n, seed=0):
    """A curve and a line, with one target in twenty far too high."""
    rng = np.random.default_rng(seed)
    x, z = rng.random(n).round(5), rng.normal(size=n).round(4)
    truth = np.sin(6 * x) + 0.5 * z
    y = truth + 0.2 * rng.normal(size=n) + 500 * (rng.random(n) < 0.05)
    return pl.DataFrame({"x": x, "z": z, "w": rng.integers(1, 4, n), "y": y.round(5)}), truth


@pytest.mark.parametrize("loss", [Fair(), Welsch()], ids=["convex", "not convex"])
@pytest.mark.parametrize("options", [{"formula": "y ~ s(x) + z"}, {"target": "y", "drop": "w"}], ids=str)
@pytest.mark.parametrize("is_long", [False, True])
def test_a_new_loss_works_in_a_smooth_the_automatic_model_and_a_stream(
    loss, options, is_long, request, tmp_path
):
    table, truth = contaminated(4000)
    table.write_csv(tmp_path / "t.csv")
    if is_long:
        request.getfixturevalue("small_limits")
    model = regresso.fit(tmp_path / "t.csv", loss=loss, folds=2, **options)
    assert is_long == any("on a sample" in note for note in model.notes)
    assert rmse(model.predict(table), truth) < 0.09  # The squared loss is off by 25.
    assert model.describe()["evidence"]["converged"] and len(model.outliers) == (table["y"] > 100).sum()
    found = model.validation
    assert found["measure"] == f"{type(loss).__name__} loss" and found["loss"] < found["baseline_loss"]
    model.save(tmp_path / "m.json")
    assert regresso.load(tmp_path / "m.json").summary() == model.summary()


@pytest.mark.parametrize(
    "loss", [Fair(), LogCosh(0.3), Quantile(0.8), Absolute()], ids=lambda loss: type(loss).__name__
)
def test_a_linear_fit_is_the_minimum_that_linear_model_finds(loss):
    table, _ = contaminated(301)
    peer = regresso.LinearModel(loss, tol=1e-12).fit(table["x", "z"], table["y"], table["w"].to_numpy())
    found = regresso.fit(table, formula="y ~ x + z", loss=loss, weights="w").coefficients["estimate"]
    assert_allclose(found, [peer.intercept_, *peer.coef_], rtol=1e-6)


def test_a_loss_with_a_kink_is_refused():
    with pytest.raises(regresso.RegressoError, match=r"jumps.*LinearModel"):
        regresso.fit(contaminated(30)[0], "y", loss=EpsilonInsensitive())


@pytest.mark.filterwarnings("ignore:The Identity link")
@pytest.mark.parametrize("is_long", [False, True])
def test_an_objective_whose_weights_vary_is_a_glm(is_long, request):
    rng = np.random.default_rng(1)
    x, g = rng.random(4000), rng.integers(0, 40, 4000)
    y = rng.poisson(3 + 20 * x).astype(float)
    if is_long:
        request.getfixturevalue("small_limits")
    peer = sm.GLM(y, sm.add_constant(x), sm.families.Poisson(sm.families.links.Identity()))
    table = {"x": x, "g": g, "y": y}
    for group, expected in [
        (None, peer.fit(scale="X2", tol=1e-13)),
        ("g", peer.fit(cov_type="cluster", cov_kwds={"groups": g}, tol=1e-13)),
    ]:
        found = regresso.fit(table, formula="y ~ x", loss=PoissonOfMean(), group=group).coefficients
        assert_allclose(found["estimate"], expected.params, rtol=1e-7)
        # Under clustering statsmodels takes the observed curvature, and we the expected.
        assert_allclose(found["stderr"], expected.bse, rtol=0.02 if group else 1e-6)
    mean = 12 + 10 * np.sin(6 * x)
    smooth = regresso.fit({"x": x, "y": rng.poisson(mean)}, formula="y ~ s(x)", loss=PoissonOfMean())
    assert rmse(smooth.predict({"x": x}), mean) < 0.25


@pytest.mark.parametrize("loss", ["huber", "quantile:0.8"])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ s(x) + z"])
def test_a_robust_stream_is_the_fit_to_all_rows(loss, formula, small_limits, monkeypatch, tmp_path):
    table, _ = contaminated(6001)
    table.write_csv(tmp_path / "t.csv")
    streamed = regresso.fit(tmp_path / "t.csv", formula=formula, loss=loss, weights="w", folds=2)
    assert "on a sample" in streamed.notes[-1]
    assert streamed.outliers == [f"row {at + 1}" for at in np.flatnonzero(table["y"] > 100)]
    monkeypatch.setattr(prepare, "LONG_ROWS", 10**9)
    whole = regresso.fit(table, formula=formula, loss=loss, weights="w", folds="none")
    # A smooth's knots come from the sample, and a quantile's window too.
    assert rmse(streamed.predict(table), whole.predict(table)) < (0.01 if "s(" in formula else 1e-7)
    assert_allclose(streamed.coefficients["stderr"], whole.coefficients["stderr"], rtol=0.15)


@pytest.mark.parametrize("weights", [None, "w"])
def test_linear_robust_fits_equal_their_estimators(weights):
    table, _ = contaminated(401)
    given = table[weights].to_numpy() if weights else None
    for loss, peer in [
        ("huber", regresso.HuberRegressor(alpha=0)),
        ("quantile:0.7", regresso.QuantileRegressor(quantile=0.7, alpha=0)),
    ]:
        peer.fit(table["x", "z"], table["y"], given)
        found = regresso.fit(table, formula="y ~ x + z", loss=loss, weights=weights).coefficients
        assert_allclose(found["estimate"], [peer.intercept_, *peer.coef_], rtol=1e-8)
        assert_allclose(found["stderr"], [peer.intercept_stderr_, *peer.stderr_], rtol=1e-7)


@pytest.mark.parametrize("loss", ["huber", "absolute"])
@pytest.mark.parametrize("seed", range(3))
def test_a_degree_is_chosen_in_the_fits_own_measure(loss, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, 300)
    truth = x**3 - 2 * x
    y = truth + 0.1 * rng.normal(size=300) + 1e3 * rng.normal(size=300) * (rng.random(300) < 0.05)
    model = regresso.fit({"x": x, "y": y}, formula="y ~ poly(x)", loss=loss, folds="none")
    assert rmse(model.predict({"x": x}), truth) < 0.05
    curve = model.validation_curves["degree of poly(x)"]
    assert curve["degree"][curve["validation_loss"].arg_min()] == len(model.coefficients) - 1
    assert len(curve) == len(model.coefficients) - 1 + degrees.PATIENCE
    simplest = regresso.validation_curve({"x": x, "y": y}, formula="y ~ poly(x)", loss=loss, one_se=True)
    assert simplest.chosen == 3


def test_a_robust_smooth_weighs_rows_in_its_scale():
    """Most rows are very noisy and count for nothing, so they must not set what is an outlier among the rest."""
    rng = np.random.default_rng(2)
    x, is_sound = rng.random(3000), rng.random(3000) < 0.3
    y = np.sin(6 * x) + np.where(is_sound, 0.05 * rng.normal(size=3000) + 5 * (rng.random(3000) < 0.1), 0)
    y += 50 * rng.normal(size=3000) * ~is_sound
    table = {"x": x, "y": y, "w": np.where(is_sound, 1, 1e-9)}
    model = regresso.fit(table, formula="y ~ s(x)", loss="huber", weights="w", folds="none")
    assert rmse(model.predict(table), np.sin(6 * x)) < 0.02


def test_validation_gives_the_pinball_loss_of_fresh_rows():
    rng = np.random.default_rng(3)
    x = rng.random(22_000)
    y = np.sin(6 * x) + (0.2 + x) * rng.normal(size=len(x))
    model = regresso.fit({"x": x[:2000], "y": y[:2000]}, "y", loss="quantile:0.9")
    errors, found = y[2000:] - model.predict({"x": x[2000:]}), model.validation
    assert abs(found["loss"] - np.mean(errors * (0.9 - (errors < 0)))) < 3 * found["loss_stderr"] < 0.015
    flat = y - np.quantile(y, 0.9)
    assert found["baseline_loss"] == pytest.approx(np.mean(flat * (0.9 - (flat < 0))), rel=0.06)
    assert "Pinball loss" in model.summary()


def test_a_mostly_tied_target_converges_on_its_ties():
    rng = np.random.default_rng(4)
    x = rng.random(500)
    y = np.where(rng.random(500) < 0.8, 0.0, rng.exponential(size=500))
    for loss in ("huber", "absolute"):
        model = regresso.fit({"x": x, "y": y}, formula="y ~ s(x)", loss=loss, folds="none")
        assert np.abs(model.predict({"x": x})).max() < 0.02 and model.describe()["evidence"]["converged"]


def test_only_so_many_outliers_are_named(monkeypatch):
    table, _ = contaminated(400)
    monkeypatch.setattr(outliers, "MOST_NAMED", 5)
    model = regresso.fit(table, formula="y ~ s(x) + z", loss="huber", folds="none")
    assert len(model.outliers) == 5 and f"Treated {(table['y'] > 100).sum()} rows" in model.summary()


@pytest.mark.parametrize(
    "loss, wild", [("huber", 0), ("huber", 6), ("absolute", 0), ("absolute", 6), ("quantile:0.9", 0)]
)
def test_a_robust_fit_finds_an_exact_law(loss, wild):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 10, 200), rng.normal(size=200)
    y = 6 + 2 * x + z + 40 * (np.arange(200) < wild)
    model = regresso.fit({"x": x, "z": z, "y": y}, "y", loss=loss, folds="none")
    assert_allclose(model.predict({"x": [15.0], "z": [0.0]}), 36, rtol=1e-5)
    assert len(model.outliers) == wild


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_a_smooth_quantile_fit_minimises_the_pinball_loss_where_the_terms_are_wrong(quantile):
    rng = np.random.default_rng(0)
    x, c = rng.uniform(0, 3, 4000), rng.integers(0, 2, 4000)
    table = {"x": x, "c": c, "y": np.exp(x) * (1 + c) * rng.lognormal(0, 0.2, 4000)}

    def pinball(formula):
        model = regresso.fit(table, formula=formula, loss=f"quantile:{quantile}", folds="none")
        errors = table["y"] - model.predict(table)
        return np.mean(errors * (quantile - (errors < 0)))

    assert pinball("y ~ s(x) + c") < 1.02 * pinball("y ~ poly(x, 6) + c")


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ s(x)"])
@pytest.mark.parametrize("unit, is_defined", [(1, True), (1e4, False)])
def test_a_loss_whose_scale_is_far_too_small_claims_no_standard_errors(formula, unit, is_defined):
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    model = regresso.fit({"x": x, "y": unit * (x + noise)}, formula=formula, loss=Huber(), folds="none")
    assert (model.coefficients["stderr"].null_count() == 0) == is_defined
    assert any("far below" in note for note in model.notes) != is_defined


def test_a_small_level_has_a_sane_standard_error_under_the_absolute_loss():
    level = np.arange(500) < 10
    for seed in range(40):
        x, noise = np.random.default_rng(seed).normal(size=(2, 500))
        table = {"x": x, "level": level, "y": x + noise}
        model = regresso.fit(table, formula="y ~ x + level", loss="absolute", folds="none")
        estimator = regresso.QuantileRegressor(alpha=0).fit(np.c_[x, level], table["y"])
        # A median of ten normal rows has a deviation of 0.37.
        assert 0.05 < model.coefficients["stderr"][-1] < 1.5 and 0.05 < estimator.stderr_[-1] < 1.5


def test_a_loss_is_validated_on_the_scale_on_which_it_was_fitted():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    table = {"x": x, "y": np.exp(10 + x + 0.1 * noise), "logged": 10 + x + 0.1 * noise}
    inside, before = (regresso.fit(table, formula=f"{y} ~ x", loss=Huber(0.1)) for y in ("log(y)", "logged"))
    assert_allclose(inside.validation["loss"], before.validation["loss"], rtol=1e-6)


def test_rounding_makes_no_outliers_of_a_pile_of_zeros():
    rng = np.random.default_rng(0)
    x, is_paid = rng.normal(size=50_000), rng.random(50_000) < 0.2
    table = {"x": x, "c": rng.choice(list("abc"), 50_000), "y": is_paid * rng.lognormal(size=50_000)}
    assert (
        len(regresso.fit(table, "y", model="linear", loss="absolute", folds="none").outliers) == is_paid.sum()
    )
