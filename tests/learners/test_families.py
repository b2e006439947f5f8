"""Tables under a likelihood family, against statsmodels, scikit-learn and the laws that made them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import PoissonRegressor

import regresso
from regresso.data import prepare
from regresso.errors import RegressoError
from regresso.estimators.additive import AdditiveRegressor
from tests.export.engines import on_duckdb, on_python, on_sqlite
from tests.export.table_reader import Reader

LOG = sm.families.links.Log()


def policies(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    x, g, years = rng.normal(size=n), rng.integers(3, size=n), rng.uniform(0.2, 3, n)
    rate, trials = np.exp(0.4 * x + 0.3 * g - 0.5), rng.integers(1, 20, n)
    claims = rng.poisson(rate * years)
    return pd.DataFrame(
        {
            "x": x, "g": np.array(list("abc"))[g], "years": years, "claims": claims, "trials": trials,
            "wide": rng.poisson(rate * years * rng.gamma(2, 0.5, n)),
            "size": rng.gamma(3, 1000 * rate),
            "cost": rng.gamma(2 * claims, 500),
            "share": rng.binomial(trials, rate / (1 + rate)) / trials,
            "yes": (rng.random(n) < rate / (1 + rate)) * 1,
        }
    )  # fmt: skip


TABLE = policies()
YEARS = np.log(TABLE["years"])
# Our formula and options; then statsmodels' family, its options, and how it should find the dispersion.
CASES = {
    "poisson": ("claims ~ x + g", {"family": "poisson"}, sm.families.Poisson(), {}, "X2"),
    "exposure": (
        "claims ~ x + g", {"family": "poisson", "exposure": "years"}, sm.families.Poisson(), {"offset": YEARS}, "X2"
    ),
    "offset": (
        "claims ~ x + g + offset(log(years))", {"family": "poisson"}, sm.families.Poisson(), {"offset": YEARS}, "X2"
    ),
    "negative binomial": (
        "wide ~ x + g", {"family": "negative-binomial:2", "exposure": "years"},
        sm.families.NegativeBinomial(alpha=0.5), {"offset": YEARS}, None,
    ),
    "gamma": (
        "size ~ x + g", {"family": "gamma", "weights": "trials"}, sm.families.Gamma(LOG),
        {"var_weights": TABLE["trials"]}, None,
    ),
    "tweedie": (
        "cost ~ x + g + offset(log(years))", {"family": "tweedie:1.4"}, sm.families.Tweedie(LOG, 1.4),
        {"offset": YEARS}, None,
    ),
    "binary": ("yes ~ x * g", {"family": "binomial"}, sm.families.Binomial(), {}, None),
    "trials": (
        "share ~ x + g", {"family": "binomial", "weights": "trials"}, sm.families.Binomial(),
        {"var_weights": TABLE["trials"]}, None,
    ),
    "normal with a log link": ("size ~ x + g", {"link": "log"}, sm.families.Gaussian(LOG), {}, None),
    "normal with an offset": ("x ~ g + offset(log(years))", {}, sm.families.Gaussian(), {"offset": YEARS}, None),
}  # fmt: skip


@pytest.fixture(params=[False, True], ids=["memory", "stream"])
def either_way(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(prepare, "LONG_ROWS", 500)
        monkeypatch.setattr(prepare, "SAMPLE_ROWS", 400)


@pytest.mark.parametrize("name", CASES)
def test_formulas_equal_statsmodels(name, either_way):
    formula, options, family, theirs, scale = CASES[name]
    model = regresso.fit(TABLE, formula=formula, folds=2, **options)
    peer = smf.glm(formula.split(" + offset")[0], TABLE, family=family, **theirs)
    found = peer.fit(scale=scale, tol=1e-14, tol_criterion="params")
    ours, order = model.coefficients.sort("estimate"), np.argsort(found.params.to_numpy())
    np.testing.assert_allclose(ours["estimate"], found.params.iloc[order], rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(ours["stderr"], found.bse.iloc[order], rtol=1e-8)
    np.testing.assert_allclose(model.predict(TABLE), found.fittedvalues, rtol=1e-8)
    assert model.statistics["deviance"] == pytest.approx(found.deviance, rel=1e-8)
    assert model.statistics["dispersion"] == pytest.approx(found.scale, rel=1e-8)
    if name not in ("trials", "normal with a log link"):  # statsmodels has other constants in those.
        assert model.statistics["aic"] == pytest.approx(peer.fit(tol=1e-14).aic, rel=1e-8)


def test_theta_is_the_most_likely():
    model = regresso.fit(TABLE, formula="wide ~ x + g", family="negative-binomial", exposure="years")
    peer = smf.negativebinomial("wide ~ x + g", TABLE, exposure=TABLE["years"]).fit(method="newton", disp=0)
    assert float(model.family.partition(":")[2]) == pytest.approx(1 / peer.params["alpha"], rel=1e-6)
    assert model.statistics["aic"] == pytest.approx(peer.aic, rel=1e-8)


def test_diagnostics_and_clustered_errors_equal_statsmodels():
    peer = smf.glm("claims ~ x + g", TABLE, family=sm.families.Poisson(), offset=YEARS)
    options = {"formula": "claims ~ x + g", "family": "poisson", "exposure": "years"}
    found, influence = regresso.fit(TABLE, **options).diagnostics(TABLE), peer.fit(scale="X2").get_influence()
    np.testing.assert_allclose(found["leverage"], influence.hat_matrix_diag, rtol=1e-5)
    np.testing.assert_allclose(found["studentized"], influence.resid_studentized, rtol=1e-5)
    clustered = peer.fit(cov_type="cluster", cov_kwds={"groups": TABLE["trials"]})
    ours = regresso.fit(TABLE, group="trials", **options).coefficients["stderr"]
    np.testing.assert_allclose(np.sort(ours), np.sort(clustered.bse), rtol=1e-6)


def test_ridge_equals_scikit_learn_and_the_lasso_drops_noise(either_way):
    table = TABLE[["x", "size", "claims"]]
    model = regresso.fit(table, "claims", model="ridge", family="poisson", penalty=300.0)
    X = table[["x", "size"]] / table[["x", "size"]].std(ddof=0)
    peer = PoissonRegressor(alpha=300 / len(table), solver="newton-cholesky", tol=1e-12).fit(
        X, table["claims"]
    )
    np.testing.assert_allclose(model.predict(table), peer.predict(X), rtol=1e-7)
    options = {"model": "lasso", "family": "poisson", "exposure": "years", "one_se": True}
    table = TABLE[["x", "trials", "years", "claims"]]
    lasso = regresso.fit(table, "claims", **options)
    slopes = dict(lasso.coefficients.select("term", "estimate").rows())
    assert slopes["trials"] == 0 and 0.15 < slopes["x"] < 0.45
    assert "validation_loss" in lasso.validation_curves["penalty"].columns


def test_a_smooth_and_a_degree_follow_the_law(either_way):
    rng = np.random.default_rng(0)
    x, years = rng.uniform(-2, 2, 3000), rng.uniform(0.5, 2, 3000)
    table = {"x": x, "years": years, "n": rng.poisson(years * np.exp(1 - x**2 / 2))}
    for terms in ("s(x)", "poly(x)"):
        model = regresso.fit(table, formula=f"n ~ {terms} + offset(log(years))", family="poisson", folds=2)
        assert np.abs(np.log(model.predict(table) / years) - 1 + x**2 / 2).mean() < 0.04


@pytest.mark.parametrize(
    ("target", "options", "family"),
    [
        ("claims", {"exposure": "years"}, "poisson"),
        ("wide", {"exposure": "years"}, "negative-binomial"),
        ("cost", {"exposure": "years"}, "tweedie"),
        ("size", {"exposure": "years"}, "gamma"),
        ("share", {"weights": "trials"}, "binomial"),
        ("yes", {}, "binomial"),
        ("claims", {}, "poisson"),
        ("size", {}, "normal"),
    ],
)
def test_the_automatic_model_chooses_keeps_the_total_and_covers(target, options, family, tmp_path):
    names = ["x", "g", target, *options.values(), *["years"] * (not options)]
    table, fresh = TABLE[names], policies(3000, 1)[names]
    regresso.fit(table, target, **options).save(tmp_path / "model.json")
    model, weights = regresso.load(tmp_path / "model.json"), table["trials"] if "weights" in options else 1
    assert model.family.startswith(family) and (family == "normal" or family in model.summary())
    assert (weights * model.predict(table)).sum() == pytest.approx((weights * table[target]).sum(), rel=1e-6)
    lower, upper = model.predict_interval(fresh)
    assert lower.min() >= 0 and model.evaluate(fresh)["coverage"] > 0.87
    assert np.mean((lower < fresh[target]) & (fresh[target] < upper)) < 0.93
    assert target not in ("claims", "wide") or not (upper % 1).any()
    assert model.evaluate(fresh)["rmse"] == pytest.approx(model.validation["rmse"], rel=0.15)
    np.testing.assert_allclose(model.explain(fresh).sum_horizontal(), model.predict(fresh), rtol=1e-6)
    model.report(tmp_path / "report.html")


@pytest.mark.parametrize("name", ["exposure", "offset", "binary", "normal with an offset"])
def test_every_export_equals_predict(name, tmp_path):
    model = regresso.fit(TABLE, formula=CASES[name][0], folds="none", **CASES[name][1])
    rows = pl.from_pandas(TABLE[:20].assign(years=TABLE["years"][1:20]))
    for engine in (on_sqlite, on_duckdb, on_python):
        np.testing.assert_allclose(np.array(engine(model, rows), dtype=float), model.predict(rows), 1e-9)
    model.export("tables", tmp_path / "tables")
    found = [Reader(tmp_path / "tables").predict(row) for row in rows[1:].iter_rows(named=True)]
    np.testing.assert_allclose(found, model.predict(rows[1:]), rtol=1e-4, atol=1e-5)


def test_a_level_of_zeros_is_named_and_has_no_standard_error():
    table = TABLE.assign(claims=TABLE["claims"] * (TABLE["g"] != "c"))
    for formula in ("claims ~ x + g", "claims ~ s(x) + g"):
        model = regresso.fit(table, formula=formula, family="poisson")
        undefined = model.coefficients.filter(model.coefficients["p_value"].is_null())["term"].to_list()
        assert len(undefined) == 1 and f"`{undefined[0]}` can fit" in " ".join(model.notes)
        assert 0 <= model.predict(table[table["g"] == "c"]).max() < 1e-3


@pytest.mark.parametrize(
    "model", ["auto", "tree", "forest", "knn", "local", "gaussian", "blend", "linear", "ridge"]
)
def test_predictions_stay_within_the_limits_or_are_flagged(model):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 300))
    table = {"x": x, "z": z, "y": np.clip(50 + 40 * x + 10 * z + rng.normal(0, 10, 300), 0, 100)}
    fitted, new = regresso.fit(table, "y", model=model, folds=2), {"x": 1.2 * x, "z": z}
    is_outside = np.abs(fitted.predict(new) - 50) > 50
    if model in ("linear", "ridge"):
        assert (
            is_outside.any() and ["prediction " in flag for flag in fitted.flags(new)] == is_outside.tolist()
        )
    else:
        assert not is_outside.any() and np.abs(np.array(fitted.predict_interval(new)) - 50).max() <= 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "x", "family": "poisson"}, "first at row 2.*0 or more"),
        ({"target": "claims", "family": "gamma"}, "above 0"),
        ({"target": "claims", "family": "binomial"}, "from 0 to 1"),
        ({"target": "claims", "exposure": "x"}, "exposure is not above 0"),
        ({"target": "claims", "family": "poison"}, "Did you mean `poisson`"),
        ({"target": "claims", "family": "poisson", "loss": "huber"}, "another `loss`"),
        ({"target": "claims", "family": "poisson", "link": "logit"}, "no link"),
        ({"target": "claims", "family": "poisson", "model": "forest"}, "A family or link goes with"),
        ({"formula": "claims ~ x", "family": "auto"}, "choose their family"),
        ({"formula": "log(size) ~ x", "family": "gamma"}, "as it is"),
        ({"formula": "claims ~ x:offset(years)"}, "no coefficient"),
        ({"formula": "claims ~ offset(log(x))"}, "undefined"),
    ],
)
def test_what_cannot_apply_is_refused(options, message):
    with pytest.raises(RegressoError, match=message):
        regresso.fit(TABLE, **options)


def test_the_estimator_takes_a_family():
    model = AdditiveRegressor(family="poisson").fit(TABLE[["x", "g"]], TABLE["claims"])
    assert model.family_ == "poisson" and model.predict(TABLE[["x", "g"]]).sum() == pytest.approx(
        TABLE["claims"].sum()
    )


@pytest.mark.parametrize("family", ["poisson", "normal"])
def test_a_new_group_is_predicted_as_the_known_ones_are_on_average(family):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=4000), rng.integers(100, size=4000)
    table = pd.DataFrame(
        {
            "x": x,
            "g": [f"g{k}" for k in group],
            "y": rng.poisson(np.exp(1 + x / 2 + rng.normal(size=100)[group])),
        }
    )
    model = regresso.fit(table, "y", family=family, folds="none")
    assert model.predict(table.assign(g="new")).sum() == pytest.approx(table["y"].sum(), rel=0.1)


@pytest.mark.parametrize("kind", ["shares", "ratings", "never positive", "nearly zero", "one event"])
def test_predictions_and_bounds_stay_in_the_range(kind):
    rng = np.random.default_rng(0)
    x, options = rng.normal(size=600), {"family": "poisson"} if kind == "one event" else {}
    y, low, high = {
        "shares": (rng.beta(8 / (1 + np.exp(1 - x)), 8 / (1 + np.exp(x - 1))), 0, 1),
        "ratings": (np.clip(np.round(3.3 + x + rng.normal(0, 0.7, 600)), 1, 5), 0, 5),
        "never positive": (-rng.poisson(np.exp(x)), -np.inf, 0),
        "nearly zero": (np.maximum(np.exp(1 + x + rng.normal(0, 0.3, 600)) - 0.3, 0), 0, np.inf),
        "one event": (np.arange(600) == 5, 0, np.inf),
    }[kind]
    model = regresso.fit({"x": x, "y": y * 1.0}, "y", **options)
    found = np.array([model.predict({"x": x}), *model.predict_interval({"x": x})])
    assert low <= found.min() and found.max() <= high


def test_large_counts_with_a_zero_are_counts_and_a_large_claim_is_kept():
    rng = np.random.default_rng(0)
    people = np.append(1.0, rng.uniform(5000, 50_000, 200))
    table = {"x": rng.random(201), "people": people, "deaths": rng.poisson(people / 200)}
    assert regresso.fit(table, "deaths", exposure="people", folds="none").family == "poisson"
    paid = np.append(9e6, (rng.random(999) < 0.1) * rng.gamma(2, 500, 999))
    table = {"x": rng.random(1000), "paid": paid}
    assert regresso.fit(table, "paid").predict(table).sum() == pytest.approx(paid.sum(), rel=1e-3)


@pytest.mark.parametrize(
    "options", [{"target": "claims"}, {"formula": "claims ~ x + g", "family": "poisson"}]
)
def test_a_level_of_zeros_is_named_even_as_the_reference(options):
    table = TABLE.assign(claims=TABLE["claims"] * (TABLE["g"] != "a"))[["x", "g", "claims"]]
    assert "Every target of `g[a]` is 0" in " ".join(regresso.fit(table, folds="none", **options).notes)


def test_complete_separation_leaves_no_p_value():
    model = regresso.fit(
        TABLE.assign(yes=1 * (TABLE["x"] > 0)), formula="yes ~ x + g", family="binomial", folds="none"
    )
    assert model.coefficients["p_value"].is_null().all()


def test_intervals_of_overdispersed_shares_follow_the_trials():
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=4000), rng.choice([20, 500], 4000)
    table = {
        "x": x,
        "n": trials,
        "y": rng.binomial(trials, rng.beta(20 / (1 + np.exp(-x)), 20 / (1 + np.exp(x)))) / trials,
    }
    lower, upper = regresso.fit(table, "y", weights="n").predict_interval(table)
    inside = (lower <= table["y"]) & (table["y"] <= upper)
    assert all(0.87 < inside[trials == count].mean() < 0.96 for count in (20, 500))
