"""Forecasting a long series at several resolutions, each for the horizons that it suits.

What moves a series from hour to hour says little of next year. So far horizons are forecast from the means of long
blocks, and near ones from the latest values.
"""

import numpy as np

from regresso.linear.states.levels import Damping, Levels, forecast_levels

# Each resolution has blocks this many times as long as the last, and uses the latest so many of them.
RATIO, MOST_BLOCKS = 4, 240
# A resolution is best for forecasts this many blocks ahead.
BLOCKS_AHEAD = 4


def _of_blocks(
    z: np.ndarray,
    w: np.ndarray,
    size: int,
    horizons: np.ndarray,
    damping: Damping,
    sparsity: np.ndarray | float,
) -> tuple[Levels, np.ndarray]:
    """The forecasts of single values from the means of blocks, and a mask of the series that have such blocks."""
    count = min(-(-z.shape[1] // size), MOST_BLOCKS)
    z, w = (np.pad(x, ((0, 0), (size, 0)))[:, -count * size :].reshape(len(x), count, size) for x in (z, w))
    mass = w.sum(axis=2)
    means, has_values = (w * z).sum(axis=2) / (mass + 1e-300), mass.any(axis=1)
    within = (w * np.square(z - means[:, :, None])).sum(axis=(1, 2)) / (mass.sum(axis=1) + 1e-300)
    mass[~has_values, -1] = 1.0
    mass /= mass.sum(axis=1, keepdims=True) / np.count_nonzero(mass, axis=1)[:, None]
    # A block's mean stands for its middle.
    ahead = np.maximum((horizons + (size - 1) / 2) / size, 1)
    whole = np.union1d(np.floor(ahead), np.ceil(ahead)).astype(np.int64)
    found, between = (
        forecast_levels(means, mass, whole, damping, sparsity),
        np.array([np.interp(ahead, whole, own) for own in np.eye(len(whole))]),
    )
    level, trend, variance = (x @ between for x in (found.level, found.trend, found.variance))
    return Levels(level, trend, variance, found.noise + within, found.doubt), has_values


def forecast_long(
    z: np.ndarray, w: np.ndarray, horizons: np.ndarray, damping: Damping, sparsity: np.ndarray | float = 0.0
) -> Levels:
    """As `forecast_levels`, for series of any length."""
    sizes = [1]
    while z.shape[1] > MOST_BLOCKS * sizes[-1]:
        sizes.append(sizes[-1] * RATIO)
    if len(sizes) == 1:
        return forecast_levels(z, w, horizons, damping, sparsity)
    found, usable = zip(*(_of_blocks(z, w, size, horizons, damping, sparsity) for size in sizes))
    places = np.log(horizons / BLOCKS_AHEAD), np.log(sizes)
    # By resolution, series and horizon. A series that ended long ago has only the coarser ones.
    shares = (np.array([np.interp(*places, own) for own in np.eye(len(sizes))]) + 1e-9)[:, None] * np.array(
        usable
    )[:, :, None]
    shares /= shares.sum(axis=0)
    level, trend, variance = (
        (shares * np.array([getattr(own, name) for own in found])).sum(axis=0)
        for name in ("level", "trend", "variance")
    )
    # What lasts for less than a block is noise to a coarse resolution.
    noise = np.einsum("rsh,rs->sh", shares, np.array([own.noise for own in found]))
    least = noise.min(axis=1)
    return Levels(level, trend, variance + noise - least[:, None], least, found[-1].doubt)
