"""Tests, covariances and bands equal those of statsmodels."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import regresso
from regresso import RegressoError

FAMILIES = {
    "poisson": ("count", sm.families.Poisson()),
    "gamma": ("amount", sm.families.Gamma(sm.families.links.Log())),
    "binomial": ("won", sm.families.Binomial()),
}


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(1), 400
    table = pd.DataFrame({"a": rng.normal(size=n), "b": rng.uniform(1, 3, n), "w": rng.uniform(0.5, 2, n)})
    table = table.assign(
        g=rng.choice(list("pqr"), n, p=[0.5, 0.3, 0.2]), h=rng.choice(list("uv"), n, p=[0.7, 0.3])
    )
    signal = 0.3 * table.a + 0.2 * (table.g == "q") * table.b
    return table.assign(
        y=signal + rng.normal(size=n) * table.b,
        count=rng.poisson(np.exp(signal)),
        amount=rng.gamma(3, np.exp(signal)),
        won=rng.binomial(1, 1 / (1 + np.exp(-signal))),
        firm=rng.integers(0, 25, n),
        year=rng.integers(0, 15, n),
    )


def fit(table, formula, **options):
    return regresso.fit(table, formula=formula, folds="none", **options)


@pytest.mark.parametrize("right", ["a + g", "g*h + a", "a*b*g", "g + g:a - 1"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_anova_is_type_two(table, right, weights):
    """Each term's F compares two fits, neither of which has the terms that hold it."""
    model, w = fit(table, f"y ~ {right}", weights=weights), table[weights] if weights else 1.0
    whole, terms = smf.wls(f"y ~ {right}", table, weights=w).fit(), model.anova()["term"].to_list()
    for row in model.anova().to_dicts():
        others = [term for term in terms if not set(row["term"].split(":")) <= set(term.split(":"))]
        start = "y ~ 0" if "- 1" in right else "y ~ 1"
        large = smf.wls(" + ".join([start, *others, row["term"]]), table, weights=w).fit()
        without = (
            smf.wls(" + ".join([start, *others]), table, weights=w).fit().ssr
            if others or "1" in start
            else large.uncentered_tss
        )
        assert row["statistic"] == pytest.approx((without - large.ssr) / row["df"] / whole.scale)
        assert row["p_value"] == pytest.approx(stats.f.sf(row["statistic"], row["df"], whole.df_resid))


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_an_empty_cell_costs_its_degree_of_freedom(table):
    table = table[(table.g != "r") | (table.h != "v")]
    found = {row["term"]: row for row in fit(table, "y ~ g*h + a").anova().to_dicts()}
    whole, additive, without = (smf.ols(f"y ~ a + {own}", table).fit() for own in ("g*h", "g + h", "h"))
    assert (found["g:h"]["df"], found["g"]["df"]) == (1, 2)
    assert found["g:h"]["statistic"] == pytest.approx((additive.ssr - whole.ssr) / whole.scale)
    assert found["g"]["statistic"] == pytest.approx((without.ssr - additive.ssr) / 2 / whole.scale)


