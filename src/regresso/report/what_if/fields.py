"""The inputs of the what-if panel."""

from dataclasses import dataclass

import numpy as np

from regresso.modelfile.record import ModelRecord
from regresso.present.profiles.variable import Variable
from regresso.present.rounding import SECONDS_PER_DAY
from regresso.tables.table import CLOCK_UNITS

# Up to so many levels are chosen from a list, and any more are typed.
MOST_OPTIONS = 300


@dataclass
class Field:
    """One input. Its `kind` is "select", "text", or the type of an HTML input. `options` are codes with labels."""

    place: int
    name: str
    kind: str
    value: str
    options: list[tuple[str, str]]
    hint: str = ""
    slider: tuple[float, float, str] | None = None
    placeholder: str = "missing"


def _text(variable: Variable, value: float) -> str:
    """As an input holds it."""
    if value != value:
        return ""
    if variable.is_date:
        return str(np.datetime64(round(value * SECONDS_PER_DAY), "s"))[: 10 if _is_daily(variable) else None]
    return variable.schema.label(value)


def _is_daily(variable: Variable) -> bool:
    return variable.marginal.step == 1 if variable.levels is None else not (variable.levels % 1).any()


def column_field(place: int, variable: Variable, value: float, offered: np.ndarray | None) -> Field:
    """Only the `offered` values can be chosen, if there are any."""
    schema, levels = variable.schema, variable.levels if offered is None else offered
    if levels is not None and len(levels) <= MOST_OPTIONS:
        # A text's code counts from 1, and a number is its own.
        options = [(repr(own + bool(schema.levels)), schema.label(own)) for own in levels.tolist()]
        others = [("other", "(another value)"), ("", "(missing)")] if offered is None else []
        return Field(place, schema.name, "select", repr(value + bool(schema.levels)), options + others)
    if schema.levels:
        return Field(
            place, schema.name, "text", _text(variable, value), [], f"one of {len(schema.levels):,} levels"
        )
    kind = "number" if not variable.is_date else "date" if _is_daily(variable) else "datetime-local"
    field = Field(place, schema.name, kind, _text(variable, value), [])
    if schema.range:
        is_exact = variable.is_date or variable.marginal.step == 1
        first, last = (
            schema.label(end).partition("T")[0] if is_exact else f"{end:.4g}" for end in schema.range
        )
        field.hint = f"{first} to {last}" + " days" * (schema.type.unit in CLOCK_UNITS)
    low, high = variable.ends
    if kind == "number" and levels is None and not schema.type.zero and 1e-6 < high - low < 1e12:
        step = max(10.0 ** np.floor(np.log10((high - low) / 60)), variable.marginal.step)
        ends = (
            float(f"{own * step:.12g}") for own in (np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9))
        )
        field.slider = next(ends), next(ends), f"{step:.12f}".rstrip("0").rstrip(".")
    return field


def weight_field(place: int, record: ModelRecord) -> Field:
    hint = f"the row's {'known error' if record.known_errors else 'weight'}, for the interval"
    return Field(place, str(record.weights), "number", "", [], hint, placeholder="usual")
