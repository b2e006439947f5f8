"""Choosing every term's smoothness at once, by restricted maximum likelihood (REML) on the moments.

Each term's coefficients are `matrix @ modes`, and mode `j` has the prior variance `noise * v[j]`, with
`v = variances @ components`. One Cholesky factor gives the posterior; the variances then move by
Fellner-Schall steps (Wood and Fasiolo 2017), repeated on a diagonal stand-in that costs almost nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from regresso.errors import DataError
from regresso.linalg.cholesky import cholesky, invert_upper, nudged_cholesky, solve_upper
from regresso.linalg.moments import Moments
from regresso.linear.smoothing.pooling import pooled_variances
from regresso.runtime.threads import blas_for_order, parallel_map, serial_blas

# A mode's prior may be this many times wider than its data; more would drown in the rounding of the moments.
DIFFUSE = 1e11
# A mode that would take less than this share of a degree of freedom stays out of the factorisation.
NEGLIGIBLE = 0.02
# Fellner-Schall steps on the diagonal stand-in, between two factorisations.
INNER_STEPS = 4
# A rise in deviance above this means that overlapping terms all moved to do the same job, so the step is halved.
OVERSHOOT = 5.0
# First guesses at a line's variance and at any other, as a multiple of one over the rows plus a share of the noise.
FIRST_LINE_VARIANCE, FIRST_VARIANCE = (30, 0.1), (5, 0.003)
# Above this many cells, changing the cross products to modes is worth the threads.
THREADED_CELLS = 50_000


@dataclass
class Prior:
    """With no components a term is unpenalised. `variances` are in units of the noise, averaged over rows."""

    matrix: np.ndarray
    components: dict[str, np.ndarray]
    variances: dict[str, float] = field(default_factory=dict)


class Posterior:
    """The posterior of all terms for one target, and the tuning of their priors, which it updates in place.

    The rows are worth their number over the `design_effect`, and `noise` is that many times a row's.
    """

    def __init__(
        self, moments: Moments, priors: list[Prior], centred: bool = True, design_effect: float = 1.0
    ) -> None:
        self.design_effect = design_effect
        self.moments, self.priors, self.centred = (
            moments if centred else moments.about_zero(),
            priors,
            centred,
        )
        self.columns = slices_of([len(prior.matrix) for prior in priors])
        self.modes = slices_of([prior.matrix.shape[1] for prior in priors])
        self.gram = self.to_modes(self.to_modes(self.moments.xx).T)
        self._diagonal = np.maximum(self.gram.diagonal(), 1e-12 * self.gram.diagonal().max(initial=1e-280))
        self._layout()
        self._solved: np.ndarray | None = None
        self._inverse: np.ndarray | None = None
        self.set_target(self.moments.xy[:, 0], self.moments.yy[0, 0])

    def to_modes(self, values: np.ndarray) -> np.ndarray:
        out = np.empty((self.modes[-1].stop if self.modes else 0, *values.shape[1:]))

        def fill(term: int) -> None:
            np.matmul(self.priors[term].matrix.T, values[self.columns[term]], out=out[self.modes[term]])

        terms = range(len(self.priors))
        list(
            parallel_map(fill, terms)
            if values.size > THREADED_CELLS and len(out) > 4 * len(terms)
            else map(fill, terms)
        )
        return out

    def to_columns(self, modes: np.ndarray) -> np.ndarray:
        parts = [prior.matrix @ modes[at] for prior, at in zip(self.priors, self.modes)]
        return np.concatenate(parts) if parts else modes

    def _layout(self) -> None:
        """List every (component, mode, weight), so that an update of all terms is a few array operations."""
        owners, modes, weights, start = [], [], [], []
        self._fixed, self._always = np.zeros((2, len(self.gram)), dtype=bool)
        self._names: list[tuple[int, str]] = []
        for term, (prior, at) in enumerate(zip(self.priors, self.modes)):
            self._fixed[at] = not prior.components
            for name, shape in prior.components.items():
                used = shape.nonzero()[0]
                self._always[at.start + used[np.argsort(-shape[used], kind="stable")[:2]]] = True
                owners.append(np.full(len(used), len(self._names)))
                modes.append(at.start + used)
                weights.append(shape[used] * (self.moments.weight / (shape @ self._diagonal[at])))
                over_rows, share = FIRST_LINE_VARIANCE if name == "line" else FIRST_VARIANCE
                start.append(prior.variances.get(name, over_rows / self.moments.weight + share))
                self._names.append((term, name))
        self._owner, self._mode = (
            np.concatenate([np.empty(0, dtype=int), *parts]) for parts in (owners, modes)
        )
        self._weight = np.concatenate([np.empty(0), *weights])
        self.variances = np.array(start)
        self._lines = np.array([at for at, (_, name) in enumerate(self._names) if name == "line"], dtype=int)
        self._line_entries = np.searchsorted(self._owner, self._lines)

    def set_target(self, products: np.ndarray, squares: float) -> None:
        """Fit a target given by its centred products with the columns and with itself."""
        self._right, self._squares = self.to_modes(products), float(squares)
        if self._solved is self.variances:
            self._back_substitute()

    def prior_variances(self, variances: np.ndarray) -> np.ndarray:
        v = np.bincount(self._mode, variances[self._owner] * self._weight, len(self.gram))
        return np.where(
            self._fixed,
            DIFFUSE / self._diagonal,
            np.clip(v * self._diagonal, 1e-12, DIFFUSE) / self._diagonal,
        )

    def solve(self) -> None:
        """Factorise at the current variances, and find the posterior mean."""
        if self._solved is self.variances:
            return
        self._solved, v = self.variances, self.prior_variances(self.variances)
        self._active = ((v * self._diagonal > NEGLIGIBLE) | self._always).nonzero()[0]
        self._R, self._inverse = np.empty(0), None  # Each is as large as the new factor.
        if not np.isfinite(v).all():
            raise DataError(
                "The smoothness cannot be estimated, as its sums overflow. Change the target's units."
            )
        factor = None
        while factor is None:
            self.mode_variances, self._deviation = v, np.sqrt(v[self._active])
            system = self.gram[np.ix_(self._active, self._active)]
            system *= self._deviation
            system *= self._deviation[:, None]
            system.flat[:: len(system) + 1] += 1.0
            factor = cholesky(system, overwrite=True)
            # There is no factor if the widest priors drown the identity in rounding, so those are narrowed.
            v = np.minimum(v, (v * self._diagonal).max(initial=0.0) / 10 / self._diagonal)
        self._R = factor
        self._back_substitute()

    def _back_substitute(self) -> None:
        self.mean = self.solve_modes(self._right)
        self.dof = max(1, self.moments.count - self.centred - int(self._fixed.sum())) / self.design_effect
        left = max(self._squares - self._right @ self.mean, 1e-14 * self._squares, 1e-300)
        self.noise = left / self.dof
        self.deviance = self.dof * np.log(self.noise) + 2 * np.log(self._R.diagonal()).sum()

    def solve_modes(self, right: np.ndarray) -> np.ndarray:
        mean = np.zeros(len(self.gram))
        half = solve_upper(self._R, self._deviation * right[self._active], transposed=True)
        mean[self._active] = self._deviation * solve_upper(self._R, half)
        return mean

    def coefficients(self, products: np.ndarray | None = None) -> np.ndarray:
        """The fit to the target or, with the same smoothness, to another that has these centred products."""
        return self.to_columns(self.mean if products is None else self.solve_modes(self.to_modes(products)))

    def _root(self) -> np.ndarray:
        """`root @ root.T` is the posterior covariance of the active modes, relative to their prior's."""
        if self._inverse is None:
            with blas_for_order(self.size):
                self._inverse = invert_upper(self._R)
        return self._inverse

    def _retained(self) -> np.ndarray:
        """For each active mode, the share of its prior variance that the data leave."""
        return np.einsum("ij,ij->i", self._root(), self._root())

    def tune(self, steps: int, tolerance: float = 0.5) -> None:
        """Update the variances until the deviance improves by less than `tolerance`."""
        self.solve()
        for _ in range(steps if len(self.variances) else 0):
            before, earlier = self.deviance, self.variances
            self.variances = self._improved()
            self.solve()
            if self.deviance > before + OVERSHOOT:
                self.variances = np.sqrt(earlier * self.variances)
                self.solve()
            elif abs(before - self.deviance) < tolerance:
                break
        for (term, name), variance in zip(self._names, self.variances.tolist()):
            self.priors[term].variances[name] = variance

    def _improved(self) -> np.ndarray:
        # What the data and the other modes' priors say of each mode: a precision, and a score.
        active, v, retained = self._active, self.mode_variances, self._retained()
        precision, score = self._diagonal.copy(), self._right - np.einsum("ij,j->i", self.gram, self.mean)
        precision[active] = np.maximum((1 / retained - 1) / v[active], 1e-9 * precision[active])
        score[active] = self.mean[active] / (v[active] * retained)
        squares, variances = score**2 / self.noise, self.variances
        least = 1e-3 / self.moments.weight
        for _ in range(INNER_STEPS):
            kept = 1 / (1 + precision * self.prior_variances(variances))
            wanted = np.bincount(self._owner, self._weight * (squares * kept**2)[self._mode])
            expected = np.bincount(self._owner, self._weight * (precision * kept)[self._mode])
            variances = np.clip(
                variances * np.clip(wanted / expected, 0.1, 10), least, DIFFUSE / self.moments.weight
            )
        if len(self._lines) > 2:
            modes, weights = self._mode[self._line_entries], self._weight[self._line_entries]
            pooled = pooled_variances(precision[modes] * weights, squares[modes] / precision[modes])
            variances[self._lines] = np.clip(
                pooled**0.75 * self.variances[self._lines] ** 0.25, least, DIFFUSE / self.moments.weight
            )
        return variances

    @property
    def is_active(self) -> np.ndarray:
        """Which modes are in the factorisation. The others are zero."""
        active = np.zeros(len(self.gram), dtype=bool)
        active[self._active] = True
        return active

    @property
    def size(self) -> int:
        """How many modes are in the factorisation."""
        return len(self._active)

    def explained_evidence(self) -> float:
        """The log Bayes factor for all the terms together, against none."""
        return (self.dof * np.log(max(self._squares, 1e-300) / self.dof) - self.deviance) / 2

    def _active_of(self, term: int) -> slice:
        return slice(*np.searchsorted(self._active, [self.modes[term].start, self.modes[term].stop]))

    def degrees_of_freedom(self) -> np.ndarray:
        used = np.maximum(1 - self._retained(), 0.0)  # Rounding can pass 1 where rows weigh next to nothing.
        return np.array([used[self._active_of(term)].sum() for term in range(len(self.priors))])

    def shares_of_noise(self) -> list[float]:
        """Each term's variance over the rows, as a share of the noise's."""
        scale = max(self.moments.weight * self.noise, 1e-300)
        return [float(self.mean[at] @ self.gram[at, at] @ self.mean[at] / scale) for at in self.modes]

    def weakest(self, terms: list[int], bar: Callable[[list[int]], np.ndarray]) -> list[int]:
        """Those of `terms` whose curvature or interaction the data do not support, weakest first.

        Each one's log Bayes factor must reach its entry in `bar(dropped)`. They go one at a time, each time
        conditioning the posterior on the loss, so that of two terms that can do the same job one stays.
        """
        modes = {term: self._optional(term) for term in terms}
        mean, root = self.mean[self._active] / self._deviation / self.noise**0.5, self._root()
        dropped: list[int] = []
        with serial_blas():
            blocks = {term: root[at] for term, at in modes.items() if len(at)}
            found = {term: _evidence(mean[modes[term]], block @ block.T) for term, block in blocks.items()}
            doubtful = [term for term in found if found[term] < bar([*found])[term]]
            if not doubtful:
                return dropped
            stacked, places = (
                np.vstack([blocks[term] for term in doubtful]),
                slices_of([len(modes[t]) for t in doubtful]),
            )
            covariance, mean = stacked @ stacked.T, mean[np.concatenate([modes[term] for term in doubtful])]
            waiting = dict(zip(doubtful, places))
            while waiting:
                needed = bar(dropped)
                margins = {
                    t: _evidence(mean[at], covariance[at, at]) - needed[t] for t, at in waiting.items()
                }
                term = min(margins, key=margins.__getitem__)
                if margins[term] >= 0:
                    break
                at = waiting.pop(term)
                R = nudged_cholesky(covariance[at, at])
                half = solve_upper(R, covariance[at], transposed=True)
                mean -= half.T @ solve_upper(R, mean[at], transposed=True)
                covariance -= half.T @ half
                dropped.append(term)
        return dropped

    def _optional(self, term: int) -> np.ndarray:
        """The places, among the active modes, of a term's modes other than its slope and missing value."""
        at, components = self._active_of(term), self.priors[term].components
        shapes = [shape for name, shape in components.items() if name not in ("line", "missing")]
        optional = (
            np.any(shapes, axis=0) if shapes else np.zeros(self.priors[term].matrix.shape[1], dtype=bool)
        )
        return at.start + optional[self._active[at] - self.modes[term].start].nonzero()[0]

    def own_deviations(self, term: int) -> np.ndarray:
        """The standard errors of a term's coefficients, were the other terms known, in units of the noise."""
        at = self._active_of(term)
        modes, deviation = self._active[at], self._deviation[at]
        system = self.gram[np.ix_(modes, modes)] * np.outer(deviation, deviation) + np.eye(len(modes))
        matrix = self.priors[term].matrix[:, modes - self.modes[term].start] * deviation
        return np.linalg.norm(solve_upper(nudged_cholesky(system), matrix.T, transposed=True), axis=0)

    def covariance_root(self) -> np.ndarray:
        """`noise * root @ root.T` is the posterior covariance of the coefficients."""
        root = np.zeros((self.moments.n_features, self.size))

        def fill(term: int) -> None:
            at = self._active_of(term)
            matrix = self.priors[term].matrix[:, self._active[at] - self.modes[term].start]
            root[self.columns[term], at.start :] = (matrix * self._deviation[at]) @ inverse[at, at.start :]

        inverse, terms = self._root(), range(len(self.priors))
        list(parallel_map(fill, terms) if root.size > THREADED_CELLS * len(terms) else map(fill, terms))
        return root


def slices_of(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]


def _evidence(mean: np.ndarray, covariance: np.ndarray) -> float:
    """The log Bayes factor for standard normal modes with this posterior, against their being zero."""
    R = cholesky(covariance)
    if R is None:  # The data have left nothing of the prior's variance.
        return np.inf
    return float(np.square(solve_upper(R, mean, True)).sum() / 2 + np.log(R.diagonal()).sum())
