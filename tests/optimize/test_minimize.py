"""`minimize` on functions whose minima are known."""

import math
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.optimize import nnls, rosen, rosen_der, rosen_hess, rosen_hess_prod

from regresso import RegressoError, objectives, optimize
from regresso.optimize import METHODS, check_gradient, classify, minimize, minimize_stochastic


def valley(w):
    return 0.5 * (w[0] ** 2 - w[1]) ** 2 + 0.5 * (w[0] - 1) ** 2


def valley_gradient(w):
    return np.array([2 * w[0] * (w[0] ** 2 - w[1]) + w[0] - 1, w[1] - w[0] ** 2])


def cubic(w):
    return w**3 + w**2 - 5 * w


def least_squares(seed, n=60, p=12):
    rng = np.random.default_rng(seed)
    A, b = rng.standard_normal((n, p)) + rng.standard_normal((n, 1)), rng.standard_normal(n)
    return A, b, lambda x: np.sum((A @ x - b) ** 2) / 2, lambda x: A.T @ (A @ x - b)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("grad", [valley_gradient, None])
@pytest.mark.parametrize("start", [(0, 0), (-3, 7)])
def test_the_valley_ends_at_one_one(method, grad, start):
    result = minimize(valley, start, grad, method=method)
    assert result.converged and result.kind == "minimum"
    np.testing.assert_allclose(result.x, [1, 1], atol=1e-6)
    assert len(result.trace) == len(result.trace.x) == result.iterations + 1
    assert result.trace.fun[0] == valley(start) and result.fun == valley(result.x)


