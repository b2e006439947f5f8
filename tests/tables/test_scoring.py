"""New rows read with a fitted model's types, and written back beside predictions."""

import csv
import io
import json
from dataclasses import asdict

import numpy as np
import pytest

from regresso.errors import DataError
from regresso.tables import ColumnType, open_table
from tests.tables.contents import MESSY, cells, days, one_column


@pytest.fixture
def scored(read):
    """Reads `new` with the types of `training`, after their trip through a model file."""

    def scored(training, new, **options):
        stored = json.dumps(asdict(read(one_column(training), **options).types["x"]))
        known = {"x": ColumnType(**json.loads(stored))}
        table = read(new, known=known) if isinstance(new, str) else open_table(new).read(["x"], known=known)
        assert table.columns["x"].kind == known["x"].kind
        return cells(table.columns["x"])

    return scored


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        (["13/01/2024"], "x\n03/04/2024\n", [days("2024-04-03")]),
        (["01/13/2024"], "x\n03/04/2024\n", [days("2024-03-04")]),
        (["01/13/2024"], "x\n03.04.2024\n", [days("2024-04-03")]),
        (["01.13.2024"], "x\n03.04.2024\n", [days("2024-03-04")]),
        (["01/13/2024"], "x\n03/04/2024\n13/04/2024\n", [days("2024-04-03"), days("2024-04-13")]),
        (["2024-01-13"], {"x": np.array([45000])}, [days("2023-03-15")]),
        (["45000", "45001"], "x\n2023-03-15\n", [45000]),
        (["1.234,5"], "x;y\n1.234;a\n", [1234]),
        (["1.234,5"], "x,y\n1.234,a\n", [1.234]),
        (["1,234.5"], 'x,y\n"1,234",a\n', [1234]),
        (["1234.5"], "x;y\n1,234;a\n", [1.234]),
        (["1234.5"], "x\n57,7\n", [57.7]),
        (["1234.5"], "y,X ,z\na,007,b\n", [7]),
        (["a", "1"] * 3, "x\n1\n1.0\n", ["1", "1"]),
        (["a", "1"] * 3, {"x": np.array([1.0, np.nan])}, ["1", None]),
        (["007", "120"], {"x": np.array([7, 120])}, ["007", "120"]),
        (["TRUE", "FALSE"], {"x": np.array([True])}, ["true"]),
        (["EU", "NA", "APAC"], "x\nNA\n", ["NA"]),
        (["Bern", "NA", "Zug"], "x\nNA\n", [None]),
        *((training, "x,y\n,1\n", [None]) for training in (["a"], ["1.5"], ["2024-01-13"])),
        *((training, {"x": [None]}, [None]) for training in (["a"], ["1.5"], ["2024-01-13"])),
    ],
)
def test_few_rows_read_as_in_training(scored, training, new, expected):
    assert scored(training, new) == expected


def test_missing_spellings_are_remembered(scored):
    assert scored(["1", "-999"], "x\n-999\n2\n", missing=["-999"]) == [None, 2]


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (["2024-01-13"], "x\n03/04/2024\n", "--date-order"),
        (["2024-01-13"], "x\n2024\n", "not a date"),
        (["1.5"], "x\nabc\n", "line 2, column `x`: `abc` is not a number"),
        (["1.5"], "x\n2023-03-15\n", "not a number"),
        (["45000"], "x\n4S000\n", "not a number"),
        (["1.5"], "x\n5 million\n", "another unit"),
        (["1.5 kg"], "x\n3 lb\n", "fitted in `kg`"),
        (["$1.50"], "x\n€3\n", "another unit"),
        (["1.5"], "y\n1\n", "no column `x`"),
    ],
)
def test_rows_that_do_not_fit_the_model(scored, training, new, message):
    with pytest.raises(DataError, match=message):
        scored(training, new)


@pytest.mark.parametrize("fields", [{"kind": "blob"}, {"digits": 10**9}, {"missing": "NA"}, {"unit": None}])
def test_a_damaged_type_is_refused(fields):
    with pytest.raises(DataError):
        ColumnType(**{"kind": "text", **fields})


def written(source, extra):
    output = io.BytesIO()
    source.write_csv(output, extra)
    return list(csv.reader(io.StringIO(output.getvalue().decode())))


def test_cells_pass_through_and_floats_come_back_exactly():
    values = np.random.default_rng(0).normal(size=60) * np.logspace(-300, 300, 60)
    rows = written(
        open_table(MESSY / "german_excel.csv"), {"prediction": values, "flags": ["", 'a,"b"'] * 30}
    )
    original = [line.split(";") for line in (MESSY / "german_excel.csv").read_text("cp1252").splitlines()]
    assert [row[:4] for row in rows] == original
    assert [float(row[4]) for row in rows[1:]] == values.tolist()
    assert [row[5] for row in rows[:3]] == ["flags", "", 'a,"b"']


def test_cells_keep_their_spelling_after_being_read_as_numbers(opened):
    source = opened("x,prediction,prediction_input\n" + "1.50,a,b\n" * 10_000)
    values = source.read(["x"]).columns["x"].values
    rows = written(source, {"prediction": 2 * values})
    assert rows[0] == ["x", "prediction_input_input", "prediction_input", "prediction"]
    assert rows[1:] == [["1.50", "a", "b", "3.0"]] * 10_000
