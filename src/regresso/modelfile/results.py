"""The figures that a model keeps about its own fit."""

import numpy as np

from regresso.inference.wald import Test
from regresso.records import Record, require
from regresso.validation.scores import ForecastScores, Scores


class Band(Record, frozen=True):
    """The standard error of a term of one variable, at the values `at`, where the model keeps no covariance."""

    at: np.ndarray
    stderr: np.ndarray

    def __post_init__(self) -> None:
        require(self.at.ndim == 1 and len(self.at) and self.at.shape == self.stderr.shape, "a band is ragged")

    def of(self, x: np.ndarray) -> np.ndarray:
        """Straight between the values, and beyond them."""
        stderr = np.interp(x, self.at, self.stderr)
        for end, inner, beyond in [(0, 1, x < self.at[0]), (-1, -2, x > self.at[-1])] * (len(self.at) > 1):
            slope = (self.stderr[end] - self.stderr[inner]) / ((self.at[end] - self.at[inner]) or 1.0)
            stderr[beyond] += slope * (x[beyond] - self.at[end])
        return np.abs(stderr)


class TermSummary(Record, frozen=True):
    """`importance` is the standard deviation of the term's contribution to predictions, in the target's units."""

    name: str
    shape: str
    importance: float
    dof: float | None = None
    band: Band | None = None


class LossScores(Record, frozen=True):
    """The `mean` held-out loss, or deviance. `baseline` is that of the training median, quantile or mean."""

    mean: float
    stderr: float
    baseline: float


class Validation(Record, frozen=True):
    """`baseline_rmse` is the error, on the same rows, of the training mean or of a naive `forecast`.

    `share_below` is the share of targets at or below their prediction, which a quantile should match.
    """

    method: str
    scores: Scores
    baseline_rmse: float
    share_below: float | None = None
    loss: LossScores | None = None
    forecast: ForecastScores | None = None


class Likelihood(Record, frozen=True):
    """Of the training rows, on the transform's scale. A figure that is undefined is None."""

    deviance: float | None = None
    dispersion: float | None = None
    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None


class Statistics(Record, frozen=True):
    """Of the training rows, on the transform's scale. A figure that is undefined is None."""

    rows: int
    skipped_rows: int
    dof: float | None
    r2: float | None
    adjusted_r2: float | None
    residual_sd: float | None


class Component(Record, frozen=True):
    """The deviation of one random effect of a `group`, and its correlations with the ones before it."""

    group: str
    levels: int
    term: str
    deviation: float
    correlations: tuple[float | None, ...] = ()


class Analysis(Record, frozen=True):
    """What a formula's fit adds for inference: a test of each of the `terms`, and one of them all, the `overall`.

    `residuals` are their least, quartiles and greatest. `target` is its mean and deviation, by which two models are
    known to have the same rows. `absorbed` counts the levels of each fixed effect. `first_stages` test the
    instruments of each column that they stand in for. `figures` join the model's statistics. `bends`
    test whether each smooth is more than a line.
    """

    terms: tuple[Test, ...]
    overall: Test | None
    target: tuple[float, float]
    residuals: tuple[float, ...] = ()
    absorbed: dict[str, int] = {}  # noqa: RUF012 (msgspec copies it)
    first_stages: tuple[Test, ...] = ()
    components: tuple[Component, ...] = ()
    figures: dict[str, float] = {}  # noqa: RUF012
    bends: tuple[Test, ...] = ()
