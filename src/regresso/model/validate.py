"""Honest error: every choice is made again without the rows that are scored."""

from dataclasses import dataclass

import numpy as np

from regresso.errors import RegressoError, counted
from regresso.model.intervals import HeldOut
from regresso.model.learned import Learned, Learner
from regresso.model.options import Options
from regresso.model.rows import Rows
from regresso.records import Record
from regresso.validation.scores import Scores, root_mean_square, score

# Folds are run until this many rows are scored, which puts the RMSE within about 2%.
ENOUGH_ROWS = 2500
MOST_SCORED_ROWS = 50_000
MOST_REFITS = 1000
# Above this, the final model starts from the last fold's choices instead of making them again.
RESUMED_ROWS = 2500


class Validation(Record, frozen=True):
    """`baseline_rmse` is the error, on the same rows, of predicting the training mean."""

    method: str
    scores: Scores
    baseline_rmse: float


@dataclass
class Validated:
    """`improvement` is the final model's expected error over that of the validated ones."""

    final: Learned
    validation: Validation | None = None
    held: HeldOut | None = None
    improvement: float = 1.0


def validate(learn: Learner, rows: Rows, options: Options, final: Learned | None = None) -> Validated:
    """Pass `final` if the model on all rows is at hand: one that made no choices needs no refits."""
    if rows.count < 3:
        return Validated(final or learn(rows))
    independent = rows.groups is None and rows.times is None
    if final and final.left_out and independent and options.folds in (None, "loo"):
        chosen = rows.positions(rows.count if options.folds else MOST_SCORED_ROWS)
        if (totals := final.left_out(chosen)) is not None:
            shares, nothing = rows.shares(), np.zeros(len(chosen))
            baseline = (rows.target[chosen] - shares @ rows.target) / (1 - shares[chosen])
            held = HeldOut(chosen, final.predictor.link.predict(totals), nothing, nothing)
            return Validated(
                final, _scored("exact leave-one-out", rows, chosen, held.predictions, baseline), held
            )
    return _by_folds(learn, rows, options, final)


def _by_folds(learn: Learner, rows: Rows, options: Options, final: Learned | None) -> Validated:
    default = (10 if rows.count < 10_000 else 4) if options.time else 5
    folds = rows.folds(rows.count if options.folds == "loo" else int(options.folds or default))
    if folds.count > MOST_REFITS:
        raise RegressoError(
            f"That would refit the model {folds.count:,} times, and the limit is {MOST_REFITS:,}. Ask for fewer folds."
        )
    parts, scored, baselines, expected = [], [], [], []
    for train, test in folds:
        known = rows.take(train)
        learned, ahead = learn(known), np.zeros(len(test))
        size = len(test)
        if rows.times is not None:  # Later rows too, to see how the error grows with the horizon.
            steps = folds.labels - folds.labels[test[0]]
            later = ((steps > 0) & (steps < 0.6 * folds.count)).nonzero()[0]
            test = np.append(test, later[:: len(later) // 5000 + 1])
            ahead = rows.times[test].astype(np.float64) - float(rows.times[train].max())
        inputs = {name: x[test] for name, x in rows.inputs.items()}
        predictor = learned.predictor
        parts.append(
            (test, predictor.predict(inputs, len(test)), predictor.extra_variance(inputs, len(test)), ahead)
        )
        scored.append(np.arange(len(test)) < size)
        baselines.append(rows.target[test[:size]] - known.shares() @ known.target)
        expected.append(learned.expected_error)
        groups_seen = (
            np.inf
            if rows.groups is None
            else len(np.unique(rows.groups[np.concatenate([p[0] for p in parts])]))
        )
        if (
            not (options.folds or folds.forward)
            and sum(map(len, baselines)) >= ENOUGH_ROWS
            and groups_seen >= 100
        ):
            break
    held, counts = HeldOut(*map(np.concatenate, zip(*parts))), np.concatenate(scored)
    resumed = final is None and learned.resume is not None and rows.count > RESUMED_ROWS
    final = final or (learned.resume(rows) if resumed and learned.resume else learn(rows))
    method = _method(options, folds.count - folds.forward, len(parts))
    validation = _scored(method, rows, held.rows[counts], held.predictions[counts], np.concatenate(baselines))
    comparable = (
        resumed
        and rows.groups is None
        and rows.times is None
        and final.predictor.link.transform == predictor.link.transform
    )
    improvement = (
        float(np.clip(final.expected_error / (expected[-1] or 1.0), 0.9, 1.0)) if comparable else 1.0
    )
    return Validated(final, validation, held, improvement)


def _method(options: Options, count: int, run: int) -> str:
    if options.time:
        return f"{counted(count, 'step')} forward in `{options.time}`"
    by = f", grouped by `{options.group}`" if options.group else ""
    if options.folds == "loo":
        return f"leave-one-out{by}"
    return f"{count}-fold cross-validation{by}" if run == count else f"a held-out {run / count:.0%}{by}"


def _scored(
    method: str, rows: Rows, chosen: np.ndarray, predictions: np.ndarray, baseline: np.ndarray
) -> Validation:
    truth, weights = rows.target[chosen], None if rows.weights is None else rows.weights[chosen]
    return Validation(method, score(truth, truth - predictions, weights), root_mean_square(baseline, weights))
