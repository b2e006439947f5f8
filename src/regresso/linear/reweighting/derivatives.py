"""The passes of the loop: an objective's gradient and curvature at a fit, and its slope along a step."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import norm

from regresso.linalg.dataset import Dataset
from regresso.linear.reweighting.system import Fitted, System, held
from regresso.objectives.objective import Objective, RowValues, ScaledObjective

# Few rows, or none, may lie where the loss bends. Its mean curvature is then taken as this share of the cautious one.
LEAST_CURVATURE = 0.25


@dataclass(slots=True)
class Point:
    """A fit, with the objective at the scale that goes with it. It can be sent to where a part lies."""

    objective: Objective
    fitted: Fitted

    @property
    def scale(self) -> float | None:
        return self.objective.scale if isinstance(self.objective, ScaledObjective) else None

    def moved(self, step: Fitted, scale_step: float, share: float) -> "Point":
        objective = self.objective
        if isinstance(objective, ScaledObjective):
            objective = objective.at_scale(objective.scale + share * scale_step)
        return Point(objective, self.fitted.plus(step, share))

    def on(self, part: Dataset) -> tuple[Objective, np.ndarray, np.ndarray]:
        """The objective, the targets and the fitted values of a part."""
        return self.objective.on(part), part.targets[:, 0], self.fitted(part)

    def working(self, part: Dataset, curvature: float) -> Dataset:
        return self.objective.on(part).working(part, self.fitted(part), curvature)

    def _scores(self, part: Dataset) -> tuple[np.ndarray, np.ndarray, float]:
        """A part's scores, the same times their weights, and how fast its loss falls as the scale rises."""
        objective, y, fitted = self.on(part)
        score = objective.score(y, fitted)
        weighted = part.weighted(score)
        if isinstance(objective, ScaledObjective):
            return score, weighted, objective.scale_descent(score, weighted, part.weight)
        return score, weighted, 0.0

    def descent(self, system: System) -> tuple[np.ndarray, float]:
        """Minus the gradient in the variables and then the scale, and the weighted sum of squared scores."""

        def of_part(part: Dataset) -> np.ndarray:
            score, weighted, in_scale = self._scores(part)
            return np.concatenate(
                [self.fitted.matrix_of(part).rmatvec(weighted), [in_scale, weighted @ score]]
            )

        sums = system.data.reduce(of_part)
        sums[:-2] -= system.penalty_gradient(self.fitted.z)
        return sums[:-1], float(sums[-1])

    def slope(self, system: System, step: Fitted, scale_step: float) -> float:
        """How fast the penalised objective rises here along a step. In memory that needs no product with the design."""

        def of_part(part: Dataset) -> float:
            _, weighted, in_scale = self._scores(part)
            return float(weighted @ step(part)) + scale_step * in_scale

        return float(system.penalty_gradient(self.fitted.z) @ step.z) - system.data.reduce(of_part)

    def mean_curvature(self, system: System, leverage: float = 0.0) -> float:
        """What a new row's would be, where the rows of the fit have this mean `leverage`.

        A fit draws its own rows to where the loss bends most, which Huber's correction takes out again.
        """

        def of_part(part: Dataset) -> tuple[np.ndarray, float]:
            objective, y, fitted = self.on(part)
            exact, cautious = objective.curvature(y, fitted), objective.cautious_curvature(y, fitted)
            # An exact fit has curvatures whose squares would overflow, which BLAS's norm avoids.
            rooted = exact if part.weights is None else np.sqrt(part.weights) * exact
            length = norm(rooted, check_finite=False) if leverage else 0.0
            return np.array([part.weighted(exact).sum(), part.weighted(cautious).sum()]), length

        sums, length = system.data.reduce(of_part, lambda a, b: (a[0] + b[0], np.hypot(a[1], b[1])))
        mean, cautious = sums / system.data.weight
        if mean > 0 and self.objective.depends_on_residual:
            mean /= 1 + leverage * ((length / mean) ** 2 / system.data.weight - 1)
        return float(max(mean, LEAST_CURVATURE * cautious)) or 1.0

    def newton_weights(self, system: System, damping: float) -> RowValues:
        """The rows' weights in a Newton step. A `damping` of 1 is safe, and one of 0 is fast near the minimum."""

        def weights(part: Dataset) -> np.ndarray:
            objective, y, fitted = self.on(part)
            exact = np.maximum(objective.curvature(y, fitted), 0.0)
            return part.weighted(exact + damping * (objective.cautious_curvature(y, fitted) - exact))

        return held(weights, system.data) if isinstance(system.data, Dataset) else weights

    def scale_curvature(self, system: System, weights: RowValues) -> np.ndarray:
        """The scale's row of the Hessian: its entry for each variable, and last its own."""

        def of_part(part: Dataset) -> np.ndarray:
            objective, y, fitted = self.on(part)
            assert isinstance(objective, ScaledObjective)
            column = objective.scale_column(objective.score(y, fitted))
            weighted = weights(part) * column
            return np.concatenate([self.fitted.matrix_of(part).rmatvec(weighted), [weighted @ column]])

        return system.data.reduce(of_part)
