"""Time and peak memory of the command on long, sorted files: `python -m benchmarks.long [MILLIONS ...]`."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

MILLION = 1_000_000


def million_rows(number, millions):
    """Seven numbers, of which `t` only rises, 12 towns and 2,000 shops."""
    rng = np.random.default_rng(number)
    t, X = (number + np.arange(MILLION) / MILLION) / millions, rng.normal(size=(6, MILLION))
    town, shop = rng.integers(12, size=MILLION), (rng.random(MILLION) ** 2 * 2000).astype(int)
    y = 3 * t + np.sin(2 * X[0]) + X[1] * X[2] / 2 + 0.3 * X[3] + 0.1 * town + 0.4 * np.sin(shop)
    y += rng.normal(size=MILLION) * (0.5 + 0.2 * np.abs(X[4]))
    numbers = {"t": t.round(8), **{f"x{i}": x.round(5) for i, x in enumerate(X)}, "y": y.round(4)}
    return pl.DataFrame(numbers | {"town": town, "shop": shop}).with_columns(
        town=pl.format("town {}", "town"), shop=pl.format("s{}", "shop")
    )


def write(millions, csv, parquet):
    with csv.open("wb") as stream:
        for number in range(millions):
            million_rows(number, millions).write_csv(stream, include_header=not number)
    pl.scan_csv(csv).sink_parquet(parquet)


def measured(*arguments):
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "regresso", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return f"{time.perf_counter() - start:6.1f} s {usage.ru_maxrss / 1024:5.0f} MB"


def main(sizes):
    for millions in sizes:
        with tempfile.TemporaryDirectory() as folder:
            csv, parquet, model = (Path(folder, name) for name in ("t.csv", "t.parquet", "m.json"))
            # A child's peak memory starts from its parent's, so this process must stay small.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
                other.submit(write, millions, csv, parquet).result()
            os.sync()
            print(f"{millions} million rows, {csv.stat().st_size / 1e6:,.0f} MB of CSV", flush=True)
            plain = ["--target", "y", "--drop", "shop", "--model"]
            for title, arguments in {
                "linear": ["fit", csv, *plain, "linear"],
                "linear, from Parquet": ["fit", parquet, *plain, "linear"],
                "ridge": ["fit", csv, *plain, "ridge"],
                "lasso": ["fit", csv, *plain, "lasso"],
                "auto, with the shops": ["fit", csv, "--target", "y", "--out", model],
                "predict": ["predict", model, csv],
            }.items():
                print(f"  {title:22}", measured(*arguments), flush=True)


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or [2, 20])
