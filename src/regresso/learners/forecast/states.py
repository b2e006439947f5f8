"""The level and season of each series, in what a model's other terms leave of the target."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regresso.learners.forecast.keys import combined
from regresso.learners.forecast.panel import Panel
from regresso.learners.forecast.season import trading_days
from regresso.linear.states.decomposition import Decomposition
from regresso.objectives.family import Family
from regresso.predictors.transform import TargetTransform
from regresso.terms.term import Term

# Fixed values need two rounds of refinement. Under a family each round is also a step of Fisher scoring.
ROUNDS, FAMILY_ROUNDS = 2, 5
# Fisher scoring starts from a moving average over about so many steps on each side, and moves by at most the second
# figure in a round.
START_STEPS, MOST_MOVE = 6, 2.0
# In a series with this share of its rows at a limit of the family, as counts are at zero, nothing is a shock.
AT_LIMIT = 0.02
# The effect of trading days is sought in this many months or more.
TRADING_MONTHS = 48
# Spikes that came at least this often will come again, so they count towards the mean.
USUAL_SPIKES = 5


@dataclass(frozen=True)
class States:
    """Terms add up on the scale of `transform`, and the others have the sum `base` in each row.

    The `parts` are those of that scale less each series' `centre`, in a common `unit`.
    """

    panel: Panel
    transform: TargetTransform
    base: np.ndarray
    parts: Decomposition
    centre: np.ndarray
    unit: float

    @cached_property
    def level(self) -> np.ndarray:
        """By series and step."""
        return self.centre + self.unit * self.parts.level

    @cached_property
    def own(self) -> np.ndarray:
        """Each row's level and season."""
        return self.panel.at_rows(self.level + self.unit * self.parts.calendar)

    def faster_than(self, length: float) -> np.ndarray:
        """The level's movement about its moving average over this `length` of time. Steps are no part of it."""
        from scipy.ndimage import uniform_filter1d

        level, width = self.parts.level - self.parts.steps, round(length / self.panel.grid.step)
        # Past each end, the level is taken to repeat its nearest cycle, moved by its usual change over one.
        change = (level[:, width:] - level[:, :-width]).mean(axis=1, keepdims=True)
        longer = np.hstack([level[:, :width] - change, level, level[:, -width:] + change])
        return self.unit * (level - uniform_filter1d(longer, width)[:, width:-width])

    @cached_property
    def is_usual(self) -> np.ndarray:
        """Marks the rows that are not shocks, or else are spikes of a kind that recurs."""
        odd = (self.parts.kept == 0) & (self.panel.sums(self.panel.weights) > 0)
        beside = np.pad(odd, ((0, 0), (1, 1)), constant_values=True)
        alone = odd & ~beside[:, :-2] & ~beside[:, 2:]
        return self.panel.at_rows(~odd | (alone & (alone.sum(axis=1, keepdims=True) >= USUAL_SPIKES)))


def _blank(panel: Panel) -> Decomposition:
    season, regressors = panel.season, None
    if panel.grid.months == 1 and season and len(panel.times) >= TRADING_MONTHS:
        factors, by_kind = trading_days(panel.time.name)
        regressors = by_kind[Term("", factors).values({panel.time.name: panel.times}).index[0]]  # type: ignore[index]
    keys = [combined([panel.rows.inputs[name][panel.firsts]], panel.shape[0]) for name in panel.keys]
    return Decomposition(season.phases(panel.times) if season else None, keys * (len(keys) > 1), regressors)


def _moving_sums(values: np.ndarray) -> np.ndarray:
    """With weights that fall away on both sides, but never to nothing."""
    from scipy.ndimage import gaussian_filter1d

    return gaussian_filter1d(values, START_STEPS, mode="constant") + 0.01 * values.mean(axis=1, keepdims=True)


def _under_family(panel: Panel, family: Family, base: np.ndarray) -> States:
    """Durbin and Koopman's mode: the Gaussian model is fitted again and again to the family's working target."""
    y, weights, parts = panel.rows.target, panel.weights, _blank(panel)
    mean = family.safe_mean(float(np.average(y, weights=weights)))
    shift = family.link(np.array([mean])) - np.average(base, weights=weights)
    mass = _moving_sums(panel.sums(weights))
    seen, expected = (_moving_sums(panel.sums(weights * x)) / mass for x in (y, family.mean(base + shift)))
    state = shift + family.link(0.999 * seen + 0.001 * expected) - family.link(expected)
    centre = state.mean(axis=1, keepdims=True)
    is_tame = panel.by_series(np.abs(family.limit_side(y)), weights) < AT_LIMIT
    for _ in range(FAMILY_ROUNDS):
        fitted = base + panel.at_rows(state)
        information = panel.sums(weights * family.information(fitted))
        z = state + panel.sums(weights * family.score(y, fitted)) / (information + 1e-300)
        parts.refine(z - centre, information, is_tame)
        state += np.clip(
            centre + parts.level + parts.transient + parts.calendar - state, -MOST_MOVE, MOST_MOVE
        )
    return States(panel, TargetTransform.of_link(family), base, parts, centre, 1.0)


def states_of(panel: Panel, scale: TargetTransform | Family, base: np.ndarray | None = None) -> States:
    base = np.zeros(panel.rows.count) if base is None else base
    if isinstance(scale, Family) and scale.link_name != "identity":
        return _under_family(panel, scale, base)
    transform = TargetTransform.of_link(scale) if isinstance(scale, Family) else scale
    z, parts = panel.means(transform.forward(panel.rows.target) - base), _blank(panel)
    centre = np.nanmean(z, axis=1, keepdims=True)
    unit = float(np.nanmean(np.abs(z - centre))) or 1e-20 * (float(np.abs(centre).max()) or 1.0)
    for _ in range(ROUNDS):
        parts.refine((z - centre) / unit, panel.sums(panel.weights))
    return States(panel, transform, base, parts, centre, unit)
