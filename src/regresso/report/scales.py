"""Axes: where a value is drawn, and round values to label."""

import math
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any

import numpy as np

from regresso.present.profiles.variable import MONTHS
from regresso.present.rounding import SECONDS_PER_DAY, as_dates, round_step

Ticks = list[tuple[float, str]]

_DATE_STEPS = {
    "s": (1, 5, 15, 30),
    "m": (1, 5, 15, 30),
    "h": (1, 3, 6, 12),
    "D": (1, 2, 7, 14),
    "M": (1, 2, 3, 6),
    "Y": (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000),
}
# The multiples to label in each decade, by the most decades that an axis may span.
_RATIO_STEPS = (1, (1, 1.5, 2, 3, 5, 7)), (2.4, (1, 2, 5)), (3.4, (1, 3)), (math.inf, (1,))
# Values that span less than this in natural logarithms, a factor under four, get evenly spaced labels.
_NARROW_RATIOS = 1.3
# Days since 1970 that lie well within the years 1 to 9999. Any others are labelled as plain numbers.
_FIRST_DAY, _LAST_DAY = -7e5, 2e6
# About this many characters of labels fit along a chart.
_ROW_CHARACTERS = 44


@dataclass
class Scale:
    """If it `is_log`, its ends, its ticks and the values to be drawn are natural logarithms."""

    low: float
    high: float
    ticks: Ticks
    title: str = ""
    is_labels: bool = False
    is_log: bool = False

    def share(self, values: Any) -> np.ndarray:
        """From 0 to 1 along the axis."""
        return (np.asarray(values, dtype=np.float64) - self.low) / (self.high - self.low)


def extent(*values: Any, margin: float = 0.0) -> tuple[float, float]:
    found = np.concatenate([np.ravel(part) for part in values]).astype(np.float64)
    found = found[np.abs(found) < 1e300]
    low, high = (float(found.min()), float(found.max())) if len(found) else (0.0, 0.0)
    is_flat = high - low <= max(1e-13 * abs(high), 1e-290)
    room = (abs(high) / 10 if abs(high) > 1e-280 else 1.0) if is_flat else margin * (high - low)
    return low - room, high + room


def _labels(values: list[float], step: float) -> list[str]:
    largest = max(map(abs, values), default=0.0)
    for size, suffix in [(1e9, "bn"), (1e6, "M"), (1e3, "k")]:
        if largest >= max(size, 1e4) and step >= size / 10 and largest < 1e13:
            return [f"{value / size:g}{suffix}" if value else "0" for value in values]
    digits = min(15, 2 + math.ceil(math.log10(largest / step + 1)))
    plain = step >= 1e-4 and largest < 1e13
    return [f"{value + 0.0:.{15 if plain else digits}g}" for value in values]


def linear(low: float, high: float, title: str = "", count: int = 6) -> Scale:
    step = round_step((high - low) / count, (1, 2, 5, 10))
    values = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
    labels = [label.replace("-", "−") for label in _labels(values, step)]
    return Scale(low, high, list(zip(values, labels)), title)


def logarithmic(low: float, high: float, title: str) -> Scale:
    first, last = (min(max(end, -600), 600) for end in (low, high))
    if last - first < _NARROW_RATIOS:
        ticks = linear(*extent([math.exp(first), math.exp(last)]), count=7).ticks
    else:
        decades = (last - first) / math.log(10)
        steps = next(steps for most, steps in _RATIO_STEPS if decades < most)
        powers = range(math.floor(first / math.log(10)), math.ceil(last / math.log(10)) + 1)
        values = (k * 10.0**power for power in powers if power % math.ceil(decades / 7) == 0 for k in steps)
        ticks = [(value, _labels([value], value / 2)[0]) for value in values]
    ticks = [(math.log(value), label) for value, label in ticks if value > 0]
    return Scale(low, high, [tick for tick in ticks if low <= tick[0] <= high], title, is_log=True)


