"""Each training row's residual and influence."""

from typing import cast

import numpy as np

from regresso.data.designs import design_of
from regresso.data.rows import Rows, as_given
from regresso.data.training import Training
from regresso.errors import RegressoError
from regresso.inference.covariance import Covariance
from regresso.inference.sandwich import SOLE_SLACK
from regresso.learners.terms.fitter import fit_terms
from regresso.learners.terms.model_term import ModelTerm, smoothness_prior
from regresso.learners.terms.problem import Aim, Problem
from regresso.linear.smoothing.fine import FinePrior
from regresso.modelfile.record import ModelRecord
from regresso.objectives.families import family_named
from regresso.objectives.family import Family
from regresso.objectives.residual import LeastSquares
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.transform import TargetTransform


def _model_term(effect: Effect, training: Training, is_formula: bool) -> ModelTerm:
    """The term at the smoothness that it was fitted with."""
    if effect.is_fine:
        return ModelTerm(effect.term, FinePrior(effect.term.size, effect.variances["fine"], is_tuned=True))
    if not effect.variances:
        return ModelTerm(effect.term)
    prior = smoothness_prior(effect.term, training, centre_levels=not is_formula)
    prior.variances = dict(effect.variances)
    return ModelTerm(effect.term, prior)


def _family(record: ModelRecord) -> Family | None:
    objective = record.objective
    return cast(Family, family_named(objective.name, objective.link)) if objective.is_family else None


def _pearson_residuals(family: Family, additive: Additive, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Along with the rows' weights in the fit's last step."""
    fitted = additive.total(rows.inputs, rows.count)
    part = Aim(as_given, family=family)(fitted[:, None], rows)
    working = family.on(part).working(part, fitted, 1.0)
    assert working.weights is not None
    return (working.targets[:, 0] - fitted) * np.sqrt(working.weights), working.weights


def _rebuilt_covariance(record: ModelRecord, training: Training) -> Covariance:
    """For a model whose own was too large to keep: that of least squares on its terms, at their smoothness."""
    additive, intercept = record.additive("Diagnostics"), record.coefficients.has_intercept
    terms = [_model_term(effect, training, record.formula is not None) for effect in additive.effects]
    family = _family(record)
    objective, transform = (family, TargetTransform()) if family else (LeastSquares(), additive.transform)
    problem = Problem(training, terms, objective, transform, intercept, offset=additive.offset)
    covariance = fit_terms(problem, updates=0).unit_covariance
    assert covariance is not None
    return covariance


def diagnose(record: ModelRecord, training: Training) -> dict[str, np.ndarray]:
    """On the scale where terms add, or for a family in the target's units and then as Pearson's.

    A curve's leverage is that of its Jacobian. A row of leverage 1 has no studentized residual or Cook's distance."""
    model = record.predictor.curve or record.additive("Diagnostics")
    additive, statistics, rows = model.additive, record.statistics, training.sample
    if record.coefficients.method is None:
        raise RegressoError(
            "Diagnostics are for the automatic, linear and formula models, not ridge or the lasso."
        )
    if (analysis := record.analysis) and (analysis.absorbed or analysis.first_stages or analysis.components):
        raise RegressoError(
            "Leverage is not worked out for a model with fixed effects, instruments or random effects. "
            "Its residuals are the target less `predict`."
        )
    covariance = record.covariance or _rebuilt_covariance(record, training)
    fine = [effect.term for effect in additive.effects if effect.is_fine] if additive else []
    errors = np.subtract(*model.fitted_scale(rows.inputs, rows.target, rows.count))
    if additive and (family := _family(record)):
        scaled, weights = _pearson_residuals(family, additive, rows)
        scaled /= (scaled @ scaled / max(rows.count - (statistics.dof or 0), 1)) ** 0.5 or np.nan
        weights = weights * (covariance.weight / weights.sum())
    else:
        weights = rows.shares() * covariance.weight
        scaled = errors * np.sqrt(weights) / (statistics.residual_sd or np.nan)
    residuals = rows.as_totals(errors)
    leverage = covariance.leverage(model.design(rows.inputs, rows.count), weights, fine=design_of(rows, fine))
    slack = np.where(leverage < 1 - SOLE_SLACK, 1 - leverage, np.nan)
    studentized = scaled / np.sqrt(slack)
    cooks = studentized**2 * leverage / (slack * (statistics.dof or np.nan))
    # Leaving a row out takes its square from the residuals' sum, and one from their degrees of freedom.
    left = rows.count - (statistics.dof or np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        external = studentized * np.sqrt((left - 1 or np.nan) / (left - studentized**2))
    return {
        "residual": residuals,
        "leverage": leverage,
        "studentized": studentized,
        "cooks_distance": cooks,
        "externally_studentized": external,
    }
