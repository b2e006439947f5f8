"""Profiles are checked against the average of `predict` over the real rows."""

import datetime as dt
import json
import re

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import regresso
from regresso.errors import RegressoError
from regresso.present.profiles.leading import Leading
from regresso.present.profiles.usual import usual_row
from tests.modelfile.test_released_files import FILES, name_of, opened


def people(n=800, seed=0):
    rng = np.random.default_rng(seed)
    age, smokes, region = (
        rng.integers(18, 65, n),
        rng.random(n) < 0.2,
        rng.choice(4, n, p=[0.5, 0.3, 0.15, 0.05]),
    )
    bmi = 22 + age / 8 + 2 * region + rng.gamma(3, 1.5, n)
    mean, years = 2000 + 250 * age + smokes * 700 * bmi + 900 * region, rng.uniform(0.1, 2, n)
    return pl.DataFrame(
        {
            "charges": mean * rng.gamma(30, 1 / 30, n),
            "visits": rng.poisson(mean * years / 9000),
            "age": age,
            "bmi": bmi,
            "steps": pl.Series(
                np.where(rng.random(n) < 0.2, np.nan, rng.lognormal(size=n)), nan_to_null=True
            ),
            "smoker": np.where(smokes, "yes", "no"),
            "region": np.array(["n", "e", "s", "w"])[region],
            "years": years,
        }
    )


def averages(model, table, profile, weights=None):
    names = profile.columns[:-3]
    return np.array(
        [
            np.average(
                model.predict(table.with_columns(**{n: pl.lit(v) for n, v in row.items()})), weights=weights
            )
            for row in profile.select(names).to_dicts()
        ]
    )


MODELS = {
    "product": ({"formula": "charges ~ age + bmi * smoker + region"}, 0.003),
    "logarithm": ({"formula": "log(charges) ~ s(age) + bmi * smoker + region"}, 0.02),
    "weighted": ({"formula": "charges ~ age * bmi + smoker * region", "weights": "years"}, 0.01),
    "exposure": (
        {"formula": "visits ~ age + bmi + smoker + region", "family": "poisson", "exposure": "years"},
        0.03,
    ),
    "quantile": ({"formula": "charges ~ age + bmi * smoker + region", "loss": "quantile:0.9"}, 0.003),
    "robust": ({"formula": "charges ~ s(age) + bmi + smoker + region", "loss": "huber"}, 0.003),
    "random effects": ({"formula": "charges ~ age + smoker + (1 + bmi | region)"}, 0.01),
    "automatic": ({"target": "charges", "drop": ["visits", "years"], "folds": "none"}, 0.02),
    "forest": ({"target": "charges", "drop": ["visits", "years"], "model": "forest", "folds": "none"}, 0.03),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_models_profile_is_the_average_over_the_real_rows(name, tmp_path):
    table, (options, tolerance) = people(), MODELS[name]
    regresso.fit(table, **options).save(tmp_path / "m.json")
    model, weights = regresso.load(tmp_path / "m.json"), table["years"] if "weights" in options else None
    for column, by in [("age", None), ("smoker", None), ("bmi", "smoker"), ("region", "age")]:
        profile = model.profile(column, by)
        assert profile.columns == [column, *[by] * bool(by), "prediction", "lower", "upper"]
        profile = profile.gather_every(len(profile) // 7 + 1)
        assert_allclose(profile["prediction"], averages(model, table, profile, weights), rtol=tolerance)


def test_the_band_is_that_of_the_mean_of_the_design():
    table = people()
    profile = regresso.fit(table, formula="charges ~ age + bmi * smoker").profile("bmi", "smoker", level=0.8)
    rows = profile.select("bmi", "smoker", age=table["age"].mean()).to_pandas()
    expected = smf.ols("charges ~ age + bmi * smoker", table.to_pandas()).fit().get_prediction(rows)
    assert_allclose(profile.select("lower", "upper"), expected.conf_int(alpha=0.2), rtol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "log(charges) ~ s(bmi)"},
        {"formula": "visits ~ bmi", "family": "poisson"},
        {"formula": "charges ~ a * bmi^b", "start": "a=100,b=1"},
    ],
)
def test_with_one_column_it_is_the_prediction_and_its_band(options):
    model = regresso.fit(people(), **options)
    profile = model.profile("bmi")
    expected = [model.predict(profile), *model.predict_interval(profile, 0.95, "mean")]
    assert_allclose(profile.drop("bmi").to_numpy().T, expected, rtol=1e-9)


