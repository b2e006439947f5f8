"""Learning a tree, forest, neighbour, local or mixture model from a table, or the blend of several."""

from collections.abc import Callable, Mapping
from dataclasses import replace as changed
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.errors import DataError, listing
from regresso.inference.coefficients import Coefficients
from regresso.learners.auto.learn import learn_auto
from regresso.learners.auto.variables import Variable, variables_of
from regresso.learners.ensembles.encoding import for_distances, for_trees
from regresso.learners.learned import Details, Learned
from regresso.learners.options import Options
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


def _variables(schemas: Mapping[str, ColumnSchema], options: Options, rows: Rows) -> list[Variable]:
    """All but the held-out group, whose label would only let a tree memorise the groups that it has seen."""
    return variables_of(
        {name: schema for name, schema in schemas.items() if name != options.held_out_group}, rows, None, None
    )


def _member(name: str, variables: list[Variable], rows: Rows, relevant_to: Rows | None = None) -> Member:
    """Residuals are too noisy to say which variables make rows near, so `relevant_to` may name another target."""
    if name in DISTANCE_METHODS:
        method, *limits = DISTANCE_METHODS[name]
        features = for_distances(variables, relevant_to or rows, *limits) or for_trees(variables)[0]
    else:
        features, codes = for_trees(variables)
        method = partial(TREE_METHODS.get(name) or partial(_boosted, rows), categorical=codes)
    X = matrix_of(features, rows.inputs, slice(None))
    return Member(name, features, method(X, rows.target, rows.weights, rows.seed))


def _boosted(rows: Rows, *data: Any, categorical: np.ndarray) -> Boosted:
    """Stopped early on rows held out as validation holds them out, then grown again on all."""
    boost = partial(fit_boosting, *data, categorical=categorical)
    if not rows.can_fold():
        return boost()
    folds = rows.folds(STOPPING_FOLDS)
    return boost(rounds=round(REFIT_ROUNDS * boost(validation=folds.labels == folds.count - 1).rounds))


def _learned(predictor: Ensemble, schemas: Mapping[str, ColumnSchema]) -> Learned:
    def details() -> Details:
        notes = []
        used = set(predictor.columns())
        if predictor.readable:
            parts = [
                ("the readable model", predictor.readable_share),
                *((m.name, m.share) for m in predictor.members),
            ]
            notes.append(
                f"The blend is {', '.join(f'{share:.0%} {name}' for name, share in parts if share)}."
            )
        if unused := [name for name in schemas if name not in used]:
            notes.append(f"Left out {listing(unused)}: of too little use to this model.")
        if any(member.holds_rows for member in predictor.members):
            notes.append(
                "This model predicts from the training rows, so its file holds them. Guard it as you do the data."
            )
        elif any(
            isinstance(member.engine, Forest) and member.engine.min_leaf < 2 for member in predictor.members
        ):
            notes.append("Leaves of this forest hold single rows, so its file gives away training targets.")
        evidence = Evidence(
            ", ".join(member.name for member in predictor.members), "each tuned itself on held-out rows"
        )
        return Details(Coefficients((), (), (), 0.0, "none"), None, evidence, notes=notes)

    return Learned(predictor, details)


def learn_single_member(schemas: Mapping[str, ColumnSchema], options: Options, rows: Rows) -> Learned:
    """The tree, forest, neighbour, local or mixture model that `options.model` names."""
    if not schemas:
        raise DataError(f"The {options.model} model needs a predictor that varies, and there is none.")
    # A small training fold may find every column constant; the model is then the mean.
    variables = _variables(schemas, options, rows)
    if not variables or rows.count < LEAST_ROWS:
        return changed(learn_auto({}, options, rows), resume=None)
    return _learned(Ensemble((_member(options.model, variables, rows),), TargetTransform()), schemas)


def learn_blend(
    schemas: Mapping[str, ColumnSchema], options: Options, rows: Rows, readable: Learned | None = None
) -> Learned:
    """The readable model, two models of its residuals and two of the target, in equal shares until reweighted."""
    readable = readable or learn_auto(schemas, options, rows)
    variables = _variables(schemas, options, rows)
    additive = readable.predictor
    resume_readable = readable.resume
    expected_error = readable.expected_error
    assert not isinstance(additive, Ensemble)
    predicted = additive.predict(rows.inputs, rows.count)
    residuals = changed(rows, inputs={**rows.inputs, CENTRE: predicted}, target=rows.target - predicted)
    # With no variable of its own a member still predicts a constant, so that every fold has the same members.
    variables = variables or [Variable(column(CENTRE), "curve")]
    original = changed(residuals, target=rows.target)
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
    transform = TargetTransform(additive.transform.function, additive.transform.shift)

    def with_shares(shares: np.ndarray) -> Learned:
        kept = np.where(shares >= LEAST_SHARE, shares, 0.0)
        own, *others = (kept / kept.sum()).tolist()
        chosen = tuple(replace(member, share=share) for member, share in zip(members, others) if share)
        return changed(
            _learned(Ensemble(chosen, transform, additive, own), schemas), expected_error=expected_error
        )

    def resume(more: Rows) -> Learned:
        assert resume_readable
        return learn_blend(schemas, options, more, resume_readable(more))

    return changed(
        with_shares(np.full(len(members) + 1, 1 / (len(members) + 1))), resume=resume, reweighted=with_shares
    )
