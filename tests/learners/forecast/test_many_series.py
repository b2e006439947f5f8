"""Tables of many series."""

import numpy as np
import pandas as pd
import pytest

import regresso
from regresso.learners.forecast import panel
from regresso.learners.forecast.keys import keys_of
from tests.shared import reference


def fit(table, **options):
    return regresso.fit(table, "y", time="t", **({"folds": "none"} | options))


def shops(days=400, count=6, seed=0):
    """With each row's `mean`, which is to be dropped."""
    rng = np.random.default_rng(seed)
    day, shop = np.divmod(np.arange(days * count), count)
    t = pd.Timestamp("2013-01-01") + pd.to_timedelta(day, "D")
    promo = rng.random(len(day)) < 0.3
    mean = 1000 * 1.5**shop * rng.lognormal(0, 0.15, (count, 7))[shop, t.day_of_week] * (1 + 0.3 * promo)
    table = pd.DataFrame({"t": t, "shop": [f"s{k}" for k in shop], "promo": promo * 1})
    return table.assign(y=mean * rng.lognormal(0, 0.05, len(day))), mean, day, shop


def miss(model, table, mean):
    return np.abs(model.predict(table) / mean - 1).mean()


def test_each_series_has_its_own_level_and_week_and_all_share_the_promotion():
    table, mean, day, _ = shops()
    model = fit(table[day < 350])
    assert miss(model, table[day >= 350], mean[day >= 350]) < 0.015
    assert "Took each level of `shop` as a series, which makes 6." in model.notes


def test_gaps_and_late_starts():
    table, mean, day, shop = shops()
    kept = (np.random.default_rng(1).random(len(day)) > 0.3) & (
        day >= np.array([0, 0, 100, 200, 300, 335])[shop]
    )
    model, future = fit(table[kept & (day < 350)]), day >= 350
    assert miss(model, table[future & (shop < 5)], mean[future & (shop < 5)]) < 0.03
    assert miss(model, table[future & (shop == 5)], mean[future & (shop == 5)]) < 0.15


@pytest.mark.parametrize("has_column", [False, True])
def test_closed_days_are_predicted_and_leave_the_level_alone(has_column):
    table, mean, day, shop = shops()
    is_open = (table.t.dt.day_of_week < 6).to_numpy() | (shop == 0)
    refitted = (shop == 1) & (day > 100) & (day < 160)
    table = table.assign(y=table.y * (is_open & ~refitted), **({"open": is_open * 1} if has_column else {}))
    model, future = fit(table[day < 350], folds=3), day >= 350
    assert not model.predict(table[future & ~is_open]).any()
    assert miss(model, table[future & is_open], mean[future & is_open]) < 0.02
    assert 0.85 < model.evaluate(table[future & is_open])["coverage"] < 0.98


def test_a_shop_that_shut_stays_shut():
    table, mean, day, shop = shops()
    model = fit(table.assign(y=table.y * ((shop != 2) | (day < 320)))[day < 350])
    assert not model.predict(table[(day >= 350) & (shop == 2)]).any()
    assert miss(model, table[(day >= 350) & (shop != 2)], mean[(day >= 350) & (shop != 2)]) < 0.02


def test_rare_sales_are_not_taken_for_closed_days():
    table, mean, day, _ = shops(count=8)
    rates, future = mean / 30_000, day >= 350
    model = fit(table.assign(y=np.random.default_rng(0).poisson(rates))[day < 350])
    assert model.predict(table[future]).min() > 1e-3
    assert model.predict(table[future]).sum() == pytest.approx(rates[future].sum(), rel=0.2)


def test_a_rare_holiday_has_no_trend():
    day, shop = np.divmod(np.arange(540 * 6), 6)
    factor = pd.Series(day % 365).map({90: 0.3, 120: 0.5, 150: 1.0})
    y = 5000 * 1.1**shop * factor.fillna(1) * np.random.default_rng(0).lognormal(0, 0.1, len(day))
    table = pd.DataFrame({"t": day, "shop": shop, "holiday": np.where(factor.notna(), "yes", "no"), "y": y})
    assert fit(table[day < 450]).predict(table[day >= 450]).max() < 1.1 * 5000 * 1.1**5


def test_one_december_is_not_a_trend():
    table, mean, day, _ = shops(455)
    rush = np.where((day >= 334) & (day < 357), 1.15 + 0.3 * (day - 333) / 23, 1)
    assert miss(fit(table.assign(y=table.y * rush)[day < 365]), table[day >= 365], mean[day >= 365]) < 0.03


def test_each_series_has_its_own_size_of_error():
    t, series = np.divmod(np.arange(600), 3)
    table = {
        "t": t,
        "s": series,
        "y": np.random.default_rng(0).normal(size=600) * np.array([1, 10, 100])[series],
    }
    found = fit(table).forecast(1)
    assert (found["upper"] - found["lower"]).to_list() == pytest.approx([3.6, 36, 360], rel=0.25)


