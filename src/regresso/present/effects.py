"""`Model.effect`: one term on a grid, less its average, on the scale where terms add."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from regresso.errors import RegressoError, suggest
from regresso.modelfile.record import ModelRecord
from regresso.predictors.additive import Additive, Effect
from regresso.present.curves import banded_curve, fit_view
from regresso.present.exposure import is_date
from regresso.present.profiles.averaging import Profiler, Setting
from regresso.present.rounding import as_dates
from regresso.present.wording import modelled
from regresso.terms.expression import Expression
from regresso.terms.labels import level_labels
from regresso.terms.term import Factor

# A curve is evaluated at this many points, which is enough to look smooth.
POINTS = 200
# Without terms, each row is measured from its own average over this many of the column's values.
USUAL_POINTS = 40


def _additive(record: ModelRecord) -> Additive:
    return record.additive("Effects of terms")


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
    return at, as_dates(at) if is_date(argument, schemas) else at


def on_grid(effects: list[Effect], grids: list[np.ndarray]) -> np.ndarray:
    """The summed layers of a term, less their mean, at every combination of its arguments' values."""
    columns = [grid.ravel() for grid in np.meshgrid(*grids, indexing="ij")]
    total = sum(effect.term.at(columns).combine(effect.coef) - effect.mean for effect in effects)
    return np.reshape(total, [len(grid) for grid in grids])


def effect_curve(record: ModelRecord, name: str, level: float) -> dict[str, Any]:
    if record.predictor.curve and (view := fit_view(record)) and name == view.column:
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
    profiler = Profiler(record)
    variable = profiler.variable(name)
    at = variable.grid()
    at = at[at == at]
    values, shares = variable.weighted_values(USUAL_POINTS)
    usual = shares @ profiler.each(Setting({name: values}, with_companions=False))
    moves = profiler.each(Setting({name: at}, with_companions=False)) - usual
    lower, upper = np.quantile(moves, [0.1, 0.9], axis=1)
    shown = (
        [variable.label(x) for x in at]
        if variable.schema.levels
        else as_dates(at)
        if variable.is_date
        else at
    )
    return {"value": shown, "effect": moves @ profiler.weights, "lower": lower, "upper": upper}


def _stderr(record: ModelRecord, name: str, at: np.ndarray) -> np.ndarray:
    """From the model's covariance or, if that was not kept, from the band that it gave."""
    if band := next(term.band for term in record.terms if term.name == name):
        return band.of(at)
    additive = _additive(record)
    first = additive.named[name][0]
    if record.covariance is None or first.is_fine:
        return np.full(len(at), np.nan)
    return record.covariance.band(additive.span_of(name), first.term.at([at]))


def effect_scale(record: ModelRecord) -> str:
    """What the effects are effects on."""
    additive = record.predictor.additive
    return additive.transform.describe(modelled(record)) if additive else modelled(record)
