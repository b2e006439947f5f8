"""Forecasting each series' level by an average of structural models, each weighted by its evidence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from regresso.linear.states.kalman import NOISE, filter_models
from regresso.linear.states.models import Models, models_for
from regresso.runtime.threads import parallel_map

# No model is true, so the likelihood and the errors of past forecasts count for these shares of what they claim,
# and for no more than so many values.
LIKELIHOOD_TRUST, ERROR_TRUST, MOST_WORTH = 0.25, 0.3, 100
# A slope, a drift or a transient costs a series of rare sales this much log evidence: one large order looks like any.
SPARSE_COST = 3.0
# Past forecasts are scored from this share of a series on.
BURN_IN = 0.2
# Series learn from each other which models to believe, in groups of up to so many. The prior counts as ten of them.
GROUP, PRIOR_SERIES = 400, 10
# Whatever a series' past says, the share of its trend that is carried forward lies within these bounds.
LEAST_KEPT, MOST_KEPT = 0.3, 1.5
# The size of a short series' errors is drawn towards the others', which count as so many values.
SHORT, SHARED_VALUES = 24, 3
# A series that is fitted exactly still has this variance, in units of that of all values.
LEAST_VARIANCE = 1e-20
# The entries of the states' covariance that the filter keeps.
_TRIANGLE = np.triu_indices(4)


@dataclass(frozen=True)
class Damping:
    """The share of a trend that is `kept` in series of some kind, give or take a `deviation`."""

    kept: float
    deviation: float


@dataclass(frozen=True)
class Levels:
    """By series and horizon, a forecast is `level + trend`, with a `variance` that leaves out the `noise`.

    By series, `doubt` is 0 if its past vouches for its trend, and 1 if that says nothing.
    """

    level: np.ndarray
    trend: np.ndarray
    variance: np.ndarray
    noise: np.ndarray
    doubt: np.ndarray


@dataclass(frozen=True)
class _Filtered:
    """What `filter_models` gives, by series, and the number of values."""

    states: np.ndarray
    errors: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, z: np.ndarray, w: np.ndarray, models: Models) -> "_Filtered":
        seen = np.cumsum(w > 0, axis=1)
        worth = (seen >= np.maximum(3, BURN_IN * seen[:, -1:])) * (w > 0) * 1.0
        starts, reach = (w > 0).argmax(axis=1), models.scored_reach

        def run(s: int) -> tuple[np.ndarray, np.ndarray]:
            own = slice(starts[s], None)
            return filter_models(z[s, own], w[s, own], models.table, models.scored, reach, worth[s, own])

        states, errors = map(np.array, zip(*parallel_map(run, range(len(z)))))
        return cls(states, errors + LEAST_VARIANCE, seen[:, -1])

    @property
    def freedom(self) -> np.ndarray:
        return np.maximum(self.counts - 1, 0)[:, None]

    @cached_property
    def scale(self) -> np.ndarray:
        """By series and model, the unit of the variances."""
        squares, freedom = self.states[:, 14], self.freedom
        shared, usual = SHARED_VALUES * (self.counts < SHORT)[:, None], np.zeros(1)
        if shared.any():
            is_long = self.counts >= np.median(self.counts)
            usual = np.median((squares / np.maximum(freedom, 1))[is_long], axis=0)
        return (squares + shared * usual) / (freedom + shared) + LEAST_VARIANCE

    def likelihood(self) -> np.ndarray:
        return -(self.freedom * np.log(self.scale) + self.states[:, 15]) / 2


def _groups(count: int) -> list[slice]:
    step = -(-count // GROUP)
    return [slice(start, None, step) for start in range(step)]


def likeliest(z: np.ndarray, w: np.ndarray) -> np.ndarray:
    """For each series, the parameters of the likeliest of a few models."""
    models = models_for(z.shape[1], few=True)
    evidence = _Filtered.of(z, w, models).likelihood() + np.log(models.prior + 1e-300)
    return models.table.T[evidence.argmax(axis=1)]


def _shares(filtered: _Filtered, models: Models, sparsity: np.ndarray) -> np.ndarray:
    """By series, scored horizon and model. A model may be good for the next step and bad for the next year."""
    counts = filtered.counts[:, None, None]
    trust = LIKELIHOOD_TRUST * np.minimum(1, MOST_WORTH / np.maximum(counts, 1))
    # The beliefs are those of smooth series. They would have the level of rare sales follow each one.
    evidence = (trust + (1 - trust) * sparsity[:, None, None]) * filtered.likelihood()[:, None]
    evidence = evidence - SPARSE_COST * sparsity[:, None, None] * models.parts
    independent = np.minimum(counts / models.scored[:, None], MOST_WORTH)
    evidence = evidence - ERROR_TRUST * independent / 2 * np.log(filtered.errors[:, 0])
    shares = softmax(evidence + np.log(models.prior + 1e-300), axis=2)
    for _ in range(3 * (len(shares) > 1)):
        shares = softmax(evidence + np.log(shares.sum(axis=0) + PRIOR_SERIES * models.prior + 1e-300), axis=2)
    return shares


def _kept_share(
    filtered: _Filtered, shares: np.ndarray, models: Models, damping: Damping
) -> tuple[np.ndarray, np.ndarray]:
    """By series, the share of its trend to keep, and how far that is only the usual one.

    What came about in the past is regressed on the trends that were forecast, at the longest scored horizon.
    """
    misses, products, trends = np.einsum("sk,sjk->js", shares[:, -1], filtered.errors[:, :, -1])
    # Forecasts from neighbouring times share their errors, except for the part that they have at the first step too.
    fresh = np.minimum((shares[:, -1] * filtered.errors[:, 0, 0]).sum(axis=1), misses)
    doubted = (fresh + (misses - fresh) * models.scored[-1]) / ((1 - BURN_IN) * filtered.counts)
    precision, seen = (trends > 2 * LEAST_VARIANCE) * trends / doubted, 1 + products / trends
    # A series whose past says less than the others' goes by theirs.
    usual = np.median(precision)
    seen = np.where(precision < usual, np.median(seen[precision >= usual]), seen)
    # The cube makes the belief heavy-tailed: it holds against weak evidence, and gives way wholly to strong.
    doubt = 1 / (1 + (np.maximum(precision, usual) * damping.deviation**2) ** 3)
    return np.clip(doubt * damping.kept + (1 - doubt) * seen, LEAST_KEPT, MOST_KEPT), doubt


def _forecast(
    z: np.ndarray, w: np.ndarray, horizons: np.ndarray, damping: Damping, sparsity: np.ndarray
) -> Levels:
    models = models_for(z.shape[1])
    filtered = _Filtered.of(z, w, models)
    states, scale, shares = filtered.states, filtered.scale, _shares(filtered, models, sparsity)
    kept, doubt = _kept_share(filtered, shares, models, damping)
    noises = scale * models.table[NOISE] + LEAST_VARIANCE
    noise = (shares[:, 0] * noises).sum(axis=1)
    places = np.log(horizons), np.log(models.scored)
    nearness = np.array([np.interp(*places, own) for own in np.eye(len(models.scored))])
    # By series, horizon and model from here on.
    own, reach, (rows, columns) = nearness.T @ shares, models.reach(horizons), _TRIANGLE
    loadings = np.concatenate([np.ones_like(reach[:, :1]), reach], axis=1)
    levels, trends = (
        np.einsum("sjk,hjk->shk", states[:, part], loadings[:, part]) for part in ([0, 3], [1, 2])
    )
    level, trend = (own * levels).sum(axis=2), kept[:, None] * (own * trends).sum(axis=2)
    pairs = loadings[:, rows] * loadings[:, columns] * (1 + (rows != columns))[:, None]
    within = np.einsum("sjk,hjk->shk", states[:, 4:14], pairs) + models.future_variance(horizons)
    # A mixture's quantiles follow its usual variance, which a plain mean would leave to the few widest models.
    usual = np.exp((own * np.log(np.maximum(within * scale[:, None], 0) + noises[:, None])).sum(axis=2))
    between = levels + trends - (level + trend)[:, :, None]
    variance = np.maximum(usual - noise[:, None], 0) + (own * between**2).sum(axis=2)
    # All models take the future to follow the past's rules, which is less sure the further it is beside that past.
    variance *= 1 + np.minimum(horizons / filtered.counts[:, None], 1)
    return Levels(level, trend, variance, noise, doubt)


def forecast_levels(
    z: np.ndarray, w: np.ndarray, horizons: np.ndarray, damping: Damping, sparsity: np.ndarray | float = 0.0
) -> Levels:
    """`z` and its precisions `w` are by series and time. Every series has a value.

    A series' `sparsity` is the share of its values that lie at a limit, as days without a sale do.
    """
    groups, sparsity = _groups(len(z)), np.broadcast_to(sparsity, len(z))
    parts = [
        vars(_forecast(z[group], w[group], horizons, damping, sparsity[group])).values() for group in groups
    ]
    order = np.argsort(np.concatenate([np.arange(len(z))[group] for group in groups]))
    return Levels(*(np.concatenate(own)[order] for own in zip(*parts)))
