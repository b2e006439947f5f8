"""A formula with `s`, `te` or `rbf` terms, whose penalties REML chooses."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.learners.learned import Details, Learned
from regresso.learners.options import Loss
from regresso.learners.terms.effects import describe, effects_of
from regresso.learners.terms.penalised import Part
from regresso.learners.terms.robust import fit_under
from regresso.predictors.additive import Additive
from regresso.predictors.transform import TargetTransform
from regresso.terms.term import Term
from regresso.validation.curves import Curve
from regresso.validation.scores import root_mean_square


def learn_smooth(
    terms: list[Term], penalised: list[bool], rows: Rows, transform: TargetTransform, intercept: bool,
    known: Mapping[str, ColumnSchema], loss: Loss, notes: list[str], curves: list[Curve],
) -> Learned:  # fmt: skip
    parts = [
        Part.smooth(term, rows, centre_levels=False) if smooth else Part.free(term)
        for term, smooth in zip(terms, penalised)
    ]
    target = transform.forward(rows.target)
    fit = fit_under(loss, rows, parts, transform.response, steps=30, centred=intercept)
    if transform.function != "identity" and loss.name == "squared":
        left = target - fit.fitted
        transform = transform.smeared(
            root_mean_square(left, rows.weights), float(rows.shares() @ transform.growth(left))
        )
    predictor = Additive(fit.intercept, tuple(effects_of(fit)), transform)

    def details() -> Details:
        found = describe(fit, known, None if loss.name == "squared" else np.asarray(target - fit.fitted))
        return replace(found, notes=notes + found.notes, curves=curves)

    return Learned(predictor, details, fit.expected_error())
