"""Splines without a penalty, whose columns are those of `bs` and `ns` in R."""

import math
from typing import TYPE_CHECKING

import numpy as np

from regresso.bases.base import BaseBasis
from regresso.linalg.designs.terms import Values
from regresso.records import require

if TYPE_CHECKING:
    from regresso.graph import Node, Quantity


class RegressionSpline(BaseBasis, frozen=True, tag="regression spline"):
    """`pieces` has polynomials by interval, power and column, in the distance from the interval's knot.

    The first interval lies below the first of the `knots`, and the last above the last one. The distance is in
    units of the knots' whole range. `kind` is "bs" or "ns".
    """

    kind: str
    knots: np.ndarray
    pieces: np.ndarray

    def __post_init__(self) -> None:
        is_ordered = self.knots.ndim == 1 and len(self.knots) > 1 and (np.diff(self.knots) > 0).all()
        require(is_ordered, "a spline's knots are too few or out of order")
        is_whole = self.pieces.ndim == 3 and self.pieces.size and len(self.pieces) == len(self.knots) + 1
        require(is_whole, "a spline's pieces do not match its knots")

    @classmethod
    def of(cls, kind: str, inner: list[float], low: float, high: float, degree: int) -> "RegressionSpline":
        """The first B-spline is left out, as the intercept stands for it. `inner` knots may repeat."""
        from scipy.interpolate import BSpline

        all_knots = np.array([low] * (degree + 1) + inner + [high] * (degree + 1))
        scaled = (all_knots - low) / (high - low)
        splines = BSpline(scaled, np.eye(len(scaled) - degree - 1)[:, 1:], degree)
        knots, first = np.unique(all_knots, return_index=True)
        origins = scaled[np.append(0, first)]
        pieces = np.stack(
            [splines(origins, power) / math.factorial(power) for power in range(degree + 1)], axis=1
        )
        if kind == "ns":  # A natural spline has no curvature at either end, and goes on straight.
            pieces = pieces @ np.linalg.qr(pieces[[0, -1], 2].T, mode="complete")[0][:, 2:]
            pieces[[0, -1], 2:] = 0.0
        return cls(kind, knots, pieces)

    @property
    def size(self) -> int:
        return self.pieces.shape[2]

    @property
    def _origins(self) -> np.ndarray:
        return np.append(self.knots[0], self.knots)

    def evaluate(self, x: np.ndarray) -> Values:
        interval = np.searchsorted(self.knots, x, "right")
        distance = (x - self._origins[interval]) / (self.knots[-1] - self.knots[0])
        values = np.zeros((self.size, len(x)))
        for coefficients in self.pieces.transpose(1, 2, 0)[::-1]:
            values *= distance
            values += coefficients.take(interval, axis=1)
        return Values(values)

    def labels(self, *names: str) -> list[str]:
        return super().labels(f"{self.kind}({names[0]})")

    def _export(self, pieces: np.ndarray, x: "Node") -> "Node":
        from regresso.graph import entries, horner, rank

        interval, powers = rank(x, self.knots), pieces.shape[1]
        distance = (x - entries(self._origins, interval, [0])[0]) / (self.knots[-1] - self.knots[0])
        return horner(entries(pieces, interval * powers, range(powers)), distance)

    def export_columns(self, *arguments: "Node") -> "list[Node]":
        return [self._export(self.pieces[..., at], arguments[0]) for at in range(self.size)]

    def export_sum(self, coef: np.ndarray, *arguments: "Quantity") -> "Node":
        return self._export(self.pieces @ coef, arguments[0].value)
