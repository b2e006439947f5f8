"""Products with every column in float32, which take half the time, and a bound on their error.

Rounding both factors and summing `n` terms in any order errs by at most `k * u / (1 - k * u)` times the two
lengths, where `k = n + 2` and `u = 2**-24` (Higham, Accuracy and Stability of Numerical Algorithms, 3.1).
"""

from functools import cached_property

import numpy as np

from regresso.linalg.design import DenseDesign, Design
from regresso.linalg.threads import map_pieces

SINGLE = np.finfo(np.float32)
# A smaller matrix stays in the cache. With more rows, the bound leaves too many columns in doubt.
LEAST_CELLS, MOST_ROWS = 2**21, 2**13


def screen_for(design: Design) -> "Screen | None":
    if not isinstance(design, DenseDesign) or design.array.dtype.kind != "f" or design.mapping is not None:
        return None
    return (
        Screen(design.array) if design.array.size >= LEAST_CELLS and len(design.array) <= MOST_ROWS else None
    )


class Screen:
    """Unless X is in float32 already, the first product makes a copy that is."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @cached_property
    def _rounded(self) -> tuple[np.ndarray, np.ndarray]:
        """X in float32, and the most that each column's product with a unit vector can be out."""
        array, n_rows = self._array, len(self._array)
        is_ready = array.dtype == np.float32 and array.flags.forc
        single = array if is_ready else np.empty_like(array, dtype=np.float32)

        def fill(columns: slice) -> np.ndarray:
            with np.errstate(over="ignore", under="ignore"):
                if not is_ready:
                    single[:, columns] = array[:, columns]
                return np.einsum("ij,ij->j", single[:, columns], single[:, columns])

        squares = np.concatenate(map_pieces(fill, array.shape[1], array.shape[1], n_rows)).astype(np.float64)
        # The floor covers underflow, and the hundredth both the denominator and the rounding of the lengths.
        lengths = np.sqrt(squares + n_rows * float(SINGLE.tiny))
        return single, 1.01 * (n_rows + 2) * float(SINGLE.epsneg) * lengths

    def products(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Nearly `vectors @ X`, and a bound on the error in each column; None if float32 cannot hold X."""
        single, errors = self._rounded
        largest = np.abs(vectors).max()
        if not (largest > 0 and np.isfinite(errors).all()):
            return None
        scaled = vectors / largest
        rounded, out = scaled.astype(np.float32), np.empty((len(vectors), len(errors)))

        def fill(columns: slice) -> None:
            np.multiply(rounded @ single[:, columns], largest, out=out[:, columns], dtype=np.float64)

        map_pieces(fill, len(errors), len(errors), len(single))
        return out, errors * (largest * np.linalg.norm(scaled, axis=1).max())
