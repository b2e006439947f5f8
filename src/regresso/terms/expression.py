"""Arithmetic on columns, held as a tree and evaluated by a table of NumPy functions."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
from msgspec.structs import replace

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


def _special(name: str, x: Any) -> Any:
    from scipy import special

    return getattr(special, name)(x)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in (
        "log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sign", "floor", "ceil",
        "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh",
    )
}  # fmt: skip
FUNCTIONS |= {
    name: partial(_special, own) for name, own in [("erf", "erf"), ("pnorm", "ndtr"), ("plogis", "expit")]
}
# One number from a whole column. It is taken from the training rows, and is a constant from then on.
SUMMARIES: dict[str, Callable[..., Any]] = {
    "mean": np.nanmean,
    "median": np.nanmedian,
    "sd": partial(np.nanstd, ddof=1),
    "std": np.nanstd,
    "least": np.nanmin,
    "greatest": np.nanmax,
}
CALENDAR: dict[str, Callable[..., Any]] = {
    "day_of_year": lambda days: np.mod(days, YEAR),
    "day_of_month": lambda days: _day_of_month(days),
    "days_to_month_end": lambda days: _days_to_month_end(days),
    "month": lambda days: _month(days),
    "weekday": lambda days: np.mod(np.floor(days) + 3, 7),
    "hour": lambda days: np.mod(np.round(np.mod(days, 1) * 24, 6), 24),
}


def _truth(test: Callable[..., Any]) -> Callable[..., Any]:
    """As 1 or 0, and unknown if an operand is."""
    return lambda a, b=0.0: np.where(np.isnan(a) | np.isnan(b), np.nan, test(a, b))


COMPARISONS: dict[str, Callable[..., Any]] = {
    symbol: _truth(test)
    for symbol, test in [
        ("<", np.less), ("<=", np.less_equal), (">", np.greater), (">=", np.greater_equal),
        ("==", np.equal), ("!=", np.not_equal),
    ]
}  # fmt: skip
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%": np.mod,
    "&": _truth(np.logical_and),
    "|": _truth(np.logical_or),
    **COMPARISONS,
}
_UNARY: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **CALENDAR,
    **SUMMARIES,
    "negative": np.negative,
    "not": _truth(np.equal),
    "missing": lambda x: np.isnan(x).astype(np.float64),
}
_BY_ARITY: tuple[dict[str, Any], ...] = (
    dict.fromkeys(["column", "number", "text"]),
    _UNARY,
    OPERATORS | {"min": np.minimum, "max": np.maximum},
    {
        "ifelse": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)),
        "pair": lambda a, b, width: np.where(
            (np.abs(b) < width / 2) & (b % 1 == 0), a * width + b, 0.5 + 0 * b
        ),
    },
)
OPERATIONS = {name: function for table in _BY_ARITY[1:] for name, function in table.items()}
_PRECEDENCE = {"|": 1, "&": 2, "not": 3, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5}
_PRECEDENCE |= {"*": 6, "/": 6, "%": 6, "negative": 7, "^": 8}


class Expression(Record, frozen=True, eq=True):
    """A `column` by `name`, a `number` by `value`, or an operation on `arguments`.

    A `text` has its spelling in `name`, and once a table is known, the `value` that a column holds for it. A `pair`
    gives one whole number to each combination of two. A `label` is shown in place of the arithmetic, and `levels`
    name the values 0, 1, 2 and so on.
    """

    operation: str
    arguments: tuple["Expression", ...] = ()
    name: str = ""
    value: float = 0.0
    label: str = ""
    levels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        arity = len(self.arguments)
        require(arity < len(_BY_ARITY) and self.operation in _BY_ARITY[arity], "an unknown operation")

    @property
    def is_truth(self) -> bool:
        return self.operation in (*COMPARISONS, "&", "|", "not")

    def parts(self) -> Iterator["Expression"]:
        """Itself and all that it is made of."""
        yield self
        for argument in self.arguments:
            yield from argument.parts()

    def rewritten(self, change: Callable[["Expression"], "Expression"]) -> "Expression":
        """With `change` applied to every part, the innermost first."""
        return change(
            replace(self, arguments=tuple(argument.rewritten(change) for argument in self.arguments))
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
        if not self.arguments:
            return self.value
        function = _BY_ARITY[len(self.arguments)][self.operation]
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
        if self.label:
            return self.label
        if self.operation == "text":
            return f'"{self.name}"'
        if self.operation == "column":
            return f"`{self.name}`" if exact and not self.name.isidentifier() else self.name
        if self.operation == "number":
            return exact_number(self.value) if exact else f"{self.value:g}"
        parts = [argument._written(exact) for argument in self.arguments]
        if self.operation not in _PRECEDENCE:
            return f"{self.operation}({', '.join(parts)})"
        # An operand needs brackets if it binds more loosely than its place allows.
        own = _PRECEDENCE[self.operation]
        needed = (own + (self.operation in ("^", "not", *COMPARISONS)) + (self.operation == "not"), own + 1)
        for at, (argument, least) in enumerate(zip(self.arguments, needed)):
            if not argument.label and _PRECEDENCE.get(argument.operation, least) < least:
                parts[at] = f"({parts[at]})"
        if len(parts) == 1:
            return f"{'!' if self.operation == 'not' else '-'}{parts[0]}"
        return (self.operation if self.operation in "*/^" else f" {self.operation} ").join(parts)


def exact_number(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value)).removesuffix(".0")


def column(name: str) -> Expression:
    return Expression("column", name=name)


def number(value: float) -> Expression:
    return Expression("number", value=float(value))


def joined(operation: str, operands: list[Expression]) -> Expression:
    """All of them under an associative operation, in a tree that is as shallow as can be."""
    if len(operands) == 1:
        return operands[0]
    half = (len(operands) + 1) // 2
    return Expression(operation, (joined(operation, operands[:half]), joined(operation, operands[half:])))


def _day_of_month(days: np.ndarray) -> np.ndarray:
    dates = np.floor(np.nan_to_num(days)).astype(np.int64).astype("datetime64[D]")
    return np.where(np.isnan(days), np.nan, (dates - dates.astype("datetime64[M]")).astype(np.float64) + 1)


def _days_to_month_end(days: np.ndarray) -> np.ndarray:
    """32 days after the end of the last month, the next has run for as many as this one is short of 32."""
    day = _day_of_month(days)
    return 32 - _day_of_month(days - day + 32) - day


def _month(days: np.ndarray) -> np.ndarray:
    months = np.floor(np.nan_to_num(days)).astype(np.int64).astype("datetime64[D]").astype("datetime64[M]")
    return np.where(np.isnan(days), np.nan, months.astype(np.int64) % 12 + 1.0)
