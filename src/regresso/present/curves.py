"""A model of one column through its data, ready to draw."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from regresso.modelfile.plot_data import Scatter
from regresso.modelfile.record import ModelRecord
from regresso.present.groups import first_groups
from regresso.present.profiles.averaging import Profiler, Setting
from regresso.present.profiles.variable import CYCLIC_POINTS

# A curve may be steep or wavy, so it is evaluated at more points than a smooth term is.
POINTS = 240


@dataclass
class FitView:
    """`at` and `x` are places along the axis, which are logarithms if the `scatter` says so.

    The data are a point for each occupied cell of a grid, with its `counts` of rows. `residuals` are on the `scale`
    on which the curve was fitted, and all else is in the target's units.
    """

    column: str
    target: str
    scale: str
    is_date: bool
    scatter: Scatter
    at: np.ndarray
    curve: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    x: np.ndarray
    y: np.ndarray
    residuals: np.ndarray
    counts: np.ndarray
    undrawn: int


def banded_curve(record: ModelRecord, x: np.ndarray, level: float = 0.95) -> np.ndarray:
    """Rows for a curve of one column and for the ends of its confidence band, on the scale where it was fitted."""
    curve = record.predictor.curve
    inputs = {curve.columns()[0]: x}
    stderrs = record.covariance.stderrs(curve.design(inputs, len(x))) if record.covariance else np.nan
    centre, reach = curve.total(inputs, len(x)), stderrs * stdtrit(record.coefficients.dof, (1 + level) / 2)
    return np.array([centre, centre - reach, centre + reach])


def fit_view(record: ModelRecord) -> FitView | None:
    """None unless the model is of one column of numbers."""
    predictor, scatter = record.predictor, record.plot_data.scatter
    column = next((own for own in record.columns if scatter and [own.name] == predictor.columns()), None)
    if not (scatter and column and column.range):
        return None
    across, up = scatter.across, scatter.up
    first, last = np.clip(across.points[[0, -1]], *scatter.places(np.array(column.range)))
    i, j = scatter.cells[:2].astype(np.intp)
    # A cell's middle can lie beyond the data, where the curve may be undefined.
    x = np.clip(across.centres[i], first, last)
    if scatter.zero_at is not None:
        x[i == 0] = scatter.zero_at
    at, transform, summed = (
        np.linspace(first, last, POINTS),
        predictor.transform,
        predictor.curve or predictor.additive,
    )
    if predictor.curve:
        centre, lower, upper = transform.backward(banded_curve(record, scatter.values(at)))
    else:
        profiler = Profiler(record, rows=1)
        at = np.linspace(first, last, CYCLIC_POINTS) if profiler.cycles.found else at
        centre, lower, upper = profiler.banded(Setting({column.name: scatter.values(at)}))
    inputs, scale = {column.name: scatter.values(x)}, record.target.name
    if summed and not transform.is_link:
        y, scale = transform.backward(summed.total(inputs, len(x)) + up.centres[j]), transform.describe(scale)
    else:
        y = transform.limited(predictor.predict(inputs, len(x)) + up.centres[j])
    return FitView(
        column.name, record.target.name, scale, column.type.kind == "date", scatter, at, centre, lower, upper,
        x, y, up.centres[j], scatter.cells[2], max(record.plot_data.sampled - int(scatter.cells[2].sum()), 0),
    )  # fmt: skip


def group_fits(record: ModelRecord, most: int) -> list[tuple[str, FitView]]:
    """For a plate of curves."""
    return [(label, view) for label, own in first_groups(record, most) if (view := fit_view(own))]


def shown_range(view: FitView) -> np.ndarray:
    """The values that a chart must hold. A band that flares may leave it, rather than flatten the curve."""
    values = np.append(view.y, view.curve)
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    room = np.ptp(values) / 4
    return np.append(values, np.clip([view.lower, view.upper], values.min() - room, values.max() + room))
