"""The automatic model, from rows to a predictor."""

import dataclasses
from functools import partial
from typing import cast

import numpy as np
from msgspec.structs import replace

from regresso import notes
from regresso.data.designs import KEPT_ROWS
from regresso.data.limits import limits_of
from regresso.data.training import Training
from regresso.errors import DataError
from regresso.learners.auto.edges import OddRows
from regresso.learners.auto.family import family_for, overdispersed
from regresso.learners.auto.holes import holes_of
from regresso.learners.auto.plan import Group
from regresso.learners.auto.safeguards import (
    doubt_odd_rows,
    find_odd_rows,
    pair_rare_levels,
    replace_opposites,
)
from regresso.learners.auto.scale import (
    Scale,
    balanced,
    box_cox_criterion,
    corrected,
    is_noisier_when_small,
    log_loo_error,
    transforms_for,
)
from regresso.learners.auto.search import TermSearch
from regresso.learners.auto.variables import Variable, variables_of
from regresso.learners.constraints.projection import constrained
from regresso.learners.constraints.shapes import Shape
from regresso.learners.details import Details
from regresso.learners.learned import Learned
from regresso.learners.options import Options
from regresso.learners.task import Task
from regresso.learners.terms.describe import describe
from regresso.learners.terms.effects import effects_of
from regresso.learners.terms.model_term import ModelTerm
from regresso.learners.terms.smooth import MOST_LEVERAGE, SmoothFit
from regresso.linear.smoothing.reml import FEW_LINES
from regresso.objectives.family import Family
from regresso.objectives.residual import LeastSquares
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.transform import TargetTransform

# Every column is at least a line in one factorisation, whose time grows with the cube of their number.
MOST_VARIABLES = 5000
# The squares of a target beyond this size, or below its inverse, would leave too little range for their sums.
LARGEST_TARGET = 1e100
# Without interactions there is little to find, and fewer rows find it.
ADDITIVE_ROWS = 30_000
# A transform must lower the error by this share to be worth explaining.
TRANSFORM_COST = 0.002
# With a term for every other row, leaving one out flatters every scale, and undoing a log magnifies what it hides.
WIDE_LOG_COST = 0.05
# A family that suits the target is taken unless its error is greater by this share: its terms are plain factors, and
# a transform's correction is flattered by being fitted to the very rows that score it.
FAMILY_FAVOUR = 0.02
# Errors alone are a noisy judge of near ties, so Box and Cox's criterion may count for up to this share of them.
BOX_COX_WEIGHT = 0.02
# Undoing a log magnifies a stray input, so predictions stop this many ranges above the largest target. A law
# made of straight lines and levels has earned more trust.
CEILING_RANGES, STRAIGHT_CEILING_RANGES = 0.5, 10


def require_suitable(task: Task, training: Training) -> None:
    if len(task.schemas) > MOST_VARIABLES:
        raise DataError(
            f"The automatic model takes up to {MOST_VARIABLES:,} columns. Use the ridge or lasso model."
        )
    if not 1 / LARGEST_TARGET < (np.abs(training.target_range()).max() or 1.0) < LARGEST_TARGET:
        raise DataError(
            "The automatic model needs a target between 1e-100 and 1e100 in size. Change its units."
        )


def learn_auto(task: Task, training: Training, earlier: TermSearch | None = None) -> Learned:
    """Terms are chosen on a sample of many rows, or taken from an `earlier` search; all rows are then fitted."""
    options, ends = task.options, np.array(training.target_range())
    require_suitable(task, training)
    if earlier and _admits(earlier, ends):
        search = earlier
    else:
        search = _best_start(task, training, OddRows())
        if not options.keep_extremes and (odd := find_odd_rows(search)):
            search = _best_start(task, training, odd)  # They may have decided the scale.
            doubt_odd_rows(search)
        replace_opposites(
            search, [name for name, schema in task.schemas.items() if schema.type.kind == "date"]
        )
        search.explore()
    if search.training is not training:
        search = search.without_fit()
        search = search.moved_to(training, _variables(task, training))
        search.allow_for_weights()
        if not options.keep_extremes:
            doubt_odd_rows(search)
    pair_rare_levels(search)
    search.settle()
    fit = cast(SmoothFit, constrained(search.fit, shapes_of(search.fit)))
    transform = _final_transform(search, fit, options)
    if search.objective.predicts_mean and not _keeps_total(fit, transform):
        fit = balanced(fit, transform)
    effects = tuple(
        _with_doubt(effect, term, search.odd) for term, effect in zip(fit.problem.terms, effects_of(fit))
    )
    said = _notes(task, training, search)
    predictor = Additive(fit.intercept, effects, transform, holes_of(fit, search.variables))
    family = search.objective if isinstance(search.objective, Family) else None

    def details() -> Details:
        found, used = describe(fit, effects, task, "bayesian"), set(predictor.columns())
        found.notes[:0] = said
        if unused := [name for name in task.schemas if name not in used]:
            found.notes.append(notes.without_effect(unused))
        return found

    resume = partial(learn_auto, task, earlier=search.without_fit())
    return Learned(
        predictor,
        details,
        fit.expected_error(),
        resume,
        family=family,
        notes=said,
        weights_of=search.odd.weights,
    )


def _notes(task: Task, training: Training, search: TermSearch) -> list[notes.Note]:
    found, family = [], search.objective
    suited = family_for(training, task.unit_weight) if isinstance(family, Family) else None
    if isinstance(family, Family) and task.options.chooses_family and suited:
        reason = suited[1] + " and no other scale fits clearly better" * (not suited[2])
        found.append(notes.chosen_family(family.name.partition(":")[0], family.link_name, reason))
    found += [
        notes.difference(str(old.expression), str(new.expression)) for old, new in search.differences.items()
    ]
    if search.odd:
        found.append(
            notes.odd_rows(len(search.odd), (str(row.variable.expression) for row in search.odd.rows))
        )
    return found


