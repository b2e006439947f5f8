"""Rows that can be passed over, whether they lie in one place or in many parts."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from regresso.linalg.design import Rows
from regresso.linalg.devices import to_host
from regresso.linalg.moments import Moments

if TYPE_CHECKING:
    from regresso.linalg.dataset import Dataset

Result = TypeVar("Result")


class Data(ABC):
    """What a solver needs if it makes only passes. `count` rows have a positive weight, and `weight` is its sum.

    The work of a pass may be sent to another machine: it must use the part that it is given, never the whole.
    """

    n_rows: int
    n_features: int
    n_targets: int
    count: int

    @abstractmethod
    def reduce(
        self, work: Callable[["Dataset"], Result], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        """Merge the results of `work` on every part."""

    @abstractmethod
    def moments(self) -> Moments: ...

    @abstractmethod
    def fold_moments(self, labels: np.ndarray, n_folds: int) -> list[Moments]:
        """The moments of each fold in one pass; `labels` gives each row's fold."""

    @abstractmethod
    def restricted(self, rows: np.ndarray) -> "Data":
        """The same storage with only `rows` counting; a row that is listed twice counts twice."""

    @abstractmethod
    def with_targets(self, chosen: np.ndarray) -> "Data":
        """The same rows with only the targets that a mask marks."""

    @cached_property
    def weight(self) -> float:
        return self.reduce(lambda part: float(part.count if part.weights is None else part.weights.sum()))

    @cached_property
    def pilot(self) -> np.ndarray:
        """A shift near the mean of each column of `[X, y]`."""
        return self.reduce(lambda part: part.pilot, lambda first, _: first)

    def require_finite(self) -> None:
        self.reduce(lambda part: part.require_finite())

    def sum_blocks(
        self, work: Callable[["Dataset", Rows], np.ndarray], size: int | None = None
    ) -> np.ndarray:
        """The sum of `work` over all blocks of all parts."""

        def of_part(part: "Dataset") -> np.ndarray:
            return np.asarray(
                sum(part.map_blocks(lambda blocks: to_host(sum(work(part, rows) for rows in blocks)), size))
            )

        return self.reduce(of_part)
