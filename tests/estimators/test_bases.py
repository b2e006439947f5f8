"""The transformers against their definitions, on inputs that take each of their routes."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline
from sklearn.preprocessing import PolynomialFeatures

import regresso
from regresso import FourierBasis, PolynomialBasis, RadialBasis, SplineBasis


@pytest.mark.parametrize(("columns", "degree"), [(1, 9), (2, 6), (4, 4), (9, 2)])
def test_polynomials_are_products_in_scikit_learns_order(columns, degree):
    X = np.random.default_rng(columns).normal(size=(200, columns))
    peer = PolynomialFeatures(degree).fit(X)
    assert_allclose(PolynomialBasis(degree, orthogonal=False).fit_transform(X), peer.transform(X)[:, 1:])
    ladders = []
    for x in X.T:
        Q, R = np.linalg.qr(np.vander(x, degree + 1, increasing=True))
        ladders.append(Q * np.sign(np.diag(R)) * len(x) ** 0.5)
    products = [
        np.prod([ladder[:, k] for ladder, k in zip(ladders, row)], axis=0) for row in peer.powers_[1:]
    ]
    assert_allclose(PolynomialBasis(degree).fit_transform(X), np.transpose(products), rtol=1e-7, atol=1e-8)


def test_a_column_of_few_values_spoils_no_other():
    x = np.random.default_rng(0).normal(size=90)
    X = np.column_stack([np.full(90, 0.1), x > 0, x])
    found = PolynomialBasis(4, interactions=False).fit_transform(X)
    assert_array_equal(found[:, 8:], PolynomialBasis(4).fit_transform(x[:, None]))
    assert np.linalg.matrix_rank(np.column_stack([np.ones(90), found])) == 6 and np.abs(found).max() < 99


def test_harmonics_of_timestamps_keep_their_digits():
    X = np.random.default_rng(0).integers(1.6e9, 1.8e9, size=(5, 2))
    turns = [[mpmath.mpf(int(2 * k * x % 172_800)) / 86_400 for x in row for k in range(1, 38)] for row in X]
    expected = [[float(wave(turn)) for turn in row for wave in (mpmath.sinpi, mpmath.cospi)] for row in turns]
    assert_allclose(FourierBasis(86_400, 37).fit_transform(X), expected, rtol=0, atol=1e-13)


def test_the_sine_at_the_nyquist_frequency_is_zero():
    for period in (*range(2, 62, 2), 168, 366):
        waves = FourierBasis(period, period // 2).fit_transform(np.arange(-period, period)[:, None])
        assert not waves[:, -2].any() and np.allclose(np.abs(waves[:, -1]), 1)


@pytest.mark.parametrize(("columns", "tails"), [(1, 0.5), (1, 30), (3, 1), (7, 30)])
def test_bumps_near_and_far_from_the_origin(columns, tails):
    X = 1e6 + np.random.default_rng(0).standard_t(tails, size=(900, columns))
    bumps = RadialBasis(60).fit(X)
    distances = (X[:, None] - bumps.bases_[0].centres) / bumps.bases_[0].widths
    assert_allclose(bumps.transform(X), np.exp(-(distances**2).sum(axis=2) / 2), rtol=1e-10, atol=1e-280)


def test_centres_average_equal_shares_of_the_distinct_rows():
    x = np.random.default_rng(0).permutation(np.arange(70.0).repeat(np.arange(70) % 3 + 1))
    assert_allclose(RadialBasis(7).fit(x[:, None]).bases_[0].centres[:, 0], np.arange(4.5, 70, 10))
    corners = np.array([[0, 0], [0, 9], [5, 0], [5, 9]])
    X = corners.repeat(25, axis=0) + np.random.default_rng(1).normal(size=(100, 2)) / 99
    assert sorted(RadialBasis(4).fit(X).bases_[0].centres.round().tolist()) == corners.tolist()


def test_splines_of_several_long_columns():
    X = np.random.default_rng(0).lognormal(size=(70_000, 3))
    splines = SplineBasis(7).fit(X)
    parts = [BSpline.design_matrix(x, np.pad(b.knots, 3, "edge"), 3) for x, b in zip(X.T, splines.bases_)]
    assert np.abs(splines.transform(X) - np.hstack([part.toarray() for part in parts])).max() < 1e-12


@pytest.mark.parametrize("kind", [PolynomialBasis, SplineBasis, FourierBasis, RadialBasis])
def test_type_order_and_batch_do_not_matter_and_the_input_is_kept(kind):
    X = np.random.default_rng(0).normal(size=(70_000, 2)).astype(np.float32)
    given = np.asfortranarray(X, np.float64)
    given.flags.writeable = False
    found = kind().fit_transform(X)
    assert found.dtype == np.float64
    assert_allclose(kind().fit(given).transform(given[::999]), found[::999], atol=1e-12)


def test_an_expansion_past_the_limit_is_refused():
    with pytest.raises(regresso.RegressoError, match="limit"):
        FourierBasis(order=50_000).fit_transform(np.zeros((20_000, 1)))
