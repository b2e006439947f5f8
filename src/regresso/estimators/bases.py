"""Transformers over the bases that formulas use."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from regresso.bases import Basis, Fourier, Polynomial, Radial, Spline
from regresso.bases.polynomial import MOST_DEGREE, count_monomials
from regresso.bases.spline import Distribution
from regresso.checks import check_number
from regresso.errors import RegressoError
from regresso.linalg.threads import map_pieces

MOST_COLUMNS = 100_000
MOST_CELLS = 2**30


class _Expansion(TransformerMixin, BaseEstimator):
    """Each of `bases_` takes as many of the next columns as it needs. Outputs are side by side, in float64."""

    def _bases(self, columns: list[np.ndarray]) -> list[Basis]:
        raise NotImplementedError

    def _labels(self, basis: Any, names: list[str]) -> list[str]:
        return list(basis.labels(*names))

    def fit(self, X: Any, y: Any = None) -> Self:
        self.bases_ = self._bases(list(validate_data(self, X, dtype=np.float64).T))
        self.n_features_out_ = sum(basis.size for basis in self.bases_)
        return self

    def _shares(self) -> list[tuple[Basis, slice]]:
        return [
            (basis, slice(at * basis.arity, (at + 1) * basis.arity)) for at, basis in enumerate(self.bases_)
        ]

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "bases_")
        X, width = validate_data(self, X, dtype=np.float64, reset=False), self.n_features_out_
        if len(X) * width > MOST_CELLS:
            raise RegressoError(
                f"{len(X):,} rows by {width:,} columns would take {len(X) * width * 8 / 2**30:,.0f} GB, and the limit "
                "is 8. Transform fewer rows at a time, or fit a formula, which never stores the expansion."
            )
        out = np.empty((len(X), width), order="F")

        def fill(rows: slice) -> None:
            start = 0
            for basis, inputs in self._shares():
                out[rows, start : (start := start + basis.size)] = (
                    basis.evaluate(*X[rows, inputs].T.copy()).dense(basis.size).T
                )

        map_pieces(fill, len(X), max(1024, 2**18 // max(basis.size for basis in self.bases_)), width)
        return out

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self, "bases_")
        names = list(_check_feature_names_in(self, input_features))
        return np.array(
            [label for basis, at in self._shares() for label in self._labels(basis, names[at])], dtype=object
        )


class PolynomialBasis(_Expansion):
    """Polynomials up to a total `degree`, without the constant; with `interactions`, products of columns too.

    They are orthogonal on each training column, so high degrees stay well conditioned. `orthogonal=False`
    gives ordinary powers.
    """

    def __init__(self, degree: int = 2, *, interactions: bool = True, orthogonal: bool = True) -> None:
        self.degree = degree
        self.interactions = interactions
        self.orthogonal = orthogonal

    def _bases(self, columns: list[np.ndarray]) -> list[Basis]:
        check_number("degree", self.degree, 1, MOST_DEGREE, whole=True)
        groups = [columns] if self.interactions else [[x] for x in columns]
        if (size := count_monomials(len(groups[0]), int(self.degree))) > MOST_COLUMNS:
            raise RegressoError(
                f"Degree {self.degree} makes {size:,} columns, and the limit is {MOST_COLUMNS:,}."
            )
        if self.orthogonal:
            return [Polynomial.orthogonal(group, self.degree) for group in groups]
        return [Polynomial(np.tile([0.0, 0.0, 1.0], (len(group), self.degree, 1))) for group in groups]


class SplineBasis(_Expansion):
    """Up to `n_functions` B-splines per column, on knots that follow its values, and constant beyond them.

    A column with no more distinct values than that gets one linear B-spline for each.
    """

    def __init__(self, n_functions: int = 10, *, degree: int = 3) -> None:
        self.n_functions = n_functions
        self.degree = degree

    def _bases(self, columns: list[np.ndarray]) -> list[Basis]:
        check_number("degree", self.degree, 0, 5, whole=True)
        check_number("n_functions", self.n_functions, self.degree + 1, MOST_COLUMNS, whole=True)
        spreads = [Distribution(x) for x in columns]
        return [
            spread.spline(self.n_functions, self.degree)
            if spread.count > 1
            else Spline(np.array([0.0, 1.0]), 0)
            for spread in spreads
        ]

    def _labels(self, basis: Any, names: list[str]) -> list[str]:
        return [f"s({names[0]})[{at}]" for at in range(basis.size)]


class FourierBasis(_Expansion):
    """For each column, the sine and cosine of its first `order` harmonics of `period`."""

    def __init__(self, period: float = 1.0, order: int = 3) -> None:
        self.period = period
        self.order = order

    def _bases(self, columns: list[np.ndarray]) -> list[Basis]:
        check_number("period", self.period, strict=True)
        check_number("order", self.order, 1, MOST_COLUMNS // 2, whole=True)
        return [Fourier(float(self.period), int(self.order))] * len(columns)


class RadialBasis(_Expansion):
    """Up to `n_centers` Gaussian bumps over all columns together, placed where the rows are.

    `width` scales the bumps: at 1, their deviation is 1.5 typical gaps between centres, in standardised units.
    """

    def __init__(self, n_centers: int = 50, *, width: float = 1.0) -> None:
        self.n_centers = n_centers
        self.width = width

    def _bases(self, columns: list[np.ndarray]) -> list[Basis]:
        check_number("n_centers", self.n_centers, 1, 2000, whole=True)
        check_number("width", self.width, strict=True)
        return [Radial.of(columns, self.n_centers, self.width)]

    def _labels(self, basis: Any, names: list[str]) -> list[str]:
        return [f"rbf[{at}]" for at in range(basis.size)]