@pytest.mark.parametrize("method", ["gd", "cg", "newton", "lbfgs", "hessian-free"])
@pytest.mark.parametrize("step", ["armijo", "wolfe", "barzilai-borwein"])
def test_every_direction_pairs_with_every_search(method, step):
    result = minimize(valley, [0, 0], valley_gradient, method=method, step=step)
    assert result.converged
    np.testing.assert_allclose(result.x, [1, 1], atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("units", [1e-14, 1.0, 1e14])
def test_least_squares_in_any_units(method, units):
    A, b, fun, grad = least_squares(0)
    result = minimize(lambda x: units * fun(x), np.zeros(12), lambda x: units * grad(x), method=method)
    assert result.converged
    np.testing.assert_allclose(result.x, np.linalg.lstsq(A, b)[0], atol=1e-6)


@pytest.mark.parametrize("method", METHODS[2:])
def test_rosenbrock(method):
    second = {"newton": {"hess": rosen_hess}, "hessian-free": {"hessp": rosen_hess_prod}}.get(method, {})
    result = minimize(lambda x: (rosen(x), rosen_der(x)), np.zeros(30), True, method=method, **second)
    assert result.converged
    np.testing.assert_allclose(result.x, 1, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_newton_takes_one_step_on_a_quadratic(seed):
    A, b, fun, grad = least_squares(seed)
    result = minimize(fun, np.full(12, 5.0), grad, lambda x: A.T @ A, method="newton")
    assert result.converged and result.iterations == 1
    np.testing.assert_allclose(result.x, np.linalg.lstsq(A, b)[0], atol=1e-12)


def test_newton_on_singular_and_indefinite_hessians():
    flat = minimize(lambda w: (w[0] + w[1] - 2) ** 2, [5, 1], hess=lambda w: np.full((2, 2), 2.0))
    assert flat.converged and flat.kind == "undecided"
    np.testing.assert_allclose(flat.x, [3, -1], atol=1e-5)
    # Plain Newton would climb to the maximum at zero.
    np.testing.assert_allclose(minimize(lambda w: (w**2 - 1) ** 2, 0.1, method="newton").x, 1, atol=1e-7)


@pytest.mark.parametrize(
    ("fun", "x", "kind"),
    [
        (cubic, 1, "minimum"),
        (cubic, -5 / 3, "maximum"),
        (cubic, 0, "not stationary"),
        (lambda w: w[0] ** 2 - w[1] ** 2, [0, 0], "saddle"),
        (lambda w: w[0] * w[1], [0, 0], "saddle"),
        (lambda w: w[0] ** 2 + w[1] ** 3, [0, 0], "undecided"),
        (lambda w: w[0] ** 2 + w[1] ** 3, [0, 5e-5], "undecided"),
        (lambda w: w[0] ** 2 + w[1] ** 4, [0, 0], "undecided"),
        (lambda w: 1e8 * w[0] ** 2 + 1e-8 * w[1] ** 2, [0, 0], "minimum"),
        (lambda w: w[0] ** 2 + w[1], [0, 0], "not stationary"),
    ],
)
def test_stationary_points_are_named(fun, x, kind):
    assert classify(fun, x).kind == kind


@pytest.mark.parametrize("method", METHODS)
def test_the_cubic_has_a_local_minimum(method):
    result = minimize(cubic, 0.0, method=method)
    assert result.converged and result.kind == "minimum" and result.x == pytest.approx(1)


@pytest.mark.parametrize("n", [2, 40])
@pytest.mark.parametrize("method", METHODS)
def test_a_saddle_is_left_or_reported(n, method):
    def fun(w):
        return w[1:] @ w[1:] + (w[0] ** 2 - 1) ** 2, np.append(4 * w[0] * (w[0] ** 2 - 1), 2 * w[1:])

    start = np.append(0.0, np.ones(n - 1))
    assert minimize(fun, start, True, method=method, escape=False).status == "not a minimum"
    result = minimize(fun, start, True, method=method)
    assert result.converged and abs(result.x[0]) == pytest.approx(1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("fun", "start"),
    [
        (lambda w: w[0] ** 2 - w[1] ** 2, [1, 0]),
        (lambda w: w[0] ** 2 + w[1] ** 3, [1, 1]),
        (lambda w: w[0] + 2 * w[1], [0, 0]),
        (lambda w: -np.log(w[0]), [1]),
        (lambda w: np.log(w[0]), [1]),
        (lambda w: -math.exp(w[0]), [1]),
        (lambda w: np.nan, [1]),
        (lambda w: w[0] ** 2 if w[0] > 1 else np.nan, [3]),
    ],
)
def test_no_minimum_is_never_a_success(method, fun, start):
    result = minimize(fun, start, method=method, max_iter=200)
    assert not result.converged and np.isfinite(result.x).all()


def test_failures_are_named():
    assert minimize(lambda w: -w @ w, [1.0, 2.0]).status == "unbounded"
    assert minimize(lambda w: np.nan, [1.0]).status == "nan"
    assert minimize(valley, [0, 0], lambda w: -valley_gradient(w)).status == "stalled"
    for budget in ({"max_iter": 3}, {"max_evaluations": 4}, {"max_seconds": 0}, {"callback": lambda x: True}):
        assert minimize(rosen, [-1, 1], rosen_der, **budget).status == "budget"
    assert (
        minimize(rosen, [-1, 1], rosen_der, method="gd", step="armijo", ftol=0.1, patience=3).status
        == "stalled"
    )


@pytest.mark.parametrize("method", ["gd", "accelerated"])
def test_too_large_a_constant_step_diverges(method):
    assert minimize(lambda w: w @ w, [1.0], method=method, step=0.4).converged
    for step, budget in [(1.1, None), (1.01, 20), (1e200, None)]:
        result = minimize(lambda w: w @ w, [1.0], lambda w: 2 * w, method=method, step=step, max_iter=budget)
        assert result.status == "diverged" and "smaller step" in result.message
    assert not minimize(lambda w: w @ w, [1.0], lambda w: 2 * w, method="gd", step=1.0).converged


@pytest.mark.parametrize("start", [[1.75], [-31.4], [0.3, -2.0, 5.0]])
@pytest.mark.parametrize("grad", [np.sign, None])
def test_absolute_value_converges_with_a_decaying_step(start, grad):
    result = minimize(lambda w: np.abs(w).sum(), start, grad, method="gd", step="decaying")
    assert result.converged and np.abs(result.x).max() < 1e-6


def test_absolute_value_does_not_converge_with_a_constant_step():
    assert minimize(abs, 1.75, np.sign, method="gd", step=0.4).status == "stalled"


@pytest.mark.parametrize("method", ["gd", "accelerated"])
def test_projected_and_proximal_forms(method):
    A, b, fun, grad = least_squares(1)
    for constraint in ({"bounds": (0, None)}, {"project": lambda x: np.maximum(x, 0)}):
        result = minimize(fun, -np.ones(12), grad, method=method, **constraint)
        assert result.converged
        np.testing.assert_allclose(result.x, nnls(A, b)[0], atol=1e-8)
    lasso = minimize(fun, np.zeros(12), grad, method=method, penalty=objectives.L1(4.0))
    kept = lasso.x != 0
    assert lasso.converged and 0 < kept.sum() < 12 and (np.abs(grad(lasso.x)[~kept]) < 4).all()
    np.testing.assert_allclose(grad(lasso.x)[kept], -4 * np.sign(lasso.x[kept]), atol=1e-7)
    assert lasso.fun == pytest.approx(fun(lasso.x) + 4 * np.abs(lasso.x).sum())


def test_acceleration_pays_on_a_stiff_problem():
    bends = np.geomspace(1, 1000, 20)
    plain, fast = (
        minimize(
            lambda x: bends @ x**2 / 2, np.ones(20), lambda x: bends * x, method=method, step=1e-3, tol=1e-4
        )
        for method in ("gd", "accelerated")
    )
    assert plain.converged and fast.converged and fast.iterations < plain.iterations / 10


def test_restarts_are_seeded_and_find_the_lower_well():
    def wells(w):
        return (w[0] ** 2 - 4) ** 2 + w[0]

    assert minimize(wells, 2.0).x > 0
    first, second = (minimize(wells, 2.0, restarts=8, spread=3, seed=5) for _ in range(2))
    assert first.x < 0 and first.converged and first.trace.fun == second.trace.fun


def test_the_gradient_checker_finds_the_wrong_entry():
    assert check_gradient(rosen, rosen_der, [0.3, -2, 40]) and check_gradient(rosen, rosen_der, [1, 1, 1])
    check = check_gradient(rosen, lambda x: rosen_der(x) * [1, 1.001, 1], [0.3, -2, 4])
    assert not check and check.worst == 1 and "index 1" in str(check)


def test_the_callers_arrays_are_left_alone_and_results_pickle():
    start, buffer = np.array([3.0, 4.0]), np.empty(2)
    result = minimize(
        lambda w: w @ w + w[0] ** 4, start, lambda w: np.add(2 * w, [4 * w[0] ** 3, 0], out=buffer)
    )
    assert start.tolist() == [3, 4] and pickle.loads(pickle.dumps(result)).converged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "lbgfs"}, "Did you mean `lbfgs`"),
        ({"x0": [np.nan, 0]}, "finite"),
        ({"x0": [[1, 2]]}, "flat"),
        ({"grad": lambda w: np.ones(3)}, "shape"),
        ({"fun": lambda w: w}, "one number"),
        ({"step": -1}, "above 0"),
        ({"max_iter": 1.5}, "whole"),
        ({"bounds": ([0, 0, 0], 1)}, "one per variable"),
        ({"bounds": (1, 0)}, "lower bound"),
        ({"bounds": [(0, 1), (0, 1)]}, "pair for each"),
        ({"bounds": (0, 1), "method": "newton"}, "accelerated"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(RegressoError, match=message):
        minimize(**{"fun": valley, "x0": [0, 0], **arguments})


def test_plots_draw_each_run():
    runs = [minimize(valley, [-1, 2], method="newton"), minimize(valley, [-1, 2], method="gd", step=3.0)]
    traces, paths = Figure().subplots(2)
    optimize.plot_traces(runs, x="evaluations", ax=traces)
    optimize.plot_paths(valley, runs, ax=paths)
    assert [line.get_label() for line in traces.lines] == ["newton", "gd (diverged)"]
    np.testing.assert_array_equal(paths.lines[0].get_xydata(), runs[0].trace.x)
    assert paths.get_xlim()[1] < 100


def mean_squares(n=1000):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((n, 4))
    b = A @ [1, -2, 3, 0] + rng.standard_normal(n)
    arguments = {
        "fun": lambda x, rows: np.mean((A[rows] @ x - b[rows]) ** 2) / 2,
        "grad": lambda x, rows: (A[rows] @ x - b[rows]) @ A[rows] / len(rows),
    }
    return {**arguments, "x0": np.zeros(4), "n_rows": n}, np.linalg.lstsq(A, b)[0]


@pytest.mark.parametrize("schedule", ["plateau", "inverse", lambda epochs: 0.8**epochs])
@pytest.mark.parametrize("adaptive", [True, False])
@pytest.mark.parametrize("average", [True, False])
def test_the_stochastic_loop_reaches_least_squares(schedule, adaptive, average):
    arguments, expected = mean_squares()
    result = minimize_stochastic(**arguments, schedule=schedule, adaptive=adaptive, average=average)
    assert result.converged
    np.testing.assert_allclose(result.x, expected, atol=4e-3)


def test_the_stochastic_loop_says_how_it_ended():
    arguments, expected = mean_squares()
    assert minimize_stochastic(**arguments, adaptive=False, step=10).status == "diverged"
    assert minimize_stochastic(**arguments, step=1e-9, max_epochs=20).status == "budget"
    early = minimize_stochastic(**arguments, step=0.002, validation=lambda x: np.sum((x - expected / 4) ** 2))
    assert early.status == "early" and np.linalg.norm(early.x) < np.linalg.norm(expected) / 2


@pytest.mark.parametrize(("limit", "kind"), [(2, "minimum"), (1, None)], ids=["hessian", "lanczos"])
def test_a_saddle_is_left_whichever_way_the_curvature_is_examined(monkeypatch, limit, kind):
    monkeypatch.setattr("regresso.optimize.minimizer.MOST_EXAMINED", limit)
    result = minimize(lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [0.0, 0.0])
    assert result.kind == kind
    np.testing.assert_allclose(np.abs(result.x), [0, 1], atol=1e-6)
