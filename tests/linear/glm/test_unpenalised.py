"""Maximum likelihood against statsmodels, in memory and in parts, and where there is no maximum."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

from regresso import DataError
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import DenseDesign
from regresso.linalg.designs.layered import LayeredDesign
from regresso.linalg.designs.terms import TermDesign
from regresso.linear.smoothing.least_squares import PenalisedLeastSquares
from regresso.linear.smoothing.reml import Prior
from regresso.linear.smoothing.system import minimise_smooth
from regresso.linear.unpenalised import fit_unpenalised
from regresso.objectives.families import Binomial, Gamma, NegativeBinomial, Poisson, Tweedie, family_named
from tests.linear.glm.problems import problem, rows_of, streamed, violation
from tests.objectives.draws import draw

LOG = sm.families.links.Log()
PAIRS = [
    (Poisson(), sm.families.Poisson()),
    (Gamma(), sm.families.Gamma(LOG)),
    (Tweedie(1.5), sm.families.Tweedie(var_power=1.5)),
    (Tweedie(0), sm.families.Gaussian(LOG)),
    (NegativeBinomial(2.0), sm.families.NegativeBinomial(alpha=0.5)),
    (Binomial(), sm.families.Binomial()),
]


def fitted(family, data, in_parts=False, intercept=True):
    return fit_unpenalised(family, *(streamed(data) if in_parts else (data, data)), intercept)


def parameters(solution):
    return np.append(solution.intercept, solution.coef)


def oracle(family, data, intercept=True, **options):
    data = rows_of(data, np.arange(data.n_rows)[data.used_rows()])
    X = sm.add_constant(data.design.array) if intercept else data.design.array
    model = sm.GLM(data.targets[:, 0], X, family, data.offset, var_weights=data.weights)
    return model.fit(atol=1e-12, rtol=1e-12, tol_criterion="params", **options)


@pytest.mark.parametrize(("family", "theirs"), PAIRS, ids=[family.name for family, _ in PAIRS])
@pytest.mark.parametrize(("in_parts", "intercept"), [(False, True), (True, True), (False, False)])
def test_coefficients_and_standard_errors_are_those_of_statsmodels(family, theirs, in_parts, intercept):
    data = problem(family)
    solution, _ = fitted(family, data, in_parts, intercept)
    expected = oracle(theirs, data, intercept, scale=1.0)
    assert solution.evidence.converged and not solution.evidence.separation
    assert_allclose(parameters(solution)[not intercept :], expected.params, rtol=1e-8, atol=1e-10)
    stderr = np.linalg.norm(np.linalg.inv(solution.factor.R), axis=1)
    assert_allclose(stderr, expected.bse[int(intercept) :], rtol=1e-8)


@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
@pytest.mark.parametrize(
    ("name", "link"), [("poisson", "identity"), ("gamma", "identity"), ("binomial", "log")]
)
def test_links_that_can_leave_the_range(name, link):
    rng, family = np.random.default_rng(0), family_named(name, link)
    X = rng.random((600, 2))
    data = Dataset(X, draw(family, 0.2 + 0.5 * X[:, 0], rng))
    theirs = getattr(sm.families, name.title())(getattr(sm.families.links, link.title())())
    expected = oracle(theirs, data, start_params=[family.link(0.4), 0, 0])
    assert_allclose(parameters(fitted(family, data)[0]), expected.params, atol=1e-8)


def test_a_maximum_on_the_edge_of_the_range_stays_inside():
    rng = np.random.default_rng(0)
    X = rng.random((300, 1))
    solution, _ = fitted(Poisson(link_name="identity"), Dataset(X, rng.poisson(9 * X[:, 0] ** 3)))
    assert pytest.approx((X @ solution.coef + solution.intercept).min(), abs=1e-6) == 0


def test_least_squares_takes_the_offset_from_the_target():
    data = problem(Tweedie(0))
    expected = oracle(sm.families.Gaussian(), data).params
    assert_allclose(parameters(fitted(family_named("normal"), data)[0]), expected, rtol=1e-9)


@pytest.mark.parametrize("in_parts", [False, True])
def test_theta_and_the_coefficients_maximise_the_likelihood_together(in_parts):
    data = problem(NegativeBinomial(2.0))
    solution, family = fitted(NegativeBinomial(), data, in_parts)
    expected = oracle(sm.families.NegativeBinomial(alpha=1 / family.theta), data)
    assert_allclose(parameters(solution), expected.params, rtol=1e-8)
    y, mean, weights = expected.model.endog, expected.mu, expected.model.var_weights
    best = optimize.minimize_scalar(lambda t: -weights @ stats.nbinom.logpmf(y, t, t / (t + mean)), (1, 2, 9))
    assert family.theta == pytest.approx(best.x, rel=1e-6) and solution.evidence.converged


def test_the_power_is_estimated_with_the_fit():
    data = problem(Tweedie(1.3), 3000).with_weights(None)
    solution, family = fitted(Tweedie(), data)
    assert family.power == pytest.approx(1.3, abs=0.03) and solution.evidence.converged
    assert_allclose(solution.coef, fitted(family.fixed(), data)[0].coef, rtol=1e-8)


def test_collinear_constant_and_far_columns():
    data = problem(Poisson())
    X = data.design.array
    wider = data.with_design(np.column_stack([X[:, :3], X[:, 3] + 1e7, X[:, 2], np.full(len(X), 3.0)]))
    plain, solution = fitted(Poisson(), data)[0].coef[:, 0], fitted(Poisson(), wider)[0]
    assert_allclose(solution.coef[:, 0], [*plain[:2], plain[2] / 2, plain[3], plain[2] / 2, 0], rtol=1e-6)
    assert solution.evidence.rank == 4 and solution.groups[0].tolist() == [2, 4]


@pytest.mark.parametrize("awkward", ["nothing", "a rare level", "a far row"])
def test_a_start_from_a_sample_ends_at_the_minimum(awkward):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90_000, 3))
    y = rng.poisson(np.exp(0.5 * X[:, 0] - 1))
    if awkward == "a rare level":
        X[:, 2] = 0
        X[:2, 2], y[:2] = 1, [0, 9]
    X[5, 0] += 400 * (awkward == "a far row")
    solution, _ = fitted(Poisson(), Dataset(X, y))
    assert violation(X, y, solution.coef[:, 0], solution.intercept, 1, 0, 0) < 1e-9
    assert solution.evidence.iterations < 15


def with_empty_level(family, level):
    data = problem(family)
    levels = np.arange(data.n_rows) % 4
    X = np.column_stack([data.design.array, levels[:, None] == [1, 2, 3]])
    return Dataset(
        X, data.targets[:, 0] * (levels != level), data.weights, offset=data.offset
    ), levels != level


@pytest.mark.parametrize("family", [Poisson(), Tweedie(1.5), NegativeBinomial(), Binomial()], ids=repr)
@pytest.mark.parametrize(("level", "columns", "in_parts"), [(2, (5,), False), (0, (4, 5, 6), True)])
def test_a_level_with_only_zeros_is_named(family, level, columns, in_parts):
    data, others = with_empty_level(family, level)
    solution, found = fitted(family, data, in_parts)
    separation = solution.evidence.separation
    assert (separation.columns, separation.intercept) == (columns, level == 0)
    assert separation.rows == np.count_nonzero(data.weights[~others])
    assert solution.evidence.rank == 7 and solution.evidence.converged and abs(solution.coef).max() < 60
    expected = fitted(found.fixed(), rows_of(data, np.flatnonzero(others)))[0]
    assert_allclose(solution.coef[:4], expected.coef[:4], rtol=1e-6)


def test_complete_separation_ends_in_finite_coefficients():
    X = np.random.default_rng(0).normal(size=(500, 2))
    y = (X[:, 0] + X[:, 1] > 0.3) * 1.0
    solution, family = fitted(Binomial(), Dataset(X, y))
    assert solution.evidence.separation.columns == (0, 1) and solution.evidence.iterations < 45
    assert_allclose(family.mean(X @ solution.coef[:, 0] + solution.intercept), y, atol=1e-5)


@pytest.mark.parametrize("target", [0.0, 3.0])
def test_a_constant_target(target):
    X = np.random.default_rng(0).normal(size=(50, 2))
    solution, _ = fitted(Poisson(), Dataset(X, np.full(50, target)))
    assert np.exp(solution.intercept[0]) == pytest.approx(target, abs=1e-8) and solution.evidence.converged
    assert abs(solution.coef).max() < 1e-9 and bool(solution.evidence.separation) == (not target)


def test_a_target_out_of_range_is_named_by_its_row():
    data = problem(Poisson())
    data.targets[333] = -1
    with pytest.raises(DataError, match=r"0 or more \(first -1, at row 333\)"):
        fitted(Poisson(), data, in_parts=True)


def smoothed(family, data, in_parts):
    def layered(part):
        dense = DenseDesign(part.design.array)
        return part.with_design(LayeredDesign(dense, TermDesign([], part.n_rows)))

    rows, sample = streamed(data) if in_parts else (data, data)
    rows, sample = rows.map(layered), layered(sample)
    safe = family.first_target(sample)
    start = rows.map(lambda part: Dataset(part.design, safe(part.targets), part.weights))
    first = PenalisedLeastSquares(start, [Prior(np.eye(data.n_features), {})], [])
    first.tune(2)
    return minimise_smooth(family, rows, sample, first, 30)


@pytest.mark.parametrize("family", [Poisson(), Gamma(), NegativeBinomial(), Binomial()], ids=repr)
@pytest.mark.parametrize("in_parts", [False, True])
def test_the_smoothing_loop_finds_the_same_fit_when_nothing_is_penalised(family, in_parts):
    data = problem(family)
    data.offset -= 12
    (expected, own), found = fitted(family, data), smoothed(family, data, in_parts)
    stderr = np.linalg.norm(np.linalg.inv(expected.factor.R), axis=1)
    assert (abs(found.coef - expected.coef[:, 0]) < 0.2 * stderr).all()
    assert (found.objective.parameter or 0) == pytest.approx(own.parameter or 0, rel=0.01)
    assert found.converged and not found.separation


@pytest.mark.parametrize("family", [Poisson(), Tweedie(1.5), Binomial()], ids=repr)
def test_the_smoothing_loop_names_a_level_with_only_zeros(family):
    assert smoothed(family, with_empty_level(family, 2)[0], False).separation.columns == (5,)
