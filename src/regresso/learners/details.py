"""The part of a fit that only the final model needs, and validation's folds do not."""

from dataclasses import dataclass, field

import numpy as np

from regresso.inference.coefficients import Coefficients
from regresso.inference.covariance import Covariance
from regresso.linear.solution import Evidence
from regresso.modelfile.results import Analysis, Band, Likelihood, Statistics
from regresso.notes import Note
from regresso.predictors.intervals import Intervals
from regresso.validation.curves import Curve
from regresso.validation.scores import Spread


@dataclass
class Details:
    """`freedom` and `bands` are by a term's id. `outliers` has the positions of the first of `outlier_count` rows.

    `intervals` are those that theory gives, if it does. `spreads` are those of the target and the residuals over
    all rows, on the scale where terms add.
    A fit that counts its rows or its noise in its own way gives `statistics`.
    """

    coefficients: Coefficients
    dof: float | None
    evidence: Evidence
    covariance: Covariance | None = None
    freedom: dict[int, float] = field(default_factory=dict)
    bands: dict[int, Band] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    outliers: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    outlier_count: int = 0
    intervals: Intervals | None = None
    spreads: tuple[Spread, Spread] | None = None
    likelihood: Likelihood | None = None
    analysis: Analysis | None = None
    statistics: Statistics | None = None
