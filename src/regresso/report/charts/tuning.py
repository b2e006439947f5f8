"""Charts of the error against the number of rows, a degree or a penalty."""

import numpy as np

from regresso.report import scales
from regresso.report.chart import Band, Chart, Dots, Line
from regresso.report.scales import Scale, extent, figures
from regresso.validation.curves import Curve

# A curve marks its points only while they are few enough to tell apart.
MOST_MARKERS = 20
# A chart of errors reaches at most this many times the best validation error, or the worst training error.
MOST_ERROR_RATIO = 4


def _ceiling(curve: Curve) -> float:
    """Wild fits may leave the chart, rather than flatten the good ones."""
    errors = np.array([curve.errors.validation, curve.errors.stderr, curve.errors.train])
    held, reach, trained = np.where(np.abs(errors) < 1e300, errors, 0.0)
    top = min((held + reach).max(), MOST_ERROR_RATIO * max(held.min(), trained.max()))
    return 1.06 * float(max(top, trained.max())) if top > 1e-280 else 1.0


def _along(curve: Curve, title: str, up: Scale) -> tuple[Chart, np.ndarray]:
    """Degrees are drawn on a linear axis, and penalties and numbers of rows on a logarithmic one."""
    is_log = curve.setting != "degree" and bool((curve.values > 0).all())
    place = np.log if is_log else np.asarray
    across = (scales.logarithmic if is_log else scales.linear)(
        *extent(place(curve.values), margin=0.04), curve.over
    )
    if curve.setting in ("degree", "rows"):
        values = np.round([np.exp(at) if is_log else at for at, _ in across.ticks], 6)
        across.ticks = [tick for tick, value in zip(across.ticks, values) if not value % 1]
    chart = Chart(title, across, up, [])
    if curve.chosen is not None and (curve.chosen > 0 or not is_log):
        chart.upright(float(place(curve.chosen)))
        chart.caption = "The upright line marks the choice."
    return chart, place(curve.values)


def error_chart(curve: Curve) -> Chart:
    title = "Learning curve" if curve.setting == "rows" else f"Choosing the {curve.over}"
    chart, at = _along(curve, title, scales.linear(0, _ceiling(curve), f"error ({curve.errors.measure})", 5))
    error, reach = curve.errors.validation, curve.errors.stderr
    chart.marks.append(Band(at, np.maximum(error - reach, 0), error + reach, "band held"))
    for values, style, label in [
        (error, "held", "held-out rows"),
        (curve.errors.train, "s0", "training rows"),
    ]:
        chart.marks += [
            Line(at, values, f"line {style}"),
            *[Dots(at, values, style)] * (len(at) <= MOST_MARKERS),
        ]
        chart.legend.append((label, style))
        texts = (f"{x:.6g}: {text} on {label}" for x, text in zip(curve.values, figures(values)))
        chart.tips += zip(at, values, texts)
    if curve.setting == "rows":
        chart.caption = "If the held-out error still falls at the right, more rows would help."
    return chart


def size_chart(curve: Curve) -> Chart:
    assert curve.coefficient_norm is not None
    is_log = curve.coefficient_norm.min() > 0
    sizes = np.log(curve.coefficient_norm) if is_log else curve.coefficient_norm
    up = (scales.logarithmic if is_log else scales.linear)(*extent(sizes, margin=0.05), "length")
    chart, at = _along(curve, "The coefficients' size", up)
    chart.marks.append(Line(at, sizes, "line"))
    return chart
