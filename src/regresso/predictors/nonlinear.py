"""A fitted curve: arithmetic on columns and on named parameters."""

import numpy as np

from regresso.bases import Line
from regresso.linalg.designs.design import DenseDesign
from regresso.predictors.base import BasePredictor
from regresso.predictors.transform import TargetTransform
from regresso.records import require
from regresso.runtime.threads import map_pieces
from regresso.terms.derivatives import BLOCK_ROWS, differentiated, substituted
from regresso.terms.expression import Expression, Inputs, column, number
from regresso.terms.term import Factor


class Nonlinear(BasePredictor, frozen=True, tag="nonlinear"):
    """The `parameters` stand in the `expression` as columns do. Where it is undefined, a prediction is NaN."""

    expression: Expression
    parameters: tuple[str, ...]
    values: np.ndarray
    transform: TargetTransform

    def __post_init__(self) -> None:
        require(self.values.shape == (len(self.parameters),), "the curve's parameters are ragged")
        require(len(set(self.parameters)) == len(self.parameters), "two parameters have the same name")

    @property
    def curve(self) -> "Nonlinear":
        return self

    def factors(self) -> list[Factor]:
        names = (name for name in self.expression.columns() if name not in self.parameters)
        return [Factor((column(name),), Line()) for name in names]

    def with_values(self) -> Expression:
        """The expression with a number in the place of each parameter."""
        numbers = map(number, self.values.tolist())
        return substituted(self.expression, dict(zip(self.parameters, numbers)))

    def _evaluated(self, varied: tuple[str, ...], inputs: Inputs, n_rows: int) -> np.ndarray:
        function, found = (
            differentiated(self.expression, self.parameters, varied),
            np.empty((len(varied) + 1, n_rows)),
        )

        def fill(rows: slice) -> None:
            for own, values in zip(found, function(self.values, inputs, rows)):
                own[rows] = values

        map_pieces(fill, n_rows, BLOCK_ROWS, len(self.parameters))
        found[:, ~np.isfinite(found[-1])] = np.nan
        return found

    def total(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """The curve, on the transform's scale."""
        return self._evaluated((), inputs, n_rows)[0]

    def jacobian(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """A column for each parameter. To the covariance, it is what a design is for a sum of terms."""
        return self._evaluated(self.parameters, inputs, n_rows)[:-1].T

    def design(self, inputs: Inputs, n_rows: int) -> DenseDesign:
        return DenseDesign(self.jacobian(inputs, n_rows))

    def predict(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        return self.transform.predict(self.total(inputs, n_rows))

    def fitted_scale(self, inputs: Inputs, target: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        return self.transform.forward(target), self.total(inputs, n_rows)
