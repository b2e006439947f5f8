"""A model `by` groups is each group's own model, whichever way it was fitted."""

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import regresso
from regresso import DataError, RegressoError
from regresso.cli.commands import app
from tests.export.engines import on_duckdb, on_python, on_sqlite


def shops(n=600, count=4):
    rng = np.random.default_rng(0)
    shop, x = rng.integers(0, count, n), rng.uniform(1, 5, n)
    columns = {
        "shop": [f"s{k}" for k in shop],
        "x": x,
        "stamp": 1.7e9 + rng.normal(size=n),
        "w": rng.uniform(0.5, 2, n) * (1 + shop),
    }
    y = np.exp(0.1 * shop * x + rng.normal(0, 0.1 * (1 + shop % 4)))
    table = pl.DataFrame(columns | {"kind": rng.choice(list("abc"), n), "y": y})
    return pl.concat([table, table[:2].with_columns(shop=pl.lit("tiny"))])


CASES = [
    {"formula": "y ~ x + stamp + kind"},
    {"formula": "log(y) ~ poly(x, 3) + kind", "weights": "w"},
    {"formula": "y ~ x:kind - 1"},
    {"target": "y", "model": "linear", "drop": ["w"]},
    {"formula": "y ~ s(x)", "family": "gamma"},
    {"formula": "y ~ x", "stderr": "hc3", "folds": 3},
    {"formula": "y ~ x", "loss": "huber"},
    {"target": "y", "drop": ["w", "stamp"]},
]


@pytest.mark.parametrize("how", CASES, ids=str)
def test_each_group_is_as_if_fitted_alone(how, tmp_path):
    table = shops()
    regresso.fit(table, by="shop", **how).save(tmp_path / "model.json")
    model, is_own = regresso.load(tmp_path / "model.json"), (table["shop"] == "s2").to_numpy()
    rows = table.filter(is_own)
    alone = regresso.fit(rows.drop("shop"), **{"folds": "none"} | how)
    tables = [lambda own: own.coefficients] + [lambda own: own.anova(), lambda own: own.covariance] * (
        model.record.learner != "auto"
    )
    for of in tables:
        assert of(model).columns[0] == "shop"
        for found in (of(model).filter(shop="s2").drop("shop"), of(model.group("s2"))):
            assert found["term"].to_list() == of(alone)["term"].to_list()
            np.testing.assert_allclose(
                found.select(of(alone).columns[1:]), of(alone).drop("term"), 1e-6, 1e-12
            )
    figures = (np.array([*own.statistics.values()], dtype=float) for own in (model.group("s2"), alone))
    np.testing.assert_allclose(*figures, 1e-6)
    for of in (
        lambda own: own.predict(rows),
        lambda own: own.predict_interval(rows, kind="mean"),
        lambda own: own.diagnostics(table if own is model else rows)["leverage"].to_numpy()[
            is_own if own is model else slice(None)
        ],
    ):
        np.testing.assert_allclose(of(model), of(alone), 1e-6)
    # Fitted alone, a group would also estimate how its noise follows the weights.
    np.testing.assert_allclose(
        model.predict_interval(rows),
        (model.group("s2") if "weights" in how else alone).predict_interval(rows),
        1e-6,
    )
    np.testing.assert_allclose(model.explain(rows).sum_horizontal(), alone.predict(rows), 1e-6)


@pytest.mark.parametrize("how", [CASES[1], CASES[4]], ids=str)
def test_a_small_or_unseen_group_is_reported_and_has_no_prediction(how, tmp_path):
    table = shops()
    model = regresso.fit(table, by="shop", **how)
    assert model.groups["problem"].to_list() == [None] * 4 + ["There are too few rows."]
    assert "`tiny`" in model.notes[0] and model.statistics["rows"] == model.evaluate(table)["rows"] == 600
    new = pl.concat(
        [table[-12:], table[:1].with_columns(shop=pl.lit("new")), table[:1].with_columns(kind=pl.lit("z"))]
    )
    assert np.isnan(model.predict(new)).nonzero()[0].tolist() == [10, 11, 12]
    assert model.flags(new)[10:13] == ["no fit for this shop"] * 3
    for engine in (on_duckdb, on_sqlite, on_python):
        np.testing.assert_allclose(np.array(engine(model, new), dtype=float), model.predict(new), 1e-9)
    with pytest.raises(RegressoError, match="too few rows"):
        model.group("tiny")
    model.report(tmp_path / "report.html")
    assert json.dumps(model.describe()) and "(1) s3" in regresso.table([model])


