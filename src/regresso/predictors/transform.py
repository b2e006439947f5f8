"""The scale on which terms add up, and the way back to unbiased predictions in the target's units."""

import math
from typing import Literal

import numpy as np
from msgspec.structs import replace
from scipy.special import expit, logit

from regresso.bases import Spline
from regresso.data.limits import Limits
from regresso.data.rows import Rows
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective
from regresso.records import Record, require

# A correction leaves a log model's prediction at least this share of its distance from the lowest value.
KEPT_SHARE = 0.01
# The exponential of more than this would overflow.
LARGEST_EXPONENT = 700


class TargetTransform(Record, frozen=True):
    """Terms add up to `z = f(y + shift) / unit`, and predictions are `backward(z) + slope(z) * correction(z)`.

    Undoing `f` alone would give about the median. The correction, a constant or a curve through `spline`,
    restores the mean; `noise` is the variance of `z` about the fit. The correction cannot take a prediction
    below `least`, the lowest value that the target can have, and no prediction passes the `ceiling`.

    If `f` `is_link`, the terms add up to `f` of the mean, which needs no correction. Predictions and their bounds
    stay from `lowest` to `highest`, which the target itself cannot pass.
    """

    function: Literal["identity", "sqrt", "log", "logit"] = "identity"
    shift: float = 0.0
    unit: float = 1.0
    noise: float = 0.0
    correction: np.ndarray | None = None
    spline: Spline | None = None
    ceiling: float | None = None
    least: float = 0.0
    is_link: bool = False
    lowest: float | None = None
    highest: float | None = None

    def __post_init__(self) -> None:
        size = self.spline.size if self.spline else 1
        require(
            self.correction is None or self.correction.shape == (size,),
            "the transform's correction has the wrong size",
        )
        require(self.unit > 0 and self.noise >= 0, "the transform's unit or noise is out of range")

    @classmethod
    def named(cls, function: str | None, shift: float = 0.0) -> "TargetTransform":
        """The transform of a formula's left-hand side."""
        if function in (None, "sqrt"):
            return cls("sqrt" if function else "identity")
        return cls(
            "log",
            shift + (function == "log1p"),
            {"log2": math.log(2), "log10": math.log(10)}.get(str(function), 1.0),
        )

    @classmethod
    def of_link(cls, objective: Objective) -> "TargetTransform":
        """From the values that an objective fits to the predictions that they stand for."""
        if not isinstance(objective, Family):
            return cls()
        ends = objective.target_range.low, objective.target_range.high
        lowest, highest = (end if objective.can_leave_range and math.isfinite(end) else None for end in ends)
        return cls(objective.link_name, is_link=True, lowest=lowest, highest=highest)  # type: ignore[arg-type]

    def within(self, limits: Limits) -> "TargetTransform":
        """Without any limit that the way back keeps anyway."""
        lowest, highest = limits
        if lowest == 0 and self.function != "identity" and not self.shift:
            lowest = None
        return replace(
            self,
            lowest=self.lowest if lowest is None else lowest,
            highest=self.highest if highest is None else highest,
        )

    def limited(self, y: np.ndarray) -> np.ndarray:
        return y if self.lowest is None and self.highest is None else np.clip(y, self.lowest, self.highest)

    def describe(self, target: str) -> str:
        if self.function == "identity":
            return target
        if self.is_link:
            return f"{self.function}(mean {target})"
        base = "" if self.unit == 1 else round(math.exp(self.unit))
        return f"{self.function}{base}({target}{f' + {self.shift:g}' if self.shift else ''})"

    def admits(self, y: np.ndarray) -> np.ndarray:
        if self.function == "identity":
            return np.ones(len(y), dtype=bool)
        if self.function == "logit":
            return (y > 0) & (y < 1)
        return y >= 0 if self.function == "sqrt" else y + self.shift > 0

    def forward(self, y: np.ndarray) -> np.ndarray:
        if self.function == "identity":
            return y
        if self.function == "sqrt":
            return np.sqrt(np.maximum(y, 0))
        if self.function == "logit":
            return logit(np.clip(y, 1e-300, 1 - 1e-16))
        return np.log(np.maximum(y + self.shift, 1e-300)) / self.unit

    @np.errstate(over="ignore")
    def backward(self, z: np.ndarray) -> np.ndarray:
        if self.function == "identity":
            return z
        if self.function == "sqrt":
            return np.square(np.maximum(z, 0))
        if self.function == "logit":
            return expit(z)
        return np.exp(np.minimum(z * self.unit, LARGEST_EXPONENT)) - self.shift

    def slope(self, z: np.ndarray) -> np.ndarray:
        """About the derivative of `backward`, and never zero."""
        if self.function == "identity":
            return np.ones_like(z)
        if self.function == "sqrt":
            return 2 * np.sqrt(self.backward(z) + self.noise + 1e-300)
        if self.function == "logit":
            return expit(z) * expit(-z) + 1e-300
        return np.exp(np.clip(z * self.unit, -LARGEST_EXPONENT, LARGEST_EXPONENT))

    def slope_at(self, predictions: np.ndarray) -> np.ndarray:
        """It turns a small deviation on this scale into one in the target's units."""
        return self.slope(self.forward(predictions))

    def response(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        """The target of some `Rows` on this scale, and their weights."""
        return self.forward(rows.target), rows.weights

    def growth(self, residuals: np.ndarray) -> np.ndarray:
        """Under a log, what each residual adds to its prediction, as a share of it."""
        return np.expm1(residuals * self.unit) if self.function == "log" else np.zeros(len(residuals))

    def variance_of_smearing(self, noise: np.ndarray | float, rows: np.ndarray | float) -> np.ndarray:
        """Under a log, the factor that turns a median into a mean is estimated too. This holds for normal noise."""
        noise = np.minimum(noise * self.unit**2, 100.0)
        return (np.expm1(noise) - noise) / (rows * self.unit**2)

    def smeared(self, rmse: float, growth: float, is_ever_negative: bool) -> "TargetTransform":
        """With Duan's (1983) constant correction, the mean `growth`, which holds where residuals are alike."""
        correction = np.array([growth]) if self.function == "log" else None
        return replace(
            self, noise=rmse**2, correction=correction, least=-self.shift if is_ever_negative else 0.0
        )

    @np.errstate(over="ignore")
    def predict(self, z: np.ndarray) -> np.ndarray:
        y = self.backward(z) + self.noise if self.function == "sqrt" else self.backward(z)
        if self.correction is not None:
            y = y + self.slope(z) * (
                self.spline.evaluate(z).combine(self.correction) if self.spline else self.correction
            )
            if self.function != "identity":
                kept = KEPT_SHARE * (self.backward(z) - self.least) if self.function == "log" else 0.0
                y = np.maximum(y, self.least + kept)
        return self.limited(y if self.ceiling is None else np.minimum(y, self.ceiling))
