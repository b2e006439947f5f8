"""The shortest move that meets many sparse linear inequalities, by Mehrotra's (1992) interior-point method."""

import numpy as np
from scipy import sparse

from regresso.linalg.cholesky import nudged_cholesky, solve_upper
from regresso.runtime.threads import pieces

MOST_STEPS = 100
# So many rows are made dense at a time.
BLOCK_ROWS = 1000
# Steps stop this share of the way to a bound.
STEP_SHARE = 0.995
# An inequality is met if it is missed by less than this share of the largest miss at the start.
FEASIBLE = 1e-13
# Rounding allows no smaller gap, as a share of the square of that miss.
LEAST_GAP = 1e-12


def _longest(values: np.ndarray, change: np.ndarray) -> float:
    """The longest share of a step, up to all of it, that keeps the values positive."""
    return min(1.0, STEP_SHARE / max(float((-change / values).max()), 1e-300))


def shortest_move(
    A: sparse.csr_array, free: sparse.csr_array, x: np.ndarray, root: np.ndarray, gap: float
) -> np.ndarray | None:
    """The `u` of least length for which `A @ (x + root @ u) + free @ m >= 0` with some `m`.

    Its squared length is within about `gap` of the least. None if the inequalities could not be met.
    """
    used = np.unique(A.indices)
    Q, R = np.linalg.qr(root[used].T)
    A, x, root, size = A[:, used], x[used], R.T, len(R)
    # Each row is measured by how far a unit move can change it, and each free variable by its rows.
    lengths = np.concatenate(
        [np.linalg.norm(A[rows] @ root, axis=1) for rows in pieces(slice(0, A.shape[0]), BLOCK_ROWS)]
    )
    units = (abs(free).T @ lengths) / np.maximum(abs(free).T @ (lengths > 0), 1)
    free = free @ sparse.diags_array(np.where(units > 0, units, lengths.max()))
    scales = sparse.diags_array(1 / np.maximum(np.hypot(lengths, np.sqrt(free.power(2).sum(axis=1))), 1e-300))
    A, free = sparse.csr_array(scales @ A), sparse.csr_array(scales @ free)
    unit = max(float(-(A @ x).min()), gap**0.5)
    start, gap = A @ x / unit, max(gap / unit**2, LEAST_GAP)
    z, slack, multipliers = np.zeros(size + free.shape[1]), np.maximum(start, 1.0), np.ones(len(start))

    def times(z: np.ndarray) -> np.ndarray:
        return A @ (root @ z[:size]) + free @ z[size:]

    def transposed(values: np.ndarray) -> np.ndarray:
        return np.append(A.T @ values @ root, free.T @ values)

    for _ in range(MOST_STEPS):
        missed = start + times(z) - slack
        if slack @ multipliers < gap and np.all(slack + missed > -FEASIBLE):
            return unit * (Q @ z[:size])
        weights = sparse.diags_array(multipliers / slack)
        cross = (free.T @ weights @ A) @ root
        inner = np.eye(size) + root.T @ ((A.T @ weights @ A) @ root)
        factor = nudged_cholesky(np.block([[inner, cross.T], [cross, (free.T @ weights @ free).toarray()]]))
        aim, gradient = np.zeros(len(slack)), np.append(z[:size], np.zeros(free.shape[1]))
        for is_corrected in (False, True):
            right = transposed((aim - multipliers * missed) / slack) - gradient
            step = solve_upper(factor, solve_upper(factor, right, transposed=True))
            in_slack = times(step) + missed
            in_multipliers = (aim - multipliers * in_slack) / slack - multipliers
            share = min(_longest(slack, in_slack), _longest(multipliers, in_multipliers))
            if not is_corrected:
                now, then = (
                    slack @ multipliers,
                    (slack + share * in_slack) @ (multipliers + share * in_multipliers),
                )
                aim = max((then / now) ** 3 * now, gap / 10) / len(slack) - in_slack * in_multipliers
        z, slack, multipliers = (
            z + share * step,
            slack + share * in_slack,
            multipliers + share * in_multipliers,
        )
    return None