@pytest.mark.parametrize(
    "options, theirs",
    [
        ({}, {}),
        ({"stderr": "hc1"}, {"cov_type": "HC1"}),
        ({"stderr": "HC3"}, {"cov_type": "HC3"}),
        ({"stderr": "hac:5"}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}}),
        ({"group": "firm"}, {"cov_type": "cluster"}),
    ],
)
def test_covariance_hypotheses_and_band(table, options, theirs, tmp_path):
    theirs = theirs | ({"cov_kwds": {"groups": table.firm}} if "group" in options else {})
    wanted = smf.wls("y ~ g + a + b + I(b**2)", table, weights=table.w).fit(use_t=True, **theirs)
    fit(table, "y ~ g + a + poly(b, 2)", weights="w", **options).save(tmp_path / "model.json")
    model = regresso.load(tmp_path / "model.json")
    np.testing.assert_allclose(model.covariance.drop("term"), wanted.cov_params(), 1e-8)
    joint, single = model.test("a = 2 * b^2, g[q] - g[r] = 0.1"), model.test("(a + b) / 2 = 1")
    expected = wanted.f_test((np.array([[0, 0, 0, 1, 0, -2], [0, 1, -1, 0, 0, 0]]), [0, 0.1]))
    assert (joint["statistic"], joint["df"], joint["p_value"]) == pytest.approx(
        (expected.fvalue, 2, expected.pvalue)
    )
    expected = wanted.t_test(([0, 0, 0, 0.5, 0.5, 0], 1))
    assert (single["estimate"], single["stderr"]) == pytest.approx(
        (expected.effect.item(), expected.sd.item())
    )
    assert model.statistics["f_statistic"] == pytest.approx(wanted.fvalue)
    if "group" not in options:  # There statsmodels takes the rows for the degrees of freedom.
        np.testing.assert_allclose(
            np.transpose(model.predict_interval(table, 0.95, "mean")), wanted.get_prediction(table).conf_int()
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_them(table, family):
    target, theirs = FAMILIES[family]
    scale = None if family == "binomial" else "X2"
    large, small = (
        smf.glm(f"{target} ~ {own}", table, family=theirs).fit(scale=scale, tol=1e-13, use_t=bool(scale))
        for own in ("g + a", "a")
    )
    model, is_f = fit(table, f"{target} ~ g + a", family=family), family != "binomial"
    np.testing.assert_allclose(model.covariance.drop("term"), large.cov_params(), 1e-6)
    wald = large.wald_test(np.eye(4)[1:3], use_f=is_f, scalar=True)
    assert model.anova().row(0)[2:] == pytest.approx((wald.statistic, wald.pvalue), 1e-6)
    found, gain = (
        regresso.anova(fit(table, f"{target} ~ a", family=family), model),
        small.deviance - large.deviance,
    )
    assert found["statistic"] == pytest.approx(gain / 2 / large.scale if is_f else gain, 1e-6)
    linear, reach = (
        large.get_prediction(table, which="linear"),
        stats.t.ppf(0.95, large.df_resid if is_f else np.inf),
    )
    wanted = [theirs.link.inverse(linear.predicted + side * reach * linear.se) for side in (-1, 1)]
    np.testing.assert_allclose(model.predict_interval(table, kind="mean"), wanted, 1e-6)


def test_clustering_both_ways_takes_the_fewer_clusters(table):
    plain = smf.ols("y ~ a + b", table).fit()
    parts = [
        sm.stats.sandwich_covariance.cov_cluster(plain, keys.to_numpy(), use_correction=False)
        for keys in (table.firm, table.year, table.firm * 100 + table.year)
    ]
    model = fit(table, "y ~ a + b", group=["firm", "year"])
    np.testing.assert_allclose(
        model.covariance.drop("term"), (parts[0] + parts[1] - parts[2]) * 15 / 14 * 399 / 397
    )
    assert model.test("a")["denominator_df"] == 14
    assert fit(table, "y ~ a + b", group="firm, year").coefficients.equals(model.coefficients)


def test_a_negative_two_way_variance_invents_no_significance():
    firm, year, repaired = *np.divmod(np.arange(300), 12), []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        columns = {"firm": firm, "year": year, "g": rng.choice(list("abcde"), 300), "y": rng.normal(size=300)}
        model = fit(columns, "y ~ g | firm + year", group="firm,year")
        repaired += model.anova()["p_value"].to_list() * any(
            "negative variance" in note for note in model.notes
        )
    assert len(repaired) > 10 and min(repaired) > 0.005 and "only 12 clusters" in model.notes[0]


def test_clusters_that_the_terms_fit_exactly_give_no_errors(table):
    assert fit(table, "y ~ g", group="g").coefficients["stderr"].null_count() == 3


def test_newey_west_follows_the_time_and_sums_rows_that_share_one(table):
    wanted = smf.ols("y ~ a", table).fit(
        cov_type="hac-groupsum",
        cov_kwds={"time": table.year.to_numpy(), "maxlags": 2, "use_correction": False},
    )
    np.testing.assert_allclose(
        fit(table, "y ~ a", time="year", stderr="hac:2").coefficients["stderr"], wanted.bse
    )
    assert fit(table, "y ~ a", stderr="hac").record.coefficients.method == "hac:25"


@pytest.mark.parametrize("options", [{"stderr": "hc1"}, {"stderr": "hac"}, {"group": "firm,year"}])
def test_streamed_tests_are_those_in_memory(table, options, request):
    long = pd.concat([table.assign(y=table.y + np.sin(table.index * k)) for k in range(12)])
    wanted = fit(long, "y ~ a*g", **options)
    request.getfixturevalue("small_limits")
    np.testing.assert_allclose(
        fit(long, "y ~ a*g", **options).anova()["p_value"], wanted.anova()["p_value"], 1e-7
    )


@pytest.mark.parametrize(
    "small, large",
    [("a", "a + g*h"), ("b", "poly(b, 3)"), ("I(a + b)", "a + b"), ("b", "ns(b, 4) + a"), ("1", "a")],
)
def test_nested_models_are_compared_by_f(table, small, large):
    first, second = fit(table, f"y ~ {small}"), fit(table, f"y ~ {large}")
    squares = [np.square(table.y - model.predict(table)).sum() for model in (first, second)]
    df, left = len(second.coefficients) - len(first.coefficients), 400 - len(second.coefficients)
    found = regresso.anova(first, second)
    assert found["p_value"] == pytest.approx(
        stats.f.sf((squares[0] - squares[1]) / df / (squares[1] / left), df, left)
    )
    assert found == regresso.anova(second, first)


def test_a_comparison_keeps_the_larger_models_kind_of_errors(table):
    small, large = (fit(table, own, group="firm") for own in ("y ~ a", "y ~ a + g"))
    assert regresso.anova(small, large)["p_value"] == pytest.approx(large.test("g[q] = g[r] = 0")["p_value"])


@pytest.mark.parametrize(
    "small, large, words",
    [
        ("y ~ log(b)", "y ~ b + a", "lacks `log\\(b\\)`"),
        ("y ~ h", "y ~ g + a", "lacks `h`"),
        ("amount ~ a", "log(amount) ~ a + b", "same target"),
        ("y ~ a", "y ~ a + gappy", "Gaps in `gappy`"),
        ("y ~ a + offset(w)", "y ~ a + b", "lacks `offset"),
        ("y ~ a", "y ~ a", "same degrees"),
    ],
)
def test_models_that_are_not_nested_are_refused(table, small, large, words):
    table = table.assign(gappy=table.b.mask(table.index < 9))
    with pytest.raises(RegressoError, match=words):
        regresso.anova(fit(table, small), fit(table, large))


@pytest.mark.parametrize(
    "hypothesis, words",
    [
        ("c = 0", "no coefficient `c`"),
        ("g = 0", "`anova` tests them together"),
        ("a * b = 1", "linear"),
        ("a = 1, a = 2", "contradict"),
        ("1 = 2", "says nothing"),
        ("a =", "expected a coefficient"),
        ("(" * 99, "nested"),
    ],
)
def test_a_hypothesis_that_cannot_be_meant_is_named(table, hypothesis, words):
    with pytest.raises(RegressoError, match=words):
        fit(table, "y ~ a + b + g").test(hypothesis)


def test_labels_are_read_as_other_tools_spell_them_and_repeats_count_once(table):
    model = fit(table, "y ~ log(b) + g + I(a^2) + I(a > 0)")
    wanted = model.test("log(b) = g[q] = a^2 = intercept = (a > 0)[true]")
    assert model.test(
        ["np.log(b) = C(g)[T.q]", "I(a**2) == Intercept = `g[q]` = (a>0)[true]", "log(b) = a^2"]
    ) == pytest.approx(wanted)


@pytest.mark.parametrize("shape", [lambda x: x, lambda x: 3 * x**2, lambda x: np.sin(20 * x)])
@pytest.mark.parametrize("stderr", ["classical", "hc3"])
def test_a_smooth_is_tested_whole(shape, stderr):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(-1, 1, (2, 400))
    model = fit({"x": x, "z": z, "y": shape(x) + rng.normal(0, 0.5, 400)}, "y ~ s(x) + s(z)", stderr=stderr)
    p_values = model.anova()["p_value"].to_list()
    assert p_values[0] < 1e-20 and p_values[1] > 0.01
    assert model.coefficients["p_value"][1:].to_list() == p_values


def test_smooths_without_effect_have_even_p_values():
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        X = rng.normal(size=(4, 120)) + 0.5 * rng.normal(size=120)
        columns = dict(zip("abcd", X), y=np.sin(2 * X[0]) + rng.normal(0, 0.5, 120))
        found += fit(columns, "y ~ s(a) + s(b) + s(c) + s(d)").anova()["p_value"][1:].to_list()
    assert 0.02 < np.mean(np.less(found, 0.05)) < 0.09 and 0.04 < np.mean(np.less(found, 0.1)) < 0.16


@pytest.mark.parametrize("bend, is_found", [(0.0, False), (0.6, True)])
def test_a_smooth_is_tested_against_its_line(table, bend, is_found):
    table = table.assign(y=table.y + 5 * table.a + bend * table.a**2)
    for larger in ("s(a)", "s(a) + h + s(w)"):
        assert (
            regresso.anova(fit(table, "y ~ a"), fit(table, f"y ~ {larger}"))["p_value"] < 0.001
        ) == is_found


def test_a_plain_term_beside_a_smooth_is_tested_as_its_coefficient_is(table):
    model = fit(table, "y ~ s(b) + a + h")
    np.testing.assert_allclose(model.anova()["p_value"][1:], model.coefficients["p_value"][2:], 0.02)


def test_the_automatic_model_is_not_tested_but_has_a_band(table):
    model = regresso.fit(table[["a", "b", "y"]], "y")
    with pytest.raises(RegressoError, match="chose its terms"):
        model.anova()
    (lower, upper), wide = model.predict_interval(table, kind="mean"), model.predict_interval(table)
    assert (wide[0] < lower).all() and (lower < model.predict(table)).all() and (upper < wide[1]).all()


def test_both_kinds_of_studentized_residuals(table):
    found, wanted = (
        fit(table, "y ~ a + g").diagnostics(table),
        smf.ols("y ~ a + g", table).fit().get_influence(),
    )
    np.testing.assert_allclose(found["studentized"], wanted.resid_studentized_internal)
    np.testing.assert_allclose(found["externally_studentized"], wanted.resid_studentized_external)


def test_the_summary_has_what_r_has(table):
    text, wanted = fit(table, "y ~ a + g").summary(), smf.ols("y ~ a + g", table).fit()
    figures = [
        wanted.resid.min(),
        wanted.resid.median(),
        wanted.scale**0.5,
        wanted.rsquared,
        wanted.rsquared_adj,
    ]
    assert all(f"{value:.4g}" in text for value in figures)
    assert f"F {wanted.fvalue:.4g} on 3 and 396" in text and f" {wanted.tvalues['a']:.3g} " in text


def test_a_wide_term_leaves_the_others_their_covariance():
    rng = np.random.default_rng(0)
    table = {"g": np.arange(2100) % 700, "x": rng.normal(size=2100), "y": rng.normal(size=2100)}
    model = fit(table, "y ~ x + C(g)")
    assert model.test("x = 0")["p_value"] == pytest.approx(model.coefficients["p_value"][1])
    with pytest.raises(RegressoError, match="at most 600"):
        model.test("g[5] = 0")


def test_a_table_sets_models_side_by_side_and_names_stay_text(table):
    name = r"<b>a|b</b> & 5% \end{x} [l](http://x) $_"
    odd = table.rename(columns={"a": name})
    models = {
        name: fit(odd, f"y ~ `{name}`"),
        "with effects": fit(odd, f"y ~ `{name}` + b | firm", group="firm"),
    }
    markdown, latex, page = (regresso.table(models, to) for to in ("markdown", "latex", "html"))
    stderr = f"({models[name].coefficients['stderr'][1]:#.3g})"
    assert all(stderr in text and "firm fixed effects" in text for text in (markdown, latex, page))
    lines = markdown.split("\n\n")[0].splitlines()
    assert (
        {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {4}
        and "<b>" not in markdown
        and "](" not in markdown
    )
    assert {len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines() if line.endswith(r"\\")} == {2}
    assert latex.count(r"\end{") == 1 and not re.search(r"(?<!\\)[%_]", latex)
    assert "<b>" not in page and page.count(html.escape(name)) == 2
    with pytest.raises(RegressoError, match="no coefficients"):
        regresso.table([regresso.fit(table[["a", "y"]], "y")])
