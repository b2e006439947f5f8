"""The layout of the arrays in which a tree grows, and the operations on their rows.

A histogram has a row of four lanes for each bin: the weighted sum of the targets, the weight, the number of
rows, and one spare, which holds the bin's number once the occupied bins are gathered into a list.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

SUM, WEIGHT, COUNT, BIN = range(4)
# The columns of `nodes`. A node's rows are `rows[START:STOP]`, its histogram is number SLOT, and its right child
# follows its LEFT. CUT is the last bin that goes left or, for a split by level, where its LEVELS bins are listed.
START, STOP, DEPTH, SLOT, LEFT, COLUMN, CUT, MISSING_RIGHT, LEVELS = range(9)
NODE_COLUMNS = 9
# The columns of `stats`. MASS is the total weight, and GAIN is what the best split takes off the sum of SQUARES.
MEAN, MASS, SQUARES, GAIN, THRESHOLD = range(5)
STAT_COLUMNS = 5
# Gains closer than this share of a node's sum of squares are tied, so that rounding never picks a split.
TIE = 1e-12
LANES = ir.VectorType(ir.DoubleType(), 4)


def aligned_lanes(n_rows: int) -> np.ndarray:
    """Zeroed rows of four lanes, none of which straddles two cache lines."""
    cells = np.zeros(4 * n_rows + 4)
    start = -cells.ctypes.data % 32 // 8
    return cells[start : start + 4 * n_rows].reshape(n_rows, 4)


def _lanewise(operation: Any) -> Any:
    """`table[row] = operation(table[row], source[source_row])` on vectors, which the compiler does not find."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(at: int) -> Any:
            data = context.make_array(signature.args[at])(context, builder, arguments[at]).data
            return builder.gep(builder.bitcast(data, LANES.as_pointer()), [arguments[at + 1]])

        operands = (builder.load(address(at), align=8) for at in (0, 2))
        builder.store(operation(builder, *operands), address(0), align=8)

    return intrinsic(
        lambda _, table, row, source, source_row: (
            types.void(table, types.uint64, source, types.uint64),
            build,
        )
    )


add_lanes = _lanewise(ir.IRBuilder.fadd)
subtract_lanes = _lanewise(ir.IRBuilder.fsub)
copy_lanes = _lanewise(lambda _, old, new: new)
clear_lanes = _lanewise(lambda *_: ir.Constant(LANES, None))
