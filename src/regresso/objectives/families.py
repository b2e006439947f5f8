"""The likelihood families: Tweedie's, with Poisson and gamma among them, the negative binomial and the binomial."""

import math
from dataclasses import dataclass, field, replace
from functools import cache
from typing import ClassVar, Self

import numpy as np
from scipy import special

from regresso.errors import RegressoError, suggest
from regresso.linalg.arrays import some_rows
from regresso.linalg.dataset import Data, Dataset
from regresso.objectives import compound
from regresso.objectives.family import LARGEST_LOG, Family, TargetRange
from regresso.objectives.objective import Objective, RowValues
from regresso.objectives.residual import LeastSquares

# A power or a theta that is still to be estimated starts here.
FIRST_POWER, FIRST_THETA = 1.5, 1.0
# An estimate has settled when it changes by less than this.
SETTLED_POWER, SETTLED_THETA = 1e-3, 1e-9
# So many rows tell a power to about 0.005, beyond which a fit hardly depends on it.
POWER_ROWS = 50_000
# An estimated theta stays within these bounds. At the upper one, counts are as good as Poisson.
THETA_BOUNDS = (1e-6, 1e6)
# Quantiles of counts are searched for up to this size.
LARGEST_COUNT = 1e8
NAMES = ("normal", "poisson", "negative-binomial", "gamma", "tweedie", "binomial")


