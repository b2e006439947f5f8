"""Titles, units, totals and footnotes are skipped, and rows of data are not."""

import pytest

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
        "x\n1\n\n3\n",
        "x\n1,5\n2,25\n",
    ],
)
def test_rows_of_data_are_all_kept(read, content):
    table = read(content)
    assert (table.n_rows, table.notes) == (content.count("\n") - 1, ())
