"""The level and season of each series, in what a model's other terms leave of the target."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regresso.learners.forecast.panel import DORMANT, Panel
from regresso.learners.forecast.season import trading_days
from regresso.linear.states.decomposition import Decomposition
from regresso.linear.states.levels import Damping, Levels
from regresso.linear.states.seasons import Seasons
from regresso.objectives.family import Family
from regresso.predictors.transform import TargetTransform
from regresso.terms.term import Term

# The share of a trend that usually goes on. Growth in proportion lasts less well than a straight line.
OF_GROWTH, OF_LINE = Damping(0.62, 0.2), Damping(0.9, 0.35)
# The effect of trading days is sought in this many months or more.
TRADING_MONTHS = 48
# Spikes that came at least this often will come again, so they count towards the mean.
USUAL_SPIKES = 5
# A series needs so many values to have a unit of its own.
OWN_UNIT_VALUES = 4
# The season of counts is measured against a moving average over at least so many steps on each side, and so many sales.
AVERAGED_STEPS, AVERAGED_SALES = 6, 4
# A level keeps this share of the way from a limit to its series' mean, and a phase of a season the second share.
LEAST_LEVEL, LEAST_PHASE = 1e-3, 0.05


@dataclass(frozen=True)
class States:
    """Terms add up on the scale of `transform`, and the others have the sum `base` in each row.

    On that scale, and by series and step: the `level`, the part of it that is lasting `steps`, and the `calendar`,
    which is the `seasons` plus the trading days with their `coef`. `kept` is zero at gaps and shocks.
    Series compare in their own `unit` of that scale.
    """

    panel: Panel
    transform: TargetTransform
    base: np.ndarray
    level: np.ndarray
    steps: np.ndarray
    calendar: np.ndarray
    seasons: Seasons | None
    coef: np.ndarray | None
    kept: np.ndarray
    unit: np.ndarray
    forecast: Callable[[np.ndarray], Levels]

    @cached_property
    def own(self) -> np.ndarray:
        """Each row's level and season."""
        return self.panel.at_rows(self.level + self.calendar)

    def faster_than(self, width: int) -> np.ndarray:
        """The level's movement about its moving average of this `width`. Lasting steps are no part of it."""
        from scipy.ndimage import uniform_filter1d

        level = self.level - self.steps
        if width >= level.shape[1]:
            return level - level.mean(axis=1, keepdims=True)
        # Past each end, the level is taken to repeat its nearest cycle, moved by its usual change over one.
        change = (level[:, width:] - level[:, :-width]).mean(axis=1, keepdims=True)
        longer = np.hstack([level[:, :width] - change, level, level[:, -width:] + change])
        return level - uniform_filter1d(longer, width)[:, width:-width]

    @cached_property
    def is_usual(self) -> np.ndarray:
        """Marks the rows that are not shocks, or else are spikes of a kind that recurs."""
        odd = (self.kept == 0) & (self.panel.sums(self.panel.weights) > 0)
        beside = np.pad(odd, ((0, 0), (1, 1)), constant_values=True)
        alone = odd & ~beside[:, :-2] & ~beside[:, 2:]
        return self.panel.at_rows(~odd | (alone & (alone.sum(axis=1, keepdims=True) >= USUAL_SPIKES)))


def _blank(panel: Panel) -> Decomposition:
    season, regressors = panel.season, None
    if panel.grid.months == 1 and panel.grid.is_by_month and season and len(panel.times) >= TRADING_MONTHS:
        factors, by_kind = trading_days(panel.time.name)
        regressors = by_kind[Term("", factors).values({panel.time.name: panel.times}).index[0]]  # type: ignore[index]
    return Decomposition(panel.phases, list(panel.groupings.values()), regressors)


def _units(deviations: np.ndarray, is_relative: bool) -> np.ndarray:
    """The size in which each series is measured, so that a small one can learn from a large one.

    Series have one unit on a scale that is already relative, and so do those that are too short to show their own.
    """
    sizes, counts = np.nanmean(np.abs(deviations), axis=1), np.count_nonzero(deviations == deviations, axis=1)
    usual = float(np.median(sizes[sizes > 0])) if sizes.any() else 1e-150
    return np.where(is_relative | (counts < OWN_UNIT_VALUES) | (sizes == 0), usual, sizes)[:, None]


def _transformed(panel: Panel, transform: TargetTransform, base: np.ndarray) -> States:
    z = panel.means(transform.forward(panel.rows.target) - base)
    centre = np.nanmean(z, axis=1, keepdims=True)
    unit = _units(z - centre, is_relative=transform.function in ("log", "logit"))
    y = panel.rows.target
    # Zero is a limit of a series that is seldom below it.
    zeros, below = (panel.by_series(x, panel.weights) for x in (y == 0, y < 0))
    parts = _blank(panel).fit((z - centre) / unit, panel.sums(panel.weights), zeros * (below < zeros))

    def forecast(horizons: np.ndarray) -> Levels:
        own = parts.forecast(horizons, OF_GROWTH if transform.function == "log" else OF_LINE)
        return Levels(
            centre + unit * own.level,
            unit * own.trend,
            unit**2 * own.variance,
            unit[:, 0] ** 2 * own.noise,
            own.doubt,
        )

    own = parts.seasons
    seasons = Seasons(unit * own.past, unit * own.last, unit[:, 0] ** 2 * own.variance) if own else None
    coef = None if parts.coef is None else unit * parts.coef
    level, steps, calendar = centre + unit * parts.level, unit * parts.steps, unit * parts.calendar
    return States(panel, transform, base, level, steps, calendar, seasons, coef, parts.kept, unit, forecast)


