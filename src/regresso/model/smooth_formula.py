"""A formula with `s`, `te` or `rbf` terms, whose penalties REML chooses."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from regresso.model.additive import Additive
from regresso.model.effects import describe, effects_of
from regresso.model.learned import Details, Learned
from regresso.model.link import Link
from regresso.model.options import Loss
from regresso.model.penalised import Part
from regresso.model.robust import fit_under
from regresso.model.rows import Rows
from regresso.model.schema import Known
from regresso.terms.term import Term
from regresso.validation.curves import Curve
from regresso.validation.scores import root_mean_square


def learn_smooth(
    terms: list[Term], penalised: list[bool], rows: Rows, link: Link, intercept: bool, known: Mapping[str, Known],
    loss: Loss, notes: list[str], curves: list[Curve],
) -> Learned:  # fmt: skip
    parts = [
        Part.smooth(term, rows, centre_levels=False) if smooth else Part.free(term)
        for term, smooth in zip(terms, penalised)
    ]
    target = link.forward(rows.target)
    fit = fit_under(loss, rows, parts, link.response, steps=30, centred=intercept)
    if link.transform != "identity" and loss.name == "squared":
        left = target - fit.fitted
        link = link.smeared(root_mean_square(left, rows.weights), float(rows.shares() @ link.growth(left)))
    predictor = Additive(fit.intercept, tuple(effects_of(fit)), link)

    def details() -> Details:
        found = describe(fit, known, None if loss.name == "squared" else np.asarray(target - fit.fitted))
        return replace(found, notes=notes + found.notes, curves=curves)

    return Learned(predictor, details, fit.expected_error())
