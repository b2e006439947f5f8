"""One use of each dependency, with no other package. `.ci/run` repeats these at the lowest versions allowed."""

import io
import json
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import regresso
from regresso.tables import open_table

RNG = np.random.default_rng(0)
TABLE = pl.DataFrame({"x": RNG.uniform(1, 9, 200).round(2), "town": RNG.choice(["Köln", "Bern"], 200)})
TABLE = TABLE.with_columns(
    y=2 * pl.col("x") + 5 * (pl.col("town") == "Bern") + RNG.normal(0, 0.1, 200).round(2)
)


def workbook():
    with xlsxwriter.Workbook(stream := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([TABLE.columns, *TABLE.rows()]):
            sheet.write_row(at, 0, row)
    return stream.getvalue()


def parquet():
    town = TABLE["town"].to_arrow().cast(pa.string()).dictionary_encode()
    pq.write_table(TABLE.to_arrow().set_column(1, "town", town), stream := io.BytesIO())
    return stream.getvalue()


FILES = {
    "cp1252": lambda: TABLE.write_csv(separator=";", decimal_comma=True).encode("cp1252"),
    "zstd": lambda: pa.compress(TABLE.write_csv().encode(), "zstd", asbytes=True),
    "xlsx": workbook,
    "parquet": parquet,
}


@pytest.mark.parametrize("form", FILES)
def test_files_are_read(tmp_path, form):
    (tmp_path / "table").write_bytes(FILES[form]())
    columns = open_table(tmp_path / "table").read(TABLE.columns).columns
    np.testing.assert_allclose(columns["y"].values, TABLE["y"], rtol=1e-15)
    assert columns["town"].levels == ("Bern", "Köln")


def test_the_command_fits_a_curve_and_writes_everything(tmp_path):
    TABLE.write_csv(tmp_path / "t.csv")
    words = [
        "fit",
        "t.csv",
        "--formula",
        "y ~ s(x) + town",
        "--out",
        "m.json",
        "--report",
        "r.html",
        "--json",
    ]
    done = subprocess.run([sys.executable, "-m", "regresso", *words], cwd=tmp_path, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    assert json.loads(done.stdout)["validation"]["rmse"] < 0.12
    assert "Köln" in (tmp_path / "r.html").read_text("utf-8")
    model = regresso.load(tmp_path / "m.json")
    model.export("excel", tmp_path / "m.xlsx")
    for dialect, name in {"mysql": "`town`", "bigquery": "`town`", "sqlserver": "[town]"}.items():
        assert name in model.export("sql", dialect=dialect)
    assert len(model.plot().axes) >= 2


def test_an_estimator_refuses_columns_in_another_order():
    X = TABLE.select("x", square=pl.col("x") ** 2)
    model = regresso.Ridge().fit(X, TABLE["y"])
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X.select("square", "x"))


def test_a_kernel_compiles():
    X = RNG.normal(size=(50, 3))
    assert regresso.TreeRegressor(max_depth=1).fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) == 1
