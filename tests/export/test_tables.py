"""Rating tables reproduce `predict` for a reader who has nothing else, and say truly how closely."""

import zipfile
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from scipy.special import stdtrit

import regresso
from regresso.cli.commands import app
from regresso.errors import RegressoError
from regresso.model.model import Model
from regresso.present.rounding import roundest
from tests.export.models import HOSTILE, case, table
from tests.export.table_reader import Reader, read_pages
from tests.shared import ROOT


def exported(model, path):
    model.export("tables", path)
    return Reader(path)


def by_tables(reader, frame):
    return np.array([reader.predict(row) for row in frame.to_dicts()])


@pytest.mark.parametrize(
    "name",
    ["lines", "logarithm", "root", "smooths", "calendar", "auto", "skewed", "forecast", "lasso", "constant"],
)
def test_tables_are_as_close_as_they_say(name, tmp_path):
    model, rows = case(name)[0], table(1500, 0)[:300]
    reader, wanted = exported(model, tmp_path / "t"), model.predict(rows)
    gaps = np.abs(by_tables(reader, rows) - wanted)
    typical, largest = (float(reader.about[f"{word} gap"]) for word in ("typical", "largest"))
    assert typical / 2 - 1e-9 <= np.median(gaps) <= 2 * typical + 1e-9
    assert gaps.max() <= 1.5 * largest + 1e-9 and np.median(gaps) <= 0.01 * wanted.std() + 1e-9


@pytest.mark.parametrize("name", ["lines", "smooths", "calendar", "auto", "skewed", "forecast", "ridge"])
def test_missing_unseen_and_far_values_follow_the_rules(name, tmp_path):
    model = case(name)[0]
    changes = {
        "a": [None, -5.0, 6.0, -400.0],
        "b": [None, 0.0, 12.0],
        "gappy": [None, 7.0],
        "town": [None, "Paris", " new  york "],
        "size": [None, 0.15, 9.0],
        "when": [None, datetime(2023, 11, 20), datetime(1969, 12, 31, 23), datetime(2040, 3, 1)],
    }
    usual = table(1, 1)
    rows = pl.DataFrame(
        [usual.row(0, named=True) | {k: v} for k in changes for v in changes[k]], usual.schema
    )
    found = by_tables(exported(model, tmp_path / "t"), rows)
    np.testing.assert_allclose(found, model.predict(rows), rtol=0.02, atol=0.1)


def test_diamonds_in_a_workbook(tmp_path):
    stones = pl.read_csv(ROOT / "examples" / "diamonds.csv").select("price", "carat", "color", "clarity")[::9]
    model = regresso.fit(stones, "price", folds=2)
    reader = exported(model, tmp_path / "t.xlsx")
    gaps = np.abs(by_tables(reader, stones[::12]) / model.predict(stones[::12]) - 1)
    assert reader.about["combine"] == "multiply" and np.median(gaps) < 0.003
    assert gaps.max() < 1.5 * float(reader.about["largest relative gap"]) < 0.05


def test_a_ceiling_is_a_step_and_a_huge_factor_is_refused(tmp_path):
    x = np.linspace(0, 1, 200)
    rows = pl.DataFrame({"x": x, "y": np.exp(2 * x + np.sin(99 * x))})
    record = regresso.fit(rows, formula="log2(y) ~ x", folds="none").record
    capped = replace(record.predictor, transform=replace(record.predictor.transform, ceiling=5.0))
    model = Model(replace(record, predictor=capped))
    reader = exported(model, tmp_path / "t")
    assert "last_step" not in reader.pages and model.predict(rows).max() == 5
    np.testing.assert_allclose(by_tables(reader, rows), model.predict(rows), rtol=1e-9)
    steep = replace(capped, effects=tuple(replace(e, coef=1e4 * e.coef) for e in capped.effects))
    with pytest.raises(RegressoError, match="too large"):
        Model(replace(record, predictor=steep)).export("tables", tmp_path / "t")


def test_bounds_are_those_of_least_squares(tmp_path):
    rows = table(200, 3)
    a, b, y = (rows[name].to_numpy() for name in "aby")
    pages = exported(regresso.fit(rows, formula="y ~ a + b + a:b", folds="none"), tmp_path / "t").pages
    X = np.column_stack([np.ones(200), a, b, a * b])
    coef, squares, *_ = np.linalg.lstsq(X, y)
    reach = stdtrit(196, 0.975) * np.sqrt(squares[0] / 196 * np.linalg.inv(X.T @ X)[3, 3])
    cells = np.array([row[:5] for row in pages["3_a_b"][1:] if row[3]], dtype=float)
    moved = cells[:, 0] * cells[:, 1] - (a * b).mean()
    np.testing.assert_allclose(cells[:, 2], coef[3] * moved)
    np.testing.assert_allclose(cells[:, 4] - cells[:, 2], reach * np.abs(moved))


