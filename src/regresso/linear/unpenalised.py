"""One door to the linear fit without a penalty, under any objective, for rows in memory or in parts."""

from dataclasses import dataclass, replace

import numpy as np

from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.factor import factorise
from regresso.linear.least_squares.direct import least_squares
from regresso.linear.solution import Solution
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective
from regresso.objectives.residual import QuantileObjective


@dataclass(frozen=True)
class ExactQuantile(QuantileObjective):
    """The pinball loss with its kink. Its curvature is Powell's kernel, of this `height` within the `window`."""

    height: float = 0.0

    @property
    def score_variance(self) -> float:  # type: ignore[override]
        return self.quantile * (1 - self.quantile)

    def score(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return self.quantile - (y < fitted)

    def curvature(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return self.height * (np.abs(y - fitted) <= self.window)


def without_offset(part: Dataset) -> Dataset:
    """For a loss of the residual, an offset is a part of the target that is already explained."""
    if part.offset is None:
        return part
    return Dataset(part.design, part.targets - part.offset[:, None], part.weights, part.start)


def fit_unpenalised(
    objective: Objective, data: Data, sample: Dataset, intercept: bool
) -> tuple[Solution, Objective]:
    """The minimum, and the objective as it stands there. The `sample` is `data` itself, unless that is a stream.

    The solution's `factor` is that of the rows, weighted by their expected curvature where that varies.
    """
    if isinstance(objective, Family):
        from regresso.linear.glm.fit import fit_family

        return fit_family(objective, data, intercept=intercept, sample=sample, with_factor=True)
    if sample.offset is not None and objective.depends_on_residual:
        data, sample = data.map(without_offset), without_offset(sample)
    if objective.is_quadratic:
        return least_squares(data, intercept=intercept, factor=factorise(data, intercept)), objective
    if objective.quantile is not None:
        return _quantile(objective.quantile, objective.name, data, sample, intercept)
    from regresso.linear.reweighting.linear import coordinates_for, minimise_linear

    coordinates = coordinates_for(data, intercept)
    if not objective.depends_on_residual:
        coordinates = replace(coordinates, y_shift=0.0)
    point, evidence = minimise_linear(objective, data, coordinates.apply(sample))
    factor = coordinates.factor
    if factor and not objective.depends_on_residual:
        factor = factorise(data.map(lambda part: point.working(part, 1.0)), intercept)
    return replace(coordinates.solution(point.fitted.z, evidence), factor=factor), point.objective


def _quantile(
    quantile: float, name: str, data: Data, sample: Dataset, intercept: bool
) -> tuple[Solution, Objective]:
    from regresso.linear.robust.quantile import TIED_WINDOW, powell_window, quantile_solution

    solution = quantile_solution(data, quantile, intercept)
    terms = sample.design.matvec(solution.coef[:, 0])
    residuals = sample.targets[:, 0] - terms - solution.intercept[0]
    rounding = TIED_WINDOW * float(np.abs(terms).max() + abs(solution.intercept[0]))
    used = (solution.evidence.rank or 0) + intercept
    window, height = powell_window(residuals, sample.weights, quantile, used, data.count, rounding)
    # A row lies on the window's edge, and must stay inside when its residual is computed again.
    return solution, ExactQuantile(quantile, name, window + rounding, height=height)
