"""Arithmetic on one row, as a graph that SQL, Python and Excel can each spell out.

It lies below the bases, so that each can write its own arithmetic. Only an export imports it.

Every operation is defined for every value that can reach it, so that a shared part may be computed
outside the condition that guards its use. Only `input` can be missing, and only `missing` and `fill` see it.

    number             a constant
    input              a column of numbers, or of dates as days since 1970
    code               a text column's level: 0 if unseen, then 1, 2 ..., and last of all missing
    rank(x)            how many of the sorted edges are at most `x`
    window(start)      `span` neighbouring entries of a table; `item(window)` is one of them
    term(x)            `x`, with a name for the reader
    none(why)          no value; it is only ever the final result
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

# A longer sum is split into partial sums, which an export can name, and so keep each of its formulas short.
MOST_ADDENDS = 24
# PostgreSQL makes underflow an error. Exponentials below exp(this) are zero, which leaves room for a coefficient.
LEAST_EXPONENT = -600
# The relative error allowed in a number that an engine reads: workbooks keep 16 digits, and SQLite may be a bit off.
LITERAL_TOLERANCE = 2e-15


@dataclass(frozen=True, eq=False)
class Node:
    """Made by `node`, so that equal parts are one object."""

    operation: str
    arguments: tuple["Node", ...]
    data: Any

    def __add__(self, other: "Operand") -> "Node":
        return total([self, other])

    def __sub__(self, other: "Operand") -> "Node":
        return self if _is(other, 0) else node("-", self, other)

    def __mul__(self, other: "Operand") -> "Node":
        if _is(self, 0) or _is(other, 0):
            return number(0)
        return _wrap(other) if _is(self, 1) else self if _is(other, 1) else node("*", self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return self if _is(other, 1) else node("/", self, other)

    def __lt__(self, other: "Operand") -> "Node":
        return node("<", self, other)

    def __le__(self, other: "Operand") -> "Node":
        return node("<=", self, other)

    def __gt__(self, other: "Operand") -> "Node":
        return node("<", other, self)

    def __or__(self, other: "Node") -> "Node":
        return other if self is NEVER else self if other in (NEVER, self) else node("or", self, other)

    def __and__(self, other: "Node") -> "Node":
        return NEVER if NEVER in (self, other) else node("and", self, other)

    def equals(self, other: "Operand") -> "Node":
        return node("=", self, other)


Operand = Node | float
_made: WeakValueDictionary[Any, Node] = WeakValueDictionary()


def node(operation: str, *arguments: Operand, data: Any = None) -> Node:
    parts = operation, tuple(map(_wrap, arguments)), data
    return _made.setdefault(parts, Node(*parts))


def number(value: float) -> Node:
    return node("number", data=float(value) + 0.0)


def _wrap(value: Operand) -> Node:
    return value if isinstance(value, Node) else number(value)


def _is(operand: Operand, value: float) -> bool:
    return _wrap(operand).operation == "number" and _wrap(operand).data == value


NEVER = node("<", 1, 0)


def total(addends: Iterable[Operand]) -> Node:
    parts = [_wrap(part) for part in addends if not _is(part, 0)]
    if len(parts) > MOST_ADDENDS:
        return total(total(parts[at : at + MOST_ADDENDS]) for at in range(0, len(parts), MOST_ADDENDS))
    return node("+", *parts) if len(parts) > 1 else parts[0] if parts else number(0)


def where(condition: Node, then: Operand, otherwise: Operand) -> Node:
    return _wrap(otherwise) if condition is NEVER else node("if", condition, then, otherwise)


def least(x: Node, bound: Operand) -> Node:
    """The smaller of the two."""
    return where(x > bound, bound, x)


def most(x: Node, bound: Operand) -> Node:
    """The larger of the two."""
    return where(x < bound, bound, x)


def clip(x: Node, low: float, high: float) -> Node:
    return where(x < low, low, least(x, high))


def floor(x: Node) -> Node:
    return node("floor", x)


def modulo(x: Node, period: float) -> Node:
    return x - floor(x / period) * period


def exp(x: Node, smallest: float = LEAST_EXPONENT) -> Node:
    """It is zero where `x` is below `smallest`, and never underflows."""
    return where(x < smallest, 0, node("exp", most(x, smallest)))


def rank(x: Node, edges: np.ndarray) -> Node:
    return node("rank", x, data=tuple(edges.tolist())) if len(edges) else number(0)


def entries(table: np.ndarray, start: Node, offsets: Iterable[int]) -> list[Node]:
    """`table[start + offset]` for each offset, the table being flattened."""
    flat = table.ravel().astype(np.float64)
    offsets = list(offsets)
    if start.operation == "number":
        return [number(flat[int(start.data) + offset]) for offset in offsets]
    if not flat.any():
        return [number(0)] * len(offsets)
    window = node("window", start, data=(tuple(flat.tolist()), max(offsets) + 1))
    return [node("item", window, data=offset) for offset in offsets]


def horner(coefficients: list[Node], t: Node) -> Node:
    """The polynomial in `t` with these coefficients, the constant first."""
    return reduce(lambda rest, coefficient: coefficient + t * rest, reversed(coefficients))


@dataclass(frozen=True)
class Quantity:
    """A number that may be missing. Where the condition `gap` holds it is, and `value` is then a harmless number."""

    value: Node
    gap: Node = NEVER

    def filled(self, fill: float) -> Node:
        if self.value.operation == "fill" and self.gap.operation == "missing":
            return node("fill", self.value.arguments[0], fill)
        return where(self.gap, fill, self.value)


@dataclass
class WeightedLookup:
    """One factor of a term. A row weighs the coefficients at `start`, `start + 1` ... with `weights`.

    `columns` says which of the basis's columns stands at each of those places, -1 meaning none. The condition
    `unseen` holds for a level that the factor has not met.
    """

    weights: list[Node]
    columns: np.ndarray
    start: Node = number(0)  # noqa: RUF009 (nodes are immutable)
    unseen: Node = NEVER
