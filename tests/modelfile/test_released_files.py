"""Files that a release wrote must open, whole, for ever. Add to `released`; never regenerate it."""

import gzip
import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import regresso

FILES = sorted(Path(__file__).with_name("released").glob("*/*.json.gz"))


@pytest.mark.parametrize("packed", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_file_predicts_as_it_did(packed, tmp_path):
    (tmp_path / "model.json").write_bytes(gzip.decompress(packed.read_bytes()))
    model, rows = regresso.load(tmp_path / "model.json"), packed.with_name("rows.csv")
    expected = json.loads(packed.with_name("expected.json").read_text())[packed.name.split(".")[0]]
    assert_allclose([model.predict(rows), *model.predict_interval(rows)], expected["predictions"], rtol=1e-9)
    assert model.validation["rmse"] == expected["validated_rmse"]
    assert model.terms["term"].to_list() == expected["terms"]
    model.report(tmp_path / "report.html")
