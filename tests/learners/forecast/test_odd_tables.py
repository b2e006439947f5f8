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
    assert bounds(fit(dated, folds=None)) == pytest.approx(bounds(fit(table, folds=None)))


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
