"""CSV and its relatives. Polars reads a regular file; the csv module reads the rest, or finds the fault."""

import codecs
import copy
import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import islice
from statistics import mode

import numpy as np
import polars as pl

from regresso.errors import DataError, counted
from regresso.tables.layout.dialect import (
    ONE_COLUMN,
    QUOTED,
    WIDE_GAPS,
    aligned_rows,
    end_of_comments,
    single_spaced,
    sniff,
    tabbed,
    without_comments,
)
from regresso.tables.layout.header import find_layout, stands_over_data
from regresso.tables.layout.totals import data_rows, take_rows
from regresso.tables.options import ReadOptions
from regresso.tables.sources.source import SAMPLE_ROWS, CellSource, check_width
from regresso.tables.typing.columns import Cells
from regresso.tables.typing.dates import DOTTED_MONTH
from regresso.tables.typing.numbers import AMBIGUOUS_NUMBER

# The csv module refuses a cell longer than its limit, which by default is too short for free text.
_MOST_CELL_CHARACTERS = 10_000_000
# The dialect is guessed from this many bytes. In a file no longer, guessing which columns are floats saves little.
_SAMPLE_BYTES = 1 << 16
# The csv module is slow, so the sample of a wide table stops at this many cells, once it has the least rows.
_SAMPLE_CELLS = 100_000
_LEAST_SAMPLE_ROWS = 20
# The csv module's rows go to Polars this many at a time, which bounds the Python strings in memory.
_BATCH_ROWS = 10_000
_PLAIN_DECIMAL = re.compile(r"[-+]?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?")


def is_full_of_zeros(head: bytes) -> bool:
    """UTF-8 text has no zero bytes. In UTF-16 they are about half, and binary files often have many."""
    return head.count(0) > len(head) / 4


def _decode(content: bytes, label: str, encoding: str | None) -> tuple[bytes, list[str]]:
    """The content as UTF-8, and a note if it was not Unicode."""
    if encoding:
        try:
            return str(content, encoding).encode(), []
        except (LookupError, UnicodeError) as error:
            raise DataError(f"Cannot read {label} with --encoding {encoding}: {error}.") from error
    if content.isascii():  # ASCII is UTF-8 already.
        return content, []
    from charset_normalizer import from_bytes

    # A few rows of symbols look like noise in any encoding, so only validity counts, and UTF-8 comes first.
    matches = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=np.inf)
    match = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset, default=None)
    if match is None:
        raise DataError(
            f"Cannot read {label} as text. Name its encoding with --encoding, or save it as UTF-8."
        )
    text = content if match.encoding == "utf_8" else str(match).encode()
    if match.encoding.startswith("utf"):
        return text, []
    return text, [f"Read {label} as {match.encoding}, since it is not Unicode; --encoding names another."]


def _line_start(content: bytes, line: int) -> int:
    """Where the text after so many lines starts."""
    start = len(codecs.BOM_UTF8) * content.startswith(codecs.BOM_UTF8)
    for _ in range(line):
        if not (start := content.find(b"\n", start) + 1):
            return len(content)
    return start


def _first_lines(grid: pl.DataFrame) -> np.ndarray:
    """The lines above each record and above the end, allowing for line breaks inside cells."""
    lines = np.ones(grid.height, dtype=np.int64)
    for cells in (column for column in grid if column.dtype == pl.String):
        lines += cells.str.count_matches("\n", literal=True).fill_null(0).to_numpy()
    return np.append(0, np.cumsum(lines))


@dataclass(frozen=True)
class _Body:
    """All records under the header, and the positions of those that are data."""

    grid: pl.DataFrame
    rows: np.ndarray
    notes: list[str]

    @cached_property
    def first_lines(self) -> np.ndarray:
        """Kept, because a robust fit may name thousands of rows."""
        return _first_lines(self.grid)


