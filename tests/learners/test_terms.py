"""A term is known by what it is, not by its label; and a transformed target comes back as its mean."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import regresso
from tests.export.engines import on_python, on_sqlite


def test_two_cycles_of_one_column_are_two_terms(tmp_path):
    t = np.arange(400.0)
    weekly, monthly = np.sin(2 * np.pi * t / 7), 3 * np.cos(2 * np.pi * t / 30)
    table = {"t": t, "y": weekly + monthly}
    regresso.fit(table, formula="y ~ fourier(t, period=7) + fourier(t, period=30)").save(tmp_path / "m.json")
    model = regresso.load(tmp_path / "m.json")
    assert model.terms["term"].to_list() == ["fourier(t, period=30)", "fourier(t, period=7)"]
    for period, wave in [(7, weekly), (30, monthly)]:
        name = f"fourier(t, period={period})"
        assert_allclose(model.explain(table)[f"effect of {name}"], wave - wave.mean(), atol=1e-9)
        assert model.effect(name)["value"].max() == period
    model.report(tmp_path / "r.html")


def test_a_column_may_have_the_label_of_another_term():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 1000))
    noise = 0.1 * rng.normal(size=1000)
    auto = regresso.fit({"a": a, "b": b, "a × b": c, "y": a * b + 2 * c + noise}, "y")
    assert auto.terms.select("term", "shape").rows()[:2] == [("`a × b`", "line"), ("a × b", "interaction")]
    written = regresso.fit({"a": a, "s(a)": c, "y": np.sin(a) + 2 * c + noise}, formula="y ~ s(a) + `s(a)`")
    assert written.terms["term"].to_list() == ["`s(a)`", "s(a)"]


@pytest.mark.parametrize("terms", ["x", "s(x)"])
def test_log1p_of_a_negative_target(terms):
    rng = np.random.default_rng(1)
    x = rng.random(3000)
    table = pl.DataFrame({"x": x, "y": np.expm1(-2 + 3 * x + 0.2 * rng.normal(size=3000))})
    model = regresso.fit(table, formula=f"log1p(y) ~ {terms}")
    predictions = model.predict(table)
    assert_allclose(predictions + 1, np.exp(-2 + 3 * x + 0.02), rtol=0.025)
    assert 0.88 < model.evaluate(table)["coverage"] < 0.92
    for engine in (on_sqlite, on_python):
        assert_allclose(engine(model, table[:50]), predictions[:50], rtol=1e-9)
