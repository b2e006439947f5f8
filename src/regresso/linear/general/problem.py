"""A loss and a penalty over a design, in variables that are free of the data's units."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linear.centred import Centred, OperatorDesign
from regresso.linear.robust.fit import weighted_quantile
from regresso.objectives import Loss, Penalty, Squared
from regresso.optimize.differences import partials

# The step for differencing a penalty's gradient is short, so that it seldom crosses a kink of an envelope.
PENALTY_STEP = 1e-7


@dataclass(frozen=True)
class ScaledProblem:
    """The objective over `size`, as a function of `z`.

    `scale * z` is the prediction at the columns' means less `centre`, followed by the coefficients. A unit of
    `z` moves the fit by about `spread`, so the gradient and the Hessian's diagonal start near 1. A penalty
    that is not smooth is left out of `value_and_gradient`, and is reached through `value` and `prox`.
    """

    design: Centred
    loss: Loss
    penalty: Penalty
    targets: np.ndarray
    shares: np.ndarray
    centre: float
    spread: float
    size: float
    scale: np.ndarray
    _latest: dict[str, tuple[np.ndarray, Any]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, design: Centred, loss: Loss, penalty: Penalty) -> "ScaledProblem":
        y, shares = design.data.targets[design.rows, 0].astype(np.float64), design.root**2 / design.weight
        centre = _median(y, shares) if design.centred else 0.0
        y -= centre
        typical = 0.0 if type(loss) is Squared else _median(np.abs(y), shares)
        spread = typical or float(shares @ np.abs(y)) or 1.0
        size = spread * float(shares @ np.abs(loss.slope(y))) or spread**2
        curvatures = design.norms**2 * (size / spread**2 / design.weight) + penalty.stiffness(
            len(design.norms)
        )
        # A constant column moves only under the penalty, where any scale serves.
        steps = 1 / np.where(curvatures > 0, curvatures, curvatures.max() or 1.0)
        scale = np.append(spread * design.centred, np.sqrt(size * steps))
        return cls(design, loss, penalty, y, shares, centre, spread, size, scale)

    def for_prox(self) -> "ScaledProblem":
        """The same, with one scale for coefficients that the penalty cannot step apart."""
        scale = self.scale.copy()
        scale[1:] = np.sqrt(self.penalty.shared_steps(scale[1:] ** 2))
        return replace(self, scale=scale)

    def coefficients(self, z: np.ndarray) -> np.ndarray:
        return self.scale[1:] * z[1:]

    def intercept(self, z: np.ndarray, coef: np.ndarray) -> float:
        return float(
            (self.centre - self.design.shift @ coef) + (self.scale[0] * z[0] - self.design.offset @ coef)
        )

    def variables(self, coef: np.ndarray, intercept: float) -> np.ndarray:
        level = intercept - self.intercept(np.zeros(1), coef)
        return np.append(level / self.spread, coef / self.scale[1:])

    def _fitted(self, z: np.ndarray) -> np.ndarray:
        return self.design.forward(self.coefficients(z)) / self.design.root + self.scale[0] * z[0]

    def _once(self, name: str, z: np.ndarray, compute: Callable[[], Any]) -> Any:
        """A Newton step asks for the same pass over the rows several times."""
        if name not in self._latest or self._latest[name][0] is not z:
            self._latest[name] = z, compute()
        return self._latest[name][1]

    def residuals(self, z: np.ndarray) -> np.ndarray:
        return self._once("residuals", z, lambda: self.targets - self._fitted(z))

    def _gathered(self, per_row: np.ndarray) -> np.ndarray:
        """The adjoint of `_fitted`, applied to the rows' shares of `per_row`, over `size`."""
        design = self.design
        slopes = design.adjoint(design.root * per_row) * ((design.norms > 0) / design.weight)
        return np.append(self.shares @ per_row, slopes) * self.scale / self.size

    def _penalty_gradient(self, z: np.ndarray) -> np.ndarray:
        return np.append(0.0, self.penalty.gradient(self.coefficients(z))) * self.scale / self.size

    def value_and_gradient(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        return self._once("gradient", z, lambda: self._value_and_gradient(z))

    def _value_and_gradient(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        residuals = self.residuals(z)
        value = float(self.shares @ self.loss.value(residuals)) / self.size
        gradient = -self._gathered(self.loss.slope(residuals))
        if self.penalty.smooth:
            return value + self.value(z), gradient + self._penalty_gradient(z)
        return value, gradient

    def value(self, z: np.ndarray) -> float:
        return self.penalty.value(self.coefficients(z)) / self.size

    @cached_property
    def _steps(self) -> Any:
        return self.penalty.shared_steps(self.scale[1:] ** 2 / self.size)

    def prox(self, v: np.ndarray, step: float) -> np.ndarray:
        return np.append(v[0], self.penalty.prox(self.coefficients(v), step * self._steps) / self.scale[1:])

    def _curvatures(self, z: np.ndarray) -> np.ndarray:
        return self._once("curvatures", z, lambda: np.maximum(self.loss.curvature(self.residuals(z)), 0.0))

    def _penalty_product(self, z: np.ndarray, v: np.ndarray) -> np.ndarray:
        step = PENALTY_STEP * max(1.0, np.abs(z).max()) / (np.abs(v).max() or 1.0)
        return (self._penalty_gradient(z + step * v) - self._penalty_gradient(z - step * v)) / (2 * step)

    def hessian_product(self, z: np.ndarray, v: np.ndarray) -> np.ndarray:
        return self._gathered(self._curvatures(z) * self._fitted(v)) + self._penalty_product(z, v)

    def hessian(self, z: np.ndarray) -> np.ndarray:
        if isinstance(self.design.data.design, OperatorDesign):
            return np.array([self.hessian_product(z, axis) for axis in np.eye(len(z))])
        hessian = self.gram(self._curvatures(z))
        if self.penalty.separable:
            return hessian + np.diag(self._penalty_product(z, np.ones(len(z))))
        return hessian + partials(self._penalty_gradient, z, PENALTY_STEP)

    def gram(self, curvatures: Any) -> np.ndarray:
        """The Hessian of a loss with these curvatures, from one pass over the rows that have any."""
        design, data = self.design, self.design.data
        gram, weights = np.zeros((data.n_features + 1,) * 2), np.zeros(data.n_rows)
        weights[design.rows] = self.shares * curvatures
        if weights.any():
            moments = Dataset(data.design, data.targets, weights).moments()
            gap = np.append(1.0, (moments.shift[:-1] - design.shift) + (moments.offset[:-1] - design.offset))
            gram[1:, 1:] = moments.xx
            gram += moments.weight * np.outer(gap, gap)
        scale = self.scale * np.append(True, design.norms > 0)
        return gram * np.outer(scale, scale / self.size)


def _median(values: np.ndarray, shares: np.ndarray) -> float:
    """The weighted median of a few thousand of the rows, which is enough to set a scale."""
    some = slice(None, None, len(values) // 4096 + 1)
    return weighted_quantile(values[some], shares[some], 0.5)
