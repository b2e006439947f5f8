"""Profile intervals: the values of a parameter at which the best fit of the others is not significantly worse.

`tau` is the root of the rise in the sum of squares, in units of the noise (Bates and Watts 1988). It is the distance
in standard errors where the model is linear. A model keeps some points of it, and so needs no rows for another level.
"""

import math

import numpy as np

from regresso.records import Record, require


class Branch(Record, frozen=True):
    """One side of a profile: the parameter's `values` at rising `taus` from 0, and their `slopes` in tau.

    No value passes the `limit`; None stands for infinity. If the profile `levels_off`, the interval runs on to that
    limit at any higher tau.
    """

    taus: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    limit: float | None = None
    levels_off: bool = False

    def __post_init__(self) -> None:
        taus = self.taus
        is_whole = taus.ndim == 1 and len(taus) and taus.shape == self.values.shape == self.slopes.shape
        require(is_whole and not taus[0] and (taus[1:] > taus[:-1]).all(), "a profile is damaged")

    def at(self, level: float, dof: float) -> float:
        """This end of the interval of that level."""
        from scipy.special import stdtrit

        return self.at_tau(float(stdtrit(dof, (1 + level) / 2)))

    def at_tau(self, tau: float) -> float:
        """Cubic between the points, with their slopes cut so that it never turns back (Fritsch and Carlson 1980)."""
        side = math.copysign(1.0, self.slopes[0])
        limit = side * math.inf if self.limit is None else self.limit
        if not tau < self.taus[-1]:
            beyond = float(self.values[-1] + self.slopes[-1] * (tau - self.taus[-1]))
            return limit if self.levels_off or side * beyond > side * limit else beyond
        left = int(np.searchsorted(self.taus, tau, "right")) - 1
        width, rise = np.diff(self.taus[left : left + 2])[0], np.diff(self.values[left : left + 2])[0]
        first, second = side * np.minimum(np.abs(self.slopes[left : left + 2]) * width, 3 * abs(rise))
        t = (tau - self.taus[left]) / width
        return float(
            self.values[left] + t * t * (3 - 2 * t) * rise + t * (1 - t) * ((1 - t) * first - t * second)
        )


# The lower branch and the upper.
ParameterProfile = tuple[Branch, Branch]
