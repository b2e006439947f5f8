"""Columns as small integers, which is all that a tree needs to choose its splits."""

from dataclasses import dataclass

import numpy as np

from regresso.checks import check_number
from regresso.errors import DataError
from regresso.linalg.threads import parallel_map, spans

MAX_BINS = 1023  # The default.
MOST_BINS = 65_535


@dataclass(frozen=True)
class Bins:
    """`codes[j]` holds each row's bin in column j; bin 0 is for missing values, and level k has bin k + 1.

    A column's bins lie at `offsets[j]:offsets[j + 1]` in `ranges`, which holds their least and greatest values.
    """

    codes: np.ndarray
    offsets: np.ndarray
    ranges: np.ndarray
    categorical: np.ndarray


def refuse_infinity(X: np.ndarray) -> None:
    if X.dtype.kind == "f" and np.isinf(X).any():
        raise DataError("Input X contains infinity; trees take finite numbers, and NaN for a missing value.")


def categorical_mask(categorical: np.ndarray | None, n_columns: int) -> np.ndarray:
    mask = np.zeros(n_columns, dtype=bool) if categorical is None else np.array(categorical, dtype=bool)
    if mask.shape != (n_columns,):
        raise DataError(f"The mask of categorical columns has shape {mask.shape}; ({n_columns},) is needed.")
    return mask


def _bin_starts(ordered: np.ndarray, most: int) -> np.ndarray:
    """Where each bin starts among the sorted values: at every new value, if there are few enough."""
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    if len(starts) <= most:
        return starts
    # Quantiles alone would lump a long tail into one bin, so some edges are evenly spaced, and some
    # follow the distinct values, which matters where one value fills most rows.
    even, distinct = most // 8, most // 8
    steps = np.arange(even) / max(even, 1)
    edges = [
        ordered[np.arange(most - even - distinct) * len(ordered) // (most - even - distinct)],
        ordered[starts[(2 * np.arange(distinct) + 1) * len(starts) // max(2 * distinct, 1)]],
        np.clip(ordered[0] * (1 - steps) + ordered[-1] * steps, ordered[0], ordered[-1]),
    ]
    return np.unique(np.searchsorted(ordered, np.concatenate(edges)))


def _bin_numbers(values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(values)[: len(values) - np.count_nonzero(np.isnan(values))]
    codes = np.zeros(len(values), dtype=np.uint16)
    if not len(order):
        return codes, np.zeros((1, 2))
    ordered = values[order]
    starts = _bin_starts(ordered, most)
    stops = np.r_[starts[1:], len(ordered)]
    codes[order] = np.repeat(np.arange(1, len(starts) + 1, dtype=np.uint16), stops - starts)
    return codes, np.vstack([[0.0, 0.0], np.column_stack([ordered[starts], ordered[stops - 1]])])


def level_bins(values: np.ndarray) -> np.ndarray:
    """Bins for the codes of a categorical column. In training, a negative code counts as missing."""
    codes = np.where(values >= 0, values + 1, 0)
    if codes.max() > MOST_BINS or (codes % 1).any():
        raise DataError(
            f"A categorical column must hold whole-number codes below {MOST_BINS:,}; merge its rare levels."
        )
    return codes.astype(np.uint16)


def bin_columns(X: np.ndarray, weights: np.ndarray, categorical: np.ndarray | None, max_bins: int) -> Bins:
    """Rows of weight zero play no part."""
    check_number("max_bins", max_bins, 2, MOST_BINS, whole=True)
    mask = categorical_mask(categorical, X.shape[1])
    used = slice(None) if weights.all() else np.flatnonzero(weights)
    codes = np.zeros(X.shape[::-1], dtype=np.uint16)

    def fill(j: int) -> np.ndarray:
        refuse_infinity(X[:, j])
        values = X[used, j].astype(np.float64)
        if mask[j]:
            codes[j, used] = level_bins(values)
            return np.zeros((int(codes[j].max()) + 1, 2))
        codes[j, used], ranges = _bin_numbers(values, max_bins)
        return ranges

    parts = parallel_map(
        lambda span: [fill(j) for j in range(span.start, span.stop)], spans(len(mask), 8 * len(X))
    )
    ranges = [column for part in parts for column in part]
    return Bins(codes, np.cumsum([0, *map(len, ranges)]), np.vstack(ranges), mask)
