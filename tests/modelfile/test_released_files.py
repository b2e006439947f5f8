"""Files that a release wrote must open, whole, for ever. Add to `released`; never regenerate it."""

import gzip
import json
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import regresso

RELEASED = Path(__file__).with_name("released")
FILES = sorted(RELEASED.glob("*/*.json.gz"))


def name_of(packed):
    return f"{packed.parent.name}/{packed.name}"


def opened(packed, folder):
    (folder / "model.json").write_bytes(gzip.decompress(packed.read_bytes()))
    return regresso.load(folder / "model.json")


def expected_of(packed):
    return json.loads(packed.with_name("expected.json").read_text())[packed.name.split(".")[0]]


@pytest.mark.parametrize("packed", FILES, ids=name_of)
@pytest.mark.usefixtures("rough_profiles")
def test_a_released_file_predicts_as_it_did(packed, tmp_path):
    model, rows, expected = opened(packed, tmp_path), packed.with_name("rows.csv"), expected_of(packed)
    assert_allclose([model.predict(rows), *model.predict_interval(rows)], expected["predictions"], rtol=1e-9)
    assert model.validation["rmse"] == expected["validated_rmse"]
    assert model.terms["term"].to_list() == expected["terms"]
    model.report(tmp_path / "report.html")


@pytest.mark.parametrize("packed", FILES, ids=name_of)
def test_a_released_file_says_what_it_did_and_saves_again(packed, tmp_path):
    opened(packed, tmp_path).save(tmp_path / "again.json")
    model, expected = regresso.load(tmp_path / "again.json"), expected_of(packed)
    rows = packed.with_name("rows.csv")
    assert_allclose([model.predict(rows), *model.predict_interval(rows)], expected["predictions"], rtol=1e-9)
    for key in {"notes", "outliers"} & set(expected):
        assert list(getattr(model, key)) == expected[key]
    if "coefficients" in expected:
        assert_frame_equal(model.coefficients, pl.DataFrame(expected["coefficients"]), check_dtypes=False)
    for term, upper in expected.get("bands", {}).items():
        assert_allclose(model.effect(term)["upper"].gather_every(20), upper, rtol=1e-8, atol=1e-10)
    if "leverage" in expected:
        assert_allclose(model.diagnostics(rows)["leverage"][:10], expected["leverage"], rtol=1e-8)


def test_the_bands_of_format_1_follow_its_robust_standard_errors(tmp_path):
    model = opened(RELEASED / "1-inference" / "hc3.json.gz", tmp_path)
    slope, curve = model.coefficients.row(1, named=True), model.effect("a")
    distance = (curve["value"] - pl.read_csv(RELEASED / "1-inference" / "rows.csv")["a"].mean()).abs()
    assert_allclose(
        curve["upper"] - curve["effect"], distance * (slope["upper"] - slope["estimate"]), rtol=1e-8
    )


def test_the_warnings_of_format_1_get_their_kinds(tmp_path):
    model = opened(RELEASED / "1-inference" / "collinear.json.gz", tmp_path)
    assert "collinear" in {note.kind for note in model.record.notes}


def test_a_format_1_file_that_lacks_any_part_is_refused(tmp_path):
    whole = json.loads(gzip.decompress((RELEASED / "1-inference" / "plain.json.gz").read_bytes()))
    for key in whole["model"]:
        for damaged in ({**whole["model"], key: 7}, {k: v for k, v in whole["model"].items() if k != key}):
            (tmp_path / "model.json").write_text(json.dumps({**whole, "model": damaged}))
            with pytest.raises(regresso.ModelFileError, match="damaged"):
                regresso.load(tmp_path / "model.json")
