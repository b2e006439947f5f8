"""Arithmetic beyond float64, on pairs `(high, low)` of arrays whose sum is the value."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from regresso.runtime.devices import Array, Device, to_host

Pair = tuple[Any, Any]


def two_sum(a: Any, b: Any) -> Pair:
    """`a + b` and its rounding error (Knuth)."""
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


def _halves(a: Any) -> Pair:
    """Two numbers of 26 bits that sum to `a`, so that their products are exact (Veltkamp)."""
    spread = a * (2.0**27 + 1)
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


def scale(a: Pair, factors: Any) -> Pair:
    high, low = two_product(a[0], factors)
    return high, low + a[1] * factors


def dot(a: Pair, b: Pair) -> Pair:
    """The sum of `a * b` along the first axis."""
    high, low = multiply(a, b)
    while half := len(high) // 2:
        rest = len(high) - half
        high[:half], low[:half] = add((high[:half], low[:half]), (high[rest:], low[rest:]))
        high, low = high[:rest], low[:rest]
    return high[0], low[0]


def power_of_two_above(values: np.ndarray) -> np.ndarray:
    return np.ldexp(1.0, np.frexp(values)[1])


def slice_bits(length: int) -> int:
    """The width of slices whose dot products of `length` terms are exact in float64."""
    return (52 - length.bit_length()) // 2


def cut(values: Array, bits: int, device: Device) -> list[Array]:
    """Split `values`, which is used up, exactly into whole numbers, `bits` binary places and the rest."""
    whole = device.xp.round(values)
    values -= whole
    rounder = 1.5 * 2.0 ** (52 - bits)
    places = values + rounder
    places -= rounder
    values -= places
    return [whole, places, values]


def split(pair: Pair, bits: int, device: Device) -> tuple[list[Array], Array]:
    """The `cut` of a matrix over `grid`, a power of two for each row that leaves `bits` whole digits."""
    largest = to_host(device.xp.max(abs(pair[0]), axis=1, keepdims=True))
    grid = device.put(power_of_two_above(largest * 2.0**-bits))
    slices = cut(pair[0] / grid, bits, device)
    slices[2] += pair[1] / grid
    return slices, grid


def sliced_product(left: Pair, right: Sequence[Array], bits: int, device: Device) -> Pair:
    """`left @ sum(right)` to about `53 + 2 * bits` bits, where `right` comes from `cut`.

    The leading slices multiply without rounding, so BLAS does the work (Ozaki et al. 2012).
    """
    (whole, places, rest), grid = split(left, bits, device)
    k = whole.shape[0]
    own = device.xp.concat([rest, places, whole, places + rest])
    by_whole, by_places = device.product(own[: 3 * k, :], right[0]), device.product(own[2 * k :, :], right[1])
    leading, error = two_sum(by_whole[2 * k :, :], by_whole[k : 2 * k, :] + by_places[:k, :])
    error += by_whole[:k, :] + by_places[k:, :] + device.product(left[0] / grid, right[2])
    leading, error = two_sum(leading, error)
    return leading * grid, error * grid
