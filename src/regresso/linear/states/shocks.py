"""Telling spikes and lasting steps from a series' ordinary movement.

This gives the Gaussian model heavy tails: the few disturbances that it cannot explain get a free parameter each.
"""

import numpy as np

from regresso.linear.states.kalman import smooth
from regresso.runtime.jit import kernel

# A shock must pass the largest t statistic that normal noise would give, about sqrt(2 log n), by this much.
MARGIN = 1.5
# With fewer values than this, the size of ordinary movement is too uncertain to call anything a shock.
LEAST_VALUES = 10
# Each pass takes the shocks that are at least this share of the largest, as a shock makes its neighbours look odd too.
PASSES, LARGEST_SHARE = 25, 0.7
# The search stops once under this share of the values are left. Statistics within the second factor are equal.
LEAST_KEPT, EQUAL = 0.67, 1.001
# The size of ordinary movement is taken over about this many values on either side.
NEIGHBOURS = 30
# A step began or ended a slump or a boom if, within the first share of the series, the level is back to within the
# second share of the step. The slump is over where the level stops coming back, or is within the third share.
LONGEST_SLUMP, RETURNED, RECOVERED = 0.3, 0.3, 0.03
# A step is so many times the usual change in the mean of some sqrt(n) values, and moves that mean by the second
# share of its size. Of more than the third figure of steps, only those count that dwarf the others.
ORDINARY, LASTING_SHARE, RARE_STEPS = 3.0, 0.5, 5


@kernel
def _fading_sums(values: np.ndarray, kept: float) -> np.ndarray:
    """For each time, the sum of the other values, each times `kept` to the power of its distance."""
    found, before, after = np.zeros(len(values)), 0.0, 0.0
    for t in range(len(values)):
        found[t] += before
        found[-1 - t] += after
        before, after = kept * before + values[t], kept * after + values[-1 - t]
    return found


