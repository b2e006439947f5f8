"""One SELECT statement, in the SQL that SQLite, DuckDB and PostgreSQL share unless a dialect is named.

It has no joins. Tables of coefficients are fixed-width text, cut with SUBSTR: planners choke on a CASE with
thousands of branches, and the engines have no array type in common.
"""

from collections.abc import Sequence
from typing import ClassVar

from regresso.data.schema import ColumnSchema
from regresso.errors import RegressoError
from regresso.export.speller import Speller, steps
from regresso.export.sql.cells import Cells
from regresso.export.sql.dialects import Dialect, dialect_named, translated
from regresso.export.sql.words import bisect, double, literal, name, real
from regresso.graph import Node

# PostgreSQL's limit on the columns of a query, which is the lowest of the three engines'.
MOST_COLUMNS = 1600
# A table is cut into texts of this many entries, as SUBSTR may scan its text from the start.
BLOCK_ENTRIES = 48


class _Sql(Speller):
    FORMS: ClassVar[dict[str, str]] = {
        name: f"{name.upper()}({{}})"
        for name in ("exp", "sqrt", "abs", "sin", "cos", "tan", "atan", "tanh", "floor")
    } | {
        "log": "LN({})",
        "none": "NULL",
        "power": "POWER({}, {})",
        "if": "CASE WHEN {} THEN {} ELSE {} END",
        "=": "({} = {})",
        "or": "({} OR {})",
        "and": "({} AND {})",
        "missing": "({} IS NULL)",
        "fill": "COALESCE({}, {})",
    }

    def __init__(self, readings: dict[ColumnSchema, tuple[str, int]]) -> None:
        super().__init__()
        self.readings = readings
        self.widths: dict[Node, int] = {}

    def spell_number(self, part: Node) -> str:
        return real(part.data)

    def spell_input(self, part: Node) -> str:
        return self.readings[part.data][0]

    spell_code = spell_input

    def spell_rank(self, part: Node) -> str:
        return bisect(self.use(part.arguments[0]), [real(edge) for edge in part.data], str)

    def spell_window(self, part: Node) -> str:
        table, span = part.data
        start = f"CAST({self.use(part.arguments[0])} AS INTEGER)"
        if _is_short(part):
            return f"CASE {start} {' '.join(f'WHEN {at} THEN {real(v)}' for at, v in enumerate(table))} END"
        texts = [repr(value).removesuffix(".0") for value in table]
        width = self.widths[part] = max(map(len, texts)) + 1
        block = max(BLOCK_ENTRIES, 2 * span)

        def block_text(at: int) -> str:
            return literal(
                "".join(text.rjust(width) for text in texts[at * block : (at + 1) * block + span - 1])
            )

        found = bisect(start, [str(at) for at in range(block, len(table) - span + 1, block)], block_text)
        return f"SUBSTR({found}, {start} % {block} * {width} + 1, {span * width})"

    def spell_item(self, part: Node) -> str:
        window = part.arguments[0]
        text = self.use(window)
        if _is_short(window):
            return double(text)
        return double(f"SUBSTR({text}, {part.data * self.widths[window] + 1}, {self.widths[window]})")


def _is_short(window: Node) -> bool:
    return window.data[1] == 1 and len(window.data[0]) <= BLOCK_ENTRIES


def _plan(root: Node, taken: int) -> list[Node]:
    """The steps, beside the `taken` columns. What is used twice is computed once, if there are columns enough."""
    searched = set()
    seen = {root}
    waiting = [root]
    while waiting:
        part = waiting.pop()
        if part.operation == "rank" or (part.operation == "window" and not _is_short(part)):
            searched.add(part.arguments[0])
        waiting += set(part.arguments) - seen
        seen.update(part.arguments)
    for repeated in ((), ("input", "fill", "missing", "<", "=")):
        plan = steps(
            root,
            lambda part, uses: (
                part in searched
                or part.operation in ("code", "rank")
                or (part.operation == "window" and not _is_short(part))
                or (uses > 1 and part.operation not in repeated)  # noqa: B023 (called at once)
            ),
        )
        needed = len(plan) + taken
        if needed <= MOST_COLUMNS:
            return plan
    raise RegressoError(
        f"The query would need {needed:,} columns, and the limit is {MOST_COLUMNS:,}. "
        "Export to Python, or fit a model with fewer columns."
    )


def _statement(result: str, stages: list[list[str]], table: str, dialect: Dialect) -> str:
    """The first SELECT sees all of the table's columns, so that a user can name a key there."""
    source = "data" if table == "data" else ".".join(map(name, table.split("."))) + " AS data"
    if not (stages and dialect.by_row):
        for stage in stages:
            source = "(\n  SELECT " + ",\n    ".join(["*", *stage]) + f"\n  FROM {source}\n) AS data"
        return f"SELECT {result} AS prediction\nFROM {source}\n"
    clauses = []
    for at, stage in enumerate(stages):
        found, earlier = ",\n    ".join(["*"] * bool(at) + stage), f"FROM regresso_step{at} " * bool(at)
        clauses.append(f"regresso_step{at + 1} AS (\n  SELECT {found}\n  {earlier}LIMIT 1 OFFSET 0\n)")
    if dialect.numbered:
        source = (
            f"(SELECT *, ROW_NUMBER() OVER () AS regresso_row FROM {source}) AS data\nORDER BY regresso_row"
        )
    found = f"WITH {', '.join(clauses)}\nSELECT {result} FROM regresso_step{len(stages)}"
    return f"SELECT (\n{found}\n) AS prediction\nFROM {source}\n"


def to_sql(root: Node, columns: Sequence[ColumnSchema], table: str, dialect: str | None = None) -> str:
    if not all(table.split(".")) or "\0" in table:
        raise RegressoError("The table needs a name, such as `sales` or `shop.sales`.")
    # The table may have columns that the model does not know, and SQLite would read one in place of a step.
    prefix = "_rgs"
    while any(column.name.lower().startswith(prefix) for column in columns):
        prefix += "_"
    cells = Cells(dialect_named(dialect), prefix)
    speller = _Sql({column: cells.reading(column) for column in columns})
    ready: dict[Node, int] = {}

    def stage_of(part: Node) -> int:
        """The first stage that can compute it."""
        own = speller.readings[part.data][1] if part.operation in ("input", "code") else 0
        return max([own, *(ready[a] if a in ready else stage_of(a) for a in part.arguments)])

    for part in _plan(root, len(columns) + cells.count)[:-1]:
        stage = stage_of(part)
        speller.names[part], ready[part] = cells.step(speller.define(part), stage), stage + 1
    stages = [cells.stages[at] for at in sorted(cells.stages)]
    return translated(_statement(double(speller.define(root)), stages, table, cells.dialect), cells.dialect)
