"""Choosing every term's smoothness at once, by restricted maximum likelihood (REML) on the moments.

Each term's coefficients are `matrix @ modes`, and mode `j` has the prior variance `noise * v[j]`, with
`v = variances @ components`. One Cholesky factor gives the posterior; the variances then move by
Fellner-Schall steps (Wood and Fasiolo 2017), repeated on a diagonal stand-in that costs almost nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from regresso.errors import DataError
from regresso.linalg.cholesky import cholesky, nudged_cholesky, solve_upper
from regresso.linalg.moments import Moments, RowMoments
from regresso.linear.smoothing.factors import DualFactor, PrimalFactor
from regresso.linear.smoothing.pooling import pooled_variances
from regresso.runtime.threads import parallel_map, serial_blas

# A mode's prior may be this many times wider than its data; more would drown in the rounding of the moments.
DIFFUSE = 1e11
# The dual finds a posterior variance as a difference, so it serves only up to priors this many times wider.
DUAL_WIDTH = 1e6
# A mode that would take less than this share of a degree of freedom stays out of the factorisation.
NEGLIGIBLE = 0.02
# Fellner-Schall steps on the diagonal stand-in, between two factorisations.
INNER_STEPS = 4
# A rise in deviance above this means that overlapping terms all moved to do the same job, so the step is halved.
OVERSHOOT = 5.0
# First guesses at a line's variance and at any other, as a multiple of one over the rows plus a share of the noise.
FIRST_LINE_VARIANCE, FIRST_VARIANCE = (30, 0.1), (5, 0.003)
# Where lines are half as many as the rows, and more than a few, that guess is lowered in steps of this factor.
FEW_LINES, NARROWING = 10, 5.0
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
        # A wide table is mostly lines, which are a column each. Those change to modes all at once.
        is_line = [prior.matrix.size == 1 for prior in priors]
        self._others = [term for term, own in enumerate(is_line) if not own]
        self._line_columns, self._line_modes = (
            np.array([at.start for at in places], dtype=int)[is_line] for places in (self.columns, self.modes)
        )
        self._line_scales = np.array([prior.matrix.item() for prior in priors if prior.matrix.size == 1])
        self._rows: np.ndarray | None = None
        if isinstance(self.moments, RowMoments):
            self._rows = self.to_modes(self.moments.rows[:, : moments.n_features].T)
        diagonal = self.gram.diagonal() if self._rows is None else np.square(self._rows).sum(axis=1)
        self._diagonal = np.maximum(diagonal, 1e-12 * diagonal.max(initial=1e-280))
        self._layout()
        self._solved: np.ndarray | None = None
        self.set_target(self.moments.xy[:, 0], self.moments.yy[0, 0])

    @cached_property
    def gram(self) -> np.ndarray:
        """The modes' cross products."""
        if self._rows is None:
            return self.to_modes(self.to_modes(self.moments.xx).T)
        return self._rows @ self._rows.T

    def _gram_of(self, modes: np.ndarray) -> np.ndarray:
        if self._rows is None:
            return self.gram[np.ix_(modes, modes)]
        own = self._rows[modes]
        return own @ own.T

    def to_modes(self, values: np.ndarray) -> np.ndarray:
        out = np.empty((self.modes[-1].stop if self.modes else 0, *values.shape[1:]))
        out[self._line_modes] = (values[self._line_columns].T * self._line_scales).T

        def fill(term: int) -> None:
            np.matmul(self.priors[term].matrix.T, values[self.columns[term]], out=out[self.modes[term]])

        is_large = values.size > THREADED_CELLS and len(out) > 4 * len(self.priors)
        list(parallel_map(fill, self._others) if is_large else map(fill, self._others))
        return out

    def to_columns(self, modes: np.ndarray) -> np.ndarray:
        out = np.empty(self.moments.n_features)
        out[self._line_columns] = modes[self._line_modes] * self._line_scales
        for term in self._others:
            out[self.columns[term]] = self.priors[term].matrix @ modes[self.modes[term]]
        return out

    def _layout(self) -> None:
        """List every (component, mode, weight), so that an update of all terms is a few array operations."""
        priors, total = self.priors, self.moments.weight
        self._term_of = np.repeat(np.arange(len(priors)), [at.stop - at.start for at in self.modes])
        self._fixed = np.array([not prior.components for prior in priors], dtype=bool)[self._term_of]
        self._names = [(term, name) for term, prior in enumerate(priors) for name in prior.components]
        shapes = [priors[term].components[name] for term, name in self._names]
        shape, sizes = np.concatenate([np.empty(0), *shapes]), np.array(list(map(len, shapes)), dtype=int)
        firsts = np.array([self.modes[term].start for term, _ in self._names], dtype=int)
        used = shape.nonzero()[0]
        self._owner, shape = np.repeat(np.arange(len(shapes)), sizes)[used], shape[used]
        self._mode = used + (firsts - (sizes.cumsum() - sizes))[self._owner]
        self._weight = (
            shape * (total / np.bincount(self._owner, shape * self._diagonal[self._mode]))[self._owner]
        )
        # Each component's two widest modes are always in the factorisation.
        is_leading = np.arange(len(used)) - np.searchsorted(self._owner, self._owner) < 2
        self._always = np.zeros(len(self._diagonal), dtype=bool)
        self._always[self._mode[np.lexsort((-shape, self._owner))[is_leading]]] = True
        line, other = (
            over_rows / total + share for over_rows, share in (FIRST_LINE_VARIANCE, FIRST_VARIANCE)
        )
        self._lines = np.array([at for at, (_, name) in enumerate(self._names) if name == "line"], dtype=int)
        self._is_guess = not any(priors[self._names[at][0]].variances for at in self._lines)
        self.variances = np.array(
            [
                priors[term].variances.get(name, line if name == "line" else other)
                for term, name in self._names
            ]
        )
        self._is_crowded = 2 * len(self._lines) > max(self.moments.count, 2 * FEW_LINES)
        # Among so many lines, effects of missing values that each chose their own variance would fit the noise.
        self._gaps = np.flatnonzero([self._is_crowded and name == "missing" for _, name in self._names])

    def set_target(self, products: np.ndarray, squares: float) -> None:
        """Fit a target given by its centred products with the columns and with itself."""
        self._right, self._squares = self.to_modes(products), float(squares)
        if self._solved is self.variances:
            self._back_substitute()

    def prior_variances(self, variances: np.ndarray) -> np.ndarray:
        v = np.bincount(self._mode, variances[self._owner] * self._weight, len(self._diagonal))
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
        vars(self).pop("_factor", None)  # It is as large as the new one.
        if not np.isfinite(v).all():
            raise DataError(
                "The smoothness cannot be estimated, as its sums overflow. Change the target's units."
            )
        factor = None
        while factor is None:
            self.mode_variances, self._deviation = v, np.sqrt(v[self._active])
            factor = self._factorised()
            # There is no factor if the widest priors drown the identity in rounding, so those are narrowed.
            v = np.minimum(v, (v * self._diagonal).max(initial=0.0) / 10 / self._diagonal)
        self._factor: PrimalFactor | DualFactor = factor
        self._back_substitute()

    def _factorised(self) -> PrimalFactor | DualFactor | None:
        rows, active, deviation = self._rows, self._active, self._deviation
        is_wide = rows is not None and len(active) > rows.shape[1]
        if rows is not None and is_wide and (self.mode_variances * self._diagonal).max() < DUAL_WIDTH:
            return DualFactor.of(rows[active].T * deviation)
        system = self._gram_of(active)
        system *= deviation
        system *= deviation[:, None]
        return PrimalFactor.of(system)

    def _back_substitute(self) -> None:
        self.mean = self.solve_modes(self._right)
        self.dof = max(1, self.moments.count - self.centred - int(self._fixed.sum())) / self.design_effect
        left = max(self._squares - self._right @ self.mean, 1e-14 * self._squares, 1e-300)
        self.noise = left / self.dof
        self.deviance = self.dof * np.log(self.noise) + 2 * np.log(self._factor.R.diagonal()).sum()

    def solve_modes(self, right: np.ndarray) -> np.ndarray:
        mean = np.zeros(len(self._diagonal))
        mean[self._active] = self._deviation * self._factor.solve(self._deviation * right[self._active])
        return mean

    def coefficients(self, products: np.ndarray | None = None) -> np.ndarray:
        """The fit to the target or, with the same smoothness, to another that has these centred products."""
        return self.to_columns(self.mean if products is None else self.solve_modes(self.to_modes(products)))

    def tune(self, steps: int, tolerance: float = 0.5) -> None:
        """Update the variances until the deviance improves by less than `tolerance`."""
        self.solve()
        if steps and self._is_guess and self._is_crowded:
            self._narrow_lines()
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

    def _narrow_lines(self) -> None:
        """So many lines would start by passing through every row, where updates can hardly tell noise from effects.

        So their variance falls for as long as the deviance is within 1 of the least that it has been.
        """
        self._is_guess, least = False, self.deviance
        while self.variances[self._lines].sum() > NARROWING:
            earlier, self.variances = self.variances, self.variances.copy()
            self.variances[np.r_[self._lines, self._gaps]] /= NARROWING
            self.solve()
            if self.deviance > least + 1:
                self.variances = earlier
                return self.solve()
            least = min(least, self.deviance)

    def _improved(self) -> np.ndarray:
        # What the data and the other modes' priors say of each mode: a precision, and a score.
        active, v, retained, rows = self._active, self.mode_variances, self._factor.variances, self._rows
        fitted = np.einsum("ij,j->i", self.gram, self.mean) if rows is None else rows @ (self.mean @ rows)
        precision, score = self._diagonal.copy(), self._right - fitted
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
        for pool in (self._lines, self._gaps):
            if len(pool) > 2:
                entries = np.searchsorted(self._owner, pool)
                modes, weights = self._mode[entries], self._weight[entries]
                pooled = pooled_variances(precision[modes] * weights, squares[modes] / precision[modes])
                variances[pool] = np.clip(
                    pooled**0.75 * self.variances[pool] ** 0.25, least, DIFFUSE / self.moments.weight
                )
        return variances

    @property
    def is_active(self) -> np.ndarray:
        """Which modes are in the factorisation. The others are zero."""
        active = np.zeros(len(self._diagonal), dtype=bool)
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
        # Rounding can pass 1 where rows weigh next to nothing.
        used = np.maximum(1 - self._factor.variances, 0.0)
        return np.bincount(self._term_of[self._active], used, len(self.priors)).astype(float)

    def shares_of_noise(self) -> list[float]:
        """Each term's variance over the rows, as a share of the noise's."""
        squares = np.bincount(self._term_of, self._diagonal * self.mean**2, len(self.priors)).astype(float)
        for term in self._others:
            at = self._active[self._active_of(term)]
            squares[term] = self.mean[at] @ self._gram_of(at) @ self.mean[at]
        return (squares / max(self.moments.weight * self.noise, 1e-300)).tolist()

    def weakest(self, terms: list[int], bar: Callable[[list[int]], np.ndarray]) -> list[int]:
        """Those of `terms` whose curvature or interaction the data do not support, weakest first.

        Each one's log Bayes factor must reach its entry in `bar(dropped)`. They go one at a time, each time
        conditioning the posterior on the loss, so that of two terms that can do the same job one stays.
        """
        modes = {term: self._optional(term) for term in terms}
        mean, factor = self.mean[self._active] / self._deviation / self.noise**0.5, self._factor
        dropped: list[int] = []
        factor.variances  # noqa: B018 (the inverse is made here, while BLAS still has its threads)
        with serial_blas():
            found = {
                term: _evidence(mean[at], factor.covariance(at)) for term, at in modes.items() if len(at)
            }
            doubtful = [term for term in found if found[term] < bar([*found])[term]]
            if not doubtful:
                return dropped
            stacked = np.concatenate([modes[term] for term in doubtful])
            covariance, mean = factor.covariance(stacked), mean[stacked]
            waiting = dict(zip(doubtful, slices_of([len(modes[term]) for term in doubtful])))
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
        system = self._gram_of(modes) * np.outer(deviation, deviation) + np.eye(len(modes))
        matrix = self.priors[term].matrix[:, modes - self.modes[term].start] * deviation
        return np.linalg.norm(solve_upper(nudged_cholesky(system), matrix.T, transposed=True), axis=0)

    def covariance_root(self) -> np.ndarray:
        """`noise * root @ root.T` is the posterior covariance of the coefficients."""
        root = np.zeros((self.moments.n_features, self.size))

        def fill(term: int) -> None:
            at = self._active_of(term)
            matrix = self.priors[term].matrix[:, self._active[at] - self.modes[term].start]
            root[self.columns[term], at.start :] = (matrix * self._deviation[at]) @ inverse[at, at.start :]

        inverse, terms = self._factor.root, range(len(self.priors))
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
