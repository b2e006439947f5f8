"""The passes of the loop: an objective's gradient at a fit, and its slope along a step."""

from dataclasses import dataclass, replace

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linear.reweighting.system import Fitted, System
from regresso.objectives.objective import Objective, RowValues, ScaledObjective

# Few rows, or none, may lie where the loss bends. Its mean curvature is then taken as this share of the cautious one.
LEAST_CURVATURE = 0.25


def weighted_sum(part: Dataset, values: np.ndarray) -> float:
    return float(values.sum() if part.weights is None else values @ part.weights)


def _scale_descent(objective: Objective, part: Dataset, score: np.ndarray) -> float:
    return weighted_sum(part, objective.scale_score(score)) if isinstance(objective, ScaledObjective) else 0.0


@dataclass(frozen=True)
class Point:
    """A fit, with the objective at the scale that goes with it."""

    objective: Objective
    fitted: Fitted

    @property
    def scale(self) -> float | None:
        return self.objective.scale if isinstance(self.objective, ScaledObjective) else None

    def moved(self, step: Fitted, scale_step: float, share: float) -> "Point":
        objective = self.objective
        if isinstance(objective, ScaledObjective):
            objective = replace(objective, scale=objective.scale + share * scale_step)
        return Point(objective, self.fitted.plus(step, share))

    def on(self, part: Dataset) -> tuple[Objective, np.ndarray, np.ndarray]:
        """The objective, the targets and the fitted values of a part."""
        return self.objective.on(part), part.targets[:, 0], self.fitted(part)

    def mean_curvature(self, system: System) -> float:
        def of_part(part: Dataset) -> np.ndarray:
            objective, y, fitted = self.on(part)
            bends = objective.curvature(y, fitted), objective.cautious_curvature(y, fitted)
            return np.array([weighted_sum(part, values) for values in bends])

        exact, cautious = system.data.reduce(of_part) / system.data.weight
        return float(max(exact, LEAST_CURVATURE * cautious)) or 1.0

    def damped_curvature(self, damping: float) -> RowValues:
        """The rows' weights in a Newton step. A `damping` of 1 is safe, and one of 0 is fast near the minimum."""

        def weights(part: Dataset) -> np.ndarray:
            objective, y, fitted = self.on(part)
            exact = np.maximum(objective.curvature(y, fitted), 0.0)
            return part.weighted(exact + damping * (objective.cautious_curvature(y, fitted) - exact))

        return weights

    def descent(self, system: System) -> tuple[np.ndarray, float]:
        """Minus the gradient in the variables and then the scale, and the weighted sum of squared scores."""

        def of_part(part: Dataset) -> np.ndarray:
            objective, y, fitted = self.on(part)
            score = objective.score(y, fitted)
            weighted = part.weighted(score)
            in_scale = _scale_descent(objective, part, score)
            return np.append(self.fitted.matrix_of(part).rmatvec(weighted), [in_scale, weighted @ score])

        sums = system.data.reduce(of_part)
        sums[:-2] -= system.penalty_gradient(self.fitted.z)
        return sums[:-1], float(sums[-1])

    def scale_curvature(self, system: System, weights: RowValues) -> np.ndarray:
        """The scale's row of the Hessian: its entry for each variable, and last its own."""

        def of_part(part: Dataset) -> np.ndarray:
            objective, y, fitted = self.on(part)
            assert isinstance(objective, ScaledObjective)
            column = objective.scale_column(objective.score(y, fitted))
            weighted = weights(part) * column
            return np.append(self.fitted.matrix_of(part).rmatvec(weighted), weighted @ column)

        return system.data.reduce(of_part)

    def slope(self, system: System, step: Fitted, scale_step: float) -> float:
        """How fast the penalised objective rises here along a step."""

        def of_part(part: Dataset) -> float:
            objective, y, fitted = self.on(part)
            score = objective.score(y, fitted)
            return float(part.weighted(score) @ step(part)) + scale_step * _scale_descent(
                objective, part, score
            )

        return float(system.penalty_gradient(self.fitted.z) @ step.z) - system.data.reduce(of_part)

    def working(self, part: Dataset, curvature: float) -> Dataset:
        return self.objective.on(part).working(part, self.fitted(part), curvature)
