"""Choosing the scale on which a forecast's terms add up, by Box and Cox's criterion."""

import numpy as np
from msgspec.structs import replace

from regresso.data.training import Training
from regresso.learners.auto.family import LEAST_ZEROS, OFTEN
from regresso.learners.auto.scale import transforms_for
from regresso.learners.forecast.closed import Closures
from regresso.learners.forecast.panel import Panel
from regresso.linear.states.seasons import median_of
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective
from regresso.predictors.transform import TargetTransform

# Growth and seasons are mostly in proportion to the level. So a log is taken unless no transform has a log likelihood
# greater by this much for each value, and by the second figure in all. A root needs half of that.
LOG_FAVOUR, LOG_EVIDENCE = 0.05, 4.0
# Of that, only this much is asked of a series whose level does not move.
FLAT_EVIDENCE = 1.0
# Where some days are closed, the log is of the target plus this share of its least other value.
CLOSED_SHIFT = 0.01
# Changes are taken over one step, and over this share of the series, which tells a line from exponential growth.
LONG_CHANGE = 0.12
# Each phase of a season has its own usual change, given so many cycles.
LEAST_CYCLES = 3


def transforms_to_try(
    training: Training, objective: Objective, closures: Closures | None
) -> list[TargetTransform]:
    """Any log comes last. No other scale can take the prediction for a closed day to nothing, and leave the rest."""
    if isinstance(objective, Family) or not objective.is_unit_free:
        return [TargetTransform()]
    found, y = [TargetTransform(), *transforms_for(training)], training.sample.target
    # The log of a target that is often zero has two humps, and neither a quantile nor a bound can be continued
    # between them.
    if np.mean(y == 0) >= (OFTEN if objective.predicts_mean else LEAST_ZEROS):
        found = found[:1]
    if not (closures and y.any()):
        return found
    log = TargetTransform("log", float(y[y > 0].min()) * (CLOSED_SHIFT if y.all() else 1.0))
    return (
        [log] if closures.terms or closures.ended.any() else [*found[:-1], log] if len(found) > 1 else found
    )


def _misfit(panel: Panel, transform: TargetTransform, sizes: np.ndarray) -> float:
    """Minus the log likelihood of a row, where each series' errors on this scale have its own one of the `sizes`.

    It is averaged over the rows of `sizes`.
    """
    z = transform.forward(panel.rows.target)
    # A little noise keeps the slope of the square above zero.
    slope = replace(transform, noise=1e-3 * float(z.var())).slope(z)
    logs = np.log(sizes + 1e-7 * np.ptp(z) + 1e-300).mean(axis=0)[panel.series] + np.log(slope)
    return float(logs @ panel.weights / panel.weights.sum())


def _from_usual(panel: Panel, values: np.ndarray, count: int) -> np.ndarray:
    """By series, how far some `count` values are from the usual one for their phase. Gaps are NaN."""
    seen, phases = values == values, panel.phases
    if phases and count >= LEAST_CYCLES * phases.count:
        usual = median_of(phases.folded(values), phases.folded(seen) > 0)[:, phases.phase]
    else:
        usual = median_of(values, seen)[:, None]
    sizes = np.where(seen, np.abs(values - usual), 0.0)
    # A shock says nothing of the scale.
    sizes = np.minimum(sizes, 5 * median_of(sizes, sizes > 0)[:, None])
    return sizes.sum(axis=1) / np.maximum(seen.sum(axis=1), 1)


def _odd_changes(panel: Panel, z: np.ndarray, lag: int) -> np.ndarray:
    """By scale and series, how far the changes over this lag are from the usual one for their phase."""
    changes = np.full(z.shape, np.nan)
    changes[:, :, lag:] = z[:, :, lag:] - z[:, :, :-lag]
    return _from_usual(panel, changes.reshape(-1, z.shape[2]), z.shape[2] - lag).reshape(z.shape[:2])


def _moving_share(panel: Panel, z: np.ndarray, changes: np.ndarray) -> float:
    """The share of the variance within a phase that is not noise. Noise alone has twice as much in its `changes`."""
    sizes = _from_usual(panel, z, z.shape[1])
    return float(np.mean(1 - np.minimum(changes / (2**0.5 * sizes + 1e-300), 1) ** 2))


def best_scale(
    panel: Panel,
    transforms: list[TargetTransform],
    bases: list[np.ndarray] | None = None,
    residuals: list[np.ndarray] | None = None,
) -> int:
    """The place of the transform under which the series' short and long changes are most alike.

    If other terms were fitted on each scale, `bases` has their sums, and their `residuals` stand for short changes.
    """
    if len(transforms) == 1 or panel.shape[1] < 3:
        return 0
    period = round(panel.season.length) if panel.season else 1
    lag = min(period * max(round(LONG_CHANGE * panel.shape[1] / period), 1), panel.shape[1] // 2)
    y = panel.rows.target
    z = np.array(
        [panel.means(own.forward(y) - (bases[at] if bases else 0)) for at, own in enumerate(transforms)]
    )
    changes, own = _odd_changes(panel, z, 1), z[-1]
    short = np.array([panel.by_series(np.abs(x), panel.weights) for x in residuals]) if residuals else changes
    sizes = np.stack([short, _odd_changes(panel, z, lag)], axis=1)
    misfits = [_misfit(panel, *both) for both in zip(transforms, sizes)]
    # Where the level stays put, the scale only says which phases are noisier, and the rows can show that.
    moving = _moving_share(panel, own, changes[-1])
    favour = moving * LOG_FAVOUR + (FLAT_EVIDENCE + moving * (LOG_EVIDENCE - FLAT_EVIDENCE)) / len(y)
    if bases:  # Where other columns move the target most, nothing says that they do so in proportion.
        explained = np.var(bases[-1] - panel.by_series(bases[-1], panel.weights)[panel.series])
        favour *= np.nanvar(own, axis=1).mean() / (np.nanvar(own, axis=1).mean() + explained + 1e-300)
    return int(np.argmin(np.array(misfits) - favour * np.arange(len(misfits)) / 2))
