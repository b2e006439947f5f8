"""The page's what-if panel: an input for each column, and a script that predicts as the model does."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.data.schema import ColumnSchema
from regresso.graph import node
from regresso.modelfile.record import ModelRecord
from regresso.predictors.ensemble import Ensemble
from regresso.predictors.intervals import FamilyIntervals
from regresso.present.groups import first_groups, group_count, group_levels
from regresso.present.profiles.columns import open_times, variables_of
from regresso.present.profiles.variable import Variable
from regresso.report.what_if.intervals import bounds_of, has_own_leverage
from regresso.report.what_if.predictions import Schemas, exposure_of, nodes_of, rate_of
from regresso.report.what_if.script import Script
from regresso.tables.table import CLOCK_UNITS, ColumnType

# The share of new rows that the interval should hold, as in `predict_interval`.
LEVEL = 0.9
# A page is to be mailed, so a model is left out of it if its trees have more nodes, or its script more characters.
MOST_NODES, MOST_CHARACTERS = 400_000, 8_000_000
# The panel offers up to this many groups of a model that was fitted by a column.
MOST_GROUPS = 200
# Up to so many levels are chosen from a list, and any more are typed.
MOST_OPTIONS = 300
# The next time with rows is sought among so many steps, which are more than a weekend has minutes.
MOST_CLOSED_STEPS = 5000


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


@dataclass
class Panel:
    """`columns` tell the script how to read each input. `row` is the usual one, as `Inputs` holds it."""

    fields: list[Field]
    columns: list[dict[str, Any]]
    row: dict[str, float]
    code: str
    needs_quantiles: bool
    remarks: list[str]


def why_absent(record: ModelRecord) -> str:
    """The reason why a page has no panel, if it has none and one could be expected."""
    own = record.groups.records[0] if record.groups and record.groups.records else record
    members = own.predictor.members if isinstance(own.predictor, Ensemble) else ()
    if any(member.holds_rows for member in members):
        return "This model predicts from its nearest training rows, which a page must not hold."
    return (
        "This model is too large for a page."
        if all(map(nodes_of, members))
        else "A page cannot run this model."
    )


def _node_count(record: ModelRecord) -> int:
    members = record.predictor.members if isinstance(record.predictor, Ensemble) else ()
    return sum(len(nodes.splits) for member in members if (nodes := nodes_of(member)))


def _functions(record: ModelRecord, schemas: Schemas, script: Script) -> str | None:
    if _node_count(record) > MOST_NODES or (rate := rate_of(record.predictor, schemas)) is None:
        return None
    predict = script.function(rate * exposure_of(record.exposure, schemas))
    bounds = script.function(node("list", *bounds_of(record, schemas, rate, LEVEL)))
    return f"{{predict: {predict},\nbounds: {bounds}}}"


def _text(variable: Variable, value: float) -> str:
    """As an input holds it."""
    if value != value:
        return ""
    if variable.is_date:
        return str(np.datetime64(round(value * 86_400), "s"))[: 10 if _is_daily(variable) else None]
    return variable.schema.label(value)


def _is_daily(variable: Variable) -> bool:
    return variable.marginal.step == 1 if variable.levels is None else not (variable.levels % 1).any()


def _field(place: int, variable: Variable, value: float, offered: np.ndarray | None) -> Field:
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


def _weight_field(place: int, record: ModelRecord) -> Field:
    hint = f"the row's {'known error' if record.known_errors else 'weight'}, for the interval"
    return Field(place, str(record.weights), "number", "", [], hint, placeholder="usual")


def _usual_row(record: ModelRecord, variables: dict[str, Variable]) -> dict[str, float]:
    """For a forecast it is at the next time, and of a series that exists."""
    population = record.plot_data.population
    row = {name: variable.usual() for name, variable in variables.items()}
    row |= {name: float(f"{mean:.3g}") for name, mean in (population.means if population else {}).items()}
    row |= {record.exposure: 1.0} if record.exposure else {}
    if timeline := record.timeline:
        row |= {name: float(values[0]) for name, values in timeline.values().items() if len(values)}
        row[timeline.time.name] = float(open_times(timeline, 1, MOST_CLOSED_STEPS)[0])
    # Each value is the one that its input will read back.
    return {
        name: round(row[name] * 86_400) / 86_400 if own.is_date and row[name] == row[name] else row[name]
        for name, own in variables.items()
    }


def panel_of(record: ModelRecord, order: list[str]) -> Panel | None:
    """The columns in `order` come first. It is None if the model cannot be put into a page."""
    variables, groups = variables_of(record), first_groups(record, MOST_GROUPS)
    schemas = {column.name: column for column in record.columns}
    # A row's weight or known error moves only its interval, unless that column is a predictor too.
    if weight := None if record.weights in schemas else record.weights:
        schemas[weight] = ColumnSchema(weight, ColumnType("number"), gaps=True)
    names, key = list(schemas), record.groups.column if record.groups else None
    script = Script(names)
    functions: list[str] = []
    for _, own in (fits := groups or [("", record)]):
        if (found := _functions(own, schemas, script)) is None:
            return None
        if sum(map(len, [*functions, found, *script.tables])) > MOST_CHARACTERS:
            break
        functions.append(found)
    if not functions:
        return None
    row, offered, remarks = _usual_row(record, variables), None, []
    if key:
        offered = group_levels(record)[: len(functions)]
        row |= _usual_row(groups[0][1], variables_of(groups[0][1])) | {key: float(offered[0])}
        if len(functions) < group_count(record):
            remarks.append(f"The first {len(functions):,} of the {group_count(record):,} groups are offered.")
    if not has_own_leverage(fits[0][1]):
        remarks.append(
            "The interval is that of a usual row; `predict_interval` widens it for an unusual one."
        )
    shown = [
        name for name in dict.fromkeys([key, *order, *names]) if name and (name in script.used or name == key)
    ]
    fields = [
        _weight_field(names.index(name), record)
        if name == weight
        else _field(names.index(name), variables[name], row[name], offered if name == key else None)
        for name in shown
    ]
    # No range is told for an exposure, which scales any row, or for the time of a forecast.
    endless = {record.exposure, weight, *(own.timeline.time.name for _, own in fits if own.timeline)}
    columns = [
        {
            "place": field.place,
            "name": field.name,
            "levels": len((schema := schemas[field.name]).levels),
            "labels": schema.levels if field.kind == "text" else None,
            "range": schema.range
            if field.name not in endless and variables[field.name].levels is None
            else None,
            "zero": str(schema.type.zero),
            "gaps": schema.gaps,
            "isKey": field.name == key,
            "isWeight": field.name == weight,
        }
        for field in fields
    ]
    tables, models = ",\n".join(script.tables), ",\n".join(functions)
    needs_quantiles = any(isinstance(own, FamilyIntervals) for own in record.all_intervals)
    code = f"const T = [{tables}];\nconst models = [{models}];"
    return Panel(fields, columns, row, code, needs_quantiles, remarks)
