"""What the plots need of the training data and the held-out errors. None of it is a training row.

Every part is optional, so code that draws them must cope when any one is absent.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace

from regresso.modelfile.population import Population
from regresso.records import Record, require

# A fit writes far fewer bins. The limit stops a damaged file from asking for an enormous chart.
MOST_BINS = 256


def _is_finite(*arrays: np.ndarray) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


class Bins(Record, frozen=True):
    """`points` are the edges of bins or, for `levels`, positions among a factor's or a column's levels."""

    points: np.ndarray
    levels: bool = False

    def __post_init__(self) -> None:
        points = self.points
        require(points.ndim == 1 and self.size > 0 and _is_finite(points), "the report's bins are damaged")
        require((points[1:] > points[:-1]).all(), "the report's bins are out of order")
        require(
            (points >= 0).all() and not (points % 1).any() if self.levels else self.size <= MOST_BINS,
            "the report's bins are out of range",
        )

    @property
    def size(self) -> int:
        return len(self.points) - (not self.levels)

    @property
    def centres(self) -> np.ndarray:
        return self.points if self.levels else self.points[1:] / 2 + self.points[:-1] / 2

    def places(self, x: np.ndarray) -> np.ndarray:
        """Each value's bin, or -1."""
        places = np.searchsorted(self.points, x, "right") - 1
        inside = self.points[places] == x if self.levels else x <= self.points[-1]
        return np.where(inside, np.minimum(places, self.size - 1), -1)


class Counts(Record, frozen=True):
    """Rows in each cell of a grid of one or two dimensions. Missing values and far outliers fall in none.

    For a term with further arguments, `others` holds a usual value of each, and only the rows near the first of
    those values are counted.
    """

    bins: tuple[Bins, ...]
    rows: np.ndarray
    others: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        shape = tuple(bins.size for bins in self.bins)
        require(len(shape) in (1, 2) and self.rows.shape == shape, "the report's counts are ragged")
        require(_is_finite(self.rows) and (self.rows >= 0).all(), "the report's counts are out of range")

    @classmethod
    def of(
        cls, bins: Sequence[Bins], columns: Sequence[np.ndarray], others: Sequence[float] = ()
    ) -> "Counts":
        places = np.array([b.places(x) for b, x in zip(bins, columns)])
        shape = [b.size for b in bins]
        cells = np.ravel_multi_index(tuple(places[:, (places >= 0).all(axis=0)]), shape)
        counts = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)
        return cls(tuple(bins), counts.astype(np.float64), tuple(others))


class Profile(Record, frozen=True):
    """The mean of something, and its 10th and 90th percentiles, at each value of `at`."""

    at: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __post_init__(self) -> None:
        arrays = self.at, self.mean, self.low, self.high
        require(
            {a.shape for a in arrays} == {(self.at.size,)} and self.at.size and _is_finite(*arrays),
            "a profile in the report is damaged",
        )


class Errors(Record, frozen=True):
    """The errors on held-out rows, in the target's units. An error is the actual value less the prediction.

    `actual` and `by_prediction` run along the prediction; `sizes` are the 50th and 90th percentiles of |error|.
    Rows that lie `beyond` the bins have a column there for each cell: the nearest bin of the prediction, the actual
    value and the error, and then their number. The `largest` error is rounded.
    """

    actual: Counts
    by_prediction: Counts
    profile: Profile | None = None
    sizes: tuple[float, float] | None = None
    beyond: np.ndarray | None = None
    largest: float | None = None

    def __post_init__(self) -> None:
        grids, beyond = self.actual.bins + self.by_prediction.bins, self.beyond
        require(len(grids) == 4 and not any(b.levels for b in grids), "the report's errors are damaged")
        if beyond is not None:
            sizes = [min(grids[0].size, grids[2].size), grids[1].size, grids[3].size]
            is_sound = beyond.ndim == 2 and len(beyond) == 4 and (beyond >= 0).all()
            require(is_sound and (sizes > beyond[:3].T).all(), "the report's far errors are damaged")


