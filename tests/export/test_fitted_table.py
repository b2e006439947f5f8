"""On the very table that was fitted, an export agrees with `predict` or fails. It never gives a wrong number."""

import shutil
import sqlite3
from datetime import date, time
from decimal import Decimal
from functools import cache, partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import regresso
from tests.export.engines import on_duckdb, on_libreoffice, on_mysql, on_postgresql, on_python, on_sqlite

STEPS = np.arange(24)
DAYS = pd.date_range("2021-01-05", periods=24, freq="47D")
MONTHS = pd.date_range("2021-01-01", periods=24, freq="QS")
MOMENTS = (DAYS + pd.to_timedelta(61 * STEPS, "min")).as_unit("us")
ZONED = MOMENTS.tz_localize("America/New_York")
AMOUNTS = (STEPS - 3) * 312.25

READ = {
    "20240131": DAYS.strftime("%Y%m%d").astype(int),
    "20240131.0": DAYS.strftime("%Y%m%d").astype(float),
    "202401": MONTHS.strftime("%Y%m").astype(int),
    "serial": 45_000.25 + 47 * STEPS,
    "date": DAYS.date,
    "timestamp": MOMENTS,
    "zoned": ZONED,
    "offsets": ZONED.astype(str),
    "1/31/2024": [f"{day.month}/{day.day}/{day.year} {day.hour}:{day:%M}" for day in MOMENTS],
    "1/31/24": [f"{day.month}/{day.day}/{day:%y}" for day in DAYS],
    "31.01.24": DAYS.strftime("%d.%m.%y"),
    "2024/01/31": DAYS.strftime("%Y/%m/%d"),
    "2024Q1": MONTHS.to_period("Q").astype(str),
    "Q1 2024": [f"Q{day.quarter} {day.year}" for day in MONTHS],
    "2024-01": MONTHS.strftime("%Y-%m"),
    "01.2024": MONTHS.strftime("%m.%Y"),
    "$1,200.50": [f"${x:,.2f}" if x >= 0 else f"(${-x:,.2f})" for x in AMOUNTS],
    "1.200,50 €": [f"{x:_.2f} €".replace(".", ",").replace("_", ".") for x in AMOUNTS],
    "12%": [f"{k}.5%" for k in STEPS],
    "1:23:45": [f"{k}:{2 * k:02}:07" for k in STEPS],
    "25:30": [f"{15 + k}:30" for k in STEPS],
    "interval": pd.to_timedelta(3000 * STEPS, "s"),
    "long": 1_234_567_890_123_456_780 + STEPS,
    "decimal codes": [1.5, 2.0, 0.1 + 0.2] * 8,
    "padded codes": ["1.10", "1.1", "2.50", "007"] * 6,
    "numeric codes": [Decimal("1.50"), Decimal("2.00"), Decimal("10.00")] * 8,
    "line breaks": ["two\nlines", "two\r\nmore  lines ", "a" + " " * 40 + "b", "x\u200by\u2003z"] * 6,
    "cases": ["AA", "Aa", "aa", "mW", "MW", "é", "e", "É"] * 3,
    "spellings": ["Lille", "ISTANBUL", "İzmir", "ΟΔΟΣ", "Lille", "NIL"] * 3
    + ["LILLE.", "Istanbul", "İZMIR", "οδος", "lille", "NULL"],
}
REFUSED = {
    "Mar-02": MONTHS.strftime("%b-%y"),
    "31 Jan 2024": DAYS.strftime("%d %b %Y"),
    "1:30 PM": MOMENTS.strftime("%Y-%m-%d %I:%M %p"),
    "12-": [f"{k}.5-" if k % 2 else f"{k}.5" for k in STEPS],
    "−12": [f"−{k}.5" for k in STEPS],
    "1.234": [f"{1 + k}.234" for k in STEPS[1:]] + ["7,5"],
    "2002-W09": DAYS.strftime("%G-W%V"),
}
FAILURES = (sqlite3.OperationalError, duckdb.Error, RuntimeError)


@cache
def fitted(name):
    cells = (READ | REFUSED)[name]
    frame = pl.DataFrame(pd.DataFrame({"date" if name == "serial" else "x": cells}))
    y = 10.0 * (STEPS % {"cases": 8, "spellings": 6}.get(name, 24)) + np.sin(STEPS)
    options = {"categorical": "x"} if "codes" in name else {}
    return regresso.fit(frame.with_columns(y=y), "y", model="linear", folds="none", **options), frame


def check(found, model, frame):
    assert model.record.columns
    np.testing.assert_allclose(found, model.predict(frame), rtol=1e-9, atol=1e-9)


def check_or_fail(engine, model, frame):
    try:
        found = engine(model, frame)
    except FAILURES:
        return
    check(found, model, frame)


@pytest.fixture(params=["sqlite", "duckdb", "python", "psql", "mysql"])
def engine(request):
    if server := {"psql": on_postgresql, "mysql": on_mysql}.get(request.param):
        return partial(server, request.getfixturevalue(request.param))
    return {"sqlite": on_sqlite, "duckdb": on_duckdb, "python": on_python}[request.param]


