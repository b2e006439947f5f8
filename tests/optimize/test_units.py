"""`minimize` reaches the same point whatever units the variables have."""

import math

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der, rosen_hess, rosen_hess_prod

from regresso.optimize import METHODS, minimize

UNITS = [(1e-6, 1e5), (1e9, 1e9), (1e-9, 1e-9), (1.0, 1e12), (0.003, 1.0)]


@pytest.mark.parametrize("units", UNITS, ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_valleys_floor_in_any_units(method, units):
    s = np.array(units)
    found = minimize(lambda x: rosen(x / s), s * [0.5, 0.8], lambda x: rosen_der(x / s) / s, method=method)
    assert found.converged
    np.testing.assert_allclose(found.x / s, 1, atol=1e-5)
    np.testing.assert_array_equal(found.trace.x[0], s * [0.5, 0.8])
    assert found.grad_norm == np.abs(rosen_der(found.x / s) / s).max()


@pytest.mark.parametrize("units", UNITS, ids=str)
@pytest.mark.parametrize("given", ["nothing", "both", "hess", "hessp"])
def test_a_start_of_zero_needs_to_say_nothing_of_the_units(given, units):
    s = np.array(units)
    options = {
        "nothing": {},
        "both": {"grad": True},
        "hess": {"hess": lambda x: rosen_hess(x / s) / np.outer(s, s)},
        "hessp": {"hessp": lambda x, v: rosen_hess_prod(x / s, v / s) / s},
    }[given]

    def fun(x):
        return (rosen(x / s), rosen_der(x / s) / s) if given == "both" else rosen(x / s)

    found = minimize(fun, [0, 0], **options)
    assert found.converged
    np.testing.assert_allclose(found.x / s, 1, atol=1e-5)


def test_a_saturation_whose_parameters_differ_by_six_powers_of_ten():
    x = np.linspace(80, 760, 14)
    y = 239 * (1 - np.exp(-5.5e-4 * x))
    found = minimize(lambda b: np.sum((y - b[0] * (1 - np.exp(-b[1] * x))) ** 2), [500, 1e-4])
    assert found.converged
    np.testing.assert_allclose(found.x, [239, 5.5e-4], rtol=1e-6)


def test_many_variables_in_mixed_units():
    rng = np.random.default_rng(0)
    s, centre = 10 ** rng.uniform(-6, 6, 300), rng.standard_normal(300)
    found = minimize(
        lambda x: np.cosh(x / s - centre).sum(), np.zeros(300), lambda x: np.sinh(x / s - centre) / s
    )
    assert found.converged
    np.testing.assert_allclose(found.x / s, centre, atol=1e-6)


def test_bounds_and_a_given_tolerance_keep_the_users_units():
    s = np.array([1e-7, 3e6])
    found = minimize(lambda x: rosen(x / s), s * 0.1, bounds=(0, s * [0.5, 9]))
    assert found.converged and found.x[0] == 0.5 * s[0]
    assert found.x[1] == pytest.approx(0.25 * s[1], rel=1e-6)
    found = minimize(lambda x: rosen(x / s), s * 0.1, lambda x: rosen_der(x / s) / s, tol=1e-3)
    assert found.status == "gradient" and found.grad_norm <= 1e-3


def test_measuring_may_leave_the_functions_domain():
    found = minimize(lambda x: (x[0] - 2) ** 2 + 1e-9 * (x[1] - math.log(x[1])), [0, 1])
    np.testing.assert_allclose(found.x, [2, 1], atol=1e-6)


def test_rescaling_can_be_turned_off():
    s = np.array([1e-3, 1e3])
    runs = [
        minimize(
            lambda x: np.sum((x / s - 1) ** 2), [0, 0], method="gd", step="armijo", max_iter=50, rescale=on
        )
        for on in (True, False)
    ]
    assert [run.converged for run in runs] == [True, False]


@pytest.mark.parametrize("power", [*range(-20, -8), *range(-8, 21, 4)])
@pytest.mark.parametrize("given", ["nothing", "newton", "bounds", "zero"])
def test_differenced_gradients_serve_at_every_scale(given, power):
    for s in 10.0 ** np.array([[power, 0], [power, power]]):
        options = {"newton": {"method": "newton"}, "bounds": {"bounds": (-2 * s, s * [0.5, 2])}}.get(
            given, {}
        )
        found = minimize(lambda x, s=s: rosen(x / s), s * [-1.2, 1] * (given != "zero"), **options)
        assert found.converged
        np.testing.assert_allclose(found.x / s, [0.5, 0.25] if given == "bounds" else 1, atol=1e-4)


@pytest.mark.parametrize("unit", [1e-20, 1e-12, 1e20])
def test_a_function_that_overflows_one_difference_away(unit):
    found = minimize(lambda x: np.cosh(x[0] / unit - 2), [0.0])
    assert found.converged and found.x[0] / unit == pytest.approx(2, abs=1e-6)


@pytest.mark.parametrize(("constant", "factor"), [(1e9, 1), (1e12, 1), (-1e14, 1), (1, 1e-12)])
@pytest.mark.parametrize(
    "function",
    [
        lambda w: 100 * (w[0] ** 2 - w[1]) ** 2 + (w[0] - 1) ** 2,
        lambda w: np.cosh(w[0] - 1) - 1 + np.log1p((w[1] - w[0]) ** 2),
    ],
    ids=["valley", "cosh"],
)
def test_a_large_constant_leaves_the_minimum_within_its_rounding(function, constant, factor):
    result = minimize(lambda w: constant + factor * function(w), [-1.2, 1])
    assert result.converged
    assert factor * function(result.x) <= np.spacing(abs(constant))
    assert "rounded to" in result.message
