"""Polynomials, computed in an orthogonal basis and converted exactly to ordinary powers."""

import math
from collections import Counter
from fractions import Fraction
from functools import cached_property, reduce
from itertools import combinations_with_replacement, product
from operator import mul
from typing import TYPE_CHECKING, Any

import numpy as np

from regresso.bases.base import BaseBasis
from regresso.linalg import extended
from regresso.linalg.designs.terms import Values
from regresso.records import require

if TYPE_CHECKING:
    from regresso.graph import Node

# Converting to ordinary powers takes exact fractions, whose length grows with the degree.
MOST_DEGREE = 30
# The step `(a, b, c)` of the recurrence that gives the ordinary powers.
PLAIN_STEP = (0.0, 0.0, 1.0)
# The recurrence comes from about this many rows. Any recurrence spans the same space; more rows only condition it.
RECURRENCE_ROWS = 50_000
# A new polynomial with less than this root mean square, before scaling, is only the rounding error of earlier ones.
LEAST_LENGTH = 1e-7


def count_monomials(arity: int, degree: int) -> int:
    return math.comb(arity + degree, degree) - 1


class Polynomial(BaseBasis, frozen=True, tag="polynomial"):
    """Products, up to a total degree, of each input's polynomials `p[k + 1] = ((x - a) * p[k] - b * p[k - 1]) * c`.

    `recurrence` holds `(a, b, c)` by input and `k`. Columns come in order of degree, so that a lower degree is a
    leading block.
    """

    recurrence: np.ndarray

    def __post_init__(self) -> None:
        require(
            self.recurrence.ndim == 3 and self.recurrence.shape[2] == 3, "a polynomial has the wrong shape"
        )
        require(self.arity and 0 < self.degree <= MOST_DEGREE, "a polynomial's degree is out of range")

    @classmethod
    def orthogonal(cls, columns: list[np.ndarray], degree: int) -> "Polynomial":
        """Each input's polynomials are orthogonal on its values, by Stieltjes' procedure."""
        return cls(
            _stieltjes(np.array([x[:: len(x) // RECURRENCE_ROWS + 1] for x in columns], np.float64), degree)
        )

    @classmethod
    def powers(cls, columns: list[np.ndarray], degree: int, centred: bool) -> "Polynomial":
        """Powers of each input scaled into -1..1. Uncentred, they bring no constant into a term that must have none."""
        centres = [float(x.min() + x.max()) / 2 * centred for x in columns]
        steps = [
            (centre, 0.0, 1 / (float(np.abs(x - centre).max()) or 1.0)) for x, centre in zip(columns, centres)
        ]
        return cls(np.repeat(np.array(steps)[:, None], degree, axis=1))

    @property
    def arity(self) -> int:
        return len(self.recurrence)

    @property
    def degree(self) -> int:
        return self.recurrence.shape[1]

    @property
    def size(self) -> int:
        return count_monomials(self.arity, self.degree)

    @property
    def degrees(self) -> np.ndarray:
        return np.array([sum(powers.values()) for powers in self.monomials], dtype=np.intp)

    tracks_rounding = True

    @cached_property
    def _is_plain(self) -> bool:
        return bool((self.recurrence == PLAIN_STEP).all())

    @cached_property
    def monomials(self) -> list[dict[int, int]]:
        """For each column, the power of each input that it uses."""
        degrees = range(1, self.degree + 1)
        return [
            Counter(inputs) for d in degrees for inputs in combinations_with_replacement(range(self.arity), d)
        ]

    def labels(self, *names: str) -> list[str]:
        return [
            ":".join(names[i] + (f"^{k}" if k > 1 else "") for i, k in powers.items())
            for powers in self.monomials
        ]

    def evaluate(self, *columns: np.ndarray) -> Values:
        out = np.empty((self.size, len(columns[0])))
        self.fill(np.array(columns, np.float64), out)
        return Values(out)

    def fill(self, X: np.ndarray, out: np.ndarray) -> None:
        """`X` is inputs by rows, and `out` columns by rows."""
        by_degree: list[Any] = [1.0]  # By degree: each input's own polynomial.
        starts = [[0]]  # By degree: where the monomials that begin with each input start.
        end = 0
        for degree, (a, b, c) in enumerate(self.recurrence.transpose(1, 2, 0)[..., None], 1):
            if self._is_plain:
                newest = X * by_degree[-1] if degree > 1 else X
            else:
                newest = X - a
                if degree > 1:
                    newest *= by_degree[-1]
                    newest -= b * by_degree[-2]
                newest *= c
            by_degree.append(newest)
            starts.append([end])
            for i in range(self.arity):
                out[end] = newest[i]
                end += 1
                # The other factors are monomials of later inputs, which end the block of a lower degree.
                for rest in range(1, degree) if i + 1 < self.arity else ():
                    later = out[starts[rest][i + 1] : starts[rest][-1]]
                    np.multiply(later, by_degree[degree - rest][i], out=out[end : (end := end + len(later))])
                starts[degree].append(end)

    def rounding(self, *columns: np.ndarray) -> np.ndarray:
        by_input = []
        for x, steps in zip(columns, self.recurrence):
            by_degree: list[extended.Pair] = [(0.0, 0.0), (1.0, 0.0)]
            for a, b, c in steps:
                ahead = extended.multiply(extended.two_sum(x, -a), by_degree[-1])
                by_degree.append(
                    extended.multiply(
                        extended.add(ahead, extended.multiply((-b, 0.0), by_degree[-2])), (c, 0.0)
                    )
                )
            by_input.append(by_degree[1:])
        exact = np.array(
            [reduce(extended.multiply, (by_input[i][k] for i, k in m.items())) for m in self.monomials]
        )
        return (exact[:, 0] - self.evaluate(*columns).value) + exact[:, 1]

    def in_powers(self) -> list[dict[int, Fraction]]:
        """Each column as an exact sum of monomials, keyed by their position; -1 is the constant."""
        by_input = []
        for steps in self.recurrence.tolist():
            by_degree: list[list[Any]] = [[], [Fraction(1)]]
            for a, b, c in (map(Fraction, step) for step in steps):
                raised, same, earlier = [0, *by_degree[-1]], [*by_degree[-1], 0], [*by_degree[-2], 0, 0]
                by_degree.append([(r - a * s - b * e) * c for r, s, e in zip(raised, same, earlier)])
            by_input.append(by_degree[1:])
        places = {tuple(powers.items()): at for at, powers in enumerate(self.monomials)} | {(): -1}
        return [
            {
                places[tuple((i, k) for i, k in zip(powers, lower) if k)]: math.prod(
                    (by_input[i][top][k] for (i, top), k in zip(powers.items(), lower)), start=Fraction(1)
                )
                for lower in product(*(range(top + 1) for top in powers.values()))
            }
            for powers in self.monomials
        ]

    def conversion(self) -> tuple[np.ndarray, np.ndarray]:
        """To ordinary powers, in exact fractions: in float64 the cancellation would take most of the digits."""
        exact = np.zeros((self.size + 1, self.size), dtype=object)
        for at, monomials in enumerate(self.in_powers()):
            exact[list(monomials), at] = list(monomials.values())
        return exact[:-1], exact[-1]

    def export_columns(self, *arguments: "Node") -> "list[Node]":
        from regresso.graph import number

        by_input = []
        for x, steps in zip(arguments, self.recurrence):
            by_degree = [number(0), number(1)]
            for a, b, c in steps:
                by_degree.append(((x - a) * by_degree[-1] - by_degree[-2] * b) * c)
            by_input.append(by_degree[1:])
        return [reduce(mul, (by_input[i][k] for i, k in powers.items())) for powers in self.monomials]


def _stieltjes(X: np.ndarray, degree: int) -> np.ndarray:
    """The recurrence for each row of `X`, which is overwritten."""
    low, high = X.min(axis=1), X.max(axis=1)
    count = X.shape[1]
    centre = np.minimum(np.maximum(X.sum(axis=1) / count, low), high)
    reach = np.where(low < high, np.maximum(high - centre, centre - low), 1.0)
    t = np.divide(np.subtract(X, centre[:, None], out=X), reach[:, None], out=X)
    earlier, current = np.zeros((len(X), 1)), np.ones((len(X), 1))
    length = np.zeros(len(X))
    steps = []
    for _ in range(degree):
        ahead = t * current
        a = np.einsum("ij,ij->i", ahead, current) / count
        ahead -= a[:, None] * current
        ahead -= length[:, None] * earlier
        new_length = np.sqrt(np.einsum("ij,ij->i", ahead, ahead) / count)
        # Too few distinct values for this degree. Raising the last column makes a dependence that
        # least squares reports, where a column of rounding errors would be fitted.
        exhausted = new_length < LEAST_LENGTH
        scale = 1 / np.where(exhausted, 1.0, new_length)
        steps.append((centre + (a + exhausted) * reach, length * reach * ~exhausted, scale / reach))
        ahead *= (scale * ~exhausted)[:, None]
        earlier, current, length = current, ahead, new_length * ~exhausted
    return np.array(steps).transpose(2, 0, 1).copy()
