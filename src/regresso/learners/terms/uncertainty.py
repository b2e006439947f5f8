"""The covariance of a fit, of the kind that was asked for. Every kind goes with every objective and penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from regresso.data.rows import Rows
from regresso.inference import sandwich
from regresso.inference.covariance import Covariance
from regresso.learners.terms.fit import TermFit
from regresso.linalg.dataset import Dataset

Result = TypeVar("Result")


@dataclass(frozen=True)
class Uncertainty:
    """`method` names the kind of standard errors, and `dof` is that of their t distribution."""

    covariance: Covariance
    method: str
    dof: float

    @property
    def is_defined(self) -> bool:
        return self.covariance.sigma is not None or self.covariance.meat is not None


@dataclass(frozen=True)
class _Scores:
    """A part with the weights that the covariance was made with. Its rows' gradients are `weights * scores * U`."""

    part: Dataset
    scores: np.ndarray
    curvatures: np.ndarray
    groups: np.ndarray | None

    @property
    def weights(self) -> np.ndarray:
        return self.part.weighted(np.ones(self.part.n_rows))


def _sum_over_rows(fit: TermFit, work: Callable[[_Scores], Result]) -> Result:
    objective, residuals_of, dataset_of = fit.objective, fit.residuals_of, fit.problem.dataset_of
    curvature, is_working = fit.curvature, _has_working_covariance(fit)
    layered_of = fit.problem.layered_of(fit.problem.response)

    def of_rows(rows: Rows) -> Result:
        part, residuals = dataset_of(rows), residuals_of.on(rows)
        y, own = part.targets[:, 0], objective.on(layered_of(rows))
        if objective.is_quadratic:
            return work(_Scores(part, residuals, np.ones(rows.count), rows.groups))
        if not is_working:
            origin = np.zeros(rows.count)
            return work(
                _Scores(part, own.score(residuals, origin), own.curvature(residuals, origin), rows.groups)
            )
        working = own.working(part, y - residuals, curvature)
        return work(
            _Scores(working, working.targets[:, 0] - (y - residuals), np.ones(rows.count), rows.groups)
        )

    return fit.problem.training.reduce(of_rows)


def _has_working_covariance(fit: TermFit) -> bool:
    """Is the unit covariance that of Fisher scoring's least squares? Otherwise a robust loss needs its own Hessian."""
    return fit.is_penalised or fit.objective.is_quadratic or not fit.objective.depends_on_residual


def _hessian(fit: TermFit, unit: Covariance) -> np.ndarray | None:
    if _has_working_covariance(fit):
        return None
    return _sum_over_rows(fit, lambda own: sandwich.gram(unit, own.part, own.weights * own.curvatures))


def _squared_weight_gram(fit: TermFit, unit: Covariance) -> np.ndarray:
    if fit.problem.sample.weights is None:
        return np.diag(np.append(float(bool(unit.level)), np.ones(unit.rank)))
    return _sum_over_rows(fit, lambda own: sandwich.gram(unit, own.part, own.weights**2))


def _robust_meat(fit: TermFit, unit: Covariance) -> np.ndarray | None:
    """For independent rows. Weights count as relative, so they come in squared."""
    count, variance = fit.problem.training.count, fit.objective.score_variance
    if count <= fit.freedom:
        return None
    if variance is not None:
        return sandwich.meat(variance * _squared_weight_gram(fit, unit), _hessian(fit, unit))
    sums = _sum_over_rows(fit, lambda own: sandwich.equal_noise_sums(own.weights, own.scores, own.curvatures))
    root = sandwich.meat(_squared_weight_gram(fit, unit))
    deviation = sandwich.equal_noise_deviation(sums, count, fit.freedom)
    return None if root is None or np.isnan(deviation) else deviation * root


def _with_prior(fit: TermFit, unit: Covariance, variance: np.ndarray) -> np.ndarray:
    """The gradient's variance, with the penalty's part of the Bayesian covariance, which allows for its bias."""
    if not fit.is_penalised:
        return variance
    from_rows = _sum_over_rows(fit, lambda own: sandwich.gram(unit, own.part, own.weights))
    whole = np.diag(np.append(float(bool(unit.level)), np.ones(unit.rank)))
    return variance + (fit.noise() or 0.0) ** 2 * (whole - from_rows)


def uncertainty_of(fit: TermFit, kind: str) -> Uncertainty | None:
    """`kind` is "classical", "hc3" or "cluster". Classical errors are those that the model itself implies."""
    unit, count = fit.unit_covariance, fit.problem.training.count
    if unit is None:
        return None
    if not fit.problem.intercept:
        unit = replace(unit, means=fit.column_means[: len(unit.centre)])
    dof = max(count - fit.freedom, float(fit.is_penalised))
    if kind == "classical" and _has_working_covariance(fit):
        return Uncertainty(replace(unit, sigma=fit.noise()), "bayesian" if fit.is_penalised else kind, dof)
    if kind == "classical":
        method = f"{'quantile' if fit.objective.quantile else fit.objective.name} sandwich"
        return Uncertainty(replace(unit, meat=_robust_meat(fit, unit)), method, dof)
    if kind == "hc3":
        variance = _sum_over_rows(fit, lambda own: sandwich.hc3_variance(unit, own.part, own.scores))
    else:
        sums = _sum_over_rows(fit, lambda own: sandwich.cluster_sums(unit, own.part, own.scores, own.groups))
        variance, dof = sums.variance(count, fit.freedom), len(sums.clusters) - 1
    meat = sandwich.meat(_with_prior(fit, unit, variance), _hessian(fit, unit))
    return Uncertainty(replace(unit, meat=meat), kind, dof)
