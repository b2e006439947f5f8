"""Plain least squares for each of many groups at once, and any one of those fits as a model of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from msgspec.structs import replace
from scipy.special import stdtrit

from regresso import notes
from regresso.bases import Levels
from regresso.data.schema import ColumnSchema
from regresso.data.training import Training
from regresso.inference.coefficients import Coefficients, t_columns
from regresso.inference.covariance import Covariance
from regresso.inference.wald import Estimates
from regresso.learners.options import Options
from regresso.learners.task import Task
from regresso.learners.terms.coefficients import Conversion, conversion_of, widths_of
from regresso.learners.terms.family.likelihood import of_normal
from regresso.learners.terms.problem import Aim
from regresso.modelfile.record import ModelRecord, Stack
from regresso.modelfile.results import Analysis, Statistics, TermSummary
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.intervals import NoiseByWeight, StudentIntervals
from regresso.predictors.stacked import Stacked
from regresso.runtime.threads import map_pieces
from regresso.terms.expression import Inputs, column
from regresso.terms.formula import Piece
from regresso.terms.term import Factor
from regresso.validation.scores import r_squared

# A row keeps a relation that holds among its group's columns if it does so to this share.
SAME_VALUE = 1e-7

Failures = list[tuple[float, int, str]]


def _is_not_zero(parts: np.ndarray) -> np.ndarray:
    """Is each row's sum more than its rounding?"""
    return np.abs(parts.sum(axis=1)) > SAME_VALUE * np.abs(parts).sum(axis=1)


def can_stack(task: Task, is_textbook: bool) -> bool:
    """Is each group's fit, with all that is reported of it, a matter of its moments?"""
    options, formula, transform = task.options, task.written, task.transform
    is_plain = not (formula.penalised or formula.open_polynomials or formula.is_structured or formula.offset)
    is_simple = options.errors.kind == "classical" and not (
        options.exposure or options.known_errors or options.time or options.directions
    )
    has_plain_scale = transform.function == "identity" or (
        transform.function == "log" and not transform.shift
    )
    has_gaps = any(schema.gaps for schema in task.schemas.values())
    is_least_squares = is_textbook and options.objective.is_quadratic and options.folds == "none"
    return is_least_squares and is_plain and is_simple and has_plain_scale and not (has_gaps or options.group)


def fit_stack(task: Task, training: Training) -> tuple[Stacked | None, Stack | None, Failures]:
    from regresso.learners.structured.groupings import Coder, factors_of
    from regresso.learners.structured.layout import coded_of, labelled, plain_terms
    from regresso.linear.grouped.separate import fit_separately

    formula, transform, by = task.written, task.transform, column(str(task.options.by))
    model_terms, coder = plain_terms(formula, task, training), Coder(factors_of([(by,)], training))
    terms, values = labelled(model_terms), coder.factors[0].basis.levels
    coder.require_room(4 * (2 + sum(term.size for term in terms)) ** 2)
    to_part = coded_of(terms, Aim(transform.response), coder)
    fits = fit_separately(
        lambda work: training.reduce(lambda rows: work(to_part(rows))),
        len(values),
        formula.intercept,
        training.sample.weights is not None,
        transform.unit * (transform.function == "log"),
    )
    is_fitted = fits.counts > np.count_nonzero(fits.bread.diagonal(0, 1, 2), axis=1) + formula.intercept
    is_finite = np.isfinite(fits.coef.sum(axis=1) + fits.total_squares + fits.growth)
    failed = [
        (float(values[at]), int(fits.counts[at]), notes.TOO_FEW_ROWS if is_finite[at] else notes.TOO_LARGE)
        for at in np.flatnonzero(~(is_fitted & is_finite))
    ]
    if len(failed) == len(values):
        return None, None, failed
    kept = is_fitted & is_finite if failed else slice(None)
    counts, coef, R = fits.counts[kept].astype(np.float64), fits.coef[kept], fits.R[kept]
    units, key = fits.weights[kept] / counts, Factor((by,), Levels(values[kept]))
    predictor = Stacked(key, tuple(terms), coef, fits.centre[kept], fits.growth[kept], transform)
    lengths = [np.einsum("gij,gj->gi", R[:, :, at], coef[:, at]) for at in predictor.spans]
    importances = np.sqrt(
        np.array([np.einsum("gi,gi->g", own, own) for own in lengths]).reshape(-1, len(counts))
        / (units * counts)
    ).T
    stack = Stack(
        counts,
        units * task.unit_weight,
        fits.bread[kept].reshape(len(counts), -1) * np.sqrt(units)[:, None],
        fits.squares[kept] / units,
        fits.total_squares[kept] / units,
        fits.log_weights[kept] - counts * np.log(units),
        importances,
        fits.null[kept],
        tuple(
            tuple(sorted(cast(Piece, piece).spelled_out() for piece in own.factors)) for own in model_terms
        ),
        formula.intercept,
    )
    return predictor, stack, failed