def test_close_companions_move_along():
    rng = np.random.default_rng(0)
    side, depth = rng.lognormal(0, 0.3, 3000), rng.normal(size=3000)
    table = {"mass": side**3 * rng.lognormal(0, 0.02, 3000), "side": side, "depth": depth}
    table["y"] = table["mass"] * side * rng.lognormal(depth / 10, 0.01)
    model = regresso.fit(table, formula="log(y) ~ log(mass) + log(side) + depth")
    profile = model.profile("mass").filter(pl.col("mass").is_between(0.2, 5))
    assert_allclose(profile["prediction"], profile["mass"] ** (4 / 3), rtol=0.04)
    apart = model.profile("depth", by="mass").filter(pl.col("depth").abs() < 0.1)
    assert_allclose(apart["prediction"], apart["mass"] ** (4 / 3), rtol=0.04)


def test_a_companions_companions_move_too():
    """People go with homes, and homes with rooms. Were rooms left behind, more people would mean less room for each."""
    rng = np.random.default_rng(0)
    homes = rng.normal(size=3000)
    people, rooms = homes + 0.42 * rng.normal(size=(2, 3000))
    table = {"people": people, "homes": homes, "rooms": rooms, "y": 2 * rooms - people + homes / 9}
    profile = regresso.fit(table, "y", model="linear").profile("people").filter(pl.col("people").abs() < 2)
    slopes = [np.polyfit(own["people"], own[y], 1)[0] for own, y in [(profile, "prediction"), (table, "y")]]
    assert np.corrcoef(people, rooms)[0, 1] < 0.87 and slopes[0] == pytest.approx(slopes[1], rel=0.1)


@pytest.mark.parametrize(("left", "count"), [("y", 30), ("y", 90), ("log(y)", 90)])
def test_a_spectrum_moves_as_one_though_its_terms_cancel(left, count):
    rng, channels = np.random.default_rng(0), np.linspace(0, 1, count)
    shapes = np.array([np.ones(count), channels, np.sin(9 * channels)])
    parts = rng.gamma(9, size=(300, 3)) * [1, 0.1, 0.002]
    X, age = parts @ shapes + 1e-4 * rng.normal(size=(300, count)), rng.uniform(0, 1, 300)
    y = 20 + parts[:, 0] + 500 * parts[:, 2] + 9 * age + rng.normal(size=300) / 9
    table = pl.DataFrame(X).with_columns(age=age, y=y)
    model = regresso.fit(table, formula=f"{left} ~ {' + '.join(table.columns[:-1])}", folds="none")
    name = model.terms["term"][0]
    profile = model.profile(name).filter(pl.col(name).is_between(*np.quantile(table[name], [0.05, 0.95])))
    assert_allclose(
        profile["prediction"], np.polyval(np.polyfit(table[name], y, 1), profile[name]), rtol=0.02
    )
    profile = model.profile("age").gather_every(15)
    assert_allclose(profile["prediction"], averages(model, table, profile), rtol=0.01)
    assert [view.variable.name for view in Leading(model.record).columns] == [name, "age"]
    usual = {name: [value] for name, value in usual_row(model.record).items()}
    assert model.predict(usual)[0] == pytest.approx(y.mean(), rel=0.03)


def test_a_date_has_its_cycles_and_each_cycle_has_a_profile():
    days = [dt.date(2021, 1, 4) + dt.timedelta(days=k) for k in range(280)]
    table = pl.DataFrame({"day": days, "y": np.arange(280) / 10 + 5 * (np.arange(280) % 7 == 5)})
    model = regresso.fit(table, formula="y ~ day + C(weekday(day))")
    assert_allclose(model.profile("day")["prediction"], table["y"], atol=1e-9)
    week = model.profile("weekday(day)")
    assert week["weekday(day)"].to_list() == ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
    assert_allclose(week["prediction"], 13.95 + 5 * (np.arange(7) == 5), rtol=1e-9)


