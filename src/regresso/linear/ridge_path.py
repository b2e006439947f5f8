"""Every ridge penalty from one decomposition, with exact leave-one-out and GCV scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from regresso.linalg.data import Data
from regresso.linalg.dataset import Dataset
from regresso.linalg.design import Rows
from regresso.linalg.dual import Dual
from regresso.linalg.factor import EPS, Factor, column_norms, factorise, solve_upper
from regresso.linalg.moments import Moments
from regresso.linear.direct import least_squares, require_factorable, solve_dual
from regresso.linear.solution import Solution

# An ordinary decomposition is good to EPS times the ratio of its largest value to its smallest: at most this.
SINGULAR_SPREAD = 1e6
# Below this, `1 - leverage` has lost too many digits to cancellation, and is found another way.
LEAST_SLACK = 1e-5
# Is given rows' positions, and their `U`, residuals and `slack = 1 - leverage` under least squares.
Visit = Callable[[Rows, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class RidgePath(ABC):
    """`Xc = U @ diag(sqrt(squares)) @ V.T` and `projected = U.T @ yc`.

    Results have the axes (rows or features, penalties, targets).
    """

    data: Data
    centred: bool
    shift: np.ndarray
    offset: np.ndarray
    squares: np.ndarray
    projected: np.ndarray
    factor: Factor | None = None

    @abstractmethod
    def coefficients(self, alphas: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def solve(self, alpha: float) -> Solution:
        """The fit at one penalty, to full accuracy."""

    @abstractmethod
    def _each_block(self, visit: Visit) -> np.ndarray:
        """The sum of `visit` over all rows."""

    @abstractmethod
    def _least_squares(self) -> np.ndarray:
        """The weighted residual sums of squares without a penalty."""

    def degrees_of_freedom(self, alphas: np.ndarray) -> np.ndarray:
        return self.centred + (self.squares / (self.squares + alphas[:, None])).sum(axis=1)

    def _shrinkage(self, alphas: np.ndarray) -> np.ndarray:
        return alphas / (self.squares[:, None] + alphas)

    def leave_one_out(self, alphas: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Weighted sums of squared leave-one-out errors. `out` receives each row's, times its root weight.

        Residual and slack are each the least-squares value plus what the penalty gives back, so neither
        is a difference of near-equal numbers, even at leverage 1.
        """
        shrinkage = self._shrinkage(alphas)
        given_back = (shrinkage[:, :, None] * self.projected[:, None, :]).reshape(
            len(shrinkage), len(alphas) * self.data.n_targets
        )

        def visit(rows: Rows, U: np.ndarray, residuals: np.ndarray, slack: np.ndarray) -> np.ndarray:
            errors = (U @ given_back).reshape(len(U), len(alphas), -1)
            errors += residuals[:, None, :]
            slacks = np.square(U) @ shrinkage
            slacks += slack[:, None]
            with np.errstate(invalid="ignore", divide="ignore"):  # A single row has no others to learn from.
                errors /= slacks[:, :, None]
            if out is not None:
                out[rows] = errors
            flat = errors.reshape(len(U), -1)
            return np.einsum("ij,ij->j", flat, flat).reshape(errors.shape[1:])

        return self._each_block(visit)

    def squared_errors(self, alphas: np.ndarray) -> np.ndarray:
        """Weighted residual sums of squares on the training rows."""
        return self._least_squares() + np.square(self._shrinkage(alphas).T) @ np.square(self.projected)

    def generalised_cross_validation(self, alphas: np.ndarray) -> np.ndarray:
        """`RSS / (1 - df / n)**2`, on the scale of `leave_one_out`."""
        shrinkage, n = self._shrinkage(alphas), self.data.count
        left = n - self.centred - len(self.squares) + shrinkage.sum(axis=0)
        return self.squared_errors(alphas) * (n / left[:, None]) ** 2

    def squares_on(self, data: Data, coef: np.ndarray) -> np.ndarray:
        """The weighted sums of squared `errors` on any data, by penalty and target."""

        def of_block(part: Dataset, rows: Rows) -> np.ndarray:
            squares = np.square(self.errors(coef, part, rows))
            return (
                squares.sum(axis=0) if part.weights is None else np.tensordot(part.weights[rows], squares, 1)
            )

        return data.sum_blocks(of_block, max(64, 2**18 // max(data.n_features, 4 * coef[0].size)))

    def errors(self, coef: np.ndarray, part: Dataset, rows: Rows) -> np.ndarray:
        """`y - prediction` on any rows, for `coef` from `coefficients`."""
        p = part.n_features
        flat = coef.reshape(p, -1)
        fitted = part.design.block(rows, part.x_shift(self.shift)) @ flat - self.offset[:p] @ flat
        targets = (part.targets[rows] - self.shift[p:]) - self.offset[p:]
        return targets[:, None, :] - fitted.reshape(-1, *coef.shape[1:])


def ridge_path(data: Data, intercept: bool = True, moments: Moments | None = None) -> RidgePath:
    require_factorable(data)
    if (
        isinstance(data, Dataset)
        and data.n_features >= data.count
        and (path := _DualPath.of(data, intercept))
    ):
        return path
    return _PrimalPath(data, factorise(data, intercept, moments))


def _graded_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`U, s, V` of a square matrix, with small singular values right even if its columns differ in scale."""
    if not matrix.size:
        return matrix, np.empty(0), matrix
    if np.ptp(np.log10(column_norms(matrix))) < 3:
        squares, V = linalg.eigh(matrix.T @ matrix, driver="evd", check_finite=False)
        if 0 < squares[-1] < SINGULAR_SPREAD * squares[0]:  # Several times faster, and then as good.
            return matrix @ V / np.sqrt(squares), np.sqrt(squares), V
        with suppress(linalg.LinAlgError):  # Divide and conquer can fail on clusters of equal values.
            U, s, Vt = linalg.svd(matrix, check_finite=False)
            if s[0] < SINGULAR_SPREAD * s[-1]:
                return U, s, Vt.T
    s, U, V, work, _, _ = lapack.dgejsv(
        matrix, joba=2, jobr=0, jobp=0
    )  # One-sided Jacobi (Drmač and Veselić 2008).
    return U, s * (work[0] / work[1]), V


class _PrimalPath(RidgePath):
    factor: Factor

    def __init__(self, data: Data, factor: Factor) -> None:
        self.data, self.factor, self.centred = data, factor, factor.centred
        self.shift, self.offset = factor.shift, factor.offset
        matrix = (
            factor.R @ factor.minimum_norm.unwhiten(np.eye(factor.rank))
            if len(factor.dependent)
            else factor.R
        )
        self._left, self._singular, self._right = _graded_svd(matrix)
        self.squares, self.projected = self._singular**2, self._left.T @ factor.qty

    def coefficients(self, alphas: np.ndarray) -> np.ndarray:
        gains = self._singular[:, None] / (self.squares[:, None] + alphas)
        shape = (len(alphas), self.data.n_targets)
        z = self._right @ (gains[:, :, None] * self.projected[:, None, :]).reshape(
            len(gains), shape[0] * shape[1]
        )
        return self.factor.minimum_norm.expand(z).reshape(-1, *shape)

    def solve(self, alpha: float) -> Solution:
        # Adding a penalty to a large factor takes a QR, which costs more than another pass and Cholesky.
        reuse = self.factor.rank < 500 or self.factor.method == "qr" or not alpha
        return least_squares(self.data, alpha, intercept=self.centred, factor=self.factor if reuse else None)

    @cached_property
    def _to_left(self) -> np.ndarray:
        """`U = Xc @ _to_left`."""
        transform = np.zeros((self.data.n_features, self.factor.rank))
        transform[self.factor.basis] = solve_upper(self.factor.R, self._left)
        return transform

    def _rows(self, part: Dataset, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For a block: `U`, the intercept's unit column, and the least-squares residuals."""
        p = part.n_features
        U = part.design.block(rows, part.x_shift(self.shift)) @ self._to_left
        U -= self.offset[:p] @ self._to_left
        residuals = (part.targets[rows] - self.shift[p:]) - self.offset[p:] - U @ self.projected
        ones = np.full(len(U), self.centred / self.factor.weight**0.5)
        if (scale := part.root_weights(rows)) is not None:
            U *= scale[:, None]
            return U, ones * scale, residuals * scale[:, None]
        return U, ones, residuals

    def _least_squares(self) -> np.ndarray:
        return self._residual_squares

    @cached_property
    def _residual_squares(self) -> np.ndarray:
        if self.factor.rank + self.centred >= self.data.count:
            return np.zeros(self.data.n_targets)
        return self.squares_on(self.data, (self._to_left @ self.projected)[:, None, :])[0]

    def _each_block(self, visit: Visit) -> np.ndarray:
        interpolates = self.factor.rank + self.centred >= self.data.count
        least = max(
            LEAST_SLACK, 1e4 * EPS * self.factor.condition ** (1 if self.factor.method == "qr" else 2)
        )

        def of_part(part: Dataset) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
            tight = []

            def of_block(_: Dataset, rows: Rows) -> np.ndarray:
                U, ones, residuals = self._rows(part, rows)
                if interpolates:
                    return visit(rows, self._lone_rows(U), np.zeros_like(residuals), np.zeros(len(U)))
                slack = 1 - ones**2 - np.einsum("ij,ij->i", U, U)
                if (loose := slack > least).all():
                    return visit(rows, U, residuals, slack)
                rows = _positions(rows)
                tight.append((part.start + rows[~loose], np.column_stack([U[~loose], ones[~loose]])))
                return (
                    visit(rows[loose], U[loose], residuals[loose], slack[loose])
                    if loose.any()
                    else np.zeros(())
                )

            return part.sum_blocks(of_block, max(512, 32_768 // (self.factor.rank + 1))), tight

        self._to_left  # noqa: B018 (computed once, before the threads share it)
        sums, tight = self.data.reduce(of_part, lambda a, b: (a[0] + b[0], a[1] + b[1]))
        if not tight:
            return sums
        return sums + visit(
            *self._tight_rows(*map(np.concatenate, zip(*sorted(tight, key=lambda found: found[0][0]))))
        )

    def _tight_rows(
        self, tight: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Slack and residual of rows whose leverage is nearly 1, from the other rows alone. `own` is their `[U, ones]`.

        The hat matrix has `H @ H = H` and `H @ r = 0`, so `1 - H[i, i] = sum(H[j, i]**2) / H[i, i]` and
        `r[i] = -sum(H[j, i] * r[j]) / H[i, i]`, both over `j != i`.
        """

        def overlap(part: Dataset, rows: Rows) -> np.ndarray:
            U = np.column_stack(self._rows(part, rows)[:2])
            return U.T @ (U @ own.T)

        # U is orthonormal only to the factor's accuracy; one correction removes that from H.
        right = 2 * own.T - self.data.sum_blocks(overlap)

        def sums_of(part: Dataset, rows: Rows) -> np.ndarray:
            U, ones, residuals = self._rows(part, rows)
            hat = np.column_stack([U, ones]) @ right
            hat[part.start + _positions(rows)[:, None] == tight] = 0.0
            return np.column_stack([np.square(hat).sum(axis=0), hat.T @ residuals])

        sums = self.data.sum_blocks(sums_of) / np.square(own).sum(axis=1, keepdims=True)
        alone, U = sums[:, 0] < (64 * EPS * self.factor.condition) ** 2, own[:, :-1]
        sums[alone], U[alone] = 0.0, self._lone_rows(U[alone])
        return tight, U, -sums[:, 1:], sums[:, 0]

    def _lone_rows(self, U: np.ndarray) -> np.ndarray:
        """Rows of leverage 1 again, with their tiny entries right too: a small penalty weighs those most.

        The coefficients that fit such a row alone involve few columns. The rest are rounding, and go.
        """
        coef = self._to_left[self.factor.basis] @ U.T
        sizes = np.abs(coef) * self.factor.norms[self.factor.basis, None]
        coef[sizes < 64 * EPS * self.factor.condition**2 * sizes.max(axis=0, initial=0.0)] = 0.0
        again = (self._right.T @ self.factor.minimum_norm.whiten(coef)).T * self._singular
        return np.where(np.abs(again - U).max(axis=1, keepdims=True, initial=0.0) < 1e-9, again, U)


def _positions(rows: Rows) -> np.ndarray:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


class _DualPath(RidgePath):
    data: Dataset

    def __init__(self, data: Dataset, dual: Dual, squares: np.ndarray, left: np.ndarray) -> None:
        self.data, self._dual, self.centred = data, dual, dual.centred
        self.shift, self.offset = dual.shift, dual.offset
        self.squares, self._left, self.projected = squares, left, left.T @ dual.targets

    @classmethod
    def of(cls, data: Dataset, intercept: bool) -> "_DualPath | None":
        """None if the rows' cross products have lost the small directions."""
        dual = Dual(data, intercept)
        if data.count <= intercept or not np.isfinite(dual.gram).all():
            return None
        squares, left = linalg.eigh(dual.gram, driver="evd", check_finite=False)
        squares, left = squares[int(intercept) :], left[:, int(intercept) :]
        if not squares[0] > EPS * squares[-1]:
            return None
        # A leave-one-out error divides by the inverse's diagonal, which bears the rounding of the whole.
        least = (np.square(left) @ (squares[0] / squares)).min()
        return cls(data, dual, squares, left) if EPS * squares[-1] / squares[0] < 1e-8 * least else None

    def coefficients(self, alphas: np.ndarray) -> np.ndarray:
        gains = self.projected[:, None, :] / (self.squares[:, None] + alphas)[:, :, None]
        return self._dual.coefficients(self._left @ gains.reshape(len(gains), -1)).reshape(
            -1, *gains.shape[1:]
        )

    def solve(self, alpha: float) -> Solution:
        return solve_dual(self._dual, alpha) or least_squares(self.data, alpha, intercept=self.centred)

    def _least_squares(self) -> np.ndarray:
        return np.zeros(self.data.n_targets)

    def _each_block(self, visit: Visit) -> np.ndarray:
        return visit(
            self.data.used_rows(), self._left, np.zeros_like(self._dual.targets), np.zeros(len(self._left))
        )
