"""A model's columns as variables, from its population or from whatever else its file tells of them."""

import numpy as np
from msgspec.structs import replace
from scipy.special import ndtri

from regresso.bases import Line
from regresso.data.schema import ColumnSchema
from regresso.modelfile.population import Marginal
from regresso.modelfile.record import ModelRecord
from regresso.modelfile.timeline import SECONDS, Timeline
from regresso.predictors.additive import Effect
from regresso.present.profiles.population import level_columns
from regresso.present.profiles.variable import Variable
from regresso.terms.expression import column

# A grid of times is listed up to this length.
MOST_TIMES = 1_000_000


def open_times(timeline: Timeline, first: int, last: int) -> np.ndarray:
    """Those of the steps from `first` to `last` at which the table would have rows."""
    times = timeline.grid.times(np.arange(first, last + 1))
    if timeline.time.type.kind == "date":  # A row on the hour must not fall just short of it by rounding.
        times = np.rint(times * SECONDS * 1e3) / (SECONDS * 1e3)
    is_open = timeline.grid.is_open(times)
    return times[is_open] if is_open.any() else times


def _from_counts(record: ModelRecord, name: str, levels: np.ndarray | None) -> Marginal | None:
    """Earlier releases counted the rows along their leading terms."""
    additive = record.predictor.additive
    for term, counts in record.plot_data.coverage.items():
        effects = additive.named.get(term, []) if additive else []
        arguments = [str(argument) for argument in effects[0].term.arguments] if effects else [term]
        bins, rows = counts.bins[0], counts.rows
        if arguments != [name] or rows.ndim > 1 or not rows.any() or bins.levels != (levels is not None):
            continue
        values, shares = bins.centres[rows > 0], rows[rows > 0] / rows.sum()
        if levels is None:
            return Marginal(values, shares)
        if values[-1] < len(levels):
            return Marginal(levels[values.astype(np.intp)], shares, True)
    return None


def _assumed(schema: ColumnSchema, levels: np.ndarray | None) -> Marginal:
    """For want of anything better, the rows are taken to be spread evenly."""
    if levels is not None:
        return Marginal(np.zeros(0), np.zeros(0), True, unlisted=1.0)
    low, high = schema.range or (1.0, 1.0)
    middles = (np.arange(8) + 0.5) / 8
    return Marginal(low * (1 - middles) + high * middles, np.full(8, 1 / 8))


def _is_plain_line(effect: Effect) -> bool:
    basis = effect.term.factors[0].basis
    return isinstance(basis, Line) and (basis.centre, basis.scale) == (0, 1)


def _of_group(record: ModelRecord, variable: Variable) -> Variable:
    """One of many groups has no marginals of its own, but a straight line's mean and importance tell where it lies."""
    additive, ends = record.predictor.additive, variable.schema.range
    effects = additive.main_effect(column(variable.name)) if additive and ends else []
    if not (ends and effects and _is_plain_line(effects[0]) and (slope := effects[0].coef[0])):
        return variable
    importance = next(term.importance for term in record.terms if term.name == effects[0].term.name)
    scores = ndtri((np.arange(9) + 0.5) / 9)
    values = effects[0].mean / slope + importance / abs(slope) * np.r_[-2, scores, 2]
    values, step = np.clip(values, *ends), variable.marginal.step
    own = np.rint(values[[0, -1]] / step) * step if step else values[[0, -1]]
    marginal = Marginal(values[1:-1], np.full(9, 1 / 9), step=step)
    return Variable(replace(variable.schema, range=(float(own[0]), float(own[1]))), marginal, variable.rows)


def variables_of(record: ModelRecord) -> dict[str, Variable]:
    """For every column that the model reads."""
    schemas, population = {own.name: own for own in record.columns}, record.plot_data.population
    all_levels, found = level_columns(record.predictor, schemas), {}
    for name, schema in schemas.items():
        levels, marginal = all_levels.get(name), population.marginals.get(name) if population else None
        if marginal and levels is not None and not np.isin(marginal.values, levels).all():
            marginal = None  # A level may have been dropped after the rows were counted.
        counted = marginal or _from_counts(record, name, levels)
        marginal = counted or _assumed(schema, levels)
        found[name] = Variable(
            schema, marginal, max(record.statistics.rows, 1), levels, is_counted=bool(counted)
        )
        found[name].is_key = bool(record.groups and record.groups.column == name)
        if (timeline := record.timeline) and timeline.time.name == name and schema.range:
            first = int(timeline.grid.numbers(np.array(schema.range[:1]))[0])
            is_listed = levels is None and -MOST_TIMES < first < 0 and not timeline.grid.binned
            found[name].times = open_times(timeline, first, 0) if is_listed else None
        if population and population.target is None and not (marginal.is_discrete or marginal.missing):
            found[name] = _of_group(record, found[name])
    return found
