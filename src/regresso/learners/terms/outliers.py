"""The rows that a robust fit treated as outliers."""

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.terms.fit import TermFit
from regresso.linalg.factor import EPS
from regresso.linear.robust.fit import FIT_ACCURACY, outlier_rule

# No more than this many are named, which bounds the size of the model file.
MOST_NAMED = 100_000


def outliers_of(fit: TermFit, rounding: float = 0.0) -> tuple[int, np.ndarray]:
    """How many there are, and the positions of the first of them among the training rows.

    A target that was itself computed brings its own `rounding`.
    """
    problem, training, residuals_of = fit.problem, fit.problem.training, fit.residuals_of
    y = problem.sample.targets[:, 0]
    fitted = y - fit.residuals
    # A fit that is zero everywhere still carries the rounding of the targets that it was solved from.
    typical = float(np.median(np.abs(y[y != 0]))) if y.any() else 0.0
    size = float(np.abs(fitted).max()) + abs(fit.intercept) + typical
    rounding += FIT_ACCURACY * float(np.ptp(fitted)) + 8 * EPS * size
    median, _, bound = outlier_rule(
        fit.residuals, training.sample.weights, round(fit.freedom), training.count, rounding
    )

    def of_part(rows: Rows) -> tuple[int, np.ndarray]:
        found = np.flatnonzero(np.abs(residuals_of.on(rows) - median) > bound)
        return len(found), (found if rows.positions is None else rows.positions[found])[:MOST_NAMED]

    return training.reduce(of_part, lambda a, b: (a[0] + b[0], np.append(a[1], b[1])[:MOST_NAMED]))
