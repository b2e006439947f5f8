"""Arrays of the array API give the fit of their values, and their rows stay on their device."""

import pickle
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import KFold

import regresso
from regresso import DataError, LinearRegression, Ridge, RidgeCV
from regresso.linalg import dataset, dual
from regresso.linalg.designs import device as device_design
from regresso.runtime.devices import device_of, to_host
from tests.shared import NIST, correct_digits, nist

pytest.importorskip("array_api_compat")
strict = pytest.importorskip("array_api_strict")
pytestmark = pytest.mark.filterwarnings("ignore:.*at the end of the grid")

MODELS = [
    LinearRegression(),
    LinearRegression(fit_intercept=False),
    Ridge([3.0, 0.1], positive=True),
    RidgeCV(),
    RidgeCV(cv="gcv"),
    RidgeCV([0.1, 10], cv=KFold(3, shuffle=True, random_state=0)),
    RidgeCV([0.1, 10], cv=3, scoring="neg_mean_absolute_error"),
    RidgeCV([0.1, 10], store_cv_results=True),
]


@pytest.fixture(params=["strict", *filter(find_spec, ["torch", "cupy"])])
def put(request, monkeypatch):
    """Moves an array to a device. That of array-api-strict refuses to become a NumPy array unasked."""
    monkeypatch.setattr(device_design, "DEVICE_CELLS", 2**15)
    if request.param == "strict":
        return lambda array: strict.asarray(array, device=strict.Device("device2"))
    library = pytest.importorskip(request.param)
    if request.param == "cupy":
        return library.asarray
    return lambda array: library.tensor(array, device="cuda" if library.cuda.is_available() else "cpu")


@pytest.fixture
def no_rows_travel(monkeypatch):
    """Only the sample that sets the pilot shift may come to the host."""

    def guard(method):
        def guarded(*arguments):
            block = method(*arguments)
            assert len(block) <= 2 * dataset.PILOT_ROWS
            return block

        return guarded

    for name in ("block", "column_block"):
        monkeypatch.setattr(
            device_design.DeviceDesign, name, guard(getattr(device_design.DeviceDesign, name))
        )


