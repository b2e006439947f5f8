"""A nonlinear curve as arithmetic on one row.

A curve may pass through infinity on its way to a finite value, as `(ec50 / dose)^hill` does at a dose of zero. SQL and
workbooks have no infinity, so each part carries the condition under which it is infinite.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_

from regresso.data.schema import ColumnSchema
from regresso.export.quantities import LARGEST_EXPONENT, LOG_UNITS, applied, quantity
from regresso.graph import LEAST_EXPONENT, NEVER, Node, Quantity, node, number, where
from regresso.terms.arithmetic import ENDLESS
from regresso.terms.expression import COMPARISONS, Expression

# No measured value is so large or small that a power up to this one leaves the range of floating point.
SAFE_POWER = 2
# The operations to which huge is as good as infinite.
LEVELLING = ("atan", "tanh", "erf", "pnorm", "plogis", "min", "max", "ifelse", *COMPARISONS)


@dataclass(frozen=True)
class _Extended:
    """Where it is `infinite`, its `value` is its sign."""

    value: Node
    gap: Node = NEVER
    infinite: Node = NEVER

    def finite(self) -> Quantity:
        return Quantity(self.value, self.gap | self.infinite)

    def huge(self) -> Quantity:
        return Quantity(where(self.infinite, _sign(self.value) * ENDLESS, self.value), self.gap)


def _sign(x: Node) -> Node:
    return where(x < 0, -1, 1)


def _holds(operation: str, x: Node) -> Node:
    """Whether `x` is above, below or equal to zero. Of a constant, only that it never is can be told here."""
    if x.operation == "number" and not {">": x.data > 0, "<": x.data < 0, "=": x.data == 0}[operation]:
        return NEVER
    return x > 0 if operation == ">" else x < 0 if operation == "<" else x.equals(0)


def _plain(operation: str, *values: Node) -> Quantity:
    return applied(operation, [Quantity(value) for value in values])


def _arithmetic(operation: str, a: _Extended, b: _Extended) -> _Extended:
    x, y, gap, either = a.value, b.value, a.gap | b.gap, a.infinite | b.infinite
    if operation in "+-":
        signed = y if operation == "+" else y * -1
        value = where(a.infinite, x, where(b.infinite, signed, node(operation, x, y)))
        return _Extended(value, gap | (a.infinite & b.infinite & (x + signed).equals(0)), either)
    if operation == "*":
        return _Extended(where(either, _sign(x * y), x * y), gap | (either & (x * y).equals(0)), either)
    if operation == "/":
        by_zero = _holds("=", y)
        ratio, infinite = x / where(by_zero, 1, y), a.infinite | by_zero
        gap |= (by_zero & _holds("=", x)) | (a.infinite & b.infinite)
        return _Extended(where(infinite, _sign(ratio), where(b.infinite, 0, ratio)), gap, infinite)
    return _power(a, b)


def _beyond_range(x: Node, y: Node) -> tuple[Node, Node]:
    """Whether `x^y` would overflow, and whether it would underflow. Engines stop at either."""
    if y.operation == "number" and abs(y.data) <= SAFE_POWER:
        return NEVER, NEVER
    magnitude = y * node("log", where(x.equals(0), 1, node("abs", x)))
    return magnitude > LARGEST_EXPONENT - 1, magnitude < LEAST_EXPONENT


def _power(a: _Extended, b: _Extended) -> _Extended:
    x, y = a.value, b.value
    is_pole, (is_huge, is_tiny) = _holds("=", x) & _holds("<", y), _beyond_range(x, y)
    base = where(is_pole | is_huge | is_tiny, _sign(x), x)
    found = applied("^", [Quantity(base, a.gap), Quantity(y, b.gap)])
    value = where(is_tiny | (a.infinite & _holds("<", y)), 0, found.value)
    infinite = is_pole | is_huge | (a.infinite & _holds(">", y))
    if b.infinite is not NEVER:
        # So far `value` is the base or its inverse, which is to be multiplied without end.
        infinite |= b.infinite & (value > 1)
        value = where(b.infinite, where(value < 1, 0, 1), value)
    return _Extended(value, found.gap | (b.infinite & _holds("<", x)), infinite)


def _function(operation: str, a: _Extended) -> _Extended | None:
    """None for one whose value is never infinite."""
    x = a.value
    if operation == "exp":
        infinite = (a.infinite & (x > 0)) | (x > LARGEST_EXPONENT)
        return _Extended(where(infinite, 1, where(a.infinite, 0, _plain("exp", x).value)), a.gap, infinite)
    if operation in LOG_UNITS:
        value = where(x.equals(0), -1, where(a.infinite, 1, _plain(operation, x).value))
        return _Extended(value, a.gap | (x < 0), a.infinite | x.equals(0))
    if operation in ("negative", "abs", "sqrt"):
        found = _plain(operation, x)
        return _Extended(found.value, a.gap | found.gap, a.infinite)
    return None


def _extended(expression: Expression, schemas: Mapping[str, ColumnSchema]) -> _Extended:
    operation = expression.operation
    if not (expression.arguments and expression.columns()):
        found = quantity(expression, schemas)
        return _Extended(found.value, found.gap)
    parts = [_extended(argument, schemas) for argument in expression.arguments]
    if operation in ("+", "-", "*", "/", "^"):
        return _arithmetic(operation, *parts)
    if len(parts) == 1 and (function := _function(operation, parts[0])):
        return function
    if operation in LEVELLING:
        found = applied(operation, [part.huge() for part in parts])
        infinite = reduce(or_, (part.infinite for part in parts)) & (
            number(ENDLESS / 2) < node("abs", found.value)
        )
        return _Extended(where(infinite, _sign(found.value), found.value), found.gap, infinite)
    found = applied(operation, [part.finite() for part in parts])
    return _Extended(found.value, found.gap)


def curve_quantity(expression: Expression, schemas: Mapping[str, ColumnSchema]) -> Quantity:
    """It is missing where the curve is undefined or infinite."""
    return _extended(expression, schemas).finite()
