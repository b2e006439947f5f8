"""Choosing a ridge penalty: a grid that grows until it holds the best one, and the choice from that grid.

How a penalty is scored is left to a `Scorer`. Those for the squared error are in `scorers.py`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regresso.validation.curves import Curve, choose

# The spectrum is clipped to these ends, which leaves the grid room to grow within the range of float64.
SMALLEST_SQUARE, LARGEST_SQUARE = 1e-290, 1e290
# An end of the spectrum within this share of a step of a grid point counts as on it, so rounding adds no point.
ON_GRID = 0.01


@dataclass(frozen=True)
class Grid:
    """Powers of ten, `per_decade` to a decade. All other figures are in decades.

    At first the grid reaches `start_below` and `start_above` the ends of the spectrum. It then grows by
    `growth` at a time, to at most `most_below` and `most_above` them, where a penalty no longer changes the fit.
    """

    per_decade: int
    start_below: float
    start_above: float
    growth: float
    most_below: float
    most_above: float


# For scorers that take all penalties from one decomposition. It reaches further down, because tall data
# wants a penalty far below its spectrum.
FINE = Grid(per_decade=4, start_below=5, start_above=1, growth=3, most_below=12, most_above=6)
# For a scorer that needs a fit for each penalty, and the longer the smaller that is.
COARSE = Grid(per_decade=2, start_below=0.5, start_above=1, growth=0.5, most_below=2.5, most_above=2.5)


class Scores(NamedTuple):
    """Figures by penalty, in the order that `Curve.of` takes. The least `validation` is the best.

    To give each target its own penalty, a scorer gives them a second axis.
    """

    train: np.ndarray
    validation: np.ndarray
    stderr: np.ndarray
    coefficient_norm: np.ndarray

    @classmethod
    def of_losses(cls, losses: np.ndarray) -> "Scores":
        """For a scorer that has nothing but a validation loss."""
        unknown = np.full_like(losses, np.nan)
        return cls(unknown, losses, np.zeros_like(losses), unknown)


@dataclass(frozen=True)
class Scorer:
    """`score` takes an array of penalties. `spectrum` holds the design's squared singular values, or their ends.

    Penalties take effect across the spectrum, so a grid that starts from it suits columns in any units.
    Given the penalties that were scored, `crossed` gives held-out rows and their errors, as in `crossing.py`.
    """

    score: Callable[[np.ndarray], Scores]
    spectrum: np.ndarray
    grid: Grid = FINE
    crossed: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None


@dataclass(frozen=True)
class Tuned:
    """The penalties in order of preference, their scores with a column for each target, and each one's choice."""

    alphas: np.ndarray
    scores: Scores
    best: np.ndarray

    def curve(self) -> Curve:
        """The curve of the first target."""
        return Curve.of("penalty", self.alphas, np.array(self.scores)[:, :, 0], int(self.best[0]))


def tune(scorer: Scorer, alphas: np.ndarray | None = None, one_se: bool = False, ties: float = 0.0) -> Tuned:
    """Score `alphas`, or else a grid from the largest penalty down, and choose the best.

    The first is chosen of those whose loss is within the share `ties` of the least or, with `one_se`, within
    a standard error of it. The grid grows until every target's choice is inside it.
    """

    def scored(penalties: np.ndarray) -> np.ndarray:
        return np.reshape(scorer.score(penalties), (len(Scores._fields), len(penalties), -1))

    def chosen(penalties: np.ndarray, figures: np.ndarray) -> Tuned:
        scores = Scores(*figures)
        best = [
            choose(losses, stderrs, one_se, floor=ties * abs(losses.min()) if ties else 0.0)
            for losses, stderrs in zip(scores.validation.T, scores.stderr.T)
        ]
        return Tuned(penalties, scores, np.array(best))

    if alphas is None and not len(scorer.spectrum):  # No column varies, so every penalty gives the same fit.
        alphas = np.ones(1)
    if alphas is not None:
        return chosen(alphas, scored(alphas))

    grid = scorer.grid

    def steps(decades: float) -> int:
        return round(decades * grid.per_decade)

    def penalties(highest: int, lowest: int) -> np.ndarray:
        return 10.0 ** (np.arange(highest, lowest - 1, -1) / grid.per_decade)

    low, high = _ends(scorer.spectrum, grid.per_decade)
    top = high + steps(grid.start_above)
    bottom = low - steps(grid.start_below)
    growth = steps(grid.growth)
    figures = scored(penalties(top, bottom))
    while True:
        tuned = chosen(penalties(top, bottom), figures)
        losses = tuned.scores.validation
        is_falling = (losses[-1] < losses[:-1].min(axis=0)).any()
        if is_falling and bottom > low - steps(grid.most_below):
            figures = np.hstack([figures, scored(penalties(bottom - 1, bottom - growth))])
            bottom -= growth
        elif (tuned.best == 0).any() and top < high + steps(grid.most_above):
            figures = np.hstack([scored(penalties(top + growth, top + 1)), figures])
            top += growth
        else:
            return tuned


def _ends(spectrum: np.ndarray, per_decade: int) -> tuple[int, int]:
    """The grid points, counted in steps from a penalty of 1, that enclose the spectrum."""
    ends = np.clip([spectrum.min(), spectrum.max()], SMALLEST_SQUARE, LARGEST_SQUARE)
    low, high = np.log10(ends) * per_decade
    return math.floor(low + ON_GRID), math.ceil(high - ON_GRID)
