"""Arithmetic on columns, held as a tree and evaluated by a table of NumPy functions."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from regresso.linalg import extended
from regresso.linalg.designs.design import RowIndex
from regresso.records import Record, require

# Columns as numbers: dates are days since 1970, text is the position of its level, and NaN is missing.
Inputs = Mapping[str, np.ndarray]

# The name under which one model's predictions are an input to another. It cannot be a column's name, as those
# are stripped of outer spaces when a table is read.
CENTRE = " prediction "
# The mean length of a Gregorian year, in days.
YEAR = 365.2425
# The rounding error of a whole power is tracked up to this exponent. Each one more costs a product in double length.
MOST_TRACKED_POWER = 30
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
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "negative": 3, "^": 4}


class Expression(Record, frozen=True, eq=True):
    """A `column` by `name`, a `number` by `value`, or an operation on `arguments`."""

    operation: str
    arguments: tuple["Expression", ...] = ()
    name: str = ""
    value: float = 0.0

    def __post_init__(self) -> None:
        by_arity = ("column", "number"), _UNARY, OPERATORS
        require(
            len(self.arguments) < 3 and self.operation in by_arity[len(self.arguments)],
            "an unknown operation",
        )

    def columns(self) -> list[str]:
        own = [self.name] if self.operation == "column" else []
        return list(dict.fromkeys(own + [name for argument in self.arguments for name in argument.columns()]))

    def uses(self, operation: str) -> bool:
        return self.operation == operation or any(argument.uses(operation) for argument in self.arguments)

    def evaluate(self, inputs: Inputs, rows: RowIndex = slice(None)) -> Any:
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

    def rounding(self, inputs: Inputs, rows: RowIndex) -> np.ndarray | None:
        """The rounding error of a whole power. Refinement needs it to keep the digits of `x + x^2 + x^3 ...`."""
        if self.operation != "^" or self.arguments[1].value not in range(2, MOST_TRACKED_POWER + 1):
            return None
        base = self.arguments[0].evaluate(inputs, rows)
        high, low = reduce(extended.multiply, [(base, 0.0)] * int(self.arguments[1].value))
        return np.nan_to_num((high - self.evaluate(inputs, rows)) + low)

    def __str__(self) -> str:
        return self._written(exact=False)

    def spelled_out(self) -> str:
        """As a formula would give it: with every digit, and backticks around a name that is no identifier."""
        return self._written(exact=True)

    def _written(self, exact: bool) -> str:
        if self.operation == "column":
            return f"`{self.name}`" if exact and not self.name.isidentifier() else self.name
        if self.operation == "number":
            return exact_number(self.value) if exact else f"{self.value:g}"
        parts = [argument._written(exact) for argument in self.arguments]
        if self.operation not in _PRECEDENCE:
            return f"{self.operation}({parts[0]})"
        # An operand needs brackets if it binds more loosely than its place allows.
        own = _PRECEDENCE[self.operation]
        needed = (own + (self.operation == "^"), own + 1)
        for at, (argument, least) in enumerate(zip(self.arguments, needed)):
            if _PRECEDENCE.get(argument.operation, least) < least:
                parts[at] = f"({parts[at]})"
        if self.operation == "negative":
            return f"-{parts[0]}"
        return (f" {self.operation} " if self.operation in "+-" else self.operation).join(parts)


def exact_number(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value)).removesuffix(".0")


def column(name: str) -> Expression:
    return Expression("column", name=name)


def _day_of_month(days: np.ndarray) -> np.ndarray:
    dates = np.floor(np.nan_to_num(days)).astype(np.int64).astype("datetime64[D]")
    return np.where(np.isnan(days), np.nan, (dates - dates.astype("datetime64[M]")).astype(np.float64) + 1)
