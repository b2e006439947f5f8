"""Rows that belong to levels, and threaded passes over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import RowIndex, densify
from regresso.linear.grouped import kernels
from regresso.runtime.threads import map_pieces

Result = TypeVar("Result")

# A block of rows has about this many cells, which the processor's cache holds.
BLOCK_CELLS = 2**17


class Index:
    """Finds values among some that are known, by hashing."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values.astype(np.float64) + 0.0
        bits = (2 * len(values)).bit_length()
        self._shift, self._table = np.uint64(64 - bits), np.full(2**bits, -1, dtype=np.int32)
        kernels.fill_table(self.values.view(np.uint64), self._shift, self._table)

    def places(self, values_of: Callable[[slice], np.ndarray], out: np.ndarray) -> np.ndarray:
        """Of the values that `values_of` gives for any rows. One that is not known gets the place after the last."""

        def fill(rows: slice) -> None:
            x = np.require(values_of(rows), np.float64, ["C", "W"])
            kernels.look_up(x, self.values, self._shift, self._table, out[rows])

        map_pieces(fill, len(out), BLOCK_CELLS, 4)
        return out


@dataclass(frozen=True)
class Coded:
    """Some rows, with a row of `codes` for each factor. The factors' levels are numbered on from each other."""

    data: Dataset
    codes: np.ndarray

    @property
    def block_rows(self) -> int:
        return max(BLOCK_CELLS // (self.data.n_features + 1), 1024)

    def columns(self, rows: RowIndex, shift: np.ndarray | float = 0.0) -> np.ndarray:
        """A new array of `[X, y] - shift`, columns by rows."""
        block, shift = (
            densify(self.data.design.block(rows)).T,
            np.broadcast_to(shift, self.data.n_features + 1),
        )
        columns = np.empty((len(block) + 1, block.shape[1]))
        np.subtract(block, shift[:-1, None], out=columns[:-1])
        np.subtract(self.data.targets[rows, 0], shift[-1], out=columns[-1])
        return columns

    def codes_of(self, rows: RowIndex) -> np.ndarray:
        return np.ascontiguousarray(self.codes[:, rows])

    def map_blocks(
        self,
        work: Callable[[Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]], Result],
        shift: np.ndarray | float = 0.0,
    ) -> list[Result]:
        """Each thread's `work` gets blocks of codes, columns and weights."""

        def blocks(shares: Iterator[RowIndex]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
            for rows in shares:
                columns, weights = self.columns(rows, shift), self.data.weights
                yield (
                    self.codes_of(rows),
                    columns,
                    np.ones(columns.shape[1]) if weights is None else weights[rows].copy(),
                )

        return self.data.map_blocks(lambda shares: work(blocks(shares)), self.block_rows)


# One pass: the sum of some work on every part.
SumOverParts = Callable[[Callable[[Coded], Any]], Any]
