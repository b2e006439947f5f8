"""Derivatives by central differences, and a check of a hand-written gradient against them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.optimize.arguments import as_point, as_shape, as_value

EPS = float(np.finfo(np.float64).eps)
RELATIVE_STEP = EPS ** (1 / 3)  # Balances rounding against the third derivative.
# An extrapolated slope starts from a width over which the function changes by this many roundings of its value, as a
# function without a large constant does over the usual width. The width is widened at most the second figure of times.
CLEAR_CHANGE, MOST_WIDENINGS = 1e4, 16
MOST_HALVINGS = 12


def partials(function: Callable[[np.ndarray], Any], x: np.ndarray, step: float = RELATIVE_STEP) -> np.ndarray:
    """The derivative of `function` along each axis, one to a row."""
    rows = []
    for axis, value in enumerate(x.tolist()):
        width = step * max(1.0, abs(value))
        # Near the edge of the function's domain, which is often zero, a step must be shorter.
        for half in (width, step * abs(value) or width):
            ahead, behind = x.copy(), x.copy()
            ahead[axis], behind[axis] = value + half, value - half
            slope = (function(ahead) - function(behind)) / (ahead[axis] - behind[axis])
            if np.isfinite(slope).all():
                break
        rows.append(slope)
    return np.array(rows)


def extrapolated_partial(
    function: Callable[[np.ndarray], float], x: np.ndarray, value: float, axis: int, scale: float
) -> tuple[float, float]:
    """The slope along `axis` and its error, where rounding may hide a narrow difference and a wide one is biased.

    The width grows until the function's change is clear of the rounding of `value`, which is the function's at `x`.
    It starts as a share of the variable or, if that is less, of `scale`.
    Differences over halves of that width are then extrapolated to a width of zero (Ridders 1982).
    """

    def across(width: float) -> tuple[float, float]:
        ahead, behind = x.copy(), x.copy()
        ahead[axis], behind[axis] = x[axis] + width, x[axis] - width
        try:
            rise, fall = function(ahead) - value, value - function(behind)
        except ValueError:  # The `math` module raises this outside a domain, where the run may never go.
            return math.nan, math.nan
        return (rise + fall) / (ahead[axis] - behind[axis]), max(abs(rise), abs(fall))

    rounding, width = EPS * abs(value), RELATIVE_STEP * max(scale, abs(x[axis]))
    slope, change = across(width)
    if not math.isfinite(slope):
        width = RELATIVE_STEP * abs(x[axis]) or width
        slope, change = across(width)
    for _ in range(MOST_WIDENINGS):
        if not change < CLEAR_CHANGE * rounding:
            break
        wider = 2 * width * min(math.sqrt(CLEAR_CHANGE * rounding / max(change, rounding)), 4)
        if not math.isfinite((found := across(wider))[0]):
            break
        width, (slope, change) = wider, found
    best, least, last = slope, math.inf, [slope]
    for _ in range(MOST_HALVINGS):
        width /= 2
        row = [across(width)[0]]
        for order, coarser in enumerate(last, 1):
            row.append(row[-1] + (row[-1] - coarser) / (4**order - 1))
            if (error := abs(row[-1] - coarser) + rounding / width) < least:
                best, least = row[-1], error
        # Narrower differences would lose more to rounding than they could gain.
        if least <= max(2 * rounding / width, RELATIVE_STEP * abs(best)):
            break
        last = row
    return best, least


def numerical_gradient(fun: Callable[..., Any], x: Any, step: float = RELATIVE_STEP) -> np.ndarray:
    """The gradient of `fun` at `x`, to about ten digits, from two calls per variable."""
    with np.errstate(all="ignore"):
        return partials(lambda point: as_value(fun(point)), as_point(x, "x"), step)


@dataclass(frozen=True)
class GradientCheck:
    """True if the gradients agree. `error` is the relative difference at index `worst`."""

    ok: bool
    error: float
    worst: int
    given: np.ndarray
    numerical: np.ndarray

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.ok:
            return "The gradient agrees with finite differences."
        return (
            f"The gradient is wrong at index {self.worst}: it gives {self.given[self.worst]:.8g}, "
            f"and finite differences give {self.numerical[self.worst]:.8g}."
        )


def check_gradient(
    fun: Callable[..., Any], grad: Callable[..., Any], x: Any, tol: float = 1e-6
) -> GradientCheck:
    """Compare each entry of `grad(x)` with finite differences, allowing for their own error."""
    point = as_point(x, "x")
    given, numerical = as_shape(grad(point), point.shape, "grad"), numerical_gradient(fun, point)
    truncation = np.abs(numerical - numerical_gradient(fun, point, 2 * RELATIVE_STEP))
    rounding = 8 * EPS * abs(as_value(fun(point))) / (RELATIVE_STEP * np.maximum(1.0, np.abs(point)))
    gap, size = np.abs(given - numerical), np.maximum(np.abs(given), np.abs(numerical)) + 1e-300
    with np.errstate(all="ignore"):
        excess = gap / (tol * size + truncation + rounding + 1e-300)
        worst = int(np.argmax(excess))
        return GradientCheck(
            bool(excess[worst] <= 1), float(gap[worst] / size[worst]), worst, given, numerical
        )
