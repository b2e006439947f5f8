"""Aggregating many rows into a small quantile programme, and checking its answer against them.

Replacing a group of rows by their weighted mean can only lower the loss, and leaves it unchanged at any fit
that has none of them above it or none below. So if no group straddles the minimum of the aggregated programme,
that is the minimum for all the rows. Rows near the fit stay single, and the others form one group above it
and one below (Portnoy and Koenker 1997). Where that would leave too many single rows, they are grouped too,
and a group that straddles a fit is split by it.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from regresso.linear.reweighting.coordinates import Coordinates
from regresso.linear.reweighting.matrices import Matrix
from regresso.linear.robust.quantile_passes import Part, RowSet

# An odd multiplier that spreads keys over 64 bits. Keys that collide only make a group that may need splitting.
_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class GroupSums:
    """Sums over the rows that share a key. `sums` has a column for each of the sorted `keys`."""

    keys: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray) -> "GroupSums":
        if not len(keys):
            return cls(keys, values)
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        # Along a contiguous axis NumPy sums pairwise, so a group's mean keeps the digits of its rows.
        return cls(keys[starts], np.add.reduceat(values.take(order, axis=1), starts, axis=1))

    def __add__(self, other: "GroupSums") -> "GroupSums":
        if not len(other.keys):
            return self
        return GroupSums.of(np.append(self.keys, other.keys), np.hstack([self.sums, other.sums]))


@dataclass(frozen=True)
class Aggregate:
    """The rows of a small programme.

    `groups` holds weighted sums of `[Z, target, 1]`, and `sides` the same for the rows above the fit and for
    those below, as its two columns.
    """

    singles: RowSet
    groups: GroupSums
    sides: np.ndarray

    def __len__(self) -> int:
        return len(self.singles) + len(self.groups.keys)


@dataclass(frozen=True)
class Check:
    """How a fit meets the groups.

    `crossed` rows lie on the wrong side for the group above or below, and `crossed_loss` is their weighted
    distance from the fit. `balance` holds each other group's weighted distances above and below the fit, and
    then its numbers of rows there. `moved` grouped rows have changed side since the partition's last fit.
    """

    crossed: int
    crossed_loss: float
    balance: GroupSums
    moved: int

    def __add__(self, other: "Check") -> "Check":
        return Check(*map(add, vars(self).values(), vars(other).values()))

    @property
    def misplaced(self) -> int:
        """The rows that would have to leave their groups for none to straddle the fit."""
        return self.crossed + int(self.balance.sums[2:].min(axis=0).sum())

    @property
    def hidden_loss(self) -> float:
        """A bound on how far the loss of all rows exceeds that of the aggregated ones."""
        return self.crossed_loss + float(self.balance.sums[:2].min(axis=0).sum())


@dataclass(frozen=True)
class Trial:
    """A fit that splits groups. Residuals up to `rounding` count as zero.

    With `singles_out`, rows that changed side since the trial before it leave their groups altogether.
    """

    z: np.ndarray
    rounding: float
    singles_out: bool = False

    def signs(self, part: Part) -> np.ndarray:
        residuals = part.residuals(self.z)
        return (residuals > self.rounding).view(np.int8) - (residuals < -self.rounding).view(np.int8)


@dataclass(frozen=True)
class _Assignment:
    """Where a part's rows go: into the groups `above` and `below` (masks), or `singles`, or `grouped` by `keys`."""

    partition: "Partition"
    above: np.ndarray
    below: np.ndarray
    is_near: np.ndarray
    singles: np.ndarray
    grouped: np.ndarray
    keys: np.ndarray


