"""`evaluate` against sums made by hand, drift against tables that did and did not move, and `refit`."""

import gzip
import json
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_poisson_deviance

import regresso
from regresso.cli import main
from regresso.errors import DataError, RegressoError
from tests.report.browser import chromium, opened
from tests.shared import ROOT

TOWNS = ["Lyon", "<b>Nice</b>", "Paris"]


def table(n=600, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    x, z, town = rng.normal(shift, 1, n), rng.uniform(0, 3, n), rng.integers(3, size=n)
    years, mean = rng.uniform(0.5, 2, n), 2 + x + np.sin(2 * z) + town * (1 + x / 2)
    columns = {"x": x, "z": z, "town": np.array(TOWNS)[town], "years": years}
    return pl.DataFrame(
        columns | {"y": mean + rng.normal(0, 0.3, n), "claims": rng.poisson(years * np.exp(x / 2))}
    )


def line(**options):
    return regresso.fit(table(), formula="y ~ x + z + town", **options)


@pytest.mark.parametrize("weights", [None, "years"])
def test_bias_and_slices(weights):
    model, new = line(weights=weights), table(500, 1)
    found, expected, actual = model.evaluate(new, by="town"), model.predict(new), new["y"].to_numpy()
    w = new["years"].to_numpy() if weights else np.ones(500)
    assert found["bias"] == pytest.approx(np.average(expected - actual, weights=w))
    for row in found["by"]:
        own = (new["town"] == row["level"]).to_numpy()
        means = [np.average(values[own], weights=w[own]) for values in (expected, actual)]
        assert_allclose([row["rows"], row["expected"], row["actual"]], [own.sum(), *means])
        if not weights:
            assert row["stderr"] == pytest.approx((actual - expected)[own].std(ddof=1) / own.sum() ** 0.5)
    if not weights:
        tenths = actual[np.argsort(expected)].reshape(10, -1).mean(axis=1)
        assert_allclose([row["actual"] for row in found["tenths"]], tenths)


def test_the_deviance_and_rates_of_counts():
    model, new = (
        regresso.fit(table(), formula="claims ~ x", family="poisson", exposure="years"),
        table(seed=1),
    )
    found = model.evaluate(new, by="town")
    assert found["deviance"] == pytest.approx(mean_poisson_deviance(new["claims"], model.predict(new)))
    lyon = new.filter(town="Lyon")
    row = next(row for row in found["by"] if row["level"] == "Lyon")
    assert row["actual"] == pytest.approx(lyon["claims"].sum() / lyon["years"].sum())


def test_slices_by_a_column_that_the_model_lacks():
    rows = line().evaluate(table(seed=1), by="years")["by"]
    assert [row["rows"] for row in rows] == [60] * 10
    with pytest.raises(DataError, match="Did you mean `years`"):
        line().evaluate(table(), by="yeers")


def test_chance_is_seldom_called_drift():
    model = line()
    assert (
        sum(
            bool(model.evaluate(table(n, seed), details=True)["drift"])
            for seed, n in enumerate([5, 20, 100, 3000] * 15, 1)
        )
        <= 2
    )


@pytest.mark.parametrize(
    "column, change, words",
    [
        ("x", pl.col("x") + 1, "averages"),
        ("x", (pl.col("x") - pl.col("x").mean()) / 3, "spread otherwise"),
        ("z", pl.when(pl.col("x") > 0).then("z"), "missing"),
        ("town", pl.col("town").replace("Lyon", "Metz"), "new level"),
    ],
)
def test_drift_names_the_column_that_moved(column, change, words):
    (found,) = line().evaluate(table(seed=1).with_columns(change.alias(column)), details=True)["drift"]
    assert found["column"] == column and words in found["change"]


def test_the_page(tmp_path):
    line().evaluate(table(seed=1, shift=1), by="town", report=tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text()
    assert "<b>Nice" not in text and "&lt;b&gt;Nice" in text and "<code>x</code> averages" in text
    with chromium() as browser, opened(browser, tmp_path / "page.html") as page:
        assert page.locator("figure").count() == 2


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ x * town + z", "weights": "years", "stderr": "hc1"},
        {"formula": "y ~ x + z | town"},
        {"formula": "claims ~ x", "family": "poisson", "exposure": "years"},
        {"formula": "y ~ a * x + b", "start": {"a": 1, "b": 1}, "loss": "huber"},
        {"formula": "y ~ x", "by": "town"},
        {"target": "y", "model": "ridge", "penalty": 2.0, "drop": ["claims"]},
    ],
)
def test_a_refit_of_written_terms_is_a_fit_with_the_same_options(options, tmp_path):
    regresso.fit(table(), **options).save(tmp_path / "model.json")
    new = table(400, 1, 0.5)
    again, fresh = regresso.load(tmp_path / "model.json").refit(new), regresso.fit(new, **options)
    assert_allclose(again.predict_interval(new), fresh.predict_interval(new), rtol=1e-7)
    assert "Kept the terms of a model of 600 rows" in again.notes[0]


