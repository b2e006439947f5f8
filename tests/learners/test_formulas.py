import json
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from sklearn.preprocessing import PolynomialFeatures

import regresso
from regresso import DataError, FormulaError, RegressoError
from tests.linear.exact import exact_fit
from tests.shared import NIST, correct_digits, nist, reference


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.uniform(1, 4, 150), "b": rng.normal(size=150), "g": rng.choice(list("pqr"), 150)}
    )
    frame["h"], frame["zip"], frame["w"] = (
        rng.choice(list("uv"), 150),
        rng.integers(0, 40, 150),
        rng.uniform(0.5, 2, 150),
    )
    return frame.assign(y=9 + frame.a * frame.b + (frame.g == "q") + rng.normal(size=150) * frame.a / 4)


@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("by_hand", [False, True])
def test_nist_to_13_digits(name, by_hand):
    certified = nist(name)[2]
    degree = certified["degree"]
    terms = (
        "."
        if not degree
        else " + ".join(f"x^{k}" for k in range(1, degree + 1))
        if by_hand
        else f"poly(x, {degree})"
    )
    model = regresso.fit(
        reference(f"nist/{name}.csv"), formula=f"y ~ {terms}" + " - 1" * (not certified["intercept"])
    )
    assert correct_digits(model.coefficients["estimate"], certified["coef"]) >= 13
    if not (by_hand and name == "Filip"):
        assert correct_digits(model.coefficients["stderr"], certified["stderr"]) >= 10
        assert correct_digits([model.statistics["residual_sd"]], [certified["residual_sd"]]) >= 9
        assert correct_digits([model.statistics["r2"]], [certified["r_squared"]]) >= 10


@pytest.mark.parametrize(
    "ours, theirs",
    [
        ("y ~ 1", None),
        ("y ~ a*b", None),
        ("y ~ g*a", None),
        ("y ~ g*h + b", None),
        ("y ~ g + g:a", None),
        ("y ~ g:h", "y ~ h + g:h"),
        ("y ~ g + h + a - 1", None),
        ("y ~ C(zip) + a", None),
        ("y ~ (a + b):h", None),
        ("y ~ . - zip - w", "y ~ a + b + g + h"),
        ("y ~ a + a^2 + a**3 + I(a/b + 1)", "y ~ a + I(a**2) + I(a**3) + I(a/b + 1)"),
        ("y ~ poly(a, b, degree=2)", "y ~ a*b + I(a**2) + I(b**2)"),
        ("y ~ poly(a, 2) + 0", "y ~ a + I(a**2) - 1"),
        ("y ~ poly(a, 2):b", "y ~ a:b + I(a**2):b"),
        (
            "y ~ log(a) + exp(-b) + sqrt(a) + sin(2*b) + cos(b)",
            "y ~ np.log(a) + np.exp(-b) + np.sqrt(a) + np.sin(2*b) + np.cos(b)",
        ),
        ("y ~ fourier(a, period=2, order=1)", "y ~ np.sin(np.pi*a) + np.cos(np.pi*a)"),
    ],
)
def test_equals_statsmodels(table, ours, theirs):
    model, peer = regresso.fit(table, formula=ours), smf.ols(theirs or ours, table).fit()
    found, order = model.coefficients.sort("estimate"), np.argsort(peer.params.to_numpy())
    expected = np.column_stack([peer.params, peer.bse, peer.pvalues, peer.conf_int()])[order]
    assert_allclose(found.drop("term").to_numpy(), expected, rtol=1e-7, atol=1e-12)
    prediction = peer.get_prediction(table).summary_frame(alpha=0.1)
    assert_allclose(model.predict(table), prediction["mean"])
    assert_allclose(model.predict_interval(table), prediction[["obs_ci_lower", "obs_ci_upper"]].T)


def test_terms_come_in_formula_order(table):
    terms = regresso.fit(table, formula="y ~ b:g + poly(a, 2) + b").coefficients["term"].to_list()
    assert terms == ["intercept", "b:g[q]", "b:g[r]", "a", "a^2", "b"]


