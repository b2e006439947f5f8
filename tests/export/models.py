"""Models that between them hold every kind of term, each with awkward rows to score."""

import datetime as dt
from functools import cache

import numpy as np
import polars as pl

import regresso

HOSTILE = [
    "O'Hara",
    'say "hi"',
    "=1+1",
    "<b>x</b>",
    "a*",
    "back\\slash",
    "); DROP TABLE data; --",
    "Köln",
    "{0}",
]
FORMULAS = {
    "lines": "y ~ a + b + gappy + town + a:town + C(size) + flag + code",
    "logarithm": "log(y) ~ poly(a, 7) + poly(b, gappy, degree=2) + town:flag",
    "root": "sqrt(y) ~ fourier(a, period=3.5, order=2) + rbf(a, b, k=30) + I(a / b) + I(a^2) + I(b^a)",
    "functions": "log10(y) ~ log(b) + log1p(b) + log2(a + 9) + sqrt(b) + exp(a) + abs(a) + tanh(a) + tan(a / 9)"
    " + I(-a * sin(b) - cos(b)^3) + I(b^-0.5)",
    "smooths": "log1p(y) ~ s(gappy) + te(a, b, k=5) + s(a):town",
    "calendar": "y ~ when + C(weekday(when)) + s(hour(when)) + day_of_month(when) + s(day_of_year(when))",
}
NAMES = [
    *FORMULAS,
    "auto",
    "skewed",
    "forecast",
    "lasso",
    "ridge",
    "robust",
    "hostile",
    "many_levels",
    "constant",
]


def table(n, seed):
    rng = np.random.default_rng(seed)
    a, b, gappy = rng.normal(size=n), rng.uniform(0.5, 3, n), rng.normal(size=n)
    town, size, seconds = rng.integers(4, size=n), rng.integers(3, size=n), rng.integers(9 * 10**7, size=n)
    days = seconds / 86400
    y = 20 + 3 * np.sin(2 * a) * b + town * a + np.abs(gappy) * 2 + size + days / 200 + rng.normal(size=n) / 3
    y += np.sin(2 * np.pi * days) + 2 * np.cos(2 * np.pi * days / 365.25) + (days % 7 < 2)
    return pl.DataFrame(
        {
            "y": np.abs(y) + 1,
            "a": a,
            "b": b,
            "gappy": pl.Series(np.where(rng.random(n) < 0.1, np.nan, gappy), nan_to_null=True),
            "town": [["Köln", "New York", "None", "Straße", None][k] for k in np.where(b > 2.9, 4, town)],
            "size": size * 0.1,
            "flag": rng.random(n) < 0.5,
            "code": [f"00{k}" for k in rng.integers(7, 10, size=n)],
            "when": [dt.datetime(2021, 1, 1) + dt.timedelta(seconds=int(s)) for s in seconds],
        }
    )


def awkward():
    """Ordinary rows, then rows with one cell missing, unseen, respelled, out of range or out of a domain."""
    usual = table(60, 1).drop("y")
    changes = {
        "a": [None, 0.0, -9.0, 6.0, -40.0],
        "b": [None, 0.0, -1.0, 1.0, 12.0],
        "gappy": [None, 7.0],
        "town": [None, "Paris", " new  york ", "KÖLN", "STRASSE", "none", "N/A", "", "*"],
        "size": [None, 0.15, 9.0],
        "flag": [None],
        "code": ["7", "010", None],
        "when": [
            None,
            dt.datetime(2024, 2, 29),
            dt.datetime(1969, 12, 31, 23),
            dt.datetime(2100, 3, 1, 0, 0, 1, 500000),
        ],
    }
    rows = usual.to_dicts()
    for at, (name, value) in enumerate((key, new) for key in changes for new in changes[key]):
        rows[at][name] = value
    return pl.DataFrame(rows, schema=usual.schema)


@cache
def case(name):
    train, new, rng = table(1500, 0), awkward(), np.random.default_rng(2)
    if name in FORMULAS:
        return regresso.fit(train, formula=FORMULAS[name], folds=2), new
    if name == "skewed":
        train = train.select((pl.col("y") / 5).exp(), "a", "b", "town")
    elif name == "forecast":
        train = train.select("y", "when", "size")
        new = pl.concat([new.select("when", "size"), train.sort("when").drop("y").tail(1)])
    elif name == "hostile":
        labels = rng.choice(HOSTILE, 1500)
        columns = {'=a"b': labels, "it's\n--": train["a"], "_rgs1": train["b"], "select": train["size"]}
        train = pl.DataFrame({"y": train["y"] + np.char.str_len(labels)} | columns)
        new = train.drop("y").head(60)
    elif name == "many_levels":
        shops = rng.integers(1500, size=6000)
        train = pl.DataFrame(
            {"y": np.sin(shops) + rng.normal(size=6000) / 9, "shop": [f"Shop {k}" for k in shops]}
        )
        new = pl.DataFrame({"shop": ["shop 1500", "S", *(f"SHOP {k}" for k in range(0, 1500, 37))]})
    elif name == "constant":
        train = train.select(pl.lit(3.5).alias("y"), "a")
    options = {
        "forecast": {"time": "when"},
        "lasso": {"model": "lasso"},
        "ridge": {"model": "ridge"},
        "robust": {"model": "linear", "loss": "huber"},
        "hostile": {"model": "linear"},
    }
    return regresso.fit(train, "y", folds=2, **options.get(name, {})), new
