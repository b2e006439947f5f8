"""The first groups of a model that was fitted `by` a column, each as a model of its own."""

from regresso.learners.structured.stack import StackedFits
from regresso.modelfile.record import ModelRecord
from regresso.predictors.ensemble import Switch
from regresso.predictors.stacked import Stacked
from regresso.present.importance import shape_of


def group_count(record: ModelRecord) -> int:
    """Of those that were fitted."""
    return len(record.predictor.key.basis.levels) if isinstance(record.predictor, Stacked | Switch) else 0


def first_groups(record: ModelRecord, most: int) -> list[tuple[str, ModelRecord]]:
    """Each with its label."""
    if not (record.groups and isinstance(record.predictor, Stacked | Switch)):
        return []
    schema = next(column for column in record.columns if column.name == record.groups.column)
    stacked = StackedFits.of(record)
    return [
        (schema.label(value), stacked.record(record, at, shape_of) if stacked else record.groups.records[at])
        for at, value in enumerate(record.predictor.key.basis.levels[:most].tolist())
    ]
