"""Learning the model that a formula describes. `--model linear`, `ridge` and `lasso` are formulas too."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.inference.coefficients import Coefficients
from regresso.inference.covariance import Influence, matrix_root
from regresso.learners.formula.builder import Builder
from regresso.learners.formula.degrees import tune_degrees
from regresso.learners.learned import Details, Learned
from regresso.learners.options import Options
from regresso.learners.terms.coefficients import conversion_of, reported
from regresso.learners.terms.residuals import Residuals, ResidualSums
from regresso.learners.terms.shrinkage import Shrinkage, Shrunk
from regresso.linalg.designs.terms import TermDesign
from regresso.linalg.factor import Factor, factorise
from regresso.linalg.moments import Moments
from regresso.linear.least_squares.direct import least_squares
from regresso.linear.solution import Evidence, Solution
from regresso.predictors.additive import Additive, Effect, numbered_by_name
from regresso.predictors.intervals import Exact
from regresso.predictors.transform import TargetTransform
from regresso.terms.formula import PENALISED, Formula
from regresso.terms.term import Term
from regresso.validation.curves import Curve
from regresso.validation.scores import root_mean_square

# Past this many columns the factor behind exact intervals would swell the model file.
MOST_EXACT_COLUMNS = 600


def learn_formula(
    formula: Formula, known: Mapping[str, ColumnSchema], options: Options, rows: Rows
) -> Learned:
    transform = TargetTransform.named(formula.transform)
    builder = Builder(formula, known, rows, shrunk=options.model in ("ridge", "lasso"))
    tuned = tune_degrees(builder, transform.response, options)
    terms = builder.terms(tuned.degrees)
    notes = [
        f"Cross-validation chose degree {degree} for `{piece}`." for piece, degree in tuned.degrees.items()
    ]
    if formula.penalised:
        from regresso.learners.formula.smooth_formula import learn_smooth

        penalised = [any(piece.basis in PENALISED for piece in product) for product, _ in terms]
        return learn_smooth(
            [term for _, term in terms],
            penalised,
            rows,
            transform,
            formula.intercept,
            known,
            options.loss,
            notes,
            tuned.curves,
        )
    fit = LinearFit(
        [term for _, term in terms], rows, transform, formula.intercept, options, known, notes, tuned.curves
    )
    fit.solve(tuned.penalty)
    chose = bool(tuned.degrees) or builder.shrunk or options.loss.name != "squared"
    unscored = fit.unscored if transform.function == "identity" else None
    return Learned(fit.predictor, fit.details, left_out=None if chose else fit.left_out, unscored=unscored)


@dataclass
class LinearFit:
    terms: list[Term]
    rows: Rows
    transform: TargetTransform
    intercept: bool
    options: Options
    known: Mapping[str, ColumnSchema]
    notes: list[str]
    curves: list[Curve]
    outliers: np.ndarray | None = field(default=None, init=False)

    def solve(self, penalty: float | None) -> None:
        options, intercept = self.options, self.intercept
        self.design: TermDesign = self.rows.design(self.terms)
        self._own = self.rows.dataset(self.terms, self.transform.response)
        self.data = data = (
            self.rows.data(self.terms, self.transform.response) if self.rows.whole else self._own
        )
        self._robust_root: np.ndarray | None = None
        self._shrunk: Shrunk | None = None
        self._moments: Moments | None = None
        if options.loss.name != "squared":
            self.solution = self._robust()
        elif options.model in ("ridge", "lasso") and self.terms:
            shrinkage = Shrinkage(data, self.rows, self.terms, self.transform.response, options, intercept)
            self._shrunk = found = (
                shrinkage.ridge(penalty) if options.model == "ridge" else shrinkage.lasso(penalty)
            )
            self.solution, self._moments = found.solution, found.moments
            self.curves += [found.curve] if found.curve else []
        else:
            self.solution = least_squares(data, intercept=intercept, factor=factorise(data, intercept))
            self._moments = data.moments() if self.rows.whole else None

    def _robust(self) -> Solution:
        from regresso.linear.robust.huber import huber
        from regresso.linear.robust.quantile import quantile_regression

        loss = self.options.loss
        fit = (
            huber(self._own, intercept=self.intercept)
            if loss.name == "huber"
            else quantile_regression(self._own, loss.quantile, intercept=self.intercept)
        )
        self.outliers = fit.outliers
        if fit.covariance is not None and np.isfinite(fit.covariance).all():
            self._robust_root = matrix_root(fit.covariance)
        return fit.solution

    @property
    def is_plain(self) -> bool:
        return self.options.loss.name == "squared" and not self._shrunk

    @cached_property
    def _residuals(self) -> tuple[Residuals, np.ndarray, ResidualSums]:
        """The way to them, their values on the rows in memory, and their sums over all rows."""
        coef, own = self.solution.coef[:, 0], self._own
        found = Residuals(self.terms, self.transform, own.pilot * self.intercept, coef)
        values, constant = found.on(self.rows), 0.0
        has_no_mean = self.intercept and self.options.loss.name == "squared"
        if has_no_mean:
            constant = float(np.average(values, weights=self.rows.weights))
        elif self.intercept:
            first = (
                own.targets[0, 0] - self.solution.intercept[0] - (self.design.block(slice(0, 1)) @ coef)[0]
            )
            constant = values[0] - first
        found, values = found.less(constant), values - constant
        if not self.rows.whole:
            return found, values, found.sums(self.rows, values)
        sums = (self._moments and found.sums_from(self._moments)) or self.rows.reduce(found.sums)
        mean = has_no_mean * sums.residuals.mean
        return found.less(mean), values - mean, sums.centred(self.transform.unit) if has_no_mean else sums

    @cached_property
    def predictor(self) -> Additive:
        coef, transform = self.solution.coef[:, 0], self.transform
        sample = self.rows.sample(100_000)
        means = sample.design(self.terms).rmatvec(sample.shares())
        few, effects = self.rows.sample(2000).inputs, []
        for term, at in zip(self.terms, self.design.columns):
            spread = root_mean_square(
                term.values(few).combine(coef[at]) - (mean := float(means[at] @ coef[at]))
            )
            effects.append(Effect(term, coef[at], mean, unseen_variance=min(spread, 1e150) ** 2))
        if transform.function != "identity" and self.options.loss.name == "squared":
            sums = self._residuals[2]
            transform = transform.smeared(sums.residuals.size, sums.growth.mean)
        return Additive(float(self.solution.intercept[0]), numbered_by_name(effects), transform)

    @cached_property
    def influence(self) -> Influence:
        assert self.solution.factor is not None
        return Influence.of(self.solution.factor)

    def left_out(self, chosen: np.ndarray) -> np.ndarray | None:
        weights = 1.0 if self.rows.weights is None else self.rows.weights[chosen]
        slack = 1 - weights * self.influence.leverage(self.design, chosen)
        if slack.min() < 1e-6:
            return None
        return self.predictor.transform.predict(
            self._own.targets[chosen, 0] - self._residuals[1][chosen] / slack
        )

    def unscored(self, chosen: np.ndarray) -> tuple[float, ResidualSums]:
        _, values, sums = self._residuals
        return root_mean_square(values[chosen], self.rows.shares()[chosen]), sums

    def details(self) -> Details:
        solution, p = self.solution, self.design.shape[1]
        units = [conversion_of(term, self.known, {}, None, penalised=False) for term in self.terms]
        shared = self.options.model != "ridge"
        notes = self.notes + shared * solution.dependence(
            [term.name for term in self.terms for _ in range(term.size)]
        )
        used, exact, inflation = self._freedom(), None, None
        root, method, dof = (
            self._robust_root,
            f"{self.options.loss.name} sandwich",
            max(self.data.count - used, 0),
        )
        if self.is_plain:
            assert solution.factor is not None
            sigma = self._typical_residual() * (self.data.count / dof) ** 0.5 if dof else np.nan
            root, method, dof = self._plain_root(sigma, dof)
            if root is None or not np.isfinite(sigma):
                notes.append(
                    f"{method.capitalize()} standard errors are undefined: "
                    "too few rows or groups, or a row decides a coefficient alone."
                )
            if np.isfinite(sigma) and p <= MOST_EXACT_COLUMNS:
                exact = Exact(
                    sigma,
                    int(self.data.count - used),
                    self.influence.level,
                    self.influence.centre,
                    self.influence.slopes,
                )
            inflation = self._inflation(solution.factor, units)
            undefined = _undefined(solution.factor, solution.groups)
        else:
            undefined = np.isin(np.arange(-1, p), np.concatenate([np.empty(0, dtype=int), *solution.groups]))
        if self._shrunk:
            method = "none"
            notes.append(
                f"The {self.options.model} penalty is {self._shrunk.penalty:.4g}, on standardised columns. "
                "Shrunken coefficients have no standard errors."
            )
        root = np.full((p + 1, 1), np.nan) if root is None else np.where(undefined[:, None], np.nan, root)
        high = np.append(solution.intercept, solution.coef)
        low = np.zeros_like(high) if solution.low is None else solution.low[:, 0]
        labels, estimates, stderrs = reported(units, self.design.columns, high, low, root)
        shown = slice(0 if self.intercept else 1, None)
        coefficients = Coefficients.of(
            labels[shown],
            estimates[shown],
            stderrs[shown],
            dof,
            method,
            None if inflation is None else inflation[shown],
        )
        if not solution.evidence.converged:
            notes.append("The solver ran out of iterations, so the coefficients are approximate.")
        evidence: Evidence = solution.evidence
        return Details(
            coefficients,
            used,
            evidence,
            curves=self.curves,
            notes=notes,
            outliers=self.outliers,
            exact=exact,
            sums=self._residuals[2],
        )

    def _typical_residual(self) -> float:
        if self.solution.squares is None:
            return self._residuals[2].residuals.size
        return float(self.solution.squares[0] / self.data.count) ** 0.5

    def _freedom(self) -> float:
        if self._shrunk:
            return self._shrunk.freedom + self.intercept
        rank = self.solution.evidence.rank
        return (self.design.shape[1] if rank is None else rank) + self.intercept

    def _plain_root(self, sigma: float, dof: float) -> tuple[np.ndarray | None, str, float]:
        method = self.options.stderr or ("classical" if self.rows.groups is None else "cluster")
        if method == "classical":
            return sigma * self.influence.root, method, dof
        influence, residuals = self.influence, self._residuals[0]
        if method == "hc3":
            meat = self.rows.reduce(lambda part: influence.hc3_meat(*residuals.with_dataset(part)))
            return influence.hc3_root(meat), method, dof
        sums = self.rows.reduce(
            lambda part: influence.cluster_sums(*residuals.with_dataset(part), part.groups)
        )
        return influence.cluster_root(sums, self.data.count), method, len(sums.clusters) - 1

    def _inflation(self, factor: Factor, units: list) -> np.ndarray:
        """Each reported coefficient's variance, over what it would be were its column unrelated to the others."""
        root, slopes, found = factor.root(), self.influence.slopes, [np.array([np.nan])]
        slopes = np.where(_undefined(factor, self.solution.groups)[1:, None], np.nan, slopes)
        for own, at in zip(units, self.design.columns):
            matrix = own.matrix.astype(np.float64)
            columns = root[:, at] / matrix if matrix.ndim == 1 else root[:, at] @ np.linalg.inv(matrix)
            lengths = np.hypot.reduce(columns, axis=0, initial=0.0) * np.hypot.reduce(
                own.convert(slopes[at])[0], axis=1, initial=0.0
            )
            found.append(lengths**2)
        return np.concatenate(found)


def _undefined(factor: Factor, groups: list[np.ndarray]) -> np.ndarray:
    """Which of `[intercept, coef]` the data do not determine."""
    undefined = np.ones(factor.n_features + 1, dtype=bool)
    undefined[1 + factor.basis] = False
    for group in groups:
        undefined[1 + group] = True
    centre = factor.shift + factor.offset
    constants = centre[factor.dependent] - centre[factor.basis] @ factor.combinations
    undefined[0] = (np.abs(constants) > 1e-9 * factor.norms[factor.dependent] / factor.weight**0.5).any()
    return undefined
