"""The covariance of a fit, of the kind that was asked for. Every kind goes with every objective and penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from regresso.data.rows import Rows
from regresso.inference import sandwich
from regresso.inference.covariance import Covariance
from regresso.inference.errors import Errors
from regresso.inference.sandwich import Scores
from regresso.inference.wald import NORMAL_DOF
from regresso.learners.terms.fit import TermFit
from regresso.linalg.dataset import Dataset
from regresso.notes import Note
from regresso.objectives.objective import ScaledObjective
from regresso.validation.scores import root_mean_square

Result = TypeVar("Result")

# A loss has no curvature to speak of if it bends at under so many rows to a parameter, and under this share of all.
BENT_ROWS_PER_PARAMETER, BENT_SHARE = 5, 0.25


@dataclass(frozen=True)
class Uncertainty:
    """`method` names the kind of standard errors, and `dof` is that of their t distribution.

    Where each combination of the coefficients has its own, `dofs_of` gives them from a root of their covariance.
    """

    covariance: Covariance
    method: str
    dof: float
    dofs_of: Callable[[np.ndarray], np.ndarray] | None = None
    notes: tuple[Note, ...] = ()

    def dofs(self, root: np.ndarray) -> np.ndarray:
        return self.dofs_of(root) if self.dofs_of else np.full(len(root), self.dof)

    @property
    def is_defined(self) -> bool:
        return self.covariance.sigma is not None or self.covariance.meat is not None


def scores_of(rows: Rows, part: Dataset, scores: np.ndarray, curvatures: np.ndarray | None = None) -> Scores:
    groups = [own for own in (rows.groups, rows.second_groups) if own is not None]
    order = rows.positions if rows.times is None else rows.times
    return Scores(
        part, scores, groups, order, np.broadcast_to(1.0, rows.count) if curvatures is None else curvatures
    )


def sum_over_rows(fit: TermFit, work: Callable[[Scores], Result]) -> Result:
    objective, residuals_of, dataset_of = fit.objective, fit.residuals_of, fit.problem.dataset_of
    curvature, is_working = fit.curvature, _has_working_covariance(fit)
    layered_of = fit.problem.layered_of(fit.problem.aim)

    def of_rows(rows: Rows) -> Result:
        part, residuals = dataset_of(rows), residuals_of.on(rows)
        y, own = part.targets[:, 0], objective.on(layered_of(rows))
        if objective.is_quadratic:
            return work(scores_of(rows, part, residuals))
        if not is_working:
            origin = np.zeros(rows.count)
            return work(scores_of(rows, part, own.score(residuals, origin), own.curvature(residuals, origin)))
        fitted = y - residuals if own.depends_on_residual else residuals_of.fitted(rows)
        working = own.working(part, fitted, curvature)
        curvatures = own.curvature(y, fitted) if own.depends_on_residual else np.ones(rows.count)
        return work(scores_of(rows, working, working.targets[:, 0] - fitted, curvatures))

    return fit.problem.training.reduce(of_rows)


def _has_working_covariance(fit: TermFit) -> bool:
    """Is the unit covariance that of Fisher scoring's least squares? Otherwise a robust loss needs its own Hessian."""
    return fit.is_penalised or fit.objective.is_quadratic or not fit.objective.depends_on_residual


def _identity(unit: Covariance) -> np.ndarray:
    return np.diag(np.append(float(bool(unit.level)), np.ones(unit.rank)))


def _from_penalty(fit: TermFit, unit: Covariance) -> np.ndarray:
    """The part of the working problem's Hessian that the rows do not account for."""
    if not fit.is_penalised:
        return 0 * _identity(unit)
    return _identity(unit) - sum_over_rows(fit, lambda own: sandwich.gram(unit, own.part, own.weights))


def _hessian(fit: TermFit, unit: Covariance, from_penalty: np.ndarray | float = 0.0) -> np.ndarray | None:
    """From each row's own curvature, which is less where the noise is greater. None if it is the identity."""
    if fit.objective.is_quadratic or not fit.objective.depends_on_residual:
        return None
    from_rows = sum_over_rows(fit, lambda own: sandwich.gram(unit, own.part, own.weights * own.curvatures))
    if not fit.is_penalised:
        return from_rows
    # The working problem's unit is `fit.curvature`. Rows that show more than that were drawn in by the fit.
    mean = sum_over_rows(fit, lambda own: own.weights @ own.curvatures) / unit.weight
    return from_rows / max(mean, fit.curvature) + from_penalty


