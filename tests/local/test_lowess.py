"""Lowess, against statsmodels and on the inputs where the classic algorithm fails."""

import subprocess
import sys

import numpy as np
import pytest

from regresso import DataError, lowess


@pytest.mark.parametrize("draw", ["uniform", "lognormal", "standard_cauchy"])
@pytest.mark.parametrize(("n", "frac"), [(30, 0.5), (400, 0.05), (400, 1.0), (2000, 0.2)])
@pytest.mark.parametrize("iterations", [0, 3])
def test_equals_statsmodels(draw, n, frac, iterations):
    peer = pytest.importorskip("statsmodels.nonparametric.smoothers_lowess")
    rng = np.random.default_rng(n)
    x = getattr(rng, draw)(size=n)
    y = np.arctan(3 * x) + rng.standard_t(3, n) / 3
    expected = peer.lowess(y, x, frac=frac, it=iterations, return_sorted=False)
    np.testing.assert_allclose(lowess(x, y, frac=frac, iterations=iterations), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("n", [25, 300])
@pytest.mark.parametrize("frac", [0.25, 0.4, 2 / 3, 1.0])
@pytest.mark.parametrize("place", [0.1, 0.5])
def test_a_spike_on_a_line_is_removed(n, frac, place):
    x = np.arange(n) / 7
    y = 2 * x + 1
    y[int(place * n)] += 500
    np.testing.assert_allclose(lowess(x, y, frac=frac), 2 * x + 1, atol=1e-7)


def test_tied_values_are_averaged():
    x, y = np.tile([3.0, 1.0, 2.0], 40), np.random.default_rng(0).normal(size=120)
    assert lowess(x, y, frac=0.1, iterations=0) == pytest.approx(np.tile(y.reshape(40, 3).mean(axis=0), 40))
    assert lowess(np.ones(120), y, iterations=0) == pytest.approx(y.mean())


def test_units_and_row_order_change_nothing():
    rng = np.random.default_rng(1)
    x, y, order = rng.integers(300, size=900), rng.normal(size=900), rng.permutation(900)
    expected = lowess(x, y, 0.2)
    for other in (x * 1e-14, x * 1e100, x + 1.7e12, x.astype("datetime64[D]")):
        np.testing.assert_allclose(lowess(other[order], y[order], 0.2), expected[order], atol=1e-9)


def test_the_shortest_inputs_come_back():
    assert lowess([1], [5]) == [5]
    assert lowess([1, 2], [5, 7]) == pytest.approx([5, 7])


@pytest.mark.parametrize("x", [[1, 2], [1, np.nan, 3], ["a", "b", "c"], np.eye(3), []])
def test_bad_input_is_refused(x):
    with pytest.raises(DataError, match="x"):
        lowess(x, [1, 2, 3])


def test_scikit_learn_is_not_loaded():
    script = "import sys, regresso; regresso.lowess([1, 2], [1, 2]); sys.exit('sklearn' in sys.modules)"
    assert not subprocess.run([sys.executable, "-c", script]).returncode
