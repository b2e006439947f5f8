"""How far predictions are from the truth."""

import numpy as np

from regresso.records import Record


class Scores(Record, frozen=True):
    """`r2` is None where the target does not vary."""

    rows: int
    rmse: float
    mae: float
    r2: float | None
    rmse_stderr: float


def root_mean_square(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    size = float(np.abs(values).max(initial=0.0))
    return size and size * float(np.average(np.square(values / size), weights=weights)) ** 0.5


def rmse_pulls(errors: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Each row's first-order effect on the RMSE. They sum to zero, and their spread gives its standard error."""
    rmse = root_mean_square(errors, weights)
    return (
        (np.square(errors / (rmse or 1.0)) - 1)
        * (rmse / 2)
        * (1 / len(errors) if weights is None else weights / weights.sum())
    )


def score(truth: np.ndarray, errors: np.ndarray, weights: np.ndarray | None = None) -> Scores:
    rmse = root_mean_square(errors, weights)
    shifted = truth - truth[0]
    spread = root_mean_square(shifted - np.average(shifted, weights=weights), weights)
    stderr = root_mean_square(rmse_pulls(errors, weights)) * len(errors) ** 0.5
    mae = float(np.average(np.abs(errors), weights=weights))
    return Scores(len(truth), rmse, mae, 1 - (rmse / spread) ** 2 if spread else None, stderr)
