"""Predictive accuracy of `regresso fit` with no options, and correct digits on NIST's problems.

    python -m benchmarks.accuracy FOLDER [--model blend]

FOLDER holds the reference data: `tables/index.json`, `tables/peer_scores.json` and `nist/certified.json`.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import regresso


def lightgbm(train, test, target):
    """Rate 0.05 with early stopping on a fifth, then refitted: its RMSE and seconds."""
    import lightgbm as lgb

    def inputs(frame):
        return frame.drop(columns=target).apply(lambda x: x.astype("int64") if x.dtype.kind == "M" else x)

    X, y, held = inputs(train), train[target], np.random.default_rng(1).random(len(train)) < 0.2
    start, options = time.perf_counter(), {"learning_rate": 0.05, "verbose": -1}
    stopping = {
        "valid_sets": [lgb.Dataset(X[held], y[held])],
        "callbacks": [lgb.early_stopping(50, verbose=False)],
    }
    rounds = lgb.train(options, lgb.Dataset(X[~held], y[~held]), 3000, **stopping).best_iteration
    model = lgb.train(options, lgb.Dataset(X, y), rounds)
    seconds = time.perf_counter() - start
    return np.sqrt(np.mean((model.predict(inputs(test)) - test[target]) ** 2)), seconds


def tables(folder, model):
    import pandas as pd

    peers, ratios, seconds = json.loads((folder / "peer_scores.json").read_text()), [], []
    regresso.fit(Path(__file__).parents[1] / "examples" / "co2.csv", "co2", model=model)  # Load the kernels.
    print(
        f"{'table':26}{'RMSE':>9} {'ridge':>6} {'LightGBM':>8} {'EBM':>6} "
        f"{'covered':>8} {'worst 5th':>9} {'s':>6} {'LightGBM s':>10}"
    )
    for entry in json.loads((folder / "index.json").read_text()):
        frame, target = (
            pd.read_csv(folder / entry["file"], na_values="?").drop(columns=entry["drop"]),
            entry["target"],
        )
        for name in frame.select_dtypes(exclude="number"):
            dates = pd.to_datetime(frame[name], format="%Y-%m-%d", errors="coerce")
            frame[name] = dates if dates.notna().all() else frame[name].astype("category")
        held = frame.index.isin(np.random.default_rng(0).permutation(len(frame))[::5])
        start = time.perf_counter()
        fitted = regresso.fit(frame[~held], target, model=model)
        seconds.append([time.perf_counter() - start, lightgbm(frame[~held], frame[held], target)[1]])
        y, prediction = frame[target][held].to_numpy(), fitted.predict(frame[held])
        lower, upper = fitted.predict_interval(frame[held])
        inside, rmse = (
            ((lower <= y) & (y <= upper))[np.argsort(prediction)],
            np.sqrt(np.mean((prediction - y) ** 2)),
        )
        ratios.append([rmse / peers[entry["file"]][peer]["rmse"] for peer in ("ridge", "lightgbm", "ebm")])
        figures = [
            *ratios[-1],
            inside.mean(),
            min(part.mean() for part in np.array_split(inside, 5)),
            *seconds[-1],
        ]
        print(
            "{:26}{:9.5g} {:6.3f} {:8.3f} {:6.3f} {:8.1%} {:9.1%} {:6.2f} {:10.2f}".format(
                entry["file"], rmse, *figures
            )
        )
    means, sums = np.exp(np.log(ratios).mean(axis=0)), np.sum(seconds, axis=0)
    print(
        "{:36}{:6.3f} {:8.3f} {:6.3f} {:25.2f} {:10.2f}".format(
            "geometric mean; total seconds", *means, *sums
        )
    )


def digits(found, certified):
    certified = np.array(certified, dtype=float)
    return min(
        15.0, -np.log10(np.max(np.abs(found - certified) / np.where(certified, np.abs(certified), 1)) + 1e-99)
    )


def nist(folder):
    from sklearn.linear_model import LinearRegression

    print(
        f"\n{'correct digits':16}{'formula':>8} {'its stderr':>11} {'LinearRegression':>17} {'scikit-learn':>13}"
    )
    for name, facts in json.loads((folder / "certified.json").read_text()).items():
        table, intercept = (
            np.genfromtxt(folder / f"{name}.csv", delimiter=",", names=True),
            facts["intercept"],
        )
        X = np.column_stack([table[column] for column in table.dtype.names if column != "y"])
        X, terms = (
            (X ** np.arange(1, facts["degree"] + 1), f"poly(x, {facts['degree']})")
            if facts["degree"]
            else (X, ".")
        )
        found = regresso.fit(folder / f"{name}.csv", formula=f"y ~ {terms} + {int(intercept)}").coefficients
        figures = [
            digits(found["estimate"].to_numpy(), facts["coef"]),
            digits(found["stderr"].to_numpy(), facts["stderr"]),
        ]
        for estimator in (regresso.LinearRegression, LinearRegression):
            fitted = estimator(fit_intercept=intercept).fit(X, table["y"])
            figures.append(
                max(0, digits(np.append(fitted.intercept_, fitted.coef_)[1 - intercept :], facts["coef"]))
            )
        print("{:16}{:8.1f} {:11.1f} {:17.1f} {:13.1f}".format(name, *figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="auto")
    options = parser.parse_args()
    tables(options.folder / "tables", options.model)
    nist(options.folder / "nist")
