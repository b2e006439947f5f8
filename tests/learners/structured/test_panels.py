"""Absorbed effects and instruments, against dummies, textbook algebra and figures from fixest 0.14."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import regresso
from regresso import DataError, RegressoError
from tests.export.engines import on_duckdb, on_python
from tests.shared import reference

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")


def panel(seed=0, n=900, workers=90):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.normal(size=n) for name in ("x", "z1", "z2", "u")})
    table["worker"] = (
        rng.permutation(np.append(np.arange(workers).repeat(2), rng.integers(0, workers, n - 2 * workers)))
        * 7919
    )
    table["firm"], table["year"] = rng.choice(list("abcdefghijkl"), n), rng.integers(2000, 2005, n)
    table["w"], table["e"] = rng.uniform(0.5, 2, n), table.z1 + 0.5 * table.z2 + table.u + rng.normal(size=n)
    effects = np.sin(table.worker) + 0.1 * table.firm.map(ord) - 10
    table["x"] += effects
    table["y"] = table.x + table.e + table.u + effects + rng.normal(size=n)
    return table.assign(c=rng.poisson(table.w * np.exp(1 + 0.2 * table.x + 0.3 * effects)))


@pytest.mark.parametrize("effects", ["worker", "worker + firm", "firm + year + worker", "worker + firm^year"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_absorbed_effects_are_dummies(effects, weights):
    table = panel().assign(cell=lambda own: own.firm + own.year.astype(str))
    dummies = " + ".join(f"C({name})" for name in effects.replace("firm^year", "cell").split(" + "))
    wanted = smf.wls(f"y ~ {dummies} + x + I(x**2)", table, weights=table[weights] if weights else 1.0).fit()
    model = regresso.fit(table, formula=f"y ~ poly(x, 2) | {effects}", weights=weights)
    np.testing.assert_allclose(
        model.coefficients["estimate", "stderr", "p_value"],
        np.c_[wanted.params, wanted.bse, wanted.pvalues][-2:],
        1e-8,
    )
    np.testing.assert_allclose(model.predict(table), wanted.fittedvalues, atol=1e-8)
    found = [model.statistics[name] for name in ("r2", "adjusted_r2", "log_likelihood", "aic")]
    assert found == pytest.approx([wanted.rsquared, wanted.rsquared_adj, wanted.llf, wanted.aic])
    assert model.validation is None


@pytest.mark.parametrize(
    "name, formula, options, stderrs",
    [
        ("grunfeld", "inv ~ value + capital | firm", {}, [0.01185669421, 0.01735450278]),
        (
            "grunfeld",
            "inv ~ value + capital | firm + year",
            {"group": "firm"},
            [0.01082442948, 0.04784839659],
        ),
        (
            "wagepan",
            "lwage ~ expersq + married + union | nr + year",
            {"group": "nr"},
            [0.0008102388767, 0.02100382304, 0.0227431],
        ),
        ("wagepan", "lwage ~ married + union | nr", {"group": "nr,year"}, [0.026768358, 0.04409650194]),
        (
            "mroz",
            "lwage ~ exper + expersq | educ ~ motheduc + fatheduc",
            {"stderr": "hc1"},
            [0.0004300836831, 0.01554637809, 0.03333858812, 0.4297977133],
        ),
    ],
)
def test_textbook_panels_have_the_errors_of_fixest(name, formula, options, stderrs):
    model = regresso.fit(reference(f"panels/{name}.csv"), formula=formula, **options)
    np.testing.assert_allclose(np.sort(model.coefficients["stderr"]), stderrs, 1e-7)


@pytest.mark.parametrize(
    "group, uncounted", [("worker", 89), ("team", 89), ("year", 0), ("worker,firm", 100)]
)
def test_effects_that_are_nested_in_clusters_are_not_counted(group, uncounted):
    table = panel().assign(team=lambda own: own.worker // 7919 // 3)
    model = regresso.fit(table, formula="y ~ x | worker + firm", group=group)
    left = [smf.ols(f"{name} ~ C(worker) + firm", table).fit().resid for name in "xy"]
    scores = left[0] * (left[1] - left[0] * model.coefficients["estimate"][0])
    names = group.split(",")
    squares = [
        np.square(scores.groupby([table[name] for name in own]).sum()).sum()
        for own in (names[:1], names[-1:], names)
    ]
    count = min(table[name].nunique() for name in names)
    factor = count / (count - 1) * 899 / (900 - (1 + 90 + 11 - uncounted))
    assert model.coefficients["stderr"][0] == pytest.approx(
        (factor * (squares[0] + squares[1] - squares[2])) ** 0.5 / (left[0] @ left[0])
    )


def test_singletons_do_not_count_but_are_predicted():
    table = panel()
    # The last worker has two rows, and is a singleton only once the new firm's one row is gone.
    extra = table[:3].assign(worker=[1, 2, 2], firm=["a", "b", "new"])
    both = pd.concat([table, extra])
    model, wanted = (
        regresso.fit(own, formula="y ~ x | worker + firm", group="worker") for own in (both, table)
    )
    np.testing.assert_allclose(model.coefficients.drop("term"), wanted.coefficients.drop("term"), 1e-8)
    assert model.statistics == pytest.approx(wanted.statistics | {"skipped_rows": 3})
    np.testing.assert_allclose(model.predict(extra), extra.y)


def test_a_column_that_the_effects_absorb_is_named_and_left_out():
    table = panel().assign(
        age=lambda own: own.year - own.worker % 40 + 1e9, twice=lambda own: 2 * own.x + own.year
    )
    model = regresso.fit(table, formula="y ~ x + age + twice + z1 | worker + year")
    assert model.coefficients["term"].to_list() == ["x", "z1"]
    assert "`age`" in model.notes[0] and "absorb" in model.notes[0] and "`twice`" in model.notes[1]
    with pytest.raises(DataError, match="absorb `age`"):
        regresso.fit(table, formula="y ~ age | worker + year")


def test_an_event_study_leaves_out_the_chosen_year():
    table = panel().assign(treated=lambda own: own.worker % 2)
    for term in ("C(year, ref=2002):treated", "i(year, treated, ref=2002)"):
        found = regresso.fit(table, formula=f"y ~ {term} | worker + year").coefficients["term"]
        assert found.to_list() == [f"year[{year}]:treated" for year in (2000, 2001, 2003, 2004)]


def test_a_dot_leaves_out_the_columns_of_the_other_parts():
    model = regresso.fit(panel()[["y", "x", "e", "z1", "firm"]], formula="y ~ . | firm | e ~ z1")
    assert model.coefficients["term"].to_list() == ["x", "e"]


def test_levels_in_a_long_chain_are_solved_exactly():
    """Each worker joins one firm to the next, which would take conjugate gradients thousands of steps."""
    rng, worker = np.random.default_rng(0), np.arange(3000).repeat(4)
    firm, x = worker + np.tile([0, 0, 1, 1], 3000), rng.normal(size=12_000)
    y = 2 * x + rng.normal(size=3001).cumsum()[firm] + rng.normal(size=3000)[worker] + rng.normal(size=12_000)
    model = regresso.fit({"worker": worker, "firm": firm, "x": x, "y": y}, formula="y ~ x | worker + firm")
    dx, dy = (own[::2] - own[1::2] for own in (x, y))
    assert model.coefficients["estimate"][0] == pytest.approx(dx @ dy / (dx @ dx), 1e-10)
    assert model.record.evidence.converged


@pytest.mark.parametrize("effects", ["", "worker + firm |"])
def test_two_stage_least_squares(effects):
    table = panel()
    controls = "x + C(worker) + firm" if effects else "x"
    first = smf.wls(f"e ~ {controls} + z1 + z2", table, weights=table.w).fit()
    second = smf.wls(f"y ~ {controls} + e", table.assign(e=first.fittedvalues), weights=table.w).fit()
    residuals = table.y - second.predict(table)
    model = regresso.fit(table, formula=f"y ~ x | {effects} e ~ z1 + z2", weights="w")
    stderrs = second.bse * (table.w @ residuals**2 / second.ssr) ** 0.5
    np.testing.assert_allclose(
        model.coefficients["estimate", "stderr"][-2:], np.c_[second.params, stderrs][-2:], 1e-8
    )
    np.testing.assert_allclose(
        table.y - model.predict(table.drop(columns=["z1", "z2"])), residuals, atol=1e-8
    )
    assert model.statistics["first_stage_f"] == pytest.approx(first.f_test("z1 = 0, z2 = 0").fvalue)
    assert not any("weak" in note for note in model.notes)


def test_weak_instruments_are_named_even_if_each_first_stage_is_strong():
    table = panel().assign(noise=np.random.default_rng(1).normal(size=900))
    assert "weak" in regresso.fit(table, formula="y ~ x | e ~ noise").notes[0]
    model = regresso.fit(table.assign(twin=table.e + table.u), formula="y ~ x | e + twin ~ z1 + noise")
    assert model.statistics["first_stage_f"] > 50 and "weak" in model.notes[0]


@pytest.mark.parametrize("options", [{}, {"weights": "w", "stderr": "hc1"}, {"exposure": "w"}])
def test_poisson_effects_are_dummies(options):
    table = panel()
    table.loc[table.worker == 0, "c"] = 0
    kept = table[table.worker > 0]
    theirs = {
        key: kept.w for key, own in [("var_weights", "weights"), ("exposure", "exposure")] if own in options
    }
    wanted = smf.glm("c ~ C(worker) + firm + x", kept, family=sm.families.Poisson(), **theirs)
    wanted = wanted.fit(tol=1e-13, **({"cov_type": "HC0"} if "stderr" in options else {"scale": "X2"}))
    model = regresso.fit(table, formula="c ~ x | worker + firm", family="poisson", **options)
    stderr = wanted.bse["x"] * (len(kept) / wanted.df_resid if "stderr" in options else 1) ** 0.5
    assert model.coefficients.row(0)[1:3] == pytest.approx((wanted.params["x"], stderr), 1e-6)
    np.testing.assert_allclose(model.predict(kept), wanted.fittedvalues, 1e-7)
    assert model.statistics["deviance"] == pytest.approx(wanted.deviance) and model.statistics["rows"] == len(
        kept
    )
    assert model.predict(table[table.worker == 0]).max() < 1e-9


def test_a_column_that_separates_zeros_gets_no_false_significance():
    table = panel().assign(never=lambda own: (own.c == 0) & (own.z1 > 0))
    model = regresso.fit(
        table.astype({"never": float}), formula="c ~ x + never | firm", family="poisson", group="firm"
    )
    wanted = regresso.fit(table[~table.never], formula="c ~ x | firm", family="poisson", group="firm")
    np.testing.assert_allclose(model.coefficients.drop("term"), wanted.coefficients.drop("term"), 1e-6)
    assert any("`never`" in note and "perfectly" in note for note in model.notes)


@pytest.mark.parametrize(
    "formula, options",
    [
        ("y ~ x | worker + firm^year", {"group": "worker,year"}),
        ("log(w) ~ x | firm | e ~ z1 + z2", {"stderr": "hac", "weights": "c"}),
        ("y ~ x | e ~ z1", {"stderr": "hc3"}),
        ("y ~ x + (1 + z1 | firm) + (1 | worker)", {"folds": "none"}),
    ],
)
def test_a_stream_a_saved_file_and_the_exports_agree(formula, options, request, tmp_path):
    table = panel(n=6000, workers=300)
    table.loc[5990:, "worker"] = np.arange(10) + 1
    table.to_csv(tmp_path / "panel.csv", index=False)
    wanted = regresso.fit(table, formula=formula, **options)
    request.getfixturevalue("small_limits")
    regresso.fit(tmp_path / "panel.csv", formula=formula, **options).save(tmp_path / "model.json")
    model = regresso.load(tmp_path / "model.json")
    np.testing.assert_allclose(
        model.coefficients["estimate", "stderr"], wanted.coefficients["estimate", "stderr"], 1e-5
    )
    np.testing.assert_allclose(
        *(np.array([*own.statistics.values()], dtype=float) for own in (model, wanted)), 1e-5, 1e-12
    )
    new = pl.from_pandas(
        pd.concat([table[:20], table[:2].assign(firm="unseen", worker=5), table[:1].assign(year=1)])
    )
    np.testing.assert_allclose(model.predict(new), wanted.predict(new), 1e-5, 1e-5)
    for engine in (on_duckdb, on_python):
        np.testing.assert_allclose(engine(model, new), model.predict(new), 1e-9)


def test_folds_validate_when_asked_and_intervals_cover():
    table = panel(n=4000, workers=400)
    for folds in (None, 5):
        model = regresso.fit(table[:3000], formula="y ~ x + e | worker", folds=folds)
        assert 0.87 < model.evaluate(table[3000:])["coverage"] < 0.93
    assert model.validation["rmse"] == pytest.approx(model.evaluate(table[3000:])["rmse"], 0.08)


@pytest.mark.parametrize(
    "formula, options, words",
    [
        ("y ~ s(x) | firm", {}, "ns"),
        ("y ~ x | firm", {"loss": "huber"}, "least squares or the Poisson"),
        ("c ~ x | e ~ z1", {"family": "poisson"}, "least squares"),
        ("y ~ x | firm", {"model": "ridge"}, "ridge"),
        ("y ~ x | firm", {"stderr": "hc3"}, "hc1"),
        ("y ~ x | e + u ~ z1", {}, "an instrument for each"),
        ("y ~ x | worker | e ~ worker", {}, "leave nothing of `worker`"),
        ("y ~ x + e | e ~ z1", {}, "write it only between"),
        ("y ~ x | firm[x]", {}, "slope in each group"),
        ("y ~ e + x | x + z1", {}, "Instruments are written"),
        ("y ~ x | z1", {}, "every row exactly"),
        ("y ~ x | firm:z1", {}, "not whole"),
        ("y ~ x + (1 | firm) | year", {}, "cannot go with"),
    ],
)
def test_what_cannot_apply_is_an_error(formula, options, words):
    with pytest.raises(RegressoError, match=words):
        regresso.fit(panel(), formula=formula, **options)