@dataclass(frozen=True)
class Partition:
    """A rule that assigns a row by its values alone, so that nothing is stored for it between passes.

    A row is near if it is within `width` times its length of the first trial. Near rows are single, or with
    `merge_identical` are grouped with their copies. Rows that lie on the first trial and are shorter than
    `tied_length`, and those that later trials crossed, are grouped by their side of every trial and of
    `n_cuts` random hyperplanes. An aggregate of more than `most_rows` rows is given up.
    """

    trials: tuple[Trial, ...]
    width: float
    merge_identical: bool
    tied_length: float
    n_cuts: int
    most_rows: int

    def aggregate(self, part: Part) -> "Aggregate | int":
        """The part's share of the programme, or only its number of rows if they are too many."""
        rows = part.rows
        assigned = self._assign(part)
        if (count := len(assigned.singles) + len(np.unique(assigned.keys))) > self.most_rows:
            return count

        def of_block(piece: slice, block: np.ndarray) -> GroupSums:
            at = assigned.grouped[piece]
            values = np.vstack([block, rows.targets[at], np.ones(len(at))])
            return GroupSums.of(assigned.keys[piece], values * rows.weights[at])

        nothing = GroupSums(assigned.keys[:0], np.empty((rows.size + 2, 0)))
        groups = reduce(add, (of_block(*item) for item in part.blocks(assigned.grouped)), nothing)
        shares = np.array([assigned.above, assigned.below]) * rows.weights
        sides = np.vstack([part.matrix.rmatvec(shares).T, shares @ rows.targets, shares.sum(axis=1)])
        return Aggregate(part.take(assigned.singles), groups, sides)

    def merge(self, left: "Aggregate | int", right: "Aggregate | int") -> "Aggregate | int":
        if isinstance(left, int) or isinstance(right, int):
            return sum(side if isinstance(side, int) else len(side) for side in (left, right))
        both = Aggregate(left.singles + right.singles, left.groups + right.groups, left.sides + right.sides)
        return both if len(both) <= self.most_rows else len(both)

    def check(self, part: Part, trial: Trial) -> Check:
        assigned = self._assign(part)
        residuals = part.residuals(trial.z)
        weights = part.rows.weights
        signs = trial.signs(part)
        crossed = np.flatnonzero((assigned.above & (signs < 0)) | (assigned.below & (signs > 0)))
        at = assigned.grouped
        weighted = weights[at] * residuals[at]
        balance = np.array([np.maximum(weighted, 0), np.maximum(-weighted, 0), signs[at] > 0, signs[at] < 0])
        moved = len(crossed)
        if len(self.trials) > 1:
            moved = int(np.count_nonzero((signs * self.trials[-1].signs(part) < 0) & ~assigned.is_near))
        crossed_loss = float(weights[crossed] @ np.abs(residuals[crossed]))
        return Check(len(crossed), crossed_loss, GroupSums.of(assigned.keys, balance), moved)

    def row_slopes(self, part: Part, aggregate: Aggregate, slopes: np.ndarray) -> np.ndarray:
        """The multipliers of all rows, from those of the aggregate, which a group shares out by weight."""
        assigned = self._assign(part)
        groups = aggregate.groups
        of_singles, of_groups, of_sides = np.split(slopes, [len(aggregate.singles), len(aggregate)])
        totals = aggregate.sides[-1]
        per_weight = np.zeros(2)
        per_weight[totals > 0] = of_sides[: np.count_nonzero(totals)] / totals[totals > 0]
        shared = np.where(assigned.above, per_weight[0], per_weight[1])
        shared[assigned.grouped] = (of_groups / groups.sums[-1])[np.searchsorted(groups.keys, assigned.keys)]
        shared *= part.rows.weights
        shared[assigned.singles] = of_singles
        return shared

    def _assign(self, part: Part) -> _Assignment:
        if part.assignment is not None and part.assignment.partition is self:
            return part.assignment
        first = self.trials[0]
        first_signs = signs = first.signs(part)
        is_tied = first_signs == 0
        is_near = (np.abs(part.residuals(first.z)) <= self.width * part.lengths) | is_tied
        is_grouped = is_tied & (part.lengths < self.tied_length)
        is_near &= ~is_grouped
        history = [first_signs]
        for trial in self.trials[1:]:
            before, signs = signs, trial.signs(part)
            history.append(signs)
            is_grouped |= signs * first_signs < 0
            if trial.singles_out:
                is_near |= signs * before < 0
        is_outside = ~(is_near | is_grouped)
        singles = np.flatnonzero(is_near)
        grouped = np.flatnonzero(is_grouped & ~is_near)
        keys = self._cell_keys(part, grouped)
        if self.merge_identical:
            keys = np.append(keys, _value_keys(part, singles))
            grouped = np.append(grouped, singles)
            singles = singles[:0]
        for signs in history:
            keys = keys * _MIX + (signs[grouped] + 1).astype(np.uint64)
        above = is_outside & (first_signs > 0)
        part.assignment = _Assignment(self, above, is_outside & ~above, is_near, singles, grouped, keys)
        return part.assignment

    def _cell_keys(self, part: Part, positions: np.ndarray) -> np.ndarray:
        """A key for the cell that each row lies in, among those that the random hyperplanes cut."""
        keys = np.empty(len(positions), dtype=np.uint64)
        for piece, block in part.blocks(positions):
            keys[piece] = 2.0 ** np.arange(self.n_cuts) @ (_directions(self.n_cuts, len(block)) @ block > 0)
        return keys


def _directions(count: int, size: int) -> np.ndarray:
    """Random directions in `z`, the same in every part and pass."""
    return np.random.default_rng(0).standard_normal((count, size))


def fingerprints(matrix: Matrix, targets: np.ndarray, coordinates: Coordinates) -> np.ndarray:
    """A random projection of each row with its target, which in practice only identical rows share."""
    return matrix.matvec(_directions(1, coordinates.size)[0]) + targets / coordinates.spread


def _value_keys(part: Part, positions: np.ndarray) -> np.ndarray:
    if not len(positions):
        return np.empty(0, dtype=np.uint64)
    rows = part.rows
    return fingerprints(rows.implicit_matrix(positions), rows.targets[positions], rows).view(np.uint64)