@pytest.mark.parametrize("kind", ["rows", "weighted rows", "exposure"])
def test_counts_are_sums_over_the_training_rows(kind, tmp_path):
    rows = table(400, 2).with_columns(w=pl.col("b") / pl.col("b").mean())
    weights = "w" if kind == "weighted rows" else None
    options = {"weights": weights, "exposure": "b" if kind == "exposure" else None, "folds": "none"}
    model = regresso.fit(rows, formula="y ~ s(gappy) + C(size) + a:C(size)", incomplete="fill", **options)
    amounts = {"rows": np.ones(400), "weighted rows": rows["w"].to_numpy(), "exposure": rows["b"].to_numpy()}[
        kind
    ]
    inputs = {name: rows[name].to_numpy() for name in ("gappy", "size", "a")}
    model.save(tmp_path / "m.json")
    pages = exported(regresso.load(tmp_path / "m.json"), tmp_path / "t").pages
    heading, *curve, missing = pages["1_s_gappy"]
    starts, sums = np.array([[row[0], row[-1]] for row in curve if row[-1]], dtype=float).T
    assert heading[-1] == kind and float(missing[-1]) == pytest.approx(
        amounts[np.isnan(inputs["gappy"])].sum()
    )
    np.testing.assert_allclose(sums, np.histogram(inputs["gappy"], [*starts, 99], weights=amounts)[0], 1e-6)
    for page in (pages["2_C_size"], pages["3_a_C_size"]):
        found = sum(float(row[-1] or 0) for row in page[1:] if row[-5] == "0.1")
        assert found == pytest.approx(amounts[inputs["size"] == 0.1].sum())


def test_a_model_without_counts_still_has_tables(tmp_path):
    record, rows = case("auto")[0].record, table(1500, 0)[:100]
    model = Model(replace(record, plot_data=replace(record.plot_data, exposure=None)))
    reader = exported(model, tmp_path / "t")
    assert reader.about["counts"] == "none"
    np.testing.assert_allclose(by_tables(reader, rows), model.predict(rows), atol=0.1)


def test_text_stays_text_and_names_stay_apart(tmp_path):
    rng = np.random.default_rng(0)
    names = ["=cmd()", "a/../b", "a b", "A:B", "factor", "x" * 40, "x" * 41, "𠀀" * 30]
    levels = rng.choice([*HOSTILE, "(other)", "-x", "@x", "'x"], 300)
    rows = pl.DataFrame({"y": np.char.str_len(levels) + rng.normal(size=300), "+k": levels})
    rows = rows.with_columns(**{name: rng.normal(size=300) for name in names})
    model, new = (
        regresso.fit(rows, "y", model="linear", folds="none"),
        rows.with_columns(pl.col("+k").replace("a*", "?")),
    )
    for name in ("t", "t.xlsx"):
        reader = exported(model, tmp_path / name)
        assert len(reader.pages) == len(names) + 3
        np.testing.assert_allclose(by_tables(reader, new), model.predict(new), atol=1e-6)
    with zipfile.ZipFile(tmp_path / "t.xlsx") as book:
        assert not any(b"<f>" in book.read(part) for part in book.namelist())
    for file in (tmp_path / "t").iterdir():
        for column in pl.read_csv(file, has_header=False, infer_schema=False):
            assert column.filter(column.str.contains(r"^\s*([=+@]|-\D)")).is_empty()


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    folder, model = tmp_path / "t", case("lines")[0]
    model.export("tables", folder)
    case("constant")[0].export("tables", folder)
    before, rename = read_pages(folder), Path.rename
    assert set(before) == {"about", "contents"}

    def failing(path, to):
        if path.suffix == ".tmp":
            raise OSError("the disk is full")
        return rename(path, to)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(RegressoError, match="disk is full"):
        model.export("tables", folder)
    assert read_pages(folder) == before and list(tmp_path.iterdir()) == [folder]
    (folder / "mine.csv").write_text("kept")
    with pytest.raises(RegressoError, match="other files"):
        model.export("tables", folder)


def test_what_cannot_be_written_is_refused(tmp_path):
    for path in (None, tmp_path / "t.csv", tmp_path / "no" / "t"):
        with pytest.raises(RegressoError, match=r"--out tables|Cannot write"):
            case("lines")[0].export("tables", path)
    with pytest.raises(RegressoError, match="not a sum of terms"):
        regresso.fit(table(50, 0).select("y", "a"), "y", model="tree", folds="none").export(
            "tables", tmp_path / "t"
        )


def test_the_command_rewrites_its_folder(tmp_path, capsys):
    model = case("lines")[0]
    model.save(tmp_path / "m.json")
    regresso.fit(table(200, 2), formula="y ~ a", exposure="b").export("tables", tmp_path / "t")
    assert Reader(tmp_path / "t").about["then multiply by"] == "b"
    app(
        ["export", str(tmp_path / "m.json"), "--to", "tables", "--out", str(tmp_path / "t")],
        standalone_mode=False,
    )
    assert "typically" in capsys.readouterr().out and "then multiply by" not in Reader(tmp_path / "t").about


def test_a_lines_rows_stay_near_the_data_and_its_limits_are_in_the_contents(tmp_path):
    x = np.arange(20.0, 70)
    model = regresso.fit({"x": x, "y": 3 * x - 150 + np.random.default_rng(0).normal(size=50)}, "y")
    reader, far = exported(model, tmp_path / "t"), pl.DataFrame({"x": [-1e4, -200, 5, 90, 400, 1e4]})
    (((side,), _),) = reader.tables
    assert -30 < side.points[0] < side.points[-1] < 120 and side.limits[0] < -400
    np.testing.assert_allclose(by_tables(reader, far), model.predict(far), rtol=1e-5)


def test_points_are_round():
    low, near, high = np.array([[0.27, 0.33, 0.38], [-3, 8, 9], [1234, 1241, 1266], [7.1, 7.1, 7.1]]).T
    assert roundest(low, near, high, False).tolist() == [0.3, 0, 1250, 7.1]
    low, near, high = np.array([[350.2, 380, 400], [20, 25, 40], [3.2, 3.3, 4.5]]).T
    assert roundest(low, near, high, True).tolist() == [365, 31, 4]
