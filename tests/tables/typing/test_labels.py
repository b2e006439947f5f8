"""Which spellings are one level, in a fit and in new rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regresso
from regresso.tables.sources import frames


def table(counts, shifts=(), seed=0):
    """Each label in so many rows. The target is higher by the shift of any that has one."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(list(counts), list(counts.values()))).tolist()
    return {"g": labels, "y": [dict(shifts).get(label, 0) + rng.normal() for label in labels]}


def levels(data, **options):
    return regresso.fit(data, formula="y ~ g", folds="none", **options).record.columns[0].levels


@pytest.mark.parametrize(
    ("counts", "shifts", "expected"),
    [
        ({"Lyon": 50, "lyon": 9, "LYON": 20, "Lyon.": 1, "Nice": 40}, {"Nice": 5}, ("Lyon", "Nice")),
        ({"Lyon": 50, "lyon": 1, "Nice": 40}, {"lyon": 90}, ("Lyon", "Nice")),
        ({"M": 50, "m": 40, "F": 50, "f": 40}, {"F": 3, "f": 3}, ("F", "M")),
        ({"McDonald": 50, "MCDONALD": 9, "Wendy": 40}, {}, ("McDonald", "Wendy")),
        ({"MIT Press": 9, "MIT press": 2, "Wiley": 9}, {}, ("MIT Press", "Wiley")),
        ({"AA": 50, "Aa": 30, "aa": 5}, {}, ("AA", "Aa", "aa")),
        ({"AA": 50, "Aa": 30, "aa": 9, "BB": 9}, {"aa": 4}, ("AA", "Aa", "aa", "BB")),
        ({"A": 4, "a": 4, "B": 4}, {"a": 30}, ("A", "a", "B")),
        ({"mW": 50, "MW": 2, "kW": 9}, {}, ("kW", "MW", "mW")),
        ({"mPa": 50, "MPa": 2, "bar": 9}, {}, ("bar", "MPa", "mPa")),
        ({"k7aB": 5, "k7Ab": 5, "x": 9}, {}, ("k7Ab", "k7aB", "x")),
        ({"A": 50, "A.": 2, "A+": 9}, {}, ("A", "A+", "A.")),
    ],
)
def test_spellings_merge_unless_they_mean_something(counts, shifts, expected):
    assert levels(table(counts, shifts)) == expected


def test_a_heavy_tail_does_not_keep_spellings_apart():
    for seed in range(20):
        data = table({"Lyon": 200, "lyon": 3, "LYON": 8, "Nice": 9}, seed=seed)
        assert levels(data | {"y": np.exp(2 * np.array(data["y"]))}) == ("Lyon", "Nice")


def test_declared_categories_never_merge():
    data = pd.DataFrame(table({"Lyon": 50, "lyon": 2, "NA": 9}))
    assert levels(data.astype({"g": "category"})) == ("Lyon", "NA", "lyon")
    assert levels(data, categorical="g") == ("Lyon", "lyon")


def test_a_table_in_parts_merges_alike_and_says_so(tmp_path, monkeypatch):
    data = pl.DataFrame(table({"Lyon": 60, "LYON": 30, "ok": 40, "OK": 40}, {"OK": 5})).sort("g")
    whole = regresso.fit(data, formula="y ~ g")
    monkeypatch.setattr(frames, "PART_CELLS", 80)
    parted = regresso.fit(data.lazy(), formula="y ~ g")
    assert parted.record.columns[0].levels == whole.record.columns[0].levels == ("Lyon", "OK", "ok")
    np.testing.assert_allclose(parted.predict(data), whole.predict(data))
    assert parted.notes == whole.notes
    assert "`LYON` as `Lyon`" in whole.notes[0] and "apart" in whole.notes[1]


def test_new_rows_take_the_closest_level_if_there_is_only_one(tmp_path):
    shifts = {"Lyon": 10, "AA": 20, "Aa": 30, "MW": 40, "2.50": 50}
    regresso.fit(table(dict.fromkeys(shifts, 30), shifts), formula="y ~ g").save(tmp_path / "m.json")
    model = regresso.load(tmp_path / "m.json")
    found = model.predict({"g": [" LYON.", "AA", "Aa", "mw", "2.5"]})
    np.testing.assert_allclose(found, [10, 20, 30, 40, 50], atol=1)
    assert model.flags({"g": ["aa", "mW"]}) == ["unseen level in g"] * 2


def test_zero_and_one_stand_for_false_and_true():
    model = regresso.fit({"on": [False, True] * 9, "y": [1.0, 4] * 9}, "y", model="linear")
    for given in ([0, 1], [0.0, 1.0], ["FALSE", "1"]):
        np.testing.assert_allclose(model.predict({"on": given}), [1, 4])


def test_the_estimator_merges_as_the_command_does():
    data = pd.DataFrame(table({"Lyon": 50, "lyon": 2, "Nice": 40}, {"Nice": 5}))
    found = (
        regresso.AdditiveRegressor().fit(data[["g"]], data.y).predict(pd.DataFrame({"g": ["Lyon", "lyon"]}))
    )
    assert found[0] == found[1]
