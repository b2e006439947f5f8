"""Choosing a kernel by leave-one-out error."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from msgspec import structs

from regresso.linalg.arrays import some_rows
from regresso.local.points import Points
from regresso.local.polynomial import Kernel, LocalFits, Sample, count_terms

# A trial leaves out as many rows as keeps rows x points x terms near this, within a range. More rows would rank
# the kernels more surely, and take longer.
TUNING_CELLS = 2_000_000
LEFT_OUT_RANGE = (600, 2000)
# In that budget, a query is taken to weigh at most this many points.
BUDGETED_POINTS = 1000
# Each column's own bandwidth takes several trials, so with more columns they are only scaled together.
MOST_COLUMNS_TUNED = 24
# A bandwidth of this many standard deviations already ignores its column.
WIDEST = 1024.0
# The first scan halves the bandwidths fewer times than this, which bounds its trials on a long column.
MOST_HALVINGS = 14
# With several columns and more points than this, a query weighs only the nearest, which bounds its cost.
ALL_POINTS = 400
NEAREST_POINTS = 200
NEAREST_POINTS_PER_TERM = 6
# A polynomial is followed for this many standard deviations, plus twice the root of its number of terms.
TRUSTED_DEVIATIONS = 6.0
# If the distinct points are fewer than this share of the distinct rows, x is commonly repeated by design.
DISTINCT_SHARE = 0.9
# A smaller gain, relative to the error or absolute, could be rounding. It must not pick a kernel.
RELATIVE_ROUNDING = 1e-7
ABSOLUTE_ROUNDING = 1e-18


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
    if len(sample.points) < DISTINCT_SHARE * len(records):
        return sample
    X = np.ascontiguousarray(records.X[:, :-1])
    weights = records.totals(sample.weights)
    robust_weights = records.totals(sample.weights * sample.robust_weights) / weights
    return replace(
        sample, X=X, y=records.X[:, -1], weights=weights, robust_weights=robust_weights, points=Points.of(X)
    )


class _BandwidthTuner:
    """Holds the `best` kernel so far, and its squared leave-one-out errors on a fixed sample of rows."""

    def __init__(self, sample: Sample, start: Kernel, seed: int) -> None:
        self.sample = sample
        self.best = start
        n_points = min(len(sample.points), start.most or BUDGETED_POINTS)
        cells_per_row = n_points * (start.terms + len(start.bandwidths))
        weights = sample.weights * sample.robust_weights
        self.rows = some_rows(weights, int(np.clip(TUNING_CELLS // cells_per_row, *LEFT_OUT_RANGE)), seed)
        self.shares = weights[self.rows] / weights[self.rows].sum()
        self.squares = self._squares(start)

    def _squares(self, kernel: Kernel) -> np.ndarray:
        fitted = LocalFits(self.sample, kernel, is_trial=True).left_out(self.rows)[0]
        return (fitted - self.sample.y[self.rows]) ** 2

    def offer(self, kernel: Kernel, margin: float = 0.0) -> bool:
        """Take `kernel` if it lowers the error by more than `margin` standard errors of the difference."""
        squares = self._squares(kernel)
        gains = self.squares - squares
        gain = self.shares @ gains
        stderr = np.sqrt(self.shares @ (gains - gain) ** 2 / len(gains))
        needed = margin * stderr + RELATIVE_ROUNDING * (self.shares @ squares) + ABSOLUTE_ROUNDING
        if is_better := bool(gain > needed):
            self.best, self.squares = kernel, squares
        return is_better

    def scaled(self, factors: np.ndarray | float, start: Kernel | None = None) -> Kernel:
        """`start`, or else the best kernel, with its bandwidths multiplied by `factors`."""
        start = start or self.best
        return structs.replace(
            start, bandwidths=np.minimum(start.bandwidths * factors, WIDEST * self.sample.scales)
        )

    def scan(self, factors: Iterable[float]) -> None:
        """Offer each of these multiples of the present bandwidths."""
        start = self.best
        for factor in factors:
            self.offer(self.scaled(factor, start))

    def descend(self, factors: np.ndarray | float, margin: float = 0.0, steps: int = 3) -> None:
        """Multiply the bandwidths by `factors`, or else divide them, for as long as that helps."""
        for step in (factors, 1 / factors):
            taken = 0
            while taken < steps and self.offer(self.scaled(step), margin):
                taken += 1
            if taken:
                return


def _tune_polynomial(tuner: _BandwidthTuner, n_points: int, n_columns: int) -> None:
    """Try two ways to steady a polynomial: a ridge penalty, and a bandwidth that widens where points are sparse."""
    if n_columns > 1:
        for ridge in (0.01, 0.1, 1.0):
            tuner.offer(structs.replace(tuner.best, ridge=ridge))
    start = tuner.best
    for least in (2 * start.terms + 4, 4 * start.terms + 30):
        if least < n_points:
            # A bandwidth that widens by itself can start narrower.
            for factor in (1.0, 0.5, 0.125):
                tuner.offer(structs.replace(tuner.scaled(factor, start), least=least, reach=2.0), margin=0.5)


def tuned_kernel(sample: Sample, degree: int, seed: int) -> Kernel:
    """A bandwidth for each column; for a polynomial, also how to widen it where rows are sparse."""
    sample = _without_copies(sample)
    n_points, n_columns = sample.points.X.shape
    kernel = plain_kernel(degree, sample.scales)
    if n_columns > 1 and n_points > ALL_POINTS:
        kernel = structs.replace(kernel, most=max(NEAREST_POINTS, NEAREST_POINTS_PER_TERM * kernel.terms))
    if n_columns > 1:  # Among correlated columns, one mistyped value can be hundreds of deviations out.
        kernel = structs.replace(kernel, farthest=TRUSTED_DEVIATIONS + 2 * kernel.terms**0.5)
    if np.count_nonzero(sample.robust_weights) < 2:
        return kernel
    tuner = _BandwidthTuner(sample, kernel, seed)
    # A coarse scan goes down to about a quarter of the points' spacing. Wide kernels come first, and so win ties.
    halvings = np.log2(n_points) / n_columns + 2
    tuner.scan([16.0, 4.0, 2.0, *0.5 ** np.arange(1, min(halvings, MOST_HALVINGS))])
    if degree:
        _tune_polynomial(tuner, n_points, n_columns)
    if 1 < n_columns <= MOST_COLUMNS_TUNED:
        # Among so many trials some gain by chance, so a single column must gain by a whole standard error.
        for factor in (3.0, 1.7):
            for chosen in np.eye(n_columns):
                tuner.descend(factor**chosen, margin=1.0, steps=2)
            tuner.descend(1.5)
    # Finish with ever finer steps of all bandwidths together.
    for factor in (2**0.25, 2**0.125) if n_columns > 1 else (2**0.5, 2**0.25, 2**0.125):
        tuner.descend(factor)
    return tuner.best
