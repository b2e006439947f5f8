"""Finding a curve's least-squares fit."""

import json

import numpy as np
import pytest
from scipy import optimize

from benchmarks.curves import CURVES, nist_digits, reaches_the_best
from regresso.data import prepare
from tests.learners.curves.assays import TRUTH, assay, column, fitted, jacobian, logistic, warnings_of
from tests.shared import reference


@pytest.mark.parametrize("moved", [0, 0.03])
@pytest.mark.parametrize("which", [0, 1])
def test_ten_digits_on_nist(which, moved, monkeypatch):
    monkeypatch.setattr(
        "regresso.learners.curves.learn.profiled", lambda fit, _: (fit, ())
    )  # They take most of the time.
    folder, rng = reference("nist_nonlinear"), np.random.default_rng(which)
    for name, problem in json.loads((folder / "certified.json").read_text()).items():
        start = {
            key: value * (1 + moved * rng.uniform(-1, 1)) for key, value in problem["starts"][which].items()
        }
        of_estimates, of_errors = nist_digits(folder, name, start, folds="none")
        assert of_estimates >= 10, name
        assert of_errors >= 8 or name == "Lanczos1", name


@pytest.mark.parametrize("name", CURVES)
def test_named_curves_find_the_best_fit_in_any_units(name):
    rng = np.random.default_rng(17)
    assert all(reaches_the_best(name, rng) for _ in range(10))


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e12), (1e7, 1e-8), (1e-4, 1e100)])
@pytest.mark.parametrize(
    ("formula", "x_power"),
    [("y ~ a * x / (b + x)", 1), ("y ~ a * (1 - exp(-b * x))", -1)],
    ids=["half", "rate"],
)
def test_a_start_of_one_serves_in_any_units(formula, x_power, x_unit, y_unit):
    table, start = assay(), {"a": 1, "b": 1}
    plain = fitted(table, formula, start=start)
    scaled = fitted({"x": table["x"] * x_unit, "y": table["y"] * y_unit}, formula, start=start)
    for name in ("estimate", "stderr", "lower", "upper"):
        np.testing.assert_allclose(
            column(scaled, name), column(plain, name) * [y_unit, x_unit**x_power], rtol=1e-4
        )


def test_terms_that_could_swap_keep_the_order_and_signs_of_their_starts():
    x = np.linspace(0, 8, 40)
    table = {"x": x, "y": 3 * np.exp(-2 * x) + np.exp(-0.3 * x) + 0.5 * np.exp(-((x - 4) ** 2) / 0.5**2)}
    formula = "y ~ a * exp(-j * x) + b * exp(-k * x) + c * exp(-(x - 4)^2 / w^2)"
    for j, k, w in [(9, 8, -3), (0.01, 0.02, 3)]:
        found = column(fitted(table, formula, start={"a": 1, "j": j, "b": 1, "k": k, "c": 1, "w": w}))
        decays = [3, 2, 1, 0.3] if j > k else [1, 0.3, 3, 2]
        np.testing.assert_allclose(found, [*decays, 0.5, np.sign(w) / 2], rtol=1e-9)


def test_a_falling_logistic_has_its_top_above_its_bottom():
    table = assay()
    rising, falling = column(fitted(table)), column(fitted(table | {"y": -table["y"]}))
    np.testing.assert_allclose(falling, [-rising[1], -rising[0], rising[2], -rising[3]], rtol=1e-10)


@pytest.mark.parametrize(
    "bounds",
    [
        {"top": (None, 9.5)},
        {"hill": (2, 5), "bottom": (1.5, None)},
        {"ec50": (0, 1), "top": (0, 99)},
        {"ec50": (0, 9)},
    ],
    ids=str,
)
def test_bounds_agree_with_scipy(bounds):
    table, model = assay(), fitted(assay(), bounds=bounds)
    ends = np.array([bounds.get(name, (None, None)) for name in model.coefficients["term"]], dtype=float).T
    ends = np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)
    expected = optimize.least_squares(
        lambda theta: logistic(table["x"], *theta) - table["y"],
        np.clip(TRUTH, *ends),
        bounds=ends,
        xtol=1e-14,
        ftol=1e-14,
    )
    np.testing.assert_allclose(column(model), expected.x, rtol=1e-6)
    assert (ends[0] <= column(model, "lower")).all() and (column(model, "upper") <= ends[1]).all()
    assert any("A bound holds" in note for note in model.notes) == expected.active_mask.any()


