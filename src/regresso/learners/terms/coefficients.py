"""Reporting a term's coefficients as the user wrote it: ordinary powers, in the columns' own units."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import product

import numpy as np

from regresso.data.schema import ColumnSchema
from regresso.terms.expression import Inputs
from regresso.terms.labels import level_labels
from regresso.terms.term import Factor, Term


@dataclass
class Conversion:
    """From a term's fitted coefficients to those reported.

    These are `matrix @ coef` (or `matrix * coef`, if it is a vector), and `constant @ coef` joins the intercept.
    For a polynomial both hold exact fractions.
    """

    labels: list[str]
    matrix: np.ndarray
    constant: np.ndarray
    is_average_slope: bool = False

    def convert(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply `matrix` and `constant` to the rows of a covariance root, where float64 is enough."""
        matrix = self.matrix.astype(np.float64)
        converted = matrix @ rows if matrix.ndim == 2 else matrix[:, None] * rows
        return converted, self.constant.astype(np.float64) @ rows

    def estimates(self, high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, Fraction]:
        """The reported coefficients and the intercept's part, from coefficients that are exactly `high + low`."""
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


def conversion_of(
    term: Term,
    schemas: Mapping[str, ColumnSchema],
    sample_inputs: Inputs,
    sample_weights: np.ndarray | None,
    penalised: bool,
) -> Conversion:
    """A penalised curve is reported by its average slope; a surface or a penalised product has no coefficients.

    Only the average slope reads the sample of rows.
    """
    if penalised and len(term.factors) == 1 and (span := term.factors[0].basis.span):
        return _average_slope(term, span, sample_inputs, sample_weights)
    is_readable = all(factor.basis.has_coefficients for factor in term.factors)
    if not is_readable or (penalised and len(term.factors) > 1):
        return Conversion([], np.zeros((0, term.size)), np.zeros(term.size))
    return _of_product(term, schemas)


def _average_slope(
    term: Term, span: tuple[float, float], inputs: Inputs, weights: np.ndarray | None
) -> Conversion:
    """The slope of the least-squares line through the curve's values on these rows."""
    low, high = span
    x = term.factors[0].inputs(inputs)[0]
    shares = np.where(np.isnan(x), 0.0, 1 / len(x) if weights is None else weights / weights.sum())
    x = (np.nan_to_num(x) - low) / (high - low)
    x -= shares @ x / (shares.sum() or 1.0)
    slope = term.values(inputs).column_sums(shares * x, term.size) / ((shares @ x**2 or 1.0) * (high - low))
    is_curve = term.factors[0].basis.shape != "line"
    return Conversion([term.name + " (average slope)" * is_curve], slope[None], np.zeros(term.size), is_curve)


def _of_factor(factor: Factor, schemas: Mapping[str, ColumnSchema]) -> Conversion:
    basis = factor.basis
    names = [str(argument) for argument in factor.arguments]
    if basis.shape == "levels":
        name = f"({names[0]})" if factor.arguments[0].is_truth else names[0]
        levels = level_labels(factor, schemas)
        labels = [f"{name}[{levels[at]}]" for at in basis.level_of_column.tolist()]
    else:
        labels = basis.labels(*names)
    return Conversion(labels, *basis.conversion())


def _of_product(term: Term, schemas: Mapping[str, ColumnSchema]) -> Conversion:
    """The factors of a product are built without a constant, so a product adds nothing to the intercept."""
    parts = [_of_factor(factor, schemas) for factor in term.factors]
    if len(parts) == 1:
        return parts[0]
    square = any(part.matrix.ndim == 2 for part in parts)
    matrices = [
        np.diag(part.matrix) if square and part.matrix.ndim == 1 else part.matrix.astype(np.float64)
        for part in parts
    ]
    labels = [":".join(names) for names in product(*(part.labels for part in parts))]
    return Conversion(labels, reduce(np.kron, matrices), np.zeros(term.size))


def reported(
    conversions: list[Conversion], columns: list[slice], high: np.ndarray, low: np.ndarray, root: np.ndarray
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Labels, estimates and a root of their covariance, the intercept's first.

    `[intercept, coef]` is `high + low`, and its covariance is `root @ root.T`.
    """
    labels, estimates, roots = [], [], []
    intercept = Fraction(float(high[0])) + Fraction(float(low[0]))
    intercept_root = root[0].copy()
    for own, at in zip(conversions, columns):
        values, constant = own.estimates(high[1:][at], low[1:][at])
        rows, shift = own.convert(root[1:][at])
        intercept += constant
        intercept_root += shift if own.constant.any() else 0.0
        labels += own.labels
        estimates.append(values)
        roots.append(rows)
    return (
        ["intercept", *labels],
        np.concatenate([[float(intercept)], *estimates]),
        np.vstack([intercept_root, *roots]),
    )


def widths_of(conversions: list[Conversion]) -> np.ndarray:
    """For the intercept and each reported coefficient, the number of them that its term has."""
    sizes = [1, *(len(own.labels) for own in conversions)]
    return np.repeat(sizes, sizes)
