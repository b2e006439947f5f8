"""Is the automatic model's reported error true? Each generated table is set beside fresh rows from the same law.

The fresh rows have no wild cells and no copies, which are faults of the file and not of the law.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import polars as pl

import regresso

FRESH_ROWS = 20_000
SHAPES = {
    "line": lambda x: 3 * x,
    "curve": lambda x: 4 * np.square(x - 0.3),
    "step": lambda x: 2.0 * (x > 0.6),
    "cycle": lambda x: np.sin(15 * x),
}
QUIRKS = ("pair", "codes", "gaps", "copies", "wild cell", "weights")
# A reported error is true if it is within so many of its standard errors of the real one, or within this share.
STDERRS, SHARE = 3, 0.1


@dataclass(frozen=True)
class Outcome:
    seed: int
    rows: int
    traits: tuple
    reported: float
    stderr: float
    actual: float
    coverage: float
    has_interaction: bool

    @property
    def is_true(self):
        return abs(self.reported - self.actual) <= max(STDERRS * self.stderr, SHARE * self.actual)

    @property
    def factor(self):
        return max(self.reported / self.actual, self.actual / self.reported)


def audit(seed, most_rows):
    rng = np.random.default_rng(seed)
    n = int(np.exp(rng.uniform(np.log(20), np.log(most_rows))))
    is_noise = rng.random() < 0.2
    shapes = [] if is_noise else rng.choice(list(SHAPES), rng.integers(1, 4)).tolist()
    quirks = [quirk for quirk in QUIRKS if rng.random() < 0.25 and not (is_noise and quirk == "pair")]
    width, noise = len(shapes) + rng.integers(2, 5), np.exp(rng.uniform(-1.5, 0.7))
    by_shop = rng.normal(size=rng.integers(5, 80)) * (not is_noise)

    def draw(count):
        X, errors = rng.random((width, count)), noise * rng.normal(size=count)
        y = sum((SHAPES[shape](x) for shape, x in zip(shapes, X)), np.zeros(count))
        columns = {f"x{at}": x for at, x in enumerate(X)}
        if "pair" in quirks:
            y += 6 * (X[0] - 0.5) * (X[1] - 0.5)
        if "codes" in quirks:
            shop = rng.integers(len(by_shop), size=count)
            columns["shop"], y = 100 + shop, y + by_shop[shop]
        if "gaps" in quirks:
            columns["x0"] = np.where(rng.random(count) < 0.1, np.nan, X[0])
        if "weights" in quirks:
            columns["w"] = rng.choice([1, 3, 10], count)
            errors /= np.sqrt(columns["w"])
        return pl.DataFrame(columns | {"y": y + errors}).fill_nan(None)

    table = draw(n // 2 if "copies" in quirks else n)
    if "wild cell" in quirks:
        name = str(rng.choice(["x1", "y"]))
        table = table.with_columns(table[name].clone().scatter(int(rng.integers(len(table))), 999_999.0))
    table = pl.concat([table] * (1 + ("copies" in quirks)))
    model = regresso.fit(table, "y", weights="w" if "weights" in quirks else None)
    said, fresh = model.validation, model.evaluate(draw(FRESH_ROWS))
    has_interaction = "interaction" in model.terms["shape"].to_list()
    traits = (*(shapes or ["noise"]), *quirks)
    return Outcome(
        seed, n, traits, said["rmse"], said["rmse_stderr"], fresh["rmse"], fresh["coverage"], has_interaction
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit")
    parser.add_argument("--tables", type=int, default=300)
    parser.add_argument("--rows", type=int, default=400_000, help="the most rows in a table")
    parser.add_argument("--seed", type=int, default=0, help="that of the first table")
    options, found = parser.parse_args(), []
    for seed in range(options.seed, options.seed + options.tables):
        found.append(outcome := audit(seed, options.rows))
        if not outcome.is_true or outcome.factor >= 2:
            print(outcome, flush=True)
    larger, noise = [own for own in found if own.rows >= 100], [own for own in found if "noise" in own.traits]
    print(f"True: {sum(own.is_true for own in found)} of {len(found)}")
    print(f"Off by two times, from 100 rows: {sum(own.factor >= 2 for own in larger)} of {len(larger)}")
    print(f"Noise with an interaction: {sum(own.has_interaction for own in noise)} of {len(noise)}")
    print(
        "Coverage, 5%, 50% and 95% of tables:",
        np.quantile([own.coverage for own in found], [0.05, 0.5, 0.95]).round(3),
    )


if __name__ == "__main__":
    main()
