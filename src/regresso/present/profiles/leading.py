"""The profiles that are worth drawing: which columns and pairs matter most, and each column's own."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from regresso.modelfile.record import ModelRecord
from regresso.present.groups import first_groups, group_count, group_levels
from regresso.present.profiles.averaging import Profiler, Setting
from regresso.present.profiles.by_group import group_averages
from regresso.present.profiles.crowds import ALIKE
from regresso.present.profiles.variable import MOST_LINES, POINTS, Variable
from regresso.present.profiles.words import ROUNDING, direction, is_flat, may_be_chance

# So many columns are drawn, chosen among the second figure; and so many pairs.
MOST_COLUMNS, MOST_CANDIDATES, MOST_PAIRS = 12, 20, 6
# A chart has room for the labels of so many levels, and for twice as many if they are numbers in a row.
MOST_LEVELS = 16
# A column's swing is measured at up to so many values. Without terms, no more levels are tried at all.
SWING_POINTS = 40
# Of a model that was fitted by a column, so many groups are compared.
MOST_GROUPS = 200
# A date's trend may have more detail than another curve.
TREND_POINTS = 200
# A pair is drawn if its term moves predictions by this share of what the leading term does.
LEAST_PAIR = 0.03
# Without terms, it is drawn if one column accounts for this share of the variance of the other's effects.
LEAST_INTERPLAY = 0.06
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
    values among `at`, a low and a high one, are to be `quoted`. A date that `has_cycles` is averaged over them.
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
    has_cycles: bool = False
    depends_on: list[str] = field(default_factory=list)


def size_of(values: np.ndarray, weights: np.ndarray) -> float:
    """Their root mean square, without overflow."""
    largest = np.abs(values := np.nan_to_num(values)).max(initial=0.0)
    return float(largest and largest * np.sqrt((np.square(values / largest) * weights).sum()))


def _outermost(values: np.ndarray) -> np.ndarray:
    """The places of the lowest and the highest, as many as a chart has room for."""
    order = np.argsort(np.nan_to_num(values), kind="stable")
    return np.sort(np.append(order[: MOST_LEVELS // 2], order[-MOST_LEVELS // 2 :]))


def line_values(variable: Variable) -> np.ndarray:
    if variable.cycle == "weekday":
        return variable.grid()
    if variable.levels is None:
        return variable.few_values()
    shares = variable.share_of(values := variable.commonest(MOST_LINES))
    return values[shares >= min(LEAST_LINE * shares.max(), np.sort(shares)[-2:][0])]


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
    def terms(self) -> list[tuple[str, float, list[str]]]:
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

    @cached_property
    def _key_view(self) -> ColumnView:
        variable, bands = self.profiler.variables[str(self.key)], group_averages(self.record, MOST_GROUPS)
        at, total = group_levels(self.record)[:MOST_GROUPS], group_count(self.record)
        shares = (shares := variable.share_of(at) + 1e-300) / shares.sum()
        swing = 0.0 if is_flat(bands[0]) else size_of(bands[0] - shares @ np.nan_to_num(bands[0]), shares)
        words = direction(variable, at, bands[0]) + f", of the first {MOST_GROUPS}" * (total > len(at))
        shown = _outermost(bands[0]) if len(at) > MOST_LEVELS else slice(None)
        words += " (may be chance)" * may_be_chance(bands)
        return ColumnView(variable, at[shown], bands[:, shown], total, swing, [], words, at[:0])

    def _swing(self, variable: Variable) -> float:
        if variable.is_key:
            return self._key_view.swing
        values, shares = variable.weighted_values(SWING_POINTS)
        each = self.profiler.each(Setting({variable.name: values}, with_cycles=False))
        each = each[is_known := np.isfinite(each).any(axis=1)]
        shares = shares[is_known] / shares[is_known].sum()
        if not (np.abs(each - each[:1]) > ROUNDING * np.abs(each)).any():
            return 0.0
        self._moves[variable.name] = moves = (each - shares @ np.nan_to_num(each)) * np.sqrt(shares)[:, None]
        return size_of(moves, self.profiler.weights)

    def grid(self, variable: Variable) -> np.ndarray:
        if variable.levels is not None and not self.profiler.predictor.additive:
            return variable.commonest(SWING_POINTS)
        return variable.grid(TREND_POINTS if variable.is_date else POINTS)

    def _column(self, name: str, swing: float) -> ColumnView:
        variable, profiler = self.profiler.variables[name], self.profiler
        if variable.is_key:
            return self._key_view
        at = self.grid(variable)
        quoted = at[:0] if variable.is_few else np.clip(variable.round_quantiles(QUOTED), at[0], at[-1])
        at = np.union1d(at, quoted)
        total, most = len(variable.grid()), MOST_LEVELS * (1 if variable.is_nominal else 2)
        if variable.levels is not None and len(at) > most:
            at = at[_outermost(profiler.average(Setting({name: at}, False)))]
        bands, if_missing = profiler.banded(Setting({name: at}, False)), None
        if variable.levels is None and variable.schema.gaps:
            if_missing = float(profiler.average(Setting({name: np.array([np.nan])}, False))[0])
        words = direction(variable, at, bands[0])
        if variable.levels is not None and len(self.grid(variable)) < total:
            words += f", of the {SWING_POINTS} commonest"
        words += " (may be chance)" * may_be_chance(bands)
        companions, has_cycles = profiler.companions(name), profiler.cycles.any_of(name)
        return ColumnView(
            variable, at, bands, total, swing, companions, words, quoted, if_missing, has_cycles
        )

    @cached_property
    def _names(self) -> list[str]:
        return list(dict.fromkeys(name for _, _, own in self.terms for name in own))

    @cached_property
    def _candidates(self) -> list[str]:
        """The columns of a crowd would all have the same chart, so the first stands for them."""
        population, found = self.record.plot_data.population, []
        hidden = population.means.keys() & population.lines if population else set()
        for name in self._names:
            if name not in hidden:
                found.append(name)
                if population and name in population.lines:
                    hidden.update(self.profiler.companions(name, ALIKE))
        return found[:MOST_CANDIDATES]

    @cached_property
    def swings(self) -> dict[str, float]:
        """Of the candidates that have any, in the order of their terms."""
        found = {name: self._swing(self.profiler.variables[name]) for name in self._candidates}
        return {name: swing for name, swing in found.items() if swing > 0}

    @cached_property
    def _leaders(self) -> list[str]:
        """The largest swing comes first. Of columns that move together, that of the leading term stands for all."""
        leaders: list[str] = []
        for name in self.swings:
            leaders += [name] * (not any(name in self.profiler.companions(own, ALIKE) for own in leaders))
        return sorted(leaders, key=lambda name: -self.swings[name])

    @cached_property
    def columns(self) -> list[ColumnView]:
        names = list(dict.fromkeys([*self._leaders, *self.swings]))[:MOST_COLUMNS]
        return [self._column(name, self.swings[name]) for name in names]

    @cached_property
    def drivers(self) -> list[ColumnView]:
        """The columns less those that only follow another, each with any that can turn its effect around."""
        found = [view for view in self.columns if view.variable.name in self._leaders]
        for view in (view for view in found if not view.variable.is_key):
            partners = [own for pair in self.pairs if view.variable.name in pair for own in pair]
            view.depends_on = [
                own for own in dict.fromkeys(partners) if own != view.variable.name and self._turns(view, own)
            ]
        return found

    @property
    def undrawn(self) -> int:
        return len(self._names) - len(self._candidates) + len(self.swings) - len(self.columns)

    def _turns(self, view: ColumnView, other: str) -> bool:
        """Whether some value of the other column reverses the order of the profile's highest and lowest points."""
        if is_flat(view.bands[0]):
            return True
        ends = view.at[[np.nanargmin(view.bands[0]), np.nanargmax(view.bands[0])]]
        grids = {view.variable.name: ends, other: line_values(self.profiler.variables[other])}
        rises = np.diff(self.profiler.average(Setting.crossed(grids, False)).reshape(-1, 2))
        return bool((rises < -AGAINST * (np.nanmax(view.bands[0]) - np.nanmin(view.bands[0]))).any())

    def _interplay(self, name: str, other: str) -> float:
        """The share of the variance of one column's effects that differs between the other's high and low rows."""
        moves, x = np.nan_to_num(self._moves[name]), self.profiler.inputs[other]
        moves, values = (
            moves / np.abs(moves).max(),
            np.sort(line_values(self.profiler.variables[other])),
        )
        members = np.searchsorted(values[1:] / 2 + values[:-1] / 2, x)
        groups = (moves[:, members == place] for place in np.unique(members))
        between = sum(own.shape[1] * np.square(own.mean(axis=1) - moves.mean(axis=1)).sum() for own in groups)
        return float(between / np.square(moves).sum())

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        """Columns that move together make no pair, as most combinations of their values never occur."""
        leaders = self._leaders
        if self.key:
            return [(name, self.key) for name in self.swings if name != self.key][:MOST_COLUMNS]
        if self.profiler.predictor.additive:
            least = LEAST_PAIR * max((importance for _, importance, _ in self.terms), default=0.0)
            found = [pair for _, size, own in self.terms if size >= least for pair in combinations(own, 2)]
        else:
            shares = {pair: self._interplay(*pair) for pair in combinations(leaders[:MOST_PAIRS], 2)}
            found = [pair for pair in shares if shares[pair] > LEAST_INTERPLAY]
            found.sort(key=lambda pair: -shares[pair] * self.swings[pair[0]] ** 2)
        distinct = {
            frozenset(pair): pair for pair in found if pair[1] not in self.profiler.companions(pair[0], ALIKE)
        }
        return list(distinct.values())[:MOST_PAIRS]

    def alike(self) -> list[tuple[str, ...]]:
        """Groups of leading columns that move almost in step. An earlier release's file lists its own."""
        groups = [(name, *self.profiler.companions(name, ALIKE)) for name in self._leaders]
        return [group for group in groups if len(group) > 1] or list(self.record.plot_data.alike)
