"""The automatic model on counts and amounts, given only the exposure, beside the peers in `peer_scores.json`.

The score is the share of the deviance that is explained, over five folds, with rates weighted by their exposure.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import mean_tweedie_deviance

import regresso

FOLDS = 5


def explained(table, target, exposure, power):
    """With the seconds for one fit, and the families that were chosen."""
    order, amounts = np.random.default_rng(0).permutation(len(table)), np.ones(len(table))
    amounts = table[exposure].to_numpy() if exposure else amounts
    rates, (predicted, constant), families = (
        table[target].to_numpy() / amounts,
        np.zeros((2, len(table))),
        set(),
    )
    start = time.perf_counter()
    for fold in range(FOLDS):
        is_test = np.isin(np.arange(len(table)), order[fold::FOLDS])
        model = regresso.fit(table.filter(~is_test), target, exposure=exposure, folds="none")
        predicted[is_test] = np.maximum(model.predict(table.filter(is_test)) / amounts[is_test], 1e-9)
        constant[is_test] = np.average(rates[~is_test], weights=amounts[~is_test])
        families.add(model.family.partition(":")[0])
    own, null = (
        mean_tweedie_deviance(rates, p, sample_weight=amounts, power=power) for p in (predicted, constant)
    )
    return 1 - own / null, (time.perf_counter() - start) / FOLDS, families


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.counts")
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", help="only the tables whose names start with one of these")
    options = parser.parse_args()
    peers, ratios = json.loads((options.folder / "peer_scores.json").read_text()), []
    print(f"{'table':28}{'explained':>10}{'of the best':>12}{'seconds':>9}  family")
    for entry in json.loads((options.folder / "index.json").read_text()):
        if (name := entry["file"]).startswith(tuple(options.tables) or ""):
            table = pl.read_csv(options.folder / name, infer_schema_length=None)
            share, seconds, families = explained(
                table, entry["target"], entry.get("exposure"), entry["power"]
            )
            ratios.append(share / max(peer["explained"] for peer in peers[name].values()))
            print(
                f"{name:28}{share:10.4f}{ratios[-1]:12.3f}{seconds:9.1f}  {', '.join(sorted(families))}",
                flush=True,
            )
    print(f"{'mean':38}{np.mean(ratios):12.3f}")


if __name__ == "__main__":
    main()
