"""What a model says of its coefficients beyond their table: tests, and their covariance."""

import numpy as np

from regresso.errors import RegressoError
from regresso.inference.hypotheses import root_of
from regresso.learners.catalogue import saved_entry
from regresso.modelfile.record import ModelRecord
from regresso.modelfile.results import Analysis


def analysis_of(record: ModelRecord, what: str) -> Analysis:
    if record.analysis:
        return record.analysis
    if record.groups:
        raise RegressoError(f"{what} is for one group at a time. Take its model with `model.group(level)`.")
    if saved_entry(record.learner).tests_coefficients and record.coefficients.method:
        raise RegressoError(f"{what} needs figures that this model was saved without. Fit it again.")
    reason = (
        "chose its terms by these same rows, so tests would overstate them"
        if record.coefficients.method
        else "has no standard errors"
    )
    raise RegressoError(f"{what} is for formulas and the linear model. The {record.learner} model {reason}.")


def covariance_of(record: ModelRecord) -> np.ndarray:
    """NaN stands for undefined."""
    analysis_of(record, "`covariance`")
    found = record.coefficients
    defined = np.array([at for at, stderr in enumerate(found.stderrs) if stderr is not None], dtype=np.intp)
    matrix = np.full((len(found.terms),) * 2, np.nan)
    if len(defined):
        root = root_of(found, defined)
        matrix[np.ix_(defined, defined)] = root @ root.T
    return matrix
