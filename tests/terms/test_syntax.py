"""Formulas as they are typed in R and patsy give patsy's fit."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf

import regresso
from regresso import DataError, FormulaError, RegressoError

# Ours, patsy's, and the column that each uses.
NUMBERS = [
    ("a", "a"), ("np.log(a)", "np.log(a)"), ("I(a^2)", "I(a**2)"), ("scale(a)", "standardize(a)"),
    ("bs(a, df=5)", "bs(a, df=5)"), ("bs(a, knots=c(3, 6), degree=2)", "bs(a, knots=[3, 6], degree=2)"),
    ("I(a > 4)", "I(a > 4)"), ("pmax(a, 4)", "np.maximum(a, 4)"), ("min(a, 5)", "np.minimum(a, 5)"),
    ("I(a - mean(a))", "center(a)"), ("ifelse(a < 5, a, 0)", "np.where(a < 5, a, 0)"),
    ("cut(a, c(0, 3, 6, Inf))", "C(np.digitize(a, [3, 6]))"), ("poly(a, 2, raw=TRUE)", "powers(a)"),
]  # fmt: skip
OTHERS = [
    [("b", "b"), ("exp(b/2)", "np.exp(b/2)"), ("I(b > 0 & b < 1)", "I((b > 0) & (b < 1))"),
     ("atan(b)", "np.arctan(b)")],
    [("g", "g"), ("relevel(g, ref='q')", "g"), ("C(g, Treatment('r'))", "g"), ('I(g == "p")', "I(g == 'p')")],
    [("factor(k)", "C(k)"), ("k", "k"), ("C(k, ref=2)", "C(k)"), ("I(k %in% c(0, 2))", "I(k != 1)")],
]  # fmt: skip
LAYOUTS = [
    "{0} + {1}", "{0}*{1}", "{0}:{1}", "{0}/{1}", "({0} + {1} + {2})^2", "{0} + {0}:{1} + {2}", "({0} + {1})*{2}",
    "{0}*{1}*{2} - {0}:{1}:{2}", "({0} + {1})/{2}", "{0}/{1}/{2}", "{0}:{1} + {1}:{2}", "{0}:{1}:{2}",
    "({0} + {1} + {2})^3", "{0} + {1}:{2}", "{0}/({1} + {2})",
]  # fmt: skip


def powers(x):
    return np.column_stack([x, x**2])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": rng.uniform(1, 9, 900), "b": rng.normal(size=900), "k": rng.integers(0, 3, 900)}
    )
    return table.assign(g=rng.choice(list("pqr"), 900), y=rng.uniform(1, 9, 900) + table.a)


def generated(rng):
    chosen = [own[rng.integers(len(own))] for own in [NUMBERS, *OTHERS]]
    chosen, layout = (
        [chosen[at] for at in rng.permutation(4)],
        rng.choice(LAYOUTS) + rng.choice(["", "", " - 1"]),
    )
    ours, theirs = zip(*chosen)
    return "y ~ " + layout.format(*ours), layout.replace("^", "**").format(*theirs)


@pytest.mark.parametrize("seed", range(4))
def test_generated_formulas_give_the_fitted_values_of_patsy(table, seed):
    rng = np.random.default_rng(seed)
    for ours, theirs in (generated(rng) for _ in range(50)):
        X = np.asarray(patsy.dmatrix(theirs, table))
        coef, _, rank, _ = np.linalg.lstsq(X / np.abs(X).max(axis=0).clip(1e-9), table.y, rcond=1e-11)
        model = regresso.fit(table, formula=ours, folds="none")
        assert model.statistics["dof"] == rank, ours
        np.testing.assert_allclose(
            model.predict(table), X / np.abs(X).max(axis=0).clip(1e-9) @ coef, 1e-6, err_msg=ours
        )


@pytest.mark.parametrize(
    "ours, theirs",
    [
        ("y ~ bs(a, df=6)", "y ~ bs(a, df=6)"),
        ("y ~ standardize(a) + center(b)", "y ~ standardize(a) + center(b)"),
        ("y ~ scale(a)", "y ~ standardize(a, ddof=1)"),
        ("y ~ C(g, Treatment(reference='q'))*b", "y ~ C(g, Treatment('q'))*b"),
        ("y ~ relevel(factor(k), '1')", "y ~ C(k, Treatment(1))"),
        ("y ~ factor(g, levels=c('r', 'p', 'q'))", "y ~ C(g, levels=['r', 'p', 'q'])"),
        ("y ~ relevel(factor(k), ref=2)", "y ~ C(k, Treatment(1))"),
        ("y ~ i(k, b, ref=1)", "y ~ I((k == 0) * b) + I((k == 2) * b)"),
        ("y ~ scale(a, scale=FALSE) + I(b - mean(b, na.rm=TRUE))", "y ~ center(a) + center(b)"),
        ("y ~ cut(a, seq(0, 9, by=3)) + I(k %in% 1:2)", "y ~ C(np.ceil(a / 3)) + I(k > 0)"),
        ("log(y / a) ~ b + a", "np.log(y / a) ~ b + a"),
        ("log(y + 3) ~ b", "np.log(y + 3) ~ b"),
        ("scale(y) ~ log(a, 3)", "standardize(y, ddof=1) ~ I(np.log(a) / np.log(3))"),
        ("I(g == 'p') ~ a + np.arcsinh(b)", "I((g == 'p') * 1.0) ~ a + np.arcsinh(b)"),
        ("y ~ (a > 4) + Q('b')", "y ~ I(a > 4) + b"),
    ],
)
def test_coefficients_are_those_of_statsmodels(table, ours, theirs):
    found, wanted = regresso.fit(table, formula=ours).coefficients, smf.ols(theirs, table).fit()
    np.testing.assert_allclose(found["estimate"], wanted.params, 1e-8, 1e-12)
    np.testing.assert_allclose(found["stderr"], wanted.bse, 1e-8)


def test_a_natural_spline_has_the_knots_of_r_and_goes_on_straight(table):
    model = regresso.fit(table, formula="y ~ ns(a, df=4)")
    knots = np.quantile(table.a, [0.25, 0.5, 0.75]).tolist()
    wanted = smf.ols(f"y ~ cr(a, knots={knots}) - 1", table).fit()
    far = pd.DataFrame({"a": [-20.0, 0, 4, 10, 30]})
    np.testing.assert_allclose(model.predict(far), wanted.predict(far), 1e-8)


def test_labels_read_as_they_were_written(table):
    model = regresso.fit(
        table, formula="y ~ cut(a, c(0, 2.5, Inf), right=FALSE) + I(b >= 0) + C(g, ref='q') + scale(k)"
    )
    assert model.coefficients["term"].to_list()[1:] == [
        "cut(a)[[2.5, inf)]",
        "(b >= 0)[true]",
        "g[p]",
        "g[r]",
        "scale(k)",
    ]


def test_means_and_knots_stay_those_of_the_training_rows(table, tmp_path):
    model = regresso.fit(table, formula="y ~ scale(a) + bs(b, df=4) + cut(a, 3) + I(g != 'q')")
    model.save(tmp_path / "model.json")
    np.testing.assert_allclose(
        regresso.load(tmp_path / "model.json").predict(table[5:7]), model.predict(table)[5:7]
    )


def test_a_smooth_by_levels_has_a_curve_for_each(table):
    by, crossed = (
        regresso.fit(table, formula=own, folds="none") for own in ("y ~ s(a, by=g)", "y ~ g + s(a):g")
    )
    np.testing.assert_allclose(by.predict(table), crossed.predict(table))


def test_true_and_false_are_numbers_in_arithmetic(table):
    truths = table.assign(treated=table.k > 0, post=table.b > 0)
    found = regresso.fit(truths, formula="y ~ C(treated, ref=TRUE) + I(post == TRUE) + I(treated * post)")
    wanted = smf.ols("y ~ I(k == 0) + I(b > 0) + I((k > 0) * (b > 0) * 1.0)", table).fit()
    np.testing.assert_allclose(found.coefficients["estimate"], wanted.params)


def test_a_fold_may_lack_the_reference(table):
    assert regresso.fit(table, formula="y ~ a + C(k, ref=2)", group="k").validation["rows"] == 900


def test_a_row_without_its_weight_or_cluster_is_incomplete(table):
    gappy = table.assign(a=table.a.mask(table.index < 5), k=table.k.mask(table.index > 889))
    assert regresso.fit(gappy, formula="y ~ b", weights="a", group="k").statistics["rows"] == 885


def test_a_date_is_compared_with_text(table):
    dated = table.assign(day=pd.date_range("2020-01-01", periods=len(table)))
    found = regresso.fit(dated, formula='y ~ I(day >= "2021-01-01")').coefficients["estimate"][1]
    assert found == pytest.approx(table.y[366:].mean() - table.y[:366].mean())


def test_a_target_that_is_worked_out_is_evaluated_and_diagnosed(table, tmp_path):
    regresso.fit(table, formula="I(y / a) ~ b").save(tmp_path / "model.json")
    model, wanted = regresso.load(tmp_path / "model.json"), smf.ols("I(y / a) ~ b", table).fit()
    assert model.target == "y/a" and model.evaluate(table)["r2"] == pytest.approx(wanted.rsquared)
    np.testing.assert_allclose(model.diagnostics(table)["residual"], wanted.resid)


def test_a_shifted_log_predicts_the_target_itself(table):
    shifted, named = (regresso.fit(table, formula=f"{own} ~ a") for own in ("log(1 + y)", "log1p(y)"))
    np.testing.assert_allclose(shifted.predict(table), named.predict(table))


@pytest.mark.parametrize(
    "formula, words",
    [
        ("y ~ lag(a)", "depends on other rows"),
        ("y ~ I(bs(a))", "cannot stand inside"),
        ("y ~ I(g == 'z')", "no level `z`"),
        ("y ~ I(g > 'p')", "holds text"),
        ("y ~ I(a == 'p')", "compared with a column of text"),
        ("y ~ C(g, ref='z')", "no level `z`"),
        ("y ~ C(g, Sum)", "reference"),
        ("y ~ factor(g, levels=c('p', 'q'))", "leave out `r`"),
        ("y ~ bs(a, df=2)", "at least its degree"),
        ("y ~ ns(a, knots=c(20))", "must lie between"),
        ("y ~ cut(a, c(2, 5))", "outside the bins"),
        ("y ~ I(1 < a < 3)", "chained"),
        ("y ~ a > 3", "inside I"),
        ("y ~ s(a, bs='cr')", "takes `k`"),
        ("I(y / k) ~ a", "undefined or infinite"),
        ("y ~ " + "scale(" * 15 + "a" + ")" * 15, "limit"),
        ("y ~ a:(1 | g)", "only be added"),
    ],
)
def test_what_cannot_be_meant_is_named(table, formula, words):
    with pytest.raises((FormulaError, DataError), match=words):
        regresso.fit(table, formula=formula)


@pytest.fixture
def gappy(table):
    return table.assign(
        b=table.b.mask(table.index % 5 == 0), g=table.g.mask(table.index % 7 == 0), empty=np.nan
    )


@pytest.mark.parametrize("how", [{"formula": "y ~ a + b + k + g"}, {"target": "y", "model": "linear"}])
@pytest.mark.parametrize("streamed", [False, True])
def test_incomplete_rows_are_dropped_counted_and_named(gappy, how, streamed, request):
    if streamed:
        request.getfixturevalue("small_limits")
    model, wanted = regresso.fit(gappy, **how), smf.ols("y ~ a + b + k + g", gappy).fit()
    assert (model.statistics["rows"], model.statistics["skipped_rows"]) == (wanted.nobs, 900 - wanted.nobs)
    assert "Dropped 283 incomplete rows. Missing: `b` in 180, `g` in 129." in model.notes
    np.testing.assert_allclose(np.sort(model.coefficients["p_value"]), np.sort(wanted.pvalues), 1e-7)
    assert model.diagnostics(gappy)["leverage"].null_count() == 283


def test_gaps_can_still_be_filled_and_other_models_can_drop_them(gappy):
    assert regresso.fit(gappy, formula="y ~ b + g", incomplete="fill").statistics["rows"] == 900
    assert regresso.fit(gappy, "y", model="ridge").statistics["rows"] == 900
    assert regresso.fit(gappy, "y", model="ridge", incomplete="drop").statistics["rows"] == 617


@pytest.mark.parametrize("left", [0, 3])
def test_too_few_complete_rows_name_the_cause(gappy, left):
    with pytest.raises(DataError, match="`empty` is missing in"):
        regresso.fit(
            gappy.assign(empty=gappy.a.where((gappy.index > 0) & (gappy.index <= left))),
            formula="y ~ b + g + empty",
        )


def test_the_word_of_statsmodels_is_no_marker(table):
    with pytest.raises(RegressoError, match="incomplete"):
        regresso.fit(table, formula="y ~ a", missing="drop")
