"""Choosing a kernel by leave-one-out error."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from msgspec import structs

from regresso.linalg.arrays import some_rows
from regresso.local.points import Points
from regresso.local.polynomial import Kernel, LocalFits, Sample, count_terms

TUNING_CELLS = 2_000_000  # Left-out rows x points x terms in a trial: it sets how many are left out.
MOST_COLUMNS_TUNED = 24
WIDEST = 1024.0  # In standard deviations.
ALL_POINTS = 400  # With several columns and more points than this, only the nearest are weighed.


def plain_kernel(degree: int, bandwidths: np.ndarray) -> Kernel:
    """The kernel as given, widened only where too few points are near to determine the polynomial."""
    return Kernel(degree, bandwidths, count_terms(len(bandwidths), degree) if degree else 0)


def _without_copies(sample: Sample) -> Sample:
    """Copies of a row predict each other perfectly at any narrow bandwidth, so they are left out together.

    That does not apply where repeated measurements share their x, and are sometimes equal by chance.
    """
    if len(sample.points) == len(sample.y):
        return sample
    records = Points.of(np.column_stack([sample.X, sample.y]))
    if len(sample.points) < 0.9 * len(records):
        return sample
    X, weights = np.ascontiguousarray(records.X[:, :-1]), records.totals(sample.weights)
    trust = records.totals(sample.weights * sample.trust) / weights
    return replace(sample, X=X, y=records.X[:, -1], weights=weights, trust=trust, points=Points.of(X))


class _Tuner:
    def __init__(self, sample: Sample, start: Kernel, seed: int) -> None:
        self.sample, self.best = sample, start
        size = min(len(sample.points), start.most or 1000) * (start.terms + len(start.bandwidths))
        masses = sample.weights * sample.trust
        self.rows = some_rows(masses, int(np.clip(TUNING_CELLS // size, 600, 2000)), seed)
        self.masses = masses[self.rows] / masses[self.rows].sum()
        self.squares = self._squares(start)

    def _squares(self, kernel: Kernel) -> np.ndarray:
        fitted = LocalFits(self.sample, kernel, is_trial=True).left_out(self.rows)[0]
        return (fitted - self.sample.y[self.rows]) ** 2

    def offer(self, kernel: Kernel, caution: float = 0.0) -> bool:
        """Take `kernel` if it lowers the error by more than `caution` standard errors of the difference."""
        squares = self._squares(kernel)
        gains = self.squares - squares
        gain = self.masses @ gains
        doubt = np.sqrt(self.masses @ (gains - gain) ** 2 / len(gains))
        if is_better := bool(gain > caution * doubt + 1e-7 * (self.masses @ squares) + 1e-18):
            self.best, self.squares = kernel, squares
        return is_better

    def scaled(self, factors: np.ndarray | float, start: Kernel | None = None) -> Kernel:
        start = start or self.best
        return structs.replace(
            start, bandwidths=np.minimum(start.bandwidths * factors, WIDEST * self.sample.scales)
        )

    def scan(self, factors: Iterable[float]) -> None:
        start = self.best
        for factor in factors:
            self.offer(self.scaled(factor, start))

    def descend(self, factors: np.ndarray | float, caution: float = 0.0, steps: int = 3) -> None:
        """Multiply the bandwidths by `factors`, or else divide them, for as long as that helps."""
        for step in (factors, 1 / factors):
            taken = 0
            while taken < steps and self.offer(self.scaled(step), caution):
                taken += 1
            if taken:
                return


def tuned_kernel(sample: Sample, degree: int, seed: int) -> Kernel:
    """A bandwidth for each column; for a polynomial, also how to widen it where rows are sparse."""
    sample, n_columns = _without_copies(sample), sample.X.shape[1]
    kernel, n_points = plain_kernel(degree, sample.scales), len(sample.points)
    if n_columns > 1 and n_points > ALL_POINTS:
        kernel = structs.replace(kernel, most=max(200, 6 * kernel.terms))
    if n_columns > 1:  # Among correlated columns, one mistyped value can be hundreds of deviations out.
        kernel = structs.replace(kernel, farthest=6.0 + 2 * kernel.terms**0.5)
    if np.count_nonzero(sample.trust) < 2:
        return kernel
    tuner = _Tuner(sample, kernel, seed)
    # Wide kernels come first, and so win ties.
    halvings = np.log2(n_points) / n_columns + 2
    tuner.scan([16.0, 4.0, 2.0, *0.5 ** np.arange(1, min(halvings, 14))])
    if degree:
        for ridge in (0.01, 0.1, 1.0) if n_columns > 1 else ():
            tuner.offer(structs.replace(tuner.best, ridge=ridge))
        start = tuner.best
        for least in (2 * kernel.terms + 4, 4 * kernel.terms + 30):
            for factor in (1.0, 0.5, 0.125) if least < n_points else ():
                tuner.offer(structs.replace(tuner.scaled(factor, start), least=least, reach=2.0), caution=0.5)
    if 1 < n_columns <= MOST_COLUMNS_TUNED:
        for factor in (3.0, 1.7):
            for chosen in np.eye(n_columns):
                tuner.descend(factor**chosen, caution=1.0, steps=2)
            tuner.descend(1.5)
    for factor in (2**0.5, 2**0.25, 2**0.125)[n_columns > 1 :]:
        tuner.descend(factor)
    return tuner.best
