"""A curve of one column through its data, ready to draw."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from regresso.modelfile.plot_data import Scatter
from regresso.modelfile.record import ModelRecord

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


def banded_curve(record: ModelRecord, x: np.ndarray, level: float = 0.95) -> np.ndarray:
    """Rows for a curve of one column and for the ends of its confidence band, on the scale where it was fitted."""
    curve = record.predictor.curve
    inputs = {curve.columns()[0]: x}
    stderrs = record.covariance.stderrs(curve.design(inputs, len(x))) if record.covariance else np.nan
    centre, reach = curve.total(inputs, len(x)), stderrs * stdtrit(record.coefficients.dof, (1 + level) / 2)
    return np.array([centre, centre - reach, centre + reach])


def fit_view(record: ModelRecord) -> FitView | None:
    """None unless the model is a curve of one column of numbers."""
    curve, scatter = record.predictor.curve, record.plot_data.scatter
    column = next((own for own in record.columns if curve and [own.name] == curve.columns()), None)
    if not (scatter and column and column.range):
        return None
    across, up = scatter.across, scatter.up
    first, last = np.clip(across.points[[0, -1]], *scatter.places(np.array(column.range)))
    i, j = scatter.cells[:2].astype(np.intp)
    # A cell's middle can lie beyond the data, where the curve may be undefined.
    x = np.clip(across.centres[i], first, last)
    if scatter.zero_at is not None:
        x[i == 0] = scatter.zero_at
    at = np.linspace(first, last, POINTS)
    transform = curve.transform
    centre, lower, upper = transform.backward(banded_curve(record, scatter.values(at)))
    y = transform.backward(curve.total({column.name: scatter.values(x)}, len(x)) + up.centres[j])
    return FitView(
        column.name, record.target.name, transform.describe(record.target.name), column.type.kind == "date", scatter,
        at, centre, lower, upper, x, y, up.centres[j], scatter.cells[2],
    )  # fmt: skip


def shown_range(view: FitView) -> np.ndarray:
    """The values that a chart must hold. A band that flares may leave it, rather than flatten the curve."""
    values = np.append(view.y, view.curve)
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    room = np.ptp(values) / 4
    return np.append(values, np.clip([view.lower, view.upper], values.min() - room, values.max() + room))
