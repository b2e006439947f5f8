"""Sharing among collinear columns, against the pseudo-inverse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from regresso.linalg.minimum_norm import MinimumNorm


@pytest.mark.parametrize(
    ("links", "groups"),
    [
        ([[0], [0], [0], [0]], []),
        ([[1, 0], [1, 1], [0, 0], [1, 0]], [[0, 1, 3, 4, 5]]),
        ([[1, 0, 0], [0, 0, 1], [0, 0, 0], [1, 0, 0]], [[0, 3, 4], [1, 6]]),
        ([[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 1]], [[0, 1, 2, 3, 4, 5, 6]]),
    ],
    ids=["none", "one column reaches all", "two blocks", "a chain"],
)
def test_groups_and_the_shortest_coefficients(links, groups):
    rng = np.random.default_rng(0)
    combinations, b = links * rng.normal(size=np.shape(links)), rng.normal(size=(4, 2))
    width = 4 + combinations.shape[1]
    shared = MinimumNorm(width, np.arange(4), np.arange(4, width), combinations, rng.uniform(1, 9, width))
    assert [group.tolist() for group in shared.groups] == groups
    expected = np.linalg.pinv(np.hstack([np.eye(4), combinations])) @ b
    assert_allclose(shared.expand(shared.whiten(b)), expected, atol=1e-13)