def _with_doubt(effect: Effect, term: ModelTerm, odd: OddRows) -> Effect:
    variable, *others = cast(Group, term.identity)
    gaps = () if others or term.is_fine else odd.gaps(variable)
    return replace(effect, gaps=effect.gaps + gaps) if gaps else effect


def _variables(task: Task, training: Training) -> list[Variable]:
    return variables_of(task.schemas, training, None, task.options.group, task.options.directions)


def _admits(search: TermSearch, ends: np.ndarray) -> bool:
    is_outside = isinstance(search.objective, Family) and search.objective.outside(ends).any()
    return bool(search.scale.transform.admits(ends).all() and not is_outside)


def shapes_of(fit: SmoothFit) -> list[Shape]:
    axes: dict[Variable, dict[ModelTerm, int]] = {}
    for term in fit.problem.terms:
        for axis, variable in enumerate(cast(Group, term.identity)):
            if variable.direction:
                axes.setdefault(variable, {})[term] = axis
    return [Shape(own, variable.direction) for variable, own in axes.items()]


def _best_start(task: Task, training: Training, odd: OddRows) -> TermSearch:
    """The additive model on each candidate scale; the one that predicts the target's own values best goes on."""
    options, objective = task.options, task.options.objective
    if isinstance(objective, Family) and not np.ptp(training.target_range()):
        objective = LeastSquares()  # A link may have no value for the one target.
    most_pairs = None if options.interactions == "auto" else int(options.interactions)
    sample = training.weighted_subsample(ADDITIVE_ROWS if most_pairs == 0 else KEPT_ROWS)
    first = TermSearch(
        sample, _variables(task, sample), Scale(TargetTransform()), objective, most_pairs, odd=odd
    )
    suited = family_for(training, task.unit_weight) if options.chooses_family else None
    if suited and suited[2]:
        return _start_in(suited[0], first)
    first.start()
    transforms = transforms_for(training) if objective.is_unit_free else []
    searches = [first, *(dataclasses.replace(first, scale=Scale(own)).start(first) for own in transforms)]
    if not transforms:
        return first
    logged, criteria = searches[-1], [box_cox_criterion(search.fit, odd) for search in searches]
    if objective.predicts_mean and is_noisier_when_small(logged.fit):
        scale = Scale(logged.scale.transform, size_weighted=True)
        searches.append(
            dataclasses.replace(logged, scale=scale, earlier=logged.fit.sum_of_terms()).start(first)
        )
        criteria.append(criteria[-1])
    scores = np.array(
        [
            log_loo_error(search.fit, objective, odd) + TRANSFORM_COST * (search is not first)
            for search in searches
        ]
    )
    if 2 * len(first.terms) > sample.count > 2 * FEW_LINES:
        scores += [WIDE_LOG_COST * (search.scale.transform.function == "log") for search in searches]
    if training.target_range()[0] > 0:  # A pile of zeros would fool the criterion.
        scores += BOX_COX_WEIGHT * np.clip(np.array(criteria) - criteria[0], -1, 1)
    best = searches[int(scores.argmin())]
    if not suited:
        return best
    other = _start_in(suited[0], first, like=first)
    loss = log_loo_error(other.fit, other.objective, odd) - log_loo_error(best.fit, other.objective, odd)
    return other if loss < FAMILY_FAVOUR else best


def _start_in(family: Family, blank: TermSearch, like: TermSearch | None = None) -> TermSearch:
    search = dataclasses.replace(blank, objective=family).start(like)
    if wider := overdispersed(search.fit):
        return dataclasses.replace(blank, objective=wider).start(search)
    return search


def _keeps_total(fit: SmoothFit, transform: TargetTransform) -> bool:
    """Plain least squares does, unless a limit cuts its predictions off."""
    is_plain = (
        fit.objective.is_quadratic and transform.function == "identity" and transform.correction is None
    )
    if not is_plain or (transform.lowest, transform.highest) == (None, None):
        return is_plain
    total = fit.sum_of_terms()(fit.problem.training.rows(ADDITIVE_ROWS))
    return np.array_equal(transform.limited(total), total)


def _final_transform(search: TermSearch, fit: SmoothFit, options: Options) -> TargetTransform:
    training, transform = search.training, search.scale.transform
    if isinstance(search.objective, Family):
        transform = TargetTransform.of_link(search.objective)
    elif search.objective.predicts_mean:
        sample = training.rows(ADDITIVE_ROWS)
        total = fit.sum_of_terms()(sample)
        # Leaving a row out would move its total away from its target by about this much.
        leverage = min(fit.freedom / training.count, MOST_LEVERAGE)
        total -= (transform.forward(sample.target) - total) * leverage / (1 - leverage)
        # A bend could turn a direction round.
        may_bend = not options.directions
        transform = corrected(transform, sample, total, curved=may_bend, odd=search.odd)
    # An exact law shows no sign of a limit, however few values the target has.
    transform = transform.within(limits_of(training, piles=search.has_noise() or transform.is_link))
    if transform.function in ("identity", "logit"):
        return transform
    is_straight = not any(choice.can_bend(training) for choice in search.choices.values())
    low, high = training.target_range()
    return replace(
        transform, ceiling=high + (high - low) * (STRAIGHT_CEILING_RANGES if is_straight else CEILING_RANGES)
    )
