"""The profiles of a curve's parameters under least squares."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import stdtrit

from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.inference.profiles import Branch, ParameterProfile
from regresso.inference.wald import NORMAL_DOF
from regresso.learners.curves.fit import CurveFit, refitted
from regresso.learners.curves.knots import knots_of
from regresso.learners.curves.passes import Curve, problem_of
from regresso.learners.curves.search import is_lower
from regresso.learners.curves.starts import scores
from regresso.linear.nonlinear.polish import Minimum
from regresso.linear.nonlinear.problem import Linearisation, Problem, determined, lengths
from regresso.linear.nonlinear.profiling import Elsewhere, profile_of

# A profile has a point at the first level, and is traced as far as the second. Past that it goes on straight.
USUAL_LEVEL, HIGHEST_LEVEL = 0.95, 0.999
# A profile takes dozens of passes. Past so many rows it is traced on the second figure of them.
MOST_ROWS, SAMPLE_ROWS = 5000, 1000
# The noise must be so many times its own rounding for a rise in the sum of squares to be measured.
LEAST_ROUNDINGS = 1000
# At each point of a profile, a knot is tried in as many places as make so many cells, and at least the second figure.
SCANNED_CELLS, FEWEST_PLACES = 20_000, 8
# A profile may come upon a lower valley. The fit then moves there, so many times at most.
MOST_MOVES = 3

Profiles = tuple[ParameterProfile | None, ...]


def _on_a_sample(fit: CurveFit, noise: float) -> tuple[Training, np.ndarray] | None:
    """Rows that lie on the curve, and for each parameter the noise that gives it the standard error of all rows.

    A profile bends mostly because the curve does, which these rows show. The residuals' own part in that fades as
    one over the root of their number.
    """
    curve, exact = fit.curve, fit.curve.through(fit.theta, fit.training.rows(SAMPLE_ROWS))
    point = problem_of(curve, exact).linearise(fit.theta)
    if point is None or (bread := determined(point.jacobian * curve.movable)[1]).shape[1] < fit.rank:
        return None
    with np.errstate(invalid="ignore"):
        return exact, noise * lengths(fit.bread.T) / lengths(bread.T)


def _likely_knots(curve: Curve, rows: Rows, best: Linearisation, rise: float) -> list[tuple[int, np.ndarray]]:
    """Each knot's place, and its values that lengthen the residuals by less than the `rise`, at right angles."""
    found, most = [], max(SCANNED_CELLS // rows.count, FEWEST_PLACES)
    for knot in knots_of(curve):
        candidates = knot.moved(curve, best.theta, rows)
        is_likely = scores(curve, rows, candidates) * rows.count**0.5 < np.hypot(best.size, rise)
        values = candidates[is_likely, knot.at]
        found.append((knot.at, values[:: len(values) // most + 1]))
    return found


def _other_knots(
    held: Curve, rows: Rows, knots: list[tuple[int, np.ndarray]], theta: np.ndarray
) -> list[np.ndarray]:
    found = []
    for at, values in knots:
        if held.movable[at]:
            candidates = np.tile(theta, (1 + len(values), 1))
            candidates[1:, at] = values
            best = int(scores(held, rows, candidates).argmin())
            found += [candidates[best]] * bool(best)
    return found


class _Lowest:
    """Watches the passes of a problem for the lowest `point`."""

    def __init__(self, problem: Problem, point: Linearisation) -> None:
        self.problem, self.point = problem, point

    def linearise(self, theta: np.ndarray) -> Linearisation | None:
        found = self.problem.linearise(theta)
        if found and found.size < self.point.size and (self.problem.clipped(theta) == theta).all():
            self.point = found
        return found


def _traced(fit: CurveFit, noise: float, dof: float) -> tuple[Profiles, np.ndarray | None]:
    """The profiles, and any parameters met on the way that fit better."""
    curve, training, best = fit.curve, fit.training, fit.minimum
    noises, is_linear = np.full(len(fit.theta), noise), (curve.linear == curve.movable).all()
    if not (best and best.converged):
        return (), None
    if training.count > MOST_ROWS:
        if not (found := _on_a_sample(fit, noise)):
            return (), None
        training, noises = found
    problem = problem_of(curve, training)
    if training is not fit.training and (point := problem.linearise(fit.theta)):
        best = Minimum.at(problem, point)
    if (is_linear and not problem.is_bounded) or np.nanmin(noises) < LEAST_ROUNDINGS * best.point.rounding:
        return (), None
    usual, highest = stdtrit(dof, (1 + np.array([USUAL_LEVEL, HIGHEST_LEVEL])) / 2).tolist()
    knots = _likely_knots(curve, training.sample, best.point, highest * float(np.nanmax(noises)))

    def elsewhere(at: int) -> Elsewhere | None:
        if not knots:
            return None
        return partial(
            _other_knots, curve.holding(np.arange(len(noises)) == at, fit.theta), training.sample, knots
        )

    lowest = _Lowest(problem, best.point)
    watched = replace(problem, linearise=lowest.linearise)
    profiles = tuple(
        profile_of(watched, best, at, float(noises[at]), usual, highest, elsewhere(at)) if is_traced else None
        for at, is_traced in enumerate(curve.movable & ~fit.undetermined & ~fit.moving)
    )
    return profiles, lowest.point.theta if is_lower(lowest.point, best.point) else None


def profiled(fit: CurveFit, known_noise: float | None) -> tuple[CurveFit, Profiles]:
    """A fit of least squares, or a better one that its profiles came upon, with those.

    They are empty where the intervals are better taken from the standard errors, or are the same.
    """
    for moves in range(MOST_MOVES + 1):
        if not (noise := known_noise or fit.noise):
            return fit, ()
        profiles, lower = _traced(fit, noise, NORMAL_DOF if known_noise else fit.dof)
        if (
            lower is None
            or moves == MOST_MOVES
            or not is_lower((better := refitted(fit, lower)).point, fit.point)
        ):
            break
        fit = better
    return fit, profiles


def within_bounds(fit: CurveFit, stderrs: np.ndarray) -> Profiles:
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
