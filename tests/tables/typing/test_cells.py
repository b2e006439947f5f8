"""What cells mean: numbers, dates, levels and mistakes."""

import uuid
from datetime import date, timedelta

import numpy as np
import pytest

from regresso.errors import DataError
from regresso.tables import ReadOptions, level_key
from regresso.tables.typing import inference, words
from regresso.tables.typing.labels import spelling
from tests.tables.contents import cells, days, merged, one_column

COUNTS = [str(number) for number in range(100, 140)]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1", "+2", "-3.5", "1e3", ".5", "7."], [1, 2, -3.5, 1000, 0.5, 7]),
        (["1,234.5", "12", "1,234,567"], [1234.5, 12, 1234567]),
        (["1.234,5", "12", "1.234"], [1234.5, 12, 1234]),
        (["1 234,5", "1\xa0000", "2\u202f000,25"], [1234.5, 1000, 2000.25]),
        (["1'234.5", "1’000", "12,34,567.5"], [1234.5, 1000, 1234567.5]),
        (["$1,200.50", "-$3", "$-4", "($5.25)", "$ -", "6"], [1200.5, -3, -4, -5.25, 0, 6]),
        (["12,50 €", "3 EUR", "-1.000,00 €"], [12.5, 3, -1000]),
        (["(12)", "12-", "−12", " 12 ", "１２"], [-12, -12, -12, 12, 12]),
        (["12.3%", "0.07 %", "-5%", "0"], [0.123, 0.0007, -0.05, 0]),
        (["1.5 kg", "2kg", "3 kg"], [1.5, 2, 3]),
        (["57.7 m²", "60 m²"], [57.7, 60]),
        (["1", "", "NA", "n/a", "NaN", "?", "#DIV/0!", "-", "None", "null"], [1] + [None] * 9),
        (["01.5", "02", "10.25"], [1.5, 2, 10.25]),
        (["1.234", "2.500"], [1.234, 2.5]),
    ],
)
def test_numbers(read, texts, expected):
    column = read(one_column(texts)).columns["x"]
    assert (column.kind, cells(column)) == ("number", expected)


@pytest.mark.parametrize("size", [50, 5_000])
@pytest.mark.parametrize("style", ["plain", "comma", "money", "percent"])
def test_numbers_are_correctly_rounded(read, style, size):
    rng = np.random.default_rng(size)
    texts = [f"{rng.integers(10**6)}.{rng.integers(10**18)}{rng.integers(10**6)}" for _ in range(size)]
    texts += ["9007199254740993.0", "9007199254740993.00000000000000000001", "0.1"]
    write = {
        "plain": str,
        "comma": lambda text: text.replace(".", ","),
        "money": lambda text: f"${int(text.split('.')[0]):,}.{text.split('.')[1]}",
        "percent": "{}%".format,
    }[style]
    expected = [float(text + "e-2" * (style == "percent")) for text in texts]
    assert cells(read(one_column(map(write, texts))).columns["x"]) == expected


def test_a_decimal_after_60000_integers(read):
    values = read(one_column([*range(60_000), "0.25"])).columns["x"].values
    assert (values[-2:].tolist(), len(values)) == ([59_999, 0.25], 60_001)


def test_a_leading_zero_after_60000_integers_makes_codes(read):
    column = read(one_column([10_001, 90_210] * 30_000 + ["02134"])).columns["x"]
    assert column.levels == ("02134", "10001", "90210")


@pytest.mark.parametrize("typo", ["1O4", "12..5", "abc", "1,2,3", "12 k", "5%", "<5", "10²", "1 2"])
@pytest.mark.parametrize("others", [COUNTS, [f"{text}.5" for text in COUNTS], ["1", "2", "3"] * 10])
def test_a_typo_is_refused_with_column_line_and_cell(read, others, typo):
    with pytest.raises(DataError, match=r"line 7, column `x`: `.+` is not a number") as error:
        read(one_column([*others[:5], typo, *others[5:]]))
    assert f"`{typo[:2]}" in str(error.value)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["abc", "1.5", "2.5", "3.5"], "line 2, .*`abc`"),
        (["$1.50", "$2", "€3"], "line 4, .*`€3` is not a number in `\\$`"),
        (["1.5 kg", "2 kg", "3 lb", "4 oz", "5 g"], "line 4, .*`3 lb`"),
        (["1.2M", "3.4K", "5K"], "line 2, .*`1.2M` is not a number in `K`"),
        (["1.5", "2.5", "3,5"], "line 4, .*--decimal"),
        (["1.5", "-Infinity", "2"], "line 3, .*infinite"),
        (["1.5", "1e999"], "line 3, .*infinite"),
        (COUNTS + ["refused"] * 60, "line 42, .*--missing"),
        (["2023-01-31", "2023-02-30", "2023-03-01"], "line 3, .*`2023-02-30` is not a date"),
        (["13/01/2023", "14/01/2023", "01/15/2023"], "line 4, .*order dmy"),
        (["01/01/2023", "01/02/2023"], "line 3, .*ambiguous.*--date-order"),
        (["23-01-05", "23-01-17", "23-02-28"], "ambiguous"),
        (["2023-01-31", "2023-02-01", "44958"], "line 4, .*--dates"),
    ],
)
def test_refusals(read, texts, message):
    with pytest.raises(DataError, match=message):
        read(one_column(texts))


