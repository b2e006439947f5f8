"""Graphs as JavaScript. It holds numbers alone: a column is its place in the array `x`, and a level is its code."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from regresso.export.speller import Speller, steps
from regresso.graph import Node
from regresso.trees.nodes import Nodes


def _array(values: Sequence[float] | np.ndarray) -> str:
    return f"[{','.join(map(_number, np.asarray(values, dtype=np.float64).tolist()))}]"


def _number(value: float) -> str:
    return repr(value).removesuffix(".0").replace("inf", "Infinity").replace("nan", "NaN")


class Script(Speller):
    """Functions of `x` that share their `tables`. The columns in `used` are those that they read."""

    FORMS: ClassVar[dict[str, str]] = {
        name: f"Math.{name}({{}})"
        for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "atan", "tanh", "floor", "abs")
    } | {
        "none": "NaN",
        "power": "Math.pow({}, {})",
        "if": "({} ? {} : {})",
        "=": "({} === {})",
        "or": "({} || {})",
        "and": "({} && {})",
        "missing": "isNaN({})",
        "fill": "fill({}, {})",
        "window": "{}",
    }

    def __init__(self, columns: Sequence[str]) -> None:
        super().__init__()
        self.places = {name: at for at, name in enumerate(columns)}
        self.used: set[str] = set()
        self.tables: dict[str, int] = {}
        self._spelled: dict[int, tuple[object, str]] = {}

    def _table(self, values: tuple[float, ...] | Nodes) -> str:
        """A table that many nodes read is written out once."""
        if id(values) not in self._spelled:
            if isinstance(values, Nodes):
                parts = values.sizes, values.splits, values.values, values.levels
                text = f"trees({', '.join(map(_array, parts))})"
            else:
                text = _array(values)
            self._spelled[id(values)] = values, f"T[{self.tables.setdefault(text, len(self.tables))}]"
        return self._spelled[id(values)][1]

    def spell_number(self, part: Node) -> str:
        return _number(part.data)

    def spell_input(self, part: Node) -> str:
        self.used.add(part.data.name)
        return f"x[{self.places[part.data.name]}]"

    spell_code = spell_input

    def spell_rank(self, part: Node) -> str:
        return f"rank({self._table(part.data)}, {self.use(part.arguments[0])})"

    def spell_item(self, part: Node) -> str:
        window = part.arguments[0]
        return f"{self._table(window.data[0])}[{self.use(window)} + {part.data}]"

    def spell_list(self, part: Node) -> str:
        return f"[{', '.join(map(self.use, part.arguments))}]"

    def spell_trees(self, part: Node) -> str:
        return f"{self._table(part.data)}({self.spell_list(part)})"

    def spell_quantile(self, part: Node) -> str:
        return f"quantiles.{part.data}({', '.join(map(self.use, part.arguments))})"

    def function(self, root: Node) -> str:
        self.names, lines = {}, []
        for at, part in enumerate(steps(root, lambda part, uses: uses > 1 and bool(part.arguments))[:-1]):
            lines.append(f"const v{at} = {self.define(part)};")
            self.names[part] = f"v{at}"
        return "\n".join(["x => {", *lines, f"return {self.define(root)};", "}"])
