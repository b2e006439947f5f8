import json
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regresso
from regresso.cli import main

FAMILIES = ["tree", "forest", "knn", "local", "gaussian", "blend"]


def table(n, seed=0):
    """Columns in wild units, with gaps, levels, a date and noise."""
    rng = np.random.default_rng(seed)
    a, b, g, shop = rng.random(n), rng.random(n), rng.choice(list("pqr"), n), rng.integers(0, 20, n)
    truth = 3 * np.sin(4 * a) + 2 * (b > 0.5) + 2 * (g == "p") + (shop % 3)
    columns = {
        "a": a * 1e9,
        "b": np.where(rng.random(n) < 0.02, np.nan, b * 1e-6),
        "g": g,
        "shop": [f"s{k}" for k in shop],
    }
    noise = {
        "junk": rng.normal(size=n) * 1e12,
        "day": rng.integers(18_000, 19_000, n).astype("datetime64[D]"),
    }
    return pl.DataFrame(columns | noise | {"y": truth + 0.5 * rng.normal(size=n)})


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_fits_validates_and_survives_its_file(family, tmp_path):
    train, new = table(1500), table(3000, seed=1)
    model = regresso.fit(train, "y", model=family, folds=3)
    found = model.evaluate(new)
    assert found["rmse"] < (0.62 if family == "blend" else 1.0) and 0.87 < found["coverage"] < 0.95
    assert 0.95 < model.validation["rmse"] / found["rmse"] < 1.2
    assert model.terms["term"][0] == "a"
    model.save(tmp_path / "m.json")
    again = regresso.load(tmp_path / "m.json")
    assert_array_equal(again.predict(new[:300]), model.predict(new[:300]))
    assert_array_equal(again.predict_interval(new[:300]), model.predict_interval(new[:300]))
    holds_rows = '"weights":[' in (tmp_path / "m.json").read_text(encoding="utf-8")
    assert holds_rows == ("file holds them" in model.summary()) and (
        holds_rows or family not in ("knn", "local")
    )
    odd = new[:1].with_columns(g=pl.lit("z"), a=pl.lit(None, pl.Float64))
    assert np.isfinite(again.predict(odd)).all() and "unseen level in g" in again.flags(odd)[0]
    with pytest.raises(regresso.RegressoError, match="no terms"):
        model.explain(new)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.usefixtures("rough_profiles")
def test_each_family_is_drawn_from_its_file(family, tmp_path):
    regresso.fit(table(120), "y", model=family, folds=2).save(tmp_path / "m.json")
    again = regresso.load(tmp_path / "m.json")
    again.report(tmp_path / "r.html")
    assert "<svg" in (tmp_path / "r.html").read_text(encoding="utf-8") and again.plot().axes


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n", [2, 4, 12])
def test_tiny_tables(family, n, tmp_path):
    for y in (np.arange(n) * 2.0, np.ones(n)):
        data = {"x": np.arange(n) * 1.5, "y": y}
        model = regresso.fit(data, "y", model=family)
        model.save(tmp_path / "m.json")
        assert np.abs(model.predict(data) - y).max() <= np.ptp(y) + 1e-9


def test_a_tree_prints_as_rules():
    g = np.tile(["north", "south", "east"], 50)
    model = regresso.fit({"g": g, "y": 5.0 * (g == "south")}, "y", model="tree")
    assert "south" in model.rules() and len(model.rules().splitlines()) < 6 and "south" in model.summary()


def test_the_blend_catches_what_the_readable_model_misses():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(8000, 5))
    y = X[:, 0] + 3 * (X[:, 1:] > -0.5).all(axis=1) + 0.3 * rng.normal(size=8000)
    data = pl.DataFrame(X).with_columns(y=y)
    readable, blend = (
        regresso.fit(data[:3000], "y", model=m, folds=folds).evaluate(data[3000:])["rmse"]
        for m, folds in (("auto", "none"), ("blend", 2))
    )
    assert blend < 0.85 * readable


def test_compare_uses_the_folds_of_fit(tmp_path, monkeypatch, capsys):
    data = table(300)
    found = regresso.compare(data, "y", folds=3)
    assert (
        sorted(found["model"]) == sorted(["auto", "linear", "ridge", "lasso", *FAMILIES])
        and found["rmse"].is_sorted()
    )
    scores = {row["model"]: row for row in found.to_dicts()}
    for name in ("auto", "linear", "forest"):
        # All models are scored on the same rows, so the linear one keeps those with gaps.
        model = regresso.fit(data, "y", model=name, folds=3, incomplete="fill")
        assert_allclose(scores[name]["rmse"], model.validation["rmse"])
    assert scores["linear"]["gap"] > 3 * scores["linear"]["gap_stderr"] > 0
    data.write_csv(tmp_path / "t.csv")
    for extra in ([], ["--json"]):
        monkeypatch.setattr(
            sys,
            "argv",
            ["regresso", "compare", str(tmp_path / "t.csv"), "--target", "y", "--models", "ridge", *extra],
        )
        with pytest.raises(SystemExit, match="0"):
            main()
        out = capsys.readouterr().out
        assert (
            [line["model"] for line in json.loads(out)] == ["auto", "ridge"]
            if extra
            else "Nothing is clearly better" in out
        )