def _local_scale(innovations: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The deviation of the ordinary innovations near each time. It is never under that of the whole series."""
    sizes, kept = np.abs(innovations[w > 0])[1:], 1 - 1 / NEIGHBOURS
    # This quantile of a normal's size is 1.28. Unlike the median it survives a series that is often unchanged.
    at = int(0.8 * len(sizes))
    whole = np.square(np.partition(sizes, at)[at] / 1.28 + 1e-7)
    squares = _fading_sums(np.minimum(innovations**2, 9 * whole), kept)
    return np.sqrt(np.maximum(squares / (_fading_sums((w > 0) * 1.0, kept) + 1), whole))


def _mark(spikes: np.ndarray, steps: np.ndarray, bar: float, w: np.ndarray, is_step: np.ndarray) -> None:
    """In each run of times whose statistics pass the `bar`, take the likeliest explanation."""
    passing = (np.maximum(spikes, steps) >= bar).nonzero()[0]
    # A gap does not end a run.
    for run in np.split(passing, 1 + (np.diff(np.cumsum(w > 0)[passing]) > 1).nonzero()[0]):
        step = steps[run].max()
        # At the last value the two statistics are equal, and nothing yet shows that the change will last.
        if step > EQUAL * spikes[run].max():
            is_step[run[steps[run].argmax()]] = 1.0
        else:
            w[run[EQUAL * spikes[run] >= max(bar, step)]] = 0.0


def _slump_length(shares: np.ndarray) -> int:
    """From how far the level is from its old course, as a share of a step, at each time on one side. It may be 0."""
    if not (is_back := shares < RETURNED).any():
        return 0
    first = int(is_back.argmax())
    is_over = (shares[first:] < RECOVERED) | (np.diff(shares[first:], append=np.inf) >= 0)
    return first + int(is_over.argmax())


def _close_slumps(level: np.ndarray, sizes: np.ndarray, w: np.ndarray, is_step: np.ndarray) -> None:
    """Make a gap of each stretch after which the level came back. One of its ends may be gradual."""
    longest, times = int(LONGEST_SLUMP * len(w)), is_step.nonzero()[0]
    level = level - np.median(np.diff(level)) * np.arange(len(w))
    for at in times[np.argsort(-np.abs(sizes[times]))]:
        if not is_step[at]:
            continue
        after = _slump_length((level[at : at + longest] - level[at - 1]) / sizes[at])
        before = 0 if after else _slump_length((level[at] - level[:at][::-1][:longest]) / sizes[at])
        if after or before:
            w[at - before : at + after], is_step[at - before : at + after + 1] = 0.0, 0.0


def _block_changes(z: np.ndarray, w: np.ndarray) -> np.ndarray:
    """At each time, the mean of the next sqrt(n) values less that of the last, and less what is usual."""
    reach = int(len(z) ** 0.5)
    t, sums = np.arange(len(z)), np.pad(np.cumsum([w * z, w], axis=1), ((0, 0), (1, 0)))
    before, after = (
        sums[:, t] - sums[:, np.maximum(t - reach, 0)],
        sums[:, np.minimum(t + reach, len(z))] - sums[:, t],
    )
    has_both = np.minimum(before[1], after[1]) > 1e-6
    changes = has_both * (after[0] / np.maximum(after[1], 1e-6) - before[0] / np.maximum(before[1], 1e-6))
    return changes - np.median(changes)


def _drop_small(z: np.ndarray, w: np.ndarray, sizes: np.ndarray, is_step: np.ndarray) -> None:
    """Leave to the Gaussian model any step that is small beside the series' slower movement, or its many others."""
    reach, times = int(len(z) ** 0.5), is_step.nonzero()[0]
    least, own = ORDINARY * np.abs(_block_changes(z - np.cumsum(sizes), w)).mean(), np.abs(sizes[times])
    if len(times) > RARE_STEPS:
        least = max(least, 2 * np.sort(own)[-RARE_STEPS - 1])
    # A step that has had little time to last must be the larger.
    is_step[times] = own > least * np.maximum(1, reach / (len(z) - times))


def _moves_by_steps(last_jump: float, sizes: np.ndarray, spikes: int) -> bool:
    """As prices do. An odd last value is then one more, if it is like them in size."""
    return bool(np.count_nonzero(np.abs(sizes) > abs(last_jump) / 2) > max(spikes, 1))


def without_shocks(
    z: np.ndarray, given: np.ndarray, model: np.ndarray, margin: float, kept: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `given` weights with spikes and slumps as gaps, the sum of the steps so far, and the smoothed level.

    `kept` and `steps` are an earlier round's. They give the size of ordinary movement, which shocks would inflate.
    """
    w, is_step, count = given.copy(), np.zeros(len(z)), np.count_nonzero(given)
    is_sought, is_clean = (
        count >= LEAST_VALUES and margin < np.inf,
        kept.all(where=given > 0) and not steps.any(),
    )
    usual = (
        np.inf
        if is_clean or not is_sought
        else _local_scale(smooth(z - steps, kept, is_step, model)[1], kept)
    )
    level, innovations, spikes, steps, sizes = smooth(z, w, is_step, model)
    bar = np.sqrt(2 * np.log(count)) + margin
    for _ in range(PASSES * is_sought):
        scale = np.minimum(_local_scale(innovations, w), usual)
        spikes, steps = np.abs(spikes) / scale, np.abs(steps) / scale
        largest = max(spikes.max(), steps.max())
        if largest < bar or np.count_nonzero(w) < LEAST_KEPT * count:
            break
        _mark(spikes, steps, max(bar, LARGEST_SHARE * largest), w, is_step)
        level, innovations, spikes, steps, sizes = smooth(z, w, is_step, model)
    if is_step.any():
        if _moves_by_steps(z[-1] - level[-1], sizes, int(np.count_nonzero(given - w))):
            w[-1] = given[-1]
        _drop_small(z, w, sizes, is_step)
        _close_slumps(level, sizes, w, is_step)
        is_step *= _block_changes(z, w) * sizes > LASTING_SHARE * sizes**2
        level, *_, sizes = smooth(z, w, is_step, model)
    return w, np.cumsum(sizes), level
