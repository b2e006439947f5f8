"""Frames give the fit of their values, whatever their types and layout."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from regresso import AdditiveRegressor, DataError, HuberRegressor, Ridge, RidgeCV


def columns(n):
    rng = np.random.default_rng(0)
    return {
        "a": rng.normal(size=n),
        "b": rng.normal(size=n).astype("f4"),
        "c": rng.integers(10**9, 10**9 + 50, n),
        "d": rng.random(n) < 0.3,
    }


FRAMES = {
    "pandas": pd.DataFrame,
    "one block": lambda data: pd.DataFrame(np.column_stack(list(data.values())), columns=list(data)),
    "nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "polars": pl.DataFrame,
    "chunks": lambda data: pl.concat([pl.DataFrame(data)[:7], pl.DataFrame(data)[7:]], rechunk=False),
}


@pytest.mark.parametrize("n", [50, 20_000])
@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_equals_its_array(kind, n):
    data = columns(n)
    frame, X = FRAMES[kind](data), np.column_stack(list(data.values()))
    y, weights = X[:, 0] + X[:, 3] + np.sin(np.arange(n)), np.arange(n) % 3
    for make in (Ridge, RidgeCV, HuberRegressor):
        model = make().fit(frame, FRAMES[kind]({"y": y})["y"], weights)
        assert model.feature_names_in_.tolist() == list(data)
        assert_allclose(model.predict(frame), make().fit(X, y, weights).predict(X), atol=1e-6)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("bacd")])
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("n", [50, 20_000])
def test_a_missing_value_is_named(n):
    flags = [None if row == 30 else row % 2 == 0 for row in range(n)]
    for frame in (
        pd.DataFrame(columns(n)).assign(d=pd.array(flags)),
        pl.DataFrame(columns(n) | {"d": flags}),
    ):
        with pytest.raises(DataError, match=r"NaN.*row 30, column 3"):
            Ridge().fit(frame, np.ones(n))


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_a_long_frame_is_not_copied(kind):
    frame = FRAMES[kind](
        {f"{name}{i}": column for name, column in columns(400_000).items() for i in range(5)}
    )
    y = np.ones(400_000)
    tracemalloc.start()
    Ridge().fit(frame, y).predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * 8 * 20 * 400_000


@pytest.mark.parametrize("n", [200, 20_000])
@pytest.mark.parametrize("library", [np.array, pd.DataFrame, pl.DataFrame])
def test_integers_that_floats_cannot_tell_apart_are_refused_or_kept(library, n):
    steps = np.arange(n) % 200
    X = np.c_[1_700_000_000_000_000_000 + steps, steps % 7]
    with pytest.raises(DataError, match="Subtract 1700000000000000000"):
        Ridge().fit(library(X), steps)
    assert Ridge().fit(library(X + np.c_[steps * 10**9, 0 * steps]), steps).coef_[0] == pytest.approx(1e-9)
    if n == 200:
        assert AdditiveRegressor().fit(library(X), steps).score(library(X), steps) > 0.9999
