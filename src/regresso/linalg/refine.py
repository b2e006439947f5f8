"""Iterative refinement of a least-squares solution, with residuals and gradients in extended precision."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice

import numpy as np

from regresso.linalg import extended
from regresso.linalg.cholesky import solve_cholesky
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import RowIndex, densify
from regresso.linalg.extended import Pair
from regresso.linalg.factor import EPS, Factor
from regresso.linalg.sufficient import SufficientStatistics
from regresso.runtime.devices import Array, to_host

# Each step multiplies the error by that of one solve, so a run that needs more is not converging.
MOST_STEPS = 8
# Extended precision holds several slices of a block, so blocks have about this many cells, to stay in cache.
BLOCK_CELLS = 49_152
FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 128, 4096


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


def _size(factor: Factor, coef: np.ndarray) -> np.ndarray:
    """For each target, what errors in the scaled coefficients are relative to."""
    largest = np.abs(coef * factor.norms[factor.basis, None]).max(axis=0, initial=1e-300)
    return np.maximum(largest, EPS * factor.norms[factor.n_features :])


def _penalty_gradient(penalty: np.ndarray | float, coef: Pair) -> Pair:
    if not isinstance(penalty, np.ndarray):
        return penalty * coef[0], penalty * coef[1]
    # The matrix may be ill-conditioned, and rounding here would be amplified by the square of that.
    found = np.empty((2, *coef[0].shape))
    for target, (high, low) in enumerate(zip(coef[0].T, coef[1].T)):
        high, low = extended.dot((penalty.T, 0.0), (high[:, None], low[:, None]))
        found[:, :, target] = extended.dot((penalty, 0.0), (high[:, None], low[:, None]))
    return found[0], found[1]


def polish(
    data: Data, factor: Factor, coef: np.ndarray, penalty: np.ndarray | float
) -> tuple[np.ndarray, float, np.ndarray]:
    """Two corrections in float64, several times cheaper than one in extended precision.

    Returns the coefficients, their error and the last gradient. The first correction removes what the
    moments lost, so the size of the second measures the rounding that is left.
    """
    _, (coef, moved, gradient) = islice(corrections(data, factor, coef, penalty), 2)
    return coef, max(moved, EPS * factor.condition), gradient


def corrections(
    data: Data, factor: Factor, coef: np.ndarray, penalty: np.ndarray | float
) -> Iterator[tuple[np.ndarray, float, np.ndarray]]:
    """A pass in float64 for each: the corrected coefficients, the share that they moved, and the gradient before."""
    p, shift, offset = factor.n_features, factor.shift, factor.offset
    whole = np.zeros((p, coef.shape[1]))

    def products(part: Dataset, rows: RowIndex) -> Array:
        device, block = part.design.device, part.design.local_block(rows, part.x_shift(shift))
        residuals = part.local_targets(rows, shift) - block @ device.put(whole)
        residuals -= device.put(offset[p:] - offset[:p] @ whole)
        if (weights := part.local_weights(rows)) is not None:
            residuals *= weights[:, None]
        sums = device.xp.sum(residuals, axis=0)[:, None]
        return (device.product(residuals.T, block) - sums * device.put(offset[:p])).T

    while True:
        whole[factor.basis] = coef
        gradient = data.sum_blocks(products)[factor.basis] - _penalty_gradient(penalty, (coef, 0 * coef))[0]
        change = solve_cholesky(factor.R, gradient)
        coef = coef + change
        moved = np.abs(change * factor.norms[factor.basis, None]) / _size(factor, coef)
        yield coef, float(moved.max(initial=0.0)), gradient


def refine(
    data: Data | SufficientStatistics,
    factor: Factor,
    coef: np.ndarray,
    penalty: np.ndarray | float,
    goal: float,
) -> Refined:
    """Correct `coef` until its estimated error is below `goal`.

    `factor.R.T @ factor.R` approximates `Xc.T @ Xc + P`, where `P` is `penalty * I` for a number, and
    `penalty.T @ penalty` for a matrix.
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
    size = _size(factor, coef)
    steps = 0
    error = math.inf
    contraction = min(solve_error(factor), 0.5)
    while error > goal and steps < MOST_STEPS:
        found = _residual_products(data, factor.basis, origin, (high.T, low.T))
        sums = np.add(*found)
        of_penalty = _penalty_gradient(penalty, (high[:rank], low[:rank]))
        products = sums[:-1]
        gradient = (found[0][:rank] - of_penalty[0]) + (found[1][:rank] - of_penalty[1])
        if factor.centred:
            gradient -= gap[:rank, None] * products[-1]
        change[:rank] = solve_cholesky(factor.R, gradient)
        if factor.centred:
            change[-1] = products[-1] / factor.weight - gap[:rank] @ change[:rank]
        squares = np.maximum(sums[-1] - (change * products).sum(axis=0), 0.0)
        moved = float((np.abs(change[:rank] * norms[:rank, None]) / size).max(initial=0.0))
        if factor.method == "qr":  # There the contraction holds for the fitted values, not the coefficients.
            moved = factor.condition * float((np.abs(factor.R @ change[:rank]) / size).max(initial=0.0))
        if not moved * contraction < error:
            break  # What is left is the rounding of the gradient itself.
        high, low = extended.two_sum(high, low + change)
        steps += 1
        error = moved * contraction
    intercept = _intercept(np.append(-origin, 1.0)[:, None], high, low)
    return Refined((high[:rank], low[:rank]), intercept, steps, max(error, EPS / 2), gradient, squares)


