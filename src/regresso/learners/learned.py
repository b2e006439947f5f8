"""What every way of learning from rows gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from regresso.data.rows import Rows
from regresso.inference.coefficients import Coefficients
from regresso.learners.terms.residuals import ResidualSums
from regresso.linear.solution import Evidence
from regresso.modelfile.results import Band
from regresso.predictors.ensemble import Ensemble, Predictor
from regresso.predictors.intervals import Exact
from regresso.terms.expression import Inputs
from regresso.validation.curves import Curve


@dataclass
class Details:
    """The part of a fit that only the final model needs. `freedom` and `bands` are by term name."""

    coefficients: Coefficients
    dof: float | None
    evidence: Evidence
    freedom: dict[str, float] = field(default_factory=dict)
    bands: dict[str, Band] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    outliers: np.ndarray | None = None
    exact: Exact | None = None
    sums: ResidualSums | None = None


def _no_details() -> Details:
    raise AssertionError("only the final model has details")


@dataclass
class Learned:
    """`expected_error` is the fit's own guess, on the transform's scale, used only to compare sizes of training set.

    `resume` learns from more rows, starting from this fit's choices. `left_out` gives the exact leave-one-out
    predictions of the chosen rows, or None; `unscored` gives their residuals' RMS, and the sums of all rows'.
    `reweighted` gives a blend other shares.
    """

    predictor: Predictor
    details: Callable[[], Details]
    expected_error: float = 1.0
    resume: "Learner | None" = None
    left_out: Callable[[np.ndarray], np.ndarray | None] | None = None
    unscored: Callable[[np.ndarray], tuple[float, ResidualSums]] | None = None
    reweighted: "Callable[[np.ndarray], Learned] | None" = None

    def without_details(self) -> "Learned":
        """What the details are made from takes much memory."""
        return replace(self, details=_no_details, left_out=None, unscored=None)

    def candidates(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """A column of predictions or, for a blend that is yet to be reweighted, one for each part."""
        if self.reweighted and isinstance(self.predictor, Ensemble):
            return self.predictor.separately(inputs, n_rows)
        return self.predictor.predict(inputs, n_rows)[:, None]


Learner = Callable[[Rows], Learned]
