"""Fitting a list of penalised terms to rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from regresso.bases import Levels
from regresso.bases.modes import product_components
from regresso.data.rows import Response, Rows
from regresso.learners.terms.fine import Stretch
from regresso.linalg.dataset import Dataset
from regresso.linear.smoothing.reml import Prior, Smoother
from regresso.predictors.additive import Additive, Effect, numbered_by_name
from regresso.predictors.transform import TargetTransform
from regresso.terms.term import Term

CONJUGATE_STEPS = 12
# Each step takes two passes over a long table. On jittered diamonds, more lower the RMSE by under 0.1%.
LONG_STEPS = 4
VARIANCE_STEPS = 6
AS_GIVEN = TargetTransform().response


@dataclass(eq=False)
class Part:
    """A term with its prior.

    A term without one is *fine*: it has too many coefficients to factorise, so they are independent, with
    one `variance` (in units of the noise), and are found by conjugate gradients. `settled` says that this
    variance has been tuned, and `freedom` is the part's estimated degrees of freedom.
    """

    term: Term
    prior: Prior | None
    variance: float = 0.05
    settled: bool = False
    freedom: float = 0.0
    coef: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def free(cls, term: Term) -> "Part":
        return cls(term, Prior(np.eye(term.size), {}))

    def values(self, rows: Rows) -> np.ndarray:
        return self.term.values(rows.inputs).combine(self.coef)

    def fresh(self) -> "Part":
        return Part(self.term, self.prior and Prior(self.prior.matrix, self.prior.components))

    @classmethod
    def smooth(cls, term: Term, rows: Rows, centre_levels: bool = True) -> "Part":
        sample = rows.sample(5000)
        shares = sample.shares()
        margins = []
        for factor in term.factors:
            centred = centre_levels or len(term.factors) == 1 or not isinstance(factor.basis, Levels)
            means = factor.values(sample.inputs).column_sums(shares, factor.basis.size) if centred else None
            margins.append(factor.basis.modes(means, alone=len(term.factors) == 1))
        matrix, components = reduce(np.kron, [m.matrix for m in margins]), product_components(margins)
        if "line" in components and "smooth" in components:
            # The other modes are made to hold no slope, so that the line alone answers for it.
            values = term.values(sample.inputs)
            overlaps = values.column_sums(shares * values.combine(matrix[:, 0]), term.size) @ matrix
            matrix[:, 1:] -= np.outer(matrix[:, 0], overlaps[1:] / (overlaps[0] or 1.0))
        return cls(term, Prior(matrix, components))


class PenalisedFit:
    """Minimises the weighted squared error plus each part's penalty. It updates the parts in place."""

    def __init__(
        self, rows: Rows, parts: list[Part], centred: bool = True, response: Response = AS_GIVEN
    ) -> None:
        self.rows, self.parts, self.centred = rows, parts, centred
        self.dense = [part for part in parts if part.prior]
        self.fine = [part for part in parts if not part.prior]
        terms = [part.term for part in self.dense], [part.term for part in self.fine]
        self._stretch_of = lambda own: Stretch(own.design(terms[0]), own.design(terms[1]), *response(own))
        self._own = own = self._stretch_of(rows)
        self.design, self.weights = own.dense, own.weights
        self._columns = dict(zip(self.dense, self.design.columns))
        started = (p.coef if len(p.coef) == p.term.size else np.zeros(p.term.size) for p in self.fine)
        self._fine_coef = np.concatenate([np.empty(0), *started])
        data = rows.data(terms[0], response) if rows.whole else Dataset(own.dense, own.target, own.weights)
        self.moments = data.moments()
        self.smoother = Smoother(self.moments, [part.prior for part in self.dense if part.prior], centred)
        self._centre = self.smoother.moments.mean[: self.design.shape[1]]
        self._target_mean = self._level = float(self.smoother.moments.mean[self.design.shape[1]])

    @property
    def target(self) -> np.ndarray:
        return self._own.target

    def _sum(self, work: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """Of a `Stretch` method, over all rows."""
        if self.rows.whole is None:
            return work(self._own, *arguments)
        stretch_of = self._stretch_of
        return self.rows.reduce(lambda part: work(stretch_of(part), *arguments))

    def _centred_products(self, b: np.ndarray, level: float | None) -> tuple[np.ndarray, float, float]:
        """Of a `Stretch`'s values: their centred products with the dense columns, their mean and their squares."""
        sums = self._sum(Stretch.dense_products, b, level)
        mean = self.centred * sums[-2] / self.moments.weight
        return sums[:-2] - sums[-2] * self._centre, mean, sums[-1] - mean * sums[-2]

    def retarget(self, target: np.ndarray) -> None:
        """Fit another target on the same rows and weights, without reducing the design again."""
        self._own = replace(self._own, target=target)
        self._target_mean = self.centred * float(np.average(target, weights=self.weights))
        self._aim_dense()

    def _aim_dense(self) -> None:
        """Give the dense terms what the fine ones leave of the target."""
        products, mean, squares = self._centred_products(-self._fine_coef, self._target_mean)
        self._level = self._target_mean + mean
        self.smoother.set_target(products, squares + self._fine_coef**2 @ self._fine_precision())

    def tune(self, steps: int, tolerance: float = 0.5) -> "PenalisedFit":
        if self.fine:
            if self._fine_coef.any():
                self._aim_dense()
            self.smoother.solve()
            self._solve_fine()
            for _ in range(VARIANCE_STEPS * any(not part.settled for part in self.fine)):
                moved = self._tune_fine()
                self._solve_fine()
                if moved < 0.002 * self.moments.count:
                    break
        self.smoother.tune(steps, tolerance)
        if self.fine and steps:
            self._solve_fine()
        coef = self.smoother.coefficients()
        self.intercept = self._level - float(self._centre @ coef)
        self._coef = coef
        for parts, design, found in [
            (self.dense, self.design, coef),
            (self.fine, self._own.fine, self._fine_coef),
        ]:
            for part, at in zip(parts, design.columns):
                part.coef = found[at]
        vars(self).pop("fitted", None)
        return self

    @cached_property
    def fitted(self) -> np.ndarray:
        fitted = self.intercept + self.design.matvec(self._coef)
        return fitted + self._own.fine.matvec(self._fine_coef) if self.fine else fitted

    def sum_of_terms(self) -> Additive:
        """What gives `fitted` for any rows."""
        return Additive(
            self.intercept,
            numbered_by_name(Effect(part.term, part.coef.copy()) for part in self.parts),
            TargetTransform(),
        )

    def _fine_precision(self) -> np.ndarray:
        return np.repeat([1 / part.variance for part in self.fine], [part.term.size for part in self.fine])

    @cached_property
    def _fine_sums(self) -> np.ndarray:
        return self._sum(Stretch.fine_sums)

    @property
    def _fine_diagonal(self) -> np.ndarray:
        return self._fine_sums[1]

    def unexplained(self, values: np.ndarray) -> np.ndarray:
        """What the dense terms, at their present smoothness, leave of `values` on the rows in memory."""
        left = values - self.centred * np.average(values, weights=self.weights)
        coef = self.smoother.coefficients(self.design.rmatvec(self._own.weighted(left)))
        return left - self.design.matvec(coef) + self._centre @ coef

    def _unexplained(self, b: np.ndarray) -> np.ndarray:
        """The fine columns' products with what the dense terms leave of `F @ b`."""
        products, mean, _ = self._centred_products(b, None)
        coef = self.smoother.coefficients(products)
        return self._sum(Stretch.fine_products, b, None, coef, mean - self._centre @ coef)

    def _fine_solution(self, right: np.ndarray, enough: float) -> np.ndarray:
        """Conjugate gradients on the Schur complement that the dense terms leave."""
        from scipy.sparse.linalg import LinearOperator, cg

        precision, steps = self._fine_precision(), LONG_STEPS if self.rows.whole else CONJUGATE_STEPS
        shape, diagonal = (len(precision),) * 2, self._fine_diagonal + precision
        system = LinearOperator(shape, lambda b: self._unexplained(b) + precision * b, dtype=float)
        scaling = LinearOperator(shape, lambda r: r / diagonal, dtype=float)
        return cg(system, right, atol=enough, maxiter=steps, M=scaling)[0]

    def _solve_fine(self) -> None:
        coef = self.smoother.coefficients()
        gradient = self._sum(Stretch.fine_products, -self._fine_coef, self._level, coef, -self._centre @ coef)
        gradient -= self._fine_precision() * self._fine_coef
        # In standard errors of a coefficient: with very many rows, more of one is too little to show in a prediction.
        allowed = (
            np.clip(0.01 * (self.moments.count / len(gradient)) ** 0.5, 0.03, 0.3)
            if self.rows.whole
            else 0.03
        )
        enough = allowed * (self.smoother.noise * self._fine_diagonal.sum()) ** 0.5
        self._fine_coef = self._fine_coef + self._fine_solution(gradient, enough)
        self._aim_dense()

    def _tune_fine(self) -> float:
        """MacKay's update, with each part's degrees of freedom estimated by one random probe (Hutchinson).

        Returns about what the old variances cost in deviance.
        """
        moved = 0.0
        root = self._fine_precision() ** 0.5
        probe = np.random.default_rng(self.rows.seed).choice([-1.0, 1.0], len(root))
        right = self._unexplained(probe / root)
        used = probe * root * self._fine_solution(right, 0.03 * float(np.linalg.norm(right)))
        for part, at in zip(self.fine, self._own.fine.columns):
            part.settled, part.freedom = True, max(float(used[at].sum()), 0.0)
            ratio = (
                self._fine_coef[at]
                @ self._fine_coef[at]
                / (self.smoother.noise * part.variance * max(used[at].sum(), 0.5))
            )
            part.variance *= float(np.clip(ratio, 1e-3, 1e3) * np.clip(ratio, 0.5, 2) ** 0.5)
            moved += part.freedom * np.log(np.clip(ratio, 1e-3, 1e3)) ** 2
        return moved

    def fine_uncertainty(self, part: Part) -> np.ndarray:
        """The posterior variance of each coefficient of a fine part, in units of the noise."""
        return 1 / (self._fine_diagonal[self._own.fine.columns[self.fine.index(part)]] + 1 / part.variance)

    def means(self, part: Part) -> np.ndarray:
        """The weighted mean of each of a part's columns."""
        if part.prior:
            return self.moments.mean[self._columns[part]]
        return self._fine_sums[0, self._own.fine.columns[self.fine.index(part)]] / self.moments.weight

    def degrees_of_freedom(self) -> dict[Part, float]:
        return dict(zip(self.dense, self.smoother.degrees_of_freedom().tolist())) | {
            part: part.freedom for part in self.fine
        }

    def expected_error(self) -> float:
        """About the error on new rows, on the scale of the fit."""
        return (
            float(self.smoother.noise * (1 + sum(self.degrees_of_freedom().values()) / self.moments.count))
            ** 0.5
        )

    def leverage(self, most: int) -> np.ndarray:
        """Of a sample of the rows. Exact for dense terms; each fine term is taken to act on what the others leave."""
        rows = self.rows.sample(most)
        weights = 1.0 if self.weights is None else self.weights[self.rows.positions(most)]
        root = np.vstack(
            [np.empty((0, self.smoother.size)), *map(self.smoother.covariance_root, range(len(self.dense)))]
        )
        forms = rows.design([part.term for part in self.dense]).quadratic_forms(root @ root.T, self._centre)
        slack = np.clip(1 - weights * (forms + self.centred / self.moments.weight), 1e-6, 1)
        for part in self.fine:
            own = weights * part.term.values(rows.inputs).squared().combine(self.fine_uncertainty(part))
            slack = 1 / (1 / slack + own / np.maximum(1 - own, 1e-6))
        return 1 - slack
