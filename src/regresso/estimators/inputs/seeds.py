"""scikit-learn's `random_state` as the seed that the fitting functions take."""

from numbers import Integral
from typing import Any

from sklearn.utils import check_random_state

from regresso.checks import check_number


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        check_number("random_state", random_state, whole=True)
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))
