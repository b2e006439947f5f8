"""What is reported of a fit of terms: its coefficients, their covariance, and what to say of them."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from regresso import notes
from regresso.data.schema import ColumnSchema
from regresso.inference.coefficients import Coefficients
from regresso.inference.covariance import Covariance
from regresso.inference.errors import Errors
from regresso.learners.details import Details
from regresso.learners.task import Task
from regresso.learners.terms.analysis import analysis_of
from regresso.learners.terms.coefficients import Conversion, conversion_of, reported, widths_of
from regresso.learners.terms.family.likelihood import known_noise, likelihood_of
from regresso.learners.terms.family.one_sided import one_sided_notes
from regresso.learners.terms.fit import TermFit
from regresso.learners.terms.uncertainty import Uncertainty, has_too_small_a_scale, uncertainty_of
from regresso.linalg.factor import Factor
from regresso.modelfile.results import Analysis, Band
from regresso.predictors.additive import Effect

# Past this many columns the covariance would swell the model file, so only each term's band is kept.
MOST_STORED_COLUMNS = 600
BAND_POINTS = 60
# A curve's average slope is taken over this many rows.
SLOPE_ROWS = 5000
# A combination of collinear columns involves the intercept if it leaves a constant above this share of their size.
CONSTANT_SHARE = 1e-9


def describe(fit: TermFit, effects: tuple[Effect, ...], task: Task, stderr: str) -> Details:
    """`effects` are the fit's own, and `stderr` is the kind of standard errors. A posterior's terms are not tested."""
    problem, solution, errors = fit.problem, fit.solution, Errors(stderr, task.options.errors.lags)
    uncertainty = uncertainty_of(fit, errors, task.known_noise or known_noise(fit, task.unit_weight))
    covariance = uncertainty.covariance if uncertainty else None
    analysis = (
        analysis_of(fit, effects, errors, uncertainty) if uncertainty and stderr != "bayesian" else None
    )
    details = Details(
        coefficients_of(fit, effects, task.schemas, uncertainty, analysis),
        fit.freedom,
        solution.evidence,
        curves=list(fit.curves),
        notes=notes_of(fit, effects, task, uncertainty),
        likelihood=likelihood_of(fit, task) if problem.reweighted is None else None,
        analysis=analysis,
    )
    if (freedom := fit.term_freedom()) is not None:
        for effect, used in zip(effects, freedom.tolist()):
            details.freedom[effect.term_id] = details.freedom.get(effect.term_id, 0.0) + used
    # Leverage is read with the rows' own weights, so a covariance that was made with others cannot serve.
    has_own_weights = problem.reweighted is None and (fit.objective.depends_on_residual or problem.aim.family)
    if covariance and covariance.n_columns <= MOST_STORED_COLUMNS and has_own_weights:
        details.covariance = covariance
    if covariance and uncertainty and uncertainty.is_defined:
        details.bands = bands_of(fit, effects, covariance, only_fine=details.covariance is not None)
    if not fit.objective.predicts_mean:
        from regresso.learners.terms.outliers import outliers_of

        details.outlier_count, details.outliers = outliers_of(fit)
    return details


def notes_of(
    fit: TermFit, effects: tuple[Effect, ...], task: Task, uncertainty: Uncertainty | None
) -> list[notes.Note]:
    found = [*fit.notes, *(uncertainty.notes if uncertainty else ())]
    # A penalty decides how collinear columns share their effect, so then there is nothing to warn of.
    if fit.solution.groups and not fit.is_penalised:
        names = [effect.term.name for effect in effects for _ in range(effect.term.size)]
        # Several sets of levels may tie the same terms together.
        tied = dict.fromkeys(tuple(dict.fromkeys(names[at] for at in group)) for group in fit.solution.groups)
        found += map(notes.collinear, tied)
    found += one_sided_notes(fit, task.schemas)
    if separation := fit.solution.evidence.separation:
        labels = [label for effect in effects for label in _column_labels(effect, task.schemas)]
        found.append(
            notes.separation(dict.fromkeys(labels[at] for at in separation.columns), separation.rows)
        )
    if has_too_small_a_scale(fit):
        found.append(notes.small_scale(fit.objective.name))
    elif uncertainty and not uncertainty.is_defined:
        found.append(notes.undefined_errors(uncertainty.method))
    if not fit.solution.evidence.converged:
        found.append(notes.not_converged())
    return found


def _column_labels(effect: Effect, schemas: Mapping[str, ColumnSchema]) -> list[str]:
    labels = conversion_of(effect.term, schemas, {}, None, penalised=False).labels
    return labels if len(labels) == effect.term.size else [effect.term.name] * effect.term.size


def bands_of(
    fit: TermFit, effects: tuple[Effect, ...], covariance: Covariance, only_fine: bool
) -> dict[int, Band]:
    """By term. A fine layer on a curve has none of its own."""
    bands = {}
    for term, effect, columns in zip(fit.problem.terms, effects, fit.problem.columns):
        if len(effect.term.arguments) > 1 or (only_fine and not term.is_fine):
            continue
        basis = effect.term.factors[0].basis
        if term.is_fine and basis.shape == "levels":
            at = basis.grid(0.0, 0.0, BAND_POINTS)
            bands[effect.term_id] = Band(at, covariance.fine_stderrs(columns)[: len(at)])
        elif not term.is_fine:
            spread = fit.problem.training.distribution(effect.term.arguments[0])
            low, high = spread.values[[0, -1]].tolist() if len(spread.values) else (0.0, 0.0)
            # A line turns about its mean, so three points give its whole band.
            is_line = basis.shape == "line"
            at = np.unique([low, spread.mean, high]) if is_line else basis.grid(low, high, BAND_POINTS)
            bands[effect.term_id] = Band(at, covariance.band(columns, basis.evaluate(at)))
    return bands


def coefficients_of(
    fit: TermFit,
    effects: tuple[Effect, ...],
    schemas: Mapping[str, ColumnSchema],
    uncertainty: Uncertainty | None,
    analysis: Analysis | None,
) -> Coefficients:
    problem, solution = fit.problem, fit.solution
    few, n_dense = problem.training.rows(SLOPE_ROWS), len(problem.dense_terms)
    conversions = [
        conversion_of(effect.term, schemas, few.inputs, few.weights, penalised=term.prior is not None)
        for term, effect in zip(problem.terms[:n_dense], effects)
    ]
    columns, width = problem.columns[:n_dense], problem.design.shape[1]
    root = uncertainty.covariance.root() if uncertainty else np.full((width + 1, 1), np.nan)
    factor = None if fit.is_penalised else solution.factor
    if factor:
        root[_undetermined(factor, solution.groups)] = np.nan
    if separation := solution.evidence.separation:
        root[[0] * separation.intercept + [1 + at for at in separation.columns]] = np.nan
        if separation.rows >= problem.training.count - fit.freedom:  # No rows are left to tell of the others.
            root[:] = np.nan
    high = np.append(solution.intercept, fit.coef[:width])
    low = np.zeros_like(high) if solution.low is None else solution.low[:, 0]
    labels, estimates, root = reported(conversions, columns, high, low, root)
    stderrs = np.hypot.reduce(root, axis=1, initial=0.0)
    for effect, at in zip(effects[n_dense:], problem.columns[n_dense:]):
        if uncertainty and len(effect.term.factors) == 1 and effect.term.has_levels:
            labels += conversion_of(effect.term, schemas, {}, None, penalised=False).labels
            estimates = np.append(estimates, effect.coef)
            stderrs = np.append(stderrs, uncertainty.covariance.fine_stderrs(at))
    if problem.intercept:
        labels[1:] = [f"`{label}`" if label == labels[0] else label for label in labels[1:]]
    inflation = None
    if factor and uncertainty and fit.objective.is_quadratic:
        inflation = _inflation(factor, solution.groups, uncertainty.covariance.bread, conversions, columns)
    shown = slice(0 if problem.intercept else 1, None)
    found = Coefficients.of(
        labels[shown],
        estimates[shown],
        stderrs[shown],
        uncertainty.dof if uncertainty else max(problem.training.count - fit.freedom, 0),
        uncertainty.method if uncertainty else None,
        problem.intercept,
        None if inflation is None else inflation[shown],
    )
    # An average slope of zero is no sign that a curve is flat, so its p-value is that of the whole curve, if any.
    places = np.cumsum([problem.intercept, *(len(own.labels) for own in conversions)]).tolist()
    p_values = {
        places[at]: analysis.terms[at].p_value if analysis else None
        for at, own in enumerate(conversions)
        if own.is_average_slope
    }
    found = replace(
        found,
        p_values=p_values,
        dofs=tuple(uncertainty.dofs(root[shown]).tolist()) if uncertainty and uncertainty.dofs_of else (),
    )
    return found.with_root(root[shown], widths_of(conversions)[shown]) if analysis else found


def _undetermined(factor: Factor, groups: list[np.ndarray]) -> np.ndarray:
    """Which of `[intercept, coef]` the data do not determine."""
    undetermined = np.ones(factor.n_features + 1, dtype=bool)
    undetermined[1 + factor.basis] = False
    for group in groups:
        undetermined[1 + group] = True
    centre = factor.shift + factor.offset
    constants = centre[factor.dependent] - centre[factor.basis] @ factor.combinations
    sizes = factor.norms[factor.dependent] / factor.weight**0.5
    undetermined[0] = (np.abs(constants) > CONSTANT_SHARE * sizes).any()
    return undetermined


def _inflation(
    factor: Factor,
    groups: list[np.ndarray],
    bread: np.ndarray,
    conversions: list[Conversion],
    columns: list[slice],
) -> np.ndarray:
    """Each reported coefficient's variance, over what it would be were its column unrelated to the others."""
    root, found = factor.root(), [np.array([np.nan])]
    bread = np.where(_undetermined(factor, groups)[1:, None], np.nan, bread)
    for conversion, at in zip(conversions, columns):
        matrix = conversion.matrix.astype(np.float64)
        reported_columns = root[:, at] / matrix if matrix.ndim == 1 else root[:, at] @ np.linalg.inv(matrix)
        lengths = np.hypot.reduce(reported_columns, axis=0, initial=0.0)
        deviations = np.hypot.reduce(conversion.convert(bread[at])[0], axis=1, initial=0.0)
        found.append(np.square(lengths * deviations))
    return np.concatenate(found)
