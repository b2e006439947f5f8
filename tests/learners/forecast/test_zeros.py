"""Launches, closures and rare sales."""

import numpy as np
import pandas as pd
import pytest

import regresso
from tests.learners.forecast.products import MONTHS, bounds, products

DAYS = pd.date_range("2021-01-04", periods=400)
IS_SUNDAY = DAYS.day_of_week == 6


def daily(y, **options):
    return regresso.fit({"t": DAYS[: len(y)], "y": y}, "y", time="t", **({"folds": "none"} | options))


def steady(count=400, seed=0):
    return 200 * np.random.default_rng(seed).lognormal(0, 0.08, count)


def lumpy(seed):
    """The mean is 3.3, and the 95% quantile 28."""
    rng = np.random.default_rng(seed)
    return (rng.random(400) < 0.15) * rng.integers(5, 40, 400)


@pytest.mark.parametrize("months", [4, 14])
def test_a_launch_leaves_the_bounds_of_all_series_alone(months):
    table = products()
    table.loc[(table.s == "s5") & (table.t < MONTHS[-months]), "y"] = 0
    found = bounds(regresso.fit(table, "y", time="t"))
    assert found[0] == pytest.approx([100, 95, 105], rel=0.03)
    assert found[5] == pytest.approx([600, 560, 640], rel=0.05)


def test_a_product_that_never_sold_leaves_the_others_alone():
    table = products()
    model = regresso.fit(table.assign(y=table.y * (table.s != "s5")), "y", time="t", folds=2)
    assert bounds(model)[0] == pytest.approx([100, 95, 105], rel=0.03)
    assert bounds(model)[5] == pytest.approx([0, 0, 0], abs=1.5)
    assert any("`s5`" in note for note in model.notes)


@pytest.mark.parametrize("has_refund", [False, True])
def test_a_withdrawn_product_is_named_and_leaves_the_others_alone(has_refund):
    table = products()
    table.loc[(table.s == "s5") & (table.t >= MONTHS[-12]), "y"] = 0
    if has_refund:
        table.loc[10, "y"] = -5
    model = regresso.fit(table, "y", time="t")
    assert bounds(model)[0] == pytest.approx([100, 95, 105], rel=0.03)
    assert bounds(model)[5] == pytest.approx([0, 0, 0], abs=0.1)
    assert any("`s5` ends in a long run of zeros" in note for note in model.notes)
    assert any("1 negative value" in note for note in model.notes) == has_refund


@pytest.mark.parametrize(("days", "expected"), [(3, 200), (14, 200), (35, 0)])
def test_only_a_long_run_of_zeros_ends_a_series(days, expected):
    model = daily(steady() * (np.arange(400) < 400 - days))
    assert model.forecast(7)["prediction"].to_numpy() == pytest.approx(expected, abs=8)
    assert any(("will pass" if expected else "for good") in note for note in model.notes)


def test_an_office_opens_again_after_christmas():
    y = steady(357) * (DAYS[:357].day_of_week < 5) * (np.arange(357) < 352)
    assert daily(y).forecast(7)["prediction"].to_list() == pytest.approx([200] * 5 + [0] * 2, abs=8)


@pytest.mark.parametrize(
    ("is_open", "expected"),
    [(DAYS[-28] <= DAYS, 150), (DAYS[-7] <= DAYS, 0), (DAYS[-56] > DAYS, 0), (DAYS[-14] > DAYS, 150)],
    ids=["opened", "opened once", "shut", "shut twice"],
)
def test_opening_days_may_change(is_open, expected):
    found = daily(steady() * np.where(IS_SUNDAY, 0.75 * is_open, 1)).forecast(7)["prediction"].to_list()
    assert found == pytest.approx([200] * 5 + [expected, 200], abs=15)


def test_one_of_many_shops_may_open_on_sundays():
    day, shop = np.divmod(np.arange(400 * 12), 12)
    y = steady(len(day)) * (~IS_SUNDAY[day] | ((shop == 0) & (day >= 372)))
    model = regresso.fit({"t": DAYS[day], "shop": shop, "y": y}, "y", time="t", folds="none")
    assert model.forecast(7)["prediction"].to_list()[5::7] == pytest.approx([200] + [0] * 11, abs=15)


@pytest.mark.parametrize("options", [{}, {"family": "normal"}, {"loss": "quantile:0.95"}], ids=str)
def test_rare_large_orders_are_no_shocks(options):
    found = np.array([bounds(daily(lumpy(seed), folds=2, **options), 28).mean(axis=0) for seed in range(3)])
    prediction, lower, upper = found.mean(axis=0)
    assert prediction == pytest.approx(28 if "loss" in options else 3.3, rel=0.25)
    assert lower == 0 and upper == pytest.approx(28, rel=0.25)


def orders(chance, seed):
    """Each is of 10 on average."""
    rng = np.random.default_rng(seed)
    return rng.gamma(2, 5, 400) * (rng.random(400) < chance)


def test_the_weeks_between_very_rare_sales_are_no_closures():
    y = orders(0.02, 1)
    found = bounds(daily(y), 28)[:, 0]
    # There are six sales in all.
    assert y.mean() / 3 < found.min() <= found.max() < 3 * y.mean()


@pytest.mark.parametrize(
    ("is_sold", "options"),
    [(DAYS[300] < DAYS, {}), ((DAYS[150] > DAYS) | (DAYS[330] < DAYS), {"family": "poisson"})],
    ids=["launched", "relaunched"],
)
def test_months_without_sales_give_rare_ones_no_cycles_and_leave_their_bounds(is_sold, options):
    """The mean is 4, and the 95% quantile 18."""
    prediction, _, upper = bounds(daily(orders(0.4, 1) * is_sold, folds=2, **options), 28).T
    assert 2 < prediction.min() <= prediction.max() < 6 and 12 < upper.min() <= upper.max() < 36


def test_a_few_sales_cannot_take_other_rows_to_nothing():
    x = np.random.default_rng(0).normal(size=400)
    table = {"t": DAYS, "x": x, "y": np.isin(np.arange(400), [50, 171, 260, 381]) * np.exp(x)}
    assert regresso.fit(table, "y", time="t", folds="none").predict(table).min() > 1e-3


def test_the_level_of_rare_sales_is_steady_but_follows_a_real_change():
    def rate(seed, rates):
        return daily(np.random.default_rng(seed).poisson(rates, 400)).forecast(28)["prediction"].mean()

    # The mean of all 400 days is off by 0.022.
    assert np.sqrt(np.mean([(rate(seed, 0.2) - 0.2) ** 2 for seed in range(8)])) < 0.055
    assert rate(0, np.where(np.arange(400) < 320, 0.2, 1.0)) == pytest.approx(1, rel=0.35)
