"""Painting a chart for the page."""

import json

from markupsafe import Markup

from regresso.errors import printable
from regresso.report.canvas import HEIGHT, WIDTH, Canvas
from regresso.report.chart import Band, Bars, Cells, Chart, Dots, Line

# A wide chart is painted a second time at this size, as scaling it would scale its text too.
WIDE = 1040, 300


def _key(canvas: Canvas, cells: Cells) -> None:
    assert cells.key
    start = canvas.left + canvas.width / 2 - 4 * len(cells.colours)
    canvas.outside += [
        f'<path class="cells" fill="{colour}" d="M{start + 8 * at:g} 6h8v10h-8z"/>'
        for at, colour in enumerate(cells.colours)
    ]
    canvas.text(start - 5, 15, cells.key[0], "end")
    canvas.text(start + 8 * len(cells.colours) + 5, 15, cells.key[1], "start")


def _painted(chart: Chart, size: tuple[int, int], style: str) -> Markup:
    has_key = any(isinstance(mark, Cells) and mark.key for mark in chart.marks)
    top = 26 if has_key else 14 if chart.margin else 8
    canvas = Canvas(chart.across, chart.up, 44 if chart.margin else 14, chart.grid, top, size)
    for mark in chart.marks:
        if isinstance(mark, Line):
            canvas.line(mark.x, mark.y, mark.style)
        elif isinstance(mark, Dots):
            canvas.dots(mark.x, mark.y, mark.style)
        elif isinstance(mark, Band):
            canvas.band(mark.x, mark.lower, mark.upper, mark.style)
        elif isinstance(mark, Bars):
            canvas.bars(mark.edges, mark.counts, mark.share, mark.style)
        else:
            canvas.cells(mark.x_edges, mark.y_edges, mark.shades, mark.colours)
            if mark.key:
                _key(canvas, mark)
    for y, label in chart.margin:
        canvas.text(size[0] - 2, max(canvas.top + float(canvas.y(y)) + 4, 10), label, "end")
    xs, ys, texts = zip(*chart.tips) if chart.tips else ((), (), ())
    tips = [
        (round(canvas.left + x), round(canvas.top + y), printable(text))
        for x, y, text in zip(canvas.x(xs).tolist(), canvas.y(ys).tolist(), texts)
        if -1 <= x <= canvas.width + 1 and -1 <= y <= canvas.height + 1
    ]
    listed = json.dumps(tips, separators=(",", ":"), ensure_ascii=False) if tips else ""
    return canvas.finish(f"{chart.title}. {chart.caption}".strip(), style, listed)


def picture(chart: Chart) -> Markup:
    if chart.wide:
        return _painted(chart, WIDE, "on-wide") + _painted(chart, (WIDTH, HEIGHT), "on-narrow")
    return _painted(chart, (WIDTH, HEIGHT), "")
