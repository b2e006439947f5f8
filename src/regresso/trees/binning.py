"""Columns as small integers, which is all that a tree needs to choose its splits."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from regresso.checks import check_number
from regresso.errors import DataError, RegressoError
from regresso.linalg.designs.design import densify
from regresso.runtime.threads import map_pieces

# A level's bin takes two bytes, as do all of boosting's.
MOST_BINS = 65_535
# A sparse table is binned as a dense one, which at this size takes 8 GB.
MOST_SPARSE_CELLS = 2_000_000_000
# Columns are binned this many cells at a time, so that short ones share their calls and stay in the cache.
PIECE_CELLS = 2**15
# Visiting a row's entries costs more per cell than scanning a column, so it pays only if few cells are entries:
# at most this share, in a table of at least this many columns. The share is estimated from a few rows.
SPARSE_SHARE = 1 / 8
LEAST_SPARSE_COLUMNS = 16
SPARSITY_SAMPLE_ROWS = 64


class Entries(NamedTuple):
    """The binned table as a sparse one, by rows. Each column's `commonest` bin plays the part of zero.

    Row i is added to the histogram cells `cells[starts[i] : starts[i + 1]]`. That histogram has a cell for every
    bin of every column, then one for each column's total outside its commonest bin, and last one for all rows. A
    commonest bin is the difference of those totals.
    """

    starts: np.ndarray
    cells: np.ndarray
    commonest: np.ndarray


NO_ENTRIES = Entries(np.zeros(0, dtype=np.uint64), np.zeros(0, dtype=np.uint32), np.zeros(0, dtype=np.int64))


@dataclass(frozen=True)
class Bins:
    """`codes[j]` holds each row's bin in column j; bin 0 is for missing values, and level k has bin k + 1.

    A column's bins lie at `offsets[j]:offsets[j + 1]` in `ranges`, which holds their least and greatest values.
    If every distinct value has a bin, `ranges` has just one column.
    Trees may only rise with a column whose entry in `signs` is 1, and only fall for -1. It is None if all are free.
    """

    codes: np.ndarray
    offsets: np.ndarray
    ranges: np.ndarray
    categorical: np.ndarray
    used: np.ndarray  # Which rows were binned.
    signs: np.ndarray | None = None

    def of_rows(self, rows: np.ndarray) -> "Bins":
        return replace(self, codes=np.ascontiguousarray(self.codes[:, rows]), used=self.used[rows])

    @cached_property
    def entries(self) -> Entries | None:
        """None unless nearly every cell is in its column's commonest bin, as with indicators."""
        n_columns, n_rows = self.codes.shape
        if n_columns < LEAST_SPARSE_COLUMNS:
            return None
        rows = np.flatnonzero(self.used)
        sample = np.sort(self.codes[:, rows[:: len(rows) // SPARSITY_SAMPLE_ROWS + 1]])
        commonest = sample[:, sample.shape[1] // 2, None]  # A bin that holds most rows is the median.
        if np.mean(sample != commonest) > SPARSE_SHARE:
            return None
        columns, rows = np.divmod(np.flatnonzero((self.codes != commonest) & self.used), n_rows)
        n_bins = self.offsets[-1]
        own_bins = self.offsets[columns] + self.codes[columns, rows]
        cells = np.concatenate([own_bins, n_bins + columns, np.full(n_rows, n_bins + n_columns)])
        rows = np.concatenate([rows, rows, np.arange(n_rows)])
        return Entries(
            starts=np.r_[0, np.bincount(rows).cumsum()].astype(np.uint64),
            cells=cells[rows.argsort(kind="stable")].astype(np.uint32),
            commonest=self.offsets[:-1] + commonest[:, 0],
        )


def refuse_infinity(X: np.ndarray) -> None:
    if np.isinf(X).any():
        raise DataError("Input X contains infinity; trees take finite numbers, and NaN for a missing value.")


def _categorical_mask(categorical: np.ndarray | None, n_columns: int) -> np.ndarray:
    mask = np.zeros(n_columns, dtype=bool) if categorical is None else np.array(categorical, dtype=bool)
    if mask.shape != (n_columns,):
        raise DataError(f"The mask of categorical columns has shape {mask.shape}; ({n_columns},) is needed.")
    return mask


def checked_signs(signs: Any, categorical: np.ndarray) -> np.ndarray | None:
    if signs is None:
        return None
    given = np.array(signs, dtype=object)
    if given.shape != categorical.shape or not all(
        np.isscalar(sign) and sign in (-1, 0, 1) for sign in given
    ):
        raise RegressoError(
            f"`monotonic_cst` must hold -1, 0 or 1 for each of the {len(categorical)} columns; got {signs!r}."
        )
    checked = given.astype(np.int64)
    if len(unordered := np.flatnonzero(checked * categorical)):
        raise RegressoError(
            f"`monotonic_cst` constrains column {unordered[0]}, whose categories have no order. "
            "Give it 0, or pass it as numbers."
        )
    return checked if checked.any() else None


def _fewer_starts(ordered: np.ndarray, starts: np.ndarray, most: int) -> np.ndarray:
    """Where bins should start among the sorted values: at most `most` of the places where a new value `starts`."""
    # Quantiles alone would lump a long tail into one bin, so some edges are evenly spaced, and some
    # follow the distinct values, which matters where one value fills most rows.
    even = distinct = most // 8
    quantiles = most - even - distinct
    steps = np.arange(even) / max(even, 1)
    edges = [
        ordered[np.arange(quantiles) * len(ordered) // quantiles],
        ordered[starts[(2 * np.arange(distinct) + 1) * len(starts) // max(2 * distinct, 1)]],
        np.clip(ordered[0] * (1 - steps) + ordered[-1] * steps, ordered[0], ordered[-1]),
    ]
    return np.searchsorted(ordered, np.concatenate(edges))


def _bin_numbers(columns: np.ndarray, most: int | None) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each value's bin, and each column's ranges of bins. `columns` has a row for each column of the table.

    Each distinct value has a bin of its own, unless there are more than `most` of them.
    """
    from regresso.trees.kernels.search import find_bins

    ordered = np.sort(columns, axis=1)
    is_present = ~np.isnan(ordered)
    starts_bin = np.ones(ordered.shape, dtype=bool)
    np.greater(ordered[:, 1:], ordered[:, :-1], out=starts_bin[:, 1:])
    starts_bin &= is_present
    counts = starts_bin.sum(axis=1)
    if most is None:
        ranges = ordered[starts_bin][:, None]
    else:
        for j in np.flatnonzero(counts > most):
            starts = _fewer_starts(
                ordered[j, : np.count_nonzero(is_present[j])], np.flatnonzero(starts_bin[j]), most
            )
            starts_bin[j] = False
            starts_bin[j, starts] = True
            counts[j] = np.count_nonzero(starts_bin[j])
        ends_bin = is_present.copy()
        ends_bin[:, :-1] &= starts_bin[:, 1:] | ~is_present[:, 1:]
        ranges = np.column_stack([ordered[starts_bin], ordered[ends_bin]])
    codes = np.zeros(columns.shape, dtype=np.uint32)
    find_bins(columns, np.ascontiguousarray(ranges[:, 0]), counts, codes)
    return codes, [ranges[start:stop] for start, stop in pairwise([0, *counts.cumsum().tolist()])]


def _bin_levels(values: np.ndarray) -> np.ndarray:
    """Bins for the codes of a categorical column. In training, a negative code counts as missing."""
    codes = np.where(values >= 0, values + 1, 0)
    if codes.max() > MOST_BINS or (codes % 1).any():
        raise DataError(
            f"A categorical column must hold whole-number codes below {MOST_BINS:,}; merge its rare levels."
        )
    return codes.astype(np.uint16)


def bin_columns(
    X: Any,
    weights: np.ndarray,
    categorical: np.ndarray | None,
    max_bins: int | None,
    signs: Any = None,
    dtype: type = np.uint32,
) -> Bins:
    """Bin every column of `X`, which may be sparse. Rows of weight zero play no part.

    Without `max_bins`, each distinct value has a bin, so that splits are exact. `dtype` is that of the codes.
    """
    if max_bins is not None:
        check_number("max_bins", max_bins, 2, MOST_BINS, whole=True)
    n_rows, n_columns = X.shape
    if not isinstance(X, np.ndarray):
        if n_rows * n_columns > MOST_SPARSE_CELLS:
            raise DataError(
                f"Trees hold four bytes for every cell of a sparse X, and take at most {MOST_SPARSE_CELLS:,} cells; "
                f"X is {n_rows:,} x {n_columns:,}. Drop columns, or give categories as labels, not indicators."
            )
        X = X.tocsc()
    mask = _categorical_mask(categorical, n_columns)
    signs = checked_signs(signs, mask)
    used = slice(None) if weights.all() else np.flatnonzero(weights)
    codes = np.zeros((n_columns, n_rows), dtype=dtype)

    def fill(piece: slice) -> list[np.ndarray]:
        columns = np.ascontiguousarray(densify(X[:, piece]).T, dtype=np.float64)
        refuse_infinity(columns)
        columns = np.require(columns[:, used], requirements=("C", "W"))
        codes[piece, used], ranges = _bin_numbers(columns, max_bins)
        for j in np.flatnonzero(mask[piece]):
            codes[piece.start + j, used] = levels = _bin_levels(columns[j])
            ranges[j] = np.zeros((levels.max(), ranges[j].shape[1]))
        return ranges

    parts = map_pieces(fill, n_columns, max(1, PIECE_CELLS // n_rows), cells_per_item=8 * n_rows)
    ranges = [column for part in parts for column in part]
    missing = np.zeros((1, ranges[0].shape[1]))  # The range of each column's bin 0, which is never read.
    offsets = np.cumsum([0, *(1 + len(column) for column in ranges)])
    return Bins(
        codes,
        offsets,
        np.concatenate([each for column in ranges for each in (missing, column)]),
        mask,
        weights > 0,
        signs,
    )
