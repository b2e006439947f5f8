"""Quantile regression on rows in parts, against linear programming and one programme of all the rows."""

import pickle
import tracemalloc
from itertools import pairwise

import cloudpickle
import numpy as np
import pytest
from scipy import optimize, sparse

from regresso import DataError
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.terms import TermDesign, Values
from regresso.linalg.parted import PartedData
from regresso.linear.robust import quantile as quantile_module
from regresso.linear.robust import quantile_search
from regresso.linear.robust.quantile import quantile_solution
from regresso.linear.robust.quantile_partition import Partition
from regresso.runtime.parts import Parts, Runner

pytestmark = pytest.mark.filterwarnings("error")
ROWS = 12_000
# The kinds whose minimum may be a range, so that only the losses must agree.
FLAT = ("rare levels", "counts", "counts and a slope", "even split")


class Remote(Runner):
    """Sends work and results through pickles, as a cluster does, and counts passes and the bytes of work."""

    def __init__(self):
        self.passes = self.most_bytes = 0

    def reduce(self, handles, work, merge):
        packed = cloudpickle.dumps((work, merge))
        self.passes += 1
        self.most_bytes = max(self.most_bytes, len(packed))
        work, merge = pickle.loads(packed)
        return super().reduce(handles, lambda *given: pickle.loads(pickle.dumps(work(*given))), merge)


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    """Room for about 3,000 rows."""
    monkeypatch.setattr(quantile_search, "MOST_CELLS", 120_000)


def in_parts(X, y, weights=None, runner=None, design=lambda X: X):
    """Uneven parts, of which one has a single row and two have none."""
    ends = [0, 1, len(y) // 7, len(y) // 3, len(y) // 2, len(y)]
    parts = [
        Dataset(design(X[a:b]), y[a:b], None if weights is None else weights[a:b], a)
        for a, b in pairwise(ends)
    ]
    count = len(y) if weights is None else np.count_nonzero(weights)
    parts = Parts([None, *parts[:2], None, *parts[2:]], runner or Remote())
    return PartedData(parts, len(y), count, design(X[:1]).shape[1])


def loss(X, y, weights, quantile, solution):
    residuals = y - X @ solution.coef[:, 0] - solution.intercept
    return np.average(residuals * (quantile - (residuals < 0)), weights=weights)


def all_at_once(X, y, weights, quantile, intercept=True):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantile_search, "MANY_ROWS", len(y))
        return quantile_solution(Dataset(X, y, weights), quantile, intercept)