class History(Record, frozen=True):
    """The `means` of a single series' target over short runs of its latest rows, at their mean `times`."""

    times: np.ndarray
    means: np.ndarray

    def __post_init__(self) -> None:
        is_whole = self.times.ndim == 1 and self.times.shape == self.means.shape
        require(is_whole and _is_finite(self.times, self.means), "the history is damaged")


class Scatter(Record, frozen=True):
    """For a model of one column: the rows counted by their place along that column, and by their residual.

    `cells` has a column for each one that is occupied: its bin `across`, its bin `up`, and its number of rows.
    If it `is_log`, a place is a natural logarithm. Zeros, such as an assay's controls, then stand at `zero_at`.
    """

    across: Bins
    up: Bins
    cells: np.ndarray
    is_log: bool = False
    zero_at: float | None = None

    def __post_init__(self) -> None:
        cells, is_numeric = self.cells, not (self.across.levels or self.up.levels)
        require(is_numeric and cells.ndim == 2 and len(cells) == 3, "the curve's data are ragged")
        is_inside = (cells >= 0).all() and ([self.across.size, self.up.size] > cells[:2].T).all()
        require(is_inside and _is_finite(cells), "the curve's data are out of range")

    def places(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.where(x > 0, np.log(x), self.zero_at or 0.0) if self.is_log else x

    def values(self, places: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.where(places == self.zero_at, 0.0, np.exp(places)) if self.is_log else places


class Bands(Record, frozen=True):
    """The places along one argument of a term.

    A number has a band from each of the `edges` up to the next, and then a place for missing values. `are_whole`
    says that it held only whole numbers. Without edges there are so many `levels`, then missing, then all others.
    """

    edges: np.ndarray | None = None
    are_whole: bool = False
    levels: int = 0

    def __post_init__(self) -> None:
        edges = self.edges
        require(
            self.levels > 0
            if edges is None
            else edges.ndim == 1 and 0 < len(edges) <= MOST_BINS and (edges[1:] > edges[:-1]).all(),
            "the exposure's bands are damaged",
        )

    @property
    def size(self) -> int:
        return self.levels + 2 if self.edges is None else len(self.edges) + 1

    def places(self, x: np.ndarray) -> np.ndarray:
        """Of numbers. NaN sorts last."""
        assert self.edges is not None
        return np.searchsorted(np.append(self.edges[1:], np.nan), x, "right")


class TermExposure(Record, frozen=True):
    """The `sums` over so many `rows` in the occupied `cells` of a term's grid, which are numbered in C order."""

    bands: tuple[Bands, ...]
    cells: np.ndarray
    sums: np.ndarray
    rows: int

    def __post_init__(self) -> None:
        cells, sums = self.cells, self.sums
        require(cells.ndim == 1 and cells.shape == sums.shape and self.rows > 0, "the exposure is ragged")
        size = math.prod(bands.size for bands in self.bands)
        require(
            len(cells) and cells.min() >= 0 and cells.max() < size and sums.min() > 0,
            "the exposure is out of range",
        )


class Exposure(Record, frozen=True):
    """Where the rows lie, for every term that moves the prediction. `kind` is what was summed."""

    kind: Literal["rows", "exposure"]
    terms: dict[str, TermExposure]


class PlotData(Record, frozen=True):
    """Profiles are made from the `population`. `coverage` has the counts behind each map, by term.

    Earlier releases had no population. They kept `coverage` for every leading term, the `dependence` of predictions
    on each leading column of a model without terms, and groups of columns that are `alike`.
    """

    sampled: int = 0
    coverage: dict[str, Counts] = {}  # noqa: RUF012 (msgspec copies it)
    dependence: dict[str, Profile] = {}  # noqa: RUF012
    errors: Errors | None = None
    alike: tuple[tuple[str, ...], ...] = ()
    exposure: Exposure | None = None
    scatter: Scatter | None = None
    population: Population | None = None
    history: History | None = None

    def of_one_group(self) -> "PlotData":
        """For a group that was not described on its own. Its columns are taken to be spread as all rows' are."""
        return PlotData(
            population=self.population
            and replace(self.population, target=None, prediction=None, terms={}, lines={})
        )
