"""The one way that we compile a loop. Importing this module loads Numba, so do it late."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

U = np.uint64  # An unsigned index needs no check for wrapping around.


@cache
def _digest(folder: Path) -> bytes:
    return sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).digest()


class _OptionalCache(FunctionCache):
    """A cache only saves time, so one that is damaged or on a full disk must not stop a fit."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba notices edits only to a kernel's own file, and those in a `kernels` folder call each other.
        if (folder := Path(function.__code__.co_filename).parent).name == "kernels":
            self._cache_file._source_stamp = self._cache_file._source_stamp, _digest(folder)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()  # With an empty index, the kernel is compiled and saved afresh.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a serial function that releases the GIL, cached on disk where a folder is writable."""
    if function is None:
        return lambda function: kernel(function, **options)
    compiled = numba.njit(**{"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options})(
        function
    )
    with suppress(RuntimeError):  # Numba found no folder for its cache.
        compiled._cache = _OptionalCache(function)
    return compiled


# For helpers that only kernels call. They need no wrapper for Python, and count no references, which would cost
# more than a small helper's work; so can passing its arguments, unless it is inlined.
inner = kernel(no_cpython_wrapper=True, _nrt=False)
inlined = kernel(no_cpython_wrapper=True, _nrt=False, forceinline=True)


def address_of(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """In an intrinsic whose first arguments are `array` and `at`, the address of `array[at]`."""
    return builder.gep(
        context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]]
    )


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Ask the memory for `array[at]`, without waiting for it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        address = builder.bitcast(address_of(context, builder, signature, arguments), pointer)
        # The constants ask to read, into the nearest cache, data rather than code.
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind),
            [address, *map(number, (0, 3, 1))],
        )

    return types.void(array, types.uint64), build
