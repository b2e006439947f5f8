"""Newcomers, columns that repeat the date, and unusual steps."""

import numpy as np
import pandas as pd
import pytest

import regresso
from tests.learners.forecast.products import MONTHS, SEASON, bounds, products


def fit(table, **options):
    return regresso.fit(table, "y", time="t", **({"folds": "none"} | options))


def test_columns_that_restate_the_date_are_not_needed_to_forecast():
    table = products()
    dated = table.assign(year=table.t.dt.year, month=table.t.dt.month, name=table.t.dt.month_name())
    assert bounds(fit(dated, folds=3)) == pytest.approx(bounds(fit(table, folds=3)))


def test_a_month_beside_decimal_years_leaves_the_season_to_the_time():
    table = products()
    table = table.assign(month=table.t.dt.month, t=table.t.dt.year + (table.t.dt.month - 1) / 12)
    assert bounds(fit(table), 4)[:4, 0] == pytest.approx(100 * SEASON[:4], rel=0.03)


@pytest.mark.parametrize("day", [[10, 90], [10, 50, 90], [10, 50, 90, 30]], ids=["12h", "8h", "6h"])
def test_a_few_rows_a_day_have_bounds_as_wide_as_their_noise(day):
    t = pd.date_range("2020-06-01", periods=100 * len(day), freq=f"{24 // len(day)}h")
    y = (100 + np.resize(day, len(t))) * np.random.default_rng(0).normal(1, 0.01, size=len(t))
    found = bounds(fit({"t": t, "y": y}), len(day))
    assert found == pytest.approx(np.outer(np.add(100, day), [1, 0.983, 1.017]), rel=0.008)


def test_noise_that_does_not_grow_with_the_season_gives_each_phase_the_same_bounds():
    t = pd.date_range("2020-06-01", periods=300, freq="12h")
    y = np.resize([110, 190], 300) + np.random.default_rng(0).normal(size=300)
    _, lower, upper = bounds(fit({"t": t, "y": y}, folds=3), 2).T
    night, day = upper - lower
    assert night == pytest.approx(day, rel=0.03) and day == pytest.approx(2 * 1.645, rel=0.2)


@pytest.mark.parametrize("count", [20, 96], ids=["months", "years"])
@pytest.mark.parametrize("is_rolled", [False, True], ids=["fixed", "rolled"])
def test_each_half_of_the_month_has_its_own_level(count, is_rolled):
    t = pd.date_range("2020-01-01", periods=count + 8, freq="SMS")
    t, mean = t.map(pd.offsets.BDay().rollback) if is_rolled else t, np.resize([100, 120], count + 8)
    y = mean + np.random.default_rng(0).normal(size=count + 8)
    found = fit({"t": t[:count], "y": y[:count]}).forecast(8)
    assert found["t"].to_list() == list(t[count:].date)
    assert found["prediction"].to_numpy() == pytest.approx(mean[count:], abs=1.5)


def test_the_hour_that_comes_twice_does_not_hide_the_series():
    t = pd.date_range("2023-11-04", periods=48, freq="h", tz="America/New_York").tz_localize(None)
    y = np.tile([10, 20], 48) + np.random.default_rng(0).normal(0, 0.1, 96)
    model = fit({"t": t.repeat(2), "s": ["a", "b"] * 48, "y": y})
    assert bounds(model)[:, 0] == pytest.approx([10, 20], abs=0.2)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("y", [[3, 5, 4, 8, 6], [5, 5, 5, 5, 6]], ids=str)
def test_a_quantile_of_five_rows_stays_near_them(y):
    found = bounds(fit({"t": MONTHS[:5], "y": y}, loss="quantile:0.9", folds=None))
    assert np.median(y) < found[0, 0] < found[0, 2] < 2 * max(y)


def test_a_series_of_one_row_has_the_others_season():
    table = products()
    found = bounds(fit(table[(table.s != "s5") | (table.t == MONTHS[-1])]), 4)[-4:]
    assert found[:, 0] == pytest.approx(600 * SEASON[:4], rel=0.04)


def test_values_are_wild_only_within_their_series():
    table = pd.concat([products(), pd.DataFrame({"s": "vast", "t": MONTHS[-2:], "y": 1e4 * SEASON[-2:]})])
    assert bounds(fit(table))[-1, 0] == pytest.approx(1e4, rel=0.03)
    table = products()
    table.loc[5, "y"] = 999999
    assert any("999999" in note and "read as missing" in note for note in fit(table).notes)


def test_a_high_quantile_is_not_compared_with_a_naive_forecast():
    assert "repeating" in fit(products(), folds=3).summary()
    summary = fit(products(), folds=3, loss="quantile:0.95").summary()
    assert "Pinball loss" in summary and "repeating" not in summary
