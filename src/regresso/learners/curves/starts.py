"""Where to start: many candidates are scored at once, each with the best values of its linear parameters."""

from collections.abc import Callable
from itertools import product

import numpy as np

from regresso.data.rows import Rows
from regresso.errors import DataError
from regresso.learners.curves.passes import Curve
from regresso.linear.nonlinear.problem import RANK_TOLERANCE
from regresso.terms.curve_formula import NAMED_CURVES
from regresso.terms.derivatives import differentiated

# Candidates are scored on at most this many rows.
SCORED_ROWS = 400
# So many candidates lie near a start, each parameter within this share of it.
NEARBY_COUNT, NEARBY_SHARE = 64, 0.15
# A start in the wrong units is looked for at up to so many powers of ten either way, in steps of half of one.
DECADES = 15
# The exponential of more than this is near the end of floating point.
LARGEST_EXPONENT = 650

Grid = dict[str, np.ndarray]


def unit_length(columns: np.ndarray) -> np.ndarray:
    columns = columns / np.maximum(np.abs(columns).max(axis=1, keepdims=True), 1e-300)
    return columns / np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1.0)


def scores(curve: Curve, rows: Rows, candidates: np.ndarray) -> np.ndarray:
    """For each row of `candidates`, the root mean square of the residuals; infinite where the curve is undefined."""
    theta = np.where(curve.linear, 0.0, candidates).T[:, :, None]
    *slopes, fitted = curve.function(curve.named(curve.linear))(theta, rows.inputs)
    roots = np.broadcast_to(np.sqrt(rows.shares()), (len(candidates), rows.count))
    with np.errstate(all="ignore"):
        left = (curve.transform.forward(rows.target) - fitted) * roots
        earlier: list[np.ndarray] = []
        for slope in slopes:  # This is Gram and Schmidt's method, for every candidate at once.
            own = unit_length(slope * roots)
            for other in earlier:
                own -= other * np.einsum("ij,ij->i", own, other)[:, None]
            size = np.linalg.norm(own, axis=1, keepdims=True)
            earlier.append(own / np.where(size > RANK_TOLERANCE, size, np.inf))
            left -= earlier[-1] * np.einsum("ij,ij->i", left, earlier[-1])[:, None]
        unit = np.maximum(np.abs(left).max(axis=1), 1e-300)
        found = unit * np.linalg.norm(left / unit[:, None], axis=1)
    return np.where(np.isfinite(found), found, np.inf)


def ranked(curve: Curve, rows: Rows, candidates: np.ndarray) -> np.ndarray:
    """Those at which the curve is defined, the best first, each within the bounds."""
    candidates = np.clip(candidates, curve.formula.lower, curve.formula.upper)
    found = scores(curve, rows, candidates)
    order = np.argsort(found, kind="stable")
    return candidates[order[np.isfinite(found[order])]]


def nearby(start: np.ndarray) -> np.ndarray:
    return start * (1 + NEARBY_SHARE * np.random.default_rng(0).uniform(-1, 1, (NEARBY_COUNT, len(start))))


def scattered(start: np.ndarray) -> np.ndarray:
    """Further off than `nearby`: each parameter is typically changed by a factor of e."""
    return start * np.exp(np.random.default_rng(0).standard_normal((NEARBY_COUNT, len(start))))


def rescaled(curve: Curve, start: np.ndarray) -> np.ndarray:
    """The start, and then the same with one nonlinear parameter or all of them in other units."""
    stepped = curve.movable & ~curve.linear
    choices = np.vstack([np.eye(len(start), dtype=bool)[stepped], stepped])
    factors = 10.0 ** np.arange(-DECADES, DECADES + 0.5, 0.5)[:, None, None]
    return np.vstack(
        [start, np.where(choices, np.where(start, start, 1.0) * factors, start).reshape(-1, len(start))]
    )


def _log_range(x: np.ndarray) -> tuple[float, float]:
    positive = np.log(x[x > 0]) if (x > 0).any() else np.zeros(1)
    return float(positive.min()), float(max(positive.max(), positive.min() + 0.01))


def _logistic4(x: np.ndarray, y: np.ndarray) -> Grid:
    """A steep curve must turn between two doses, so some midpoints follow the doses themselves."""
    low, high = _log_range(x)
    doses = np.unique(np.log(x[x > 0])) if (x > 0).any() else np.zeros(1)
    places = np.interp(np.linspace(0, 1, min(2 * len(doses) - 1, 17)), np.linspace(0, 1, len(doses)), doses)
    beyond = (high - low) * np.array([0.1, 0.3])
    rises = y[x > np.median(x)].sum() >= y.mean() * np.count_nonzero(x > np.median(x))
    return {
        "hill": (1 if rises else -1) * np.array([2, 5, 12, 30]) / (high - low),
        "ec50": np.exp([*places, *(low - beyond), *(high + beyond)]),
    }


