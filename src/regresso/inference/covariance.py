"""The covariance of a fit's coefficients, from which standard errors, bands and leverage all come.

With `U = [level, (X - centre) @ bread]`, a row's leverage is its weight times `|U|**2`, and the standard error of
its fitted value is `|U @ meat|`. Without a penalty the weighted rows `U` have orthonormal columns.
"""

import numpy as np
from msgspec.structs import replace
from scipy.linalg import null_space

from regresso.linalg.cholesky import invert_upper
from regresso.linalg.designs.design import Design, RowIndex
from regresso.linalg.designs.terms import TermDesign, Values
from regresso.linalg.factor import Factor
from regresso.records import Record, require
from regresso.runtime.threads import map_pieces

# Rows are whitened in blocks of about this many cells, and of a number of rows within these bounds.
BLOCK_CELLS, BLOCK_ROWS = 2**20, (256, 8192)
# What is left of 1 by a leverage is kept above this, where it is a divisor.
LEAST_SLACK = 1e-6


class Covariance(Record, frozen=True):
    """`level` is zero if there is no intercept; `centre` is then zero too, and `means` has the columns' means.

    `weight` is the rows' total. Without `meat` the errors are those of equal noise of the deviation `sigma`; with
    neither, they are undefined. Fine terms come after the columns of `bread`, and are taken to be independent,
    with the variances `fine` in units of the noise. For random effects, `ties` has how much of `U` each takes up.
    """

    level: float
    weight: float
    centre: np.ndarray
    bread: np.ndarray
    sigma: float | None = None
    meat: np.ndarray | None = None
    means: np.ndarray | None = None
    fine: np.ndarray | None = None
    ties: np.ndarray | None = None

    def __post_init__(self) -> None:
        is_whole = self.centre.ndim == 1 and self.bread.ndim == 2 and len(self.bread) == len(self.centre)
        require(is_whole, "the covariance is ragged")
        meat, means, fine = self.meat, self.means, self.fine
        require(meat is None or (meat.ndim, len(meat)) == (2, self.rank + 1), "the sandwich is ragged")
        require(means is None or means.shape == self.centre.shape, "the columns' means are ragged")
        require(fine is None or (fine.ndim == 1 and (fine >= 0).all()), "a variance is negative")
        require(
            self.ties is None or (fine is not None and self.ties.shape == (len(fine), self.rank + 1)),
            "the ties are ragged",
        )
        require(self.weight > 0 and (self.sigma or 0) >= 0, "the covariance's scale is out of range")

    @classmethod
    def of(cls, factor: Factor) -> "Covariance":
        """That of least squares, with the noise still unknown."""
        shared, p = factor.minimum_norm, factor.n_features
        bread = shared.expand(shared.whiten(invert_upper(factor.R)))
        return cls(
            factor.centred / factor.weight**0.5, factor.weight, (factor.shift + factor.offset)[:p], bread
        )

    def holding(self, combinations: np.ndarray) -> "Covariance":
        """That of a fit in which these combinations of the coefficients are fixed."""
        bread = self.bread @ null_space(combinations @ self.bread)
        bread[combinations[np.count_nonzero(combinations, axis=1) == 1].any(axis=0)] = 0.0
        return replace(self, bread=bread)

    @property
    def rank(self) -> int:
        return self.bread.shape[1]

    @property
    def n_columns(self) -> int:
        return len(self.centre) + (0 if self.fine is None else len(self.fine))

    @property
    def block_rows(self) -> int:
        return int(np.clip(BLOCK_CELLS // (len(self.bread) + 1), *BLOCK_ROWS))

    def _errors(self, level: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """`[level, slopes] @ meat`."""
        if self.meat is not None:
            return np.outer(level, self.meat[0]) + slopes @ self.meat[1:]
        return np.column_stack([level, slopes]) * (np.nan if self.sigma is None else self.sigma)

    def root(self) -> np.ndarray:
        """A row for the intercept and for each column of `bread`; `root @ root.T` is their covariance."""
        level = np.append(self.level, np.zeros(len(self.bread)))
        return self._errors(level, np.vstack([-self.centre @ self.bread, self.bread]))

    def band(self, columns: slice, values: Values) -> np.ndarray:
        """The standard error of a term less its mean, where the term's `columns` have these `values`."""
        means, bread = (self.centre if self.means is None else self.means)[columns], self.bread[columns]
        if values.index is None:
            slopes = (values.value.T - means) @ bread
        else:
            slopes = np.einsum("si,sik->ik", values.value, bread[values.index]) - means @ bread
        return np.hypot.reduce(self._errors(np.zeros(len(slopes)), slopes), axis=1)

    def stderrs(self, design: Design, fine: Design | None = None) -> np.ndarray:
        """Of each row's fitted value. The error of a level's random effects makes up for some of the others'."""

        def of_piece(rows: slice) -> np.ndarray:
            U = self.whitened(design, rows)
            if fine is not None and self.ties is not None:
                U -= fine.block(rows) @ self.ties
            return np.hypot.reduce(self._errors(U[:, 0], U[:, 1:]), axis=1)

        return np.concatenate(map_pieces(of_piece, design.shape[0], self.block_rows, design.cells_per_row))

    def fine_stderrs(self, columns: slice) -> np.ndarray:
        assert self.fine is not None
        start = columns.start - len(self.centre)
        return (self.sigma or 0.0) * np.sqrt(self.fine[start : start + columns.stop - columns.start])

    def whitened(self, design: Design, rows: RowIndex, scale: np.ndarray | None = None) -> np.ndarray:
        """`U` for some rows of the design, each times its `scale`."""
        shift = np.where(design.shiftable, self.centre, 0.0)
        slopes = design.block(rows, shift if shift.any() else None) @ self.bread
        U = np.column_stack([np.full(len(slopes), self.level), slopes - (self.centre - shift) @ self.bread])
        return U if scale is None else U * scale[:, None]

    def leverage(
        self,
        design: Design,
        weights: np.ndarray | float = 1.0,
        *,
        rows: np.ndarray | None = None,
        fine: TermDesign | None = None,
        rough: bool = False,
    ) -> np.ndarray:
        """Of all rows of the design or some, which have these `weights`. It passes 1 for new rows that lie far out.

        Each `fine` term is taken to act on what the others leave. A `rough` result comes from the covariance
        matrix itself, which is much faster for splines and levels, but squares the condition.
        """

        def of_piece(piece: slice) -> np.ndarray:
            U = self.whitened(design, piece if rows is None else rows[piece])
            return np.einsum("ij,ij->i", U, U)

        if rough:
            assert isinstance(design, TermDesign)
            forms = design.quadratic_forms(self.bread @ self.bread.T, self.centre) + self.level**2
        else:
            count = design.shape[0] if rows is None else len(rows)
            forms = np.concatenate(map_pieces(of_piece, count, self.block_rows, design.cells_per_row))
        if fine is None or self.fine is None:
            return weights * forms
        slack = np.clip(1 - weights * forms, LEAST_SLACK, 1)
        for term, at in zip(fine.terms, fine.columns):
            own = weights * term.values(slice(None)).squared().combine(self.fine[at])
            slack = 1 / (1 / slack + own / np.maximum(1 - own, LEAST_SLACK))
        return 1 - slack
