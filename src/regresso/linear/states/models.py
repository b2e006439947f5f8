"""The structural models that are averaged, and how much each is believed before a series is seen.

The beliefs were chosen by the errors of forecasts of retail turnover and of the M3 and tourism competitions.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from regresso.linear.states.kalman import (
    DRIFT,
    DRIFT_KEPT,
    LANES,
    SLOPE,
    SLOPE_KEPT,
    TRANSIENT,
    TRANSIENT_KEPT,
    WALK,
)

# From a fixed level to a random walk without noise.
WALK_BELIEFS = (0.3, 0.25, 0.12, 0.15, 0.08, 0.1)
# No slope, a brief one, a long one, one that dwarfs the noise, and one that outlasts the series.
SLOPE_BELIEFS = (0.3, 0.25, 0.25, 0.03, 0.17)
# No drift, an ordinary one, and one that dwarfs the noise.
DRIFT_BELIEFS = (0.05, 0.65, 0.3)
# No transient, a brief one and a long one.
TRANSIENT_BELIEFS = (0.55, 0.2, 0.25)
# Forecasts of the series' own past are scored at so many horizons, up to this share of its length.
SCORED_HORIZONS, SCORED_SHARE = 4, 0.12
# A drift is sized against what chance does to the slope of this many values.
DRIFT_SPAN = 30


@dataclass(frozen=True)
class Models:
    """The `table` is as `kalman.py` has it, and each model's forecasts of the past are `scored` at these horizons."""

    table: np.ndarray
    prior: np.ndarray
    scored: np.ndarray

    @cached_property
    def parts(self) -> np.ndarray:
        """By model, how many it has of a slope, a drift and a transient."""
        return np.count_nonzero(self.table[[SLOPE, DRIFT, TRANSIENT]], axis=0)

    @cached_property
    def _persistences(self) -> tuple[np.ndarray, np.ndarray]:
        """The few distinct ones; and the place among them of each model's slope, drift and transient."""
        kept, members = np.unique(self.table[[SLOPE_KEPT, DRIFT_KEPT, TRANSIENT_KEPT]], return_inverse=True)
        return kept, members.reshape(3, -1)

    def reach(self, horizons: np.ndarray) -> np.ndarray:
        """By horizon, state and model: what a unit of slope, drift or transient adds to a forecast."""
        kept, members = self._persistences
        left = kept ** horizons[:, None]
        return np.concatenate([((1 - left) / (1 - kept))[:, members[:2]], left[:, members[2:]]], axis=1)

    @cached_property
    def scored_reach(self) -> np.ndarray:
        return self.reach(self.scored)

    def future_variance(self, horizons: np.ndarray) -> np.ndarray:
        """By horizon and model: that of the disturbances which are yet to come, without the noise."""
        (kept, members), h = self._persistences, horizons[:, None]
        # Powers that underflow are slow, and make no difference.
        reach = np.expm1(np.maximum(np.arange(horizons.max())[:, None] * np.log(kept), -40)) / (1 - kept)
        of_trends = np.cumsum(reach**2, axis=0)[horizons - 1] * (1 - kept**2)
        found = self.table[WALK] * h + self.table[TRANSIENT] * (1 - kept ** (2 * h))[:, members[2]]
        return found + (of_trends[:, members[:2]] * self.table[[SLOPE, DRIFT]]).sum(axis=1)


def _model(
    walk: float, slope: tuple[float, float], drift: tuple[float, float], transient: tuple[float, float]
) -> list[float]:
    """Each pair is a lifetime in steps and a size. The `walk` is in units of the noise."""
    noise, walk, kept = 1 / (1 + walk), walk / (1 + walk), np.exp(-1 / transient[0])

    def by_chance(span: float) -> float:
        """The variance of the slope of so many values, in a series that has none."""
        return walk / span + 12 * noise / span**3 + 2 * transient[1] * (1 - kept**span) / span**2

    return [
        noise, walk, np.exp(-1 / slope[0]), slope[1] * by_chance(2 * slope[0]),
        np.exp(-1 / drift[0]), drift[1] * by_chance(DRIFT_SPAN), kept, transient[1],
    ]  # fmt: skip


@lru_cache(maxsize=32)
def models_for(length: int, few: bool = False) -> Models:
    """Lifetimes grow with the series' `length`. A `few` of the models are enough to find its shocks."""
    n = max(length, 8)
    brief, long = max(3.0, n**0.5 / 2.5), max(8.0, n / 6)
    walks = list(zip([0.0, *np.geomspace(min(0.01, 5 / n**1.2), 2, 4), 300.0], WALK_BELIEFS))
    slopes = list(
        zip([(brief, 0.0), (brief, 0.5), (long, 2.0), (long, 100.0), (3 * n, 1000.0)], SLOPE_BELIEFS)
    )
    drifts = list(zip([(1e4 * n, size) for size in (0.0, 7.5, 3000.0)], DRIFT_BELIEFS))
    transients = list(
        zip([(1.0, 0.0), (max(1.0, 0.15 * n**0.5), 3.0), (1.5 * n**0.5, 4.0)], TRANSIENT_BELIEFS)
    )
    if few:
        choices = [
            *product(walks, slopes[:1], drifts[1:], transients[:2]),
            *product(walks, slopes[3:4], drifts[2:], transients[:1]),
        ]
    else:
        choices = list(product(walks, slopes, drifts, transients))
    table = [_model(*(value for value, _ in choice)) for choice in choices]
    prior = np.array([[belief for _, belief in choice] for choice in choices]).prod(axis=1)
    spare = -len(table) % LANES
    scored = np.rint(np.geomspace(1, SCORED_SHARE * n, 0 if few else SCORED_HORIZONS)).astype(np.int64)
    return Models(
        np.array(table + table[:1] * spare).T.copy(),
        np.append(prior / prior.sum(), np.zeros(spare)),
        np.unique(scored),
    )
