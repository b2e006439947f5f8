"""The numbers, tables and phrases that the summary, the report and other accounts of a model share."""

import math

from regresso.errors import counted
from regresso.learners.catalogue import saved_entry
from regresso.modelfile.record import ModelRecord
from regresso.objectives.objective import ObjectiveRecord

# Each table is cut at this many rows, so that a summary fits on about one screen. Coefficients get more.
MOST_LINES, MOST_COEFFICIENTS = 15, 50


class PlainText(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def number(value: float | None, digits: int = 4) -> str:
    if value is None or math.isnan(value):
        return "undefined"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value + 0.0:.{digits}g}"


def aligned(
    header: list[str], rows: list[list[str]], align: str, noun: str, most: int = MOST_LINES
) -> list[str]:
    cells = [header, *([cell.replace("\n", "\\n") for cell in row] for row in rows[:most])]
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = [
        "  " + "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths)).rstrip()
        for row in cells
    ]
    return lines + [f"  ... and {counted(len(rows) - most, noun)}"] * (len(rows) > most)


def errors_in_words(record: ModelRecord) -> str:
    method, group = record.coefficients.method or "", record.settings and record.settings.options.get("group")
    names = group if isinstance(group, tuple) else (str(group),)
    return f"clustered by {' and '.join(names)}" if method == "cluster" and group else method


def rules_of(record: ModelRecord) -> str | None:
    """The model as nested conditions, if it is a single tree."""
    return record.predictor.rules(
        {column.name: column.levels for column in record.columns}, record.target.name
    )


def modelled(record: ModelRecord) -> str:
    """What the predictor gives: the target, or its rate."""
    return f"{record.target.name} / {record.exposure}" if record.exposure else record.target.name


def title_of(record: ModelRecord) -> str:
    by = f" for each {record.groups.column}" if record.groups else ""
    return f"{saved_entry(record.learner).title} of {record.target.name}{by}"


def loss_in_words(record: ModelRecord) -> str:
    """Nothing for least squares, which goes without saying."""
    objective = record.objective
    if objective.is_family:
        name, _, parameter = objective.name.partition(":")
        detail = f" ({'power' if name == 'tweedie' else 'theta'} {float(parameter):.3g})" if parameter else ""
        return f"{name} family{detail} with {'an' if objective.link == 'identity' else 'a'} {objective.link} link"
    return "" if objective == ObjectiveRecord() else f"under {objective.name} loss"


def shows_coefficients(record: ModelRecord) -> bool:
    """The automatic model has coefficients too, but its terms say more."""
    return saved_entry(record.learner).fits_formula and bool(record.coefficients.terms)


def outliers_in_words(record: ModelRecord, most: int) -> str:
    places = ", ".join(record.outliers[:most]) + ", ..." * (record.outlier_count > most)
    noun = "an outlier" if record.outlier_count == 1 else "outliers"
    return f"Treated {counted(record.outlier_count, 'row')} as {noun}{': ' * bool(places)}{places}."
