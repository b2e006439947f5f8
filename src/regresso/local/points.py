"""Merging equal rows into points, so that copies cost a search nothing and their order cannot matter."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

# Rows are hashed this many cells at a time, so that the temporary arrays stay in the cache.
PIECE_CELLS = 2**15


@lru_cache(maxsize=8)
def _salts(count: int) -> np.ndarray:
    """A fixed, random, odd multiplier for each column."""
    return np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64) | np.uint64(1)


def _hashes(values: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """A hash of each value. That of zero is zero, so a sparse row's hash needs only its stored values."""
    bits = (values + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
    bits ^= bits >> np.uint64(32)
    bits *= salts
    bits ^= bits >> np.uint64(29)
    return bits


def _keys(X: Any) -> np.ndarray:
    """A hash of each row."""
    salts = _salts(X.shape[1])
    if sparse.issparse(X):
        running = np.r_[np.uint64(0), np.cumsum(_hashes(X.data, salts[X.indices]))]
        return np.diff(running[X.indptr])
    step = max(1, PIECE_CELLS // X.shape[1])
    return np.concatenate([_hashes(X[at : at + step], salts) @ salts for at in range(0, len(X), step)])


def _are_distinct(values: np.ndarray) -> bool:
    ordered = np.sort(values)
    return bool((ordered[1:] != ordered[:-1]).all())


def merge_rows(X: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """A row for each distinct point, and each row's point; None if no two rows are alike."""
    # A column of measurements often tells all rows apart, which spares the hashing.
    if (not sparse.issparse(X) and _are_distinct(X[:, 0])) or _are_distinct(keys := _keys(X)):
        return None
    _, firsts, members = np.unique(keys, return_index=True, return_inverse=True)
    # Different rows can share a hash. Any row that differs from the first of its hash becomes a point of its own.
    repeats = np.flatnonzero(firsts[members] != np.arange(len(keys)))
    collided = repeats[np.asarray((X[repeats] != X[firsts[members[repeats]]]).sum(axis=1)) > 0]
    members[collided] = len(firsts) + np.arange(len(collided))
    return np.r_[firsts, collided], members


@dataclass(frozen=True)
class Points:
    """The distinct rows of a table, and for each training row the number of its point."""

    X: Any
    members: np.ndarray

    @classmethod
    def of(cls, X: Any, merges: bool = True) -> "Points":
        merged = merge_rows(X) if merges else None
        if merged is None or len(merged[0]) == X.shape[0]:
            return cls(X, np.arange(X.shape[0]))
        return cls(X[merged[0]], merged[1])

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sums of the rows of `values` at each point."""
        if len(self) == len(values):
            return values
        if values.ndim == 2:
            return np.column_stack([self.totals(column) for column in values.T])
        return np.bincount(self.members, values, len(self))
