"""The profiles of a curve's parameters under least squares."""

from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from regresso.data.training import Training
from regresso.inference.profiles import Branch, ParameterProfile
from regresso.learners.curves.fit import CurveFit
from regresso.learners.curves.passes import problem_of
from regresso.linear.nonlinear.polish import Minimum
from regresso.linear.nonlinear.problem import determined, lengths
from regresso.linear.nonlinear.profiling import profile_of

# A profile has a point at the first level, and is traced as far as the second. Past that it goes on straight.
USUAL_LEVEL, HIGHEST_LEVEL = 0.95, 0.999
# A profile takes dozens of passes. Past so many rows it is traced on the second figure of them.
MOST_ROWS, SAMPLE_ROWS = 5000, 1000
# The noise must be so many times its own rounding for a rise in the sum of squares to be measured.
LEAST_ROUNDINGS = 1000


def _on_a_sample(fit: CurveFit, noise: float) -> tuple[Training, np.ndarray] | None:
    """Rows that lie on the curve, and for each parameter the noise that gives it the standard error of all rows.

    A profile bends mostly because the curve does, which these rows show. The residuals' own part in that fades as
    one over the root of their number.
    """
    curve, rows = fit.curve, fit.training.rows(SAMPLE_ROWS)
    fitted = curve.function(())(fit.theta, rows.inputs)[0]
    exact = Training.in_memory(replace(rows, target=curve.transform.backward(fitted)))
    point = problem_of(curve, exact).linearise(fit.theta)
    if point is None or (bread := determined(point.jacobian * curve.movable)[1]).shape[1] < fit.rank:
        return None
    with np.errstate(invalid="ignore"):
        return exact, noise * lengths(fit.bread.T) / lengths(bread.T)


def profiles_of(fit: CurveFit, noise: float, dof: float) -> tuple[ParameterProfile | None, ...]:
    """Empty where the intervals are better taken from the standard errors, or are the same."""
    curve, training, best = fit.curve, fit.training, fit.minimum
    noises, is_linear = np.full(len(fit.theta), noise), (curve.linear == curve.movable).all()
    if not (best and fit.converged):
        return ()
    if training.count > MOST_ROWS:
        if not (found := _on_a_sample(fit, noise)):
            return ()
        training, noises = found
    problem = problem_of(curve, training)
    if training is not fit.training and (point := problem.linearise(fit.theta)):
        best = Minimum.at(problem, point)
    if (is_linear and not problem.is_bounded) or np.nanmin(noises) < LEAST_ROUNDINGS * best.point.rounding:
        return ()
    usual, highest = stdtrit(dof, (1 + np.array([USUAL_LEVEL, HIGHEST_LEVEL])) / 2).tolist()
    return tuple(
        profile_of(problem, best, at, float(noises[at]), usual, highest) if is_traced else None
        for at, is_traced in enumerate(curve.movable & ~fit.undetermined)
    )


def within_bounds(fit: CurveFit, stderrs: np.ndarray) -> tuple[ParameterProfile | None, ...]:
    """Straight profiles, which give the intervals of the standard errors but stop at any bounds."""
    formula, found = fit.curve.formula, []
    for value, stderr, *ends in zip(fit.theta, stderrs, formula.lower, formula.upper):
        lower, upper = (
            Branch(
                np.zeros(1), np.array([value]), np.array([side * stderr]), end if np.isfinite(end) else None
            )
            for side, end in zip((-1, 1), ends)
        )
        found.append((lower, upper) if stderr > 0 and np.isfinite(ends).any() else None)
    return tuple(found) if any(found) else ()
