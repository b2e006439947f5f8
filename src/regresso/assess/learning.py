"""Learning curves: error against the number of training rows, every choice being made anew at each size."""

from collections.abc import Sequence

import numpy as np

from regresso.data.rows import Rows
from regresso.errors import RegressoError
from regresso.learners.learned import Learner
from regresso.validation.curves import Curve, pooled


def learning(
    learn: Learner, rows: Rows, sizes: int | Sequence[int] = 5, folds: int | str | None = None
) -> Curve:
    """`sizes` is a list of row counts, or how many to spread out. Where rows have times, the latest are used."""
    splits = list(rows.folds(folds if isinstance(folds, int) else 5))
    splits = splits if folds else splits[-max(1, 1500 // len(splits[-1][1])) :]
    most = min(len(train) for train, _ in splits)
    counts = (
        np.geomspace(max(min(10, most), most / 32), most, sizes)
        if isinstance(sizes, int)
        else np.array(sizes)
    )
    counts = np.unique(np.rint(counts).astype(int))
    if not len(counts) or counts[0] < 1 or counts[-1] > most:
        raise RegressoError(
            f"The sizes of a learning curve must be from 1 to {most:,}, the rows in a training fold."
        )
    squares, weights = np.zeros((2, 2, len(splits), len(counts)))
    for fold, (train, test) in enumerate(splits):
        order = np.random.default_rng(rows.seed).permutation(train)
        order = order if rows.times is None else train[np.argsort(-rows.times[train])]
        for at, count in enumerate(counts):
            known = rows.take(np.sort(order[:count]))
            predictor = learn(known).predictor
            for side, part in enumerate((known, rows.take(test))):
                # A log model extrapolating from a dozen rows can be wrong by more than a square can hold.
                errors = np.clip(part.target - predictor.predict(part.inputs, part.count), -1e150, 1e150)
                squares[side, fold, at], weights[side, fold, at] = (
                    part.count * part.shares() @ errors**2,
                    part.count,
                )
    trained = np.sqrt(squares[0].sum(axis=0) / weights[0].sum(axis=0))
    rmse, stderr = pooled(squares[1], weights[1, :, 0])
    return Curve("rows", counts.astype(np.float64), trained, rmse, stderr)
