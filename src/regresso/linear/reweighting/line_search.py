"""How much of a step to take, judged by slopes alone: a gross outlier would drown a difference of values."""

from collections.abc import Callable

# A step is lengthened if this share of its first slope is left at its end, as where the loss is straight.
STILL_STEEP = 0.9
# A step is near enough to the lowest point once its slope is within this share of the first, either way.
NEARLY_LEVEL = 0.01
# So many halvings reach the rounding of a share.
MOST_HALVINGS = 50


def share_of_step(
    slope: Callable[[float], float], gain: float, longest: float = 1.0, level: float = NEARLY_LEVEL
) -> float:
    """The share, up to `longest`, for a function whose `slope` along the step starts at `-gain`.

    A convex function is lower there than at the start, or at worst higher by `NEARLY_LEVEL * gain`. A shortened
    step may still have the share `level` of its first slope.
    """
    low, high = 0.0, 1.0
    while (found := slope(high)) < -STILL_STEEP * gain and 4 * high <= longest:
        low, high = high, 4 * high
    if found <= NEARLY_LEVEL * gain or (not low and found + slope(0.5) <= 0):
        return high
    for _ in range(MOST_HALVINGS):
        middle = (low + high) / 2 if low else high / 4
        found = slope(middle)
        if not found <= 0:  # This holds for NaN too, where the objective has overflowed.
            high = middle
            continue
        low = middle
        if found > -level * gain:
            break
    return low
