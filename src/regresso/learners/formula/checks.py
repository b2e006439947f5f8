"""What a formula asks of a table's columns."""

from functools import partial

import numpy as np

from regresso.data.census import Check
from regresso.data.derived import kinds_and_levels
from regresso.errors import FormulaError
from regresso.predictors.transform import TargetTransform
from regresso.tables import Table
from regresso.terms.curve_formula import CurveFormula
from regresso.terms.expression import CALENDAR, COMPARISONS, Expression
from regresso.terms.formula import Formula


def _require_numbers(label: str, x: Expression, kinds: dict[str, str]) -> None:
    """Text may only be tested for equality with a constant, and a date compared with one that is written as text."""
    if x.operation in COMPARISONS:
        first, second = sorted(x.arguments, key=lambda own: own.operation != "column")
        kind = kinds[first.name] if first.operation == "column" else None
        is_equality = x.operation in ("==", "!=") and second.operation in ("text", "number")
        if (kind == "text" and is_equality) or (kind == "date" and second.operation == "text"):
            return
    if x.operation == "text":
        raise FormulaError(f"In `{label}`, the text {x} can only be compared with a column of text or dates.")
    if x.operation == "column" and kinds[x.name] == "text":
        raise FormulaError(
            f"`{label}` needs numbers, but `{x.name}` holds text. Use it as `{x.name}` alone, "
            f'or compare it, as in `I({x.spelled_out()} == "a")`.'
        )
    if x.operation in CALENDAR and (others := [name for name in x.columns() if kinds[name] != "date"]):
        raise FormulaError(f"`{x}` needs dates, but `{others[0]}` does not hold them. Name it in --dates.")
    for argument in x.arguments:
        _require_numbers(label, argument, kinds)


def require_kinds(formula: Formula, table: Table) -> None:
    """Refuse arithmetic on text."""
    kinds = kinds_and_levels(table)[0]
    if isinstance(formula, CurveFormula):
        numbers = dict.fromkeys(formula.parameters, "number")
        _require_numbers(formula.name or str(formula.expression), formula.expression, kinds | numbers)
    for piece in formula.pieces:
        for argument in piece.arguments:
            if argument.operation != "column" or piece.basis not in ("", "C", "s"):
                _require_numbers(str(piece), argument, kinds)
    computed = [x for grouping in formula.groupings for x in grouping if x.operation != "column"]
    for x in filter(None, [formula.response, *computed]):
        _require_numbers(str(x), x, kinds)
    if formula.offset:
        _require_numbers(f"offset({formula.offset})", formula.offset, kinds)
    worked = [x for piece in formula.pieces for x in piece.arguments if x.operation != "column"]
    for x in filter(None, [*worked, *computed, formula.response, formula.offset]):
        if long := [name for name in x.columns() if table.types[name].zero]:
            raise FormulaError(
                f"`{long[0]}` has more digits than arithmetic keeps. Compute `{x}` in the table itself."
            )


def _undefined(source: str, function: Expression, rows: str, first: str) -> str:
    if function.levels:
        return (
            f"{rows} of {source} (first at {first}) lie outside the bins of `{function}`. "
            "Widen them, as with `-Inf`, `Inf` or `include.lowest=TRUE`."
        )
    return (
        f"`{function}` is undefined or infinite in {rows} of {source} (first at {first}). "
        "Change the term, or drop those rows."
    )


def formula_checks(formula: Formula, table: Table) -> list[Check]:
    """For functions that are undefined on some row."""
    source, kinds = table.source, kinds_and_levels(table)[0]
    arguments = [
        x for own in (*(piece.arguments for piece in formula.pieces), *formula.groupings) for x in own
    ]
    functions = [x for x in (*arguments, formula.offset) if x and x.operation != "column"]
    transform, target = TargetTransform.named(formula.transform, formula.shift), formula.target
    problem = f"{transform.describe(target)} is undefined. Fit `{target}` itself, or drop those rows."
    checks = [Check.of_column(source, target, lambda y: ~transform.admits(y), problem)] * bool(
        formula.transform
    )
    checks += [
        Check.of_column(source, name, np.isnan, "the offset is missing. Fill it in.")
        for name in (formula.offset.columns() if formula.offset else ())
    ]
    checks += [Check(function.undefined, partial(_undefined, source, function)) for function in functions]
    if response := formula.response:
        texts = [name for name in response.columns() if kinds[name] == "text"]

        def wrong(columns: dict[str, np.ndarray]) -> np.ndarray:
            return response.undefined(columns) & ~np.any([columns[name] < 0 for name in texts], axis=0)

        checks.append(Check(wrong, partial(_undefined, source, response), before_skipping=True))
    return checks
