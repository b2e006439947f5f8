"""A linear fit's residuals on any rows, and what is summed from them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from regresso.data.rows import Rows
from regresso.linalg.dataset import Dataset
from regresso.linalg.moments import Moments
from regresso.predictors.transform import TargetTransform
from regresso.terms.term import Term
from regresso.validation.scores import Spread


@dataclass(frozen=True)
class ResidualSums:
    """`growth` is as `TargetTransform.growth` has it."""

    target: Spread
    residuals: Spread
    growth: Spread

    def __add__(self, other: "ResidualSums") -> "ResidualSums":
        return ResidualSums(
            self.target + other.target, self.residuals + other.residuals, self.growth + other.growth
        )

    def centred(self, unit: float) -> "ResidualSums":
        """As if the residuals' mean had been taken from them."""
        growth = (
            math.expm1(math.log1p(self.growth.mean) - self.residuals.mean * unit) if self.growth.mean else 0.0
        )
        return ResidualSums(self.target, replace(self.residuals, mean=0.0), replace(self.growth, mean=growth))


@dataclass(frozen=True)
class Residuals:
    """`(y - shift[-1]) - (X - shift[:-1]) @ coef - constant`: about a pilot, a large intercept cancels nothing."""

    terms: list[Term]
    transform: TargetTransform
    shift: np.ndarray
    coef: np.ndarray
    constant: float = 0.0

    def on(self, rows: Rows) -> np.ndarray:
        fitted = rows.design(self.terms).matvec_about(self.shift[:-1], self.coef)
        return self.transform.forward(rows.target) - self.shift[-1] - fitted - self.constant

    def with_dataset(self, rows: Rows) -> tuple[Dataset, np.ndarray]:
        return rows.dataset(self.terms, self.transform.response), self.on(rows)

    def less(self, constant: float) -> "Residuals":
        return replace(self, constant=self.constant + float(constant))

    def sums(self, rows: Rows, values: np.ndarray | None = None) -> ResidualSums:
        """Pass the `values` on these rows if they are at hand."""
        values = self.on(rows) if values is None else values
        is_log = self.transform.function == "log"
        return ResidualSums(
            Spread.of(self.transform.forward(rows.target), rows.weights),
            Spread.of(values, rows.weights),
            Spread.of(self.transform.growth(values), rows.weights) if is_log else Spread(1.0, 0.0, 0.0),
        )

    def sums_from(self, moments: Moments) -> ResidualSums | None:
        """Without a pass, unless the transform needs one or the moments would leave fewer than 12 digits."""
        both, weight = np.append(-self.coef, 1.0), moments.weight
        with np.errstate(over="ignore", invalid="ignore"):
            squares, bound = both @ moments.cross @ both, np.abs(both) @ np.abs(moments.cross) @ np.abs(both)
        if self.transform.function == "log" or not 1e-250 < 1e-4 * bound < squares < np.inf:
            return None
        mean = both @ ((moments.shift - self.shift) + moments.offset) - self.constant
        target = Spread(weight, float(moments.mean[-1]), float(moments.yy[0, 0] / weight) ** 0.5)
        return ResidualSums(
            target, Spread(weight, float(mean), float(squares / weight) ** 0.5), Spread(1.0, 0.0, 0.0)
        )
