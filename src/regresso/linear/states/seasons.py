"""Seasons that may drift, shared between series as far as they are alike."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import softmax

from regresso.linear.states.phases import Phases
from regresso.linear.states.season_kernels import filter_phases, moving_lines, smooth_phases
from regresso.runtime.threads import parallel_map

# The variances of a phase's first value and of its change in a cycle, in units of the noise, with their beliefs.
FIRSTS = {0.0: 1.0, 0.03: 1.0, 0.15: 1.0, 0.6: 1.0, 3.0: 1.0, 20.0: 1.0, 1e3: 1.0, 1e6: 1.0}
WALKS = {0.0: 0.5, 0.002: 0.3, 0.015: 0.5, 0.06: 1.0, 0.25: 1.0, 1.0: 0.6, 8.0: 0.05}
_FIRST, _WALK = np.array(list(product(FIRSTS, WALKS))).T.copy()
# No season at all is so many times as likely as any one model, and the likelihood counts for the second share.
NO_SEASON, LIKELIHOOD_TRUST = 18.0, 0.7
# A series follows the others' season at a strength of 1, give or take this much.
LOADING_DEVIATION = 0.3
# A series tells others of its season in full once it has been through so many cycles.
TRUSTED_CYCLES = 3
# In the first guess at a season, no value lies further than so many median deviations from its phase's median.
FIRST_REACH = 4.5
# A change is a jump if it lies this many median deviations from that of its phase.
JUMP = 6.0


@dataclass(frozen=True)
class Seasons:
    """By series: the season at each time of the `past`, its `last` values by phase, and their `variance`."""

    past: np.ndarray
    last: np.ndarray
    variance: np.ndarray


def _own_seasons(z: np.ndarray, w: np.ndarray, phases: Phases) -> Seasons:
    values, weights = phases.folded(z), phases.folded(w)
    found = parallel_map(lambda s: filter_phases(values[s], weights[s], _FIRST, _WALK), range(len(z)))
    likelihood, last, variance = map(np.array, zip(*found))
    prior = np.outer(list(FIRSTS.values()), list(WALKS.values())).ravel()
    prior[0] = NO_SEASON
    shares = softmax(LIKELIHOOD_TRUST * likelihood + np.log(prior), axis=1)
    # The smoother takes one model: that whose gains are the average.
    first, walk = (gain / (1 - gain) for gain in (shares @ (own / (1 + own)) for own in (_FIRST, _WALK)))
    past = np.array([smooth_phases(*own) for own in zip(values, weights, first, walk)])
    return Seasons(
        past[:, phases.phase, phases.cycle],
        np.einsum("spk,sk->sp", last, shares),
        (variance * shares).sum(axis=1),
    )


def of_others(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each series, the weighted mean of the others in its group, or zero if there are none."""
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(sums, groups, values * weights[:, None])
    others = np.bincount(groups, weights)[groups] - weights
    return (sums[groups] - values * weights[:, None]) / np.maximum(others, 1e-6)[:, None]


def _shared(z: np.ndarray, w: np.ndarray, own: Seasons, groupings: list[np.ndarray]) -> np.ndarray:
    """What the other series' seasons say of each one's: its past and then its last values, side by side."""
    n, counts = z.shape[1], np.maximum(np.count_nonzero(w, axis=1), 1)
    trust = np.minimum(counts / (TRUSTED_CYCLES * own.last.shape[1]), 1) ** 2
    others = np.array([of_others(np.hstack([own.past, own.last]), trust, groups) for groups in groupings])
    # A single value, or a series that never moves, would seem to show exactly that nothing is shared.
    squares = (w * z**2).sum(axis=1)
    is_telling = (counts > 1) & (squares > 1e-12 * counts)
    roots = np.sqrt(w * (is_telling * trust * counts / (squares + 1e-12 * counts))[:, None])
    X = (others[:, :, :n] * roots).reshape(len(others), -1)
    coef = np.linalg.lstsq(X @ X.T + np.eye(len(X)), X @ (z * roots).ravel())[0]
    shared = np.tensordot(coef, others, 1)
    past = shared[:, :n]
    ridge = ((w * np.square(z - past)).sum(axis=1) / counts + 1e-20) / (LOADING_DEVIATION**2 * trust)
    loadings = ((w * z * past).sum(axis=1) + ridge) / ((w * past**2).sum(axis=1) + ridge)
    return shared * np.where(counts > own.last.shape[1], loadings, 1.0)[:, None]


