"""A slip or a code far outside a column's values is found on all rows. A heavy tail is not one."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import regresso
from regresso.cli.commands import app
from regresso.data.roles import Roles
from regresso.data.wild import find_wild
from regresso.tables import open_table, scan
from tests.export.engines import on_python, on_sqlite


def clean(n=600, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 10, n), rng.normal(size=n)
    return pl.DataFrame({"x": x, "z": z, "y": 2 * x + z + rng.normal(size=n)})


def spoilt(table, name, rows, value):
    return table.with_columns(table[name].clone().scatter(rows, value))


def wild_in(x):
    table = scan(open_table({"y": x}), ["y"])
    found = find_wild(table, Roles("y"), {"y": x}, {"y": np.array([x.min(), x.max()])})
    return found["y"].values.tolist() if found else []


@pytest.mark.parametrize("n", [15, 60, 1000, 20_000])
def test_a_heavy_tail_is_not_wild(n):
    rng = np.random.default_rng(n)
    draws = [
        lambda: rng.pareto(1.0, n),
        lambda: rng.pareto(0.5, n),
        lambda: rng.standard_cauchy(n),
        lambda: rng.lognormal(0, 3, n),
        lambda: rng.lognormal(8, 2, n) * (rng.random(n) < 0.05),
        lambda: rng.negative_binomial(0.1, 0.05, n) * 1.0,
    ]
    assert sum(bool(wild_in(draw())) for draw in draws for _ in range(50)) <= 1


@pytest.mark.parametrize(
    "values", [[-999], [999_999], [-999, 999_999], [-9999, -999], [9997, 9998, 9999], [1e30]]
)
@pytest.mark.parametrize("copies", [1, 150])
@pytest.mark.parametrize("kind", ["normal", "skewed", "ratings"])
def test_slips_and_codes_are_found_at_either_end(values, copies, kind):
    rng = np.random.default_rng(0)
    x = {
        "normal": rng.normal(20, 5, 800),
        "skewed": rng.gamma(3, 4, 800),
        "ratings": rng.integers(1, 6, 800),
    }[kind]
    assert wild_in(rng.permutation(np.append(x, np.repeat(values, copies)).astype(float))) == values


@pytest.mark.parametrize("model", ["auto", "forest"])
@pytest.mark.parametrize("name", ["x", "y"])
def test_a_slip_gives_the_model_of_an_empty_cell(model, name):
    table = clean()
    fitted, expected = (
        regresso.fit(spoilt(table, name, [17], cell), "y", model=model, folds=2) for cell in (999_999, None)
    )
    assert_allclose(fitted.predict(table), expected.predict(table))
    assert any(f"`{name}` is 999999 in 1 row" in note and "as missing" in note for note in fitted.notes)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("row", [0, 3001, 5999])
def test_a_slip_is_found_in_a_stream_though_the_sample_may_miss_it(row, tmp_path):
    table = clean(6000)
    spoilt(spoilt(table, "x", [row], 999_999), "y", [5000], -1e9).write_csv(tmp_path / "t.csv")
    model = regresso.fit(tmp_path / "t.csv", "y")
    assert model.evaluate(table)["rmse"] < 1.05 and model.statistics["rows"] == 5999


@pytest.mark.parametrize("engine", [regresso.Model.predict, on_python, on_sqlite])
def test_a_code_in_a_predictor_is_missing_in_new_rows_and_exports_too(engine, tmp_path):
    table = spoilt(clean(), "x", range(0, 600, 6), -999)
    regresso.fit(table, "y").save(tmp_path / "m.json")
    expected = regresso.fit(table, "y", missing=[-999]).predict(table)
    assert_allclose(engine(regresso.load(tmp_path / "m.json"), table), expected)


def test_a_code_in_the_target_is_refused_with_remedies_that_work(tmp_path):
    spoilt(clean(), "y", range(100), -999).write_csv(tmp_path / "t.csv")
    with pytest.raises(regresso.DataError, match=r"-999 in 100 rows.*--missing=-999.*--keep-extremes"):
        regresso.fit(tmp_path / "t.csv", "y")
    for remedy, rows in [("--missing=-999", 500), ("--keep-extremes", 600)]:
        arguments = [
            "fit",
            str(tmp_path / "t.csv"),
            "--target",
            "y",
            "--out",
            str(tmp_path / "m.json"),
            remedy,
        ]
        assert CliRunner().invoke(app, arguments).exit_code == 0
        assert regresso.load(tmp_path / "m.json").statistics["rows"] == rows


def test_a_target_of_zero_is_real():
    table = spoilt(clean().with_columns(pl.col("y") + 5000), "y", range(100), 0)
    assert regresso.fit(table, "y", folds="none").statistics["rows"] == 600


@pytest.mark.parametrize("options", [{"formula": "y ~ x + z"}, {"target": "y", "model": "linear"}], ids=str)
def test_terms_that_the_user_chose_fit_the_rows_as_given_and_name_the_suspects(options):
    table = spoilt(clean(), "x", [3], 999_999)
    model = regresso.fit(table, **options)
    expected = np.linalg.lstsq(np.c_[np.ones(600), table["x"], table["z"]], table["y"].to_numpy())[0]
    assert_allclose(model.coefficients["estimate"], expected, rtol=1e-6)
    assert any("999999" in note and "as given" in note for note in model.notes)


def test_far_values_that_recur_are_not_merged():
    rng = np.random.default_rng(0)
    size = rng.choice([1, 2, 3, 4, 5, 50, 100], 400)
    model = regresso.fit({"size": size, "y": 10 + size / 2 + rng.normal(0, 0.3, 400)}, "y")
    assert_allclose(model.predict({"size": [50, 100]}), [35, 60], atol=0.2)


def test_zeros_in_the_target_stay_when_a_slip_goes():
    table = spoilt(spoilt(clean().with_columns(pl.col("y") + 5000), "y", range(19), 0), "y", [50], 1e9)
    assert regresso.fit(table, "y", folds="none").statistics["rows"] == 599


def test_one_slip_does_not_make_the_model_sure_of_empty_cells():
    model, rows = regresso.fit(spoilt(clean(), "x", [0], 999_999), "y"), {"x": [np.nan, 5.0], "z": [0, 0]}
    empty, known = np.diff(model.predict_interval(rows), axis=0)[0]
    assert model.flags(rows) == ["missing x", ""] and empty > 4 * known


def test_a_slip_in_the_time_column_is_refused():
    with pytest.raises(regresso.DataError, match="`x` is 999999 in 1 row"):
        regresso.fit(spoilt(clean(), "x", [9], 999_999), "y", time="x")


@pytest.mark.parametrize("fitted, new", [(pl.Float64, pl.Float32), (pl.Float32, pl.Float64)])
def test_a_code_is_known_in_either_precision(fitted, new):
    table = spoilt(clean(), "x", range(50), -999.9)
    model = regresso.fit(table.cast(fitted), "y")
    assert "-999.9 in 50 rows" in " ".join(model.notes)
    assert_allclose(model.predict(table.cast(new)), model.predict(table.cast(fitted)), atol=1e-4)
