"""The levels of a factor, as people read them."""

from collections.abc import Mapping
from typing import Protocol

from regresso.terms.term import Factor

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Labeller(Protocol):
    """Writes a column's values as its table did. A `ColumnSchema`, from the layer above, is one."""

    def label(self, value: float) -> str: ...


def level_labels(factor: Factor, schemas: Mapping[str, Labeller]) -> list[str]:
    """A label for every level, the reference and the missing one too."""
    argument = factor.arguments[0]
    if argument.operation == "column":
        return factor.basis.level_labels(schemas[argument.name].label)
    return factor.basis.level_labels(_weekday if argument.operation == "weekday" else "{:g}".format)


def _weekday(value: float) -> str:
    return WEEKDAYS[int(value)] if value == value else "(missing)"
