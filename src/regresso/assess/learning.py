"""Learning curves: error against the number of training rows, every choice being made anew at each size."""

from collections.abc import Sequence

import numpy as np

from regresso.data.folding import folds_of, restricted
from regresso.data.training import Training
from regresso.errors import RegressoError
from regresso.learners.learned import Learner
from regresso.objectives.objective import Objective
from regresso.validation.curves import Curve, CurveErrors, pooled

FOLDS = 5
# Unless folds are asked for, only as many are run as score this many rows.
ENOUGH_ROWS = 1500
# The smallest size is the largest over this, but not under so many rows.
SIZE_RATIO, FEWEST_ROWS = 32, 10
# A log model that extrapolates from a dozen rows can be wrong by more than a square can hold.
LARGEST_PREDICTION = 1e150


def _counts(sizes: int | Sequence[int], most: int) -> np.ndarray:
    least = max(min(FEWEST_ROWS, most), most / SIZE_RATIO)
    spread = np.geomspace(least, most, sizes) if isinstance(sizes, int) else np.array(sizes)
    counts = np.unique(np.rint(spread).astype(int))
    if not len(counts) or counts[0] < 1 or counts[-1] > most:
        raise RegressoError(
            f"The sizes of a learning curve must be from 1 to {most:,}, the rows in a training fold."
        )
    return counts


def learning(
    learn: Learner,
    objective: Objective,
    training: Training,
    sizes: int | Sequence[int] = 5,
    folds: int | None = None,
) -> Curve:
    """`sizes` is a list of row counts, or how many to spread out. Where rows have times, the latest are used.

    Of those that are spread out, any that is too small for the model in some fold is left out.
    """
    rows = training.sample
    splits = list(folds_of(rows, folds or FOLDS, training.seed))
    splits = splits if folds else splits[-max(1, ENOUGH_ROWS // len(splits[-1][1])) :]
    counts = _counts(sizes, min(len(train) for train, _ in splits))
    # Each is by training or test rows, by fold and by size.
    squares, losses, weights = np.zeros((3, 2, len(splits), len(counts)))
    is_fitted = np.ones(len(counts), dtype=bool)
    for fold, (train, test) in enumerate(splits):
        shuffled = np.random.default_rng(training.seed).permutation(train)
        order = shuffled if rows.times is None else train[np.argsort(-rows.times[train])]
        for at, count in enumerate(counts):
            known = restricted(training, np.sort(order[:count]))
            try:
                predictor = learn(known).predictor
            except RegressoError:
                if not isinstance(sizes, int):
                    raise
                is_fitted[at] = False
                continue
            for side, part in enumerate((known.sample, rows.take(test))):
                predictions = np.clip(
                    predictor.predict(part.inputs, part.count), -LARGEST_PREDICTION, LARGEST_PREDICTION
                )
                # A curve may be undefined at a row that it did not see. That row is then given the mean.
                predictions[np.isnan(predictions)] = known.sample.shares() @ known.sample.target
                errors = part.as_totals(part.target - predictions)
                squares[side, fold, at] = part.count * np.average(
                    np.square(errors), weights=part.weights_of_totals()
                )
                losses[side, fold, at] = objective.error(
                    objective.mean_loss(part.target, predictions, part.weights)
                )
                weights[side, fold, at] = part.count
    counts, squares, losses, weights = (own[..., is_fitted] for own in (counts, squares, losses, weights))
    trained = np.sqrt(squares[0].sum(axis=0) / weights[0].sum(axis=0))
    loss = None
    if not objective.is_quadratic:
        stderr = losses[1].std(axis=0) / max(len(splits) - 1, 1) ** 0.5
        loss = CurveErrors(objective.measure, losses[0].mean(axis=0), losses[1].mean(axis=0), stderr)
    return Curve(
        "rows",
        counts.astype(np.float64),
        trained,
        *pooled(squares[1], np.array([len(test) for _, test in splits])),
        loss=loss,
    )
