import datetime as dt

import numpy as np
import pytest
from scipy import stats

import regresso
from benchmarks.curves import coverage
from regresso.errors import RegressoError
from tests.learners.curves.assays import assay, column, fitted

X = np.repeat([0.0, 2, 4, 6, 8], 2)


def line(slope, **options):
    y = 1 + slope * X + 0.2 * np.random.default_rng(0).standard_normal(10)
    return fitted({"x": X, "y": y, "s": np.full(10, 0.2)}, "y ~ x", **options)


def bounds(frame):
    return frame.select("lower", "upper").to_numpy()


@pytest.mark.parametrize(
    ("slope", "options", "own"),
    [(0.5, {}, 1), (-0.5, {}, 1), (0.5, {"replicates": 3}, 1 / 3), (0.5, {"kind": "mean"}, 0)],
)
def test_a_line_has_fiellers_interval(slope, options, own):
    model, readings = line(slope), 1 + slope * np.array([-30, 0.5, 4, 7, 500])
    (a, b), found = column(model), model.invert(readings, 0.9, **options)
    np.testing.assert_allclose(found["estimate"], (readings - a) / b, rtol=1e-12)
    k, spread = (stats.t.ppf(0.95, 8) * model.statistics["residual_sd"]) ** 2, np.sum((X - 4) ** 2)
    for gap, ends in zip(readings - a - 4 * b, bounds(found)):
        roots = np.roots([b * b - k / spread, -2 * b * gap, gap * gap - k * (own + 1 / 10)])
        np.testing.assert_allclose(ends, 4 + np.sort(roots), rtol=1e-10)
    assert found["flags"].to_list() == ["x below training range", "", "", "", "x above training range"]


def test_a_slope_that_may_be_zero_sets_no_limits():
    assert bounds(line(0.0).invert(1.0)).tolist() == [[-np.inf, np.inf]]


