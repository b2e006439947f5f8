"""The report and the exports of the automatic model of the diamonds: writing them, and running the exports."""

import sqlite3
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

import regresso
from benchmarks.harness import OURS, Race

DIAMONDS = Path(__file__).parents[1] / "examples" / "diamonds.csv"
SCORED_ROWS = 10_000


@cache
def fitted():
    return regresso.fit(DIAMONDS, "price")


def writing(form, rng):
    """A model made from its contents, like a loaded one, has no rows for a learning curve."""
    model = regresso.Model(fitted().record)

    def write():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "out")
            model.report(path) if form == "report" else model.export(form, path)
            return path.stat().st_size

    return Race(f"Diamonds: write {form}", {OURS: write}, loss=float)


def running(rng):
    model, rows = fitted(), pl.read_csv(DIAMONDS).sample(SCORED_ROWS, seed=int(rng.integers(2**31)))
    query, expected, module = model.export("sql"), model.predict(rows), {}
    exec(model.export("python"), module)
    records, lite = rows.to_dicts(), sqlite3.connect(":memory:")
    lite.execute(f"CREATE TABLE data ({', '.join(f'[{name}]' for name in rows.columns)})")
    lite.executemany(f"INSERT INTO data VALUES ({', '.join('?' * rows.width)})", rows.rows())

    for_duckdb = model.export("sql", dialect="duckdb")

    def on_duckdb():
        import duckdb

        return duckdb.connect().register("data", rows.to_arrow()).execute(for_duckdb).fetchall()

    contenders = {
        OURS: lambda: model.predict(rows),
        "SQL export, DuckDB": on_duckdb,
        "SQL export, SQLite": lambda: lite.execute(query).fetchall(),
        "Python export": lambda: [module["predict"](record) for record in records],
    }
    return Race(
        f"Diamonds: predict {SCORED_ROWS:,} rows",
        contenders,
        lambda found: np.abs(np.ravel(found) / expected - 1).max(),
    )


RACES = {f"outputs-{form}": partial(writing, form) for form in ("report", "sql", "python", "excel")}
RACES["outputs-running"] = running
