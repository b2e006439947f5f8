"""Two designs side by side, for a solver that factorises the first and only multiplies by the second."""

import numpy as np

from regresso.linalg.designs.design import Block, Design, RowIndex


class LayeredDesign(Design):
    """The columns of `dense`, and then those of `fine`, which are sparse and are never shifted."""

    def __init__(self, dense: Design, fine: Design) -> None:
        self.dense, self.fine = dense, fine
        self.shape = dense.shape[0], dense.shape[1] + fine.shape[1]
        self._split = dense.shape[1]

    @property
    def is_sparse(self) -> bool:
        return True

    def block(
        self, rows: RowIndex, shift: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> Block:
        from scipy import sparse

        dense = self.dense.block(rows, self._dense_shift(shift), scale)
        return sparse.hstack([sparse.csr_array(dense), self.fine.block(rows, None, scale)], format="csr")

    def _dense_shift(self, shift: np.ndarray | None) -> np.ndarray | None:
        return None if shift is None else shift[: self._split]

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        return self.matvec_about(None, coef)

    def matvec_about(self, shift: np.ndarray | None, coef: np.ndarray) -> np.ndarray:
        fitted = self.dense.matvec_about(self._dense_shift(shift), coef[: self._split])
        return fitted + self.fine.matvec(coef[self._split :]) if self.fine.shape[1] else fitted

    def rmatvec_about(self, shift: np.ndarray | None, values: np.ndarray) -> np.ndarray:
        sums = self.dense.rmatvec_about(self._dense_shift(shift), values)
        return np.append(sums, self.fine.rmatvec(values)) if self.fine.shape[1] else sums
