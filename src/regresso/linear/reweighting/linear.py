"""The loop on a linear model with a ridge penalty or none, run to the minimum's last digits."""

from collections.abc import Callable

import numpy as np

from regresso.linalg.cholesky import solver_of
from regresso.linalg.conjugate_gradients import conjugate_gradients
from regresso.linalg.dataset import Data, Dataset
from regresso.linear.reweighting.coordinates import (
    WHITEN_FIRST,
    Coordinates,
    StandardisedData,
    scaled_coordinates,
    upper_median,
    whitened_coordinates,
)
from regresso.linear.reweighting.derivatives import Point
from regresso.linear.reweighting.loop import CHEAP_STEPS, Loop, Minimum
from regresso.linear.reweighting.matrices import ImplicitMatrix
from regresso.linear.reweighting.system import Fitted, MatrixOf, System
from regresso.linear.solution import Evidence
from regresso.objectives.objective import Objective, RowValues, ScaledObjective
from regresso.runtime.threads import blas_for_order, serial_blas

# A fit has converged when a step moves it by this share of the noise. A start needs only the second figure.
TOLERANCE, START_TOLERANCE = 1e-8, 1e-3
MAX_ITER = 100
# Past this many columns a factor is too costly, and Newton steps come from conjugate gradients, solved so far.
MOST_FACTORED = 3000
NEWTON_GOAL, NEWTON_PRODUCTS = 1e-6, 300
# Up to this many columns, waking the threads of BLAS costs more than they gain.
FEW_COLUMNS = 64
# The loop may take this many cheap steps, and one for every few columns, which cost about what Newton's method
# would. So whichever of the two is better, at most twice its time is spent.
LEAST_CHEAP_STEPS, COLUMNS_PER_CHEAP_STEP = 8, 2
# A Hessian of so few products takes less time than the calls of a step, so Newton's method goes from the start.
TINY_HESSIAN = 200_000
# The first fit is to targets that are drawn in to so many typical distances from their median. It is used if it
# leaves residuals of at least this share of that distance.
SAFE_SPREADS, LEAST_START_SCALE = 5, 1e-3
# The start is the fit to so many rows, and at least so many to a column, if all rows are several times as many.
PILOT_ROWS, PILOT_ROWS_PER_COLUMN, PILOT_SAVING = 20_000, 100, 4


def coordinates_for(data: Data, intercept: bool, ridge: np.ndarray | float = 0.0) -> Coordinates:
    if isinstance(data, Dataset) and data.n_features > MOST_FACTORED and np.ndim(ridge) < 2:
        return scaled_coordinates(data, intercept, ridge)
    return whitened_coordinates(data, intercept, ridge)


