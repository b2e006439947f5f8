"""`AdditiveRegressor`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from regresso.data.duplicates import merge_copies
from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema, inputs_of, schemas_of
from regresso.data.training import Training
from regresso.estimators.base import Regressor
from regresso.estimators.inputs.columns import signs_by_position
from regresso.estimators.inputs.seeds import seed_from
from regresso.learners.auto.learn import learn_auto
from regresso.learners.options import Options, objective_for
from regresso.learners.task import Task
from regresso.linalg.dataset import Dataset, check_weights
from regresso.linalg.designs.design import DenseDesign
from regresso.objectives.family import Family
from regresso.tables import Column, Scan, Table, merge_spellings, open_table
from regresso.trees.binning import checked_signs


def _with_merged_spellings(table: Table, y: np.ndarray) -> Table:
    target = max(table.columns, key=len) + " target"
    both = replace(table, columns=table.columns | {target: Column(target, "number", y)})
    merged = merge_spellings(Scan.of(both), target).table()
    return replace(table, columns={name: merged.columns[name] for name in table.columns})


class AdditiveRegressor(Regressor):
    """The model of `regresso fit`: a smooth curve or a set of levels per column, plus selected interactions.

    X is an array, or a frame that may hold text, categories and dates; NaN is a missing value. `interactions`
    is "auto" or the most pairs to use. `random_state` picks the sample on which terms are chosen when there
    are very many rows. Only the ratios of `sample_weight` matter. `family` is as in `regresso.fit`.
    `monotonic_cst` has -1, 0 or 1 for each column, or is a dictionary of them by a frame's column names.

    Attributes: `terms_`, the terms' names; `transform_`, the scale on which they add up; `family_`; `intercept_`.
    """

    _accepts_sparse = False
    _keeps_digits = True

    def __init__(
        self,
        interactions: int | str = "auto",
        *,
        family: str = "auto",
        monotonic_cst: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.interactions = interactions
        self.family = family
        self.monotonic_cst = monotonic_cst
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _table(self, X: Any, schemas: list[ColumnSchema] | None) -> Table:
        """Columns are matched by position, as everywhere in scikit-learn."""
        if hasattr(X, "columns") and X.shape[0] and X.shape[1]:
            validate_data(self, X, reset=schemas is None, skip_check_array=True)
        else:
            X = self._features(X, reset=schemas is None)
        source = open_table(X)
        if schemas is None:
            return source.read(source.names)
        table = source.read(
            source.names, known={name: column.type for name, column in zip(source.names, schemas)}
        )
        return Table(
            {column.name: read for column, read in zip(schemas, table.columns.values())}, table.n_rows
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table = self._table(X, None)
        is_text = np.array([column.kind == "text" for column in table.columns.values()])
        given = checked_signs(signs_by_position(self.monotonic_cst, self._feature_names()), is_text)
        signs = {} if given is None else dict(zip(table.columns, given))
        options = Options(
            objective=objective_for("squared", self.family, None),
            interactions=self.interactions,
            seed=seed_from(self.random_state),
            family=self.family,
            increasing=tuple(name for name in signs if signs[name] > 0),
            decreasing=tuple(name for name in signs if signs[name] < 0),
        )
        y = self._targets(y, table.n_rows).astype(np.float64, copy=False)
        DenseDesign(y[:, None]).require_finite("y")
        if isinstance(options.objective, Family):
            options.objective.require_in_range(Dataset(y[:, None], y))
        weights = check_weights(sample_weight, table.n_rows)
        if weights is not None and not weights.all():
            table, y, weights = table.take(weights.nonzero()[0]), y[weights > 0], weights[weights > 0]
        table = _with_merged_spellings(table, y)
        self._schemas = schemas_of(table)
        training = Training.in_memory(Rows(inputs_of(self._schemas, table), y, weights), options.seed)
        task = Task(
            "y",
            {schema.name: schema for schema in self._schemas},
            options,
            None,
            1.0 if weights is None else float(weights.mean()),
        )
        learned = learn_auto(task, merge_copies(training))
        additive, self.family_ = (
            learned.predictor.additive,
            learned.family.name if learned.family else "normal",
        )
        assert additive is not None
        self._predictor = additive
        self.terms_, self.intercept_ = list(self._predictor.named), self._predictor.intercept
        self.transform_ = self._predictor.transform.describe("y")
        return self

    def _inputs(self, X: Any) -> tuple[dict[str, np.ndarray], int]:
        check_is_fitted(self, "terms_")
        table = self._table(X, self._schemas)
        return inputs_of(self._schemas, table), table.n_rows

    def predict(self, X: Any) -> np.ndarray:
        inputs, n_rows = self._inputs(X)
        return self._predictor.predict(inputs, n_rows)

    def explain(self, X: Any) -> tuple[float, dict[str, np.ndarray]]:
        """A baseline and each term's contribution, which sum to the prediction."""
        inputs, n_rows = self._inputs(X)
        base, shares = self._predictor.explain(inputs, n_rows)
        return float(base[0]), shares