def test_a_reading_brings_its_own_error():
    model = line(0.5, sigma="s")
    found = model.invert([3, 3], sigma=[0.2, 0.1])
    np.testing.assert_allclose(
        bounds(found), [*bounds(model.invert(3)), *bounds(model.invert(3, replicates=4))]
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_a_curve_is_inverted_within_its_range_and_flagged_beyond(sign):
    model = fitted(assay() | {"y": sign * assay()["y"]})
    low, high = sign * model.predict({"x": [0, 1e30]})
    readings = sign * np.array([3, 8, low + 0.01, high + 0.1, high + 9, low - 9, np.nan])
    found = model.invert(readings)
    np.testing.assert_allclose(model.predict({"x": found["estimate"][:3]}), readings[:3], rtol=1e-12)
    for side, edge in zip(("lower", "upper"), (1, 0)[::sign]):
        np.testing.assert_allclose(
            model.predict_interval({"x": found[side][:2]}, 0.95)[edge], readings[:2], rtol=1e-10
        )
    assert found["lower"][2] == 0 and found["lower"][3] > 10 and found["upper"][3] == np.inf
    assert found["estimate"][3:].null_count() == 4 and np.isnan(bounds(found)[4:]).all()
    above, below = ("reading above the curve's range", "reading below the curve's range")[::sign]
    assert found["flags"].to_list() == ["", "", "", above, above, below, "missing reading"]


def test_transforms_on_both_sides():
    x = np.geomspace(1e-9, 1e-3, 12)
    table = {"x": x, "y": 1e4 * x**0.8 * np.exp(0.1 * np.random.default_rng(0).standard_normal(12))}
    found = fitted(table, "log(y) ~ log(x)").invert([0.01, 1e3])
    expected = fitted({name: np.log(own) for name, own in table.items()}, "y ~ x").invert(np.log([0.01, 1e3]))
    np.testing.assert_allclose(
        found.drop("flags").to_numpy(), np.exp(expected.drop("flags").to_numpy()), rtol=1e-9
    )


def test_a_parabola_is_followed_as_far_as_its_turn():
    model = fitted({"x": X, "y": 100 - (X - 10) ** 2 + 0.01 * (-1) ** np.arange(10)}, "y ~ x + I(x^2)")
    assert model.invert([75, 99, 101])["estimate"].to_list() == [pytest.approx(5), pytest.approx(9), None]


def test_a_date_is_given_as_one():
    days = [dt.date(2024, 1, day) for day in range(1, 11)]
    model = fitted({"x": days, "y": np.arange(10) + 0.01 * np.array([1, -1, 0, -1, 1] * 2)}, "y ~ x")
    assert model.invert(4.5)["estimate"][0].date() == dt.date(2024, 1, 5)


@pytest.mark.parametrize("name", ["line", "michaelis_menten"])
def test_intervals_cover(name):
    assert 0.92 < coverage(name, 80, np.random.default_rng(0))[0] < 0.98


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + w", {}, "one column of numbers, and this one uses `x`, `w`"),
        ("y ~ sin(x)", {}, "does not only rise or only fall"),
        ("y ~ x", {"sigma": 1}, "was fitted with `sigma`"),
        ("y ~ x", {"replicates": 0}, "1 or more"),
        ("y ~ x", {"kind": "mean", "replicates": 2}, "is exact"),
        ("y ~ x", {"level": 95}, "between 0 and 1"),
        ("y ~ x", {"y": ["high"]}, "a number or a list"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(RegressoError, match=message):
        fitted(assay(), formula).invert(**{"y": 3} | options)


STANDARDS = np.repeat([1.0, 2, 5, 10, 20, 50, 100], 2)


def proportional(rng):
    y = 3 * STANDARDS * (1 + 0.05 * rng.standard_normal(14))
    return {"x": STANDARDS, "y": y, "w": STANDARDS**-2, "by_y": y**-2, "sd": 0.15 * STANDARDS}


@pytest.mark.parametrize("options", [{"weights": "w"}, {"weights": "by_y"}, {"sigma": "sd"}], ids=str)
def test_a_reading_without_a_weight_takes_that_of_the_standards_near_it(options):
    rng, truth, hits = np.random.default_rng(0), np.repeat([1.5, 20, 80], 30), []
    for _ in range(60):
        readings = 3 * truth * (1 + 0.05 * rng.standard_normal(90))
        lower, upper = bounds(fitted(proportional(rng), "y ~ x", **options).invert(readings)).T
        hits.append(((lower <= truth) & (truth <= upper)).reshape(3, -1).mean(axis=1))
    np.testing.assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.04)


@pytest.mark.parametrize("by", [None, "plate"])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ power_law(x)"])
def test_each_end_is_where_the_interval_of_its_own_weight_reaches_the_reading(formula, by, tmp_path):
    table = proportional(np.random.default_rng(1)) | {"plate": ["a", "b"] * 7}
    fitted(table, formula, weights="w", by=by).save(tmp_path / "model.json")
    model = regresso.load(tmp_path / "model.json")
    model = model.group("b") if by else model
    (ends,) = bounds(model.invert(240))
    lower, upper = model.predict_interval({"x": ends, "w": ends**-2}, 0.95)
    np.testing.assert_allclose([upper[0], lower[1]], 240, rtol=1e-8)


def test_weights_that_follow_no_rule_must_be_given():
    table = proportional(np.random.default_rng(0)) | {"sd": np.tile([0.1, 10], 7)}
    model = fitted(table, "y ~ x", sigma="sd")
    with pytest.raises(RegressoError, match=r"no rule that gives that from `x`.* as `sigma=`"):
        model.invert(60)
    assert np.isfinite([bounds(model.invert(60, sigma=1)), bounds(model.invert(60, kind="mean"))]).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["observation", "mean"])
@pytest.mark.parametrize("left", ["sqrt(y)", "log(y + 1)"])
def test_a_transformed_curve_may_overflow_far_from_the_data(left, kind):
    model = fitted({"x": np.arange(8.0), "y": [127, 65, 31, 16.5, 7.9, 4.2, 2, 1]}, f"{left} ~ exp_decay(x)")
    assert model.invert(10, kind=kind)["estimate"][0] == pytest.approx(np.log2(12.8), abs=0.1)
