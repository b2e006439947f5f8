"""Linear mixed models, by the profiled likelihood of Bates, Mächler, Bolker and Walker (2015).

The effects of each level are `factor @ u`, where `u` is noise of the rows' own variance, and `factor` a lower
triangle that the likelihood chooses. All that it needs are the cross products of `[Z, X, y]`. The grouping with the
most effects is eliminated level by level, and the others by a sparse factorisation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from regresso.linalg.cholesky import invert_upper, nudged_cholesky, solve_cholesky

# The step of central differences in the parameters, which are about the logs of large deviations.
STEP = 1e-3
# Newton's steps after the quasi-Newton search. They end when one would gain less deviance than the second figure; or
# than the third, if rounding hides the gain.
POLISHING_STEPS, LEAST_GAIN, ENOUGH_GAIN = 30, 1e-7, 1e-3
# A direction with under this share of the greatest curvature is flat. One that bends down gets a step of this length.
FLAT_SHARE, SADDLE_STEP = 1e-6, 0.1
# A deviation under this share of the noise's is zero, as in lme4.
SINGULAR = 1e-4
# No parameter passes this, where the cross products would have no digits left.
LARGEST = 17.0
# A system under this order, or with this share of its entries filled, is quicker to factorise as a dense one.
ALWAYS_DENSE, DENSE_SHARE = 200, 0.03
# The fits that are remembered hold at most this many numbers.
KNOWN_CELLS = 10_000_000


@dataclass(frozen=True)
class Block:
    """One grouping. `pattern` marks the entries of its factor that may be other than zero."""

    levels: int
    pattern: np.ndarray

    @property
    def width(self) -> int:
        return len(self.pattern)


@dataclass(frozen=True)
class Products:
    """`Z.T @ Z`, `Z.T @ [X, y]` and `[X, y].T @ [X, y]`, with weights. `Z` has each level's columns side by side."""

    zz: sparse.csr_array
    zx: np.ndarray
    xx: np.ndarray

    def __add__(self, other: "Products") -> "Products":
        return Products(self.zz + other.zz, self.zx + other.zx, self.xx + other.xx)


@dataclass(frozen=True)
class Profile:
    """The fit at some factors. `bread @ bread.T` is the covariance of `coef`, in units of the noise.

    `squares` include the effects' penalty. For a combination of `[X, y]`, `effects` gives those that fit it,
    with their variances were all else known, and their degrees of freedom.
    """

    factors: list[np.ndarray]
    coef: np.ndarray
    bread: np.ndarray
    squares: float
    log_determinant: float
    effects: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, float]] | None

    def deviance(self, count: int, restricted: bool) -> float:
        left = count - len(self.coef) * restricted
        of_coef = -2 * np.log(self.bread.diagonal()).sum() * restricted
        return float(self.log_determinant + of_coef + left * (1 + np.log(2 * np.pi * self.squares / left)))


def _diagonal_blocks(matrix: sparse.csr_array, start: int, block: Block) -> np.ndarray:
    found, stop = np.empty((block.levels, block.width, block.width)), start + block.levels * block.width
    for i, j in product(range(block.width), repeat=2):
        found[:, i, j] = matrix.diagonal(abs(i - j))[start + min(i, j) : stop : block.width]
    return found


def _inverse_roots(systems: np.ndarray) -> np.ndarray:
    """The inverses of the lower Cholesky factors of many small matrices, an entry of all of them at a time."""
    width = systems.shape[1]
    lower, inverse = np.zeros((2, width, width, len(systems)))
    for i in range(width):
        for j in range(i + 1):
            left = systems[:, i, j] - (lower[i, :j] * lower[j, :j]).sum(axis=0)
            lower[i, j] = np.sqrt(np.maximum(left, 1.0)) if i == j else left * inverse[j, j]
        inverse[i, i] = 1 / lower[i, i]
        inverse[i, :i] = -(lower[i, :i, None] * inverse[:i, :i]).sum(axis=0) * inverse[i, i]
    return inverse.transpose(2, 0, 1)


def _block_diagonal(stacks: list[np.ndarray]) -> sparse.csr_array:
    """Of all the small square matrices in these stacks."""
    widths = np.concatenate([np.full(own.shape[0] * own.shape[1], own.shape[1]) for own in stacks])
    starts = np.cumsum([0, *(own.shape[0] * own.shape[1] for own in stacks)])
    places = [
        np.broadcast_to(
            start + np.arange(own.shape[0] * own.shape[1]).reshape(len(own), 1, -1), own.shape
        ).ravel()
        for start, own in zip(starts, stacks)
    ]
    entries = (
        np.concatenate([own.ravel() for own in stacks]),
        np.concatenate(places),
        np.append(0, np.cumsum(widths)),
    )
    return sparse.csr_array(entries, (len(widths),) * 2)


