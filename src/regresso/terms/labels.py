"""The levels of a factor, as people read them."""

from collections.abc import Mapping
from typing import Protocol

from regresso.terms.expression import Expression
from regresso.terms.term import Factor

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Labeller(Protocol):
    """Writes a column's values as its table did. A `ColumnSchema`, from the layer above, is one."""

    def label(self, value: float) -> str: ...


def level_labels(factor: Factor, schemas: Mapping[str, Labeller]) -> list[str]:
    """A label for every level, the reference and the missing one too."""
    return factor.basis.level_labels(lambda value: value_label(factor.arguments[0], value, schemas))


def value_label(argument: Expression, value: float, schemas: Mapping[str, Labeller]) -> str:
    if argument.operation == "column":
        return schemas[argument.name].label(value)
    if value != value:
        return "(missing)"
    if argument.operation == "pair":
        first, second, width = argument.arguments
        outer = round(value / width.value)
        return f"{value_label(first, outer, schemas)}:{value_label(second, value - outer * width.value, schemas)}"
    names = (
        ("false", "true")
        if argument.is_truth
        else WEEKDAYS
        if argument.operation == "weekday"
        else argument.levels
    )
    return names[int(value)] if 0 <= value < len(names) else f"{value:.15g}"
