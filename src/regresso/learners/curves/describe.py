"""What is reported of a fitted curve: its parameters, their covariance, and what to distrust."""

import numpy as np
from msgspec.structs import replace

from regresso import notes
from regresso.inference.coefficients import Coefficients
from regresso.inference.covariance import Covariance
from regresso.inference.wald import NORMAL_DOF
from regresso.learners.curves.fit import CurveFit
from regresso.learners.curves.poles import pole_of
from regresso.learners.curves.profiles import USUAL_LEVEL, Profiles, within_bounds
from regresso.learners.curves.tangent import tangent_of
from regresso.learners.details import Details
from regresso.learners.task import Task
from regresso.learners.terms.analysis import fingerprint
from regresso.learners.terms.family.likelihood import normal_likelihood
from regresso.learners.terms.fitter import fit_terms
from regresso.learners.terms.uncertainty import Uncertainty, has_too_small_a_scale, uncertainty_of
from regresso.linear.nonlinear.problem import lengths
from regresso.linear.solution import Evidence
from regresso.modelfile.results import Analysis
from regresso.predictors.intervals import StudentIntervals
from regresso.terms.curve_formula import NAMED_CURVES
from regresso.validation.scores import Spread

# The data do not reach a plateau that lies so many of their standard deviations from their mean.
FAR_PLATEAU = 30


def _classical(fit: CurveFit, known_noise: float | None) -> Uncertainty:
    """Of least squares, from the factor that the solver left."""
    noise = known_noise or fit.noise
    covariance = Covariance(0.0, fit.training.count, np.zeros(len(fit.theta)), fit.bread, noise)
    return Uncertainty(covariance, "classical", NORMAL_DOF if known_noise else fit.dof)


def _by_tangent(fit: CurveFit, task: Task, details: Details) -> Uncertainty:
    """Any other kind. It adds to the `details` what the tangent shows of a robust fit."""
    movable = fit.curve.movable & ~fit.idle
    problem, units = tangent_of(fit.curve, fit.training, fit.theta, movable, task.options.objective)
    tangent = fit_terms(problem)
    found = uncertainty_of(tangent, task.options.errors)
    assert found is not None
    if not tangent.objective.predicts_mean:
        from regresso.learners.terms.outliers import outliers_of

        details.outlier_count, details.outliers = outliers_of(
            tangent, fit.point.rounding / fit.training.count**0.5
        )
    if has_too_small_a_scale(tangent):
        details.notes.append(notes.small_scale(tangent.objective.name))
    bread = np.zeros((len(movable), found.covariance.rank))
    bread[movable] = found.covariance.bread * units[:, None]
    covariance = replace(found.covariance, centre=np.zeros(len(movable)), bread=bread, means=None)
    return Uncertainty(covariance, found.method, found.dof)


def _not_converged(fit: CurveFit, target: Spread) -> notes.Note:
    curve, moving = fit.curve, fit.curve.named(fit.moving)
    plateaus = NAMED_CURVES[curve.formula.name].plateaus if curve.formula.name else ()
    for name in curve.named(fit.moving & (np.abs(fit.theta - target.mean) > FAR_PLATEAU * target.deviation)):
        if name in plateaus:
            return notes.no_plateau(name, (other for other in moving if other != name))
    return notes.curve_not_converged(moving)


def _notes(fit: CurveFit, found: Coefficients, target: Spread) -> list[notes.Note]:
    curve, theta, formula = fit.curve, fit.theta, fit.curve.formula
    idle, pole = fit.idle, pole_of(curve, theta, fit.training.sample)
    confounded = fit.undetermined & ~idle & (fit.runaways is None)
    at_bound = curve.movable & ((theta == formula.lower) | (theta == formula.upper))
    ends = found.columns(USUAL_LEVEL)
    sides = [(side, curve.named(np.isinf(ends[side]))) for side in ("lower", "upper")]
    return [
        *([] if fit.converged else [_not_converged(fit, target)]),
        *([notes.pole(*pole)] if pole else []),
        *[notes.confounded(curve.named(confounded))] * bool(confounded.any()),
        *[notes.without_slope(curve.named(idle))] * bool(idle.any()),
        *[notes.at_bound(curve.named(at_bound))] * bool(at_bound.any()),
        *(notes.open_interval(names, side) for side, names in sides if names),
    ]


def _evidence(fit: CurveFit) -> Evidence:
    solved, minimum = fit.curve.named(fit.curve.linear), fit.minimum
    scaled = fit.point.jacobian[:, fit.curve.movable] / np.maximum(
        fit.point.lengths[fit.curve.movable], 1e-290
    )
    values = np.linalg.svd(scaled, compute_uv=False)
    return Evidence(
        "trust region" if minimum else "gauss-newton",
        f"the curve is linear in {', '.join(solved)}" if solved else "the curve is linear in no parameter",
        rank=fit.rank,
        condition=float(values[0] / values[fit.rank - 1]) if fit.rank else None,
        gradient_norm=minimum.move / (minimum.point.size or 1.0) if minimum else None,
        iterations=fit.steps,
        converged=bool(fit.converged),
    )


@np.errstate(all="ignore")  # A fit that ran off may overflow.
def describe_curve(fit: CurveFit, profiles: Profiles, task: Task, target: Spread) -> Details:
    """`target` is its spread over all rows, on the curve's scale."""
    curve, training, options = fit.curve, fit.training, task.options
    names, is_squared = list(curve.formula.parameters), options.objective.is_quadratic
    is_classical = is_squared and options.errors.kind == "classical"
    details = Details(Coefficients((), (), (), 0.0, None, False), float(fit.rank), _evidence(fit))
    classical = _classical(fit, task.known_noise)
    uncertainty = classical if is_classical or not fit.rank else _by_tangent(fit, task, details)
    root = uncertainty.covariance.root()[1:]
    stderrs = np.where(curve.movable & ~fit.undetermined & ~fit.moving, lengths(root.T), np.nan)
    found = Coefficients.of(
        names, fit.theta, stderrs, uncertainty.dof, uncertainty.method, has_intercept=False
    )
    found, noise = found.with_root(root, np.ones(len(names))), classical.covariance.sigma
    found = replace(
        found, profiles=profiles or within_bounds(fit, stderrs), fixed=curve.named(~curve.movable)
    )
    if not (uncertainty.is_defined or details.notes):
        details.notes.append(notes.undefined_errors(uncertainty.method))
    details.coefficients, details.covariance = found, uncertainty.covariance
    details.notes[:0] = _notes(fit, found, target)
    details.spreads = target, Spread(target.weight, 0.0, fit.residual_size)
    details.analysis = Analysis((), None, fingerprint(training))
    if is_squared and noise is not None:
        details.likelihood = normal_likelihood(training, fit.residual_size, fit.rank, task)
        if training.sample.are_independent:
            details.intervals = StudentIntervals(noise, int(classical.dof))
    return details
