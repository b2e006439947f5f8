"""Estimating is separate from assessing, and each threshold that picks a way of assessing is met on both sides."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import regresso
from regresso.assess import held_out, intervals, warnings
from regresso.assess.learning import learning
from regresso.cli.commands import app
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.learners.learned import Learned
from regresso.model import checking
from regresso.objectives.residual import LeastSquares
from regresso.predictors.additive import Additive
from regresso.predictors.transform import TargetTransform


def curve(n, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.random((2, n))
    return pl.DataFrame({"x": x, "z": z, "y": np.sin(6 * x) + z + (0.1 + x) * rng.normal(size=n)})


@pytest.mark.parametrize(
    "options",
    [
        {"target": "y"},
        {"target": "y", "model": "linear"},
        {"target": "y", "model": "ridge"},
        {"target": "y", "model": "lasso"},
        {"formula": "y ~ poly(x) + z"},
        {"formula": "y ~ s(x) + z", "loss": "huber"},
    ],
    ids=str,
)
def test_without_validation_the_model_is_the_same_and_has_intervals(options, tmp_path):
    table, fresh = curve(800), curve(5000, 1)
    regresso.fit(table, folds="none", **options).save(tmp_path / "m.json")
    model = regresso.load(tmp_path / "m.json")
    assert_allclose(model.predict(fresh), regresso.fit(table, **options).predict(fresh), rtol=1e-12)
    assert model.validation is None and "Validation was turned off" in model.summary()
    assert 0.87 < model.evaluate(fresh)["coverage"] < 0.93
    model.report(tmp_path / "r.html")


@pytest.mark.parametrize("options", [{"model": "tree"}, {"time": "x", "model": "linear"}], ids=str)
def test_intervals_that_only_validation_can_give_are_left_out(options):
    model = regresso.fit(curve(200), "y", folds="none", **options)
    assert np.isnan(model.predict_interval(curve(3))).all() and "no prediction intervals" in model.notes[-1]


def test_the_command_takes_folds_none(tmp_path):
    curve(100).write_csv(tmp_path / "t.csv")
    done = CliRunner().invoke(app, ["fit", str(tmp_path / "t.csv"), "--target", "y", "--folds", "none"])
    assert done.exit_code == 0 and "Validated" not in done.stdout


@pytest.mark.parametrize("enough, method", [(40, "a held-out 20%"), (41, "2 of 5 folds"), (161, "5-fold")])
def test_folds_stop_once_enough_rows_are_scored(enough, method, monkeypatch):
    monkeypatch.setattr(held_out, "ENOUGH_ROWS", enough)
    assert method in regresso.fit(curve(200), "y", model="ridge", one_se=True).validation["method"]


@pytest.mark.parametrize("limit, method", [(200, "4 steps"), (201, "10 steps")])
def test_a_long_series_takes_fewer_steps(limit, method, monkeypatch):
    monkeypatch.setattr(held_out, "LONG_SERIES", limit)
    assert method in regresso.fit(curve(200), "y", model="linear", time="z").validation["method"]


def test_leave_one_out_on_a_sample_agrees_with_all_rows(monkeypatch):
    exact = regresso.fit(curve(2000), "y", model="linear").validation
    monkeypatch.setattr(held_out, "MOST_SCORED_ROWS", 500)
    sampled = regresso.fit(curve(2000), "y", model="linear").validation
    assert (exact["method"], sampled["method"]) == ("exact leave-one-out", "leave-one-out")
    assert sampled["rmse"] == pytest.approx(exact["rmse"], rel=1e-3)


def test_a_resumed_search_predicts_as_a_fresh_one(monkeypatch):
    table, fits = curve(1500), []
    for limit in (1499, 1500):
        monkeypatch.setattr(checking, "RESUMED_ROWS", limit)
        fits.append(regresso.fit(table, "y").predict(table))
    assert 0 < np.abs(fits[0] - fits[1]).max() < 0.1


@pytest.mark.parametrize("least, varies", [(600, True), (601, False)])
def test_the_width_varies_only_given_enough_errors(least, varies, monkeypatch):
    monkeypatch.setattr(intervals, "LEAST_FOR_SPREAD", least)
    lower, upper = regresso.fit(curve(600), formula="y ~ s(x) + z").predict_interval(curve(50))
    assert (np.ptp(upper - lower) > 0.5) == varies


@pytest.mark.parametrize("n", [warnings.LEAST_ROWS - 1, warnings.LEAST_ROWS])
def test_a_wild_row_is_told_only_among_enough_rows(n):
    table = curve(n).with_columns(pl.col("y") + 500 * (pl.int_range(n) == 7))
    notes = regresso.fit(table, "y", model="linear", keep_extremes=True).record.notes
    assert [note.kind for note in notes if note.is_warning] == ["wild rows"] * (n == warnings.LEAST_ROWS)


def test_sizes_that_are_too_small_for_the_model_leave_the_learning_curve():
    def learn(known):
        if known.count < 50:
            raise regresso.RegressoError("Too few rows.")
        return Learned(Additive(0.0, (), TargetTransform()), lambda: None)

    training = Training(Rows({}, np.ones(200)))
    found = learning(learn, LeastSquares(), training)
    assert found.values.tolist() == [80, 160] and found.validation_rmse.tolist() == [1, 1]
    assert not len(learning(learn, LeastSquares(), Training(Rows({}, np.ones(40)))).values)
    with pytest.raises(regresso.RegressoError, match="Too few rows"):
        learning(learn, LeastSquares(), training, [20, 100])
