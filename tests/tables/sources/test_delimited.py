"""Text files: dialects, layout, faults and their lines."""

import contextlib
import csv
import gzip
import io
import json
import sys

import numpy as np
import polars as pl
import pytest

from regresso.errors import DataError
from regresso.tables import MAX_COLUMNS, open_table
from regresso.tables.sources import delimited
from tests.tables.contents import BODY, CLEAN, HEADER, MESSY, cells, contents, days, merged, read_path

EXPECTED = json.loads((MESSY / "expected.json").read_text())
LONG = "a,b,c\n" + "1.5,x,2.25\n" * 10_000


def test_the_clean_file_as_the_csv_module_reads_it():
    sold, area, town, price = zip(*csv.reader(io.StringIO(BODY)))
    assert contents(read_path(MESSY / "clean.csv")) == {
        "sold": ("date", (), list(map(days, sold))),
        "area": ("number", (), list(map(float, area))),
        "town": ("text", ("Genève", "Köln", "Logroño", "None"), list(town)),
        "price": ("number", (), list(map(float, price))),
    }


@pytest.mark.parametrize("name", [name for name in EXPECTED if "same_as" in EXPECTED[name]])
def test_messy_files(name):
    table = merged(read_path(MESSY / name), "price")
    assert contents(table) == contents(read_path(MESSY / EXPECTED[name]["same_as"]))


@pytest.mark.parametrize("name", [name for name in EXPECTED if "refuse" in EXPECTED[name]])
def test_refused_files(name):
    with pytest.raises(DataError) as error:
        read_path(MESSY / name)
    assert all(word in str(error.value).replace(str(MESSY / name), "") for word in EXPECTED[name]["refuse"])


FORMS = {
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "gzip": gzip.compress(CLEAN.encode()),
    "padded": CLEAN.replace(",", ", "),
    "padded quotes": CLEAN.replace(",Köln", ', "Köln"'),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in the header": f"{HEADER},\n{BODY}",
    "trailing delimiter in the rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_the_clean_file(read, form):
    assert contents(read(FORMS[form])) == contents(read(CLEAN))


@pytest.mark.parametrize("content", ["Sales, 2023\n\na;b\n1,5;2\n", "Sales\nBy: Ann, Bo\n\na\tb\n1.5\t2\n"])
def test_a_title_does_not_decide_the_delimiter(read, content):
    assert [cells(column) for column in read(content).columns.values()] == [[1.5], [2]]


@pytest.mark.parametrize("start", ["a,b,c\n1.5,x,2.25\n", LONG, 'a,b,c\n1,"two\nlines",\n\n'], ids=len)
@pytest.mark.parametrize("after", ["", "1,x,2\n" * 3], ids=len)
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,x,2,3", "4 fields"),
        ("1,x", "2 fields"),
        ('1,"x,y"', "2 fields"),
        ("1", "1 field"),
        ('1,"x,2', "quote is not closed"),
        ("1..5,x,2", "`1..5` is not a number"),
        ("inf,x,2", "infinite"),
    ],
)
def test_faults_are_placed_even_when_other_columns_are_not_read(opened, start, after, row, message):
    with pytest.raises(DataError, match=rf"line {start.count(chr(10)) + 1}\b.*{message}"):
        opened(f"{start}{row}\n{after}").read(["a"])


def test_a_bad_cell_in_an_unread_column_is_no_error():
    assert list(open_table(MESSY / "typo_in_number.csv").read(["price", "town"]).columns) == ["price", "town"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,a\n1,2,3\n", "line 1: the column name `a` is a duplicate"),
        ("a;b\n1,5;2,5\n3;4;5\n6,5;7\n", "line 3: the row has 3 fields, but the header has 2"),
        ("", "no rows"),
        ("\n,,\n", "no rows"),
        ("a,b\n,\n", "no rows"),
        (gzip.compress(CLEAN.encode())[:-20], "gzip"),
        (b"PK\x03\x04 not a workbook", "workbook"),
        (b"PAR1 not Parquet PAR1", "Cannot read"),
        (np.random.default_rng(0).bytes(999), "--encoding"),
        ("a," * MAX_COLUMNS + "a\n", "limit"),
    ],
    ids=range(10),
)
def test_unusable_files(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_paths_and_names_that_are_not_there(tmp_path):
    with pytest.raises(DataError, match=r"no such file. Did you mean `clean\.csv`"):
        open_table(MESSY / "claen.csv")
    with pytest.raises(DataError, match="Cannot read"):
        open_table(tmp_path)
    with pytest.raises(DataError, match="only local files"):
        open_table((MESSY / "clean.csv").as_uri())
    with pytest.raises(DataError, match=r"no column `Price`.*Did you mean `price`"):
        open_table(MESSY / "clean.csv").read(["Price"])


def test_options_name_the_dialect(read):
    assert cells(read("a,b\nŁódź,1\n".encode("cp1250"), encoding="cp1250").columns["a"]) == ["Łódź"]
    assert cells(read("  a   b\n  1  2.5\n", delimiter="space").columns["b"]) == [2.5]
    with pytest.raises(DataError, match="--encoding"):
        read(CLEAN, encoding="klingon")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["€3€", "é", "°±§¶", "Ñ—Å", "Genève"])
