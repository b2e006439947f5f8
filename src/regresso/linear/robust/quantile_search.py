"""The exact quantile fit of many rows, in a few passes over them (Portnoy and Koenker 1997).

A sample locates the fit and Newton steps on all rows sharpen it. The rows near it then enter a small
programme, with the others aggregated, and a last pass checks that the answer holds for every row.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from regresso.errors import DataError
from regresso.linalg.cholesky import solver_of
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.factor import EPS
from regresso.linear.reweighting.coordinates import Coordinates
from regresso.linear.reweighting.matrices import Matrix
from regresso.linear.robust import quantile_passes as passes
from regresso.linear.robust.quantile_interior import Minimum, Programme, minimise, onto_vertex
from regresso.linear.robust.quantile_partition import Aggregate, Partition, Trial, fingerprints
from regresso.linear.robust.quantile_passes import Part, RowSet, add_fields
from regresso.linear.solution import Evidence

# Each row's share of the duality gap, relative to a typical residual, at which a fit is exact.
TOLERANCE = 1e-11
# A sample's fit is only a start, and its sampling error is larger than this.
SAMPLE_TOLERANCE = 1e-3
# Up to this many rows, one programme of all of them is quick enough.
MANY_ROWS = 5000
# A programme from rows in parts has at most this many cells (128 MB), counting the solver's vectors.
MOST_CELLS = 2**24
# The interior-point method holds about this many vectors with an entry for each row.
SOLVER_VECTORS = 32
# A sample needs this many rows for each parameter on the rarer side of the fit, to locate it at all.
ROWS_PER_PARAMETER = 10
# The band about a sample's fit starts with this many times its rows. A narrower one fails its check more often.
BAND_PER_SAMPLE = 3
# A Newton step that lowers the loss narrows the band to this share. It trades as `BAND_PER_SAMPLE` does.
BAND_SHRINK = 5 / 8
# In memory a pass costs less than the rows that it spares the programme. Parts must be read again for each.
NEWTON_STEPS_IN_MEMORY = 3
NEWTON_STEPS_IN_PARTS = 1
# If over this share of the sample repeats a row or a target, or lies on its fit, ties are worth looking for.
REPEATED_SHARE = 0.1
# Rows that lie on the fit fall into about this many cells. More need fewer splits, and make a larger programme.
TIED_CELLS = 4096
# Later fits split those cells, so they start as one in this many of the rows that a programme may have.
ROOM_PER_CELL = 8
# An exact fit passes through one row for each parameter. This many distinct rows for each show ties.
TIES_PER_PARAMETER = 3
# A band's width is measured over at least this many of the sample's rows, to steady it, and this many more
# for each parameter, as a sample's fit draws some of its own rows close.
WIDTH_ROWS = 30
WIDTH_ROWS_PER_PARAMETER = 4
# A residual is zero within this many roundings of the terms that cancel in it.
ROUNDINGS = 64
# Crossed rows join the band if they are under this share of it. More show that it is too narrow all round.
FEW_CROSSED = 1 / 4
# Each round costs two passes, and most fits need one. This many end a search that is not closing in.
MOST_ROUNDS = 40
# Rows in memory can be solved all at once instead, which soon costs less than more rounds.
MOST_ROUNDS_IN_MEMORY = 8
# Sums of weights and of residuals are equal if they differ by under this share, which allows for rounding.
SUM_ROUNDING = 1e-13


@dataclass(frozen=True)
class _Sample:
    """Rows that stand for all of them. `represents` is the number of distinct rows that each one stands for."""

    matrix: Any
    targets: np.ndarray
    weights: np.ndarray
    lengths: np.ndarray
    represents: np.ndarray
    has_copies: bool

    def residuals(self, z: np.ndarray) -> np.ndarray:
        return self.targets - self.matrix.matvec(z)

    def width(self, trial: Trial, count: int) -> float:
        """The width, in row lengths, of the band about a fit that holds about `count` rows not on it."""
        sizes = np.abs(self.residuals(trial.z))
        represents = self.represents * (sizes > trial.rounding)
        order = np.argsort(distances := sizes / self.lengths)
        order = order[represents[order] > 0]
        within = np.cumsum(represents[order])
        if not len(order) or within[-1] <= count:
            return np.inf
        # The rows' density is about even near the fit, so a wider band can be measured and scaled back.
        last = min(
            max(int(np.searchsorted(within, count)), WIDTH_ROWS_PER_PARAMETER * len(trial.z) + WIDTH_ROWS),
            len(order) - 1,
        )
        return float(distances[order[last]] * count / within[last])


class QuantileSolver:
    """Minimises the loss and its penalties over `z`. `l1` has a penalty for each column of the data.

    After `run`, `slopes` holds the multiplier of each row if the rows are in memory.
    """

    def __init__(
        self, data: Data, coordinates: Coordinates, quantile: float, l1: np.ndarray, max_iter: int
    ) -> None:
        assert coordinates.factor is not None
        self._data = data
        self._coordinates = coordinates
        self._weight = coordinates.factor.weight
        self._quantile = quantile
        self._max_iter = max_iter
        self._steps = 0
        self._method = "interior point"
        # The rows of the last programme, which lie on the same sides of its minimum as the data's rows.
        self._solved: Programme | None = None
        self.slopes = np.empty(0)
        self.in_memory = Part(coordinates.apply(data), lasting=True) if isinstance(data, Dataset) else None
        # In memory, a programme of over half the rows saves too little on one of them all.
        self._most_rows = data.count // 2 if self.in_memory else self._dense_rows
        # Each penalised coefficient is a row with target zero, scaled like the data's rows.
        rows = coordinates.transform[1:][l1 > 0]
        lengths = np.linalg.norm(rows, axis=1)
        self.l1_rows = rows / lengths[:, None]
        self._l1_weights = 2 * l1[l1 > 0] * lengths

    @property
    def _dense_rows(self) -> int:
        return MOST_CELLS // (self._coordinates.size + SOLVER_VECTORS)

    def evidence(self, found: Minimum) -> Evidence:
        return Evidence(
            self._method, "the loss is piecewise linear",
            duality_gap=found.gap, iterations=self._steps, converged=found.converged,
        )  # fmt: skip

    def run(self) -> Minimum:
        size = self._coordinates.size
        n = self._data.count
        if not (self._coordinates.spread and size):
            return self._nothing_to_fit()
        rarer = min(self._quantile, 1 - self._quantile)
        # Portnoy and Koenker's order of size balances the sample's programme against the band's.
        count = int(max((size * n) ** (2 / 3) / 4, ROWS_PER_PARAMETER * size / rarer))
        fits_whole = self.in_memory is not None or n <= self._most_rows
        if not fits_whole and self._most_rows < ROWS_PER_PARAMETER * size:
            raise self._too_large()
        if not fits_whole or n > max(MANY_ROWS, 2 * BAND_PER_SAMPLE * count):
            if found := self._from_sample(min(count, self._most_rows)):
                self._method += " on the rows near the fit"
                return found
            if not fits_whole:
                raise self._too_large()
        return self._on_all_rows()

    def intercept_to_middle(self, z: np.ndarray) -> float:
        """How far the intercept must move to the middle of the range that is equally good, if there is one."""
        if self._solved is None:
            return 0.0
        residuals = self._solved.targets - self._solved.matrix.matvec(z)
        rounding = SUM_ROUNDING * self._coordinates.magnitude(z)
        for level in (-rounding, rounding):
            below = residuals <= level
            excess = self._solved.weights @ below - self._quantile * self._weight
            if abs(excess) < SUM_ROUNDING * self._weight and below.any() and not below.all():
                lower, upper = np.transpose(self._reduce(partial(passes.neighbours, z=z, level=level)))
                return float(lower.max() + upper.min()) / 2
        return 0.0

    def _reduce(self, work: Callable[[Part], Any], merge: Callable[[Any, Any], Any] = add) -> Any:
        """One pass. `work` may be sent to another machine, so it must not refer to this solver."""
        if self.in_memory:
            return work(self.in_memory)
        coordinates = self._coordinates
        return self._data.reduce(lambda part: work(Part(coordinates.apply(part), lasting=False)), merge)

    def _too_large(self) -> DataError:
        return DataError(
            f"An exact quantile fit of {self._data.count:,} rows and {self._coordinates.size:,} parameters "
            f"cannot be found from the {self._most_rows:,} rows that a fit in parts may hold at once. "
            "Use fewer columns, or load the rows into memory."
        )

    def _nothing_to_fit(self) -> Minimum:
        """There is no parameter, or every target is the same. Either way the minimum is at zero."""
        size = self._coordinates.size
        if self.in_memory:
            rows = self.in_memory.rows
            self.slopes = (
                np.zeros(len(rows.targets)) if size else rows.weights * (self._quantile - (rows.targets < 0))
            )
        return Minimum(np.zeros(size), np.ones(len(self.l1_rows), dtype=bool), self.slopes, 0.0, 0, True)

    def _programme(self, matrix: Matrix, targets: np.ndarray, weights: np.ndarray) -> Programme:
        quantiles = np.full(matrix.count, self._quantile)
        coordinates = self._coordinates
        return Programme(
            matrix, targets, weights, quantiles, matrix.count, coordinates.penalty, coordinates.spread
        )

    def _solve(self, programme: Programme, z: np.ndarray, tolerance: float = TOLERANCE) -> Minimum:
        self._solved = programme
        programme = programme.with_rows(self.l1_rows, 0.0, self._l1_weights, 0.5)
        found = minimise(programme, z, tolerance, self._max_iter)
        self._steps += found.steps
        exact = found.converged and tolerance == TOLERANCE
        return replace(found, z=onto_vertex(programme, found)) if exact else found

    def _on_all_rows(self) -> Minimum:
        rows: RowSet = self._reduce(Part.whole)
        found = self._solve(
            self._programme(rows.matrix(), rows.targets, rows.weights), np.zeros(self._coordinates.size)
        )
        self.slopes = found.slopes[: len(rows)]
        return found

    def _trial(self, z: np.ndarray, singles_out: bool = False) -> Trial:
        terms = self._coordinates.magnitude(z) + float(self._coordinates.effects(z).sum())
        return Trial(z, ROUNDINGS * EPS * terms, singles_out)

    def _draw(self, count: int) -> _Sample:
        work = partial(passes.draw_sample, per_row=count / self._data.count, per_weight=count / self._weight)
        rows, chances = self._reduce(work, add_fields)
        chances = np.concatenate(chances)
        matrix = rows.matrix()
        prints = fingerprints(matrix, rows.targets, self._coordinates)
        _, which, copies = np.unique(prints, return_inverse=True, return_counts=True)
        copies = copies[which]
        has_copies = bool(np.mean(copies > 1) > REPEATED_SHARE)
        # Copies of a row merge into one, so together they stand for one row however many the data holds.
        represents = np.where((copies > 1) & has_copies, 1 / copies, 1 / chances)
        return _Sample(
            matrix, rows.targets, rows.weights / chances, matrix.lengths() + EPS, represents, has_copies
        )

    def _fit_sample(self, sample: _Sample) -> Trial:
        """Only an exact fit shows which rows are tied with it, so a rough one serves only where none may be."""
        programme = self._programme(sample.matrix, sample.targets, sample.weights)
        z = np.zeros(self._coordinates.size)
        repeated = 1 - len(np.unique(sample.targets)) / len(sample.targets)
        if self.in_memory and repeated <= REPEATED_SHARE:  # Beside a pass over parts, it would save nothing.
            z = self._solve(programme, z, SAMPLE_TOLERANCE).z
            is_close = np.abs(sample.residuals(z)) <= SAMPLE_TOLERANCE * self._coordinates.magnitude(z)
            if is_close.mean() <= REPEATED_SHARE:
                return self._trial(z)
        return self._trial(self._solve(programme, z).z)

    def _from_sample(self, count: int) -> Minimum | None:
        """The minimum, or None if it cannot be found from a programme of the size that is allowed."""
        size = self._coordinates.size
        sample = self._draw(count)
        trial = self._fit_sample(sample)
        band = BAND_PER_SAMPLE * count
        is_tied = np.abs(sample.residuals(trial.z)) <= trial.rounding
        has_ties = np.minimum(sample.represents[is_tied], 1).sum() > TIES_PER_PARAMETER * size
        if not has_ties:
            trial, band = self._newton(sample, trial, band)
        band = min(band, self._most_rows // 2)
        # Leverages sum to `size`, so about `band` rows at most are longer than this. They stay single.
        tied_length = (self._data.count * size / band) ** 0.5 if has_ties else 0.0
        n_cuts = int(math.log2(max(1, min(TIED_CELLS, self._most_rows // ROOM_PER_CELL))))
        most_rows = (
            min(self._most_rows, self._dense_rows) if has_ties or sample.has_copies else self._most_rows
        )
        partition = Partition(
            (trial,), sample.width(trial, band), sample.has_copies, tied_length, n_cuts, most_rows
        )
        return self._refine(sample, partition, band)

    def _newton(self, sample: _Sample, trial: Trial, band: int) -> tuple[Trial, int]:
        """Newton steps on all rows, whose loss is nearly smooth. Returns the fit and the band that it needs."""
        if (width := sample.width(trial, band // 2)) == np.inf:
            return trial, band
        z = trial.z
        quantile = self._quantile
        penalty = self._coordinates.penalty
        n_steps = NEWTON_STEPS_IN_MEMORY if self.in_memory else NEWTON_STEPS_IN_PARTS
        while band * BAND_SHRINK**n_steps > self._most_rows / 2:
            n_steps += 1
        descent, hessian = self._reduce(
            partial(passes.newton_terms, z=z, quantile=quantile, width=width), add_fields
        )
        solve = solver_of(hessian + 2 * penalty)
        for left in reversed(range(n_steps)):
            step = solve(
                descent - 2 * penalty @ z - (self._l1_weights / 2 * np.sign(self.l1_rows @ z)) @ self.l1_rows
            )
            work = partial(passes.try_step, z=z, step=step, quantile=quantile, is_last=not left)
            rise, descent = self._reduce(work, add_fields)
            rise += step @ penalty @ (2 * z + step)
            rise += self._l1_weights / 2 @ (np.abs(self.l1_rows @ (z + step)) - np.abs(self.l1_rows @ z))
            if not rise < 0:
                break
            z = z + step
            band = int(band * BAND_SHRINK)
        return self._trial(z), band

    def _refine(self, sample: _Sample, partition: Partition, band: int) -> Minimum | None:
        """Solve and check, widening the band or splitting groups until none of them straddles the fit."""
        for _ in range(MOST_ROUNDS_IN_MEMORY if self.in_memory else MOST_ROUNDS):
            self._solved = None  # Frees the last programme before the next is gathered.
            aggregate = self._reduce(partition.aggregate, partition.merge)
            if isinstance(aggregate, int):
                if self.in_memory:
                    return None
                band //= 2
                partition = self._coarser(partition, sample.width(partition.trials[0], band))
                continue
            found = self._solve(self._aggregated(aggregate), partition.trials[-1].z)
            check = self._reduce(partial(partition.check, trial=self._trial(found.z)))
            # Rows that lie on the fit straddle it by the solver's own error, which splitting cannot cure.
            is_rounding = (
                not check.crossed
                and check.hidden_loss <= SUM_ROUNDING * self._coordinates.spread * self._weight
            )
            if not check.misplaced or is_rounding or not found.converged:
                if self.in_memory:
                    self.slopes = partition.row_slopes(self.in_memory, aggregate, found.slopes)
                return replace(found, gap=found.gap + check.hidden_loss)
            count = len(aggregate)
            del aggregate
            is_plain_band = not partition.tied_length and len(partition.trials) == 1
            is_narrow = is_plain_band and check.moved >= FEW_CROSSED * count
            if is_narrow and 2 * max(band, count) < partition.most_rows:
                band *= 2
                partition = replace(partition, width=sample.width(partition.trials[0], band))
            elif is_narrow and self.in_memory:
                return None
            else:
                singles_out = check.moved <= min(band, (partition.most_rows - count) / 2)
                partition = replace(partition, trials=(*partition.trials, self._trial(found.z, singles_out)))
        return None

    @staticmethod
    def _coarser(partition: Partition, width: float) -> Partition:
        """A partition with fewer groups, after one that had too many."""
        return replace(
            partition,
            trials=tuple(replace(trial, singles_out=False) for trial in partition.trials),
            width=min(width, partition.width / 2),
            merge_identical=True,
            tied_length=np.inf,
            n_cuts=max(partition.n_cuts - 2, 0),
        )

    def _aggregated(self, aggregate: Aggregate) -> Programme:
        """The single rows, then the mean of each group, then those of the rows above and below."""
        singles = aggregate.singles
        programme = self._programme(singles.matrix(), singles.targets, singles.weights)
        for sums in (aggregate.groups.sums, aggregate.sides[:, aggregate.sides[-1] > 0]):
            weights = sums[-1]
            programme = programme.with_rows(
                (sums[:-2] / weights).T, sums[-2] / weights, weights, self._quantile
            )
        return replace(programme, n_data=len(aggregate) or programme.matrix.count)
