"""What the loop needs of a model: its fitted values, its penalty, and a way to solve for a step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regresso.linalg.dataset import Data, Dataset
from regresso.linear.reweighting.matrices import Matrix
from regresso.objectives.objective import RowValues

# For a part of the data, the matrix `Z` whose product with the variables is that part's fitted values.
MatrixOf = Callable[[Dataset], Matrix]


@dataclass(slots=True)
class Fitted:
    """The fitted values of the variables `z` on any part. Those of rows in one place are `held` between passes."""

    matrix_of: MatrixOf
    z: np.ndarray
    held: np.ndarray | None = None

    @classmethod
    def of(cls, system: "System", z: np.ndarray) -> "Fitted":
        data = system.data
        if not isinstance(data, Dataset):
            return cls(system.matrix_of, z)
        return cls(
            system.matrix_of, z, system.matrix_of(data).matvec(z) if z.any() else np.zeros(data.n_rows)
        )

    def __call__(self, part: Dataset) -> np.ndarray:
        return self.matrix_of(part).matvec(self.z) if self.held is None else self.held

    def plus(self, step: "Fitted", share: float) -> "Fitted":
        z = self.z + share * step.z
        if self.held is None or step.held is None:
            return Fitted(self.matrix_of, z)
        return Fitted(self.matrix_of, z, self.held + (step.held if share == 1 else share * step.held))


class System(ABC):
    """A linear model of `data` with a quadratic penalty, and a stand-in for its Hessian.

    `cheap_steps` is how many steps the loop takes with the stand-in before it asks for the true Hessian at
    every step; None if the system has none to give. For a stream, `matrix_of` must hold no rows.
    """

    data: Data
    matrix_of: MatrixOf
    cheap_steps: int | None = None

    @abstractmethod
    def magnitude(self, z: np.ndarray) -> float:
        """The size of the terms that cancel in a residual, which sets its rounding."""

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
