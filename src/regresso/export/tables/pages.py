"""Rating tables as named pages of cells, with the instructions for using them."""

import re
from collections.abc import Iterator
from itertools import product

import numpy as np

from regresso.data.schema import ColumnSchema
from regresso.export.tables.axes import Axis
from regresso.export.tables.rating import Distance, Rating
from regresso.export.tables.scale import Scale
from regresso.export.tables.term_table import LEVEL, TermTable
from regresso.export.tables.writing import ABOUT, CONTENTS, LAST_STEP, Cell, Page
from regresso.modelfile.record import ModelRecord
from regresso.tables import ColumnType, level_key
from regresso.terms.expression import YEAR

# A sheet's name has at most 31 characters, of which a few are kept for its number.
LONGEST_NAME = 24
# Values keep this many digits, and exposure the second number.
DIGITS, EXPOSURE_DIGITS = 12, 8
DATES = ColumnSchema("", ColumnType("date"))
STEPS = {
    "square": "Square the total. A negative total counts as zero.",
    "odds": "The total is the odds. Take total / (1 + total).",
}
MEANINGS = {
    "missing": "1 if the value is missing or undefined, and otherwise 0.",
    "day_of_year": f"The days since 1970-01-01, modulo {YEAR}.",
    "day_of_month": "From 1 to 31.",
    "days_to_month_end": "0 on the last day of a month, 1 on the day before, and so on.",
    "month": "From 1 to 12.",
    "weekday": "Mon to Sun; as a number, 0 to 6.",
    "hour": "The hours since midnight, with their fraction.",
    "log": "The natural logarithm.",
}


def _number(value: float, digits: int = DIGITS) -> float | None:
    return float(f"{value:.{digits}g}") if np.isfinite(value) else None


def distance_in_words(distance: Distance) -> str:
    typical, most, largest = (
        [f"{share * 100:.2g}%" for share in distance.shares]
        if distance.shares
        else [f"{_number(gap, 2):g}" for gap in distance.gaps]
    )
    return (
        f"The tables differ from the model's prediction typically by {typical}, at 99 in 100 points by at most "
        f"{most}, and by {largest} at the worst of {distance.points:,} points within the range of the data."
    )


def _marker(word: str, labels: list[str]) -> str:
    """The word in brackets, and in more of them if a level is spelled so."""
    taken, marker = {level_key(label) for label in labels}, f"({word})"
    while marker in taken:
        marker = f"({marker})"
    return marker


def _places(axis: Axis) -> list[Cell]:
    points = axis.points.tolist()
    shown = axis.labels or ([DATES.label(day) for day in points] if axis.is_date else points)
    words = ("missing", "other") if axis.is_levels else ("missing",)
    return [*shown, *(_marker(word, axis.labels or []) for word in words)]


def _term_page(table: TermTable, scale: Scale, kind: str) -> Page:
    values, margins = table.values, table.margins()
    columns = {"factor" if scale.multiplies else "amount": (scale.shown(values), DIGITS)}
    columns |= {
        "lower": (scale.shown(values - margins), DIGITS),
        "upper": (scale.shown(values + margins), DIGITS),
    }
    if (exposure := table.exposure()) is not None:
        columns[kind] = exposure, EXPOSURE_DIGITS
    figures = zip(
        *([_number(v, digits) for v in cells.ravel().tolist()] for cells, digits in columns.values())
    )
    heading: list[Cell] = list(columns)
    for axis in reversed(table.axes):
        name = str(axis.argument)
        while name in heading:
            name += "_"
        heading.insert(0, name)
    rows = zip(product(*map(_places, table.axes)), figures)
    # A value is undefined only where an argument such as `missing(x)` would be missing, which it never is.
    return [heading, *([*places, *row] for places, row in rows if row[0] is not None)]


def _contents(name: str, table: TermTable) -> Iterator[list[Cell]]:
    for at, axis in enumerate(table.axes):
        kind = (
            "levels" if axis.is_levels else "cycle" if axis.period else "dates" if axis.is_date else "numbers"
        )
        ends = [
            None if axis.is_levels or axis.period else "level" if table.levels_off(at, end) else "line"
            for end in (0, -1)
        ]
        limits = [end if end is None or not axis.is_date else DATES.label(end) for end in axis.limits]
        yield [name, table.name, axis.argument.spelled_out(), kind, *ends, axis.period or None, *limits]


def _steps(rating: Rating, record: ModelRecord) -> Iterator[list[Cell]]:
    scale, per, offset = rating.scale, record.exposure, record.additive("Rating tables").offset
    base = "The starting value, with every term at its average" + (f", per unit of {per}." if per else ".")
    if scale.correction != 1:
        base += f" It includes a factor of {scale.correction:.6g}, which corrects the way back from the logarithm."
    yield ["base", _number(scale.shown(rating.centre) * scale.correction), base]
    if scale.multiplies:
        yield [
            "combine",
            "multiply",
            "The total is the base times one factor from each table in the contents.",
        ]
    else:
        yield ["combine", "add", "The total is the base plus one amount from each table in the contents."]
    if offset and scale.multiplies:
        is_plain = offset.operation == "log" and scale.unit == 1
        factor = (
            offset.arguments[0]
            if is_plain
            else f"exp({f'{scale.unit:.17g} * ' * (scale.unit != 1)}({offset}))"
        )
        yield ["offset: multiply by", str(factor), "The row's own offset is part of the total."]
    elif offset:
        yield ["offset: add", str(offset), "The row's own offset is part of the total."]
    if scale.table:
        rule = "Look the total up in this table, on a straight line through the rows on either side or the outer two."
        yield ["then look up", LAST_STEP, rule]
    if scale.step:
        yield ["then", scale.step, STEPS[scale.step]]
    if scale.added:
        yield ["then add", _number(scale.added), "Add this."]
    if scale.ceiling is not None:
        yield ["then at most", _number(scale.ceiling), "Replace anything higher by this."]
    if scale.floor is not None:
        yield ["then at least", _number(scale.floor), "Replace anything lower by this."]
    if per:
        yield ["then multiply by", per, "The row's own exposure."]
    yield ["result", "prediction", "There is no further step."]


