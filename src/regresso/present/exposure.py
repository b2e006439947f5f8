"""Where a table's rows, or their exposure, lie along each term's arguments. Rating tables are made from this."""

import math
from collections.abc import Mapping

import numpy as np

from regresso.data.rows import Rows, stratified
from regresso.data.schema import ColumnSchema
from regresso.modelfile.plot_data import Bands, Exposure, TermExposure
from regresso.predictors.additive import Additive
from regresso.present.rounding import roundest
from regresso.terms.expression import Expression, Inputs
from regresso.terms.term import Factor, Term

# Placing a number takes a search, so terms with numbers share a sample of about this many values. It is smaller if
# all are straight lines, whose fit is quick. Terms of levels alone are cheap, and are summed over all rows.
SAMPLE_CELLS, LINE_CELLS, LEAST_ROWS = 1_000_000, 40_000, 200
# Bands start near these quantiles, which are taken from about this many rows.
QUANTILES = np.array([0, 0.01, *np.arange(1, 14) / 14, 0.99, 1])
QUANTILE_ROWS = 500
# The outer edges pass the range by at most this share of the distance from its end to the median.
OUTER_SLACK = 1 / 8
# A value that fills several quantiles may be rounded by this share of its size.
TIED_SLACK = 1e-4
# Whole numbers within this range have a band each.
FEW_WHOLE = 24
# A grid of up to this many cells is summed as a whole; in a larger one the occupied cells are found first.
MOST_DENSE_CELLS = 2**16

# A numeric argument, and the period in which it repeats or else zero.
Quantity = tuple[Expression, float]


def period_of(factor: Factor) -> float:
    """Zero unless the factor is a cycle. Over an endless range, a cycle's grid is one period."""
    return float(np.ptp(factor.basis.grid(0.0, np.inf, 4))) if factor.basis.shape == "cycle" else 0.0


def is_date(argument: Expression, schemas: Mapping[str, ColumnSchema]) -> bool:
    return argument.operation == "column" and schemas[argument.name].type.kind == "date"


def moving_terms(additive: Additive) -> dict[str, Term]:
    """All but those that a penalty has set to zero."""
    return {
        name: effects[0].term
        for name, effects in additive.named.items()
        if any(effect.coef.any() or effect.tails for effect in effects)
    }


def round_bands(X: np.ndarray, are_dates: np.ndarray) -> list[Bands]:
    """For each row of `X`, bands with round edges that hold about equal numbers of its values."""
    few = np.sort(X[:, :: X.shape[1] // QUANTILE_ROWS + 1], axis=1)
    present = np.count_nonzero(few == few, axis=1)[:, None]
    near = np.take_along_axis(few, np.rint(QUANTILES * (present - 1)).astype(np.intp), axis=1)
    near[:, 0], near[:, -1] = np.fmin.reduce(X, axis=1), np.fmax.reduce(X, axis=1)
    near = np.nan_to_num(np.fmax.accumulate(near, axis=1))
    are_whole = ~(np.floor(X) < X).any(axis=1)
    middles, median = near[:, 1:] / 2 + near[:, :-1] / 2, near[:, [len(QUANTILES) // 2]]
    outer = near[:, [0, -1]] + (OUTER_SLACK * near[:, [0, -1]] - OUTER_SLACK * median)
    low = np.hstack([outer[:, :1], middles[:, :-1], near[:, -1:]])
    high = np.hstack([near[:, :1], middles[:, 1:], outer[:, 1:]])
    slack = TIED_SLACK * np.abs(near) * ((low == high) & ~are_dates[:, None])
    low[:, :-1] -= slack[:, :-1]
    high[:, 1:] += slack[:, 1:]
    edges = roundest(low, near, high, are_dates[:, None])
    found = []
    for own, (least, most), is_whole in zip(edges, near[:, [0, -1]].tolist(), are_whole.tolist()):
        if is_whole:
            own = least + np.arange(most - least + 1) if most - least <= FEW_WHOLE else np.rint(own)
        found.append(Bands(np.unique(own), is_whole))
    return found


def _placed(
    quantities: list[Quantity], inputs: Inputs, schemas: Mapping[str, ColumnSchema]
) -> dict[Quantity, tuple[Bands, np.ndarray]]:
    """Each quantity's bands, and every row's place among them."""
    if not quantities:
        return {}
    X = np.array([x.evaluate(inputs) % period if period else x.evaluate(inputs) for x, period in quantities])
    bands = round_bands(X, np.array([is_date(x, schemas) and not period for x, period in quantities]))
    return {quantity: (own, own.places(x)) for quantity, own, x in zip(quantities, bands, X)}


def _level_places(factor: Factor, inputs: Inputs) -> tuple[Bands, np.ndarray]:
    x, bands = factor.arguments[0].evaluate(inputs), Bands(levels=int(np.isfinite(factor.basis.levels).sum()))
    places = factor.basis.positions(x)
    if places.min() < 0:
        places = np.where(places < 0, bands.levels + (x == x), places)
    return bands, places


def _summed(sides: list[tuple[Bands, np.ndarray]], amounts: np.ndarray | None) -> TermExposure:
    bands, places = zip(*sides)
    shape = [own.size for own in bands]
    codes = places[0] if len(places) == 1 else np.ravel_multi_index(places, shape)
    if math.prod(shape) > MOST_DENSE_CELLS:
        cells, codes = np.unique(codes, return_inverse=True)
    else:
        cells = np.arange(math.prod(shape))
    sums = np.bincount(codes, amounts)
    occupied = sums.nonzero()[0]
    return TermExposure(bands, cells[occupied], sums[occupied], len(places[0]))


def gather_exposure(
    rows: Rows, seed: int, schemas: Mapping[str, ColumnSchema], additive: Additive
) -> Exposure:
    """Sums of the rows' weights, which stand for merged duplicates and for any exposure."""
    amounts = rows.weights
    if rows.exposures is not None and amounts is not None:
        amounts = amounts * (rows.count / (amounts / rows.exposures).sum())
    terms = moving_terms(additive)
    numeric = {
        name: term for name, term in terms.items() if any(f.basis.shape != "levels" for f in term.factors)
    }
    factors = [f for term in numeric.values() for f in term.factors if f.basis.shape != "levels"]
    quantities = list(dict.fromkeys((x, period_of(f)) for f in factors for x in f.arguments))
    cells = LINE_CELLS if all(factor.basis.shape == "line" for factor in factors) else SAMPLE_CELLS
    chosen = stratified(rows.count, max(LEAST_ROWS, cells // max(len(quantities), 1)), seed)
    needed = {column for term in numeric.values() for column in term.columns()}
    sample = {column: rows.inputs[column][chosen] for column in needed}
    sampled_amounts = None if amounts is None else amounts[chosen]
    placed, summed = _placed(quantities, sample, schemas), {}
    for name, term in terms.items():
        inputs, own = (sample, sampled_amounts) if name in numeric else (rows.inputs, amounts)
        sides = [
            _level_places(f, inputs) if f.basis.shape == "levels" else placed[x, period_of(f)]
            for f in term.factors
            for x in f.arguments
        ]
        summed[name] = _summed(sides, own)
    return Exposure("rows" if rows.exposures is None else "exposure", summed)
