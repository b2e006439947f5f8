"""What `evaluate` found, as a page."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from regresso import __version__
from regresso.errors import counted
from regresso.files import replacing
from regresso.modelfile.record import ModelRecord
from regresso.present.evaluation import headline, slice_cells, slice_header
from regresso.report import scales
from regresso.report.chart import Chart, Dots, Line, Mark
from regresso.report.rendering import script_of, source, templates
from regresso.report.tables import Listing

# The page has the largest slices, up to so many in a chart and in a table.
MOST_DRAWN, MOST_LISTED = 20, 100
# A whisker reaches this many standard errors to each side.
REACH = 2
WHISKERS = "Whiskers reach two standard errors."

Slices = list[dict[str, Any]]


def _largest(rows: Slices, count: int) -> Slices:
    kept = sorted(range(len(rows)), key=lambda at: -rows[at]["rows"])[:count]
    return [rows[at] for at in sorted(kept)]


def _values(rows: Slices) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """Expected, actual, the ends of each whisker, and the words for each slice."""
    expected, actual, stderr = (
        np.array([row[key] for row in rows], dtype=np.float64) for key in ("expected", "actual", "stderr")
    )
    ends = actual[:, None] + np.nan_to_num(stderr)[:, None] * [-REACH, REACH]
    tips = [f"{label}: expected {one}, actual {other}" for label, _, one, other, _ in slice_cells(rows)]
    return expected, actual, ends, tips


def _by_tenth(rows: Slices, target: str) -> Chart:
    expected, actual, ends, tips = _values(rows)
    span = scales.extent(expected, ends, margin=0.06)
    marks: list[Mark] = [Line([x, x], own, "whisker") for x, own in zip(expected, ends)]
    return Chart(
        "By tenth of the prediction",
        scales.linear(*span, f"expected {target}"),
        scales.linear(*span, f"actual {target}"),
        [Line(span, span, "ideal"), *marks, Dots(expected, actual, "fit")],
        f"Dots above the dashed line were predicted too low. {WHISKERS}",
        tips=list(zip(expected, actual, tips)),
    )


def _by_level(rows: Slices, name: str, target: str) -> Chart:
    drawn = _largest(rows, MOST_DRAWN)[::-1]
    (expected, actual, ends, tips), places = _values(drawn), np.arange(len(drawn)) + 0.5
    marks: list[Mark] = [Line(own, [y, y], "whisker") for y, own in zip(places, ends)]
    return Chart(
        f"By {name}",
        scales.linear(*scales.extent(expected, ends, margin=0.06), target, 4),
        scales.categories([str(row["level"]) for row in drawn], longest=22),
        [*marks, Dots(expected, places, "held"), Dots(actual, places, "fit")],
        WHISKERS + f" These are the {len(drawn)} largest of {len(rows):,} levels." * (len(rows) > len(drawn)),
        legend=[("actual", "fit"), ("expected", "held")],
        tips=list(zip(actual, places, tips)),
        grid="x",
    )


def _listing(record: ModelRecord, name: str, rows: Slices) -> Listing:
    rest = len(rows) - MOST_LISTED
    return Listing(
        slice_header(record, name),
        slice_cells(_largest(rows, MOST_LISTED)),
        "The bias is expected less actual, with its standard error."
        + f" Not shown: {counted(rest, 'smaller level')}." * (rest > 0),
    )


def write_evaluation(
    record: ModelRecord, found: Mapping[str, Any], level: float, by: str | None, path: str | os.PathLike[str]
) -> None:
    target = record.target.name + f" per {record.exposure}" * bool(record.exposure)
    charts, listings = [_by_tenth(found["tenths"], target)], [_listing(record, "tenth", found["tenths"])]
    if by:
        charts.append(_by_level(found["by"], by, target))
        listings.append(_listing(record, by, found["by"]))
    page = (
        templates()
        .get_template("evaluation.html")
        .render(
            script_of(source("hover.js")),
            title=f"How the model of {record.target.name} does on these rows",
            figures=[
                (value, f"{name}: {words}" if words else name)
                for name, value, words in headline(record, found, level)
            ],
            charts=charts,
            is_family=record.objective.is_family,
            is_mean=record.objective.predicts_mean,
            listings=listings,
            drift=[f"`{own['column']}` {own['change']}." for own in found["drift"]],
            version=__version__,
        )
    )
    with replacing(path) as stream:
        stream.write(page.encode())
