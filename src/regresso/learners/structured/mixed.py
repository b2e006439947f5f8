"""Learning a formula with random intercepts and slopes."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy import sparse
from scipy.linalg import block_diag

from regresso import notes
from regresso.data.designs import design_of
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.errors import DataError, FormulaError
from regresso.inference import sandwich
from regresso.inference.covariance import Covariance
from regresso.learners.details import Details
from regresso.learners.learned import Learned
from regresso.learners.structured.groupings import Coder, factors_of
from regresso.learners.structured.layout import plain_terms
from regresso.learners.task import Task
from regresso.learners.terms.analysis import analysis_of, quartiles_of
from regresso.learners.terms.coefficients import conversion_of
from regresso.learners.terms.describe import MOST_STORED_COLUMNS, coefficients_of, notes_of
from regresso.learners.terms.effects import effects_of
from regresso.learners.terms.family.likelihood import log_weights, with_criteria
from regresso.learners.terms.fit import MEAN_ROWS, TermFit
from regresso.learners.terms.fitter import fit_terms
from regresso.learners.terms.problem import Problem
from regresso.learners.terms.uncertainty import Uncertainty, scores_of
from regresso.linalg.designs.design import densify
from regresso.linear.grouped.mixed import Block, MixedModel, Products, Profile, Satterthwaite
from regresso.linear.solution import Evidence
from regresso.modelfile.results import Component, Statistics
from regresso.predictors.additive import Additive, Effect
from regresso.runtime.threads import serial_blas
from regresso.terms.formula import Formula, Grouping, grouping_name
from regresso.terms.term import Factor, Term
from regresso.validation.scores import Spread, r_squared

# The search takes differences in every variance and covariance, so its time grows with their number squared.
MOST_PARAMETERS = 40
# More numbers than this would swell the model file. Without them the band for the mean is wider than it need be.
MOST_TIES = 200_000
# A column adds nothing to a group's other effects if they leave under this share of its squares.
LEAST_LEFT = 1e-12


@dataclass(frozen=True)
class _Varying:
    """What varies by one grouping: `terms`, of which None is the intercept. Their columns are fitted times `scaling`.

    That makes those which are correlated orthonormal, so that the search does not depend on their units.
    """

    name: str
    factor: Factor
    terms: list[Term | None]
    labels: list[str]
    pattern: np.ndarray
    scaling: np.ndarray

    @property
    def block(self) -> Block:
        return Block(self.factor.basis.size, self.pattern)

    def columns(self, rows: Rows) -> np.ndarray:
        parts = [
            term.values(rows.inputs).dense(term.size) if term else np.ones((1, rows.count))
            for term in self.terms
        ]
        return np.vstack(parts).T @ self.scaling


def _varying(task: Task, training: Training, grouping: Grouping, factor: Factor) -> _Varying:
    terms: list[Term | None] = []
    patterns, name = [], grouping_name(grouping)
    for own in (own for own in task.written.random if own.grouping == grouping):
        if any(piece.basis == "poly" for product in own.products for piece in product):
            raise FormulaError(
                "In a random effect, write a polynomial's powers out, as in `(1 + x + x^2 | g)`."
            )
        built = plain_terms(Formula(task.target, None, own.products, own.intercept), task, training)
        new = [None] * own.intercept + [
            term.term for term in built if term.term.arguments[0].operation != "missing"
        ]
        sizes = [term.size if term else 1 for term in new]
        patterns += [np.tri(size) for size in ([sum(sizes)] if own.correlated else sizes)]
        terms += new
    labels = [
        label
        for term in terms
        for label in (conversion_of(term, task.schemas, {}, None, False).labels if term else ["intercept"])
    ]
    pattern = block_diag(*patterns).astype(bool)
    found, rows = (
        _Varying(name, factor, terms, labels, pattern, np.eye(len(pattern))),
        training.rows(MEAN_ROWS),
    )
    scaled = found.columns(rows) * np.sqrt(rows.shares())[:, None]
    ends = np.cumsum([0, *map(len, patterns)])
    roots = [np.linalg.qr(scaled[:, start:stop])[1] for start, stop in pairwise(ends)]
    R = block_diag(*roots)
    if (
        len(set(labels)) < len(labels)
        or R.shape != pattern.shape
        or not (R.diagonal() ** 2 > LEAST_LEFT * np.square(R).sum(axis=0)).all()
    ):
        raise FormulaError(
            f"The random effects of `{name}` repeat each other, or one of their columns is constant."
        )
    if not 1 < factor.basis.size < training.count:
        raise DataError(
            f"A random effect needs at least two levels, and some with several rows; `{name}` has "
            f"{factor.basis.size:,} in {training.count:,} rows."
        )
    return dataclasses.replace(found, scaling=np.linalg.inv(R))


def _design(varying: list[_Varying], coder: Coder, rows: Rows) -> sparse.csr_array:
    blocks, codes = [], coder.codes(rows)
    for own, levels, start in zip(varying, codes, coder.edges):
        width = own.block.width
        places = (levels - start).astype(np.int64)[:, None] * width + np.arange(width)
        entries = own.columns(rows).ravel(), places.ravel(), np.arange(rows.count + 1) * width
        blocks.append(sparse.csr_array(entries, (rows.count, own.block.levels * width)))
    return sparse.hstack(blocks, "csr")


@dataclass(frozen=True)
class _Columns:
    """`Z`, and `[U, r]`: the whitened terms and the residuals of least squares, which lose no digits in products."""

    random_of: Callable[[Rows], sparse.csr_array]
    terms: list[Term]
    unit: Covariance
    residuals_of: Callable[[Rows], np.ndarray]
    size: float

    def fixed(self, rows: Rows) -> np.ndarray:
        U = self.unit.whitened(design_of(rows, self.terms), slice(0, rows.count))
        return np.column_stack(
            [densify(U)[:, 0 if self.unit.level else 1 :], self.residuals_of(rows) / self.size]
        )

    def products(self, rows: Rows) -> Products:
        Z, X = self.random_of(rows), self.fixed(rows)
        if rows.weights is not None:
            Z, X = sparse.diags_array(np.sqrt(rows.weights)) @ Z, X * np.sqrt(rows.weights)[:, None]
        return Products(sparse.csr_array(Z.T @ Z), Z.T @ X, X.T @ X)

    def residuals(self, coef: np.ndarray, effects: np.ndarray, rows: Rows) -> np.ndarray:
        return self.size * (self.fixed(rows) @ np.append(-coef, 1.0) - self.random_of(rows) @ effects)


class _MixedFit:
    def __init__(self, task: Task, training: Training) -> None:
        self.task, self.training, formula = task, training, task.written
        terms = plain_terms(formula, task, training)
        plain = fit_terms(
            Problem(
                training, terms, transform=task.transform, intercept=formula.intercept, offset=formula.offset
            )
        )
        factors = factors_of(formula.groupings, training)
        self.written = [_varying(task, training, *pair) for pair in zip(formula.groupings, factors)]
        fixed = {
            term.term.factors[0].arguments
            for term in terms
            if len(term.term.factors) == 1 and term.term.has_levels
        }
        if both := [own.name for own in self.written if own.factor.arguments in fixed and None in own.terms]:
            raise FormulaError(
                f"`{both[0]}` has fixed effects, which leave nothing for a random intercept. Keep one."
            )
        self.varying = sorted(self.written, key=lambda own: -own.block.levels * own.block.width)
        if (count := sum(own.pattern.sum() for own in self.varying)) > MOST_PARAMETERS:
            raise FormulaError(
                f"The random effects have {count:,} variances and covariances, and the limit is {MOST_PARAMETERS}. "
                "Use fewer, or `||` for none between terms."
            )
        unit, coder = plain.unit_covariance, Coder([own.factor for own in self.varying])
        assert unit is not None
        if training.count <= plain.freedom or not plain.sums.residuals.size:
            raise DataError("The fixed terms fit every row exactly, which leaves nothing for random effects.")
        coder.require_room(max(own.block.width for own in self.varying) * (unit.rank + 2))
        random_of = partial(_design, self.varying, coder)
        self.columns = _Columns(
            random_of, plain.problem.dense_terms, unit, plain.residuals_of.on, plain.sums.residuals.size
        )
        self.model = MixedModel(
            [own.block for own in self.varying], training.reduce(self.columns.products), training.count
        )
        self.parameters, self.converged = self.model.best(restricted=True)
        self.profile: Profile = self.model.profile(self.parameters)
        self.noise = self.columns.size * float(self.profile.squares / (training.count - plain.freedom)) ** 0.5
        assert self.profile.effects is not None
        self.effects, self.variances, self.freedom = self.profile.effects(np.append(-self.profile.coef, 1.0))
        self.fixed, self.plain_sums = self._moved(plain), plain.sums
        self.residuals_of = partial(self.columns.residuals, self.profile.coef, self.effects)

    def _padded(self, values: np.ndarray) -> np.ndarray:
        """With the intercept's coordinate, also where the model has none."""
        return np.pad(values, [(int(not self.columns.unit.level), 0)] * values.ndim)

    def _moved(self, plain: TermFit) -> TermFit:
        """Least squares, with the coefficients of the mixed model."""
        step = replace(self.columns.unit, sigma=self.columns.size).root() @ self._padded(self.profile.coef)
        evidence = Evidence(
            "profiled REML",
            "the formula has random effects",
            plain.solution.evidence.rank,
            converged=self.converged,
        )
        solution = dataclasses.replace(
            plain.solution,
            intercept=plain.solution.intercept + step[0],
            coef=plain.solution.coef + step[1:, None],
            low=None,
            evidence=evidence,
        )
        return TermFit(plain.problem, solution, plain.objective, plain.freedom)

    def covariance_of(self, own: _Varying) -> np.ndarray:
        """Of one level's effects, in the columns' own units."""
        root = self.noise * own.scaling @ self.profile.factors[self._place(own)]
        return root @ root.T

    def _place(self, own: _Varying) -> int:
        return next(at for at, other in enumerate(self.varying) if other is own)

    def random_effects(self, first_id: int) -> list[Effect]:
        found: list[Effect] = []
        few = self.training.rows(MEAN_ROWS)
        for own in self.written:
            at = self._place(own)
            span, shape = slice(*self.model.starts[at : at + 2]), (own.block.levels, own.block.width)
            values = self.columns.size * self.effects[span].reshape(shape) @ own.scaling.T
            # The fitted columns are orthonormal, so their variances add up to that of an average row.
            fitted_variances = self.variances[span].reshape(shape).sum(axis=1)
            whole, start = self.noise**2 * np.square(self.profile.factors[at]).sum(), 0
            for term in own.terms:
                size, is_first = term.size if term else 1, not start
                name = f"({term.name if term else 1} | {own.name})"
                built = Term(name, (own.factor, *(term.factors if term else ())))
                squares = few.shares() @ np.square(term.values(few.inputs).value).sum(axis=0) if term else 1.0
                deviations = self.noise * np.sqrt(np.repeat(fitted_variances / squares, size)) * is_first
                found.append(
                    Effect(
                        built,
                        values[:, start : (start := start + size)].ravel(),
                        unseen_variance=float(whole) * is_first,
                        variances={"fine": float(whole / self.noise**2)},
                        term_id=first_id + len(found),
                        deviations=deviations,
                    )
                )
        return found

    def ties(self) -> np.ndarray | None:
        """How much of each whitened column the random effects would take up, as `Covariance.ties` has it."""
        width, effects_of = len(self.profile.coef), self.profile.effects
        if effects_of is None or not 0 < len(self.effects) * width <= MOST_TIES:
            return None
        taken, found = np.column_stack([effects_of(own)[0] for own in np.eye(width, width + 1)]), []
        for own in self.written:
            at = self._place(own)
            by_level = own.scaling @ taken[slice(*self.model.starts[at : at + 2])].reshape(
                own.block.levels, -1, width
            )
            ends = np.cumsum([0, *(term.size if term else 1 for term in own.terms)])
            found += [by_level[:, start:stop].reshape(-1, width) for start, stop in pairwise(ends)]
        return np.pad(np.vstack(found), [(0, 0), (int(not self.columns.unit.level), 0)])

    def components(self) -> tuple[Component, ...]:
        found = []
        for own in self.written:
            covariance, levels = self.covariance_of(own), own.block.levels
            deviations = np.sqrt(covariance.diagonal())
            for at, label in enumerate(own.labels):
                correlations = tuple(
                    float(covariance[at, j] / (deviations[at] * deviations[j]))
                    if own.pattern[at, j] and deviations[at] * deviations[j]
                    else None
                    for j in range(at)
                )
                found.append(Component(own.name, levels, label, float(deviations[at]), correlations))
        return tuple(found)

    def uncertainty(self) -> Uncertainty:
        unit, errors, bread, count = (
            self.columns.unit,
            self.task.options.errors,
            self.profile.bread,
            self.training.count,
        )
        unit = unit if unit.level else replace(unit, means=self.fixed.column_means)
        if errors.kind == "classical":
            dofs_of, first = Satterthwaite(self.model, self.parameters), int(not unit.level)
            covariance = replace(unit, meat=self._padded(self.noise * bread))
            return Uncertainty(
                covariance, "satterthwaite", count - self.fixed.freedom, lambda root: dofs_of(root[:, first:])
            )
        dataset_of, residuals_of = self.fixed.problem.dataset_of, self.residuals_of

        def over_rows(work: Callable[[sandwich.Scores], Any]) -> Any:
            return self.training.reduce(
                lambda rows: work(scores_of(rows, dataset_of(rows), residuals_of(rows)))
            )

        variance = sandwich.variance_of(errors, unit, over_rows, count, self.fixed.freedom)
        root = sandwich.meat(variance.matrix)
        meat = None if root is None else self._padded(bread @ bread.T) @ root
        return Uncertainty(replace(unit, meat=meat), variance.method, variance.dof, notes=variance.notes)


