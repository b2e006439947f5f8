"""A file read in parts gives the columns, and the errors, that it gives when read whole."""

import gzip

import numpy as np
import polars as pl
import pytest

from regresso import DataError
from regresso.tables import ReadOptions, open_table, scan, table, typed_parts
from regresso.tables.sources import chunks, frames, paths
from regresso.tables.sources.parted import PartedSource
from regresso.tables.typing import agreement

N = 3_000
RNG = np.random.default_rng(0)
DAYS = (np.datetime64("2020-01-01") + np.arange(N) // 100).astype(object)
COLUMNS = {
    "empty at first": [""] * 2_000 + ["1.5", "2.25"] * 500,
    "labels after gaps": [""] * 2_000 + ["red", "blue"] * 500,
    "whole numbers, then decimals": [str(k) for k in range(2_900)] + ["0.5"] * 100,
    "padded codes last": [f"{code:05d}" for code in np.linspace(99_999, 501, N).astype(int)],
    "numbers, then words": ["1", "2"] * 700 + ["small", "large"] * 800,
    "dates that show their order late": [f"{day:%m/%d/%Y}" for day in DAYS],
    "a decimal comma shown late": ["1,250"] * 2_500 + ["7,5"] * 500,
    "a currency sign only at first": ["$5"] * 1_000 + ["7"] * 2_000,
    "NA as the last region": ["APAC"] * 1_000 + ["EU"] * 1_000 + ["NA"] * 1_000,
    "codes with gaps": ["CA", "NY", ""] * 1_000,
    "spellings": ["york"] * 1_000 + ["York"] * 1_500 + ["Leeds"] * 500,
    "dashes": ["1.5", "-", "2.5"] * 1_000,
    "lines within quotes": ['"one\n""two""\nthree"', "four", '"a;b"'] * 1_000,
    "stray quotes": ['5" pipe', "tap", "tap"] * 1_000,
    "accents only late": ["Bern"] * 2_900 + ["Genève"] * 100,
}


def text_of(cells, before="", after=""):
    return (
        before
        + "row;x;y\n"
        + "".join(f"r{k % 7};{cell};{k % 13 + 1}\n" for k, cell in enumerate(cells))
        + after
    )


@pytest.fixture
def both_ways(tmp_path, monkeypatch):
    """What reading gives, whole and in parts: the columns, or the error's message."""

    def outcome(path, parted, options):
        try:
            source = open_table(path, ReadOptions(**options))
            assert isinstance(source, PartedSource) == parted
            found = source.read(source.names)
        except DataError as error:
            return str(error)
        columns = {
            n: (c.kind, c.levels, np.nan_to_num(c.values, nan=-7).tolist()) for n, c in found.columns.items()
        }
        return columns, found.types, found.locate(found.n_rows - 1)

    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        whole = outcome(path, False, options)
        monkeypatch.setattr(paths, "SHORT_BYTES", 5_000)
        monkeypatch.setattr(chunks, "PART_BYTES", 5_000)
        assert outcome(path, True, options) == whole
        return whole

    return read


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_has_one_type_in_all_parts(both_ways, name):
    assert len(both_ways(text_of(COLUMNS[name]))[0]["x"][2]) == N


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
        lambda text: ("Sales by town\n\n" + text + "\n\nSource: the office\n").encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_files_as_they_are_saved(both_ways, saved):
    assert both_ways(saved(text_of(COLUMNS["accents only late"])))[0]["x"][1] == ("Bern", "Genève")


@pytest.mark.parametrize("label", ["Total", ""])
def test_a_total_of_all_parts_is_skipped(both_ways, label):
    total = sum(k % 13 + 1 for k in range(N))
    assert len(both_ways(text_of(["2"] * N, after=f"{label};{2 * N};{total}\n"))[0]["y"][2]) == N


def test_a_total_is_found_above_many_empty_rows(both_ways):
    total = f"Total;{2 * N};{sum(k % 13 + 1 for k in range(N))}\n"
    assert len(both_ways(text_of(["2"] * N, after=total + ";;\n" * 20_000))[0]["y"][2]) == N


def test_a_shop_named_total_is_kept_beside_a_rising_column(both_ways):
    rows = (f"{'Total Wine' if k % 470 == 469 else 'Corner'};{k};{k % 13}\n" for k in range(N))
    assert len(both_ways("shop;t;y\n" + "".join(rows))[0]["y"][2]) == N


@pytest.mark.parametrize("size", [30, 250])
def test_subtotals_that_span_parts_are_skipped(both_ways, size):
    groups = (
        "".join(f"g{g};{k + 1}\n" for k in range(size)) + f"g{g} total;{size * (size + 1) // 2}\n"
        for g in range(N // size)
    )
    assert len(both_ways("name;y\n" + "".join(groups))[0]["y"][2]) == N


def test_a_subtotal_is_skipped_however_near_it_is_to_a_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "SHORT_BYTES", 20_000)
    monkeypatch.setattr(chunks, "PART_BYTES", 20_000)
    for size in (1855, 3224):  # Longer than half a part, so some subtotal is alone in its own.
        values = [k % 90 + 1 for k in range(size)]
        groups = ("".join(f"g{g},{x}\n" for x in values) + f"g{g} total,{sum(values)}\n" for g in range(8))
        (tmp_path / "t.csv").write_text("name,y\n" + "".join(groups))
        assert open_table(tmp_path / "t.csv").read(["y"]).n_rows == 8 * size


@pytest.mark.parametrize(
    ("cell", "problem"),
    [("1.5x7", "is not a number"), ("inf", "is infinite"), ("1;2", "4 fields"), ('"open', "quote")],
)
def test_a_late_fault_is_named_by_its_line(both_ways, cell, problem):
    cells = [f"{value:.4f}" for value in RNG.normal(size=N)]
    cells[2_500] = cell
    message = both_ways(text_of(cells))
    assert "line 2502" in message and problem in message


def test_a_column_that_no_part_settles_is_ambiguous(both_ways):
    assert "--date-order" in both_ways(text_of(["01/02/2020", "03/04/2020"] * 1_500))


def test_a_thinned_digest_keeps_the_odd_cells(both_ways, monkeypatch):
    monkeypatch.setattr(agreement, "_DIGEST_CELLS", 200)
    assert both_ways(text_of([str(10_000 + k) for k in range(N - 1)] + ["00742"]))[0]["x"][0] == "text"


def test_files_match_by_name_and_say_where_a_fault_is(tmp_path):
    (tmp_path / "a.csv").write_text("x,g\n1.5,red\n2.5,blue\n")
    (tmp_path / "_SUCCESS.csv").touch()
    (tmp_path / "b.csv").write_text("g;x\n")
    (tmp_path / "c.csv").write_text("g;x\nRED;3.5\n")
    pl.DataFrame({"x": [4], "g": ["green"]}).write_parquet(tmp_path / "d.csv")
    found = open_table(tmp_path / "*.csv").read(["x", "g"])
    assert found.columns["x"].values.tolist() == [1.5, 2.5, 3.5, 4]
    assert [found.columns["g"].levels[code].lower() for code in found.columns["g"].values] == [
        "red",
        "blue",
        "red",
        "green",
    ]
    assert found.locate(2) == f"line 2 of {tmp_path / 'c.csv'}"
    (tmp_path / "e.csv").write_text("g,z\nred,1\n")
    with pytest.raises(DataError, match=r"no column `x` in .*e\.csv"):
        open_table(tmp_path / "*.csv").read(["x"])
    with pytest.raises(DataError, match="none matches"):
        open_table(tmp_path / "*.tsv")


def test_levels_stop_growing_at_their_limit(tmp_path, small_limits, monkeypatch):
    import regresso

    for module in (agreement, table):
        monkeypatch.setattr(module, "MOST_LEVELS", 500)
    n = 12_000
    frame = pl.DataFrame(
        {
            "key": [f"k{k}" for k in range(n)],
            "pair": [f"p{k // 2}" for k in range(n)],
            "y": RNG.normal(size=n),
        }
    )
    frame.write_csv(path := tmp_path / "t.csv")
    assert scan(open_table(path), ["key", "pair"]).cut_short == pytest.approx(
        {"key": 1, "pair": 0.5}, abs=0.01
    )
    assert "`key`: an identifier" in regresso.fit(path, "y", drop="pair", model="linear").notes[0]
    with pytest.raises(DataError, match="`pair` has more levels than the limit"):
        regresso.fit(path, "y", model="linear")


@pytest.mark.parametrize(("part_cells", "sizes"), [(80, [40]), (30, [15, 15, 10])])
def test_a_table_in_memory_is_the_same_in_one_part_or_several(monkeypatch, part_cells, sizes):
    monkeypatch.setattr(typed_parts, "_PART_CELLS", part_cells)
    monkeypatch.setattr(typed_parts, "_LEAST_PART_ROWS", 1)
    found = scan(open_table(np.arange(80.0).reshape(40, 2)), ["x0", "x1"])
    assert found.sizes == sizes
    assert np.concatenate(found.parts.gather(lambda part: part["x1"])).tolist() == list(range(1, 80, 2))


@pytest.mark.parametrize(("part_cells", "is_parted"), [(400, False), (392, True)])
def test_a_parquet_file_is_the_same_whole_or_in_slices(tmp_path, monkeypatch, part_cells, is_parted):
    monkeypatch.setattr(frames, "PART_CELLS", part_cells)
    pl.DataFrame({"x": range(100)}).write_parquet(path := tmp_path / "t.parquet")
    source = open_table(path)
    assert isinstance(source, PartedSource) == is_parted
    assert source.read(["x"]).columns["x"].values.tolist() == list(range(100))
