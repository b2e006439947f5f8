"""Honest error: every choice is made again without the rows that are scored."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from msgspec.structs import replace

from regresso.assess.intervals import HeldOut
from regresso.data.rows import Rows
from regresso.errors import RegressoError, counted
from regresso.learners.learned import Learned, Learner
from regresso.learners.options import Options
from regresso.learners.terms.residuals import ResidualSums
from regresso.modelfile.results import Validation
from regresso.predictors.ensemble import Predictor
from regresso.validation.scores import Spread, Tally, r_squared, rmse_pulls, root_mean_square

# Folds are run until this many rows are scored, which puts the RMSE within about 2%.
ENOUGH_ROWS = 2500
MOST_SCORED_ROWS = 50_000
MOST_REFITS = 1000
# Above this, the final model starts from the last fold's choices instead of making them again.
RESUMED_ROWS = 2500


@dataclass
class Validated:
    """`improvement` is the final model's expected error over that of the validated ones."""

    final: Learned
    validation: Validation | None = None
    held: HeldOut | None = None
    improvement: float = 1.0


@dataclass
class Trial:
    """The outcome of `fits` folds. `scored` marks the held-out rows that count in the error.

    `last` is the last fold's model without its details, and `shares` the best mix for a blend.
    """

    validation: Validation
    held: HeldOut
    scored: np.ndarray
    fits: int
    last: Learned
    shares: np.ndarray | None


def validate(learn: Learner, rows: Rows, options: Options, final: Learned | None = None) -> Validated:
    """Pass `final` if the model on all rows is at hand: one that made no choices needs no refits."""
    if rows.count < 3:
        return Validated(final or learn(rows))
    independent = rows.groups is None and rows.times is None
    if final and final.left_out and independent and options.folds in (None, "loo"):
        chosen = rows.positions(rows.count if options.folds else MOST_SCORED_ROWS)
        if (predictions := final.left_out(chosen)) is not None:
            shares, nothing = rows.shares(), np.zeros(len(chosen))
            baseline = (rows.target[chosen] - shares @ rows.target) / (
                1 - shares[chosen] * rows.count / rows.whole_count
            )
            validation = _scored("exact leave-one-out", rows, chosen, predictions, baseline)
            if len(chosen) < rows.whole_count and final.unscored:
                validation = _with_unscored(validation, *final.unscored(chosen))
            return Validated(final, validation, HeldOut(chosen, predictions, nothing, nothing))
    trial, improvement = hold_out(learn, rows, options), 1.0
    if final is None and trial.last.resume and rows.count > RESUMED_ROWS:
        final = trial.last.resume(rows)
        if independent and final.predictor.transform.function == trial.last.predictor.transform.function:
            improvement = float(np.clip(final.expected_error / (trial.last.expected_error or 1.0), 0.9, 1.0))
    final = final or learn(rows)
    if final.reweighted and trial.shares is not None:
        final = final.reweighted(trial.shares)
    return Validated(final, trial.validation, trial.held, improvement)


def _with_unscored(validation: Validation, scored: float, whole: ResidualSums) -> Validation:
    """Leaving out adds about as much to all rows' squared residuals as to those `scored`, which may miss wild ones."""
    added = (validation.scores.rmse / scored) ** 2 - 1 if scored else 0.0
    rmse = float(np.hypot(whole.residuals.size, scored * max(added, 0.0) ** 0.5))
    scores = replace(validation.scores, rmse=rmse, r2=r_squared(rmse, whole.target.deviation))
    return replace(validation, method="leave-one-out", scores=scores, baseline_rmse=whole.target.deviation)


def _tally(
    predictor: Predictor, mean: float, is_tested: Callable[[Rows], np.ndarray], part: Rows
) -> np.ndarray | None:
    """Of a part's held-out rows: a `Tally` of the model's errors, and a `Spread` of the baseline's."""
    rows = part.picked(is_tested(part))
    if not rows.count:
        return None
    errors = rows.target - predictor.predict(rows.inputs, rows.count)
    found = (
        Tally.of(rows.target, errors, errors <= 0, rows.weights),
        Spread.of(rows.target - mean, rows.weights),
    )
    return np.array(found, dtype=object)


def _on_all_rows(validation: Validation, tally: Tally, baseline: Spread) -> Validation:
    """The standard error stays that of the sample, in proportion."""
    sampled = validation.scores
    scores = tally.scores(sampled.rmse_stderr * tally.errors.size / (sampled.rmse or 1.0))
    return Validation(validation.method, scores, baseline.size, tally.hits.mean)


