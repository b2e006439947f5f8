"""A Python module with one function, `predict`, that needs only the standard library."""

import inspect
import re
import textwrap
from collections.abc import Sequence
from typing import Any, ClassVar

from regresso.data.schema import ColumnSchema
from regresso.export import cells
from regresso.export.speller import Speller, steps
from regresso.export.spellings import absent, marks_of
from regresso.graph import Node
from regresso.tables.table import CLOCK_UNITS, POSIX_FIRST_YEAR
from regresso.tables.typing import labels

_TEMPLATE = '''\
"""A model exported by regresso. It needs only the standard library of Python 3.11 or later."""

import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

TARGET = {target}
COLUMNS = {columns}


def predict(row):
    """The prediction for one row: a mapping from each of COLUMNS to its value, with None for a missing one."""
{body}


{helpers}

{constants}
'''


class _Python(Speller):
    FORMS: ClassVar[dict[str, str]] = {
        name: f"math.{name}({{}})"
        for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "atan", "tanh", "floor")
    } | {
        "abs": "abs({})",
        "none": "math.nan",
        "power": "math.pow({}, {})",
        "if": "({1} if {0} else {2})",
        "=": "({} == {})",
        "or": "({} or {})",
        "and": "({} and {})",
        "missing": "({} is None)",
        "fill": "_fill({}, {})",
        "window": "{}",
    }

    def __init__(self) -> None:
        super().__init__()
        self.constants: dict[str, str] = {}
        self.tables: dict[Node, str] = {}

    def constant(self, kind: str, text: str) -> str:
        return self.constants.setdefault(text, f"_{kind}_{len(self.constants) + 1}")

    def table(self, values: tuple[float, ...]) -> str:
        lines = textwrap.indent(
            textwrap.fill(", ".join(map(repr, values)), 110, break_on_hyphens=False), "    "
        )
        return self.constant("TABLE", f"[\n{lines}\n]")

    def _cell(self, column: ColumnSchema) -> str:
        return f"row, {column.name!a}, {self.constant('ABSENT', ascii(absent(column)))}"

    def spell_input(self, part: Node) -> str:
        kind, cell = part.data.type, self._cell(part.data)
        if kind.kind == "date":
            return f"_days({cell}, {kind.zone!a}, {kind.date_order!a}, {kind.first_year or POSIX_FIRST_YEAR})"
        if kind.unit in CLOCK_UNITS:
            return f"_duration({cell}, {kind.unit!a})"
        return f"_number({cell}, {self.constant('MARKS', ascii(marks_of(kind)))}, {kind.zero})"

    def spell_code(self, part: Node) -> str:
        column: ColumnSchema = part.data
        lines = "".join(f"    {level!a},\n" for level in column.levels)
        find = self.constant("LEVELS", f"level_finder([\n{lines}], {column.cased})")
        return f"_code({self._cell(column)}, {find}, {len(column.levels)}, {column.type.digits})"

    def spell_rank(self, part: Node) -> str:
        return f"bisect_right({self.table(part.data)}, {self.use(part.arguments[0])})"

    def spell_item(self, part: Node) -> str:
        window = part.arguments[0]
        if window not in self.tables:
            self.tables[window] = self.table(window.data[0])
        return f"{self.tables[window]}[{self.use(window)}{f' + {part.data}' if part.data else ''}]"


def to_python(root: Node, columns: Sequence[ColumnSchema], target: str) -> str:
    """Names and levels are written only as escaped literals, in comments too."""
    speller = _Python()
    body = []
    plan = steps(root, lambda part, uses: uses > 1 or part.operation in ("term", "input", "code"))
    for at, part in enumerate(plan[:-1], 1):
        remark = f"  # The term {part.data!a}" if part.operation == "term" else ""
        body.append(f"    v{at} = {speller.define(part)}{remark}")
        speller.names[part] = f"v{at}"
    body.append(f"    return float({speller.define(root)})")
    # The source of our own rules for matching labels is copied in, so that the export cannot drift from `predict`.
    helpers: list[Any] = [f for _, f in inspect.getmembers(cells, inspect.isfunction)]
    helpers += [
        labels.tidy,
        labels.case_key,
        labels.word_key,
        labels.seconds_in,
        labels.value_key,
        labels.level_finder,
    ]
    patterns = {n: p for n, p in vars(labels).items() if isinstance(p, re.Pattern)}
    constants = [f"{name} = re.compile({pattern.pattern!a})" for name, pattern in patterns.items()]
    return _TEMPLATE.format(
        target=ascii(target),
        columns=ascii([column.name for column in columns]),
        body="\n".join(body),
        helpers="\n\n".join(map(inspect.getsource, helpers)),
        constants="\n".join(constants + [f"{name} = {text}" for text, name in speller.constants.items()]),
    )