def test_one_short_row_is_decoded(read, text, encoding):
    assert cells(read(f"a,b\n{text},1\n".encode(encoding), categorical="a").columns["a"]) == [text]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"])))
    assert contents(read_path("-")) == contents(read_path(MESSY / "clean.csv"))


def test_a_file_large_enough_to_be_mapped(tmp_path):
    path = tmp_path / "sales [2024].csv"
    path.write_bytes("\ufeffa,b\r\n".encode() + ("0.125," + "é" * 1000 + "\r\n").encode() * 9_000 + b"2,\r\n")
    table = read_path(path)
    assert (table.columns["a"].values.sum(), cells(table.columns["b"])[-2:]) == (1127, ["é" * 1000, None])


@pytest.mark.parametrize("seed", range(60))
def test_what_the_csv_module_writes_passes_through(opened, seed):
    rng = np.random.default_rng(seed)
    pieces = ["a", "é", "1", " ", '"', ",", ";", "\t", "\n", "'", "|"]
    rows = [
        [f"r{row}", *("".join(rng.choice(pieces, rng.integers(4))) for _ in range(2))]
        for row in range(rng.integers(1, 30))
    ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=",;\t"[seed % 3], lineterminator=["\n", "\r\n"][seed % 2])
    writer.writerows([["id", "b", "c"], *rows])
    output = io.BytesIO()
    opened(text.getvalue(), delimiter=writer.dialect.delimiter).write_csv(output, {})
    assert list(csv.reader(io.StringIO(output.getvalue().decode()))) == [["id", "b", "c"], *rows]


def test_damage_gives_a_table_or_our_error(opened):
    rng = np.random.default_rng(0)
    pieces = [b'"', b",", b"\n", b"\r", b";", b"\0", b"\xff", b"Total", b"-", b"e999", b"/", b"%", b" ", b""]
    tables = 0
    for _ in range(250):
        content = bytearray(CLEAN.encode()[: rng.integers(1, 300)].rsplit(b"\n", 1)[0])
        for at in rng.integers(len(content), size=rng.integers(4)):
            content[at : at + rng.integers(3)] = pieces[rng.integers(len(pieces))]
        with contextlib.suppress(DataError):
            source = opened(bytes(content))
            table = source.read(source.names)
            source.write_csv(io.BytesIO(), {"prediction": np.zeros(table.n_rows)})
            tables += 1
    assert 25 < tables < 225


def test_decimals_parsed_by_the_csv_reader_equal_those_typed_from_text(opened, monkeypatch):
    values = np.random.default_rng(0).normal(size=300).tolist()
    content = "x,g\n" + "".join(f"{value!r},a\n" for value in values)
    for sample_bytes, dtype in ((len(content), pl.String), (1_000, pl.Float64)):
        monkeypatch.setattr(delimited, "_SAMPLE_BYTES", sample_bytes)
        source = opened(content)
        assert cells(source.read(["x"]).columns["x"]) == values
        assert source._body.grid.dtypes[0] == dtype


@pytest.mark.parametrize("batch_rows", [4, 1_000])
def test_irregular_quoting_is_read_alike_in_one_batch_or_many(read, monkeypatch, batch_rows):
    monkeypatch.setattr(delimited, "_BATCH_ROWS", batch_rows)
    rows = [f'{k}, "a,b"\n' for k in range(30)]
    assert cells(read("x,g\n" + "".join(rows)).columns["x"]) == list(range(30))
    rows[5] = '5, "a",7\n'
    with pytest.raises(DataError, match="line 7: the row has 3 fields"):
        read("x,g\n" + "".join(rows))