def hold_out(learn: Learner, rows: Rows, options: Options) -> Trial:
    default = (10 if rows.count < 10_000 else 4) if options.time else 5
    folds = rows.folds(rows.count if options.folds == "loo" else int(options.folds or default))
    if folds.count > MOST_REFITS:
        raise RegressoError(
            f"That would take {folds.count:,} fits, and the limit is {MOST_REFITS:,}. Ask for fewer folds."
        )
    parts, baselines, tallies = [], [], []
    for train, test in folds:
        known = rows.training(train)
        learned, ahead, size = learn(known).without_details(), np.zeros(len(test)), len(test)
        baselines.append(rows.target[test] - (mean := float(known.shares() @ known.target)))
        if rows.whole:
            is_tested = rows.extended(folds.labels == folds.labels[test[0]])
            tallies.append(rows.reduce(partial(_tally, learned.predictor, mean, is_tested)))
        if rows.times is not None:  # Later rows too, to see how the error grows with the horizon.
            steps = folds.labels - folds.labels[test[0]]
            later = ((steps > 0) & (steps < 0.6 * folds.count)).nonzero()[0]
            test = np.append(test, later[:: len(later) // 5000 + 1])
            ahead = rows.times[test].astype(np.float64) - known.time_range()[1]
        inputs = {name: x[test] for name, x in rows.inputs.items()}
        extra = learned.predictor.extra_variance(inputs, len(test))
        parts.append((test, learned.candidates(inputs, len(test)), extra, ahead, np.arange(len(test)) < size))
        if not (options.folds or folds.forward) and _is_enough(
            rows, np.concatenate([part[0] for part in parts])
        ):
            break
    tested, candidates, extra, ahead, scored = map(np.concatenate, zip(*parts))
    predictions, shares = (
        (candidates[:, 0], None) if candidates.shape[1] == 1 else blended(candidates, rows, tested)
    )
    method = _method(options, folds.count - folds.forward, len(parts))
    validation = _scored(method, rows, tested[scored], predictions[scored], np.concatenate(baselines))
    if tallies:
        validation = _on_all_rows(validation, *reduce(operator.add, tallies))
    return Trial(validation, HeldOut(tested, predictions, extra, ahead), scored, len(parts), learned, shares)


def _is_enough(rows: Rows, tested: np.ndarray) -> bool:
    return len(tested) >= ENOUGH_ROWS and (rows.groups is None or len(np.unique(rows.groups[tested])) >= 100)


def blended(candidates: np.ndarray, rows: Rows, tested: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's mix under shares that were chosen without it, and the average of those shares."""
    from regresso.linear.blending import blend_weights

    held = rows.take(tested)
    labels = held.folds(5).labels if held.can_fold() else np.zeros(held.count, dtype=int)
    predictions, found, rng = np.empty(held.count), [], np.random.default_rng(rows.seed)
    for label in np.unique(labels):
        others = (labels != label).nonzero()[0]
        # Averaging over resamples keeps a few rows from handing everything to one member.
        draws = [rng.choice(others, min(len(others), 20_000)) for _ in range(8 if len(others) else 0)]
        shares = [blend_weights(candidates[at], held.target[at], held.shares()[at]) for at in draws]
        found.append(
            np.mean(shares, axis=0) if shares else np.full(candidates.shape[1], 1 / candidates.shape[1])
        )
        predictions[labels == label] = candidates[labels == label] @ found[-1]
    return np.maximum(
        predictions, 0.01 * candidates[:, 0]
    ) if rows.target.min() >= 0 else predictions, np.mean(found, axis=0)


def _method(options: Options, count: int, run: int) -> str:
    if options.time:
        return f"{counted(count, 'step')} forward in `{options.time}`"
    by = f", grouped by `{options.group}`" if options.group else ""
    if options.folds == "loo":
        return f"leave-one-out{by}"
    return (
        f"{count}-fold cross-validation{by}"
        if run == count
        else f"a held-out {1 / count:.0%}{by}"
        if run == 1
        else f"{run} of {count} folds{by}"
    )


def _scored(
    method: str, rows: Rows, chosen: np.ndarray, predictions: np.ndarray, baseline: np.ndarray
) -> Validation:
    truth, weights = rows.target[chosen], None if rows.weights is None else rows.weights[chosen]
    errors = truth - predictions
    tally = Tally.of(truth, errors, errors <= 0, weights)
    scores = tally.scores(rows.stderr_of_sum(rmse_pulls(errors, weights), chosen))
    return Validation(method, scores, root_mean_square(baseline, weights), tally.hits.mean)
