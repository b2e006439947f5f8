"""The rows that a model learns from, as plain numbers."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

import numpy as np

from regresso.bases.spline import Distribution
from regresso.data.whole import Whole, witnesses
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.terms import TermDesign
from regresso.linalg.moments import FoldMoments, add_each
from regresso.linalg.parted import PartedData
from regresso.runtime.threads import map_columns
from regresso.terms.expression import Expression
from regresso.terms.term import BoundTerm, Term
from regresso.validation.folds import Folds, make_folds
from regresso.validation.scores import Spread, root_mean_square

Result = TypeVar("Result")
# From rows, what is to be fitted to them and with what weights.
Response = Callable[["Rows"], tuple[np.ndarray, np.ndarray | None]]
# Up to this many rows, local terms keep their values between passes.
KEPT_ROWS = 100_000


def stratified(count: int, most: int, seed: int) -> np.ndarray:
    """At most `most` of `count` positions, in order: one at random from each of that many equal stretches."""
    if count <= most:
        return np.arange(count)
    edges = np.arange(most + 1) * count // most
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])


@dataclass
class Rows:
    """Every row has a target and a positive weight; the weights average 1.

    Of a long table these are only a sample, on which choices are made. Sums are then taken over the `whole`,
    by `reduce` and `data`. `places` are the positions there of a sample's rows, or a part's.
    """

    inputs: dict[str, np.ndarray]
    target: np.ndarray
    weights: np.ndarray | None = None
    seed: int = 0
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    places: np.ndarray | None = None
    whole: Whole | None = None
    _bound: dict[Term, BoundTerm] = field(default_factory=dict, init=False)
    _distributions: dict[tuple[Expression, bool], Distribution] = field(default_factory=dict, init=False)
    _latest: tuple[list[Term], TermDesign] | None = field(default=None, init=False)
    _samples: dict[int, "Rows"] = field(default_factory=dict, init=False)

    @property
    def count(self) -> int:
        return len(self.target)

    @property
    def whole_count(self) -> int:
        return self.whole.survey.count if self.whole else self.count

    def target_range(self) -> tuple[float, float]:
        values = self.whole.survey.target if self.whole else self.target
        return float(values.min()), float(values.max())

    def time_range(self) -> tuple[float, float]:
        assert self.times is not None
        values = self.whole.survey.times if self.whole else self.times
        return float(values.min()), float(values.max())

    def shares(self) -> np.ndarray:
        return (
            np.full(self.count, 1 / self.count) if self.weights is None else self.weights / self.weights.sum()
        )

    def picked(self, chosen: np.ndarray) -> "Rows":
        """Some rows of a part, with their weights as they are."""
        chosen = chosen.nonzero()[0] if chosen.dtype == bool else chosen
        weights, groups, times, places = (
            None if values is None else values[chosen]
            for values in (self.weights, self.groups, self.times, self.places)
        )
        inputs = {name: x[chosen] for name, x in self.inputs.items()}
        return Rows(inputs, self.target[chosen], weights, self.seed, groups, times, places)

    def take(self, chosen: np.ndarray) -> "Rows":
        """These rows and no others."""
        rows = self.picked(chosen)
        return replace(
            rows, weights=None if rows.weights is None else rows.weights / rows.weights.mean(), places=None
        )

    def _keys(self) -> np.ndarray:
        """What decides a row's fold."""
        return next(keys for keys in (self.times, self.groups, self.places) if keys is not None)

    def extended(self, labels: np.ndarray) -> Callable[["Rows"], np.ndarray]:
        """Any row of the whole takes the label of the sample's next row in time, group or place."""
        keys, first = np.unique(self._keys(), return_index=True)
        labels = labels[first]
        return lambda part: labels[np.searchsorted(keys[:-1], part._keys())]

    def training(self, chosen: np.ndarray) -> "Rows":
        """`take`, along with the rows of the whole that these stand for."""
        if self.whole is None:
            return self.take(chosen)
        rows, whole = (
            self.picked(chosen),
            self.whole.where(self.extended(np.isin(np.arange(self.count), chosen))),
        )
        return replace(rows, weights=None if rows.weights is None else rows.weights / whole.unit, whole=whole)

    def reduce(
        self,
        work: Callable[["Rows"], Result | None],
        merge: Callable[[Result, Result], Result] = operator.add,
    ) -> Result:
        """Merge the results of `work` on all parts of the whole. It may run elsewhere, so must not hold rows."""
        if self.whole is None:
            return cast(Result, work(self))
        return self.whole.parts.reduce(lambda part: work(part) if part.count else None, merge)

    def dataset(self, terms: list[Term], response: Response) -> Dataset:
        """Of the rows in memory."""
        return Dataset(self.design(terms), *response(self))

    def data(self, terms: list[Term], response: Response) -> Data:
        """Of the whole."""
        if self.whole is None:
            return self.dataset(terms, response)
        parts = self.whole.parts.map(lambda part: part.dataset(terms, response) if part.count else None)
        return PartedData(parts, self.whole_count, self.whole_count, sum(term.size for term in terms))

    def fold_moments(self, terms: list[Term], response: Response, folds: Folds) -> FoldMoments:
        """Of the whole, in one pass."""
        if self.whole is None:
            return folds.moments(self.dataset(terms, response))
        labels, count = self.extended(folds.labels), folds.count
        found = self.reduce(
            lambda part: part.dataset(terms, response).fold_moments(labels(part), count), add_each
        )
        return FoldMoments(found, folds.forward)

    def folds(self, count: int) -> Folds:
        return make_folds(self.count, count, self.seed, self.groups, self.times)

    def can_fold(self) -> bool:
        keys = self.groups if self.times is None else self.times
        return self.count > 2 and (keys is None or keys.min() < keys.max())

    def stderr_of_sum(self, values: np.ndarray, chosen: np.ndarray) -> float:
        """For one centred value on each chosen row. Rows of one group, or one stretch of time, vary together."""
        if self.groups is not None:
            values = np.bincount(np.unique(self.groups[chosen], return_inverse=True)[1], values)
        elif self.times is not None:
            stretches = np.array_split(values[np.argsort(self.times[chosen])], min(10, len(values)))
            values = np.array([stretch.sum() for stretch in stretches])
        return root_mean_square(values) * len(values) / max(len(values) - 1, 1) ** 0.5

    def positions(self, most: int) -> np.ndarray:
        return stratified(self.count, most, self.seed)

    def sample(self, most: int) -> "Rows":
        """At most `most` rows, which stand only for themselves."""
        if self.count <= most and self.whole is None:
            return self
        if most not in self._samples:
            alone = replace(self, places=None, whole=None)
            self._samples[most] = (
                alone if self.count <= most and self.weights is None else self.take(self.positions(most))
            )
        return self._samples[most]

    def distribution(self, expression: Expression, every_value: bool = False) -> Distribution:
        """Of many rows it is a sample's, widened to the whole range or, if that matters, to `every_value`."""
        sampled = self.whole is not None or (self.count > KEPT_ROWS and not every_value)
        key = expression, sampled and not every_value
        if key not in self._distributions:
            x, weights = expression.evaluate(self.inputs), self.weights
            if sampled:
                more = self.whole.witnesses(expression, every_value) if self.whole else witnesses(x, False)
                chosen = self.positions(KEPT_ROWS // 4)
                x = np.append(x[chosen], more)
                own = np.ones(len(chosen)) if weights is None else weights[chosen]
                weights = np.append(
                    own, np.full(len(more), len(chosen) / self.whole_count)
                )  # Each is one row.
            self._distributions[key] = Distribution(x, weights)
        return self._distributions[key]

    def spreads(self, expressions: list[Expression]) -> np.ndarray:
        """A `Spread` of the values that each has on the rows in memory."""

        def of(expression: Expression) -> Spread:
            x, weights = np.ascontiguousarray(expression.evaluate(self.inputs)), self.weights
            if (gaps := np.isnan(x)).any():
                x, weights = x[~gaps], None if weights is None else weights[~gaps]
            return Spread.of(x, weights)

        return np.array(map_columns(of, expressions, self.count), dtype=object)

    def design(self, terms: list[Term]) -> TermDesign:
        if self._latest and self._latest[0] == terms:
            return self._latest[1]
        keep = self.count <= KEPT_ROWS and self.places is None
        for term in terms:
            if term not in self._bound:
                self._bound[term] = BoundTerm(term, self.inputs, keep and term.width < term.size)
        self._latest = list(terms), TermDesign([self._bound[term] for term in terms], self.count, keep)
        return self._latest[1]

    def forget(self, but: list[Term]) -> None:
        self._latest = None
        self._bound = {term: self._bound[term] for term in but if term in self._bound}