def test_a_refit_keeps_the_automatic_terms_and_says_what_moved():
    model = regresso.fit(table(), "y", drop=["claims"], folds="none")
    before = model.predict(table())
    new = table(900, 1).with_columns(pl.col("y") + 2 * pl.col("z") + pl.col("x") * (pl.col("years") - 1.25))
    again = model.refit(new)
    assert (
        set(again.terms["term"])
        == set(model.terms["term"])
        != set(regresso.fit(new, "y", drop=["claims"], folds="none").terms["term"])
    )
    assert "moved most: `z`" in again.notes[1]
    assert abs(again.evaluate(new)["bias"]) < 0.01
    assert_allclose(model.predict(table()), before, rtol=0)


def test_what_cannot_be_refitted():
    with pytest.raises(DataError, match="needs `z`"):
        line().refit(table().drop("z"))
    with pytest.raises(RegressoError, match="no terms to keep"):
        regresso.fit(table(), "y", model="tree", folds="none").refit(table())


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    line().save("old.json")
    table(seed=1, shift=1).write_csv("new.csv")

    def run(command):
        monkeypatch.setattr(sys, "argv", ["regresso", *command.split()])
        with pytest.raises(SystemExit, match="0"):
            main()
        return capsys.readouterr().out

    assert json.loads(run("evaluate old.json new.csv --by town --json"))["drift"][0]["column"] == "x"
    assert "`x` averages" in run("evaluate old.json new.csv")
    assert "Kept the terms" in run("refit old.json new.csv --out new.json")
    assert regresso.load("new.json").evaluate("new.csv", details=True)["drift"] == []


def test_exposures_and_uneven_weights_are_no_drift():
    def uneven(seed):
        return table(1000, seed).with_columns(
            years=np.exp(np.random.default_rng([seed, 1]).normal(0, 1.5, 1000))
        )

    counts = regresso.fit(table(), formula="claims ~ x + offset(log(years))", family="poisson")
    assert (
        counts.evaluate(table(), details=True)["drift"]
        == counts.refit(table(seed=1)).evaluate(table(seed=1), details=True)["drift"]
        == []
    )
    model = regresso.fit(uneven(0), formula="y ~ x + z", weights="years")
    assert sum(bool(model.evaluate(uneven(seed), details=True)["drift"]) for seed in range(1, 21)) <= 1


def test_numbered_levels_are_levels():
    old = table().with_columns(person=np.arange(600) // 8 * 2)
    new = old.with_columns(pl.col("person") + (pl.col("person") % 4 == 0))
    model = regresso.fit(old, formula="y ~ x + (1 | person)", folds="none")
    found = model.evaluate(new, by="person")
    assert "has a new level in 51%" in found["drift"][0]["change"] and len(found["by"]) == 75
    assert any("`person` gained" in note for note in model.refit(new).notes)


def test_a_refit_to_one_level_moves_as_it_says():
    model, new = (
        regresso.fit(table(), "y", model="linear", drop=["claims"]),
        table(seed=1).filter(town="Paris"),
    )
    again = model.refit(new)
    assert f"{(again.predict(new) - model.predict(new)).mean():+.3g} on average" in again.notes[0]


def test_another_reference_level_is_no_moved_coefficient():
    notes = " ".join(line().refit(table().filter(pl.col("town") != TOWNS[1])).notes)
    assert "first level of `town` has changed" in notes and "standard errors:" not in notes


def test_a_refit_names_the_group_that_moved():
    new = table().with_columns(pl.col("y") + 5 * (pl.col("town") == "Lyon"))
    notes = regresso.fit(table(), formula="y ~ x", by="town").refit(new).notes
    assert "The groups that moved most: `Lyon` by 5." in notes


def test_an_earlier_forecast_keeps_its_columns(tmp_path):
    folder = ROOT / "tests" / "modelfile" / "released" / "2"
    (tmp_path / "old.json").write_bytes(gzip.decompress((folder / "forecast.json.gz").read_bytes()))
    assert {"a", "g", "b"} <= set(
        regresso.load(tmp_path / "old.json").refit(folder / "rows.csv").terms["term"]
    )
