"""Moments: count, means and centred cross products. They add, so folds and chunks are sums."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate

import numpy as np

# Moments may be subtracted while this share of every sum of squares is left.
LEAST_LEFT = 1e-3


@dataclass(frozen=True)
class Moments:
    """Weighted moments of `[X, y]`, the `n_features` columns of X first.

    A mean is `shift + offset`, held apart so that a timestamp's mean keeps the digits of its spread.
    """

    count: int
    weight: float
    shift: np.ndarray
    offset: np.ndarray
    cross: np.ndarray
    n_features: int

    @property
    def mean(self) -> np.ndarray:
        return self.shift + self.offset

    @property
    def xx(self) -> np.ndarray:
        return self.cross[: self.n_features, : self.n_features]

    @property
    def xy(self) -> np.ndarray:
        return self.cross[: self.n_features, self.n_features :]

    @property
    def yy(self) -> np.ndarray:
        return self.cross[self.n_features :, self.n_features :]

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows (Chan, Golub and LeVeque 1983)."""
        if not (self.count and other.count):
            return self if self.count else other
        weight = self.weight + other.weight
        spread = self.spread_to(other)
        cross = np.outer(spread, spread)
        cross += self.cross
        cross += other.cross
        offset = self.offset + self._gap_to(other) * (other.weight / weight)
        return Moments(self.count + other.count, weight, self.shift, offset, cross, self.n_features)

    def without(self, part: "Moments") -> "Moments | None":
        """Those of the other rows. None if the `part` has nearly all of a column's variance, as digits then cancel."""
        weight = self.weight - part.weight
        gap = self._gap_to(part) * (part.weight / weight)
        spread = gap * np.sqrt(weight * self.weight / part.weight)
        cross = self.cross - part.cross
        cross -= np.outer(spread, spread)
        if (cross.diagonal() < LEAST_LEFT * self.cross.diagonal()).any():
            return None
        return Moments(self.count - part.count, weight, self.shift, self.offset - gap, cross, self.n_features)

    def _gap_to(self, other: "Moments") -> np.ndarray:
        return (other.shift - self.shift) + (other.offset - self.offset)

    def spread_to(self, other: "Moments") -> np.ndarray:
        """The row whose cross products are those that arise between two sets of rows."""
        return self._gap_to(other) * np.sqrt(self.weight * (other.weight / (self.weight + other.weight)))

    def about_zero(self) -> "Moments":
        """Uncentred cross products, for a model without an intercept."""
        zero = np.zeros_like(self.shift)
        cross = self.cross + self.weight * np.outer(self.mean, self.mean)
        return Moments(self.count, self.weight, zero, zero, cross, self.n_features)

    def select(self, features: np.ndarray) -> "Moments":
        """The moments of some of the features, with all targets."""
        kept = np.concatenate([features, np.arange(self.n_features, len(self.shift))])
        cross = self.cross[np.ix_(kept, kept)]
        return Moments(self.count, self.weight, self.shift[kept], self.offset[kept], cross, len(features))

    def squared_error(self, coef: np.ndarray, trained_on: "Moments | None", target: int = 0) -> np.ndarray:
        """The weighted squared error on these rows of each column of `coef`.

        The fit passes through the means of `trained_on`, or the origin. The result is good to about
        1e-16 of the target's own sum of squares.
        """
        p, y = self.n_features, self.n_features + target
        gap = self.mean if trained_on is None else trained_on._gap_to(self)
        spread = self.cross[y, y] + np.sum(coef * (self.xx @ coef), axis=0) - 2 * self.cross[y, :p] @ coef
        return np.maximum(spread, 0) + self.weight * (gap[y] - gap[:p] @ coef) ** 2


class RowMoments(Moments):
    """The moments of fewer rows than columns, held as those `rows`, centred and times their root weights.

    The cross products are larger than the rows, so they are made only if they are asked for.
    """

    rows: np.ndarray

    def __init__(self, values: np.ndarray, weights: np.ndarray, shift: np.ndarray, n_features: int) -> None:
        """`values` is `[X, y] - shift`."""
        weight, count = float(weights.sum()), int(np.count_nonzero(weights))
        offset = weights @ values / weight
        rows = (values - offset) * np.sqrt(weights)[:, None]
        vars(self).update(
            count=count, weight=weight, shift=shift, offset=offset, n_features=n_features, rows=rows
        )

    @cached_property
    def cross(self) -> np.ndarray:
        return self.rows.T @ self.rows

    @property
    def xy(self) -> np.ndarray:
        return self.rows[:, : self.n_features].T @ self.rows[:, self.n_features :]

    @property
    def yy(self) -> np.ndarray:
        return self.rows[:, self.n_features :].T @ self.rows[:, self.n_features :]


def total(parts: list[Moments]) -> Moments:
    return reduce(Moments.__add__, parts)


def add_each(left: list[Moments], right: list[Moments]) -> list[Moments]:
    """Merge two parts' moments, fold by fold."""
    return [a + b for a, b in zip(left, right)]


def complements(folds: list[Moments]) -> list[Moments]:
    """For each fold, the sum of the others: added up, as subtracting it from the total would cancel."""
    before, after = [folds[0]], [folds[-1]]
    for left, right in zip(folds[1:-1], folds[-2:0:-1]):
        before.append(before[-1] + left)
        after.append(after[-1] + right)
    return [after[-1], *(a + b for a, b in zip(before, after[-2::-1])), before[-1]]


class FoldMoments:
    """The moments of each fold that has rows. Going `forward`, the first only trains, and others test on their past."""

    def __init__(self, folds: list[Moments], forward: bool = False) -> None:
        self.folds = [fold for fold in folds if fold.count]
        self.forward = forward

    @property
    def whole(self) -> Moments:
        return total(self.folds)

    def splits(self) -> list[tuple[Moments, Moments]]:
        """Training and test moments."""
        if self.forward:
            return list(zip(accumulate(self.folds[:-1]), self.folds[1:]))
        return list(zip(complements(self.folds), self.folds))
