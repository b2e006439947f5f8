"""Dates in their rarer spellings, centuries, time zones and durations."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import regresso
from regresso.errors import DataError
from regresso.tables import open_table, zones
from regresso.tables.sources import chunks, frames, paths
from tests.tables.contents import cells, days, one_column

MONTHS = pd.date_range("1995-01-01", periods=130, freq="MS")
MONDAYS = pd.date_range("2019-12-02", periods=130, freq="7D")


def days_of(moments):
    return [days(str(moment)) for moment in moments]


def column_of(data):
    return open_table(data).read(["x"]).columns["x"]


@pytest.mark.parametrize(
    ("form", "moments"),
    [
        *(
            (form, MONTHS)
            for form in ("%m.%Y", "%m-%Y", "%Y%m", "%b-%y", "%B %y", "%Y %b", "%Y-%b", "%Y M%m")
        ),
        *((form, MONDAYS) for form in ("%G-W%V", "%GW%V", "%G-W%V-%u", "%Y%m%d", "%Y%m%dT000000")),
        *(
            (form, MONDAYS + pd.Timedelta("9:30:00"))
            for form in ("%Y%m%dT%H%M%S", "%Y%m%dT%H%MZ", "%Y%m%d %H:%M")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("repeats", [1, 60])
def test_spellings_of_a_date(read, form, moments, repeats):
    text = "x,y\n" + "".join(f"{cell},1.5\n" for cell in moments.strftime(form)) * repeats
    assert cells(read(text).columns["x"]) == days_of(moments) * repeats


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        (pd.date_range("2024-01-01", periods=70).strftime("%b-%d"), "text"),
        (["10.2001", "13.2001"], "number"),
        (["200101", "200113"], "number"),
        (["20240131", "20240230"], "number"),
    ],
)
def test_what_only_looks_like_a_month(read, texts, kind):
    assert read(one_column(texts)).columns["x"].kind == kind


def test_serials_are_dates_under_the_name_of_an_event_and_otherwise_pointed_out(read):
    table = read("sold,created_at,units sold,zip\n45000,45000.5,45000,45000\n45100,45100,25000,43210\n")
    assert [column.kind for column in table.columns.values()] == ["date", "date", "number", "number"]
    assert "`zip`" in table.notes[-1] and "--dates" in table.notes[-1]


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [("x", -80, -20), ("x", -97, -20), ("x", -3, 20), ("x", -50, 0), ("dob", -99, -95)],
)
def test_two_digit_years_stay_together_and_near_the_present(read, name, first, last):
    dates = [date(date.today().year + year, 3, 25) for year in range(first, last)]
    table = read(f"{name}\n" + "".join(f"{day:%d-%b-%y}\n" for day in dates))
    assert cells(table.columns[name]) == days_of(dates)
    alone = read(f"{name}\n{dates[0]:%d-%b-%y}\n", known=table.types)
    assert cells(alone.columns[name]) == days_of(dates[:1])


@pytest.mark.parametrize(
    "zone", ["America/New_York", "Australia/Lord_Howe", "Africa/Casablanca", "Asia/Tokyo"]
)
def test_offsets_are_those_of_zoneinfo(zone):
    moments = np.random.default_rng(0).integers(-(10**9), 4 * 10**9, 2000)
    moments = np.concatenate([moments, *(zones.clock_changes(zone)[0] + step for step in (-1, 0))])
    expected = [
        datetime.fromtimestamp(at, ZoneInfo(zone)).utcoffset().total_seconds() for at in moments.tolist()
    ]
    assert zones.offsets_at(moments, zone).tolist() == expected


HOURS = pd.date_range("2022-01-01", "2022-12-31", freq="7h", tz="America/New_York")
ZONED = {
    "pandas": lambda: pd.DataFrame({"x": HOURS}),
    "dateutil": lambda: pd.DataFrame({"x": HOURS.tz_convert("dateutil/America/New_York")}),
    "polars": lambda: pl.DataFrame(pd.DataFrame({"x": HOURS})),
    "lazy": lambda: ZONED["polars"]().lazy(),
    "list": lambda: {"x": list(HOURS.to_pydatetime())},
    "text": lambda: {"x": list(map(str, HOURS))},
    "lazy text": lambda: pl.LazyFrame({"x": list(map(str, HOURS))}),
}


@pytest.mark.parametrize("form", ZONED)
def test_zoned_times_are_on_their_own_clocks(monkeypatch, form):
    monkeypatch.setattr(frames, "PART_CELLS", 1600)
    table = open_table(ZONED[form]()).read(["x"])
    assert cells(table.columns["x"]) == days_of(HOURS.tz_localize(None))
    later = np.arange(2e9, 2.1e9, 1e5)  # Text shows only offsets, which several zones share.
    assert (
        zones.offsets_at(later, table.types["x"].zone) == zones.offsets_at(later, "America/New_York")
    ).all()


def test_new_times_are_brought_to_the_models_zone(tmp_path):
    regresso.fit(pd.DataFrame({"t": HOURS, "y": HOURS.hour}), formula="y ~ hour(t)").save(tmp_path / "m.json")
    model = regresso.load(tmp_path / "m.json")
    for moment in (
        "2030-07-01 10:00",
        "2030-07-01T14:00:00Z",
        "2030-01-01T15:00Z",
        "2030-07-01 23:00+09:00",
        datetime(2030, 7, 1, 10),
        datetime(2030, 7, 1, 14, tzinfo=UTC),
        datetime(2030, 7, 1, 16, tzinfo=timezone(timedelta(hours=2))),
    ):
        for library in (dict, pd.DataFrame, pl.DataFrame):
            assert model.predict(library({"t": [moment]})) == pytest.approx(10)


def test_the_offsets_of_several_places_give_utc(read):
    table = read(one_column(["2024-01-01 09:00+09:00", "2024-01-02 01:00+01:00", "2024-01-03 09:00+09:00"]))
    assert cells(table.columns["x"]) == days_of(["2024-01-01", "2024-01-02", "2024-01-03"])
    assert "in UTC" in table.notes[0]


@pytest.mark.parametrize(
    ("texts", "seconds"),
    [
        (["1:23:45", "100:00:01.5", "-0:00:30", ""], [5025, 360_001.5, -30, None]),
        (["0 days 01:00:00", "1 day, 0:00:01", "-1 days +23:00:00"], [3600, 86_401, -3600]),
        (["12:00:01 AM", "1:00:00 pm"], [1, 46_800]),
        ([f"{h:02}:30" for h in range(24)], [3600 * h + 1800 for h in range(24)]),
        ([f"{m}:30" for m in range(15, 40)], [60 * m + 30 for m in range(15, 40)]),
        ([f"1:{s}.25" for s in range(10, 40)], [60.25 + s for s in range(10, 40)]),
        (["1:02:00", "59:30", "19:00"], [3720, 3570, 1140]),
        (["09:30:15", "10:00", "08:00:30"], [34_215, 36_000, 28_830]),
    ],
)
def test_durations_and_times_of_day_are_days(read, texts, seconds):
    found = read(one_column(texts)).columns["x"].values * 86_400
    np.testing.assert_allclose(found, np.array(seconds, float), rtol=1e-14)


def test_durations_are_the_same_in_every_format(tmp_path):
    spans, times = [timedelta(hours=30), timedelta(seconds=5025)], [time(6), time(12, 0, 9)]
    for values, form, expected in [
        (spans, "[h]:mm:ss", [108_000, 5025]),
        (times, "hh:mm:ss", [21_600, 43_209]),
    ]:
        with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": form}) as book:
            book.add_worksheet().write_column(0, 0, ["x", *values])
        frame = pl.DataFrame({"x": values})
        for data in (tmp_path / "t.xlsx", frame, frame.to_arrow(), frame.to_pandas(), {"x": values}):
            np.testing.assert_allclose(column_of(data).values * 86_400, expected)


def test_new_durations_read_as_in_training_or_are_refused(read):
    known = read(one_column(f"{m}:30" for m in range(15, 40))).types
    assert cells(read("x\n19:00\n", known={"x": known["x"]}).columns["x"]) == [1140 / 86_400]
    for training, new, message in [("1:02:00", "59:00", "h:mm:ss"), ("3720", "1:02:00", "plain numbers")]:
        with pytest.raises(DataError, match=message):
            read(f"x\n{new}\n", known=read(f"x\n{training}\n").types)


def test_centuries_and_durations_are_the_same_in_parts(read, monkeypatch):
    births = pd.date_range(end="2000-01-01", periods=3000, freq="9D")
    text = "x,t\n" + "".join(f"{day:%d-%b-%y},{15 + at // 100}:30\n" for at, day in enumerate(births))
    whole = read(text)
    monkeypatch.setattr(paths, "SHORT_BYTES", 5_000)
    monkeypatch.setattr(chunks, "PART_BYTES", 5_000)
    parted = read(text)
    assert cells(parted.columns["x"]) == days_of(births)
    assert (cells(parted.columns["t"]), parted.types) == (cells(whole.columns["t"]), whole.types)
