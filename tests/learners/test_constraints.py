"""Shapes hold on dense grids, and constrained fits are the best that keep them."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import lsq_linear, minimize

import regresso
from regresso.data import prepare
from regresso.errors import RegressoError
from regresso.estimators.additive import AdditiveRegressor

GRID = np.linspace(-15, 25, 401)


def wavy(seed, n=700):
    """The target mostly rises with `x`, but falls in places, and for some values of the other columns."""
    rng = np.random.default_rng(seed)
    x, z, g = rng.uniform(0, 10, n), rng.normal(size=n), rng.integers(4, size=n)
    law = 0.15 * x + 0.4 * np.sin(x) + 0.12 * x * z + rng.normal(0, 0.12, 4)[g] * x - 0.2 * z
    table = pl.DataFrame(
        {
            "x": np.where(rng.random(n) < 0.05 * (seed % 2), np.nan, x),
            "z": np.where(rng.random(n) < 0.05 * (seed % 2), np.nan, z),
            "g": np.array(list("abcd"))[g],
            "y": np.exp(law / 2 + rng.normal(0, 0.1, n)) if seed % 3 else law + rng.normal(0, 0.2, n),
            "n": rng.poisson(np.exp(law / 2)),
        }
    )
    return table.fill_nan(None)


def curves(model, z_values=(-9.0, -1.3, 0.2, 2.0, 30.0, None)):
    others = pl.DataFrame({"z": list(z_values)}).join(
        pl.DataFrame({"g": [*"abcd", "new", None]}), how="cross"
    )
    return model.predict(
        others.join(pl.DataFrame({"x": GRID}), how="cross", maintain_order="left_right")
    ).reshape(-1, len(GRID))


def assert_rises(values):
    assert np.diff(values).min() >= -1e-9 * np.abs(values).mean()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [
        {"target": "y", "drop": "n"},
        {"target": "n", "drop": "y", "family": "poisson"},
        {"target": "y", "drop": "n", "loss": "quantile:0.8"},
        {"formula": "y ~ s(x):g + te(x, z)"},
        {"formula": "n ~ x * g + s(x) + z", "family": "poisson"},
        {"formula": "y ~ x * g + z", "loss": "huber"},
        {"target": "y", "drop": "n", "model": "forest"},
    ],
    ids=lambda options: " ".join(map(str, options.values())),
)
def test_the_prediction_never_falls(seed, options):
    table = wavy(seed)
    model = regresso.fit(table, increasing=["x"], folds="none", **options)
    assert_rises(found := curves(model))
    assert np.ptp(found, axis=1).max() > 0.5 and "ran out" not in " ".join(model.notes)


def test_two_directions_hold_in_a_stream_and_in_the_blend(monkeypatch):
    table, options = wavy(1, 2000).drop("n"), {"increasing": "x", "decreasing": "z", "folds": 2}
    models = [regresso.fit(table[:500], "y", model="blend", **options)]
    monkeypatch.setattr(prepare, "LONG_ROWS", 1000)
    monkeypatch.setattr(prepare, "SAMPLE_ROWS", 800)
    for model in [*models, regresso.fit(table, "y", **options)]:
        found = curves(model, np.linspace(-4, 4, 21).tolist()).reshape(21, 6, -1)
        assert_rises(found)
        assert_rises(-found.T)


def test_a_true_direction_costs_nothing():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 10, (2, 3000))
    table = {"x": x, "z": z, "y": np.maximum(x - 4, 0) * z / 5 + rng.normal(size=3000) - 20}
    free, held = (
        regresso.fit(table, "y", **options).validation["rmse"] for options in ({}, {"increasing": "x"})
    )
    assert held < 1.01 * free


def test_slopes_of_bounded_sign_equal_scipy():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) @ np.array([[1, 0.7, 0], [0, 1, 0.5], [0, 0, 1]])
    table, design = dict(zip("abc", X.T)), np.column_stack([np.ones(200), X])
    table |= {"y": X @ [1, -0.5, 0.3] + rng.normal(size=200), "n": rng.poisson(np.exp(X @ [0.4, -0.3, 0.2]))}
    model = regresso.fit(table, formula="y ~ a + b + c", increasing=["a", "b"])
    peer = lsq_linear(design, table["y"], ([-np.inf, 0, 0, -np.inf], np.inf), method="bvls")
    np.testing.assert_allclose(model.coefficients["estimate"], peer.x, atol=1e-10)
    without = regresso.fit(table, formula="y ~ a + c").coefficients["stderr"]
    np.testing.assert_allclose(model.coefficients["stderr"][[0, 1, 3]], without)
    assert "Held `b` at zero" in " ".join(model.notes)
    model = regresso.fit(table, formula="n ~ a + b + c", family="poisson", increasing=["a", "b"])
    peer = minimize(
        lambda b: np.exp(design @ b).sum() - table["n"] @ design @ b, np.zeros(4), method="SLSQP", tol=1e-14,
        jac=lambda b: (np.exp(design @ b) - table["n"]) @ design,
        bounds=[(None, None), (0, None), (0, None), (None, None)],
    )  # fmt: skip
    np.testing.assert_allclose(model.coefficients["estimate"], peer.x, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "order", "sign"),
    [("increasing", 1, 1), ("decreasing", 1, -1), ("convex", 2, 1), ("concave", 2, -1)],
)
def test_a_smooth_keeps_its_shape_everywhere(shape, order, sign):
    rng = np.random.default_rng(order)
    x = rng.uniform(0, 10, 400)
    law = sign * (np.tanh(3 * (x - 5)) if order == 1 else np.abs(x - 5))
    model = regresso.fit({"x": x, "y": law + rng.normal(0, 0.3, 400)}, formula=f'y ~ s(x, shape="{shape}")')
    assert (sign * np.diff(model.predict({"x": GRID}), order)).min() > -1e-9
    assert np.abs(model.predict({"x": x}) - law).mean() < 0.07


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "y", "increasing": "g"}, "holds text"),
        ({"target": "y", "increasing": "X"}, "no column"),
        ({"target": "y", "increasing": "x", "decreasing": "x"}, "both"),
        ({"target": "y", "increasing": "x", "drop": "x"}, "must be a predictor"),
        ({"target": "y", "increasing": "x", "model": "knn"}, "go with"),
        ({"formula": "y ~ x * z", "increasing": "x"}, "`x:z` cannot be held"),
        ({"formula": "y ~ x + offset(-x)", "increasing": "x"}, "part of an offset"),
        ({"formula": "y ~ poly(x, 3)", "increasing": "x"}, "cannot be held"),
        ({"formula": "y ~ s(x, shape='rising')"}, "no shape"),
    ],
)
def test_what_cannot_be_held_is_refused(options, message):
    with pytest.raises(RegressoError, match=message):
        regresso.fit(wavy(0), **options)


def test_the_estimator_takes_signs_by_name_or_position():
    table = wavy(0)
    X, new = table.select("x", "z"), pl.DataFrame({"x": GRID, "z": -2.0})
    for signs in ({"x": 1}, [1, 0]):
        assert_rises(AdditiveRegressor(monotonic_cst=signs).fit(X, table["y"]).predict(new))


def test_several_directions_among_several_pairs_keep_the_fit():
    rng = np.random.default_rng(0)
    a, b, c, d = rng.random((4, 4000))
    y = 3 * a**2 * (1 - b) + 2 * a * d + 4 * c * d**2 + 2 * c * (1 - b) ** 2 + rng.normal(0, 0.05, 4000) - 5
    table = {"a": a, "b": b, "c": c, "d": d, "y": y}
    model = regresso.fit(table, "y", folds="none", increasing=["a", "c"], decreasing="b")
    assert model.evaluate(table)["rmse"] < 1.05 * 0.05


@pytest.mark.parametrize("seed", range(4))
def test_a_handful_of_sparse_counts_is_held_to_the_wrong_direction(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 1, 18)
    model = regresso.fit(
        {"x": x, "y": rng.poisson(0.5 * x)}, "y", family="poisson", decreasing="x", folds="none"
    )
    assert_rises(-model.predict({"x": GRID}))
    assert "ran out" not in " ".join(model.notes)
