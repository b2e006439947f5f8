"""Long frames of numbers from pandas and Polars, read where they lie. scikit-learn's validation would copy them."""

import sys
from typing import Any

import numpy as np

from regresso.errors import DataError
from regresso.linalg.designs.columns import ColumnDesign

# Up to this many rows, one copy of the whole frame is quicker than a call for each column of each block.
SHORT_FRAME = 16_384
# Rounding a column's integers may move them by this share of their range.
LOST_SHARE = 1e-6


def _is(value: Any, library: str, name: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], name, ()))


def is_numeric_frame(X: Any) -> bool:
    """Whether X is a pandas or Polars frame whose columns all hold dense numbers or Booleans."""
    if _is(X, "pandas", "DataFrame"):
        return all(
            dtype.kind in "fiub" and not _is(dtype, "pandas", "SparseDtype") for dtype in set(X.dtypes)
        )
    if _is(X, "polars", "DataFrame"):
        boolean = sys.modules["polars"].Boolean
        return all(dtype.is_float() or dtype.is_integer() or dtype == boolean for dtype in set(X.dtypes))
    return False


def refuse_lost_digits(X: Any) -> None:
    """Refuse a column of integers that differ mostly in the digits that a float64 drops.

    Even exact coefficients would not help, as `X @ coef_ + intercept_` loses the same digits.
    """
    columns: dict[Any, Any] = {}
    if isinstance(X, np.ndarray) and X.ndim == 2 and len(X) and X.dtype.kind in "iu" and X.itemsize == 8:
        columns = {at: X[:, at] for at in np.flatnonzero(np.abs(X[0].astype(np.float64)) >= 2**53)}
    elif not isinstance(X, np.ndarray) and is_numeric_frame(X) and len(X):
        cells = X.iloc if hasattr(X, "iloc") else X
        whole = [at for at, dtype in enumerate(X.dtypes) if "int64" in str(dtype).lower()]
        first = zip(whole, cells[:1, whole].to_numpy()[0].tolist() if whole else ())
        long = [at for at, cell in first if isinstance(cell, int | float) and abs(cell) >= 2**53]
        columns = {X.columns[at]: cells[:, at] for at in long}
    for name, column in columns.items():
        low, high = int(column.min()), int(column.max())
        if 0 < (high - low) * LOST_SHARE < np.spacing(float(abs(high))):
            raise DataError(
                f"Column `{name}` of X holds integers past 2^53 that differ only in digits which floats cannot keep. "
                f"Subtract {low} from it, or use `regresso.fit`, which does so itself."
            )


def column_design(X: Any) -> ColumnDesign | None:
    """The columns of a long frame of numbers, with NaN for missing ones.

    None for anything else, and for a frame that is a single array already, as that needs no copy.
    """
    if not is_numeric_frame(X) or X.shape[0] <= SHORT_FRAME or not X.shape[1]:
        return None
    if _is(X, "polars", "DataFrame"):
        return ColumnDesign([_polars_numbers(column) for column in X.get_columns()])
    is_plain = all(isinstance(dtype, np.dtype) for dtype in X.dtypes)
    if is_plain and np.may_share_memory(X.iloc[:1].to_numpy(), X.iloc[:, 0].to_numpy()):
        return None
    return ColumnDesign([_pandas_numbers(column) for _, column in X.items()])


def _pandas_numbers(column: Any) -> np.ndarray:
    is_nullable = not isinstance(column.dtype, np.dtype)
    return column.to_numpy(np.float64, na_value=np.nan) if is_nullable else column.to_numpy()


def _polars_numbers(column: Any) -> Any:
    """A column in several chunks, or with nulls, would be copied whole, so it is converted block by block."""
    return column if column.n_chunks() > 1 or column.has_nulls() else column.to_numpy()
