"""Splitting series into level, season, regressors' effects and shocks, each in turn given the others."""

from dataclasses import dataclass, field, replace

import numpy as np

from regresso.linear.states.levels import Damping, Levels, likeliest
from regresso.linear.states.phases import Phases
from regresso.linear.states.regressors import regress_changes
from regresso.linear.states.resolutions import forecast_long
from regresso.linear.states.seasons import Seasons, first_seasons, seasons_of, without_jumps
from regresso.linear.states.shocks import MARGIN, without_shocks
from regresso.runtime.threads import parallel_map

# Precisions stay within this factor of their series' average, so that products of variances do not overflow.
PRECISION_RANGE = 1e6
# The second round finds the shocks again, by a model that they did not distort. More change little.
ROUNDS = 2
# In a series with this share of its values at a limit, as counts are at zero, nothing is a shock.
AT_LIMIT = 0.02


@dataclass
class Decomposition:
    """Arrays are by series and time. `groupings` are as in `seasons_of`, and `regressors` has a row for each time.

    The `level` includes the sum of the lasting `steps`. `kept` has the precisions, which average 1 in a series, with
    none for spikes and slumps.
    """

    phases: Phases | None = None
    groupings: list[np.ndarray] = field(default_factory=list)
    regressors: np.ndarray | None = None
    seasons: Seasons | None = field(default=None, init=False)
    coef: np.ndarray | None = field(default=None, init=False)

    @property
    def calendar(self) -> np.ndarray:
        """The season and the regressors' effects."""
        return self._regressed + (self.seasons.past if self.seasons else 0.0)

    def fit(self, z: np.ndarray, w: np.ndarray, sparsity: np.ndarray | float = 0.0) -> "Decomposition":
        """`z` should vary by about 1. Its precisions `w` are zero at gaps, and every series has a value.

        A series' `sparsity` is the share of its values that lie at a limit. Its noise is then far from normal.
        """
        seen = w > 0
        w = w / (w.sum(axis=1) / seen.sum(axis=1))[:, None]
        z, w = np.where(seen, z, 0.0), seen * np.clip(w, 1 / PRECISION_RANGE, PRECISION_RANGE)
        self.kept, self.steps, self._regressed = w.copy(), np.zeros(z.shape), np.zeros(z.shape)
        self._sparsity = np.broadcast_to(sparsity, len(z))
        is_tame = self._sparsity < AT_LIMIT
        if self.phases:
            level = np.where(is_tame[:, None], without_jumps(z, w, self.phases), z)
            self.seasons = first_seasons(level, w, self.phases, self.groupings)
        for _ in range(ROUNDS):
            self._find_shocks(z - self.calendar, w, np.where(is_tame, MARGIN, np.inf))
            if self.regressors is not None:
                left = z - self.calendar + self._regressed - self.steps
                self.coef = regress_changes(left, self.kept, self.regressors)
                self._regressed = self.coef @ self.regressors.T
            if self.phases and self.seasons:
                left = z - self.steps - self._regressed
                self.seasons = seasons_of(left, self.kept, self.seasons.past, self.phases, self.groupings)
        self._plain = z - self.calendar - self.steps
        return self

    def _find_shocks(self, z: np.ndarray, w: np.ndarray, margins: np.ndarray) -> None:
        models, starts = likeliest(z - self.steps, self.kept), (w > 0).argmax(axis=1)
        self.level = np.zeros(z.shape)

        def clean(s: int) -> None:
            own = s, slice(starts[s], None)
            found = without_shocks(z[own], w[own], models[s], margins[s], self.kept[own], self.steps[own])
            self.kept[own], self.steps[own], self.level[own] = found
            self.level[s, : starts[s]] = self.level[s, starts[s]]

        parallel_map(clean, range(len(z)))

    def forecast(self, horizons: np.ndarray, damping: Damping) -> Levels:
        """Of the level and the transient, so many steps past the last time."""
        found = forecast_long(self._plain, self.kept, horizons, damping, self._sparsity)
        return replace(found, level=found.level + self.steps[:, -1:])
