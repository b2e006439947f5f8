"""Standard errors, bands and leverage come from one covariance, whatever the loss or the penalty."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import regresso
from regresso.learners.terms import describe


def clustered(seed, groups=60, size=15):
    """Both the noise and `z` are mostly shared within a group, and the noise grows with `x`."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), size)
    x, z = rng.random(len(g)), rng.normal(size=groups)[g] + 0.1 * rng.normal(size=len(g))
    noise = rng.normal(size=groups)[g] + (0.2 + x) * rng.normal(size=len(g))
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": np.sin(5 * x) + z + noise})


def stderr_of(model, term):
    return model.coefficients.filter(term=term)["stderr"][0]


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize(
    "ours, theirs",
    [({}, {}), ({"stderr": "hc3"}, {"cov_type": "HC3"}), ({"group": "g"}, {"cov_type": "cluster"})],
    ids=["classical", "hc3", "cluster"],
)
def test_bands_follow_the_standard_errors(ours, theirs, is_stored, monkeypatch, tmp_path):
    table = clustered(0)
    monkeypatch.setattr(describe, "MOST_STORED_COLUMNS", 3 if is_stored else 2)
    regresso.fit(table, formula="y ~ poly(x, 2) + z", **ours).save(tmp_path / "m.json")
    model = regresso.load(tmp_path / "m.json")
    assert (model.record.covariance is not None) == is_stored
    peer = smf.ols("y ~ x + I(x**2) + z", table).fit(
        **theirs, cov_kwds={"groups": table.g} if "group" in ours else None
    )
    covariance, reach = (
        peer.cov_params().to_numpy(),
        stats.t.ppf(0.975, 59 if "group" in ours else peer.df_resid),
    )
    for term, columns, basis in [
        ("z", [3], lambda v: v[:, None]),
        ("poly(x)", [1, 2], lambda v: np.c_[v, v**2]),
    ]:
        curve = model.effect(term)
        centred = basis(curve["value"].to_numpy()) - peer.model.exog[:, columns].mean(axis=0)
        expected = np.sqrt(np.einsum("ij,jk,ik->i", centred, covariance[np.ix_(columns, columns)], centred))
        # Without a stored covariance, a curve's band is tabulated and straight between its points.
        tolerance = 1e-8 if is_stored or term == "z" else 1e-2
        assert_allclose((curve["upper"] - curve["effect"]) / reach, expected, rtol=tolerance)
    assert_allclose(model.diagnostics(table)["leverage"], peer.get_influence().hat_matrix_diag)


@pytest.mark.parametrize("loss", ["squared", "huber", "absolute"])
@pytest.mark.parametrize("formula", ["y ~ poly(x, 3) + z", "y ~ s(x) + z"])
def test_groups_cluster_beside_a_smooth_or_a_robust_loss(loss, formula):
    fits = [
        regresso.fit(clustered(seed), formula=formula, loss=loss, group="g", folds="none")
        for seed in range(40)
    ]
    assert {fit.record.coefficients.method for fit in fits} == {"cluster"}
    spread = np.std([fit.coefficients.filter(term="z")["estimate"][0] for fit in fits], ddof=1)
    assert np.mean([stderr_of(fit, "z") for fit in fits]) == pytest.approx(spread, rel=0.3)
    naive = regresso.fit(
        clustered(0), formula=formula, loss=loss, group="g", stderr="classical", folds="none"
    )
    assert stderr_of(naive, "z") < 0.5 * stderr_of(fits[0], "z")


@pytest.mark.parametrize("loss, formula", [("squared", "y ~ s(x) + z"), ("huber", "y ~ x + z")])
def test_hc3_allows_for_uneven_noise_in_any_fit(loss, formula):
    found = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, z = rng.random(400), rng.normal(size=400)
        table = {"x": x, "z": z, "y": x + z + z * rng.normal(size=400)}
        model = regresso.fit(table, formula=formula, loss=loss, stderr="hc3", folds="none")
        found.append(model.coefficients.filter(term="z").select("estimate", "stderr").row(0))
    estimates, stderrs = np.array(found).T
    assert stderrs.mean() == pytest.approx(estimates.std(ddof=1), rel=0.25)


@pytest.mark.parametrize("options", [{"formula": "y ~ s(x) + z"}, {"target": "y", "drop": "g"}], ids=str)
def test_stored_and_rebuilt_leverage_agree(options, monkeypatch):
    table = clustered(1)
    stored = regresso.fit(table, **options)
    monkeypatch.setattr(describe, "MOST_STORED_COLUMNS", 0)
    rebuilt = regresso.fit(table, **options)
    assert stored.record.covariance and not rebuilt.record.covariance
    assert_allclose(stored.diagnostics(table)["leverage"], rebuilt.diagnostics(table)["leverage"], rtol=1e-6)
    assert stored.diagnostics(table)["leverage"].sum() == pytest.approx(stored.statistics["dof"])


@pytest.mark.parametrize("formula", ["y ~ intercept + z - 1", "y ~ intercept + z", "y ~ z + intercept - 1"])
@pytest.mark.parametrize("is_stored", [True, False])
def test_a_column_may_be_called_intercept(formula, is_stored, monkeypatch):
    table = clustered(2).rename(columns={"x": "intercept"})
    monkeypatch.setattr(describe, "MOST_STORED_COLUMNS", 10 * is_stored)
    model, peer = regresso.fit(table, formula=formula), smf.ols(formula, table).fit()
    assert_allclose(model.diagnostics(table)["leverage"], peer.get_influence().hat_matrix_diag)
    assert model.statistics["r2"] == pytest.approx(peer.rsquared)
    assert model.coefficients["term"].n_unique() == len(peer.params) and len(model.variance_inflation) == 2


def test_without_an_intercept_a_band_still_turns_about_the_mean():
    table = clustered(3)
    model = regresso.fit(table, formula="y ~ x + z - 1")
    curve, reach = model.effect("x"), stats.t.ppf(0.975, len(table) - 2)
    expected = np.abs(curve["value"].to_numpy() - table.x.mean()) * stderr_of(model, "x") * reach
    assert_allclose(curve["upper"] - curve["effect"], expected)


@pytest.mark.parametrize(
    "options",
    [{"loss": "huber", "stderr": "hc3"}, {"loss": "absolute"}, {"loss": "quantile:0.8", "group": "g"}],
    ids=str,
)
def test_robust_errors_beside_a_smooth_allow_for_uneven_noise(options):
    found = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        z, c = rng.normal(size=1000), (rng.random(1000) < 0.2) * 1.0
        table = {"z": z, "c": c, "g": np.arange(1000) // 5, "y": z + (1 + 7 * c) * rng.normal(size=1000)}
        model = regresso.fit(table, formula="y ~ c + s(z)", folds="none", **options)
        found.append(model.coefficients.filter(term="c").select("estimate", "stderr").row(0))
    estimates, stderrs = np.array(found).T
    assert 0.7 < np.median(stderrs) / estimates.std() < 1.4


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_errors_that_assume_even_noise_say_when_it_is_not(loss):
    def is_noted(y, **options):
        model = regresso.fit(
            {"x": x, "y": y, "w": x**-2}, formula="y ~ x", loss=loss, folds="none", **options
        )
        return any("assume one size" in note for note in model.notes)

    rng = np.random.default_rng(0)
    x = rng.uniform(1, 100, 300)
    y = x * rng.normal(1, 0.2, 300)
    assert is_noted(y) and not is_noted(y, stderr="hc3") and not is_noted(y, weights="w")
    assert not any(is_noted(x + rng.standard_t(3, 300)) for _ in range(20))
