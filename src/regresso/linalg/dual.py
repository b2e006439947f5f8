"""The design seen from its rows, for fits with more columns than rows."""

from collections.abc import Iterator

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.design import Block, densify, shifted, shifted_sparse
from regresso.linalg.threads import parallel_map, pieces, spans


class Dual:
    """`A = sqrt(w) * (X - mean)` over the rows that count, read in blocks of columns.

    `gram` is `A @ A.T`. With an intercept, `A` has no component along `ones`, the unit vector along `sqrt(w)`.
    """

    def __init__(self, data: Dataset, centred: bool) -> None:
        self._data, self._rows, self.centred = data, data.used_rows(), centred
        p = data.n_features
        self._scale = data.root_weights(self._rows)
        root = np.ones(data.count) if self._scale is None else self._scale
        self.weight = float(root @ root)
        self.ones = root / self.weight**0.5
        self.shift = data.pilot if centred else np.zeros(p + data.n_targets)
        self.offset, self.n_features = np.zeros_like(self.shift), p
        with np.errstate(invalid="ignore", over="ignore"):
            gram = sum(parallel_map(self._gram_of, self._spans()))
            targets = data.side(self._rows, self.shift, self._scale)[:-1].T
            if centred:
                self.offset[p:] = self.ones @ targets / self.weight**0.5
            self.gram, self.targets = self.project(self.project(np.asarray(gram)).T), self.project(targets)
        if not np.isfinite(self.gram.trace() + self.targets.sum()):
            data.require_finite()

    def _spans(self) -> list[slice]:
        return spans(
            self._data.n_features, self._data.count * self._data.design.cells_per_row / self._data.n_features
        )

    def _blocks(self, span: slice) -> Iterator[tuple[slice, Block]]:
        design = self._data.design
        size = (
            span.stop
            if design.is_sparse
            else max(65_536 // self._data.count, min(8 * self._data.count, 4096))
        )
        for columns in pieces(span, size):
            shift = self.shift[columns] if self.shift[columns].any() else None
            block = design.column_block(self._rows, columns)
            yield (
                columns,
                (shifted if isinstance(block, np.ndarray) else shifted_sparse)(block, shift, self._scale),
            )

    def _gram_of(self, span: slice) -> np.ndarray:
        gram = np.zeros((self._data.count, self._data.count))
        with np.errstate(invalid="ignore", over="ignore"):
            for columns, block in self._blocks(span):
                gram += densify(block @ block.T)
                if self.centred:
                    self.offset[columns] = self.ones @ block / self.weight**0.5
        return gram

    def project(self, values: np.ndarray) -> np.ndarray:
        """Remove what the intercept explains."""
        return values - np.outer(self.ones, self.ones @ values) if self.centred else values

    def coefficients(self, multipliers: np.ndarray) -> np.ndarray:
        """`A.T @ multipliers`."""
        values = self.project(multipliers)
        parts = parallel_map(
            lambda span: [block.T @ values for _, block in self._blocks(span)], self._spans()
        )
        return np.vstack([piece for part in parts for piece in part])

    def fitted(self, coef: np.ndarray) -> np.ndarray:
        """`A @ coef`."""
        parts = parallel_map(
            lambda span: sum(block @ coef[at] for at, block in self._blocks(span)), self._spans()
        )
        return self.project(np.asarray(sum(parts)))
