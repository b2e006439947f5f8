"""Intervals where most levels have a few rows, whose held-out errors are not independent."""

import numpy as np
import polars as pl
import pytest

import regresso


def shops(rng, n, effects, noise):
    shop, x = rng.integers(0, len(effects), n), rng.normal(size=n)
    y = x + effects[shop] + np.broadcast_to(noise, effects.shape)[shop] * rng.normal(size=n)
    return pl.DataFrame({"shop": [f"shop {at}" for at in shop], "x": x, "y": y})


def is_covered(model, table):
    lower, upper = model.predict_interval(table, 0.9)
    return (lower <= table["y"].to_numpy()) & (table["y"].to_numpy() <= upper)


@pytest.mark.parametrize("model", ["ridge", "lasso", "auto"])
@pytest.mark.parametrize("levels", [100, 250])
def test_intervals_cover_among_levels_of_a_few_rows(model, levels):
    coverage = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        effects = rng.normal(size=levels)
        fitted = regresso.fit(shops(rng, 300, effects, 0.3), target="y", model=model)
        coverage.append(is_covered(fitted, shops(rng, 4000, effects, 0.3)).mean())
    assert 0.87 < np.mean(coverage) < 0.94


def test_a_common_level_keeps_its_own_noise_among_rare_ones():
    rng = np.random.default_rng(0)
    effects, noise = rng.normal(size=60), np.append(2.0, np.full(59, 0.3))
    table = pl.concat([shops(rng, 300, effects, noise), shops(rng, 300, effects[:1], noise[:1])])
    fitted = regresso.fit(table, target="y", model="ridge")
    assert 0.85 < is_covered(fitted, shops(rng, 4000, effects[:1], noise[:1])).mean() < 0.95


def test_terms_that_are_tied_by_several_sets_of_levels_are_named_once():
    rng = np.random.default_rng(0)
    town = np.arange(60) % 6
    table = pl.DataFrame({"town": town, "county": town // 2, "y": rng.normal(size=60)})
    summary = str(regresso.fit(table, formula="y ~ factor(town) + factor(county)").summary())
    assert summary.count("depend on each other") == 1
