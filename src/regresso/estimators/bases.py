"""Transformers over the bases that formulas use."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from regresso.bases import Basis, Fourier, Polynomial, Radial, Spline
from regresso.bases.polynomial import MOST_DEGREE, PLAIN_STEP, count_monomials
from regresso.bases.spline import Distribution
from regresso.checks import check_number
from regresso.errors import RegressoError
from regresso.estimators.base import accept_plain_array
from regresso.runtime.threads import map_pieces, parallel_map

# A request past these limits is refused, since it is more likely a mistake than worth the memory: 8 GB.
MOST_COLUMNS = 100_000
MOST_CELLS = 2**30
# Rows are expanded in pieces of about this many cells, which stay in cache.
PIECE_CELLS = 2**16
# Placing a column's knots is worth a thread once it has more rows than this.
THREADED_ROWS = 20_000


class _Expansion(TransformerMixin, BaseEstimator):
    """Each of `bases_` takes as many of the next columns as it needs. Outputs are side by side, in float64."""

    n_features_in_: int

    def _bases(self, columns: list[np.ndarray]) -> list[Basis]:
        raise NotImplementedError

    def _labels(self, basis: Any, names: list[str]) -> list[str]:
        return list(basis.labels(*names))

    def _fill(self, X: np.ndarray, out: np.ndarray) -> None:
        """`X` is inputs by rows, and `out` columns by rows."""
        for basis, inputs, outputs in self._shares():
            basis.fill(X[inputs], out[outputs])

    def _shares(self) -> Iterator[tuple[Any, slice, slice]]:
        first = start = 0
        for basis in self.bases_:
            yield basis, slice(first, first + basis.arity), slice(start, start + basis.size)
            first += basis.arity
            start += basis.size

    def _checked(self, X: Any, *, reset: bool) -> np.ndarray:
        if accept_plain_array(self, X, reset) and X.dtype.kind == "f" and np.isfinite(X).all():
            return np.asarray(X)
        return validate_data(self, X, dtype=[np.float64, np.float32], reset=reset)

    def _fit(self, X: np.ndarray) -> Self:
        self.bases_ = self._bases(list(X.T))
        self.n_features_out_ = sum(basis.size for basis in self.bases_)
        return self

    def _expanded(self, X: np.ndarray) -> np.ndarray:
        width = self.n_features_out_
        if len(X) * width > MOST_CELLS:
            raise RegressoError(
                f"{len(X):,} rows by {width:,} columns would take {len(X) * width * 8 / 2**30:,.0f} GB, and the limit "
                "is 8. Transform fewer rows at a time, or fit a formula, which never stores the expansion."
            )
        out = np.empty((width, len(X)))

        def fill(rows: slice) -> None:
            self._fill(np.ascontiguousarray(X[rows].T, np.float64), out[:, rows])

        map_pieces(fill, len(X), self._piece_rows(), width)
        return out.T

    def _piece_rows(self) -> int:
        return max(256, min(PIECE_CELLS, 16 * PIECE_CELLS // self.n_features_in_))

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._fit(self._checked(X, reset=True))

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        X = self._checked(X, reset=True)
        return self._fit(X)._expanded(X)

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "bases_")
        return self._expanded(self._checked(X, reset=False))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self, "bases_")
        names = list(_check_feature_names_in(self, input_features))
        return np.array(
            [label for basis, at, _ in self._shares() for label in self._labels(basis, names[at])],
            dtype=object,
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
        return [Polynomial(np.tile(PLAIN_STEP, (len(group), self.degree, 1))) for group in groups]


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

        def spline(x: np.ndarray) -> Basis:
            spread = Distribution(np.ascontiguousarray(x, np.float64))
            return (
                spread.spline(self.n_functions, self.degree)
                if spread.count > 1
                else Spline(np.array([0.0, 1.0]), 0)
            )

        return (
            parallel_map(spline, columns) if len(columns[0]) > THREADED_ROWS else list(map(spline, columns))
        )

    def _fill(self, X: np.ndarray, out: np.ndarray) -> None:
        rows = np.arange(X.shape[1])
        for x, (spline, _, outputs) in zip(X, self._shares()):
            found, own = spline.evaluate(x), out[outputs]
            own[:] = 0.0
            own[found.index, rows] = found.value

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

    def _fill(self, X: np.ndarray, out: np.ndarray) -> None:
        waves = self.bases_[0].evaluate(X.ravel()).value.reshape(-1, *X.shape)
        out.reshape(len(X), len(waves), -1, copy=False)[:] = waves.swapaxes(0, 1)

    def _piece_rows(self) -> int:
        return max(64, 2 * PIECE_CELLS // self.n_features_out_)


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

    def _piece_rows(self) -> int:
        return max(256, 4 * PIECE_CELLS // self.n_features_out_)

    def _labels(self, basis: Any, names: list[str]) -> list[str]:
        return [f"rbf[{at}]" for at in range(basis.size)]
