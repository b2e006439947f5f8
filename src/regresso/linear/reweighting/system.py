"""What the loop needs of a model: its fitted values, its penalty, and a way to solve for a step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regresso.linalg.dataset import Data, Dataset
from regresso.objectives.objective import RowValues


@dataclass(frozen=True)
class Coordinates:
    """Variables `z` that give the fitted values `level + (X - shift) @ coef`, with `[level, coef] = transform @ z`.

    Without a `transform` the fitted values are `X @ z`. It holds no rows, so it can go wherever a part lies.
    """

    transform: Any = None
    shift: np.ndarray | None = None

    def fitted(self, part: Dataset, z: np.ndarray) -> np.ndarray:
        if self.transform is None:
            return part.design.matvec(z)
        parameters = self.transform @ z
        fitted = part.design.matvec_about(self.shift, parameters[1:])
        fitted += parameters[0]
        return fitted

    def gather(self, part: Dataset, values: np.ndarray) -> np.ndarray:
        """The transpose of `fitted`: for each variable, the sum of `values` times that variable's column."""
        if self.transform is None:
            return part.design.rmatvec(values)
        return np.append(values.sum(), part.design.rmatvec_about(self.shift, values)) @ self.transform


@dataclass(frozen=True)
class Fitted:
    """The fitted values of the variables `z` on any part. Those of rows in one place are `held` between passes."""

    coordinates: Coordinates
    z: np.ndarray
    held: np.ndarray | None = None

    @classmethod
    def of(cls, system: "System", z: np.ndarray) -> "Fitted":
        fitted = cls(system.coordinates, z)
        if not isinstance(system.data, Dataset):
            return fitted
        return replace(fitted, held=fitted(system.data) if z.any() else np.zeros(system.data.n_rows))

    def __call__(self, part: Dataset) -> np.ndarray:
        return self.coordinates.fitted(part, self.z) if self.held is None else self.held

    def plus(self, step: "Fitted", share: float) -> "Fitted":
        z = self.z + share * step.z
        if self.held is None or step.held is None:
            return Fitted(self.coordinates, z)
        return Fitted(self.coordinates, z, self.held + (step.held if share == 1 else share * step.held))


class System(ABC):
    """A linear model of `data` with a quadratic penalty, and a stand-in for its Hessian.

    `cheap_steps` is how many steps the loop takes with the stand-in before it asks for the true Hessian at
    every step; None if the system has none to give.
    """

    data: Data
    coordinates: Coordinates
    cheap_steps: int | None = None

    @abstractmethod
    def penalty_gradient(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def solve(self, right: np.ndarray) -> np.ndarray:
        """Solve with the stand-in: the Hessian over the rows' mean curvature, as for least squares."""

    def reweighted(self, weights: RowValues) -> Callable[[np.ndarray], np.ndarray]:
        """A solver for the Hessian `X.T @ diag(weights) @ X`, plus the penalty's."""
        raise NotImplementedError


def held(values: RowValues, data: Dataset) -> RowValues:
    """The same values, computed once for rows that lie in one place."""
    found = values(data)
    return lambda _: found