class LinearSystem(System):
    """The coordinates make the least-squares Hessian about the identity, times the rows' total weight."""

    def __init__(self, data: Data, matrix_of: MatrixOf, coordinates: Coordinates, max_iter: int) -> None:
        self.data, self.matrix_of, self.coordinates = data, matrix_of, coordinates
        size = coordinates.size
        affordable = min(LEAST_CHEAP_STEPS + size // COLUMNS_PER_CHEAP_STEP, max_iter // 2 * CHEAP_STEPS)
        # With fewer rows than twice the columns a scale goes to zero, or nearly, which only Newton can follow.
        is_tiny = data.count * size * size <= TINY_HESSIAN
        self.cheap_steps = affordable if data.count > 2 * size and not is_tiny else 0

    @classmethod
    def in_memory(cls, rows: StandardisedData, max_iter: int, most: int | None = None) -> "LinearSystem":
        """On the rows of positive weight, or on `most` of them."""
        positions, weights = rows.sample(most) if most else (None, rows.weights)
        matrix, targets = (
            rows.matrix(positions),
            rows.targets if positions is None else rows.targets[positions],
        )
        is_weighted = positions is not None or rows.data.weights is not None
        # The loop reads the design through the matrix alone.
        data = Dataset(np.empty((len(targets), 0)), targets, weights if is_weighted else None)
        return cls(data, lambda _: matrix, rows, max_iter)

    @classmethod
    def streamed(cls, data: Data, coordinates: Coordinates, max_iter: int) -> "LinearSystem":
        shift, transform, y_shift = coordinates.shift, coordinates.transform, coordinates.y_shift
        whiten_first = coordinates.condition > WHITEN_FIRST
        return cls(
            data.map(lambda part: Dataset(part.design, part.targets - y_shift, part.weights)),
            lambda part: ImplicitMatrix(part.design, shift, None, transform, whiten_first),
            coordinates,
            max_iter,
        )

    def magnitude(self, z: np.ndarray) -> float:
        return self.coordinates.magnitude(z)

    def penalty_gradient(self, z: np.ndarray) -> np.ndarray:
        return self.coordinates.penalty @ z

    def solve(self, right: np.ndarray) -> np.ndarray:
        return right / self.data.weight

    def reweighted(self, weights: RowValues) -> Callable[[np.ndarray], np.ndarray]:
        matrix_of, penalty = self.matrix_of, self.coordinates.penalty
        if self.coordinates.factor:
            return solver_of(self.data.reduce(lambda part: matrix_of(part).gram(weights(part))) + penalty)

        def product(z: np.ndarray) -> np.ndarray:
            sums = self.data.reduce(
                lambda part: matrix_of(part).rmatvec(weights(part) * matrix_of(part).matvec(z))
            )
            return sums + penalty @ z

        return lambda right: (
            conjugate_gradients(
                product,
                right,
                float(np.linalg.norm(right)),
                NEWTON_PRODUCTS,
                goal=NEWTON_GOAL,
                keep_last=True,
            ).x
        )

    def minimise(self, point: Point, tolerance: float, max_iter: int) -> Minimum:
        return Loop(self, point, point.mean_curvature(self)).run(tolerance, max_iter)

    def start(self, objective: Objective, rows: Dataset) -> Point:
        """For `rows` in memory: the least-squares fit to a safe target, if nearer to most rows than a constant."""
        coordinates, y = self.coordinates, rows.targets[:, 0]
        fitted, distance = Fitted.of(self, np.zeros(coordinates.size)), coordinates.spread
        if coordinates.orthogonal:  # Only then does one product give the fit.
            reach = SAFE_SPREADS * coordinates.spread
            safe = y.clip(-reach, reach) if objective.depends_on_residual else objective.first_target(rows)(y)
            found = Fitted.of(self, self.solve(self.matrix_of(rows).rmatvec(rows.weighted(safe))))
            left = upper_median(np.abs(y - found(rows)))
            if LEAST_START_SCALE * distance < left < distance or not objective.depends_on_residual:
                fitted, distance = found, left
        return Point(
            objective.at_scale(distance) if isinstance(objective, ScaledObjective) else objective, fitted
        )


def _with_room(objective: Objective, spread: float) -> Objective:
    """After an exact fit to some rows, the scale is too small for others, such as a rare level's, to move it."""
    if isinstance(objective, ScaledObjective) and objective.scale < TOLERANCE * spread:
        return objective.at_scale(LEAST_START_SCALE * spread)
    return objective


def minimise_linear(
    objective: Objective, data: Data, sample: StandardisedData, max_iter: int = MAX_ITER
) -> tuple[Point, Evidence]:
    """The minimum, in the coordinates of the `sample`, which is all of `data` unless that is a stream."""
    if isinstance(data, Dataset):
        system = LinearSystem.in_memory(sample, max_iter)
    else:
        system = LinearSystem.streamed(data, sample.coordinates, max_iter)
    if objective.depends_on_residual and not sample.spread:
        objective = objective.at_scale(0.0) if isinstance(objective, ScaledObjective) else objective
        return Point(objective, Fitted.of(system, np.zeros(sample.size))), Evidence(
            "lbfgs", "the target is constant"
        )
    most = max(PILOT_ROWS, PILOT_ROWS_PER_COLUMN * sample.size)
    with blas_for_order(sample.size) if sample.size > FEW_COLUMNS else serial_blas():
        if convex := objective.convex_start():
            start = Point(objective, minimise_linear(convex, data, sample, max_iter)[0].fitted)
        elif isinstance(system.data, Dataset) and data.count <= PILOT_SAVING * most:
            start = system.start(objective, system.data)
        else:
            pilot = LinearSystem.in_memory(sample, max_iter, min(most, len(sample.targets)))
            assert isinstance(pilot.data, Dataset)
            near = pilot.minimise(pilot.start(objective, pilot.data), START_TOLERANCE, max_iter).point
            start = Point(_with_room(near.objective, sample.spread), Fitted.of(system, near.fitted.z))
        found = system.minimise(start, TOLERANCE, max_iter)
    solver = (
        "lbfgs" if not found.reweighted else "newton" if sample.factor else "newton with conjugate gradients"
    )
    evidence = Evidence(
        solver,
        f"the {objective.name} loss is smooth",
        gradient_norm=found.move,
        iterations=int(np.ceil(found.steps)),
        converged=found.converged,
    )
    return found.point, evidence
