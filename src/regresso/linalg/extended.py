"""Arithmetic beyond float64, on pairs `(high, low)` of arrays whose sum is the value."""

from typing import Any

import numpy as np

Pair = tuple[Any, Any]


def two_sum(a: Any, b: Any) -> Pair:
    """`a + b` and its rounding error (Knuth)."""
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


def _halves(a: Any) -> Pair:
    spread = a * 134217729.0
    high = spread - (spread - a)
    return high, a - high


def two_product(a: Any, b: Any) -> Pair:
    """`a * b` and its rounding error (Dekker 1971)."""
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    high = a * b
    return high, ((a1 * b1 - high) + a1 * b2 + a2 * b1) + a2 * b2


def add(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return two_sum(high, low + (a[1] + b[1]))


def multiply(a: Pair, b: Pair) -> Pair:
    high, low = two_product(a[0], b[0])
    return two_sum(high, low + (a[0] * b[1] + a[1] * b[0]))


def power_of_two_above(values: np.ndarray) -> np.ndarray:
    return np.ldexp(1.0, np.frexp(values)[1])


def slice_bits(length: int) -> int:
    """The width of slices whose dot products of `length` terms are exact in float64."""
    return (52 - length.bit_length()) // 2


def cut(slices: np.ndarray, bits: int) -> None:
    """Split `slices[2]` exactly into whole numbers, `bits` binary places and the rest, in place."""
    whole, places, rest = slices
    np.rint(rest, out=whole)
    rest -= whole
    rounder = 1.5 * 2.0 ** (52 - bits)
    np.add(rest, rounder, out=places)
    places -= rounder
    rest -= places


def sliced_product(left: Pair, slices: np.ndarray, bits: int) -> Pair:
    """`left @ slices.sum(0)` to about `53 + 2 * bits` bits, where `slices` comes from `cut`.

    The leading slices multiply without rounding, so BLAS does the work (Ozaki et al. 2012).
    """
    high, low = left
    grid = power_of_two_above(np.abs(high).max(axis=1, keepdims=True) * 2.0**-bits)
    own = np.empty((3, *high.shape))
    np.divide(high, grid, out=own[2])
    cut(own, bits)
    own[2] += low / grid
    products = (own.reshape(-1, high.shape[1]) @ slices).reshape(3, 3, len(high), -1)
    leading, error = two_sum(products[0, 0], products[0, 1] + products[1, 0])
    error += products[0, 2] + products[1, 1] + products[1, 2] + products[2].sum(axis=0)
    leading, error = two_sum(leading, error)
    return leading * grid, error * grid