@pytest.mark.parametrize("name", READ)
def test_cells_are_read_as_they_were_fitted(engine, name):
    model, frame = fitted(name)
    if name == "zoned" and getattr(engine, "func", None) is on_mysql:  # Its dates have no zone.
        frame = frame.with_columns(pl.col("x").dt.replace_time_zone(None))
    check(engine(model, frame), model, frame)


@pytest.mark.parametrize("name", REFUSED)
def test_other_cells_fail(engine, name):
    check_or_fail(engine, *fitted(name))


@pytest.mark.parametrize("cell", ["abc", "12 kg", "1,5", "2024-01-31", "inf"])
def test_text_among_numbers_stops_the_query(engine, cell):
    model = regresso.fit({"x": STEPS / 7, "y": STEPS}, formula="y ~ x")
    with pytest.raises(FAILURES):
        engine(model, pl.DataFrame({"x": ["1", cell]}))


def test_a_duration_that_was_stored_as_a_count_stops_the_query(engine):
    with pytest.raises(FAILURES):
        engine(fitted("interval")[0], pl.DataFrame({"x": [3_000_000_000]}))


@pytest.mark.parametrize("change", [("\r", "\n"), ("\n", "\r\n")])
def test_a_query_fails_if_an_editor_changed_the_line_breaks_that_it_needs(change):
    model, frame = fitted("line breaks")
    with pytest.raises(duckdb.Error, match="line breaks"):
        duckdb.connect().register("data", frame.to_arrow()).execute(
            model.export("sql").replace(*change)
        ).fetchall()


@pytest.mark.parametrize("style", ["SQL, DMY", "SQL, MDY", "German", "Postgres, DMY"])
def test_postgresqls_date_styles(psql, style):
    for name in ("date", "timestamp", "zoned", "1/31/2024", "31.01.24"):
        for frame in (fitted(name)[1], fitted("date")[1]):
            model = fitted(name)[0]
            check(on_postgresql(psql, model, frame, "postgres", style), model, frame)
            check_or_fail(partial(on_postgresql, psql, style=style), model, frame)
    check(on_postgresql(psql, *fitted("date"), style=style), *fitted("date"))


@pytest.mark.parametrize("collation", ["C", "tr-x-icu", "el-x-icu"])
def test_postgresqls_collations(psql, collation):
    for name in ("spellings", "cases"):
        try:
            found = on_postgresql(psql, *fitted(name), collation=collation)
        except RuntimeError as error:
            assert "does not exist" in str(error)
            pytest.skip("PostgreSQL was built without ICU")
        check(found, *fitted(name))


@pytest.mark.filterwarnings("ignore:Cell .* is marked as a date")
def test_in_libreoffice(tmp_path, monkeypatch):
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    monkeypatch.setattr("regresso.export.excel.READY_ROWS", len(STEPS))
    names = [name for name in READ | REFUSED if name not in ("long", "zoned")]
    found = on_libreoffice({str(at): fitted(name) for at, name in enumerate(names)}, tmp_path)
    must_read = ["20240131", "202401", "serial", "date", "decimal codes", "line breaks", "cases", "spellings"]
    for name, values in zip(names, found.values()):
        model, frame = fitted(name)
        given = np.isfinite(values) | (name in must_read)
        np.testing.assert_allclose(
            values[given], model.predict(frame)[given], rtol=1e-9, atol=1e-9, err_msg=name
        )
    with pytest.raises(regresso.RegressoError, match="15 digits"):
        fitted("long")[0].export("excel", tmp_path / "long.xlsx")


@pytest.mark.parametrize(
    "labels, typed",
    [
        (["Yes", "No"], [True, False]),
        (["8:00", "16:30"], [time(8), time(16, 30)]),
        (["01/13/2024", "02/01/2024"], [date(2024, 1, 13), date(2024, 2, 1)]),
        (["1e-05", "0.1"], [1e-5, 0.1]),
    ],
)
def test_levels_that_a_database_has_given_a_type(labels, typed):
    frame = pl.DataFrame({"x": labels * 12, "y": STEPS % 2 + np.sin(STEPS) / 9})
    model = regresso.fit(frame, "y", model="linear", categorical="x", folds="none")
    check(on_duckdb(model, frame.with_columns(x=pl.Series(typed * 12))), model, frame)


def test_times_and_fractions_as_levels_match_however_they_are_written():
    frame = pl.DataFrame(
        {"x": pl.Series([0.1, 0.7] * 12, dtype=pl.Float32), "at": [time(8), time(9), time(16)] * 8}
    )
    model = regresso.fit(frame.with_columns(y=np.sin(STEPS)), "y", model="linear", categorical=["x", "at"])
    check(model.predict(frame.to_dicts()), model, frame)
    check(on_python(model, frame.with_columns(pl.col("at").cast(pl.String))), model, frame)
