"""The passes over the rows that a family's fits need. One pass serves the fits of all folds.

The variables `z` of a fit are its value at the `shift` and then its coefficients.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import RowIndex, SparseDesign, densify
from regresso.objectives.family import Family
from regresso.runtime.threads import map_pieces

# For a part, how often each of its rows counts in each fit: a row for each fit.
Membership = Callable[[Dataset], np.ndarray]

# A block stays in cache between its two products, and is long enough to outweigh the calls on it.
BLOCK_CELLS, BLOCK_ROWS = 2**18, (64, 16_384)
# An exponential, with the arithmetic around it, costs about as much as so many cells of the design.
ROW_COST = 8
# Shifting copies every block, so only columns are shifted that lie this many spreads from zero, in so many rows.
FAR_SPREADS, SPREAD_ROWS = 100.0, 64
# A fitted value this far outside the family's range is no longer rounding.
RANGE_SLACK = 1e-8
# A column is constant if centring leaves less than this share of its squares.
CONSTANT_SHARE = 1e-12


@dataclass(frozen=True)
class Slope:
    """Minus the gradient of the mean loss in `z`, and the mean squared score. NaN outside the family's range.

    The mean `loss` is summed only where it is not convex, as slopes then cannot show that it fell.
    """

    descent: np.ndarray
    squares: float
    loss: float


def far_shift(data: Data) -> np.ndarray | None:
    """A shift for the columns whose distance from zero would cost digits, such as timestamps."""
    pilot = data.pilot[: data.n_features]
    # A pilot of 1 is nearly always an indicator's, whose first rows may show no spread.
    columns = np.flatnonzero(np.isfinite(pilot) & (pilot != 0) & (pilot != 1))
    if not len(columns):
        return None

    def spreads(part: Dataset) -> np.ndarray:
        block = densify(part.design.block(slice(0, min(part.n_rows, SPREAD_ROWS)))[:, columns])
        return np.abs(block - pilot[columns]).max(axis=0)

    far = columns[np.abs(pilot[columns]) > FAR_SPREADS * data.reduce(spreads, lambda first, _: first)]
    return np.where(np.isin(np.arange(len(pilot)), far), pilot, 0.0) if len(far) else None


def column_squares(data: Data, centred: bool) -> np.ndarray:
    """The diagonal of the weighted cross products, without the rest."""
    shift = far_shift(data) if centred else None

    def of_block(part: Dataset, rows: RowIndex) -> np.ndarray:
        block = part.design.block(rows, shift)
        weights = np.ones(block.shape[0]) if part.weights is None else part.weights[rows]
        return np.array([weights @ block, weights @ (block * block)])

    sums, squares = data.sum_blocks(of_block)
    left = squares - centred * sums**2 / data.weight
    return np.where(left > CONSTANT_SHARE * squares, left, 0.0)


@dataclass(frozen=True)
class Likelihood:
    """The loss of `data` under a family. With `members`, each fit is to the rows of its `fold`.

    If fold 0 has all rows and each other leaves out a share of its own, `labels` gives the share of each row.
    """

    data: Data
    family: Family
    intercept: bool
    shift: np.ndarray | None
    members: Membership | None = None
    labels: np.ndarray | None = None

    @classmethod
    def of(cls, data: Data, family: Family, intercept: bool) -> "Likelihood":
        return cls(
            data, replace(family, offset=None), bool(intercept), far_shift(data) if intercept else None
        )

    @cached_property
    def weights(self) -> np.ndarray:
        """The total weight of each fold."""
        if (members := self.members) is None:
            return np.array([self.data.weight])
        return self.data.reduce(
            lambda part: np.array([part.weighted(row).sum() for row in members(part)]) * 1.0
        )

    def rows_of(self, fold: int) -> Data:
        if (members := self.members) is None:
            return self.data
        return self.data.map(lambda part: part.with_weights(part.weighted(members(part)[fold] * 1.0)))

    def intercept_of(self, z: np.ndarray) -> np.ndarray:
        return z[..., 0] if self.shift is None else z[..., 0] - z[..., 1:] @ self.shift

    def variables(self, intercept: float, coef: np.ndarray) -> np.ndarray:
        return np.append(intercept + (0.0 if self.shift is None else self.shift @ coef), coef)

    def fitted(self, z: np.ndarray) -> Callable[[Dataset], np.ndarray]:
        """The fitted values of any part, without its offset."""
        shift = self.shift
        if not z[1:].any():
            return lambda part: np.full(part.n_rows, z[0])
        return lambda part: part.design.matvec_about(shift, z[1:]) + z[0]

    def slopes(self, z: np.ndarray, folds: list[int]) -> list[Slope]:
        """For each row of `z`."""
        family, shift, members = self.family, self.shift, self.members

        def of_part(part: Dataset) -> np.ndarray:
            return _slope_sums(part, family, shift, z, None if members is None else members(part), folds)

        sums = self.data.reduce(of_part) / self.weights[folds, None]
        sums[:, 0] *= self.intercept
        return [Slope(row[:-2], float(row[-2]), float(row[-1])) for row in sums]

    def reweighted(self, z: np.ndarray, fold: int, with_target: bool = False) -> Callable[[Dataset], Dataset]:
        """From a part to the same with the weights of a Newton step at `z`, and if asked its target."""
        family, members, fitted_of = self.family, self.members, self.fitted(z)

        def of_part(part: Dataset) -> Dataset:
            y, fitted, weights = part.targets[:, 0], fitted_of(part), np.empty(part.n_rows)

            def fill(rows: slice) -> None:
                shifted = fitted[rows] if part.offset is None else fitted[rows] + part.offset[rows]
                weights[rows] = family.newton_curvature(y[rows], shifted)
                if with_target:
                    fitted[rows] += family.score(y[rows], shifted) / weights[rows]

            map_pieces(fill, part.n_rows, BLOCK_ROWS[1], ROW_COST)
            if members is not None:
                weights *= members(part)[fold]
            return Dataset(part.design, fitted if with_target else y, part.weighted(weights), part.start)

        return of_part

    def deviances(self, z: np.ndarray, scored: Membership) -> np.ndarray:
        """The mean deviance by penalty and fold, for `z` by fold and penalty, on the rows that are `scored`."""
        family, shift = self.family, self.shift

        def of_fold(part: Dataset, own: np.ndarray, times: np.ndarray) -> np.ndarray:
            weights = part.weighted(times)
            chosen = np.flatnonzero(weights)

            def of_piece(piece: slice) -> np.ndarray:
                rows = chosen[piece]
                fitted = _product(own[:, 1:], part.design.block(rows, shift)) + own[:, :1]
                fitted += 0.0 if part.offset is None else part.offset[rows]
                return 2 * family.loss(part.targets[rows, 0].astype(np.float64), fitted) @ weights[rows]

            cells = part.design.cells_per_row + ROW_COST * len(own)
            sums = sum(map_pieces(of_piece, len(chosen), _block_rows(cells), cells), np.zeros(len(own)))
            return np.append(sums, weights.sum())

        sums = self.data.reduce(
            lambda part: np.array([of_fold(part, *pair) for pair in zip(z, scored(part))])
        )
        return (sums[:, :-1] / sums[:, -1:]).T


def _block_rows(cells_per_row: float) -> int:
    return 64 * int(np.clip(BLOCK_CELLS / cells_per_row, *BLOCK_ROWS) // 64)


def _product(coef: np.ndarray, block: np.ndarray) -> np.ndarray:
    """A row of fitted values for each row of `coef`."""
    return (block @ coef[0])[None] if len(coef) == 1 else np.ascontiguousarray(coef @ block.T)


def _slope_sums(
    part: Dataset,
    family: Family,
    shift: np.ndarray | None,
    z: np.ndarray,
    members: np.ndarray | None,
    folds: list[int],
) -> np.ndarray:
    """For each fit, `[1, X - shift, score].T @ (weights * score)` and then any loss."""
    design, y, coef = part.design, part.targets[:, 0], np.ascontiguousarray(z[:, 1:])
    can_leave_range, is_convex = family.can_leave_range, family.is_convex

    def weigh(rows: RowIndex, values: np.ndarray) -> np.ndarray:
        values = values if members is None else values * members[:, rows][folds]
        return values if part.weights is None else values * part.weights[rows]

    def scores(rows: RowIndex, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted scores, and for each fit the three sums that need no design."""
        fitted += z[:, :1]
        if part.offset is not None:
            fitted += part.offset[rows]
        score = family.score(y[rows], fitted)
        weighted = weigh(rows, score)
        loss = (
            np.zeros(len(z))
            if is_convex
            else weigh(rows, family.loss(y[rows].astype(np.float64), fitted)).sum(axis=1)
        )
        if can_leave_range:
            weighted[(family.excess(fitted) > RANGE_SLACK) & (weighted != 0)] = np.nan
        return weighted, np.array([weighted.sum(axis=1), np.vecdot(weighted, score), loss])

    def of_blocks(blocks: Iterator[RowIndex]) -> np.ndarray:
        products, sums = np.zeros(coef.shape), np.zeros((3, len(z)))
        with np.errstate(invalid="ignore", over="ignore"):
            for rows in blocks:
                block = design.block(rows, shift)
                weighted, found = scores(rows, _product(coef, block))
                # With so small a result, `@` would keep the interpreter's lock.
                products += np.dot(weighted, block) if isinstance(block, np.ndarray) else weighted @ block
                sums += found
        return np.column_stack([sums[0], products, *sums[1:]])

    # Cutting a block out of a sparse design costs more than the products with it.
    is_whole = design.is_sparse if len(z) == 1 else False
    if not (is_whole or (isinstance(design, SparseDesign) and shift is None)):
        size = _block_rows(design.cells_per_row + ROW_COST * (len(z) - 1))
        return np.sum(part.map_blocks(of_blocks, size), axis=0)

    def of_piece(rows: slice) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            values[:, rows], found = scores(rows, np.ascontiguousarray(values[:, rows]))
        return found

    with np.errstate(invalid="ignore", over="ignore"):
        values = design.matvec_about(shift, coef[0])[None] if len(z) == 1 else design.matvec(coef.T).T
        cost = ROW_COST * len(z)
        sums = np.sum(map_pieces(of_piece, part.n_rows, _block_rows(cost), cost), axis=0)
        products = design.rmatvec_about(shift, values[0])[None] if len(z) == 1 else design.rmatvec(values.T).T
    return np.column_stack([sums[0], products, *sums[1:]])
