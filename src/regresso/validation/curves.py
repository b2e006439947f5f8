"""Training and validation error along a setting, and choosing from it."""

import numpy as np

from regresso.records import Record, require


class Curve(Record, frozen=True):
    """Root mean squared errors at each of `values`, with the length of the fitted coefficients."""

    over: str
    values: np.ndarray
    train_rmse: np.ndarray
    validation_rmse: np.ndarray
    validation_stderr: np.ndarray
    coefficient_norm: np.ndarray | None = None
    chosen: float | None = None

    def __post_init__(self) -> None:
        columns = self.train_rmse, self.validation_rmse, self.validation_stderr, self.coefficient_norm
        require(
            self.values.ndim == 1 and all(c is None or c.shape == self.values.shape for c in columns),
            "a curve is ragged",
        )

    @classmethod
    def of(cls, over: str, values: np.ndarray, errors: np.ndarray, best: int) -> "Curve":
        """From the four rows that `fold_errors` gives."""
        return cls(
            over, values.astype(np.float64), errors[0], errors[1], errors[2], errors[3], float(values[best])
        )

    def columns(self) -> dict[str, np.ndarray]:
        names = ("train_rmse", "validation_rmse", "validation_stderr", "coefficient_norm")
        return {self.over.split()[0]: self.values} | {
            n: getattr(self, n) for n in names if getattr(self, n) is not None
        }


def pooled(squares: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The RMSE over all folds and its standard error, from each fold's (axis 0) sum of squares and weight."""
    shares = (weights / weights.sum()).reshape(-1, *[1] * (squares.ndim - 1))
    means = squares / (shares * weights.sum())
    mean = (shares * means).sum(axis=0)
    spread = (shares * (means / np.where(mean > 0, mean, 1.0) - 1) ** 2).sum(axis=0) / max(
        len(weights) - 1, 1
    )
    return np.sqrt(mean), np.sqrt(mean * spread) / 2


def choose(rmse: np.ndarray, stderr: np.ndarray, one_se: bool, floor: float = 0.0) -> int:
    """The best of settings that are listed simplest first or, by `one_se`, the first within a standard error of it.

    Errors that differ by less than `floor` are ties.
    """
    best = int(np.argmin(rmse))
    return int(np.argmax(rmse <= rmse[best] + one_se * stderr[best] + floor))
