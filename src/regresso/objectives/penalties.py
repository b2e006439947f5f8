"""What the coefficients cost, in the user's units. The intercept is never penalised."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.checks import check_number
from regresso.errors import RegressoError


class Penalty(ABC):
    """A convex function of the coefficients. Write `value`, and `gradient` if it is smooth or else `prox`.

    Set `separable = True` if it is a sum over coefficients. `prox` then gets an array of steps, one for
    each, which makes solvers indifferent to the columns' units; otherwise it gets a number.
    """

    separable = False

    @abstractmethod
    def value(self, coef: np.ndarray) -> float:
        """A constraint is worth 0 here, and keeps the coefficients inside by its `prox`."""

    def gradient(self, coef: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def prox(self, v: np.ndarray, step: Any) -> np.ndarray:
        """The `coef` that minimises `value(coef) + sum((coef - v)**2 / (2 * step))`."""
        raise RegressoError(f"The penalty {type(self).__name__} needs a `prox` or a `gradient` method.")

    @property
    def smooth(self) -> bool:
        return type(self).gradient is not Penalty.gradient

    def stiffness(self, n_features: int) -> np.ndarray:
        """The curvature along each coefficient at zero, for scaling."""
        if not self.smooth:
            return np.zeros(n_features)
        if self.separable:
            diagonal = self.gradient(np.full(n_features, 1e-6)) - self.gradient(np.zeros(n_features))
        else:
            origin, axes = self.gradient(np.zeros(n_features)), np.arange(n_features)
            probed = axes[:: n_features // 500 + 1]
            found = [(self.gradient(1e-6 * (axes == axis)) - origin)[axis] for axis in probed]
            diagonal = np.interp(axes, probed, found)
        return np.maximum(diagonal / 1e-6, 0.0)

    def shared_steps(self, steps: np.ndarray) -> Any:
        """The longest steps, up to `steps`, that `prox` can take."""
        return steps if self.separable else float(steps.min())

    def check(self, n_features: int) -> None:  # noqa: B027
        """Raise if the penalty does not fit this many columns."""


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """`alpha * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) / 2 * sum(coef**2))`."""

    alpha: float = 1.0
    l1_ratio: float = 0.5
    separable = True

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha)
        check_number("l1_ratio", self.l1_ratio, 0, 1)

    @property
    def l1(self) -> float:
        return self.alpha * self.l1_ratio

    @property
    def l2(self) -> float:
        return self.alpha * (1 - self.l1_ratio)

    @property
    def smooth(self) -> bool:
        return not self.l1

    def value(self, coef: np.ndarray) -> float:
        return float(self.l1 * np.abs(coef).sum() + self.l2 / 2 * (coef @ coef))

    def gradient(self, coef: np.ndarray) -> np.ndarray:
        return self.l2 * coef

    def prox(self, v: np.ndarray, step: Any) -> np.ndarray:
        reach = self.l1 * step
        return (v - np.minimum(np.maximum(v, -reach), reach)) / (1 + self.l2 * step)

    def stiffness(self, n_features: int) -> np.ndarray:
        return np.full(n_features, float(self.l2))


class L1(ElasticNet):
    """`alpha * sum(abs(coef))`: the lasso."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__(alpha, 1.0)

    def __repr__(self) -> str:
        return f"L1({self.alpha!r})"


class L2(ElasticNet):
    """`alpha / 2 * sum(coef**2)`. With the squared loss it is `Ridge(alpha * n_rows)`."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__(alpha, 0.0)

    def __repr__(self) -> str:
        return f"L2({self.alpha!r})"


class GroupLasso(Penalty):
    """`alpha * sum(norm(coef[groups == g]) for each g)`: whole groups drop out. One label per column."""

    def __init__(self, groups: Any, alpha: float = 1.0) -> None:
        check_number("alpha", alpha)
        if np.asarray(groups, dtype=object).ndim != 1 or not all(map(np.isscalar, groups)):
            raise RegressoError("`groups` must give one label for each column, such as [0, 0, 1].")
        self.groups, self.alpha = groups, alpha
        self._codes = np.unique(groups, return_inverse=True)[1]

    def __repr__(self) -> str:
        return f"GroupLasso({self.groups!r}, {self.alpha!r})"

    def check(self, n_features: int) -> None:
        if len(self._codes) != n_features:
            raise RegressoError(
                f"`groups` has {len(self._codes):,} labels, but X has {n_features:,} columns."
            )

    def _lengths(self, coef: np.ndarray) -> np.ndarray:
        return np.sqrt(np.bincount(self._codes, coef * coef))

    def value(self, coef: np.ndarray) -> float:
        return float(self.alpha * self._lengths(coef).sum())

    def prox(self, v: np.ndarray, step: Any) -> np.ndarray:
        """It is `v * t / (t + alpha * step)`, where a group's length `t` solves a secular equation."""
        codes, reach = self._codes, self.alpha * step + 1e-300
        lengths = np.zeros(codes.max() + 1)
        np.maximum.at(lengths, codes, np.abs(v) - reach)
        for _ in range(100):  # Newton's method, which climbs to the root from this lower bound.
            spans = lengths[codes] + reach
            squares = (v / spans) ** 2
            total = np.bincount(codes, squares)
            change = total * np.maximum(total**0.5 - 1, 0) / (np.bincount(codes, squares / spans) + 1e-300)
            lengths += change
            if (total <= 1 + 1e-14).all():
                break
        return v * (lengths[codes] / (lengths[codes] + reach))

    def shared_steps(self, steps: np.ndarray) -> np.ndarray:
        return steps


class Box(Penalty):
    """The constraint `lower <= coef <= upper`; each is a number or one per column."""

    separable = True

    def __init__(self, lower: Any = -np.inf, upper: Any = np.inf) -> None:
        self.lower, self.upper = lower, upper

    def __repr__(self) -> str:
        return f"Box({self.lower!r}, {self.upper!r})"

    def check(self, n_features: int) -> None:
        if any(np.shape(end) not in ((), (n_features,)) for end in (self.lower, self.upper)):
            raise RegressoError(f"Each bound must be a number, or {n_features:,} of them: one per column.")
        if not np.less_equal(self.lower, self.upper).all():
            raise RegressoError("Each lower bound must be a number no greater than its upper bound.")

    def value(self, coef: np.ndarray) -> float:
        return 0.0

    def prox(self, v: np.ndarray, step: Any) -> np.ndarray:
        return np.clip(v, self.lower, self.upper)
