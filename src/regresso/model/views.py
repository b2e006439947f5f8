"""Terms evaluated on grids, for tables and plots."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from regresso.bases import Fourier, Levels, Spline
from regresso.errors import RegressoError, suggest
from regresso.model.additive import Effect
from regresso.model.contents import Contents
from regresso.model.learned import Exact
from regresso.model.units import level_labels
from regresso.terms.expression import Expression
from regresso.terms.term import Factor

POINTS = 200


def axes_of(effects: list[Effect]) -> list[tuple[Factor, Expression]]:
    return [(factor, argument) for factor in effects[0].term.factors for argument in factor.arguments]


def axis(
    contents: Contents, factor: Factor, argument: Expression, points: int = POINTS
) -> tuple[np.ndarray, Any]:
    """Values of an argument across its training range, and the same as people read them."""
    basis, known = factor.basis, {column.name: column for column in contents.columns}
    if isinstance(basis, Levels):
        return np.append(basis.values, [np.nan] * basis.missing), level_labels(factor, known)
    if isinstance(basis, Spline):
        at = np.interp(np.linspace(0, 1, points // 2), np.linspace(0, 1, len(basis.knots)), basis.knots)
        at = np.union1d(at, np.linspace(basis.knots[0], basis.knots[-1], points // 2))
    elif argument.operation == "missing":
        at = np.array([0.0, 1.0])
    else:
        ranges = {name: known[name].range or (0.0, 0.0) for name in argument.columns()}
        seen = argument.evaluate({name: np.linspace(*ends, points) for name, ends in ranges.items()})
        low, high = (np.nanmin(seen), np.nanmax(seen)) if np.isfinite(seen).any() else (0.0, 1.0)
        at = np.linspace(low, min(high, low + basis.period) if isinstance(basis, Fourier) else high, points)
    is_date = argument.name in known and known[argument.name].type.kind == "date"
    return at, np.rint(at * 86_400_000).astype("datetime64[ms]") if is_date else at


def on_grid(effects: list[Effect], grids: list[np.ndarray]) -> np.ndarray:
    """The summed layers of a term, less their mean, at every combination of its arguments' values."""
    columns = [grid.ravel() for grid in np.meshgrid(*grids, indexing="ij")]
    total = sum(effect.term.at(columns).combine(effect.coef) - effect.mean for effect in effects)
    return np.reshape(total, [len(grid) for grid in grids])


def effect_curve(contents: Contents, name: str, level: float) -> dict[str, Any]:
    named = contents.predictor.named
    if name not in named:
        raise RegressoError(f"The model has no term `{name}`. {suggest(name, named)}")
    if len(axes := axes_of(named[name])) > 1:
        raise RegressoError(f"`{name}` is an interaction, so it has no single curve; see it with `plot`.")
    at, shown = axis(contents, *axes[0])
    effect = on_grid(named[name], [at])
    reach = _stderr(contents, name, at) * stdtrit(contents.coefficients.dof, (1 + level) / 2)
    return {"value": shown, "effect": effect, "lower": effect - reach, "upper": effect + reach}


def _stderr(contents: Contents, name: str, at: np.ndarray) -> np.ndarray:
    band, exact = next(term.band for term in contents.terms if term.name == name), contents.intervals
    if band:
        return np.interp(at, band.at, band.stderr)
    start = 0
    for effect in contents.predictor.effects if isinstance(exact, Exact) else ():
        own = slice(start, start := start + effect.term.size)
        if effect.term.name == name and isinstance(exact, Exact):
            centred = effect.term.at([at]).dense(effect.term.size).T - exact.centre[own]
            return exact.sigma * np.linalg.norm(centred @ exact.slopes[own], axis=1)
    return np.full(len(at), np.nan)
