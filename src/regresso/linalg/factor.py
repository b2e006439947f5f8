"""A rank-revealing triangular factor of the centred design, by the cheapest route that can be trusted.

Rank is judged against each column's own rounding, so units and offsets do not change it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from regresso.errors import DataError
from regresso.linalg.cholesky import invert_upper, scaled_cholesky, solve_cholesky, solve_upper
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import RowIndex, densify
from regresso.linalg.minimum_norm import MinimumNorm
from regresso.linalg.moments import Moments
from regresso.runtime.devices import HOST, Array, to_host

EPS = float(np.finfo(np.float64).eps)
# Past this condition of the scaled cross products, Cholesky leaves too few digits to refine quickly.
CHOLESKY_CONDITION = 1e11
# Squares of values outside 1e-140..1e140 lose digits to underflow or overflow.
SMALLEST = 1e-140
# The factor of a wide X is as large as X. If that is mapped from a file, it may have this many cells: 2 GB.
MAPPED_COPY = 2**28
# A column's rounding is taken as this share of its centred length, and this share of its mean's.
SPREAD_ROUNDING, MEAN_ROUNDING = 256 * EPS, 2 * EPS
# Pivoted Cholesky suspects a column of dependence if the others leave less than this share of its squares.
SUSPECT_PIVOT = 1e-10
# The moments decide the rank only if the columns' rounding makes up less than this share of the weakest direction.
MOST_ROUNDING_SHARE = 0.1
# The rows get this many passes to confirm a dependence. The second removes what the moments lost.
CONFIRMING_PASSES = 2
# QR folds blocks of at least this many cells, so that narrow data does not pay a call for every few rows.
QR_BLOCK_CELLS = 32_768


@dataclass(frozen=True)
class Factor:
    """With `Xc = sqrt(w) * (X - centre)`: `Xc[:, basis] = Q @ R`, and `qty = Q.T @ yc`.

    `Xc[:, dependent] = Xc[:, basis] @ combinations`; columns in neither are constant. `shift + offset`
    is the centre of `[X, y]` (zero without an intercept) and `norms` the centred columns' lengths.
    """

    method: str
    centred: bool
    weight: float
    shift: np.ndarray
    offset: np.ndarray
    norms: np.ndarray
    basis: np.ndarray
    R: np.ndarray
    qty: np.ndarray
    condition: float
    dependent: np.ndarray
    combinations: np.ndarray

    @property
    def rank(self) -> int:
        return len(self.basis)

    @property
    def n_features(self) -> int:
        return len(self.norms) - self.qty.shape[1]

    @cached_property
    def minimum_norm(self) -> MinimumNorm:
        return MinimumNorm(self.n_features, self.basis, self.dependent, self.combinations, self.norms)

    def root(self) -> np.ndarray:
        """`Q.T @ Xc`, over all columns."""
        if self.method == "cholesky" and self.rank == self.n_features:  # Its basis is in order.
            return self.R
        root = np.zeros((self.rank, self.n_features))
        root[:, self.basis] = self.R
        root[:, self.dependent] = self.R @ self.combinations
        return root


def triangle(matrix: np.ndarray) -> np.ndarray:
    """`R` of the QR factorisation."""
    return HOST.triangle(matrix)


def column_norms(matrix: np.ndarray) -> np.ndarray:
    """Lengths that neither overflow nor underflow."""
    largest = np.abs(matrix).max(axis=0, initial=0.0)
    largest[largest == 0] = 1.0
    return largest * np.linalg.norm(matrix / largest, axis=0)


def triangular_condition(R: np.ndarray) -> float:
    """An estimate of the condition of `R` once its columns have length 1."""
    return 1 / max(lapack.dtrcon(R / column_norms(R))[0], EPS**2) if R.size else 1.0


def _rounding(norms: np.ndarray, mean: np.ndarray, weight: float) -> np.ndarray:
    """The length of the error in each column: a few roundings of its stored values, and our own."""
    return SPREAD_ROUNDING * norms + (MEAN_ROUNDING * weight**0.5) * np.abs(mean)


def factorise(data: Data, centred: bool, moments: Moments | None = None) -> Factor:
    """Cholesky of the moments where they decide the rank, and otherwise QR of the rows."""
    if data.count > data.n_features:
        moments = moments or data.moments()
        if factor := factorise_moments(data, moments, centred):
            return factor
    elif (
        isinstance(data, Dataset)
        and data.design.mapping is not None
        and data.count * data.n_features > MAPPED_COPY
    ):
        raise DataError(
            "This fit needs a float64 copy of the memory-mapped X, as it has `positive=True` or columns on very "
            "different scales. Rescale the columns, or load X with `numpy.array(X)` if memory allows."
        )
    shift = data.pilot if moments is None else moments.shift
    shift = shift if centred else np.zeros_like(shift)
    lead = int(centred)  # The triangle's first row and column then belong to the intercept.
    upper = triangle_of(data, centred, shift)
    offset = upper[0, 1:] / upper[0, 0] if centred else np.zeros_like(shift)
    return factorise_triangle(upper[lead:, lead:], data.n_features, centred, data.weight, shift, offset)


def factorise_moments(
    data: Data | None, moments: Moments, centred: bool, ridge: float = 0.0
) -> Factor | None:
    """The factor of `Xc.T @ Xc + ridge * I`, or None if the moments have lost what decides it.

    Without `data`, no dependence among the columns can be confirmed.
    """
    if not in_range(data, moments):
        return None
    moments = moments if centred else moments.about_zero()
    p = moments.n_features
    norms = np.sqrt(np.maximum(moments.cross.diagonal(), 0))
    rounding = _rounding(norms[:p], moments.mean[:p], moments.weight)
    varying = (norms[:p] > rounding).nonzero()[0]
    gram = moments.xx if len(varying) == p else moments.xx[np.ix_(varying, varying)]
    R, condition = scaled_cholesky(gram + np.diag(np.full(len(gram), ridge)) if ridge else gram)
    basis, dependent = varying, varying[:0]
    if condition > CHOLESKY_CONDITION and not ridge and data is not None:
        _, order, rank, _ = lapack.dpstrf(gram / np.outer(norms[varying], norms[varying]), tol=SUSPECT_PIVOT)
        basis, dependent = np.sort(varying[order[:rank] - 1]), np.sort(varying[order[rank:] - 1])
        R, condition = scaled_cholesky(moments.xx[np.ix_(basis, basis)])
    if condition > CHOLESKY_CONDITION:
        return None
    if not ridge and condition * (rounding[basis] / norms[basis]).max(initial=0.0) ** 2 > MOST_ROUNDING_SHARE:
        return None  # The weakest direction may be no more than the rounding of a large offset.
    factor = Factor(
        "cholesky", centred, moments.weight, moments.shift, moments.offset, norms, basis, R,
        solve_upper(R, moments.xy[basis], transposed=True), condition**0.5, dependent, np.empty((len(basis), 0)),
    )  # fmt: skip
    return _confirm_dependence(data, moments, factor, rounding) if data and len(dependent) else factor


def in_range(data: Data | None, moments: Moments) -> bool:
    """Whether no squares have overflowed or, as far as `data` shows, underflowed."""
    squares = moments.cross.diagonal()
    if not squares.max() + moments.weight * min(np.abs(moments.shift).max(), 1e150) ** 2 < SMALLEST**-2:
        return False
    if data is None or squares.min() > SMALLEST**2:
        return True
    faint = (squares <= SMALLEST**2) & (np.abs(moments.shift) < SMALLEST / EPS)
    columns, targets = (part.nonzero()[0] for part in np.split(faint, [data.n_features]))

    def largest(part: Dataset) -> np.ndarray:
        pairs = (part.design, columns), (part.target_design, targets)
        return np.concatenate([design.largest(chosen) for design, chosen in pairs if len(chosen)])

    sizes = data.reduce(largest, lambda a, b: np.maximum(a, b)) if faint.any() else np.empty(0)
    return not ((sizes > 0) & (sizes < SMALLEST / EPS)).any()


def _confirm_dependence(data: Data, moments: Moments, factor: Factor, rounding: np.ndarray) -> Factor | None:
    """Check on the rows that the columns left out are combinations of the rest: far cheaper than QR."""
    basis, dependent, p = factor.basis, factor.dependent, data.n_features
    null = np.zeros((p, len(dependent)))
    null[dependent, np.arange(len(dependent))] = 1.0
    shift, offset = moments.shift, moments.offset[:p]
    block_rows = int(
        np.clip(2**20 // max(p, 16 * len(dependent)), 256, 8192)
    )  # A block takes at most about 8 MB.

    def products(part: Dataset, rows: RowIndex) -> Array:
        device = part.design.device
        scale = part.local_roots(rows)
        block = part.design.local_block(rows, part.x_shift(shift), scale)
        ones = device.ones(block.shape[0], 1) if scale is None else scale[:, None]
        left_over = block @ device.put(null) - ones * device.put(offset @ null)
        overlap = device.product(left_over.T, block).T - device.put(offset[:, None]) * (ones.T @ left_over)
        return device.stack([overlap, device.dots(left_over, left_over, 0)[None, :]])

    overlap = moments.xx[:, dependent]
    for _ in range(CONFIRMING_PASSES):
        null[basis] -= solve_cholesky(factor.R, overlap[basis])
        sums = data.sum_blocks(products, block_rows)
        overlap, squares = sums[:-1], sums[-1]
        if (squares <= (rounding @ np.abs(null)) ** 2).all():
            return _with_combinations(factor, -null[basis], rounding)
    return None


def _with_combinations(factor: Factor, combinations: np.ndarray, rounding: np.ndarray) -> Factor:
    """Zero the entries that are only rounding: a tiny column's huge coefficient would leak through them."""
    R = factor.R
    noise = rounding[factor.dependent] + rounding[factor.basis] @ np.abs(combinations)
    real = np.abs(combinations) > np.outer(column_norms(invert_upper(R).T), noise)
    cleaned = combinations * real
    for column in (column_norms(R @ (combinations - cleaned)) > noise).nonzero()[0]:
        # Zeroing moved this combination by more than rounding, so it is fitted again on what was kept.
        kept = real[:, column]
        wanted = R @ combinations[:, column]
        Q, upper = np.linalg.qr(R[:, kept])
        cleaned[kept, column] = solve_upper(upper, Q.T @ wanted)
        if linalg.norm(R @ cleaned[:, column] - wanted) > 4 * noise[column]:
            cleaned[:, column] = combinations[:, column]
    return replace(factor, combinations=cleaned)


