"""The rows that `forecast` makes, and the columns that it takes from the future's table."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regresso
from regresso import RegressoError
from regresso.cli import main

HOURS = pd.date_range("2024-01-01", periods=24 * 40, freq="h")
TIMES = {
    "month starts": pd.date_range("2015-01-01", periods=60, freq="MS"),
    "month ends": pd.date_range("2015-01-31", periods=60, freq="ME"),
    "mid-month": pd.date_range("2015-01-01", periods=60, freq="MS") + pd.Timedelta(days=14),
    "quarter ends": pd.date_range("2001-03-31", periods=60, freq="QE"),
    "business month starts": pd.date_range("2015-01-01", periods=60, freq="BMS"),
    "business quarter ends": pd.date_range("2001-01-01", periods=60, freq="BQE"),
    "1st and 15th": pd.date_range("2015-01-01 09:00", periods=60, freq="SMS"),
    "15th and last": pd.date_range("2015-01-01", periods=60, freq="SME"),
    "third Fridays": pd.date_range("2015-01-01", periods=60, freq="WOM-3FRI"),
    "fortnights": pd.date_range("2015-01-01", periods=60, freq="2W-FRI"),
    "years": pd.date_range("1960-01-01", periods=60, freq="YS"),
    "four weeks": pd.date_range("2015-01-05", periods=60, freq="28D"),
    "business days": pd.bdate_range("2024-01-01", periods=60),
    "ten minutes": pd.date_range("2024-01-01 00:05", periods=400, freq="10min"),
    "office hours": HOURS[(HOURS.hour >= 9) & (HOURS.hour < 17) & (HOURS.day_of_week < 5)],
    "clocks go back": pd.date_range(end="2023-10-29 08:00", periods=200, freq="h", tz="Europe/Paris"),
    "clocks go on": pd.date_range(end="2023-03-12 08:00", periods=200, freq="h", tz="America/New_York"),
    "local days": pd.date_range(end="2023-11-01", periods=60, freq="D", tz="Europe/Paris"),
    "numbers": np.arange(1900, 2200, 5),
    "decimal years": 1990 + np.arange(60) / 4,
}


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
def test_the_next_times_are_those_that_the_table_would_have(times):
    table = pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(size=len(times)).cumsum()})
    model = regresso.fit(table[:-14].drop([3, 10, 11]), "y", time="t", folds="none")
    found, future = model.forecast(14), table[-14:]
    assert found.columns == ["t", "prediction", "lower", "upper"]
    own = found["t"].to_pandas()
    assert own.to_list() == future.t.to_list()
    assert found["prediction"].to_numpy() == pytest.approx(model.predict(future))
    assert found["upper"].to_numpy() == pytest.approx(model.predict_interval(future)[1])


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    day, shop = np.divmod(np.arange(130 * 3), 3)
    table = pl.DataFrame(
        {
            "shop": np.array(["a", "b,c", "d"])[shop],
            "day": np.datetime64("2024-01-01") + day,
            "heat": rng.normal(size=130)[day],
            "price": rng.normal(size=len(day)),
        }
    )
    table = table.with_columns(
        y=3 * table["heat"] - 2 * table["price"] + 10 * shop + rng.normal(size=len(day))
    )
    return table[:360], table[360:].drop("y"), regresso.fit(table[:360], "y", time="day", folds=2)


def test_other_columns_are_matched_by_series_and_time(sales):
    _, future, model = sales
    found, wanted = model.forecast(10, future.reverse(), level=0.5), future.sort("shop", "day")
    assert found.select("shop", "day").equals(wanted.select("shop", "day"))
    assert found["lower"].to_numpy() == pytest.approx(model.predict_interval(wanted, 0.5)[0])
    assert model.forecast(4, future.filter(pl.col("shop") == "d"))["shop"].to_list() == ["d"] * 4


def test_columns_without_keys_go_to_every_series(sales):
    past, future, _ = sales
    model = regresso.fit(past, "y", time="day", drop=["price"], folds="none")
    found = model.forecast(10, future.select("day", "heat").unique())
    assert found["prediction"].to_numpy() == pytest.approx(model.predict(future.sort("shop", "day")))


@pytest.mark.parametrize(
    ("change", "horizon", "message"),
    [
        (lambda future: None, 3, "future values of `heat`.*`price`. Give them with `--data`"),
        (lambda future: future.drop("price"), 3, "future values of `price`"),
        (lambda future: future.drop("day"), 3, "no column `day`"),
        (lambda future: future, 11, "no row for `shop` a, `day` 2024-05-10"),
        (lambda future: future.drop("shop"), 3, "3 rows for `day` 2024-04-30"),
        (lambda future: future.with_columns(shop=pl.lit("z")), 3, "one of the model's series"),
        (lambda future: future, 0, "whole number"),
        (lambda future: future, 2.5, "whole number"),
        (lambda future: future, 10**7, "the limit is"),
        (lambda future: future, 3 * 10**6, "past the year 9999"),
    ],
)
def test_what_is_missing_is_named(sales, change, horizon, message):
    with pytest.raises(RegressoError, match=message):
        sales[2].forecast(horizon, change(sales[1]))


def test_a_model_without_a_time_cannot_forecast(sales):
    with pytest.raises(RegressoError, match="fitted with `time`"):
        regresso.fit(sales[0], "y", model="linear").forecast(3)


@pytest.mark.parametrize("options", [{"model": "linear"}, {"by": "shop"}], ids=str)
def test_other_models_forecast_too(sales, options):
    past, future, _ = sales
    model = regresso.fit(past, "y", time="day", folds=2, **options)
    found, wanted = model.forecast(10, future), future.sort("shop", "day")
    assert found.select("shop", "day").equals(wanted.select("shop", "day"))
    assert found["prediction"].to_numpy() == pytest.approx(model.predict(wanted))
    assert "for repeating the last" in model.summary()


def test_a_group_that_ended_early_is_forecast_for_the_same_times(sales):
    past = sales[0].select("shop", "day", "y")
    past = past.filter((pl.col("shop") != "d") | (pl.col("day") < datetime.date(2024, 4, 20)))
    found = regresso.fit(past, "y", time="day", by="shop", folds="none").forecast(1)
    assert found["day"].to_list() == [datetime.date(2024, 4, 30)] * 3


@pytest.mark.parametrize(
    ("zone", "start"), [("America/New_York", "11-05 05:00"), ("Europe/Paris", "10-29 00:00")]
)
@pytest.mark.parametrize("seen", [2, 3, 4])
def test_a_table_may_end_within_the_hour_that_comes_twice(zone, start, seen, tmp_path):
    t = pd.Timestamp(f"2023-{start}", tz="UTC") + pd.to_timedelta(30 * np.arange(seen - 60, seen + 4), "min")
    x = np.random.default_rng(0).normal(size=64)
    table = pd.DataFrame({"t": t.tz_convert(zone), "x": x, "y": 3 * x})
    regresso.fit(table[:60], "y", time="t", model="linear", folds=2).save(tmp_path / "model.json")
    found = regresso.load(tmp_path / "model.json").forecast(4, table[::-1])
    assert found["t"].to_pandas().to_list() == table.t[60:].to_list()
    assert found["prediction"].to_numpy() == pytest.approx(3 * x[60:])


def test_the_band_for_the_mean_widens_and_lies_within_the_interval():
    rng = np.random.default_rng(0)
    model = regresso.fit(
        {"t": np.arange(100), "y": rng.normal(size=100).cumsum() + rng.normal(0, 2, 100)}, "y", time="t"
    )
    band, interval = (
        np.ptp(model.predict_interval({"t": [100, 130]}, kind=kind), axis=0)
        for kind in ("mean", "observation")
    )
    assert 2 < band[0] < band[1] / 2 and band[0] < interval[0]


def test_the_command_writes_what_the_saved_model_forecasts(sales, tmp_path, monkeypatch, capsys):
    _, future, model = sales
    monkeypatch.chdir(tmp_path)
    model.save("model.json")
    future.write_csv("future.csv")
    monkeypatch.setattr(
        "sys.argv", ["regresso", "forecast", "model.json", "--horizon=5", "--data=future.csv"]
    )
    with pytest.raises(SystemExit, match="0"):
        main()
    found = pl.read_csv(capsys.readouterr().out.encode(), try_parse_dates=True)
    assert found["day"][0] == datetime.date(2024, 4, 30) and found.equals(model.forecast(5, future))


def next_times(times, horizon, **columns):
    y = 100 + np.random.default_rng(0).normal(size=len(times))
    table = pd.DataFrame({"t": times, "y": y, **columns})
    model = regresso.fit(table, "y", time="t", folds="none", group=next(iter(columns), None))
    return [str(moment)[:16] for moment in model.forecast(horizon)["t"].to_list()[:horizon]]


@pytest.mark.parametrize("weekdays", [(0, 2, 4), (1, 4)])
def test_rows_on_some_weekdays_go_on_so(weekdays):
    days = [day for day in pd.date_range("2023-01-02", periods=280) if day.weekday() in weekdays]
    assert next_times(days[:-4], 4) == [str(day.date()) for day in days[-4:]]


def test_an_early_last_row_does_not_move_the_rows_to_come():
    fridays = pd.date_range("2022-01-07", periods=62, freq="7D")
    assert next_times([*fridays[:59], fridays[59] - pd.Timedelta(days=1)], 2) == [
        str(x.date()) for x in fridays[60:]
    ]


def test_a_seasonal_trade_goes_on_next_summer():
    months = [month for month in pd.date_range("2019-01-01", periods=48, freq="MS") if 5 <= month.month <= 9]
    assert next_times(months, 2) == ["2023-05-01", "2023-06-01"]


def test_monthly_series_may_use_different_days():
    times = [
        *pd.date_range("2020-01-01", periods=36, freq="MS"),
        *pd.date_range("2020-01-01", periods=36, freq="ME"),
    ]
    assert [when[:7] for when in next_times(times, 2, shop=["a"] * 36 + ["b"] * 36)] == ["2023-01", "2023-02"]


def test_long_steps_keep_to_the_local_clock():
    shifts = pd.date_range("2021-02-01", "2021-03-14", freq="8h").tz_localize("America/New_York")
    assert next_times(shifts, 2) == ["2021-03-14 08:00", "2021-03-14 16:00"]
    days = pd.date_range("2021-06-01", "2021-09-03").tz_localize("America/Santiago")
    assert [when[:10] for when in next_times(days, 3)] == ["2021-09-04", "2021-09-05", "2021-09-06"]
