"""Where rows lie: in NumPy's memory, or on a device that speaks the array API.

A pass is written once, against `device.xp`, and never assigns into an array, which some libraries forbid.
Names that start with `local` mean arrays on the device. Summaries are NumPy arrays.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from regresso.errors import RegressoError

Array = Any
DLPACK_CPU = 1  # The DLPack protocol's number for the host's memory.
# A matrix product first repacks the block, which so few rows cannot repay once the block has this many cells.
FEW_PRODUCT_ROWS = 2
LARGE_BLOCK_CELLS = 2**14


class Device:
    """The host. Its methods are the few operations that NumPy spells in a faster way than the standard."""

    xp: Any = np
    has_float64 = True

    def put(self, values: Any) -> Array:
        """A NumPy array, or None, on this device."""
        return values

    def take(self, array: Array, chosen: slice | np.ndarray) -> Array:
        """`array[chosen]`."""
        return array[chosen]

    def ones(self, *shape: int) -> Array:
        return np.ones(shape)

    def stack(self, parts: Sequence[Array]) -> Array:
        """Matrices one below another, as a new array whose rows are contiguous."""
        return np.concatenate(parts, out=np.empty((sum(map(len, parts)), parts[0].shape[1])))

    def product(self, left: Array, right: Array) -> Array:
        """`left @ right`, where `right` is a block of the design, dense or sparse."""
        if not isinstance(left, np.ndarray) or not isinstance(right, np.ndarray):
            return left @ right
        # `matmul` keeps the interpreter's lock when its result is small, and `dot` copies a strided view.
        multiply: Any = np.dot if right.flags.forc else np.matmul
        if len(left) <= FEW_PRODUCT_ROWS and right.size > LARGE_BLOCK_CELLS:
            return np.array([multiply(row, right) for row in left])
        return multiply(left, right)

    def dots(self, left: Array, right: Array, axis: int) -> Array:
        """The dot products of two matrices' columns (axis 0) or rows (axis 1)."""
        return np.einsum("ij,ij->i" if axis else "ij,ij->j", left, right)

    def triangle(self, matrix: Array) -> Array:
        """`R` of the QR factorisation."""
        return np.linalg.qr(matrix, mode="r")


HOST = Device()


class ArrayDevice(Device):
    """A device of CuPy, PyTorch or another library that follows the standard."""

    def __init__(self, xp: Any, place: Any) -> None:
        self.xp = xp
        self._place = place
        self.has_float64 = "float64" in xp.__array_namespace_info__().dtypes(device=place)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArrayDevice) and self.xp is other.xp and self._place == other._place

    def put(self, values: Any) -> Array:
        if values is None:
            return None
        dtype: Any = None if self.has_float64 else np.float32
        # PyTorch refuses negative strides, and warns about read-only memory.
        values = np.require(values, dtype, ["C", "W"])
        return self.xp.asarray(values, device=self._place)

    def take(self, array: Array, chosen: slice | np.ndarray) -> Array:
        if isinstance(chosen, slice):
            return array[chosen, ...]
        return self.xp.take(array, self.put(chosen), axis=0)

    def ones(self, *shape: int) -> Array:
        return self.put(np.ones(shape))  # CuPy's own `ones` would ignore the device.

    def stack(self, parts: Sequence[Array]) -> Array:
        return self.xp.concat(list(parts), axis=0)

    def dots(self, left: Array, right: Array, axis: int) -> Array:
        return self.xp.sum(left * right, axis=axis)

    def triangle(self, matrix: Array) -> Array:
        return self.xp.linalg.qr(matrix)[1]


@lru_cache(maxsize=64)
def _library(kind: type) -> str | None:
    """The library of an array type that may lie on a device: "torch", "cupy" or "standard"; otherwise None.

    PyTorch and CuPy are known by their modules, since they do not announce a namespace.
    """
    if issubclass(kind, np.ndarray) or not hasattr(kind, "__dlpack__"):
        return None
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    standard = "standard" if hasattr(kind, "__array_namespace__") else None
    return next(iter(packages & {"torch", "cupy"}), standard)


def device_of(array: Any) -> Device:
    """The device on which an array lies. Anything that is not a device's array is on the host."""
    if not _library(array.__class__):
        return HOST
    try:
        import array_api_compat
    except ImportError:
        if array.__dlpack_device__()[0] == DLPACK_CPU:
            return HOST
        raise RegressoError("An array on a GPU needs an extra: pip install 'regresso[gpu]'.") from None
    return ArrayDevice(array_api_compat.array_namespace(array), array_api_compat.device(array))


def detached(array: Array) -> Array:
    """The array without PyTorch's record for gradients, which would keep every block of a pass alive."""
    return array.detach() if _library(array.__class__) == "torch" else array


def to_host(array: Any) -> Any:
    """An array from any device as a NumPy array. Anything else is returned as it is."""
    match _library(array.__class__):
        case None:
            return array
        case "torch":  # NumPy has no bfloat16.
            narrow = array.is_floating_point() and array.element_size() < 4
            return (array.float() if narrow else array).numpy(force=True)
        case "cupy":
            return array.get()
        case _:
            return np.from_dlpack(array, device="cpu", copy=True)
