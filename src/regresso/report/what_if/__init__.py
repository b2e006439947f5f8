"""The page's what-if panel: an input for each column, and a script that predicts as the model does."""

from dataclasses import dataclass
from typing import Any

from regresso.data.schema import ColumnSchema
from regresso.graph import node
from regresso.modelfile.record import ModelRecord
from regresso.predictors.ensemble import Ensemble
from regresso.predictors.intervals import FamilyIntervals
from regresso.present.groups import first_fit, first_groups, group_count, group_levels
from regresso.present.profiles.columns import variables_of
from regresso.present.profiles.usual import usual_row
from regresso.report.what_if.fields import Field, column_field, weight_field
from regresso.report.what_if.intervals import bounds_of, has_own_leverage
from regresso.report.what_if.predictions import Schemas, exposure_of, nodes_of, rate_of
from regresso.report.what_if.script import Script
from regresso.tables.table import ColumnType

# The share of new rows that the interval should hold, as in `predict_interval`.
LEVEL = 0.9
# A page is to be mailed, so a model is left out of it if its trees have more nodes, or its script more characters.
MOST_NODES, MOST_CHARACTERS = 400_000, 8_000_000
# The panel offers up to this many groups of a model that was fitted by a column.
MOST_GROUPS = 200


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
    own = first_fit(record)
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
    row, offered, remarks = usual_row(record), None, []
    if key:
        offered = group_levels(record)[: len(functions)]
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
        weight_field(names.index(name), record)
        if name == weight
        else column_field(names.index(name), variables[name], row[name], offered if name == key else None)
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
