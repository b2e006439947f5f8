"""A chart as data. `svg` paints it for the page, and `figures` for Matplotlib.

A mark's `style` is a list of words, which are classes of the page's style sheet.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from regresso.report.scales import Scale


@dataclass
class Line:
    x: Any
    y: Any
    style: str


@dataclass
class Dots:
    x: Any
    y: Any
    style: str


@dataclass
class Band:
    x: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    style: str


@dataclass
class Bars:
    """They stand on the foot of the chart, and the tallest takes a `share` of its height."""

    edges: np.ndarray
    counts: np.ndarray
    share: float
    style: str


@dataclass
class Cells:
    """`shades` are places among the `colours`, or -1 for none. A `key` names the first colour and the last."""

    x_edges: np.ndarray
    y_edges: np.ndarray
    shades: np.ndarray
    colours: list[str]
    key: tuple[str, str] | None = None


Mark = Line | Dots | Band | Bars | Cells


@dataclass
class Chart:
    """The `legend` has labels with their styles, and `margin` has labels by their height on the right.

    `tips` are points, with the text that the page shows at each. A chart may be `wide` where the screen is.
    """

    title: str
    across: Scale
    up: Scale
    marks: list[Mark]
    caption: str = ""
    legend: list[tuple[str, str]] = field(default_factory=list)
    margin: list[tuple[float, str]] = field(default_factory=list)
    tips: list[tuple[float, float, str]] = field(default_factory=list)
    grid: str = "y"
    wide: bool = False

    def level(self, y: float, style: str = "zero") -> None:
        """A line from side to side, beneath the other marks."""
        self.marks.insert(0, Line([self.across.low, self.across.high], [y, y], style))

    def upright(self, x: float, style: str = "zero") -> None:
        self.marks.insert(0, Line([x, x], [self.up.low, self.up.high], style))


def ramp(count: int, *stops: tuple[int, int, int]) -> list[str]:
    """So many colours, through the `stops`."""
    places = np.linspace(0, len(stops) - 1, count)
    channels = [np.interp(places, range(len(stops)), channel).round().astype(int) for channel in zip(*stops)]
    return [f"#{red:02x}{green:02x}{blue:02x}" for red, green, blue in zip(*channels)]
