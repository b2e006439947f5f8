"""Each training row's residual and influence."""

import numpy as np

from regresso.data.designs import design_of
from regresso.data.training import Training
from regresso.errors import RegressoError
from regresso.inference.covariance import Covariance
from regresso.inference.sandwich import SOLE_SLACK
from regresso.learners.terms.fitter import fit_terms
from regresso.learners.terms.model_term import ModelTerm, smoothness_prior
from regresso.learners.terms.problem import Problem
from regresso.linear.smoothing.fine import FinePrior
from regresso.modelfile.record import ModelRecord
from regresso.predictors.additive import Effect


def _model_term(effect: Effect, training: Training, is_formula: bool) -> ModelTerm:
    """The term at the smoothness that it was fitted with."""
    if effect.is_fine:
        return ModelTerm(effect.term, FinePrior(effect.term.size, effect.variances["fine"], is_tuned=True))
    if not effect.variances:
        return ModelTerm(effect.term)
    prior = smoothness_prior(effect.term, training, centre_levels=not is_formula)
    prior.variances = dict(effect.variances)
    return ModelTerm(effect.term, prior)


def _rebuilt_covariance(record: ModelRecord, training: Training) -> Covariance:
    """For a model whose own was too large to keep: that of least squares on its terms, at their smoothness."""
    additive, intercept = record.additive("Diagnostics"), record.coefficients.has_intercept
    terms = [_model_term(effect, training, record.formula is not None) for effect in additive.effects]
    problem = Problem(training, terms, transform=additive.transform, intercept=intercept)
    covariance = fit_terms(problem, updates=0).unit_covariance
    assert covariance is not None
    return covariance


def diagnose(record: ModelRecord, training: Training) -> dict[str, np.ndarray]:
    """On the scale where terms add. A row of leverage 1 has no studentized residual or Cook's distance."""
    additive, statistics, rows = record.additive("Diagnostics"), record.statistics, training.sample
    if record.coefficients.method is None:
        raise RegressoError(
            "Diagnostics are for the automatic, linear and formula models, not ridge or the lasso."
        )
    covariance = record.covariance or _rebuilt_covariance(record, training)
    dense, fine = ([e.term for e in additive.effects if e.is_fine == wanted] for wanted in (False, True))
    weights = rows.shares() * covariance.weight
    leverage = covariance.leverage(design_of(rows, dense), weights, fine=design_of(rows, fine))
    residuals = np.subtract(*additive.fitted_scale(rows.inputs, rows.target, rows.count))
    slack = np.where(leverage < 1 - SOLE_SLACK, 1 - leverage, np.nan)
    studentized = residuals * np.sqrt(weights / slack) / (statistics.residual_sd or np.nan)
    cooks = studentized**2 * leverage / (slack * (statistics.dof or np.nan))
    return {"residual": residuals, "leverage": leverage, "studentized": studentized, "cooks_distance": cooks}
