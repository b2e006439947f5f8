"""Stretches of a column without training rows, across which a curve is only a guess.

A spline has no knots in a gap, so its posterior is too sure of itself there. How far the curve bends over an
equal stretch on either side shows better what the gap could hide.
"""

import numpy as np

from regresso.bases.base import BaseBasis
from regresso.bases.tails import Gap

# So many of the widest stretches are looked at, if they are at least this share of the column's range.
MOST_GAPS, LEAST_WIDTH = 3, 0.05
# The curve's bend on each side is measured at up to so many of the column's values.
POINTS = 50
# Midway, a parabola's squared distance from its chord is this many times its mean square about its best line.
CHORD_OVER_LINE = 11.25
# The bend over a short stretch says nothing of one more than so many times as long.
MOST_STRETCH = 3
# The fit follows the slopes at both edges, which is trusted to halve a chord's error.
DOUBT = 0.5
# A stretch is a gap if it adds this share of the noise's variance.
LEAST_VARIANCE = 0.5


def _bend(basis: BaseBasis, coef: np.ndarray, x: np.ndarray, width: float) -> float:
    """The curve's mean square about its best line, over a stretch of this `width`, from the sorted values `x`."""
    if len(x) < 3:
        return 0.0
    x = x[:: len(x) // POINTS + 1]
    curve, place = basis.evaluate(x).combine(coef), (x - x.mean()) / np.ptp(x)
    curve = curve - curve.mean()
    square = np.mean(np.square(curve - place * (place @ curve) / (place @ place)))
    # The values may span less than the width. A smooth random curve's bend grows with the cube of the stretch.
    return float(square * min(width / np.ptp(x), MOST_STRETCH) ** 3)


def gaps_of(basis: BaseBasis, coef: np.ndarray, noise: float, values: np.ndarray) -> tuple[Gap, ...]:
    """For a curve of one argument with these sorted `values`, fitted to rows whose noise has the deviation `noise`."""
    if basis.shape != "curve" or basis.arity > 1:
        return ()
    widths, gaps = np.diff(values), []
    for at in np.sort(np.argsort(-widths)[:MOST_GAPS]):
        (low, high), width = values[at : at + 2].tolist(), widths[at]
        if width > LEAST_WIDTH * np.ptp(values):
            below, above = values[: at + 1], values[at + 1 :]
            sides = below[below >= low - width], above[above <= high + width]
            variance = DOUBT**2 * CHORD_OVER_LINE * max(_bend(basis, coef, side, width) for side in sides)
            if variance > LEAST_VARIANCE * noise**2:
                gaps.append(Gap(low, high, variance))
    return tuple(gaps)
