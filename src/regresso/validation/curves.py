"""Training and validation error along a setting, and choosing from it."""

from typing import Literal

import numpy as np

from regresso.records import Record, require

Setting = Literal["degree", "penalty", "rows"]


class CurveErrors(Record, frozen=True):
    """Training and validation error along a curve, in the `measure` that names them."""

    measure: str
    train: np.ndarray
    validation: np.ndarray
    stderr: np.ndarray


class Curve(Record, frozen=True):
    """Root mean squared errors at each of the `values` of a `setting`, with the length of the fitted coefficients.

    A degree belongs to a `term`. A robust fit chooses by its own `loss`, which it gives as well. A family's
    penalty has its deviance alone.
    """

    setting: Setting
    values: np.ndarray
    train_rmse: np.ndarray | None
    validation_rmse: np.ndarray | None
    validation_stderr: np.ndarray | None
    coefficient_norm: np.ndarray | None = None
    chosen: float | None = None
    term: str = ""
    loss: CurveErrors | None = None

    def __post_init__(self) -> None:
        shapes = {values.shape for values in self.columns().values()}
        require(self.values.ndim == 1 and len(shapes) == 1, "a curve is ragged")
        rmse = self.train_rmse, self.validation_rmse, self.validation_stderr
        require(self.loss or all(own is not None for own in rmse), "a curve has no errors")

    @classmethod
    def of(
        cls, setting: Setting, values: np.ndarray, errors: np.ndarray, best: int, term: str = "",
        loss: CurveErrors | None = None,
    ) -> "Curve":  # fmt: skip
        """From rows of training RMSE, validation RMSE, its standard error and the coefficients' length."""
        train, validation, stderr, norm = errors
        return cls(
            setting,
            values.astype(np.float64),
            train,
            validation,
            stderr,
            norm,
            float(values[best]),
            term,
            loss,
        )

    @property
    def over(self) -> str:
        """The setting as people read it."""
        return f"{self.setting} of {self.term}" if self.term else self.setting

    @property
    def errors(self) -> CurveErrors:
        """Those by which the setting is judged."""
        found = self.columns()
        return self.loss or CurveErrors(
            "RMSE", found["train_rmse"], found["validation_rmse"], found["validation_stderr"]
        )

    def columns(self) -> dict[str, np.ndarray]:
        found = {
            self.setting: self.values,
            "train_rmse": self.train_rmse,
            "validation_rmse": self.validation_rmse,
            "validation_stderr": self.validation_stderr,
            "coefficient_norm": self.coefficient_norm,
        }
        if self.loss:
            found |= {
                "train_loss": self.loss.train,
                "validation_loss": self.loss.validation,
                "loss_stderr": self.loss.stderr,
            }
        return {name: values for name, values in found.items() if values is not None}


def pooled(squares: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The RMSE over all folds and its standard error, from each fold's (axis 0) sum of squares and weight."""
    shares = (weights / weights.sum()).reshape(-1, *[1] * (squares.ndim - 1))
    means = squares / (shares * weights.sum())
    mean = (shares * means).sum(axis=0)
    spread = (shares * (means / np.where(mean > 0, mean, 1.0) - 1) ** 2).sum(axis=0) / max(
        len(weights) - 1, 1
    )
    return np.sqrt(mean), np.sqrt(mean * spread) / 2


def choose(errors: np.ndarray, stderr: np.ndarray, one_se: bool, floor: float = 0.0) -> int:
    """The best of settings that are listed simplest first or, by `one_se`, the first within a standard error of it.

    Errors that differ by less than `floor` are ties.
    """
    best = int(np.argmin(errors))
    return int(np.argmax(errors <= errors[best] + one_se * stderr[best] + floor))
