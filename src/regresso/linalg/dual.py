"""The design seen from its rows, for fits with more columns than rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import Block, densify
from regresso.linalg.factor import EPS
from regresso.runtime.devices import HOST, to_host
from regresso.runtime.threads import blas_for_order

Result = TypeVar("Result")

# Up to this many cells, a problem that is ill-conditioned in the dual goes to QR of the rows, which copies X.
COPIED_CELLS = 2**22
# QR of the rows is more exact than a spectrum from the dual's triangle, and is preferred up to this multiple of that.
QR_PREFERRED = 8
# A spectrum is trusted up to these estimated relative errors, from the cross products and from the triangle.
GRAM_ERROR, TRIANGLE_ERROR = 1e-8, 1e-7
# Rows cancel if, in every column, their combination is under this share of a random one.
CANCELLED = 1e-6


@dataclass(frozen=True)
class Spectrum:
    """`A @ A.T = left @ diag(squares) @ left.T`. `null` spans the combinations of rows that cancel."""

    squares: np.ndarray
    left: np.ndarray
    null: np.ndarray


class Dual:
    """`A = sqrt(w) * (X - mean)` over the rows that count, read in blocks of columns.

    `gram` is `A @ A.T`. With an intercept, `A` has no component along `ones`, the unit vector along `sqrt(w)`.
    """

    def __init__(self, data: Dataset, centred: bool) -> None:
        self.data = data
        self.centred = centred
        self.n_features = data.n_features
        self._rows = data.used_rows()
        self._device = data.design.device
        self.is_large = data.count * data.n_features > COPIED_CELLS
        scale = data.root_weights(self._rows)
        self.root = np.ones(data.count) if scale is None else scale
        self.weight = float(self.root @ self.root)
        self.ones = self.root / self.weight**0.5
        self.shift = data.pilot if centred else np.zeros(self.n_features + data.n_targets)
        self._offset = None if centred else self.shift
        with np.errstate(invalid="ignore", over="ignore"):
            gram: Block = sum(data.design.map_columns(self._gram_of, order=data.count))
            if scale is not None:
                gram *= np.outer(scale, scale)
            self._targets = (data.targets[self._rows] - self.shift[self.n_features :]) * self.root[:, None]
            self.gram = self.project(self.project(gram).T)
            self.targets = self.project(self._targets)
        if not np.isfinite(self.gram.trace() + self.targets.sum()):
            data.require_finite()

    def _shift_of(self, columns: slice) -> np.ndarray | None:
        return self.shift[columns] if self.shift[columns].any() else None

    def _gram_of(self, panels: Iterator[slice]) -> Block:
        gram: Block = 0.0
        with np.errstate(invalid="ignore", over="ignore"):
            for columns in panels:
                for product in self.data.design.row_products(self._rows, columns, self._shift_of(columns)):
                    if isinstance(gram, float):
                        gram = self._device.xp.astype(product, self._device.xp.float64, copy=False)
                    else:
                        gram += product
        return to_host(gram)

    def _each_block(self, work: Callable[[Iterator[tuple[slice, Block]]], Result]) -> list[Result]:
        """Give each thread's `work` its columns of `X - shift`."""
        design = self.data.design
        return design.map_columns(
            lambda blocks: work(
                (at, design.local_columns(self._rows, at, self._shift_of(at))) for at in blocks
            ),
            design.block_columns(self.data.count),
        )

    @property
    def offset(self) -> np.ndarray:
        """The means of `[X, y]` less `shift`. They come free with the first `coefficients`."""
        if self._offset is None:
            self.coefficients(np.empty((self.data.count, 0)))
        assert self._offset is not None
        return self._offset

    def project(self, values: np.ndarray) -> np.ndarray:
        """Remove what the intercept explains."""
        return values - np.outer(self.ones, self.ones @ values) if self.centred else values

    def coefficients(self, multipliers: np.ndarray) -> np.ndarray:
        """`A.T @ multipliers`."""
        shares = self.root / self.weight
        values = self.project(multipliers).T
        values = values if self._offset is not None else np.vstack([values, shares])
        local = self._device.put(values * self.root)
        found = np.empty((len(values), self.n_features))

        def fill(blocks: Iterator[tuple[slice, Block]]) -> None:
            for columns, block in blocks:
                found[:, columns] = to_host(self._device.product(local, block))

        self._each_block(fill)
        if self._offset is None:
            self._offset = np.append(found[-1], shares @ self._targets)
        return found[: multipliers.shape[1]].T

    def fitted(self, coef: np.ndarray) -> np.ndarray:
        """`A @ coef`."""
        parts = self._each_block(
            lambda blocks: to_host(sum(block @ self._device.put(coef[at]) for at, block in blocks))
        )
        return self.project(sum(parts) * self.root[:, None])

    @cached_property
    def spectrum(self) -> Spectrum | None:
        """The eigendecomposition of `gram`, or None if rounding has spoilt its small eigenvalues."""
        n = self.data.count
        if n <= self.centred or not np.isfinite(self.gram).all():
            return None
        with blas_for_order(3 * n):  # This is work enough for threads at a third of the usual order.
            squares, left = np.linalg.eigh(self.gram)
        if (found := self._split(squares, left, n * EPS)) is not None:
            # A leave-one-out error divides by the inverse's diagonal, so the least entry there must stand
            # clear of the rounding of the largest eigenvalue.
            squares = found.squares
            if (
                EPS * squares[-1]
                < GRAM_ERROR * squares[0] * (np.square(found.left) @ (squares[0] / squares)).min()
            ):
                return found
        if n * self.n_features <= QR_PREFERRED * COPIED_CELLS:
            return None
        upper = self._triangle()
        with blas_for_order(3 * n):
            _, singular, right = np.linalg.svd(upper)
        found = self._split(singular[::-1] ** 2, right[::-1].T, (n * EPS) ** 2)
        return (
            found if found and EPS * (found.squares[-1] / found.squares[0]) ** 0.5 < TRIANGLE_ERROR else None
        )

    def _split(self, squares: np.ndarray, left: np.ndarray, noise: float) -> Spectrum | None:
        """Set apart the ascending `squares` under the share `noise`, if every column agrees that they are zero."""
        spare = max(int(self.centred), int(np.count_nonzero(squares <= noise * squares[-1])))
        if spare == self.centred:
            return Spectrum(squares[spare:], left[:, spare:], left[:, :0])
        if spare == len(squares) or not self.is_large:
            return None
        # Random combinations measure each column on its own scale, so one in tiny units is not overlooked.
        rng = np.random.default_rng(0)
        null = self.project(left[:, :spare])
        probes = np.column_stack([null @ rng.standard_normal(spare), rng.standard_normal((len(left), 3))])
        sizes = np.abs(self.coefficients(probes))
        if (sizes[:, 0] > CANCELLED * sizes[:, 1:].max(axis=1)).any():
            return None
        null[HOST.dots(null, null, 1) < EPS] = 0.0
        return Spectrum(squares[spare:], left[:, spare:], null)

    def _triangle(self) -> np.ndarray:
        """`R` with `R.T @ R = gram`, by QR of blocks of columns, which does not square the condition."""
        device, design, n = self._device, self.data.design, self.data.count
        root, ones = device.put(self.root), device.put(self.ones[None] * self.centred)

        def fold(blocks: Iterator[slice]) -> np.ndarray:
            upper = device.ones(0, n)
            for columns in blocks:
                block = densify(design.local_columns(self._rows, columns, self._shift_of(columns))).T * root
                upper = device.triangle(device.stack([upper, block - (block @ ones.T) * ones]))
            return to_host(upper)

        return HOST.triangle(np.vstack(design.map_columns(fold, max(2 * n, 2**20 // n), order=2 * n)))
