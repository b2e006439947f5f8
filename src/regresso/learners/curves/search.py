"""The least-squares fit of a curve. It is searched for on a sample, and finished on more rows and then on all."""

import numpy as np

from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.errors import DataError, counted, listing
from regresso.learners.curves import starts
from regresso.learners.curves.knots import KINKS, knots_of
from regresso.learners.curves.passes import Curve, problem_of
from regresso.learners.curves.waves import waves_of
from regresso.linear.nonlinear.kinks import on_a_kink
from regresso.linear.nonlinear.polish import CONVERGED_OFFSET, Minimum, polish
from regresso.linear.nonlinear.problem import Linearisation, Problem, determined, lengths
from regresso.linear.nonlinear.symmetry import nearest_twin
from regresso.linear.nonlinear.trust_region import descend
from regresso.terms.derivatives import addends

# The search takes so many rows. Each later sample is larger by the factor, and is skipped unless all rows are
# larger than it by the second factor.
SEARCH_ROWS, GROWTH, LEAST_SAVING = 2000, 16, 4
# More rows confirm a sample's fit if each standard error times the root of the rows changes by under the first factor,
# and each parameter by under the second share of that. This is six standard errors of the smallest sample.
MOST_CHANGE, MOST_MOVE = 2, 6 / SEARCH_ROWS**0.5
# The trust region hands over to polishing once a step moves the fit by this share of the residuals.
NEAR = 1e-4
# Polishing ends at the first share. On a long table, where each pass costs more, it ends at the second: the step
# that is then taken gains as many digits again as the root of the rows has.
TOLERANCE, LONG_TOLERANCE, LONG_ROWS = 1e-13, 1e-7, 50_000
MOST_STEPS = 200
# A route that steps the linear parameters too goes so far before they are solved for.
PLAIN_STEPS = 30
# A later route wins only if its residuals are shorter by this share, so equal minima keep the first.
CLEARLY_LOWER = 1e-7
# A named curve is fitted from so many points of its grid, and a start is rescaled so many times at most.
OWN_STARTS, MOST_RESCALINGS = 2, 3
# A knot is fitted from so many of the dips along its range, and all knots are scanned so many times at most.
DIPS, MOST_SCANS = 3, 5


def _is_sound(problem: Problem, found: Minimum) -> bool:
    """Has it converged to a point at which the rows determine every free parameter?"""
    free = problem.free(found.point)
    return found.is_within(NEAR) and found.point.span(free)[0].shape[1] == free.sum()


def _polished(curve: Curve, problem: Problem, point: Linearisation, tolerance: float) -> Minimum:
    found = polish(problem, point, tolerance)
    has_kinks = any(curve.formula.expression.uses(operation) for operation in KINKS)
    is_stuck = has_kinks and not found.is_within(max(tolerance, CONVERGED_OFFSET))
    return (is_stuck and on_a_kink(problem, found.point, tolerance)) or found


def as_meant(curve: Curve, problem: Problem, point: Linearisation) -> Linearisation:
    """Of the sets of parameters that give this very curve, the one that their names or their start ask for."""
    if not curve.formula.name:
        stepped = curve.named(~curve.linear)
        terms = [
            [curve.formula.parameters.index(name) for name in term.columns() if name in stepped]
            for term in addends(curve.formula.expression)
        ]
        return nearest_twin(problem, point, starts.given_start(curve), terms)
    upright = starts.upright(curve, point.theta)
    twin = None if upright is None else problem.linearise(problem.clipped(upright))
    return twin if twin and twin.size <= (1 + CLEARLY_LOWER) * point.size + point.rounding else point


def is_lower(point: Linearisation, than: Linearisation) -> bool:
    return point.size < (1 - CLEARLY_LOWER) * than.size - than.rounding


class _Search:
    """Keeps the lowest point that any route has reached."""

    def __init__(self, curve: Curve, training: Training) -> None:
        self.curve, self.problem = curve, problem_of(curve, training)
        self.training, self.few, self.knots = training, training.rows(starts.SCORED_ROWS), knots_of(curve)
        self.best: Linearisation | None = None
        self.steps, self.waves = 0, waves_of(curve)

    def follow(self, theta: np.ndarray, plainly: bool = False) -> None:
        if plainly:
            if (point := descend(self.problem, theta, NEAR, PLAIN_STEPS, separate=False)[0]) is None:
                return
            theta = point.theta
        point, steps = descend(self.problem, theta, NEAR, MOST_STEPS)
        if point and (self.best is None or is_lower(point, self.best)):
            self.best, self.steps = point, steps

    def finished(self, tolerance: float) -> Minimum | None:
        best = self.best and as_meant(self.curve, self.problem, self.best)
        return _polished(self.curve, self.problem, best, tolerance) if best else None

    def from_given(self, start: np.ndarray) -> None:
        """Either route can end in a valley that the other avoids, and so can a start that is a little off."""
        curve = self.curve
        self._along_knots(start)
        self.follow(start)
        if not (curve.movable & ~curve.linear).any():
            return
        if curve.linear.any():
            self.follow(start, plainly=True)
        for theta in starts.ranked(curve, self.few, starts.nearby(start))[:1]:
            self.follow(theta)
        self._along_waves(start)
        self._in_other_units(start)
        for _ in range(MOST_SCANS):
            if best := self.best:
                self._along_knots(best.theta)
            if self.best is best:
                return

    def _along_knots(self, theta: np.ndarray) -> None:
        for knot in self.knots:
            rows = self.training.rows(SEARCH_ROWS)
            candidates = knot.moved(self.curve, theta, rows)
            found = np.pad(starts.scores(self.curve, rows, candidates), 1, constant_values=np.inf)
            dips = np.flatnonzero((found[1:-1] < found[:-2]) & (found[1:-1] <= found[2:]))
            for at in dips[np.argsort(found[1:-1][dips])][:DIPS]:
                self.follow(candidates[at])

    def _along_waves(self, start: np.ndarray) -> None:
        """A frequency moves only to a valley that is lower than chance would make the best of so many."""
        for wave in self.waves:
            theta = self.best.theta if self.best else start
            candidates = wave.moved(self.curve, theta, self.few)
            if not len(better := starts.ranked(self.curve, self.few, candidates)):
                continue
            earlier = self.best, self.steps
            self.follow(better[0])
            by_chance = np.exp(-np.log(len(candidates)) / self.training.count)
            if self.best and earlier[0] and self.best.size > by_chance * earlier[0].size:
                self.best, self.steps = earlier

    def _in_other_units(self, start: np.ndarray) -> None:
        """A start such as 1 may be many powers of ten off. A sound fit stands unless a rescaled start beats it."""
        for _ in range(MOST_RESCALINGS):
            candidates = starts.rescaled(self.curve, start)
            # An angle in other units would only turn the wave into noise.
            angular = [at for wave in self.waves for at in wave.places]
            candidates[:, angular] = (self.best.theta if self.best else start)[angular]
            if self.best and _is_sound(self.problem, Minimum.at(self.problem, self.best)):
                candidates[0] = self.best.theta
            better = starts.ranked(self.curve, self.few, candidates)
            if not len(better) or np.array_equal(better[0], candidates[0]):
                return
            self.follow(start := better[0])