def _rules(record: ModelRecord, rating: Rating, kind: str) -> Iterator[list[Cell]]:
    between = (
        "geometric",
        "At the share t of the way from one point to the next, take first^(1 - t) * next^t.",
    )
    if not rating.scale.multiplies:
        between = (
            "linear",
            "At the share t of the way from one point to the next, take first * (1 - t) + next * t.",
        )
    rules: dict[str, tuple[Cell, str]] = {
        "between points": (between[0], f"{between[1]} With several numbers, do so for each in turn."),
        "beyond the points": (
            "see contents",
            "For `level`, take the outer row. For `line`, use the rule above on the outer two rows, with t below 0 or "
            "above 1; a polynomial or radial curve bends away from that line. For a cycle, first take the remainder "
            "after dividing by the period. Where there is an `at least` or `at most`, first hold the value within it.",
        ),
        "missing values": (
            "(missing)",
            "The row for an empty cell, NA and the like, or an undefined result such as log(0).",
        ),
        "unseen levels": (
            "(other)",
            "The row for any level that is not listed. Case and spaces do not matter.",
        ),
        "interval": (
            LEVEL,
            "`lower` and `upper` bound a value relative to its term's average. They are empty where it rests on no "
            "rows, or where the model keeps no covariance for it.",
        ),
    }
    if any(table.saved for table in rating.tables):
        sampled = [t.saved.rows for t in rating.tables if t.saved and t.saved.rows < record.statistics.rows]
        rules["counts"] = (
            kind,
            "Of the training table: at a level, or from a point up to the next that has a figure."
            + (f" Some are scaled up from {min(sampled):,} of its rows." if sampled else "")
            + (" The weights are scaled to average 1." if record.weights else ""),
        )
    elif rating.tables:
        rules["counts"] = "none", "This model file keeps no counts by term. Fit it again to add them."
    yield from ([item, *rule] for item, rule in rules.items())
    arguments = [axis.argument for table in rating.tables for axis in table.axes]
    for name, meaning in MEANINGS.items():
        if any(argument.uses(name) for argument in arguments):
            yield [f"{name}()", None, meaning]
    if dates := [column for column in record.columns if column.type.kind == "date"]:
        zones = ", ".join(f"{column.name} in {column.type.zone}" for column in dates if column.type.zone)
        clocks = f"on local clocks: {zones}" if zones else "in UTC"
        yield [
            "dates",
            None,
            f"In arithmetic and cycles, a date is the number of days since 1970-01-01, {clocks}.",
        ]
    for column in record.columns:
        if column.type.zero:
            yield [column.name, None, f"Subtract {column.type.zero} from it first."]


def _distances(distance: Distance) -> Iterator[list[Cell]]:
    how = "The points are random, and follow each term's counts where the model keeps them."
    yield ["points compared", distance.points, f"{distance_in_words(distance)} {how}"]
    for sizes, suffix, meaning in (
        (distance.gaps, "gap", "In the target's units."),
        (distance.shares, "relative gap", "As a share of the prediction."),
    ):
        for word, size in zip(("typical", "99th percentile", "largest"), sizes or ()):
            yield [f"{word} {suffix}", _number(size, 3), meaning]


def pages_of(record: ModelRecord, rating: Rating) -> dict[str, Page]:
    """By names that suit both sheets and files. A table's number keeps its name distinct, and unreserved."""
    kind: str = record.plot_data.exposure.kind if record.plot_data.exposure else "rows"
    kind = f"weighted {kind}" if record.weights else kind
    digits, named = len(str(len(rating.tables))), {}
    for number, table in enumerate(rating.tables, 1):
        words = "_".join(re.findall(r"\w+", table.name))
        named[
            f"{number:0{digits}}_{words.encode('utf-16-le')[: 2 * LONGEST_NAME].decode('utf-16-le', 'ignore')}"
        ] = table
    pages: dict[str, Page] = {
        ABOUT: [
            ["item", "value", "meaning"],
            ["target", record.target.name, "What is predicted. Follow the next rows in order."],
            *_steps(rating, record),
            *_rules(record, rating, kind),
            *_distances(rating.distance),
        ],
        CONTENTS: [
            ["table", "term", "look up", "kind", "below", "above", "period", "at least", "at most"],
            *(row for name, table in named.items() for row in _contents(name, table)),
        ],
    }
    pages |= {name: _term_page(table, rating.scale, kind) for name, table in named.items()}
    if last := rating.scale.table:
        pages[LAST_STEP] = [
            ["total", "prediction"],
            *([x, _number(y)] for x, y in np.transpose(last).tolist()),
        ]
    return pages
