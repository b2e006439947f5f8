"""Where a curve is infinite between the rows. Its fit cannot show that, as it sees only the rows."""

from collections.abc import Iterator

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.curves.passes import Curve
from regresso.terms.derivatives import differentiated
from regresso.terms.expression import Expression

# A column is swept in so many steps, with the others as they are in each of the second figure of rows.
POINTS, HELD_ROWS = 256, 8
# A sweep is repeated so many times within the step that holds a zero.
NARROWINGS = 3
# The curve is then this many times as large as at the ends of that step, unless the zero cancels, as in `sin(x) / x`.
LEAST_GROWTH = 1e3


def _factors(expression: Expression) -> Iterator[Expression]:
    """A square or an absolute value has its zeros without a change of sign, so they are looked for inside it."""
    if expression.operation in ("*", "/", "^", "abs", "sqrt", "negative"):
        for argument in expression.arguments[: 2 if expression.operation == "*" else 1]:
            yield from _factors(argument)
    else:
        yield expression


def _divisors(expression: Expression) -> Iterator[Expression]:
    for part in expression.parts():
        if part.operation in ("/", "^"):
            is_positive_power = part.operation == "^" and part.arguments[1].value > 0
            yield from () if is_positive_power else _factors(part.arguments[part.operation == "/"])
        elif part.operation == "tan":
            yield Expression("cos", part.arguments)


def _along(
    curve: Curve, theta: np.ndarray, divisor: Expression, row: Rows, name: str, x: np.ndarray
) -> float | None:
    def values(expression: Expression, x: np.ndarray) -> np.ndarray:
        return differentiated(expression, curve.formula.parameters, ())(theta, {**row.inputs, name: x})[0]

    def changes(x: np.ndarray) -> np.ndarray:
        signs = np.sign(values(divisor, x))
        return np.flatnonzero((signs[:-1] * signs[1:] <= 0) & (signs[:-1] != signs[1:]))

    for at in changes(x)[:HELD_ROWS].tolist():
        ends = near = x[at : at + 2]
        for _ in range(NARROWINGS):
            finer = np.linspace(near[0], near[1], POINTS)
            near = finer[inside[0] : inside[0] + 2] if len(inside := changes(finer)) else near
        before, after = (np.abs(values(curve.formula.expression, own)) for own in (ends, near))
        # A divisor may be zero at a row, as a dose is. The curve is known to be finite there.
        if np.nanmax([0, *after]) > LEAST_GROWTH * np.nanmin([np.inf, *before]) and np.nanmin(after) > min(
            before
        ):
            return float(near.mean())
    return None


def pole_of(curve: Curve, theta: np.ndarray, rows: Rows) -> tuple[str, float] | None:
    """A column, and a value within its range at which the curve is infinite."""
    columns = curve.formula.columns()
    for divisor in dict.fromkeys(_divisors(curve.formula.expression)):
        used = [name for name in divisor.columns() if name in columns]
        compared = {
            name for part in divisor.parts() if part.operation in ("==", "!=") for name in part.columns()
        }
        for name in (name for name in used if name not in compared):
            x = np.linspace(rows.inputs[name].min(), rows.inputs[name].max(), POINTS)
            for at in np.linspace(0, rows.count - 1, HELD_ROWS if len(used) > 1 else 1).astype(int):
                if (place := _along(curve, theta, divisor, rows.take(at[None]), name, x)) is not None:
                    return name, place
    return None