@pytest.mark.parametrize("weights", [None, "w"])
def test_robust_errors_and_diagnostics(table, weights):
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    peer = smf.wls("y ~ g + a + b", table, weights=table.w if weights else 1.0)
    padded = pd.concat([table, table[:5].assign(w=0.0, y=1e9)]) if weights else table

    def fitted(**options):
        return regresso.fit(padded, formula="y ~ g + a + b", weights=weights, **options)

    assert_allclose(fitted().coefficients["stderr"], peer.fit().bse)
    assert_allclose(fitted(stderr="hc3").coefficients["stderr"], peer.fit(cov_type="HC3").bse)
    clustered = peer.fit(cov_type="cluster", cov_kwds={"groups": table.zip}, use_t=True)
    assert_allclose(
        fitted(group="zip").coefficients.select("stderr", "p_value"), np.c_[clustered.bse, clustered.pvalues]
    )
    assert_allclose(
        [fitted().statistics[k] for k in ("r2", "adjusted_r2")],
        [peer.fit().rsquared, peer.fit().rsquared_adj],
    )
    import statsmodels.api as sm

    influence, found = sm.OLS(peer.wendog, peer.wexog).fit().get_influence(), fitted().diagnostics(padded)
    assert_allclose(found["leverage"][:150], influence.hat_matrix_diag)
    assert_allclose(found["cooks_distance"][:150], influence.cooks_distance[0])
    assert found["leverage"].null_count() == (5 if weights else 0)
    if not weights:
        assert_allclose(
            fitted().variance_inflation["vif"], [variance_inflation_factor(peer.exog, k) for k in range(1, 5)]
        )
        assert_allclose(fitted().validation["rmse"], np.sqrt(np.mean(influence.resid_press**2)))


def test_what_is_undefined_says_so(table):
    model = regresso.fit(table.assign(c=2 * table.a, k=3.0), formula="y ~ a + c + b + k")
    assert model.coefficients["stderr"].is_null().to_list() == [False, True, True, False, True]
    assert any("`a`, `c` depend" in note for note in model.notes)
    exact = regresso.fit(table[:2], formula="y ~ a")
    assert exact.coefficients["stderr"].null_count() == 2 and "undefined" in exact.summary()
    assert np.isnan(exact.predict_interval(table)).all()


def test_log_target_predicts_the_mean():
    rng = np.random.default_rng(1)
    x = rng.random(20_000)
    data = {"x": x, "y": np.exp(1 + x + rng.normal(size=len(x)))}
    for formula, unit in [("log(y) ~ x", 1), ("log10(y) ~ x", np.log(10)), ("log(y) ~ s(x)", 1)]:
        model = regresso.fit(data, formula=formula)
        assert_allclose(model.predict(data), np.exp(1.5 + x), rtol=0.06)
        assert_allclose(model.coefficients["estimate"][1] * unit, 1, atol=0.06)
        assert 0.89 < model.evaluate(data)["coverage"] < 0.91


@pytest.mark.parametrize(
    "formula, truth",
    [
        ("y ~ s(a) + b", lambda d: np.sin(6 * d["a"]) + 2 * d["b"]),
        ("y ~ te(a, b)", lambda d: np.sin(3 * d["a"] * d["b"]) + d["a"]),
        ("y ~ rbf(a, b)", lambda d: np.sin(4 * d["a"]) * np.cos(3 * d["b"])),
        ("y ~ s(a):g", lambda d: np.where(d["g"] == "p", np.sin(6 * d["a"]), 2 + d["a"])),
        ("y ~ s(a):b", lambda d: np.cos(4 * d["a"]) * d["b"]),
        ("y ~ s(g) + poly(a)", lambda d: (d["g"] == "p") + 8 * (d["a"] - 0.5) ** 3),
    ],
)
def test_smooth_terms_recover_the_truth(formula, truth):
    rng = np.random.default_rng(2)
    data = {"a": rng.random(3000), "b": rng.random(3000), "g": rng.choice(["p", "q"], 3000)}
    model = regresso.fit(data | {"y": truth(data) + 0.2 * rng.normal(size=3000)}, formula=formula)
    assert np.sqrt(np.mean((model.predict(data) - truth(data)) ** 2)) < 0.03
    model.plot()


def test_bands_cover_the_true_curve():
    covered = []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        x = rng.random(300)
        curve = regresso.fit(
            {"x": x, "y": np.sin(6 * x) + rng.normal(size=300) / 2}, formula="y ~ s(x)", folds=2
        ).effect("s(x)")
        truth = np.sin(6 * curve["value"].to_numpy()) - np.sin(6 * x).mean()
        covered.append(np.mean((curve["lower"].to_numpy() <= truth) & (truth <= curve["upper"].to_numpy())))
    assert 0.9 < np.mean(covered) < 0.995


