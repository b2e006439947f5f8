"""The profiles that are worth drawing: of the columns that matter most, alone and in pairs."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from regresso.modelfile.plot_data import Counts
from regresso.modelfile.record import ModelRecord
from regresso.present.groups import first_groups
from regresso.present.profiles.averaging import Profiler, Setting
from regresso.present.profiles.variable import MOST_LINES, POINTS, Variable
from regresso.present.profiles.words import ROUNDING, direction, is_flat, may_be_chance

# So many columns are drawn, chosen among the second figure; and so many pairs.
MOST_COLUMNS, MOST_CANDIDATES, MOST_PAIRS = 12, 20, 6
# A chart has room for the labels of so many levels, and for twice as many if they are numbers in a row.
MOST_LEVELS = 16
# A column's swing is measured at up to so many values. Without terms, no more levels are tried at all.
SWING_POINTS = 40
# A date's trend may have more detail than another curve.
TREND_POINTS = 200
# A pair is drawn if its term moves predictions by this share of what the leading term does.
LEAST_PAIR = 0.03
# Without terms, it is drawn if one column accounts for this share of the variance of the other's effects.
LEAST_INTERPLAY = 0.06
# A surface gets a map if a few lines would miss this share of its variation. A side has up to so many cells.
MAP_MISS, MAP_CELLS = 0.3, 32
# A caption quotes the predictions near these quantiles of the rows.
QUOTED = np.array([0.05, 0.95])
# A level gets no line if it has under this share of the rows that the commonest one has, as it would be a guess.
LEAST_LINE = 0.02
# Lines disagree if one of them goes against the average by this share of the average's own range.
AGAINST = 0.1


@dataclass
class ColumnView:
    """`bands` has rows for the profile and its bounds, `at` some values of `total` in all.

    `swing` is the standard deviation of a row's prediction as the column takes its values, over all rows. Two round
    values among `at`, a low and a high one, are to be `quoted`.
    """

    variable: Variable
    at: np.ndarray
    bands: np.ndarray
    total: int
    swing: float
    companions: list[str]
    words: str
    quoted: np.ndarray
    if_missing: float | None = None
    depends_on: list[str] = field(default_factory=list)


@dataclass
class LinesView:
    """For some values of `by`, of `total` in all: each one's label, the values of the variable, and their bands."""

    variable: Variable
    by: Variable
    lines: list[tuple[str, np.ndarray, np.ndarray]]
    total: int
    companions: list[str]


@dataclass
class MapView:
    """`values` run along `across` and then `up`, between the `edges` of each, and are NaN where there were no rows."""

    across: Variable
    up: Variable
    edges: tuple[np.ndarray, np.ndarray]
    values: np.ndarray


def _bridged(counts: np.ndarray) -> np.ndarray:
    """Fill each empty cell between two that hold rows, as it is probably empty only in the sample."""
    bridged = counts.copy()
    bridged[1:-1] += np.minimum(counts[:-2], counts[2:])
    return bridged


def _size(values: np.ndarray, weights: np.ndarray) -> float:
    """Their root mean square, without overflow."""
    largest = np.abs(values := np.nan_to_num(values)).max(initial=0.0)
    return float(largest and largest * np.sqrt((np.square(values / largest) * weights).sum()))


