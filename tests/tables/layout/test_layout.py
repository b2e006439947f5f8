"""Titles, units, totals and footnotes are skipped, and rows of data are not."""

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
