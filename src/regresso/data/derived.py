"""Text in an expression as the number that a column holds for it, and a target that is worked out from columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
from msgspec import structs

from regresso.data.roles import Columns
from regresso.errors import FormulaError, suggest
from regresso.tables import Column, ColumnType, Scan, Table, level_key
from regresso.terms.expression import COMPARISONS, Expression

# The value of a level that these rows lack. No cell has it, whether it is unseen or missing.
ABSENT = -2.0


def place_of(text: str, levels: Sequence[str]) -> int | None:
    """The level that is spelled so, or else the one that reading a table would take it for."""
    if text in levels:
        return levels.index(text)
    alike = [at for at, level in enumerate(levels) if level_key(level) == level_key(text)]
    return alike[0] if len(alike) == 1 else None


def are_truths(levels: Sequence[str]) -> bool:
    return bool(levels) and {level.casefold() for level in levels} <= {"false", "true"}


def days_of(text: str, name: str) -> float:
    try:
        return (datetime.fromisoformat(text) - datetime(1970, 1, 1)) / timedelta(days=1)
    except (ValueError, TypeError):
        raise FormulaError(f'`{name}` holds dates, so write `{text}` as one, such as "2024-01-31".') from None


def with_text_values(
    part: Expression, kinds: Mapping[str, str], levels: Mapping[str, Sequence[str]], must_exist: bool = False
) -> Expression:
    """For `Expression.rewritten`: a comparison of a column with text gets the value that the column has for it."""
    if part.operation not in COMPARISONS:
        return part
    first, text = sorted(part.arguments, key=lambda own: (own.operation == "text", own.operation != "column"))
    kind = kinds.get(first.name) if first.operation == "column" else None
    # Declared categories, and codes such as 007, may be compared with a number.
    if kind == "text" and text.operation == "number":
        original, text = text, Expression("text", name=f"{text.value:.15g}")
    elif text.operation == "text" and kind in ("text", "date"):
        original = text
    else:
        return part
    if kind == "date":
        value = days_of(text.name, first.name)
    elif (place := place_of(text.name, levels[first.name])) is not None:
        value = float(place)
    elif must_exist:
        raise FormulaError(
            f"`{first.name}` has no level `{text.name}`. {suggest(text.name, levels[first.name])}"
        )
    else:
        value = ABSENT
    bound = structs.replace(text, value=value)
    return structs.replace(part, arguments=tuple(bound if own is original else own for own in part.arguments))


def kinds_and_levels(table: Table) -> tuple[dict[str, str], dict[str, Sequence[str]]]:
    columns = table.columns
    return {name: own.kind for name, own in columns.items()}, {
        name: own.levels for name, own in columns.items()
    }


def evaluated(expression: Expression, kinds: Mapping[str, str], columns: Columns) -> np.ndarray:
    """On a part of a table, where a missing text is -1."""
    texts = {
        name: np.where(columns[name] < 0, np.nan, columns[name])
        for name in expression.columns()
        if kinds[name] == "text"
    }
    return np.asarray(expression.evaluate(columns | texts), dtype=np.float64)


def with_column(scan: Scan, name: str, expression: Expression) -> Scan:
    """The table with one more column of numbers."""
    kinds, levels = kinds_and_levels(scan.heading)
    expression = expression.rewritten(lambda part: with_text_values(part, kinds, levels))

    def widened(table: Table) -> Table:
        values = evaluated(expression, kinds, {own.name: own.values for own in table.columns.values()})
        columns = table.columns | {name: Column(name, "number", values)}
        return replace(table, columns=columns, types=table.types | {name: ColumnType("number")})

    if scan.in_memory:
        return replace(Scan.of(widened(scan.in_memory)), cut_short=scan.cut_short)
    parts = scan.parts.map(lambda columns: columns | {name: evaluated(expression, kinds, columns)})
    return replace(scan, heading=widened(scan.heading), parts=parts)
