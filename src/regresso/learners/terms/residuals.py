"""A fit's residuals on any rows, and what is summed from them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from regresso.data.designs import design_of
from regresso.data.rows import Rows
from regresso.linalg.designs.terms import TermDesign
from regresso.linalg.moments import Moments
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import Expression
from regresso.terms.term import Term
from regresso.validation.scores import Spread

# Squared residuals under this share of the terms that cancel in them keep fewer than 12 digits in the moments.
LEAST_SHARE = 1e-4


@dataclass(frozen=True)
class ResidualSums:
    """The spreads of the transformed target and of its residuals. `growth` is as `TargetTransform.growth` has it."""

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
    offset: Expression | None = None

    def fitted(self, rows: Rows) -> np.ndarray:
        """The sum of the terms, without the offset."""
        return design_of(rows, self.terms).matvec_about(self.shift[:-1], self.coef) + (
            self.shift[-1] + self.constant
        )

    def on(self, rows: Rows, design: TermDesign | None = None) -> np.ndarray:
        """Pass the terms' `design` on these rows if it is at hand."""
        fitted = (design or design_of(rows, self.terms)).matvec_about(self.shift[:-1], self.coef)
        if self.offset:
            fitted = fitted + self.offset.evaluate(rows.inputs)
        return self.transform.forward(rows.target) - self.shift[-1] - fitted - self.constant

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
        """Without a pass, unless the transform needs one or the moments would lose too many digits."""
        both, weight = np.append(-self.coef, 1.0), moments.weight
        with np.errstate(over="ignore", invalid="ignore"):
            squares, bound = both @ moments.cross @ both, np.abs(both) @ np.abs(moments.cross) @ np.abs(both)
        if (
            self.transform.function == "log"
            or self.offset
            or not 1e-250 < LEAST_SHARE * bound < squares < np.inf
        ):
            return None
        mean = both @ ((moments.shift - self.shift) + moments.offset) - self.constant
        target = Spread(weight, float(moments.mean[-1]), float(moments.yy[0, 0] / weight) ** 0.5)
        return ResidualSums(
            target, Spread(weight, float(mean), float(squares / weight) ** 0.5), Spread(1.0, 0.0, 0.0)
        )
