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


def _linearised(
    curve: Curve, theta: np.ndarray, names: tuple[str, ...], units: np.ndarray, rows: Rows
) -> Rows:
    *slopes, fitted = curve.function(names)(theta, rows.inputs)
    inputs = {name: np.full(rows.count, slope * unit) for name, slope, unit in zip(names, slopes, units)}
    return replace(rows, inputs=inputs, target=curve.transform.forward(rows.target) - fitted)


def slope_sizes(curve: Curve, training: Training, theta: np.ndarray) -> np.ndarray:
    """The largest of each derivative on the sample, or zero if its inverse would overflow."""
    sizes = np.array([np.abs(slope).max() for slope in curve.function()(theta, training.sample.inputs)[:-1]])
    return sizes * (sizes > 1e-300)


def tangent_of(
    curve: Curve, training: Training, theta: np.ndarray, free: np.ndarray, objective: Objective
) -> tuple[Problem, np.ndarray]:
    """Its coefficients are the steps of the `free` parameters, in the units that come with it.

    Those give its columns a size of 1, as derivatives can differ by more than their squares would survive.
    """
    names = curve.named(free)
    sizes = slope_sizes(curve, training, theta)[free]
    units = 1 / np.where(sizes > 0, sizes, 1.0)
    linearised = partial(_linearised, curve, theta, names, units)
    parts = training.parts.map(linearised) if training.is_streamed else None
    rows = Training(linearised(training.sample), training.seed, parts)
    if parts:
        rows.extent = replace(training.extent, quantities={})
    terms = [ModelTerm(Term(name, (Factor((column(name),), Line()),))) for name in names]
    return Problem(rows, terms, objective, intercept=False), units
