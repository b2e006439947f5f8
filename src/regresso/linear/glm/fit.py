"""A family's linear fit, at one penalty or none.

`sum(w * deviance(y, mean(b + X @ coef + offset))) / (2 * sum(w))
+ alpha * sum(factors * (l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2))`
"""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.factor import factorise
from regresso.linear.glm.newton import Fit, Newton, start_fits
from regresso.linear.glm.passes import Likelihood
from regresso.linear.glm.quadratics import FactorQuadratic, Penalty
from regresso.linear.glm.start import first_fit
from regresso.linear.lasso.columns import by_columns
from regresso.linear.lasso.problem import check_factors
from regresso.linear.reweighting.linear import MAX_ITER
from regresso.linear.solution import Evidence, Solution
from regresso.objectives.family import Family
from regresso.runtime.threads import THREADED_ORDER, serial_blas

# A fit ends about this share of the noise from the minimum.
TOLERANCE = 1e-10
# A family's own parameter is estimated in turn with the fit at most this often.
MOST_ALTERNATIONS = 30
# In the factor of a separated fit no row has less than this share of the mean information, which keeps the rank.
LEAST_INFORMATION = 1e-10


def fit_family(
    family: Family,
    data: Data,
    alpha: float = 0.0,
    l1_ratio: float = 0.0,
    *,
    factors: Any = None,
    intercept: bool = True,
    positive: bool = False,
    sample: Dataset | None = None,
    with_factor: bool = False,
    max_iter: int = MAX_ITER,
) -> tuple[Solution, Family]:
    """The minimum, and the family with any parameter that was estimated along with it.

    A stream's `sample` gives it a start, and is needed for estimating a parameter. `with_factor` gives an
    unpenalised solution the factor of the rows, weighted by their expected curvature.
    """
    penalty = Penalty(float(alpha), float(l1_ratio), check_factors(factors, data.n_features), bool(positive))
    likelihood = Likelihood.of(for_penalty(data, penalty), family, intercept)
    sample = data if isinstance(data, Dataset) else sample
    with blas_for(data):
        fit = first_fit(likelihood, penalty, sample)
        Newton(likelihood, penalty, TOLERANCE, max_iter).run([fit])
        if family.needs_estimate:
            assert sample is not None, "Estimating a family's parameter from a stream needs its sample."
            likelihood, fit = alternate(likelihood, penalty, fit, sample, max_iter)
        return solution_of(likelihood, fit, with_factor), likelihood.family


def blas_for(data: Data) -> AbstractContextManager[None]:
    """Passes have their own threads, which those of BLAS would only contend with."""
    return serial_blas() if data.n_features <= THREADED_ORDER else nullcontext()


def for_penalty(data: Data, penalty: Penalty) -> Data:
    """The lasso takes columns out of a sparse design again and again."""
    if isinstance(data, Dataset) and penalty.l1.any():
        return data.with_design(by_columns(data.design))
    return data


def alternate(
    likelihood: Likelihood, penalty: Penalty, fit: Fit, sample: Dataset, max_iter: int
) -> tuple[Likelihood, Fit]:
    """From a fit, estimate the family's parameter and fit again, until the parameter stands still."""
    older = likelihood.family
    for turn in range(MOST_ALTERNATIONS):
        old, z = likelihood.family, fit.answer
        new = old.estimated(likelihood.data, sample, likelihood.fitted(z))
        has_settled = new.is_near(old)
        if turn and turn % 2 == 0 and not has_settled:
            new = new.extrapolated(older, old)
        older = old
        likelihood, earlier = replace(likelihood, family=new), fit
        fit = replace(start_fits(likelihood, z, [0])[0], first_variance=fit.first_variance)
        Newton(likelihood, penalty, TOLERANCE, max_iter).run([fit])
        fit.iterations += earlier.iterations
        if has_settled:
            return likelihood, fit
    return likelihood, replace(fit, converged=False)


def solution_of(likelihood: Likelihood, fit: Fit, with_factor: bool = False) -> Solution:
    z, quadratic, family = fit.answer, fit.quadratic, likelihood.family
    assert quadratic is not None
    evidence = Evidence(
        quadratic.name, f"the {family.name} deviance is smooth", gradient_norm=fit.move,
        iterations=math.ceil(fit.iterations), converged=fit.converged, separation=fit.separation,
    )  # fmt: skip
    factor, groups = None, []
    if isinstance(quadratic, FactorQuadratic):
        z, own = z if fit.separation else quadratic.shortest(z), quadratic.factor
        if with_factor:
            fitted, least = (
                likelihood.fitted(z),
                LEAST_INFORMATION * quadratic.curvature * bool(fit.separation),
            )

            def informed(part: Dataset) -> Dataset:
                working = family.on(part).working(part, fitted(part), 1.0)
                if not least or working.weights is None:
                    return working
                return working.with_weights(
                    np.maximum(working.weights, part.weighted(np.full(part.n_rows, least)))
                )

            factor = own = factorise(likelihood.data.map(informed), likelihood.intercept)
        evidence, groups = replace(evidence, rank=own.rank, condition=own.condition), own.minimum_norm.groups
    return Solution(z[1:, None], likelihood.intercept_of(z[None]), evidence, groups, factor)
