"""Checks of scalar arguments, for every layer."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from regresso.errors import RegressoError


def check_number(
    name: str,
    value: Any,
    least: float = 0.0,
    most: float = math.inf,
    *,
    strict: bool = False,
    whole: bool = False,
) -> None:
    """`value` must be a finite number from `least` to `most`, or between them if `strict`."""
    is_number = isinstance(value, Integral if whole else Real) and math.isfinite(value)
    if not (is_number and (least < value < most if strict else least <= value <= most)):
        bounds = f"above {least:g}" if strict else f"at least {least:g}"
        if most < math.inf:
            bounds += f" and below {most:g}" if strict else f" and at most {most:g}"
        raise RegressoError(f"`{name}` must be a {'whole ' * whole}number {bounds}; got {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(value is choice or (np.isscalar(value) and value == choice) for choice in choices):
        raise RegressoError(f"`{name}` must be one of {', '.join(map(repr, choices))}; got {value!r}.")
