import numpy as np
import pytest
from scipy import optimize

from regresso.data import prepare
from regresso.objectives.residual import as_objective
from tests.learners.curves.assays import TRUTH, assay, column, fitted, logistic


def with_outliers(size, seed=0, count=40):
    table = assay(seed, np.geomspace(0.01, 100, count))
    table["y"][[3, 17, 30]] += size * np.array([1, -1, 2])
    # A row that held over a quarter of the weight near it would rightly decide an upper quartile.
    return table | {"w": 1 + np.arange(count) % 2 / 2}


@pytest.mark.parametrize("size", [8, 1e7])
@pytest.mark.parametrize("loss", ["huber", "absolute", "quantile:0.75"])
def test_no_nearby_curve_is_better(loss, size):
    table = with_outliers(size)
    model, objective = fitted(table, loss=loss, weights="w"), as_objective(loss)

    def total(theta):
        return objective.mean_loss(table["y"], logistic(table["x"], *theta), table["w"])

    found = column(model)
    for start in (found, TRUTH):
        assert total(found) <= optimize.minimize(total, start, method="Nelder-Mead").fun + 1e-7
    assert model.record.evidence.converged and model.outliers == ["row 4", "row 18", "row 31"]
    assert (np.abs(found - TRUTH) < 5 * column(model, "stderr")).all()


@pytest.mark.parametrize("loss", ["huber", "quantile:0.3"])
def test_a_line_written_as_a_curve_is_the_line(loss):
    table = with_outliers(8) | {"x": np.linspace(0, 1, 40)}
    line, curve = (
        fitted(table, "y ~ x", loss=loss),
        fitted(table, "y ~ a + b^3 * x", start="a=0,b=1", loss=loss),
    )
    a, b = column(curve)
    np.testing.assert_allclose([a, b**3], column(line), rtol=1e-6)
    np.testing.assert_allclose(column(curve, "stderr") * [1, 3 * b**2], column(line, "stderr"), rtol=1e-4)


def test_a_bound_holds():
    held = fitted(with_outliers(8), loss="huber", bounds={"top": (0, 9)})
    np.testing.assert_allclose(
        column(held), column(fitted(with_outliers(8), loss="huber", bounds={"top": 9})), rtol=1e-5
    )
    assert column(held, "upper")[1] == 9


def test_a_stream_gives_what_memory_does(monkeypatch):
    table = with_outliers(50, count=6000)
    whole = fitted(table, loss="huber")
    monkeypatch.setattr(prepare, "LONG_ROWS", 1000)
    monkeypatch.setattr(prepare, "SAMPLE_ROWS", 900)
    streamed = fitted(table, loss="huber")
    assert any(note.kind == "sample" for note in streamed.record.notes)
    for name in ("estimate", "stderr"):
        np.testing.assert_allclose(column(streamed, name), column(whole, name), rtol=1e-5)


@pytest.mark.parametrize("loss", ["huber", "absolute"])
@pytest.mark.parametrize(("formula", "start"), [("y ~ a * tanh(b * x)", "a=1,b=1"), ("y ~ 0 + x", None)])
def test_a_target_of_zeros_is_fitted_exactly(formula, start, loss):
    table = {"x": np.arange(1.0, 9), "y": np.zeros(8)}
    assert not fitted(table, formula, start=start, loss=loss, folds=None).predict(table).any()
