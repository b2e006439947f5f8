"""From a penalised fit to its effects, and to what is reported of them."""

from collections.abc import Mapping

import numpy as np

from regresso.bases import Levels, Spline
from regresso.bases.tails import Tail
from regresso.data.schema import ColumnSchema
from regresso.inference.coefficients import Coefficients
from regresso.learners.learned import Details
from regresso.learners.terms.coefficients import Conversion, conversion_of, reported
from regresso.learners.terms.penalised import Part, PenalisedFit
from regresso.learners.terms.robust import outlying
from regresso.linear.solution import Evidence
from regresso.modelfile.results import Band
from regresso.predictors.additive import Effect, numbered_by_name
from regresso.terms.expression import CALENDAR

BAND_POINTS = 60


def _tails(part: Part) -> tuple[Tail, ...]:
    if len(part.term.factors) > 1 or not part.prior or part.term.arguments[0].operation in CALENDAR:
        return ()
    return part.term.factors[0].basis.tails(part.coef)


def effects_of(fit: PenalisedFit) -> list[Effect]:
    effects, shares = [], dict(zip(fit.dense, fit.smoother.shares_of_noise()))
    for part in fit.parts:
        unseen = max(shares.get(part, 0.0), 0.0)
        if part.term.has_levels:
            unseen = max(unseen, sum(part.prior.variances.values()) if part.prior else part.variance)
        variances = dict(part.prior.variances) if part.prior else {"fine": part.variance}
        mean = float(fit.means(part) @ part.coef)
        effects.append(
            Effect(part.term, part.coef.copy(), mean, _tails(part), unseen * fit.smoother.noise, variances)
        )
    return list(numbered_by_name(effects))


def _units(part: Part, fit: PenalisedFit, known: Mapping[str, ColumnSchema]) -> Conversion:
    sample = fit.rows.sample(5000)
    penalised = not part.prior or bool(part.prior.components)
    return conversion_of(part.term, known, sample.inputs, sample.weights, penalised)


def _band(part: Part, root: np.ndarray, fit: PenalisedFit) -> Band | None:
    factor = part.term.factors[0]
    if len(part.term.arguments) > 1:
        return None
    if isinstance(factor.basis, Levels):
        at = factor.basis.values
    elif isinstance(factor.basis, Spline):
        at = np.interp(
            np.linspace(0, 1, BAND_POINTS), np.linspace(0, 1, len(factor.basis.knots)), factor.basis.knots
        )
    else:
        values = fit.rows.distribution(factor.arguments[0]).values
        at = np.linspace(values[0], values[-1], BAND_POINTS)
    return Band(
        at,
        np.linalg.norm((factor.basis.evaluate(at).dense(part.term.size).T - fit.means(part)) @ root, axis=1),
    )


def describe(
    fit: PenalisedFit, known: Mapping[str, ColumnSchema], robust_residuals: np.ndarray | None
) -> Details:
    """Standard errors and bands are Bayesian, given the smoothness, and so allow for its bias (Nychka 1988)."""
    smoother, sigma = fit.smoother, fit.smoother.noise**0.5
    freedom: dict[str, float] = {}
    for part, used in fit.degrees_of_freedom().items():
        freedom[part.term.name] = freedom.get(part.term.name, 0.0) + used
    units = [_units(part, fit, known) for part in fit.dense]
    bands, root = {}, np.zeros((1 + fit.design.shape[1], 1 + smoother.size))
    root[0, 0] = fit.centred * sigma / fit.moments.weight**0.5
    for at, (part, own, columns) in enumerate(zip(fit.dense, units, fit.design.columns)):
        if own.labels or len(part.term.arguments) == 1:
            root[1:][columns, 1:] = block = sigma * smoother.covariance_root(at)
            root[0, 1:] -= fit.centred * fit.means(part) @ block
            if band := _band(part, block, fit):
                bands[part.term.name] = band
    high = np.concatenate([[fit.intercept], *(part.coef for part in fit.dense)])
    labels, estimates, stderrs = reported(units, fit.design.columns, high, np.zeros_like(high), root)
    for part in fit.fine:
        basis = part.term.factors[0].basis
        if len(part.term.factors) == 1 and isinstance(basis, Levels):
            errors = sigma * np.sqrt(fit.fine_uncertainty(part))
            bands[part.term.name] = Band(basis.values, errors[: len(basis.values)])
            labels += _units(part, fit, known).labels
            estimates, stderrs = np.append(estimates, part.coef), np.append(stderrs, errors)
    used, shown = sum(freedom.values()) + fit.centred, slice(0 if fit.centred else 1, None)
    coefficients = Coefficients.of(
        labels[shown], estimates[shown], stderrs[shown], max(fit.moments.count - used, 1), "bayesian"
    )
    solver = "penalised cholesky" + " with conjugate gradients" * bool(fit.fine)
    evidence = Evidence(solver, "REML chose each term's smoothness on the moments")
    outliers = None if robust_residuals is None else outlying(robust_residuals)
    return Details(coefficients, used, evidence, freedom, bands, outliers=outliers)
