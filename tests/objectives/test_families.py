"""The families against statsmodels, SciPy, finite differences and simulation."""

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.metrics import mean_tweedie_deviance
from statsmodels.genmod import families as theirs

from regresso import RegressoError
from regresso.linalg.dataset import Dataset
from regresso.objectives.families import (
    Binomial,
    Gamma,
    NegativeBinomial,
    Poisson,
    Tweedie,
    estimate_power,
    estimate_theta,
    family_named,
)
from tests.objectives.draws import draw

PAIRS = [
    (Poisson(), theirs.Poisson()),
    (Gamma(), theirs.Gamma(theirs.links.Log())),
    (Tweedie(1.3), theirs.Tweedie(var_power=1.3)),
    (Tweedie(1.8), theirs.Tweedie(var_power=1.8)),
    (Tweedie(3), theirs.InverseGaussian(theirs.links.Log())),
    (Tweedie(0), theirs.Gaussian(theirs.links.Log())),
    (NegativeBinomial(2.5), theirs.NegativeBinomial(alpha=0.4)),
]
FAMILIES = [family for family, _ in PAIRS] + [Binomial(), Tweedie(-1.0)]
OTHER_LINKS = [Poisson(link_name="identity"), Binomial(link_name="log"), Tweedie(0, link_name="identity")]


@pytest.mark.parametrize(("family", "oracle"), PAIRS, ids=lambda family: getattr(family, "name", ""))
def test_deviance_and_likelihood_are_those_of_statsmodels(family, oracle):
    rng = np.random.default_rng(0)
    mean, weights = np.exp(rng.normal(1, 1, 300)), rng.uniform(0.5, 30, 300)
    y, dispersion = draw(family, mean, rng), 1.0 if family.has_fixed_dispersion else 0.7
    assert weights @ family.deviance(y, mean) == pytest.approx(oracle.deviance(y, mean, weights), rel=1e-11)
    expected = oracle.loglike(y, mean, weights, scale=dispersion)
    assert family.log_likelihood(y, mean, weights, dispersion) == pytest.approx(expected, rel=1e-10)


def test_binomial_weights_are_trials():
    rng = np.random.default_rng(0)
    mean, trials = rng.uniform(0.05, 0.95, 100), rng.integers(1, 9, 100)
    wins = rng.binomial(trials, mean)
    expected = stats.binom.logpmf(wins, trials, mean).sum()
    assert Binomial().log_likelihood(wins / trials, mean, trials * 1.0) == pytest.approx(expected, rel=1e-12)


def test_a_negative_power_has_the_deviance_of_scikit_learn():
    y, mean = np.array([-1.0, 0.0, 2.0]), np.array([0.5, 1.0, 3.0])
    assert Tweedie(-1.0).deviance(y, mean).mean() == pytest.approx(mean_tweedie_deviance(y, mean, power=-1))


@pytest.mark.parametrize("family", FAMILIES + OTHER_LINKS, ids=repr)
def test_derivatives_with_an_offset(family):
    rng = np.random.default_rng(1)
    mean, h = rng.uniform(0.2, 0.8, 50), 1e-6
    y = draw(family, mean, rng)
    family = family.on(Dataset(np.empty((50, 0)), y, offset=rng.normal(size=50)))
    fitted = family.link(mean)
    assert family.mean(fitted) == pytest.approx(mean)
    slope = (family.loss(y, fitted - h) - family.loss(y, fitted + h)) / (2 * h)
    assert family.score(y, fitted) == pytest.approx(slope, rel=1e-6, abs=1e-7)
    bend = (family.score(y, fitted - h) - family.score(y, fitted + h)) / (2 * h)
    assert family.curvature(y, fitted) == pytest.approx(bend, rel=1e-6, abs=1e-7)
    assert family.information(fitted) == pytest.approx(family.curvature(mean, fitted))


@pytest.mark.parametrize("family", FAMILIES + OTHER_LINKS, ids=repr)
def test_far_fitted_values_do_not_overflow(family):
    y, fitted = np.full(5, 0.5), np.array([-1e9, -800, 0, 800, 1e9])
    for values in (family.loss(y, fitted), family.score(y, fitted) ** 2, family.curvature(y, fitted)):
        assert np.isfinite(values).all()
    assert (family.information(fitted) > 0).all() and (family.newton_curvature(y, fitted) > 0).all()


def test_theta_maximises_the_likelihood():
    rng = np.random.default_rng(2)
    mean, weights = np.exp(rng.normal(1, 1, 500)), rng.uniform(0, 2, 500)
    y = draw(NegativeBinomial(3.0), mean, rng)
    best = optimize.minimize_scalar(lambda t: -weights @ stats.nbinom.logpmf(y, t, t / (t + mean)), (1, 3, 9))
    assert estimate_theta(y, mean, weights) == pytest.approx(best.x, rel=1e-6)
    assert estimate_theta(np.round(mean), mean) == 1e6


@pytest.mark.parametrize("power", [1.2, 1.7])
def test_the_power_is_recovered(power):
    rng = np.random.default_rng(3)
    mean = np.exp(rng.normal(0, 1, 5000))
    assert estimate_power(draw(Tweedie(power), mean, rng), mean) == pytest.approx(power, abs=0.02)


@pytest.mark.parametrize("family", [Poisson(), Gamma(), Tweedie(1.5), NegativeBinomial(2.5)], ids=repr)
@pytest.mark.parametrize("share", [0.05, 0.95])
def test_quantiles_hold_their_share_of_draws(family, share):
    rng = np.random.default_rng(4)
    mean = np.exp(rng.normal(2, 3, 10_000))
    y, bound = draw(family, mean, rng), family.quantile_at(share, mean)
    assert np.mean(y < bound) - 0.007 < share < np.mean(y <= bound) + 0.007
    assert family.quantile_at(share, mean[:20]) == pytest.approx(bound[:20], rel=2e-3)


@pytest.mark.parametrize("family", [*FAMILIES, *OTHER_LINKS[:2], Tweedie(), NegativeBinomial()], ids=repr)
def test_a_record_names_its_family(family):
    record = family.record()
    assert family_named(record.name, record.link) == family


@pytest.mark.parametrize(
    ("name", "link", "message"),
    [
        ("poison", None, "Did you mean `poisson`"),
        ("tweedie:0.5", None, "at most 0 or at least 1"),
        ("tweedie:x", None, "needs a number"),
        ("gamma:2", None, "takes no number"),
        ("poisson", "logit", "has no link `logit`"),
    ],
)
def test_bad_names_are_explained(name, link, message):
    with pytest.raises(RegressoError, match=message):
        family_named(name, link)


def test_quantiles_of_huge_counts_are_about_a_gammas():
    means = np.array([1e9, 1e40, 1e100])
    found = family_named("negative-binomial:2").quantile_at(0.9, means)
    np.testing.assert_allclose(found, stats.gamma.ppf(0.9, 2, scale=means / 2), rtol=1e-6)
