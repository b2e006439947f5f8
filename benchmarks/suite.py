"""The automatic model on a folder of tables with an `index.json`, beside the peers' errors in `peer_scores.json`.

A fixed fifth of the rows is the test set. In a short table every fifth is, in turn.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import polars as pl

import regresso

SHORT_ROWS = 2000
# One table cannot decide the mean: each ratio is first held within these bounds.
RATIO_BOUNDS = (0.8, 1.25)


def score(table, target, **options):
    """The RMSE on the test rows, the share of them inside the 90% intervals, and the seconds for one fit."""
    order, squares, inside = np.random.default_rng(0).permutation(len(table)), [], []
    folds, start = range(5 if len(table) < SHORT_ROWS else 1), time.perf_counter()
    for fold in folds:
        is_test = np.isin(np.arange(len(table)), order[fold::5])
        model, test = regresso.fit(table.filter(~is_test), target, **options), table.filter(is_test)
        y, (lower, upper) = test[target].to_numpy(), model.predict_interval(test)
        squares.append(np.square(y - model.predict(test)))
        inside.append((lower <= y) & (y <= upper))
    seconds = (time.perf_counter() - start) / len(folds)
    return np.concatenate(squares).mean() ** 0.5, np.concatenate(inside).mean(), seconds


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite")
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", help="only the tables whose names start with one of these")
    parser.add_argument("--model", default="auto")
    options = parser.parse_args()
    peers, ratios = json.loads((options.folder / "peer_scores.json").read_text()), []
    print(f"{'table':24}{'CatBoost':>9}{'ridge':>7}{'coverage':>10}{'seconds':>9}")
    for entry in json.loads((options.folder / "index.json").read_text()):
        if (name := entry["file"]).startswith(tuple(options.tables) or ""):
            table = pl.read_csv(options.folder / name, infer_schema_length=None)
            rmse, coverage, seconds = score(table, entry["target"], model=options.model)
            ratios.append([rmse / peers[name][peer]["rmse"] for peer in ("catboost", "ridge")])
            print(
                f"{name:24}{ratios[-1][0]:9.3f}{ratios[-1][1]:7.3f}{coverage:10.1%}{seconds:9.1f}", flush=True
            )
    means = np.exp(np.log(np.clip(ratios, *RATIO_BOUNDS)).mean(axis=0))
    print(f"{'geometric mean':24}{means[0]:9.3f}{means[1]:7.3f}")


if __name__ == "__main__":
    main()
