"""Columns that move together, and whose large curves mostly cancel each other.

What the rows show is an effect of their small difference. As two curves it cannot be read, and it grows without
sense as soon as one column moves alone. So the difference takes the place of one of the columns.
"""

from collections.abc import Collection

import numpy as np

from regresso.learners.auto.variables import Variable
from regresso.learners.terms.smooth import SmoothFit
from regresso.terms.expression import Expression

# Two curves cancel if their correlation is below this, and their covariance is this share of the fit's variance.
OPPOSED, LARGE_SHARE = -0.5, 0.02
# Two columns move together if a multiple of one leaves less than this share of the other's spread.
MOST_LEFT = 0.25
# A round multiple is easier to read, and may leave this many times as much as the best.
ROUNDING_COST = 1.1
# A row that lacks one of the two columns loses the other as well, so this share must have both.
LEAST_PRESENT = 0.95
ROWS = 5000


def _spread(x: np.ndarray) -> float:
    """A range that a few wild values do not move."""
    return float(np.ptp(np.quantile(x, [0.05, 0.95])))


def _difference(kept: Variable, other: Variable, fit: SmoothFit) -> Variable | None:
    inputs = fit.problem.training.rows(ROWS).inputs
    x, y = kept.expression.evaluate(inputs), other.expression.evaluate(inputs)
    is_present = ~np.isnan(x + y)
    x, y = x[is_present], y[is_present]
    if is_present.mean() < LEAST_PRESENT or not (_spread(x) and _spread(y)):
        return None
    slope = min(
        (sign * _spread(y) / _spread(x) for sign in (1, -1)), key=lambda slope: _spread(y - slope * x)
    )
    if not 0 < (left := _spread(y - slope * x)) < MOST_LEFT * _spread(y):
        return None
    rounded = (float(f"{slope:.{digits}g}") for digits in range(1, 18))
    slope = next(own for own in rounded if _spread(y - own * x) <= ROUNDING_COST * left)
    multiple = Expression("*", (Expression("number", value=abs(slope)), kept.expression))
    arguments = other.expression, kept.expression if abs(slope) == 1 else multiple
    return Variable(Expression("-" if slope > 0 else "+", arguments), "curve")


def difference_of_opposites(
    fit: SmoothFit, curves: list[Variable], dates: Collection[str]
) -> tuple[Variable, ...] | None:
    """Two of the `curves` of an additive fit, and the difference that could stand in for the second."""
    inputs, terms = (
        fit.problem.training.rows(ROWS).inputs,
        {term.identity: term for term in fit.problem.terms},
    )
    curves = [v for v in curves if v.expression.operation == "column" and not v.direction]
    if len(curves) < 2:
        return None
    covariances = np.cov([terms[v,].term.values(inputs).combine(fit.coef_of(terms[v,])) for v in curves])
    sizes = np.sqrt(covariances.diagonal())
    is_opposed = covariances < np.minimum(OPPOSED * np.outer(sizes, sizes), -LARGE_SHARE * fit.fitted.var())
    for pair in sorted(zip(*np.triu(is_opposed).nonzero()), key=covariances.__getitem__):
        kept, other = (curves[at] for at in sorted(pair, key=lambda at: -sizes[at]))
        are_alike = (kept.expression.name in dates) == (other.expression.name in dates)
        if are_alike and (difference := _difference(kept, other, fit)):
            return kept, other, difference
    return None
