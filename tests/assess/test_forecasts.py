"""The figures of validation in time."""

import numpy as np
import pandas as pd
import pytest

import regresso
from regresso.validation.folds import make_folds


def test_a_random_walk_is_no_better_than_its_last_value(tmp_path):
    y = np.random.default_rng(0).normal(size=200).cumsum()
    model = regresso.fit({"t": np.arange(200), "y": y}, "y", time="t")
    found, folds = model.validation, make_folds(200, 10, times=np.arange(200))
    naive = np.concatenate([y[test] - y[train[-1]] for train, test in folds])
    assert found["baseline"] == "naive" and found["baseline_rmse"] == pytest.approx(
        np.sqrt(np.mean(naive**2))
    )
    assert found["rmse"] > 0.95 * found["baseline_rmse"]
    assert (
        found["by_horizon"][0]["horizon"] == 1
        and found["by_horizon"][0]["rmse"] < found["by_horizon"][-1]["rmse"] / 2
    )
    model.report(tmp_path / "report.html")
    for text in (model.summary(), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "repeating the last value" in text and "up to 1 step" in text and "R², the share" not in text


def test_each_series_is_compared_with_its_own_last_season():
    month, series = np.divmod(np.arange(96 * 3), 3)
    rng = np.random.default_rng(0)
    y = rng.normal(0, 50, (3, 12))[series, month % 12] + rng.normal(size=len(month))
    times = pd.date_range("2010-01-01", periods=96, freq="MS")[month]
    model = regresso.fit(pd.DataFrame({"t": times, "s": series, "y": y}), "y", time="t")
    assert model.validation["baseline_rmse"] == pytest.approx(2**0.5, rel=0.15)
    assert (
        model.validation["baseline"] == "seasonal naive" and "repeating the last 12 months" in model.summary()
    )
    assert not any("gives the target away" in note for note in model.notes)


def test_folds_wait_until_they_have_seen_the_year():
    days = pd.date_range("2013-01-01", periods=1100)
    mean = (
        5000
        * (1 + 0.3 * np.sin(days.day_of_year / 58) + 0.5 * (days.month == 12))
        * (1 + 0.2 * (days.day_of_week == 5))
    )
    table = pd.DataFrame({"t": days, "y": mean * np.random.default_rng(0).lognormal(0, 0.05, 1100)})
    model = regresso.fit(table[:912], "y", time="t")
    assert model.validation["rmse"] == pytest.approx(model.evaluate(table[912:])["rmse"], rel=0.35)
    assert 0.4 < model.evaluate(table[912:], 0.5)["coverage"] < 0.7


def test_intervals_cover_wandering_series_near_and_far():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(100, 60)).cumsum(axis=0) + rng.normal(size=(100, 60))
    t, series = np.divmod(np.arange(y.size), 60)
    table = pd.DataFrame({"t": t, "s": series, "y": y.ravel()})
    model = regresso.fit(table[t < 80], "y", time="t", folds=4)
    for near in (t < 85, t >= 90):
        assert 0.84 < model.evaluate(table[(t >= 80) & near])["coverage"] < 0.98
