"""Regression on the nearest rows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from regresso.errors import DataError
from regresso.linalg.arrays import some_rows, targets_and_weights
from regresso.linalg.designs.design import as_design
from regresso.local.points import Points
from regresso.local.search.base import PIECE_CELLS, NeighbourSearch, as_rows
from regresso.local.search.metrics import minkowski_search
from regresso.records import Record, require
from regresso.runtime.threads import pieces

Weighting = str | Callable[[np.ndarray], np.ndarray]

WEIGHTINGS = ("uniform", "distance")
# The numbers of neighbours that tuning tries. The error changes more slowly as they grow, so the steps widen.
COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 70, 100)
# Tuning leaves out at most this many rows. More would rank the counts more surely, and take longer.
TUNING_ROWS = 4_000
TIE = 1e-11  # Distances this close, relatively, are equal but for rounding.


class Averager:
    """Averages `y`, which has a column per target, over each query's nearest rows.

    Rows that tie for the last place share it equally. Weights count in the average, not in the ranking.
    Unless `merges` is false, equal rows are searched as one point, which carries their number and their totals.
    """

    def __init__(
        self,
        X: Any,
        y: np.ndarray,
        weights: np.ndarray,
        search: Callable[[Any], NeighbourSearch] = minkowski_search,
        merges: bool = True,
    ) -> None:
        self.X = X
        self.y = y
        self.weights = weights
        self.points = Points.of(X, merges)
        self.search = search(self.points.X)
        self.counts = self.points.totals(np.ones(len(y)))
        self.totals = self.points.totals(np.column_stack([weights, weights[:, None] * y]))

    def _gather(self, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights of these points, and their weighted sums of the targets."""
        totals = self.totals.take(found, axis=0)
        return totals[..., 0], totals[..., 1:]

    def _average(
        self,
        distances: np.ndarray,
        found: np.ndarray,
        k: int,
        weighting: Weighting,
        left_out: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The averages over the points `found`, and which queries may have further points tied for the last place."""
        # Each point has at least one row, so the k-th row is no farther than the point in this place.
        reach = k - 1 if left_out is None else k
        if reach + 1 < found.shape[1]:  # Drop the points that are too far to count for any query.
            is_near = distances[:, reach:] <= distances[:, reach, None] * (1 + TIE)
            width = reach + np.count_nonzero(is_near.any(axis=0))
            if width == k and len(self.points) == len(self.y):  # The usual case: no ties and no copies.
                point_weights, sums = self._gather(found[:, :k])
                return _mean(
                    np.ones(point_weights.shape), distances[:, :k], point_weights, sums, weighting
                ), is_near[:, -1]
            distances, found = distances[:, : width + 1], found[:, : width + 1]
        counts = self.counts.take(found)
        point_weights, sums = self._gather(found)
        if left_out is not None:  # Take each query's own row out of its point.
            queries, places = np.nonzero(found == self.points.members[left_out, None])
            own = left_out[queries]
            counts[queries, places] -= 1
            point_weights[queries, places] -= self.weights[own]
            sums[queries, places] -= self.weights[own, None] * self.y[own]
        # Rows nearer than the k-th count in full, and those at its distance share the places that are left.
        last = np.take_along_axis(distances, (counts.cumsum(axis=1) >= k).argmax(axis=1)[:, None], axis=1)
        inside = distances < last * (1 - TIE)
        tied = ~inside & (distances <= last * (1 + TIE))
        share = (k - (counts * inside).sum(axis=1)) / (counts * tied).sum(axis=1)
        shares = (inside + tied * share[:, None]) * (counts > 0)
        may_tie_further = tied[:, -1] & (found.shape[1] < len(self.points))
        return _mean(shares, distances, point_weights, sums, weighting), may_tie_further

    def averages(
        self, queries: Any, settings: Sequence[tuple[int, Weighting]], left_out: np.ndarray | None = None
    ) -> np.ndarray:
        """The predictions under each setting of the count and weighting; `left_out` names a row for each query."""
        out = np.empty((len(settings), queries.shape[0], self.y.shape[1]))
        # One point beyond the k-th shows whether there is a tie, and one more makes up for a row left out.
        enough = max(k for k, _ in settings) + 1 + (left_out is not None)

        def fill(
            chosen: np.ndarray, count: int = enough, asked: Sequence[int] = range(len(settings))
        ) -> None:
            """Answer the `chosen` queries under the settings `asked`, from their `count` nearest points."""
            distances, found = self.search.nearest(queries[chosen], min(count, len(self.points)))
            own = None if left_out is None else left_out[chosen]
            may_tie_further = np.empty((len(asked), len(chosen)), bool)
            for turn, at in enumerate(asked):
                out[at, chosen], may_tie_further[turn] = self._average(distances, found, *settings[at], own)
            # A tie may go on past the points that were found, so search for twice as many.
            if may_tie_further.any():
                again = chosen[may_tie_further.any(axis=0)]
                unfinished = np.compress(may_tie_further.any(axis=1), asked).tolist()
                for piece in pieces(slice(0, len(again)), max(1, PIECE_CELLS // count)):
                    fill(again[piece], 2 * count, unfinished)

        self.search.map_queries(fill, queries, enough)
        return out

    def leave_one_out(self, k: int, weighting: Weighting) -> np.ndarray:
        if len(self.y) < 2:
            raise DataError("Leaving one row out needs two rows, and there is one.")
        return self.averages(self.X, [(min(k, len(self.y) - 1), weighting)], np.arange(len(self.y)))[0]

    def tuned(
        self, counts: Sequence[int], weightings: Sequence[Weighting], seed: int
    ) -> tuple[int, Weighting]:
        """The count and weighting with the least leave-one-out error."""
        settings = [(k, weighting) for weighting in weightings for k in counts if k < len(self.y)]
        if not settings:
            return len(self.y), weightings[0]
        rows = some_rows(self.weights, TUNING_ROWS, seed)
        errors = self.averages(self.X[rows], settings, rows) - self.y[rows]
        errors /= np.abs(errors).max() or 1.0  # The squares then cannot overflow.
        return settings[int(((errors**2).sum(axis=2) @ self.weights[rows]).argmin())]


def _mean(
    shares: np.ndarray,
    distances: np.ndarray,
    point_weights: np.ndarray,
    sums: np.ndarray,
    weighting: Weighting,
) -> np.ndarray:
    """Each query's weighted mean, where `shares` says how much of each point counts among its neighbours."""
    if callable(weighting):
        shares = np.where(shares > 0, weighting(distances), 0.0) * shares
    elif weighting == "distance":
        # Relative to the nearest, weights cannot overflow; and a query that meets a row takes that row alone.
        nearest = np.where(shares > 0, distances, np.inf).min(axis=1, keepdims=True)
        shares = shares * np.divide(
            nearest, distances, out=np.ones(distances.shape), where=distances > nearest
        )
    return np.einsum("qk,qkt->qt", shares, sums) / np.einsum("qk,qk->q", shares, point_weights)[:, None]


class Neighbours(Record, frozen=True, tag="neighbours"):
    """The mean of the `k` training rows nearest by Euclidean distance. `rows` holds them all, one after another."""

    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    k: int
    weighting: str

    def __post_init__(self) -> None:
        require_rows(self.rows, self.y, self.weights)
        require(
            1 <= self.k <= len(self.y) and self.weighting in WEIGHTINGS, "the neighbours' settings are wrong"
        )

    @cached_property
    def averager(self) -> Averager:
        return Averager(self.rows.reshape(len(self.y), -1), self.y[:, None], self.weights)

    def predict(self, X: np.ndarray) -> np.ndarray:
        queries = checked_queries(X, self.averager.X.shape[1])
        return self.averager.averages(queries, [(self.k, self.weighting)])[0, :, 0]

    def leave_one_out(self) -> np.ndarray:
        """For each training row of positive weight, the prediction from all the others."""
        return self.averager.leave_one_out(self.k, self.weighting)[:, 0]


def require_rows(rows: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
    """Check the training rows that a model file holds."""
    require(
        y.ndim == rows.ndim == 1 and len(y) and len(rows) and not len(rows) % len(y), "the rows are cut short"
    )
    require(weights.shape == y.shape and (weights > 0).all(), "there is not one positive weight per row")


def checked_queries(X: Any, n_columns: int) -> Any:
    """`X` as `as_rows` gives it, once it is known to be finite and as wide as the training rows."""
    if X.ndim != 2 or X.shape[1] != n_columns:
        raise DataError(f"X has shape {X.shape}, but the model was fitted to {n_columns} columns.")
    as_design(X).require_finite()
    return as_rows(X)


def training_rows(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """Checked float64 copies of the rows of positive weight."""
    y, weights = targets_and_weights(X, y, weights)
    kept = np.flatnonzero(weights)
    return checked_queries(X, X.shape[1])[kept], y[kept], weights[kept]


def fit_neighbours(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    *,
    k: int | None = None,
    weighting: str | None = None,
) -> Neighbours:
    """Leave-one-out chooses whichever of `k` and `weighting` is not given. Columns are taken as they are scaled."""
    X, y, weights = training_rows(X, y, weights)
    averager = Averager(X, y[:, None], weights)
    if k is None or weighting is None:
        k, chosen = averager.tuned(
            COUNTS if k is None else [k], [weighting] if weighting else WEIGHTINGS, seed
        )
        weighting = str(chosen)
    model = Neighbours(X.ravel(), y, weights, k, weighting)
    vars(model)["averager"] = averager  # Fill the cached property, so that the search is not built twice.
    return model