@pytest.mark.parametrize(
    "options",
    [{"bounds": "hill=0:"}, {"bounds": "hill=0.1:9,ec50=0:"}, {"start": "ec50=1e30,hill=50"}],
    ids=str,
)
def test_a_falling_logistic_is_found_despite_a_positive_hill(options):
    table = assay() | {"y": -assay()["y"]}
    np.testing.assert_allclose(
        fitted(table, **options).predict(table), fitted(table).predict(table), rtol=1e-9
    )


def test_a_fixed_parameter_is_a_constant():
    fixed = fitted(assay(), bounds="bottom=1,hill=1.3")
    written = fitted(assay(), "y ~ 1 + (top - 1) / (1 + (ec50 / x)^1.3)", start="top=5, ec50=1")
    for name in ("estimate", "stderr", "lower", "upper"):
        np.testing.assert_allclose(column(fixed, name)[1:3], column(written, name), rtol=1e-6)
    assert fixed.coefficients["stderr"].null_count() == 2 and fixed.statistics["dof"] == 2


def test_a_bend_that_falls_on_a_row_has_converged():
    x = np.arange(11.0)
    y = np.maximum(x - 5, 0) - 0.5 * (x == 5)
    model = fitted({"x": x, "y": y}, "y ~ a + b * max(x - knot, 0)", start={"a": 0, "b": 1, "knot": 4.3})
    line = np.polyfit(np.maximum(x - 5, 0), y, 1)
    np.testing.assert_allclose(column(model), [line[1], line[0], 5], rtol=1e-6)
    assert model.record.evidence.converged


@pytest.mark.parametrize("streamed", [False, True])
def test_a_long_table_is_fitted_to_its_last_row(streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr(prepare, "LONG_ROWS", 10_000)
        monkeypatch.setattr(prepare, "SAMPLE_ROWS", 9000)
    table = assay(x=np.sort(10 ** np.random.default_rng(0).uniform(-2, 2, 60_000)))
    model = fitted(table, weights="w", folds=None)
    theta, roots = column(model), np.sqrt(table["w"])
    J, residuals = (
        jacobian(table["x"], theta) * roots[:, None],
        (table["y"] - logistic(table["x"], *theta)) * roots,
    )
    stderrs = np.sqrt(np.linalg.inv(J.T @ J).diagonal() * (residuals @ residuals) / (len(J) - 4))
    np.testing.assert_allclose(np.linalg.lstsq(J, residuals)[0] / theta, 0, atol=1e-9)
    np.testing.assert_allclose(column(model, "stderr"), stderrs, rtol=1e-6)
    np.testing.assert_allclose((column(model, "upper") - theta) / stderrs, 1.96, rtol=0.01)
    assert model.validation["rmse"] == pytest.approx(model.statistics["residual_sd"], rel=1e-3)


@pytest.mark.parametrize(
    ("height", "width", "seed"), [(5, 1e-4, 0), (0.03, 0.02, 4)], ids=["narrow", "faint"]
)
def test_a_peak_that_a_sample_misses_is_found(height, width, seed):
    x = np.linspace(0, 1, 20_000)
    y = (
        1
        + height * np.exp(-(((x - 0.5) / width) ** 2))
        + 0.05 * np.random.default_rng(seed).standard_normal(len(x))
    )
    start = {"c": 0, "a": 1, "m": 0.5 + width / 2, "w": 2 * width}
    model = fitted(
        {"x": x, "y": y}, "y ~ c + a * exp(-((x - m) / w)^2)", start=start, seed=seed, keep_extremes=True
    )
    np.testing.assert_allclose(column(model), [1, height, 0.5, width], rtol=0.25)
    assert not warnings_of(model)
