"""Sufficient statistics: all that least squares needs of earlier rows, in space that does not grow with them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from regresso.linalg import extended
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import RowIndex, densify
from regresso.linalg.extended import Pair
from regresso.linalg.factor import (
    EPS,
    SMALLEST,
    Factor,
    column_norms,
    factorise_moments,
    factorise_triangle,
    in_range,
    triangle,
    triangle_of,
)
from regresso.linalg.moments import Moments
from regresso.runtime.devices import to_host

# Moments serve while their rounding changes the cross products, in any direction, by less than this share.
# Later rows only add to the products, so the share can never grow.
TRUSTED_ERROR = 1e-10
# Shorter blocks leave wider slices. These give products of about 95 bits, and a device's longer ones 87.
EXACT_ROWS = 1023
# Those products are taken to have this relative error.
EXACT_ERROR = 2.0**-90


@dataclass(frozen=True)
class SufficientStatistics:
    """The moments and, for as long as those alone are not accurate enough, a triangle and exact products.

    `upper` is a triangle of the centred `[X, y]` from QR, which decides the rank. `exact` holds the cross
    products of `[[X, y] - origin, 1]` in extended precision, and stands in for the rows in refinement.
    `error` is the share by which rows that were kept only as moments may have been changed.
    """

    moments: Moments
    error: float = 0.0
    upper: np.ndarray | None = None
    origin: np.ndarray | None = None
    exact: Pair | None = None

    @property
    def count(self) -> int:
        return self.moments.count

    @property
    def n_features(self) -> int:
        return self.moments.n_features

    @property
    def n_targets(self) -> int:
        return len(self.moments.shift) - self.n_features

    @property
    def underflowed(self) -> bool:
        """Whether a column's values are so small that their squares have underflowed in the moments."""
        lengths = np.ones(1) if self.upper is None else column_norms(self.upper)
        return bool(((lengths > 0) & (lengths < SMALLEST)).any())

    @classmethod
    def from_moments(cls, moments: Moments) -> "SufficientStatistics | None":
        """None unless the moments alone are enough."""
        factor = factorise_moments(None, moments, True) if moments.count > 1 else None
        error = np.inf if factor is None else EPS * factor.condition**2
        return cls(moments, error) if error <= TRUSTED_ERROR else None

    def with_targets(self, chosen: np.ndarray) -> "SufficientStatistics":
        own = self.moments
        kept = np.append(np.ones(self.n_features, dtype=bool), chosen)
        moments = replace(own, shift=own.shift[kept], offset=own.offset[kept], cross=own.cross[kept][:, kept])
        if self.upper is None or self.origin is None or self.exact is None:
            return SufficientStatistics(moments, self.error)
        square = np.ix_(*[np.append(kept, True)] * 2)
        exact = self.exact[0][square], self.exact[1][square]
        return SufficientStatistics(moments, self.error, self.upper[:, kept], self.origin[kept], exact)

    def factor(self, centred: bool) -> Factor:
        moments = self.moments
        if self.upper is None and (factor := factorise_moments(None, moments, centred)):
            return factor
        if centred:
            return factorise_triangle(
                self.root(), self.n_features, True, moments.weight, moments.shift, moments.offset
            )
        upper = triangle(np.vstack([moments.mean * moments.weight**0.5, self.root()]))
        zero = np.zeros_like(moments.shift)
        return factorise_triangle(upper, self.n_features, False, moments.weight, zero, zero)

    def root(self) -> np.ndarray:
        """Rows that have the centred cross products of X with `[X, y]`, and the lengths of y."""
        if self.upper is not None:
            return self.upper
        factor = factorise_moments(None, self.moments, True)
        assert factor is not None
        left = np.sqrt(np.maximum(self.moments.yy.diagonal() - np.square(factor.qty).sum(axis=0), 0))
        return np.block([[factor.root(), factor.qty], [np.zeros(self.n_features), left]])

    def products(self) -> tuple[np.ndarray, Pair]:
        """`origin` and `exact`, or what the moments know of them."""
        if self.origin is not None and self.exact is not None:
            return self.origin, self.exact
        moments = _recentred(self.moments)
        means = np.append(moments.offset, 1.0)
        high = np.pad(moments.cross, (0, 1)) + moments.weight * np.outer(means, means)
        return moments.shift, (high, np.zeros_like(high))

    def residual_products(self, basis: np.ndarray, origin: np.ndarray, coef: Pair) -> Pair:
        """The products with the residuals that `refine` would sum over the rows, from the exact cross products."""
        own, (high, low) = self.products()
        kept = np.append(basis, np.arange(self.n_features, len(high)))
        gram = high[np.ix_(kept, kept)], low[np.ix_(kept, kept)]
        gap = extended.two_sum(np.append(own[kept[:-1]], 0.0), np.append(-origin, 0.0))
        found = np.zeros((2, len(kept) + 1, self.n_targets))
        for target, given in enumerate(zip(*coef)):
            moved = -np.array(given)
            moved[:, -1] = extended.add((moved[0, -1], moved[1, -1]), extended.dot(gap, (moved[0], moved[1])))
            sums = extended.dot(gram, (moved[0, :, None], moved[1, :, None]))
            found[:, :-1, target] = extended.add(sums, extended.multiply(gap, (sums[0][-1], sums[1][-1])))
            found[0, -1, target] = -given[0] @ found[0, :-1, target]
        return found[0], found[1]


