"""A forecast's level, seasons and closed days are terms, so every export must agree with `predict`."""

import shutil

import numpy as np
import polars as pl
import pytest

import regresso
from tests.export.engines import on_libreoffice, on_python, on_sqlite


def table_of(times, mean):
    """Three of the four combinations of two keys. The last rows are far in the future, or of new series."""
    rng, t, series = np.random.default_rng(0), times.repeat(3), np.tile(np.arange(3), len(times))
    y = mean(pl.Series(t).dt, series) * np.exp(rng.normal(0, 0.003, (len(times), 3)).cumsum(axis=0).ravel())
    table = pl.DataFrame(
        {
            "t": t,
            "shop": np.array(["a", "a", "b"])[series],
            "item": series % 2,
            "y": y * rng.lognormal(0, 0.01, len(t)),
        }
    )
    model = regresso.fit(table[:-60], "y", time="t", folds="none")
    odd = table[-3:].with_columns(shop=pl.Series(["b", "b", "new"]), t=pl.col("t").dt.offset_by("40y"))
    return model, pl.concat([table[:9], table[-75:], odd]).drop("y")


def monthly(t, series):
    saturdays = (5 - (t.weekday().to_numpy() - 1)) % 7 < t.month_end().dt.day().to_numpy() - 28
    return (100 + 5 * t.month().to_numpy() * (1 + series) + 9 * saturdays) * 1.05 ** (
        t.year().to_numpy() - 2000
    )


def daily(t, series):
    is_open = (t.weekday().to_numpy() < 7) | (series == 0)
    return (100 + 80 * series + 50 * (t.month_end() == t.date()).to_numpy()) * is_open


def hourly(t, series):
    return 100 + 30 * series * (t.hour().to_numpy() % 5) + 20 * (t.weekday().to_numpy() > 5)


@pytest.fixture(scope="module")
def cases():
    found = {
        "trading days": table_of(
            np.arange("2000-01", "2010-01", dtype="datetime64[M]").astype("datetime64[D]"), monthly
        ),
        "days_to_month_end(t)": table_of(np.arange("2020-01-01", "2020-11-10", dtype="datetime64[D]"), daily),
        "hour(t)": table_of(
            np.arange("2020-01-01", "2020-01-22", dtype="datetime64[h]").astype("datetime64[ms]"), hourly
        ),
    }
    assert all(name in model.terms["term"] for name, (model, _) in found.items())
    return dict(zip(["monthly", "daily", "hourly"], found.values()))


@pytest.mark.parametrize("engine", [on_sqlite, on_python])
def test_code_agrees(cases, engine):
    for model, rows in cases.values():
        assert engine(model, rows) == pytest.approx(model.predict(rows), rel=1e-9)


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_workbooks_agree(cases, tmp_path):
    few = {name: (model, rows[::6]) for name, (model, rows) in cases.items()}
    for name, found in on_libreoffice(few, tmp_path).items():
        assert found == pytest.approx(few[name][0].predict(few[name][1]), rel=1e-7)


def test_a_saved_model_explains_and_reports(cases, tmp_path):
    for name, (model, rows) in cases.items():
        model.save(tmp_path / "model.json")
        saved = regresso.load(tmp_path / "model.json")
        assert saved.forecast(5).equals(model.forecast(5))
        assert saved.explain(rows).sum_horizontal().to_numpy() == pytest.approx(model.predict(rows), abs=1e-6)
        saved.report(tmp_path / "report.html")
        assert "shop × item × t" in (tmp_path / "report.html").read_text(encoding="utf-8")
        assert saved.export("tables", tmp_path / name)
