"""Curves whose loss has several minima, or none."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

import regresso
from regresso.errors import RegressoError
from regresso.learners.curves import search
from tests.learners.curves.assays import assay, column, fitted, warnings_of

AMOUNTS = np.array([0, 0.5, 1, 2, 4, 8, 16])
X, BROKEN, START = np.linspace(0, 10, 16), "y ~ a + b * x + c * max(x - k, 0)", "a=1,b=1,c=1,k=5"
KNOTS = np.linspace(0, 10, 1501)[1:-1]
BENT = [
    [0.63, 1.35, 2.36, 3.01, 4.04, 2.14, 2.62, 3.35, 2.97, 2.03, 1.71, 1.45, 0.22, -0.56, -0.26, 0.35],
    [0.51, 0.88, 0.87, 2.82, 4.29, 4.35, 5.26, 6.18, 5.89, 8.33, 7.23, 8, 8.85, 7.09, 6.87, 6.22],
    [0.37, 2.95, 2.57, 3.32, 2.6, 2.4, 2.2, 1.8, 1.06, 1.34, 0.95, 0.31, -0.32, -0.74, -1.13, -0.83],
]


def designs(knots=KNOTS):
    return np.stack(np.broadcast_arrays(1.0, X, np.maximum(X - knots[:, None], 0)), axis=2)


def least_squares(designs, y):
    Q = np.linalg.qr(designs)[0]
    return y @ y - np.square(y @ Q).sum(axis=1)


def bent(seed):
    rng = np.random.default_rng(seed)
    return 1 + X - 1.5 * np.maximum(X - rng.uniform(2, 8), 0) + 0.5 * rng.standard_normal(16)


@pytest.mark.parametrize("y", [*map(np.array, BENT), *map(bent, range(6))])
def test_a_broken_line_has_the_fit_and_intervals_of_a_grid_of_knots(y):
    model = fitted({"x": X, "y": y}, BROKEN, start=START)
    least = np.sum((y - model.predict({"x": X})) ** 2)
    assert least <= least_squares(designs(), y).min() * (1 + 1e-9) and np.abs(column(model)).max() < 10
    for at in range(3):
        for end in (column(model, side)[at] for side in ("lower", "upper")):
            if np.isfinite(end):
                moved = y - end * designs()[:, :, at]
                Q = np.linalg.qr(np.delete(designs(), at, axis=2))[0]
                held = (np.square(moved).sum(axis=1) - np.square(moved[:, None] @ Q).sum(axis=(1, 2))).min()
                assert np.sqrt((held / least - 1) * 12) == pytest.approx(stats.t.ppf(0.975, 12), rel=0.02)


@pytest.mark.parametrize(
    "bend", ["abs(x - k)", "ifelse(x > k, x - k, 0)", "max(x / k - 1, 0)", "min(x, exp(k - 4))"]
)
def test_a_knot_is_found_however_it_is_written(bend):
    model = fitted({"x": X, "y": BENT[0]}, f"y ~ a + b * x + c * {bend}", start=START)
    assert np.sum((BENT[0] - model.predict({"x": X})) ** 2) == pytest.approx(4.7301831)


def test_a_fit_moves_to_a_lower_valley_that_its_profile_finds(monkeypatch):
    monkeypatch.setattr(search, "DIPS", 0)
    assert column(fitted({"x": X, "y": BENT[0]}, BROKEN, start=START))[3] == pytest.approx(2.5626185)


@pytest.mark.parametrize("outlier", [8, 800])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ v * x / (k + x)", {"start": "v=10,k=4.5"}),
        ("y ~ v * x / (k + x)", {"start": "v=1,k=1"}),
        ("y ~ michaelis_menten(x)", {}),
        ("y ~ michaelis_menten(x)", {"bounds": "km=0:"}),
    ],
)
def test_an_outlier_does_not_choose_the_valley(formula, options, outlier):
    table = {"x": AMOUNTS, "y": [-0.35, outlier, 2.06, 2.89, 4.71, 6.75, 7.83]}
    model = fitted(table, formula, loss="absolute", **options)
    np.testing.assert_allclose(column(model), [10.04885, 4.53406], rtol=1e-5)
    assert not warnings_of(model)


@pytest.mark.parametrize("seed", range(4))
def test_a_broken_quantile_is_as_low_as_any_linear_programme(seed):
    y = bent(seed) + 5 * (np.arange(16) == 3 * seed + 2)
    residuals = y - fitted({"x": X, "y": y}, BROKEN, start=START, loss="quantile:0.8").predict({"x": X})
    # The minimum of such a programme passes through three rows, so every three are tried.
    every, rows = designs(KNOTS[24::25]), np.array(list(combinations(range(16), 3)))
    knots, threes = np.nonzero(np.abs(np.linalg.det(every[:, rows])) > 1e-9)
    coef = np.linalg.solve(every[knots[:, None], rows[threes]], y[rows[threes], None])
    misses = y - (every[knots] @ coef)[:, :, 0]
    least = (misses * (0.8 - (misses < 0))).sum(axis=1).min()
    assert residuals @ (0.8 - (residuals < 0)) <= least * (1 + 1e-6)


@pytest.mark.parametrize("loss", ["squared", "huber", "absolute"])
def test_a_plateau_that_recedes_is_named_and_costs_no_digits(loss):
    x = np.repeat([0, 0.03, 0.1, 0.3, 1, 3, 10, 30], 2)
    y = [174.27, 114.04, 92.35, 96.59, 111.31, 93.54, 100.26, 94.47]
    y += [105.5, 98.91, 79.8, 81.82, 71.52, 61.89, 43.47, 20.7]
    model = fitted({"x": x, "y": y}, loss=loss)
    (note,) = warnings_of(model)
    assert "never reach a plateau" in note.text and "fix `bottom`" in note.text
    bottom, top, ec50, hill = column(model)
    odds = (x / ec50) ** -hill
    np.testing.assert_allclose(model.predict({"x": x}), (top + bottom * odds) / (1 + odds), rtol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize(
    ("formula", "options", "bend", "message"),
    [
        ("y ~ michaelis_menten(x)", {}, 0.02, "never reach a plateau"),
        ("y ~ exp_decay(x)", {}, 0, "never reach a plateau"),
        ("y ~ v * x / (k + x)", {"start": "v=1,k=1", "bounds": "k=0:"}, 0.02, "`v`, `k` kept moving"),
    ],
)
def test_a_limit_is_not_taken_for_too_many_parameters(formula, options, bend, message, loss):
    x = np.arange(1.0, 9)
    model = fitted({"x": x, "y": x + bend * x**2}, formula, loss=loss, **options)
    assert message in warnings_of(model)[0].text and not model.record.evidence.converged
    assert not any("told apart" in note for note in model.notes)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_only_the_parameters_that_run_off_are_named(loss):
    x = np.arange(1.0, 9)
    model = fitted({"x": x, "y": x + np.array([1, -2, 0, 1, -1, 0, 1, 3]) / 100}, loss=loss)
    assert ": `top`, `ec50` run off" in warnings_of(model)[0].text


SATURATED = {"x": AMOUNTS, "y": [0, 10.3, 9.9, 10.1, 9.7, 10.2, 9.8]}


def test_a_named_saturation_has_no_pole():
    model = fitted(SATURATED, "y ~ michaelis_menten(x)")
    np.testing.assert_allclose(model.predict({"x": [0, 0.018, 5]}), [0, 10, 10])
    assert column(model)[1] == column(model, "lower")[1] == 0 < column(model, "upper")[1]
    assert column(fitted(SATURATED, "y ~ michaelis_menten(x)", bounds="km=-1:"))[1] < 0


@pytest.mark.parametrize(
    ("right", "place"),
    [
        ("a * x / (k + x)", 3),
        ("a / (x + k)^2", 3),
        ("a * (x + k)^-1", 3),
        ("a / (x + k + (side == 'b') / 100)", 3),
        ("a * tan(x / 16 + k / 2 + pi / 2 + 21 / 16)", 3),
        ("a * sin(x + k) / (x + k)", None),
        ("a / (1 + k^2 / x)", None),
        ("a / (1 + (x + k)^2)", None),
    ],
)
def test_a_pole_between_the_rows_is_named(right, place):
    model = fitted(SATURATED | {"side": [*"abababa"]}, f"y ~ {right}", start="a=1,k=-3", bounds="k=-3")
    said = [note for note in model.notes if "infinite" in note]
    assert len(said) == bool(place) and all(f"`x` is {place}," in note for note in said)


def test_a_zero_that_stops_a_power_law_is_named():
    with pytest.raises(RegressoError, match="`x` is 0 in 1 row"):
        fitted({"x": [0, 1, 2, 4, 8, 16], "y": [9, 5, 3.4, 2.6, 1.7, 1.2]}, "y ~ power_law(x)")


def test_the_advice_for_a_far_origin_works():
    table = {"t": 1712345678 + np.arange(9.0), "y": 1 + 2 * np.exp(-np.arange(9) / 2)}
    with pytest.raises(RegressoError, match=r"`exp_decay\(t - min\(t\)\)`"):
        fitted(table, "y ~ exp_decay(t)")
    np.testing.assert_allclose(column(fitted(table, "y ~ exp_decay(t - min(t))")), [1, 2, 0.5])


def test_a_fixed_parameter_is_shown_as_fixed():
    model = fitted(assay(), bounds={"bottom": 0})
    assert "fixed" in model.summary() and "undefined" not in model.summary()
    with pytest.raises(RegressoError, match="`bounds` fixed `bottom`"):
        model.test("bottom = 0")


@pytest.mark.parametrize(("count", "seed"), [(30, 1), (30_000, 0), (30_000, 1), (200_000, 0)])
def test_two_knots_converge_among_any_number_of_rows(count, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, count)
    y = 1 + x - 2 * np.maximum(x - 2, 0) + 2 * np.maximum(x - 7, 0) + 0.5 * rng.standard_normal(count)
    model = fitted(
        {"x": x, "y": y}, f"{BROKEN} + d * max(x - m, 0)", start="a=1,b=1,c=1,k=4,d=1,m=5", stderr="hc1"
    )
    assert not warnings_of(model)
    at_true_knots = np.column_stack([x**0, x, np.maximum(x - 2, 0), np.maximum(x - 7, 0)])
    assert np.sum((y - model.predict({"x": x})) ** 2) <= np.linalg.lstsq(at_true_knots, y)[1][0]


@pytest.mark.parametrize(
    ("formula", "start", "truth"),
    [
        ("a * sin(w * t)", {"a": 1, "w": 1}, {"w": 5}),
        ("a * sin(w * t)", {"a": 1, "w": 4000}, {"w": 5}),
        ("a * cos(w * t + phase)", {"a": 1, "w": 2, "phase": 0}, {"w": 5}),
        (
            "c + a * cos(2 * pi * (t - peak) / period)",
            {"a": 1, "c": 0, "peak": 0, "period": 10},
            {"period": 0.4 * np.pi},
        ),
    ],
)
def test_a_frequency_is_found_from_a_start_in_another_valley(formula, start, truth):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 20, 200)
    table = {"t": t, "y": np.sin(5 * t) + rng.normal(0, 0.1, 200)}
    found = regresso.fit(table, formula=f"y ~ {formula}", start=start, folds="none").coefficients
    estimates = dict(zip(found["term"], found["estimate"].abs()))
    assert {name: estimates[name] for name in truth} == pytest.approx(truth, rel=1e-3)
