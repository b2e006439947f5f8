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
    clip,
    exp,
    floor,
    horner,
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
# The normal tail past `z` is `exp(-z^2 / 2)` times the ratio of these polynomials, to within 1e-15 (Hart 1968).
TAIL_NUMERATOR = (
    220.206867912376, 221.213596169931, 112.079291497871, 33.912866078383, 6.37396220353165, 0.700383064443688,
    0.0352624965998911,
)  # fmt: skip
TAIL_DENOMINATOR = (
    440.413735824752, 793.826512519948, 637.333633378831, 296.564248779674, 86.7807322029461, 16.064177579207,
    1.75566716318264, 0.0883883476483184,
)  # fmt: skip


def quantity(expression: Expression, schemas: Mapping[str, ColumnSchema]) -> Quantity:
    if not expression.columns():
        value = float(expression.evaluate({}))
        return Quantity(number(value)) if np.isfinite(value) else Quantity(number(1), number(0) < 1)
    if expression.operation == "column":
        return _column(schemas[expression.name])
    return applied(expression.operation, [quantity(argument, schemas) for argument in expression.arguments])


def applied(operation: str, parts: list[Quantity]) -> Quantity:
    if operation == "missing":
        return Quantity(where(parts[0].gap, 1, 0))
    if len(parts) == 1:
        found = _unary(operation, parts[0].value)
        return Quantity(found.value, parts[0].gap | found.gap)
    if operation == "^":
        return _power(*parts)
    if operation == "ifelse":
        test, yes, no = parts
        is_no = test.value.equals(0)
        gap = test.gap | (is_no & no.gap) | (where(is_no, 0, 1).equals(1) & yes.gap)
        return Quantity(where(is_no, no.value, yes.value), gap)
    found = _binary(operation, *(part.value for part in parts))
    return Quantity(found.value, parts[0].gap | parts[1].gap | found.gap)


def _binary(operation: str, a: Node, b: Node, width: Node | None = None) -> Quantity:
    if width is not None:
        return Quantity(where((node("abs", b) < width / 2) & b.equals(floor(b)), a * width + b, 0.5))
    if operation in ("/", "%"):
        is_zero = NEVER if b.operation == "number" and b.data else b.equals(0)
        ratio = a / where(is_zero, 1, b)
        return Quantity(ratio if operation == "/" else a - floor(ratio) * b, is_zero)
    if operation in ("min", "max"):
        return Quantity((least if operation == "min" else most)(a, b))
    holds = {"<": a < b, "<=": a <= b, ">": b < a, ">=": b <= a, "==": a.equals(b)}
    fails = {"!=": a.equals(b), "&": a.equals(0) | b.equals(0), "|": a.equals(0) & b.equals(0)}
    if operation in holds | fails:
        return Quantity(
            where(holds[operation], 1, 0) if operation in holds else where(fails[operation], 0, 1)
        )
    return Quantity(node(operation, a, b))


def _column(column: ColumnSchema) -> Quantity:
    if column.type.kind == "text":
        code = node("code", data=column)
        return Quantity(code - 1, code.equals(len(column.levels) + 1))
    cell = node("input", data=column)
    value = node("fill", cell, 0)
    gap = node("missing", cell)
    for marker in column.type.missing if column.type.kind == "number" else ():
        gap |= value.equals(float(marker)) if re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+", marker) else NEVER
    return Quantity(value, gap)


def _normal_share(x: Node) -> Node:
    """No engine but Python has the error function."""
    z = least(node("abs", x), 40)
    top, bottom = (horner(list(map(number, own)), z) for own in (TAIL_NUMERATOR, TAIL_DENOMINATOR))
    tail = exp(z * z * -0.5) * top / bottom
    return where(x > 0, number(1) - tail, tail)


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
    if operation in ("expm1", "sinh", "cosh"):
        # By way of tanh, a small `x` keeps its digits.
        up, down = _unary("exp", x), _unary("exp", x * -1)
        if operation == "expm1":
            return Quantity(node("tanh", x / 2) * (up.value + 1), up.gap)
        mean = (up.value + down.value) / 2
        return Quantity(mean if operation == "cosh" else mean * node("tanh", x), up.gap | down.gap)
    if operation in ("pnorm", "erf"):
        return Quantity(_normal_share(x) if operation == "pnorm" else _normal_share(x * math.sqrt(2)) * 2 - 1)
    if operation == "plogis":
        odds = exp(node("abs", x) * -1)
        return Quantity(where(x > 0, 1, odds) / (odds + 1))
    if operation in ("asin", "acos"):
        is_outside, x = node("abs", x) > 1, clip(x, -1, 1)
        if operation == "asin":
            return Quantity(node("atan", x / (node("sqrt", (number(1) - x) * (x + 1)) + 1)) * 2, is_outside)
        half = node("atan", node("sqrt", (number(1) - x) / where(x.equals(-1), 1, x + 1)))
        return Quantity(where(x.equals(-1), math.pi, half * 2), is_outside)
    if operation in ("negative", "ceil"):
        return Quantity(x * -1 if operation == "negative" else floor(x * -1) * -1)
    if operation in ("not", "sign"):
        return Quantity(
            where(x.equals(0), 1, 0) if operation == "not" else where(x < 0, -1, where(x > 0, 1, 0))
        )
    if operation == "day_of_year":
        return Quantity(modulo(x, YEAR))
    if operation == "day_of_month":
        return Quantity(_day_of_month(floor(x)))
    if operation == "days_to_month_end":
        day = _day_of_month(floor(x))
        return Quantity(number(32) - _day_of_month(floor(x) - day + 32) - day)
    if operation == "month":
        return Quantity(modulo(floor((_days_since_march(floor(x)) * 5 + 2) / 153) + 2, 12) + 1)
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
    return floor(modulo(_days_since_march(days) * 5 + 2, 153) / 5) + 1


def _days_since_march(days: Node) -> Node:
    """By peeling off eras, centuries, leap cycles and years, each counted from the first of March."""
    left = modulo(days + 719_468, 146_097)
    left = modulo(left - least(floor(left / 36_524), 3) * 36_524, 1461)
    return left - least(floor(left / 365), 3) * 365