@pytest.mark.parametrize("formula", ["charges ~ age + bmi", "charges ~ s(age) + bmi"])
def test_each_group_is_averaged_over_its_own_rows(formula):
    table = people()
    model = regresso.fit(table, formula=formula, by="smoker")
    profile = model.profile("age")
    assert profile.columns[:2] == ["smoker", "age"] and profile.equals(model.profile("age", by="smoker"))
    smokers = profile.filter(smoker="yes").gather_every(9)
    assert_allclose(smokers["prediction"], averages(model, table.filter(smoker="yes"), smokers), rtol=1e-6)
    for by in (None, "age"):
        for row in model.profile("smoker", by).to_dicts():
            own = table.filter(smoker=row["smoker"]).with_columns(**{by: pl.lit(row[by])} if by else {})
            assert row["lower"] < row["prediction"] < row["upper"]
            assert row["prediction"] == pytest.approx(model.predict(own).mean(), rel=1e-6)


def test_a_wide_table_has_a_profile_of_its_least_column():
    X = np.random.default_rng(0).exponential(size=(400, 90))
    table = pl.DataFrame(X).with_columns(y=X @ np.linspace(1, 0.01, 90))
    model = regresso.fit(table, "y", model="linear", folds="none")
    assert len(model.record.plot_data.population.marginals) == 64
    profile = model.profile("column_89", by="column_0").gather_every(40)
    assert_allclose(profile["prediction"], averages(model, table, profile), rtol=1e-9)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 7, 12, 40])
def test_the_file_holds_no_value_of_a_row_however_few_there_are(n, tmp_path):
    table = pl.DataFrame(np.random.default_rng(n).lognormal(size=(n, 3)), schema=["y", "a", "b"])
    model = regresso.fit(table, "y", model="ridge")
    model.save(tmp_path / "m.json")
    stored = json.loads((tmp_path / "m.json").read_text())["model"]["plot_data"]["population"]
    assert (n >= 10) == bool(stored["correlations"])
    for name, marginal in stored["marginals"].items():
        assert not np.isclose(np.array(marginal["values"])[:, None], table[name], rtol=1e-9).any()
        assert min(marginal["shares"]) * n > 2.99
    for column in model.record.columns:
        assert model.profile(column.name)["prediction"].is_finite().all()


@pytest.mark.parametrize("packed", FILES, ids=name_of)
@pytest.mark.usefixtures("rough_profiles")
def test_a_released_file_has_profiles(packed, tmp_path):
    model = opened(packed, tmp_path)
    names = [column.name for column in model.record.columns]
    for column, by in zip(names[:3], [None, *names]):
        assert model.profile(column, by)["prediction"].is_finite().all()


def test_a_released_files_line_is_exact(tmp_path):
    packed = next(path for path in FILES if name_of(path) == "1-inference/hc3.json.gz")
    model, table = opened(packed, tmp_path), pl.read_csv(packed.with_name("rows.csv"))
    profile = model.profile("a").gather_every(20)
    assert_allclose(profile["prediction"], averages(model, table, profile), rtol=1e-6)


def test_what_cannot_be_profiled_is_refused():
    model = regresso.fit(people(60), formula="charges ~ age + bmi")
    for arguments, words in [
        (["agee"], "Did you mean `age`"),
        (["age", "age"], "but itself"),
        (["age", 3], "no column `3`"),
    ]:
        with pytest.raises(RegressoError, match=re.escape(words)):
            model.profile(*arguments)


def test_the_shares_of_levels_are_those_of_all_rows():
    table = people(30_000).with_columns(pl.when(pl.col("age") > 20).then("region"))
    model = regresso.fit(table, formula="charges ~ age + region", incomplete="fill", weights="years")
    marginal, levels = model.record.plot_data.population.marginals["region"], model.record.columns[-1].levels
    expected = dict(table.group_by("region").agg(pl.col("years").sum() / table["years"].sum()).rows())
    found = {levels[int(at)]: share for at, share in zip(marginal.values, marginal.shares)}
    assert found | {None: marginal.missing} == pytest.approx(expected, abs=1e-5)
