"""A text column as its distinct cells, so that each is examined once however often it occurs."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from regresso.errors import DataError
from regresso.tables.typing.request import Request


@dataclass(frozen=True)
class DistinctCells:
    """`texts` in order of first appearance, their `counts`, and each row's position in them or -1."""

    texts: pl.Series
    counts: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, cells: pl.Series) -> "DistinctCells":
        texts = cells.drop_nulls().unique(maintain_order=True)
        positions = pl.int_range(len(texts), dtype=pl.Int32, eager=True)
        codes = cells.replace_strict(texts, positions, default=-1, return_dtype=pl.Int32).to_numpy()
        return cls(texts, np.bincount(codes + 1, minlength=len(texts) + 1)[1:], codes)

    def without(self, absent: np.ndarray) -> "DistinctCells":
        """The same column with the marked texts missing."""
        if not absent.any():
            return self
        positions = np.where(absent, -1, np.cumsum(~absent) - 1).astype(np.int32)
        return DistinctCells(self.texts.filter(~absent), self.counts[~absent], self.per_row(positions, -1))

    def per_row(self, values: np.ndarray, missing: float) -> np.ndarray:
        """One value per row, from one per text."""
        return np.append(values, values.dtype.type(missing))[self.codes]

    def first(self, marked: np.ndarray) -> tuple[int, str]:
        """The first row that holds a marked text, and that text."""
        position = int(marked.argmax())
        return int((self.codes == position).argmax()), self.texts[position]

    def error(self, request: Request, marked: np.ndarray, problem: str) -> DataError:
        """The error for the first row that holds a marked text."""
        return request.error(*self.first(marked), problem)
