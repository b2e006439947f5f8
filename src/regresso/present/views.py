"""Terms evaluated on grids, for tables and plots."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from scipy.special import stdtrit

from regresso.errors import RegressoError, suggest
from regresso.modelfile.plot_data import Bins, Counts
from regresso.modelfile.record import ModelRecord
from regresso.predictors.additive import Additive, Effect
from regresso.present.curves import banded_curve, fit_view
from regresso.present.plot_data import even_bins
from regresso.present.summary import modelled
from regresso.terms.expression import Expression
from regresso.terms.labels import level_labels
from regresso.terms.term import Factor
from regresso.validation.curves import Curve

# A curve is evaluated at this many points, which is enough to look smooth.
POINTS = 200
# A chart has room for the labels of this many levels.
MOST_LEVELS = 16
# A map is evaluated on up to this many cells along a side, by splitting the bins in which rows were counted.
MAP_CELLS = 48
# Where the model kept no counts for a map, a side has about this many bins.
MAP_BINS = 24
# A map's colours span this quantile of the effect's size, so that a few extreme cells do not wash out the rest.
COLOUR_QUANTILE = 0.97
# A chart of errors reaches at most this many times the best validation error, or the worst training error.
MOST_ERROR_RATIO = 4


@dataclass
class CurveView:
    """`data` counts the rows beneath the curve, and `if_missing` is the effect of a missing value."""

    name: str
    over: str
    at: np.ndarray
    effect: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    is_date: bool
    data: Counts | None
    if_missing: float | None = None


@dataclass
class LevelsView:
    """The levels that are shown, of `total` in all. `shares` are of the rows."""

    name: str
    labels: list[str]
    effect: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    shares: np.ndarray | None
    total: int


@dataclass
class MapSide:
    """Levels have `labels`, and a cell of width 1 each."""

    name: str
    edges: np.ndarray
    labels: list[str] | None
    is_date: bool


@dataclass
class MapView:
    """`values` run along `across` and then `up`, and are NaN where there were no rows. Colours span `reach`."""

    name: str
    across: MapSide
    up: MapSide
    values: np.ndarray
    reach: float
    held_at: str


View = CurveView | LevelsView | MapView


def _additive(record: ModelRecord) -> Additive:
    return record.additive("Effects of terms")


def as_dates(days: np.ndarray) -> np.ndarray:
    return np.rint(np.asarray(days) * 86_400_000).astype("datetime64[ms]")


def shortened(text: str, longest: int) -> str:
    """The cut is in the middle, as labels often differ only at the end."""
    end = longest // 3
    return text if len(text) <= longest else f"{text[: longest - end - 1]}…{text[-end:]}"


def _is_text(record: ModelRecord, name: str) -> bool:
    return any(column.name == name and column.levels for column in record.columns)


def _is_date(record: ModelRecord, name: str) -> bool:
    return any(column.name == name and column.type.kind == "date" for column in record.columns)


def axes_of(effects: list[Effect]) -> list[tuple[Factor, Expression]]:
    return [(factor, argument) for factor in effects[0].term.factors for argument in factor.arguments]


def axis(
    record: ModelRecord, factor: Factor, argument: Expression, points: int = POINTS
) -> tuple[np.ndarray, Any]:
    """Values of an argument across its training range, and the same as people read them."""
    schemas = {column.name: column for column in record.columns}
    if factor.basis.shape == "levels":
        return factor.basis.levels, level_labels(factor, schemas)
    if argument.operation == "missing":
        at = np.array([0.0, 1.0])
    elif len(argument.columns()) > 1 and factor.basis.bounds:
        at = factor.basis.grid(*factor.basis.bounds, points)
    else:
        # Only the columns' ranges were kept, so an expression's range is found by evaluating it along them.
        ranges = {name: schemas[name].range or (0.0, 0.0) for name in argument.columns()}
        seen = argument.evaluate({name: np.linspace(*ends, points) for name, ends in ranges.items()})
        low, high = (np.nanmin(seen), np.nanmax(seen)) if np.isfinite(seen).any() else (0.0, 1.0)
        at = factor.basis.grid(low, high, points)
    return at, as_dates(at) if _is_date(record, argument.name) else at


def on_grid(effects: list[Effect], grids: list[np.ndarray]) -> np.ndarray:
    """The summed layers of a term, less their mean, at every combination of its arguments' values."""
    columns = [grid.ravel() for grid in np.meshgrid(*grids, indexing="ij")]
    total = sum(effect.term.at(columns).combine(effect.coef) - effect.mean for effect in effects)
    return np.reshape(total, [len(grid) for grid in grids])


