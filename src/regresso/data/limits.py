"""The values that a target cannot pass, as far as its rows show."""

import numpy as np

from regresso.data.training import Training

# A target piles up at an end that this share of the rows and so many of them have, and that is this many times as
# common as the value next to it.
PILE_SHARE, PILE_ROWS, PILE_RATIO = 0.02, 5, 1.5

Limits = tuple[float | None, float | None]


def _piles_up(y: np.ndarray, top: float) -> bool:
    count = np.count_nonzero(y == top)
    if count < max(PILE_ROWS, PILE_SHARE * len(y)) or count == len(y):
        return False
    return bool(count >= PILE_RATIO * np.count_nonzero(y == y[y < top].max()))


def limits_of(training: Training) -> Limits:
    """An end at which the target piles up; and zero, if it is never negative."""
    (low, high), rows = training.target_range(), training.sample
    lowest = low if low and _piles_up(-rows.target, -low) else 0.0 if low >= 0 else None
    is_binary = (low, high) == (0, 1) and not (rows.target % 1).any()
    return lowest, high if is_binary or _piles_up(rows.target, high) else None