def undefined(curve: Curve, theta: np.ndarray, training: Training) -> DataError:
    """Why the curve cannot be fitted from these parameters."""

    def of_part(rows: Rows) -> tuple[int, list[Rows]]:
        wrong = np.flatnonzero(~np.isfinite(curve.residuals(theta, rows)))
        return len(wrong), [rows.take(wrong[:1])] * bool(len(wrong))

    count, examples = training.reduce(of_part, lambda a, b: (a[0] + b[0], a[1] or b[1]))
    if not count:
        return DataError(
            "The curve is too large to compute. Choose a `start` nearer to the data, or give `bounds`."
        )
    where = ", ".join(f"`{name}` is {examples[0].inputs[name][0]:.6g}" for name in curve.formula.columns())
    values = listing(f"{name}={value:.6g}" for name, value in zip(curve.formula.parameters, theta))
    remedy = "Choose another `start`, or drop those rows."
    return DataError(
        f"The curve is undefined or infinite in {counted(count, 'row')}, such as where {where}, at {values}. {remedy}"
    )


def search(curve: Curve, training: Training, tolerance: float, known: np.ndarray | None = None) -> Minimum:
    """By every route, and from a `known` fit to other rows."""
    found, start = _Search(curve, training), starts.given_start(curve)
    if curve.formula.name:
        own = starts.own_starts(curve, found.few, OWN_STARTS)
        for theta in [*own, *([] if known is None else [known])]:
            found.follow(theta)
        start = own[0] if own else start
    else:
        if known is not None:
            found.follow(known)
        found.from_given(start)
    if (minimum := found.finished(tolerance)) is None:
        raise undefined(curve, start, training)
    return Minimum(minimum.point, minimum.step, minimum.move, minimum.steps + found.steps)


def resumed(curve: Curve, training: Training, theta: np.ndarray, tolerance: float) -> Minimum | None:
    """From a fit to other rows or weights. None if the curve is undefined there."""
    problem = problem_of(curve, training)
    if (point := problem.linearise(theta)) is None:
        return None
    if (found := polish(problem, point, tolerance, patience=1)).is_within(max(tolerance, NEAR**2)):
        return found
    nearer = descend(problem, found.point.theta, NEAR, MOST_STEPS)[0]
    return _polished(curve, problem, nearer or found.point, tolerance)


def _confirms(curve: Curve, earlier: Minimum, later: Minimum) -> bool:
    """Do more rows show the curve that a sample did? It may have missed a narrow peak, or taken noise for a faint one.

    The nonlinear parameters must have moved little, and have standard errors that fell as the root of the rows.
    """
    old, new = (
        own.point.size * lengths(determined(own.point.jacobian * curve.movable)[1].T)
        for own in (earlier, later)
    )
    moves = np.abs(later.point.theta - earlier.point.theta)
    is_same = (new <= MOST_CHANGE * old) & (old <= MOST_CHANGE * new) & (moves <= MOST_MOVE * old)
    is_exact = later.point.size <= later.point.rounding / NEAR
    return is_exact or (later.is_within(NEAR) and bool((is_same | curve.linear).all()))


def least_squares(curve: Curve, training: Training) -> Minimum:
    stages, size = [], SEARCH_ROWS
    while size * LEAST_SAVING <= training.count and size < training.sample.count:
        stages.append((training.subsample(size), NEAR))
        size *= GROWTH
    stages.append((training, LONG_TOLERANCE if training.count > LONG_ROWS else TOLERANCE))
    found = search(curve, *stages[0])
    for rows, tolerance in stages[1:]:
        later = resumed(curve, rows, found.point.theta, tolerance)
        # A long table is not searched again for a fit that has no minimum to find on its sample either.
        is_hopeless = (
            rows.count > LONG_ROWS and later and not (later.is_within(NEAR) or found.is_within(NEAR))
        )
        if later and (is_hopeless or _confirms(curve, found, later)):
            found = later
        else:
            found = search(curve, rows, tolerance, later.point.theta if later else None)
    return found
