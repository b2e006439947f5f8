"""One side of a rating table: an argument's levels, or its round points."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from regresso.bases import Line, Spline
from regresso.data.schema import ColumnSchema
from regresso.modelfile.plot_data import Bands
from regresso.predictors.additive import Effect
from regresso.present.exposure import is_date, period_of, round_bands
from regresso.present.rounding import SECONDS_PER_DAY, roundest
from regresso.terms.expression import Expression
from regresso.terms.labels import level_labels
from regresso.terms.term import Factor

# No level has this value, so it stands for all that a term has not met.
OTHER = -np.inf
# A point at which a curve levels off may be rounded outwards by this share of its distance from the data.
FAR_SLACK = 0.005
# A table has rows up to this many ranges from the data.
NEAR_RANGES = 1.0
# A jump is written as a slope over one second or, for a number, over this share of the range.
JUMP_WIDTH = 1e-6
# Without saved bands, an argument's range is found from this many random values of its columns.
RANGE_ROWS = 2000


@dataclass
class Axis:
    """The table's places are the `points`, then missing and, where the points are levels, all other levels.

    `bands` are the places in which the rows were counted. A number's `data` range is what the model was fitted on,
    its curve may have corners at the `knots`, and the `fixed` points are needed to follow it beyond that range.
    It is level beyond any `limits`, which lie too far out to be points.
    """

    argument: Expression
    bands: Bands
    points: np.ndarray
    labels: list[str] | None = None
    is_date: bool = False
    period: float = 0.0
    data: tuple[float, float] = (-np.inf, np.inf)
    knots: np.ndarray = field(default_factory=lambda: np.zeros(0))
    fixed: np.ndarray = field(default_factory=lambda: np.zeros(0))
    limits: tuple[float | None, float | None] = (None, None)

    @property
    def is_levels(self) -> bool:
        return self.bands.edges is None

    @property
    def places(self) -> np.ndarray:
        return np.append(self.points, [np.nan, OTHER] if self.is_levels else np.nan)

    def start_with(self, count: int) -> None:
        """Take at most `count` of the bands' edges as points, with the fixed ones."""
        assert self.bands.edges is not None
        chosen = np.rint(np.linspace(0, len(self.bands.edges) - 1, count)).astype(np.intp)
        self.points = np.union1d(self.bands.edges[chosen], self.fixed)
        if self.period:
            self.points = self.points[(self.points >= 0) & (self.points <= self.period)]

    def draw(self, bands: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A value at random from each of these bands."""
        if (edges := self.bands.edges) is None:
            return self.places[bands]
        x = np.append(edges, np.nan)[bands] + rng.random(len(bands)) * np.r_[np.diff(edges), 0, 0][bands]
        if not self.bands.are_whole:
            return np.clip(x, *self.data)
        return np.clip(np.floor(x), np.ceil(self.data[0]), np.floor(self.data[1]))

    def between(self, x: np.ndarray) -> list[tuple[np.ndarray, np.ndarray | float]]:
        """The places from which a reader takes each value, with their shares in it."""
        count = len(self.points)
        if self.is_levels:
            return [(np.where(x == OTHER, count + 1, np.searchsorted(self.points, x)), 1.0)]
        place = np.nan_to_num(np.interp(x, self.points, np.arange(count)))
        place[np.isnan(x)] = count
        below = place.astype(np.intp)
        return [(below, 1 - (place - below)), (np.minimum(below + 1, count), place - below)]

    def band_places(self) -> np.ndarray:
        """For each band, the place where its rows are shown: the last point so far that is a band's edge."""
        if (edges := self.bands.edges) is None:
            return np.arange(self.bands.size)
        own = np.searchsorted(self.points, edges) * np.isin(edges, self.points)
        return np.append(np.maximum.accumulate(own), len(self.points))

    def covering(self) -> tuple[float, float]:
        """The nearest points that have all the data between them."""
        low, high = self.data
        return (
            self.points[self.points <= low].max(initial=self.points[0]),
            self.points[self.points >= high].min(initial=self.points[-1]),
        )


def axes_of(
    effects: list[Effect], schemas: Mapping[str, ColumnSchema], saved: tuple[Bands, ...] | None
) -> list[Axis]:
    """For the term with these layers. Numbers have no points yet."""
    sides = [(factor, argument) for factor in effects[0].term.factors for argument in factor.arguments]
    return [
        _levels(factor, schemas)
        if factor.basis.shape == "levels"
        else _numbers(factor, argument, effects, schemas, saved[at] if saved else None)
        for at, (factor, argument) in enumerate(sides)
    ]


def _levels(factor: Factor, schemas: Mapping[str, ColumnSchema]) -> Axis:
    argument, points = factor.arguments[0], factor.basis.levels[np.isfinite(factor.basis.levels)]
    is_number = argument.operation != "weekday" and not (
        argument.operation == "column" and schemas[argument.name].type.kind != "number"
    )
    labels = None if is_number else level_labels(factor, schemas)[: len(points)]
    return Axis(argument, Bands(levels=len(points)), points, labels)


def _spread_evenly(argument: Expression, schemas: Mapping[str, ColumnSchema]) -> np.ndarray:
    """The argument's values where its columns are spread over their ranges, both ends included."""
    if argument.operation == "missing":
        return np.array([0.0, 1.0])
    rng = np.random.default_rng(0)
    ranges = {name: schemas[name].range or (0.0, 0.0) for name in argument.columns()}
    return argument.evaluate(
        {name: np.append(ends, rng.uniform(*ends, RANGE_ROWS)) for name, ends in ranges.items()}
    )


def _numbers(
    factor: Factor,
    argument: Expression,
    effects: list[Effect],
    schemas: Mapping[str, ColumnSchema],
    bands: Bands | None,
) -> Axis:
    period = period_of(factor)
    dated = is_date(argument, schemas) and not period
    if bands is None or bands.edges is None:
        x = _spread_evenly(argument, schemas)
        bands = round_bands((x % period if period else x)[None], np.array([dated]))[0]
    assert bands.edges is not None
    bases = [f.basis for effect in effects for f in effect.term.factors if argument in f.arguments]
    knots = np.concatenate([[], *(basis.knots for basis in bases if isinstance(basis, Spline))])
    if period:
        return Axis(
            argument,
            bands,
            bands.edges,
            None,
            False,
            period,
            (0, period),
            knots % period,
            np.array([0, period]),
        )
    first, last = bands.edges[[0, -1]].tolist()
    known = schemas[argument.name].range if argument.operation == "column" else factor.basis.span
    low, high = (0.0, 1.0) if argument.operation == "missing" else known or (first, last)
    width = high - low or abs(high) or 1.0
    tails = [tail for effect in effects for tail in effect.tails]
    # The bands come from a sample, which may stop short of the range.
    far = [end for end in (low, high) if not first <= end <= last] + [high + width] * (low == high)
    stops = [limit for basis in bases if isinstance(basis, Line) for limit in basis.limits or ()]
    stops += [tail.limit for tail in tails if not tail.is_unbounded]
    far += [high + width / 2 for tail in tails if tail.is_unbounded]
    # A line that levels off far from the data gets a limit in the contents, and no row out there.
    lowest, highest = min(stops, default=low), max(stops, default=high)
    has_last_stop = not any(tail.is_unbounded for tail in tails)
    limits = (
        lowest if lowest < low - NEAR_RANGES * width else None,
        highest if highest > high + NEAR_RANGES * width and has_last_stop else None,
    )
    far += [stop for stop in stops if stop not in limits]
    far += [np.clip(tail.limit, low - width / 2, high + width / 2) for tail in tails if tail.limit in limits]
    far += knots[
        knots > high + FAR_SLACK * width
    ].tolist()  # A forecast's damped trend bends beyond the data.
    jump = 1 / SECONDS_PER_DAY if dated else JUMP_WIDTH * width
    jumps = [
        tail.edge + side * np.sign(tail.limit - tail.edge) * jump
        for tail in tails
        if tail.step
        for side in (0, 1)
    ]
    ends = np.array(far)
    slack = FAR_SLACK * (np.abs(ends - np.clip(ends, low, high)) + width)
    fixed = roundest(ends - slack * (ends <= low), ends, ends + slack * (ends > low), dated)
    fixed = np.append(fixed, jumps)
    return Axis(argument, bands, bands.edges, None, dated, 0.0, (low, high), knots, fixed, limits)