def test_a_column_that_is_constant_in_a_group_has_no_estimate_there():
    table = shops().with_columns(x=pl.when(pl.col("shop") == "s1").then(2.0).otherwise("x"))
    model = regresso.fit(table, formula="y ~ x", by="shop")
    found = model.coefficients.filter(shop="s1")["estimate"].to_list()
    assert found == [pytest.approx(table.filter(shop="s1")["y"].mean()), None]
    assert model.flags({"shop": ["s1", "s1", "s2"], "x": [2.0, 3.0, 3.0]}) == [
        "",
        "never seen in this shop",
        "",
    ]


@pytest.mark.parametrize("stderr", ["classical", "hc1"])
def test_a_group_that_lacks_the_reference_level_says_so(stderr):
    table = shops().filter((pl.col("shop") != "s1") | (pl.col("kind") != "a"))
    model = regresso.fit(table, formula="y ~ x + kind", by="shop", stderr=stderr)
    known = model.coefficients.filter(shop="s1").drop_nulls("estimate")["term"].to_list()
    assert known == ["x"] or any("`s1`" in note and "compare with `b`" in note for note in model.notes)
    flags = model.flags({"shop": ["s1"] * 3, "x": [2.0] * 3, "kind": list("abc")})
    assert flags[0] and flags[1:] == ["", ""]
    alone = regresso.fit(table.filter(shop="s1"), formula="y ~ x + kind")
    np.testing.assert_allclose(model.predict(table.filter(shop="s1")), alone.predict(table.filter(shop="s1")))


@pytest.mark.parametrize("how, count", [(CASES[1], 200), (CASES[6], 3)], ids=str)
def test_groups_stream(how, count, request, tmp_path, monkeypatch):
    shops(6000, count).write_csv(tmp_path / "shops.csv")
    wanted = regresso.fit(tmp_path / "shops.csv", by="shop", **how)
    request.getfixturevalue("small_limits")
    monkeypatch.setattr("regresso.model.groups.BATCH_CELLS", 9000)
    model = regresso.fit(tmp_path / "shops.csv", by="shop", **how)
    np.testing.assert_allclose(
        model.coefficients["estimate", "stderr"], wanted.coefficients["estimate", "stderr"], 1e-7, 1e-10
    )
    assert model.groups["rows"].equals(wanted.groups["rows"])


def test_the_command_fits_and_predicts_by_a_column_of_numbers(tmp_path):
    data, saved = tmp_path / "shops.csv", str(tmp_path / "model.json")
    shops()[:600].with_columns(pl.col("shop").str.slice(1)).write_csv(data)
    done = CliRunner().invoke(app, ["fit", str(data), "--formula", "y ~ x", "--by", "shop", "--out", saved])
    assert done.exit_code == 0 and "for each shop" in done.stdout
    assert (
        CliRunner()
        .invoke(app, ["predict", saved, str(data), "--explain", "--out", str(tmp_path / "out.csv")])
        .exit_code
        == 0
    )
    found = pl.read_csv(tmp_path / "out.csv")
    assert 0.85 < found["y"].is_between(found["lower"], found["upper"]).mean() < 0.95
    assert regresso.load(saved).groups["shop"].to_list() == [0, 1, 2, 3]


def test_what_cannot_apply_is_an_error():
    with pytest.raises(RegressoError, match="two roles"):
        regresso.fit(shops(), formula="y ~ x + shop", by="shop")
    with pytest.raises(DataError, match="No level of `w` could be fitted"):
        regresso.fit(shops()[:600], formula="y ~ x", by="w")