def _squared_weight_gram(fit: TermFit, unit: Covariance) -> np.ndarray:
    if fit.problem.sample.weights is None:
        return _identity(unit)
    return sum_over_rows(fit, lambda own: sandwich.gram(unit, own.part, own.weights**2))


def _robust_meat(fit: TermFit, unit: Covariance) -> np.ndarray | None:
    """For independent rows. Weights count as relative, so they come in squared."""
    count, variance = fit.problem.training.count, fit.objective.score_variance
    if count <= fit.freedom:
        return None
    if variance is not None:
        return sandwich.meat(variance * _squared_weight_gram(fit, unit), _hessian(fit, unit))
    sums = sum_over_rows(fit, lambda own: sandwich.equal_noise_sums(own.weights, own.scores, own.curvatures))
    root = sandwich.meat(_squared_weight_gram(fit, unit))
    deviation = sandwich.equal_noise_deviation(sums, count, fit.freedom)
    return None if root is None or np.isnan(deviation) else deviation * root


def has_too_small_a_scale(fit: TermFit) -> bool:
    """Does a loss in the target's units bend only at the few rows that the fit passes through?

    Their curvature is then no measure of how well the rows hold the fit in place.
    """
    objective, count = fit.objective, fit.problem.training.count
    if objective.is_unit_free or not objective.depends_on_residual:
        return False
    bends = np.abs(objective.curvature(fit.residuals, np.zeros(len(fit.residuals))))
    share = (bends.mean() / (root_mean_square(bends) or 1.0)) ** 2
    return bool(share < BENT_SHARE and share * count < BENT_ROWS_PER_PARAMETER * fit.freedom)


def uncertainty_of(fit: TermFit, errors: Errors, known_noise: float | None = None) -> Uncertainty | None:
    """Classical errors are what the model itself implies. `known_noise` is a deviation that theory gives."""
    kind = errors.kind
    unit, count, objective = fit.unit_covariance, fit.problem.training.count, fit.objective
    if unit is None:
        return None
    if not fit.problem.intercept:
        unit = replace(unit, means=fit.column_means[: len(unit.centre)])
    dof = max(count - fit.freedom, float(fit.is_penalised))
    if has_too_small_a_scale(fit):
        return Uncertainty(unit, kind, dof)
    if isinstance(objective, ScaledObjective) and not objective.scale:  # Every row is fitted exactly.
        return Uncertainty(replace(unit, sigma=0.0), kind, dof)
    if known_noise and kind == "classical" and not fit.is_penalised:
        return Uncertainty(replace(unit, sigma=known_noise), kind, NORMAL_DOF)
    # A quantile assumes nothing of the noise's size, so even its classical errors are a sandwich.
    if kind == "bayesian" or (
        kind == "classical" and _has_working_covariance(fit) and not objective.quantile
    ):
        return Uncertainty(replace(unit, sigma=fit.noise()), "bayesian" if fit.is_penalised else kind, dof)
    method = (
        f"{'quantile' if objective.quantile else objective.name} sandwich" if kind == "classical" else kind
    )
    if kind == "classical" and not fit.is_penalised:
        return Uncertainty(replace(unit, meat=_robust_meat(fit, unit)), method, dof)
    from_penalty, noise = _from_penalty(fit, unit), (fit.noise() or 0.0) if fit.is_penalised else 0.0
    said: tuple[Note, ...] = ()
    if kind == "classical":
        variance = noise**2 * (_identity(unit) - from_penalty)
    else:
        found = sandwich.variance_of(errors, unit, partial(sum_over_rows, fit), count, fit.freedom)
        variance, dof, method = found.matrix, max(found.dof, float(fit.is_penalised)), found.method
        said = found.notes
        # Terms that fit every cluster's total exactly leave nothing but rounding to tell their errors by.
        if fit.objective.is_quadratic and np.trace(variance) < sandwich.FLAT_SHARE**2 * np.square(
            fit.noise() or 0.0
        ):
            variance = variance * np.nan
    # The penalty's part of the Bayesian covariance is kept, as it allows for the bias of smoothing.
    meat = sandwich.meat(variance + noise**2 * from_penalty, _hessian(fit, unit, from_penalty))
    return Uncertainty(replace(unit, meat=meat), method, dof, notes=said)
