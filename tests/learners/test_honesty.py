"""What is validated is what is saved, and the automatic model invents nothing."""

import numpy as np
import pandas as pd
import pytest

import regresso
from benchmarks.audit import audit
from regresso.learners.auto.variables import _grid_step


@pytest.mark.parametrize("hours", [(8, 18), (8, 11)])
def test_one_reading_a_day_at_varied_hours_shows_the_hour(hours):
    rng = np.random.default_rng(0)
    hour = rng.integers(*hours, 600)
    times = pd.Timestamp("2010-01-01") + pd.to_timedelta(np.arange(600) * 24 + hour, unit="h")
    table = pd.DataFrame({"t": times, "y": 100 + 3.0 * hour + rng.normal(size=600)})
    model = regresso.fit(table, "y")
    assert model.evaluate(table)["rmse"] < 1.1 and model.validation["rmse"] < 1.15


@pytest.mark.parametrize(
    "rule, step", [("6h", 0.25), ("B", 1), ("W", 7), ("MS", 30.4), ("ME", 30.4), ("BMS", 30.4), ("YS", 365.2)]
)
def test_leaving_dates_out_never_makes_their_grid_finer(rule, step):
    days = (
        (pd.date_range("1990-01-01", periods=60, freq=rule) - pd.Timestamp(0)) / pd.Timedelta(days=1)
    ).to_numpy()
    assert _grid_step(days) == pytest.approx(step, abs=0.05)
    rng = np.random.default_rng(0)
    assert all(_grid_step(days[rng.random(60) < 0.8]) >= _grid_step(days) for _ in range(20))


@pytest.mark.parametrize("rows", [1500, 1000, 750])
def test_a_table_appended_to_itself_reports_its_true_error(rows):
    rng = np.random.default_rng(0)

    def houses(n):
        table = pd.DataFrame({"area": rng.integers(600, 4000, n), "lot": rng.integers(2000, 20000, n)})
        return table.assign(y=100 * table.area + rng.normal(0, 40_000, n))

    model = regresso.fit(houses(500).iloc[np.arange(rows) % 500], "y")
    fresh = model.evaluate(houses(3000))
    assert fresh["rmse"] == pytest.approx(model.validation["rmse"], rel=0.1) and fresh["coverage"] > 0.85


@pytest.mark.parametrize("n", [14_000, 30_000])
def test_a_line_and_noise_get_no_interaction(n):
    rng = np.random.default_rng(n)
    x = rng.random(n)
    model = regresso.fit({"x": x, "flag": rng.integers(0, 2, n), "y": x + rng.normal(size=n)}, "y")
    assert not any("×" in term for term in model.terms["term"])


@pytest.mark.parametrize("seed", range(3))
def test_whole_numbers_are_levels_only_if_their_order_means_nothing(seed):
    rng = np.random.default_rng(seed)
    store, age, idle = rng.integers(0, 80, (3, 3000))
    y = rng.normal(size=80)[store] + np.sin(age / 4) + rng.normal(size=3000)
    model = regresso.fit({"store": 1000 + store, "age": age, "idle": idle, "y": y}, "y", folds="none")
    shapes = dict(model.terms.select("term", "shape").rows())
    assert (shapes["store"], shapes["age"]) == ("80 levels", "curve") and "levels" not in shapes.get(
        "idle", ""
    )
    assert model.flags({"store": [2000], "age": [5], "idle": [5]}) == ["unseen level in store"]


def test_a_degree_is_not_chosen_by_luck():
    chosen = []
    for seed in range(40):
        x, noise = np.random.default_rng(seed).normal(size=(2, 300))
        chosen.append(regresso.validation_curve({"x": x, "y": x**2 + noise}, formula="y ~ poly(x)").chosen)
    assert max(chosen) <= 4 and chosen.count(2) >= 36


def test_a_high_degree_is_found_though_lower_ones_gain_nothing():
    x = np.linspace(-1, 1, 300)
    y = np.polynomial.legendre.Legendre.basis(11)(x) + np.random.default_rng(0).normal(0, 0.05, 300)
    assert regresso.validation_curve({"x": x, "y": y}, formula="y ~ poly(x)").chosen >= 11


@pytest.mark.parametrize("options", [{"target": "y"}, {"formula": "y ~ s(x)"}], ids=str)
def test_a_gap_is_flagged_and_its_intervals_widen(options, tmp_path):
    rng = np.random.default_rng(0)
    x, new = np.r_[rng.uniform(0, 3, 100), rng.uniform(9, 12, 100)], {"x": np.linspace(4.5, 7.5, 30)}
    regresso.fit({"x": x, "y": np.sin(x) + rng.normal(0, 0.1, 200)}, **options).save(tmp_path / "m.json")
    model = regresso.load(tmp_path / "m.json")
    inside, among = (np.diff(model.predict_interval(rows), axis=0).mean() for rows in (new, {"x": x}))
    assert inside > 2 * among and not any(model.flags({"x": x}))
    assert set(model.flags(new)) == {"x in a gap of the training data"}


def test_the_space_between_settings_is_no_gap():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 8, 400)
    model = regresso.fit({"x": x, "y": np.sin(x / 2) + rng.normal(0, 0.1, 400)}, "y")
    assert not any(model.flags({"x": np.arange(7) + 0.5}))


def test_trees_take_codes_of_any_size():
    rng = np.random.default_rng(0)
    town = rng.integers(0, 60, 1200)
    table = {"postcode": 90_000 + 37 * town, "y": 2 * rng.normal(size=60)[town] + rng.normal(size=1200)}
    assert regresso.fit(table, "y", model="tree").validation["rmse"] < 1.3


def test_no_table_in_a_slice_of_the_audit_flatters_its_error():
    found = [audit(seed, most_rows=3000) for seed in range(1000, 1020)]
    assert all(outcome.is_true or outcome.reported > outcome.actual for outcome in found)
    assert 0.87 < np.median([outcome.coverage for outcome in found]) < 0.93