def _solved(own: sparse.csr_array, taken: sparse.csr_array, right: np.ndarray) -> tuple[np.ndarray, float]:
    """The solution for `own - taken.T @ taken + I`, and the log of its determinant."""
    products, size = taken.T @ taken, own.shape[0]
    if size < ALWAYS_DENSE or products.nnz > DENSE_SHARE * size**2:
        system = own.toarray()
        system -= products.toarray()
        system.flat[:: size + 1] += 1.0
        R = nudged_cholesky(system)
        return solve_cholesky(R, right), 2 * float(np.log(R.diagonal()).sum())
    from scipy.sparse.linalg import splu

    matrix = sparse.csc_array(own - products + sparse.eye_array(size))
    factor = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return factor.solve(right), float(np.log(np.abs(factor.U.diagonal())).sum())


class MixedModel:
    """The first of the `blocks` should have the most effects."""

    def __init__(self, blocks: list[Block], products: Products, count: int) -> None:
        self.blocks, self.products, self.count = blocks, products, count
        self.starts = np.cumsum([0, *(block.levels * block.width for block in blocks)]).tolist()
        self._own = [_diagonal_blocks(products.zz, start, block) for start, block in zip(self.starts, blocks)]
        size = self.starts[1]
        self._known: dict[bytes, Profile] = {}
        self._shared, self._others = products.zz[:size, size:], products.zz[size:, size:]

    def factors_of(self, parameters: np.ndarray) -> list[np.ndarray]:
        factors, at = [np.zeros(block.pattern.shape) for block in self.blocks], 0
        for factor, block in zip(factors, self.blocks):
            factor[block.pattern] = np.sinh(
                parameters[at : (at := at + block.pattern.sum())].clip(-LARGEST, LARGEST)
            )
        return factors

    def _whitening(self, at: int, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each level, a root of its effects' covariance were all else known; and that root's relative diagonal."""
        own, width = self._own[at], len(factor)
        systems = (own.reshape(-1, width**2) @ np.kron(factor, factor)).reshape(own.shape) + np.eye(width)
        inverse = _inverse_roots(systems)
        return (inverse.reshape(-1, width) @ factor.T).reshape(own.shape), inverse

    def profile(self, parameters: np.ndarray) -> Profile:
        factors, first, size = self.factors_of(parameters), self.blocks[0], self.starts[1]
        whitening, inverse = self._whitening(0, factors[0])
        log_determinant = -2 * np.log(inverse.diagonal(0, 1, 2)).sum()
        zx = self.products.zx
        by_level = zx[:size].reshape(first.levels, first.width, -1)
        taken = np.einsum("gij,gjk->gik", whitening, by_level, optimize=False).reshape(size, -1)
        left, of_others, shared, scaling = (
            self.products.xx - taken.T @ taken,
            np.empty((0, zx.shape[1])),
            None,
            None,
        )
        if len(self.blocks) > 1:
            scaling = _block_diagonal(
                [np.broadcast_to(f, (b.levels, *f.shape)) for b, f in zip(self.blocks[1:], factors[1:])]
            )
            shared = _block_diagonal([whitening]) @ self._shared
            scaled = shared @ scaling
            right = scaling.T @ zx[size:] - scaled.T @ taken
            of_others, more = _solved(scaling.T @ self._others @ scaling, scaled, right)
            left, log_determinant = left - right.T @ of_others, log_determinant + more
        bread = invert_upper(np.asfortranarray(nudged_cholesky(left[:-1, :-1])))
        half = left[-1, :-1] @ bread

        def effects(combination: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
            own, others = taken @ combination, of_others @ combination
            if scaling is not None and shared is not None:
                others = scaling @ others
                own -= shared @ others
            own = np.einsum("gij,gi->gj", whitening, own.reshape(first.levels, -1)).ravel()
            roots = [self._whitening(at, factor) for at, factor in enumerate(factors)]
            variances = np.concatenate([np.square(root).sum(axis=1).ravel() for root, _ in roots])
            return (
                np.append(own, others),
                variances,
                len(variances) - sum(np.square(kept).sum() for _, kept in roots),
            )

        squares = max(left[-1, -1] - half @ half, 1e-15 * self.products.xx[-1, -1], 1e-300)
        return Profile(factors, bread @ half, bread, squares, float(log_determinant), effects)

    def known(self, parameters: np.ndarray) -> Profile:
        """Without its effects. Both likelihoods and the degrees of freedom take differences at the same points."""
        if (key := parameters.tobytes()) not in self._known:
            if len(self._known) * self.products.xx.size > KNOWN_CELLS:
                self._known.clear()
            self._known[key] = replace(self.profile(parameters), effects=None)
        return self._known[key]

    def deviance(self, restricted: bool, parameters: np.ndarray) -> float:
        return self.known(parameters).deviance(self.count, restricted)

    def best(self, restricted: bool, start: np.ndarray | None = None) -> tuple[np.ndarray, bool]:
        """The parameters of the greatest likelihood, and whether the search settled there."""
        from scipy.optimize import minimize

        diagonal = np.concatenate([np.eye(block.width)[block.pattern] for block in self.blocks])
        deviance = partial(self.deviance, restricted)
        if start is not None and start[diagonal > 0].all() and (polished := _polished(deviance, start))[1]:
            return polished
        # A parameter's curvature grows with its levels. In these units it is near 1, as the search first assumes.
        units = np.concatenate(
            [np.full(block.pattern.sum(), (4 * block.levels) ** -0.5) for block in self.blocks]
        )
        options: dict[str, Any] = {"gtol": 1e-2, "eps": 1e-4}
        # The deviance is even in a deviation, so a search that started at zero would stay there.
        found = minimize(
            lambda own: deviance(own * units), 0.7 * diagonal / units, method="BFGS", options=options
        )
        return _polished(deviance, found.x * units)


def _polished(deviance: Callable[[np.ndarray], float], found: np.ndarray) -> tuple[np.ndarray, bool]:
    """Newton's steps, which also leave a saddle such as a variance of zero may be."""
    for _ in range(POLISHING_STEPS):
        (gradient, hessian), value = differences(deviance, found), deviance(found)
        values, vectors = np.linalg.eigh(hessian)
        flat = FLAT_SHARE * np.abs(values).max() + 1e-300
        step = vectors @ (gradient @ vectors / np.maximum(np.abs(values), flat))
        if values[0] < -flat:
            step += SADDLE_STEP * np.copysign(1.0, gradient @ vectors[:, 0]) * vectors[:, 0]
        elif gradient @ step < LEAST_GAIN:
            found = found - step
            return np.where(np.abs(found) < SINGULAR, 0.0, found), bool(np.abs(found).max() < LARGEST)
        step /= max(1.0, np.abs(step).max())
        if not (
            share := next((own for own in 0.25 ** np.arange(5) if deviance(found - own * step) < value), 0.0)
        ):
            return found, bool(gradient @ step < ENOUGH_GAIN)
        found = found - share * step
    return found, False


def differences(function: Callable[[np.ndarray], float], at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the Hessian."""
    steps, middle = STEP * np.eye(len(at)), function(at)
    up, down = (np.array([function(at + sign * step) for step in steps]) for sign in (1, -1))
    bends = up + down - 2 * middle
    hessian = np.diag(bends)
    for i, j in zip(*np.triu_indices(len(at), 1)):
        both = function(at + steps[i] + steps[j]) + function(at - steps[i] - steps[j]) - 2 * middle
        hessian[i, j] = hessian[j, i] = (both - bends[i] - bends[j]) / 2
    return (up - down) / (2 * STEP), hessian / STEP**2


@dataclass(frozen=True)
class Satterthwaite:
    """Degrees of freedom for a combination of the coefficients, from how well its variance is known."""

    model: MixedModel
    parameters: np.ndarray

    @cached_property
    def _slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """By each parameter, the slope of the covariance where it is the identity; and the parameters' covariance."""
        model, middle = self.model, self.model.known(self.parameters)
        inverse = np.linalg.inv(middle.bread)

        def covariance(parameters: np.ndarray) -> np.ndarray:
            found = model.known(parameters)
            return (inverse @ found.bread) @ (inverse @ found.bread).T * (found.squares / middle.squares)

        steps = STEP * np.eye(len(self.parameters))
        slopes = np.array(
            [covariance(self.parameters + step) - covariance(self.parameters - step) for step in steps]
        )
        values, vectors = np.linalg.eigh(differences(partial(model.deviance, True), self.parameters)[1])
        kept = values > FLAT_SHARE * np.abs(values).max()
        return slopes / (2 * STEP), 2 * (vectors[:, kept] / values[kept]) @ vectors[:, kept].T

    def __call__(self, root: np.ndarray) -> np.ndarray:
        """For each row of a root of their covariance, in the coordinates of the profile's `bread`."""
        slopes, covariance = self._slopes
        units = np.nan_to_num(root / (np.hypot.reduce(root, axis=1, initial=0.0)[:, None] + 1e-300))
        gradients = np.array([((units @ slope) * units).sum(axis=1) for slope in slopes])
        left = self.model.count - root.shape[1]
        return 2 / (2 / left + ((covariance @ gradients) * gradients).sum(axis=0))
