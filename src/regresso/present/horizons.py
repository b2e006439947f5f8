"""A forecast's validation in words and as a table."""

from regresso.errors import counted
from regresso.modelfile.record import ModelRecord
from regresso.modelfile.timeline import SECONDS
from regresso.present.groups import first_fit

# The units of a grid's step, in seconds.
UNITS = {"week": 7 * SECONDS, "day": SECONDS, "hour": 3600, "minute": 60, "second": 1}
MANY = 3


def _in_units(record: ModelRecord, steps: int) -> tuple[int, str]:
    timeline = first_fit(record).timeline
    if not timeline or timeline.time.type.kind != "date":
        return steps, "step"
    if (months := timeline.grid.months) and not steps % len(timeline.grid.days):
        steps //= len(timeline.grid.days)
        return (steps * months // 12, "year") if months % 12 == 0 else (steps * months, "month")
    seconds = round(steps * timeline.grid.step * SECONDS)
    for unit, length in UNITS.items():
        # A long time is rounded to a unit that it holds many of.
        is_suited = not seconds % length or seconds >= MANY * length
        if seconds and is_suited and (unit != "week" or timeline.grid.step >= 7 or seconds == length):
            return round(seconds / length), unit
    return steps, "step"


def duration(record: ModelRecord, steps: int) -> str:
    """Such as "6 months"."""
    return counted(*_in_units(record, steps))


def baseline_in_words(record: ModelRecord, otherwise: str = "predicting the mean") -> str:
    """What the validated error is compared with."""
    found = record.validation and record.validation.forecast
    if not found:
        return otherwise
    return (
        "repeating the last value"
        if found.lag == 1
        else f"repeating the last {duration(record, found.lag).removeprefix('1 ')}"
    )


def has_fair_baseline(record: ModelRecord) -> bool:
    """A high or low quantile is meant to miss, so its RMSE says nothing beside that of a naive forecast."""
    return record.objective.quantile in (None, 0.5) or not (record.validation and record.validation.forecast)


def horizon_table(record: ModelRecord) -> list[tuple[str, float, float]]:
    """For each range of horizons: its label, the model's RMSE and the baseline's. One range alone says nothing new."""
    found = record.validation and record.validation.forecast
    if not found or len(found.horizons) < 2 or not has_fair_baseline(record):
        return []
    labels = (f"up to {duration(record, steps)}" for steps in found.horizons)
    return list(zip(labels, found.rmse, found.baseline_rmse))
