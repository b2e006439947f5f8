"""The rows that a model learns from, as plain numbers."""

from dataclasses import dataclass, field

import numpy as np

from regresso.bases.spline import Distribution
from regresso.linalg.term_design import TermDesign
from regresso.terms.expression import Expression
from regresso.terms.term import BoundTerm, Term
from regresso.validation.folds import Folds, make_folds
from regresso.validation.scores import root_mean_square

# Up to this many rows, local terms keep their values between passes.
KEPT_ROWS = 100_000


@dataclass
class Rows:
    """Every row has a target and a positive weight; the weights average 1."""

    inputs: dict[str, np.ndarray]
    target: np.ndarray
    weights: np.ndarray | None = None
    seed: int = 0
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    _bound: dict[Term, BoundTerm] = field(default_factory=dict, init=False)
    _distributions: dict[tuple[Expression, bool], Distribution] = field(default_factory=dict, init=False)
    _samples: dict[int, "Rows"] = field(default_factory=dict, init=False)

    @property
    def count(self) -> int:
        return len(self.target)

    def shares(self) -> np.ndarray:
        return (
            np.full(self.count, 1 / self.count) if self.weights is None else self.weights / self.weights.sum()
        )

    def take(self, chosen: np.ndarray) -> "Rows":
        weights = None if self.weights is None else self.weights[chosen] / self.weights[chosen].mean()
        groups, times = (None if keys is None else keys[chosen] for keys in (self.groups, self.times))
        inputs = {name: x[chosen] for name, x in self.inputs.items()}
        return Rows(inputs, self.target[chosen], weights, self.seed, groups, times)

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
            values = np.array(
                [
                    part.sum()
                    for part in np.array_split(values[np.argsort(self.times[chosen])], min(10, len(values)))
                ]
            )
        return root_mean_square(values) * len(values) / max(len(values) - 1, 1) ** 0.5

    def positions(self, most: int) -> np.ndarray:
        """At most `most` rows, in order: one at random from each of that many equal stretches."""
        if self.count <= most:
            return np.arange(self.count)
        edges = np.arange(most + 1) * self.count // most
        return np.random.default_rng(self.seed).integers(edges[:-1], edges[1:])

    def sample(self, most: int) -> "Rows":
        if self.count > most and most not in self._samples:
            self._samples[most] = self.take(self.positions(most))
        return self._samples.get(most, self)

    def distribution(self, expression: Expression, every_value: bool = False) -> Distribution:
        """From a sample of many rows, widened to their whole range, unless `every_value` matters."""
        sampled = self.count > KEPT_ROWS and not every_value
        if (expression, sampled) not in self._distributions:
            x, weights = expression.evaluate(self.inputs), self.weights
            if sampled:
                x, chosen = np.ascontiguousarray(x), self.positions(KEPT_ROWS // 4)
                ends = [x.min(), x.max()]
                if np.isnan(ends[0]):
                    ends += [np.fmin.reduce(x), np.fmax.reduce(x)]
                x = np.append(x[chosen], ends)
                weights = None if weights is None else np.append(weights[chosen], np.ones(len(ends)))
            self._distributions[expression, sampled] = Distribution(x, weights)
        return self._distributions[expression, sampled]

    def design(self, terms: list[Term]) -> TermDesign:
        for term in terms:
            if term not in self._bound:
                keep = self.count <= KEPT_ROWS and term.width < term.size
                self._bound[term] = BoundTerm(term, self.inputs, keep)
        return TermDesign([self._bound[term] for term in terms], self.count, self.count <= KEPT_ROWS)

    def forget(self, but: list[Term]) -> None:
        self._bound = {term: self._bound[term] for term in but if term in self._bound}
