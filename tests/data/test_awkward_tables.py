"""Tables whose rows are not independent draws, and new rows that lack something."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import regresso


def test_a_price_list_is_not_taken_for_copies():
    rng = np.random.default_rng(0)
    product, prices = rng.integers(0, 300, 1200), rng.uniform(10, 100, 300)
    data = {"product": [f"p{k}" for k in product], "y": prices[product]}
    assert_allclose(regresso.fit(data, "y").predict(data), data["y"], rtol=0.01)


@pytest.mark.parametrize("model", ["auto", "linear", "ridge", "lasso"])
def test_copies_do_not_flatter_the_error(model):
    data = pl.DataFrame(np.random.default_rng(1).normal(size=(60, 30))).rename({"column_0": "y"})
    twice = regresso.fit(pl.concat([data, data]), "y", model=model)
    assert twice.validation["r2"] < 0.05 and twice.statistics["rows"] == 120
    assert_allclose(
        twice.validation["rmse"], regresso.fit(data, "y", model=model).validation["rmse"], rtol=1e-6
    )


def test_intervals_do_not_learn_the_luck_of_groups():
    found = []
    for seed in range(6):
        rng, site = np.random.default_rng(seed), np.repeat(np.arange(260), 15)
        data = pl.DataFrame(rng.normal(size=(260, 3))[site]).with_columns(
            site=site, x=rng.normal(size=len(site))
        )
        data = data.with_columns(y=pl.col("x") + 2 * rng.normal(size=260)[site] + rng.normal(size=len(site)))
        found.append(regresso.fit(data[:900], "y", group="site").evaluate(data[900:])["coverage"])
    assert 0.86 < np.mean(found) < 0.94


@pytest.mark.parametrize(
    "name", ["amount_paid", "bid", "no_of_visitors", "price_index", "temperature", "year"]
)
def test_distinct_whole_numbers_are_not_always_identifiers(name):
    rng = np.random.default_rng(2)
    x = np.arange(60) if name in ("temperature", "year") else rng.choice(9999, 60, replace=False)
    model = regresso.fit(
        {name: x, "z": rng.normal(size=60), "y": x + rng.normal(size=60)}, "y", model="linear"
    )
    assert model.terms["term"][0] == name


def test_each_group_of_a_panel_keeps_its_trend():
    rng = np.random.default_rng(3)
    t, g = np.divmod(np.arange(800), 10)
    y = rng.normal(size=10)[g] * (1 + t / 10) + rng.normal(size=800)
    data = pl.DataFrame({"t": t, "g": [f"g{k}" for k in g], "y": y})
    assert regresso.fit(data[:600], "y", time="t", group="g").evaluate(data[600:])["rmse"] < 1.3
    assert "g" in regresso.fit(data[:600], "y", time="t", group="g", model="linear").terms["term"]


@pytest.mark.parametrize("model", ["auto", "linear", "ridge"])
def test_intervals_widen_for_what_a_row_lacks(model):
    rng = np.random.default_rng(4)
    x, g = rng.normal(size=1500), rng.integers(0, 30, 1500)
    data = pl.DataFrame(
        {"x": x, "g": [f"g{k}" for k in g], "y": 5 * x + 5 * rng.normal(size=30)[g] + rng.normal(size=1500)}
    )
    fitted = regresso.fit(data[:700], "y", model=model)
    for lacking in ({"x": pl.lit(None, pl.Float64)}, {"g": pl.lit("new")}):
        assert fitted.evaluate(data[700:].with_columns(**lacking))["coverage"] > 0.85


def test_a_product_law_holds_in_an_unvisited_corner_and_a_cap_is_flagged():
    rng = np.random.default_rng(5)
    X = rng.uniform(0, 2, (300, 3))
    model = regresso.fit(
        pl.DataFrame(X).with_columns(y=np.exp(X.sum(axis=1) + 0.02 * rng.normal(size=300))), "y"
    )
    corner, far = (pl.DataFrame(np.full((1, 3), value)) for value in (1.98, 5.0))
    assert_allclose(model.predict(corner), np.exp(5.94), rtol=0.03)
    assert "prediction capped" in model.flags(far)[0]


def test_a_bound_does_not_depend_on_the_other_rows():
    x = np.linspace(0, 1, 200)
    y = np.expm1(2 * x - 0.3 + 0.3 * np.random.default_rng(6).normal(size=200))
    model = regresso.fit({"x": x, "y": y}, formula="log1p(y) ~ s(x)")
    assert model.predict_interval({"x": [0.2]})[0][0] == model.predict_interval({"x": [0.2, 0.0]})[0][0] < 0


def test_a_row_of_missing_values_gets_its_prediction(tmp_path):
    model = regresso.fit({"a": [1, 2, 3, 4.0], "b": [1, 0, 0, 1.0], "y": [2, 2, 3, 5.0]}, formula="y ~ a + b")
    for text, expected in [("a,b\n,\n1,1\n,\n4,1\n", [3, 2, 3, 5]), ("a,b\n1,1\n\n4,1\n,\n", [2, 5])]:
        (tmp_path / "new.csv").write_text(text)
        assert_allclose(model.predict(tmp_path / "new.csv"), expected)


def test_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr("regresso.tables.table.MOST_LEVELS", 20)
    with pytest.raises(regresso.DataError, match="`g` has more levels than the limit, 20"):
        regresso.fit({"g": [f"g{k % 30}" for k in range(90)], "y": np.arange(90.0)}, "y")


@pytest.mark.parametrize("model", ["ridge", "lasso"])
def test_thousands_of_levels_are_shrunk_by_about_the_right_amount(model):
    rng = np.random.default_rng(0)
    shop, x, effects = rng.integers(1_050, size=7_000), rng.normal(size=7_000), rng.normal(size=1_050)
    truth = 30 * x + effects[shop]
    table = {"x": x, "shop": [f"s{k}" for k in shop], "y": truth + rng.normal(size=7_000)}
    fitted = regresso.fit(table, "y", model=model, folds=2)
    # Knowing the effects' variance, the best possible error is about 0.38.
    assert np.std(fitted.predict(table) - truth) < 0.45
    if model == "ridge":
        from scipy import sparse
        from sklearn.linear_model import Ridge

        X = sparse.hstack(
            [x[:, None] / x.std(), sparse.csr_array((np.ones(7_000), (np.arange(7_000), shop)))]
        )
        peer = Ridge(fitted.validation_curves["penalty"].sort("validation_rmse")["penalty"][0], tol=1e-12)
        np.testing.assert_allclose(fitted.predict(table), peer.fit(X, table["y"]).predict(X), atol=1e-6)