def _stacked(*triangles: np.ndarray) -> np.ndarray:
    return triangles[0] if len(triangles) == 1 else triangle(np.vstack(triangles))


def triangle_of(data: Data, centred: bool, shift: np.ndarray) -> np.ndarray:
    """Fold blocks of `[1, X - shift, y - shift]` into one triangle by Householder QR; `centred` adds the 1."""
    width = int(centred) + len(shift)

    def of_part(part: Dataset) -> np.ndarray:
        device = part.design.device
        x_shift = part.x_shift(shift)

        def fold(blocks: Iterator[RowIndex]) -> np.ndarray:
            upper = device.ones(0, width)
            for rows in blocks:
                scale = part.local_roots(rows)
                with np.errstate(invalid="ignore"):
                    side = part.side(rows, shift, scale)
                    block = densify(part.design.local_block(rows, x_shift, scale))
                columns = device.stack([side[-1:, :], block.T, side[:-1, :]])[-width:, :]
                upper = device.triangle(device.xp.concat([upper.T, columns], axis=1).T)
            return to_host(upper)

        return _stacked(*part.map_blocks(fold, max(4 * width, QR_BLOCK_CELLS // width), order=2 * width))

    upper = data.reduce(of_part, _stacked)
    if not np.isfinite(upper).all():
        data.require_finite()
    return upper


def factorise_triangle(
    upper: np.ndarray, p: int, centred: bool, weight: float, shift: np.ndarray, offset: np.ndarray
) -> Factor:
    """Find the rank by pivoting `upper`, which has the cross products of `[X, y]` and `p` features."""
    norms = column_norms(upper)
    rounding = _rounding(norms + np.abs(offset) * weight**0.5, shift + offset, weight)[:p]
    varying = (norms[:p] > rounding).nonzero()[0]
    qty, R, order = upper[:0, p:], np.empty((0, 0)), varying
    if len(varying):
        turned, R, pivots = linalg.qr_multiply(
            upper[:, varying] / rounding[varying], upper[:, p:].T, pivoting=True
        )
        # Each column was divided by its rounding, so a pivot under 1 is no more than that.
        rank = int(np.count_nonzero(np.abs(R.diagonal()) > 1))
        order = varying[pivots]
        qty, R = turned.T[:rank], R[:rank] * rounding[order]
    rank = len(R)
    square = np.asfortranarray(R[:, :rank])
    factor = Factor(
        "qr", centred, weight, shift, offset, norms, order[:rank], square, qty,
        triangular_condition(square), order[rank:], np.empty((rank, 0)),
    )  # fmt: skip
    return (
        _with_combinations(factor, solve_upper(square, R[:, rank:]), rounding)
        if rank < len(order)
        else factor
    )