def test_degree_and_penalty_by_cross_validation():
    rng = np.random.default_rng(3)
    x = rng.uniform(1990, 2020, 400)
    data = {"x": x, "y": ((x - 2005) / 10) ** 3 + 0.1 * rng.normal(size=400)}
    curve = regresso.validation_curve(data, formula="y ~ poly(x)", one_se=True)
    assert curve.chosen == 3 and (np.diff(curve.table["train_rmse"]) < 1e-9).all()
    by_rows = regresso.validation_curve(
        {k: v[:40] for k, v in data.items()}, formula="y ~ poly(x)", folds="loo"
    ).table
    plain = regresso.fit({k: v[:40] for k, v in data.items()}, formula="y ~ poly(x, 4)")
    assert_allclose(by_rows["validation_rmse"][3], plain.validation["rmse"])
    both = regresso.fit(data, formula="y ~ poly(x)", model="ridge")
    assert set(both.validation_curves) == {"degree of poly(x)", "penalty"} and both.validation["rmse"] < 0.12
    assert len(both.plot("validation").axes) == 4


def test_ridge_and_lasso_act_on_standardised_columns(table):
    from sklearn.linear_model import Lasso

    X = np.c_[table.a / table.a.std(ddof=0), table.b / table.b.std(ddof=0), pd.get_dummies(table.g)]
    ridge, lasso = (
        regresso.fit(table[["a", "b", "g", "y"]], "y", model=m, penalty=p)
        for m, p in [("ridge", 9), ("lasso", 0.2)]
    )
    assert_allclose(ridge.predict(table), exact_fit(X, table.y, alpha=9, new=X))
    assert_allclose(lasso.predict(table), Lasso(0.2, tol=1e-12).fit(X, table.y).predict(X))
    for name in ("ridge", "lasso"):
        best, simple = (
            regresso.validation_curve(table, "y", model=name, one_se=flag) for flag in (False, True)
        )
        assert simple.chosen > best.chosen


def test_textbook_figures():
    published = json.loads(reference("published.json").read_text())
    prostate = pl.read_csv(reference("tables/prostate.csv"))
    names = published["esl_table_3_2"]["terms"][1:]
    prostate = prostate.with_columns((pl.col(names) - pl.col(names).mean()) / pl.col(names).std())
    train, test = prostate.filter(train="T"), prostate.filter(train="F")
    model, expected = (
        regresso.fit(train, "lpsa", drop=["train"], model="linear"),
        published["esl_table_3_2"]["recomputed"],
    )
    assert_allclose(
        model.coefficients.select("estimate", "stderr"),
        np.c_[expected["coef"], expected["stderr"]],
        rtol=1e-8,
    )
    columns = published["esl_table_3_3"]
    assert_allclose(model.evaluate(test)["rmse"] ** 2, columns["ls"]["recomputed"]["test_mse"])
    subset = regresso.fit(train, formula="lpsa ~ lcavol + lweight")
    assert_allclose(subset.evaluate(test)["rmse"] ** 2, columns["best_subset"]["recomputed"]["test_mse"])
    ridge = regresso.Ridge(24).fit(train[names], train["lpsa"])
    assert_allclose([ridge.intercept_, *ridge.coef_], columns["ridge"]["recomputed"]["coef"], rtol=1e-7)
    sine = pl.read_csv(reference("tables/prml_curvefitting.csv"))
    for degree in (0, 1, 3, 9):
        found = regresso.fit(sine, formula=f"t ~ poly(x, {degree})" if degree else "t ~ 1").coefficients[
            "estimate"
        ]
        assert_allclose(found, published["prml_table_1_1"][f"M{degree}"]["recomputed"], rtol=1e-8)
    for log_alpha in (-18, 0):
        ridge = regresso.Ridge(np.exp(log_alpha), fit_intercept=False).fit(
            np.vander(sine["x"], increasing=True), sine["t"]
        )
        assert_allclose(
            ridge.coef_, published["prml_table_1_2"][f"ln_lambda_{log_alpha}"]["recomputed"], rtol=1e-6
        )


