"""Penalised terms under any objective: the loop, in turn with updates of the smoothness.

The smoothness is tuned on the working least-squares problem of Fisher scoring, whose noise is of just the size
that the estimate has (Gu's performance iteration). For a loss of the residual its weights never change, so the
design is reduced only once.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.moments import Moments
from regresso.linear.glm.passes import Likelihood
from regresso.linear.glm.separation import Movement
from regresso.linear.glm.start import constant_start
from regresso.linear.reweighting.derivatives import Point
from regresso.linear.reweighting.loop import CHEAP_STEPS, Loop
from regresso.linear.reweighting.matrices import ImplicitMatrix
from regresso.linear.reweighting.system import Fitted, System
from regresso.linear.smoothing.least_squares import PenalisedLeastSquares
from regresso.linear.solution import Separation
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective, RowValues
from regresso.validation.scores import root_mean_square

# The fit has converged when a step would move it by this share of its own statistical error.
TOLERANCE = 0.05
# Between updates of the smoothness the fit only has to keep up, so it takes this many steps; at the end, up to
# the second figure.
STEPS_BETWEEN, LAST_STEPS = 2, 100
# The smoothness has settled when an update, with the steps after it, moves the fit by so many tolerances.
SETTLED = 3
# Where most targets are tied the noise shrinks with the fit's error, so no step is small beside it. Such a fit
# has converged if its steps are under this share of the target's spread.
NEGLIGIBLE = 1e-4
# Moments cannot tell noise under this share of the target's spread from none.
LEAST_NOISE = 1e-7
# A family's start is reweighted up to so many times, until it is within this share of the noise from its minimum.
FAMILY_START_STEPS, NEAR_START = 10, 0.1
# Rows that seem to run off are followed for up to so many steps.
SEPARATING_STEPS = 12


class SmoothSystem(System):
    """The variables are the constant, the dense terms' modes and the fine coefficients.

    The penalty is that of the `working` problem times the mean `curvature` by which its target was made.
    """

    def __init__(self, data: Data, working: PenalisedLeastSquares) -> None:
        self.data, self.working, self.curvature = data, working, 1.0
        self._width = len(working.centre)
        self._shift = working.moments.shift[: self._width] * working.centred
        blocks = [prior.matrix for prior in working.posterior.priors]
        blocks = [np.array([[float(working.centred)]]), *blocks, sparse.eye_array(len(working.fine_coef))]
        self._transform = transform = sparse.csr_array(sparse.block_diag(blocks))
        shift = self._shift if self._shift.any() else None
        self.matrix_of = lambda part: ImplicitMatrix(part.design, shift, None, transform, False)
        moments = working.moments
        self.spread = float(moments.yy[0, 0] / moments.weight) ** 0.5
        self._magnitude = abs(float(moments.mean[-1])) + self.spread

    def magnitude(self, z: np.ndarray) -> float:
        return self._magnitude

    def _split(self, z: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        end = len(z) - len(self.working.fine_coef)
        return float(z[0]), z[1:end], z[end:]

    def _mode_means(self) -> np.ndarray:
        moments = self.working.posterior.moments
        offset = (moments.shift[: self._width] - self._shift) + moments.offset[: self._width]
        return self.working.posterior.to_modes(offset)

    def start(self) -> np.ndarray:
        """The solution of the working problem."""
        modes = self.working.posterior.mean
        return np.concatenate(
            [[self.working.level - self._mode_means() @ modes], modes, self.working.fine_coef]
        )

    def within_active_modes(self, z: np.ndarray) -> np.ndarray:
        constant, modes, fine = self._split(z)
        kept = modes * self.working.posterior.is_active
        return np.concatenate([[constant + self._mode_means() @ (modes - kept)], kept, fine])

    def solution(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """The intercept and the coefficients."""
        parameters = self._transform @ z
        return float(parameters[0] - self._shift @ parameters[1:][: self._width]), parameters[1:]

    def penalty_gradient(self, z: np.ndarray) -> np.ndarray:
        _, modes, fine = self._split(z)
        parts = [0.0], modes / self.working.posterior.mode_variances, fine * self.working.fine_precision()
        return self.curvature * np.concatenate(parts)

    def solve(self, right: np.ndarray) -> np.ndarray:
        (total, modes, fine), means = self._split(right), self._mode_means()
        level, modes, fine = self.working.solve(total, modes - total * means, fine)
        return np.concatenate([[level - means @ modes], modes, fine]) * self.information

    @property
    def information(self) -> float:
        """The mean of the working problem's weights, over that of the rows' own."""
        return self.working.moments.weight / self.data.weight

    @property
    def mean_leverage(self) -> float:
        return float(1 + self.working.degrees_of_freedom().sum()) / self.data.count

    def smooth(self, values: RowValues) -> RowValues:
        """The terms' fit to some `values`, which are worked out from the real targets and not the working ones."""
        return self.working.smooth(
            self.data.map(lambda part: Dataset(part.design, values(part), part.weights))
        )

    def limit_penalty(self, point: Point, sample: Dataset) -> None:
        """As a fit nears exactness its scores fade beside its curvature, until even the widest prior outweighs them."""
        objective, y, fitted = point.on(sample)
        if objective.depends_on_residual and self.spread:
            size = root_mean_square(objective.score(y, fitted), sample.weights)
            self.curvature = min(self.curvature, size / (LEAST_NOISE * self.spread))

    def linearise(self, point: Point, curvature: float) -> None:
        """Make the working problem that of Fisher scoring at a point."""
        old = self.working
        data = self.data.map(lambda part: point.working(part, curvature))
        old.set_fine(self._split(point.fitted.z)[2])
        if point.objective.depends_on_residual:
            self.curvature = curvature
            old.retarget(data)
        else:
            self.working = PenalisedLeastSquares(
                data, old.posterior.priors, old.fine, old.centred, old.posterior.design_effect
            )


