"""One series, with the things that real ones have."""

import numpy as np
import pandas as pd
import pytest

import regresso

SEEDS = range(3)


def fit(table, **options):
    return regresso.fit(table, "y", time="t", **({"folds": "none"} | options))


def monthly(seed, factor=1.0):
    dates = pd.date_range("2017-01-01", periods=72, freq="MS")
    mean = 1000 + 3 * np.arange(72) + 100 * np.sin(dates.month.to_numpy() / 12 * 2 * np.pi)
    return pd.DataFrame({"t": dates, "y": mean * factor + np.random.default_rng(seed).normal(0, 15, 72)})


def weekly(y):
    return pd.DataFrame({"t": pd.date_range("2018-01-01", periods=len(y), freq="7D"), "y": y})


SLUMP = np.where((np.arange(72) >= 38) & (np.arange(72) < 43), 0.2, 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_incomplete_last_month_is_passed_over_and_named(seed):
    table = monthly(seed, np.where(np.arange(72) == 59, 0.3, 1))
    model = fit(table[:60])
    assert model.evaluate(table[60:])["rmse"] < 35
    assert any("The last value (2021-12-01)" in note for note in model.notes)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_slump_that_ended_leaves_no_trace(seed):
    table = monthly(seed, SLUMP)
    assert fit(table[:60]).evaluate(table[60:])["rmse"] < 50  # The slump is 900 deep.


@pytest.mark.parametrize("loss", ["squared", "absolute", "quantile:0.9"])
def test_a_slump_among_the_folds_leaves_the_bounds_near_the_data(loss):
    table = monthly(0, SLUMP)
    lower, upper = fit(table[:60], loss=loss, folds=None).predict_interval(table[60:])
    assert 800 < lower.min() < upper.max() < 1600


@pytest.mark.parametrize("seed", SEEDS)
def test_a_step_is_kept_and_is_no_trend(seed):
    table = weekly(100 + 30 * (np.arange(200) >= 135) + np.random.default_rng(seed).normal(0, 2, 200))
    model = fit(table[:148])
    assert model.evaluate(table[148:])["rmse"] < 3.2
    assert any("1 lasting step (at 2020-08-03)" in note for note in model.notes)


@pytest.mark.parametrize("curve", [lambda t: 100 + 3 * t, lambda t: 100 * 1.02**t], ids=["line", "growth"])
def test_a_trend_that_the_past_supports_goes_on(curve):
    mean = curve(np.arange(140.0))
    table = weekly(mean + np.random.default_rng(0).normal(0, 3, 140))
    assert fit(table[:110]).predict(table[110:]) == pytest.approx(mean[110:], rel=0.03)


def test_random_walks_are_forecast_about_as_well_as_by_their_last_value():
    walks, errors = np.random.default_rng(0).normal(size=(30, 72)).cumsum(axis=1), []
    for walk in walks:
        errors.append(fit({"t": np.arange(60), "y": walk[:60]}).forecast(12)["prediction"] - walk[60:])
    assert np.mean(np.square(errors)) < 1.25 * np.mean(np.square(walks[:, 60:] - walks[:, 59:60]))


def test_a_season_may_drift():
    dates, t = pd.date_range("2000-01-01", periods=192, freq="MS"), np.arange(192)
    mean = 30 * np.sin(2 * np.pi * t / 12 + t / 130)
    table = pd.DataFrame({"t": dates, "y": mean + np.random.default_rng(0).normal(size=192)})
    assert fit(table[:180]).evaluate(table[180:])["rmse"] < 4.5  # The average season is off by 15.


def test_days_are_counted_from_the_end_of_the_month():
    days = pd.date_range("2021-01-04", periods=1095)
    mean = 100 + 20 * (days.day_of_week > 4) + 40 * days.is_month_end
    table = pd.DataFrame({"t": days, "y": mean + np.random.default_rng(0).normal(0, 2, 1095)})
    assert fit(table[:730]).evaluate(table[730:])["rmse"] < 2.3


def test_a_month_with_five_saturdays_sells_more():
    days = pd.date_range("2010-01-01", "2019-12-31")
    sales = pd.Series(100.0 + 150 * (days.day_of_week == 5), days).resample("MS").sum()
    table = pd.DataFrame(
        {"t": sales.index, "y": sales.to_numpy() + np.random.default_rng(0).normal(0, 10, 120)}
    )
    assert fit(table[:96]).evaluate(table[96:])["rmse"] < 18  # The Saturdays alone vary by 70.


def test_plain_numbers_for_times_show_their_period():
    t = np.arange(200)
    y = np.array([0, 3, 1, 8, 2, 2, 5, 0, 9])[t % 9] + np.random.default_rng(0).normal(0, 0.5, 200) - 4
    assert fit({"t": t[:170], "y": y[:170]}).evaluate({"t": t[170:], "y": y[170:]})["rmse"] < 0.65


@pytest.mark.parametrize(
    "mean",
    [lambda t: 50 * np.exp(-np.maximum(t - 50, 0) / 6), lambda t: 8.0 * (t < 90)],
    ids=["fading", "abrupt"],
)
def test_counts_that_died_out_stay_at_nothing(mean):
    table = weekly(np.random.default_rng(0).poisson(mean(np.arange(120))))
    found = fit(table, folds=2).forecast(100)
    assert found["prediction"].max() < 0.5 and found["upper"].max() <= 3 and found["lower"].min() == 0


def test_forecasts_keep_to_the_range_of_the_target():
    rng, t = np.random.default_rng(0), np.arange(100)
    falling = fit(weekly(100 - 0.95 * t + rng.normal(size=100))).forecast(200)
    share = fit(weekly(0.3 + 0.0065 * t + rng.normal(0, 0.005, 100))).forecast(200)
    assert falling["lower"].min() == 0 == falling["prediction"][-1]
    assert 0.95 < share["prediction"][-1] <= share["upper"].max() <= 1


def test_a_quantile_moves_away_as_the_horizon_grows():
    table = weekly(np.random.default_rng(0).normal(size=100).cumsum())
    gap = (
        fit(table, loss="quantile:0.9").forecast(16)["prediction"] - fit(table).forecast(16)["prediction"]
    ).to_numpy()
    assert gap[[0, 15]] == pytest.approx([1.28, 4 * 1.28], rel=0.35)


def test_a_row_number_is_no_second_trend():
    table = monthly(0)
    assert "n" not in fit(table.assign(n=np.arange(72) * 2.0, year=table.t.dt.year)).terms["term"]


def test_wandering_columns_are_kept_only_if_they_matter():
    kept = []
    for seed in range(8):
        x, other, level = np.random.default_rng(seed).normal(size=(3, 150)).cumsum(axis=1)
        terms = " ".join(fit({"t": np.arange(150), "cause": x, "other": other, "y": x + level}).terms["term"])
        kept.append(["cause" in terms, "other" in terms])
    assert np.sum(kept, axis=0)[0] == 8 and np.sum(kept, axis=0)[1] <= 1


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_and_the_order_of_rows_change_nothing(unit):
    table = monthly(0, SLUMP).assign(y=lambda own: own.y - 500)
    other = fit(table.assign(y=table.y * unit).sample(frac=1, random_state=0)).forecast(12)
    assert other["upper"].to_numpy() / unit == pytest.approx(
        fit(table).forecast(12)["upper"].to_numpy(), rel=1e-3
    )


def test_a_column_beside_a_random_walk_has_an_honest_standard_error():
    scores = []
    for seed in range(20):
        x, steps = np.random.default_rng(seed).normal(size=(2, 120))
        found = fit({"t": np.arange(120), "x": x, "y": 2 * x + steps.cumsum() - 100}).coefficients.row(
            -1, named=True
        )
        scores.append((found["estimate"] - 2) / found["stderr"])
    assert 0.4 < np.sqrt(np.mean(np.square(scores))) < 1.5
