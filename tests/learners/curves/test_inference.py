"""What is reported of a curve."""

import numpy as np
import pytest
from scipy import optimize, stats

import regresso
from tests.learners.curves.assays import TRUTH, assay, column, fitted, jacobian, logistic, warnings_of


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"sigma": "sigma"}], ids=str)
def test_errors_bands_and_profiles_are_the_textbook_ones(options):
    table, is_known = assay(), "sigma" in options
    x, y, sigma = table["x"], table["y"], table["sigma"] if options else np.ones(27)
    model = fitted(table, **options)
    theta, covariance = optimize.curve_fit(
        logistic, x, y, TRUTH, sigma, absolute_sigma=is_known, xtol=1e-14, ftol=1e-14
    )
    np.testing.assert_allclose(column(model), theta, rtol=1e-6)
    np.testing.assert_allclose(model.covariance.drop("term").to_numpy(), covariance, rtol=1e-4)

    least, law = np.sum(((y - logistic(x, *theta)) / sigma) ** 2), stats.norm if is_known else stats.t(23)
    noise, J = 1.0 if is_known else least / 23, jacobian(x, theta)
    of_mean = np.einsum("ij,jk,ik->i", J, covariance, J)
    for kind, variance in [("mean", of_mean), ("observation", of_mean + noise * sigma**2)]:
        upper = model.predict_interval(table, 0.9, kind)[1]
        np.testing.assert_allclose(upper - model.predict(table), law.ppf(0.95) * np.sqrt(variance), rtol=1e-4)
    assert model.test("hill = 1")["stderr"] == pytest.approx(covariance[3, 3] ** 0.5, rel=1e-4)

    def tau(at, value):
        def residuals(others):
            return (y - logistic(x, *np.insert(others, at, value))) / sigma

        return (
            (2 * optimize.least_squares(residuals, np.delete(theta, at), method="lm").cost - least) / noise
        ) ** 0.5

    for level, accuracy in [(0.95, 2e-4), (0.7, 3e-3), (0.995, 3e-3)]:
        found = [tau(*end) for side in ("lower", "upper") for end in enumerate(column(model, side, level))]
        np.testing.assert_allclose(found, law.ppf((1 + level) / 2), rtol=accuracy)


def test_profile_intervals_follow_a_change_of_parameter():
    plain, logged = (
        fitted(assay()),
        fitted(assay(), "y ~ b + (t - b) / (1 + 10^(h * (e - log10(x))))", start="b=0,t=1,e=0,h=1"),
    )
    for side in ("lower", "upper"):
        assert 10 ** column(logged, side)[2] == pytest.approx(column(plain, side)[2], rel=1e-4)


@pytest.mark.parametrize("options", [{"stderr": "hc3"}, {"stderr": "hac:2"}, {"group": "run"}], ids=str)
def test_sandwiches_are_those_of_the_jacobian(options):
    table = assay()
    model = fitted(table, **options)
    columns = dict(zip("abcd", jacobian(table["x"], column(model)).T)) | {
        "y": table["y"] - model.predict(table)
    }
    expected = fitted(table | columns, "y ~ 0 + a + b + c + d", **options)
    np.testing.assert_allclose(column(model, "stderr"), column(expected, "stderr"), rtol=1e-8)


@pytest.mark.parametrize(("formula", "start"), [("y ~ z", None), ("y ~ a + b * z", "a=0,b=0")])
def test_known_errors_set_the_scale_and_give_chi_squared(formula, start):
    rng = np.random.default_rng(0)
    z, sigma = np.linspace(0, 1, 30), rng.uniform(1e-9, 3e-9, 30)
    table = {"z": z, "y": z + sigma * rng.standard_normal(30), "sigma": sigma, "small": sigma / 3}
    model = fitted(table, formula, start=start, sigma="sigma")
    covariance = np.polyfit(z, table["y"], 1, w=1 / sigma, cov="unscaled")[1]
    np.testing.assert_allclose(column(model, "stderr"), np.sqrt(covariance.diagonal())[::-1], rtol=1e-9)
    errors, figures = table["y"] - model.predict(table), model.statistics
    squares = np.sum((errors / sigma) ** 2)
    assert [
        figures[name]
        for name in ("chi_squared", "reduced_chi_squared", "chi_squared_p_value", "log_likelihood")
    ] == pytest.approx(
        [squares, squares / 28, stats.chi2.sf(squares, 28), stats.norm.logpdf(errors, scale=sigma).sum()],
        rel=1e-5,
    )
    assert not warnings_of(model)
    assert [note.kind for note in warnings_of(fitted(table, formula, start=start, sigma="small"))] == [
        "known errors"
    ]