@dataclass(frozen=True)
class SmoothMinimum:
    """`working` is the least-squares problem whose solution this is, and `curvature` divides its scores."""

    intercept: float
    coef: np.ndarray
    objective: Objective
    working: PenalisedLeastSquares
    curvature: float = 1.0
    steps: float = 0.0
    converged: bool = True
    separation: Separation | None = None


def _family_start(system: SmoothSystem, family: Family, sample: Dataset) -> Point:
    """The working problem's solution, unless a constant is better, as when that problem ignored an offset."""
    z = system.start()
    starts = [z]
    if system.working.centred:
        starts.append(
            np.append(constant_start(Likelihood(sample, family, True, None))[0], np.zeros(len(z) - 1))
        )
    own, matrix = family.on(sample), system.matrix_of(sample)

    def loss(z: np.ndarray) -> float:
        fitted = matrix.matvec(z)
        if own.can_leave_range and sample.weighted(own.excess(fitted)).any():
            return np.inf
        return float(sample.weighted(own.loss(sample.targets[:, 0], fitted)).sum())

    return Point(family, Fitted.of(system, min(starts, key=loss)))


def _finish_family(system: SmoothSystem, point: Point, moments: Moments) -> tuple[Point, Separation | None]:
    """Steps that run off gain too little for the loop to go on, so they are followed until their cause is plain."""
    family = point.objective
    assert isinstance(family, Family)
    for _ in range(SEPARATING_STEPS):
        step = Fitted.of(system, system.solve(point.descent(system)[0][:-1]) / system.information)
        movement = Movement.of(system.data, family, point.fitted, step)
        if not movement.runs_off:
            break
        if movement.is_separation:
            change = system.solution(step.z)[1][: moments.n_features]
            return point, movement.separation(change, moments, system.working.centred)
        point = Loop(system, point, system.information).run(0.0, 1 / CHEAP_STEPS).point
        system.linearise(point, 1.0)
        system.working.tune(0)
    return point, None


def minimise_smooth(
    objective: Objective, data: Data, sample: Dataset, first: PenalisedLeastSquares, updates: int
) -> SmoothMinimum:
    """From the solution of a `first` working problem, with up to so many `updates` of the smoothness.

    The `sample` is `data` itself, unless that is a stream.
    """
    system = SmoothSystem(data, first)
    steps, has_settled = 0.0, False
    if isinstance(objective, Family):
        point = _family_start(system, objective, sample)
        # The first problem's weights were not the family's, so its fit is not yet one to tune on.
        for _ in range(FAMILY_START_STEPS):
            system.linearise(point, 1.0)
            system.working.tune(0)
            found = Loop(system, point, system.information).run(NEAR_START, STEPS_BETWEEN / CHEAP_STEPS)
            point, steps = found.point, steps + found.steps
            if found.converged:
                break
    else:
        fitted = Fitted.of(system, system.start())
        point = Point(objective.scaled_to(sample.targets[:, 0] - fitted(sample), sample.weights), fitted)
    for update in range(max(updates, 1)):
        point = Point(point.objective.adapted(sample, point.fitted, system.smooth), point.fitted)
        if isinstance(point.objective, Family):
            point = Point(point.objective.estimated(data, sample, point.fitted), point.fitted)
        before, curvature = point.fitted(sample), point.mean_curvature(system, system.mean_leverage)
        system.linearise(point, curvature)
        system.limit_penalty(point, sample)
        system.working.tune(min(updates, 1))
        # As a share of the noise, a fit's statistical error is about the root of its rows' mean leverage.
        tolerance = TOLERANCE * system.mean_leverage**0.5
        is_last = has_settled or update + 1 >= updates
        point = Point(point.objective, Fitted.of(system, system.within_active_modes(point.fitted.z)))
        budget = (LAST_STEPS if is_last else STEPS_BETWEEN) / CHEAP_STEPS
        found = Loop(system, point, curvature).run(tolerance, budget)
        point, steps = found.point, steps + found.steps
        moved = root_mean_square(point.fitted(sample) - before, sample.weights)
        has_settled = (
            moved**2 * system.information <= (SETTLED * tolerance) ** 2 * system.working.posterior.noise
        )
        if is_last:
            break
    system.linearise(point, curvature)
    system.working.tune(0)
    separation = None
    if isinstance(objective, Family):
        point, separation = _finish_family(system, point, first.moments)
    converged = found.converged or found.move * found.noise <= NEGLIGIBLE * system.spread
    intercept, coef = system.solution(point.fitted.z)
    return SmoothMinimum(
        intercept, coef, point.objective, system.working, curvature, steps, converged, separation
    )
