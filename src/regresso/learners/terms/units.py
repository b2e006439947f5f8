"""Reporting a term's coefficients as the user wrote it: ordinary powers, in the columns' own units."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import product

import numpy as np

from regresso.bases import Fourier, Levels, Line, Polynomial
from regresso.data.schema import ColumnSchema
from regresso.terms.term import Factor, Term


@dataclass
class Units:
    """Reported coefficients are `matrix @ coef` (or `matrix * coef`, if it is a vector), and `constant @ coef`
    joins the intercept. For a polynomial both hold exact fractions."""

    labels: list[str]
    matrix: np.ndarray
    constant: np.ndarray

    def convert(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for the rows of a covariance root, where float64 is enough."""
        matrix = self.matrix.astype(np.float64)
        return matrix @ rows if matrix.ndim == 2 else matrix[:, None] * rows, self.constant.astype(
            np.float64
        ) @ rows

    def estimates(self, high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, Fraction]:
        if self.matrix.dtype != object:
            return self.convert(high[:, None])[0][:, 0], Fraction(float(self.constant @ high))
        coef = np.array(
            [Fraction(a) + Fraction(b) for a, b in zip(high.tolist(), low.tolist())], dtype=object
        )
        sums = [
            sum((row[at] * coef[at] for at in row.nonzero()[0]), Fraction())
            for row in (*self.matrix, self.constant)
        ]
        return np.array(sums[:-1], dtype=np.float64), sums[-1]


def level_labels(factor: Factor, known: Mapping[str, ColumnSchema]) -> list[str]:
    """Every level of a factor, the reference too."""
    assert isinstance(factor.basis, Levels)
    values, name = [*factor.basis.values.tolist(), *[np.nan] * factor.basis.missing], factor.arguments[0].name
    if factor.arguments[0].operation == "weekday":
        return [
            ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")[int(v)] if v == v else "(missing)"
            for v in values
        ]
    return [known[name].label(value) if name else f"{value:g}" for value in values]


def _of_factor(factor: Factor, known: Mapping[str, ColumnSchema]) -> Units:
    basis, names = factor.basis, [str(argument) for argument in factor.arguments]
    if isinstance(basis, Line):
        return Units(names, np.array([1 / basis.scale]), np.array([-basis.centre / basis.scale]))
    if isinstance(basis, Polynomial):
        exact = np.zeros((basis.size + 1, basis.size), dtype=object)
        for at, monomials in enumerate(basis.in_powers()):
            exact[list(monomials), at] = list(monomials.values())
        return Units(basis.labels(*names), exact[:-1], exact[-1])
    if isinstance(basis, Levels):
        labels = [f"{names[0]}[{label}]" for label in level_labels(factor, known)[-basis.size :]]
    else:
        labels = basis.labels(names[0]) if isinstance(basis, Fourier) else []
    return Units(labels, np.ones(basis.size), np.zeros(basis.size))


def units_of(term: Term, known: Mapping[str, ColumnSchema]) -> Units:
    """For a term without splines or radial bases. No factor of a product holds a constant."""
    parts = [_of_factor(factor, known) for factor in term.factors]
    if len(parts) == 1:
        return parts[0]
    square = any(part.matrix.ndim == 2 for part in parts)
    matrices = [
        np.diag(part.matrix) if square and part.matrix.ndim == 1 else part.matrix.astype(np.float64)
        for part in parts
    ]
    labels = [":".join(names) for names in product(*(part.labels for part in parts))]
    return Units(labels, reduce(np.kron, matrices), np.zeros(term.size))


def reported(
    units: list[Units], columns: list[slice], high: np.ndarray, low: np.ndarray, root: np.ndarray
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Labels, estimates and standard errors, the intercept's first, from `[intercept, coef]` and its root."""
    labels, estimates, stderrs = [], [], []
    intercept, intercept_root = Fraction(float(high[0])) + Fraction(float(low[0])), root[0].copy()
    for own, at in zip(units, columns):
        values, constant = own.estimates(high[1:][at], low[1:][at])
        rows, shift = own.convert(root[1:][at])
        intercept += constant
        intercept_root += shift if own.constant.any() else 0.0
        labels += own.labels
        estimates.append(values)
        stderrs.append(np.hypot.reduce(rows, axis=1, initial=0.0))
    first = np.hypot.reduce(intercept_root, initial=0.0)
    return (
        ["intercept", *labels],
        np.concatenate([[float(intercept)], *estimates]),
        np.concatenate([[first], *stderrs]),
    )