class DelimitedSource(CellSource):
    """A delimited file, or one part of it.

    For a part, `_lines_before()` counts the file's lines above it, and `_begins` and `_ends` say whether it
    holds the file's first and last rows.
    """

    delimiter: str
    _begins = _ends = True

    def __init__(self, content: bytes, label: str, options: ReadOptions) -> None:
        self.label = label
        self.options = options
        self._lines_before: Callable[[], int] = int  # `int()` is 0, and unlike a lambda it can be pickled.
        self._tidying: list[Callable[[bytes], bytes]] = []
        self._set_content(content, begins=True)
        if is_full_of_zeros(self._content[:_SAMPLE_BYTES]):
            raise DataError(f"Cannot read {label} as text. If it is text, name its encoding with --encoding.")
        start, comments = self._find_dialect()
        if len(comments) > 1 and self.delimiter != ONE_COLUMN:
            self._tidy(without_comments)

        lines, rows = [], []
        for line, row in islice(self._records(start), SAMPLE_ROWS):
            check_width(len(row), label)
            lines.append(line)
            rows.append(row)
            if len(rows) >= _LEAST_SAMPLE_ROWS and len(rows) * len(row) > _SAMPLE_CELLS:
                break
        if not any(cell.strip() for row in (rows[:1] if options.header_row else rows) for cell in row):
            where = f"line {options.header}" if options.header_row else "the rest" if options.skip else "it"
            raise DataError(f"There are no columns and no rows in {label}: {where} is empty.")
        if comments and (names := self._commented_names(comments[-1], rows)):
            lines.insert(0, start)
            rows.insert(0, names)
            comments.pop()
        if self.delimiter == " ":
            rows = aligned_rows(rows)
        self._comment_notes = [
            f"Skipped the lines of comments, {len(comments):,} of them at the top."
        ] * bool(comments)
        header = 0 if options.header_row else options.header
        self._layout = layout = find_layout(rows, lambda row: f"line {lines[row]}", header)
        super().__init__(label, layout.names, options, f", line {lines[layout.header]}")
        self._head = [row for row in rows[layout.first :] if "".join(row).strip()]
        self._first_line = lines[layout.first] if layout.first < len(lines) else None
        # A row needs a field for each named column. It may end in empty fields if the header or most rows do.
        self._least_fields = layout.positions[-1] + 1
        self._usual_fields = (
            max(self._least_fields, mode(map(len, self._head))) if self._head else self._least_fields
        )
        self._most_fields = max(self._usual_fields, len(rows[layout.header]))
        # Whether each column may be parsed straight to floats. It is found once, and shared by all parts.
        self._is_float: dict[int, bool] = {}

    def _set_content(self, content: bytes, begins: bool) -> None:
        """Keep the content as UTF-8, with a line feed after each line, and nothing on those that the user skips."""
        text, self._decoding_notes = _decode(content, self.label, self.options.encoding)
        if re.search(b"\r[^\r\n]", text[:_SAMPLE_BYTES]):
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if begins and (last := self.options.last_skipped):
            if last > text.count(b"\n") + (not text.endswith(b"\n")):
                raise DataError(
                    f"--skip reaches line {last:,}, past the end of {self.label} or of its first part."
                )
            lines = enumerate(text.split(b"\n", last), 1)
            text = b"\n".join(b"" if self.options.skips(number) else line for number, line in lines)
        self._content = reduce(lambda text, tidy: tidy(text), self._tidying, text)
        self._body: _Body | None = None

    def _tidy(self, change: Callable[[bytes], bytes]) -> None:
        """Change this content, and that of every part. The lines keep their numbers."""
        self._tidying.append(change)
        self._content = change(self._content)

    def _find_dialect(self) -> tuple[int, list[bytes]]:
        """Set the delimiter. Return the number of lines above the table, and those of them that are comments."""
        text, header = self._content, self.options.header_row
        # Excel lets a first line such as `sep=;` name the delimiter.
        declared = re.match(rb'(?i)(?:\xef\xbb\xbf)?"?sep=([\t -~])"?[,;\t]*\r?\n', text)
        top = _line_start(text, header - 1 if header else bool(declared))
        start = top if header else end_of_comments(text, top)
        head = text[start : start + _SAMPLE_BYTES].decode("utf-8", "ignore")
        self.delimiter = self.options.delimiter or (declared[1].decode() if declared else sniff(head))
        if self.delimiter in (" ", WIDE_GAPS):
            self.delimiter, tidy = (" ", single_spaced) if self.delimiter == " " else ("\t", tabbed)
            self._tidy(tidy)
        # Polars takes no notice of a quote that follows a space.
        self._padded = f'{self.delimiter} "' in re.sub(r'(?<! )"[^"]*"', "", head) and self.delimiter != " "
        return text.count(b"\n", 0, start), [line for line in text[top:start].splitlines() if line.strip()]

    def _commented_names(self, comment: bytes, rows: list[list[str]]) -> list[str] | None:
        """The last comment is the header, as in `#id,name`, if it spans a table that has no other."""
        spacing = [tidy for tidy in self._tidying if tidy is not without_comments]
        line = spacing[0](comment.lstrip(b"#%/ \t")) if spacing else comment
        names = next(csv.reader([line.decode()], delimiter=self.delimiter))
        is_wide_enough = len(names) == len(rows[0])
        has_other = len(rows) > 1 and stands_over_data(rows[0], rows[1])
        return names if is_wide_enough and not has_other and not self.options.header else None

    def without_rows(self) -> "DelimitedSource":
        """The file's dialect and header alone."""
        return self.part(b"", int, begins=True, ends=True)

    def part(
        self, content: bytes, lines_before: Callable[[], int], *, begins: bool, ends: bool
    ) -> "DelimitedSource":
        """Other records of the same file."""
        part = copy.copy(self)
        part._set_content(content, begins and bool(content))
        part._lines_before = lines_before
        part._begins = begins
        part._ends = ends
        part._first_line = self._first_line if begins else 1
        return part

    def _lines(self) -> Iterator[str]:
        for number, line in enumerate(re.finditer(b"[^\n]*\n|[^\n]+", self._content)):
            yield line[0].decode("utf-8" if number else "utf-8-sig")

    def _records(self, skip: int) -> Iterator[tuple[int, list[str]]]:
        """Each record after the first `skip` lines, with the line on which it starts."""
        csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL_CHARACTERS))
        lines = islice(self._lines(), skip, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self._padded, strict=True)
        line = skip + 1
        try:
            for row in reader:
                yield line, row
                line = skip + reader.line_num + 1
        except csv.Error as error:
            problem = (
                "a quote is not closed, or text follows it. Close it, and double any quote inside a cell"
            )
            if "new-line" in str(error):
                problem = "a carriage return stands inside the line. Remove it, or put its cell in quotes"
            raise DataError(f"In {self.label}, line {self._lines_before() + line}: {problem}.") from error

    def _line(self, grid: pl.DataFrame, record: int) -> str:
        return self._line_after(int(_first_lines(grid.head(record))[-1]))

    def _line_after(self, count: int) -> str:
        """The line that is so many below the first record's."""
        return f"line {self._lines_before() + (self._first_line or 0) + count}"

    def _find_data(self, grid: pl.DataFrame) -> _Body:
        rows, notes = data_rows(grid, partial(self._line, grid), begins=self._begins, ends=self._ends)
        end = int(rows.max(initial=-1)) + 1 if self._ends else grid.height
        if grid.width == 1 and self._begins and self.options.skip:
            rows = self.options.unskipped(rows, self._first_line or 0)
        elif end > len(rows) and self._is_scoring and not notes and not self._layout.notes:
            # A program writes a row of missing values as bare separators, and expects a prediction for it.
            bare = re.escape(self.delimiter * (self._least_fields - 1)).encode()
            if len(re.findall(b"(?m)^" + bare + b"(?=\r?\n)", self._content)) == grid.height - len(rows):
                rows = np.arange(end)
        return _Body(grid, rows, notes)

    def _parse_with_polars(self, floats: set[int]) -> _Body | None:
        """Parse with Polars, or return None if some row is irregular.

        All columns are parsed, since with only some Polars would not notice a row that has too many fields.
        """
        if self._first_line is None or self._padded:
            return None
        schema = {
            str(index): pl.Float64 if index in floats else pl.String for index in range(self._usual_fields)
        }
        try:
            grid = pl.scan_csv(
                self._content,
                has_header=False,
                separator=self.delimiter,
                skip_lines=self._first_line - 1,
                schema=schema,
                missing_columns="insert",
                glob=False,
            ).collect()
        except pl.exceptions.PolarsError:
            return self._parse_with_polars(set()) if floats else None
        if any(column.null_count() < grid.height for column in grid[:, self._least_fields :]):
            return None
        body = self._find_data(grid)
        # Polars fills a short row without a word, so a row that ends in a null must have its fields counted.
        last = grid.to_series(self._least_fields - 1)
        suspects = body.rows[last.is_null().to_numpy()[body.rows]] if last.null_count() else body.rows[:0]
        if not len(suspects):
            return body
        lines = pl.scan_lines(self._content, glob=False).collect().to_series()[self._first_line - 1 :]
        if len(lines) != grid.height:
            return None
        bare = lines.gather(suspects).str.replace_all(QUOTED, "${1}")
        sizes = bare.str.count_matches(self.delimiter, literal=True) + 1
        if len(short := (sizes < self._least_fields).arg_true()):
            raise self._ragged_row_error(grid, suspects[short[0]], sizes[short[0]])
        return body

    def _ragged_row_error(self, grid: pl.DataFrame, record: int, size: int) -> DataError:
        return DataError(
            f"In {self.label}, {self._line(grid, record)}: the row has {counted(size, 'field')}, but the "
            f"header has {self._least_fields}. Correct the row, put quotes around any cell that holds "
            f"{self.delimiter!r}, or give --delimiter. If the table starts lower down, give --header or --skip."
        )

    def _parse_with_csv_module(self) -> _Body:
        """Parse with the csv module, which is slow but accepts irregular quoting and can place a fault."""
        records = self._records(self._first_line - 1) if self._first_line else iter(())
        schema = dict.fromkeys(map(str, range(self._least_fields)), pl.String)
        parts = [pl.DataFrame(schema=schema)]
        sizes = []
        while batch := [row for _, row in islice(records, _BATCH_ROWS)]:
            for row in batch:
                spare = len(row) <= self._most_fields and not "".join(row[self._least_fields :]).strip()
                sizes.append(min(len(row), self._least_fields) if spare else len(row))
            cells = [
                [cell or None for cell in (row + [""] * self._least_fields)[: self._least_fields]]
                for row in batch
            ]
            parts.append(pl.DataFrame(cells, schema=schema, orient="row"))
            if max(sizes[-2 * len(batch) : -len(batch)], default=0) > self._least_fields:
                break  # A long row a whole batch before the end is no footnote, so it is an error.
        body = self._find_data(pl.concat(parts))
        for record in body.rows:
            if sizes[record] != self._least_fields and (sizes[record] or self._least_fields > 1):
                raise self._ragged_row_error(body.grid, record, sizes[record])
        return body

    def _load(self, texts: Iterable[int], floats: set[int]) -> pl.DataFrame:
        """The data rows. Columns at `texts` are strings; those at `floats` are parsed, if they can be."""
        if self._body is None or any(self._body.grid.to_series(at).dtype != pl.String for at in texts):
            self._body = self._parse_with_polars(floats) or self._parse_with_csv_module()
        return take_rows(self._body.grid, self._body.rows)

    def _holds_decimals(self, position: int) -> bool:
        """Whether the first rows show plain decimals, so that no spelling further down can matter."""
        cells = [row[position] for row in self._head if position < len(row) and row[position]]
        decimals = list(filter(_PLAIN_DECIMAL.fullmatch, cells))
        return (
            self.options.decimal != ","
            and any(
                float(cell) % 1 and not re.match(f"{AMBIGUOUS_NUMBER}|{DOTTED_MONTH}", cell)
                for cell in decimals
            )
            and all(_PLAIN_DECIMAL.fullmatch(cell) or cell.lstrip("-").isdecimal() for cell in cells)
        )

    def _cells(self, names: list[str], as_text: set[str]) -> tuple[list[Cells], int]:
        positions = {name: self._layout.positions[self._positions[name]] for name in names}
        floats = set()
        if len(self._content) > _SAMPLE_BYTES:
            for at in set(positions.values()) - set(self._is_float):
                self._is_float[at] = self._holds_decimals(at)
            floats = {at for name, at in positions.items() if name not in as_text and self._is_float[at]}
        grid = self._load(set(positions.values()) - floats, floats)
        columns = (grid.to_series(positions[name]) for name in names)
        return [
            Cells(column) if column.dtype == pl.String else Cells(column.to_numpy(), decimal=".")
            for column in columns
        ], grid.height

    def _output_frame(self) -> pl.DataFrame:
        grid = self._load(self._layout.positions, set())
        return pl.DataFrame(
            {name: grid.to_series(at) for name, at in zip(self.names, self._layout.positions)}
        )

    def _locate(self, row: int) -> str:
        assert self._body
        return self._line_after(int(self._body.first_lines[self._body.rows[row]]))

    def _notes(self) -> list[str]:
        return [
            *self._decoding_notes,
            *self._comment_notes,
            *self._layout.notes,
            *(self._body.notes if self._body else ()),
        ]

    def _sample(self, columns: list[Cells]) -> list[str]:
        return [cell for row in self._head for cell in row]
