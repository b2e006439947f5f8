"""Splitting series into level, season, regressors' effects and shocks, each in turn given the others."""

from dataclasses import dataclass, field

import numpy as np

from regresso.linear.states.levels import Levels, likeliest
from regresso.linear.states.regressors import regress_changes
from regresso.linear.states.resolutions import forecast_long
from regresso.linear.states.seasons import Phases, Seasons, first_seasons, seasons_of
from regresso.linear.states.shocks import MARGIN, without_shocks
from regresso.runtime.threads import parallel_map

# Precisions stay within this factor of their series' average, so that products of variances do not overflow.
PRECISION_RANGE = 1e6


@dataclass
class Decomposition:
    """Arrays are by series and time. Each call of `refine` improves all parts, and two are enough for fixed values.

    `groupings` are as in `seasons_of`, and `regressors` has a column for each. The `level` includes the sum of the
    lasting `steps`. `kept` has the precisions, which average 1 in a series, with none for spikes and slumps.
    """

    phases: Phases | None = None
    groupings: list[np.ndarray] = field(default_factory=list)
    regressors: np.ndarray | None = None
    seasons: Seasons | None = field(default=None, init=False)
    coef: np.ndarray | None = field(default=None, init=False)
    rounds: int = field(default=0, init=False)

    @property
    def calendar(self) -> np.ndarray | float:
        """The season and the regressors' effects."""
        return (self.seasons.past if self.seasons else 0.0) + self._regressed

    @property
    def _regressed(self) -> np.ndarray | float:
        return 0.0 if self.coef is None or self.regressors is None else self.coef @ self.regressors.T

    def refine(self, z: np.ndarray, w: np.ndarray, is_tame: np.ndarray | None = None) -> "Decomposition":
        """`z` should vary by about 1. Its precisions `w` are zero at gaps, and every series has a value.

        Shocks are sought only in the series that are marked `is_tame`, whose noise is about normal.
        """
        seen = w > 0
        w = w / (w.sum(axis=1) / seen.sum(axis=1))[:, None]
        w = seen * np.clip(w, 1 / PRECISION_RANGE, PRECISION_RANGE)
        z = np.where(seen, z, 0.0)
        if not self.rounds:
            self.kept, self.steps = w, np.zeros(z.shape)
            self.seasons = first_seasons(z, w, self.phases, self.groupings) if self.phases else None
        adjusted = z - self.calendar
        margins = np.where(np.ones(len(z), dtype=bool) if is_tame is None else is_tame, MARGIN, np.inf)
        models = likeliest(adjusted - self.steps, w * (self.kept > 0))
        starts = seen.argmax(axis=1)
        self.kept, self.steps, self.level, self.transient = np.zeros((4, *z.shape))

        def clean(s: int) -> None:
            own = s, slice(starts[s], None)
            self.kept[own], self.steps[own], found = without_shocks(
                adjusted[own], w[own], models[s], margins[s]
            )
            self.level[own], self.transient[own] = found[:2]
            self.level[s, : starts[s]] = found[0, 0]

        parallel_map(clean, range(len(z)))
        if self.regressors is not None:
            self.coef = regress_changes(adjusted + self._regressed - self.steps, self.kept, self.regressors)
        if self.phases and self.seasons:
            plain = z - self.steps - self._regressed
            self.seasons = seasons_of(plain, self.kept, self.seasons.past, self.phases, self.groupings)
        self._plain, self.rounds = z - self.calendar - self.steps, self.rounds + 1
        return self

    def forecast(self, horizons: np.ndarray) -> Levels:
        """Of the level and the transient, so many steps past the last time."""
        found = forecast_long(self._plain, self.kept, horizons)
        found.level[:] += self.steps[:, -1:]
        return found
