"""What all exports share: cutting a graph into named steps, and writing a step in some language."""

from collections import Counter
from collections.abc import Callable
from typing import ClassVar

from regresso.graph import Node

# A deeper expression is cut into steps, as SQLite's parser nests only about 100 symbols deep.
MOST_HEIGHT = 7
# So is one of more nodes than this, as an Excel formula holds only 8,192 characters.
MOST_SIZE = 120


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
