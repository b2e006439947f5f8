"""An expression with its exact derivatives, as a list of NumPy calls in which each shared part is computed once.

A parameter stands in the expression as a column does. Derivatives come from one sweep back through the calls
(reverse mode), so all of them together cost about as much as the value.

Infinities pass through as IEEE 754 has it, so `1 / (1 + (half / dose)^hill)` is 0 at a dose of 0. A derivative
then holds a product of zero and infinity, which is taken as zero: the value does not move with the parameter there.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from regresso.linalg.designs.design import RowIndex
from regresso.terms.expression import OPERATIONS, Expression, Inputs

# So many rows at a time keep the calls' results in the cache, and are enough for the calls' own cost not to count.
BLOCK_ROWS = 16_000


def _finite_or_zero(values: Any) -> Any:
    return (
        values if math.isfinite(np.add.reduce(values, None)) else np.where(np.isfinite(values), values, 0.0)
    )


_CALLS: dict[str, Callable[..., Any]] = OPERATIONS | {"finite": _finite_or_zero}


class _Slot:
    """A value on the tape. Arithmetic on it adds calls to the tape."""

    def __init__(self, tape: "_Tape", place: int, varies: bool) -> None:
        self.tape, self.place, self.varies = tape, place, varies
        self.constant: float | None = None

    def __add__(self, other: "_Slot | float") -> "_Slot":
        return self.tape.call("+", self, other)

    def __sub__(self, other: "_Slot | float") -> "_Slot":
        return self.tape.call("-", self, other)

    def __rsub__(self, other: float) -> "_Slot":
        return self.tape.call("-", other, self)

    def __mul__(self, other: "_Slot | float") -> "_Slot":
        other = self.tape.slot(other)
        return (
            other if self.constant == 1 else self if other.constant == 1 else self.tape.call("*", self, other)
        )

    def __truediv__(self, other: "_Slot | float") -> "_Slot":
        return self.tape.call("/", self, other)

    def __neg__(self) -> "_Slot":
        return self.tape.call("negative", self)

    def then(self, operation: str, *others: "_Slot | float") -> "_Slot":
        return self.tape.call(operation, self, *others)


def _through_base(g: _Slot, v: _Slot, a: _Slot, b: _Slot) -> _Slot:
    if b.constant is None:
        return g * v * b / a
    return g * b * (a if b.constant == 2 else a.then("^", b.constant - 1))


# For each argument of an operation, what it is owed of `g`, the derivative in the operation's value `v`.
# Other operations, such as comparisons and `floor`, only jump.
_RULES: dict[str, tuple[Callable[..., _Slot] | None, ...]] = {
    "+": (lambda g, v, a, b: g, lambda g, v, a, b: g),
    "-": (lambda g, v, a, b: g, lambda g, v, a, b: -g),
    "*": (lambda g, v, a, b: g * b, lambda g, v, a, b: g * a),
    "/": (lambda g, v, a, b: g / b, lambda g, v, a, b: -(g / b * v)),
    "^": (_through_base, lambda g, v, a, b: g * v * a.then("log")),
    "%": (lambda g, v, a, b: g, lambda g, v, a, b: -(g * (a / b).then("floor"))),
    "min": (lambda g, v, a, b: g * a.then("<=", b), lambda g, v, a, b: g * a.then(">", b)),
    "max": (lambda g, v, a, b: g * a.then(">=", b), lambda g, v, a, b: g * a.then("<", b)),
    "ifelse": (
        None,
        lambda g, v, c, a, b: c.then("ifelse", g, 0),
        lambda g, v, c, a, b: c.then("ifelse", 0, g),
    ),
    "negative": (lambda g, v, a: -g,),
    "exp": (lambda g, v, a: g * v,),
    "expm1": (lambda g, v, a: g * a.then("exp"),),
    "log": (lambda g, v, a: g / a,),
    "log2": (lambda g, v, a: g / (a * math.log(2)),),
    "log10": (lambda g, v, a: g / (a * math.log(10)),),
    "log1p": (lambda g, v, a: g / (a + 1),),
    "sqrt": (lambda g, v, a: g / (v + v),),
    "abs": (lambda g, v, a: g * a.then("sign"),),
    "sin": (lambda g, v, a: g * a.then("cos"),),
    "cos": (lambda g, v, a: -(g * a.then("sin")),),
    "tan": (lambda g, v, a: g * (v * v + 1),),
    "asin": (lambda g, v, a: g / ((1 - a) * (a + 1)).then("sqrt"),),
    "acos": (lambda g, v, a: -(g / ((1 - a) * (a + 1)).then("sqrt")),),
    "atan": (lambda g, v, a: g / (a * a + 1),),
    "sinh": (lambda g, v, a: g * a.then("cosh"),),
    "cosh": (lambda g, v, a: g * a.then("sinh"),),
    "tanh": (lambda g, v, a: g / a.then("cosh") / a.then("cosh"),),
    "erf": (lambda g, v, a: g * (-(a * a)).then("exp") * (2 / math.sqrt(math.pi)),),
    "pnorm": (lambda g, v, a: g * (a * a * -0.5).then("exp") / math.sqrt(2 * math.pi),),
    "plogis": (lambda g, v, a: g * v * (-a).then("plogis"),),
}


class _Tape:
    """Slots hold the parameters, and after them constants, columns and the results of calls, as they are met."""

    def __init__(self, parameters: Sequence[str], varied: Sequence[str]) -> None:
        self.slots = [_Slot(self, at, name in varied) for at, name in enumerate(parameters)]
        self.parameters = dict(zip(parameters, self.slots))
        self.columns: list[tuple[int, str]] = []
        self.calls: list[tuple[str, list[_Slot], _Slot]] = []
        self._known: dict[object, _Slot] = {}

    def _new(self, key: object, varies: bool = False) -> _Slot:
        self._known[key] = slot = _Slot(self, len(self.slots), varies)
        self.slots.append(slot)
        return slot

    def slot(self, value: _Slot | float) -> _Slot:
        if isinstance(value, _Slot):
            return value
        if value not in self._known:
            self._new(value).constant = float(value)
        return self._known[value]

    def call(self, operation: str, *given: _Slot | float) -> _Slot:
        arguments = [self.slot(argument) for argument in given]
        if all(argument.constant is not None for argument in arguments):
            with np.errstate(all="ignore"):
                return self.slot(float(_CALLS[operation](*(np.float64(a.constant) for a in arguments))))
        if (key := (operation, *arguments)) not in self._known:
            varies = operation in _RULES and any(argument.varies for argument in arguments)
            self.calls.append((operation, arguments, self._new(key, varies)))
        return self._known[key]

    def record(self, expression: Expression) -> _Slot:
        if expression.operation in ("number", "text"):
            return self.slot(expression.value)
        if expression.operation != "column":
            return self.call(expression.operation, *map(self.record, expression.arguments))
        if (name := expression.name) in self.parameters:
            return self.parameters[name]
        if name not in self._known:
            self.columns.append((self._new(name).place, name))
        return self._known[name]

    def derivatives(self, value: _Slot) -> dict[_Slot, _Slot]:
        """That of `value` in each parameter that it moves with."""
        owed = {value: [self.slot(1.0)]}

        def total(slot: _Slot) -> _Slot:
            first, *others = owed[slot]
            return sum((other.then("finite") for other in others), first.then("finite")) if others else first

        for operation, arguments, result in reversed(self.calls.copy()):
            if result.varies and result in owed:
                through = total(result)
                for argument, rule in zip(arguments, _RULES[operation]):
                    if rule and argument.varies:
                        owed.setdefault(argument, []).append(rule(through, result, *arguments))
        return {slot: total(slot).then("finite") for slot in self.parameters.values() if slot in owed}


class Differentiated:
    """`expression` as a function of its `parameters`, with derivatives in those that are `varied`.

    `idle` names the varied parameters whose derivative is zero by the form of the expression.
    """

    def __init__(self, expression: Expression, parameters: Sequence[str], varied: Sequence[str]) -> None:
        tape = _Tape(parameters, varied)
        value = tape.record(expression)
        found = tape.derivatives(value)
        self.idle = [name for name in varied if tape.parameters[name] not in found]
        outputs = [found.get(tape.parameters[name]) or tape.slot(0.0) for name in varied]
        self._outputs = [slot.place for slot in (*outputs, value)]
        self._start = [None if slot.constant is None else np.float64(slot.constant) for slot in tape.slots]
        self._columns = tape.columns
        # A result is let go after its last use, so that the next takes its place in the processor's cache.
        self._calls: list[tuple[Callable[..., Any], list[int], int, set[int]]] = []
        needed = set(self._outputs)
        for operation, arguments, result in reversed(tape.calls):
            if result.place in needed:
                places = [argument.place for argument in arguments]
                self._calls.insert(0, (_CALLS[operation], places, result.place, set(places) - needed))
                needed.update(places)

    def __call__(
        self, theta: Sequence[Any] | np.ndarray, inputs: Inputs, rows: RowIndex = slice(None)
    ) -> list[Any]:
        """Each derivative, and last the value. One that is the same in all rows may be a single number.

        The parameters are NumPy's numbers, or arrays that broadcast against the rows.
        """
        slots: list[Any] = self._start.copy()
        slots[: len(theta)] = theta
        for place, name in self._columns:
            slots[place] = inputs[name][rows].astype(np.float64, copy=False)
        with np.errstate(all="ignore"):
            for function, arguments, result, spent in self._calls:
                slots[result] = function(*map(slots.__getitem__, arguments))
                for place in spent:
                    slots[place] = None
        return [slots[place] for place in self._outputs]


@lru_cache(maxsize=64)
def differentiated(
    expression: Expression, parameters: tuple[str, ...], varied: tuple[str, ...]
) -> Differentiated:
    """The folds of a fit, and the groups of a plate, share one."""
    return Differentiated(expression, parameters, varied)


def _degree(expression: Expression, names: set[str]) -> int:
    """As a polynomial in the `names`: 0, 1, or 2 for anything else."""
    if expression.operation == "column":
        return int(expression.name in names)
    degrees = [_degree(argument, names) for argument in expression.arguments]
    if expression.operation in ("+", "-", "negative"):
        return max(degrees)
    if expression.operation == "*":
        return min(sum(degrees), 2)
    if expression.operation == "/" and not degrees[1]:
        return degrees[0]
    if expression.operation == "ifelse" and not degrees[0]:
        return max(degrees)
    return 2 * any(degrees)


def linear_parameters(expression: Expression, parameters: Sequence[str]) -> tuple[str, ...]:
    """Parameters in which, all together, the expression is linear. Of `a * b * x` that is `a` alone."""
    chosen: list[str] = []
    for name in parameters:
        if _degree(expression, {*chosen, name}) <= 1:
            chosen.append(name)
    return tuple(chosen)


def substituted(expression: Expression, replacements: Mapping[str, Expression]) -> Expression:
    """With other expressions in the place of some names."""
    return expression.rewritten(
        lambda part: replacements.get(part.name, part) if part.operation == "column" else part
    )


def addends(expression: Expression) -> list[Expression]:
    """The terms of the outermost sum, whatever their signs. A factor of the whole sum is looked through."""
    if expression.operation in ("+", "-", "negative"):
        return [term for argument in expression.arguments for term in addends(argument)]
    if expression.operation in ("*", "/"):
        inner = max(map(addends, expression.arguments), key=len)
        return inner if len(inner) > 1 and expression.operation == "*" else [expression]
    return [expression]
