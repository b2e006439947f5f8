"""Arithmetic on one row, as a graph that SQL, Python and Excel can each spell out.

Every operation is defined for every value that can reach it, so that a shared part may be computed
outside the condition that guards its use. Only `input` can be missing, and only `missing` and `fill` see it.

    number             a constant
    input              a column of numbers, or of dates as days since 1970
    code               a text column's level: 0 if unseen, then 1, 2 ..., and last of all missing
    rank(x)            how many of the sorted edges are at most `x`
    window(start)      `span` neighbouring entries of a table; `item(window)` is one of them
    term(x)            `x`, with a name for the reader
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

# SQLite's parser nests about 100 symbols deep, and an Excel formula holds 8,192 characters.
MOST_HEIGHT = 7
MOST_SIZE = 120
MOST_ADDENDS = 24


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
    return where(x > bound, bound, x)


def most(x: Node, bound: Operand) -> Node:
    return where(x < bound, bound, x)


def clip(x: Node, low: float, high: float) -> Node:
    return where(x < low, low, least(x, high))


def floor(x: Node) -> Node:
    return node("floor", x)


def modulo(x: Node, period: float) -> Node:
    return x - floor(x / period) * period


def exp(x: Node, smallest: float = -600) -> Node:
    """PostgreSQL makes underflow an error, so anything negligible is zero."""
    return where(x < smallest, 0, node("exp", most(x, smallest)))


def rank(x: Node, edges: np.ndarray) -> Node:
    return node("rank", x, data=tuple(edges.tolist())) if len(edges) else number(0)


def entries(table: np.ndarray, start: Node, offsets: Iterable[int]) -> list[Node]:
    """`table[start + offset]` for each offset, the table being flattened."""
    flat, offsets = table.ravel().astype(np.float64), list(offsets)
    if start.operation == "number":
        return [number(flat[int(start.data) + offset]) for offset in offsets]
    if not flat.any():
        return [number(0)] * len(offsets)
    window = node("window", start, data=(tuple(flat.tolist()), max(offsets) + 1))
    return [node("item", window, data=offset) for offset in offsets]


def steps(root: Node, kept: Callable[[Node, int], bool]) -> list[Node]:
    """The parts to compute under names of their own, each after those that it uses, and `root` last.

    They are those that `kept` asks for, given how often each is used, and those too large to write in place.
    """
    order: list[Node] = []
    uses: Counter[Node] = Counter()
    waiting = [(root, False)]
    while waiting:
        part, is_ready = waiting.pop()
        if is_ready:
            order.append(part)
            continue
        uses[part] += 1
        if uses[part] == 1:
            waiting += [(part, True), *((argument, False) for argument in reversed(part.arguments))]
    named: dict[Node, None] = {}
    height: dict[Node, int] = {}
    size: dict[Node, int] = {}
    for part in order:
        for argument in sorted(part.arguments, key=lambda argument: -size[argument]):
            if height[argument] >= MOST_HEIGHT or sum(size[a] for a in part.arguments) > MOST_SIZE:
                named[argument], height[argument], size[argument] = None, 0, 1
        height[part] = 1 + max((height[argument] for argument in part.arguments), default=0)
        size[part] = 1 + sum(size[argument] for argument in part.arguments)
        if part.operation != "number" and kept(part, uses[part]):
            named[part], height[part], size[part] = None, 0, 1
    return [part for part in order if part in named and part is not root] + [root]


class Speller:
    """Writes nodes in one language. `FORMS` has a pattern for each simple operation, a method spells any other."""

    FORMS: ClassVar[dict[str, str]]

    def __init__(self) -> None:
        self.names: dict[Node, str] = {}

    def use(self, part: Node) -> str:
        return self.names.get(part) or self.define(part)

    def define(self, part: Node) -> str:
        if part.operation == "+":
            return f"({' + '.join(map(self.use, part.arguments))})"
        if part.operation in ("-", "*", "/", "<", "<="):
            return f"({self.use(part.arguments[0])} {part.operation} {self.use(part.arguments[1])})"
        if part.operation == "term":
            return self.use(part.arguments[0])
        if part.operation in self.FORMS:
            return self.FORMS[part.operation].format(*map(self.use, part.arguments))
        return str(getattr(self, f"spell_{part.operation}")(part))

    def spell_number(self, part: Node) -> str:
        return repr(part.data).removesuffix(".0")
