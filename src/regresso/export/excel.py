"""A workbook whose formulas predict from the cells that a user fills in."""

import io
from collections.abc import Sequence
from typing import Any, ClassVar

import xlsxwriter
from xlsxwriter.utility import xl_col_to_name

from regresso.data.schema import ColumnSchema
from regresso.errors import RegressoError
from regresso.export.speller import Speller, steps
from regresso.export.spellings import SPACES, absent, codes
from regresso.graph import Node
from regresso.tables.table import EXCEL_1970, MINUTES_SECONDS
from regresso.tables.typing.numbered_dates import FIRST_PACKED_MONTH, LAST_PACKED_MONTH

# Formulas are filled in for this many rows, or fewer if they would take more cells than keep the file small.
READY_ROWS = 100
READY_CELLS = 30_000
# The size of an Excel sheet.
MOST_COLUMNS = 16_384
MOST_ROWS = 1_048_576
# Dates are rounded to the millisecond, which removes the rounding error of Excel's serial days.
MILLISECONDS_PER_DAY = 86_400_000
# Excel's serials are a day out before this one, that of 1 March 1900.
FIRST_SERIAL = 61
# Stands for the row's number. Names and levels never enter a formula, so it cannot clash.
ROW = "§"
ABOUT = (
    "Type or paste rows on the sheet Predict, under the headings. The column prediction follows at once.",
    "The first row is an example. For more rows, copy a whole row down, as hidden columns hold the steps.",
    "Leave a cell empty if its value is missing. A level that the model has not met counts as unseen.",
    "The sheet Tables holds the levels, knots and coefficients. Do not sort it.",
)


class _Excel(Speller):
    FORMS: ClassVar[dict[str, str]] = {
        name: f"{name.upper()}({{}})" for name in ("exp", "sqrt", "abs", "sin", "cos", "tan", "atan", "tanh")
    } | {
        "log": "LN({})",
        "none": "NA()",
        "floor": "INT({})",
        "power": "POWER({},{})",
        "if": "IF({},{},{})",
        "=": "({}={})",
        "or": "OR({},{})",
        "and": "AND({},{})",
        "missing": '({}="")',
        "fill": 'IF({0}="",{1},{0})',
        "window": "{}",
    }

    def __init__(self, columns: Sequence[ColumnSchema]) -> None:
        super().__init__()
        self.cells = {column: f"${xl_col_to_name(at)}{ROW}" for at, column in enumerate(columns)}
        self.tables: dict[tuple[Any, ...], int] = {}

    def table(self, values: tuple[Any, ...]) -> str:
        letter = xl_col_to_name(self.tables.setdefault(values, len(self.tables)))
        return f"Tables!${letter}$1:${letter}${len(values)}"

    def _text(self, column: ColumnSchema) -> str:
        text = f'IFERROR({self.cells[column]}&"","")'
        for space in SPACES:
            written = f"CHAR({ord(space)})" if space.isascii() else f'"{space}"'
            text = f'SUBSTITUTE({text},{written}," ")'
        return f"TRIM({text})"

    def _lookup(self, key: str, found: dict[str, int]) -> str:
        """MATCH would take `*` and `?` in a cell for wildcards."""
        return f"SUMPRODUCT(EXACT({self.table(tuple(found))},{key})*{self.table(tuple(found.values()))})"

    def spell_number(self, part: Node) -> str:
        return super().spell_number(part).upper()

    def spell_input(self, part: Node) -> str:
        """Text gives #VALUE! unless it is a word for missing, or means the same whatever Excel's region."""
        column = part.data
        kind, cell = column.type, self.cells[column]
        if kind.zero:
            raise RegressoError(
                f"Excel keeps 15 digits, and `{column.name}` needs more. Export to SQL or Python."
            )
        if kind.kind == "date":
            dashes = [f'MID(TRIM({cell}),{at},1)="-"' for at in (5, 8)]
            no_zone = [f'ISERROR(SEARCH("{mark}",{cell},12))' for mark in "z+-"]
            is_sure = f"AND({','.join(dashes + no_zone)})"
        elif kind.unit == MINUTES_SECONDS or (kind.thousands and kind.decimal == ","):
            is_sure = "FALSE"
        else:
            is_sure = f'ISERROR(FIND(",",{cell}))'
        value = f'IF(ISNUMBER({cell}),{cell},VALUE(IF({is_sure},TRIM({cell}),"?")))'
        if kind.kind == "date":
            month = f"DATE(INT({cell}/100),MOD({cell},100),1)"
            day = f"DATE(INT({cell}/10000),MOD(INT({cell}/100),100),MOD({cell},100))"
            # DATE would take 1850 for the year 3750.
            packed = f"IF({cell}<190000,NA(),IF({cell}<={LAST_PACKED_MONTH},{month},IF({cell}<19000301,NA(),{day})))"
            value = f"IF(AND(ISNUMBER({cell}),N({cell})<{FIRST_SERIAL}),NA(),{value})"
            value = f"IF(N({cell})>={FIRST_PACKED_MONTH},{packed},{value})"
            value = f"ROUND(({value}-{EXCEL_1970})*{MILLISECONDS_PER_DAY},0)/{MILLISECONDS_PER_DAY}"
        words = self.table(tuple(absent(column)))
        return f'IF(SUMPRODUCT(--EXACT({words},LOWER({self._text(column)})))>0,"",{value})'

    def spell_code(self, part: Node) -> str:
        exact, lowered = codes(part.data)
        text = self._text(part.data)
        found = self._lookup(f"LOWER({text})", lowered)
        return f"IF({self._lookup(text, exact)}>0,{self._lookup(text, exact)},{found})" if exact else found

    def spell_rank(self, part: Node) -> str:
        return f"(MATCH({self.use(part.arguments[0])},{self.table((-9e307, *part.data))},1)-1)"

    def spell_item(self, part: Node) -> str:
        window = part.arguments[0]
        return f"INDEX({self.table(window.data[0])},{self.use(window)}+{part.data + 1})"


