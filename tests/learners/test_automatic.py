import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import regresso
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.learners.auto.variables import Variable
from regresso.learners.terms.model_term import ModelTerm, smoothness_prior
from regresso.learners.terms.problem import Problem
from regresso.learners.terms.smooth import fit_smooth
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import column
from regresso.terms.term import Term
from tests.shared import ROOT, reference


def frame(X, y):
    return pl.DataFrame(X, schema=[f"x{k}" for k in range(X.shape[1])]).with_columns(y=y)


def rmse(a, b):
    return np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2))


def test_the_penalised_fit_matches_dense_algebra_and_maximises_the_likelihood():
    rng = np.random.default_rng(0)
    inputs = {"a": rng.random(300), "b": rng.normal(size=300), "g": rng.integers(0, 40, 300) * 1.0}
    y = np.sin(7 * inputs["a"]) * (1 + inputs["b"]) + np.cos(inputs["g"]) + 0.3 * rng.normal(size=300)
    weights = rng.uniform(0.5, 1.5, 300)
    rows = Training(Rows(inputs, y, weights))
    a, b, g = (Variable(column(name), kind) for name, kind in zip("abg", ("curve", "curve", "levels")))
    factors = [
        (a.factor(rows, 12, 3),),
        (b.line(rows),),
        (g.factor(rows, 0, 1),),
        (a.factor(rows, 6, 1), b.factor(rows, 4, 1)),
    ]
    parts = [ModelTerm(term := Term("", own), smoothness_prior(term, rows)) for own in factors]
    fit_smooth(problem := Problem(rows, parts)).working.tune(100, 1e-4)
    fit = fit_smooth(problem, 0)
    Z = np.hstack([p.term.values(inputs).dense(p.term.size).T @ p.prior.matrix for p in parts])
    Z, centred = ((v - weights @ v / weights.sum()).T * weights**0.5 for v in (Z, y))

    def deviance(variances):
        kernel = np.eye(300) + Z.T * fit.posterior.prior_variances(variances) @ Z
        return 299 * np.log(centred @ np.linalg.solve(kernel, centred)) + np.linalg.slogdet(kernel)[1], kernel

    best, kernel = deviance(fit.posterior.variances)
    hat = np.eye(300) - np.linalg.inv(kernel)
    assert_allclose((y - fit.fitted) * weights**0.5, centred - hat @ centred, atol=0.005)
    assert_allclose(fit.rough_leverage(300), hat.diagonal() + weights / weights.sum(), atol=0.005)
    for change in np.exp(
        0.5 * np.vstack([np.eye(len(fit.posterior.variances)), -np.eye(len(fit.posterior.variances))])
    ):
        assert deviance(fit.posterior.variances * change)[0] > best - 0.1


def test_finds_the_true_terms_and_explains_its_predictions():
    rng = np.random.default_rng(1)
    X = rng.random((8000, 7))
    truth = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] - 8
    data = frame(X, truth + rng.normal(size=8000))
    model = regresso.fit(data[:4000], "y")
    shapes = dict(model.terms.filter(pl.col("importance") > 0.1).select("term", "shape").rows())
    assert shapes == {"x0": "curve", "x1": "curve", "x2": "curve", "x3": "line", "x0 × x1": "interaction"}
    assert rmse(model.predict(data[4000:]), truth[4000:]) < 0.2
    assert_allclose(model.explain(data).sum_horizontal(), model.predict(data))
    slope = model.coefficients.filter(term="x3").row(0, named=True)
    assert slope["lower"] < 10 < slope["upper"] and slope["stderr"] < 0.07
    assert_allclose(model.diagnostics(data[:4000])["leverage"].sum(), model.statistics["dof"], rtol=0.02)
    assert not any("×" in term for term in regresso.fit(data[:500], "y", interactions=0).terms["term"])


def test_a_skewed_target_gets_unbiased_means_and_intervals_that_hold():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(26_000, 3))
    mean = np.exp(0.8 * X[:, 0] + 0.5 * np.sin(2 * X[:, 1]))
    data = frame(X, mean * np.exp(0.5 * rng.normal(size=len(X)) - 0.125))
    model, new = regresso.fit(data[:6000], "y"), data[6000:]
    prediction, (lower, upper) = model.predict(new), model.predict_interval(new)
    inside = (lower <= new["y"].to_numpy()) & (new["y"].to_numpy() <= upper)
    assert model.describe()["scale"] == "log(y)" and 0.88 < inside.mean() < 0.92
    for fifth in np.array_split(np.argsort(prediction), 5):
        assert (
            abs(prediction[fifth].mean() / mean[6000:][fifth].mean() - 1) < 0.04
            and inside[fifth].mean() > 0.85
        )
    assert_allclose(model.explain(new).sum_horizontal(), prediction, rtol=1e-8)


