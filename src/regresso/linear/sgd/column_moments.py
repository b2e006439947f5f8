"""The centre and spread of the columns, which set the metric of a stochastic step and add over a stream."""

from dataclasses import dataclass

import numpy as np

from regresso.errors import DataError
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import DenseDesign
from regresso.linalg.factor import EPS
from regresso.linalg.moments import Moments
from regresso.linear.centred import Centred

# Up to this many columns their correlations cost less than an epoch, and taking them out saves many.
MOST_WHITENED = 200
# Up to this many cells, as in the benchmarks `sgd-small` and `sgd-stream`, a blocked pass is mostly set-up.
SMALL_CELLS = 4096


def _moments_at_once(data: Dataset) -> Moments:
    """A stream may bring one row at a time, and then setting up a blocked pass would be most of the cost."""
    used = data.used_rows()
    rows = np.column_stack([data.design.block(used), data.targets[used]])
    weights = np.ones(data.count) if data.weights is None else data.weights[used]
    with np.errstate(invalid="ignore", over="ignore"):
        shift, weight = rows[weights.argmax()].copy(), float(weights.sum())
        rows -= shift
        rows -= (offset := weights @ rows / weight)
        return Moments(data.count, weight, shift, offset, rows.T * weights @ rows, data.n_features)


@dataclass(frozen=True)
class ColumnMoments:
    """The columns' centre, `shift + offset`, and cross products about it: all, or only the diagonal."""

    weight: float
    shift: np.ndarray
    offset: np.ndarray
    cross: np.ndarray

    @classmethod
    def of(cls, data: Dataset, centred: bool) -> "ColumnMoments":
        if data.n_features > MOST_WHITENED:
            design = Centred(data, centred)
            return cls(design.weight, design.shift, design.offset, design.norms**2)
        is_small = data.count * data.n_features <= SMALL_CELLS and isinstance(data.design, DenseDesign)
        moments = _moments_at_once(data) if is_small else data.moments()
        if not np.isfinite(moments.cross).all():
            data.require_finite()
            raise DataError("X or y holds values too large to square (past 1e150); rescale them.")
        moments = moments if centred else moments.about_zero()
        return cls(moments.weight, moments.shift[:-1], moments.offset[:-1], moments.xx)

    def gap_to(self, other: "ColumnMoments") -> np.ndarray:
        return (other.shift - self.shift) + (other.offset - self.offset)

    def __add__(self, other: "ColumnMoments") -> "ColumnMoments":
        gap, share = self.gap_to(other), other.weight / (self.weight + other.weight)
        between = (np.outer(gap, gap) if self.cross.ndim == 2 else gap * gap) * (self.weight * share)
        return ColumnMoments(
            self.weight + other.weight,
            self.shift,
            self.offset + gap * share,
            self.cross + other.cross + between,
        )

    @property
    def variances(self) -> np.ndarray:
        """Zero for a column that varies only by rounding."""
        variances = (self.cross.diagonal() if self.cross.ndim == 2 else self.cross) / self.weight
        return variances * (variances > 256 * EPS * self.offset**2 + (2 * EPS * self.shift) ** 2)
