"""A separate least-squares fit for each of many groups, from moments that are kept by group."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from regresso.linalg.factor import MEAN_ROUNDING
from regresso.linear.grouped import kernels
from regresso.linear.grouped.parts import Coded, SumOverParts

# A column depends on those before it if they leave under this share of its squares, which is R's rule.
LEAST_PIVOT = 1e-14
# Up to this loss of digits in the moments, the first solution stands without a pass to refine it.
UNREFINED_LOSS = 1e4

Blocks = Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class GroupMoments:
    """As `Moments`, with a first axis for the groups. A group may have no rows."""

    counts: np.ndarray
    weights: np.ndarray
    shift: np.ndarray
    offset: np.ndarray
    cross: np.ndarray

    def __add__(self, other: "GroupMoments") -> "GroupMoments":
        is_own, both = (self.counts > 0)[:, None], ((self.counts > 0) & (other.counts > 0)).nonzero()[0]
        offset, cross, weights = (
            np.where(is_own, self.offset, other.offset),
            self.cross + other.cross,
            self.weights + other.weights,
        )
        gap = (other.shift[both] - self.shift[both]) + (other.offset[both] - self.offset[both])
        share = (other.weights[both] / weights[both])[:, None]
        offset[both] += gap * share
        cross[both] += (gap * share * self.weights[both, None])[:, :, None] * gap[:, None]
        return GroupMoments(
            self.counts + other.counts, weights, np.where(is_own, self.shift, other.shift), offset, cross
        )


def _moments_of(n_groups: int, part: Coded) -> GroupMoments:
    width = part.data.n_features + 1
    upper = np.triu_indices(width + 1)
    places = np.zeros((width + 1, width + 1), dtype=np.intp)
    places[upper] = places.T[upper] = width + np.arange(len(upper[0]))

    def of_blocks(blocks: Blocks) -> GroupMoments:
        counts, sums = np.zeros(n_groups, dtype=np.int64), np.zeros((n_groups, width + len(upper[0])))
        for codes, columns, weights in blocks:
            kernels.add_moments(codes[0], columns, weights, counts, sums)
        weights, totals = sums[:, -1], sums.take(places[-1, :-1], axis=1)
        offset = totals / np.where(counts > 0, weights, 1.0)[:, None]
        cross = sums.take(places[:-1, :-1], axis=1)
        cross -= offset[:, :, None] * totals[:, None]
        return GroupMoments(counts, weights, sums[:, :width], offset, cross)

    return reduce(add, part.map_blocks(of_blocks))


def _residual_sums(centre: np.ndarray, coef: np.ndarray, log_unit: float, part: Coded) -> np.ndarray:
    def of_blocks(blocks: Blocks) -> np.ndarray:
        sums, extra = np.zeros((len(coef), coef.shape[1] + 2)), np.zeros((2, len(coef)))
        for codes, columns, weights in blocks:
            residuals = np.empty(len(weights))
            kernels.add_residual_sums(codes[0], columns, weights, centre, coef, residuals, sums)
            if log_unit:
                np.add.at(extra[0], codes[0], weights * np.expm1(residuals * log_unit))
            if part.data.weights is not None:
                np.add.at(extra[1], codes[0], np.log(weights))
        return np.hstack([sums, extra.T])

    return np.sum(part.map_blocks(of_blocks), axis=0)


@dataclass(frozen=True)
class SeparateFits:
    """By group. `R` has the cross products of `X` about the `centre` of `[X, y]`, and zero rows for dependent columns.

    `bread` is its inverse, and `null` a combination of the columns that the rows cannot tell from nothing.
    `squares` are those of the residuals, and `total_squares` of the target. `growth` is the
    mean of `expm1` of the residuals, and `log_weights` the sum of the weights' logs.
    """

    counts: np.ndarray
    weights: np.ndarray
    centre: np.ndarray
    R: np.ndarray
    bread: np.ndarray
    null: np.ndarray
    coef: np.ndarray
    squares: np.ndarray
    total_squares: np.ndarray
    growth: np.ndarray
    log_weights: np.ndarray


def _null(R: np.ndarray, bread: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each group, one mixture of all the combinations of its columns that are constant there."""
    null, (groups,) = np.zeros(lengths.shape), np.nonzero((bread.diagonal(0, 1, 2) == 0).any(axis=1))
    sizes = np.where(lengths > 0, lengths, 1.0)[groups]
    # Weights without a rational relation cannot cancel each other.
    own = (bread.diagonal(0, 1, 2)[groups] == 0) * np.sqrt(np.pi + np.arange(R.shape[1])) / sizes
    own -= np.einsum(
        "gjk,gk->gj", bread[groups], np.einsum("gkj,gj->gk", R[groups], own * (lengths[groups] > 0))
    )
    null[groups] = np.where(np.abs(own) * sizes > LEAST_PIVOT**0.5, own, 0.0)
    return null


def fit_separately(
    over_parts: SumOverParts, n_groups: int, intercept: bool, has_weights: bool, log_unit: float
) -> SeparateFits:
    """`log_unit` is that of a target on a log scale, and otherwise zero."""
    moments: GroupMoments = over_parts(partial(_moments_of, n_groups))
    centre, cross, p = moments.shift + moments.offset, moments.cross, moments.cross.shape[1] - 1
    rounding = np.square(MEAN_ROUNDING * centre) * moments.weights[:, None]
    if not intercept:
        cross, centre = cross + (centre * moments.weights[:, None])[:, :, None] * centre[:, None], 0 * centre
    diagonal, R, bread = cross.diagonal(0, 1, 2), np.zeros((n_groups, p, p)), np.zeros((n_groups, p, p))
    kernels.factorise_each(
        cross, np.maximum(LEAST_PIVOT * moments.counts[:, None] ** 0.5 * diagonal, rounding), R, bread
    )

    null = _null(R, bread, np.sqrt(diagonal[:, :p] * (diagonal > rounding)[:, :p]))

    def solved(right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        half = np.einsum("gjk,gj->gk", bread, right)
        return np.einsum("gjk,gk->gj", bread, half), np.einsum("gk,gk->g", half, half)

    coef, explained = solved(cross[:, :p, p])
    squares, growth, logs = np.maximum(diagonal[:, p] - explained, 0), np.zeros(n_groups), np.zeros(n_groups)
    inflation = (np.square(bread.diagonal(0, 1, 2)) * diagonal[:, :p]).max(axis=1, initial=1.0)
    has_spare = moments.counts > p + intercept
    if log_unit or has_weights or (has_spare & (inflation * diagonal[:, p] > UNREFINED_LOSS * squares)).any():
        sums = over_parts(partial(_residual_sums, centre, coef, log_unit))
        step, explained = solved(sums[:, :p])
        coef, squares = coef + step, np.maximum(sums[:, p] - explained, 0)
        growth, logs = sums[:, -2] / np.where(moments.counts > 0, moments.weights, 1.0), sums[:, -1]
    return SeparateFits(
        moments.counts,
        moments.weights,
        centre,
        R,
        bread,
        null,
        coef,
        squares,
        diagonal[:, p].copy(),
        growth,
        logs,
    )
