"""The additive model on many rows, and the command line."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import regresso
from benchmarks.harness import OURS, Race, correlated, in_r

CURVES = [np.sin, np.cos, np.tanh, np.abs, np.square, np.arctan, lambda x: np.exp(-(x**2)), lambda x: x / 2]


def additive(n, draw, through_fit, rng):
    X, new = (
        getattr(rng, draw)(*((-3, 3) if draw == "uniform" else (0, 1.3)), (rows, 8)) for rows in (n, 20_000)
    )
    mean, truth = (sum(curve(x) for curve, x in zip(CURVES, rows.T)) for rows in (X, new))
    y, fresh = mean + rng.standard_normal(n), truth + rng.standard_normal(len(new))
    names = [f"x{column}" for column in range(8)]
    smooths = " + ".join(f"s(X{column + 1}, k = 20, bs = 'cr')" for column in range(8))

    def ours():
        if through_fit:
            return regresso.fit({**dict(zip(names, X.T)), "y": y}, "y", interactions=0)
        return regresso.AdditiveRegressor(interactions=0).fit(X, y)

    def bam():
        call = f"bam(y ~ {smooths}, data = d, discrete = TRUE, nthreads = parallel::detectCores())"
        return in_r("mgcv", call, "predict(fit, data.frame(new))", "d <- data.frame(X, y)", X=X, y=y, new=new)

    return Race(
        f"Additive, {n:,} x 8 {draw}, {'regresso.fit' if through_fit else 'estimator'}",
        {OURS: ours, "mgcv bam": bam},
        lambda found: np.mean(
            (fresh - (found if isinstance(found, np.ndarray) else found.predict(new))) ** 2
        ),
        {} if through_fit else {"mgcv bam": 10},
        slack=1e-3,
        memory=None if through_fit else (X.nbytes, 1.0),
    )


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True).returncode


def start_up(arguments, target, rng):
    peer = "import sklearn.linear_model"
    return Race(
        f"python {' '.join(arguments)}",
        {OURS: python(*arguments)},
        float,
        {peer: target},
        {peer: python("-c", peer)},
    )


def csv(rng):
    import polars as pl

    X, y = correlated(rng, 1_250_000, 19)
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "table.csv")
    pl.DataFrame(X).with_columns(y=y).write_csv(path)
    command, read = (
        python("-m", "regresso", "fit", path, "--target", "y", "--model", "linear"),
        "polars.read_csv",
    )
    floors = {read: lambda: (folder, pl.read_csv(path))}  # The folder lives as long as this does.
    title = f"regresso fit --model linear on a {path.stat().st_size / 1e6:.0f} MB CSV, start-up included"
    return Race(title, {OURS: command}, float, {read: 1 / 4}, floors)


RACES = {
    "additive-uniform": partial(additive, 1_000_000, "uniform", False),
    "additive-normal": partial(additive, 1_000_000, "normal", False),
    "additive-table": partial(additive, 1_000_000, "uniform", True),
    "command-csv": csv,
    "command-help": partial(start_up, ["-m", "regresso", "--help"], 4),
    "command-import": partial(start_up, ["-c", "import regresso"], 10),
}
