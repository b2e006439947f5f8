"""A matrix that stays on its GPU, or on any other device of the array API."""

import numpy as np

from regresso.linalg.designs.design import Design, RowIndex, pilot_shift
from regresso.runtime.devices import Array, Device, detached, to_host
from regresso.runtime.threads import pieces

# 128 MB. A kernel launch or a wait costs microseconds, so a block should keep a GPU busy for far longer.
DEVICE_CELLS = 2**24
# The sample that sets a pilot shift has at most about this many rows.
_PILOT_ROWS = 128


class DeviceDesign(Design):
    """Every product is in float64, so that a library's leave to use TF32 has no effect.

    `block` copies its rows to the host, which keeps a solver right that knows nothing of devices.
    """

    def __init__(self, array: Array, device: Device) -> None:
        self.array, self.device = detached(array), device
        self.shape = (int(array.shape[0]), int(array.shape[1]))
        self.is_native = array.dtype == device.xp.float64

    @property
    def block_rows(self) -> int:
        # A pass may hold a column for each of a hundred penalties, however narrow the design is.
        return max(1, DEVICE_CELLS // max(self.shape[1], 128))

    def block(
        self, rows: RowIndex, shift: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> np.ndarray:
        return to_host(self.local_block(rows, shift, self.device.put(scale)))

    def column_block(self, rows: RowIndex, columns: slice) -> np.ndarray:
        return to_host(self.local_columns(rows, columns))

    def local_block(self, rows: RowIndex, shift: np.ndarray | None = None, scale: Array = None) -> Array:
        block = self.local_columns(rows, slice(None), shift)
        return block if scale is None else block * scale[:, None]

    def local_columns(self, rows: RowIndex, columns: slice, shift: np.ndarray | None = None) -> Array:
        xp = self.device.xp
        block = xp.astype(self.device.take(self.array[:, columns], rows), xp.float64, copy=False)
        return block if shift is None else block - self.device.put(shift)

    def pilot(self, rows: RowIndex) -> np.ndarray:
        """Only each column's quartiles come to the host, since the rows of a short, wide matrix are all of it."""
        xp, shifts = self.device.xp, []
        for columns in pieces(slice(0, self.shape[1]), self.block_columns(_PILOT_ROWS)):
            ordered = xp.sort(self.local_columns(rows, columns), axis=0)
            last = ordered.shape[0] - 1
            quartiles = self.device.take(ordered, np.array([last // 4, last // 2, last - last // 4]))
            shifts.append(pilot_shift(to_host(quartiles)))
        return np.concatenate(shifts)

    def block_columns(self, n_rows: int) -> int:
        return max(64, DEVICE_CELLS // n_rows)

    def spans(self, length: int, cells_per_item: float, order: int = 0) -> list[slice]:
        return [slice(0, length)]

    def local_matvec(self, coef: np.ndarray) -> Array:
        """`X @ coef`, left on the device."""
        local = self.device.put(coef)
        if self.is_native:
            return self.array @ local
        blocks = pieces(slice(0, self.shape[0]), self.block_rows)
        return self.device.stack([self.local_block(rows) @ local for rows in blocks])

    def _may_hold_non_finite(self) -> bool:
        xp, blocks = self.device.xp, pieces(slice(0, self.shape[0]), self.block_rows)
        return not all(bool(xp.all(xp.isfinite(self.local_block(rows)))) for rows in blocks)

    def largest(self, columns: np.ndarray) -> np.ndarray:
        xp, blocks = self.device.xp, pieces(slice(0, self.shape[0]), self.block_rows)
        sizes = [to_host(xp.max(xp.abs(self.local_block(rows)), axis=0)) for rows in blocks]
        return np.max(sizes, axis=0)[columns]