def accumulate(
    data: Data, earlier: SufficientStatistics | None = None, exact_cells: int = 0
) -> SufficientStatistics:
    """The statistics of the `earlier` rows and `data`. Up to `exact_cells` in all, it keeps every digit."""
    with np.errstate(over="ignore", invalid="ignore"):
        new = _recentred(data.moments())
        moments = new if earlier is None else _recentred(earlier.moments + new)
        error = earlier.error if earlier else 0.0
        large = moments.count * len(moments.shift) > exact_cells
        usable = large and in_range(data, new) and not (earlier and earlier.underflowed)
        if usable and (plain := SufficientStatistics.from_moments(moments)):
            return replace(plain, error=max(error, plain.error))
        upper = triangle_of(data, True, new.shift)[1:, 1:]
        origin, sums = earlier.products() if earlier else (new.shift, (0.0, 0.0))
        if earlier:
            upper = triangle(np.vstack([earlier.root(), earlier.moments.spread_to(new), upper]))
        exact = data.reduce(lambda part: _exact_products(part, origin), extended.add)
        return SufficientStatistics(moments, error, upper, origin, extended.add(sums, exact))


def _recentred(moments: Moments) -> Moments:
    """The same moments with their shift at the mean, so that an odd first chunk does not set it for good."""
    shift, offset = extended.two_sum(moments.shift, moments.offset)
    return replace(moments, shift=shift, offset=offset)


def _exact_products(part: Dataset, origin: np.ndarray) -> Pair:
    device = part.design.device
    negated = -np.append(origin, 0.0)[:, None]

    def of_block(rows: RowIndex) -> Pair:
        block, targets = densify(part.design.local_block(rows)), part.local_targets(rows)
        values = device.stack([block.T, targets.T, device.ones(1, block.shape[0])])
        bits = extended.slice_bits(block.shape[0])
        weights = part.local_weights(rows)
        with np.errstate(over="ignore", invalid="ignore"):
            right = extended.two_sum(values, device.put(negated))
            slices, grid = extended.split(right, bits, device)
            left = right if weights is None else extended.scale(right, weights)
            high, low = extended.sliced_product(left, [piece.T for piece in slices], bits, device)
            return to_host(high * grid.T), to_host(low * grid.T)

    def of_blocks(blocks: Iterator[RowIndex]) -> Pair:
        with np.errstate(over="ignore", invalid="ignore"):
            return reduce(extended.add, map(of_block, blocks), (0.0, 0.0))

    return reduce(extended.add, part.map_blocks(of_blocks, EXACT_ROWS))
