"""The places at which a curve's slope jumps, as at the knot of a broken line.

The loss has a kink wherever a knot passes a row, and can have a minimum between any two. So no descent finds the
lowest, and every such stretch is tried.
"""

from dataclasses import dataclass

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.curves.passes import Curve
from regresso.terms.derivatives import Differentiated, differentiated
from regresso.terms.expression import Expression

# The operations whose slope can jump.
KINKS = ("abs", "min", "max", "ifelse", "<", "<=", ">", ">=")
# A knot is tried at so many rows over the whole range, and at the second figure of those nearest to it.
SPREAD_ROWS, NEAREST_ROWS = 40, 16
# Each stretch between two of those is tried at so many points.
POINTS = 4
MOST_NEWTON_STEPS = 30


@dataclass(frozen=True)
class Knot:
    """The parameter in place `at`. The curve changes from one piece to another where its `switch` is zero."""

    at: int
    switch: Differentiated

    def _crossings(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """The values that put it on a row, by Newton's method. One step is exact for `x - knot`."""
        values, step = np.full(rows.count, theta[self.at]), np.zeros(rows.count)
        for _ in range(MOST_NEWTON_STEPS):
            trial = values - step
            slope, gap = self.switch([*theta[: self.at], trial, *theta[self.at + 1 :]], rows.inputs)
            is_defined = np.isfinite(asked := np.broadcast_to(gap / slope, rows.count))
            values, step = np.where(is_defined, trial, values), np.where(is_defined, asked, step / 2)
            if (is_found := np.abs(step) <= 1e-9 * np.abs(values)).all():
                break
        return np.unique((values - step)[is_found & is_defined])

    def moved(self, curve: Curve, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Copies of `theta`, with this parameter at and between the rows, in order."""
        places = self._crossings(theta, rows)
        if len(places) > SPREAD_ROWS + NEAREST_ROWS:
            nearest = np.argsort(np.abs(places - theta[self.at]))[:NEAREST_ROWS]
            places = places[np.union1d(nearest, np.linspace(0, len(places) - 1, SPREAD_ROWS).astype(int))]
        if len(places):
            order = np.arange(len(places))
            places = np.interp(np.arange(0, len(places) - 1 + 1 / POINTS, 1 / POINTS), order, places)
        places = np.unique(np.clip(places, curve.formula.lower[self.at], curve.formula.upper[self.at]))
        found = np.tile(theta, (len(places), 1))
        found[:, self.at] = places
        return found


def knots_of(curve: Curve) -> list[Knot]:
    names, found = curve.formula.parameters, {}
    for part in curve.formula.expression.parts():
        if part.operation in KINKS and part.operation != "ifelse":
            switch = Expression("-", part.arguments) if len(part.arguments) == 2 else part.arguments[0]
            used = switch.columns()
            for at in np.flatnonzero(curve.movable & ~curve.linear & np.isin(names, used)).tolist():
                if set(used) - set(names):
                    found[at, switch] = Knot(at, differentiated(switch, names, (names[at],)))
    return list(found.values())
