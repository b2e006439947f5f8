"""Honest error: every choice is made again without the rows that are scored."""

import dataclasses
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np
from msgspec.structs import replace

from regresso.assess.blending import blended
from regresso.assess.forecasts import first_origin, with_forecast_scores
from regresso.assess.scores import Baseline, HeldOut, PartScores, loss_scores, score_part, validation_of
from regresso.bases import Levels
from regresso.data.folding import extended, folds_of, restricted
from regresso.data.rows import Rows, stratified
from regresso.data.training import Training
from regresso.errors import RegressoError, counted
from regresso.learners.forecast.panel import Panel
from regresso.learners.learned import Learned, Learner, LeftOut
from regresso.learners.options import Options
from regresso.modelfile.results import LossScores, Validation
from regresso.notes import Note
from regresso.objectives.objective import Objective
from regresso.predictors.additive import Additive
from regresso.validation.folds import Folds
from regresso.validation.scores import r_squared

# Fewer rows leave nothing to learn from once one is held out.
LEAST_ROWS = 3
FOLDS = 5
# A series takes this many steps forward. From so many rows on, each fit is slow and fewer steps score enough.
STEPS, LONG_SERIES, LONG_STEPS = 10, 10_000, 4
# Folds are run until this many rows are scored, which puts the RMSE within about 2%, and this many groups.
ENOUGH_ROWS, ENOUGH_GROUPS = 2500, 100
# Exact leave-one-out is worked out for up to this many rows.
MOST_SCORED_ROWS = 50_000
MOST_REFITS = 1000
# To see how the error grows, each step also forecasts up to so many later rows, this share of the steps ahead.
LATER_ROWS, LATER_SHARE = 5000, 0.6


@dataclass
class Assessment:
    """The held-out error of a learner, from so many `fits`. `scored` marks the held-out rows that count in it.

    `last` is the last fold's model without its details, and `shares` the best mix for a blend.
    `improvement` is the final model's expected error over that of the folds' models, which had fewer rows.
    `expected` has each fold's transform of the target, and its own guess at its error on that scale. `means` has
    the training mean for each scored row.
    """

    validation: Validation
    held: HeldOut
    scored: np.ndarray
    fits: int
    last: Learned | None = None
    shares: np.ndarray | None = None
    improvement: float = 1.0
    expected: list[tuple[str, float]] = field(default_factory=list)
    means: np.ndarray | None = None
    notes: list[Note] = field(default_factory=list)


def with_deviance(assessment: Assessment, family: Objective, rows: Rows) -> Assessment:
    """Scored in the final model's own family, which the folds may not have chosen or estimated alike."""
    held, scored, measure = assessment.held, assessment.scored, family.as_measure(np.asarray)
    assert assessment.means is not None
    loss = loss_scores(measure, rows, held.rows[scored], held.predictions[scored], assessment.means)
    if rows.exposures is not None:  # A row's deviance is that of its whole exposure.
        exposure = np.average(
            rows.exposures[held.rows[scored]], weights=rows.weights_of_totals(held.rows[scored])
        )
        loss = LossScores(*(float(figure * exposure) for figure in (loss.mean, loss.stderr, loss.baseline)))
    return dataclasses.replace(assessment, validation=replace(assessment.validation, loss=loss))


def without_refits(fitted: Learned, training: Training, options: Options) -> Assessment | None:
    """If the model on all rows chose no more than a penalty, the rows are independent and the options allow."""
    rows, left_out = training.sample, None
    if not (rows.are_independent and options.folds in (None, "loo")):
        return None
    if fitted.crossed:
        method, (chosen, predictions) = "the folds that chose the penalty", fitted.crossed()
        few = stratified(len(chosen), MOST_SCORED_ROWS, training.seed)
        chosen, predictions = chosen[few], predictions[few]
    else:
        chosen = training.positions(rows.count if options.folds else MOST_SCORED_ROWS)
        if not (left_out := fitted.left_out and fitted.left_out(chosen)):
            return None
        method, predictions = "exact leave-one-out", left_out.predictions
    shares, y = rows.shares(), rows.target[chosen]
    mean_errors = (y - shares @ rows.target) / (1 - shares[chosen] * rows.count / training.count)
    baseline = np.repeat((y - mean_errors)[:, None], 2, axis=1)
    validation = validation_of(method, options.objective, rows, chosen, predictions, baseline)
    if left_out and len(chosen) < training.count and rows.exposures is None:
        validation = _with_other_rows(validation, left_out)
    doubt = nothing = np.zeros(len(chosen))
    if fitted.crossed and (additive := fitted.predictor.additive):
        doubt = np.sqrt(_unseen_variance(additive, rows, chosen)) * additive.transform.slope_at(predictions)
    held = HeldOut(chosen, predictions, doubt, nothing)
    return Assessment(validation, held, np.ones(len(chosen), dtype=bool), 1)


def _unseen_variance(additive: Additive, rows: Rows, chosen: np.ndarray) -> np.ndarray:
    """For the `chosen` rows, were each left out. One that is alone in its level would then have an unseen level."""
    variance = np.zeros(len(chosen))
    for effect in additive.effects:
        is_alone = np.zeros(len(chosen), dtype=bool)
        for factor in effect.term.factors:
            if isinstance(factor.basis, Levels):
                places = factor.basis.positions(factor.inputs(rows.inputs)[0]) + 1
                is_alone |= np.bincount(places)[places[chosen]] == 1
        variance += effect.unseen_variance * is_alone
    return variance


