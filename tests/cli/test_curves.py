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


@pytest.mark.parametrize(
    ("formula", "reading"),
    [("y / 2 ~ michaelis_menten(x)", 2.5), ("1 / y ~ I(1 / x)", 0.2)],
    ids=["half", "inverse"],
)
def test_raw_readings_go_through_the_left_side(formula, reading, tmp_path):
    model = fitted(assay(x=np.geomspace(1, 30, 12)), formula)
    model.save(tmp_path / "m.json")
    (tmp_path / "unknowns.csv").write_text("y\n5\n")
    found = pl.read_csv(io.StringIO(run("invert", tmp_path / "m.json", tmp_path / "unknowns.csv")))
    assert found.columns[0] == "y"
    assert found["estimate"][0] == pytest.approx(model.invert(reading)["estimate"][0])


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"sigma": "sigma"}], ids=str)
def test_whether_the_curves_of_groups_differ(options):
    table, formula = assay() | {"state": ["a", "b", "b"] * 9}, "y ~ michaelis_menten(x)"
    pooled, apart = fitted(table, formula, **options), fitted(table, formula, by="state", **options)
    written = "y ~ (top + more * (state == 'b')) * x / (half + later * (state == 'b') + x)"
    whole = fitted(table, written, start="top=9,more=0,half=1,later=0", **options)
    assert regresso.anova(pooled, apart) == pytest.approx(regresso.anova(pooled, whole))
    with pytest.raises(RegressoError, match="same rows"):
        regresso.anova(fitted(assay(1), formula, **options), apart)


def test_advice_suits_a_curve():
    with pytest.raises(RegressoError, match=r"Write `exp\("):
        fitted(assay(), "y ~ a * e^(-k * x)", start="a=1,k=1")
    with pytest.raises(RegressoError, match="add rows that have it"):
        fitted({"x": [0.5, 1, np.nan], "y": [1, 1.5, 2]}, "y ~ michaelis_menten(x)")
