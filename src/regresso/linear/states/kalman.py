"""The Kalman filter and smoother of one structural model, in the notation of Durbin and Koopman (2012):

    z[t] = level + transient + noise               the noise has the variance NOISE / w[t], and w[t] = 0 is a gap
    level' = level + slope + drift + disturbance   which has the variance WALK
    slope, drift and transient                     each an AR(1) process, with a persistence and a variance

Slope and drift differ only in how long they last. All variances are in units of one that the filter estimates.
"""

import numpy as np

from regresso.runtime.jit import kernel

# The rows of a table of models, which has a column for each.
NOISE, WALK, SLOPE_KEPT, SLOPE, DRIFT_KEPT, DRIFT, TRANSIENT_KEPT, TRANSIENT = range(8)
# This variance stands for a level that is unknown.
DIFFUSE = 1e7
# So many models are filtered side by side. With a fixed number the compiler can use vector instructions.
LANES = 32
# Where each lane's numbers start in the filter's workspace, after the eight of its model.
_STATE, _COVARIANCE, _SQUARES, _PRODUCT = (LANES * row for row in (8, 12, 22, 23))


@kernel(forceinline=True, fastmath=True)
def _updated(x, P, z, noise, seen):  # type: ignore[no-untyped-def]
    """The state and the upper triangle of its covariance given `z`; the innovation, its variance and the gain."""
    p00, p01, p02, p03, p11, p12, p13, p22, p23, p33 = P
    m0, m1, m2, m3 = p00 + p03, p01 + p13, p02 + p23, p03 + p33
    v, F = z - x[0] - x[3], m0 + m3 + noise
    inverse = seen / F
    k0, k1, k2, k3 = m0 * inverse, m1 * inverse, m2 * inverse, m3 * inverse
    x = x[0] + k0 * v, x[1] + k1 * v, x[2] + k2 * v, x[3] + k3 * v
    P = (
        p00 - k0 * m0, p01 - k0 * m1, p02 - k0 * m2, p03 - k0 * m3, p11 - k1 * m1,
        p12 - k1 * m2, p13 - k1 * m3, p22 - k2 * m2, p23 - k2 * m3, p33 - k3 * m3,
    )  # fmt: skip
    return x, P, v, F, (k0, k1, k2, k3)


@kernel(forceinline=True, fastmath=True)
def _advanced(x, P, model):  # type: ignore[no-untyped-def]
    """One step on."""
    _, walk, b, slope, d, drift, a, transient = model
    p00, p01, p02, p03, p11, p12, p13, p22, p23, p33 = P
    n1, n2, n3 = p01 + p11 + p12, p02 + p12 + p22, p03 + p13 + p23
    P = (
        p00 + p01 + p02 + n1 + n2 + walk, b * n1, d * n2, a * n3, b * b * (p11 - slope) + slope,
        b * d * p12, b * a * p13, d * d * (p22 - drift) + drift, d * a * p23, a * a * (p33 - transient) + transient,
    )  # fmt: skip
    return (x[0] + x[1] + x[2], b * x[1], d * x[2], a * x[3]), P


@kernel(forceinline=True, fastmath=True)
def _four(values, at, stride):  # type: ignore[no-untyped-def]
    return values[at], values[at + stride], values[at + 2 * stride], values[at + 3 * stride]


