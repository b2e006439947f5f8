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
# The size of ordinary movement is taken over about this many values on either side.
NEIGHBOURS = 30
# Two steps are a slump or a boom that ended if the level comes back to within this share of the smaller one, and
# they span under the second share of the series.
RETURN_SHARE, LONGEST_SLUMP = 0.35, 0.25
# A step is so many times the usual change in the mean of some sqrt(n) values, and moves that mean by the second
# share of its size. Of more than the third figure of steps, only those count that dwarf the others.
ORDINARY, LASTING_SHARE, RARE_STEPS = 3.0, 0.5, 3


@kernel
def _local_scale(innovations: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The deviation of the ordinary innovations near each time. It is never much under that of the whole series."""
    n, kept = len(w), 1 - 1 / NEIGHBOURS
    sizes = np.abs(innovations[w > 0])[1:]
    # This quantile of a normal's size is 1.28. Unlike the median it survives a series that is often unchanged.
    at = int(0.8 * len(sizes))
    whole = np.partition(sizes, at)[at] / 1.28 + 1e-7
    squares, counts = np.full(n, 5 * whole**2), np.full(n, 5.0)
    for first, last, step in ((0, n, 1), (n - 1, -1, -1)):
        square = count = 0.0
        for t in range(first, last, step):
            squares[t] += square
            counts[t] += count
            square = kept * square + min(innovations[t] ** 2, (3 * whole) ** 2)
            count = kept * count + (w[t] > 0)
    return np.sqrt(np.maximum(squares / counts, whole**2))


@kernel
def _mark(spikes: np.ndarray, steps: np.ndarray, bar: float, w: np.ndarray, is_step: np.ndarray) -> None:
    """In each run of times whose statistics pass the `bar`, take the likeliest explanation."""
    n, start = len(w), 0
    while start < n:
        stop = start
        while stop < n and (max(spikes[stop], steps[stop]) >= bar or w[stop] == 0):
            stop += 1
        if stop > start:
            spike, step = spikes[start:stop].max(), steps[start:stop].max()
            # At the last value the two statistics are equal, and nothing yet shows that the change will last.
            if step >= bar and step > 1.0001 * spike:
                is_step[start + steps[start:stop].argmax()] = 1.0
            else:
                for t in range(start, stop):
                    if spikes[t] >= max(bar, step / 1.001):
                        w[t] = 0.0
        start = stop + 1


@kernel
def _close_slumps(level: np.ndarray, w: np.ndarray, is_step: np.ndarray) -> None:
    """Make a gap of each stretch after which the level came back."""
    times = is_step.nonzero()[0]
    for first, start in enumerate(times):
        for stop in times[first + 1 :]:
            if not is_step[start] or stop - start > LONGEST_SLUMP * len(w):
                break
            before, after = level[start - 1], level[stop]
            if abs(after - before) < RETURN_SHARE * min(
                abs(level[start] - before), abs(level[stop - 1] - after)
            ):
                w[start:stop] = 0.0
                is_step[start : stop + 1] = 0.0


@kernel
def _drop_ordinary(z: np.ndarray, w: np.ndarray, sizes: np.ndarray, is_step: np.ndarray) -> bool:
    """Leave to the Gaussian model any step that did not last, or that is small beside the series' slower movement."""
    n, reach, total = len(z), int(len(z) ** 0.5), np.cumsum(sizes)
    sums = np.zeros((3, n + 1))
    for t in range(n):
        sums[0, t + 1], sums[1, t + 1] = sums[0, t] + w[t], sums[1, t] + w[t] * z[t]
        sums[2, t + 1] = sums[2, t] + w[t] * (z[t] - total[t])
    # The change at each time in the mean of `reach` values: with the steps, and without them.
    changes = np.zeros((2, n))
    for t in range(1, n):
        start, stop = max(t - reach, 0), min(t + reach, n)
        before, after = sums[0, t] - sums[0, start], sums[0, stop] - sums[0, t]
        for row in (1, 2):
            if min(before, after) > 1e-6:
                changes[row - 1, t] = (sums[row, stop] - sums[row, t]) / after - (
                    sums[row, t] - sums[row, start]
                ) / before
    usual = changes[1].mean()
    least, times = ORDINARY * np.abs(changes[1] - usual).mean(), is_step.nonzero()[0]
    if len(times) > RARE_STEPS:
        least = max(least, 2 * np.sort(np.abs(sizes[times]))[-RARE_STEPS - 1])
    for at in times:
        # A step that has had little time to last must be the larger.
        bar = least * max(1.0, reach / (n - at))
        is_step[at] = abs(sizes[at]) > bar and (changes[0, at] - usual) / sizes[at] > LASTING_SHARE
    return is_step.sum() < len(times)


@kernel
def without_shocks(
    z: np.ndarray, w: np.ndarray, model: np.ndarray, margin: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights with spikes and slumps as gaps, the sum of the steps so far, and the smoothed level."""
    w, is_step, count = w.copy(), np.zeros(len(z)), np.count_nonzero(w)
    found = smooth(z, w, is_step, model)
    if count < LEAST_VALUES:
        return w, is_step, found[0]
    bar = np.sqrt(2 * np.log(count)) + margin
    for _ in range(PASSES):
        scale = _local_scale(found[1], w)
        spikes, steps = np.abs(found[2]) / scale, np.abs(found[3]) / scale
        largest = max(spikes.max(), steps.max())
        if largest < bar or 3 * np.count_nonzero(w) < 2 * count:
            break
        _mark(spikes, steps, max(bar, LARGEST_SHARE * largest), w, is_step)
        found = smooth(z, w, is_step, model)
    if is_step.sum() > 1:
        _close_slumps(found[0], w, is_step)
        found = smooth(z, w, is_step, model)
    if is_step.any() and _drop_ordinary(z, w, found[4], is_step):
        found = smooth(z, w, is_step, model)
    return w, np.cumsum(found[4]), found[0]
