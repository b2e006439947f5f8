"""Poisson regression with absorbed effects: Newton's steps, each a weighted fit within the levels."""

from dataclasses import dataclass, replace

import numpy as np

from regresso.data.designs import design_of
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.errors import DataError
from regresso.learners.structured.layout import Layout
from regresso.learners.structured.within import Within
from regresso.linalg.dataset import Dataset
from regresso.linear.grouped.parts import Coded
from regresso.runtime.threads import map_pieces

MOST_STEPS, MOST_HALVINGS = 100, 30
# The steps end when one moves the fit by less than this, in the root mean square of the log. The next would be
# about its square.
LEAST_MOVE = 1e-7
# A row whose target is zero, and whose log still falls by this much in a step, is on its way to being fitted exactly.
SEPARATING_MOVE = 0.5
# Such rows are followed until they add less than this share to the expected total.
SEPARATED_SHARE = 1e-10
PIECE_ROWS = 65_536


@dataclass(frozen=True)
class PoissonFit:
    """`last` is the last step, from which predictions come. `tested` is one more, on the rows that tell of the slopes.

    `fitted` has the means of those rows. `empty` marks the levels whose targets are all zero, which have so many
    `empty_rows`. The terms fit a further `separated` rows of zeros exactly.
    """

    last: Within
    tested: Within
    fitted: np.ndarray
    empty: np.ndarray
    empty_rows: int
    separated: int
    steps: int
    converged: bool


class _Steps:
    def __init__(self, layout: Layout, rows: Rows, codes: np.ndarray) -> None:
        self.layout, self.rows, self.codes = layout, rows, codes
        # The positions let any subset of these rows find its working target and weights.
        self.training = Training(replace(rows, positions=np.arange(rows.count)))
        offset = layout.task.written.offset
        self.offset = offset.evaluate(rows.inputs) if offset else np.zeros(rows.count)
        self.weights = np.ones(rows.count) if rows.weights is None else rows.weights

    def at(self, logs: np.ndarray) -> tuple[np.ndarray, float]:
        """The means, and the loss less a constant."""
        means = np.empty(len(logs))

        def of_piece(at: slice) -> float:
            np.exp(logs[at].clip(-300, 300), out=means[at])
            return float(self.weights[at] @ (means[at] - self.rows.target[at] * logs[at]))

        return means, sum(map_pieces(of_piece, len(logs), PIECE_ROWS, 8))

    def step(self, logs: np.ndarray, means: np.ndarray) -> tuple[Within, np.ndarray]:
        """The working fit about these logs of the means, and how far it moves them."""
        errors, terms, codes = self.rows.target / means - 1, self.layout.terms, self.codes
        working, weights = logs - self.offset + errors, self.weights * means

        def coded_of(rows: Rows) -> Coded:
            at = slice(None) if rows.count == len(working) else rows.positions
            return Coded(
                Dataset(design_of(rows, terms), working[at], weights[at]), np.ascontiguousarray(codes[:, at])
            )

        within = Within.of(self.layout, self.training, coded_of)
        return within, errors - within.residuals_of(within.stage)(coded_of(self.training.sample))


def fit_poisson(layout: Layout, training: Training) -> PoissonFit:
    rows = training.sample
    codes, n_levels = layout.coder.codes(rows), layout.coder.edges[-1]
    empty = np.sum([np.bincount(own, rows.target, n_levels) for own in codes], axis=0) == 0
    if (is_empty := empty.take(codes).any(axis=0)).all():
        raise DataError(f"`{layout.task.target}` is zero in every row, so there is nothing to fit.")
    if is_empty.any():
        rows, codes = rows.take(~is_empty), np.ascontiguousarray(codes[:, ~is_empty])
    steps, y = _Steps(layout, rows, codes), rows.target
    # The first step starts halfway between each target and the mean of its level of the first factor.
    sizes = np.exp(steps.offset - steps.offset.max())
    rates = np.bincount(codes[0], steps.weights * y) / (np.bincount(codes[0], steps.weights * sizes) + 1e-300)
    logs = np.log(np.maximum((y + rates.take(codes[0]) * sizes) / 2, 1e-100))
    (means, _), loss, total, count, converged = steps.at(logs), np.inf, float(steps.weights @ y), 0, False
    while count < MOST_STEPS and not converged:
        last, move = steps.step(logs, means)
        share, is_leaving = 1.0, (move < -SEPARATING_MOVE) & (y == 0)
        moved = steps.weights * means * np.square(move)
        converged = (
            moved @ ~is_leaving < LEAST_MOVE**2 * total and moved @ is_leaving < SEPARATED_SHARE * total
        )
        for _ in range(MOST_HALVINGS):
            means, tried = steps.at(logs + share * move)
            if tried <= loss + 1e-12 * (abs(loss) + total):
                break
            share /= 2
        logs, loss, count = logs + share * move, tried, count + 1
    is_leaving &= converged
    if is_leaving.any():
        steps = _Steps(layout, rows.take(~is_leaving), np.ascontiguousarray(codes[:, ~is_leaving]))
        logs, means = logs[~is_leaving], means[~is_leaving]
    tested = steps.step(logs, means)[0]
    last = last if is_leaving.any() else tested
    return PoissonFit(
        last, tested, means, empty, int(is_empty.sum()), int(is_leaving.sum()), count, converged
    )
