"""Calibration: the value of a model's one column that lies behind a reading of its target.

The interval holds the values whose prediction interval holds the reading. For a line that is Fieller's, which is exact.
"""

from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from msgspec.structs import replace

from regresso.data.derived import with_column
from regresso.data.schema import ColumnSchema, inputs_of
from regresso.errors import RegressoError, listing
from regresso.model.results.by_group import ByGroup
from regresso.model.scoring import Scoring
from regresso.modelfile.record import ModelRecord
from regresso.predictors.ensemble import rows_by_place
from regresso.predictors.intervals import NoiseByWeight, StudentIntervals
from regresso.present.rounding import as_dates
from regresso.tables import CellSource, Scan, Source
from regresso.tables.sources.source import each_part

Function = Callable[[np.ndarray], np.ndarray]

# The training range is searched at so many points, and the stretch beyond each end at these multiples of its length.
INNER_POINTS, OUTER_STEPS = 129, 2.0 ** np.arange(-8, 40, 0.5)
# A curve may turn back by this share of its rise, which is rounding, and still count as monotone.
WOBBLE = 1e-9
MOST_ITERATIONS = 60


def _column(record: ModelRecord) -> ColumnSchema:
    names = [*record.predictor.columns(), *filter(None, [record.exposure])]
    found = [column for column in record.columns if [column.name] == names and column.range]
    if not found or len(record.columns) > 1:
        uses = listing(column.name for column in record.columns) or "none"
        raise RegressoError(f"`invert` is for a model of one column of numbers, and this one uses {uses}.")
    return found[0]


def _numbers(name: str, given: Any) -> np.ndarray:
    try:
        values = np.atleast_1d(np.asarray(given, dtype=np.float64))
    except (TypeError, ValueError):
        values = np.empty((0, 0))
    if values.ndim != 1:
        raise RegressoError(f"`{name}` must be a number or a list of numbers.")
    return values


def _centre(record: ModelRecord, name: str, kind: str, x: np.ndarray) -> np.ndarray:
    """Under a transform, a single reading is compared with the median that the fit gives, and not the mean."""
    predictor = record.predictor
    own = predictor.additive or predictor.curve
    if kind == "mean" or not own:
        return predictor.predict({name: x}, len(x))
    found = own.transform.limited(own.transform.backward(own.total({name: x}, len(x))))
    # A term fills in for an argument that is undefined, such as the log of a negative number.
    arguments = [argument.evaluate({name: x}) for factor in own.factors() for argument in factor.arguments]
    return np.where(np.isnan(arguments).any(axis=0), np.nan, found)


