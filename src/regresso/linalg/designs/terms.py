"""A design made of terms, each computed a block of rows at a time and never stored in full."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from regresso.linalg.designs.design import Block, Design, RowIndex, pilot_shift, shifted, shifted_sparse
from regresso.runtime.threads import blas_for_vectors, map_pieces

KEPT_CELLS = 2**22
# Up to so many levels are multiplied as dense columns; the second figure if another term needs the kernels anyway.
FEW_LEVELS, VERY_FEW_LEVELS = 32, 4


@dataclass(frozen=True)
class Values:
    """A term's non-zeros: `value[s, i]` stands in row `i` and column `index[s, i]`.

    Without `index` the term is dense, and `value[s]` is its column `s`.
    """

    value: np.ndarray
    index: np.ndarray | None = None

    def take(self, rows: RowIndex) -> "Values":
        return Values(self.value[:, rows], None if self.index is None else self.index[:, rows])

    def squared(self) -> "Values":
        return Values(np.square(self.value), self.index)

    def dense(self, size: int) -> np.ndarray:
        """Columns by rows."""
        if self.index is None:
            return self.value
        full = np.zeros((size, self.value.shape[1]))
        places = self.index.astype(np.intp) * full.shape[1] + np.arange(full.shape[1])
        full.ravel()[places[0]] = self.value[0]
        for at, value in zip(places[1:], self.value[1:]):
            full.ravel()[at] += value
        return full

    def combine(self, coef: np.ndarray) -> np.ndarray:
        """The term's value in each row."""
        return np.einsum(
            "si,si->i", self.value, coef[:, None] if self.index is None else coef.take(self.index)
        )

    def column_sums(self, weights: np.ndarray, size: int) -> np.ndarray:
        if self.index is None:
            return self.value @ weights
        return np.bincount(self.index.ravel(), (self.value * weights).ravel(), size)

    def times(self, other: "Values", other_size: int) -> "Values":
        """The row-wise Kronecker product, in which `other`'s columns run fastest."""
        n = self.value.shape[1]
        value = (self.value[:, None] * other.value).reshape(-1, n)
        if self.index is None and other.index is None:
            return Values(value)
        left, right = (
            np.broadcast_to(np.arange(len(v.value), dtype=np.uint32)[:, None], v.value.shape)
            if v.index is None
            else v.index
            for v in (self, other)
        )
        return Values(value, (left[:, None] * np.uint32(other_size) + right).reshape(-1, n))


class TermColumns(Protocol):
    """`size` columns with `width` non-zeros in each row."""

    size: int
    width: int

    def values(self, rows: RowIndex) -> Values: ...

    def rounding(self, rows: RowIndex) -> np.ndarray | None:
        """What float64 took from the values, columns by rows, where the term knows."""


