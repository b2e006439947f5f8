"""Iterative refinement of a least-squares solution, with residuals and gradients in extended precision."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from regresso.linalg import extended
from regresso.linalg.data import Data
from regresso.linalg.dataset import Dataset
from regresso.linalg.design import Rows, densify
from regresso.linalg.extended import Pair
from regresso.linalg.factor import EPS, Factor, solve_upper

MOST_STEPS = 8


@dataclass(frozen=True)
class Refined:
    """Coefficients of the basis columns and intercepts, as pairs, and the estimated relative error."""

    coef: Pair
    intercept: Pair
    steps: int
    error: float
    gradient: np.ndarray
    squares: np.ndarray  # The weighted residual sums of squares, if there is no penalty.


def solve_error(factor: Factor) -> float:
    """The normwise relative error of one solve: moments square the condition, and QR does not."""
    return EPS * factor.condition ** (1 if factor.method == "qr" else 2)


def refine(data: Data, factor: Factor, coef: np.ndarray, penalty: np.ndarray | float, goal: float) -> Refined:
    """Correct `coef` until its estimated error is below `goal`.

    `factor.R.T @ factor.R` approximates `Xc.T @ Xc + penalty`, where `penalty` is a matrix or a multiple of I.
    """
    rank, k = coef.shape
    columns = np.concatenate([factor.basis, np.arange(factor.n_features, len(factor.norms))])
    norms = factor.norms[columns]
    # An origin with few binary digits can be subtracted from a column's leading slice exactly.
    step = extended.power_of_two_above(norms * (factor.weight**-0.5 / 4))
    origin = np.where(norms > 0, np.rint(factor.shift[columns] / step) * step, factor.shift[columns])
    gap = (factor.shift[columns] - origin) + factor.offset[columns]
    # The residuals are `-(high + low).T @ [X - origin, y - origin, 1].T`.
    high = np.concatenate([coef, -np.eye(k), (gap[rank:] - gap[:rank] @ coef)[None]])
    low, change = np.zeros_like(high), np.zeros_like(high)
    size = np.maximum(np.abs(coef * norms[:rank, None]).max(axis=0, initial=1e-300), EPS * norms[rank:])
    steps, error, contraction = 0, math.inf, min(solve_error(factor), 0.5)
    while error > goal and steps < MOST_STEPS:
        of_part = partial(_residual_products, basis=factor.basis, origin=origin, coef=(high.T, low.T))
        sums = np.add(*data.reduce(of_part, extended.add))
        products = sums[:-1]
        gradient = products[:rank] - np.dot(penalty, high[:rank])
        if factor.centred:
            gradient -= gap[:rank, None] * products[-1]
        change[:rank] = solve_upper(factor.R, solve_upper(factor.R, gradient, transposed=True))
        if factor.centred:
            change[-1] = products[-1] / factor.weight - gap[:rank] @ change[:rank]
        squares = np.maximum(sums[-1] - (change * products).sum(axis=0), 0.0)
        moved = float((np.abs(change[:rank] * norms[:rank, None]) / size).max(initial=0.0))
        if factor.method == "qr":  # There the contraction holds for the fitted values, not the coefficients.
            moved = factor.condition * float((np.abs(factor.R @ change[:rank]) / size).max(initial=0.0))
        if not moved * contraction < error:
            break  # What is left is the rounding of the gradient itself.
        high, low = extended.two_sum(high, low + change)
        steps, error = steps + 1, moved * contraction
    intercept = _intercept(np.append(-origin, 1.0)[:, None], high, low)
    return Refined((high[:rank], low[:rank]), intercept, steps, max(error, EPS / 2), gradient, squares)


def _intercept(factors: np.ndarray, high: np.ndarray, low: np.ndarray) -> Pair:
    """`sum(factors * (high + low))` by column, exactly: an intercept far from the data is all cancellation."""
    product, error = extended.two_product(factors, high)
    terms = np.concatenate([product, error, factors * low]).T.tolist()
    sums = [math.fsum(column) for column in terms]
    return np.array(sums), np.array([math.fsum([*column, -value]) for column, value in zip(terms, sums)])


def _residual_products(data: Dataset, basis: np.ndarray, origin: np.ndarray, coef: Pair) -> Pair:
    """`Z.T @ (w * residuals)` for `Z = [X[:, basis] - origin, y - origin, 1]`, then `w @ residuals**2`."""
    rank, width = len(basis), len(origin) + 1
    origin = np.append(origin, 0.0)[:, None]
    chosen = slice(None) if rank == data.n_features and (basis[1:] > basis[:-1]).all() else basis

    def of_block(rows: Rows) -> Pair:
        targets = data.targets[rows]
        bits = extended.slice_bits(max(len(targets), width))
        slices = np.empty((3, width, len(targets)))
        values = slices[2]
        values[:rank], values[rank:-1], values[-1] = (
            densify(data.design.block(rows)).T[chosen],
            targets.T,
            1.0,
        )
        reach = np.maximum(
            values.max(axis=1, keepdims=True) - origin, origin - values.min(axis=1, keepdims=True)
        )
        grid = extended.power_of_two_above(np.maximum(reach, EPS * np.abs(origin)) * 2.0**-bits)
        values *= 1 / grid
        extended.cut(slices, bits)
        slices[0] -= origin / grid
        if (rounding := data.design.block_error(rows)) is not None:
            slices[2, :rank] += rounding.T[chosen] / grid[:rank]
        # A column that does not vary in this block must not set the scale of the coefficients' slices.
        units = np.where(reach > 0, -grid, 0.0).T
        residuals = extended.sliced_product((coef[0] * units, coef[1] * units), slices, bits)
        plain = residuals[0]
        if data.weights is not None:
            weights = data.weights[rows]
            weighted, error = extended.two_product(residuals[0], weights)
            residuals = weighted, error + residuals[1] * weights
        high, low = extended.sliced_product(residuals, slices.transpose(0, 2, 1), bits)
        squares = np.einsum("ij,ij->i", plain, residuals[0])[None]
        return np.concatenate([high.T * grid, squares]), np.concatenate([low.T * grid, 0 * squares])

    def of_blocks(blocks: Iterator[Rows]) -> list[Pair]:
        parts = map(of_block, blocks)
        return [reduce(extended.add, parts, first) for first in parts]

    with np.errstate(over="ignore", invalid="ignore"):
        parts = data.map_blocks(of_blocks, min(4096, max(128, 49_152 // width)))
    return reduce(extended.add, (pair for part in parts for pair in part))
