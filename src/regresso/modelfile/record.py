"""Everything that a model knows, which is what its file holds."""

import numpy as np

from regresso.data.limits import Limits
from regresso.data.roles import weights_of_errors
from regresso.data.schema import ColumnSchema
from regresso.errors import RegressoError
from regresso.inference.coefficients import Coefficients
from regresso.inference.covariance import Covariance
from regresso.linear.solution import Evidence
from regresso.modelfile.plot_data import PlotData
from regresso.modelfile.results import Analysis, Likelihood, Statistics, TermSummary, Validation
from regresso.modelfile.timeline import Timeline
from regresso.notes import Note
from regresso.objectives.objective import ObjectiveRecord
from regresso.predictors.additive import Additive
from regresso.predictors.ensemble import Predictor, Switch
from regresso.predictors.intervals import Intervals, StudentIntervals
from regresso.predictors.stacked import Stacked
from regresso.predictors.weight_rule import WeightRule
from regresso.records import Record, require
from regresso.terms.expression import Expression
from regresso.validation.curves import Curve


class Response(Record, frozen=True):
    """How the target is worked out from `columns`."""

    expression: Expression
    columns: tuple[ColumnSchema, ...]

    def __post_init__(self) -> None:
        described = {column.name for column in self.columns}
        require(set(self.expression.columns()) <= described, "the target uses a column that is not described")


class Settings(Record, frozen=True):
    """What a refit needs: the `options` of `regresso.fit` that were given, and all `predictors` that it read."""

    options: dict[str, bool | int | float | str | tuple[str, ...]]
    predictors: tuple[str, ...]


class Stack(Record, frozen=True):
    """The rest of what least squares gave for each group of a `Stacked` predictor.

    A group's weights were divided by its `unit`, so as to average 1. Each row of `bread` is a flat matrix, as in
    `Covariance`. `squares` are those of the residuals and `total_squares` of the target. `pieces` has each term's
    factors, and `importances` each term's deviation in each group. The rows cannot tell coefficients that differ by
    `null`.
    """

    counts: np.ndarray
    units: np.ndarray
    bread: np.ndarray
    squares: np.ndarray
    total_squares: np.ndarray
    log_weights: np.ndarray
    importances: np.ndarray
    null: np.ndarray
    pieces: tuple[tuple[str, ...], ...]
    has_intercept: bool

    def require_matching(self, predictor: Stacked) -> None:
        (groups, width), n_terms = predictor.coef.shape, len(predictor.terms)
        vectors = self.counts, self.units, self.squares, self.total_squares, self.log_weights
        shapes = {own.shape for own in vectors}, self.bread.shape, self.importances.shape, len(self.pieces)
        require(
            shapes == ({(groups,)}, (groups, width**2), (groups, n_terms), n_terms),
            "the groups' figures are ragged",
        )
        require(self.null.shape == (groups, width), "the groups' columns are ragged")
        require(
            min(self.counts.min(), self.units.min()) > 0 <= self.squares.min(),
            "a group's figures are out of range",
        )


class Groups(Record, frozen=True):
    """A fit for each level of the `column`, in the order of the predictor's key: as `records`, or as one `stack`.

    The levels that could not be fitted are in `failed`, each with its value, its rows and the reason.
    """

    column: str
    records: tuple["ModelRecord", ...] = ()
    stack: Stack | None = None
    failed: tuple[tuple[float, int, str], ...] = ()