def test_intervals_follow_noise_that_the_mean_does_not():
    rng = np.random.default_rng(3)
    X = rng.random((24_000, 2))
    data = frame(X, X[:, 0] + (0.1 + X[:, 1]) * rng.normal(size=len(X)))
    lower, upper = regresso.fit(data[:4000], "y").predict_interval(data[4000:])
    inside = ((lower <= data["y"][4000:].to_numpy()) & (data["y"][4000:].to_numpy() <= upper))[
        np.argsort(X[4000:, 1])
    ]
    assert all(0.85 < part.mean() < 0.95 for part in np.array_split(inside, 5))


@pytest.mark.parametrize("options", [{}, {"model": "lasso"}, {"formula": "y ~ poly(x0) + poly(x1)"}], ids=str)
def test_reported_error_is_not_flattered_on_pure_noise(options):
    ratios = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        data = frame(rng.normal(size=(80, 12)), rng.normal(size=80))
        found = regresso.fit(data, None if "formula" in options else "y", **options).validation
        ratios.append(found["rmse"] / found["baseline_rmse"])
    assert np.mean(ratios) > 0.995


def test_reported_error_and_coverage_match_fresh_rows():
    found = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(4250, 5))
        data = frame(X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(size=len(X)))
        model = regresso.fit(data[:250], "y")
        fresh = model.evaluate(data[250:])
        found.append((model.validation["rmse"] / fresh["rmse"], fresh["coverage"]))
    ratio, coverage = np.mean(found, axis=0)
    assert 0.97 < ratio < 1.1 and 0.88 < coverage < 0.93


def error_over_ridges(kind, seed):
    rng = np.random.default_rng(seed)
    n, p = {
        "small": (100, 12),
        "wide": (150, 200),
        "skewed": (500, 25),
        "sparse": (800, 50),
        "levels": (3000, 2),
    }[kind]
    X = rng.normal(size=(n + 3000, p))
    X = {"skewed": np.exp(X), "sparse": np.abs(X) * (rng.random(X.shape) < 0.05), "wide": X + X[:, :1]}.get(
        kind, X
    )
    signal, table = X @ rng.normal(size=p), pd.DataFrame(X).add_prefix("x")
    Z = X / X[:n].std(axis=0)
    if kind == "levels":
        codes = rng.integers(0, 900, len(X))
        signal, Z, table["g"] = (
            signal + rng.normal(size=900)[codes],
            np.hstack([Z, np.eye(900)[codes]]),
            [f"g{c}" for c in codes],
        )
    y = signal + rng.normal(size=len(X)) * signal.std() / 2
    ours = regresso.AdditiveRegressor().fit(table[:n], y[:n]).predict(table[n:])
    return rmse(ours, y[n:]) / rmse(regresso.RidgeCV().fit(Z[:n], y[:n]).predict(Z[n:]), y[n:])


@pytest.mark.parametrize("kind", ["small", "skewed", "sparse", "levels"])
def test_stays_close_to_ridge_where_ridge_is_right(kind):
    assert error_over_ridges(kind, 4) < 1.03


def test_matches_ridge_on_average_where_columns_outnumber_rows():
    """There the best penalty is so uncertain that either may win one table by 3%."""
    ratios = [error_over_ridges("wide", seed) for seed in range(6)]
    assert np.mean(ratios) < 1.015 and max(ratios) < 1.05


def test_groups_are_held_out_whole():
    rng = np.random.default_rng(5)
    site = np.repeat(np.arange(120), 20)
    data = pl.DataFrame({"site": site, "height": rng.random(120)[site], "x": rng.normal(size=2400)})
    data = data.with_columns(y=pl.col("x") + 2 * rng.normal(size=120)[site] + 0.5 * rng.normal(size=2400))
    model = regresso.fit(data[:1200], "y", group="site")
    fresh = model.evaluate(data[1200:])
    assert model.validation["rmse"] > 1.6 and 0.8 < fresh["coverage"] < 0.98
    seen, unseen = (np.subtract(*model.predict_interval(data[at : at + 1])[::-1])[0] for at in (0, 2000))
    assert seen < unseen / 2
    parts = regresso.split(data, group="site")
    assert sum(len(set(site[part])) for part in parts) == 120 and [len(part) for part in parts] == [
        1440,
        480,
        480,
    ]
    assert site[regresso.split(data, (0.5, 0.5), time="site")[0]].max() == 59


