"""B-splines, and where to put their knots."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from regresso.bases.base import BaseBasis, Shape
from regresso.bases.modes import Modes
from regresso.bases.tails import CURVE_REACH, LINE_REACH, Tail
from regresso.linalg.designs.terms import Values
from regresso.records import require

if TYPE_CHECKING:
    from regresso.graph import Node, Quantity, WeightedLookup

# Knots follow the rows, but this share is spread evenly, so that sparse tails get some too.
EVEN_SHARE = 0.25
# In placing knots, one value counts for at most this share of the rows: however common, it needs only one knot.
MOST_SHARE_OF_VALUE = 0.1


class Spline(BaseBasis, frozen=True, tag="spline"):
    """B-splines between `knots`, constant beyond them or, if `cyclic`, repeating.

    A missing value has a last column of its own if `missing`, and otherwise a row of zeros.
    """

    knots: np.ndarray
    degree: int = 3
    cyclic: bool = False
    missing: bool = False

    has_coefficients = False

    def __post_init__(self) -> None:
        require(0 <= self.degree <= 5, "a spline's degree is not from 0 to 5")
        enough = self.knots.ndim == 1 and len(self.knots) > (max(self.degree, 1) + 1 if self.cyclic else 1)
        require(enough and (np.diff(self.knots) > 0).all(), "a spline's knots are too few or out of order")

    @property
    def width(self) -> int:
        return self.degree + 1

    @property
    def functions(self) -> int:
        """The number of B-splines, which leaves out the column for missing values."""
        return len(self.knots) - 1 + (0 if self.cyclic else self.degree)

    @property
    def size(self) -> int:
        return self.functions + self.missing

    @property
    def shape(self) -> Shape:
        if self.cyclic:
            return "cycle"
        return "line" if self.functions == 2 else "curve"

    @property
    def span(self) -> tuple[float, float] | None:
        return None if self.cyclic else (float(self.knots[0]), float(self.knots[-1]))

    @cached_property
    def _padded(self) -> np.ndarray:
        """The knots with `degree` more at each end, which the recurrence needs: wrapped round, or repeated."""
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
        t, k = self._padded, self.degree
        low = self.knots[:-1, None, None]
        width = self.knots[1:, None, None] - low
        interval = np.arange(k + 1, k + len(self.knots))[:, None, None]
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
        value = np.empty((self.width, len(x)))
        index = np.empty((self.width, len(x)), dtype=np.uint32)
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

    def modes(self, means: np.ndarray | None, alone: bool) -> Modes:
        """A straight line, then waves of rising frequency, then the column for missing values."""
        size = self.functions
        place = (np.arange(size) + 0.5) / size
        # Each mode is its coefficients, its squared frequency and its variance in each component.
        modes: list[tuple[np.ndarray, float, dict[str, float]]] = []
        if not self.cyclic:
            centres = self.centres
            modes.append(((centres - centres[0]) / (centres[-1] - centres[0]), 1.0, {"line": 1.0}))
        if not self.cyclic and size > 3 and alone:
            # Cosines are flat at both ends; these two free the slopes there.
            modes.append((np.pi**2 / 2**1.5 * (place - 0.5) ** 2, 1.0, {"smooth": 1.0}))
            modes.append((place - 0.5, 1.0, {"smooth": 4.0}))
        fewest_turns = 1 if self.cyclic else 0.5
        for j in range(1, size if size > 2 else 1):
            turns = (j + 1) // 2 if self.cyclic else j / 2
            is_sine = self.cyclic and (j % 2 == 0 or j == size - 1)
            frequency = (np.sin(np.pi * turns / size) / np.sin(np.pi * fewest_turns / size)) ** 2
            variances = {"smooth": frequency**-2, "rough": 1 / frequency}
            if self.degree == 1:
                variances["free"] = 1.0
            modes.append(((np.sin if is_sine else np.cos)(2 * np.pi * turns * place), frequency, variances))
        matrix = np.zeros((self.size, len(modes) + self.missing))
        matrix[:size, : len(modes)] = np.array([coef for coef, _, _ in modes]).T
        if self.missing:
            matrix[-1, -1] = 1.0
            modes.append((place, 1.0, {"missing": 1.0}))
        names = dict.fromkeys(name for _, _, variances in modes for name in variances)
        components = {
            name: np.array([variances.get(name, 0.0) for _, _, variances in modes]) for name in names
        }
        return Modes(matrix, components, np.array([frequency for _, frequency, _ in modes])).centred(means)

    def tails(self, coef: np.ndarray) -> tuple[Tail, ...]:
        """Each end goes on with the average slope of its outer quarter, which is steadier than the slope at the end."""
        if self.span is None:
            return ()
        low, high = self.span
        quarter = (high - low) / 4
        reach = (high - low) * (CURVE_REACH if self.functions > 2 else LINE_REACH)
        ends = self.evaluate(np.array([low, low + quarter, high - quarter, high])).combine(coef).tolist()
        left = Tail(low, low - reach, (ends[1] - ends[0]) / quarter)
        right = Tail(high, high + reach, (ends[3] - ends[2]) / quarter)
        return left, right

    def grid(self, low: float, high: float, points: int) -> np.ndarray:
        """From the first knot to the last: half of the points follow the knots, and half are evenly spaced."""
        by_knots = np.interp(np.linspace(0, 1, points // 2), np.linspace(0, 1, len(self.knots)), self.knots)
        return np.union1d(by_knots, np.linspace(self.knots[0], self.knots[-1], points // 2))

    def export_factor(self, *arguments: "Quantity") -> "WeightedLookup":
        from regresso.graph import WeightedLookup, entries, horner, number, where

        x = arguments[0]
        interval, t = self._export_place(x.value)
        width = self.width
        if self.degree == 1:
            weights = [number(1) - t, t]
        else:
            pieces = entries(self.pieces, interval * width**2, range(width**2))
            weights = [horner(pieces[at : at + width], t) for at in range(0, width**2, width)]
        columns = np.arange(len(self.knots) - 1 + self.degree) % self.functions
        # The weights sum to 1, so a missing value can be sent to a run of equal coefficients.
        absent = np.full(width, self.functions if self.missing else -1)
        return WeightedLookup(weights, np.append(columns, absent), where(x.gap, len(columns), interval))

    def export_sum(self, coef: np.ndarray, *arguments: "Quantity") -> "Node":
        """On its own, a spline is one polynomial in each interval."""
        from regresso.graph import entries, horner, where

        x = arguments[0]
        interval, t = self._export_place(x.value)
        places = (np.arange(len(self.pieces))[:, None] + np.arange(self.width)) % self.functions
        powers = np.einsum("if,ifp->ip", coef[places], self.pieces)
        value = horner(entries(powers, interval * self.width, range(self.width)), t)
        return where(x.gap, coef[-1] * self.missing, value)

    def _export_place(self, x: "Node") -> "tuple[Node, Node]":
        """The interval between knots, and the position within it from 0 to 1."""
        from regresso.graph import clip, entries, modulo, rank

        knots = self.knots
        if self.cyclic:
            x = modulo(x - knots[0], knots[-1] - knots[0]) + knots[0]
        x = clip(x, knots[0], knots[-1])
        interval = rank(x, knots[1:-1])
        low, high = entries(knots, interval, [0, 1])
        return interval, (x - low) / (high - low)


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

    @cached_property
    def mean(self) -> float:
        return (
            float(self.values[0] + self.shares @ (self.values - self.values[0])) if len(self.values) else 0.0
        )

    @cached_property
    def deviation(self) -> float:
        reach = float(np.abs(self.values - self.mean).max(initial=0.0))
        return reach and reach * float(self.shares @ ((self.values - self.mean) / reach) ** 2) ** 0.5

    def quantiles(self, levels: np.ndarray | list[float]) -> np.ndarray:
        return np.interp(levels, np.cumsum(self.shares) - self.shares / 2, self.values)

    @cached_property
    def _progress(self) -> np.ndarray:
        """From 0 to 1 along the values: mostly by rank, a little by distance."""
        shares = np.minimum(self.shares, max(MOST_SHARE_OF_VALUE, 2 / len(self.shares)))
        rank = np.cumsum(shares) - shares / 2
        low, middle, high = np.interp([0.1, 0.5, 0.9], rank / shares.sum(), self.values)
        distance = np.arcsinh((self.values - middle) / ((high - low) or 1.0))
        by_rank, by_distance = ((u - u[0]) / (u[-1] - u[0]) for u in (rank, distance))
        return (1 - EVEN_SHARE) * by_rank + EVEN_SHARE * by_distance

    def knots(self, count: int) -> np.ndarray:
        """At most `count` of the values, the least and the greatest among them."""
        if len(self.values) <= count:
            return self.values
        places = np.interp(np.arange(count) / max(count - 1, 1), self._progress, np.arange(len(self.values)))
        return self.values[sorted(set(np.rint(places).astype(np.intp).tolist()))]

    def spline(self, functions: int, degree: int = 3, gaps: bool = True) -> Spline:
        """A spline of at most that many functions. If that allows one for each value, it is piecewise linear."""
        if len(self.values) <= functions:
            degree = 1
        return Spline(self.knots(max(2, functions + 1 - degree)), degree, missing=self.missing and gaps)
