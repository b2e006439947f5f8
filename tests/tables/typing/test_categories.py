"""Categories that a frame or a file declares stay categories, in their order."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import regresso
from regresso.tables import open_table
from regresso.tables.sources import frames
from tests.tables.contents import cells

ORDER = ["placebo", "unused", "low", "high"]
DOSES = ["high"] * 30 + ["low"] * 30 + [None] + ["placebo"] * 30


def in_pandas(values=DOSES, order=ORDER, ordered=True):
    return pd.DataFrame({"dose": pd.Categorical(values, order, ordered)})


def stored(write, path):
    write(path)
    return path


FORMS = {
    "pandas": lambda path: in_pandas(ordered=False),
    "pandas on arrow": lambda path: pa.table(in_pandas()).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": lambda path: pa.table(in_pandas()),
    "enum": lambda path: pl.DataFrame({"dose": pl.Series(DOSES, dtype=pl.Enum(ORDER))}),
    "lazy enum": lambda path: FORMS["enum"](path).lazy(),
    "parquet from pandas": lambda path: stored(in_pandas(ordered=False).to_parquet, path),
    "parquet from polars": lambda path: stored(FORMS["enum"](path).write_parquet, path),
    "parquet from arrow": lambda path: stored(
        lambda to: pq.write_table(pa.table(in_pandas()).replace_schema_metadata(), to, 20), path
    ),
}


@pytest.mark.parametrize("part_cells", [10**6, 80])
@pytest.mark.parametrize("form", FORMS)
def test_the_declared_order_is_kept_whole_and_in_parts(tmp_path, monkeypatch, form, part_cells):
    monkeypatch.setattr(frames, "PART_CELLS", part_cells)
    column = open_table(FORMS[form](tmp_path / "t.parquet")).read(["dose"]).columns["dose"]
    assert (column.levels, cells(column)) == (("placebo", "low", "high"), DOSES)


@pytest.mark.parametrize("part_cells", [10**6, 80])
def test_declared_numbers_stay_categories(tmp_path, monkeypatch, part_cells):
    monkeypatch.setattr(frames, "PART_CELLS", part_cells)
    frame = in_pandas([10] * 30 + [2] * 30 + [5] * 30, [2, 5, 10])
    for data in (frame, pa.table(frame), stored(frame.to_parquet, tmp_path / "t.parquet")):
        assert open_table(data).read(["dose"]).columns["dose"].levels == ("2", "5", "10")


def test_the_first_category_is_the_reference_and_new_rows_match_by_name():
    frame = in_pandas().dropna()
    model = regresso.fit(frame.assign(y=5.0 * frame.dose.cat.codes), formula="y ~ dose")
    assert model.coefficients["term"].to_list() == ["intercept", "dose[low]", "dose[high]"]
    new = in_pandas(["placebo", "high", "low"], ORDER[::-1])
    np.testing.assert_allclose(model.predict(new), [0, 15, 10], atol=1e-9)