def problem(n=700, p=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + 50 * (np.arange(p) == 1)
    X[:, 3], X[:, 4] = 0, np.arange(n) == 9  # A constant column, and a row of leverage 1.
    return X, X[:, :2] + rng.normal(size=(n, 2)), (np.arange(n) + 1) % 3 * 1.5


@pytest.mark.usefixtures("no_rows_travel")
@pytest.mark.parametrize(
    "shape, dtype, weighted", [((700, 6), "f8", False), ((700, 6), "f4", True), ((200, 300), "f4", True)]
)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_fit_is_that_of_the_host(put, model, shape, dtype, weighted):
    X, Y, weights = problem(*shape)
    X, weights = X.astype(dtype), weights if weighted else None
    host = clone(model).fit(X, Y, weights)
    local = clone(model).fit(put(X), put(Y), put(weights) if weighted else None)
    prediction = pickle.loads(pickle.dumps(local)).predict(put(X))
    assert device_of(prediction) == device_of(local.coef_) == device_of(local.intercept_) == device_of(put(X))
    assert_allclose(to_host(prediction), host.predict(X), atol=1e-9)
    for name in vars(host).keys() & {"coef_", "intercept_", "scores_", "cv_results_", "rank_"}:
        assert_allclose(to_host(getattr(local, name)), getattr(host, name), rtol=1e-8, atol=1e-10)
    assert_allclose(local.score(put(X), put(Y)), host.score(X, Y))
    assert_allclose(local.predict(X), host.predict(X), atol=1e-9)


@pytest.mark.usefixtures("no_rows_travel")
@pytest.mark.parametrize("repeats", [1, 500])
@pytest.mark.parametrize("name", NIST)
def test_the_accuracy_guard_runs_on_the_device(put, monkeypatch, name, repeats):
    monkeypatch.setattr(device_design, "DEVICE_CELLS", 2**20)
    X, y, certified = nist(name)
    X = X ** np.arange(1, certified["degree"] + 1) if certified["degree"] else X
    X, y = put(np.tile(X, (repeats, 1))), put(np.tile(y, repeats))
    for method in ("fit", "partial_fit"):
        model = getattr(LinearRegression(fit_intercept=certified["intercept"]), method)(X, y)
        found = np.append(to_host(model.intercept_), to_host(model.coef_))[1 - certified["intercept"] :]
        assert correct_digits(found, certified["coef"]) >= (
            7 if name == "Filip" else 13 if repeats == 1 else 9
        )


@pytest.mark.usefixtures("no_rows_travel")
def test_collinear_integers_with_targets_on_the_host(put):
    X = np.random.default_rng(1).integers(-9, 9, (600, 4), dtype=np.int8)
    X[:, 3] = X[:, 0] + X[:, 1]
    model = LinearRegression().fit(put(X), (X @ [1, 1, 5, 2] + 7).tolist())
    assert model.dependent_columns_ == [["x0", "x1", "x3"]]
    assert_allclose(to_host(model.coef_), [1, 1, 5, 2])


@pytest.mark.usefixtures("no_rows_travel")
@pytest.mark.parametrize("unit", [1, 1e5])
def test_an_ill_conditioned_dual(put, monkeypatch, unit):
    X, Y, _ = problem(130, 140)
    X[1], X[:, 0] = X[0], X[:, 0] * unit
    X[1, 0] = X[0, 0]
    host = RidgeCV([1e-3, 10]).fit(X, Y)
    monkeypatch.setattr(dual, "COPIED_CELLS", 0)
    local = RidgeCV([1e-3, 10]).fit(put(X), put(Y))
    assert_allclose(local.scores_, host.scores_, rtol=1e-7)
    assert_allclose(to_host(local.coef_), host.coef_, atol=1e-9)


@pytest.mark.usefixtures("no_rows_travel")
@pytest.mark.parametrize("model", [regresso.Lasso(0.05), regresso.LassoCV(alphas=10)], ids=repr)
def test_the_tall_lasso_works_from_the_moments(put, model):
    X, Y, _ = problem()
    local = clone(model).fit(put(X), put(Y[:, 0]))
    assert_allclose(local.coef_, clone(model).fit(X, Y[:, 0]).coef_, atol=1e-10)


@pytest.mark.parametrize("name", ["Lasso", "HuberRegressor", "KNeighborsRegressor"])
def test_other_fits_copy_to_the_host(put, name):
    X, Y, _ = problem(20, 25)
    local, host = (
        getattr(regresso, name)().fit(put(X), put(Y[:, 0])),
        getattr(regresso, name)().fit(X, Y[:, 0]),
    )
    assert_allclose(to_host(local.predict(put(X))), host.predict(X), atol=1e-9)


def test_a_device_without_float64_is_fitted_on_the_host():
    X, Y, _ = (array.astype(np.float32) for array in problem())
    local = [strict.asarray(array, device=strict.Device("no_float64")) for array in (X, Y)]
    model = Ridge().fit(*local)
    assert_allclose(model.coef_, Ridge().fit(X, Y).coef_)
    assert model.predict(local[0]).device == local[0].device


@pytest.mark.parametrize("shape", [(700, 6), (20, 30)])
def test_bad_input_is_named(put, shape):
    X, Y, _ = problem(*shape)
    bad = X.copy()
    bad[17, 2] = np.nan
    model = Ridge().fit(put(X), put(Y))
    for words, call in [
        ("X contains NaN.*row 17, column 2", lambda: Ridge().fit(put(bad), put(Y))),
        ("y contains NaN.*row 17", lambda: Ridge().fit(put(X), put(bad[:, 2].copy()))),
        ("X contains NaN.*row 17", lambda: model.predict(put(bad))),
        ("inconsistent", lambda: Ridge().fit(put(X), put(Y[1:]))),
        ("negative", lambda: Ridge().fit(put(X), put(Y), put(-X[:, 1]))),
    ]:
        with pytest.raises(DataError, match=words):
            call()
    for words, given in [("features", X[:, 1:]), ("2D", X[0]), ("Complex", X + 1j)]:
        with pytest.raises(ValueError, match=words):
            model.predict(put(given))


def test_a_tensor_that_records_gradients():
    torch = pytest.importorskip("torch")
    X, Y, _ = (torch.tensor(array, dtype=torch.bfloat16, requires_grad=True) for array in problem())
    model = Ridge().fit(X, Y)
    assert not model.predict(X).requires_grad
    assert_allclose(to_host(model.coef_), Ridge().fit(to_host(X), to_host(Y)).coef_, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "option"),
    [("RidgeCV", "alphas"), ("LassoCV", "alphas"), ("ElasticNetCV", "l1_ratio"), ("Lasso", "penalty_factor")],
)
def test_penalties_may_lie_on_the_device(put, name, option):
    X, Y, _ = problem()
    values = np.linspace(0.5, 1, 6)
    local = getattr(regresso, name)(**{option: put(values)}).fit(put(X), put(Y[:, 0]))
    assert_allclose(
        to_host(local.coef_), getattr(regresso, name)(**{option: values}).fit(X, Y[:, 0]).coef_, atol=1e-9
    )


@pytest.mark.parametrize("model", [Ridge(), RidgeCV(), LinearRegression()], ids=repr)
def test_a_short_wide_matrix_stays_on_the_device(put, monkeypatch, model):
    X, Y, _ = problem(100, 3000)
    for name in ("block", "column_block"):
        whole = getattr(device_design.DeviceDesign, name)
        monkeypatch.setattr(
            device_design.DeviceDesign,
            name,
            lambda design, *rest, whole=whole: (
                whole(design, *rest) if design.shape[1] < 3000 else pytest.fail("copied")
            ),
        )
    local = clone(model).fit(put(X), put(Y))
    assert_allclose(to_host(local.coef_), clone(model).fit(X, Y).coef_, atol=1e-9)
