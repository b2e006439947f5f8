"""Absorbing fixed effects: the least-squares fit of every column on the levels of some factors.

One pass sums the columns by level, and the weights by cell, which is a combination of levels. The first factor is
then eliminated exactly. What is left is solved by conjugate gradients, over only those of its levels that have
several cells. A sparse factorisation takes over if the levels are so poorly connected that this is slow.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from regresso.linalg.conjugate_gradients import conjugate_gradients
from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.design import Design, RowIndex, shifted
from regresso.linear.grouped import kernels
from regresso.linear.grouped.parts import Coded, SumOverParts
from regresso.runtime.threads import map_pieces, parallel_map, spans

# The residual of the equations, as a share of each column's length. The slopes' error is about its square.
GOAL, ENOUGH = 1e-13, 1e-10
# Conjugate gradients get so many steps before a factorisation is tried, and the second figure without one.
QUICK_STEPS, MOST_STEPS = 150, 20_000
# A factor of a system of this order takes 1.2 GB at the very worst.
MOST_FACTORISED = 10_000
# The system is singular, as a constant may move from one factor to another. Its factor is of one lifted by this.
LIFT = 1e-10
# A level is wholly explained by the first factor if that leaves under this share of its weight.
LEAST_LEFT = 1e-13


@dataclass(frozen=True)
class Cells:
    """Combinations of levels, in the order of the first factor's. `counts` of rows stop at 2.

    `edges` says where each factor's levels start. A combination may stand more than once.
    """

    edges: list[int]
    codes: np.ndarray
    weights: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(
        cls, edges: list[int], codes: np.ndarray, weights: np.ndarray | None, counts: np.ndarray | None = None
    ) -> "Cells":
        weights = np.empty(0) if weights is None else np.require(weights, np.float64, ["C", "W"])
        counts = np.empty(0, np.int32) if counts is None else counts
        return cls(
            edges, *kernels.merge_cells(np.ascontiguousarray(codes), weights, counts, edges[1], edges[-1])
        )

    @classmethod
    def joined(cls, several: list["Cells"]) -> "Cells":
        if len(several) == 1:
            return several[0]
        codes, weights, counts = (
            np.concatenate([getattr(own, name) for own in several], axis=-1)
            for name in ("codes", "weights", "counts")
        )
        return cls.of(several[0].edges, codes, weights, counts)

    def by_level(self, values: np.ndarray) -> np.ndarray:
        return np.sum([np.bincount(codes, values, self.edges[-1]) for codes in self.codes], axis=0)

    @cached_property
    def level_weights(self) -> np.ndarray:
        return self.by_level(self.weights)

    def informative(self) -> np.ndarray:
        """The levels that keep rows once singletons are gone. Such a row is fitted exactly, and may leave others."""
        counts, codes, sizes = self.by_level(self.counts), self.codes, self.counts
        while (counts == 1).any():
            is_single = (counts == 1).take(codes).any(axis=0)
            for own in codes[:, is_single]:
                np.subtract.at(counts, own, 1)
            codes, sizes = codes[:, ~is_single], sizes[~is_single]
        return counts > 0


@dataclass(frozen=True)
class _Sums:
    """`by_level` has the weighted sums of `[X, y]`, and `squares` those of its squares over all rows."""

    cells: list[Cells]
    by_level: np.ndarray
    squares: np.ndarray

    def __add__(self, other: "_Sums") -> "_Sums":
        cells = self.cells + other.cells
        # Merging only when the new cells match the old in number keeps the time in proportion to the rows.
        if sum(len(own.weights) for own in cells[1:]) > len(cells[0].weights):
            cells = [Cells.joined(cells)]
        return _Sums(cells, self.by_level + other.by_level, self.squares + other.squares)


def _sums_of(edges: list[int], shift: np.ndarray, part: Coded) -> _Sums:
    def of_blocks(blocks: Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> _Sums:
        sums, squares = np.zeros((edges[-1], len(shift))), np.zeros(len(shift))
        for codes, columns, weights in blocks:
            kernels.add_by_level(codes, columns, weights, sums)
            squares += np.square(columns, out=columns) @ weights
        return _Sums([], sums, squares)

    def cells_of(rows: slice) -> Cells:
        weights = part.data.weights
        return Cells.of(edges, part.codes[:, rows], None if weights is None else weights[rows])

    found = part.map_blocks(of_blocks, shift)
    cells = parallel_map(cells_of, spans(part.data.n_rows, len(edges)))
    return _Sums(
        cells,
        sum((own.by_level for own in found[1:]), found[0].by_level),
        np.sum([own.squares for own in found], axis=0),
    )


class _Reduced:
    """The equations of the other factors, once the first is eliminated, scaled to a unit diagonal."""

    def __init__(self, cells: Cells) -> None:
        first, self.size = cells.codes[0], cells.edges[-1] - cells.edges[1]
        # A level with one cell takes up all of it, and so ties no other levels together.
        sizes = np.bincount(first)
        moves = (sizes > 1).take(first)
        self.first, self.weights = first[moves], cells.weights[moves]
        self.codes = np.ascontiguousarray(cells.codes[1:, moves] - np.int32(cells.edges[1]))
        self.starts = np.append(0, np.cumsum(sizes[sizes > 1]))
        self.first_weights = cells.level_weights[: cells.edges[1]]
        left = self.weights * (1 - self.weights / self.first_weights.take(self.first))
        diagonal = np.sum([np.bincount(own, left, self.size) for own in self.codes], axis=0)
        is_free = diagonal > LEAST_LEFT * cells.level_weights[cells.edges[1] :]
        self.scale = (is_free / np.sqrt(np.where(is_free, diagonal, 1.0)))[:, None]

    def product(self, flat: np.ndarray) -> np.ndarray:
        values = flat.reshape(self.size, -1) * self.scale

        def of_span(span: slice) -> np.ndarray:
            out = np.zeros_like(values)
            kernels.add_schur_product(
                self.codes, self.weights, self.starts[span.start : span.stop + 1], values, out
            )
            return out

        work = self.codes.size * values.shape[1] / len(self.starts)
        return (np.sum(parallel_map(of_span, spans(len(self.starts) - 1, work)), axis=0) * self.scale).ravel()

    def inverse(self) -> Callable[[np.ndarray], np.ndarray]:
        from scipy.sparse.linalg import splu

        Z = _indicators(self.codes, self.size) @ sparse.diags_array(self.scale[:, 0])
        weighted = sparse.diags_array(self.weights) @ Z
        mixed = _indicators(self.first[None], len(self.first_weights)).T @ weighted
        means = sparse.diags_array(1 / np.where(self.first_weights > 0, self.first_weights, 1.0)) @ mixed
        system = sparse.csc_array(Z.T @ weighted - mixed.T @ means + LIFT * sparse.eye_array(self.size))
        factor = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return lambda flat: factor.solve(flat.reshape(self.size, -1)).ravel()

    def solve(self, right: np.ndarray) -> tuple[np.ndarray, int, bool]:
        """For columns of length 1, all as one system. With the steps taken, and whether they were enough."""
        flat = (right * self.scale).ravel()
        can_factorise = self.size <= MOST_FACTORISED
        run = conjugate_gradients(
            self.product, flat, 1.0, QUICK_STEPS if can_factorise else MOST_STEPS, goal=GOAL
        )
        x, steps = run.x, run.iterations
        if run.residual > ENOUGH and can_factorise:
            # The factor magnifies rounding in the system's null space, so the steps stop short of that floor.
            left = flat - self.product(x)
            run = conjugate_gradients(
                self.product, left, 1.0, QUICK_STEPS, goal=ENOUGH / 10, precondition=self.inverse()
            )
            x, steps = x + run.x, steps + run.iterations
        return x.reshape(right.shape) * self.scale, steps, run.residual <= ENOUGH


def _indicators(codes: np.ndarray, n_levels: int) -> sparse.csr_array:
    """A row for each cell, with a 1 for its level of each factor."""
    n_factors, n = codes.shape
    return sparse.csr_array(
        (np.ones(codes.size), codes.T.ravel(), np.arange(n + 1) * n_factors), (n, n_levels)
    )


@dataclass(frozen=True)
class Absorbed:
    """`effects` has a row for each level, and a column for each of `[X, y] - shift`.

    `lengths` are those of these columns about their means.
    """

    shift: np.ndarray
    effects: np.ndarray
    lengths: np.ndarray
    steps: int = 0
    converged: bool = True

    def within(self, part: Coded) -> Dataset:
        """What the effects leave of `[X, y]`, as a design."""
        return Dataset(_Within(part, self), part.data.targets[:, :0], part.data.weights)

    def residuals(self, part: Coded, combination: np.ndarray) -> np.ndarray:
        """What they leave of one combination of `[X, y]`."""
        found, effects = np.empty(part.data.n_rows), (self.effects @ combination)[:, None]

        def fill(rows: slice) -> None:
            np.matmul(combination, part.columns(rows, self.shift), out=found[rows])
            kernels.subtract_levels(part.codes_of(rows), effects, found[None, rows])

        map_pieces(fill, len(found), part.block_rows, len(combination))
        return found


class _Within(Design):
    def __init__(self, part: Coded, absorbed: Absorbed) -> None:
        self.part, self.absorbed = part, absorbed
        self.shape = part.data.n_rows, part.data.n_features + 1

    @property
    def block_rows(self) -> int:
        return self.part.block_rows

    def block(
        self, rows: RowIndex, shift: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> np.ndarray:
        columns = self.part.columns(rows, self.absorbed.shift)
        kernels.subtract_levels(self.part.codes_of(rows), self.absorbed.effects, columns)
        return shifted(columns.T, shift, scale)


def absorb(over_parts: SumOverParts, edges: list[int], shift: np.ndarray) -> tuple[Absorbed, Cells]:
    """The first factor should be the one with the most levels. `shift` is near the mean of `[X, y]`."""
    sums: _Sums = over_parts(partial(_sums_of, edges, shift))
    cells, n_first = Cells.joined(sums.cells), edges[1]
    weights = np.where(cells.level_weights > 0, cells.level_weights, np.inf)[:, None]
    about_mean = sums.squares - np.square(sums.by_level[:n_first].sum(axis=0)) / cells.weights.sum()
    lengths = np.sqrt(np.maximum(about_mean, 0))
    effects = sums.by_level / weights
    if len(edges) == 2:
        return Absorbed(shift, effects, lengths), cells
    # With a row for each level of the first factor, and the weight that it shares with each of the others.
    shared = sparse.csr_array(
        (
            np.repeat(cells.weights, len(edges) - 2),
            cells.codes[1:].T.ravel() - n_first,
            np.append(0, np.cumsum(np.bincount(cells.codes[0], minlength=n_first))) * (len(edges) - 2),
        ),
        (n_first, edges[-1] - n_first),
    )
    units = np.where(sums.squares > 0, np.sqrt(sums.squares), 1.0)
    others, steps, converged = _Reduced(cells).solve(
        (sums.by_level[n_first:] - shared.T @ effects[:n_first]) / units
    )
    effects[n_first:] = others * units
    effects[:n_first] -= shared @ effects[n_first:] / weights[:n_first]
    return Absorbed(shift, effects, lengths, steps, converged), cells


def slices_by_factor(edges: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(edges)]
