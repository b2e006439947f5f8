"""Columns as small integers, which is all that a tree needs to choose its splits."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from regresso.checks import check_number
from regresso.errors import DataError
from regresso.linalg.designs.design import densify
from regresso.runtime.threads import map_pieces

MAX_BINS = 1023  # The default.
MOST_BINS = 65_535
MOST_SPARSE_CELLS = 2_000_000_000
PIECE_CELLS = 2**15
SPARSE_SHARE = 1 / 8

# A sparse table by rows: where each row's cells start, those cells, and each column's commonest bin, which is left
# out. A cell is a bin; or, after all the bins, a column's total of those listed; or, last, the total of every row.
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Bins:
    """`codes[j]` holds each row's bin in column j; bin 0 is for missing values, and level k has bin k + 1.

    A column's bins lie at `offsets[j]:offsets[j + 1]` in `ranges`, which holds their least and greatest values.
    """

    codes: np.ndarray
    offsets: np.ndarray
    ranges: np.ndarray
    categorical: np.ndarray
    used: np.ndarray  # Which rows were binned.

    def of_rows(self, rows: np.ndarray) -> "Bins":
        return replace(self, codes=np.ascontiguousarray(self.codes[:, rows]), used=self.used[rows])

    @cached_property
    def entries(self) -> Entries | None:
        """None unless nearly every cell is in its column's commonest bin, as with indicators."""
        (n_columns, n_rows), first = self.codes.shape, self.offsets[-1]
        if n_columns < 2 / SPARSE_SHARE:
            return None
        rows = np.flatnonzero(self.used)
        sample = np.sort(self.codes[:, rows[:: len(rows) // 64 + 1]])
        commonest = sample[:, sample.shape[1] // 2, None]
        if np.mean(sample != commonest) > SPARSE_SHARE:
            return None
        columns, rows = np.divmod(np.flatnonzero((self.codes != commonest) & self.used), n_rows)
        own = self.offsets[columns] + self.codes[columns, rows]
        cells = np.concatenate([own, first + columns, np.full(n_rows, first + n_columns)])
        rows = np.concatenate([rows, rows, np.arange(n_rows)])
        starts, cells = np.r_[0, np.bincount(rows).cumsum()], cells[rows.argsort(kind="stable")]
        return starts.astype(np.uint64), cells.astype(np.uint32), self.offsets[:-1] + commonest[:, 0]


def refuse_infinity(X: np.ndarray) -> None:
    if np.isinf(X).any():
        raise DataError("Input X contains infinity; trees take finite numbers, and NaN for a missing value.")


def _categorical_mask(categorical: np.ndarray | None, n_columns: int) -> np.ndarray:
    mask = np.zeros(n_columns, dtype=bool) if categorical is None else np.array(categorical, dtype=bool)
    if mask.shape != (n_columns,):
        raise DataError(f"The mask of categorical columns has shape {mask.shape}; ({n_columns},) is needed.")
    return mask


def _fewer_starts(ordered: np.ndarray, starts: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the places where a new value `starts` among the sorted ones."""
    # Quantiles alone would lump a long tail into one bin, so some edges are evenly spaced, and some
    # follow the distinct values, which matters where one value fills most rows.
    even, distinct = most // 8, most // 8
    steps = np.arange(even) / max(even, 1)
    edges = [
        ordered[np.arange(most - even - distinct) * len(ordered) // (most - even - distinct)],
        ordered[starts[(2 * np.arange(distinct) + 1) * len(starts) // max(2 * distinct, 1)]],
        np.clip(ordered[0] * (1 - steps) + ordered[-1] * steps, ordered[0], ordered[-1]),
    ]
    return np.searchsorted(ordered, np.concatenate(edges))


def _bin_numbers(columns: np.ndarray, most: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The bins of each row of `columns`, and their ranges. Each distinct value has a bin, if there are few enough."""
    count, n_rows = columns.shape
    order = columns.argsort(axis=1)
    order += n_rows * np.arange(count)[:, None]
    ordered = columns.take(order)
    is_present, is_new = ordered == ordered, np.ones(ordered.shape, dtype=bool)
    np.greater(ordered[:, 1:], ordered[:, :-1], out=is_new[:, 1:])
    is_new &= is_present
    for j in np.flatnonzero(is_new.sum(axis=1) > most) if n_rows > most else ():
        starts = _fewer_starts(ordered[j, : np.count_nonzero(is_present[j])], np.flatnonzero(is_new[j]), most)
        is_new[j] = False
        is_new[j, starts] = True
    numbers, codes = is_new.cumsum(axis=1, dtype=np.uint16), np.empty(columns.size, dtype=np.uint16)
    codes[order] = numbers * is_present
    is_last = is_present.copy()
    is_last[:, :-1] &= is_new[:, 1:] | ~is_present[:, 1:]
    ranges = np.column_stack([ordered[is_new], ordered[is_last]])
    stops = numbers[:, -1].cumsum().tolist()
    return codes.reshape(columns.shape), [ranges[start:stop] for start, stop in pairwise([0, *stops])]


def _bin_levels(values: np.ndarray) -> np.ndarray:
    """Bins for the codes of a categorical column. In training, a negative code counts as missing."""
    codes = np.where(values >= 0, values + 1, 0)
    if codes.max() > MOST_BINS or (codes % 1).any():
        raise DataError(
            f"A categorical column must hold whole-number codes below {MOST_BINS:,}; merge its rare levels."
        )
    return codes.astype(np.uint16)


def bin_columns(X: Any, weights: np.ndarray, categorical: np.ndarray | None, max_bins: int) -> Bins:
    """`X` may be sparse. Rows of weight zero play no part."""
    check_number("max_bins", max_bins, 2, MOST_BINS, whole=True)
    n_rows, n_columns = X.shape
    if not isinstance(X, np.ndarray):
        if n_rows * n_columns > MOST_SPARSE_CELLS:
            raise DataError(
                f"Trees hold two bytes for every cell of a sparse X, and take at most {MOST_SPARSE_CELLS:,} cells; "
                f"X is {n_rows:,} x {n_columns:,}. Drop columns, or give categories as labels, not indicators."
            )
        X = X.tocsc()
    mask = _categorical_mask(categorical, n_columns)
    used = slice(None) if weights.all() else np.flatnonzero(weights)
    codes = np.zeros((n_columns, n_rows), dtype=np.uint16)

    def fill(piece: slice) -> list[np.ndarray]:
        columns = np.ascontiguousarray(densify(X[:, piece]).T, dtype=np.float64)
        refuse_infinity(columns)
        columns = np.ascontiguousarray(columns[:, used])
        codes[piece, used], ranges = _bin_numbers(columns, max_bins)
        for j in np.flatnonzero(mask[piece]):
            codes[piece.start + j, used] = levels = _bin_levels(columns[j])
            ranges[j] = np.zeros((levels.max(), 2))
        return ranges

    parts = map_pieces(fill, n_columns, max(1, PIECE_CELLS // n_rows), 8 * n_rows)
    missing, ranges = np.zeros((1, 2)), [column for part in parts for column in part]
    offsets = np.cumsum([0, *(1 + len(column) for column in ranges)])
    return Bins(
        codes,
        offsets,
        np.concatenate([each for column in ranges for each in (missing, column)]),
        mask,
        weights > 0,
    )
