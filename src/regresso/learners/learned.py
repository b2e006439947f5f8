"""What every way of learning from rows gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.learners.details import Details
from regresso.notes import Note
from regresso.objectives.family import Family
from regresso.predictors.ensemble import Predictor
from regresso.terms.expression import Inputs
from regresso.validation.scores import Spread


@dataclass(frozen=True)
class LeftOut:
    """The exact leave-one-out `predictions` of some rows.

    If the target is not transformed, `residual` is the RMS of those rows' ordinary residuals, and `spreads` has
    those of the target and the residuals of all rows.
    """

    predictions: np.ndarray
    residual: float = 0.0
    spreads: tuple[Spread, Spread] | None = None


@dataclass(frozen=True)
class Mix:
    """For a blend: the predictions of each of its members, and the blend with other shares of them."""

    separately: Callable[[Inputs, int], np.ndarray]
    with_shares: "Callable[[np.ndarray], Learned]"


def _no_details() -> Details:
    raise AssertionError("only the final model has details")


@dataclass
class Learned:
    """`expected_error` is the fit's own guess at its error, used only to compare sizes of training set.

    `crossed` gives some held-out rows and their predictions, from the folds that tuned a penalty.
    `resume` learns from more rows, starting from this fit's choices. `left_out` is for a fit that made no choices:
    given positions in the sample it needs no refits, and gives None if a row decides a coefficient alone.
    `family` is the one that was fitted, if any, with its estimated power or theta. `notes` tell of its choices, and
    `weights_of` lowers the weights of any rows that it doubted; a blend that builds on it needs both.
    """

    predictor: Predictor
    details: Callable[[], Details]
    expected_error: float = 1.0
    resume: "Learner | None" = None
    left_out: Callable[[np.ndarray], LeftOut | None] | None = None
    crossed: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None
    mix: Mix | None = None
    family: Family | None = None
    notes: list[Note] = field(default_factory=list)
    weights_of: Callable[[Rows, np.ndarray | None], np.ndarray | None] = lambda rows, weights: weights

    def without_details(self) -> "Learned":
        """What the details are made from takes much memory."""
        return replace(self, details=_no_details, left_out=None, crossed=None)

    def candidates(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """A column of predictions or, for a blend whose shares are yet to be chosen, one for each member."""
        if self.mix:
            return self.mix.separately(inputs, n_rows)
        return self.predictor.predict(inputs, n_rows)[:, None]


Learner = Callable[[Training], Learned]
