"""One term, with all its layers, as a table."""

import math
from functools import cached_property
from itertools import product

import numpy as np
from msgspec.structs import replace
from scipy.special import stdtrit

from regresso.data.schema import ColumnSchema
from regresso.errors import RegressoError
from regresso.export.tables.axes import OTHER, axes_of
from regresso.export.tables.points import refined
from regresso.modelfile.record import ModelRecord
from regresso.predictors.additive import Additive, Effect
from regresso.terms.expression import column
from regresso.terms.term import Factor

LEVEL = 0.95
# A curve starts with a point for each of its bands and may grow to this many. A side of an interaction starts
# with the second number, and grows while the table is within the third, or at least to the fourth.
MOST_POINTS, FIRST_POINTS, READABLE_ROWS, LEAST_GROWTH = 300, 5, 12_000, 12
# A table is refused past this many rows, which is about what a sheet holds.
MOST_ROWS = 1_000_000
# A side is refined along this many of the other arguments' values.
SLICES = 100
# A value below this share of a typical one is a zero with a rounding error.
ROUNDING = 1e-13
# Terms are evaluated on about this many values at a time.
PIECE_CELLS = 2**21


def _by_position(effect: Effect) -> Effect:
    """The effect as one of the columns "0", "1" and so on, which hold its arguments' values."""
    names = (column(str(at)) for at in range(len(effect.term.arguments)))
    factors = tuple(
        Factor(tuple(next(names) for _ in factor.arguments), factor.basis, factor.fills)
        for factor in effect.term.factors
    )
    return replace(effect, term=replace(effect.term, factors=factors))