def _with_other_rows(validation: Validation, left_out: LeftOut) -> Validation:
    """Leaving out adds about as much to all rows' squared residuals as to the scored, which may miss wild ones."""
    if left_out.spreads is None:
        return validation
    (target, residuals), scored = left_out.spreads, left_out.residual
    added = (validation.scores.rmse / scored) ** 2 - 1 if scored else 0.0
    rmse = float(np.hypot(residuals.size, scored * max(added, 0.0) ** 0.5))
    scores = replace(validation.scores, rmse=rmse, r2=r_squared(rmse, target.deviation))
    return replace(validation, method="leave-one-out", scores=scores, baseline_rmse=target.deviation)


@dataclass(frozen=True)
class _Fold:
    """What one fold's model says of the `rows` that it did not see. `is_scored` marks those that count in the error."""

    rows: np.ndarray
    candidates: np.ndarray
    doubt: np.ndarray
    ahead: np.ndarray
    is_scored: np.ndarray
    baseline: np.ndarray


def _folds(training: Training, options: Options, panel: Panel | None) -> Folds:
    count = training.sample.count
    default = (STEPS if count < LONG_SERIES else LONG_STEPS) if options.time else FOLDS
    wanted = count if options.folds == "loo" else int(options.folds or default)
    folds = folds_of(training.sample, wanted, training.seed, first_origin(panel) if panel else -np.inf)
    if folds.count > MOST_REFITS:
        raise RegressoError(
            f"That would take {folds.count:,} fits, and the limit is {MOST_REFITS:,}. Ask for fewer folds."
        )
    return folds


def _predict_fold(
    learned: Learned, known: Training, baseline: Baseline, rows: Rows, folds: Folds, test: np.ndarray
) -> _Fold:
    size, ahead = len(test), np.zeros(len(test))
    if rows.times is not None:
        steps = folds.labels - folds.labels[test[0]]
        later = ((steps > 0) & (steps < LATER_SHARE * folds.count)).nonzero()[0]
        test = np.append(test, later[:: len(later) // LATER_ROWS + 1])
        ahead = rows.times[test].astype(np.float64) - known.last_time()
    inputs, count = {name: x[test] for name, x in rows.inputs.items()}, len(test)
    candidates = learned.candidates(inputs, count)
    # A curve may be undefined at a row that it did not see. That row is then given the mean.
    candidates = np.where(np.isnan(candidates), baseline[0], candidates)
    doubt = learned.predictor.doubt(inputs, candidates[:, 0])
    constants = np.tile(baseline, (size, 1))
    return _Fold(test, candidates, doubt, ahead, np.arange(count) < size, constants)


def _held_out_part(
    is_tested: Callable[[Rows], np.ndarray], work: Callable[[Rows], PartScores], part: Rows
) -> PartScores | None:
    rows = part.take(is_tested(part))
    return work(rows) if rows.count else None


def cross_validate(
    learn: Learner, training: Training, options: Options, panel: Panel | None = None
) -> Assessment:
    """Going forward in time, the rows' `panel` gives the first origin and the naive forecasts."""
    rows, objective, folds = training.sample, options.objective, _folds(training, options, panel)
    found: list[_Fold] = []
    of_all_rows: list[PartScores] = []
    expected: list[tuple[str, float]] = []
    for train, test in folds:
        known = restricted(training, train)
        learned, baseline = learn(known).without_details(), Baseline.of(known.sample, objective)
        found.append(fold := _predict_fold(learned, known, baseline, rows, folds, test))
        expected.append((learned.predictor.transform.function, learned.expected_error))
        if training.is_streamed and not panel:
            errors = rows.target[test] - fold.candidates[: len(test), 0]
            scaled = objective.scaled_to(errors, None if rows.weights is None else rows.weights[test])
            is_tested = extended(rows, folds.labels == folds.labels[test[0]])
            work = partial(score_part, learned.predictor, scaled, baseline)
            of_all_rows.append(training.reduce(partial(_held_out_part, is_tested, work)))
        if not (options.folds or folds.forward) and _is_enough(
            rows, np.concatenate([own.rows for own in found])
        ):
            break
    held = _Fold(*(np.concatenate(arrays) for arrays in zip(*(vars(own).values() for own in found))))
    predictions, shares = held.candidates[:, 0], None
    if held.candidates.shape[1] > 1:
        predictions, shares = blended(held.candidates, training, held.rows)
    method, scored = _method(options, folds.count - folds.forward, len(found)), held.is_scored
    validation = validation_of(method, objective, rows, held.rows[scored], predictions[scored], held.baseline)
    if of_all_rows:
        validation = reduce(operator.add, of_all_rows).replacing(validation)
    held_out = HeldOut(held.rows, predictions, held.doubt, held.ahead)
    if panel:
        validation = with_forecast_scores(validation, panel, rows, held_out, scored)
    return Assessment(
        validation,
        held_out,
        scored,
        len(found),
        learned,
        shares,
        expected=expected,
        means=held.baseline[:, 0],
    )


def _is_enough(rows: Rows, tested: np.ndarray) -> bool:
    has_groups = rows.groups is None or len(np.unique(rows.groups[tested])) >= ENOUGH_GROUPS
    return len(tested) >= ENOUGH_ROWS and has_groups


def _method(options: Options, count: int, run: int) -> str:
    """In words, for `run` folds of `count`."""
    if options.time:
        return f"{counted(count, 'step')} forward in `{options.time}`"
    by = f", grouped by `{options.group}`" if options.group else ""
    if options.folds == "loo":
        return f"leave-one-out{by}"
    if run == count:
        return f"{count}-fold cross-validation{by}"
    return f"a held-out {1 / count:.0%}{by}" if run == 1 else f"{run} of {count} folds{by}"