class ModelRecord(Record, frozen=True):
    """`learner` is a name in the catalogue. `outliers` says where the first of `outlier_count` rows are.

    With an `exposure`, the predictor gives a rate. `limits` are the values that the target was seen not to pass.
    Training rows were dropped for a gap in the `complete` columns. A target that is no column has a `response`.
    With `known_errors`, the column of `weights` holds each row's standard deviation. A model of one column keeps any
    `weight_rule` that its weights follow.
    """

    target: ColumnSchema
    columns: tuple[ColumnSchema, ...]
    learner: str
    formula: str | None
    objective: ObjectiveRecord
    weights: str | None
    predictor: Predictor
    intervals: Intervals | None
    coefficients: Coefficients
    terms: tuple[TermSummary, ...]
    statistics: Statistics
    validation: Validation | None
    curves: tuple[Curve, ...]
    evidence: Evidence
    outliers: tuple[str, ...]
    notes: tuple[Note, ...]
    plot_data: PlotData
    covariance: Covariance | None = None
    outlier_count: int = 0
    learning: Curve | None = None
    exposure: str | None = None
    likelihood: Likelihood | None = None
    limits: Limits = (None, None)
    complete: tuple[str, ...] = ()
    response: Response | None = None
    analysis: Analysis | None = None
    groups: Groups | None = None
    known_errors: bool = False
    weight_rule: WeightRule | None = None
    settings: Settings | None = None
    timeline: Timeline | None = None

    def __post_init__(self) -> None:
        schemas, additive = {column.name: column for column in self.columns}, self.predictor.additive
        needed = {*self.predictor.columns(), *(self.intervals.columns() if self.intervals else ())}
        needed |= {self.exposure} if self.exposure else set()
        require(needed <= set(schemas), "a term uses a column that is not described")
        names = {term.name for term in self.terms}
        require(names == set(self.predictor.term_columns()), "the summaries do not match the terms")
        if covariance := self.covariance:
            sizes = (
                [(effect.term.size, effect.is_fine) for effect in additive.effects]
                if additive
                else [(len(curve.parameters) if (curve := self.predictor.curve) else -1, False)]
            )
            dense = sum(size for size, is_fine in sizes if not is_fine)
            is_whole = (dense, sum(size for size, _ in sizes)) == (
                len(covariance.centre),
                covariance.n_columns,
            )
            require(is_whole, "the covariance does not match the terms")
        if isinstance(self.intervals, StudentIntervals):
            require(covariance and covariance.fine is None, "the intervals lack their covariance")
        self._require_groups(schemas)
        for factor in self.predictor.level_factors():
            column, levels = schemas.get(factor.arguments[0].name), factor.basis.levels
            if column and column.levels:
                is_known = np.isin(levels, np.arange(len(column.levels))) | np.isnan(levels)
                require(is_known.all(), "a level has no label")

    def weights_from(self, values: np.ndarray) -> np.ndarray:
        """From what the column of `weights` holds."""
        return weights_of_errors(values) if self.known_errors else values

    def _require_groups(self, schemas: dict[str, ColumnSchema]) -> None:
        groups, predictor = self.groups, self.predictor
        if not isinstance(predictor, Stacked | Switch):
            require(groups is None, "the groups have no predictor")
            return
        require(groups and predictor.key.arguments[0].name == groups.column, "the groups are not described")
        assert groups is not None
        if isinstance(predictor, Stacked):
            require(groups.stack and not groups.records, "the groups' figures are missing")
            assert groups.stack is not None
            groups.stack.require_matching(predictor)
        else:
            require(len(groups.records) == len(predictor.parts) and not groups.stack, "a group has no record")
            require(
                all({c.name for c in own.columns} <= set(schemas) for own in groups.records),
                "a column is unknown",
            )
        labelled = len(schemas[groups.column].levels)
        require(
            not labelled or all(value in range(labelled) for value, _, _ in groups.failed),
            "a level has no label",
        )

    @property
    def all_intervals(self) -> list[Intervals]:
        """Its own, or those of its groups' records."""
        return [own.intervals for own in (self.groups.records if self.groups else [self]) if own.intervals]

    def additive(self, what: str) -> Additive:
        """The predictor, for something that needs a sum of terms."""
        if self.groups:
            raise RegressoError(
                f"{what} are for one group at a time. Take its model with `model.group(level)`."
            )
        if self.predictor.additive is None:
            raise RegressoError(
                f"{what} are for the automatic, linear and formula models; the {self.learner} model has no terms."
            )
        return self.predictor.additive