def effect_curve(record: ModelRecord, name: str, level: float) -> dict[str, Any]:
    if (view := fit_view(record)) and name == view.column:
        x = view.scatter.values(view.at)
        shown = as_dates(x) if view.is_date else x
        return dict(zip(("value", "effect", "lower", "upper"), (shown, *banded_curve(record, x, level))))
    if not record.predictor.additive:
        return _dependence(record, name)
    named = _additive(record).named
    if name not in named:
        raise RegressoError(f"The model has no term `{name}`. {suggest(name, named)}")
    if len(axes := axes_of(named[name])) > 1:
        raise RegressoError(f"`{name}` is an interaction, so it has no single curve; see it with `plot`.")
    at, shown = axis(record, *axes[0])
    return dict(zip(("value", "effect", "lower", "upper"), (shown, *_banded(record, name, at, level))))


def _banded(record: ModelRecord, name: str, at: np.ndarray, level: float = 0.95) -> np.ndarray:
    effect = on_grid(_additive(record).named[name], [at])
    reach = _stderr(record, name, at) * stdtrit(record.coefficients.dof, (1 + level) / 2)
    return np.array([effect, effect - reach, effect + reach])


def _dependence(record: ModelRecord, name: str) -> dict[str, Any]:
    """Partial dependence. The bounds hold the middle 80% of single rows' responses, and are no confidence band."""
    profiles = record.plot_data.dependence
    schemas = {column.name: column for column in record.columns}
    if name not in profiles or name not in schemas:
        raise RegressoError(f"The model keeps curves only for its leading columns. {suggest(name, profiles)}")
    found = profiles[name]
    levels = schemas[name].levels
    shown: Any = as_dates(found.at) if _is_date(record, name) else found.at
    if levels:
        shown = [levels[int(at)] for at in np.clip(found.at, 0, len(levels) - 1)]
    return {"value": shown, "effect": found.mean, "lower": found.low, "upper": found.high}


def _stderr(record: ModelRecord, name: str, at: np.ndarray) -> np.ndarray:
    """From the model's covariance or, if that was not kept, from the band that it gave."""
    if band := next(term.band for term in record.terms if term.name == name):
        return band.of(at)
    additive, start = _additive(record), 0
    first = additive.named[name][0]
    if record.covariance is None or first.is_fine:
        return np.full(len(at), np.nan)
    for effect in takewhile(lambda effect: effect is not first, additive.effects):
        start += effect.term.size
    return record.covariance.band(slice(start, start + first.term.size), first.term.at([at]))


def effect_scale(record: ModelRecord) -> str:
    """What the effects are effects on."""
    additive = record.predictor.additive
    return additive.transform.describe(modelled(record)) if additive else modelled(record)


def leading_views(record: ModelRecord, most: int) -> list[View]:
    """The terms that matter most, ready to draw."""
    names = [term.name for term in record.terms if term.importance > 0]
    if record.predictor.additive:
        return [_term_view(record, name) for name in names[:most]]
    return [_dependence_view(record, name) for name in names if name in record.plot_data.dependence][:most]


def error_ceiling(curve: Curve) -> float:
    """The top of a chart of errors. Wild fits may leave it, rather than flatten the good ones."""
    errors = np.array([curve.errors.validation, curve.errors.stderr, curve.errors.train])
    held, reach, trained = np.where(np.abs(errors) < 1e300, errors, 0.0)
    top = min((held + reach).max(), MOST_ERROR_RATIO * max(held.min(), trained.max()))
    return 1.06 * float(max(top, trained.max())) if top > 1e-280 else 1.0


def is_over_degrees(curve: Curve) -> bool:
    """Degrees are drawn on a linear axis, and penalties and numbers of rows on a logarithmic one."""
    return curve.setting == "degree"


def has_bands(views: list[View]) -> bool:
    return any(not isinstance(view, MapView) and np.isfinite(view.lower).any() for view in views)


def _coverage(record: ModelRecord, name: str, levels: list[int]) -> Counts | None:
    """The term's counts, if they were kept and suit its arguments. `levels` counts each one's, or is 0 for a number."""
    data = record.plot_data.coverage.get(name)
    if not data or (len(data.bins), len(data.others)) != (len(levels[:2]), len(levels[2:])):
        return None
    fits = all(b.levels == bool(n) and (not n or b.points[-1] < n) for b, n in zip(data.bins, levels))
    return data if fits and all(not n or 0 <= at < n for at, n in zip(data.others, levels[2:])) else None


