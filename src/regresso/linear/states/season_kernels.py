"""The loops that `seasons.py` needs. Each phase of a season is a random walk from one cycle to the next."""

import numpy as np

from regresso.runtime.jit import kernel

# A log costs more than the rest of a step, so it is taken of the product of so many variances.
LOGGED_TOGETHER = 24


@kernel
def moving_lines(z: np.ndarray, w: np.ndarray, period: int) -> np.ndarray:
    """For each series and time, a line fitted over one period. With even weights, that is a moving average."""
    found, n, half = np.zeros(z.shape), z.shape[1], period // 2
    for s in range(len(z)):
        for t in range(n):
            if w[s, t] == 0:
                continue
            count = sx = sxx = sz = sxz = 0.0
            # Near an end the window moves inwards. A line through half a period would follow the season.
            middle = max(min(t, n - 1 - half), half)
            for u in range(max(middle - half, 0), min(middle + half + 1, n)):
                if w[s, u] > 0:
                    x, share = u - t, w[s, u] * (0.5 if 2 * abs(u - middle) == period else 1.0)
                    count += share
                    sx += share * x
                    sxx += share * x * x
                    sz += share * z[s, u]
                    sxz += share * x * z[s, u]
            # The slope is shrunk a little, so that a single value has one.
            slope = (sxz - sx * sz / count) / (sxx - sx * sx / count + 0.1 * w[s, t])
            found[s, t] = (sz - slope * sx) / count
    return found


@kernel(fastmath=True)
def filter_phases(
    z: np.ndarray, w: np.ndarray, first: np.ndarray, walk: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For one series by phase and cycle, under models with these variances of the `first` value and of its `walk`.

    The results are each model's log likelihood, its last values by phase, and their average variance.
    """
    (phases, cycles), count = z.shape, len(first)
    last, found = np.zeros((phases, count)), np.zeros((5, count))
    squares, logs, variance, product, P = found[0], found[1], found[2], found[3], found[4]
    seen = 0
    for k in range(count):
        product[k] = 1.0
    for phase in range(phases):
        x = last[phase]
        for k in range(count):
            P[k] = first[k]
        for cycle in range(cycles):
            known = 1.0 * (w[phase, cycle] > 0)
            value, noise = z[phase, cycle], 1 / w[phase, cycle] if known else 1.0
            for k in range(count):
                v, F = value - x[k], P[k] + noise
                inverse = known / F
                x[k] += P[k] * inverse * v
                P[k] += walk[k] - P[k] * P[k] * inverse
                squares[k] += v * v * inverse
                product[k] *= known * F + (1 - known)
            seen += int(known)
            if cycle % LOGGED_TOGETHER == LOGGED_TOGETHER - 1 or cycle == cycles - 1:
                for k in range(count):
                    logs[k] += np.log(product[k])
                    product[k] = 1.0
        for k in range(count):
            variance[k] += P[k] / phases
    for k in range(count):
        scale = squares[k] / max(seen, 1) + 1e-30
        logs[k], variance[k] = -(seen * np.log(scale) + logs[k]) / 2, variance[k] * scale
    return logs, last, variance


@kernel
def smooth_phases(z: np.ndarray, w: np.ndarray, first: float, walk: float) -> np.ndarray:
    """The same under one model, with hindsight."""
    found, variances = np.zeros(z.shape), np.empty(z.shape[1])
    for phase in range(len(z)):
        x, P = 0.0, first
        for cycle in range(z.shape[1]):
            gain = P * w[phase, cycle] / (P * w[phase, cycle] + 1)
            x += gain * (z[phase, cycle] - x)
            found[phase, cycle], variances[cycle] = x, P * (1 - gain)
            P = variances[cycle] + walk
        for cycle in range(z.shape[1] - 2, -1, -1):
            gain = variances[cycle] / (variances[cycle] + walk + 1e-300)
            found[phase, cycle] += gain * (found[phase, cycle + 1] - found[phase, cycle])
    return found
