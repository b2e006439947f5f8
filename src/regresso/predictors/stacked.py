"""The same terms for many groups, each with its own coefficients."""

from functools import cached_property

import numpy as np

from regresso.linear.smoothing.reml import slices_of
from regresso.predictors.additive import PIECE_ROWS
from regresso.predictors.base import BasePredictor
from regresso.predictors.transform import TargetTransform
from regresso.records import require
from regresso.runtime.threads import map_pieces
from regresso.terms.expression import Inputs
from regresso.terms.term import Factor, Term


class Stacked(BasePredictor, frozen=True, tag="stacked"):
    """Each array has a row for each level of the `key`. A row of any other level has no prediction.

    A group's fit passes through its `centre` of the columns and the target. Under a log, `growth` turns a group's
    median into its mean.
    """

    key: Factor
    terms: tuple[Term, ...]
    coef: np.ndarray
    centre: np.ndarray
    growth: np.ndarray
    transform: TargetTransform

    def __post_init__(self) -> None:
        groups, width = self.key.basis.size, sum(term.size for term in self.terms)
        shapes = self.coef.shape, self.centre.shape, self.growth.shape
        is_whole = self.key.basis.shape == "levels" and shapes == (
            (groups, width),
            (groups, width + 1),
            (groups,),
        )
        require(is_whole and (self.growth > -1).all(), "the groups' coefficients are ragged")

    @cached_property
    def spans(self) -> list[slice]:
        return slices_of([term.size for term in self.terms])

    @cached_property
    def intercepts(self) -> np.ndarray:
        return self.centre[:, -1] - np.einsum("gj,gj->g", self.centre[:, :-1], self.coef)

    def means(self, term: int) -> np.ndarray:
        return np.einsum("gj,gj->g", self.centre[:, self.spans[term]], self.coef[:, self.spans[term]])

    def factors(self) -> list[Factor]:
        return [self.key, *(factor for term in self.terms for factor in term.factors)]

    def places(self, inputs: Inputs) -> np.ndarray:
        """Each row's group, or -1."""
        return self.key.basis.positions(self.key.arguments[0].evaluate(inputs))

    def centred(self, inputs: Inputs, places: np.ndarray, rows: slice) -> np.ndarray:
        """The columns of some rows, less their groups' centres. An unseen level lies at the centre."""
        found = -self.centre[:, :-1].take(places[rows], axis=0)
        for term, at in zip(self.terms, self.spans):
            found[:, at] += term.values(inputs, rows).dense(term.size).T
            if term.has_levels:
                found[term.unseen(inputs, rows), at] = 0.0
        return found

    @property
    def piece_rows(self) -> int:
        return max(8 * PIECE_ROWS // (8 + self.coef.shape[1]), 64)

    def total(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """The sum of the terms, on the transform's scale."""
        places = self.places(inputs)

        def of_piece(rows: slice) -> np.ndarray:
            moves = np.einsum(
                "ij,ij->i", self.centred(inputs, places, rows), self.coef.take(places[rows], axis=0)
            )
            return np.where(places[rows] < 0, np.nan, self.centre[:, -1].take(places[rows]) + moves)

        return np.concatenate(map_pieces(of_piece, n_rows, self.piece_rows, 4 * self.centre.shape[1]))

    def means_of(self, total: np.ndarray, inputs: Inputs) -> np.ndarray:
        """From the transform's scale to the target's units."""
        found = self.transform.backward(total)
        return (
            found * (1 + self.growth.take(self.places(inputs))) if self.transform.function == "log" else found
        )

    def predict(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        return self.means_of(self.total(inputs, n_rows), inputs)
