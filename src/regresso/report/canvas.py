"""A small chart as inline SVG. Colours and type come from the page's style sheet, by class."""

from itertools import groupby, pairwise
from typing import Any

import numpy as np
from markupsafe import Markup, escape

from regresso.errors import printable
from regresso.report.scales import Scale, Ticks, shortened

WIDTH, HEIGHT = 360, 236
LETTER = 6.3  # The width of an average character of a label.


def _width(text: str) -> float:
    """An estimate, as the font is the reader's. East Asian characters count double."""
    return LETTER * sum(
        2 if letter > "\u2e7f" else 1.5 if letter in "mwMW" else 1.2 if letter.isupper() else 1
        for letter in text
    )


class Canvas:
    """Takes values on the two scales. What is drawn is clipped to the plotting area; labels are escaped."""

    def __init__(
        self,
        across: Scale,
        up: Scale,
        right: float = 14,
        grid: str = "y",
        top: float = 8,
        size: tuple[int, int] = (WIDTH, HEIGHT),
    ) -> None:
        self.across, self.up, self.size = across, up, size
        widest = max((_width(label) for _, label in up.ticks), default=0)
        self.left = round(min(widest, 170)) + 9 + 16 * bool(up.title)
        self.top = top
        self.width = size[0] - right - self.left
        self.height = size[1] - top - 22 - 16 * bool(across.title)
        self.inside: list[str] = []
        self.outside: list[str] = []
        room = self.width / max(len(across.ticks), 1)
        is_crowded = across.is_labels and any(_width(label) > room * 1.05 for _, label in across.ticks)
        self.height -= 22 * is_crowded
        bottom = self.top + self.height
        for at, label in across.ticks if across.is_labels else self._spaced(across.ticks):
            x = self.left + float(self.x(at))
            if "x" in grid:
                self.line([at, at], [up.low, up.high], "grid")
            self.outside.append(f'<path class="axis" d="M{x:.1f} {bottom:g}v4"/>')
            if is_crowded:
                self.text(x + 3, bottom + 12, shortened(label, 10), "end", turn=-35)
            else:
                self.text(min(x, size[0] - _width(label) / 2), bottom + 16, label)
        for at, label in up.ticks:
            if "y" in grid:
                self.line([across.low, across.high], [at, at], "grid")
            self.text(self.left - 6, self.top + float(self.y(at)) + 4, label, "end")
        self.outside.append(f'<path class="axis" d="M{self.left:g} {bottom:g}h{self.width:g}"/>')
        self.text(self.left + self.width / 2, size[1] - 4, shortened(across.title, 44))
        self.text(11, self.top + self.height / 2, shortened(up.title, 30), turn=-90)

    def _spaced(self, ticks: Ticks) -> Ticks:
        """Thinned until no labels touch."""
        while any(self.x(b[0]) - self.x(a[0]) < _width(a[1] + b[1]) / 2 + 4 for a, b in pairwise(ticks)):
            neutral = next((at for at, tick in enumerate(ticks) if tick[0] == 0), 0)
            ticks = ticks[neutral % 2 :: 2]
        return ticks

    def x(self, values: Any) -> np.ndarray:
        return np.clip(self.across.share(values), -9, 9) * self.width

    def y(self, values: Any) -> np.ndarray:
        return (1 - np.clip(self.up.share(values), -9, 9)) * self.height

    def text(self, x: float, y: float, label: str, anchor: str = "middle", turn: int = 0) -> None:
        """At a position in the whole picture."""
        if label:
            turned = f' transform="rotate({turn} {x:.1f} {y:.1f})"' if turn else ""
            shown = escape(printable(label))
            self.outside.append(f'<text x="{x:.1f}" y="{y:.1f}" class="{anchor}"{turned}>{shown}</text>')

    def _points(self, xs: Any, ys: Any) -> list[str]:
        return [f"{x:.1f} {y:.1f}" for x, y in zip(self.x(xs), self.y(ys)) if x == x and y == y]

    def _path(self, moves: str, style: str) -> None:
        if moves:
            self.inside.append(f'<path class="{style}" d="{moves}"/>')

    def line(self, xs: Any, ys: Any, style: str) -> None:
        points = self._points(xs, ys)
        self._path("M" * bool(points) + " ".join(points), style)

    def band(self, xs: Any, lower: Any, upper: Any, style: str) -> None:
        self.line(np.append(xs, xs[::-1]), np.append(lower, upper[::-1]), style)

    def dots(self, xs: Any, ys: Any, style: str) -> None:
        self._path("".join(f"M{point}h0" for point in self._points(xs, ys)), f"dot {style}")

    def bars(self, edges: np.ndarray, counts: np.ndarray, share: float, style: str) -> None:
        """Standing on the foot of the chart, the tallest taking `share` of its height."""
        heights = np.where(counts > 0, np.maximum(share * self.height * counts / (counts.max() or 1), 1), 0)
        steps = "".join(f"V{self.height - h:.1f}H{x:.1f}" for h, x in zip(heights, self.x(edges[1:])))
        self._path(f"M{self.x(edges[0]):.1f} {self.height:g}{steps}V{self.height:g}z", style)

    def cells(self, x_edges: np.ndarray, y_edges: np.ndarray, shades: np.ndarray, colours: list[str]) -> None:
        """`shades` are positions in `colours`, or -1 for none. Neighbours of one shade are drawn as one."""
        xs, ys = self.x(x_edges).round(1), self.y(y_edges).round(1)
        moves: dict[int, list[str]] = {}
        for row, found in enumerate(shades.T.tolist()):
            end = 0
            for shade, run in groupby(found):
                start, end = end, end + len(list(run))
                box = f"M{xs[start]:g} {ys[row]:g}H{xs[end]:g}V{ys[row + 1]:g}H{xs[start]:g}z"
                moves.setdefault(shade, []).append(box)
        self.inside += [
            f'<path class="cells" fill="{colours[shade]}" d="{"".join(boxes)}"/>'
            for shade, boxes in moves.items()
            if shade >= 0
        ]

    def finish(self, description: str, style: str = "", tips: str = "") -> Markup:
        """`tips` are a JSON list of positions in the picture, each with the text to show there."""
        area = f'x="{self.left:g}" y="{self.top:g}" width="{self.width:g}" height="{self.height:g}"'
        # In single quotes, JSON needs few of its characters escaped.
        listed = str(escape(tips)).replace("&#34;", '"')
        more = f' class="{style}"' * bool(style) + f" data-tips='{listed}'" * bool(tips)
        return Markup(
            f'<svg viewBox="0 0 {self.size[0]} {self.size[1]}" role="img" aria-label="{escape(printable(description))}"'
            f"{more}><svg {area}>{''.join(self.inside)}</svg>{''.join(self.outside)}</svg>"
        )