@dataclass(frozen=True)
class StackedFits:
    """The figures of all groups of a record that has a `Stack`."""

    predictor: Stacked
    stack: Stack
    schemas: Mapping[str, ColumnSchema]

    @classmethod
    def of(cls, record: ModelRecord) -> "StackedFits | None":
        if not (isinstance(record.predictor, Stacked) and record.groups and record.groups.stack):
            return None
        return cls(record.predictor, record.groups.stack, {own.name: own for own in record.columns})

    @cached_property
    def bread(self) -> np.ndarray:
        groups, width = self.predictor.coef.shape
        return self.stack.bread.reshape(groups, width, width)

    @cached_property
    def is_dropped(self) -> np.ndarray:
        """By group: the columns that the ones before them leave nothing of."""
        return self.bread.diagonal(0, 1, 2) == 0

    @cached_property
    def freedom(self) -> np.ndarray:
        return np.count_nonzero(~self.is_dropped, axis=1) + self.stack.has_intercept

    @cached_property
    def dofs(self) -> np.ndarray:
        return self.stack.counts - self.freedom

    @cached_property
    def noise(self) -> np.ndarray:
        return np.sqrt(self.stack.squares / self.dofs)

    @cached_property
    def conversions(self) -> list[Conversion]:
        return [conversion_of(term, self.schemas, {}, None, False) for term in self.predictor.terms]

    @property
    def labels(self) -> list[str]:
        own = [label for conversion in self.conversions for label in conversion.labels]
        return (
            ["intercept", *(f"`{label}`" if label == "intercept" else label for label in own)]
            if self.stack.has_intercept
            else own
        )

    @cached_property
    def _conversion(self) -> np.ndarray:
        """From the fitted coefficients to the reported ones, after a row for what they add to the intercept."""
        width = self.predictor.coef.shape[1]
        matrix = np.zeros((width + 1, width))
        for own, at in zip(self.conversions, self.predictor.spans):
            matrix[1:][at, at], matrix[0, at] = own.convert(np.eye(at.stop - at.start))
        return matrix

    def reported(self, groups: slice) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, with NaN for one that a group cannot tell, and a root of each group's covariance."""
        predictor, matrix, bread = self.predictor, self._conversion, self.bread[groups]
        estimates = predictor.coef[groups] @ matrix.T
        estimates[:, 0] += predictor.intercepts[groups]
        roots = np.zeros((len(bread), len(matrix), len(matrix)))
        roots[:, :, 1:] = matrix @ bread
        roots[:, 0, 1:] -= np.einsum("gj,gjk->gk", predictor.centre[groups, :-1], bread)
        roots[:, 0, 0] = self.stack.counts[groups] ** -0.5
        roots *= self.noise[groups, None, None]
        # Where a group lacks the reference level, the intercept would be that of another.
        null, is_unknown = self.stack.null[groups], np.zeros(estimates.shape, dtype=bool)
        parts = (
            null
            * predictor.centre[groups, :-1]
            * (np.count_nonzero(null, axis=1) > self.is_dropped[groups].sum(axis=1))[:, None]
        )
        is_unknown[:, 0], is_unknown[:, 1:] = _is_not_zero(parts), (null != 0) @ (matrix[1:] != 0).T
        estimates[is_unknown], roots[is_unknown] = np.nan, np.nan
        first = int(not self.stack.has_intercept)
        return estimates[:, first:], roots[:, first:]

    def coefficient_columns(self, level: float) -> dict[str, np.ndarray]:
        """Group after group."""
        estimates, roots = self.reported(slice(None))
        stderrs = np.sqrt(np.einsum("gjk,gjk->gj", roots, roots))
        found = t_columns(estimates, stderrs, self.dofs[:, None], level)
        return {name: values.ravel() for name, values in found.items()}

    def r2(self) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return 1 - self.stack.squares / self.stack.total_squares

    def strays(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """The rows that break a relation which held among their group's columns, such as by a level that it lacked."""
        predictor, places, null = self.predictor, self.predictor.places(inputs), self.stack.null
        if not null.any():
            return np.zeros(n_rows, dtype=bool)

        def of_piece(rows: slice) -> np.ndarray:
            own, centre = null[places[rows]], predictor.centre[places[rows], :-1]
            columns = predictor.centred(inputs, places, rows) + centre
            return _is_not_zero(np.hstack([columns * own, -centre * own])) & (places[rows] >= 0)

        return np.concatenate(map_pieces(of_piece, n_rows, predictor.piece_rows, 8 * null.shape[1]))

    def bounds(
        self, inputs: Inputs, n_rows: int, level: float, weights: np.ndarray | None, of_mean: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Student's, of a new row or of the mean."""
        predictor, stack, places = self.predictor, self.stack, self.predictor.places(inputs)

        def leverage(rows: slice) -> np.ndarray:
            whitened = np.einsum(
                "ij,ijk->ik", predictor.centred(inputs, places, rows), self.bread[places[rows]]
            )
            return np.einsum("ik,ik->i", whitened, whitened)

        size = max(predictor.piece_rows // (1 + self.bread.shape[1] // 4), 16)
        variance = np.concatenate(map_pieces(leverage, n_rows, size, stack.bread.shape[1] + 1))
        variance += stack.has_intercept / stack.counts[places]
        if not of_mean:
            variance += (
                1.0
                if weights is None
                else np.where(weights > 0, stack.units[places] / np.maximum(weights, 1e-300), 1.0)
            )
        variance *= np.square(self.noise)[places]
        for term, spread in zip(predictor.terms, stack.importances.T):
            variance += np.square(spread)[places] * (term.unseen(inputs) | term.gaps(inputs))
        if of_mean and predictor.transform.function == "log":
            variance += predictor.transform.variance_of_smearing(stack.squares / stack.counts, stack.counts)[
                places
            ]
        distinct, kinds = np.unique(self.dofs, return_inverse=True)
        reach, total = (
            stdtrit(distinct, (1 + level) / 2)[kinds][places] * np.sqrt(variance),
            predictor.total(inputs, n_rows),
        )
        lower, upper = (
            predictor.means_of(end, inputs) if of_mean else predictor.transform.backward(end)
            for end in (total - reach, total + reach)
        )
        return lower, upper

    def _predictor(self, at: int) -> Additive:
        predictor, stack = self.predictor, self.stack
        effects = tuple(
            Effect(
                term,
                predictor.coef[at, span],
                float(predictor.centre[at, span] @ predictor.coef[at, span]),
                unseen_variance=float(stack.importances[at, number]) ** 2,
                term_id=number,
            )
            for number, (term, span) in enumerate(zip(predictor.terms, predictor.spans))
        )
        transform = predictor.transform
        if transform.function == "log":
            transform = transform.smeared(
                float(stack.squares[at] / stack.counts[at]) ** 0.5, float(predictor.growth[at]), False
            )
        return Additive(float(predictor.intercepts[at]), effects, transform)

    def record(self, whole: ModelRecord, at: int, shape_of: Callable[[list[Effect]], str]) -> ModelRecord:
        """One group's."""
        stack, own, centred = self.stack, self._predictor(at), self.stack.has_intercept
        count, used, noise, dof = (
            int(stack.counts[at]),
            int(self.freedom[at]),
            float(self.noise[at]),
            int(self.dofs[at]),
        )
        (estimates,), (root,) = self.reported(slice(at, at + 1))
        shown, kept = ~np.isnan(estimates), np.flatnonzero(~self.is_dropped[at])
        labels = [label for label, is_shown in zip(self.labels, shown) if is_shown]
        found = Coefficients.of(
            labels,
            estimates[shown],
            np.linalg.norm(root[shown], axis=1),
            dof,
            "classical",
            centred and bool(shown[0]),
        )
        tested = Estimates(
            self.predictor.coef[at, kept], noise * self.bread[at, kept], np.full(len(kept), float(dof))
        )
        spans = [slice(*np.searchsorted(kept, [span.start, span.stop])) for span in self.predictor.spans]
        tests = tested.of_terms(
            [term.name for term in self.predictor.terms], list(map(frozenset, stack.pieces)), spans
        )
        r2 = r_squared(float(stack.squares[at]) ** 0.5, float(stack.total_squares[at]) ** 0.5)
        adjusted = None if r2 is None else 1 - (1 - r2) * (count - centred) / dof
        slope = float(own.transform.slope(self.predictor.centre[at, -1:])[0])
        terms = [
            TermSummary(e.term.name, shape_of([e]), slope * float(size))
            for e, size in zip(own.effects, stack.importances[at])
        ]
        task, size = (
            Task(whole.target.name, {}, Options(), unit_weight=float(stack.units[at])),
            float(stack.squares[at] / count) ** 0.5,
        )
        by_weight = NoiseByWeight(task.unit_weight, 0.0, 1.0) if whole.weights else None
        dropped = [label for label, is_shown in zip(self.labels, shown) if not is_shown]
        return replace(
            whole,
            columns=tuple(column for column in whole.columns if column.name in own.columns()),
            predictor=own,
            intervals=StudentIntervals(noise, dof, by_weight),
            coefficients=found.with_root(root[shown], widths_of(self.conversions)[int(not centred) :][shown]),
            terms=tuple(sorted(terms, key=lambda term: -term.importance)),
            statistics=Statistics(count, 0, used, r2, adjusted, noise),
            notes=(notes.dependent(dropped),) * bool(dropped),
            plot_data=whole.plot_data.of_one_group(),
            covariance=Covariance(
                centred / count**0.5, count, self.predictor.centre[at, :-1], self.bread[at][:, kept], noise
            ),
            likelihood=of_normal(size, count, used, float(stack.log_weights[at]), task),
            analysis=Analysis(
                tests,
                tested.test("all terms", np.arange(len(kept))) if len(kept) else None,
                (float(self.predictor.centre[at, -1]), float(stack.total_squares[at] / count) ** 0.5),
            ),
            groups=None,
        )
