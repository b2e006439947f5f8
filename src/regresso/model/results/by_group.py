"""The groups of a model that was fitted `by` a column: each one's own record, and their tables as one."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from regresso.data.derived import days_of, place_of
from regresso.errors import RegressoError, suggest
from regresso.inference.coefficients import check_level
from regresso.learners.structured.stack import StackedFits
from regresso.model.results.frames import Columns, coefficient_columns
from regresso.modelfile.record import ModelRecord
from regresso.predictors.ensemble import Switch
from regresso.predictors.stacked import Stacked
from regresso.present.importance import shape_of


class ByGroup:
    """A group's `place` is that of its value among the `values` that were fitted."""

    def __init__(self, whole: ModelRecord) -> None:
        if not (whole.groups and isinstance(whole.predictor, Stacked | Switch)):
            raise RegressoError("The model has no groups, as it was not fitted `by` a column.")
        self.whole, self.groups, self.predictor = whole, whole.groups, whole.predictor
        self.values = self.predictor.key.basis.levels
        self.schema = next(column for column in whole.columns if column.name == self.groups.column)

    @cached_property
    def stacked(self) -> StackedFits | None:
        return StackedFits.of(self.whole)

    def record(self, place: int) -> ModelRecord:
        return (
            self.stacked.record(self.whole, place, shape_of) if self.stacked else self.groups.records[place]
        )

    def _value(self, level: Any) -> float | None:
        kind = self.schema.type.kind
        if kind == "text":
            return place_of(str(level), self.schema.levels)
        try:
            return days_of(str(level), self.schema.name) if kind == "date" else float(level)
        except (ValueError, TypeError):
            return None

    def named(self, level: Any) -> ModelRecord:
        value, name = self._value(level), self.schema.name
        if reasons := [reason for own, _, reason in self.groups.failed if own == value]:
            raise RegressoError(f"Level `{level}` of `{name}` was not fitted. {reasons[0]}")
        if value not in self.values:
            advice = suggest(str(level), map(self.schema.label, self.values.tolist()))
            raise RegressoError(f"`{name}` has no level `{level}`. {advice}")
        return self.record(int((self.values == value).argmax()))

    def _with_keys(self, values: np.ndarray, repeats: Any, columns: Columns) -> Columns:
        """Text and dates are given by their labels, and whole numbers as integers."""
        name, keys = self.schema.name, np.repeat(values, repeats)
        if self.schema.type.kind != "number" or self.schema.type.zero:
            labels = np.array([self.schema.label(value) for value in values.tolist()], dtype=object)
            keys = np.repeat(labels, repeats).tolist()
        elif not (values % 1).any() and np.abs(values).max() < 2**53:
            keys = keys.astype(np.int64)
        return {f"`{name}`" if name in columns else name: keys} | columns

    def table(self, columns_of: Callable[[ModelRecord], Columns]) -> Columns:
        """Each group's rows in turn. A column of numbers that a group lacks is undefined there."""
        found = [columns_of(self.record(place)) for place in range(len(self.values))]
        sizes, columns = [len(next(iter(own.values()))) for own in found], {}
        for name, example in {name: values for own in found for name, values in own.items()}.items():
            parts = [own.get(name, np.full(size, np.nan)) for own, size in zip(found, sizes)]
            columns[name] = (
                [item for part in parts for item in part]
                if isinstance(example, list)
                else np.concatenate(parts)
            )
        return self._with_keys(self.values, sizes, columns)

    def coefficients(self, level: float) -> Columns:
        if not (fits := self.stacked):
            return self.table(lambda record: coefficient_columns(record, level))
        columns = {"term": fits.labels * len(self.values), **fits.coefficient_columns(check_level(level))}
        return self._with_keys(self.values, len(fits.labels), columns)

    def overview(self) -> Columns:
        """Every level, with those that were not fitted."""
        if fits := self.stacked:
            figures = np.array(
                [fits.stack.counts, fits.r2(), fits.noise, np.full(len(self.values), np.nan)]
            ).T
        else:
            figures = np.array(
                [
                    (
                        own.statistics.rows,
                        own.statistics.r2,
                        own.statistics.residual_sd,
                        own.validation and own.validation.scores.rmse,
                    )
                    for own in self.groups.records
                ],
                dtype=np.float64,
            )
        failed = self.groups.failed
        figures = np.vstack([figures, *([count, np.nan, np.nan, np.nan] for _, count, _ in failed)])
        values = np.append(self.values, [value for value, _, _ in failed])
        order, problems = np.argsort(values), [None] * len(self.values) + [reason for _, _, reason in failed]
        rows, r2, noise, rmse = figures[order].T
        columns = {"rows": rows.astype(np.int64), "r2": r2, "residual_sd": noise, "rmse": rmse}
        return self._with_keys(values[order], 1, columns | {"problem": [problems[at] for at in order]})