def _of_detrended(z: np.ndarray, w: np.ndarray, phases: Phases, groupings: list[np.ndarray]) -> Seasons:
    own = _own_seasons(z, w, phases)
    if len(z) == 1:
        return own
    past, last = np.hsplit(_shared(z, w, own, [np.zeros(len(z), dtype=np.intp), *groupings]), [z.shape[1]])
    rest = _own_seasons(z - past, w, phases)
    # Until a series has met its phases twice, its own season cannot be told from its level.
    repeats = np.count_nonzero(w, axis=1) / np.maximum(phases.folded(w).any(axis=2).sum(axis=1), 1) - 1
    share = np.minimum(2 * repeats, 1)[:, None]
    return Seasons(past + share * rest.past, last + share * rest.last, rest.variance)


def _centred(seasons: Seasons, period: int) -> Seasons:
    """What all phases have in common belongs to the level."""
    # The first and last cycles are repeated, so that each mean is over a whole one.
    past = np.hstack([seasons.past[:, :period], seasons.past, seasons.past[:, -period:]])
    means = moving_lines(past, np.ones(past.shape), period)[:, period:-period]
    return Seasons(seasons.past - means, seasons.last - means[:, -1:], seasons.variance)


def seasons_of(
    z: np.ndarray, w: np.ndarray, earlier: np.ndarray, phases: Phases, groupings: list[np.ndarray]
) -> Seasons:
    """An `earlier` guess at the past seasons keeps them out of the trend near ends and gaps.

    Each of the `groupings` gives every series a group, within which seasons may be more alike.
    """
    return _centred(
        _of_detrended(z - moving_lines(z - earlier, w, phases.count), w, phases, groupings), phases.count
    )


def median_of(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Along the last axis, of the values that were seen, or zero."""
    ordered = np.sort(np.where(seen, values, np.inf)).reshape(-1, values.shape[-1])
    rows, counts = np.arange(len(ordered)), seen.sum(axis=-1).ravel()
    middle = ordered[rows, (counts - 1) // 2] / 2 + ordered[rows, counts // 2] / 2
    return np.where(counts > 0, middle, 0.0).reshape(values.shape[:-1])


def without_jumps(z: np.ndarray, w: np.ndarray, phases: Phases) -> np.ndarray:
    """Less the changes that are far from what their phase has in other cycles. A season must not be blamed for them."""
    seen = np.pad((w[:, 1:] > 0) & (w[:, :-1] > 0), ((0, 0), (1, 0)))
    changes = np.diff(z, prepend=0.0) * seen
    folded, counted = phases.folded(changes), phases.folded(seen) > 0
    # An even number of cycles cannot say which half is odd. The half that is nearer to no change is believed.
    is_even = counted.sum(axis=2, keepdims=True) % 2 == 0
    usual = median_of(np.append(folded, 0 * is_even, axis=2), np.append(counted, is_even, axis=2))
    odd = (changes - usual[:, phases.phase]) * seen
    return z - np.cumsum(odd * (np.abs(odd) > JUMP * median_of(np.abs(odd), odd != 0)[:, None]), axis=1)


def first_seasons(z: np.ndarray, w: np.ndarray, phases: Phases, groupings: list[np.ndarray]) -> Seasons:
    """A guess from medians, before shocks are known."""
    seen, medians = phases.folded(w) > 0, np.zeros(z.shape)
    for _ in range(2):
        detrended = z - moving_lines(z - medians, w, phases.count)
        medians = median_of(phases.folded(detrended), seen)[:, phases.phase]
    left = detrended - medians
    reach = FIRST_REACH * median_of(np.abs(left), (w > 0) & (left != 0))[:, None]
    return _centred(_of_detrended(medians + np.clip(left, -reach, reach), w, phases, groupings), phases.count)
