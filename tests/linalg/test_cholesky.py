"""Cholesky factors against NumPy's, and each way of failing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from regresso.linalg.cholesky import (
    cholesky,
    leading_cholesky,
    nudged_cholesky,
    scaled_cholesky,
    solve_cholesky,
    solver_of,
)

X = np.random.default_rng(0).normal(size=(30, 5)) * [1, 1e6, 1, 1e-6, 1]
GRAM = X.T @ X


@pytest.mark.parametrize("order", "CF")
def test_a_factor_is_numpys_and_leaves_the_matrix_alone(order):
    matrix, expected = np.array(GRAM, order=order), np.linalg.cholesky(GRAM).T
    for factor in (cholesky(matrix), nudged_cholesky(matrix), scaled_cholesky(matrix)[0]):
        assert_allclose(factor, expected, rtol=1e-12)
    assert (matrix == GRAM).all()
    assert np.shares_memory(cholesky(matrix, overwrite=True), matrix)


@pytest.mark.parametrize("corner", [2.0, np.nan])
def test_failure_is_reported(corner):
    matrix = np.array([[1.0, corner], [corner, 1.0]])
    assert cholesky(matrix) is None
    assert scaled_cholesky(matrix)[1] == np.inf
    assert np.isfinite(nudged_cholesky(matrix)).all()


@pytest.mark.parametrize("columns", [X[:2], X * [1, 0, 1, 1, 1], X[:, [0, 0, 1]], 0 * X, X[:, :0]])
def test_a_singular_matrix_is_nudged_only_a_little(columns):
    matrix, lengths = columns.T @ columns, np.linalg.norm(columns, axis=0)
    factor = nudged_cholesky(matrix)
    assert (factor.diagonal() > 0).all()
    assert (np.abs(factor.T @ factor - matrix) <= 1e-11 * np.outer(lengths, lengths) + 1e-20).all()
    right = matrix @ (1 / np.where(lengths > 0, lengths, 1.0))
    assert_allclose(matrix @ solver_of(matrix)(right), right, rtol=1e-9)


def test_the_leading_factor_stops_at_a_dependent_column():
    repeated = X[:, [0, 1, 2, 1, 3]]
    factor = leading_cholesky(repeated.T @ repeated, 1e-14)
    assert_allclose(factor, np.linalg.cholesky(GRAM[:3, :3]).T, rtol=1e-12)
    assert leading_cholesky(GRAM.copy(), 1e-14).shape == (5, 5)


@pytest.mark.parametrize("shape", [(5,), (5, 1), (5, 3)])
def test_solves_keep_the_shape_of_the_right_side(shape):
    right = np.random.default_rng(1).normal(size=shape)
    assert_allclose(solve_cholesky(cholesky(GRAM), right), np.linalg.solve(GRAM, right), rtol=1e-8)
