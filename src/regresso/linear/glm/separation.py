"""Telling from a Newton step that the likelihood has no maximum.

Once all else has converged, such a step moves only rows whose targets lie at a limit of the link, and moves
them about as far again in every iteration.
"""

from dataclasses import dataclass

import numpy as np

from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.moments import Moments
from regresso.linear.solution import Separation
from regresso.objectives.family import Family
from regresso.objectives.objective import RowValues

# A row runs off if a step moves it this far towards its limit. Newton's method moves the slowest by about 1.
RUNNING = 0.25
# A row, or a column's part in the step, stands still if it moves by less than this.
STILL = 1e-3
# A row whose mean is within this share of the largest target from its limit has arrived, and may move either way.
ARRIVED = 1e-5


@dataclass(frozen=True)
class Movement:
    """What a step does to the fitted values.

    `outward` is the largest move towards a row's limit, and `rows` counts such moves. `other` is the largest
    move of any other kind. `total` and `squares` are weighted sums over all rows.
    """

    outward: float
    other: float
    rows: int
    total: float
    squares: float
    weight: float

    def __add__(self, later: "Movement") -> "Movement":
        return Movement(
            max(self.outward, later.outward), max(self.other, later.other), self.rows + later.rows,
            self.total + later.total, self.squares + later.squares, self.weight + later.weight,
        )  # fmt: skip

    @classmethod
    def of(cls, data: Data, family: Family, fitted: RowValues, change: RowValues) -> "Movement":
        def of_part(part: Dataset) -> Movement:
            used, moves, y = part.used_rows(), change(part), part.targets[:, 0]
            side = family.limit_side(y)
            has_arrived = (side != 0) & (np.abs(y - family.on(part).mean(fitted(part))) <= ARRIVED * y.max())
            outward = np.where(has_arrived, np.abs(moves), side * moves)[used]
            return Movement(
                float(outward.max()), float(np.abs(moves[used][outward <= 0]).max(initial=0.0)),
                int(np.count_nonzero(outward > 10 * STILL)),
                float(part.weighted(moves).sum()), float(part.weighted(moves) @ moves), part.weight,
            )  # fmt: skip

        return data.reduce(of_part)

    @property
    def runs_off(self) -> bool:
        return self.outward >= RUNNING

    @property
    def is_separation(self) -> bool:
        return self.runs_off and self.other <= STILL

    def separation(self, change: np.ndarray, moments: Moments | None, intercept: bool) -> Separation:
        """From the step's `change` of the coefficients, and the unweighted `moments` if they are affordable."""
        if moments is None:
            columns = np.flatnonzero(np.abs(change) > STILL * np.abs(change).max())
            return Separation(tuple(columns.tolist()), intercept, self.rows)
        about = moments if intercept else moments.about_zero()
        parts = np.abs(change) * np.sqrt(np.maximum(about.xx.diagonal(), 0) / about.weight)
        columns = np.flatnonzero(parts > 10 * STILL * (self.squares / self.weight) ** 0.5)
        at_zero = self.total / self.weight - moments.mean[columns] @ change[columns]
        return Separation(tuple(columns.tolist()), bool(intercept and abs(at_zero) > 10 * STILL), self.rows)
