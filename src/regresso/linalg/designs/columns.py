"""A frame's columns as a design: each keeps its own type and place, and only blocks are copied."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from regresso.linalg.designs.design import Design, RowIndex

# Each column costs a Python call per block, so blocks grow to this many rows while they fit in so many cells.
LONG_BLOCK_ROWS, LONG_BLOCK_CELLS = 16_384, 2**19


class ColumnDesign(Design):
    """A column is anything that gives numbers when indexed by rows."""

    def __init__(self, columns: Sequence[Any]) -> None:
        self._columns = columns
        self.shape = (len(columns[0]), len(columns))

    @property
    def block_rows(self) -> int:
        return max(super().block_rows, min(LONG_BLOCK_ROWS, LONG_BLOCK_CELLS // self.shape[1]))

    def block(
        self, rows: RowIndex, shift: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> np.ndarray:
        block = self.column_block(rows, slice(None))
        if shift is not None:
            block -= shift
        if scale is not None:
            block *= scale[:, None]
        return block

    def column_block(self, rows: RowIndex, columns: slice) -> np.ndarray:
        return np.array([np.asarray(column[rows]) for column in self._columns[columns]], dtype=np.float64).T
