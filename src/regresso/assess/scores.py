"""From held-out predictions to the figures that a model reports, in RMSE and in its objective's own measure."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regresso.data.rows import Rows
from regresso.modelfile.results import LossScores, Validation
from regresso.objectives.objective import Objective, weighted
from regresso.predictors.ensemble import Predictor
from regresso.validation.scores import Spread, Tally, rmse_pulls, root_mean_square

# The errors of one stretch of time vary together, so the scored time counts as this many observations.
STRETCHES = 10


@dataclass
class HeldOut:
    """Predictions for some `rows` of the sample, made without them.

    `doubt` is the deviation that unseen levels and the like add to each one, and `ahead` its distance in time from
    its training data.
    """

    rows: np.ndarray
    predictions: np.ndarray
    doubt: np.ndarray
    ahead: np.ndarray


class Baseline(NamedTuple):
    """The constants that a model is compared with: the training `mean`, and the `centre` that suits its loss."""

    mean: float
    centre: float

    @classmethod
    def of(cls, rows: Rows, objective: Objective) -> "Baseline":
        mean = float(rows.shares() @ rows.target)
        if objective.predicts_mean:
            return cls(mean, mean)
        return cls(mean, float(np.quantile(rows.target, objective.quantile or 0.5, **weighted(rows.weights))))


def stderr_of_sum(values: np.ndarray, rows: Rows, chosen: np.ndarray) -> float:
    """For one centred value on each chosen row. Rows of one group, or one stretch of time, vary together."""
    if rows.groups is not None:
        values = np.bincount(np.unique(rows.groups[chosen], return_inverse=True)[1], values)
    elif rows.times is not None:
        stretches = np.array_split(values[np.argsort(rows.times[chosen])], min(STRETCHES, len(values)))
        values = np.array([stretch.sum() for stretch in stretches])
    return root_mean_square(values) * len(values) / max(len(values) - 1, 1) ** 0.5


def validation_of(
    method: str,
    objective: Objective,
    rows: Rows,
    chosen: np.ndarray,
    predictions: np.ndarray,
    baseline: np.ndarray,
) -> Validation:
    """`baseline` has a row of a `Baseline` for each of the chosen rows."""
    y = rows.target[chosen]
    errors, own_weights = rows.as_totals(y - predictions, chosen), rows.weights_of_totals(chosen)
    tally = Tally.of(rows.as_totals(y, chosen), errors, errors <= 0, own_weights)
    scores = tally.scores(stderr_of_sum(rmse_pulls(errors, own_weights), rows, chosen))
    loss = (
        None if objective.is_quadratic else loss_scores(objective, rows, chosen, predictions, baseline[:, 1])
    )
    baseline_rmse = root_mean_square(rows.as_totals(y - baseline[:, 0], chosen), own_weights)
    return Validation(method, scores, baseline_rmse, tally.hits.mean, loss)


def loss_scores(
    objective: Objective, rows: Rows, chosen: np.ndarray, predictions: np.ndarray, constants: np.ndarray
) -> LossScores:
    y, weights = rows.target[chosen], None if rows.weights is None else rows.weights[chosen]
    losses = objective.error(objective.scaled_to(y - predictions, weights).loss(y, predictions))
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    mean = float(shares @ losses)
    stderr = stderr_of_sum(shares * (losses - mean), rows, chosen)
    return LossScores(mean, stderr, float(objective.error(objective.mean_loss(y, constants, weights))))


@dataclass(frozen=True)
class PartScores:
    """The same figures for the held-out rows of one part of a long table, in a form that adds."""

    tally: Tally
    baseline_errors: Spread
    losses: Spread

    def __add__(self, other: "PartScores") -> "PartScores":
        return PartScores(
            self.tally + other.tally, self.baseline_errors + other.baseline_errors, self.losses + other.losses
        )

    def replacing(self, sampled: Validation) -> Validation:
        """The figures of all rows in place of the sample's, whose standard errors are kept in proportion."""
        share = sampled.scores.rmse_stderr / (sampled.scores.rmse or 1.0)
        loss = sampled.loss
        if loss:
            growth = self.losses.mean / (loss.mean or 1.0)
            loss = LossScores(
                self.losses.mean, loss.stderr * growth, loss.baseline + self.losses.mean - loss.mean
            )
        scores = self.tally.scores(share * self.tally.errors.size)
        return Validation(sampled.method, scores, self.baseline_errors.size, self.tally.hits.mean, loss)


def score_part(predictor: Predictor, objective: Objective, baseline: Baseline, rows: Rows) -> PartScores:
    y, predictions = rows.target, predictor.predict(rows.inputs, rows.count)
    losses = y[:0] if objective.is_quadratic else np.asarray(objective.error(objective.loss(y, predictions)))
    weights = rows.weights_of_totals()
    return PartScores(
        Tally.of(rows.as_totals(y), rows.as_totals(y - predictions), y <= predictions, weights),
        Spread.of(rows.as_totals(y - baseline.mean), weights),
        Spread.of(losses, rows.weights),
    )
