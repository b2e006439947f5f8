"""What should make a user doubt the reported error: a leak, or a few wild rows."""

from collections.abc import Collection

import numpy as np

from regresso import notes
from regresso.assess.scores import HeldOut
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.modelfile.results import TermSummary, Validation
from regresso.notes import Note
from regresso.validation.scores import r_squared

# Leaks are looked for on up to so many rows, given at least the second figure and a validated R² this high.
LEAK_ROWS, LEAST_LEAK_ROWS, LEAK_R2 = 3000, 20, 0.8
# One column gives the target away above this squared rank correlation, and several above this R².
ALONE, TOGETHER = 0.99, 0.9999
# Those named together have at least this share of the greatest importance.
NAMED_SHARE = 0.02
# A level needs this many rows on average, or its mean would agree with them by itself.
ROWS_PER_LEVEL = 3
# Among at least so many rows, up to so many are wild if each has this share of the squared error and all the last.
LEAST_ROWS, MOST_WILD, OWN_SHARE, JOINT_SHARE = 50, 3, 0.1, 0.6
# Errors under this share of the target's range are rounding.
ROUNDING = 1e-6


def _ranks(values: np.ndarray) -> np.ndarray:
    _, members, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[members]
    return (ranks - ranks.mean()) / (ranks.std() or 1.0)


def _agreement(x: np.ndarray, y: np.ndarray, is_text: bool) -> float:
    """The share of the variance of the target's ranks `y` that one column explains."""
    if not is_text:
        return float(np.mean(_ranks(x) * y) ** 2)
    _, members, counts = np.unique(x, return_inverse=True, return_counts=True)
    if ROWS_PER_LEVEL * len(counts) >= len(y):
        return 0.0
    means = (np.bincount(members, y) / counts)[members]
    return float(1 - np.sum((y - means) ** 2) / (len(y) - len(counts)))


def leak_notes(
    training: Training,
    kinds: dict[str, str],
    terms: list[TermSummary],
    validation: Validation,
    suspects: Collection[str],
) -> list[Note]:
    """Only the `suspects` can give the target away. With a single predictor, a near-perfect fit is a calibration."""
    r2 = validation.scores.r2 or 0
    if validation.forecast:  # The series' own past explains much of its variance, and is no leak.
        r2 = r_squared(validation.scores.rmse, validation.baseline_rmse) or 0
    if len(kinds) < 2 or not suspects or training.count < LEAST_LEAK_ROWS or r2 < LEAK_R2:
        return []
    sample, found = training.rows(LEAK_ROWS), []
    ranks = _ranks(sample.target)
    for name, kind in kinds.items():
        present = ~np.isnan(sample.inputs[name])
        if name not in suspects or kind == "date" or present.sum() < max(LEAST_LEAK_ROWS, sample.count / 2):
            continue
        own = ranks if present.all() else _ranks(sample.target[present])
        if _agreement(sample.inputs[name][present], own, kind == "text") > ALONE:
            found.append(notes.leaks_alone(name))
    if not found and r2 > TOGETHER:
        found.append(
            notes.leak_together(t.name for t in terms if t.importance > NAMED_SHARE * terms[0].importance)
        )
    return found


def wild_row_notes(rows: Rows, held: HeldOut) -> list[Note]:
    """A note if a few rows of many make up most of the validated error."""
    if len(held.rows) < LEAST_ROWS or rows.times is not None:
        return []
    errors = np.abs(rows.target[held.rows] - held.predictions)
    if errors.max() <= ROUNDING * np.ptp(rows.target) or not errors.max():
        return []
    shares = np.square(errors / errors.max()) * rows.shares()[held.rows]
    shares /= shares.sum()
    worst = np.argsort(-shares)[:MOST_WILD]
    worst = worst[shares[worst] > OWN_SHARE]
    if shares[worst].sum() < JOINT_SHARE:
        return []
    target = rows.as_totals(rows.target)
    return [notes.wild_rows(shares[worst].sum(), len(worst), target[held.rows[worst[0]]], target.min() >= 0)]
