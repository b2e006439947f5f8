"""Every ridge penalty from one decomposition, with exact leave-one-out and GCV scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from regresso.linalg.cholesky import solve_upper
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import Block, Design, RowIndex, densify
from regresso.linalg.dual import Dual, Spectrum
from regresso.linalg.factor import EPS, Factor, column_norms, factorise
from regresso.linalg.moments import Moments
from regresso.linalg.refine import solve_error
from regresso.linear.least_squares.direct import least_squares, require_factorable
from regresso.linear.least_squares.dual import solve_dual
from regresso.linear.solution import Solution
from regresso.runtime.devices import HOST, Array, Device, to_host
from regresso.runtime.threads import blas_for_order

# An ordinary decomposition is good to EPS times the ratio of its largest value to its smallest: at most this.
SINGULAR_SPREAD = 1e6
# Below this, `1 - leverage` has lost too many digits to cancellation, and is found another way.
LEAST_SLACK = 1e-5
# It must also be this many times the error of one solve with the factor.
SLACK_OVER_ERROR = 1e4
# Columns whose lengths span this many decades go straight to Jacobi's method, as they would fail that test.
GRADED_DECADES = 3
# A figure under this, times the factor's condition or its square, is rounding.
ROUNDING = 64 * EPS
# A row of leverage 1 is rebuilt from its cleaned coefficients only if that moves no entry by more than this.
MOST_CLEANING = 1e-9

# A function of a device, some rows' positions, and their `U`, residuals and `slack = 1 - leverage` under
# least squares. It returns those rows' share of a sum.
Visit = Callable[[Device, RowIndex, Array, Array, Array], Array]
# Gives a new array of `X[rows, columns].T`, from the design, the columns and the rows.
Take = Callable[[Design, np.ndarray, RowIndex], Block]


class RidgePath(ABC):
    """`Xc = U @ diag(sqrt(squares)) @ V.T` and `projected = U.T @ yc`.

    Results have the axes (rows or features, penalties, targets).
    """

    data: Data
    centred: bool
    squares: np.ndarray
    projected: np.ndarray
    factor: Factor | None = None

    @abstractmethod
    def centre(self) -> tuple[np.ndarray, np.ndarray]:
        """The `shift` and `offset` of `[X, y]`."""

    def narrowed(self) -> Data:
        """The same rows in as few columns as give every ridge fit, on any of them, the same predictions."""
        return self.data

    @abstractmethod
    def coefficients(self, alphas: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def some_coefficients(self, alphas: np.ndarray, columns: np.ndarray, take: Take) -> np.ndarray:
        """Those of some `columns`, for less work than all."""

    @abstractmethod
    def solve(self, alpha: float) -> Solution:
        """The fit at one penalty, to full accuracy."""

    @abstractmethod
    def _each_block(self, visit: Visit) -> np.ndarray:
        """The sum of `visit` over all rows."""

    @abstractmethod
    def _least_squares(self) -> np.ndarray:
        """The weighted residual sums of squares without a penalty."""

    def _shrinkage(self, alphas: np.ndarray) -> np.ndarray:
        return alphas / (self.squares[:, None] + alphas)

    def leave_one_out(self, alphas: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Weighted sums of squared leave-one-out errors. `out` receives each row's, times its root weight.

        Residual and slack are each the least-squares value plus the part of the fit that is shrunk away, so neither
        is a difference of near-equal numbers, even at leverage 1.
        """
        shrinkage = self._shrinkage(alphas)
        shrunk_away = (shrinkage[:, :, None] * self.projected[:, None, :]).reshape(
            len(shrinkage), len(alphas) * self.data.n_targets
        )

        def visit(device: Device, rows: RowIndex, U: Array, residuals: Array, slack: Array) -> Array:
            xp, shape = device.xp, (len(alphas), self.data.n_targets)
            errors = xp.reshape(U @ device.put(shrunk_away), (U.shape[0], *shape))
            errors += residuals[:, None, :]
            slacks = (U * U) @ device.put(shrinkage)
            slacks += slack[:, None]
            with np.errstate(invalid="ignore", divide="ignore"):  # A single row has no others to learn from.
                errors /= slacks[:, :, None]
            if out is not None:
                out[rows] = to_host(errors)
            flat = xp.reshape(errors, (U.shape[0], -1))
            return xp.reshape(device.dots(flat, flat, 0), shape)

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

        def of_block(part: Dataset, rows: RowIndex) -> Array:
            device = part.design.device
            errors = self.errors(coef, part, rows)
            weights = part.local_weights(rows)
            flat = device.xp.reshape(errors, (errors.shape[0], -1))
            return device.dots(flat, flat if weights is None else flat * weights[:, None], 0)

        size = max(64, 2**18 // max(data.n_features, 4 * coef[0].size))
        return data.sum_blocks(of_block, size).reshape(coef.shape[1:])

    def errors(self, coef: np.ndarray, part: Dataset, rows: RowIndex) -> Array:
        """`y - prediction` on any rows, on their device, for `coef` from `coefficients`."""
        fitted, targets = self._centred(part, rows, coef.reshape(part.n_features, -1))
        return targets[:, None, :] - part.design.device.xp.reshape(fitted, (-1, *coef.shape[1:]))

    def _centred(self, part: Dataset, rows: RowIndex, matrix: np.ndarray) -> tuple[Array, Array]:
        """`(X - mean) @ matrix` and `y - mean`, for some rows."""
        shift, offset = self.centre()
        p = part.n_features
        put = part.design.device.put
        product = part.design.local_block(rows, part.x_shift(shift)) @ put(matrix)
        product -= put(offset[:p] @ matrix)
        return product, part.local_targets(rows, shift) - put(offset[p:])


def ridge_path(data: Data, intercept: bool = True, moments: Moments | None = None) -> RidgePath:
    require_factorable(data)
    if isinstance(data, Dataset) and data.n_features >= data.count:
        dual = Dual(data, intercept)
        if dual.spectrum:
            return _DualPath(dual, dual.spectrum)
    moments = moments or (data.moments() if data.count > data.n_features else None)
    return _PrimalPath(data, factorise(data, intercept, moments), moments)


def _graded_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`U, s, V` of a square matrix, with small singular values right even if its columns differ in scale."""
    if not matrix.size:
        return matrix, np.empty(0), matrix
    if np.ptp(np.log10(column_norms(matrix))) < GRADED_DECADES:
        with blas_for_order(len(matrix)):
            squares, V = np.linalg.eigh(matrix.T @ matrix)
        if 0 < squares[-1] < SINGULAR_SPREAD * squares[0]:  # Several times faster, and then as good.
            return matrix @ V / np.sqrt(squares), np.sqrt(squares), V
        with suppress(linalg.LinAlgError):  # Divide and conquer can fail on clusters of equal values.
            U, s, Vt = linalg.svd(matrix, check_finite=False)
            if s[0] < SINGULAR_SPREAD * s[-1]:
                return U, s, Vt.T
    # One-sided Jacobi is slower, but its accuracy does not depend on the columns' scales (Drmač and Veselić 2008).
    s, U, V, work, _, _ = lapack.dgejsv(matrix, joba=2, jobr=0, jobp=0)
    return U, s * (work[0] / work[1]), V


class _PrimalPath(RidgePath):
    factor: Factor

    def __init__(self, data: Data, factor: Factor, moments: Moments | None) -> None:
        self.data = data
        self.factor = factor
        self.centred = factor.centred
        self._moments = moments if factor.method == "cholesky" and not len(factor.dependent) else None
        matrix = (
            factor.R @ factor.minimum_norm.unwhiten(np.eye(factor.rank))
            if len(factor.dependent)
            else factor.R
        )
        self._left, self._singular, self._right = _graded_svd(matrix)
        self.squares = self._singular**2
        self.projected = self._left.T @ factor.qty

    def centre(self) -> tuple[np.ndarray, np.ndarray]:
        return self.factor.shift, self.factor.offset

    def _components(self, alphas: np.ndarray) -> np.ndarray:
        gains = self._singular[:, None] / (self.squares[:, None] + alphas)
        return (gains[:, :, None] * self.projected[:, None, :]).reshape(
            len(gains), len(alphas) * self.data.n_targets
        )

    def coefficients(self, alphas: np.ndarray) -> np.ndarray:
        found = self.factor.minimum_norm.expand(self._right @ self._components(alphas))
        return found.reshape(-1, len(alphas), self.data.n_targets)

    def some_coefficients(self, alphas: np.ndarray, columns: np.ndarray, take: Take) -> np.ndarray:
        found = self.factor.minimum_norm.expand(self._right)[columns] @ self._components(alphas)
        return found.reshape(-1, len(alphas), self.data.n_targets)

    def solve(self, alpha: float) -> Solution:
        # Adding a penalty to a factor takes a QR, which costs more than another Cholesky.
        factor = None if alpha and self._moments else self.factor
        return least_squares(
            self.data, alpha, intercept=self.centred, moments=self._moments, factor=factor, last_digits=False
        )

    @cached_property
    def _to_left(self) -> np.ndarray:
        """`U = Xc @ _to_left`."""
        transform = np.zeros((self.data.n_features, self.factor.rank))
        transform[self.factor.basis] = solve_upper(self.factor.R, self._left)
        return transform

    def _rows(self, part: Dataset, rows: RowIndex) -> tuple[Array, Array, Array]:
        """For a block: `U`, the intercept's unit column, and the least-squares residuals."""
        device = part.design.device
        U, residuals = self._centred(part, rows, self._to_left)
        residuals -= U @ device.put(self.projected)
        unit = float(self.centred / self.factor.weight**0.5)
        if (scale := part.local_roots(rows)) is None:
            return U, device.ones(U.shape[0]) * unit, residuals
        U *= scale[:, None]
        return U, scale * unit, residuals * scale[:, None]

    def _least_squares(self) -> np.ndarray:
        return self._residual_squares

    @cached_property
    def _residual_squares(self) -> np.ndarray:
        if self.factor.rank + self.centred >= self.data.count:
            return np.zeros(self.data.n_targets)
        return self.squares_on(self.data, (self._to_left @ self.projected)[:, None, :])[0]

    def _each_block(self, visit: Visit) -> np.ndarray:
        interpolates = self.factor.rank + self.centred >= self.data.count
        least = float(max(LEAST_SLACK, SLACK_OVER_ERROR * solve_error(self.factor)))

        def of_part(part: Dataset) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
            device = part.design.device
            influential = []

            def of_block(_: Dataset, rows: RowIndex) -> Array:
                U, ones, residuals = self._rows(part, rows)
                slack = 1 - ones**2 - device.dots(U, U, 1)
                if interpolates:
                    return visit(
                        device,
                        rows,
                        device.put(self._unit_leverage_rows(to_host(U))),
                        0 * residuals,
                        0 * slack,
                    )
                if bool(device.xp.all(is_ordinary := slack > least)):
                    return visit(device, rows, U, residuals, slack)
                rows = _positions(rows)
                is_ordinary = to_host(is_ordinary)
                kept, apart = np.flatnonzero(is_ordinary), np.flatnonzero(~is_ordinary)
                own = [to_host(device.take(values, apart)) for values in (U, ones)]
                influential.append((part.start + rows[apart], np.column_stack(own)))
                if not len(kept):
                    return 0.0
                return visit(
                    device, rows[kept], *(device.take(values, kept) for values in (U, residuals, slack))
                )

            return part.sum_blocks(
                of_block, max(512, min(4096, 131_072 // (self.factor.rank + 1)))
            ), influential

        self._to_left  # noqa: B018 (computed once, before the threads share it)
        sums, influential = self.data.reduce(of_part, lambda a, b: (a[0] + b[0], a[1] + b[1]))
        if not influential:
            return sums
        influential.sort(key=lambda found: found[0][0])  # Threads and parts finish in any order.
        positions, own = map(np.concatenate, zip(*influential))
        return sums + visit(HOST, *self._high_leverage_rows(positions, own))

    def _high_leverage_rows(
        self, influential: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Slack and residual of rows whose leverage is nearly 1, from the other rows alone. `own` is their `[U, ones]`.

        The hat matrix has `H @ H = H` and `H @ r = 0`, so `1 - H[i, i] = sum(H[j, i]**2) / H[i, i]` and
        `r[i] = -sum(H[j, i] * r[j]) / H[i, i]`, both over `j != i`.
        """

        def with_ones(part: Dataset, rows: RowIndex) -> tuple[Array, Array]:
            U, ones, residuals = self._rows(part, rows)
            return part.design.device.xp.concat([U, ones[:, None]], axis=1), residuals

        def overlap(part: Dataset, rows: RowIndex) -> Array:
            U = with_ones(part, rows)[0]
            return U.T @ (U @ part.design.device.put(own.T))

        # U is orthonormal only to the factor's accuracy; one correction removes that from H.
        right = 2 * own.T - self.data.sum_blocks(overlap)

        def sums_of(part: Dataset, rows: RowIndex) -> Array:
            device = part.design.device
            U, residuals = with_ones(part, rows)
            others = device.put(part.start + _positions(rows)[:, None]) != device.put(influential)
            hat = device.xp.where(others, U @ device.put(right), 0.0)
            return device.xp.concat([device.dots(hat, hat, 0)[:, None], hat.T @ residuals], axis=1)

        sums = self.data.sum_blocks(sums_of) / np.square(own).sum(axis=1, keepdims=True)
        alone = sums[:, 0] < (ROUNDING * self.factor.condition) ** 2
        sums[alone] = 0.0
        U = own[:, :-1]
        U[alone] = self._unit_leverage_rows(U[alone])
        return influential, U, -sums[:, 1:], sums[:, 0]

    def _unit_leverage_rows(self, U: np.ndarray) -> np.ndarray:
        """Recompute rows of leverage 1 so that their tiny entries are right, as a small penalty weighs those most.

        The coefficients that fit such a row alone involve few columns. The rest are rounding, and are zeroed.
        """
        coef = self._to_left[self.factor.basis] @ U.T
        sizes = np.abs(coef) * self.factor.norms[self.factor.basis, None]
        coef[sizes < ROUNDING * self.factor.condition**2 * sizes.max(axis=0, initial=0.0)] = 0.0
        again = (self._right.T @ self.factor.minimum_norm.whiten(coef)).T * self._singular
        return np.where(np.abs(again - U).max(axis=1, keepdims=True, initial=0.0) < MOST_CLEANING, again, U)


def _positions(rows: RowIndex) -> np.ndarray:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


class _DualPath(RidgePath):
    data: Dataset

    def __init__(self, dual: Dual, spectrum: Spectrum) -> None:
        self.data = dual.data
        self.centred = dual.centred
        self._dual = dual
        self.squares, self._left, self._null = spectrum.squares, spectrum.left, spectrum.null
        self.projected = self._left.T @ dual.targets
        self._residuals = self._null @ (self._null.T @ dual.targets)

    def centre(self) -> tuple[np.ndarray, np.ndarray]:
        return self._dual.shift, self._dual.offset

    def narrowed(self) -> Data:
        """A ridge penalty does not see a rotation of the columns, so the principal components serve."""
        components = np.zeros((self.data.n_rows, len(self.squares)))
        components[self.data.used_rows()] = self._left * np.sqrt(self.squares) / self._dual.root[:, None]
        return Dataset(components, self.data.targets, self.data.weights) if self._dual.is_large else self.data

    def _multipliers(self, alphas: np.ndarray) -> np.ndarray:
        gains = self.projected[:, None, :] / (self.squares[:, None] + alphas)[:, :, None]
        return self._left @ gains.reshape(len(gains), -1)

    def coefficients(self, alphas: np.ndarray) -> np.ndarray:
        return self._dual.coefficients(self._multipliers(alphas)).reshape(
            -1, len(alphas), self.data.n_targets
        )

    def some_coefficients(self, alphas: np.ndarray, columns: np.ndarray, take: Take) -> np.ndarray:
        dual = self._dual
        taken = densify(take(self.data.design, columns, self.data.used_rows())) - dual.shift[columns, None]
        found = taken @ (dual.project(self._multipliers(alphas)) * dual.root[:, None])
        return found.reshape(-1, len(alphas), self.data.n_targets)

    def solve(self, alpha: float) -> Solution:
        return solve_dual(self._dual, alpha) or least_squares(self.data, alpha, intercept=self.centred)

    def _least_squares(self) -> np.ndarray:
        return HOST.dots(self._residuals, self._residuals, 0)

    def _each_block(self, visit: Visit) -> np.ndarray:
        slack = HOST.dots(self._null, self._null, 1)
        return visit(HOST, self.data.used_rows(), self._left, self._residuals, slack)
