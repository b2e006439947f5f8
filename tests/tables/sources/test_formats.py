"""Every format gives the same columns."""

import io
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from regresso.errors import DataError
from regresso.tables import MAX_COLUMNS, ReadOptions, open_table
from regresso.tables.sources.source import each_part
from tests.tables.contents import cells, contents, days, merged

COLUMNS = {
    "x": [0.123456789012345, None, 1.234, -2e-12],
    "n": [1, 2, None, 4],
    "day": [date(2024, 1, 31), date(1999, 2, 1), None, date(2024, 3, 1)],
    "at": [datetime(2024, 1, 31, 6, 30), None, datetime(2024, 2, 1), datetime(2024, 2, 1, 0, 0, 7)],
    "town": ["None", "Köln", " köln", "Köln"],
    "zip": ["007", "120", None, "007"],
    "^ok$": [True, False, None, True],
}
FRAME = pl.DataFrame(COLUMNS)
EXPECTED = {
    "x": ("number", (), COLUMNS["x"]),
    "n": ("number", (), COLUMNS["n"]),
    **{name: ("date", (), [day and days(str(day)) for day in COLUMNS[name]]) for name in ("day", "at")},
    "town": ("text", ("Köln", "None"), ["None", "Köln", "Köln", "Köln"]),
    "zip": ("text", ("007", "120"), COLUMNS["zip"]),
    "^ok$": ("text", ("false", "true"), ["true", "false", None, "true"]),
}


def workbook(path, sheets, corner=(0, 0)):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows, corner[0]):
                sheet.write_row(number, corner[1], row)
    return path


def saved(write, path):
    write(path)
    return path


FORMATS = {
    "csv": lambda path: saved(FRAME.write_csv, path),
    "pandas csv": lambda path: saved(lambda to: FRAME.to_pandas().to_csv(to, index=False), path),
    "parquet": lambda path: saved(FRAME.write_parquet, path),
    "xlsx": lambda path: workbook(path, {"data": [FRAME.columns, *FRAME.rows()]}),
    "polars": lambda path: FRAME,
    "lazy": lambda path: FRAME.lazy(),
    "arrow": lambda path: FRAME.to_arrow(),
    "pandas": lambda path: pd.DataFrame(COLUMNS),
    "pandas nullable": lambda path: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas arrow": lambda path: FRAME.to_pandas(use_pyarrow_extension_array=True),
    "lists": lambda path: COLUMNS,
    "arrays": lambda path: {column.name: column.to_numpy() for column in FRAME},
    "records": lambda path: FRAME.to_dicts(),
}


def read_all(data, **options):
    source = open_table(data, ReadOptions(**options))
    return source.read(source.names)


@pytest.mark.parametrize("form", FORMATS)
def test_same_columns_in_and_out(tmp_path, read, form):
    data = FORMATS[form](tmp_path / "table")
    assert contents(merged(read_all(data), "x")) == EXPECTED
    forced = read_all(data, categorical=["n", "day"]).columns
    assert (cells(forced["n"]), forced["day"].levels[0]) == (["1", "2", None, "4"], "1999-02-01")
    output = io.BytesIO()
    next(each_part(open_table(data))).write_csv(output, {})
    assert contents(merged(read(output.getvalue()), "x")) == EXPECTED


def test_types_that_only_frames_have():
    frame = pl.DataFrame(
        {
            "money": [Decimal("0.10"), Decimal("179403.44")],
            "zoned": [datetime(2024, 7, 1, 12, tzinfo=UTC)] * 2,
            "group": pl.Series(["1", "2"], dtype=pl.Categorical),
        }
    ).with_columns(pl.col("zoned").dt.convert_time_zone("Asia/Tokyo"))
    for data in (
        frame,
        frame.to_pandas(),
        frame.to_arrow(),
        frame.to_pandas(use_pyarrow_extension_array=True),
    ):
        assert contents(read_all(data)) == {
            "money": ("number", (), [0.1, 179403.44]),
            "zoned": ("date", (), [days("2024-07-01 21:00")] * 2),
            "group": ("text", ("1", "2"), ["1", "2"]),
        }


def test_sheets_and_their_row_numbers(tmp_path):
    rows = [["Sales"], [], ["a", "b"], [1.234, "x"], ["2,5", "y"], [], [3, "z"], ["Total"]]
    path = workbook(
        tmp_path / "book.xlsx", {"Notes": [["Read me"]], "One": rows, "Two": [["c"], [7]]}, (2, 1)
    )
    table = read_all(path)
    assert cells(table.columns["a"]) == [1.234, 2.5, 3]
    assert [table.locate(row) for row in range(3)] == ["row 6", "row 7", "row 9"]
    assert "--sheet" in table.notes[0]
    assert [cells(read_all(path, sheet=sheet).columns["c"]) for sheet in ("Two", "3", 3)] == [[7]] * 3
    with pytest.raises(DataError, match="Did you mean `Two`"):
        read_all(path, sheet="Twoo")


@pytest.mark.parametrize("dtype", ["float64", "float32", "int8"])
@pytest.mark.parametrize("order", "CF")
def test_arrays_are_not_copied(dtype, order):
    array = np.arange(12).reshape(4, 3).astype(dtype, order=order)
    columns = read_all(array).columns
    assert list(columns) == ["x0", "x1", "x2"]
    assert np.shares_memory(columns["x1"].values, array)
    assert cells(columns["x1"]) == [1, 4, 7, 10]


def test_float_columns_of_frames_are_not_copied_and_integers_become_floats():
    for frame in (library.DataFrame({"a": np.arange(9.0), "b": np.arange(9)}) for library in (pd, pl)):
        columns = read_all(frame).columns
        assert np.shares_memory(columns["a"].values, frame["a"].to_numpy())
        assert columns["b"].values.dtype == np.float64


def test_masked_cells_are_missing():
    assert cells(read_all(np.ma.masked_equal([[1], [9]], 9)).columns["x0"]) == [1, None]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.array([[1, np.nan], [2, -np.inf]]), "row 2, column `x1`: `-inf` is infinite"),
        (pl.DataFrame({"a": [1, np.inf]}, strict=False), "row 2, column `a`"),
        (np.zeros(3), "shape"),
        (np.zeros((0, 2)), "no rows"),
        (np.zeros((1, 1), complex), "complex"),
        (np.zeros((1, MAX_COLUMNS + 1)), "limit"),
        ({}, "no columns"),
        ({"a": [1], "b": [1, 2]}, "one length"),
        ({"a": 1}, "in a list"),
        (pl.DataFrame({"a": [[1]]}), "Convert or drop"),
        (pd.DataFrame({"a": [[1]]}), "Convert or drop"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "duplicate"),
        (None, "Give a path"),
    ],
)
def test_unusable_tables(data, message):
    with pytest.raises(DataError, match=message):
        read_all(data)


def test_arrays_need_no_polars_and_pandas_needs_no_pyarrow():
    script = """
import io, sys
sys.modules["pyarrow"] = None
import numpy as np, pandas as pd
from regresso.tables import open_table, scan
open_table(np.eye(3)).read(["x0"])
open_table(pd.DataFrame({"a": [1.5]})).read(["a"])
scan(open_table(pd.DataFrame({"a": [1.5], "b": ["word"]})), ["a", "b"])
assert "polars" not in sys.modules
source = open_table(pd.DataFrame({"a": ["x", None], "b": pd.to_datetime(["1970-01-02", None])}))
source.write_csv(io.BytesIO(), {})
assert [column.values[0] for column in source.read(["a", "b"]).columns.values()] == [0, 1]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
