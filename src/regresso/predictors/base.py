"""What every predictor offers to the code that validates, summarises, draws and exports a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regresso.records import Record
from regresso.terms.expression import Inputs
from regresso.terms.term import Factor


class BasePredictor(Record, frozen=True):
    """A subclass has a new `tag`, a `transform`, `factors` and `predict`, and is listed in the `Predictor` union.

    The defaults suit a model without terms, which is summarised and drawn by what each column does to predictions.
    """

    @property
    def additive(self) -> Any:
        """The predictor itself if it is a sum of terms, an `Additive`, and otherwise None."""
        return None

    @property
    def curve(self) -> Any:
        """The predictor itself if it is a curve with named parameters, a `Nonlinear`, and otherwise None."""
        return None

    @property
    def readable_part(self) -> Any:
        """The `Additive` that the predictor is or holds, if there is one."""
        return None

    def predict(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """In the target's units."""
        raise NotImplementedError

    def factors(self) -> list[Factor]:
        """Every factor through which the predictor reads the table."""
        raise NotImplementedError

    def level_factors(self) -> list[Factor]:
        return [factor for factor in self.factors() if factor.basis.shape == "levels"]

    def columns(self) -> list[str]:
        arguments = (argument for factor in self.factors() for argument in factor.arguments)
        return list(dict.fromkeys(name for argument in arguments for name in argument.columns()))

    def term_columns(self) -> dict[str, list[str]]:
        """For each name that has a `TermSummary`, the table's columns that it uses."""
        return {name: [name] for name in self.columns()}

    def fitted_scale(self, inputs: Inputs, target: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The target and the fitted values, on the scale where training statistics are given."""
        return target, self.predict(inputs, n_rows)

    def extra_variance(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """What unseen levels, missing values, gaps and extrapolation add to the variance of each row's prediction."""
        return np.zeros(n_rows)

    def doubt(self, inputs: Inputs, predictions: np.ndarray) -> np.ndarray:
        """The same as a deviation in the target's units, which models on different scales have in common."""
        transform = self.transform  # type: ignore[attr-defined]
        return np.sqrt(self.extra_variance(inputs, len(predictions))) * transform.slope_at(predictions)

    def rules(self, levels: Mapping[str, Sequence[str]], target: str) -> str | None:
        """The predictor as nested conditions, if it is a single tree. `levels` are each text column's labels."""
        return None
