"""Each series' path: its level in the past, and its forecast with the variance of the error."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.special import ndtri

from regresso.learners.forecast.states import States
from regresso.linear.states.seasons import of_others
from regresso.objectives.objective import Objective

# A forecast is straight between horizons that grow by this factor, and level after so many times the series' length.
HORIZON_RATIO, REACH = 1.5, 10
# The past is straight between knots: one for so many steps, up to the second figure. Many series share the third
# figure, while each has the last.
STEPS_PER_KNOT, MOST_KNOTS, KNOTS_IN_ALL, FEW_KNOTS = 4, 120, 4000, 6
# On a log scale, growth that the past does not vouch for is bent down by this much. At 1 it would be a straight line.
BEND = 6.0
# Undoing a log, no forecast grows by more than the exponential of this.
MOST_GROWTH = 10.0
# Nor is its log ever more doubtful than this variance, which already spans a factor of a hundred.
MOST_LOG_VARIANCE = 2.0
# A series of so many values takes half of its trend from the others.
SHORT = 6
# Before any are seen, so many series are taken to keep this share of what sets their trends apart.
USUAL_SERIES, USUAL_PERSISTENCE = 10, 0.7


@dataclass(frozen=True)
class Paths:
    """Arrays are by series and by the `knots` of the past or the `horizons`, which are in steps from the last.

    A variance is that of a row's error, of which the part that is `unknown` leaves out the noise.
    """

    knots: np.ndarray
    past: np.ndarray
    past_variance: np.ndarray
    horizons: np.ndarray
    future: np.ndarray
    variance: np.ndarray
    unknown: np.ndarray

    @property
    def stderr(self) -> np.ndarray:
        """By series, that of its present level."""
        return np.sqrt(self.unknown[:, 0])


def _through_knots(level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest broken lines. They are too coarse to give the training rows away."""
    series, length = level.shape
    count = int(np.clip(min(length // STEPS_PER_KNOT, max(KNOTS_IN_ALL // series, FEW_KNOTS)), 2, MOST_KNOTS))
    knots = np.unique(np.rint(np.linspace(0, length - 1, count)))
    places = np.interp(np.arange(length), knots, np.arange(len(knots)))
    below, share = places.astype(np.intp), places % 1
    hats = np.zeros((2, len(knots) + 1))
    # The normal equations are tridiagonal. The last knot's share of the next, which does not exist, is zero.
    for row, at, products in ((1, 0, (1 - share) ** 2), (1, 1, share**2), (0, 1, share * (1 - share))):
        hats[row] += np.bincount(below + at, products, len(knots) + 1)
    starts = knots.astype(np.intp)
    sums = np.add.reduceat(level * (1 - share), starts, axis=1)
    sums[:, 1:] += np.add.reduceat(level * share, starts, axis=1)[:, :-1]
    solved = cho_solve_banded((cholesky_banded(hats[:, :-1]), False), sums.T, check_finite=False)
    return knots.astype(np.int64) - length + 1, solved.T


def _to_means(states: States) -> np.ndarray:
    """By series, the shift after which the predictions of its usual rows add up to their targets."""
    panel, transform = states.panel, states.transform
    weights, shift = panel.weights * states.is_usual, np.zeros(panel.shape[0])
    most = float(np.std(states.own + states.base)) if transform.function == "sqrt" else 1.0
    for _ in range(3):
        z = states.base + states.own + shift[panel.series]
        short = panel.by_series(panel.rows.target - transform.backward(z), weights)
        move = short / (panel.by_series(transform.slope(z), weights) + 1e-300)
        shift += move if transform.function == "identity" else np.clip(move, -most, most)
    return shift[:, None]


def _to_quantile(states: States, residuals: np.ndarray, variance: np.ndarray, quantile: float) -> np.ndarray:
    """By series and horizon. The past gives the noise's own quantile, and what the future adds is normal."""
    panel, usual = states.panel, states.is_usual
    size = np.sqrt(panel.by_series(residuals**2, panel.weights * usual))[:, None] + 1e-150
    middle, end = np.quantile(
        (residuals / size[panel.series, 0])[usual],
        [0.5, quantile],
        weights=panel.weights[usual],
        method="inverted_cdf",
    )
    added = ndtri(quantile) ** 2 * np.maximum(variance - size**2, 0)
    return middle * size + np.sign(quantile - 0.5) * np.sqrt(np.square((end - middle) * size) + added)


def _persistence(states: States) -> float:
    """How far the series that grew faster than the others in the first half of the past did so in the second too."""
    level, kept = (states.level - states.steps) / states.unit, states.kept
    middle, reach = level.shape[1] // 2, level.shape[1] // 10 + 1
    is_whole = kept[:, :reach].any(axis=1) & kept[:, -reach:].any(axis=1)
    if is_whole.sum() < 2 or middle < 2:
        return USUAL_PERSISTENCE
    # The halves share no value, whose noise would set them against each other.
    halves = level[is_whole][:, [middle - 1, -1]] - level[is_whole][:, [0, middle]]
    first, second = (halves - halves.mean(axis=0)).T
    seen = np.clip(first @ second / (first @ first + 1e-300), 0, 1)
    return float(np.average([seen, USUAL_PERSISTENCE], weights=[len(first) - 1, USUAL_SERIES]))


def _trends(states: States, trend: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    counts = np.count_nonzero(states.kept, axis=1)
    if len(trend) > 1:
        others = states.unit * of_others(
            trend / states.unit, counts * 1.0, np.zeros(len(trend), dtype=np.intp)
        )
        borrowed = SHORT / (SHORT + counts) * np.maximum(1 - counts / counts.max(), 0)
        borrowed = np.maximum(borrowed, doubt * (1 - _persistence(states)))
        trend = trend + borrowed[:, None] * (others - trend)
    if states.transform.function != "log":
        return trend
    bend = BEND * doubt[:, None] + 1e-9
    return np.minimum(np.where(trend > 0, np.log1p(bend * np.abs(trend)) / bend, trend), MOST_GROWTH)


def paths_of(states: States, objective: Objective) -> Paths:
    panel, transform = states.panel, states.transform
    longest = REACH * panel.shape[1]
    horizons = np.unique(
        np.rint(HORIZON_RATIO ** np.arange(np.log(longest) / np.log(HORIZON_RATIO) + 1))
    ).astype(np.int64)
    found = states.forecast(horizons)
    knots, past = _through_knots(states.level)
    future = found.level + _trends(states, found.trend, found.doubt)
    unknown = found.variance + (states.seasons.variance[:, None] if states.seasons else 0.0)
    if transform.function in ("log", "logit"):
        unknown = np.minimum(unknown, np.maximum(unknown[:, :1], MOST_LOG_VARIANCE))
    variance, past_variance = unknown, unknown[:, :1]
    # Where the scale has no value for some targets, as the log of a count has none, their noise is another law's.
    if transform.admits(panel.rows.target).all():
        residuals = transform.forward(panel.rows.target) - states.base - states.own
        within = residuals - panel.at_rows(panel.means(residuals))
        noise = found.noise + panel.by_series(within**2, panel.weights)
        variance = unknown + noise[:, None]
        about_knots = states.level - np.array(
            [np.interp(np.arange(1 - panel.shape[1], 1), knots, own) for own in past]
        )
        seen = panel.by_series(
            np.square(residuals + panel.at_rows(about_knots)), panel.weights * states.is_usual
        )
        past_variance = np.maximum(variance[:, :1], seen[:, None])
        if objective.quantile is not None:
            past = past + _to_quantile(states, residuals, past_variance, objective.quantile)
            future = future + _to_quantile(states, residuals, variance, objective.quantile)
    if objective.predicts_mean:
        shift = _to_means(states)
        past, future = past + shift, future + shift
    return Paths(knots, past, past_variance, horizons, future, variance, unknown)
