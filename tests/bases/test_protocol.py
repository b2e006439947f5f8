import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from regresso.bases import Fourier, Levels, Line, Polynomial, Radial, Spline, radial
from regresso.bases.tails import CURVE_REACH, LINE_REACH
from regresso.learners.terms.coefficients import conversion_of
from regresso.terms.expression import column
from regresso.terms.term import Factor, Term

X = np.random.default_rng(0).uniform(0, 4, 300)
KNOTS = np.array([0.0, 0.5, 2, 3, 4])
BASES = [
    (Line(2.0, 3.0), "line"),
    (Spline(KNOTS[[0, -1]], 1), "line"),
    (Spline(KNOTS, missing=True), "curve"),
    (Spline(KNOTS, 2, cyclic=True), "cycle"),
    (Fourier(3.0, 2), "cycle"),
    (Polynomial.orthogonal([X], 3), "curve"),
    (Radial.of([X], 5), "curve"),
    (Levels(np.arange(4.0), missing=True), "levels"),
]


@pytest.mark.parametrize(("basis", "shape"), BASES)
def test_every_basis_describes_itself(basis, shape):
    assert basis.shape == shape
    grid = basis.grid(0.0, 4.0, 50)
    assert (np.diff(grid) > 0).all() and 0 <= grid[0] < grid[-1] <= 4
    values = basis.evaluate(grid)
    assert values.value.shape == (basis.width, len(grid))
    assert basis.degrees.shape == (basis.size,) and basis.degrees.any() == isinstance(basis, Polynomial)
    if basis.missing:
        assert_array_equal(basis.evaluate(np.array([np.nan])).dense(basis.size)[:, 0], np.eye(basis.size)[-1])
    columns = values.dense(basis.size)
    modes = basis.modes(columns.mean(axis=1), alone=True)
    assert {len(variances) for variances in modes.components.values()} == {modes.matrix.shape[1]}
    if isinstance(basis, Spline | Levels):
        assert_allclose((columns.T @ modes.matrix).mean(axis=0), 0, atol=1e-12)


def test_degrees_are_total_degrees():
    assert Polynomial.orthogonal([X, X**2], 2).degrees.tolist() == [1, 1, 2, 2, 2]


@pytest.mark.parametrize(("spline", "reach"), [(Spline(KNOTS), CURVE_REACH), (BASES[1][0], LINE_REACH)])
def test_tails_continue_a_straight_spline_as_far_as_their_reach(spline, reach):
    coef = 3 * spline.centres
    x = np.linspace(-100, 100, 801)
    found = spline.evaluate(x).combine(coef) + sum(tail.extra(x) for tail in spline.tails(coef))
    assert_allclose(found, 3 * np.clip(x, -4 * reach, 4 + 4 * reach), atol=1e-12)


def test_cycles_and_lines_have_no_tails():
    assert Spline(KNOTS, 2, cyclic=True).tails(np.ones(4)) == Line().tails(np.ones(1)) == ()


@pytest.mark.parametrize("weights", [None, 1 + X])
def test_a_penalised_curve_reports_the_slope_of_its_least_squares_line(weights):
    term = Term("s(x)", (Factor((column("x"),), Spline(KNOTS)),))
    coef = np.random.default_rng(1).normal(size=term.size)
    conversion = conversion_of(term, {}, {"x": X}, weights, penalised=True)
    line = np.polyfit(X, term.values({"x": X}).combine(coef), 1, w=None if weights is None else weights**0.5)
    assert conversion.labels == ["s(x) (average slope)"]
    assert_allclose(conversion.matrix @ coef, line[:1])


@pytest.mark.parametrize("most_expanded", [0.0, np.inf])
def test_bumps_agree_whether_or_not_distances_are_expanded(most_expanded, monkeypatch):
    monkeypatch.setattr(radial, "MOST_EXPANDED", most_expanded)
    basis = Radial.of([X], 6)
    expected = np.exp(-(((X - basis.centres) / basis.widths) ** 2) / 2)
    assert_allclose(basis.evaluate(X).value, expected, atol=1e-13)


def test_fitting_loads_nothing_that_only_exports_need():
    script = (
        "import sys, regresso; regresso.fit({'x': [1, 2, 3, 5], 'y': [1, 3, 4, 4]}, formula='y ~ x');"
        "sys.exit('regresso.graph' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("stray", [5.0, 4.0, 0.0, 2.5, -1.0, 9.0, np.nan, np.inf])
def test_many_rows_of_levels_are_read_as_few_are(stray):
    import numba  # noqa: F401 (long columns are looked up only where it is loaded)

    basis = Levels(np.array([1.0, 2, 3, 5]), missing=True, reference=True, omitted=1)
    x = np.array([1, 2, 3, 5, stray])
    few, many = (basis.evaluate(own).dense(basis.size) for own in (x, np.tile(x, 1000)))
    assert np.array_equal(many, np.tile(few, 1000))
