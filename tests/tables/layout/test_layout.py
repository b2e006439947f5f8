"""Titles, units, totals and footnotes are skipped, and rows of data are not."""

from statistics import mean

import pytest

from regresso.errors import DataError
from regresso.tables import ReadOptions, open_table
from tests.tables.contents import BODY, CLEAN, HEADER, MESSY, cells, contents, read_path

LAYOUTS = {
    "export details": f"Exported,2024-01-01\nBy,Ann\n\n{CLEAN}",
    "comments": f"# one\n# two, three\n{CLEAN}# end\n",
    "group names": f"When,House,,Sale\n{CLEAN}",
    "units": f"{HEADER}\n,m2,,EUR\n{BODY}",
    "one unit": f"{HEADER}\n,-,,$\n{BODY}",
    "code fence": f"```csv\n{CLEAN}```\n",
    "footnotes": f"{CLEAN}\nPrices are in euros\nSource: the registry\n",
    "total and mean": f"{CLEAN}Total,7130.4,,19085640.51\nAverage,118.84,,318094.01\n",
    "total in the text column": f"{CLEAN},,Grand Total,19085640.51\n",
    "bare sums": f"{CLEAN},7130.4,,19085640.51\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_layouts_of_the_clean_file(read, layout):
    assert contents(read(LAYOUTS[layout])) == contents(read(CLEAN))


def test_notes_say_what_was_skipped_and_lines_count_it():
    table = read_path(MESSY / "title_and_blank_rows.csv")
    assert "House sales" in table.notes[0]
    assert [table.locate(row) for row in (0, 18, 19)] == ["line 4", "line 22", "line 25"]
    assert "line 62" in read_path(MESSY / "total_row.csv").notes[0]
    assert "not Unicode" in read_path(MESSY / "german_excel.csv").notes[0]
    assert read_path(MESSY / "clean.csv").notes == ()


def test_subtotals(read):
    table = read("area,who,y\nN,a,1\nN,b,2\nN Total,,3\nS,a,4\nS,b,5\nS Total,,9\nGrand Total,,12\n")
    assert cells(table.columns["y"]) == [1, 2, 4, 5]
    assert "3 rows" in table.notes[0]


@pytest.mark.parametrize(
    "content",
    [
        "brand,y\nShell,1\nEsso,2\nTotal,7\n",
        "sex,y\nMen,1\nWomen,2\nTotal,3\nMen,2\nWomen,2\nTotal,4\n",
        "grade,y\nLow,1\nHigh,3\nAverage,2\n",
        "town,y\nBern,1\nZug,2\nNew York,\n",
        "country,2019,2020\nCH,1,2\nDE,3,4\n",
        ",x\n0,1.5\n1,2.5\n",
        "a,b,c,d\n1,,,\n2,,,\n3,4,5,6\n",
        "a,b\nx,y\nz,w\n",
        'size;y\n5" pipe;1\n6" pipe;2\n7" pipe;3\n',
        "y,x\n" + "1,0\n" * 6 + "2,1\n,1\n",
        "7157,672\n0.5,1.5\n",
        "x\n1\n\n3\n",
        "x\n1,5\n2,25\n",
    ],
)
def test_rows_of_data_are_all_kept(read, content):
    table = read(content)
    assert (table.n_rows, table.notes) == (content.count("\n") - 1, ())


ROWS = "1.5,a,7\n2.5,b,3\n0.5,a,4\n"
VALUES = [[1.5, 2.5, 0.5], ["a", "b", "a"], [7, 3, 4]]
NAMED, NUMBERED = ["x", "g", "y"], ["column_1", "column_2", "column_3"]


@pytest.mark.parametrize(
    ("content", "options", "names"),
    [
        (ROWS, {}, NUMBERED),
        ("Readings\n\n" + ROWS, {}, NUMBERED),
        (ROWS.replace(",", " "), {}, NUMBERED),
        ("# about, this; station\n" * 5000 + "x\tg\ty\n" + ROWS.replace(",", "\t"), {}, NAMED),
        ("# one, two, three\nx,g,y\n" + ROWS, {}, NAMED),
        ("% about\n# x g y\n" + ROWS.replace(",", "  "), {}, NAMED),
        ("#,g,y\n" + ROWS, {}, ["#", "g", "y"]),
        ("Readings at the upper weir\n x\tg   y\n" + ROWS.replace(",", "   "), {}, NAMED),
        ('x  g\ty\n1.5   "a"\t7\n2.5  "b"  3\n0.5 a 4\n', {}, NAMED),
        ('"g" "y"\n' + ROWS.replace(",", " "), {}, ["column_1", "g", "y"]),
        ("400,g,500\n" + ROWS, {}, ["400", "g", "500"]),
        ("0,1,2\n" + ROWS, {}, ["0", "1", "2"]),
        ("2,g,5\n" + ROWS, {"header": 1}, ["2", "g", "5"]),
        ('a;b;"c\n' * 300 + "x,g,y\n" + ROWS, {"header": 301}, NAMED),
        ('a;b;"c\n' * 300 + "x,g,y\n" + ROWS, {"skip": 300}, NAMED),
        ("x,g,y\n" + ROWS, {"header": "none", "skip": 1}, NUMBERED),
        ("x,g,y\n5s,15s,20d\n" + ROWS + "9,z,9\n", {"skip": [2, 6]}, NAMED),
        ("x 1  g 2  y 3\n" + ROWS.replace(",", "    "), {}, ["x 1", "g 2", "y 3"]),
        ("# one\n# two\nx,g,y\n" + ROWS.replace("7\n", "7\n# run 2, later\n#\n"), {}, NAMED),
    ],
    ids=range(19),
)
def test_headers_comments_and_aligned_columns(read, content, options, names):
    table = read(content, **options)
    assert (list(table.columns), [cells(column) for column in table.columns.values()]) == (names, VALUES)
    assert table.locate(0) == f"line {content[: content.index('1.5')].count(chr(10)) + 1}"


@pytest.mark.parametrize(
    "content",
    ["sold at\n2024-01-01 10:00\n2024-01-02 11:00\n", "town\nNew York\nSan José\n", "x\n1 234\n5 678\n"],
)
def test_the_spaces_of_one_column_separate_nothing(read, content):
    assert list(read(content).columns) == [content.split("\n")[0]]


@pytest.mark.parametrize(
    "options",
    [{"header": 0}, {"header": "top"}, {"skip": -1}, {"skip": "2x"}, {"skip": 99}, {"skip": 2, "header": 1}],
)
def test_a_layout_that_cannot_be(read, options):
    with pytest.raises(DataError, match=r"--header|--skip"):
        read(ROWS, **options)


def test_a_frame_has_no_layout():
    with pytest.raises(DataError, match="--skip does not apply"):
        open_table({"x": [1]}, ReadOptions(skip=1))


GROUPS = {"N": [(3, 7), (5, 2), (8, 9), (1, 4), (6, 6)], "E": [(9, 5)], "S": [(2, 8), (7, 3), (4, 4)]}


def with_subtotals(label, combine=sum, above=False, groups=GROUPS):
    lines = ["area,x,y"]
    for name, rows in groups.items():
        total = [",".join([label.format(name), *(f"{combine(cells):.2f}" for cells in zip(*rows))])]
        body = [f"{name},{x},{y}" for x, y in rows]
        lines += total + body if above else body + total
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize(
    "label", ["{} Total", "Total", "Subtotal", "Summe {}", "{} Sum", "All", "{} Average"]
)
def test_subtotals_under_any_label(read, label, above):
    table = read(with_subtotals(label, mean if "Average" in label else sum, above))
    assert cells(table.columns["y"]) == [y for rows in GROUPS.values() for _, y in rows]


def test_every_subtotal_of_many(read):
    groups = {f"g{at}": [(at, 1), (2, at + 1)] for at in range(1_100)}
    assert read(with_subtotals("{} Total", groups=groups)).n_rows == 2_200


@pytest.mark.parametrize(
    "body",
    [
        "Poor,1\nGood,3\nAverage,2\n",
        "Poor,1\nGood,3\nAverage,2\nPoor,2\nAverage,5\nGood,4\n",
        "a,1\nb,2\nAll,9\nc,3\n",
    ],
)
def test_a_level_that_is_named_like_a_total_is_data(read, body):
    assert read(f"rating,y\n{body}").n_rows == body.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        "g    y\n---  ---\na    1\nb    2\n",
        "| g | y |\n|---|---|\n| a | 1 |\n| b | 2 |\n",
        "; made today\n; by hand\ng,y\na,1\nb,2\n",
        '[["g", "y"], ["a", 1], ["b", 2]]',
    ],
)
def test_rules_comments_and_rows_of_json(read, text):
    assert contents(read(text)) == contents(read("g,y\na,1\nb,2\n"))


def test_a_time_is_not_split_at_its_space(read):
    with pytest.raises(DataError, match="Put quotes around the times"):
        read("when x y\n" + "".join(f"2024-01-0{k} 09:30:00 {k}.5 {k}\n" for k in range(1, 9)))