def _michaelis_menten(x: np.ndarray, y: np.ndarray) -> Grid:
    low, high = _log_range(x)
    return {"km": np.exp(np.linspace(low - 3, high + 3, 30))}


def _exp_decay(x: np.ndarray, y: np.ndarray) -> Grid:
    """From a curve that barely bends to one that is over by the second value of x. It may grow instead."""
    values = np.unique(x)
    span, gap = (values[-1] - values[0], values[1] - values[0]) if len(values) > 1 else (1.0, 1.0)
    rates = np.append(np.geomspace(0.02 / span, 3 / gap, 30), -np.geomspace(0.02, 30, 12) / span)
    return {"rate": rates}


def _power_law(x: np.ndarray, y: np.ndarray) -> Grid:
    low, high = _log_range(np.abs(x))
    sizes = np.geomspace(0.1, 60, 16) / (high - low)
    return {"exponent": np.concatenate([sizes, -sizes, [-2, -1, 1, 2]])}


# For each named curve, values of its nonlinear parameters. They follow the units of x, and y's do not matter.
_GRIDS: dict[str, Callable[[np.ndarray, np.ndarray], Grid]] = {
    "logistic4": _logistic4,
    "michaelis_menten": _michaelis_menten,
    "exp_decay": _exp_decay,
    "power_law": _power_law,
}


def given_start(curve: Curve) -> np.ndarray:
    """A named curve's parameters need no start, and are zero here if they have none."""
    formula = curve.formula
    return np.clip([value or 0.0 for value in formula.start], formula.lower, formula.upper)


def _axis(values: np.ndarray, given: float | None, lower: float, upper: float) -> np.ndarray:
    """Any start that was given joins the grid. Bounds may ask for the other sign, as for a `hill` that is positive."""
    if values.max() < 0 <= lower or upper <= 0 < values.min():
        values = -values
    return np.unique(np.clip(values if given is None else np.append(values, given), lower, upper))


def argument_of(curve: Curve, rows: Rows) -> np.ndarray:
    """Of a named curve."""
    assert curve.formula.argument is not None
    return differentiated(curve.formula.argument, (), ())((), rows.inputs)[0]


def own_grid(curve: Curve, rows: Rows) -> np.ndarray:
    """A named curve's candidates."""
    formula, x = curve.formula, argument_of(curve, rows)
    if NAMED_CURVES[formula.name].is_of_amount and (x < 0).any():
        raise DataError(
            f"`{formula.name}` takes amounts, but `{formula.argument}` is as low as {np.nanmin(x):.3g}. "
            f"If it is a logarithm, write `{formula.name}(10^x)` or `{formula.name}(exp(x))`."
        )
    is_known = np.isfinite(x)
    if not is_known.any():
        return np.empty((0, len(formula.parameters)))
    if formula.name == "exp_decay" and np.abs(x[is_known]).min() > LARGEST_EXPONENT / 10 * (
        np.ptp(x[is_known]) or 1.0
    ):
        assert formula.argument is not None
        written = formula.argument.spelled_out()
        raise DataError(
            f"`exp_decay` gives the amplitude at zero, which is too far from values near {x[is_known].min():.6g}. "
            f"Subtract the start of the decay, as in `exp_decay({written} - min({written}))`."
        )
    grid = _GRIDS[formula.name](x[is_known], curve.transform.forward(rows.target)[is_known])
    axes = (
        _axis(grid[name], given, lower, upper) if name in grid else [value]
        for name, given, value, lower, upper in zip(
            formula.parameters, formula.start, given_start(curve), formula.lower, formula.upper
        )
    )
    return np.array(list(product(*axes)))


def own_starts(curve: Curve, rows: Rows, most: int) -> list[np.ndarray]:
    """Of a named curve: the best of its grid, and then the best that share no value with an earlier one."""
    left = ranked(curve, rows, own_grid(curve, rows))
    chosen: list[np.ndarray] = []
    while len(left) and len(chosen) < most:
        chosen.append(left[0])
        left = left[(left != left[0])[:, curve.movable & ~curve.linear].all(axis=1)][len(chosen) :]
    return chosen


def upright(curve: Curve, theta: np.ndarray) -> np.ndarray | None:
    """A logistic whose `top` is below its `bottom` is the same curve with those swapped and `hill` negated."""
    if curve.formula.name != "logistic4" or theta[0] <= theta[1]:
        return None
    bottom, top, ec50, hill = theta
    return np.array([top, bottom, ec50, -hill])
