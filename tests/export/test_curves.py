"""A curve's exports predict what it does, at a dose of zero and where it is undefined too."""

import shutil

import numpy as np
import polars as pl
import pytest

import regresso
from tests.export.engines import on_duckdb, on_libreoffice, on_python, on_sqlite
from tests.learners.curves.assays import assay, fitted

CASES = {
    "y ~ logistic4(x)": None,
    "-y ~ logistic4(x)": None,
    "y ~ power_law(x)": None,
    "log(y) ~ exp_decay(x)": None,
    "y ~ b + (t - b) / (1 + 10^(h * (e - log10(x))))": "b=0,t=1,e=0,h=1",
    "y ~ b + (t - b) / (1 + exp(h * (e - log(x))))": "b=0,t=1,e=0,h=1",
    "y ~ t / (1 + exp(e - h * x))": "t=1,e=0,h=1",
    "y ~ b + t * atan(e / x) + h * min(1 / x, 5)": "b=0,t=1,e=1,h=1",
    "y ~ michaelis_menten(x)": None,
    "y ~ b + t * pnorm(h * (log(x) - e))": "b=0,t=1,e=0,h=1",
    "y ~ b + t * plogis(h * (log(x) - e))": "b=0,t=1,e=0,h=1",
    "y ~ b + t * erf(h * x)": "b=0,t=1,h=1",
    "y ~ (t + d * (kind == 'b')) * x / (e + x)": "t=1,d=0,e=1",
}
NEW = pl.DataFrame(
    {"x": [0.0, 1e-9, 0.7, 40, 1e5, -0.5, -1e4, None], "kind": ["a", "b", "c", "b", "new", "a", "b", "b"]}
)


@pytest.mark.parametrize("formula", CASES)
def test_exports_and_the_file_agree_with_the_model(formula, tmp_path):
    model = fitted(assay() | {"kind": ["a", "b", "c"] * 9}, formula, start=CASES[formula])
    model.save(tmp_path / "curve.json")
    loaded, expected = regresso.load(tmp_path / "curve.json"), model.predict(NEW)
    assert loaded.coefficient_table(0.8).equals(model.coefficient_table(0.8))
    assert np.isfinite(expected[:5]).all()
    for engine in (on_sqlite, on_duckdb, on_python):
        np.testing.assert_allclose(engine(loaded, NEW), expected, rtol=1e-11, atol=1e-200)


def extremes():
    """A power past both ends of floating point, a power of 0, a `km` of 0, and the normal curve into its tails."""
    x, new = np.geomspace(1e7, 1e11, 12), pl.DataFrame({"x": [0.0, 1e3, 1e7, 9e8, 1e9, 1e11, 1e20, None]})
    table = {"x": x, "y": np.repeat([1.0, 2], 6)}
    return {
        "steep": (fitted(table, bounds={"hill": 245}), new),
        "flat": (fitted(table, "y ~ power_law(x)", bounds={"exponent": 0}), new),
        "saturated": (fitted(table, "y ~ michaelis_menten(x)", bounds={"km": 0}), new),
        "normal": (
            fitted(table, "y ~ a * pnorm(x)", start="a=1"),
            pl.DataFrame({"x": np.linspace(-45, 9, 100)}),
        ),
    }


@pytest.mark.parametrize("engine", [on_sqlite, on_duckdb, on_python])
def test_extremes_are_exported(engine):
    for name, (model, new) in extremes().items():
        assert np.isfinite(model.predict(new)[:-1]).all()
        np.testing.assert_allclose(
            engine(model, new), model.predict(new), rtol=1e-11, atol=2e-15, err_msg=name
        )


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_extremes_in_a_workbook(tmp_path):
    cases = {name: (model, new.drop_nulls()) for name, (model, new) in extremes().items()}
    for name, found in on_libreoffice(cases, tmp_path).items():
        model, new = cases[name]
        np.testing.assert_allclose(found, model.predict(new), rtol=1e-11, atol=1e-14, err_msg=name)
