"""Random effects, against the dense algebra of generalised least squares and against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats

import regresso
from regresso import RegressoError


def study(seed=0, groups=18, size=8):
    rng, n = np.random.default_rng(seed), groups * size
    subject, item = np.arange(groups).repeat(size), rng.integers(0, 7, n)
    table = pd.DataFrame(
        {"subject": subject, "item": item, "day": np.tile(np.arange(size, dtype=float), groups)}
    )
    table["treated"], table["w"] = subject % 2, rng.uniform(0.5, 2, n)
    slopes = 2 + rng.normal(0, 1, groups)[subject]
    table["y"] = (
        rng.normal(0, 4, groups)[subject]
        + slopes * table.day
        + rng.normal(0, 2, 7)[item]
        + rng.normal(0, 2, n)
    )
    return table


def fit(table, formula, **options):
    return regresso.fit(table, formula=formula, folds="none", **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("random", ["1", "1 + day"])
def test_statsmodels_finds_the_same(random):
    table = study().sample(frac=0.8, random_state=0)
    theirs = smf.mixedlm("y ~ day + treated", table, groups="subject", re_formula=random)
    model, wanted = (
        fit(table, f"y ~ day + treated + ({random} | subject)"),
        theirs.fit(method="bfgs", gtol=1e-9),
    )
    np.testing.assert_allclose(model.coefficients["estimate"], wanted.fe_params, 1e-4)
    np.testing.assert_allclose(
        model.variance_components["variance"], [*np.diag(wanted.cov_re), wanted.scale], 1e-4
    )
    np.testing.assert_allclose(model.predict(table), wanted.fittedvalues, atol=1e-3)
    np.testing.assert_allclose(
        model.random_effects["estimate"],
        np.transpose(list(wanted.random_effects.values())).ravel(),
        atol=1e-3,
    )
    assert model.statistics["reml_criterion"] == pytest.approx(-2 * wanted.llf)
    assert model.statistics["log_likelihood"] == pytest.approx(
        theirs.fit(reml=False, method="bfgs", gtol=1e-9).llf
    )


@pytest.mark.parametrize(
    "random, parts",
    [
        ("(1 | subject) + (1 | item)", ["subject", "item"]),
        ("(day || subject) + (1 | item)", ["subject", "subject day", "item"]),
        ("(1 | item/subject)", ["item", "item subject"]),
    ],
)
def test_crossed_and_nested_effects_maximise_the_restricted_likelihood(random, parts):
    table = study()
    X, y = np.c_[np.ones(len(table)), table.day], table.y.to_numpy()

    def kernel(name):
        x = table[name].to_numpy()
        return np.outer(x, x) if name == "day" else x[:, None] == x

    kernels = np.array(
        [*(np.prod([kernel(name) for name in part.split()], axis=0) for part in parts), np.diag(1 / table.w)]
    )

    def solved(deviations):
        V = np.tensordot(np.square(deviations), kernels, 1)
        inverse = np.linalg.inv(V)
        covariance = np.linalg.inv(X.T @ inverse @ X)
        coef = covariance @ X.T @ inverse @ y
        left = y - X @ coef
        deviance = np.linalg.slogdet(V)[1] - np.linalg.slogdet(covariance)[1] + left @ inverse @ left
        return (
            deviance + (len(y) - 2) * np.log(2 * np.pi),
            coef,
            covariance,
            y - kernels[-1] @ inverse @ left * deviations[-1] ** 2,
        )

    model = fit(table, f"y ~ day + {random}", weights="w")
    deviations = model.variance_components["sd"].to_numpy() * np.append(
        np.ones(len(parts)), table.w.mean() ** 0.5
    )
    deviance, coef, covariance, fitted = solved(deviations)
    assert np.abs(optimize.approx_fprime(deviations, lambda own: solved(own)[0], 1e-6)).max() < 1e-3
    assert model.statistics["reml_criterion"] == pytest.approx(deviance)
    np.testing.assert_allclose(model.coefficients["estimate"], coef)
    np.testing.assert_allclose(model.covariance.drop("term"), covariance, 1e-6)
    np.testing.assert_allclose(model.predict(table), fitted, atol=1e-7)


def test_a_balanced_design_has_the_exact_t_test():
    table = study()
    means = table.groupby("subject").mean()
    wanted = stats.ttest_ind(means.y[means.treated == 1], means.y[means.treated == 0])
    model = fit(table, "y ~ treated + day + (1 | subject)")
    found = [
        model.coefficients["p_value"][1],
        model.anova()["p_value"][0],
        model.test("treated = 0")["p_value"],
    ]
    assert found == pytest.approx([wanted.pvalue] * 3, 1e-4)
    assert regresso.anova(fit(table, "y ~ day + (1 | subject)"), model)["p_value"] == pytest.approx(
        wanted.pvalue, 1e-4
    )


def test_a_variance_is_tested_on_the_edge_of_its_range():
    table = study()
    small, large = fit(table, "y ~ day + (1 | subject)"), fit(table, "y ~ day + (1 | subject) + (1 | item)")
    gain = small.statistics["reml_criterion"] - large.statistics["reml_criterion"]
    assert regresso.anova(small, large)["p_value"] == pytest.approx(stats.chi2.sf(gain, 1) / 2)


def test_the_fit_does_not_depend_on_units():
    table = study()
    first = fit(table, "y ~ day + (day | subject)")
    second = fit(table.assign(day=table.day * 1e-3 + 2000, y=table.y * 1e9), "y ~ day + (day | subject)")
    assert second.coefficients["stderr"][1] == pytest.approx(first.coefficients["stderr"][1] * 1e12, 1e-5)


def test_the_band_of_a_known_level_is_that_of_the_mixed_model_equations():
    table = study()
    model = fit(table, "y ~ day + (1 | subject)")
    between, noise = model.variance_components["variance"]
    design = np.c_[np.ones(len(table)), table.day, np.eye(18)[table.subject]]
    inverse = np.linalg.inv(design.T @ design / noise + np.diag([0, 0, *[1 / between] * 18]))
    lower, upper = model.predict_interval(table, kind="mean")
    ratios = (upper - lower) / np.sqrt(np.einsum("ij,jk,ik->i", design, inverse, design))
    np.testing.assert_allclose(ratios, 2 * stats.t.ppf(0.95, min(model.record.coefficients.dofs)))


def test_no_variance_is_found_where_there_is_none():
    table = study()
    table["y"] -= table.groupby("item").y.transform("mean")
    model = fit(table, "y ~ 1 + (1 | item)")
    assert model.variance_components["sd"][0] == 0 and "singular" in model.notes[0]


def test_an_unseen_group_gets_the_common_line_and_a_wider_interval():
    model = regresso.fit(study(), formula="y ~ day + (day | subject)")
    new = {"day": [3.0, 3.0], "subject": [0, 99]}
    assert model.predict(new)[1] == pytest.approx(model.coefficients["estimate"].dot([1.0, 3.0]))
    lower, upper = model.predict_interval(new)
    assert upper[1] - lower[1] > 1.5 * (upper[0] - lower[0])


@pytest.mark.parametrize(
    "formula, options, words",
    [
        ("w ~ day + (1 | subject)", {"family": "gamma"}, "least squares"),
        ("y ~ C(item) + (1 | item)", {}, "has fixed effects"),
        ("y ~ day + (1 | w)", {}, "several rows"),
        ("y ~ day + (1 | subject) + (day | subject)", {}, "repeat"),
        ("y ~ day + (1 | subject)", {"stderr": "hc1"}, "Cluster"),
    ],
)
def test_what_cannot_apply_is_an_error(formula, options, words):
    with pytest.raises(RegressoError, match=words):
        fit(study(), formula, **options)
