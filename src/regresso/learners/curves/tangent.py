"""A curve near a point as a linear model: its terms are the Jacobian's columns, and its target the residuals.

That model's fit is a step of Gauss and Newton's method under any objective. At the minimum, its standard errors
and its outliers are the curve's.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from regresso.bases import Line
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.learners.curves.passes import Curve
from regresso.learners.terms.model_term import ModelTerm
from regresso.learners.terms.problem import Problem
from regresso.objectives.objective import Objective
from regresso.terms.expression import column
from regresso.terms.term import Factor, Term


def _linearised(curve: Curve, theta: np.ndarray, names: tuple[str, ...], rows: Rows) -> Rows:
    *slopes, fitted = curve.function(names)(theta, rows.inputs)
    inputs = {name: np.full(rows.count, slope) for name, slope in zip(names, slopes)}
    return replace(rows, inputs=inputs, target=curve.transform.forward(rows.target) - fitted)


def tangent_of(
    curve: Curve, training: Training, theta: np.ndarray, free: np.ndarray, objective: Objective
) -> Problem:
    """Its coefficients are the steps of the `free` parameters."""
    names = curve.named(free)
    linearised = partial(_linearised, curve, theta, names)
    parts = training.parts.map(linearised) if training.is_streamed else None
    rows = Training(linearised(training.sample), training.seed, parts)
    if parts:
        rows.extent = replace(training.extent, quantities={})
    terms = [ModelTerm(Term(name, (Factor((column(name),), Line()),))) for name in names]
    return Problem(rows, terms, objective, intercept=False)
