"""A fit of terms, whichever solver found it. `effects.py` makes a predictor of it, and `describe.py` a report."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from regresso.data.rows import Rows
from regresso.inference.covariance import Covariance
from regresso.learners.terms.problem import Problem
from regresso.learners.terms.residuals import Residuals, ResidualSums
from regresso.linalg.moments import Moments
from regresso.linear.solution import Solution
from regresso.notes import Note
from regresso.objectives.objective import Objective
from regresso.validation.curves import Curve
from regresso.validation.scores import root_mean_square

# The columns' means only centre the effects for display, and so many rows give them well enough.
MEAN_ROWS = 100_000
# A term's variance only widens the intervals of unusual rows, so it needs still fewer.
VARIANCE_ROWS = 2000
# A deviation above this would overflow when squared.
LARGEST_DEVIATION = 1e150


@dataclass
class TermFit:
    """`objective` has the scale that was found, and `freedom` counts the intercept.

    `moments` are those of all rows, if the solver made them. `curves` and `notes` tell how it was tuned.
    `curvature` is the mean over the rows by which a robust loss's scores were made into a working target.
    `held` has a row for each combination of the coefficients that a constraint holds at zero.
    """

    problem: Problem
    solution: Solution
    objective: Objective
    freedom: float
    moments: Moments | None = None
    curves: list[Curve] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    curvature: float = 1.0
    held: np.ndarray | None = None

    # Does a penalty shrink the coefficients, so that standard errors must allow for its bias?
    is_penalised = False

    @property
    def intercept(self) -> float:
        return float(self.solution.intercept[0])

    @property
    def coef(self) -> np.ndarray:
        return self.solution.coef[:, 0]

    @cached_property
    def unit_covariance(self) -> Covariance | None:
        """The covariance for noise that is still unknown. Ridge and the lasso have none."""
        if not self.solution.factor:
            return None
        unit = Covariance.of(self.solution.factor)
        return unit if self.held is None else unit.holding(self.held)

    def term_freedom(self) -> np.ndarray | None:
        """The effective degrees of freedom of each term, where they are not simply its columns."""
        return None

    def own_deviations(self, term: int) -> np.ndarray | None:
        """For a term with a prior, the standard errors of its coefficients were the other terms known."""
        return None

    @cached_property
    def column_means(self) -> np.ndarray:
        training = self.problem.training.subsample(MEAN_ROWS)
        return training.designs.design(self.problem.dense_terms).rmatvec(training.sample.shares())

    def term_variances(self) -> list[float]:
        """How far off each term may be in a row for which it has no value, such as one with an unseen level."""
        inputs, variances = self.problem.training.rows(VARIANCE_ROWS).inputs, []
        for term, at in zip(self.problem.dense_terms, self.problem.columns):
            values = term.values(inputs).combine(self.coef[at]) - self.column_means[at] @ self.coef[at]
            variances.append(min(root_mean_square(values), LARGEST_DEVIATION) ** 2)
        return variances

    @cached_property
    def _uncentred_residuals(self) -> Residuals:
        problem = self.problem
        shift = problem.sample.pilot * problem.intercept
        terms = [term.term for term in problem.terms]
        shift = np.concatenate([shift[:-1], np.zeros(len(self.coef) + 1 - len(shift)), shift[-1:]])
        if problem.aim.family:  # Its fitted values are on another scale than its target.
            shift[-1] = self.intercept + shift[:-1] @ self.coef
        constant = float((self.intercept - shift[-1]) + shift[:-1] @ self.coef)
        return Residuals(terms, problem.transform, shift, self.coef, constant, problem.offset)

    @cached_property
    def _residuals(self) -> tuple[Residuals, np.ndarray, ResidualSums]:
        problem, training, found = self.problem, self.problem.training, self._uncentred_residuals
        values = found.on(training.sample, None if problem.fine_terms else problem.design)
        if training.is_streamed:
            sums = (self.moments and found.sums_from(self.moments)) or training.reduce(found.sums)
        else:
            sums = found.sums(training.sample, values)
        if not (problem.intercept and self.objective.is_quadratic and not problem.reweighted):
            return found, values, sums
        # These residuals average zero, so their mean is the rounding of the intercept.
        mean = sums.residuals.mean
        return (
            replace(found, constant=found.constant + mean),
            values - mean,
            sums.centred(problem.transform.unit),
        )

    @property
    def residuals_of(self) -> Residuals:
        """The way to the residuals of any rows, on the scale where terms add."""
        return self._residuals[0] if self.objective.is_quadratic else self._uncentred_residuals

    @property
    def residuals(self) -> np.ndarray:
        """Those of the sample."""
        return self._residuals[1]

    @property
    def sums(self) -> ResidualSums:
        """Over all rows."""
        return self._residuals[2]

    @cached_property
    def _pearson_noise(self) -> float:
        objective, dataset_of, residuals_of = self.objective, self.problem.dataset_of, self.residuals_of

        def squares(rows: Rows) -> float:
            part = dataset_of(rows)
            fitted = residuals_of.fitted(rows)
            working = objective.on(part).working(part, fitted, 1.0)
            return float(working.weighted(np.square(working.targets[:, 0] - fitted)).sum())

        training = self.problem.training
        return (training.reduce(squares) / (training.count - self.freedom)) ** 0.5

    def noise(self) -> float | None:
        """The deviation of the working target's noise in a row of average weight, if any rows are left to tell it."""
        count = self.problem.training.count
        if count <= self.freedom:
            return None
        if not self.objective.depends_on_residual:
            return self._pearson_noise
        if self.solution.squares is None:
            return self.sums.residuals.size * (count / (count - self.freedom)) ** 0.5
        return float(self.solution.squares[0] / (count - self.freedom)) ** 0.5
