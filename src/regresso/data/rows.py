"""Some rows of a table as plain numbers: a whole short table, or a part or sample of a long one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

# The fields that have a value for each row, or are None.
_OPTIONAL = ("weights", "groups", "times", "positions", "exposures", "second_groups")


def stratified(count: int, most: int, seed: int) -> np.ndarray:
    """At most `most` of `count` positions, in order: one at random from each of that many equal stretches."""
    if count <= most:
        return np.arange(count)
    edges = np.arange(most + 1) * count // most
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])


@dataclass(frozen=True, eq=False)
class Rows:
    """Every row has a target and a positive weight. `positions` says where those of a long table stand in it.

    With `exposures`, the target is a rate and the weights include the exposures.
    """

    inputs: dict[str, np.ndarray]
    target: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    positions: np.ndarray | None = None
    exposures: np.ndarray | None = None
    second_groups: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        inputs = {name: np.concatenate([part.inputs[name] for part in parts]) for name in parts[0].inputs}
        others = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("target", *_OPTIONAL)
            if getattr(parts[0], name) is not None
        }
        return cls(inputs, **others)

    @property
    def count(self) -> int:
        return len(self.target)

    @property
    def are_independent(self) -> bool:
        return self.groups is None and self.times is None

    def shares(self) -> np.ndarray:
        """The weights, scaled to sum to 1."""
        if self.weights is None:
            return np.full(self.count, 1 / self.count)
        return self.weights / self.weights.sum()

    def as_totals(self, rates: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """From a value for each of the chosen rows on the scale of `target`, to one in the table's own units."""
        return rates if self.exposures is None else rates * self.exposures[chosen]

    def weights_of_totals(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray | None:
        if self.weights is None:
            return None
        return (
            self.weights[chosen] if self.exposures is None else self.weights[chosen] / self.exposures[chosen]
        )

    def take(self, chosen: np.ndarray) -> "Rows":
        """The rows that a mask or a list of positions chooses, with their weights as they are."""
        chosen = chosen.nonzero()[0] if chosen.dtype == bool else chosen
        others = {name: values[chosen] for name in _OPTIONAL if (values := getattr(self, name)) is not None}
        return Rows({name: x[chosen] for name, x in self.inputs.items()}, self.target[chosen], **others)

    def with_unit_weight(self, unit: float | None = None) -> "Rows":
        """With the weights divided by `unit`, or so that they average 1."""
        if self.weights is None:
            return self
        return replace(self, weights=self.weights / (unit or self.weights.mean()))


# From rows, what is to be fitted to them and with what weights.
Response = Callable[[Rows], tuple[np.ndarray, np.ndarray | None]]


def as_given(rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
    return rows.target, rows.weights
