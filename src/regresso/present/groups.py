"""The first groups of a model that was fitted `by` a column, each as a model of its own."""

import numpy as np

from regresso.learners.structured.stack import StackedFits
from regresso.modelfile.record import ModelRecord
from regresso.predictors.ensemble import Switch
from regresso.predictors.stacked import Stacked
from regresso.present.importance import shape_of


def group_levels(record: ModelRecord) -> np.ndarray:
    """Of those that were fitted."""
    predictor = record.predictor
    return predictor.key.basis.levels if isinstance(predictor, Stacked | Switch) else np.zeros(0)


def group_count(record: ModelRecord) -> int:
    return len(group_levels(record))


def first_fit(record: ModelRecord) -> ModelRecord:
    """That of the first group if each was fitted on its own, to show what kind all are. Otherwise the model itself."""
    return record.groups.records[0] if record.groups and record.groups.records else record


def first_groups(record: ModelRecord, most: int) -> list[tuple[str, ModelRecord]]:
    """Each with its label."""
    if not record.groups:
        return []
    schema = next(column for column in record.columns if column.name == record.groups.column)
    stacked = StackedFits.of(record)
    return [
        (schema.label(value), stacked.record(record, at, shape_of) if stacked else record.groups.records[at])
        for at, value in enumerate(group_levels(record)[:most].tolist())
    ]