class TermTable:
    """Values are on the scale where terms add, less the term's average over the training rows."""

    def __init__(
        self, record: ModelRecord, additive: Additive, schemas: dict[str, ColumnSchema], name: str
    ) -> None:
        self.record, self.additive, self.name = record, additive, name
        effects, exposure = additive.named[name], record.plot_data.exposure
        self.layers = [_by_position(effect) for effect in effects]
        saved = exposure.terms.get(name) if exposure else None
        if saved and len(saved.bands) != len(effects[0].term.arguments):
            saved = None
        self.axes = axes_of(effects, schemas, saved.bands if saved else None)
        suits = saved and all(axis.bands.size == bands.size for axis, bands in zip(self.axes, saved.bands))
        self.saved = saved if suits else None

    @property
    def shape(self) -> list[int]:
        return [len(axis.places) for axis in self.axes]

    def _pieces(self, arguments: list[np.ndarray], width: int) -> list[dict[str, np.ndarray]]:
        size = 1 + PIECE_CELLS // width
        return [
            {str(at): x[start : start + size] for at, x in enumerate(arguments)}
            for start in range(0, len(arguments[0]), size)
        ]

    def exact(self, arguments: list[np.ndarray]) -> np.ndarray:
        """What the model gives."""
        pieces = self._pieces(arguments, max(layer.term.width for layer in self.layers))
        return np.concatenate(
            [sum(layer.values(piece) - layer.mean for layer in self.layers) for piece in pieces]
        )

    def read(self, arguments: list[np.ndarray]) -> np.ndarray:
        """What a reader of the table gets."""
        found = np.zeros(len(arguments[0]))
        for corner in product(*(axis.between(x) for axis, x in zip(self.axes, arguments))):
            places, shares = zip(*corner)
            found += np.nan_to_num(self.values[places]) * math.prod(shares)
        return found

    def draw(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Random arguments, spread as the rows were or, if the model kept no counts, evenly."""
        shape = [axis.bands.size for axis in self.axes]
        if saved := self.saved:
            cells = rng.choice(saved.cells.astype(np.intp), count, p=saved.sums / saved.sums.sum())
            bands = list(np.unravel_index(cells, shape))
        else:
            bands = [rng.integers(max(size - 2, 1), size=count) for size in shape]
        return [axis.draw(own, rng) for axis, own in zip(self.axes, bands)]

    def choose_points(self, usual: list[np.ndarray], tolerance: float) -> None:
        """Enough for the `tolerance`, if the table then stays readable. `usual` are drawn arguments."""
        numbers = [at for at, axis in enumerate(self.axes) if not axis.is_levels]
        room = READABLE_ROWS / math.prod(len(axis.places) for axis in self.axes if axis.is_levels)
        for done, at in enumerate(numbers):
            axis = self.axes[at]
            fair = int(room ** (1 / (len(numbers) - done))) - 1
            most = int(np.clip(fair, LEAST_GROWTH if len(numbers) <= 2 else 2, MOST_POINTS))
            axis.start_with(axis.bands.size - 1 if len(self.axes) == 1 else min(FIRST_POINTS, most))

            def curves(x: np.ndarray, at: int = at) -> np.ndarray:
                count = min(SLICES, len(usual[0])) if len(usual) > 1 else 1
                arguments = [np.tile(other[:count], len(x)) for other in usual]
                arguments[at] = x.repeat(count)
                return self.exact(arguments).reshape(len(x), count)

            low, high = axis.covering()
            inner = refined(
                curves,
                axis.points[(low <= axis.points) & (axis.points <= high)],
                axis.knots,
                usual[at],
                lambda _: tolerance,
                most,
                are_whole=axis.bands.are_whole,
                is_date=axis.is_date,
            )
            axis.points = np.union1d(axis.points, inner)
            room /= len(axis.places)
        if (rows := math.prod(self.shape)) > MOST_ROWS:
            raise RegressoError(
                f"The table of `{self.name}` would have {rows:,} rows, and the limit is {MOST_ROWS:,}. "
                "Export to Python, or fit a model without that term."
            )

    def _grid(self, places: list[np.ndarray] | None = None) -> list[np.ndarray]:
        places = places or [axis.places for axis in self.axes]
        return [side.ravel() for side in np.meshgrid(*places, indexing="ij")]

    @cached_property
    def values(self) -> np.ndarray:
        values = self.exact(self._grid()).reshape(self.shape)
        return np.where(np.abs(values) < ROUNDING * np.nanmedian(np.abs(values)), 0.0, values)

    def levels_off(self, at: int, end: int) -> bool:
        """Whether the term is constant past the first (0) or last (-1) point of an axis of numbers."""
        places, points = [axis.places for axis in self.axes], self.axes[at].points
        places[at] = points[end] + (points[end] - points[-1 - end]) * np.array([0, 0.5, 2])
        values = self.exact(self._grid(places)).reshape([len(side) for side in places])
        return not (np.ptp(values, axis=at) > 0).any()

    def exposure(self) -> np.ndarray | None:
        """Scaled from the rows that were counted to the whole table. It is NaN at a point inside a band."""
        if not (saved := self.saved):
            return None
        places, sums = [axis.band_places() for axis in self.axes], np.full(self.shape, np.nan)
        bands = np.unravel_index(saved.cells.astype(np.intp), [len(own) for own in places])
        sums[np.ix_(*places)] = 0.0
        np.add.at(sums, tuple(own[at] for own, at in zip(places, bands)), saved.sums)
        return sums * (self.record.statistics.rows / saved.rows)

    def margins(self) -> np.ndarray:
        """Half the width of each value's interval. It is NaN if unknown, or if the value rests on no rows."""
        record, first, grid = self.record, self.layers[0], self._grid()
        band = next(term.band for term in record.terms if term.name == self.name)
        stderr = np.full(len(grid[0]), np.nan)
        if band and len(grid) == 1:
            stderr[:-1] = band.of(np.where(grid[0] == OTHER, np.nan, grid[0]))[:-1]
        elif (covariance := record.covariance) and not first.is_fine:
            columns = self.additive.span_of(self.name)
            pieces = self._pieces(grid, first.term.width * (covariance.rank + 1))
            stderr = np.concatenate([covariance.band(columns, first.term.values(piece)) for piece in pieces])
        inputs = {str(at): x for at, x in enumerate(grid)}
        is_unknown = first.term.unseen(inputs) | first.term.gaps(inputs)
        for axis, x in zip(self.axes, grid):
            if not axis.is_levels:
                low, high = axis.covering()
                is_unknown = is_unknown | (x < low) | (x > high)
        reach = stdtrit(record.coefficients.dof, (1 + LEVEL) / 2)
        return np.where(is_unknown, np.nan, stderr * reach).reshape(self.shape)
