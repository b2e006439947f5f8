"""Sines and cosines of a known period."""

from typing import TYPE_CHECKING

import numpy as np

from regresso.bases.base import BaseBasis, Shape
from regresso.linalg.designs.terms import Values
from regresso.records import require

if TYPE_CHECKING:
    from regresso.graph import Node

# The rounding error that each harmonic adds to a wave. Anything smaller than their sum is taken for zero.
ROUNDING_PER_HARMONIC = 1.5e-15


class Fourier(BaseBasis, frozen=True, tag="fourier"):
    """`sin(2 pi k x / period)` and then its cosine, for `k` from 1 to `order`."""

    period: float
    order: int

    def __post_init__(self) -> None:
        require(self.period > 0 and self.order > 0, "a Fourier term needs a positive period and order")

    @property
    def size(self) -> int:
        return 2 * self.order

    @property
    def shape(self) -> Shape:
        return "cycle"

    def evaluate(self, x: np.ndarray) -> Values:
        # Reducing to one period first keeps a timestamp's phase exact.
        angle = np.mod(x, self.period, dtype=np.float64) / self.period * (2 * np.pi)
        # A harmonic is a power of the first on the unit circle; a product costs a tenth of a sine.
        powers = np.empty((self.order, len(x)), np.complex128)
        np.sin(angle, out=powers[0].imag)
        np.cos(angle, out=powers[0].real)
        done = 1
        while more := min(done, self.order - done):
            np.multiply(powers[:more], powers[done - 1], out=powers[done : done + more])
            done += more
        waves = np.empty((self.size, len(x)))
        waves[::2], waves[1::2] = powers.imag, powers.real
        # At the Nyquist frequency the sine is zero, and least squares would fit its rounding.
        waves[np.abs(waves) < ROUNDING_PER_HARMONIC * self.order] = 0.0
        return Values(waves)

    def labels(self, *names: str) -> list[str]:
        return [
            f"{wave}({2 * k}π {names[0]}/{self.period:g})"
            for k in range(1, self.order + 1)
            for wave in ("sin", "cos")
        ]

    def grid(self, low: float, high: float, points: int) -> np.ndarray:
        """One period shows the whole curve."""
        return np.linspace(low, min(high, low + self.period), points)

    def export_columns(self, *arguments: "Node") -> "list[Node]":
        from regresso.graph import modulo, node

        angle = modulo(arguments[0], self.period) * (2 * np.pi / self.period)
        return [node(wave, angle * k) for k in range(1, self.order + 1) for wave in ("sin", "cos")]