def _used(y: np.ndarray, mean: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """Targets, means and weights of the rows that count."""
    y, mean = np.broadcast_arrays(np.asarray(y, dtype=np.float64), mean)
    if weights is None:
        return y, mean, np.ones(len(y))
    return y[weights > 0], mean[weights > 0], weights[weights > 0]


def _times_log_ratio(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """`y * log(y / mean)`, which is zero where `y` is."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(y > 0, y * np.log(y / mean), 0.0)


def _count_quantile(share: float, mean: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Of counts with the variance `mean * (1 + excess)`: negative binomial, or else a Poisson's drawn in."""
    from scipy import stats

    mean, excess = np.broadcast_arrays(mean, excess)
    # SciPy's searches for a count can abort the process on huge ones, which are as good as a gamma's anyway.
    found, is_huge = np.zeros(mean.shape), np.maximum(mean, excess) > LARGEST_COUNT
    scale = np.maximum(1 + excess[is_huge], 1e-8)
    found[is_huge] = np.rint(scale * special.gammaincinv(np.maximum(mean[is_huge] / scale, 1e-300), share))
    is_wide = (excess > 1e-8) & (mean > 0) & ~is_huge
    found[is_wide] = stats.nbinom.ppf(share, mean[is_wide] / excess[is_wide], 1 / (1 + excess[is_wide]))
    is_narrow = ~is_wide & (mean > 0) & ~is_huge
    unit = np.where(excess[is_narrow] < -1e-8, 1 + excess[is_narrow], 1.0)
    found[is_narrow] = unit * stats.poisson.ppf(share, mean[is_narrow] / unit)
    return found


@dataclass(frozen=True)
class Tweedie(Family):
    """The variance is `mean**power`. A `power` of None is estimated, between 1 and 2, and then `is_estimated`."""

    power: float | None = None
    is_estimated: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not math.isfinite(self.parameter) or 0 < self.parameter < 1:
            raise RegressoError(f"Tweedie's power must be at most 0 or at least 1; got {self.power!r}.")
        super().__post_init__()

    @property
    def parameter(self) -> float:
        return FIRST_POWER if self.power is None else float(self.power)

    @property
    def name(self) -> str:  # type: ignore[override]
        named: dict[float | None, str] = {None: "tweedie", 0: "normal", 1: "poisson", 2: "gamma"}
        return named.get(self.power, f"tweedie:{self.parameter:.12g}")

    @property
    def target_range(self) -> TargetRange:
        return TargetRange() if self.parameter <= 0 else TargetRange(0.0, is_open=self.parameter >= 2)

    @property
    def has_fixed_dispersion(self) -> bool:
        return self.power == 1

    @property
    def _mean_range(self) -> tuple[float, float]:
        return -np.inf if self.power == 0 else 0.0, np.inf

    @property
    def _is_canonical(self) -> bool:
        return self.power == (1 if self.link_name == "log" else 0)

    @property
    def is_convex(self) -> bool:
        return 1 <= self.parameter <= 2 if self.link_name == "log" else self.power in (0, 1)

    @property
    def _largest_log(self) -> float:
        return LARGEST_LOG / max(self.parameter, 2 - self.parameter)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**self.parameter

    def _slope_over_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean ** ((self.link_name == "log") - self.parameter)

    def _variance_growth(self, mean: np.ndarray) -> np.ndarray | float:
        return self.parameter / mean

    def deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        p = self.parameter
        if p == 0:
            return np.square(y - mean)
        if p == 1:
            return 2 * (_times_log_ratio(y, mean) - (y - mean))
        if p == 2:
            return 2 * ((y - mean) / mean - np.log(y / mean))
        saturated = np.maximum(y, 0.0) ** (2 - p) / ((1 - p) * (2 - p))
        return 2 * (saturated + mean ** (1 - p) * (mean / (2 - p) - y / (1 - p)))

    def log_likelihood(
        self, y: np.ndarray, mean: np.ndarray, weights: np.ndarray | None = None, dispersion: float = 1.0
    ) -> float:
        """Above a power of 2 it is the saddlepoint's, which is exact at 3. Below 0 it is NaN."""
        (y, mean, weights), p = _used(y, mean, weights), self.parameter
        if p == 1:
            return float(weights @ (special.xlogy(y, mean) - mean - special.gammaln(y + 1)))
        if p < 0 or not dispersion > 0:
            return np.nan
        precision = weights / dispersion
        if p == 2:
            saturated = precision * (np.log(precision) - 1) - special.gammaln(precision) - np.log(y)
        elif 1 < p < 2:
            peaks = compound.expected_count(y[y > 0], 1 / precision[y > 0], p)
            saturated = compound.log_series(peaks, p) - np.log(y[y > 0])
        else:
            saturated = np.log(precision / (2 * np.pi * self.variance(y))) / 2
        return float(saturated.sum() - precision @ self.deviance(y, mean) / 2)

    def quantile_at(self, share: float, mean: np.ndarray, dispersion: np.ndarray | float = 1.0) -> np.ndarray:
        """Above a power of 2 it is a gamma's of the same variance, and below 0 a normal's."""
        mean, p = np.asarray(mean, dtype=np.float64), self.parameter
        if p <= 0:
            return mean + special.ndtri(share) * np.sqrt(dispersion * self.variance(mean))
        if p == 1:
            return _count_quantile(share, mean, np.asarray(dispersion) - 1.0)
        if p < 2:
            count = np.asarray(compound.expected_count(mean, dispersion, p))
            return mean * compound.relative_quantile(share, count, p)
        shape = 1 / np.asarray(dispersion) if p == 2 else mean ** (2 - p) / dispersion
        return mean * special.gammaincinv(shape, share) / shape

    @property
    def needs_estimate(self) -> bool:
        return self.power is None or self.is_estimated

    def estimated(self, data: Data, sample: Dataset, fitted: RowValues) -> Self:
        if not self.needs_estimate:
            return self
        weights = sample.weighted(np.ones(sample.n_rows))
        rows = some_rows(weights, POWER_ROWS, 0)
        mean = self.on(sample).mean(fitted(sample))[rows]
        power = estimate_power(sample.targets[rows, 0], mean, weights[rows])
        return replace(self, power=power, is_estimated=True)

    def is_near(self, other: Self) -> bool:
        return abs(self.parameter - other.parameter) <= SETTLED_POWER

    def fixed(self) -> Self:
        return replace(self, power=self.parameter, is_estimated=False) if self.needs_estimate else self


@dataclass(frozen=True)
class Poisson(Tweedie):
    power: float | None = field(default=1.0, kw_only=True, repr=False)


@dataclass(frozen=True)
class Gamma(Tweedie):
    power: float | None = field(default=2.0, kw_only=True, repr=False)


def estimate_power(y: np.ndarray, mean: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Tweedie's power, between 1 and 2, by profile likelihood given the means."""
    y, mean, weights = _used(y, mean, weights)
    if not y.any():
        return FIRST_POWER
    return compound.best_power(y, weights, lambda power: float(weights @ Tweedie(power).deviance(y, mean)))


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """The variance is `mean + mean**2 / theta`. A `theta` of None is estimated, and then `is_estimated`."""

    theta: float | None = None
    is_estimated: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not 0 < self.parameter < np.inf:
            raise RegressoError(f"The negative binomial's theta must be above 0; got {self.theta!r}.")
        super().__post_init__()

    @property
    def parameter(self) -> float:
        return FIRST_THETA if self.theta is None else float(self.theta)

    @property
    def name(self) -> str:  # type: ignore[override]
        return "negative-binomial" + ("" if self.theta is None else f":{self.theta:.12g}")

    @property
    def target_range(self) -> TargetRange:
        return TargetRange(0.0)

    @property
    def has_fixed_dispersion(self) -> bool:
        return True

    @property
    def is_convex(self) -> bool:
        return self.link_name == "log"

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 + mean / self.parameter)

    def _variance_growth(self, mean: np.ndarray) -> np.ndarray | float:
        return 1 / mean + 1 / (self.parameter + mean)

    def deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        theta = self.parameter
        return 2 * (_times_log_ratio(y, mean) - (y + theta) * (np.log1p(y / theta) - np.log1p(mean / theta)))

    def log_likelihood(
        self, y: np.ndarray, mean: np.ndarray, weights: np.ndarray | None = None, dispersion: float = 1.0
    ) -> float:
        (y, mean, weights), theta = _used(y, mean, weights), self.parameter
        ways = -special.betaln(theta, y + 1) - np.log(y + theta)
        return float(weights @ (ways + special.xlogy(y, mean / theta) - (y + theta) * np.log1p(mean / theta)))

    def quantile_at(self, share: float, mean: np.ndarray, dispersion: np.ndarray | float = 1.0) -> np.ndarray:
        mean = np.asarray(mean, dtype=np.float64)
        return _count_quantile(share, mean, dispersion * (1 + mean / self.parameter) - 1)

    @property
    def needs_estimate(self) -> bool:
        return self.theta is None or self.is_estimated

    def estimated(self, data: Data, sample: Dataset, fitted: RowValues) -> Self:
        if not self.needs_estimate:
            return self
        means = data.map(lambda part: _with_means(part, self.on(part).mean(fitted(part))), 1)
        return replace(self, theta=_best_theta(means, self.parameter), is_estimated=True)

    def is_near(self, other: Self) -> bool:
        """A large theta is known only roughly, and matters only through its inverse."""
        return math.isclose(
            1 / self.parameter, 1 / other.parameter, rel_tol=SETTLED_THETA, abs_tol=SETTLED_THETA
        )

    def extrapolated(self, first: Self, second: Self) -> Self:
        """By Aitken's rule. With few rows to a column, theta and the coefficients follow each other slowly."""
        before, last = 1 / second.parameter - 1 / first.parameter, 1 / self.parameter - 1 / second.parameter
        if not 0 < last * before < before**2:
            return self
        inverse = max(1 / self.parameter + last**2 / (before - last), 0.1 / self.parameter)
        return replace(self, theta=float(np.clip(1 / inverse, *THETA_BOUNDS)))

    def fixed(self) -> Self:
        return replace(self, theta=self.parameter, is_estimated=False)


def _with_means(part: Dataset, mean: np.ndarray) -> Dataset:
    return Dataset(mean[:, None], part.targets, part.weights)


def estimate_theta(y: np.ndarray, mean: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The negative binomial's theta, by maximum likelihood given the means."""
    y, mean, weights = _used(y, mean, weights)
    return _best_theta(Dataset(mean[:, None], y, weights), FIRST_THETA)


def _best_theta(means: Data, start: float) -> float:
    """The root of the likelihood's slope. The one column of `means` holds each row's mean."""
    from scipy.optimize import brentq

    @cache
    def slope(log_theta: float) -> float:
        theta = math.exp(log_theta)

        def of_block(part: Dataset, rows: slice | np.ndarray) -> np.ndarray:
            y, mean = part.targets[rows, 0].astype(np.float64), part.design.block(rows)[:, 0]
            values = (mean - y) / (mean + theta) - np.log1p(mean / theta)
            values[y > 0] += special.digamma(y[y > 0] + theta) - special.digamma(theta)
            return values.sum() if part.weights is None else part.weights[rows] @ values

        return theta * float(means.sum_blocks(of_block))

    low, high = np.log(THETA_BOUNDS)
    near = math.log(start)
    step = math.copysign(0.1, slope(near))
    while slope(far := float(np.clip(near + step, low, high))) * step > 0:
        if far in (low, high):
            return THETA_BOUNDS[int(far == high)]
        near, step = far, 4 * step
    return math.exp(brentq(slope, near, far, xtol=1e-11))


@dataclass(frozen=True)
class Binomial(Family):
    """Targets are shares from 0 to 1, and weights are the numbers of trials."""

    link_name: str = field(default="logit", kw_only=True)

    name = "binomial"
    links: ClassVar[tuple[str, ...]] = ("logit", "log", "identity")

    @property
    def target_range(self) -> TargetRange:
        return TargetRange(0.0, 1.0)

    @property
    def has_fixed_dispersion(self) -> bool:
        return True

    @property
    def _is_canonical(self) -> bool:
        return self.link_name == "logit"

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def _variance_growth(self, mean: np.ndarray) -> np.ndarray | float:
        return 1 / mean - 1 / (1 - mean)

    def deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (_times_log_ratio(y, mean) + _times_log_ratio(1 - y, 1 - mean))

    def log_likelihood(
        self, y: np.ndarray, mean: np.ndarray, weights: np.ndarray | None = None, dispersion: float = 1.0
    ) -> float:
        y, mean, trials = _used(y, mean, weights)
        ways = -special.betaln(trials * y + 1, trials * (1 - y) + 1) - np.log1p(trials)
        return float(ways.sum() + trials @ (special.xlogy(y, mean) + special.xlog1py(1 - y, -mean)))

    def quantile_at(self, share: float, mean: np.ndarray, dispersion: np.ndarray | float = 1.0) -> np.ndarray:
        """A share of `1 / dispersion` trials."""
        from scipy import stats

        trials = np.clip(np.round(1 / np.asarray(dispersion)), 1.0, LARGEST_COUNT)
        return stats.binom.ppf(share, trials, mean) / trials


def family_named(name: str, link: str | None = None) -> Objective:
    """From what `--family` and `--link` take. The normal family with its own link is plain least squares."""
    kind, colon, text = str(name).partition(":")
    kind = {"gaussian": "normal", "Gamma": "gamma"}.get(kind, kind)  # As R spells them.
    if kind not in NAMES:
        raise RegressoError(f"There is no family `{name}`. {suggest(kind, NAMES)}")
    if colon and kind not in ("tweedie", "negative-binomial"):
        raise RegressoError(f"The family `{kind}` takes no number; got `{name}`.")
    try:
        number = float(text) if colon else None
    except ValueError:
        raise RegressoError(
            f"The family `{name}` needs a number after the colon, as in `{kind}:1.5`."
        ) from None
    if kind == "normal" and link in (None, "identity"):
        return LeastSquares()
    if kind == "binomial":
        return Binomial(link_name=link or "logit")
    link = link or "log"
    if kind == "negative-binomial":
        return NegativeBinomial(number, link_name=link)
    if kind in ("poisson", "gamma"):
        return (Poisson if kind == "poisson" else Gamma)(link_name=link)
    return Tweedie(0.0 if kind == "normal" else number, link_name=link)
