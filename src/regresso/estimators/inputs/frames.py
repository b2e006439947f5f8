"""Frames of numbers from pandas and Polars, read without scikit-learn's validation, which outlasts a fit."""

import sys
from typing import Any

import numpy as np

from regresso.linalg.designs.columns import ColumnDesign

# Up to this many rows, one conversion of the whole frame is quicker than a call for each column.
SHORT_FRAME = 16_384


def _is(value: Any, library: str, name: str) -> bool:
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], name, ()))


def numeric_frame(X: Any, *, whole: bool) -> np.ndarray | ColumnDesign | None:
    """The numbers in a frame, with NaN for missing ones, or None if X is anything else.

    Unless one `whole` array is needed, a long frame whose columns lie apart is not copied.
    """
    read = (
        _of_pandas if _is(X, "pandas", "DataFrame") else _of_polars if _is(X, "polars", "DataFrame") else None
    )
    found = read(X) if read and 0 not in X.shape else None
    if not isinstance(found, list):
        return found
    design = ColumnDesign(found)
    if not whole:
        return design
    plain = all(isinstance(column, np.ndarray) for column in found)
    return design.toarray(np.result_type(*{column.dtype for column in found}) if plain else np.dtype(float))


def _of_pandas(X: Any) -> np.ndarray | list[Any] | None:
    dtypes = set(X.dtypes.tolist())
    if not all(dtype.kind in "fiub" and not _is(dtype, "pandas", "SparseDtype") for dtype in dtypes):
        return None
    plain = all(isinstance(dtype, np.dtype) for dtype in dtypes)
    if X.shape[0] <= SHORT_FRAME:
        return X.to_numpy(np.result_type(*dtypes)) if plain else X.to_numpy(np.float64, na_value=np.nan)
    if plain and np.may_share_memory(
        X.iloc[:1].to_numpy(), X.iloc[:, 0].to_numpy()
    ):  # The frame is one block.
        return X.to_numpy()
    return [_pandas_numbers(column) for _, column in X.items()]


def _pandas_numbers(column: Any) -> np.ndarray:
    plain = isinstance(column.dtype, np.dtype)
    return column.to_numpy() if plain else column.to_numpy(np.float64, na_value=np.nan)


def _of_polars(X: Any) -> np.ndarray | list[Any] | None:
    polars, dtypes = sys.modules["polars"], set(X.dtypes)
    if not all(dtype.is_float() or dtype.is_integer() or dtype == polars.Boolean for dtype in dtypes):
        return None
    if X.height <= SHORT_FRAME:
        array = X.to_numpy()
        return array if array.dtype.kind in "fiub" else array.astype(np.float64)
    # A column in several chunks, or with nulls, would be copied whole, so it is converted block by block.
    return [
        column if column.n_chunks() > 1 or column.has_nulls() else column.to_numpy()
        for column in X.get_columns()
    ]


def numeric_series(y: Any) -> np.ndarray | None:
    """A series of numbers in float64, or None if y is anything else."""
    if _is(y, "pandas", "Series") and y.dtype.kind in "fiub" and len(y):
        return _pandas_numbers(y).astype(np.float64, copy=False)
    if _is(y, "polars", "Series") and (y.dtype.is_float() or y.dtype.is_integer()) and len(y):
        return y.to_numpy().astype(np.float64, copy=False)
    return None


def column_names(X: Any) -> list[str] | None:
    """A frame's names, if they are distinct strings."""
    names = X.columns if isinstance(X.columns, list) else np.asarray(X.columns, dtype=object).tolist()
    return names if set(map(type, names)) == {str} and len(set(names)) == len(names) else None