def test_parameters_that_cannot_be_told_apart_are_named():
    model = fitted(assay(), "y ~ a * b * x / (half + x)", start="a=1,b=2,half=1")
    plain = fitted(assay(), "y ~ michaelis_menten(x)")
    (note,) = warnings_of(model)
    assert note.text.startswith("`a`, `b` cannot be told apart")
    assert model.coefficients["stderr"].to_list() == [None, None, pytest.approx(column(plain, "stderr")[1])]
    np.testing.assert_allclose(model.predict_interval(assay()), plain.predict_interval(assay()), rtol=1e-7)


def test_a_parameter_that_runs_off_is_named():
    x = np.arange(1.0, 11)
    model = fitted({"x": x, "y": (x > 5) + 0.01 * np.array([1, 1, 1, 1, -1, 1, -1, -1, -1, -1])})
    (note,) = warnings_of(model)
    assert "`hill`" in note.text and "`top`" not in note.text and np.isnan(column(model, "stderr")[3])


def test_data_that_never_saturate_set_no_upper_limit():
    x = np.arange(1.0, 9)
    model = fitted({"x": x, "y": x - 0.01 * x**2 + 0.2 * (-1) ** x}, "y ~ michaelis_menten(x)")
    assert (column(model, "upper") == np.inf).all() and (column(model, "lower") > 0).all()
    assert "no upper limit on `vmax`, `km`" in warnings_of(model)[0].text
    assert model.describe()["coefficients"][0]["upper"] is None


def test_a_flat_target_determines_no_midpoint(tmp_path):
    model = fitted(assay() | {"y": np.ones(27)}, folds=None)
    assert "does not change with `ec50`, `hill`" in warnings_of(model)[0].text
    model.save(tmp_path / "flat.json")
    np.testing.assert_allclose(regresso.load(tmp_path / "flat.json").predict(assay()), 1)


def test_validation_is_that_of_refits_which_never_saw_the_row():
    table = assay(x=np.geomspace(0.03, 100, 10))
    x, y = table["x"], table["y"]
    refits = [optimize.curve_fit(logistic, np.delete(x, at), np.delete(y, at), TRUTH)[0] for at in range(10)]
    errors = [y[at] - logistic(x[at], *theta) for at, theta in enumerate(refits)]
    assert fitted(table, folds="loo").validation["rmse"] == pytest.approx(
        np.sqrt(np.mean(np.square(errors))), rel=1e-3
    )
    # With as many parameters as rows, a fold that kept the whole fit would seem to be exact.
    assert fitted({"x": x[1:9:2], "y": y[1:9:2]}, folds=None).validation["rmse"] > 0.1


def test_a_logged_target_is_predicted_as_a_mean():
    table = assay(x=np.geomspace(0.1, 100, 30))
    curve, line = fitted(table, "log(y) ~ a + b * log(x)", start="a=0,b=0"), fitted(table, "log(y) ~ log(x)")
    np.testing.assert_allclose(curve.predict(table), line.predict(table), rtol=1e-10)
    for kind in ("observation", "mean"):
        np.testing.assert_allclose(
            curve.predict_interval(table, kind=kind), line.predict_interval(table, kind=kind), rtol=1e-9
        )


def test_rows_where_the_curve_is_undefined_are_flagged():
    model, new = fitted(assay()), {"x": np.array([-1, np.nan, 0, 500])}
    assert np.isnan(model.predict(new)).tolist() == [True, True, False, False]
    assert model.flags(new) == [
        "x below training range; curve undefined",
        "missing x",
        "",
        "x above training range",
    ]


def test_leverage_is_that_of_the_jacobian():
    table, model = assay(), fitted(assay(), weights="w")
    Q = np.linalg.qr(jacobian(table["x"], column(model)) * np.sqrt(table["w"])[:, None])[0]
    np.testing.assert_allclose(model.diagnostics(table)["leverage"], np.square(Q).sum(axis=1), rtol=1e-9)


def test_nested_curves_get_the_f_test_of_extra_squares():
    table = assay()
    small, large = fitted(table, bounds={"hill": 1}), fitted(table)
    before, after = (np.sum((table["y"] - model.predict(table)) ** 2) for model in (small, large))
    statistic, found = (before - after) / (after / 23), regresso.anova(small, large)
    assert (found["statistic"], found["p_value"]) == pytest.approx((statistic, stats.f.sf(statistic, 1, 23)))
    with pytest.raises(regresso.RegressoError, match="fits worse"):
        regresso.anova(small, fitted(table, "y ~ poly(x, 3)"))
    with pytest.raises(regresso.RegressoError, match="no terms to test"):
        large.anova()
