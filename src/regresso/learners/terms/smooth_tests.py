"""Testing each term of a model that has smooths, in a way that does not depend on the term's own smoothness.

What the other terms leave of the target is projected on the term's smoothest 1, 2, 4 ... components, which gives
an F test for each number. The least p-value is kept, and corrected for that choice. So a straight line, a U and a
fast wave are all found, and a term without effect passes at the stated rate.
"""

from collections.abc import Hashable, Sequence
from copy import deepcopy
from functools import lru_cache, partial

import numpy as np
from scipy.linalg import block_diag

from regresso.inference import sandwich
from regresso.inference.covariance import Covariance
from regresso.inference.errors import Errors
from regresso.inference.wald import NORMAL_DOF, Test, relatives_of, upper_tail, wald
from regresso.learners.terms.smooth import SmoothFit
from regresso.learners.terms.uncertainty import sum_over_rows
from regresso.linalg.cholesky import invert_upper, nudged_cholesky, solver_of, upper_times_transpose

# A prior counts as at most this many times as sharp as the rows, so that taking it away again leaves digits.
SHARPEST_PRIOR = 1e4
# A component is not tested if the other terms leave under this share of what the rows say of it.
LEAST_INFORMATION = 1e-8
# A sandwich is too rough to test more components than this share of its degrees of freedom.
SANDWICH_SHARE = 0.1
# The correction comes from so many draws, and is taken as constant below the p-value that they still resolve.
DRAWS, LEAST_RESOLVED = 20_000, 0.01


@lru_cache(maxsize=8)
def _nested_sums(counts: tuple[int, ...]) -> tuple[np.ndarray, np.random.Generator]:
    """Draws of the nested sums of squares, a row for each count, and the generator as they left it."""
    draws = np.random.default_rng(0)
    sums = np.cumsum(draws.chisquare(np.diff(counts, prepend=0), (DRAWS, len(counts))), axis=1)
    return np.ascontiguousarray(sums.T), draws


def _correction(least: float, counts: np.ndarray, dof: float) -> float:
    """How much likelier it is that any of the nested tests has so small a p-value, than that a given one has."""
    from scipy.special import chdtri, fdtri

    if len(counts) == 1:
        return 1.0
    level, (sums, draws) = max(least, LEAST_RESOLVED), _nested_sums(tuple(counts))
    if dof >= NORMAL_DOF:
        passed = sums > chdtri(counts, level)[:, None]
    else:
        noise = deepcopy(draws).chisquare(dof, DRAWS) / dof
        passed = sums > (counts * fdtri(counts, dof, 1 - level))[:, None] * noise
    # Dividing by the single tests' own rate in these draws cancels much of their luck.
    return float(passed.any(axis=0).mean() / passed.mean()) if passed.any() else 1.0


def _components(information: np.ndarray, scale: np.ndarray, shape: np.ndarray | None) -> np.ndarray:
    """Combinations of a term's scores that are independent, with variance 1; given a `shape`, the smoothest first."""
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    kept = values > LEAST_INFORMATION
    whitening = vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None]
    if shape is None:
        return whitening
    signal = np.sqrt(shape)[:, None] * (information @ whitening)
    return whitening @ np.linalg.svd(signal, full_matrices=False)[2].T


def _shape(fit: SmoothFit, term: int) -> np.ndarray | None:
    """The variances of the modes of a typical smooth curve. Levels, and a term without a prior, have no order."""
    components = fit.posterior.priors[term].components
    if not set(components) - {"free", "line"}:
        return None
    diagonal = fit.posterior.gram.diagonal()[fit.posterior.modes[term]]
    return np.sum([own / (own @ diagonal or 1.0) for own in components.values()], axis=0)


