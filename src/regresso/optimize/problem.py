"""A function with its derivatives, given or differenced, and a count of the calls."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from regresso.errors import RegressoError
from regresso.optimize.arguments import as_shape, as_value
from regresso.optimize.differences import EPS, RELATIVE_STEP, extrapolated_partial, partials


class Point(NamedTuple):
    """A position, and the value and gradient there."""

    x: np.ndarray
    f: float
    g: np.ndarray


class Problem:
    """`grad=True` means that `fun` returns the value and the gradient together.

    Every method takes and gives points in the `units` of the run, which at first are the user's own.
    """

    def __init__(
        self, fun: Callable[..., Any], grad: Any = None, hess: Any = None, hessp: Any = None
    ) -> None:
        for name, given in {
            "fun": fun,
            "grad": None if grad is True else grad,
            "hess": hess,
            "hessp": hessp,
        }.items():
            if not callable(given) and (given is not None or name == "fun"):
                raise RegressoError(f"`{name}` must be a function; got {type(given).__name__}.")
        self._fun, self._grad, self._hess, self._hessp = fun, grad, hess, hessp
        self.evaluations = 0
        self.has_gradient = grad is not None
        # Differences of a gradient that is itself differenced need a longer step.
        self._step = RELATIVE_STEP if self.has_gradient else EPS**0.25
        self._latest: tuple[Any, Any] = (None, None)
        self.units: np.ndarray | None = None
        # Once this is set, differences are extrapolated, and it holds the errors of the latest gradient.
        self.slope_errors: np.ndarray | None = None

    def rescale(self, factors: np.ndarray) -> None:
        self.units = factors if self.units is None else self.units * factors

    def times_units(self, values: np.ndarray) -> np.ndarray:
        """It takes a position to the user's units, and a gradient from them."""
        return values if self.units is None else values * self.units

    def over_units(self, values: np.ndarray) -> np.ndarray:
        return values if self.units is None else values / self.units

    def for_user(self, point: Point) -> Point:
        return point if self.units is None else Point(point.x * self.units, point.f, point.g / self.units)

    def from_user(self, point: Point) -> Point:
        return point if self.units is None else Point(point.x / self.units, point.f, point.g * self.units)

    def value(self, x: np.ndarray) -> float:
        self.evaluations += 1
        try:
            value = self._fun(self.times_units(x))
        except (OverflowError, ZeroDivisionError):
            self._latest = x, np.full_like(x, np.nan)
            return math.nan
        if self._grad is True:
            value, gradient = value
            self._latest = x, gradient
        return as_value(value)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        if self._grad is None:
            if self.slope_errors is None:
                return partials(self.value, x)
            # A constant makes the units seem larger than they are, so no width starts above the user's own.
            value, scales = self.value(x), np.minimum(self.over_units(np.ones(len(x))), 1.0)
            slopes, self.slope_errors = np.array(
                [extrapolated_partial(self.value, x, value, *each) for each in enumerate(scales.tolist())]
            ).T.copy()
            return slopes
        if self._grad is not True:
            return self.times_units(as_shape(self._grad(self.times_units(x)), x.shape, "grad"))
        if self._latest[0] is not x:
            self.value(x)
        return self.times_units(as_shape(self._latest[1], x.shape, "fun"))

    def point(self, x: np.ndarray, value: float | None = None) -> Point:
        """Outside the function's domain, the gradient is NaN and is not asked for."""
        value = self.value(x) if value is None else value
        return Point(x, value, self.gradient(x) if math.isfinite(value) else np.full_like(x, np.nan))

    def hessian(self, x: np.ndarray, stretch: float = 1.0) -> np.ndarray:
        """`stretch` lengthens the step, where differences are needed."""
        if self._hess is not None:
            matrix = self._hess(self.times_units(x))
            matrix = as_shape(matrix.toarray() if hasattr(matrix, "toarray") else matrix, x.shape * 2, "hess")
            return matrix if self.units is None else matrix * self.units * self.units[:, None]
        if self._hessp is not None:
            matrix = np.array([self._given_product(x, axis) for axis in np.eye(len(x))])
        else:
            matrix = partials(self.gradient, x, stretch * self._step)
        return (matrix + matrix.T) / 2

    def _given_product(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        product = self._hessp(self.times_units(x), self.times_units(v))
        return self.times_units(as_shape(product, x.shape, "hessp"))

    def hessian_product(self, point: Point) -> Callable[[np.ndarray], np.ndarray]:
        """The function `v -> H @ v` at `point`."""
        x = point.x
        if self._hessp is not None:
            return lambda v: self._given_product(x, v)
        if self._hess is not None:
            matrix = self._hess(self.times_units(x))
            matrix = matrix if hasattr(matrix, "toarray") else as_shape(matrix, x.shape * 2, "hess")
            return lambda v: self.times_units(matrix.dot(self.times_units(v)))
        reach = self._step**1.5 * (1 + math.sqrt(x @ x))

        def differenced(v: np.ndarray) -> np.ndarray:
            step = reach / (math.sqrt(v @ v) or 1.0)
            return (self.gradient(x + step * v) - point.g) / step

        return differenced
