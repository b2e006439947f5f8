"""Nonlinear curves. Run as a module, it measures digits, self-starting and coverage; `RACES` has the timings."""

import argparse
import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy import optimize

import regresso
from benchmarks.harness import OURS, Race

CURVES = {
    "logistic4": lambda x, bottom, top, ec50, hill: bottom + (top - bottom) / (1 + (ec50 / x) ** hill),
    "michaelis_menten": lambda x, vmax, km: vmax * x / (km + x),
    "exp_decay": lambda x, plateau, amplitude, rate: plateau + amplitude * np.exp(-rate * x),
    "power_law": lambda x, scale, exponent: scale * x**exponent,
}


def logistic(n, rng, **options):
    """`curve_fit` is given a start near the truth."""
    curve, x = CURVES["logistic4"], 10 ** rng.uniform(-2, 2, n)
    y = curve(x, 1, 10, 2, 1.3) + 0.3 * rng.standard_normal(n)
    table = pl.DataFrame({"x": x, "y": y})

    def ours():
        return regresso.fit(table, formula="y ~ logistic4(x)", **options).coefficients["estimate"].to_numpy()

    return Race(
        f"Four-parameter logistic, {n:,} rows" + ", not validated" * bool(options),
        {OURS: ours, "curve_fit": lambda: optimize.curve_fit(curve, x, y, [0, 8, 1, 1])[0]},
        lambda found: np.mean((y - curve(x, *found)) ** 2),
        {"curve_fit": 2} if n >= 1_000_000 else {},
    )


RACES = {"curve-long": partial(logistic, 1_000_000), "curve-short": partial(logistic, 24)}


