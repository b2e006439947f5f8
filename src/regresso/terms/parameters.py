"""A curve's `start` and `bounds`, from a dictionary or from the text of the command line."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from regresso.errors import RegressoError

Starts = tuple[tuple[str, float], ...]
Bounds = tuple[tuple[str, tuple[float, float]], ...]


def _items(given: Any, option: str, example: str) -> Iterator[tuple[str, Any]]:
    if isinstance(given, Mapping):
        pairs = [(name, "=", value) for name, value in given.items()]
    else:
        pairs = (
            [item.partition("=") for item in given.split(",")] if isinstance(given, str) else [("", "", "")]
        )
    if not pairs or not all(sign and isinstance(name, str) and name.strip() for name, sign, _ in pairs):
        raise RegressoError(f"`{option}` gives each parameter by name, as in {example}.")
    names = [name.strip() for name, _, _ in pairs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise RegressoError(f"`{option}` names `{twice[0]}` twice.")
    return zip(names, (value for _, _, value in pairs))


def _number(value: Any, empty: float = math.nan) -> float:
    """NaN if it is none."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return empty
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def starts_of(given: Any) -> Starts:
    if given is None:
        return ()
    found = []
    for name, value in _items(given, "start", "`--start top=1,half=0.5` or `start={'top': 1, 'half': 0.5}`"):
        if not math.isfinite(number := _number(value)):
            raise RegressoError(f"The start of `{name}` must be a finite number; got `{value}`.")
        found.append((name, number))
    return tuple(found)


def bounds_of(given: Any) -> Bounds:
    """One number in the place of a pair fixes the parameter."""
    if given is None:
        return ()
    found, example = [], "`--bounds top=0:100,half=0:` or `bounds={'top': (0, 100), 'half': (0, None)}`"
    for name, value in _items(given, "bounds", example):
        ends = (
            value.split(":")
            if isinstance(value, str)
            else list(value)
            if hasattr(value, "__len__")
            else [value]
        )
        lower = upper = math.nan
        if len(ends) == 2:
            lower, upper = _number(ends[0], -math.inf), _number(ends[1], math.inf)
        elif len(ends) == 1:
            lower = upper = _number(ends[0])
        if not (lower <= upper and lower < math.inf and upper > -math.inf):
            raise RegressoError(
                f"The bounds of `{name}` must be a lower and an upper one, as in {example}, or one number to fix it at."
            )
        found.append((name, (lower, upper)))
    return tuple(found)