def test_a_new_series_gets_what_all_share_with_wide_bounds_and_a_flag():
    table, _, day, shop = shops()
    table = table.assign(region=np.array(["north", "south"])[shop % 2], shop=shop // 2)
    model, future = fit(table[(day < 350) & (shop < 5)]), table[day == 360]
    lower, upper = model.predict_interval(future)
    assert (upper / lower)[5] > (upper / lower)[:5].max() and "unseen combination" in model.flags(future)[5]
    assert model.predict(future)[5] == pytest.approx(future.y.iloc[5], rel=0.4)


def test_keys_are_the_fewest_columns_that_identify_a_row():
    rng = np.random.default_rng(0)
    t, series = np.divmod(np.arange(40 * 60), 60)
    shop, product = np.divmod(series, 5)
    inputs = {
        "stock": rng.integers(30, size=len(t)), "region": shop // 4, "floor": 100 + 7 * shop, "shop": shop,
        "promo": rng.integers(2, size=len(t)), "product": product, "price": rng.random(len(t)),
    }  # fmt: skip
    kept = rng.random(len(t)) < 0.8
    inputs, are_text = (
        {name: x[kept] * 1.0 for name, x in inputs.items()},
        {name: name == "shop" for name in inputs},
    )
    assert keys_of(inputs, t[kept], are_text, None) == ["shop", "product"]
    sales = {"customer": rng.integers(10**6, size=2000) * 1.0, "shop": rng.integers(5, size=2000) * 1.0}
    times, are_text = rng.integers(50, size=2000), dict.fromkeys(sales, True)
    assert keys_of(sales, times, are_text, None) == [] and keys_of(sales, times, are_text, "shop") == ["shop"]


def test_single_sales_keep_a_trend_for_each_town():
    rng = np.random.default_rng(0)
    day, town, area = (
        np.sort(rng.integers(1500, size=6000)),
        rng.integers(3, size=6000),
        rng.uniform(40, 200, 6000),
    )
    mean = 3000 * area * np.exp(day / 365 * 0.05 * town)
    table = pd.DataFrame(
        {"t": day, "town": np.array(list("abc"))[town], "area": area, "y": mean * rng.lognormal(0, 0.1, 6000)}
    )
    assert miss(fit(table[day < 1200]), table[day >= 1200], mean[day >= 1200]) < 0.025


def test_retail_turnover_from_2017_beats_exponential_smoothing():
    table = pd.read_csv(reference("series/aus_retail.csv"), parse_dates=["Month"]).query("Month >= '2002'")
    table = table[table.groupby(["State", "Industry"]).Month.transform("size") == 204]
    past, future = table[table.Month < "2017"], table[table.Month >= "2017"]
    model = regresso.fit(past, "Turnover", time="Month", folds=3)
    values = past.Turnover.to_numpy().reshape(-1, 180)
    errors = np.abs(model.predict(future) - future.Turnover.to_numpy()).reshape(-1, 24).mean(axis=1)
    assert np.mean(errors / np.abs(values[:, 12:] - values[:, :-12]).mean(axis=1)) < 0.97 * 0.92
    assert model.evaluate(future)["coverage"] > 0.85


def test_a_short_series_takes_its_season_from_its_category():
    rng = np.random.default_rng(0)
    month, item = np.divmod(np.arange(60 * 12), 12)
    mean = 100 * 3.0 ** (item % 2) * rng.lognormal(0, 0.3, (2, 12))[item % 2, month % 12]
    table = pd.DataFrame({"t": pd.date_range("2015-01-01", periods=60, freq="MS")[month], "item": item})
    table = table.assign(kind=np.array(["ice", "soup"])[item % 2], y=mean * rng.lognormal(0, 0.02, len(item)))
    model, is_new = fit(table[(month < 48) & ((item > 0) | (month >= 43))]), (month >= 48) & (item == 0)
    assert miss(model, table[is_new], mean[is_new]) < 0.08
    assert model.forecast(12)["prediction"][:12].to_numpy() == pytest.approx(model.predict(table[is_new]))
    unseen = model.predict(table[month == 50][:2].assign(item=99))
    assert unseen[1] / unseen[0] == pytest.approx(3, rel=0.3)


def test_a_long_table_gives_the_forecast_of_a_short_one(request, monkeypatch):
    table, mean, day, _ = shops(1000, 8)
    past, future = table[day < 950], table[day >= 950]
    whole = fit(past).predict(future)
    request.getfixturevalue("small_limits")
    assert fit(past, folds=2).predict(future) == pytest.approx(whole, rel=1e-3)
    monkeypatch.setattr(panel, "MOST_ROWS", 2000)
    model = fit(past, folds=2)
    assert miss(model, future, mean[day >= 950]) < 0.02 and any("the latest" in note for note in model.notes)


def test_a_small_series_takes_no_trend_or_season_from_a_large_one():
    rng = np.random.default_rng(0)
    month, series = np.divmod(np.arange(84 * 4), 4)
    sizes = np.array([1, 1, 1000, 1000])[series]
    y = sizes * (np.sin(month * np.pi / 6) + rng.normal(0.2, 1, (84, 4)).cumsum(axis=0).ravel() - 5)
    table = pd.DataFrame(
        {"t": pd.date_range("2015-01-01", periods=84, freq="MS")[month], "s": series, "y": y}
    )
    past, future = table[(month < 72) & ((series != 1) | (month > 50))], table[(month >= 72) & (series < 2)]
    model = fit(past)
    assert model.evaluate(future)["rmse"] < 4 and np.ptp(model.predict_interval(future), axis=0).max() < 40