def generated(name, rng):
    """`x`, `y` and the true parameters, in units near 1. Designs are even, geometric, replicated or random."""
    sign, count = rng.choice([1, -1]), rng.choice([8, 12, 24, 60, 200])
    low, high = 10 ** rng.uniform(-3, -1), 10 ** rng.uniform(1, 3)
    if name == "logistic4":
        bottom = rng.uniform(-1, 1)
        truth = [
            bottom,
            bottom + 10 ** rng.uniform(-1, 1),
            10 ** rng.uniform(-1, 1),
            sign * 10 ** rng.uniform(-0.4, 0.7),
        ]
    elif name == "michaelis_menten":
        truth, high = [sign, 10 ** rng.uniform(-1.5, 1)], high**0.5
    elif name == "exp_decay":
        truth = [rng.uniform(-3, 3), sign, 10 ** rng.uniform(-0.5, 1.3) * rng.choice([1, 1, 1, -0.3])]
        low, high = 0.01, 1
    else:
        truth, low, high = [sign, rng.uniform(-3, 4)], low**0.5, high**0.5
    x = [
        np.linspace(low, high, count),
        np.geomspace(low, high, count),
        np.repeat(np.geomspace(low, high, max(count // 3, 6)), 3),
        np.exp(rng.uniform(np.log(low), np.log(high), count)),
    ][rng.integers(4)]
    x[0] *= rng.random() > 0.3 or (name == "power_law" and truth[1] < 0)
    with np.errstate(divide="ignore"):
        mean = CURVES[name](x, *truth)
    return x, mean + 10 ** rng.uniform(-3, -0.8) * np.ptp(mean) * rng.standard_normal(len(x)), np.array(truth)


def reaches_the_best(name, rng):
    """In units from 1e-6 to 1e6, is the fit as low as SciPy's in plain ones, from the truth or two starts near it?"""
    x, y, truth = generated(name, rng)
    starts, best = truth * (1 + 0.4 * np.array([[0], [1], [1]]) * rng.uniform(-1, 1, (3, len(truth)))), np.inf
    for start in starts:
        with np.errstate(all="ignore"):
            found = optimize.least_squares(
                lambda theta: CURVES[name](x, *theta) - y,
                start,
                method="lm",
                x_scale="jac",
                xtol=1e-13,
                ftol=1e-13,
            )
        best = np.fmin(best, 2 * found.cost)
    x_unit, y_unit = 10 ** rng.uniform(-6, 6, 2)
    table = {"x": x * x_unit, "y": y * y_unit}
    model = regresso.fit(table, formula=f"y ~ {name}(x)", folds="none")
    return np.sum((y - model.predict(table) / y_unit) ** 2) <= best * (1 + 1e-6)


# For each calibration: its formula, its standards, its truth, the noise, and the range of the unknowns.
CALIBRATIONS = {
    "line": ("y ~ x", np.repeat([0.0, 2, 4, 6, 8], 2), lambda x: 1 + 0.5 * x, 0.2, (0, 8)),
    "logistic4": (
        "y ~ logistic4(x)", np.repeat(np.geomspace(0.03, 100, 8), 2),
        lambda x: CURVES["logistic4"](x, 1, 10, 2, -1.3), 0.3, (0.1, 30),
    ),
    "michaelis_menten": (
        "y ~ michaelis_menten(x)", np.geomspace(0.2, 20, 10), lambda x: 5 * x / (2 + x), 0.2, (0.2, 20),
    ),
}  # fmt: skip
TRUTHS = {"line": [1, 0.5], "logistic4": [1, 10, 2, -1.3], "michaelis_menten": [5, 2]}


def coverage(name, runs, rng, unknowns=20):
    """The shares of 95% intervals that hold the truth: of `invert`, and of each parameter."""
    formula, x, curve, noise, ends = CALIBRATIONS[name]
    hits = []
    for _ in range(runs):
        standards = {"x": x, "y": curve(x) + noise * rng.standard_normal(len(x))}
        model, truth = regresso.fit(standards, formula=formula, folds="none"), rng.uniform(*ends, unknowns)
        tables = model.invert(curve(truth) + noise * rng.standard_normal(unknowns)), model.coefficients
        inverse, own = (
            (table["lower"].to_numpy() <= true) & (true <= table["upper"].to_numpy())
            for table, true in zip(tables, (truth, np.array(TRUTHS[name])))
        )
        hits.append([inverse.mean(), *own])
    return np.mean(hits, axis=0)


def nist_digits(folder, name, start, **options):
    """Of the worst parameter, and of the worst standard error."""
    certified = json.loads(Path(folder, "certified.json").read_text())[name]
    found = regresso.fit(
        Path(folder, f"{name}.csv"), formula=certified["formula"], start=start, **options
    ).coefficients
    errors = [
        found[column].to_numpy() / [float(certified[column][term]) for term in found["term"]] - 1
        for column in ("estimate", "stderr")
    ]
    return -np.log10(np.maximum(np.abs(errors).max(axis=1), 1e-16))


def _print_digits(folder, runs, rng):
    problems = json.loads(Path(folder, "certified.json").read_text())
    starts = [(name, start) for name, problem in problems.items() for start in problem["starts"]]
    digits = np.array([nist_digits(folder, name, start) for name, start in starts])
    has_noise = [name != "Lanczos1" for name, _ in starts]
    print(
        f"NIST's {len(starts)} starts: {digits[:, 0].min():.1f} digits, {digits[has_noise, 1].min():.1f} of the errors"
    )
    moved = [
        (name, {key: value * rng.uniform(0.95, 1.05) for key, value in start.items()})
        for name, start in starts * runs
    ]
    missed = [name for name, start in moved if not nist_digits(folder, name, start, folds="none")[0] >= 10]
    print(f"Moved by up to 5%: {len(moved) - len(missed)} of {len(moved)} have 10 digits; missed {missed}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.curves")
    parser.add_argument("what", choices=["digits", "starts", "coverage"])
    parser.add_argument("runs", type=int)
    parser.add_argument("--nist", help="a folder with a CSV file for each problem, and certified.json")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    draws = np.random.default_rng(asked.seed)
    warnings.simplefilter("error", RuntimeWarning)
    if asked.what == "digits":
        _print_digits(asked.nist, asked.runs, draws)
    for own in CURVES if asked.what == "starts" else ():
        print(own, sum(reaches_the_best(own, draws) for _ in range(asked.runs)), "of", asked.runs, flush=True)
    for own in CALIBRATIONS if asked.what == "coverage" else ():
        print(own, "invert, and each parameter:", coverage(own, asked.runs, draws).round(3), flush=True)