def to_excel(root: Node, columns: Sequence[ColumnSchema], example: Sequence[float], expected: float) -> bytes:
    """`example` is a row as `Inputs` holds it, and `expected` its prediction, shown until Excel recalculates."""
    speller = _Excel(columns)
    first = len(columns) + 1  # The steps start after the inputs and the prediction.
    plan = steps(root, lambda part, uses: uses > 1 or part.operation in ("term", "input", "code"))[:-1]
    formulas = []
    for at, part in enumerate(plan, first):
        formulas.append("=" + speller.define(part).replace(" + ", "+"))
        speller.names[part] = f"{xl_col_to_name(at)}{ROW}"
    result = speller.define(root)
    longest = max(map(len, speller.tables), default=0)
    if max(first + len(plan), len(speller.tables)) > MOST_COLUMNS or longest > MOST_ROWS:
        raise RegressoError(
            f"The model does not fit in a sheet of {MOST_COLUMNS:,} columns and {MOST_ROWS:,} rows. "
            "Export to Python, or fit a smaller model."
        )
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as book:
        sheet, tables, about = (book.add_worksheet(name) for name in ("Predict", "Tables", "About"))
        _write_inputs(book, sheet, columns, example)
        shaded = book.add_format({"bg_color": "#E8F0FA", "bold": True})
        sheet.set_column(first - 1, first - 1, 16)
        sheet.write_string(0, first - 1, "prediction", shaded)
        for at, part in enumerate(plan, first):
            sheet.write_string(
                0, at, f"term {part.data}" if part.operation == "term" else f"step {at - first + 1}"
            )
        if plan:
            sheet.set_column(first, first + len(plan) - 1, 12, None, {"hidden": True, "level": 1})
        for row in range(1, 1 + max(2, min(READY_ROWS, READY_CELLS // (1 + len(plan))))):
            shown = expected if row == 1 else ""
            sheet.write_formula(row, first - 1, f"={result}".replace(ROW, str(row + 1)), shaded, shown)
            for at, formula in enumerate(formulas, first):
                sheet.write_formula(row, at, formula.replace(ROW, str(row + 1)), None, "")
        if columns:
            # An empty row is one of missing values, so it has a prediction, which should not stand out.
            is_empty = f"=COUNTA($A2:${xl_col_to_name(first - 2)}2)=0"
            faint = book.add_format({"font_color": "#C4CEDB", "bold": False})
            rule = {"type": "formula", "criteria": is_empty, "format": faint}
            sheet.conditional_format(1, first - 1, MOST_ROWS - 1, first - 1, rule)
        for values, at in speller.tables.items():
            for row, value in enumerate(values):
                (tables.write_string if isinstance(value, str) else tables.write_number)(row, at, value)
        about.write_column(0, 0, ABOUT)
    return stream.getvalue()


def _write_inputs(book: Any, sheet: Any, columns: Sequence[ColumnSchema], example: Sequence[float]) -> None:
    """Always `write_string`: plain `write` would make a formula of a name that starts with `=`."""
    heading = book.add_format({"bold": True, "bottom": 1})
    forms = {"text": "@", "date": "yyyy-mm-dd hh:mm", "number": "General"}
    styles = {kind: book.add_format({"num_format": form}) for kind, form in forms.items()}
    sheet.freeze_panes(1, 0)
    for at, (column, value) in enumerate(zip(columns, example)):
        kind = column.type.kind
        sheet.set_column(
            at, at, min(max(len(column.name) + 2, 11 if kind == "number" else 17), 40), styles[kind]
        )
        sheet.write_string(0, at, column.name, heading)
        if kind == "text" and value == value:
            sheet.write_string(1, at, column.label(value), styles[kind])
        elif value == value:
            sheet.write_number(1, at, value + EXCEL_1970 * (kind == "date"), styles[kind])
