import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize

from regresso.linear.inequalities import shortest_move


@pytest.mark.parametrize("seed", range(5))
def test_the_move_is_as_short_as_scipy_finds(seed):
    rng = np.random.default_rng(seed)
    A, free, root = rng.normal(size=(25, 8)), rng.normal(size=(25, 2)), rng.normal(size=(8, 10))
    A *= np.sign(A.sum(axis=1))[:, None]  # Then a vector of ones meets them all.
    x = 3 * rng.normal(size=8)
    found = shortest_move(sparse.csr_array(A), sparse.csr_array(free), x, root, 1e-10)
    bounds = {"type": "ineq", "fun": lambda z: A @ (x + root @ z[:10]) + free @ z[10:]}
    peer = minimize(lambda z: z[:10] @ z[:10], np.zeros(12), method="SLSQP", constraints=bounds, tol=1e-13)
    np.testing.assert_allclose(found, peer.x[:10], atol=1e-4)