@kernel(fastmath=True)
def filter_models(
    z: np.ndarray,
    w: np.ndarray,
    models: np.ndarray,
    horizons: np.ndarray,
    reach: np.ndarray,
    worth: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Filter one series, which starts with a value, under a multiple of `LANES` models.

    The first result has for each model the last state, its covariance, the sum of the squared standardised
    innovations and that of the logs of their variances. The second is of the forecasts from every time, which counts
    by its `worth`. It has by horizon the sums of their errors squared, of those times their trends, and of the trends
    squared. `reach[h, j]` is what state `j + 1` adds to a forecast.
    """
    n, count = len(z), models.shape[1]
    found, errors = np.zeros((16, count)), np.zeros((3, len(horizons), count))
    work, scoring = np.empty(24 * LANES), np.empty((len(horizons), 6 * LANES))
    for start in range(0, count, LANES):
        work[:] = 0.0
        scoring[:] = 0.0
        for k in range(LANES):
            for row in range(8):
                work[row * LANES + k] = models[row, start + k]
            for row, own in ((4, SLOPE), (7, DRIFT), (9, TRANSIENT)):
                work[_COVARIANCE + row * LANES + k] = models[own, start + k]
            work[_STATE + k], work[_COVARIANCE + k] = z[0], DIFFUSE
            for at in range(len(horizons)):
                for row in range(3):
                    scoring[at, row * LANES + k] = reach[at, row, start + k]
        for t in range(n):
            seen, value = 1.0 * (w[t] > 0), z[t]
            spread = 1 / w[t] if seen else 1.0
            for k in range(LANES):
                model = _four(work, k, LANES) + _four(work, 4 * LANES + k, LANES)
                at = _COVARIANCE + k
                last = work[at + 8 * LANES], work[at + 9 * LANES]
                P = _four(work, at, LANES) + _four(work, at + 4 * LANES, LANES) + last
                x, P = _advanced(_four(work, _STATE + k, LANES), P, model)
                x, P, v, F, _ = _updated(x, P, value, model[NOISE] * spread, seen)
                for row in range(4):
                    work[_STATE + row * LANES + k] = x[row]
                work[at], work[at + LANES], work[at + 2 * LANES], work[at + 3 * LANES] = P[:4]
                work[at + 4 * LANES], work[at + 5 * LANES], work[at + 6 * LANES] = P[4:7]
                work[at + 7 * LANES], work[at + 8 * LANES], work[at + 9 * LANES] = P[7:]
                work[_SQUARES + k] += seen * v * v / F
                work[_PRODUCT + k] *= seen * F + (1 - seen)
            # A log costs more than the rest of a step, so it is taken of products.
            if t % 16 == 0 or t == n - 1:
                for k in range(LANES):
                    found[15, start + k] += np.log(work[_PRODUCT + k]) if t else 0.0
                    work[_PRODUCT + k] = 1.0
            for at in range(len(horizons) if worth[t] else 0):
                if t + horizons[at] < n:
                    own, value, weight = scoring[at], z[t + horizons[at]], worth[t] * w[t + horizons[at]]
                    for k in range(LANES):
                        x = _four(work, _STATE + k, LANES)
                        trend = x[1] * own[k] + x[2] * own[LANES + k]
                        miss = value - x[0] - trend - x[3] * own[2 * LANES + k]
                        own[3 * LANES + k] += weight * miss * miss
                        own[4 * LANES + k] += weight * miss * trend
                        own[5 * LANES + k] += weight * trend * trend
        for k in range(LANES):
            for row in range(15):
                found[row, start + k] = work[_STATE + row * LANES + k]
            for at in range(len(horizons)):
                for row in range(3):
                    errors[row, at, start + k] = scoring[at, (3 + row) * LANES + k]
    return found, errors


@kernel
def smooth(z: np.ndarray, w: np.ndarray, steps: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Smooth one series under one model, whose level may move freely into each time that has one of the `steps`.

    The rows of the result are the level and the standardised innovation; the t statistics of a spike
    and of a step at each time (de Jong and Penzer 1998); and the size of each of the steps.
    """
    n, model = len(z), _four(parameters, 0, 1) + _four(parameters, 4, 1)
    found, kept = np.zeros((5, n)), np.empty((n, 11))
    x = z[0], 0.0, 0.0, 0.0
    P = DIFFUSE, 0.0, 0.0, 0.0, model[SLOPE], 0.0, 0.0, model[DRIFT], 0.0, model[TRANSIENT]
    # By time, `kept` has the gain, v / F, 1 / F, the predicted level and its covariance with each state.
    for t in range(n):
        x, P = _advanced(x, P, model)
        P = (P[0] + DIFFUSE * steps[t],) + P[1:]  # noqa: RUF005 (Numba cannot unpack into a tuple)
        kept[t, 6] = x[0]
        kept[t, 7], kept[t, 8], kept[t, 9], kept[t, 10] = P[:4]
        seen = 1.0 * (w[t] > 0)
        x, P, v, F, gain = _updated(x, P, z[t], model[NOISE] / (w[t] if seen else 1.0), seen)
        kept[t, 0], kept[t, 1], kept[t, 2], kept[t, 3] = gain
        kept[t, 4], kept[t, 5] = seen * v / F, seen / F
        found[1, t] = seen * v / np.sqrt(F)
    persistence = np.array([1.0, model[SLOPE_KEPT], model[DRIFT_KEPT], model[TRANSIENT_KEPT]])
    r, N, spread = np.zeros(4), np.zeros((4, 4)), np.empty(4)
    for t in range(n - 1, -1, -1):
        u, D = kept[t, 4], kept[t, 5]
        for i in range(4):
            spread[i] = (
                N[i, 0] * kept[t, 0] + N[i, 1] * kept[t, 1] + N[i, 2] * kept[t, 2] + N[i, 3] * kept[t, 3]
            )
            u -= kept[t, i] * r[i]
            D += kept[t, i] * spread[i]
        for i in (0, 3):
            r[i] += u
            for j in range(4):
                N[i, j] -= spread[j]
                N[j, i] -= spread[j]
            N[i, 0] += D
            N[i, 3] += D
        found[0, t] = (
            kept[t, 6] + kept[t, 7] * r[0] + kept[t, 8] * r[1] + kept[t, 9] * r[2] + kept[t, 10] * r[3]
        )
        if w[t] > 0:
            # What a diffuse level can explain leaves only rounding to test.
            found[2, t] = u / np.sqrt(D) if D * DIFFUSE > 100 else 0.0
            found[3, t] = r[0] / np.sqrt(N[0, 0]) if N[0, 0] * DIFFUSE > 100 else 0.0
        found[4, t] = DIFFUSE * steps[t] * r[0]
        # Back through the transition: r = T' r, and N = T' N T.
        for i in range(1, 4):
            r[i] = persistence[i] * r[i] + r[0] * (i < 3)
            for j in range(4):
                N[i, j] = persistence[i] * N[i, j] + N[0, j] * (i < 3)
        for i in range(4):
            for j in range(1, 4):
                N[i, j] = persistence[j] * N[i, j] + N[i, 0] * (j < 3)
    return found
