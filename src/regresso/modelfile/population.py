"""How the training rows' columns are spread, alone and together. It is a Gaussian copula, and holds no row."""

import numpy as np

from regresso.records import Record, require


class Marginal(Record, frozen=True):
    """The `shares` of the rows that have each of the `values`, and the share where the column is `missing`.

    The values of a number are the means of groups of neighbouring rows, in rising order, unless it `is_discrete`. It is
    always a multiple of its `step`, if it has one. Levels are in the order of their mean target, and those that are
    too rare to list have the share `unlisted` between them.
    """

    values: np.ndarray
    shares: np.ndarray
    is_discrete: bool = False
    missing: float = 0.0
    unlisted: float = 0.0
    step: float = 0.0

    def __post_init__(self) -> None:
        values, shares = self.values, self.shares
        require(values.ndim == 1 and values.shape == shares.shape, "a column's spread is ragged")
        is_sound = shares.min(initial=1.0) > 0 and min(self.missing, self.unlisted, self.step) >= 0
        is_sound = is_sound and 0 < shares.sum() + self.missing + self.unlisted < 2
        require(is_sound and np.isfinite(values).all(), "a column's spread is out of range")

    @property
    def is_binary(self) -> bool:
        return self.is_discrete and len(self.values) <= 2


class Population(Record, frozen=True):
    """`correlations` are those of the normal scores of the first so many `marginals`: the upper triangle, by rows.

    A wide table's lesser columns have only their `means`. `target` and `prediction` are averages over the rows,
    and `terms` has those of the leading terms where those add up on another scale. Where very many columns move
    together, `lines` has each one's mean, the slope of all their terms' sum along it, and the deviation that is left.
    """

    marginals: dict[str, Marginal]
    correlations: np.ndarray
    means: dict[str, float]
    target: float | None = None
    prediction: float | None = None
    terms: dict[str, float] = {}  # noqa: RUF012 (msgspec copies it)
    lines: dict[str, tuple[float, float, float]] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        count, found = self.correlated, self.correlations
        is_whole = found.shape == (count * (count - 1) // 2,) and count <= max(len(self.marginals), 1)
        require(is_whole and (np.abs(found) <= 1).all(), "the columns' correlations are damaged")

    @property
    def correlated(self) -> int:
        return round((2 * self.correlations.size + 0.25) ** 0.5 + 0.5)

    def correlation_matrix(self) -> np.ndarray:
        upper = np.zeros((self.correlated, self.correlated))
        upper[np.triu_indices(self.correlated, 1)] = self.correlations
        return upper + upper.T + np.eye(self.correlated)
