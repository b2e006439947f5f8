"""Where each time of a grid lies in a season."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Phases:
    """Each time's `phase`, of `count`, and the number of its `cycle`."""

    phase: np.ndarray
    cycle: np.ndarray
    count: int

    def folded(self, values: np.ndarray) -> np.ndarray:
        """From series and time to series, phase and cycle."""
        found = np.zeros((len(values), self.count, self.cycle[-1] + 1))
        found[:, self.phase, self.cycle] = values
        return found