def smooth_tests(
    fit: SmoothFit,
    names: Sequence[str],
    identities: Sequence[frozenset[Hashable]],
    errors: Errors,
    dof: float,
) -> tuple[tuple[Test, ...], tuple[Test, ...]]:
    """Type II, where the other terms keep their priors. Then, for each curve, the test of what it adds to a line."""
    posterior, noise = fit.posterior, fit.posterior.noise
    gram, right = posterior.gram, posterior.to_modes(posterior.moments.xy[:, 0])
    scale = np.sqrt(np.maximum(gram.diagonal(), 1e-12 * gram.diagonal().max(initial=1e-280)))
    precision = np.minimum(1 / posterior.mode_variances, SHARPEST_PRIOR * scale**2)
    bread = invert_upper(nudged_cholesky(gram + np.diag(precision)))
    mean, excess = bread @ (right @ bread), None
    if errors.kind != "classical":
        # How far the variance of the rows' scores is from that of equal noise, in the coordinates of `bread`.
        own = fit.unit_covariance
        probe = Covariance(
            own.level, own.weight, own.centre, block_diag(*(p.matrix for p in posterior.priors)) @ bread
        )
        count = fit.problem.training.count
        found = sandwich.variance_of(errors, probe, partial(sum_over_rows, fit), count, fit.freedom, own)
        excess = found.matrix[1:, 1:] / noise - bread.T @ gram @ bread

    def tested(
        name: str,
        information: np.ndarray,
        inverse: np.ndarray,
        at: np.ndarray,
        sizes: np.ndarray,
        shape: np.ndarray | None,
    ) -> Test:
        """`inverse @ mean[at]` are the scores, and `sizes` their deviations were there no other terms."""
        components = _components((information + information.T) / 2, sizes, shape)
        most = components.shape[1]
        if excess is not None and shape is not None:
            most = min(most, max(int(SANDWICH_SHARE * dof), 2))
        combinations = components[:, :most].T @ inverse
        values, root = combinations @ mean[at] / noise**0.5, np.eye(most)
        if excess is not None and most:
            turned = combinations @ bread[at]
            found_root = sandwich.meat(root + turned @ excess @ turned.T)
            root = root * np.nan if found_root is None else found_root
        counts = np.array([most] if shape is None else [*(2**k for k in range(most.bit_length() - 1)), most])
        return _best(name, values, root, counts, dof)

    places, tests, bends = [np.arange(at.start, at.stop) for at in posterior.modes], [], []
    covariance = upper_times_transpose(bread)
    for term, higher in enumerate(relatives_of(identities)):
        at, size = np.concatenate([places[own] for own in (term, *higher)]), len(places[term])
        # Undoing the priors of these terms leaves their scores, and the information on them, given the others.
        inverse = solver_of(covariance[np.ix_(at, at)])(np.eye(len(at), size)).T
        information, shape, sizes = (
            inverse[:, :size] - np.diag(precision[places[term]]),
            _shape(fit, term),
            scale[places[term]],
        )
        tests.append(tested(names[term], information, inverse, at, sizes, shape))
        if shape is not None and "line" in posterior.priors[term].components and information[0, 0] > 0:
            # The first mode is the line, which is taken out of the others.
            rest = np.column_stack([-information[1:, 0] / information[0, 0], np.eye(size - 1)])
            bends.append(
                tested(names[term], rest @ information @ rest.T, rest @ inverse, at, sizes[1:], shape[1:])
            )
    return tuple(tests), tuple(bends)


def _best(name: str, values: np.ndarray, root: np.ndarray, counts: np.ndarray, dof: float) -> Test:
    squares = np.array([wald(values[:count], root[:count]) for count in counts])
    if not len(values) or np.isnan(squares).all():
        return Test(name, len(values), dof)
    counts, squares = counts[~np.isnan(squares)], squares[~np.isnan(squares)]
    p_values = upper_tail(squares, counts, dof)
    # Where several are too small for a float, the one that stands furthest out is shown.
    best = int(np.lexsort([-(squares - counts) / np.sqrt(counts), p_values])[0])
    test, least = Test.of(name, squares[best], counts[best], dof), float(p_values[best])
    return Test(name, test.df, dof, test.statistic, min(least * _correction(least, counts, dof), 1.0))