def _intercept(factors: np.ndarray, high: np.ndarray, low: np.ndarray) -> Pair:
    """`sum(factors * (high + low))` by column, exactly: an intercept far from the data is all cancellation."""
    product, error = extended.two_product(factors, high)
    terms = np.concatenate([product, error, factors * low]).T.tolist()
    sums = [math.fsum(column) for column in terms]
    return np.array(sums), np.array([math.fsum([*column, -value]) for column, value in zip(terms, sums)])


def _residual_products(
    data: Data | SufficientStatistics, basis: np.ndarray, origin: np.ndarray, coef: Pair
) -> Pair:
    """`Z.T @ (w * residuals)` for `Z = [X[:, basis] - origin, y - origin, 1]`, then `w @ residuals**2`."""
    if isinstance(data, SufficientStatistics):
        return data.residual_products(basis, origin, coef)
    return data.reduce(lambda part: _products_on_rows(part, basis, origin, coef), extended.add)


def _products_on_rows(data: Dataset, basis: np.ndarray, origin: np.ndarray, coef: Pair) -> Pair:
    rank = len(basis)
    width = len(origin) + 1
    device = data.design.device
    origin = np.append(origin, 0.0)[:, None]
    chosen = slice(None) if rank == data.n_features and (basis[1:] > basis[:-1]).all() else basis

    def of_block(rows: RowIndex) -> Pair:
        block, targets = densify(data.design.local_block(rows)), data.local_targets(rows)
        bits = extended.slice_bits(max(block.shape[0], width))
        values = device.stack([device.take(block.T, chosen), targets.T, device.ones(1, block.shape[0])])
        least, most = (to_host(end(values, axis=1, keepdims=True)) for end in (device.xp.min, device.xp.max))
        reach = np.maximum(most - origin, origin - least)
        grid = extended.power_of_two_above(np.maximum(reach, EPS * np.abs(origin)) * 2.0**-bits)
        values *= device.put(1 / grid)
        slices = extended.cut(values, bits, device)
        slices[0] -= device.put(origin / grid)
        if (rounding := data.design.block_error(rows)) is not None:
            slices[2][:rank] += rounding.T[chosen] / grid[:rank]
        # A column that does not vary in this block must not set the scale of the coefficients' slices.
        units = np.where(reach > 0, -grid, 0.0).T
        scaled = device.put(coef[0] * units), device.put(coef[1] * units)
        residuals = extended.sliced_product(scaled, slices, bits, device)
        weights = data.local_weights(rows)
        weighted = residuals if weights is None else extended.scale(residuals, weights)
        high, low = extended.sliced_product(weighted, [piece.T for piece in slices], bits, device)
        squares = to_host(device.dots(residuals[0], weighted[0], 1))[None]
        return (
            np.concatenate([to_host(high).T * grid, squares]),
            np.concatenate([to_host(low).T * grid, 0 * squares]),
        )

    def of_blocks(blocks: Iterator[RowIndex]) -> list[Pair]:
        parts = map(of_block, blocks)
        return [reduce(extended.add, parts, first) for first in parts]

    with np.errstate(over="ignore", invalid="ignore"):
        parts = data.map_blocks(of_blocks, min(MOST_BLOCK_ROWS, max(FEWEST_BLOCK_ROWS, BLOCK_CELLS // width)))
    return reduce(extended.add, (pair for part in parts for pair in part))
