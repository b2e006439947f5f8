"""The automatic model beside ridge and LightGBM on a wider set of tables, real and generated.

    python -m benchmarks.development [SEED]

Use these, not the reference tables, to judge a change to the search.
"""

import sys

import numpy as np

import regresso
from benchmarks.accuracy import lightgbm


def real_tables():
    from plotnine import data
    from statsmodels import datasets

    for name, target in [
        ("fair", "affairs"),
        ("randhie", "mdvis"),
        ("anes96", "PID"),
        ("grunfeld", "invest"),
    ]:
        yield name, getattr(datasets, name).load_pandas().data, target
    yield "modechoice", datasets.modechoice.load_pandas().data.drop(columns="individual"), "invt"
    yield "txhousing sales", data.txhousing.drop(columns=["volume", "date"]), "sales"
    yield "txhousing median", data.txhousing.drop(columns=["volume", "date"]), "median"
    yield "mpg", data.mpg.drop(columns="cty"), "hwy"
    yield "penguins", data.penguins, "body_mass_g"
    yield "economics", data.economics, "uempmed"


def generated_tables(rng, n=8000):
    """Each with the number of rows to train on."""
    U, N = rng.random((n, 10)), rng.normal(size=(n, 300))
    skewed, sparse = np.exp(1.3 * N[:, :40]), np.abs(N[:, :80]) * (rng.random((n, 80)) < 0.05)
    angles, alike = np.cumsum(2 * U[:, :6] - 1, axis=1), N + 0.6 * rng.normal(size=(n, 1))
    friedman = 10 * np.sin(np.pi * U[:, 0] * U[:, 1]) + 20 * (U[:, 2] - 0.5) ** 2 + U[:, 3:5] @ [10, 5]
    steps = 3 * (N[:, :2] > 0.3).all(axis=1) + 2 * (N[:, 2:5] > 0).all(axis=1) + N[:, 5]
    for name, rows, X, signal, noise in [
        ("Friedman", 400, U, friedman, 1),
        ("sharp steps", 5000, N[:, :8], steps, 0.5),
        ("robot arm", 5000, U[:, :6], np.hypot(np.cos(angles).sum(1) - 1, np.sin(angles).sum(1) - 2), 0.1),
        ("wide, dense", 480, alike, alike @ rng.normal(size=300), 12),
        ("wide, sparse", 160, N, N[:, :6].sum(axis=1), 1),
        ("skewed", 1200, skewed, skewed @ rng.normal(size=40), 12),
        ("mostly zero", 1500, sparse, sparse @ rng.normal(size=80), 3),
        ("tiny", 60, alike[:, :20], alike[:, :20] @ rng.normal(size=20), 4),
        ("pure noise", 300, N[:, :15], 0, 1),
    ]:
        yield (
            name,
            {**{f"x{k}": x for k, x in enumerate(X.T)}, "y": signal + noise * rng.normal(size=n)},
            rows,
        )


def compare(name, frame, target, held):
    train, test = frame[~held], frame[held]
    ours, ridge = (regresso.fit(train, target, model=model).evaluate(test) for model in ("auto", "ridge"))
    ratios = ours["rmse"] / ridge["rmse"], ours["rmse"] / lightgbm(train, test, target)[0]
    print(f"{name:18}{len(train):7} {ratios[0]:7.3f} {ratios[1]:9.3f} {ours['coverage']:8.1%}", flush=True)
    return ratios


def main(seed):
    import pandas as pd

    rng, ratios = np.random.default_rng(seed), []
    print(f"{'table':18}{'rows':>7} {'ridge':>7} {'LightGBM':>9} {'covered':>8}")
    for name, frame, target in real_tables():
        frame = frame.dropna(subset=target)
        frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude=["number", "datetime"]), "category"))
        ratios.append(compare(name, frame, target, rng.random(len(frame)) < 0.2))
    for name, columns, rows in generated_tables(rng):
        ratios.append(compare(name, pd.DataFrame(columns), "y", np.arange(len(columns["y"])) >= rows))
    print("{:25} {:7.3f} {:9.3f}".format("geometric mean", *np.exp(np.log(ratios).mean(axis=0))))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
