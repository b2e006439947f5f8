"""Moreau envelopes: smooth stand-ins for a loss or penalty, which are exact at the right multipliers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.objectives.losses import Loss
from regresso.objectives.penalties import Penalty


@dataclass(frozen=True)
class LossEnvelope(Loss):
    """`multipliers` estimates each row's slope at the solution; `slope` gives the next estimate."""

    loss: Loss
    width: float
    multipliers: np.ndarray

    def value(self, r: np.ndarray) -> np.ndarray:
        slope = self.slope(r)
        return self.loss.value(r + self.width * (self.multipliers - slope)) + self.width / 2 * slope**2

    def slope(self, r: np.ndarray) -> np.ndarray:
        return self.loss.smoothed_slope(r + self.width * self.multipliers, self.width)

    def curvature(self, r: np.ndarray) -> np.ndarray:
        slope = self.slope(r)
        step = 1e-6 * self.width * (np.abs(slope).mean() or 1.0) + 1e-9 * np.abs(r)
        return (self.slope(r + step) - slope) / step


class PenaltyEnvelope(Penalty):
    """`multipliers` estimates the penalty's gradient at the solution; `gradient` gives the next estimate."""

    def __init__(self, penalty: Penalty, width: Any, multipliers: np.ndarray) -> None:
        self._penalty, self._width, self._lean = penalty, width, width * multipliers
        self.separable = penalty.separable

    def nearest(self, coef: np.ndarray) -> np.ndarray:
        """The coefficients that the true penalty takes these for: with exact zeros, and within bounds."""
        return self._penalty.prox(coef + self._lean, self._width)

    def value(self, coef: np.ndarray) -> float:
        nearest = self.nearest(coef)
        return (
            self._penalty.value(nearest) + float(np.sum((coef + self._lean - nearest) ** 2 / self._width)) / 2
        )

    def gradient(self, coef: np.ndarray) -> np.ndarray:
        return (coef + self._lean - self.nearest(coef)) / self._width
