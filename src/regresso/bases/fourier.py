"""Sines and cosines of a known period."""

import numpy as np

from regresso.linalg.term_design import Values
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
        # Reducing in turns first keeps a timestamp's phase exact.
        turns = np.arange(1, self.order + 1)[:, None] * np.mod(x, self.period) % self.period / self.period
        waves = np.stack([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)], axis=1).reshape(
            self.size, -1
        )
        # At the Nyquist frequency the sine is zero, and least squares would fit its rounding.
        waves[np.abs(waves) < 1e-15] = 0.0
        return Values(waves)

    def labels(self, name: str) -> list[str]:
        return [
            f"{wave}({2 * k}π {name}/{self.period:g})"
            for k in range(1, self.order + 1)
            for wave in ("sin", "cos")
        ]
