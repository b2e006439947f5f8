"""Profiles of two columns at once: as a few lines, or as a map."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regresso.modelfile.plot_data import Counts
from regresso.present.groups import first_groups
from regresso.present.profiles.averaging import Profiler, Setting
from regresso.present.profiles.leading import MOST_LEVELS, Leading, line_values, size_of
from regresso.present.profiles.variable import MOST_LINES, Variable

# A surface gets a map if a few lines would miss this share of its variation. A side has up to so many cells.
MAP_MISS, MAP_CELLS = 0.3, 32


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


class _Pairs:
    def __init__(self, leading: Leading) -> None:
        self.leading, self.record, self.profiler = leading, leading.record, leading.profiler

    def _lines(self, variable: Variable, by: Variable) -> LinesView:
        at = variable.commonest(MOST_LEVELS // 2) if variable.is_nominal else self.leading.grid(variable)
        values = line_values(by)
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
        for name, _, own in self.leading.terms:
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
        if size_of(values - from_lines, weights) <= MAP_MISS * size_of(values - own_means[:, None], weights):
            return None
        return MapView(across, up, (edges[0], edges[1]), np.where(rows > 0, values, np.nan))

    def view(self, pair: tuple[str, str]) -> LinesView | MapView:
        first, second = (self.profiler.variables[name] for name in pair)
        if self.leading.key:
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
                self.leading.swings.get(own.name, 0.0),
            )

        by, variable = sorted([second, first], key=suits_the_axis)
        return self._lines(variable, by)


def pair_views(leading: Leading) -> list[LinesView | MapView]:
    views = map(_Pairs(leading).view, leading.pairs)
    return [view for view in views if isinstance(view, MapView) or view.lines]