class TermDesign(Design):
    """Dense terms go through BLAS, and local ones (splines, many levels) through their non-zeros alone."""

    def __init__(self, terms: Sequence[TermColumns], n_rows: int, keep: bool = False) -> None:
        """`keep` stores the dense columns, if they are few, for a design that is passed over many times."""
        self.terms = list(terms)
        ends = np.cumsum([0, *(term.size for term in terms)]).tolist()
        self.columns = [slice(*pair) for pair in pairwise(ends)]
        self.shape = (n_rows, ends[-1])
        small = _dense_size(terms)
        is_dense = [term.size <= max(term.width, small) for term in terms]
        self.shiftable = np.repeat(np.array(is_dense, dtype=bool), np.diff(ends))
        self._dense = [term for term, dense in zip(terms, is_dense) if dense]
        self._local = [(term, start) for term, start, dense in zip(terms, ends, is_dense) if not dense]
        self._dense_columns = self.shiftable.nonzero()[0]
        self._slots = sum(term.width for term, _ in self._local)
        self._kept: np.ndarray | None = None
        if keep and n_rows * len(self._dense_columns) <= KEPT_CELLS:
            self._kept = self._dense_block(slice(0, n_rows), None, None)

    @property
    def is_sparse(self) -> bool:
        return bool(self._local)

    @property
    def cells_per_row(self) -> float:
        return len(self._dense_columns) + 8 * self._slots + 1

    @property
    def block_rows(self) -> int:
        # Each term costs some Python per block, and each block a pass over the p x p result.
        width = len(self._dense_columns) + self._slots + 1
        return min(max(12_352, self.shape[1] ** 2 // 128), max(1024, 2**22 // width))

    @property
    def _pass_rows(self) -> int:
        return min(32_768, max(1024, 2**20 // (len(self._dense_columns) + 1)))

    def _count(self, rows: RowIndex) -> int:
        return len(range(self.shape[0])[rows]) if isinstance(rows, slice) else len(rows)

    def _dense_block(self, rows: RowIndex, shift: np.ndarray | None, scale: np.ndarray | None) -> np.ndarray:
        if self._kept is not None:
            return shifted(self._kept[rows], None if shift is None else shift[self._dense_columns], scale)
        block, at = np.empty((len(self._dense_columns), self._count(rows))), 0
        for term in self._dense:
            block[at : at + term.size] = term.values(rows).dense(term.size)
            at += term.size
        if shift is not None:
            block -= shift[self._dense_columns, None]
        if scale is not None:
            block *= scale
        return block.T

    def _local_block(self, rows: RowIndex, scale: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The slots of all local terms, padded with zeros to a multiple of four."""
        shape = (-(-self._slots // 4) * 4, self._count(rows))
        index, value, at = np.empty(shape, dtype=np.uint32), np.empty(shape), 0
        for term, start in self._local:
            values, slots = term.values(rows), slice(at, at + term.width)
            assert values.index is not None
            np.add(values.index, np.uint32(start), out=index[slots])
            np.multiply(values.value, 1.0 if scale is None else scale, out=value[slots])
            at += term.width
        index[at:], value[at:] = np.arange(shape[0] - at)[:, None] % self.shape[1], 0.0
        return index, value

    def block(
        self, rows: RowIndex, shift: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> Block:
        if not self._local:
            return self._dense_block(rows, shift, scale)
        from scipy import sparse

        dense, (index, value) = self._dense_block(rows, None, None), self._local_block(rows, None)
        columns = np.hstack([index[: self._slots].T, np.broadcast_to(self._dense_columns, dense.shape)])
        entries = np.hstack([value[: self._slots].T, dense])
        starts = np.arange(len(dense) + 1) * columns.shape[1]
        block = sparse.csr_array(
            (entries.ravel(), columns.ravel(), starts), shape=(len(dense), self.shape[1])
        )
        if self.shape[1] < 16 * columns.shape[1]:
            return shifted(block.toarray(), shift, scale)
        return shifted_sparse(block, shift, scale)

    def block_error(self, rows: RowIndex) -> np.ndarray | None:
        known = [
            (at, error)
            for at, term in zip(self.columns, self.terms)
            if (error := term.rounding(rows)) is not None
        ]
        if not known:
            return None
        errors = np.zeros((self.shape[1], self._count(rows)))
        for at, error in known:
            errors[at] = error
        return errors.T

    def pilot(self, rows: RowIndex) -> np.ndarray:
        shift = np.zeros(self.shape[1])
        shift[self._dense_columns] = pilot_shift(self._dense_block(rows, None, None))
        return shift

    def cross_products(
        self, rows: RowIndex, shift: np.ndarray | None, scale: np.ndarray | None, side: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self._local:
            return super().cross_products(rows, shift, scale, side)
        from regresso.linalg.designs import term_kernels

        dense, at, p = self._dense_block(rows, shift, scale), self._dense_columns, self.shape[1]
        index, value = self._local_block(rows, scale)
        square, mixed = np.zeros((p, p)), np.zeros((len(side), p))
        term_kernels.add_half_gram(index, value, square)
        for sums, factors in zip(mixed, side):
            for slot in range(self._slots):
                term_kernels.scatter(index[slot], value[slot], factors, sums)
        if len(at):
            with_dense = np.zeros((p, len(at)))
            term_kernels.scatter_rows(
                index[: self._slots], value[: self._slots], np.ascontiguousarray(dense), with_dense
            )
            with_dense[at] = dense.T @ dense / 2
            square[:, at] += with_dense
            mixed[:, at] = side @ dense
        term_kernels.add_transpose(square)
        return square, mixed

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        return super().matvec(coef) if coef.ndim > 1 else self.matvec_about(None, coef)

    def matvec_about(self, shift: np.ndarray | None, coef: np.ndarray) -> np.ndarray:
        """`(X - shift) @ coef`, for a `pilot` shift and one vector of coefficients."""

        def of_piece(rows: slice) -> np.ndarray:
            out = self._dense_block(rows, shift, None) @ coef[self._dense_columns]
            for term, start in self._local:
                from regresso.linalg.designs import term_kernels

                values = term.values(rows)
                assert values.index is not None
                for index, value in zip(values.index, values.value):
                    term_kernels.gather(index, value, coef[start:], out)
            return out

        coef = np.ascontiguousarray(coef)
        return np.concatenate(self._pass(of_piece))

    def _pass(self, work: Callable[[slice], np.ndarray]) -> list[np.ndarray]:
        with blas_for_vectors(self.shape[0]):
            return map_pieces(work, self.shape[0], self._pass_rows, self.cells_per_row / 4)

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        if values.ndim > 1 or not self._local:
            return super().rmatvec(values)
        return self.rmatvec_about(None, values)

    def rmatvec_about(self, shift: np.ndarray | None, values: np.ndarray) -> np.ndarray:
        def of_piece(rows: slice) -> np.ndarray:
            sums = np.zeros(self.shape[1])
            sums[self._dense_columns] = values[rows] @ self._dense_block(rows, shift, None)
            for term, start in self._local:
                from regresso.linalg.designs import term_kernels

                own = term.values(rows)
                assert own.index is not None
                for index, value in zip(own.index, own.value):
                    term_kernels.scatter(index, value, values[rows], sums[start:])
            return sums

        values = np.ascontiguousarray(values)
        return np.sum(self._pass(of_piece), axis=0)

    def quadratic_forms(self, matrix: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """`(x - centre) @ matrix @ (x - centre)` for each row `x`, with `matrix` symmetric."""
        from regresso.linalg.designs import term_kernels

        at, matrix = self._dense_columns, np.ascontiguousarray(matrix)
        with_dense, pulled = np.ascontiguousarray(matrix[:, at]), matrix @ centre

        def of_piece(rows: slice) -> np.ndarray:
            dense, (index, value) = self._dense_block(rows, None, None), self._local_block(rows, None)
            forms = np.zeros(len(dense))
            term_kernels.add_quadratic_forms(index, value, matrix, forms)
            if len(at):
                products = dense @ with_dense[at]
                for slot in range(self._slots):
                    products += 2 * value[slot, :, None] * with_dense[index[slot]]
                forms += np.einsum("ij,ij->i", products, dense)
            return forms

        forms = np.concatenate(map_pieces(of_piece, self.shape[0], self.block_rows, self.cells_per_row))
        return forms - 2 * self.matvec(pulled) + centre @ pulled


def _dense_size(terms: Sequence[TermColumns]) -> int:
    """The size up to which local terms are expanded: a design of a few levels then needs no compiled code."""
    if not all(term.width in (1, term.size) for term in terms):
        return 0
    needs_kernels = any(term.size > max(term.width, FEW_LEVELS) for term in terms)
    return VERY_FEW_LEVELS if needs_kernels else FEW_LEVELS