@pytest.mark.parametrize(
    "formula, at, words",
    [
        ("y ~ a + bb", "bb", "Did you mean `b`"),
        ("y ~ (a)^2", "^", "ambiguous"),
        ("y ~ a*a", "a", "square"),
        ("y ~ lg(a)", "lg", "Did you mean `log`"),
        ("y ~ poly(a, 2.5)", "2.5", "whole number"),
        ("y ~ fourier(a)", "fourier", "period"),
        ("y ~ a b", "b", "backticks"),
        ("y ~ a / 2", "2", "inside I"),
        ("y ~ a + y", "y", "is the target"),
        ("y ~ `a", "`", "not closed"),
        ("y ~ __import__('os')", "__import__", "no function"),
        ("y = a", "=", "expected `~`"),
    ],
)
def test_errors_point_at_the_place(table, formula, at, words):
    with pytest.raises(FormulaError, match=words) as caught:
        regresso.fit(table, formula=formula)
    shown, pointer = str(caught.value).split("\n")[-2:]
    assert shown[pointer.index("^") :].startswith(at)


def test_odd_names_and_undefined_functions(table):
    odd = table.rename(columns={"a": "area (m²)", "y": "1st price"})
    assert (
        regresso.fit(odd, formula="`1st price` ~ log(`area (m²)`)").coefficients["term"][1]
        == "log(area (m²))"
    )
    with pytest.raises(DataError, match=r"`log\(b\)` is undefined.*row"):
        regresso.fit(table, formula="y ~ log(b)")
    with pytest.raises(FormulaError, match="holds text"):
        regresso.fit(table, formula="y ~ poly(g, 2)")
    assert "log(a) undefined" in regresso.fit(table, formula="y ~ log(a)").flags({"a": [-1.0]})[0]


def test_huge_expansions_are_refused_without_memory():
    wide = {f"x{k}": np.random.default_rng(k).random(50) for k in range(40)}
    names = list(wide)[1:]
    tracemalloc.start()
    for terms in (f"poly({', '.join(names)}, degree=9)", "*".join(names), "(" * 500, "x1 + " * 30_000):
        with pytest.raises(FormulaError, match=r"limit|deep"):
            regresso.fit(wide, formula=f"x0 ~ {terms}")
    with pytest.raises(RegressoError, match="limit"):
        regresso.PolynomialBasis(9).fit(np.column_stack(list(wide.values())))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6


def test_any_formula_fits_or_is_refused(table):
    rng, small, fitted = np.random.default_rng(4), table[:30], 0
    atoms = [
        "a",
        "b",
        "g",
        "1",
        "0",
        ".",
        "s(a)",
        "C(h)",
        "poly(a)",
        "poly(b,3)",
        "te(a,b)",
        "rbf(a)",
        "log(a)",
        "a^2",
        "(a+g)",
    ]
    for _ in range(250):
        parts = [
            part
            for _ in range(rng.integers(1, 4))
            for part in (rng.choice(atoms), rng.choice(list("+++-*:")))
        ][:-1]
        text = list("y~" + "".join(parts))
        for _ in range(rng.integers(0, 2)):
            text[rng.integers(len(text))] = rng.choice(list("()^,=`~-9.e\\\0é "))
        try:
            model = regresso.fit(small, formula="".join(text), drop=["zip", "w"], folds=2)
        except RegressoError:
            continue
        fitted += 1
        assert np.isfinite(model.predict(table)).all() and model.summary()
    assert fitted > 60


def test_transformers_match_plain_definitions():
    X = np.random.default_rng(5).lognormal(size=(300, 2))
    assert_allclose(
        regresso.PolynomialBasis(3, orthogonal=False).fit_transform(X),
        PolynomialFeatures(3).fit_transform(X)[:, 1:],
    )
    Q = regresso.PolynomialBasis(6).fit_transform(X[:, :1] + 1e6)
    assert_allclose(Q.T @ Q / 300, np.eye(6), atol=1e-6)
    for degree in range(1, 6):
        splines = regresso.SplineBasis(9, degree=degree).fit(X[:, :1])
        knots = np.pad(splines.bases_[0].knots, degree, mode="edge")
        assert_allclose(
            splines.transform(X[:, :1]), BSpline.design_matrix(X[:, 0], knots, degree).toarray(), atol=1e-12
        )
    assert_allclose(
        regresso.FourierBasis(3, 2).fit_transform(X)[:, 3], np.cos(4 * np.pi * X[:, 0] / 3), atol=1e-12
    )
    radial = regresso.RadialBasis(5).fit(X)
    distances = (X[:, None] - radial.bases_[0].centres) / radial.bases_[0].widths
    assert_allclose(radial.transform(X), np.exp(-(distances**2).sum(axis=2) / 2))
