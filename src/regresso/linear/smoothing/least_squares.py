"""Penalised least squares with every term's smoothness chosen by restricted maximum likelihood.

It minimises `sum(w * (y - b - X @ coef - F @ fine)**2)` plus each term's penalty. The dense columns `X` are
reduced to moments and factorised. The fine ones `F` are found by conjugate gradients, on what `X` leaves.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from regresso.linalg.conjugate_gradients import conjugate_gradients
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import densify
from regresso.linalg.moments import Moments, RowMoments
from regresso.linear.smoothing.fine import (
    FinePrior,
    dense_layer,
    dense_products,
    fine_products,
    fine_sums,
    layers,
)
from regresso.linear.smoothing.reml import Posterior, Prior, slices_of
from regresso.objectives.objective import RowValues

# The dual is quicker from so many columns, given so many to a row.
DUAL_COLUMNS, DUAL_RATIO = 300, 1.5
CONJUGATE_STEPS = 12
# Each step takes two passes over a long table. On jittered diamonds, more lower the RMSE by under 0.1%.
STREAMED_CONJUGATE_STEPS = 4
# The fine coefficients are solved to this share of their standard errors. In a stream it may rise to the second
# figure, because with very many rows to a coefficient even that is too little to show in a prediction.
FINE_TOLERANCE, STREAMED_FINE_TOLERANCE = 0.03, 0.3
VARIANCE_STEPS = 6
# The fine variances are tuned once an update gains less deviance than this for each row.
LEAST_VARIANCE_GAIN = 0.002


def _moments(data: Data) -> Moments:
    """A short and wide table keeps its rows, so that the posterior can work in the dual."""
    if not (isinstance(data, Dataset) and data.n_features > max(DUAL_COLUMNS, DUAL_RATIO * data.n_rows)):
        return data.moments()
    shift, every = data.pilot, slice(0, data.n_rows)
    values = np.hstack([densify(data.design.block(every, data.x_shift(shift))), data.targets - shift[-1]])
    if not np.isfinite(values).all():
        data.require_finite()
    return RowMoments(values, data.weighted(np.ones(data.n_rows)), shift, data.n_features)


class PenalisedLeastSquares:
    """The parts of `data` have a `LayeredDesign`. The priors are updated in place."""

    def __init__(
        self,
        data: Data,
        priors: list[Prior],
        fine: list[FinePrior],
        centred: bool = True,
        design_effect: float = 1.0,
    ) -> None:
        self.data, self.fine, self.centred = data, fine, centred
        width = sum(len(prior.matrix) for prior in priors)
        self.moments = _moments(data.map(dense_layer, width))
        self.posterior = Posterior(self.moments, priors, centred, design_effect)
        self.fine_columns = slices_of([prior.size for prior in fine])
        starts = (prior.coef if len(prior.coef) == prior.size else np.zeros(prior.size) for prior in fine)
        self.fine_coef = np.concatenate([np.empty(0), *starts])
        self.centre = self.posterior.moments.mean[:width]
        # The fit at the dense columns' means. It is the target's mean less that of the fine terms.
        self._target_mean = self.level = float(self.posterior.moments.mean[width])

    def retarget(self, data: Data) -> None:
        """Fit another target on the same rows and weights, without reducing the design again."""
        self.data, self._target_mean = data, self.level
        self._aim_dense()

    def tune(self, steps: int, tolerance: float = 0.5) -> None:
        """Solve, with up to `steps` updates of the smoothness, until one gains less deviance than `tolerance`."""
        if self.fine:
            if self.fine_coef.any():
                self._aim_dense()
            self.posterior.solve()
            self._solve_fine()
            for _ in range(0 if all(prior.is_tuned for prior in self.fine) else VARIANCE_STEPS):
                gain = self._tune_fine()
                self._solve_fine()
                if gain < LEAST_VARIANCE_GAIN * self.moments.count:
                    break
        self.posterior.tune(steps, tolerance)
        if self.fine and steps:
            self._solve_fine()
        self.set_fine(self.fine_coef)

    def set_fine(self, coef: np.ndarray) -> None:
        self.fine_coef = coef
        for prior, at in zip(self.fine, self.fine_columns):
            prior.coef = coef[at]

    def solution(self) -> tuple[float, np.ndarray]:
        """The intercept, and the coefficients of the dense columns and then the fine ones."""
        coef = self.posterior.coefficients()
        return self.level - float(self.centre @ coef), np.append(coef, self.fine_coef)

    def smooth(self, other: Data) -> RowValues:
        """The fit of the dense terms, at their present smoothness, to another target on the same rows."""
        products, mean, _ = self._centred_products(other, np.zeros(len(self.fine_coef)), 0.0)
        coef = self.posterior.coefficients(products)
        constant = mean - self.centre @ coef
        return lambda part: layers(part).dense.matvec(coef) + constant

    def solve(
        self, total: float, modes: np.ndarray, fine: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Solve the penalised normal equations for any right-hand side, and give the solution in its three parts.

        The parts belong to the constant, the dense terms' centred modes and the fine columns.
        """
        level = self.centred * total / self.moments.weight
        if not self.fine:
            return level, self.posterior.solve_modes(modes), fine
        coef = self.posterior.to_columns(self.posterior.solve_modes(modes))
        right = fine + self._sum(fine_products, np.zeros(len(fine)), None, coef, level - self.centre @ coef)
        found = self._fine_solution(right, FINE_TOLERANCE * float(np.linalg.norm(right)))
        products, mean, _ = self._centred_products(self.data, found, None)
        return level - mean, self.posterior.solve_modes(modes - self.posterior.to_modes(products)), found

    def _sum(self, work: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        return self.data.reduce(lambda part: work(part, *arguments))

    def _centred_products(
        self, data: Data, b: np.ndarray, level: float | None
    ) -> tuple[np.ndarray, float, float]:
        """Of the values that `fine.py` describes: their centred products with `X`, their mean and their squares."""
        sums = data.reduce(lambda part: dense_products(part, b, level))
        mean = self.centred * sums[-2] / self.moments.weight
        return sums[:-2] - sums[-2] * self.centre, mean, sums[-1] - mean * sums[-2]

    def _aim_dense(self) -> None:
        """Give the dense terms what the fine ones leave of the target."""
        products, mean, squares = self._centred_products(self.data, -self.fine_coef, self._target_mean)
        self.level = self._target_mean + mean
        self.posterior.set_target(products, squares + self.fine_coef**2 @ self.fine_precision())

    def fine_precision(self) -> np.ndarray:
        return np.repeat([1 / prior.variance for prior in self.fine], [prior.size for prior in self.fine])

    @cached_property
    def _fine_sums(self) -> np.ndarray:
        return self._sum(fine_sums) if self.fine else np.empty((2, 0))

    def fine_variances(self) -> np.ndarray:
        """Each fine coefficient's posterior variance in units of the noise, were all others known."""
        return 1 / (self._fine_sums[1] + self.fine_precision())

    def column_means(self) -> np.ndarray:
        return np.append(self.moments.mean[: len(self.centre)], self._fine_sums[0] / self.moments.weight)

    def degrees_of_freedom(self) -> np.ndarray:
        """Of each dense term, and then each fine one."""
        return np.append(self.posterior.degrees_of_freedom(), [prior.freedom for prior in self.fine])

    def _schur_product(self, b: np.ndarray) -> np.ndarray:
        """The fine columns' products with what the dense terms leave of `F @ b`."""
        products, mean, _ = self._centred_products(self.data, b, None)
        coef = self.posterior.coefficients(products)
        return self._sum(fine_products, b, None, coef, mean - self.centre @ coef)

    def _fine_solution(self, right: np.ndarray, enough: float) -> np.ndarray:
        precision, variances = self.fine_precision(), self.fine_variances()
        steps = CONJUGATE_STEPS if isinstance(self.data, Dataset) else STREAMED_CONJUGATE_STEPS
        return conjugate_gradients(
            lambda b: self._schur_product(b) + precision * b,
            right,
            enough,
            steps,
            goal=1.0,
            precondition=lambda residual: residual * variances,
        ).x

    def _solve_fine(self) -> None:
        coef = self.posterior.coefficients()
        gradient = self._sum(fine_products, -self.fine_coef, self.level, coef, -self.centre @ coef)
        gradient -= self.fine_precision() * self.fine_coef
        allowed = FINE_TOLERANCE
        if not isinstance(self.data, Dataset):
            in_proportion = 0.01 * (self.moments.count / len(gradient)) ** 0.5
            allowed = float(np.clip(in_proportion, FINE_TOLERANCE, STREAMED_FINE_TOLERANCE))
        enough = allowed * (self.posterior.noise * self._fine_sums[1].sum()) ** 0.5
        self.fine_coef = self.fine_coef + self._fine_solution(gradient, enough)
        self._aim_dense()

    def _tune_fine(self) -> float:
        """MacKay's update, with each term's degrees of freedom estimated by one random probe (Hutchinson).

        Returns about what the old variances cost in deviance.
        """
        root = self.fine_precision() ** 0.5
        probe = np.random.default_rng(0).choice([-1.0, 1.0], len(root))
        right = self._schur_product(probe / root)
        used = probe * root * self._fine_solution(right, FINE_TOLERANCE * float(np.linalg.norm(right)))
        gain = 0.0
        for prior, at in zip(self.fine, self.fine_columns):
            prior.is_tuned = True
            prior.freedom = max(float(used[at].sum()), 0.0)
            expected = self.posterior.noise * prior.variance * max(prior.freedom, 0.5)
            ratio = float(np.clip(self.fine_coef[at] @ self.fine_coef[at] / expected, 1e-3, 1e3))
            # The plain update converges slowly from one side, so a small one is taken half as far again.
            prior.variance *= ratio * float(np.clip(ratio, 0.5, 2)) ** 0.5
            gain += prior.freedom * np.log(ratio) ** 2
        return gain
