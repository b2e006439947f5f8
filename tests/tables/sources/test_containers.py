"""Archives, JSON, folders, stored indexes and merged cells; and formats that are refused by name."""

import bz2
import io
import json
import lzma
import pickle
import sqlite3
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

import regresso
from regresso.errors import DataError
from regresso.tables import ReadOptions, open_table
from regresso.tables.sources import chunks, paths
from regresso.tables.sources.source import each_part
from tests.tables.contents import CLEAN, MESSY, cells, contents, read_path

FRAME = pd.read_csv(MESSY / "clean.csv", keep_default_na=False)


def zipped(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


PACKED = {
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped({"d/t.csv": CLEAN, "__MACOSX/d/._t.csv": "x", "README.txt": "About"}),
}
FORMS = PACKED | {
    "parquet in a zip": zipped({"t.parquet": FRAME.to_parquet()}),
    "lines": FRAME.to_json(orient="records", lines=True),
    "packed lines": bz2.compress(FRAME.to_json(orient="records", lines=True).encode()),
    "lists": json.dumps(FRAME.to_dict("list"), indent=1),
    "wrapped": json.dumps({"count": 60, "results": FRAME.to_dict("records")}),
    **{orient: FRAME.to_json(orient=orient) for orient in ("records", "columns", "index", "split")},
}


@pytest.mark.parametrize("part_bytes", [10**6, 500])
@pytest.mark.parametrize("form", FORMS)
def test_containers_of_the_clean_file(read, monkeypatch, form, part_bytes):
    expected = contents(read(CLEAN))
    monkeypatch.setattr(paths, "SHORT_BYTES", part_bytes)
    monkeypatch.setattr(chunks, "PART_BYTES", part_bytes)
    assert contents(read(FORMS[form])) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *((content[:-30], f"{name} .* cut short") for name, content in PACKED.items()),
        (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "`a.csv`, `b.csv`. Unpack"),
        ('[{"a": 1},\n{"a": }]', "JSON.*line 2"),
        ('{"a": [1, 2], "b": [1]}', "JSON"),
        (pickle.dumps([1, 2, 3]), "a Python pickle"),
        (FRAME.to_html(), "HTML"),
        (pl.DataFrame({"a": [1]}).write_ipc(None).getvalue(), "Feather"),
        ("% about\n@RELATION iris\n", "ARFF"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_other_programs_files_are_named(tmp_path):
    FRAME[["area"]].to_stata(tmp_path / "Stata")
    FRAME.to_sql("t", database := sqlite3.connect(tmp_path / "SQLite"))
    database.close()
    np.save(tmp_path / "NumPy.npy", np.eye(2))
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match=f"is an? {path.stem} .* not supported"):
            open_table(path)


def test_an_index_without_a_name_is_no_column(tmp_path):
    frame = FRAME.sample(30, random_state=0)
    frame.to_parquet(tmp_path / "t.parquet")
    for data in (tmp_path / "t.parquet", pa.table(frame), pl.scan_parquet(tmp_path / "t.parquet")):
        source = open_table(data)
        assert contents(source.read(source.names)) == contents(read_path(frame))
    frame.set_index("sold").to_parquet(tmp_path / "t.parquet")
    assert "sold" in open_table(tmp_path / "t.parquet").names


def test_a_folders_partitions_are_columns(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2, 3], "year": [2023, 2024, 2024], "region": ["a/b c", None, "Köln"]})
    frame.to_parquet(folder := tmp_path / "sales", partition_cols=["year", "region"])
    for name in ("_SUCCESS", "README.md", ".part.crc"):
        (folder / name).write_text("x\n9\n")
    for data in (folder, folder / "**" / "*.parquet"):
        table = read_path(data)
        found = set(zip(*(cells(table.columns[name]) for name in frame)))
        assert found == {(1.5, 2023, "a/b c"), (2, 2024, None), (3, 2024, "Köln")}
    output = io.BytesIO()
    next(each_part(open_table(next(folder.glob("year=2023/*/*"))))).write_csv(output, {})
    assert output.getvalue() == b"x,year,region\n1.5,2023,a/b c\n"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")
def test_more_files_than_may_be_open(tmp_path):
    for day in range(120):
        (tmp_path / f"{day:03}.csv").write_text(f"x\n{day}\n")
    script = f"""
import resource
from regresso.tables import open_table
resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80))
assert open_table({str(tmp_path)!r}).read(["x"]).columns["x"].values.tolist() == list(range(120))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_merged_cells_fill_their_rows_but_titles_stay_titles(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B2:D2", "Yields")
        sheet.merge_range("B3:B4", "site")
        sheet.merge_range("C3:D3", "Measured")
        sheet.write_row("C4", ["x", "y"])
        sheet.merge_range("B5:B7", "north")
        sheet.merge_range("B8:B9", "south")
        sheet.write_column("C5", range(6))
        sheet.write_column("D5", range(6))
    assert cells(read_path(path).columns["site"]) == ["north"] * 3 + ["south"] * 2 + [None]
    source = open_table(path, ReadOptions(header=4, skip=[5, 10]))
    assert cells(source.read(["x"]).columns["x"]) == [1, 2, 3, 4]


def test_the_target_may_be_named_in_another_case():
    model = regresso.fit(FRAME, "PRICE", model="linear")
    assert model.target == "price" and "price" not in model.terms["term"]


def test_cells_merged_downwards_in_open_document(tmp_path):
    def cell(text, more=""):
        return (
            f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'
        )

    margin, covered = '<table:table-cell table:number-columns-repeated="2"/>', "<table:covered-table-cell/>"
    sites = [cell("site"), cell("north", 'table:number-rows-spanned="2"'), covered, cell("south")]
    rows = "".join(
        f"<table:table-row>{margin}{site}{cell(y)}</table:table-row>" for site, y in zip(sites, "y123")
    )
    spaces = " ".join(
        f'xmlns:{own}="urn:oasis:names:tc:opendocument:xmlns:{own}:1.0"'
        for own in ("office", "table", "text")
    )
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="s">'
            f'<table:table-row table:number-rows-repeated="3"><table:table-cell/></table:table-row>{rows}'
            "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    table = read_path(tmp_path / "t.ods")
    assert [cells(table.columns[name]) for name in ("site", "y")] == [["north", "north", "south"], [1, 2, 3]]