def _roots(function: Function, y: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Where the function passes `y` within each bracket, by the Illinois form of false position."""
    a, b = left, right
    fa, fb = function(a) - y, function(b) - y
    for _ in range(MOST_ITERATIONS):
        with np.errstate(all="ignore"):
            x = b - (b - a) * (fb / (fb - fa))
        x = np.where(np.isfinite(x), np.clip(x, left, right), (a + b) / 2)
        if (np.abs(x - b) <= 1e-14 * (np.abs(x) + right - left)).all():
            return x
        fx = function(x) - y
        crossed = np.sign(fx) != np.sign(fb)
        a, fa, b, fb = np.where(crossed, b, a), np.where(crossed, fb, fa / 2), x, fx
    return b


class _Scale:
    """A grid `x` over which the curve is monotone. `sign` makes it rise, and `inner` is the training range's part."""

    def __init__(self, centre: Function, column: ColumnSchema) -> None:
        assert column.range is not None
        (low, high), self.centre = column.range, centre
        inner = np.linspace(low, high, INNER_POINTS)
        if low >= 0 < high:  # Doses and concentrations may span many powers of ten.
            inner = np.union1d(inner, np.geomspace(low or high * 1e-15, high, INNER_POINTS))
        values = centre(inner)
        inner, values = inner[np.isfinite(values)], values[np.isfinite(values)]
        rise = values[-1] - values[0] if len(values) else 0.0
        self.sign, self._wobble = np.sign(rise), WOBBLE * abs(rise)
        if not rise or (self.sign * np.diff(values) < -self._wobble).any():
            raise RegressoError(
                f"The model does not only rise or only fall with `{column.name}` from {low:.6g} to {high:.6g}, so a "
                "reading has no single value behind it. Fit a monotone curve, or a part of the range."
            )
        steps = (high - low) * OUTER_STEPS
        toward_zero = np.append(low * 2.0 ** -np.arange(0.5, 60), 0.0) if low > 0 else np.empty(0)
        below, lowest = self._onward(np.union1d(low - steps, toward_zero)[::-1], inner[0], -1)
        above, highest = self._onward(high + steps, inner[-1], 1)
        self.x, self.ends = np.concatenate([below[::-1], inner, above]), (lowest, highest)
        self.inner = slice(len(below), len(below) + len(inner))

    def _onward(self, x: np.ndarray, start: float, side: int) -> tuple[np.ndarray, float]:
        """As far as the curve keeps its direction; and the end of an interval that goes all that way."""
        x = np.append(start, x)
        values = self.centre(x)
        with np.errstate(invalid="ignore"):
            goes_on = (side * self.sign * np.diff(values) >= -self._wobble) & np.isfinite(values[1:])
        last = len(goes_on) if goes_on.all() else int(goes_on.argmin())
        ends_at_zero = side < 0 and not goes_on.all() and (x[last] == 0 or x[last + 1] == 0)
        return x[1 : last + 1], 0.0 if ends_at_zero else side * np.inf

    def crossing(self, function: Function, y: np.ndarray, side: int) -> np.ndarray:
        """The first x, coming from the other side, at which a rising function reaches `y`. `side` is -1 for the lowest.

        Far beyond the data a band may flare out to any reading, so a crossing there counts only if it joins the rest.
        It is infinite, toward `side`, where the function is past `y` all the way, and NaN where it never gets there.
        """
        x, start = (self.x, self.inner.start) if side < 0 else (self.x[::-1], len(self.x) - self.inner.stop)
        values = np.nan_to_num(-side * function(x), nan=-np.inf)
        values[: start + 1] = np.minimum.accumulate(values[start::-1])[::-1]
        after = np.searchsorted(np.maximum.accumulate(values), -side * y)
        found, inside = np.where(after == 0, side * np.inf, np.nan), (after > 0) & (after < len(x))
        found[-side * y == values[0]] = x[0] if not start else side * np.inf
        if inside.any():
            left, right = np.sort([x[after[inside] - 1], x[after[inside]]], axis=0)
            found[inside] = _roots(function, y[inside], left, right)
        return found


def _of_mean_reading(record: ModelRecord, replicates: int) -> ModelRecord:
    """With intervals for the mean of so many readings."""
    if replicates == 1:
        return record
    if not isinstance(intervals := record.intervals, StudentIntervals):
        raise RegressoError("`replicates` needs the t intervals of least squares on independent rows.")
    law = intervals.by_weight or NoiseByWeight(1.0, 1.0, 0.0)
    law = NoiseByWeight(law.unit, *(part / replicates for part in (law.fixed, law.falling, law.usual)))
    return replace(record, intervals=replace(intervals, by_weight=law))


def _weights(record: ModelRecord, count: int, given: dict[str, Any]) -> np.ndarray:
    """Zero stands for unknown."""
    own = record.weights and ("sigma" if record.known_errors else "weights")
    for name, value in given.items():
        if value is not None and name != own:
            raise RegressoError(f"`{name}` of a reading goes with a model that was fitted with `{name}`.")
    if not own or given.get(own) is None:
        return np.zeros(count)
    values = _numbers(own, given[own])
    if len(values) not in (1, count) or ((values <= 0) | (values == np.inf)).any():
        raise RegressoError(f"`{own}` must be a number above 0, or one for each reading.")
    return np.broadcast_to(np.nan_to_num(record.weights_from(values)), count)


def _weight_rule(record: ModelRecord, name: str) -> Function | None:
    """The weight of a reading that has none, by the value behind it. None if weights change no interval."""
    law = record.intervals.by_weight if record.weights and record.intervals else None
    if not law or (isinstance(law, NoiseByWeight) and not law.falling):
        return None
    if (rule := record.weight_rule) is None:
        option = "sigma" if record.known_errors else "weights"
        raise RegressoError(
            f"A reading's noise depends on its `{record.weights}`, and the model has no rule that gives that from "
            f"`{name}` or the fitted value. Give each reading its own, as `{option}=` or in that column."
        )
    return lambda x: rule.weights(x, record.predictor.predict({name: x}, len(x)))


def _flags(y: np.ndarray, estimate: np.ndarray, middle: float, column: ColumnSchema) -> list[str]:
    assert column.range is not None
    low, high = column.range
    slack = 1e-12 * (high - low)
    cases = {
        "missing reading": np.isnan(y),
        "reading above the curve's range": np.isnan(estimate) & (y > middle),
        "reading below the curve's range": np.isnan(estimate),
        f"{column.name} below training range": estimate < low - slack,
        f"{column.name} above training range": estimate > high + slack,
    }
    return np.select(list(cases.values()), list(cases), "").tolist()


@np.errstate(over="ignore", invalid="ignore")  # The search goes far beyond the data.
def inverted(
    record: ModelRecord, readings: Any, level: float, kind: str, replicates: int, **noise: Any
) -> dict[str, Any]:
    """`estimate`, `lower`, `upper` and `flags`. `noise` has the readings' `weights` and `sigma`, or None for each."""
    column, y = _column(record), _numbers("y", readings)
    if not (isinstance(replicates, Integral) and replicates >= 1):
        raise RegressoError("`replicates` is the number of readings that each `y` is the mean of, 1 or more.")
    if kind == "mean" and (replicates > 1 or any(value is not None for value in noise.values())):
        raise RegressoError(
            'With the `kind` "mean", `y` is exact, so it has no replicates, weights or sigma.'
        )
    record, weights = _of_mean_reading(record, replicates), _weights(record, len(y), noise)
    scale = _Scale(partial(_centre, record, column.name, kind), column)

    is_unweighed = kind != "mean" and ((weights == 0) & np.isfinite(y)).any()
    rule = _weight_rule(record, column.name) if is_unweighed else None

    def edge(weight: float, side: int, x: np.ndarray) -> np.ndarray:
        """Of the band, and turned so as to rise: the upper edge gives the lowest x."""
        own = rule(x) if rule and not weight else np.full(len(x), weight)
        scoring = Scoring(record, {column.name: x}, len(x), weights=own)
        with np.errstate(all="ignore"):
            bounds = scoring.band(level) if kind == "mean" else scoring.interval(level)
        return scale.sign * bounds[int(side * scale.sign < 0)]

    estimate = scale.crossing(lambda x: scale.sign * scale.centre(x), scale.sign * y, -1)
    estimate[np.isinf(estimate)] = np.nan
    ends = np.full((2, len(y)), np.nan)
    for weight in np.unique(weights).tolist():
        for row, side in zip(ends, (-1, 1)):
            chosen = weights == weight
            row[chosen] = scale.crossing(partial(edge, weight, side), scale.sign * y[chosen], side)
    ends[:, np.isnan(ends).any(axis=0) | ~np.isfinite(y)] = np.nan
    found = dict(zip(("estimate", "lower", "upper"), (estimate, *np.clip(ends, *scale.ends))))
    if column.type.kind == "date":
        with np.errstate(invalid="ignore"):
            found = {
                name: as_dates(np.where(np.abs(days) < 1e6, days, np.nan)) for name, days in found.items()
            }
    middle = float(scale.centre(scale.x[scale.inner]).mean())
    return found | {"flags": _flags(y, estimate, middle, column)}


def inverted_parts(
    record: ModelRecord, source: Source, level: float, replicates: int
) -> Iterator[tuple[CellSource, dict[str, Any]]]:
    """For a table of readings. It may have their weights, and must have any `by` column.

    A target that was worked out from columns is worked out again, unless the table has it under its own name.
    """
    groups, is_empty = ByGroup(record) if record.groups else None, True
    response = None if record.target.name in source.names else record.response
    read = [*(response.columns if response else [record.target]), *([groups.schema] if groups else [])]
    known = {column.name: column.type for column in read}
    source.resolve(known, known)
    extra = [name for name in source.names if name == record.weights]
    for part in each_part(source, None):
        table = part.read([*known, *extra], numeric=extra, known=known)
        if response:
            table = with_column(Scan.of(table), record.target.name, response.expression).in_memory or table
        y, count = table.columns[record.target.name].values, table.n_rows
        places = (
            groups.predictor.places(inputs_of([groups.schema], table)) if groups else np.zeros(count, int)
        )
        found = {
            "flags": np.full(count, f"no fit for this {groups.schema.name}" if groups else "", dtype=object)
        }
        for place, rows in rows_by_place(places):
            noise = {
                "sigma" if record.known_errors else "weights": table.columns[name].values[rows]
                for name in extra
            }
            own = inverted(
                groups.record(place) if groups else record, y[rows], level, "observation", replicates, **noise
            )
            for name, values in own.items():
                found.setdefault(name, np.full(count, None, getattr(values, "dtype", object)))[rows] = values
        if count:
            is_empty = False
            ends = {name: found.get(name, np.full(count, np.nan)) for name in ("estimate", "lower", "upper")}
            yield part, ends | {"flags": found["flags"].tolist()}
    if is_empty:
        raise source.no_rows()
