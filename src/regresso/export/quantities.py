"""A term's arguments as arithmetic: columns, expressions and calendar cycles, any of which may be missing."""

import math
import re
import sys
from collections.abc import Mapping

import numpy as np

from regresso.data.schema import ColumnSchema
from regresso.graph import (
    LEAST_EXPONENT,
    NEVER,
    Node,
    Quantity,
    exp,
    floor,
    least,
    modulo,
    most,
    node,
    number,
    where,
)
from regresso.terms.expression import YEAR, Expression

LARGEST_EXPONENT = math.log(sys.float_info.max)
LOG_UNITS = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}


def quantity(expression: Expression, schemas: Mapping[str, ColumnSchema]) -> Quantity:
    if not expression.columns():
        value = float(expression.evaluate({}))
        return Quantity(number(value)) if np.isfinite(value) else Quantity(number(1), number(0) < 1)
    if expression.operation == "column":
        return _column(schemas[expression.name])
    parts = [quantity(argument, schemas) for argument in expression.arguments]
    if expression.operation == "missing":
        return Quantity(where(parts[0].gap, 1, 0))
    if len(parts) == 1:
        found = _unary(expression.operation, parts[0].value)
        return Quantity(found.value, parts[0].gap | found.gap)
    if expression.operation == "^":
        return _power(*parts)
    left, right = (part.value for part in parts)
    gap = parts[0].gap | parts[1].gap
    if expression.operation == "/" and not (right.operation == "number" and right.data):
        return Quantity(left / where(right.equals(0), 1, right), gap | right.equals(0))
    return Quantity(node(expression.operation, left, right), gap)


def _column(column: ColumnSchema) -> Quantity:
    cell = node("input", data=column)
    value = node("fill", cell, 0)
    gap = node("missing", cell)
    for marker in column.type.missing if column.type.kind == "number" else ():
        gap |= value.equals(float(marker)) if re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+", marker) else NEVER
    return Quantity(value, gap)


def _unary(operation: str, x: Node) -> Quantity:
    if operation == "log1p":
        # Goldberg's form keeps the digits of a small `x`.
        found = _unary("log", x + 1)
        moved = x + 1 - 1
        exact = where(moved.equals(0), x, found.value * (x / where(moved.equals(0), 1, moved)))
        return Quantity(exact, found.gap)
    if operation in LOG_UNITS:
        return Quantity(node("log", where(x <= 0, 1, x)) / LOG_UNITS[operation], x <= 0)
    if operation == "sqrt":
        return Quantity(node("sqrt", most(x, 0)), x < 0)
    if operation == "exp":
        return Quantity(exp(where(x > LARGEST_EXPONENT, 0, x)), x > LARGEST_EXPONENT)
    if operation == "negative":
        return Quantity(x * -1)
    if operation == "day_of_year":
        return Quantity(modulo(x, YEAR))
    if operation == "day_of_month":
        return Quantity(_day_of_month(floor(x)))
    if operation == "weekday":
        return Quantity(modulo(floor(x) + 3, 7))
    if operation == "hour":
        return Quantity(modulo(floor((x - floor(x)) * 24 * 1e6 + 0.5) / 1e6, 24))
    return Quantity(node(operation, x))


def _power(base: Quantity, exponent: Quantity) -> Quantity:
    x, y = base.value, exponent.value
    if y.operation == "number" and y.data:
        undefined = (NEVER if y.data.is_integer() else x < 0) | (x.equals(0) if y.data < 0 else NEVER)
        return Quantity(node("power", where(undefined, 1, x), y), base.gap | exponent.gap | undefined)
    magnitude = y * node("log", where(x.equals(0), 1, node("abs", x)))
    undefined = ((x < 0) & (floor(y) < y)) | (x.equals(0) & (y < 0)) | (magnitude > LARGEST_EXPONENT)
    # As in IEEE 754, 1 to any power is 1, and so is anything to the power 0, even if the other is missing.
    is_one = base.filled(0).equals(1) | exponent.filled(1).equals(0)
    is_tiny = magnitude < LEAST_EXPONENT
    value = where(is_tiny, 0, node("power", where(undefined | is_one | is_tiny, 1, x), y))
    return Quantity(value, where(is_one, 0, where(base.gap | exponent.gap | undefined, 1, 0)).equals(1))


def _day_of_month(days: Node) -> Node:
    """By peeling off eras, centuries, leap cycles and years, each counted from the first of March."""
    left = modulo(days + 719_468, 146_097)
    left = modulo(left - least(floor(left / 36_524), 3) * 36_524, 1461)
    left = left - least(floor(left / 365), 3) * 365
    return floor(modulo(left * 5 + 2, 153) / 5) + 1