class Leading:
    """A date is drawn as its trend alone, and each of its cycles apart."""

    def __init__(self, record: ModelRecord) -> None:
        self.record, self.profiler = record, Profiler(record)
        self.key = record.groups.column if record.groups else None
        self._moves: dict[str, np.ndarray] = {}

    @cached_property
    def average(self) -> float:
        return self.profiler.overall()

    @cached_property
    def _terms(self) -> list[tuple[str, float, list[str]]]:
        """Each one that moves predictions, with its importance and its variables."""
        profiler = self.profiler
        columns = profiler.predictor.term_columns()
        if not profiler.predictor.additive:
            columns = {name: [name] for name in self.record.predictor.columns()}
            for name, cycle in profiler.cycles.found.items():
                columns[cycle.expression.columns()[0]].append(name)
        # Each group's forecast has its own chart, which says more than their average would.
        hidden = {own.timeline.time.name for _, own in first_groups(self.record, 1) if own.timeline}
        return [
            (term.name, term.importance, names)
            for term in self.record.terms
            if term.importance > 0
            and (
                names := [
                    own for own in columns[term.name] if own in profiler.variables and own not in hidden
                ]
            )
        ]

    def _swing(self, variable: Variable) -> float:
        values, shares = variable.weighted_values(SWING_POINTS)
        each = self.profiler.each(Setting({variable.name: values}, with_cycles=False))
        each = each[is_known := np.isfinite(each).any(axis=1)]
        shares = shares[is_known] / shares[is_known].sum()
        if not (np.abs(each - each[:1]) > ROUNDING * np.abs(each)).any():
            return 0.0
        self._moves[variable.name] = moves = (each - shares @ np.nan_to_num(each)) * np.sqrt(shares)[:, None]
        return _size(moves, self.profiler.weights)

    def _grid(self, variable: Variable) -> np.ndarray:
        if variable.levels is not None and not self.profiler.predictor.additive:
            return variable.commonest(SWING_POINTS)
        return variable.grid(TREND_POINTS if variable.is_date else POINTS)

    def _column(self, name: str, swing: float) -> ColumnView:
        variable, profiler = self.profiler.variables[name], self.profiler
        at = self._grid(variable)
        quoted = at[:0] if variable.is_few else np.clip(variable.round_quantiles(QUOTED), at[0], at[-1])
        at = np.union1d(at, quoted)
        total, most = len(variable.grid()), MOST_LEVELS * (1 if variable.is_nominal else 2)
        if variable.levels is not None and len(at) > most:
            order = np.argsort(np.nan_to_num(profiler.average(Setting({name: at}, False))), kind="stable")
            at = at[np.sort(np.append(order[: MOST_LEVELS // 2], order[-MOST_LEVELS // 2 :]))]
        bands, if_missing = profiler.banded(Setting({name: at}, False)), None
        if variable.levels is None and variable.schema.gaps:
            if_missing = float(profiler.average(Setting({name: np.array([np.nan])}, False))[0])
        words = direction(variable, at, bands[0])
        if variable.levels is not None and len(self._grid(variable)) < total:
            words += f", of the {SWING_POINTS} commonest"
        words += " (may be chance)" * may_be_chance(bands)
        return ColumnView(
            variable, at, bands, total, swing, profiler.companions(name), words, quoted, if_missing
        )

    @cached_property
    def _swings(self) -> dict[str, float]:
        """Of the candidates that have any, in the order of their terms."""
        names = list(dict.fromkeys(name for _, _, own in self._terms for name in own))[:MOST_CANDIDATES]
        return {name: swing for name in names if (swing := self._swing(self.profiler.variables[name])) > 0}

    @cached_property
    def _leaders(self) -> list[str]:
        """The largest swing comes first. Of columns that move together, that of the leading term stands for all."""
        leaders: list[str] = []
        for name in self._swings:
            leaders += [name] * (not any(name in self.profiler.companions(own) for own in leaders))
        return sorted(leaders, key=lambda name: -self._swings[name])

    @cached_property
    def columns(self) -> list[ColumnView]:
        names = list(dict.fromkeys([*self._leaders, *self._swings]))[:MOST_COLUMNS]
        return [self._column(name, self._swings[name]) for name in names]

    @cached_property
    def drivers(self) -> list[ColumnView]:
        """The columns less those that only follow another, each with any that can turn its effect around."""
        found = [view for view in self.columns if view.variable.name in self._leaders]
        for view in found:
            partners = [own for pair in self._pairs if view.variable.name in pair for own in pair]
            view.depends_on = [
                own for own in dict.fromkeys(partners) if own != view.variable.name and self._turns(view, own)
            ]
        return found

    @property
    def undrawn(self) -> int:
        names = {name for _, _, own in self._terms for name in own}
        return max(len(names) - MOST_CANDIDATES, 0) + len(self._swings) - len(self.columns)

    def _turns(self, view: ColumnView, other: str) -> bool:
        """Whether some value of the other column reverses the order of the profile's highest and lowest points."""
        if is_flat(view.bands[0]):
            return True
        ends = view.at[[np.nanargmin(view.bands[0]), np.nanargmax(view.bands[0])]]
        grids = {view.variable.name: ends, other: self._line_values(self.profiler.variables[other])}
        rises = np.diff(self.profiler.average(Setting.crossed(grids, False)).reshape(-1, 2))
        return bool((rises < -AGAINST * (np.nanmax(view.bands[0]) - np.nanmin(view.bands[0]))).any())

    def _interplay(self, name: str, other: str) -> float:
        """The share of the variance of one column's effects that differs between the other's high and low rows."""
        moves, x = np.nan_to_num(self._moves[name]), self.profiler.inputs[other]
        moves, values = (
            moves / np.abs(moves).max(),
            np.sort(self._line_values(self.profiler.variables[other])),
        )
        members = np.searchsorted(values[1:] / 2 + values[:-1] / 2, x)
        groups = (moves[:, members == place] for place in np.unique(members))
        between = sum(own.shape[1] * np.square(own.mean(axis=1) - moves.mean(axis=1)).sum() for own in groups)
        return float(between / np.square(moves).sum())

    @cached_property
    def _pairs(self) -> list[tuple[str, str]]:
        """Columns that move together make no pair, as most combinations of their values never occur."""
        leaders = self._leaders
        if self.key:
            return [(name, self.key) for name in self._swings if name != self.key][:MOST_COLUMNS]
        if self.profiler.predictor.additive:
            least = LEAST_PAIR * max((importance for _, importance, _ in self._terms), default=0.0)
            found = [pair for _, size, own in self._terms if size >= least for pair in combinations(own, 2)]
        else:
            shares = {pair: self._interplay(*pair) for pair in combinations(leaders[:MOST_PAIRS], 2)}
            found = [pair for pair in shares if shares[pair] > LEAST_INTERPLAY]
            found.sort(key=lambda pair: -shares[pair] * self._swings[pair[0]] ** 2)
        distinct = {
            frozenset(pair): pair for pair in found if pair[1] not in self.profiler.companions(pair[0])
        }
        return list(distinct.values())[:MOST_PAIRS]

    @staticmethod
    def _line_values(variable: Variable) -> np.ndarray:
        if variable.cycle == "weekday":
            return variable.grid()
        if variable.levels is None:
            return variable.few_values()
        shares = variable.share_of(values := variable.commonest(MOST_LINES))
        return values[shares >= min(LEAST_LINE * shares.max(), np.sort(shares)[-2:][0])]

    def _lines(self, variable: Variable, by: Variable) -> LinesView:
        at = variable.commonest(MOST_LEVELS // 2) if variable.is_nominal else self._grid(variable)
        values = self._line_values(by)
        bands = self.profiler.banded(Setting.crossed({variable.name: at, by.name: values}, False))
        lines = [
            (by.label(value), at, own) for value, own in zip(values, np.split(bands, len(values), axis=1))
        ]
        total = len(values) if by.levels is None else len(by.grid())
        moving = dict.fromkeys([*self.profiler.companions(variable.name), *self.profiler.companions(by.name)])
        return LinesView(variable, by, lines, total, list(moving))

    @cached_property
    def _groups(self) -> list[tuple[str, Profiler]]:
        return [(label, Profiler(own)) for label, own in first_groups(self.record, MOST_LINES)]

    def _group_lines(self, variable: Variable, key: Variable) -> LinesView:
        """Each group's line is over its own rows."""
        lines, name = [], variable.name
        for label, own in (pair for pair in self._groups if name in pair[1].variables):
            at = variable.commonest(MOST_LEVELS // 2) if variable.is_few else own.variables[name].grid()
            lines.append((label, at, own.banded(Setting({name: at}, False))))
        moving = dict.fromkeys(other for _, own in self._groups for other in own.companions(name))
        return LinesView(variable, key, lines, len(key.grid()), list(moving))

    def _counts(self, pair: tuple[str, str]) -> Counts | None:
        for name, _, own in self._terms:
            counts = self.record.plot_data.coverage.get(name)
            if (
                tuple(own) == pair
                and counts
                and counts.rows.ndim == 2
                and counts.rows.any()
                and not counts.others
            ):
                arguments = next((e.term.arguments for e in self.profiler.effects if e.term.name == name), [])
                is_plain = [argument.name for argument in arguments] == own
                return counts if is_plain and not any(bins.levels for bins in counts.bins) else None
        return None

    def _map(self, across: Variable, up: Variable, counts: Counts) -> MapView | None:
        """None where a few lines would tell as much."""
        rows, edges = counts.rows, []
        for along, bins in enumerate(counts.bins):
            split = max(1, MAP_CELLS // bins.size)
            edges.append(np.linspace(bins.points[0], bins.points[-1], split * bins.size + 1))
            rows = _bridged(rows.swapaxes(0, along)).swapaxes(0, along).repeat(split, along)
        x, y = (own[1:] / 2 + own[:-1] / 2 for own in edges)
        values = (
            self.profiler.average(Setting.crossed({across.name: x, up.name: y}, False)).reshape(len(y), -1).T
        )
        chosen = np.unique(np.abs(y - up.few_values()[:, None]).argmin(axis=1))
        from_lines = np.array([np.interp(y, y[chosen], own[chosen]) for own in values])
        weights = rows * ((y[chosen[0]] <= y) & (y <= y[chosen[-1]])) / rows.sum()
        own_means = (np.nan_to_num(values) * weights).sum(axis=1) / (weights.sum(axis=1) + 1e-300)
        if _size(values - from_lines, weights) <= MAP_MISS * _size(values - own_means[:, None], weights):
            return None
        return MapView(across, up, (edges[0], edges[1]), np.where(rows > 0, values, np.nan))

    def _pair(self, pair: tuple[str, str]) -> LinesView | MapView:
        first, second = (self.profiler.variables[name] for name in pair)
        if self.key:
            return self._group_lines(first, second)
        are_numbers = not any(own.is_few or own.distinct <= MOST_LINES for own in (first, second))
        if are_numbers and (counts := self._counts(pair)) and (view := self._map(first, second, counts)):
            if first.name.lower().startswith("lat"):  # North is up.
                return MapView(view.up, view.across, view.edges[::-1], view.values.T)
            return view

        def suits_the_axis(own: Variable) -> tuple[bool, bool, int, float]:
            detail = min(own.distinct, MOST_LEVELS)
            return (
                not own.is_nominal,
                own.is_date or own.cycle == "hour",
                detail,
                self._swings.get(own.name, 0.0),
            )

        by, variable = sorted([second, first], key=suits_the_axis)
        return self._lines(variable, by)

    @cached_property
    def pairs(self) -> list[LinesView | MapView]:
        views = map(self._pair, self._pairs)
        return [view for view in views if isinstance(view, MapView) or view.lines]

    def alike(self) -> list[tuple[str, ...]]:
        """Groups of leading columns that move almost in step. An earlier release's file lists its own."""
        groups = [(name, *self.profiler.companions(name)) for name in self._leaders]
        return [group for group in groups if len(group) > 1] or list(self.record.plot_data.alike)
