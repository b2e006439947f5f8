"""The rows that a model learns from: a sample in memory to make choices on, and all of them to sum over."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from regresso.bases.spline import Distribution
from regresso.data.designs import KEPT_ROWS, DesignCache
from regresso.data.extent import Extent, Quantity, extent_of
from regresso.data.rows import Rows, stratified
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.parted import PartedData
from regresso.runtime.parts import Parts
from regresso.terms.expression import Expression

Result = TypeVar("Result")

# Knots and means need no more rows than this, and sorting more would take longer than the fit.
DISTRIBUTION_ROWS = 25_000
# Weights are as good as even while the rows are worth this share of their number.
EVEN_WEIGHTS = 0.25
# Multiples of the golden ratio spread evenly over 0 to 1, and keep step with no cycle in the rows.
GOLDEN_RATIO = (5**0.5 - 1) / 2


def extent_of_parts(parts: Parts[Rows], quantities: Iterable[Quantity] = ()) -> Extent:
    wanted = list(quantities)
    return parts.reduce(lambda rows: Extent.of(wanted, rows) if rows.count else None)


def _drawn_by_weight(share: float, seed: int, rows: Rows) -> list[Rows]:
    """About this `share` of the rows, half of them in proportion to their weights, which average 1."""
    assert rows.weights is not None
    positions = np.arange(rows.count) if rows.positions is None else rows.positions
    draws = (positions * GOLDEN_RATIO + np.random.default_rng(seed).random()) % 1
    return [rows.take(draws < share * (1 + rows.weights) / 2)]


class Training:
    """The weights average 1 over all rows. A table in memory is its own `sample`, and its only part."""

    def __init__(self, sample: Rows, seed: int = 0, parts: Parts[Rows] | None = None) -> None:
        self.sample, self.seed = sample, seed
        self.is_streamed = parts is not None
        self.parts = parts or Parts([sample])
        self.designs = DesignCache(sample)
        self._subsamples: dict[int, Training] = {}
        self._distributions: dict[Quantity, Distribution] = {}

    @classmethod
    def in_memory(cls, rows: Rows, seed: int = 0) -> "Training":
        return cls(replace(rows.with_unit_weight(), positions=None), seed)

    @classmethod
    def streamed(cls, sample: Rows, seed: int, parts: Parts[Rows], extent: Extent) -> "Training":
        """From a sample and parts whose weights are on any one scale. A part may be empty."""
        unit = extent.weight / extent.count
        training = cls(
            sample.with_unit_weight(unit), seed, parts.map(lambda rows: rows.with_unit_weight(unit))
        )
        training.extent = replace(extent, weight=extent.count)
        return training

    @cached_property
    def extent(self) -> Extent:
        return extent_of_parts(self.parts)

    @property
    def count(self) -> int:
        return self.extent.count if self.is_streamed else self.sample.count

    def target_range(self) -> tuple[float, float]:
        return float(self.extent.target[0]), float(self.extent.target[-1])

    def last_time(self) -> float:
        return float(self.extent.times[-1])

    def reduce(
        self, work: Callable[[Rows], Result | None], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        """Merge the results of `work` on every part. It may run on another machine, so it must not hold rows."""
        return self.parts.reduce(lambda part: work(part) if part.count else None, merge)

    def data(self, sample: Dataset, dataset_of: Callable[[Rows], Dataset]) -> Data:
        """All rows as a solver takes them. `sample` is what `dataset_of` gives for the sample, made from the cache."""
        if not self.is_streamed:
            return sample
        parts = self.parts.map(lambda part: dataset_of(part) if part.count else None)
        return PartedData(parts, self.count, self.count, sample.n_features)

    def positions(self, most: int) -> np.ndarray:
        """Where in the sample the rows of `subsample(most)` are."""
        return stratified(self.sample.count, most, self.seed)

    def subsample(self, most: int) -> "Training":
        """At most `most` rows, which stand only for themselves."""
        if self.count <= most and not self.is_streamed:
            return self
        if most not in self._subsamples:
            rows = self.sample if self.sample.count <= most else self.sample.take(self.positions(most))
            self._subsamples[most] = Training.in_memory(rows, self.seed)
        return self._subsamples[most]

    def weighted_subsample(self, most: int) -> "Training":
        """As `subsample`, but where a few rows have most of the weight, they are drawn first. They keep that weight."""
        weights = self.sample.weights
        if (
            weights is None
            or self.count <= most
            or weights.mean() ** 2 > EVEN_WEIGHTS * np.square(weights).mean()
        ):
            return self.subsample(most)
        parts = self.reduce(partial(_drawn_by_weight, most / self.count, self.seed))
        return Training.in_memory(Rows.joined(parts), self.seed).subsample(most)

    def rows(self, most: int) -> Rows:
        return self.subsample(most).sample

    def distribution(self, expression: Expression, every_value: bool = False) -> Distribution:
        """Of many rows it is a sample's, widened to the whole range or, if that matters, to `every_value`."""
        is_sampled = self.is_streamed or (self.count > KEPT_ROWS and not every_value)
        key = expression, every_value or not is_sampled
        if key not in self._distributions:
            x, weights = expression.evaluate(self.sample.inputs), self.sample.weights
            if is_sampled:
                chosen = self.positions(DISTRIBUTION_ROWS)
                more = self._extent_of(key) if self.is_streamed else extent_of(x)
                own = np.ones(len(chosen)) if weights is None else weights[chosen]
                # Each added value has the weight of one row of the whole table.
                weights = np.append(own, np.full(len(more), len(chosen) / self.count))
                x = np.append(x[chosen], more)
            self._distributions[key] = Distribution(x, weights)
        return self._distributions[key]

    def _extent_of(self, quantity: Quantity) -> np.ndarray:
        """One that is not yet known takes a pass."""
        if quantity not in self.extent.quantities:
            self.extent.quantities.update(extent_of_parts(self.parts, [quantity]).quantities)
        return self.extent.quantities[quantity]
