"""Eight numbers that a kernel treats as one, and the products of a matrix with a few vectors in one pass.

A sparse product spends its time finding rows, so eight numbers in a row cost little more than one. The compiler
would take a loop over them one at a time, so `Lanes` is a type of its own that it keeps in vector registers.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from regresso.runtime.jit import kernel

# So many numbers fill a cache line.
LANES = 8
# A dense product keeps sums for so many vectors in registers, while it reads so many rows side by side. It goes down
# the rows in strips of this many columns, whose sums stay in cache.
VECTORS, ROWS_AT_ONCE, STRIP = 6, 8, 2048
VECTOR = ir.VectorType(ir.DoubleType(), LANES)
# Counting references to the arrays would cost as much as a short column.
inlined = kernel(forceinline=True, no_cpython_wrapper=True, _nrt=False)


class Lanes(types.Type):
    pass


lanes = Lanes("lanes")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


def _spread(builder: Any, value: Any) -> Any:
    """`value` as a vector: a number goes in every lane."""
    if value.type == VECTOR:
        return value
    first = builder.insert_element(ir.Constant(VECTOR, ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _lowered(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, builder, __, values: emit(builder, *(_spread(builder, value) for value in values))


def _define(symbol: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Let `symbol` take lanes, or lanes and a float."""
    operation: Any = intrinsic(lambda _, a, b: (lanes(a, b), _lowered(emit)))
    overload(symbol, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: operation(a, b)) if lanes in (a, b) else None
    )


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))


@intrinsic
def filled(_: Any, value: Any) -> Any:
    return lanes(types.float64), _lowered(lambda _, vector: vector)


@intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `a < b`, and `otherwise` in the rest."""
    return lanes(a, b, then, otherwise), _lowered(
        lambda builder, a, b, then, otherwise: builder.select(
            builder.fcmp_ordered("<", a, b), then, otherwise
        )
    )


@intrinsic
def any_less(_: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(a, b), _lowered(emit)


@intrinsic
def greatest(_: Any, a: Any) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        numbers = (builder.extract_element(a, ir.IntType(32)(lane)) for lane in range(LANES))
        return reduce(lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a), numbers)

    return types.float64(a), _lowered(emit)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    start = cgutils.create_struct_proxy(signature.args[0])(context, builder, value=values[0]).data
    if signature.args[0].ndim == 1:
        return builder.bitcast(builder.gep(start, [values[1]]), VECTOR.as_pointer())
    return builder.gep(builder.bitcast(start, VECTOR.as_pointer()), [values[1]])


@intrinsic
def load(_: Any, table: Any, row: Any) -> Any:
    """A row of a float64 `table` in C order, which has a column for each lane. Of a vector, the run from `row`."""
    return lanes(table, types.uint64), lambda context, builder, *call: builder.load(
        _address(context, builder, *call), align=8
    )


@intrinsic
def store(_: Any, table: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=8)

    return types.none(table, types.uint64, lanes), emit


@inlined
def larger(a: Any, b: Any) -> Any:
    return where_less(b, a, a, b)


@inlined
def smaller(a: Any, b: Any) -> Any:
    return where_less(a, b, a, b)


@inlined
def size(a: Any) -> Any:
    return larger(a, 0.0 - a)


@inlined
def dot(values: np.ndarray, rows: np.ndarray, start: Any, stop: Any, table: np.ndarray) -> Any:
    """A sparse column times each lane of `table`. Two sums, so that an addition need not wait for the last."""
    even = odd = filled(0.0)
    at, stop, one = np.uint64(start), np.uint64(stop), np.uint64(1)
    while at + one < stop:
        even = even + values[at] * load(table, rows[at])
        odd = odd + values[at + one] * load(table, rows[at + one])
        at += one + one
    if at < stop:
        even = even + values[at] * load(table, rows[at])
    return even + odd


@inlined
def subtract(
    values: np.ndarray, rows: np.ndarray, start: Any, stop: Any, times: Any, table: np.ndarray
) -> None:
    """Take a sparse column, `times` over, from each lane of `table`."""
    for at in range(np.uint64(start), np.uint64(stop)):
        row = rows[at]
        store(table, row, load(table, row) - values[at] * times)


def zeros(n_rows: int) -> np.ndarray:
    """A table with a column for each lane, whose rows each fill one cache line."""
    spare = np.zeros((n_rows + 1) * LANES)
    aligned = -spare.ctypes.data // 8 % LANES
    return spare[aligned : aligned + n_rows * LANES].reshape(n_rows, LANES)


def unsigned(indices: np.ndarray) -> np.ndarray:
    return indices.view(f"u{indices.itemsize}")


@kernel
def multiply(
    values: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
    span: tuple[int, int],
) -> None:
    """Fill a `span` of the columns of `out` from `table.T @ X`, given the CSC arrays of X."""
    sums = np.empty((1, LANES))
    for column in range(span[0], span[1]):
        store(sums, 0, dot(values, rows, starts[column], starts[column + 1], table))
        for lane in range(len(out)):
            out[lane, column] = sums[0, lane]


@kernel(_nrt=False)
def multiply_rows(
    cells: np.ndarray, width: int, vectors: np.ndarray, sums: np.ndarray, span: tuple[int, int]
) -> None:
    """Add the vectors' products with X to a `span` of the columns of `sums`. BLAS would first copy all of X.

    `cells` and `sums` are flattened rows of this `width`. The span is a multiple of `LANES` long,
    and `vectors` are indexed by group, row and place in the group.
    """
    n_rows = vectors.shape[1]
    for strip in range(span[0], span[1], STRIP):
        for top in range(0, n_rows, ROWS_AT_ONCE):
            for group in range(len(vectors)):
                for column in range(strip, min(strip + STRIP, span[1]), LANES):
                    at = group * VECTORS * width + column
                    a, b, c = load(sums, at), load(sums, at + width), load(sums, at + 2 * width)
                    d, e, f = (
                        load(sums, at + 3 * width),
                        load(sums, at + 4 * width),
                        load(sums, at + 5 * width),
                    )
                    for row in range(np.uint64(top), np.uint64(min(top + ROWS_AT_ONCE, n_rows))):
                        x, times = load(cells, np.int64(row) * width + column), vectors[group, row]
                        a, b, c = a + times[0] * x, b + times[1] * x, c + times[2] * x
                        d, e, f = d + times[3] * x, e + times[4] * x, f + times[5] * x
                    store(sums, at, a)
                    store(sums, at + width, b)
                    store(sums, at + 2 * width, c)
                    store(sums, at + 3 * width, d)
                    store(sums, at + 4 * width, e)
                    store(sums, at + 5 * width, f)
