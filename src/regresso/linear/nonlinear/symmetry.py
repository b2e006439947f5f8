"""Of several sets of parameters that give the very same curve, the one that the start meant.

Two decays or peaks can swap their names, and a width that is squared can change its sign.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from regresso.linear.nonlinear.problem import Linearisation, Problem
from regresso.linear.nonlinear.trust_region import settled

# Two fits are the same if their residuals' lengths differ by under this share.
SAME_SIZE = 1e-9


def _flipped(at: int, start: np.ndarray, theta: np.ndarray) -> np.ndarray | None:
    if np.sign(theta[at]) * np.sign(start[at]) >= 0:
        return None
    other = theta.copy()
    other[at] = -theta[at]
    return other


def _swapped(one: list[int], two: list[int], start: np.ndarray, theta: np.ndarray) -> np.ndarray | None:
    unit = np.abs(theta[one]) + np.abs(theta[two]) + np.abs(start[one]) + np.abs(start[two])
    if not np.nansum((theta[one] - theta[two]) / unit * ((start[one] - start[two]) / unit)) < 0:
        return None
    other = theta.copy()
    other[one], other[two] = theta[two], theta[one]
    return other


def _changes(
    problem: Problem, start: np.ndarray, terms: Sequence[Sequence[int]]
) -> Iterator[Callable[[np.ndarray], np.ndarray | None]]:
    """Each gives other parameters if those would be nearer to the start."""
    yield from (partial(_flipped, at, start) for at in np.flatnonzero(~problem.linear).tolist())
    # Rounds of swaps sort any number of terms.
    for _ in terms[1:]:
        for one, two in combinations(terms, 2):
            own = [[at for at in term if at not in other] for term, other in [(one, two), (two, one)]]
            if len(own[0]) == len(own[1]) > 0:
                yield partial(_swapped, own[0], own[1], start)


def nearest_twin(
    problem: Problem, found: Linearisation, start: np.ndarray, terms: Sequence[Sequence[int]]
) -> Linearisation:
    """`terms` has the positions of the nonlinear parameters in each term of a sum."""
    point, solved = found, problem.linear & problem.movable
    for change in _changes(problem, start, terms):
        if (theta := change(point.theta)) is None or not np.array_equal(problem.clipped(theta), theta):
            continue
        twin = settled(problem, theta, solved)
        if twin and twin.size <= found.size * (1 + SAME_SIZE) + found.rounding:
            point = twin
    return point