def test_forecasts_co2():
    data = pl.read_csv(ROOT / "examples" / "co2.csv", try_parse_dates=True)
    past, future = (
        data.filter((pl.col("date") < datetime.date(1997, 1, 1)) == side) for side in (True, False)
    )
    model = regresso.fit(past, "co2", time="date")
    found, widths = model.evaluate(future), np.subtract(*model.predict_interval(future)[::-1])
    assert (
        found["rmse"] < 1.0 and found["coverage"] >= 0.85 and widths[-20:].mean() > 1.3 * widths[:20].mean()
    )
    assert model.flags(future)[0] == "date above training range"


def test_dates_give_the_cycles_that_are_there():
    rng = np.random.default_rng(6)
    hours = np.sort(rng.choice(24 * 200, 2500, replace=False))
    y = np.sin(2 * np.pi * hours / 24) + ((hours // 24 + 3) % 7 >= 5) + 0.3 * rng.normal(size=2500)
    model = regresso.fit(pl.DataFrame({"t": (hours * 3_600_000).astype("datetime64[ms]"), "y": y}), "y")
    assert model.terms.filter(pl.col("importance") > 0.05)["term"].to_list() == ["hour(t)", "weekday(t)"]
    assert set(model.effect("weekday(t)").filter(pl.col("effect") > 0)["value"]) == {"Sat", "Sun"}


def test_curves_continue_tamely_and_rows_are_flagged():
    rng = np.random.default_rng(7)
    x, g = np.linspace(0, 1, 400), rng.choice(["a", "b"], 400)
    model = regresso.fit({"x": x, "g": g, "y": x**2 - 1 + (g == "a") + 0.02 * rng.normal(size=400)}, "y")
    new = {"x": [1.0, 1.2, 1.5, 1e9, np.nan, 0.5], "g": ["b", " B", "b", "b", "b", "c"]}
    found, inner = model.predict(new), model.predict({"x": [0.75], "g": ["b"]})[0]
    assert_allclose(found[[0, 4, 5]], [0, 1 / 3 - 1, 0.25 - 1 + np.mean(g == "a")], atol=0.03)
    assert_allclose(found[1:4], found[0] + (found[0] - inner) / 0.25 * np.array([0.2, 0.5, 0.5]))
    above = "x above training range"
    assert model.flags(new) == ["", above, above, above, "missing x", "unseen level in g"]


def test_missing_predictors_can_carry_signal():
    rng = np.random.default_rng(8)
    x, gap = rng.normal(size=600), rng.random(600) < 0.2
    truth = np.where(gap, 5, x)
    data = {"x": np.where(gap, np.nan, x), "y": truth + 0.1 * rng.normal(size=600)}
    for options in ({}, {"model": "linear", "incomplete": "fill"}, {"model": "ridge"}, {"model": "lasso"}):
        assert rmse(regresso.fit(data, "y", **options).predict(data), truth) < 0.03


def test_useless_columns_are_left_out_and_leaks_named():
    rng = np.random.default_rng(9)
    x = rng.normal(size=60)
    data = pl.DataFrame(
        {
            "customer_id": rng.permutation(60) + 500,
            "n": np.arange(60),
            "year": np.arange(1960, 2020),
            "t": np.arange(60),
        }
    )
    data = data.with_columns(
        code=pl.format("c{}", "n"),
        one=1,
        remark=pl.format("a note on row {}", "n"),
        x=x,
        y=x + rng.normal(size=60),
    )
    notes = " ".join(
        regresso.fit(data.with_columns(y=pl.when(pl.col("n") > 2).then("y")), "y", model="linear").notes
    )
    assert "Skipped 3 rows" in notes and "`one`: constant" in notes and "`remark`: free text" in notes
    model = regresso.fit(data, "y", model="linear")
    assert model.coefficients["term"].to_list() == ["intercept", "year", "t", "x"]
    assert "`taxed` alone" in " ".join(regresso.fit(data.with_columns(taxed=pl.col("y").exp()), "y").notes)
    assert "Together" in " ".join(regresso.fit(data.with_columns(rest=pl.col("y") - pl.col("x")), "y").notes)


TINY_SIZES = [1, 2, 3, 5, 10, 25]
TINY_OPTIONS = [
    {},
    {"model": "linear", "incomplete": "fill"},
    {"model": "ridge"},
    {"model": "lasso"},
    {"loss": "huber"},
    {"loss": "absolute"},
    {"time": "x"},
]


@pytest.mark.parametrize("n", TINY_SIZES)
@pytest.mark.parametrize("options", TINY_OPTIONS, ids=str)
def test_tiny_and_degenerate_tables(n, options, tmp_path):
    x = np.arange(n) * 1.5
    targets = [2 * x + 1, np.sin(x)]
    if (
        n >= 10
    ):  # These fits are slower, so the targets take turns, and each still meets every size and option.
        del targets[(TINY_SIZES.index(n) + TINY_OPTIONS.index(options)) % 2]
    for y in (np.full(n, 7.0), *targets):
        data = {
            "x": x,
            "g": np.array(["a", "b"])[np.arange(n) % 2],
            "gaps": np.where(x > 3, np.nan, 1.0),
            "y": y,
        }
        # The smaller tables are those on which the default folds may run out of rows.
        model = regresso.fit(data, "y", **options, **({"folds": 2} if n > 10 else {}))
        model.save(tmp_path / "model.json")
        assert rmse(model.predict(data), y) <= 1.5 * y.std() + 1e-9 and model.summary()
        json.dumps(model.describe(), allow_nan=False)


def test_units_and_the_scale_of_weights_do_not_matter():
    rng = np.random.default_rng(10)
    X, weights = rng.normal(size=(400, 3)), rng.uniform(0.2, 3, 400)
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.2 * rng.normal(size=400)
    expected = regresso.AdditiveRegressor().fit(X, y, weights).predict(X)
    moved = X * [1e-9, 1e9, 1] + [0, 0, 1e6]
    assert_allclose(
        regresso.AdditiveRegressor().fit(moved, y * 1e-12, weights * 1e4).predict(moved) * 1e12,
        expected,
        atol=1e-4,
    )


def test_many_rows_use_every_level_and_extreme():
    rng = np.random.default_rng(11)
    x, g = (
        rng.normal(size=120_000),
        np.where(np.arange(120_000) % 20_000 == 7, "rare", rng.choice(["a", "b"], 120_000)),
    )
    truth = np.abs(x) + 3 * (g == "rare") - (g == "a")
    flag = np.arange(len(x)) % 40_000 == 11
    table, truth = pl.DataFrame({"x": x, "g": g, "flag": flag * 1.0}), truth + 4 * flag
    prediction = (
        regresso.AdditiveRegressor(interactions=0)
        .fit(table, truth + 0.1 * rng.normal(size=len(x)))
        .predict(table)
    )
    assert rmse(prediction, truth) < 0.01 and np.abs(prediction - truth).max() < 0.3


def test_robust_losses_from_a_table():
    rng = np.random.default_rng(12)
    x = np.linspace(0, 10, 30)
    y = 2 + 0.5 * x + 0.02 * rng.normal(size=30)
    y[[4, 17, 25]] += [3, -2, 4]
    for loss in ("huber", "absolute"):
        model = regresso.fit({"x": x, "y": y}, formula="y ~ x", loss=loss)
        assert model.outliers == ["row 5", "row 18", "row 26"] and "row 18" in model.summary()
        assert (
            np.abs(model.coefficients["estimate"] - np.array([2, 0.5])) < 3 * model.coefficients["stderr"]
        ).all()
        assert model.coefficients["stderr"].max() < 0.03
    assert_allclose(
        regresso.fit({"y": y}, formula="y ~ 1", loss="absolute").coefficients["estimate"], np.median(y)
    )
    x = rng.random(4000)
    noise, bad = rng.normal(size=4000) * (0.1 + 0.4 * x), rng.random(4000) < 0.03
    for options in ({"target": "y"}, {"formula": "y ~ s(x)"}):
        upper = regresso.fit({"x": x, "y": np.sin(6 * x) + noise}, loss="quantile:0.9", **options)
        assert rmse(upper.predict({"x": x}), np.sin(6 * x) + 1.2816 * (0.1 + 0.4 * x)) < 0.04
        sound = regresso.fit({"x": x, "y": np.sin(6 * x) + noise + 1e4 * bad}, loss="huber", **options)
        assert rmse(sound.predict({"x": x}), np.sin(6 * x)) < 0.04


def test_learning_curve_closes_on_the_noise():
    rng = np.random.default_rng(13)
    x = rng.random(500)
    curve = regresso.learning_curve(
        {"x": x, "y": np.sin(6 * x) + 0.3 * rng.normal(size=500)}, formula="y ~ poly(x, 7)"
    )
    first, last = curve.table.row(0, named=True), curve.table.row(-1, named=True)
    assert first["train_rmse"] < 0.25 and first["validation_rmse"] > 0.4 and last["rows"] == 400
    assert_allclose([last["train_rmse"], last["validation_rmse"]], 0.3, rtol=0.1)
    assert curve.plot().axes


@pytest.mark.parametrize(
    "transform", [TargetTransform("sqrt"), TargetTransform.named("log2"), TargetTransform.named("log1p")]
)
def test_transforms_undo_themselves(transform):
    y = np.array([0.01, 1.0, 1e6])
    assert_allclose(transform.backward(transform.forward(y)), y)


@pytest.mark.parametrize("name", ["auto_mpg.csv", "diabetes.csv", "prostate.csv", "california_housing.csv"])
def test_reference_tables_beat_or_match_ridge(name):
    entry = next(e for e in json.loads(reference("tables/index.json").read_text()) if e["file"] == name)
    peers = json.loads(reference("tables/peer_scores.json").read_text())[name]
    data = pd.read_csv(reference(f"tables/{name}"), na_values="?")
    test = data.index.isin(np.random.default_rng(0).permutation(len(data))[::5])
    found = regresso.fit(data[~test], entry["target"], drop=entry["drop"]).evaluate(data[test])
    assert found["rmse"] < 1.03 * min(peers["ridge"]["rmse"], peers["lightgbm"]["rmse"])


@pytest.mark.parametrize("n, p, curves", [(140_000, 3, 1), (3000, 70, 15)])
def test_long_and_wide_tables_get_their_curves_and_pairs(n, p, curves):
    rng = np.random.default_rng(14)
    X = rng.normal(size=(n, p))
    truth = np.sin(2 * X[:, :curves]).sum(axis=1) + X[:, -1] * X[:, -2]
    y = truth + rng.normal(size=n)
    model = regresso.AdditiveRegressor().fit(X, y)
    assert [term for term in model.terms_ if "×" in term] == [f"x{p - 2} × x{p - 1}"]
    told = " + ".join([*(f"s(x{k})" for k in range(curves)), f"x{p - 2}:x{p - 1}"])
    best = rmse(regresso.fit(frame(X, y), formula=f"y ~ {told}", folds="none").predict(X), truth)
    assert rmse(model.predict(X), truth) < max(1.25 * best, 0.05)


def test_a_few_wild_targets_are_pointed_out():
    rng = np.random.default_rng(15)
    x = rng.normal(size=200)
    y = 50 + x + rng.normal(size=200)
    assert not regresso.fit({"x": x, "y": y}, "y").notes
    y[7] = 4900
    assert any("4900" in note and "as missing" in note for note in regresso.fit({"x": x, "y": y}, "y").notes)
    kept = regresso.fit({"x": x, "y": y}, "y", keep_extremes=True)
    assert any("4,900" in note for note in kept.notes) and "huber" not in " ".join(kept.notes)
    signed = regresso.fit({"x": x, "y": y - 50}, "y", keep_extremes=True)
    assert any("huber" in note for note in signed.notes)


def test_few_rows_of_many_columns_grow_no_false_curves():
    ratios = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2060, 20)) + 0.6 * rng.normal(size=(2060, 1))
        y = X @ rng.normal(size=20) + 4 * rng.normal(size=2060)
        ours, ridge = (
            m.fit(X[:60], y[:60]).predict(X[60:]) for m in (regresso.AdditiveRegressor(), regresso.RidgeCV())
        )
        ratios.append(rmse(ours, y[60:]) / rmse(ridge, y[60:]))
    assert np.mean(ratios) < 1.03 and max(ratios) < 1.1


def test_gaps_in_every_column_of_a_wide_table_do_not_fit_its_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(160, 320))
    y = X[:, :4] @ [2, 1, -1, 1] + rng.normal(size=160)
    X[rng.random(X.shape) < 0.05] = np.nan
    table = pl.DataFrame(X).with_columns(y=y)
    errors = regresso.fit(table[:120], "y", folds=2).predict(table[120:]) - y[120:]
    assert np.mean(errors**2) < 0.5 * y[120:].var()
