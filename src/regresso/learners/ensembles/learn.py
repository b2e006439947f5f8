"""Learning a tree, forest, neighbour, local or mixture model from a table, or the blend of several."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace as changed
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from regresso import notes
from regresso.data.folding import can_fold, folds_of
from regresso.data.limits import limits_of
from regresso.data.schema import ColumnSchema
from regresso.data.training import Training
from regresso.errors import DataError
from regresso.inference.coefficients import Coefficients
from regresso.learners.auto.learn import learn_auto
from regresso.learners.auto.variables import Variable, variables_of
from regresso.learners.automatic import learn_automatic
from regresso.learners.details import Details
from regresso.learners.ensembles.encoding import for_distances, for_trees
from regresso.learners.learned import Learned, Mix
from regresso.learners.task import Task
from regresso.linear.solution import Evidence
from regresso.local.mixture_fitting import fit_mixture
from regresso.local.neighbours import fit_neighbours
from regresso.local.smoother import fit_smoother
from regresso.predictors.ensemble import Engine, Ensemble, Member, matrix_of
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import CENTRE, column
from regresso.trees.boosting import Boosted, fit_boosting
from regresso.trees.forest import Forest, fit_forest
from regresso.trees.tree import fit_tree

# Distances lose their meaning in many dimensions. So each method that uses them has, after its fitting function,
# the most variables that it is given, and the most levels of one variable that become indicators.
DISTANCE_METHODS: dict[str, tuple[Callable[..., Engine], int, int]] = {
    "knn": (fit_neighbours, 12, 6),
    "local": (fit_smoother, 6, 6),
    "gaussian": (fit_mixture, 12, 2),
}
TREE_METHODS: dict[str, Callable[..., Engine]] = {"tree": fit_tree, "forest": fit_forest}
# A member with a smaller share than this is not worth its place in the file.
LEAST_SHARE = 0.04
# Boosting finds its number of rounds on the last of this many folds.
STOPPING_FOLDS = 5
# It is then refitted on all rows with this many times the rounds, as more rows bear more rounds.
REFIT_ROUNDS = 1.15
# With fewer rows than this no method can tune itself on held-out rows, so the model is the mean.
LEAST_ROWS = 3


def _variables(task: Task, training: Training) -> list[Variable]:
    """All but the held-out group, whose label would only let a tree memorise the groups that it has seen."""
    schemas = {name: schema for name, schema in task.schemas.items() if name != task.options.held_out_group}
    # Trees take levels by their positions, which a column of numbers does not hold.
    return variables_of(schemas, training, None, None, task.options.directions, codes=False)


def _member(
    name: str, variables: list[Variable], training: Training, relevant_to: Training | None = None
) -> Member:
    """Residuals are too noisy to say which variables make rows near, so `relevant_to` may name another target."""
    if name in DISTANCE_METHODS:
        method, *limits = DISTANCE_METHODS[name]
        features = for_distances(variables, relevant_to or training, *limits) or for_trees(variables)[0]
    else:
        features, codes = for_trees(variables)
        signs = np.array([variable.direction for variable in variables])
        grow = TREE_METHODS.get(name) or partial(_boosted, training)
        method = partial(grow, categorical=codes, monotonic_cst=signs if signs.any() else None)
    rows = training.sample
    X = matrix_of(features, rows.inputs, slice(None))
    return Member(name, features, method(X, rows.target, rows.weights, training.seed))


def _boosted(training: Training, *data: Any, **options: Any) -> Boosted:
    """Stopped early on rows held out as validation holds them out, then grown again on all."""
    boost = partial(fit_boosting, *data, **options)
    if not can_fold(training.sample):
        return boost()
    folds = folds_of(training.sample, STOPPING_FOLDS, training.seed)
    return boost(rounds=round(REFIT_ROUNDS * boost(validation=folds.labels == folds.count - 1).rounds))


def _learned(
    predictor: Ensemble, schemas: Mapping[str, ColumnSchema], said: Sequence[notes.Note] = ()
) -> Learned:
    def details() -> Details:
        members, used, found = predictor.members, set(predictor.columns()), list(said)
        if predictor.readable:
            shares = [("the readable model", predictor.readable_share), *((m.name, m.share) for m in members)]
            found.append(notes.blend_shares(shares))
        if unused := [name for name in schemas if name not in used]:
            found.append(notes.left_out(unused, "of too little use to this model"))
        if any(member.holds_rows for member in members):
            found.append(notes.holds_rows())
        elif any(isinstance(member.engine, Forest) and member.engine.min_leaf < 2 for member in members):
            found.append(notes.holds_targets())
        evidence = Evidence(
            ", ".join(member.name for member in members), "each tuned itself on held-out rows"
        )
        return Details(Coefficients((), (), (), 0.0, None, False), None, evidence, notes=found)

    return Learned(predictor, details)


def learn_single_member(task: Task, training: Training) -> Learned:
    """The tree, forest, neighbour, local or mixture model that `options.model` names."""
    schemas, options = task.schemas, task.options
    if not schemas:
        raise DataError(f"The {options.model} model needs a predictor that varies, and there is none.")
    # A small training fold may find every column constant; the model is then the mean.
    variables = _variables(task, training)
    if not variables or training.count < LEAST_ROWS:
        return changed(learn_auto(changed(task, schemas={}), training), resume=None)
    transform = TargetTransform().within(limits_of(training))
    return _learned(Ensemble((_member(options.model, variables, training),), transform), schemas)


def learn_blend(task: Task, training: Training, readable: Learned | None = None) -> Learned:
    """The readable model, two models of its residuals and two of the target, in equal shares until reweighted."""
    readable = readable or learn_automatic(task, training)
    variables = _variables(task, training)
    additive, rows, said = readable.predictor.additive, training.sample, readable.notes
    # A tree would give an odd row a leaf of its own, whatever its weight.
    if (trust := readable.weights_of(rows, None)) is not None:
        rows = rows.take(trust == 1)
    resume_readable = readable.resume
    expected_error, family = readable.expected_error, readable.family
    assert additive
    predicted = additive.predict(rows.inputs, rows.count)
    rows = changed(rows, inputs={**rows.inputs, CENTRE: predicted})
    original = Training(rows, training.seed)
    residuals = Training(changed(rows, target=rows.target - predicted), training.seed)
    # With no variable of its own a member still predicts a constant, so that every fold has the same members.
    variables = variables or [Variable(column(CENTRE), "curve")]
    corrections = {}
    if not task.options.directions:  # A model of the residuals could undo a direction.
        corrections = {
            "boosted trees on its residuals": _member(
                "boosted", [*variables, Variable(column(CENTRE), "curve")], residuals
            ),
            "neighbours on its residuals": _member("knn", variables, residuals, relevant_to=original),
        }
    members = [replace(member, name=name, on_residuals=True) for name, member in corrections.items()]
    members += [
        replace(_member("boosted", variables, original), name="boosted trees"),
        _member("forest", variables, original),
    ]
    transform = TargetTransform(
        additive.transform.function, additive.transform.shift, is_link=additive.transform.is_link
    )
    transform = transform.within(limits_of(training))

    def with_shares(shares: np.ndarray) -> Learned:
        kept = np.where(shares >= LEAST_SHARE, shares, 0.0)
        own, *others = (kept / kept.sum()).tolist()
        chosen = tuple(replace(member, share=share) for member, share in zip(members, others) if share)
        return changed(
            _learned(Ensemble(chosen, transform, additive, own), task.schemas, said),
            expected_error=expected_error,
            family=family,
        )

    def resume(more: Training) -> Learned:
        assert resume_readable
        return learn_blend(task, more, resume_readable(more))

    equal = with_shares(np.full(len(members) + 1, 1 / (len(members) + 1)))
    separately = Ensemble(tuple(members), transform, additive).separately
    return changed(equal, resume=resume if resume_readable else None, mix=Mix(separately, with_shares))
