"""Checking what a caller hands to an optimiser."""

import math
from typing import Any

import numpy as np

from regresso.errors import RegressoError


def as_point(x: Any, name: str = "x0") -> np.ndarray:
    """A finite float64 vector of our own."""
    point = np.array(x, dtype=np.float64, ndmin=1)
    if point.ndim != 1 or not point.size:
        raise RegressoError(f"`{name}` must be a number or a flat list of numbers; got shape {point.shape}.")
    if not np.isfinite(point).all():
        raise RegressoError(f"`{name}` contains NaN or infinity; give a finite point.")
    return point


def as_value(value: Any) -> float:
    if isinstance(value, float):
        return float(value)
    if value is None or isinstance(value, tuple) or np.size(value) != 1:
        raise RegressoError("`fun` must return one number; pass `grad=True` if it also returns the gradient.")
    return float(np.asarray(value).item())


def as_shape(values: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """A copy, as the caller's function may hand back its argument or reuse a buffer."""
    array = np.array(values, float)
    if array.shape == shape:
        return array
    if array.size != math.prod(shape):
        raise RegressoError(f"`{name}` returned shape {array.shape}, but {shape} is needed.")
    return array.reshape(shape)
