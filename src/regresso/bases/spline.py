"""B-splines, and where to put their knots."""

from functools import cached_property

import numpy as np

from regresso.linalg.designs.terms import Values
from regresso.records import Record, require

# Knots follow the rows, but this share is spread evenly, so that sparse tails get some too.
EVEN_SHARE = 0.25


class Spline(Record, frozen=True, tag="spline"):
    """B-splines between `knots`, constant beyond them or, if `cyclic`, repeating.

    A missing value has a last column of its own if `missing`, and otherwise a row of zeros.
    """

    knots: np.ndarray
    degree: int = 3
    cyclic: bool = False
    missing: bool = False

    arity = 1

    def __post_init__(self) -> None:
        require(0 <= self.degree <= 5, "a spline's degree is not from 0 to 5")
        enough = self.knots.ndim == 1 and len(self.knots) > (max(self.degree, 1) + 1 if self.cyclic else 1)
        require(enough and (np.diff(self.knots) > 0).all(), "a spline's knots are too few or out of order")

    @property
    def width(self) -> int:
        return self.degree + 1

    @property
    def functions(self) -> int:
        return len(self.knots) - 1 + (0 if self.cyclic else self.degree)

    @property
    def size(self) -> int:
        return self.functions + self.missing

    @cached_property
    def _padded(self) -> np.ndarray:
        knots, k = self.knots, self.degree
        if self.cyclic:
            period = knots[-1] - knots[0]
            return np.concatenate([knots[len(knots) - 1 - k : -1] - period, knots, knots[1 : k + 1] + period])
        return knots.take(np.arange(-k, len(knots) + k), mode="clip")

    @property
    def centres(self) -> np.ndarray:
        """The coefficients that make the spline equal to `x` (Greville's abscissae)."""
        windows = np.lib.stride_tricks.sliding_window_view(self._padded[1:-1], self.degree)
        return windows.mean(axis=1)[: self.functions]

    @cached_property
    def pieces(self) -> np.ndarray:
        """By interval, function and power: polynomials in the position, 0 to 1, within the interval."""
        t, k, low = self._padded, self.degree, self.knots[:-1, None, None]
        interval, width = (
            np.arange(k + 1, k + len(self.knots))[:, None, None],
            self.knots[1:, None, None] - low,
        )
        pieces = np.ones((len(low), 1, 1))
        for order in range(1, k + 1):  # Cox and de Boor's recurrence, on coefficients.
            lower, pieces = pieces, np.zeros((len(low), order + 1, order + 1))
            ends = interval + np.arange(order)[:, None]
            start = t[ends - order]
            span = t[ends] - start
            pieces[:, 1:, :-1] = lower * ((low - start) / span)
            pieces[:, 1:, 1:] += lower * (width / span)
            falling = -pieces[:, 1:]
            falling[..., :-1] += lower
            pieces[:, :-1] += falling
        return pieces

    def evaluate(self, x: np.ndarray) -> Values:
        from regresso.bases.spline_kernel import evaluate

        if self.cyclic:
            x = self.knots[0] + np.mod(x - self.knots[0], self.knots[-1] - self.knots[0])
        value, index = np.empty((self.width, len(x))), np.empty((self.width, len(x)), dtype=np.uint32)
        # A fresh copy always has the one array type that the kernel is compiled for.
        evaluate(
            np.array(x, dtype=np.float64),
            self.knots.copy(),
            self.pieces,
            self.functions,
            self.missing,
            index,
            value,
        )
        return Values(value, index)


class Distribution:
    """A column's distinct values and the weight on each."""

    def __init__(self, x: np.ndarray, weights: np.ndarray | None = None) -> None:
        present = ~np.isnan(x)
        self.missing = not present.all()
        if weights is None:
            self.values, mass = np.unique(x[present], return_counts=True)
        else:
            self.values, places = np.unique(x[present], return_inverse=True)
            mass = np.bincount(places, weights[present])
        self.count = len(self.values) + self.missing
        self.shares = mass / (mass.sum() or 1)

    @property
    def mean(self) -> float:
        return (
            float(self.values[0] + self.shares @ (self.values - self.values[0])) if len(self.values) else 0.0
        )

    @property
    def deviation(self) -> float:
        reach = float(np.abs(self.values - self.mean).max(initial=0.0))
        return reach and reach * float(self.shares @ ((self.values - self.mean) / reach) ** 2) ** 0.5

    def quantiles(self, levels: np.ndarray | list[float]) -> np.ndarray:
        return np.interp(levels, np.cumsum(self.shares) - self.shares / 2, self.values)

    @cached_property
    def _progress(self) -> np.ndarray:
        """From 0 to 1 along the values: mostly by rank, a little by distance."""
        # A value that many rows share needs one knot, not many.
        shares = np.minimum(self.shares, max(0.1, 2 / len(self.shares)))
        rank = np.cumsum(shares) - shares / 2
        low, middle, high = np.interp([0.1, 0.5, 0.9], rank / shares.sum(), self.values)
        distance = np.arcsinh((self.values - middle) / ((high - low) or 1.0))
        by_rank, by_distance = ((u - u[0]) / (u[-1] - u[0]) for u in (rank, distance))
        return (1 - EVEN_SHARE) * by_rank + EVEN_SHARE * by_distance

    def knots(self, count: int) -> np.ndarray:
        """At most `count` of the values, the least and the greatest among them."""
        if len(self.values) <= count:
            return self.values
        places = np.interp(np.linspace(0, 1, count), self._progress, np.arange(len(self.values)))
        return self.values[np.unique(np.rint(places).astype(np.intp))]

    def spline(self, functions: int, degree: int = 3, gaps: bool = True) -> Spline:
        """A spline of at most that many functions; with as many as there are values, one for each."""
        if len(self.values) <= functions:
            degree = 1
        return Spline(self.knots(max(2, functions + 1 - degree)), degree, missing=self.missing and gaps)
