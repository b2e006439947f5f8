"""Everything that a model knows, and its file: versioned JSON with no training rows."""

import numpy as np

from regresso.bases import Levels
from regresso.data.schema import ColumnSchema
from regresso.errors import RegressoError
from regresso.inference.coefficients import Coefficients
from regresso.linear.solution import Evidence
from regresso.modelfile.plot_data import PlotData
from regresso.modelfile.results import Statistics, TermSummary, Validation
from regresso.predictors.additive import Additive
from regresso.predictors.ensemble import Predictor
from regresso.predictors.intervals import Calibrated, Exact
from regresso.records import Record, require
from regresso.validation.curves import Curve


class ModelRecord(Record, frozen=True):
    target: ColumnSchema
    columns: tuple[ColumnSchema, ...]
    learner: str
    formula: str | None
    loss: str
    weights: str | None
    predictor: Predictor
    intervals: Calibrated | Exact | None
    coefficients: Coefficients
    terms: tuple[TermSummary, ...]
    statistics: Statistics
    validation: Validation | None
    curves: tuple[Curve, ...]
    evidence: Evidence
    outliers: tuple[str, ...]
    notes: tuple[str, ...]
    plot_data: PlotData
    learning: Curve | None = None

    def __post_init__(self) -> None:
        known, needed = {column.name: column for column in self.columns}, set(self.predictor.columns())
        additive = self.predictor if isinstance(self.predictor, Additive) else None
        if isinstance(self.intervals, Exact):
            size = sum(effect.term.size for effect in additive.effects) if additive else -1
            require(len(self.intervals.centre) == size, "the intervals do not match the terms")
        elif self.intervals:
            needed |= set(self.intervals.columns())
        require(needed <= set(known), "a term uses a column that is not described")
        require(
            {term.name for term in self.terms}
            == set(additive.named if additive else self.predictor.columns()),
            "the summaries do not match the terms",
        )
        for factor in self.predictor.factors():
            column = known.get(factor.arguments[0].name)
            if isinstance(factor.basis, Levels) and column and column.levels:
                require(
                    np.isin(factor.basis.values, np.arange(len(column.levels))).all(), "a level has no label"
                )

    def additive(self, what: str) -> Additive:
        """The predictor, for something that needs a sum of terms."""
        if not isinstance(self.predictor, Additive):
            raise RegressoError(
                f"{what} are for the automatic, linear and formula models; the {self.learner} model has no terms."
            )
        return self.predictor
