"""The textbook figures of a fit to its own training rows."""

from msgspec.structs import replace

from regresso.data.training import Training
from regresso.learners.details import Details
from regresso.modelfile.results import Statistics
from regresso.predictors.ensemble import Predictor
from regresso.validation.scores import Spread, r_squared

# Where the fit did not sum its residuals, they are taken on this many rows; on fewer for an ensemble, which is slow.
ADDITIVE_ROWS, ENSEMBLE_ROWS = 100_000, 5000


def training_statistics(
    predictor: Predictor, details: Details, training: Training, rows: int, skipped: int
) -> Statistics:
    """On the scale where terms add, unless that is a link. R² is uncentred without an intercept.

    `rows` counts copies that were merged.
    """
    if details.statistics:
        return replace(details.statistics, skipped_rows=details.statistics.skipped_rows + skipped)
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
