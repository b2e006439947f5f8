"""Arithmetic on columns, held as a tree and evaluated by a table of NumPy functions."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from regresso.linalg import extended
from regresso.linalg.designs.design import Rows
from regresso.records import Record, require

# Columns as numbers: dates are days since 1970, text is the position of its level, and NaN is missing.
Inputs = Mapping[str, np.ndarray]

# The name under which one model's predictions are an input to another. Readers strip a column's name of spaces.
CENTRE = " prediction "
YEAR = 365.2425
FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "tan", "tanh")
}
CALENDAR: dict[str, Callable[..., Any]] = {
    "day_of_year": lambda days: np.mod(days, YEAR),
    "day_of_month": lambda days: _day_of_month(days),
    "weekday": lambda days: np.mod(np.floor(days) + 3, 7),
    "hour": lambda days: np.mod(np.round(np.mod(days, 1) * 24, 6), 24),
}
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}
_UNARY: dict[str, Callable[..., Any]] = (
    FUNCTIONS | CALENDAR | {"negative": np.negative, "missing": lambda x: np.isnan(x).astype(np.float64)}
)
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "negative": 3, "^": 4}


class Expression(Record, frozen=True, eq=True):
    """A `column` by `name`, a `number` by `value`, or an operation on `arguments`."""

    operation: str
    arguments: tuple["Expression", ...] = ()
    name: str = ""
    value: float = 0.0

    def __post_init__(self) -> None:
        known = ("column", "number"), _UNARY, OPERATORS
        require(
            len(self.arguments) < 3 and self.operation in known[len(self.arguments)], "an unknown operation"
        )

    def columns(self) -> list[str]:
        own = [self.name] if self.operation == "column" else []
        return list(dict.fromkeys(own + [name for argument in self.arguments for name in argument.columns()]))

    def evaluate(self, inputs: Inputs, rows: Rows = slice(None)) -> Any:
        """Where a function is undefined, such as the log of zero, the result is NaN."""
        if self.operation == "column":
            return inputs[self.name][rows].astype(np.float64, copy=False)
        if self.operation == "number":
            return self.value
        function = (_UNARY if len(self.arguments) == 1 else OPERATORS)[self.operation]
        with np.errstate(all="ignore"):
            result = function(*(argument.evaluate(inputs, rows) for argument in self.arguments))
        return np.where(np.isinf(result), np.nan, result)

    def undefined(self, inputs: Inputs) -> np.ndarray:
        """The rows where the result is NaN although no input is missing."""
        return np.isnan(self.evaluate(inputs)) & ~np.any(
            [np.isnan(inputs[name]) for name in self.columns()], axis=0
        )

    def rounding(self, inputs: Inputs, rows: Rows) -> np.ndarray | None:
        """What float64 takes from a whole power, which decides the digits of a hand-written polynomial."""
        if self.operation != "^" or self.arguments[1].value not in range(2, 31):
            return None
        base = self.arguments[0].evaluate(inputs, rows)
        high, low = reduce(extended.multiply, [(base, 0.0)] * int(self.arguments[1].value))
        return np.nan_to_num((high - self.evaluate(inputs, rows)) + low)

    def __str__(self) -> str:
        if not self.arguments:
            return self.name if self.operation == "column" else f"{self.value:g}"
        if self.operation not in _BINDING:
            return f"{self.operation}({self.arguments[0]})"
        own = _BINDING[self.operation]
        loose = (own + (self.operation == "^"), own + 1)
        parts = [
            f"({a})" if _BINDING.get(a.operation, 9) < least else str(a)
            for a, least in zip(self.arguments, loose)
        ]
        return (
            f"-{parts[0]}"
            if len(parts) == 1
            else (f" {self.operation} " if own == 1 else self.operation).join(parts)
        )


def column(name: str) -> Expression:
    return Expression("column", name=name)


def _day_of_month(days: np.ndarray) -> np.ndarray:
    dates = np.floor(np.nan_to_num(days)).astype(np.int64).astype("datetime64[D]")
    return np.where(np.isnan(days), np.nan, (dates - dates.astype("datetime64[M]")).astype(np.float64) + 1)
