"""One SELECT statement in the SQL that SQLite, DuckDB and PostgreSQL share.

It has no joins, so rows keep their order. Tables of coefficients are fixed-width text, cut with SUBSTR:
planners choke on a CASE with thousands of branches, and the three have no array type in common.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import ClassVar

from regresso.data.schema import ColumnSchema
from regresso.errors import RegressoError
from regresso.export.speller import Speller, steps
from regresso.export.spellings import absent, codes
from regresso.graph import Node

# PostgreSQL's limit on the columns of a query, which is the lowest of the three engines'.
MOST_COLUMNS = 1600
# A search splits this many ways in each CASE. More means less nesting, but more comparisons in each.
BRANCHES = 8
# A table is cut into texts of this many entries, as SUBSTR may scan its text from the start.
BLOCK_ENTRIES = 48
# Up to this many labels are matched by one CASE, which tries them in turn. More are first split by a character.
FLAT_CHOICES = 64
# Labels are split at most this many times, which bounds the nesting.
MOST_SPLITS = 5
# Only this many leading characters are tried for a split, which bounds the time taken to write the query.
SPLIT_CHARACTERS = 200
# Keeps SQLite and PostgreSQL from pasting a step's expressions into every place that uses them.
FENCE = "LIMIT 1000000000000000 OFFSET 0"


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _real(value: float) -> str:
    """With an exponent, or DuckDB would compute in decimals and SQLite would divide as integers."""
    text = repr(value).removesuffix(".0")
    return text if "e" in text else f"{text}e0"


def _double(text: str) -> str:
    return f"CAST({text} AS DOUBLE PRECISION)"


def _bisect(x: str, edges: Sequence[str], leaf: Callable[[int], str], first: int = 0) -> str:
    """`leaf` of the number of edges that are at most `x`."""
    if not edges:
        return leaf(first)
    stride = len(edges) // BRANCHES + 1
    starts = range(0, len(edges) + 1, stride)
    parts = [_bisect(x, edges[at : at + stride - 1], leaf, first + at) for at in starts]
    tests = " ".join(f"WHEN {x} < {edges[at - 1]} THEN {part}" for at, part in zip(starts[1:], parts))
    return f"CASE {tests} ELSE {parts[-1]} END"


def _match(key: str, choices: dict[str, int], depth: int = 0) -> str:
    """Many labels are first split by their most telling characters. Sorting them would depend on the collation."""
    if len(choices) > FLAT_CHOICES and depth < MOST_SPLITS:
        longest = min(max(map(len, choices)), SPLIT_CHARACTERS)
        at = max(range(longest), key=lambda at: len({label[at : at + 1] for label in choices}))
        groups: dict[str, dict[str, int]] = defaultdict(dict)
        for label, code in choices.items():
            groups[label[at : at + 1]][label] = code
        branches = {letter: _match(key, group, depth + 1) for letter, group in groups.items()}
        key = f"SUBSTR({key}, {at + 1}, 1)"
    else:
        branches = {label: str(code) for label, code in choices.items()}
    return f"CASE {key} {' '.join(f'WHEN {_text(k)} THEN {v}' for k, v in branches.items())} ELSE 0 END"


def _days(text: str) -> str:
    """Days since 1970 from an ISO date, which is how each engine writes dates and timestamps as text."""

    def field(start: int, source: str = text, length: int | str = 2) -> str:
        return _double(f"'0' || SUBSTR({source}, {start}, {length})")

    early = f"CASE WHEN {field(6)} < 3 THEN 1 ELSE 0 END"
    year, month = f"({field(1, length=4)} - {early})", f"({field(6)} + 12 * {early} - 3)"
    leaps = f"FLOOR({year} / 4) - FLOOR({year} / 100) + FLOOR({year} / 400)"
    days = f"365 * {year} + {leaps} + FLOOR((153 * {month} + 2) / 5) + {field(9)} - 719469"
    rest = f"SUBSTR({text}, 17)"
    zone = f"LTRIM(SUBSTR({text}, 17), ':.0123456789 ')"
    seconds = _double(f"'0' || LTRIM(SUBSTR({rest}, 1, LENGTH({rest}) - LENGTH({zone})), ':')")
    offset = " + ".join(f"{k} * {field(at, f'''REPLACE({zone}, ':', '')''')}" for k, at in [(60, 2), (1, 4)])
    shift = f"CASE SUBSTR({zone}, 1, 1) WHEN '+' THEN -({offset}) WHEN '-' THEN {offset} ELSE 0 END"
    return f"(({days}) * 86400 + ({field(12)} * 60 + {field(15)} + {shift}) * 60 + {seconds}) / 86400"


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

    def __init__(self) -> None:
        super().__init__()
        self.keys: dict[ColumnSchema, str] = {}
        self.widths: dict[Node, int] = {}

    def spell_number(self, part: Node) -> str:
        return _real(part.data)

    def spell_input(self, part: Node) -> str:
        """A CSV file imported into SQLite keeps its words for a missing cell, and CAST would make them 0."""
        column: ColumnSchema = part.data
        # Qualified, because SQLite takes an unknown name in double quotes for a string.
        cell = f"data.{_name(column.name)}"
        text = f"TRIM(CAST({cell} AS TEXT))"
        value = _days(self.keys[column]) if column.type.kind == "date" else _double(cell)
        # Not NOT IN, which DuckDB would plan as a join for each column.
        words = _text(f"|{'|'.join(absent(column))}|")
        rest = f"REPLACE({words}, '|' || LOWER({text}) || '|', '')"
        return f"CASE WHEN LENGTH({rest}) = LENGTH({words}) THEN {value} END"

    def spell_code(self, part: Node) -> str:
        return _match(self.keys[part.data], codes(part.data))

    def spell_rank(self, part: Node) -> str:
        return _bisect(self.use(part.arguments[0]), [_real(edge) for edge in part.data], str)

    def spell_window(self, part: Node) -> str:
        table, span = part.data
        start = f"CAST({self.use(part.arguments[0])} AS INTEGER)"
        if _is_short(part):
            return f"CASE {start} {' '.join(f'WHEN {at} THEN {_real(v)}' for at, v in enumerate(table))} END"
        texts = [repr(value).removesuffix(".0") for value in table]
        width = self.widths[part] = max(map(len, texts)) + 1
        block = max(BLOCK_ENTRIES, 2 * span)

        def block_text(at: int) -> str:
            return _text(
                "".join(text.rjust(width) for text in texts[at * block : (at + 1) * block + span - 1])
            )

        found = _bisect(start, [str(at) for at in range(block, len(table) - span + 1, block)], block_text)
        return f"SUBSTR({found}, {start} % {block} * {width} + 1, {span * width})"

    def spell_item(self, part: Node) -> str:
        window = part.arguments[0]
        text = self.use(window)
        if _is_short(window):
            return _double(text)
        return _double(f"SUBSTR({text}, {part.data * self.widths[window] + 1}, {self.widths[window]})")


def _is_short(window: Node) -> bool:
    return window.data[1] == 1 and len(window.data[0]) <= BLOCK_ENTRIES


def _key(column: ColumnSchema) -> str:
    text = f"COALESCE(CAST(data.{_name(column.name)} AS TEXT), '')"
    if column.type.kind == "date":
        return f"TRIM({text})"
    for space in ("\u00a0", "\t", "   ", "  ", "  "):
        text = f"REPLACE({text}, '{space}', ' ')"
    return f"LOWER(TRIM({text}))"


def _plan(root: Node, columns: Sequence[ColumnSchema]) -> list[Node]:
    """The steps. What is used twice is computed once, unless that needs too many columns: cells are then reread."""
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
                or (uses > 1 and part.operation not in repeated)  # noqa: B023 (called at once)
            ),
        )
        needed = len(plan) + sum(1 + (column.type.kind != "number") for column in columns)
        if needed <= MOST_COLUMNS:
            return plan
    raise RegressoError(
        f"The query would need {needed:,} columns, and the limit is {MOST_COLUMNS:,}. "
        "Export to Python, or fit a model with fewer columns."
    )


def to_sql(root: Node, columns: Sequence[ColumnSchema], table: str) -> str:
    if not all(table.split(".")) or "\0" in table:
        raise RegressoError("The table needs a name, such as `sales` or `shop.sales`.")
    # The table may have columns that the model does not know, and SQLite would read one in place of a step.
    prefix = "_rgs"
    speller = _Sql()
    while any(column.name.lower().startswith(prefix) for column in columns):
        prefix += "_"
    stages: dict[int, list[str]] = defaultdict(list)
    for at, column in enumerate(columns):
        if column.type.kind != "number":
            speller.keys[column] = f"{prefix}text{at}"
            stages[0].append(f"{_key(column)} AS {speller.keys[column]}")
    ready: dict[Node, int] = {}

    def stage_of(part: Node) -> int:
        """The first stage that can compute it."""
        own = int(part.operation in ("input", "code") and part.data in speller.keys)
        return max([own, *(ready[a] if a in ready else stage_of(a) for a in part.arguments)])

    for at, part in enumerate(_plan(root, columns)[:-1], 1):
        stage = stage_of(part)
        stages[stage].append(f"{speller.define(part)} AS {prefix}{at}")
        speller.names[part], ready[part] = f"{prefix}{at}", stage + 1
    source = "data" if table == "data" else ".".join(map(_name, table.split("."))) + " AS data"
    clauses = []
    for stage in sorted(stages):
        found = ",\n    ".join(["*", *stages[stage]])
        clauses.append(f"regresso_step{stage + 1} AS (\n  SELECT {found}\n  FROM {source} {FENCE}\n)")
        source = f"regresso_step{stage + 1} AS data"
    if clauses:
        source = f"(\nWITH {', '.join(clauses)}\nSELECT * FROM {source}\n) AS data"
    return f"SELECT {_double(speller.define(root))} AS prediction\nFROM {source}\n"
