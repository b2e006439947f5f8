"""Stretches of a column without training rows, across which a curve is only a guess.

A spline has no knots in a gap, so its posterior is too sure of itself there. How far the curve bends over an
equal stretch on either side shows better what the gap could hide.
"""

from functools import partial

import numpy as np

from regresso.bases.base import BaseBasis
from regresso.bases.tails import Gap
from regresso.data.rows import Rows
from regresso.learners.terms.fit import TermFit
from regresso.terms.expression import CALENDAR, Expression
from regresso.terms.term import Term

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
# In a cycle, a gap is at least this share of the period.
LEAST_SHARE_OF_CYCLE = 0.1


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


def _gaps_in_cycle(basis: BaseBasis, coef: np.ndarray, values: np.ndarray) -> tuple[Gap, ...]:
    """A part of the day or year without rows may differ from the rest by as much as the known parts do."""
    period, variance = (
        float(np.ptp(basis.grid(0.0, 0.0, POINTS))),
        float(basis.evaluate(values).combine(coef).var()),
    )
    ends = np.concatenate([values[-1:] - period, values, values[:1] + period])
    is_wide = np.diff(ends) > max(LEAST_SHARE_OF_CYCLE * period, 2 * np.median(np.diff(ends)))
    return tuple(Gap(float(ends[at]), float(ends[at + 1]), variance) for at in is_wide.nonzero()[0])


def _gaps_among(basis: BaseBasis, coef: np.ndarray, noise: float, values: np.ndarray) -> tuple[Gap, ...]:
    """For a curve of one argument with these sorted `values`, fitted to rows whose noise has the deviation `noise`."""
    if basis.shape == "cycle" and len(values):
        return _gaps_in_cycle(basis, coef, values)
    if basis.arity > 1 or len(values) < 2:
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


def _values_inside(gaps: tuple[Gap, ...], argument: Expression, rows: Rows) -> np.ndarray:
    x = argument.evaluate(rows.inputs)
    return x[np.any([gap.depth(x) > 0 for gap in gaps], axis=0)]


def gaps_of(fit: TermFit, term: Term, coef: np.ndarray) -> tuple[Gap, ...]:
    """For a penalised term of one factor."""
    training, argument = fit.problem.training, term.arguments[0]
    # Only the values of a calendar cycle are known to lie within one period.
    if term.factors[0].basis.shape not in ("curve", "cycle" if argument.operation in CALENDAR else ""):
        return ()
    find = partial(_gaps_among, term.factors[0].basis, coef, fit.noise() or 0.0)
    values = training.distribution(argument).values
    if not (gaps := find(values)):
        return ()
    # The values may be a sample's, which missed some rows of a sparse stretch.
    missed = training.reduce(partial(_values_inside, gaps, argument), np.append)
    if not len(missed):
        return gaps
    narrowed = find(np.union1d(values, missed))
    return tuple(own for own in narrowed if any(gap.low <= own.low and own.high <= gap.high for gap in gaps))
