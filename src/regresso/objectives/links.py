"""Links: from a mean to the scale on which terms add, and back."""

import numpy as np
from scipy import special

# Past this log of the odds, a share would round to 1.
LARGEST_LOG_ODDS = 36.0


class Link:
    """The identity, and the methods of any link. Derivatives are in the fitted value, and are given the mean."""

    name = "identity"
    # The means that it approaches as the fitted value runs off to either side.
    limits = (-np.inf, np.inf)

    def of(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def mean(self, fitted: np.ndarray, largest_log: float) -> np.ndarray:
        """A new array. A mean's log stays within `largest_log` of zero, so that nothing overflows."""
        return np.array(fitted, dtype=np.float64)

    def slope(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def bend(self, mean: np.ndarray) -> np.ndarray | float:
        """The mean's second derivative over its first."""
        return 0.0


class Log(Link):
    name = "log"
    limits = (0.0, np.inf)

    def of(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def mean(self, fitted: np.ndarray, largest_log: float) -> np.ndarray:
        return np.exp(np.asarray(fitted, dtype=np.float64).clip(-largest_log, largest_log))

    def slope(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def bend(self, mean: np.ndarray) -> np.ndarray | float:
        return 1.0


class Logit(Link):
    name = "logit"
    limits = (0.0, 1.0)

    def of(self, mean: np.ndarray) -> np.ndarray:
        return special.logit(mean)

    def mean(self, fitted: np.ndarray, largest_log: float) -> np.ndarray:
        return special.expit(np.asarray(fitted, dtype=np.float64).clip(-largest_log, LARGEST_LOG_ODDS))

    def slope(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def bend(self, mean: np.ndarray) -> np.ndarray | float:
        return 1 - 2 * mean


LINKS = {link.name: link for link in (Link(), Log(), Logit())}
