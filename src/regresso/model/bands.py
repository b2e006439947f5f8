"""The confidence band of a model's predictions, from the covariance of its coefficients."""

import numpy as np
from scipy.special import stdtrit

from regresso.errors import RegressoError
from regresso.learners.terms.describe import MOST_STORED_COLUMNS
from regresso.linalg.designs.terms import TermDesign
from regresso.modelfile.record import ModelRecord
from regresso.terms.expression import Inputs
from regresso.terms.term import BoundTerm


def band_of(record: ModelRecord, inputs: Inputs, n_rows: int, level: float) -> tuple[np.ndarray, np.ndarray]:
    """For one unit of any exposure. It is symmetric on the scale where terms add."""
    own, covariance = record.predictor.curve or record.additive("Bands for the mean"), record.covariance
    if covariance is None:
        is_absorbed = record.analysis and record.analysis.absorbed
        reason = (
            "absorbs fixed effects, whose errors are not worked out"
            if is_absorbed
            else "has no standard errors"
            if record.coefficients.method is None
            else f"keeps none, as it has over {MOST_STORED_COLUMNS} columns or was fitted with other weights"
        )
        raise RegressoError(
            f"A band for the mean needs the coefficients' covariance, and this model {reason}."
        )
    additive, design, transform = own.additive, own.design(inputs, n_rows), own.transform
    variance = additive.unknown_variance(inputs, n_rows) if additive else np.zeros(n_rows)
    if additive and additive.forecast_variance:
        variance += additive.forecast_variance[0].values(inputs)
    for effect in additive.effects if additive else ():
        if effect.is_fine and effect.deviations is not None:
            variance += effect.term.values(inputs).squared().combine(np.square(effect.deviations))
    if transform.function == "log" and not transform.is_link and transform.correction is not None:
        variance += transform.variance_of_smearing(transform.noise, record.statistics.rows)
    random = (
        [e.term for e in additive.effects if e.is_fine] if additive and covariance.ties is not None else []
    )
    fine = TermDesign([BoundTerm(term, inputs) for term in random], n_rows) if random else None
    dof = record.coefficients.each_dof.min(initial=record.coefficients.dof)
    reach = stdtrit(dof, (1 + level) / 2) * np.hypot(covariance.stderrs(design, fine), np.sqrt(variance))
    centre = own.total(inputs, n_rows)
    return transform.predict(centre - reach), transform.predict(centre + reach)
