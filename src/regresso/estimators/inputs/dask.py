"""Dask arrays and frames as the parts of a dataset. Their rows stay where Dask has them."""

from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from regresso.errors import DataError
from regresso.linalg.dataset import Dataset, check_weights
from regresso.linalg.parted import PartedData
from regresso.runtime.dask_runner import DaskRunner
from regresso.runtime.parts import Parts


def outline(X: Any) -> Any:
    """Something in memory that has the width and the column names of X."""
    if X.ndim != 2:
        raise DataError(f"X needs rows and columns, but it has {X.ndim} dimensions.")
    return X._meta if hasattr(X, "to_dask_array") else np.empty((1, X.shape[1]))


def _array(values: Any, lengths: bool = True) -> da.Array:
    """With whole rows in each block and, if `lengths`, a known number of them."""
    array = values.to_dask_array() if hasattr(values, "to_dask_array") else da.asarray(values)
    if lengths and np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    array = array if array.dtype.kind in "fiub" else array.astype(np.float64)
    return array.rechunk({1: -1}) if array.ndim == 2 else array


def _beside(name: str, values: Any, X: da.Array) -> da.Array:
    array = _array(values)
    if array.shape[:1] != X.shape[:1] or array.ndim > 2:
        raise DataError(
            f"X and {name} have inconsistent numbers of samples: shapes {X.shape} and {array.shape}."
        )
    return array.rechunk({0: X.chunks[0]})


def _part(start: int, X: Any, y: Any, weights: Any = None) -> Dataset | None:
    if not len(X) or (weights is not None and not np.any(weights)):
        return None
    return Dataset(np.asarray(X), np.asarray(y), check_weights(weights, len(X)), start)


def parted_data(X: Any, y: Any, sample_weight: Any) -> tuple[PartedData, da.Array]:
    X = _array(X)
    arrays = [X, _beside("y", y, X)]
    if sample_weight is not None:
        weights = da.full(len(X), sample_weight) if np.isscalar(sample_weight) else sample_weight
        arrays.append(_beside("sample_weight", weights, X))
    starts = np.cumsum([0, *X.chunks[0]]).tolist()
    blocks = zip(starts, *(array.to_delayed().ravel() for array in arrays))
    parts: Parts[Dataset | None] = Parts(
        [dask.delayed(_part, pure=False)(*block) for block in blocks], DaskRunner()
    )
    count = len(X) if sample_weight is None else parts.reduce(lambda part: part.count if part else 0)
    if not count or not X.shape[1]:
        raise DataError(f"X has shape {X.shape}; it needs a column, and a row with a positive weight.")
    y = arrays[1]
    return PartedData(parts, len(X), count, X.shape[1], y.shape[1] if y.ndim == 2 else 1), y


def lazily(predict: Callable[[np.ndarray], np.ndarray], X: Any, outputs: tuple[int, ...]) -> da.Array:
    """`predict` for each block of rows, as a Dask array whose rows have the shape `outputs`."""
    X = _array(X, lengths=False)
    chunks = (X.chunks[0], *((size,) for size in outputs))
    return X.map_blocks(
        predict, chunks=chunks, drop_axis=() if outputs else 1, meta=np.empty((0, *outputs)), name=None
    )