def _levels_view(
    name: str, labels: list[str], bands: np.ndarray, shares: np.ndarray | None, total: int, in_order: bool
) -> LevelsView:
    """The highest effect comes first, unless levels are `in_order`. Of many levels, only the extremes are shown."""
    order = np.argsort(-bands[0], kind="stable")
    if len(order) > MOST_LEVELS:
        order = np.append(order[: MOST_LEVELS // 2], order[-MOST_LEVELS // 2 :])
    order = np.sort(order) if in_order else order
    effect, lower, upper = bands[:, order]
    shown = None if shares is None else shares[order]
    return LevelsView(name, [labels[at] for at in order], effect, lower, upper, shown, total)


def _dependence_view(record: ModelRecord, name: str) -> View:
    curve = _dependence(record, name)
    sampled = record.plot_data.sampled or 1
    bands = np.array([curve["effect"], curve["lower"], curve["upper"]])
    total = next(len(column.levels) for column in record.columns if column.name == name)
    data = _coverage(record, name, [total])
    at = record.plot_data.dependence[name].at
    if not total:
        return CurveView(name, name, at, bands[0], bands[1], bands[2], _is_date(record, name), data)
    shares = data.rows / sampled if data and len(data.rows) == len(at) else None
    return _levels_view(name, curve["value"], bands, shares, total, False)


def _term_view(record: ModelRecord, name: str) -> View:
    effects = _additive(record).named[name]
    sampled = record.plot_data.sampled or 1
    grids = [axis(record, *found) for found in axes_of(effects)]
    data = _coverage(record, name, [len(shown) * isinstance(shown, list) for _, shown in grids])
    if len(grids) > 1:
        return _map_view(record, name, grids, data)
    at, shown = grids[0]
    factor, argument = axes_of(effects)[0]
    if argument.operation == "missing" and not isinstance(shown, list):
        shares = data.rows[[0, -1]] / sampled if data else None
        return _levels_view(name, ["present", "missing"], _banded(record, name, at), shares, 2, True)
    if isinstance(shown, list):
        shares = data.rows / sampled if data and len(data.rows) == len(at) else None
        in_order = not _is_text(record, argument.name)
        return _levels_view(name, shown, _banded(record, name, at), shares, len(at), in_order)
    if data:
        low, high = np.clip(data.bins[0].points[[0, -1]], at[0], at[-1])
        at = np.union1d(at[(low < at) & (at < high)], np.linspace(low, high, POINTS // 2))
    effect, lower, upper = _banded(record, name, at)
    if_missing = float(on_grid(effects, [np.array([np.nan])])[0]) if factor.basis.missing else None
    is_date = _is_date(record, argument.name)
    return CurveView(name, str(argument), at, effect, lower, upper, is_date, data, if_missing)


def _by_own_effect(record: ModelRecord, argument: Expression, levels: np.ndarray) -> np.ndarray:
    """Labels sorted by their main effect often fall into their natural order, and patterns then show."""
    effects = _additive(record).main_effect(argument)
    if not _is_text(record, argument.name) or not effects:
        return np.arange(len(levels))
    return np.argsort(on_grid(effects, [levels]), kind="stable")


def _bridged(counts: np.ndarray) -> np.ndarray:
    """Fill each empty cell between two that hold rows, as it is probably empty only in the sample."""
    bridged = counts.copy()
    bridged[1:-1] += np.minimum(counts[:-2], counts[2:])
    return bridged


def _map_view(
    record: ModelRecord, name: str, grids: list[tuple[np.ndarray, Any]], data: Counts | None
) -> MapView:
    """The first two arguments; any others are held at a usual value."""
    effects = _additive(record).named[name]
    arguments = effects[0].term.arguments
    if data is None:
        bins = [
            Bins(np.arange(min(len(at), MOST_LEVELS), dtype=np.float64), True)
            if isinstance(shown, list)
            else even_bins(at, MAP_BINS)
            for at, shown in grids
        ]
        others = tuple(float(b.centres[b.size // 2]) for b in bins[2:])
        data = Counts(tuple(bins[:2]), np.ones([b.size for b in bins[:2]]), others)
    counts = data.rows
    sides = []
    places = []
    held = []
    for along, (own, (at, shown), argument) in enumerate(zip(data.bins, grids, arguments)):
        if own.levels:
            order = _by_own_effect(record, argument, at[own.points.astype(np.intp)[:MOST_LEVELS]])
            chosen = own.points.astype(np.intp)[order]
            edges = np.arange(len(chosen) + 1.0)
            labels = [shown[k] for k in chosen]
            counts = counts.take(order, along)
            places.append(at[chosen])
        else:
            split = max(1, MAP_CELLS // own.size)
            edges = np.linspace(own.points[0], own.points[-1], split * own.size + 1)
            labels = None
            counts = _bridged(counts.swapaxes(0, along)).swapaxes(0, along).repeat(split, along)
            places.append(edges[1:] / 2 + edges[:-1] / 2)
        sides.append(MapSide(str(argument), edges, labels, _is_date(record, argument.name)))
    for value, (at, shown), argument in zip(data.others, grids[2:], arguments[2:]):
        is_level = isinstance(shown, list)
        places.append(np.array([at[int(value)] if is_level else value]))
        day = as_dates(np.array(value)).astype("datetime64[D]") if _is_date(record, argument.name) else None
        held.append(f"{argument} = {shown[int(value)] if is_level else day or f'{value:.6g}'}")
    values = np.where(counts > 0, on_grid(effects, places).reshape(counts.shape), np.nan)
    seen = np.abs(values[np.isfinite(values)])
    reach = float(np.quantile(seen, COLOUR_QUANTILE)) if len(seen) else 0.0
    # Labels read best down the side.
    if sides[0].labels and len(sides[0].labels) > len(sides[1].labels or ()):
        sides, values = sides[::-1], values.T
    return MapView(name, sides[0], sides[1], values, reach or 1.0, ", ".join(held))
