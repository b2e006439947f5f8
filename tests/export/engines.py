"""Running each export on a real engine. All take a model and a Polars frame, and give the predictions."""

import datetime as dt
import json
import shutil
import sqlite3
import subprocess
import sys
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def plain_rows(frame):
    return [
        [str(v) if isinstance(v, dt.date | dt.timedelta | Decimal) else v for v in row]
        for row in frame.rows()
    ]


def on_sqlite(model, frame, table="data", dialect=None):
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE TABLE {quoted(table)} ({', '.join(map(quoted, frame.columns))})")
    database.executemany(
        f"INSERT INTO {quoted(table)} VALUES ({', '.join('?' * frame.width)})", plain_rows(frame)
    )
    found = database.execute(model.export("sql", table=table, dialect=dialect))
    assert [column[0] for column in found.description] == ["prediction"]
    return np.array(found.fetchall(), dtype=float)[:, 0]


def on_duckdb(model, frame, dialect=None):
    database = duckdb.connect()
    database.register("data", frame.to_arrow())
    return np.array(database.execute(model.export("sql", dialect=dialect)).fetchall(), dtype=float)[:, 0]


def on_postgresql(psql, model, frame, dialect=None, style="ISO", collation="default"):
    """`psql` is the command that reaches the server."""
    kinds = {
        pl.Float64: "float8",
        pl.Int64: "int8",
        pl.Date: "date",
        pl.Boolean: "bool",
        pl.Decimal: "numeric",
    }
    kinds |= {pl.String: f'text COLLATE "{collation}"', pl.Duration: "interval"}
    columns = ", ".join(
        f"{quoted(n)} {kinds.get(k.base_type(), 'timestamptz' if getattr(k, 'time_zone', 0) else 'timestamp')}"
        for n, k in frame.schema.items()
    )
    rows = frame.with_columns(pl.col(pl.Duration).dt.to_string()).write_csv(include_header=False)
    script = f"CREATE TEMP TABLE data ({columns});\nCOPY data FROM STDIN CSV;\n{rows}\\.\nSET DateStyle = {style};\n"
    return _printed(psql, f"{script}SET TimeZone = 'Asia/Kolkata';\n{model.export('sql', dialect=dialect)};")


def on_mysql(mysql, model, frame):
    """`mysql` is the command that reaches the server. Its text ignores case and accents, as is its default."""
    kinds = {pl.Float64: "double", pl.Int64: "bigint", pl.Date: "date", pl.Boolean: "bool", pl.String: "text"}
    kinds |= {pl.Duration: "time", pl.Datetime: "datetime(6)", pl.Decimal: "decimal(9, 3)"}
    columns = ", ".join(f"`{name}` {kinds[kind.base_type()]}" for name, kind in frame.schema.items())

    def value(cell):
        return (
            f"_utf8mb4 X'{cell.encode().hex()}'"
            if isinstance(cell, str)
            else "NULL"
            if cell is None
            else repr(cell)
        )

    rows = ", ".join(f"({', '.join(map(value, row))})" for row in plain_rows(frame))
    script = f"CREATE TEMPORARY TABLE data ({columns});\nINSERT INTO data VALUES {rows};\n"
    return _printed(mysql, f"{script}{model.export('sql', dialect='mysql')};")


def _printed(command, script):
    done = subprocess.run(command, input=script.encode(), capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode()[:500])
    return np.array(done.stdout.split(), dtype=float)


def on_python(model, frame):
    """In an interpreter that can see no installed package."""
    rows = [dict(zip(frame.columns, row)) for row in plain_rows(frame)]
    script = f"{model.export('python')}\nprint([predict(row) for row in {rows!r}])"
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-"], input=script, capture_output=True, encoding="utf-8"
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-500:])
    return np.array(json.loads(done.stdout.replace("nan", "NaN")))


def on_libreoffice(cases, folder):
    """Type the rows into each workbook, and have all of them recalculated in one run.

    LibreOffice is slow to make its profile, so that is kept beside the `folder`, for the next test.
    """
    import openpyxl

    for name, (model, frame) in cases.items():
        model.export("excel", folder / f"{name}.xlsx")
        book = openpyxl.load_workbook(folder / f"{name}.xlsx")
        sheet = book["Predict"]
        for heading in (cell for cell in sheet[1] if cell.value in frame.columns):
            for row, value in enumerate(frame[heading.value], 2):
                sheet.cell(row, heading.column).value = value
                if isinstance(value, str):
                    sheet.cell(row, heading.column).data_type = "s"
        book.save(folder / f"{name}.xlsx")
    command = [
        shutil.which("soffice"),
        f"-env:UserInstallation={(folder.parent / 'libreoffice').as_uri()}",
        "--headless",
    ]
    command += ["--convert-to", "xlsx", "--outdir", folder / "done", *folder.glob("*.xlsx")]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    found = {}
    for name, (_, frame) in cases.items():
        book = openpyxl.load_workbook(folder / "done" / f"{name}.xlsx", data_only=True, read_only=True)
        header, *rows = book["Predict"].iter_rows(max_row=1 + frame.height, values_only=True)
        cells = [row[header.index("prediction")] for row in rows]
        found[name] = np.array([np.nan if str(cell).startswith("#") else cell for cell in cells], dtype=float)
    return found