def _averaged(panel: Panel, family: Family, base: np.ndarray, reach: np.ndarray | None = None) -> np.ndarray:
    """The state at which the fit matches each series' mean or, given its `reach` in steps, its moving average."""
    from scipy.ndimage import gaussian_filter1d

    def sums(values: np.ndarray) -> np.ndarray:
        found = panel.sums(panel.weights * values)
        mean = found.mean(axis=1, keepdims=True)
        if reach is None:
            return mean
        for own in np.unique(reach):
            found[reach == own] = gaussian_filter1d(found[reach == own], own, mode="constant")
        return found + 0.01 * mean

    y = panel.rows.target
    shift = (
        family.link(np.array([family.safe_mean(float(np.average(y, weights=panel.weights)))])) - base.mean()
    )
    seen, expected = (sums(x) / sums(np.ones(len(y))) for x in (y, family.mean(base + shift)))
    return shift + family.link(seen + LEAST_LEVEL * (expected - seen)) - family.link(expected)


def _of_means(panel: Panel, family: Family, base: np.ndarray) -> States:
    """For a target that the link has no value for, such as a count of zero.

    The season and then the level are fitted to the family's working target, which is linear in the mean, and are
    then put on the link's scale. Further steps of Fisher scoring would chase each run of zeros without end.
    """
    y, weights, transform = panel.rows.target, panel.weights, TargetTransform.of_link(family)
    sparsity = panel.by_series(np.abs(family.limit_side(y)), weights)
    mean = np.clip(panel.by_series(y, weights), 1e-6 * y.mean(), family.target_range.high - 1e-6)[:, None]
    slope = transform.slope_at(mean)

    def fitted_about(
        parts: Decomposition, state: np.ndarray, is_used: np.ndarray | bool = True
    ) -> Decomposition:
        fitted = base + panel.at_rows(np.broadcast_to(state, panel.shape))
        information = panel.sums(weights * family.information(fitted))
        return parts.fit(
            panel.sums(weights * family.score(y, fitted)) / (information + 1e-300),
            information * is_used,
            sparsity,
        )

    def linked(working: np.ndarray, least: float) -> np.ndarray:
        highest = mean + (1 - least) * (family.target_range.high - mean)
        return family.link(np.clip(mean + slope * working, least * mean, highest)) - family.link(mean)

    cycles, seasons, calendar = _blank(panel), None, np.zeros(panel.shape)
    if panel.season:
        least = max(AVERAGED_STEPS, panel.season.length / 2)
        # Reaches are rounded to doublings, so that few are filtered.
        needed = np.minimum(AVERAGED_SALES / (1.001 - sparsity), panel.shape[1]) / least
        local = _averaged(panel, family, base, least * 2 ** np.rint(np.log2(np.maximum(needed, 1))))
        is_awake = local > _averaged(panel, family, base) + np.log(DORMANT)
        is_awake |= ~(is_awake & (panel.sums(weights) > 0)).any(axis=1, keepdims=True)
        cycles = fitted_about(cycles, local, is_awake | (family.link_name != "log"))
        calendar = linked(cycles.calendar, LEAST_PHASE)
    if own := cycles.seasons:
        seasons = Seasons(linked(own.past, LEAST_PHASE), linked(own.last, LEAST_PHASE), own.variance)
    centre = _averaged(panel, family, base + panel.at_rows(calendar))
    parts = fitted_about(Decomposition(), centre + calendar)

    def forecast(horizons: np.ndarray) -> Levels:
        own = parts.forecast(horizons, OF_LINE)
        level = linked(own.level, LEAST_LEVEL)
        stretch = slope / transform.slope(family.link(mean) + level)
        # A trend is straight while it leaves a limit, and slows as it nears one.
        straight, slowing = (
            np.maximum(linked(own.level + own.trend, 1e-8) - linked(own.level, 1e-8), np.log(LEAST_LEVEL)),
            stretch * own.trend,
        )
        trend = np.where(
            np.abs(straight) < np.abs(slowing),
            straight,
            np.clip(slowing, np.log(LEAST_LEVEL), -np.log(LEAST_LEVEL)),
        )
        return replace(
            own, level=centre + level, trend=trend, variance=stretch**2 * own.variance, doubt=0 * own.doubt
        )

    level = linked(parts.level, LEAST_LEVEL)
    jumps = np.diff(parts.steps, prepend=0.0)
    steps = np.cumsum(level - linked(parts.level - jumps, LEAST_LEVEL), axis=1)
    return States(
        panel,
        transform,
        base,
        centre + level,
        steps,
        calendar,
        seasons,
        cycles.coef,
        parts.kept,
        np.ones_like(mean),
        forecast,
    )


def states_of(panel: Panel, scale: TargetTransform | Family, base: np.ndarray | None = None) -> States:
    base = np.zeros(panel.rows.count) if base is None else base
    transform = TargetTransform.of_link(scale) if isinstance(scale, Family) else scale
    if isinstance(scale, Family) and not transform.admits(panel.rows.target).all():
        return _of_means(panel, scale, base)
    return _transformed(panel, transform, base)
