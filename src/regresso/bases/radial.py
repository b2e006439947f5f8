"""Gaussian bumps."""

import numpy as np

from regresso.linalg.term_design import Values
from regresso.records import Record, require


class Radial(Record, frozen=True, tag="radial"):
    """`exp(-sum(((x - centre) / widths)**2) / 2)` for each row of `centres`."""

    centres: np.ndarray
    widths: np.ndarray

    def __post_init__(self) -> None:
        require(
            self.centres.ndim == 2 and self.centres.shape[1:] == self.widths.shape,
            "centres and widths differ",
        )
        require((self.widths > 0).all(), "a radial width is not positive")

    @classmethod
    def of(cls, columns: list[np.ndarray], count: int, width: float = 1.0) -> "Radial":
        """Centres follow the rows; `width` counts typical gaps between centres."""
        points = np.column_stack([x[:: len(x) // 4096 + 1] for x in columns])
        mean, spread = points.mean(axis=0), points.std(axis=0)
        spread[spread == 0] = 1.0
        points = np.unique((points - mean) / spread, axis=0)
        # Averages of several points each, so that a model file holds no training row.
        count = max(1, min(count, len(points) // 2))
        centres = np.array([cell.mean(axis=0) for cell in _cells(points, count)])
        gaps = np.array(
            [
                np.partition(np.linalg.norm(centres - centre, axis=1), min(1, count - 1))[min(1, count - 1)]
                for centre in centres
            ]
        )
        gap = 1.5 * np.median(gaps) or 1.0
        return cls(mean + centres * spread, width * gap * spread)

    @property
    def size(self) -> int:
        return len(self.centres)

    width = size

    @property
    def arity(self) -> int:
        return len(self.widths)

    def evaluate(self, *columns: np.ndarray) -> Values:
        squares = np.zeros((self.size, len(columns[0])))
        for x, centres, width in zip(columns, self.centres.T, self.widths):
            squares -= np.square((x - centres[:, None]) / (width * 2**0.5))
        return Values(np.exp(squares, out=squares))


def _cells(points: np.ndarray, count: int) -> list[np.ndarray]:
    """Split the points into `count` groups of near-equal size, always across the widest direction."""
    if count == 1:
        return [points]
    ordered = points[np.argsort(points[:, points.std(axis=0).argmax()], kind="stable")]
    cut = len(points) * (count // 2) // count
    return _cells(ordered[:cut], count // 2) + _cells(ordered[cut:], count - count // 2)
