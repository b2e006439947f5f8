"""What a formula asks of a table's columns."""

from functools import partial

import numpy as np

from regresso.data.census import Check
from regresso.errors import FormulaError
from regresso.predictors.transform import TargetTransform
from regresso.tables import Table
from regresso.terms.expression import CALENDAR, Expression
from regresso.terms.formula import Formula


def formula_checks(formula: Formula, table: Table) -> list[Check]:
    """Refuse arithmetic on text, and give the checks for functions that are undefined on some row."""
    kinds, functions = {name: column.kind for name, column in table.columns.items()}, []
    for piece in formula.pieces:
        for argument in piece.arguments:
            plain = argument.operation == "column"
            for name in argument.columns():
                if kinds[name] == "text" and not (plain and piece.basis in ("", "C", "s")):
                    raise FormulaError(
                        f"`{piece}` needs numbers, but `{name}` holds text. Use it as `{name}` alone."
                    )
                if argument.operation in CALENDAR and kinds[name] != "date":
                    raise FormulaError(
                        f"`{argument}` needs dates, but `{name}` holds numbers. Name it in --dates."
                    )
            functions += [] if plain else [argument]
    offset_checks = []
    for name in formula.offset.columns() if formula.offset else ():
        if kinds[name] == "text":
            raise FormulaError(f"An offset needs numbers, but `{name}` holds text.")
        offset_checks.append(
            Check.of_column(table.source, name, np.isnan, "the offset is missing. Fill it in.")
        )
    functions += filter(None, [formula.offset])

    def message(function: Expression, rows: str, first: str) -> str:
        return (
            f"`{function}` is undefined or infinite in {rows} of {source} (first at {first}). "
            "Change the term, or drop those rows."
        )

    source = table.source
    transform, target = TargetTransform.named(formula.transform), formula.target
    problem = f"{transform.describe(target)} is undefined. Fit `{target}` itself, or drop those rows."
    return [
        Check.of_column(source, target, lambda y: ~transform.admits(y), problem),
        *offset_checks,
        *(Check(function.undefined, partial(message, function)) for function in functions),
    ]
