"""What stops a tree growing, and the targets that it grows on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from regresso.linalg.arrays import centres_and_scales, targets_and_weights
from regresso.trees.criteria import SQUARED, centres_and_scale
from regresso.validation.folds import make_folds

# Pruning and boosting validate on fifths of the rows. More folds would train on more rows, and take longer.
FOLDS = 5


@dataclass(frozen=True)
class Limits:
    """The settings of one tree. `tries` columns are drawn for each split, or else all are taken in order.

    A split must lower the mean loss by `min_gain`, and pruning charges `leaf_price` for each leaf.
    """

    max_depth: int | None = None
    max_leaves: int | None = None
    min_leaf: int = 1
    min_split: int = 2
    min_weight_share: float = 0.0
    min_gain: float = 0.0
    tries: int | None = None
    leaf_price: float = 0.0


@dataclass(frozen=True)
class Targets:
    """The target is `centre + scale * values`. Weights are shares of the `heaviest`, so no square overflows.

    With several targets, `values` has a column and `centre` an entry for each. `kind` is the loss to minimise.
    """

    values: np.ndarray
    weights: np.ndarray
    centre: Any
    scale: float
    heaviest: float = 1.0
    kind: int = SQUARED

    @classmethod
    def of(cls, X: Any, y: np.ndarray, weights: np.ndarray | None, kind: int = SQUARED) -> "Targets":
        y, weights = targets_and_weights(X, y, weights)
        heaviest = float(weights.max())
        weights /= heaviest
        # A centre among the targets and a power of two keep round numbers round.
        if kind == SQUARED and y.ndim == 1:
            (centre,), (scale,) = centres_and_scales(y[:, None], weights)
            centre = float(y[np.abs(y - centre).argmin()])
        else:
            centres, scale = centres_and_scale(kind, y.reshape(len(y), -1), weights)
            centre = centres if y.ndim > 1 else float(centres[0])
        scale = 2.0 ** np.round(np.log2(scale))
        return cls((y - centre) / scale, weights, centre, float(scale), heaviest, kind)

    @property
    def is_plain(self) -> bool:
        """Whether the loss is the squared error of one target, which histograms alone can score."""
        return self.kind == SQUARED and self.values.ndim == 1

    @property
    def loss_scale(self) -> float:
        """A loss of `values`, times `scale` and times this, is in the target's units. One factor might overflow."""
        return self.scale if self.kind == SQUARED else 1.0

    @cached_property
    def ranked(self) -> np.ndarray:
        """For each target, the rows from its least value to its greatest."""
        return self.values.reshape(len(self.values), -1).T.argsort(axis=1)

    def folds(self, seed: int) -> list[np.ndarray]:
        """The rows of positive weight, divided at random into up to `FOLDS` folds. There must be two such rows."""
        rows = np.flatnonzero(self.weights)
        return [rows[held] for _, held in make_folds(len(rows), FOLDS, seed)]

    def weights_without(self, rows: np.ndarray) -> np.ndarray:
        """The weights for training with these rows held out. A tree ignores rows of weight zero."""
        weights = self.weights.copy()
        weights[rows] = 0.0
        return weights

    def rescaled(self, limits: Limits) -> Limits:
        """The limits with their losses in the units of `values`."""
        gain, price = (each / self.scale / self.loss_scale for each in (limits.min_gain, limits.leaf_price))
        return replace(limits, min_gain=gain, leaf_price=price)
