"""Summaries of the training data and of the held-out errors, for the report. None of them is a training row."""

from collections.abc import Sequence

from regresso.model.additive import Additive
from regresso.model.intervals import Calibrated, HeldOut
from regresso.model.learned import Exact
from regresso.model.rows import Rows
from regresso.model.schema import Known
from regresso.records import Record


class Portrait(Record, frozen=True):
    pass


def portray(
    rows: Rows,
    known: Sequence[Known],
    predictor: Additive,
    held: HeldOut | None,
    intervals: Calibrated | Exact | None,
) -> Portrait:
    return Portrait()
