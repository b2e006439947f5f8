"""What a residual, `r = y - prediction`, costs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from regresso.checks import check_number


class Loss(ABC):
    """A function that is least at `r = 0`. Write `value` and `slope`; the rest follows from them.

    Set `smooth = False` if the slope jumps, and `convex = False` if it ever falls.
    """

    smooth = True
    convex = True

    @abstractmethod
    def value(self, r: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def slope(self, r: np.ndarray) -> np.ndarray:
        """The derivative, or at a kink any value between those on its two sides."""

    def curvature(self, r: np.ndarray) -> np.ndarray:
        step = 1e-6 * np.abs(r) + 1e-9 * (np.abs(r).mean() or 1.0)
        return (self.slope(r + step) - self.slope(r - step)) / (2 * step)

    def smoothed_slope(self, r: np.ndarray, width: float) -> np.ndarray:
        """The `u` with `u = slope(r - width * u)`: the slope of Moreau's envelope. Found by bisection."""
        low = np.zeros_like(r)
        span = np.sign(r) * np.minimum(np.abs(self.slope(r)), np.abs(r) / width)
        for _ in range(52):
            span /= 2
            middle = low + span
            low = np.where((self.slope(r - width * middle) - middle) * span > 0, middle, low)
        return low + span

    def typical_curvature(self, r: np.ndarray) -> float:
        """That of the parabola which the loss resembles over these residuals; outliers do not move it."""
        sample = r[:: len(r) // 4096 + 1]
        slopes = np.abs(self.slope(sample))
        pulling = (slopes > 0) & (sample != 0)
        if not pulling.any():
            return 1.0
        return float(np.median(slopes[pulling]) / np.median(np.abs(sample[pulling])))


def _beyond(r: np.ndarray, margin: float) -> np.ndarray:
    return r - np.clip(r, -margin, margin)


@dataclass(frozen=True)
class Squared(Loss):
    """`r**2 / 2`: the mean."""

    def value(self, r: np.ndarray) -> np.ndarray:
        return r * r / 2

    def slope(self, r: np.ndarray) -> np.ndarray:
        return r

    def curvature(self, r: np.ndarray) -> np.ndarray:
        return np.ones_like(r)

    def smoothed_slope(self, r: np.ndarray, width: float) -> np.ndarray:
        return r / (1 + width)

    def typical_curvature(self, r: np.ndarray) -> float:
        return 1.0


@dataclass(frozen=True)
class Huber(Loss):
    """`r**2 / 2` up to `delta`, which is in the units of y, and a straight line beyond."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        check_number("delta", self.delta, strict=True)

    def value(self, r: np.ndarray) -> np.ndarray:
        slope = self.slope(r)
        return slope * (r - slope / 2)

    def slope(self, r: np.ndarray) -> np.ndarray:
        return np.clip(r, -self.delta, self.delta)

    def smoothed_slope(self, r: np.ndarray, width: float) -> np.ndarray:
        return self.slope(r / (1 + width))


@dataclass(frozen=True)
class Quantile(Loss):
    """`r * (quantile - (r < 0))`: that quantile of y."""

    quantile: float = 0.5
    smooth = False

    def __post_init__(self) -> None:
        check_number("quantile", self.quantile, 0, 1, strict=True)

    def value(self, r: np.ndarray) -> np.ndarray:
        return r * self.slope(r)

    def slope(self, r: np.ndarray) -> np.ndarray:
        return self.quantile * (r != 0) - (r < 0)

    def smoothed_slope(self, r: np.ndarray, width: float) -> np.ndarray:
        return np.clip(r / width, self.quantile - 1, self.quantile)


@dataclass(frozen=True)
class EpsilonInsensitive(Loss):
    """`max(0, abs(r) - epsilon)`, as in support vector regression."""

    epsilon: float = 0.1
    smooth = False

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon)

    def value(self, r: np.ndarray) -> np.ndarray:
        return np.abs(_beyond(r, self.epsilon))

    def slope(self, r: np.ndarray) -> np.ndarray:
        return np.sign(_beyond(r, self.epsilon))

    def smoothed_slope(self, r: np.ndarray, width: float) -> np.ndarray:
        return np.clip(_beyond(r, self.epsilon) / width, -1.0, 1.0)


class Absolute(EpsilonInsensitive):
    """`abs(r)`: the median."""

    def __init__(self) -> None:
        super().__init__(0.0)

    def __repr__(self) -> str:
        return "Absolute()"


@dataclass(frozen=True)
class SquaredEpsilonInsensitive(Loss):
    """`max(0, abs(r) - epsilon)**2`."""

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon)

    def value(self, r: np.ndarray) -> np.ndarray:
        return _beyond(r, self.epsilon) ** 2

    def slope(self, r: np.ndarray) -> np.ndarray:
        return 2 * _beyond(r, self.epsilon)

    def smoothed_slope(self, r: np.ndarray, width: float) -> np.ndarray:
        return self.slope(r) / (1 + 2 * width)

    def typical_curvature(self, r: np.ndarray) -> float:
        return 2.0


@dataclass(frozen=True)
class LogCosh(Loss):
    """`scale**2 * log(cosh(r / scale))`: Huber's shape with no corner in its slope."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        check_number("scale", self.scale, strict=True)

    def value(self, r: np.ndarray) -> np.ndarray:
        size = np.abs(r) / self.scale
        inner = np.minimum(size, 20.0)  # Beyond, it is straight to rounding, and cosh would overflow.
        return self.scale**2 * (np.log1p(2 * np.sinh(inner / 2) ** 2) + (size - inner))

    def slope(self, r: np.ndarray) -> np.ndarray:
        return self.scale * np.tanh(r / self.scale)


@dataclass(frozen=True)
class Cauchy(Loss):
    """`scale**2 / 2 * log(1 + (r / scale)**2)`: a far outlier has almost no pull."""

    scale: float = 1.0
    convex = False

    def __post_init__(self) -> None:
        check_number("scale", self.scale, strict=True)

    def value(self, r: np.ndarray) -> np.ndarray:
        return self.scale**2 / 2 * np.log1p((r / self.scale) ** 2)

    def slope(self, r: np.ndarray) -> np.ndarray:
        return r / (1 + (r / self.scale) ** 2)