@pytest.mark.parametrize(
    "texts",
    [
        ["007", "012", "120"],
        ["None", "Some", "Many"],
        ["1st", "2nd", "3rd"],
        ["0", "1", "2"] * 10 + ["3+"],
        ["36 months", "60 months"],
        ["1", "2", "3", "other", "other", "other"] * 5,
        ["1.2.10", "1.3.11", "2.0.0"],
        ["12:30", "13:45"],
        ["EU", "NA", "APAC"],
        [*map(str, range(536_000, 536_100)), "C536379", "C536383", "C536391"],
        [f"192.168.100.{host}" for host in range(90, 250)],
        [str(uuid.UUID(int=number * 7**40)) for number in range(2_000)],
        [f"{number * 7919:06x}" for number in range(2_000)],
        [f"{number} people, on 3/{number}/2020" for number in range(50)] + ["12", "2020-01-01"],
    ],
)
def test_labels_stay_as_written(read, texts):
    column = read(one_column(texts)).columns["x"]
    assert (column.kind, cells(column)) == ("text", texts)


def test_levels_are_sorted_and_take_their_commonest_spelling(read):
    texts = ["KÖLN", "Köln", " Ko\u0308ln ", "bern", "New  York", "NA", "", "Zug", "TRUE", "1.0", "1"]
    column = merged(read(one_column(texts)), "row").columns["x"]
    assert column.levels == ("1", "bern", "Köln", "New York", "true", "Zug")
    assert column.values.tolist() == [2, 2, 2, 1, 3, -1, -1, 5, 4, 0, 0]
    assert column.values.dtype == np.int32


def test_levels_agree_with_level_key(read):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("aAßsS1０0., é\u0301\xa0İ"), rng.integers(1, 5))) for _ in range(3_000)]
    column = read(one_column(texts), categorical=["x"]).columns["x"]
    assert [level_key(level or "") for level in cells(column)] == [level_key(text) for text in texts]
    keys = [level_key(level) for level in column.levels]
    assert keys == sorted(keys) and set(column.levels) == {spelling(text) for text in texts} - {""}


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%m-%Y",
        "%d/%m/%y",
        "%m/%d/%y",
        "%d %b %Y",
        "%d-%b-%y",
        "%d%b%Y",
        "%B %d, %Y",
        "%A, %d %B %Y",
        "%Y-%m-%dT00:00:00Z",
        "%m/%d/%Y 0:00",
    ],
)
def test_date_forms(read, form):
    dates = [date(1995, 1, 1) + timedelta(days=37 * step) for step in range(100)]
    column = read(one_column(day.strftime(form) for day in dates)).columns["x"]
    assert (column.kind, cells(column)) == ("date", [days(str(day)) for day in dates])


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2024-02-29 13:30:15.25", "2024-02-29 13:30:15.25"),
        ("2024-02-29T13:30", "2024-02-29 13:30"),
        ("2024-02-29T13:30:00-05:30", "2024-02-29 13:30"),
        ("2/29/2024 12:15 AM", "2024-02-29 00:15"),
        ("29.02.2024 1:05:07 pm", "2024-02-29 13:05:07"),
        ("March 3rd, 2024", "2024-03-03"),
        ("2024-02", "2024-02-01"),
        ("Feb 2024", "2024-02-01"),
        ("2024Q3", "2024-07-01"),
        ("Q4 2024", "2024-10-01"),
        ("03.04.2024", "2024-04-03"),
    ],
)
def test_single_dates(read, text, moment):
    assert cells(read(one_column([text])).columns["x"]) == [days(moment)]