def table(kind, n=ROWS):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 3))
    y = 1 + X @ [1, 2, 3] + rng.standard_t(2, n)
    level, row, weights = rng.integers(0, 5, n), np.arange(n), None
    match kind:
        case "weights":
            weights = rng.lognormal(0, 1.5, n) * (row % 5 > 0) * ((row < n // 3) | (row >= n // 2))
            y[weights == 0] = 1e30
        case "one heavy row":
            weights = np.where(row == 77, 1e3 * n, 1.0)
        case "sorted":
            X, y = X[y.argsort()], np.sort(y)
        case "rare levels":
            X = np.column_stack([X, row % (n // 3) == 5, row == n - 2])
            y += 1000 * X[:, 3]
        case "collinear":
            X = np.column_stack([X, X[:, 0] - X[:, 1], np.full(n, 0.1)])
        case "intercept alone":
            X = X[:, :0]
        case "mostly zero":
            y = (rng.random(n) < 0.2 + 0.05 * np.tanh(X[:, 0])) * np.exp(X[:, 1])
        case "zero in most places":
            y = (rng.random(n) < 0.42 + 0.2 * np.tanh(X[:, 0])) * np.exp(X[:, 1])
        case "mostly on a plane":
            y = np.where(row % 3, X @ [0.1, 0.2, 0.3], y)
        case "counts" | "counts and a slope":
            X = np.column_stack([np.eye(5)[level, 1:], X[:, : int(kind != "counts")]])
            y = rng.poisson(1 + 0.67 * level).astype(float)
        case "even split":
            y = X[:, 0] + rng.random(n) + 50 * (row % 2)
    return X, y, weights


KINDS = [
    "plain", "weights", "one heavy row", "sorted", "collinear", "intercept alone", "no intercept",
    "mostly zero", "zero in most places", "mostly on a plane", *FLAT,
]  # fmt: skip


@pytest.mark.parametrize("quantile", [0.5, 0.9])
@pytest.mark.parametrize("kind", KINDS)
def test_parts_reach_the_minimum_of_all_rows(kind, quantile):
    X, y, weights = table(kind)
    runner, intercept = Remote(), kind != "no intercept"
    found = quantile_solution(in_parts(X, y, weights, runner), quantile, intercept)
    best = all_at_once(X, y, weights, quantile, intercept)
    least = loss(X, y, weights, quantile, best)
    assert loss(X, y, weights, quantile, found) == pytest.approx(least, rel=1e-12)
    if kind not in FLAT:
        np.testing.assert_allclose(found.coef, best.coef, atol=1e-10)
        np.testing.assert_allclose(found.intercept, best.intercept, atol=1e-10)
    assert found.evidence.converged and "near" in found.evidence.solver
    assert 0 <= found.evidence.duality_gap <= 1e-9 * least * found.factor.weight
    assert [group.tolist() for group in found.groups] == [[0, 1, 3]] * (kind == "collinear")
    # Newton steps cannot help where the loss is far from smooth, so those fits take more rounds.
    assert runner.passes <= (30 if kind in ("even split", "one heavy row") else 12)
    assert runner.most_bytes < 20_000


@pytest.mark.parametrize("kind", ["weights", "rare levels", "zero in most places", "counts and a slope"])
@pytest.mark.parametrize(("n", "is_aggregated"), [(700, False), (5500, True)])
def test_parts_agree_with_linear_programming(kind, n, is_aggregated):
    X, y, weights = table(kind, n)
    found = quantile_solution(in_parts(X, y, weights), 0.45, True)
    shares = np.ones(n) if weights is None else weights
    used = shares > 0
    dual = optimize.linprog(
        -y[used], A_eq=np.column_stack([np.ones(n), X])[used].T, b_eq=np.zeros(X.shape[1] + 1),
        bounds=np.outer(shares[used], [0.45 - 1, 0.45]),
    )  # fmt: skip
    assert ("near" in found.evidence.solver) == is_aggregated
    assert loss(X, y, weights, 0.45, found) == pytest.approx(-dual.fun / shares.sum(), rel=1e-10)


def test_sorted_timestamps_keep_their_digits():
    X, y, _ = table("plain")
    X[:, 0] = np.sort(np.round(X[:, 0] * 1024))
    found = quantile_solution(in_parts(X + np.array([1.7e12, 0, 0]), y), 0.3, True)
    np.testing.assert_allclose(found.coef, all_at_once(X, y, None, 0.3).coef, rtol=1e-9)


@pytest.mark.parametrize("y", [np.arange(ROWS) % 2 * 1.0, np.full(ROWS, 0.3), np.arange(ROWS) ** 2.0])
def test_an_intercept_alone_is_the_middle_of_the_medians(y):
    found = quantile_solution(in_parts(np.empty((ROWS, 0)), y), 0.5, True)
    assert found.intercept[0] == pytest.approx(np.median(y), rel=1e-13)


class Column:
    """A term of one column, or with `size` levels."""

    width = 1

    def __init__(self, column, size=1):
        self.column, self.size = column, size

    def values(self, rows):
        taken = self.column[None, rows]
        return Values(taken) if self.size == 1 else Values(np.ones(taken.shape), taken.astype(np.uint32))

    def rounding(self, rows):
        return None


@pytest.mark.parametrize("storage", ["terms", "sparse"])
def test_terms_and_sparse_parts(storage, monkeypatch):
    monkeypatch.setattr(quantile_search, "MOST_CELLS", 400_000)
    X, y, _ = table("plain")
    level = np.arange(ROWS) * 40 // ROWS
    full = np.column_stack([X[:, 0] + 100, np.eye(40)[level]])
    if storage == "terms":
        data = in_parts(
            np.column_stack([full[:, 0], level]), y + level,
            design=lambda X: TermDesign([Column(X[:, 0]), Column(X[:, 1], 40)], len(X)),
        )  # fmt: skip
    else:
        data = in_parts(full, y + level, design=sparse.csr_array)
    found, best = quantile_solution(data, 0.371, True), all_at_once(full, y + level, None, 0.371)
    np.testing.assert_allclose(found.coef, best.coef, atol=1e-9)
    centred = full - full.mean(axis=0)
    np.testing.assert_allclose(found.factor.root().T @ found.factor.root(), centred.T @ centred, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "settings", "was_taken"),
    [
        ("plain", {}, lambda last: not (last.merge_identical or last.tied_length)),
        ("plain", {"BAND_PER_SAMPLE": 0.02, "FEW_CROSSED": np.inf}, lambda last: len(last.trials) > 1),
        ("plain", {"BAND_PER_SAMPLE": 0.02, "FEW_CROSSED": 0}, lambda last: len(last.trials) == 1),
        ("plain", {"TIES_PER_PARAMETER": 0}, lambda last: last.tied_length > 0),
        ("counts", {}, lambda last: last.merge_identical),
        ("counts", {"REPEATED_SHARE": 1}, lambda last: not last.merge_identical),
        ("mostly zero", {}, lambda last: 0 < last.tied_length < np.inf),
        ("mostly zero", {"TIES_PER_PARAMETER": np.inf}, lambda last: last.tied_length == np.inf),
        ("zero in most places", {"TIED_CELLS": 1}, lambda last: len(last.trials) > 1),
    ],
)
def test_every_way_of_aggregating_reaches_the_minimum(kind, settings, was_taken, monkeypatch):
    X, y, _ = table(kind)
    least = loss(X, y, None, 0.5, all_at_once(X, y, None, 0.5))
    partitions, check = [], Partition.check
    monkeypatch.setattr(
        Partition,
        "check",
        lambda self, *given, **named: partitions.append(self) or check(self, *given, **named),
    )
    for name, value in settings.items():
        monkeypatch.setattr(quantile_search, name, value)
    found = quantile_solution(in_parts(X, y, runner=Runner()), 0.5, True)
    assert was_taken(partitions[-1])
    assert loss(X, y, None, 0.5, found) == pytest.approx(least, rel=1e-12)


@pytest.mark.parametrize("tied", [False, True])
def test_memory_stays_under_one_vector_of_all_rows(tied):
    def part(_, at):
        rng = np.random.default_rng(at + 1)
        x, noise = rng.standard_normal((2, 10_000))
        return Dataset(x[:, None], np.maximum(noise - 1, 0) if tied else 2 * x + noise, None, at * 10_000)

    data = PartedData(Parts(range(50), prepare=part), 500_000, 500_000, 1)
    tracemalloc.start()
    try:
        found = quantile_solution(data, 0.5, True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * data.count
    assert found.coef[0, 0] == pytest.approx(0 if tied else 2, abs=0.01)


@pytest.mark.parametrize(("name", "value"), [("MOST_CELLS", 1000), ("MOST_ROUNDS", 0)])
def test_a_fit_that_cannot_be_bounded_is_refused(name, value, monkeypatch):
    monkeypatch.setattr(quantile_search, name, value)
    with pytest.raises(DataError, match="load the rows into memory"):
        quantile_solution(in_parts(*table("plain")), 0.5, True)


def test_a_spent_budget_is_not_called_converged(monkeypatch):
    monkeypatch.setattr(quantile_module, "MAX_ITER", 2)
    evidence = quantile_solution(in_parts(*table("plain")), 0.5, True).evidence
    assert not evidence.converged and evidence.duality_gap > 1


def test_a_missing_target_is_named():
    X, y, _ = table("plain")
    y[9000] = np.nan
    with pytest.raises(DataError, match="row 9000"):
        quantile_solution(in_parts(X, y), 0.5, True)
