import io

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import regresso
from regresso.cli.commands import app
from regresso.errors import RegressoError
from tests.learners.curves.assays import assay, fitted


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_a_plate_is_fitted_and_its_unknowns_are_read_off(tmp_path):
    wells = [pl.DataFrame(assay(seed)).with_columns(plate=pl.lit(name)) for seed, name in enumerate("AB")]
    pl.concat(wells).write_csv(tmp_path / "standards.csv")
    summary = run(
        "fit", tmp_path / "standards.csv", "--formula", "y ~ 1 + top * x / (half + x)", "--start", "top=1,half=1",
        "--bounds", "half=0:", "--sigma", "sigma", "--by", "plate", "--out", tmp_path / "m.json",
    )  # fmt: skip
    assert "95% interval" in summary
    (tmp_path / "unknowns.csv").write_text(
        "id,plate,y,sigma\n007,B,5,0.1\n2,A,99,\n3,C,5,0.1\n4,A,4,\n5,A,,\n"
    )
    found = pl.read_csv(
        io.StringIO(run("invert", tmp_path / "m.json", tmp_path / "unknowns.csv", "--level", 0.8))
    )
    model, ends = regresso.load(tmp_path / "m.json"), ["estimate", "lower", "upper"]
    expected = pl.concat([model.group("B").invert(5, 0.8, sigma=0.1), model.group("A").invert(4, 0.8)])
    np.testing.assert_allclose(found[[0, 3]].select(ends).to_numpy(), expected.select(ends).to_numpy())
    assert found["flags"][[1, 2, 4]].to_list() == [
        "reading above the curve's range", "no fit for this plate", "missing reading",
    ]  # fmt: skip


def test_a_named_curve_is_written_out_in_its_summary():
    assert "y = vmax*x/(km + x)" in fitted(assay(), "y ~ michaelis_menten(x)").summary()


def test_parameters_without_a_start_get_a_hint():
    with pytest.raises(RegressoError, match="give each one a `start`"):
        fitted(assay(), "y ~ top * x / (half + x)")
