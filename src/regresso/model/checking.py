"""The model on all rows, checked against the folds: what is validated must be what is saved."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import structs

from regresso import notes
from regresso.assess.held_out import Assessment, cross_validate
from regresso.assess.scores import stderr_of_sum
from regresso.data.training import Training
from regresso.learners.learned import Learned, Learner
from regresso.learners.options import Options
from regresso.validation.scores import root_mean_square

# Above this many rows, the final model starts from the last fold's choices instead of making them again. With
# fewer, those choices would depend on which rows the seed left out.
RESUMED_ROWS = 25_000
# With a quarter more rows, its errors are trusted to be smaller than the folds' by at most this factor, given so
# many rows.
MOST_IMPROVEMENT, IMPROVED_ROWS = 0.9, 2500
# On rows that it has seen, the final model may lose to the folds by this share of their loss, or by so many
# standard errors.
MOST_EXCESS, EXCESS_STDERRS = 0.1, 2
# In a table of up to so many rows, a model whose own idea of its error is under this share of the folds' has found
# something that they did not. Then this many folds are run, each of which has nearly all the rows.
SHORT_ROWS, UNLIKE_SHARE, CLOSER_FOLDS = 500, 0.8, 20


def _excess(final: Learned, assessment: Assessment, training: Training, options: Options) -> float:
    """How far a model's loss on the held-out rows passes what the folds allow. It is negative if all is well."""
    rows, held = training.sample, assessment.held
    chosen, validated = held.rows[assessment.scored], held.predictions[assessment.scored]
    few = rows.take(chosen)
    objective = options.objective.scaled_to(few.target - validated, few.weights)
    losses = objective.loss(few.target, validated)
    gaps = objective.loss(few.target, final.predictor.predict(few.inputs, few.count)) - losses
    gap, shares = few.shares() @ gaps, few.shares()
    noise = EXCESS_STDERRS * stderr_of_sum(shares * (gaps - gap), rows, chosen)
    # Where both are exact, their errors are rounding.
    rounding = objective.mean_loss(few.target, few.target + 1e-6 * np.ptp(rows.target), few.weights)
    return float(np.nan_to_num(gap - max(MOST_EXCESS * shares @ losses, noise, rounding), nan=np.inf))


def _attempts(learn: Learner, assessment: Assessment, training: Training) -> Iterator[Learned]:
    """Ways to a model on all rows, the cheapest or most thorough first."""
    last = assessment.last
    ways = [learn, last.resume] if last and last.resume else [learn]
    for way in ways[::-1] if training.sample.count > RESUMED_ROWS else ways:
        found = way(training)
        yield (
            found.mix.with_shares(assessment.shares) if found.mix and assessment.shares is not None else found
        )


def _shares_of_error(final: Learned, assessment: Assessment) -> np.ndarray:
    """The final model's expected error over that of each fold that was fitted on the same scale."""
    function = final.predictor.transform.function
    return np.array(
        [final.expected_error / error for own, error in assessment.expected if own == function and error]
    )


def _with_unlikeness(assessment: Assessment, shares: np.ndarray) -> Assessment:
    """The reported error is that of the folds' models, so it is less sure the more they differ from the saved one."""
    scores = assessment.validation.scores
    unlikeness = scores.rmse * root_mean_square(np.minimum(shares, 2.0) - 1)
    scores = structs.replace(scores, rmse_stderr=float(np.hypot(scores.rmse_stderr, unlikeness)))
    return replace(assessment, validation=structs.replace(assessment.validation, scores=scores))


def final_model(
    learn: Learner, assessment: Assessment, training: Training, options: Options
) -> tuple[Learned, Assessment]:
    """If one way to it does worse than the folds did without the rows, the next is tried."""
    if options.time:  # A forecast follows its series' latest values more closely than it draws their past.
        return next(_attempts(learn, assessment, training)), assessment
    tried = []
    for attempt in _attempts(learn, assessment, training):
        tried.append((_excess(attempt, assessment, training, options), attempt))
        if tried[-1][0] <= 0:
            break
    excess, final = min(tried, key=lambda pair: pair[0])
    if training.sample.are_independent:
        shares = _shares_of_error(final, assessment)
        is_unlike = not len(shares) or shares.mean() < UNLIKE_SHARE
        if training.sample.count > IMPROVED_ROWS and len(shares):
            assessment.improvement = float(np.clip(shares.mean(), MOST_IMPROVEMENT, 1.0))
        elif training.count <= SHORT_ROWS and options.folds is None and is_unlike:
            closer = cross_validate(
                learn, training, replace(options, folds=min(CLOSER_FOLDS, training.count))
            )
            assessment = replace(closer, fits=assessment.fits + closer.fits)
        assessment = _with_unlikeness(assessment, _shares_of_error(final, assessment))
    if excess > 0:
        assessment.notes.append(notes.worse_than_validated())
    return final, assessment
