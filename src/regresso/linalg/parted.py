"""Rows in many parts, on this machine or others. Each pass works on every part and merges the results."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from regresso.errors import DataError
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.moments import Moments, add_each
from regresso.runtime.parts import Parts

Result = TypeVar("Result")


class PartedData(Data):
    """Each part is a `Dataset`, or None if it has no rows."""

    def __init__(
        self, parts: Parts[Dataset | None], n_rows: int, count: int, n_features: int, n_targets: int = 1
    ) -> None:
        self._parts, self.n_rows, self.count = parts, n_rows, count
        self.n_features, self.n_targets = n_features, n_targets

    def __getstate__(self) -> dict[str, Any]:
        """The work of a pass may refer to a solver that refers to this, and must not take the parts along."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def reduce(
        self, work: Callable[[Dataset], Result], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        return self._parts.reduce(lambda part: work(part) if part and part.count else None, merge)

    def map(self, change: Callable[[Dataset], Dataset], n_features: int | None = None) -> "PartedData":
        parts = self._parts.map(lambda part: part and change(part))
        width = self.n_features if n_features is None else n_features
        return PartedData(parts, self.n_rows, self.count, width, self.n_targets)

    def moments(self) -> Moments:
        return self._moments

    @cached_property
    def _moments(self) -> Moments:
        return self.reduce(Dataset.moments)

    def fold_moments(self, labels: np.ndarray, n_folds: int) -> list[Moments]:
        labels = labels.astype(np.min_scalar_type(n_folds))
        return self.reduce(
            lambda part: part.fold_moments(labels[part.start :][: part.n_rows], n_folds), add_each
        )

    def restricted(self, rows: np.ndarray) -> "PartedData":
        times = np.bincount(rows, minlength=self.n_rows)
        times = times.astype(np.min_scalar_type(times.max()))

        def weighted(part: Dataset | None) -> Dataset | None:
            if part is None:
                return None
            weights = times[part.start :][: part.n_rows] * (1.0 if part.weights is None else part.weights)
            return part.with_weights(weights)

        parts, count = self._parts.map(weighted), int(np.count_nonzero(times))
        if self.count < self.n_rows:
            count = parts.reduce(lambda part: part.count if part else 0)
        if not count:
            raise DataError("Every weight in a fold is zero; at least one must be positive.")
        return PartedData(parts, self.n_rows, count, self.n_features, self.n_targets)

    def with_targets(self, chosen: np.ndarray) -> "PartedData":
        parts = self._parts.map(lambda part: part and part.with_targets(chosen))
        return PartedData(parts, self.n_rows, self.count, self.n_features, int(chosen.sum()))
