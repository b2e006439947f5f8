"""Least squares on many columns in mixed precision: cross products in float32, then corrections in float64.

Those products take half the time, and a correction multiplies the error by about their own. So on well-conditioned
columns two or three quick passes give coefficients as exact as those from float64 products. The factor stays rough.
"""

from itertools import islice

import numpy as np
from scipy.linalg import lapack

from regresso.errors import DataError
from regresso.linalg.cholesky import solve_upper
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import DenseDesign, RowIndex, shifted
from regresso.linalg.factor import EPS, factorise, factorise_moments, in_range
from regresso.linalg.refine import corrections
from regresso.linear.solution import Evidence, Solution, intercepts
from regresso.runtime.threads import pieces, serial_blas

MIXED = "cholesky in mixed precision"
# With fewer columns, or fewer rows for each, or more targets, the corrections cost what the products save.
FEWEST_COLUMNS, ROWS_PER_COLUMN, MOST_TARGETS = 600, 12, 3
# A sample of this many rows for each column foretells dependent columns, and spares a pass that would be wasted:
# in it, those before a column must leave this share of its squares.
SAMPLE_PER_COLUMN, LEAST_PIVOT = 1.25, 1e-3
# Past this condition of the scaled cross products, their rounding could hide a dependence.
LARGEST_CONDITION = 1e5
# Columns whose spreads lie within this factor of 1 lose nothing to the range of float32.
WIDEST_SPREAD = 1e12
# Corrections end this many times within the error that float64 products allow, or are given up after so many.
MARGIN, MOST_CORRECTIONS = 100, 5
# Rows are converted this many at a time, while they are in cache.
CONVERTED_ROWS = 128
# Two fits are the same if their fitted values differ by under this share of the target.
SAME_FIT = 1e-10


class _SingleProducts(DenseDesign):
    """Its columns' products with each other are rough. Their means and products with the targets are not."""

    block_rows = 4096

    def __init__(self, array: np.ndarray) -> None:
        super().__init__(array)
        self.is_native = False  # Its blocks are copies, so they must not be made longer.

    def cross_products(
        self, rows: RowIndex, shift: np.ndarray | None, scale: np.ndarray | None, side: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        given = self._rows(rows)
        single, mixed = np.empty_like(given, dtype=np.float32), np.zeros((len(side), self.shape[1]))
        if abs(given.strides[0]) > abs(given.strides[1]):
            tiles = [(part, slice(None)) for part in pieces(slice(0, len(given)), CONVERTED_ROWS)]
        else:
            tiles = [(slice(None), part) for part in pieces(slice(0, self.shape[1]), CONVERTED_ROWS // 4)]
        for down, across in tiles:
            tile = shifted(
                given[down, across],
                None if shift is None else shift[across],
                None if scale is None else scale[down],
            )
            single[down, across] = tile
            mixed[:, across] += np.dot(side[:, down], tile)
        return single.T @ single, mixed


def _is_in_range(spreads: np.ndarray) -> bool:
    return bool(((spreads > 1 / WIDEST_SPREAD) & (spreads < WIDEST_SPREAD)).all())


def _looks_independent(data: Dataset) -> bool:
    count = int(SAMPLE_PER_COLUMN * data.n_features)
    rows = np.arange(data.n_rows)[data.used_rows()][np.arange(count) * data.count // count]
    sample = data.design.block(rows)
    sample = (sample - sample.mean(axis=0)).astype(np.float32)
    gram = sample.T @ sample
    squares = gram.diagonal().copy()
    if not _is_in_range(np.sqrt(squares / count)):
        return False
    factor, failed = lapack.spotrf(gram.T, overwrite_a=True, clean=False)
    return not failed and bool((factor.diagonal() ** 2 > LEAST_PIVOT * squares).all())


def solve_mixed(data: Data, alpha: float, intercept: bool) -> Solution | None:
    """The fit, without a factor. None if it would be no sooner, or no more exact, than by float64 products."""
    p = data.n_features
    if not (isinstance(data, Dataset) and type(data.design) is DenseDesign and data.design.mapping is None):
        return None
    if p < FEWEST_COLUMNS or data.count < ROWS_PER_COLUMN * p or data.n_targets > MOST_TARGETS:
        return None
    with np.errstate(all="ignore"), serial_blas():
        if not _looks_independent(data):
            return None
    moments = data.with_design(_SingleProducts(data.design.array)).moments()
    squares = moments.xx.diagonal().clip(0)
    if not (_is_in_range(np.sqrt(squares / data.count)) and np.isfinite(squares).all()):
        return None
    factor = factorise_moments(None, moments, intercept, alpha) if in_range(data, moments) else None
    if factor is None or factor.rank < p or factor.condition**2 > LARGEST_CONDITION:
        return None
    before = 1.0
    steps = islice(corrections(data, factor, solve_upper(factor.R, factor.qty), alpha), MOST_CORRECTIONS)
    for step, (coef, moved, gradient) in enumerate(steps, 1):
        # Two corrections show the rate at which they shrink, and so what a third would do.
        rate = min(moved / before, 1.0) if step > 1 else 1.0
        if moved * rate <= (error := EPS * max(factor.condition**2 / MARGIN, 1.0)):
            at_zero = np.abs(moments.xy if intercept else moments.about_zero().xy) / factor.norms[:p, None]
            slope = rate * np.abs(gradient / factor.norms[:p, None]).max() / at_zero.max(initial=1e-300)
            evidence = Evidence(
                MIXED, f"the scaled condition is about {factor.condition:.2g}",
                None if alpha else p, factor.condition, error, float(slope), iterations=step,
            )  # fmt: skip
            return Solution(coef, intercepts(factor.shift, factor.offset, coef), evidence)
        before = moved
    return None


class UnfactoredRows:
    """The rows of a fit in mixed precision, held in case an exact factor is wanted after all. X is not copied."""

    def __init__(self, data: Dataset, intercept: bool, solution: Solution) -> None:
        weights = None if data.weights is None else data.weights.copy()
        self._data, self._intercept = Dataset(data.design, data.targets.copy(), weights), intercept
        self._coef = solution.coef.copy()

    def root(self) -> np.ndarray | None:
        """A matrix with the singular values of the centred X, or None if X has changed and gives another fit."""
        try:
            factor = factorise(self._data, self._intercept)
        except DataError:
            return None
        root = factor.root()
        moved = np.linalg.norm(root @ self._coef - factor.qty, axis=0)
        return root if (moved <= SAME_FIT * factor.norms[factor.n_features :]).all() else None
