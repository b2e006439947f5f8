"""The base of everything that a model file holds."""

import math

import numpy as np
from msgspec import Struct


class Record(Struct, frozen=True, dict=True, eq=False, omit_defaults=True, forbid_unknown_fields=True):
    """Immutable, typed data. `__post_init__` runs on loading too, so that is where a record checks itself."""


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(what)


def rounded(values: np.ndarray, step: float) -> np.ndarray:
    """To a power of ten no larger than `step`, so that files and exports are spared digits that mean nothing."""
    if not 1e-290 < step < np.inf:
        return values
    return np.round(values, -math.floor(math.log10(step)))