def dates(low: float, high: float, title: str = "", count: int = 5) -> Scale:
    """The ends are in days since 1970."""
    for unit, steps in _DATE_STEPS.items() if _FIRST_DAY < low < high < _LAST_DAY else ():
        first, last = as_dates(np.array([low, high])).astype(f"datetime64[{unit}]").astype(np.int64).tolist()
        for step in (step for step in steps if last - first <= (count + (unit == "Y")) * step):
            moments = (np.arange(first // step, last // step + 1) * step).astype(f"datetime64[{unit}]")
            days = moments.astype("datetime64[s]").astype(np.float64) / SECONDS_PER_DAY
            ticks = [(day, _date_label(str(moment), unit)) for day, moment in zip(days.tolist(), moments)]
            year = "" if unit in "YM" else f", from {str(as_dates(np.array(low)))[:10]}"
            return Scale(low, high, [tick for tick in ticks if low <= tick[0] <= high], title + year)
    return linear(low, high, title)


def _date_label(iso: str, unit: str) -> str:
    if unit == "Y":
        return iso
    month = MONTHS[int(iso[5:7]) - 1]
    if unit in "MD" or iso[11:] == "00":
        return f"{month} {iso[:4]}" if unit == "M" else f"{int(iso[8:10])} {month}"
    return iso[11:] + ":00" * (unit == "h")


def shortened(text: str, longest: int) -> str:
    """The cut is in the middle, as labels often differ only at the end."""
    end = longest // 3
    return text if len(text) <= longest else f"{text[: longest - end - 1]}…{text[-end:]}"


def _shared_start(first: str, second: str) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def distinct(labels: list[str], longest: int) -> list[str]:
    """Shortened. Labels that would then read alike show the part where they first differ from each other."""
    short = [shortened(label, longest) for label in labels]
    found = list(short)
    for at, label in enumerate(labels):
        if others := [other for other, own in zip(labels, short) if own == short[at] and other != label]:
            start = max(max(_shared_start(label, other) for other in others) - longest // 4, 0)
            kept = f"{label[: longest // 4]}…{label[start:]}" if start > longest // 4 else label
            found[at] = kept if len(kept) <= longest else f"{kept[: longest - 1]}…"
    return [
        f"{own[: longest - 4]} #{at + 1}" if found.count(own) > 1 else own for at, own in enumerate(found)
    ]


def categories(labels: list[str], title: str = "", longest: int = 18) -> Scale:
    """Each label has a cell of length 1."""
    ticks = [(at + 0.5, label) for at, label in enumerate(distinct(labels, longest))]
    return Scale(0, len(labels), ticks, title, is_labels=True)


def in_a_row(labels: list[str], title: str = "") -> Scale:
    """For levels in their own order, of which not every one needs its label."""
    return Scale(0, len(labels), thinned(categories(labels, longest=10).ticks), title)


def thinned(ticks: Ticks) -> Ticks:
    """As many as fit along a small chart."""
    return ticks[:: math.ceil(sum(len(label) + 0.6 for _, label in ticks) / _ROW_CHARACTERS) or 1]


def figures(values: np.ndarray, digits: int = 4, like: np.ndarray | None = None) -> Any:
    """As nested lists of text, which is empty for a value that is undefined.

    Each has so many digits, and more if that is needed to show how they, or those that they are `like`, differ.
    """
    known = (values if like is None else like).ravel()
    known = known[np.isfinite(known)]
    span = float(known.max() / 2 - known.min() / 2) * 2 if len(known) else 0.0

    def written(value: float) -> str:
        if not math.isfinite(value):
            return ""
        more = math.floor(math.log10(abs(value) / span)) if abs(value) > span > 1e-12 * abs(value) else 0
        rounded = float(f"{value:.{digits + more}g}") + 0.0
        return f"{rounded:,.15g}".replace("-", "−")

    return np.vectorize(written, otypes=[object])(values).tolist()


def with_bounds(bands: np.ndarray) -> list[str]:
    """`bands` has rows for some values and for the ends of their intervals, which may be undefined."""
    return [
        value + f" ({low} to {high})" * bool(low) for value, low, high in zip(*figures(bands, like=bands[0]))
    ]
