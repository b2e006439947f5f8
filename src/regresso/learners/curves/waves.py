"""The frequencies of a curve's sines and cosines.

The loss has a valley for about every cycle that fits in the rows, and no descent leaves its own. So all are tried.
"""

from dataclasses import dataclass

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.curves.passes import Curve
from regresso.terms.derivatives import differentiated
from regresso.terms.expression import Expression

# A scan goes in steps of this share of a cycle over the rows, up to two values a cycle or so many cycles.
STEP, MOST_CYCLES = 0.25, 200
# Each frequency is tried at these shifts of the phase. A linear amplitude gives the opposite ones.
SHIFTS = np.pi * np.arange(3) / 3


@dataclass(frozen=True)
class Wave:
    """The `angle` of a sine or cosine, and the places of the nonlinear parameters in it."""

    angle: Expression
    places: tuple[int, ...]

    def _angles(self, curve: Curve, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """For each row of `theta`."""
        found = differentiated(self.angle, curve.formula.parameters, ())(theta.T[:, :, None], rows.inputs)[0]
        return np.broadcast_to(found, (len(theta), rows.count))

    @np.errstate(all="ignore")
    def moved(self, curve: Curve, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Copies of `theta` at every frequency that the rows can show. A parameter may be one, or a period."""
        found, units = [np.empty((0, len(theta)))], np.eye(len(theta))
        theta = np.where(units[list(self.places)].any(axis=0) & (theta == 0), 1.0, theta)
        now, *doubled = self._angles(
            curve, theta * (1 + np.vstack([0 * theta, units[list(self.places)]])), rows
        )
        powers = np.nan_to_num(np.log2(np.ptp(doubled, axis=1) / np.ptp(now)), posinf=0.0, neginf=0.0)
        cycles = np.arange(STEP, min(len(np.unique(now)) / 2, MOST_CYCLES), STEP)
        phases = [at for at, power in zip(self.places, powers) if abs(power) < 1e-6]
        for at, power in zip(self.places, powers):
            if abs(power) < 0.5:
                continue
            scan = np.tile(theta, (len(cycles), 1))
            scan[:, at] *= (2 * np.pi * cycles / np.ptp(now)) ** (1 / power)
            found.append(scan)
            for phase in phases[:1]:
                before, after = (self._angles(curve, own, rows)[:, :1] for own in (scan, scan + units[phase]))
                found += [scan + units[phase] * shift / (after - before) for shift in SHIFTS[1:]]
        return np.vstack(found)


def waves_of(curve: Curve) -> list[Wave]:
    names = curve.formula.parameters
    angles = dict.fromkeys(
        part.arguments[0] for part in curve.formula.expression.parts() if part.operation in ("sin", "cos")
    )
    stepped = curve.movable & ~curve.linear
    waves = (
        Wave(angle, tuple(np.flatnonzero(stepped & np.isin(names, angle.columns())).tolist()))
        for angle in angles
        if set(angle.columns()) - set(names)
    )
    return [wave for wave in waves if wave.places]