@pytest.mark.parametrize(
    ("order", "day"), [("dmy", "2003-02-01"), ("mdy", "2003-01-02"), ("ymd", "2001-02-03")]
)
def test_date_order_settles_doubt(read, order, day):
    assert cells(read(one_column(["01/02/03"]), date_order=order).columns["x"]) == [days(day)]


def test_another_column_settles_doubt(read):
    table = read("a;b;c;d\n01/02/2024;13/02/2024;1.234;0,5\n")
    assert [cells(table.columns[name]) for name in "ac"] == [[days("2024-02-01")], [1234]]


def test_a_doubtful_decimal_mark_is_refused_until_given(read):
    content = one_column(["12", "1.234"], ";")
    with pytest.raises(DataError, match=r"line 3, .*`1\.234`.*--decimal"):
        read(content)
    assert [cells(read(content, decimal=mark).columns["x"])[1] for mark in ".,"] == [1.234, 1234]


def test_excel_serials(read):
    texts = ["45000", "45000.5", "20240131", "2024-01-31", ""]
    expected = [*map(days, ["2023-03-15", "2023-03-15 12:00", "2024-01-31", "2024-01-31"]), None]
    assert cells(read(one_column(texts), dates=["x"]).columns["x"]) == expected
    table = read("Sale date,update,paid_to_date,date_count\n45000,45000,45000,3\n")
    assert [column.kind for column in table.columns.values()] == ["date", "number", "number", "number"]


def test_missing_spellings_of_ones_own(read):
    table = read("a,b,c\n-999.0,Refused,refused\n1.5,2,x\n", missing=["-999", "refused"])
    assert [cells(column) for column in table.columns.values()] == [[None, 1.5], [None, 2], [None, "x"]]


def test_a_column_that_must_be_numeric(read):
    assert cells(read(one_column(["007", "TRUE"]), numeric=["x"]).columns["x"]) == [7, 1]
    with pytest.raises(DataError, match=r"line 2, column `x`: `Köln` .* not numeric"):
        read(one_column(["Köln", "Bern"]), numeric=["x"])


@pytest.mark.parametrize(
    "options",
    [{"decimal": ";"}, {"date_order": "ydm"}, {"delimiter": "::"}, {"dates": "a", "categorical": "a"}],
)
def test_bad_options(options):
    with pytest.raises(DataError, match="--"):
        ReadOptions(**options)


def count_calls(monkeypatch, name):
    """A list that grows with each call of a function that `inference` uses."""
    function, calls = getattr(inference, name), []

    def counted(*arguments):
        calls.append(arguments)
        return function(*arguments)

    monkeypatch.setattr(inference, name, counted)
    return calls


@pytest.mark.parametrize("most_words", [3, 2])
def test_plain_words_are_the_same_levels_with_or_without_polars(read, monkeypatch, most_words):
    for module in (inference, words):
        monkeypatch.setattr(module, "MOST_WORDS", most_words)
    with_polars = count_calls(monkeypatch, "text_column")
    texts = ["b c", "Ab", "C-1", "Ab"]
    column = read(one_column(texts)).columns["x"]
    assert (column.levels, cells(column)) == (("Ab", "b c", "C-1"), texts)
    assert bool(with_polars) == (most_words < 3)


@pytest.mark.parametrize("screened", [10, 1_000])
def test_identifiers_and_amounts_are_told_apart_by_a_sample_or_by_every_cell(read, monkeypatch, screened):
    monkeypatch.setattr(inference, "_SCREENED", screened)
    close_readings = count_calls(monkeypatch, "parse_numbers")
    identifiers = [f"#{k}x{k}" for k in range(50)]
    assert cells(read(one_column(identifiers)).columns["x"]) == identifiers
    assert bool(close_readings) == (screened > 50)
    assert cells(read(one_column(f"${k}" for k in range(50))).columns["x"]) == list(range(50))


@pytest.mark.parametrize(
    ("shortcut", "texts", "expected"),
    [
        ("_plain_numbers", ["0.1", "NA", "-2e-3"], [0.1, None, -0.002]),
        ("iso_days", ["2024-02-29 06:30:00"], [days("2024-02-29 06:30")]),
    ],
)
def test_plain_forms_are_read_alike_without_their_shortcut(read, monkeypatch, shortcut, texts, expected):
    close_readings = count_calls(monkeypatch, "parse_numbers")
    assert cells(read(one_column(texts)).columns["x"]) == expected
    assert not close_readings
    monkeypatch.setattr(inference, shortcut, lambda *_: None)
    assert cells(read(one_column(texts)).columns["x"]) == expected
    assert close_readings
