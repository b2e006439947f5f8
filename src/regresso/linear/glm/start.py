"""Where a family's fit starts: from a constant, or for many rows from the fit to a sample, with its Hessian."""

from dataclasses import replace

import numpy as np

from regresso.errors import DataError
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import densify
from regresso.linear.glm.newton import Fit, Newton, start_fits
from regresso.linear.glm.passes import Likelihood
from regresso.linear.glm.quadratics import (
    FactorQuadratic,
    GramQuadratic,
    Penalty,
    Quadratic,
    Request,
    quadratics_at,
    suits_all_columns,
)
from regresso.linear.least_squares.direct import least_squares
from regresso.linear.reweighting.linear import MAX_ITER, PILOT_ROWS, PILOT_ROWS_PER_COLUMN, PILOT_SAVING

# A sample has at least this share of the rows, as a better Hessian saves whole passes.
SAMPLE_SHARE = 1 / 25
# Its fit is solved to this share of its own statistical error.
SAMPLE_TOLERANCE = 0.3
# A ridge worth so many rows at each column's extreme keeps a rare level from running off in the sample.
# It grows with their noise, so that it is a prior deviation of about 1 for a level's effect.
PRIOR_ROWS = 4.0
# A sample whose fitted values would be further off than this, as with rare events, is no better than a constant.
MOST_SAMPLE_ERROR = 0.2
# Its Hessian serves for all rows if no column's squares come from fewer rows than this, nor its condition is higher.
TRUSTED_ROWS, TRUSTED_CONDITION = 50.0, 1e4
# The start is dropped if the scores of all rows have this many times the squares that a constant leaves in the
# sample, as when a few rows lie far outside it.
MOST_SQUARES = 10.0


def constant_start(likelihood: Likelihood) -> np.ndarray:
    """Variables whose means are about the targets' mean. This is also the pass that checks the targets."""
    data, family = likelihood.data, likelihood.family
    is_log = family.link_name == "log"

    def sums(part: Dataset) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            offset = 0.0 if part.offset is None else part.weighted(part.offset).sum()
            size = (
                part.weighted(family.mean(part.offset)).sum() if is_log and part.offset is not None else None
            )
            found = [part.weighted(part.targets[:, 0]).sum(dtype=np.float64), offset, size or part.weight]
        if not np.isfinite(found).all():
            part.require_finite()
        family.require_in_range(part)
        return np.array(found)

    mean, offset, size = data.reduce(sums) / data.weight
    level = float(family.link(np.array(family.safe_mean(mean)))) - (np.log(size) if is_log else offset)
    if likelihood.intercept or not family.can_leave_range:
        return np.append(level * likelihood.intercept, np.zeros(data.n_features))
    constant = data.map(lambda part: Dataset(part.design, np.full(part.n_rows, level), part.weights))
    return np.append(0.0, least_squares(constant, intercept=False).coef[:, 0])


def first_fit(likelihood: Likelihood, penalty: Penalty, sample: Dataset | None) -> Fit:
    """The `sample` is the data itself, unless that is a stream."""
    data, z = likelihood.data, constant_start(likelihood)
    z[1:] = np.maximum(z[1:], 0.0) if penalty.positive else z[1:]
    count = max(PILOT_ROWS, PILOT_ROWS_PER_COLUMN * data.n_features, int(SAMPLE_SHARE * data.count))
    is_worth_it = data.count >= PILOT_SAVING * count or not isinstance(data, Dataset)
    if sample and is_worth_it and suits_all_columns(data, penalty) and not likelihood.family.can_leave_range:
        try:
            fit = _from_sample(likelihood, penalty, _some_rows(sample, count), z)
        except DataError:  # Its row numbers are the sample's. All rows will give the right ones.
            fit = None
        if fit:
            return fit
    return start_fits(likelihood, z, [0])[0]


def _some_rows(data: Dataset, count: int) -> Dataset:
    """One row at random from each of `count` runs, the same on every call."""
    count = min(count, data.count)
    edges = np.arange(count + 1) * data.count // count
    rows = edges[:-1] + (np.random.default_rng(0).random(count) * np.diff(edges)).astype(np.intp)
    rows = rows if data.count == data.n_rows else np.asarray(data.used_rows())[rows]
    weights, offset = (None if values is None else values[rows] for values in (data.weights, data.offset))
    return Dataset(data.design.block(rows), data.targets[rows], weights, offset=offset)


def _from_sample(likelihood: Likelihood, penalty: Penalty, sample: Dataset, z: np.ndarray) -> Fit | None:
    few = replace(likelihood, data=sample)
    fit = start_fits(few, z, [0])[0]
    at_constant, curvature = fit.slope.squares, few.reweighted(z, 0)(sample).weight / sample.weight
    # The variance of a row's working target. Under the identity link it has units, and so says nothing.
    variance = 1.0 if likelihood.family.link_name == "identity" else max(at_constant / curvature**2, 1.0)
    if variance * len(z) / sample.count > MOST_SAMPLE_ERROR**2:
        return None
    block = sample.design.block(slice(0, sample.n_rows))
    high, low = (densify(extreme).ravel() for extreme in (block.max(axis=0), block.min(axis=0)))
    reach = (high - low) / 2 if likelihood.intercept else np.maximum(high, -low)
    # This is what one row at that distance adds to a column's curvature.
    one_row = reach**2 * curvature / sample.count
    # A column that the sample does not vary is held by a ridge of any size.
    held = replace(penalty, extra=np.where(reach > 0, PRIOR_ROWS * variance * one_row, 1.0))
    tolerance = SAMPLE_TOLERANCE * (len(z) / sample.count) ** 0.5
    Newton(few, held, tolerance, MAX_ITER).run([fit])
    slope = likelihood.slopes(fit.answer[None], [0])[0]
    if not (
        fit.converged and slope.squares <= MOST_SQUARES * at_constant and np.isfinite(slope.descent).all()
    ):
        return None
    found = Fit(0, fit.answer, slope, first_variance=fit.first_variance)
    assert isinstance(fit.quadratic, GramQuadratic)
    if (fit.quadratic.gram.diagonal() > TRUSTED_ROWS * one_row).all() and reach.all():
        quadratic = quadratics_at(few, penalty, [Request(0, found.z, slope.descent)])[0]
        found.quadratic = quadratic if _is_well_conditioned(quadratic) else None
    return found


def _is_well_conditioned(quadratic: Quadratic) -> bool:
    if not isinstance(quadratic, FactorQuadratic):
        return True
    factor = quadratic.factor
    return factor.rank == factor.n_features and factor.condition < TRUSTED_CONDITION
