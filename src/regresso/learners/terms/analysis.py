"""The tests of a formula's terms, and the figures that a textbook gives beside them."""

import numpy as np

from regresso.data.training import Training
from regresso.inference.errors import Errors
from regresso.inference.wald import Estimates, Test
from regresso.learners.terms.fit import TermFit
from regresso.learners.terms.smooth import SmoothFit
from regresso.learners.terms.smooth_tests import smooth_tests
from regresso.learners.terms.uncertainty import Uncertainty
from regresso.linalg.factor import Factor
from regresso.modelfile.results import Analysis
from regresso.predictors.additive import Effect
from regresso.validation.scores import Spread


def fingerprint(training: Training) -> tuple[float, float]:
    """It tells two sets of rows apart, and is the same for the same rows."""
    spread = Spread.of(training.sample.target, training.sample.weights)
    return spread.mean, spread.deviation


def _null_of(factor: Factor) -> np.ndarray | None:
    """The combinations of the columns, each scaled to length 1, that are constant over the rows."""
    if factor.rank == factor.n_features:
        return None
    null = np.eye(factor.n_features)
    null[np.ix_(factor.basis, factor.dependent)] = -factor.combinations * (
        factor.norms[factor.basis, None] / factor.norms[factor.dependent]
    )
    return np.delete(null, factor.basis, axis=1)


def _estimates(fit: TermFit, uncertainty: Uncertainty) -> Estimates:
    """For columns of length 1. Those that a constraint holds at zero, or that separate the rows, are not tested."""
    factor, root = fit.solution.factor, uncertainty.covariance.root()[1:]
    assert factor is not None
    if separation := fit.solution.evidence.separation:
        root[list(separation.columns)] = np.nan
    norms = factor.norms[: factor.n_features]
    norms = np.where(norms > 0, norms, 1.0)
    return Estimates(fit.coef * norms, root * norms[:, None], uncertainty.dofs(root), _null_of(factor))


def analysis_of(
    fit: TermFit, effects: tuple[Effect, ...], errors: Errors, uncertainty: Uncertainty
) -> Analysis:
    problem, training = fit.problem, fit.problem.training
    names = [effect.term.name for effect in effects]
    identities = [term.factors for term in problem.terms]
    overall: Test | None = None
    bends: tuple[Test, ...] = ()
    if not uncertainty.is_defined:
        tests = tuple(Test(effect.term.name, effect.term.size, uncertainty.dof) for effect in effects)
    elif isinstance(fit, SmoothFit):
        tests, bends = smooth_tests(fit, names, identities, errors, uncertainty.dof)
    else:
        estimates = _estimates(fit, uncertainty)
        tests = estimates.of_terms(names, identities, problem.columns)
        overall = estimates.test("all terms", np.arange(len(fit.coef))) if tests else None
    is_plain = fit.objective.is_quadratic and not training.is_streamed
    quartiles = quartiles_of(fit.residuals, training.sample.weights) if is_plain else ()
    return Analysis(tests, overall, fingerprint(training), quartiles, bends=bends)


def quartiles_of(residuals: np.ndarray, weights: np.ndarray | None) -> tuple[float, ...]:
    """With the least and the greatest, each residual being scaled to a row of average weight."""
    ordered = np.sort(residuals if weights is None else residuals * np.sqrt(weights))
    return tuple(np.interp(np.linspace(0, len(ordered) - 1, 5), np.arange(len(ordered)), ordered).tolist())
