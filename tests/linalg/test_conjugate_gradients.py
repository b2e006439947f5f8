"""Conjugate gradients against dense solves and SciPy's iterates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import cg

from regresso.linalg import conjugate_gradients as module
from regresso.linalg.conjugate_gradients import conjugate_gradients


def system(rows=60, columns=20):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) * np.geomspace(1, 30, columns)
    return X.T @ X, X.T @ rng.normal(size=rows)


@pytest.mark.parametrize("budget", [1, 2, 3, 5, 8, 100])
def test_preconditioned_iterates_are_scipys(budget):
    A, b = system()
    given, size = b.copy(), np.linalg.norm(b)
    run = conjugate_gradients(A.dot, b, size, budget, goal=1e-5, precondition=lambda r: r / A.diagonal())
    expected = cg(A, b, rtol=1e-5, maxiter=budget, M=np.diag(1 / A.diagonal()))[0]
    assert_allclose(run.x, expected, rtol=1e-8)
    assert run.residual == pytest.approx(np.linalg.norm(b - A @ run.x) / size, rel=1e-6)
    assert (b == given).all()


def test_the_least_residual_is_kept_unless_the_last_is_asked_for():
    A, b = np.diag([1.0, 100.0]), np.array([10.0, 1.0])  # The first step raises the residual.
    assert not conjugate_gradients(A.dot, b, 1.0, 1).x.any()
    assert_allclose(conjugate_gradients(A.dot, b, 1.0, 1, keep_last=True).x, b * (b @ b) / (b @ A @ b))


def test_a_singular_system_gets_its_shortest_solution():
    A, b = system(rows=12)
    run = conjugate_gradients(A.dot, b, np.linalg.norm(b), 500, goal=0.0)
    assert_allclose(run.x, np.linalg.pinv(A) @ b, atol=1e-9)
    assert run.iterations < 500


def test_negative_curvature_and_the_callers_test_end_a_run():
    A, b = system()
    assert conjugate_gradients(lambda v: -v, b, 1.0, 10).iterations == 0
    assert conjugate_gradients(A.dot, b, 1.0, 10, stop=lambda x, _: x.any()).iterations == 1


def test_the_condition_is_computed_only_when_it_is_read(monkeypatch):
    A, b = system()
    with monkeypatch.context() as patch:
        patch.delattr(module, "eigvalsh_tridiagonal")
        run = conjugate_gradients(A.dot, b, np.linalg.norm(b), 200)
    assert run.condition == pytest.approx(np.linalg.cond(A), rel=1e-6)
