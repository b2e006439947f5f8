"""The values that a target cannot pass, as far as its rows show."""

import numpy as np

from regresso.data.training import Training

# A target piles up at an end that this share of the rows and so many of them have, if that end is this many times
# as common as the value next to it, or has the last share of the rows.
PILE_SHARE, PILE_ROWS, PILE_RATIO, LARGE_SHARE = 0.02, 5, 1.5, 0.05

Limits = tuple[float | None, float | None]


def _piles_up(y: np.ndarray, top: float) -> bool:
    count = np.count_nonzero(y == top)
    if count < max(PILE_ROWS, PILE_SHARE * len(y)) or count == len(y):
        return False
    return bool(count >= min(LARGE_SHARE * len(y), PILE_RATIO * np.count_nonzero(y == y[y < top].max())))


def limits_of(training: Training, piles: bool = True) -> Limits:
    """Zero, if the target is never negative; and with `piles`, any end at which it piles up."""
    (low, high), y = training.target_range(), training.sample.target
    lowest = low if piles and low and _piles_up(-y, -low) else 0.0 if low >= 0 else None
    is_binary = (low, high) == (0, 1) and not (y % 1).any()
    return lowest, high if is_binary or (piles and _piles_up(y, high)) else None
