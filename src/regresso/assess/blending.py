"""Choosing a blend's shares from its members' held-out predictions, and scoring that choice honestly."""

import numpy as np

from regresso.data.folding import can_fold, folds_of
from regresso.data.limits import limits_of
from regresso.data.training import Training
from regresso.predictors.transform import KEPT_SHARE, TargetTransform

FOLDS = 5
# Averaging over so many resamples, of at most so many rows, keeps a few rows from handing all to one member.
RESAMPLES, RESAMPLED_ROWS = 8, 20_000


def blended(candidates: np.ndarray, training: Training, tested: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each tested row's mix under shares that were chosen without it, and the average of those shares."""
    from regresso.linear.blending import blend_weights

    held, members = training.sample.take(tested), candidates.shape[1]
    labels = (
        folds_of(held, FOLDS, training.seed).labels if can_fold(held) else np.zeros(held.count, dtype=int)
    )
    predictions, found = np.empty(held.count), []
    rng = np.random.default_rng(training.seed)
    for label in np.unique(labels):
        others = (labels != label).nonzero()[0]
        draws = [
            rng.choice(others, min(len(others), RESAMPLED_ROWS))
            for _ in range(RESAMPLES if len(others) else 0)
        ]
        shares = [blend_weights(candidates[at], held.target[at], held.shares()[at]) for at in draws]
        found.append(np.mean(shares, axis=0) if shares else np.full(members, 1 / members))
        predictions[labels == label] = candidates[labels == label] @ found[-1]
    if training.target_range()[0] >= 0:
        predictions = np.maximum(predictions, KEPT_SHARE * candidates[:, 0])
    return TargetTransform().within(limits_of(training)).limited(predictions), np.mean(found, axis=0)
