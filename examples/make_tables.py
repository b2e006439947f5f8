"""Writes the small made-up tables that the manual uses: `python examples/make_tables.py FOLDER`."""

import sys
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl


def homes(rng: np.random.Generator, rows: int = 500) -> pl.DataFrame:
    area, age = rng.lognormal(4.6, 0.35, rows).round(), rng.integers(0, 100, rows)
    town, garden = rng.integers(0, 3, rows), rng.integers(0, 2, rows)
    # New homes and period homes are both dearer than those in between.
    log_price = 8.6 + 0.85 * np.log(area) + 0.3 * ((age - 55) / 50) ** 2 + 0.08 * garden
    log_price += np.array([0, -0.15, 0.25])[town] + rng.normal(0, 0.08, rows)
    return pl.DataFrame(
        {
            "area": area.astype(int),
            "age": age,
            "town": np.array(["Ely", "Hay", "Rye"])[town],
            "garden": np.array(["no", "yes"])[garden],
            "price": np.exp(log_price).round(-2).astype(int),
        }
    )


def policies(rng: np.random.Generator, rows: int = 4000) -> pl.DataFrame:
    age, bonus, region = rng.integers(18, 85, rows), rng.integers(0, 10, rows), rng.integers(0, 3, rows)
    years = np.minimum(rng.uniform(0.05, 1.6, rows), 1).round(2)
    rate = 0.4 * (1 + 2 * np.exp((18 - age) / 8)) * 0.9**bonus * np.array([1.4, 1.0, 0.7])[region]
    return pl.DataFrame(
        {
            "age": age,
            "bonus": bonus,
            "region": np.array(["city", "town", "country"])[region],
            "years": years,
            "claims": rng.poisson(rate * years),
        }
    )


def sales(rng: np.random.Generator) -> pl.DataFrame:
    month, shop = np.divmod(np.arange(180), 3)
    season = 0.1 * np.sin(2 * np.pi * month / 12) + 0.25 * (month % 12 == 11)
    level = np.log([900, 400, 1500]) + np.cumsum(rng.normal(0.004, 0.01, (60, 3)), axis=0)
    return pl.DataFrame(
        {
            "month": [date(2020 + step // 12, 1 + step % 12, 1) for step in month],
            "shop": np.array(["Ely", "Hay", "Rye"])[shop],
            "sales": np.exp(level.ravel() + season + rng.normal(0, 0.03, 180)).round().astype(int),
        }
    )


def wages(rng: np.random.Generator, workers: int = 400) -> pl.DataFrame:
    """Union members earn 0.10 more on the log scale. Ability, which is not recorded, raises both."""
    worker, year = np.divmod(np.arange(6 * workers), 6)
    ability, near = rng.normal(size=workers)[worker], rng.integers(0, 2, workers)[worker]
    educ = np.round(12 + ability + 1.5 * near + rng.normal(size=workers)[worker]).astype(int)
    exper = year + rng.integers(0, 20, workers)[worker]
    union = (ability + rng.normal(size=len(worker)) > 0.5) * 1
    log_wage = 1 + 0.08 * educ + 0.04 * exper - 0.001 * exper**2 + 0.1 * union + 0.2 * ability
    return pl.DataFrame(
        {
            "worker": worker,
            "year": 2015 + year,
            "region": rng.choice(["north", "south", "west"], workers)[worker],
            "near": near,
            "educ": educ,
            "exper": exper,
            "union": union,
            "wage": np.exp(log_wage + rng.normal(0, 0.2, len(worker))).round(2),
        }
    )


def assay(rng: np.random.Generator) -> pl.DataFrame:
    dose = np.repeat([0, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100], 3)
    viability = 100 - 92 * dose**1.3 / (2.5**1.3 + dose**1.3) + rng.normal(0, 3, len(dose))
    return pl.DataFrame({"dose": dose, "viability": viability.round(1)})


if __name__ == "__main__":
    for make in (homes, policies, sales, wages, assay):
        make(np.random.default_rng(1)).write_csv(Path(sys.argv[1]) / f"{make.__name__}.csv")
