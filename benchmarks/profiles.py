"""How far `model.profile` is from the average of `predict` over the real rows, on a folder of tables.

For each leading column without companions, it takes the largest gap over nine values, as a share of the standard
deviation of the predictions.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import polars as pl

import regresso
from regresso.present.profiles.averaging import Profiler

COLUMNS, VALUES = 6, 9


def gaps(model, table):
    profiler, deviation = Profiler(model.record), model.predict(table).std()
    alone = [name for name in model.record.plot_data.population.marginals if not profiler.companions(name)]
    for name in alone[:COLUMNS]:
        profile = model.profile(name).drop_nulls(name)
        profile = profile[np.unique(np.linspace(0, len(profile) - 1, VALUES).astype(int))]
        real = [model.predict(table.with_columns(pl.lit(x).alias(name))).mean() for x in profile[name]]
        yield np.abs(profile["prediction"].to_numpy() - real).max() / deviation


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profiles")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="auto")
    options, every = parser.parse_args(), []
    for entry in json.loads((options.folder / "index.json").read_text()):
        table = pl.read_csv(options.folder / entry["file"], infer_schema_length=None)
        model = regresso.fit(table, entry["target"], model=options.model, folds="none")
        every += (found := list(gaps(model, table)))
        print(f"{entry['file']:24}", *(f"{gap:6.1%}" for gap in found), flush=True)
    median, most, worst = np.quantile(every, [0.5, 0.9, 1])
    print(f"{len(every)} columns: median {median:.1%}, nine in ten within {most:.1%}, worst {worst:.1%}")


if __name__ == "__main__":
    main()
