"""The losses that a tree can minimise. That of several targets is the mean of theirs."""

from typing import NamedTuple

import numpy as np

from regresso.errors import DataError

SQUARED, ABSOLUTE, POISSON = range(3)
# By scikit-learn's names. Friedman's score orders the splits just as the squared error does.
CRITERIA = {"squared_error": SQUARED, "friedman_mse": SQUARED, "absolute_error": ABSOLUTE, "poisson": POISSON}


def losses(kind: int, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Each row's loss, where a row has a column for each target. Poisson's is half the deviance."""
    if kind == POISSON:
        each = y * np.log(np.where(y > 0, y / predictions, 1.0)) - y + predictions
    else:
        each = np.abs(y - predictions) ** (2 if kind == SQUARED else 1)
    return each.mean(axis=1)


def centres_and_scale(kind: int, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """A centre for each target, and one scale for all that brings the loss of a tree without splits near 1."""
    y, shares = y[weights > 0], weights[weights > 0] / weights.sum()
    if kind == POISSON:
        if (y < 0).any() or not y.any(axis=0).all():
            raise DataError(
                'With `criterion="poisson"` no value of y may be negative, and each target needs a positive one.'
            )
        centres = np.zeros(y.shape[1])  # The deviance changes if the targets are moved.
    else:
        centres = np.quantile(y, 0.5, axis=0, method="lower")
    largest = float(np.abs(y - centres).max()) or 1.0
    y = (y - centres) / largest
    loss = max(float(shares @ losses(kind, y, (shares @ y) * (kind != ABSOLUTE))), 0.0)
    return centres, largest * (loss ** (0.5 if kind == SQUARED else 1) or 1.0)


class Criterion(NamedTuple):
    """What the kernels need for any loss but the squared error of one target. Arrays end in an axis of targets.

    `values` has each node's best constants, and `centres` those of the node that is being split. For each place in
    the node, `terms` holds what its row adds to the `sums` of its bin. `cuts` has, for each cut of one column, its
    gain and how far its left and right sides' values lie from the node's.

    Medians do not add, so under the absolute error a row of `ranked` keeps each node's rows in the order of one
    target. `terms` and `masses` then hold their deviations and weights in that order. A bin's rows form a list that
    starts at `heads` and goes on through `chain`, and `links` joins each row to the ones before and after it.
    """

    kind: int
    y: np.ndarray
    values: np.ndarray
    centres: np.ndarray
    terms: np.ndarray
    sums: np.ndarray
    cuts: np.ndarray
    ranked: np.ndarray
    masses: np.ndarray
    heads: np.ndarray
    chain: np.ndarray
    links: np.ndarray

    @classmethod
    def of(cls, kind: int, y: np.ndarray, n_places: int, n_bins: int, n_nodes: int) -> "Criterion":
        y = np.ascontiguousarray(y.reshape(len(y), -1))
        n_targets = y.shape[1]
        n_ranked = n_targets if kind == ABSOLUTE else 0
        return cls(
            kind,
            y,
            values=np.empty((n_nodes, n_targets)),
            centres=np.empty(n_targets),
            terms=np.empty(y.shape),
            sums=np.empty((n_bins, n_targets)),
            cuts=np.empty((n_bins, 3)),
            ranked=np.zeros((n_ranked, n_places), dtype=np.uint32),
            masses=np.empty((len(y), n_ranked)),
            heads=np.empty((n_bins, n_ranked), dtype=np.uint32),
            chain=np.empty((len(y), n_ranked), dtype=np.uint32),
            links=np.empty((len(y) + 1 if n_ranked else 0, 2), dtype=np.uint32),
        )