def _figures(fit: _MixedFit, details: Details) -> dict[str, float]:
    """The likelihood is maximised again without restriction, so that models with other terms can be compared."""
    training, model, plain = fit.training, fit.model, fit.fixed
    logs = 0.0 if training.sample.weights is None else training.reduce(log_weights)
    in_units, parameters = 2 * np.log(fit.columns.size), plain.freedom + len(fit.parameters)
    deviance = model.deviance(False, model.best(False, fit.parameters)[0])
    deviance += training.count * in_units - logs
    details.likelihood = with_criteria(
        deviance, fit.noise**2 * fit.task.unit_weight, -deviance / 2, parameters, training.count
    )
    factor = plain.solution.factor
    assert factor is not None
    of_terms = 2 * np.log(np.abs(factor.R.diagonal())).sum() + np.log(factor.weight) * factor.centred
    restricted = (
        fit.profile.deviance(training.count, True) + (training.count - plain.freedom) * in_units - logs
    )
    return {"parameters": float(parameters), "reml_criterion": float(restricted + of_terms)}


@serial_blas()
def _details(fit: _MixedFit, effects: tuple[Effect, ...], residuals: Spread) -> Details:
    task, training, plain, uncertainty = fit.task, fit.training, fit.fixed, fit.uncertainty()
    fixed = effects[: len(plain.problem.terms)]
    analysis = analysis_of(plain, fixed, task.options.errors, uncertainty)
    coefficients = coefficients_of(plain, fixed, task.schemas, uncertainty, analysis)
    freedom = float(min(plain.freedom + fit.freedom, training.count - 2))
    details = Details(
        coefficients, freedom, plain.solution.evidence, notes=notes_of(plain, fixed, task, uncertainty)
    )
    sample = training.sample
    details.analysis = replace(
        analysis,
        residuals=() if training.is_streamed else quartiles_of(fit.residuals_of(sample), sample.weights),
        components=fit.components(),
        figures=_figures(fit, details),
    )
    r2 = r_squared(residuals.size, fit.plain_sums.target.deviation)
    details.statistics = Statistics(training.count, 0, freedom, r2, None, fit.noise)
    singular = [
        own.name for own, factor in zip(fit.varying, fit.profile.factors) if not factor.diagonal().all()
    ]
    details.notes += [notes.singular_effects(singular)] * bool(singular)
    if len(uncertainty.covariance.centre) <= MOST_STORED_COLUMNS:
        variances = [np.square(np.asarray(effect.deviations) / fit.noise) for effect in effects[len(fixed) :]]
        details.covariance = replace(
            uncertainty.covariance, sigma=fit.noise, fine=np.concatenate(variances), ties=fit.ties()
        )
    return details


@serial_blas()
def learn_mixed(task: Task, training: Training) -> Learned:
    fit, transform = _MixedFit(task, training), task.transform
    fixed, residuals_of = effects_of(fit.fixed), fit.residuals_of
    effects = (*fixed, *fit.random_effects(len(fixed)))

    def spreads(rows: Rows) -> np.ndarray:
        values = residuals_of(rows)
        return np.array(
            [Spread.of(own, rows.weights) for own in (values, transform.growth(values))], dtype=object
        )

    residuals, growth = training.reduce(spreads)
    smeared = transform
    if transform.function != "identity":
        smeared = transform.smeared(residuals.size, growth.mean, training.target_range()[0] < 0)
    predictor = Additive(fit.fixed.intercept, effects, smeared, offset=task.written.offset)
    return Learned(predictor, partial(_details, fit, effects, residuals), expected_error=fit.noise)
