"""Predicting from rating tables by their own instructions, with nothing from the library."""

import csv
import math
from bisect import bisect_left
from datetime import datetime, timedelta
from itertools import product

from python_calamine import CalamineWorkbook

EPOCH = datetime(1970, 1, 1)
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
FUNCTIONS = {name: getattr(math, name) for name in ("log", "sqrt", "exp", "sin")} | {
    "day_of_year": lambda days: days % 365.2425,
    "day_of_month": lambda days: (EPOCH + timedelta(days)).day,
    "weekday": lambda days: (EPOCH + timedelta(days)).weekday(),
    "hour": lambda days: days % 1 * 24,
    "missing": lambda x: float(x is None),
}


def _as_text(cell):
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def read_pages(path):
    """Every page as rows of text."""
    if path.suffix == ".xlsx":
        book = CalamineWorkbook.from_path(path)
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
        return {sheet.name: [list(map(_as_text, row)) for row in sheet.to_python()] for sheet in sheets}
    pages = {}
    for file in path.iterdir():
        with file.open(encoding="utf-8", newline="") as stream:
            pages[file.stem] = [[cell.removeprefix("'") for cell in row] for row in csv.reader(stream)]
    return pages


def _days(moment):
    return (moment - EPOCH) / timedelta(1)


def _key(text):
    return " ".join(str(text).casefold().split())


def _argument(written, row):
    if written.strip("`") in row:
        return row[written.strip("`")]
    try:
        value = eval(written.replace("^", "**"), FUNCTIONS | row)
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    return None if isinstance(value, complex) else value


def _on_line(points, x):
    at = min(max(bisect_left(points, x), 1), len(points) - 1)
    share = (x - points[at - 1]) / (points[at] - points[at - 1])
    return [(at - 1, 1 - share), (at, share)]


class Side:
    def __init__(self, cells, written, kind, below, above, period, least, most):
        self.cells, self.written, self.kind = list(dict.fromkeys(cells)), written, kind
        self.below, self.above, self.period = below, above, period
        self.limits = [
            (_days(datetime.fromisoformat(end)) if kind == "dates" else float(end)) if end else endless
            for end, endless in [(least, -math.inf), (most, math.inf)]
        ]
        if kind == "levels":
            self.levels = {_key(cell): cell for cell in self.cells[:-2]}
        else:
            self.points = [
                _days(datetime.fromisoformat(c)) if kind == "dates" else float(c)
                for c in self.cells
                if c != "(missing)"
            ]

    def shares(self, row):
        x = _argument(self.written, row)
        if self.kind == "levels":
            x = WEEKDAYS[x] if self.written.startswith("weekday") and x is not None else x
            x = f"{x:.15g}" if isinstance(x, float) else x
            return [(self.cells[-2] if x is None else self.levels.get(_key(x), self.cells[-1]), 1)]
        if x is None:
            return [("(missing)", 1)]
        x = min(max(x, self.limits[0]), self.limits[1])
        x = x % float(self.period) if self.kind == "cycle" else x
        x = max(x, self.points[0]) if self.below == "level" else x
        x = min(x, self.points[-1]) if self.above == "level" else x
        return [(self.cells[at], share) for at, share in _on_line(self.points, x)]


class Reader:
    def __init__(self, path):
        self.pages = read_pages(path)
        self.about = {item: value for item, value, _ in self.pages["about"]}
        self.tables = []
        for name in dict.fromkeys(row[0] for row in self.pages["contents"][1:]):
            rows, entries = (
                self.pages[name][1:],
                [row[2:] for row in self.pages["contents"] if row[0] == name],
            )
            sides = [Side([row[at] for row in rows], *entry) for at, entry in enumerate(entries)]
            self.tables.append((sides, {tuple(row[: len(sides)]): float(row[len(sides)]) for row in rows}))

    def predict(self, row):
        row = {name: _days(value) if isinstance(value, datetime) else value for name, value in row.items()}
        total = float(self.about["base"])
        for sides, values in self.tables:
            for corner in product(*(side.shares(row) for side in sides)):
                cells, shares = zip(*corner)
                if self.about["combine"] == "multiply":
                    total *= values[cells] ** math.prod(shares)
                else:
                    total += values[cells] * math.prod(shares)
        total *= _argument(self.about.get("offset: multiply by", "1"), row)
        total += _argument(self.about.get("offset: add", "0"), row)
        if name := self.about.get("then look up"):
            totals, values = zip(*((float(x), float(y)) for x, y in self.pages[name][1:]))
            total = sum(values[at] * share for at, share in _on_line(totals, total))
        if step := self.about.get("then"):
            total = max(total, 0) ** 2 if step == "square" else total / (1 + total)
        total = min(
            total + float(self.about.get("then add", 0)), float(self.about.get("then at most", "inf"))
        )
        total = max(total, float(self.about.get("then at least", "-inf")))
        return total * row.get(self.about.get("then multiply by"), 1)
