"""Numbers that a plain reading would get wrong: long integers, limits, percentages and lone columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regresso
from regresso.errors import DataError, FormulaError
from regresso.tables.sources import frames
from tests.tables.contents import cells, one_column

LONG = 1_234_567_890_123_456_780
HOLDERS = {
    "list": lambda x: {"x": x},
    "text": lambda x: {"x": [value and str(value) for value in x]},
    "pandas": lambda x: pd.DataFrame({"x": pd.array(x)}),
    "polars": lambda x: pl.DataFrame({"x": pl.Series(x, dtype=pl.UInt64)}),
}


def with_target(data, y):
    return data.with_columns(y=np.array(y)) if isinstance(data, pl.DataFrame) else dict(data) | {"y": y}


@pytest.mark.parametrize("start", [LONG, 2**63 + 5])
@pytest.mark.parametrize("holder", HOLDERS)
def test_long_integers_keep_their_last_digits(tmp_path, holder, start):
    steps = list(range(40))
    data = with_target(
        HOLDERS[holder]([*(start + k for k in steps), None]), [*(3.0 * k for k in steps), np.nan]
    )
    regresso.fit(data, formula="y ~ x").save(tmp_path / "m.json")
    model = regresso.load(tmp_path / "m.json")
    np.testing.assert_allclose(model.predict({"x": np.array([start + 7, start + 8], np.uint64)}), [21, 24])
    with pytest.raises(FormulaError, match="more digits"):
        regresso.fit(data, formula="y ~ log(x)")


@pytest.mark.parametrize("codes", [[LONG, LONG + 1, LONG + 2], [LONG, LONG + 1, 5 * LONG]])
def test_long_codes_stay_apart_whole_and_in_parts(monkeypatch, codes):
    monkeypatch.setattr(frames, "PART_CELLS", 80)
    frame = pl.DataFrame({"x": np.repeat(codes, 20), "y": np.repeat([0.0, 9, 2], 20)})
    for data in (frame, frame.lazy()):
        model = regresso.fit(data, formula="y ~ C(x)")
        assert [term[-20:-1] for term in model.coefficients["term"][1:]] == list(map(str, codes[1:]))
        np.testing.assert_allclose(model.predict({"x": codes}), [0, 9, 2], atol=1e-9)


@pytest.mark.parametrize("limit", ["<0.1", "< 10", ">100", "≤5", "<LOD", "ND"])
@pytest.mark.parametrize("count", [1, 200])
def test_a_detection_limit_is_named_and_never_called_missing(read, limit, count):
    with pytest.raises(DataError, match="detection limit") as error:
        read(one_column([*range(11, 99), *[limit, ">500", "<2"] * count]))
    assert "missing" not in str(error.value)


def test_classes_with_open_ends_are_labels(read):
    for classes in (["<18", "18-25", ">65"], ["0", "1", ">2"]):
        assert cells(read(one_column(classes * 9)).columns["x"]) == classes * 9


def test_a_percentage_is_a_share_only_where_training_had_shares():
    x = np.arange(40.0)
    assert regresso.fit({"x": x / 100, "y": x}, formula="y ~ x").predict({"x": ["20%"]}) == pytest.approx(20)
    with pytest.raises(DataError, match="% sign"):
        regresso.fit({"x": x, "y": x}, formula="y ~ x").predict({"x": ["20%"]})


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        ('x,y\n"1,234",1\n"5,678",2\n', "1,234\n900", [1234, 900]),
        ('x,y\n"$1,234.50",1\n', "$1,234,567.5\n$12", [1_234_567.5, 12]),
        ("x;y\n1.234,5;1\n", "1.234\n2.000", [1234, 2000]),
        ("x;y\n1,5;1\n", "1,234", [1.234]),
    ],
)
def test_a_lone_column_has_the_marks_of_training(read, training, new, expected):
    assert cells(read(f"x\n{new}\n", known={"x": read(training).types["x"]}).columns["x"]) == expected
