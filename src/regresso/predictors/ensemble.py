"""A fitted model made of trees, neighbours, smoothers or mixtures, alone or blended with the readable model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regresso.local.mixture import Mixture
from regresso.local.neighbours import Neighbours
from regresso.local.smoother import Smoother
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.base import BasePredictor
from regresso.predictors.nonlinear import Nonlinear
from regresso.predictors.stacked import Stacked
from regresso.predictors.transform import TargetTransform
from regresso.records import Record, require
from regresso.runtime.threads import pieces
from regresso.terms.expression import CENTRE, Inputs
from regresso.terms.term import Factor
from regresso.trees.boosting import Boosted
from regresso.trees.forest import Forest
from regresso.trees.tree import Tree

Engine = Tree | Forest | Boosted | Neighbours | Smoother | Mixture

# Features are computed for about this many cells at a time, so that a long table needs little memory.
PIECE_CELLS = 2**22
# Under a log or root transform, a blend predicts at least this share of what its readable model does.
LEAST_SHARE_OF_READABLE = 0.01


@dataclass(frozen=True)
class EngineTraits:
    """What a member needs of its engine besides `predict`. `holds_rows` says that it stores the training rows."""

    n_features: Callable[[Any], int]
    holds_rows: bool = False
    rules: Callable[..., str] | None = None


ENGINE_TRAITS: dict[type, EngineTraits] = {
    Tree: EngineTraits(lambda tree: tree.nodes.n_columns, rules=Tree.rules),
    Forest: EngineTraits(lambda forest: forest.nodes.n_columns),
    Boosted: EngineTraits(lambda boosted: boosted.nodes.n_columns),
    Neighbours: EngineTraits(lambda neighbours: len(neighbours.rows) // len(neighbours.y), holds_rows=True),
    Smoother: EngineTraits(lambda smoother: len(smoother.rows) // len(smoother.y), holds_rows=True),
    Mixture: EngineTraits(lambda mixture: len(mixture.centres) - 1),
}


def matrix_of(features: tuple[Effect, ...], inputs: Inputs, rows: slice) -> np.ndarray:
    return np.column_stack([feature.values(inputs, rows) for feature in features])


class Member(Record, frozen=True):
    """An `engine` and the `features` that encode the table for it. `on_residuals`, it adds to the readable model."""

    name: str
    features: tuple[Effect, ...]
    engine: Engine
    share: float = 1.0
    on_residuals: bool = False

    def __post_init__(self) -> None:
        require(
            len(self.features) == self.traits.n_features(self.engine),
            "a member has the wrong number of features",
        )

    @property
    def traits(self) -> EngineTraits:
        return ENGINE_TRAITS[type(self.engine)]

    @property
    def holds_rows(self) -> bool:
        return self.traits.holds_rows

    def predict(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        blocks = pieces(slice(0, n_rows), PIECE_CELLS // len(self.features) + 1)
        found = np.concatenate(
            [self.engine.predict(matrix_of(self.features, inputs, rows)) for rows in blocks]
        )
        return found + inputs[CENTRE] if self.on_residuals else found


class Ensemble(BasePredictor, frozen=True, tag="ensemble"):
    """The members and the `readable` model, each times its share. `transform` has limits and the intervals' scale."""

    members: tuple[Member, ...]
    transform: TargetTransform
    readable: Additive | None = None
    readable_share: float = 0.0

    def __post_init__(self) -> None:
        corrects = any(m.on_residuals or CENTRE in f.term.columns() for m in self.members for f in m.features)
        require(self.readable or (self.members and not corrects), "the blend lacks its readable model")

    @property
    def additive(self) -> None:
        return None

    @property
    def readable_part(self) -> Additive | None:
        return self.readable

    def factors(self) -> list[Factor]:
        own = [f for member in self.members for feature in member.features for f in feature.term.factors]
        return (self.readable.factors() if self.readable else []) + [
            f for f in own if f.arguments[0].name != CENTRE
        ]

    def separately(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """A column of predictions for the readable model, if there is one, and then for each member."""
        first = [self.readable.predict(inputs, n_rows)] if self.readable else []
        inputs = {**inputs, CENTRE: first[0]} if first else inputs
        return np.column_stack(first + [member.predict(inputs, n_rows) for member in self.members])

    def predict(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        shares = [self.readable_share] * bool(self.readable) + [member.share for member in self.members]
        separate = self.separately(inputs, n_rows)
        # A correction must not take a target that is never negative below zero.
        floor = -np.inf if self.transform.function == "identity" else LEAST_SHARE_OF_READABLE * separate[:, 0]
        return self.transform.limited(np.maximum(separate @ shares, floor))

    def extra_variance(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        return self.readable.extra_variance(inputs, n_rows) if self.readable else np.zeros(n_rows)

    def rules(self, levels: Mapping[str, Sequence[str]], target: str) -> str | None:
        if len(self.members) != 1 or not (write := self.members[0].traits.rules):
            return None
        arguments = [feature.term.arguments[0] for feature in self.members[0].features]
        labels = {
            at: levels[argument.name] for at, argument in enumerate(arguments) if levels.get(argument.name)
        }
        return write(self.members[0].engine, [str(argument) for argument in arguments], labels, target)


def rows_by_place(places: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each place that is not negative, with the rows that have it."""
    order = np.argsort(places, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(places[order])) + 1):
        if len(rows) and places[rows[0]] >= 0:
            yield int(places[rows[0]]), rows


class Switch(BasePredictor, frozen=True, tag="switch"):
    """One of the `parts` for each level of the `key`. A row of any other level has no prediction."""

    key: Factor
    parts: tuple[Additive | Ensemble | Nonlinear, ...]
    transform: TargetTransform

    def __post_init__(self) -> None:
        require(
            self.key.basis.shape == "levels" and len(self.parts) == self.key.basis.size,
            "a group has no model",
        )

    def factors(self) -> list[Factor]:
        return [self.key, *(factor for part in self.parts for factor in part.factors())]

    def places(self, inputs: Inputs) -> np.ndarray:
        """Each row's group, or -1."""
        return self.key.basis.positions(self.key.arguments[0].evaluate(inputs))

    def predict(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        found = np.full(n_rows, np.nan)
        for place, rows in rows_by_place(self.places(inputs)):
            found[rows] = self.parts[place].predict({name: x[rows] for name, x in inputs.items()}, len(rows))
        return found


Predictor = Additive | Ensemble | Nonlinear | Stacked | Switch
