"""Cells that look like one kind of value and are another."""

import random

import openpyxl
import pandas as pd
import pytest

import regresso
from regresso.errors import DataError
from tests.tables.contents import cells, merged, one_column, read_path


@pytest.mark.parametrize(
    "kind, start, step",
    [
        ("date", "2001-01-01", "MS"),
        ("date", "2002-01-01", "QS"),
        ("text", "2021-01-31", "ME"),
        ("text", "2021-01-03", "3D"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_month_and_two_digits_are_read_alike_in_any_order(read, kind, start, step, seed):
    texts = list(pd.date_range(start, periods=20, freq=step).strftime("%b-%y" if kind == "date" else "%b %d"))
    random.Random(seed).shuffle(texts)
    assert read(one_column(texts)).columns["x"].kind == kind


def test_ratios_are_labels(read):
    assert read(one_column(["1:10", "1:20", "1:80", "16:9", "50:50"])).columns["x"].kind == "text"


def test_codes_that_could_be_months_are_numbers(read):
    assert read("sku,y\n200101,1\n200102,2\n200112,3\n").columns["sku"].kind == "number"


def test_a_detection_limit_among_a_few_whole_numbers(read):
    with pytest.raises(DataError, match="detection limit"):
        read(one_column(["1", "2", "ND", "3", "ND", "ND", "2"]))
    assert read(one_column(["1", "2", ">3", "3", ">3", ">3", "2"])).columns["x"].kind == "text"


def test_genotypes_stay_apart_beside_another_level(read):
    table = read("x,y\n" + "".join(f"{x},{k % 3}\n" for k, x in enumerate(["AA", "Aa", "aa", "failed"] * 9)))
    assert len(merged(table, "y").columns["x"].levels) == 4


@pytest.mark.parametrize("texts", [["10%", "20%", "45%"], ["1:00:00", "2:30:00", "6:00:00"]])
def test_a_number_that_lost_its_unit_is_refused(texts):
    model = regresso.fit({"x": texts, "y": [1.0, 2, 4]}, formula="y ~ x", folds="none")
    with pytest.raises(DataError, match="has no unit"):
        model.predict({"x": [20]})
    assert model.predict({"x": [0.2]})[0] > 0


def test_rows_that_are_merged_to_look_taller_count_once(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    for k in range(1, 4):
        for column in (1, 2):
            book.active.cell(2 * k, column, k * column)
            book.active.merge_cells(
                start_row=2 * k, end_row=2 * k + 1, start_column=column, end_column=column
            )
    book.save(tmp_path / "tall.xlsx")
    assert cells(read_path(tmp_path / "tall.xlsx").columns["y"]) == [2, 4, 6]


def test_periods_in_parquet_are_refused_by_name(tmp_path):
    pd.DataFrame({"x": pd.period_range("2024-01", periods=3, freq="M")}).to_parquet(
        tmp_path / "periods.parquet"
    )
    with pytest.raises(DataError, match=r"pandas\.period"):
        read_path(tmp_path / "periods.parquet")
