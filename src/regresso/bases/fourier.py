"""Sines and cosines of a known period."""

import numpy as np

from regresso.linalg.designs.terms import Values
from regresso.records import Record, require


class Fourier(Record, frozen=True, tag="fourier"):
    """`sin(2 pi k x / period)` and then its cosine, for `k` from 1 to `order`."""

    period: float
    order: int

    arity = 1

    def __post_init__(self) -> None:
        require(self.period > 0 and self.order > 0, "a Fourier term needs a positive period and order")

    @property
    def size(self) -> int:
        return 2 * self.order

    width = size

    def evaluate(self, x: np.ndarray) -> Values:
        # Reducing to one period first keeps a timestamp's phase exact.
        angle = np.mod(x, self.period, dtype=np.float64) / self.period * (2 * np.pi)
        # A harmonic is a power of the first on the unit circle; a product costs a tenth of a sine.
        powers, known = np.empty((self.order, len(x)), np.complex128), 1
        np.sin(angle, out=powers[0].imag)
        np.cos(angle, out=powers[0].real)
        while more := min(known, self.order - known):
            np.multiply(powers[:more], powers[known - 1], out=powers[known : known + more])
            known += more
        waves = np.empty((self.size, len(x)))
        waves[::2], waves[1::2] = powers.imag, powers.real
        # At the Nyquist frequency the sine is zero, and least squares would fit its rounding.
        waves[np.abs(waves) < 1.5e-15 * self.order] = 0.0
        return Values(waves)

    def labels(self, name: str) -> list[str]:
        return [
            f"{wave}({2 * k}π {name}/{self.period:g})"
            for k in range(1, self.order + 1)
            for wave in ("sin", "cos")
        ]
