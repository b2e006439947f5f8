"""The textbook figures of a fit to its own training rows."""

from dataclasses import replace

from msgspec import structs

from regresso import notes
from regresso.data.training import Training
from regresso.inference.wald import NORMAL_DOF, upper_tail
from regresso.learners.details import Details
from regresso.modelfile.results import Statistics
from regresso.predictors.ensemble import Predictor
from regresso.validation.scores import Spread, r_squared

# Where the fit did not sum its residuals, they are taken on this many rows; on fewer for an ensemble, which is slow.
ADDITIVE_ROWS, ENSEMBLE_ROWS = 100_000, 5000
# Known errors are called into question if chi-squared lies this far into either tail.
UNLIKELY = 0.001


def training_statistics(
    predictor: Predictor, details: Details, training: Training, rows: int, skipped: int
) -> Statistics:
    """On the scale where terms add, unless that is a link. R² is uncentred without an intercept.

    `rows` counts copies that were merged.
    """
    if details.statistics:
        return structs.replace(details.statistics, skipped_rows=details.statistics.skipped_rows + skipped)
    if details.spreads:
        target, residuals = details.spreads
    else:
        sample = training.rows(ADDITIVE_ROWS if predictor.additive else ENSEMBLE_ROWS)
        truth, fitted = predictor.fitted_scale(sample.inputs, sample.target, sample.count)
        weights = sample.weights
        if predictor.transform.is_link:
            truth, fitted, weights = (
                sample.as_totals(truth),
                sample.as_totals(fitted),
                sample.weights_of_totals(),
            )
        target, residuals = Spread.of(truth, weights), Spread.of(truth - fitted, weights)
    centred = details.coefficients.has_intercept or not predictor.additive
    r2 = r_squared(residuals.size, target.deviation if centred else target.size)
    left = 0 if details.dof is None else training.count - details.dof
    adjusted = None if r2 is None or left <= 0 else 1 - (1 - r2) * (training.count - centred) / left
    # Weights were scaled to average 1, so this is the deviation of a row of average weight.
    sigma = residuals.size * (training.count / left) ** 0.5 if left > 0 else None
    return Statistics(rows, skipped, details.dof, r2, adjusted, sigma)


def with_chi_squared(details: Details, count: int) -> Details:
    """For known errors, whose deviance is chi-squared."""
    squares, left = details.likelihood and details.likelihood.deviance, count - (details.dof or 0)
    if not (details.analysis and isinstance(squares, float) and left > 0):
        return details
    p_value = float(upper_tail(squares, left, NORMAL_DOF))
    figures = {"chi_squared": squares, "reduced_chi_squared": squares / left, "chi_squared_p_value": p_value}
    return replace(
        details,
        analysis=structs.replace(details.analysis, figures=details.analysis.figures | figures),
        notes=details.notes
        + [notes.unlike_errors((squares / left) ** 0.5)] * (min(p_value, 1 - p_value) < UNLIKELY),
    )
