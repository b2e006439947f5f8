"""Tables that count as long once the limits are lowered, and comparing the models fitted to them."""

import numpy as np
import polars as pl

from regresso.data import prepare
from regresso.tables.sources import chunks, frames, paths

SMALL_LIMITS = [
    (paths, "SHORT_BYTES", 40_000),
    (chunks, "PART_BYTES", 40_000),
    (frames, "PART_CELLS", 8_000),
    (prepare, "LONG_ROWS", 3_000),
    (prepare, "SAMPLE_ROWS", 2_000),
]


def sales(n=6_000, shops=12):
    """Sorted by day, with gaps, a town that first appears in the last rows, and an extreme in only one."""
    rng = np.random.default_rng(0)
    day, size, shop = (
        np.sort(rng.uniform(0, 900, n)).round(3),
        rng.normal(size=n).round(4),
        rng.integers(shops, size=n),
    )
    town = rng.choice(["Ayr", "Bath", "Cork"], n)
    town[-3:], size[n // 2] = "Rhyl", 9.5
    effects = rng.normal(size=shops)[shop] + (town == "Bath") + 4 * (town == "Rhyl")
    y = (day / 300 + np.sin(2 * size) + effects + rng.normal(0, 0.5, n)).round(4)
    weights, rain = rng.integers(0, 4, n), rng.normal(size=n).round(3)
    y[::97], rain[n // 3 :: 11] = np.nan, np.nan
    columns = {
        "day": day,
        "size": size,
        "rain": rain,
        "town": town,
        "shop": [f"s{k}" for k in shop],
        "w": weights,
        "y": y,
    }
    return pl.DataFrame(columns).fill_nan(None)


def assert_same_model(found, expected, rows, tolerance=1e-9):
    assert found.terms["term"].to_list() == expected.terms["term"].to_list()
    assert found.notes == expected.notes
    assert [(c.levels, c.range, c.gaps) for c in found.record.columns] == [
        (c.levels, c.range, c.gaps) for c in expected.record.columns
    ]
    for figures in (
        lambda model: model.predict(rows),
        lambda model: np.array(model.predict_interval(rows)),
        lambda model: model.coefficients["estimate", "stderr"].to_numpy(),
        lambda model: np.array([model.validation["rmse"], *model.statistics.values()]),
    ):
        np.testing.assert_allclose(figures(found), figures(expected), rtol=tolerance, atol=tolerance)
