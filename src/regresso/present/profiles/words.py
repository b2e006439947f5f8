"""Which way predictions move along a profile, in a few words."""

import numpy as np

from regresso.present.profiles.variable import Variable

# A number's profile is put into words between these quantiles of the rows, as its sparse ends are the least certain.
DESCRIBED_QUANTILES = np.array([0.02, 0.98])
# It rises if it never gives back more than the first of these shares of its range, and mostly rises up to the second.
STRICT_SETBACK, LOOSE_SETBACK = 0.02, 0.25
# With larger setbacks it still has a direction, if its ends differ by this share of its range.
NET_SHARE = 0.6
# Predictions that differ by under this share of their size differ only by rounding.
ROUNDING = 1e-11


def described(variable: Variable, at: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The part of a number's profile that has most of the rows."""
    low, high = variable.quantiles(DESCRIBED_QUANTILES)
    is_inner = (low <= at) & (at <= high) & np.isfinite(values)
    return values[is_inner] if is_inner.sum() > 1 else values[np.isfinite(values)]


def is_flat(values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    return len(values) < 2 or bool(np.ptp(values) <= ROUNDING * np.abs(values).max())


def _setback(values: np.ndarray) -> float:
    """The largest fall from an earlier high."""
    return float((np.maximum.accumulate(values) - values).max())


def direction(variable: Variable, at: np.ndarray, values: np.ndarray) -> str:
    if is_flat(values):
        return "no effect on average"
    if variable.is_few or variable.cycle:
        high, low = (variable.label(at[place]) for place in (np.nanargmax(values), np.nanargmin(values)))
        word = "for" if variable.is_few else "on" if variable.cycle == "day_of_year" else "at"
        return f"highest {word} {high}, lowest {word} {low}"
    if is_flat(values := described(variable, at, values)):
        return "flat over most rows"
    span, when = float(np.ptp(values)), "over time" if variable.is_date else "as it rises"
    for own, word in [(values, "higher"), (-values, "lower")]:
        if _setback(own) <= LOOSE_SETBACK * span:
            return "mostly " * (_setback(own) > STRICT_SETBACK * span) + f"{word} {when}"
    for own, words in [(values, "rises, then falls"), (-values, "falls, then rises")]:
        peak = int(own.argmax())
        is_inner = own[peak] - max(own[0], own[-1]) > STRICT_SETBACK * span
        if is_inner and max(_setback(own[: peak + 1]), _setback(-own[peak:])) <= LOOSE_SETBACK * span:
            net = values[-1] - values[0]
            return words + f", and ends {'higher' if net > 0 else 'lower'}" * bool(
                abs(net) > LOOSE_SETBACK * span
            )
    if abs(values[-1] - values[0]) > NET_SHARE * span:
        return f"{'higher' if values[-1] > values[0] else 'lower'} {when}, with ups and downs"
    return "goes up and down"


def may_be_chance(bands: np.ndarray) -> bool:
    """Whether a level line would stay inside the band."""
    return bool(np.isfinite(bands).all() and not is_flat(bands[0]) and bands[1].max() < bands[2].min())
