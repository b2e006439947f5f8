"""Least squares on what absorbed effects leave of the columns, in one stage or two."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.errors import DataError, counted, listing
from regresso.learners.structured.layout import Layout
from regresso.linalg.factor import MEAN_ROUNDING, column_norms
from regresso.linalg.parted import PartedData
from regresso.linear.grouped.absorption import Absorbed, Cells, absorb
from regresso.linear.grouped.parts import Coded
from regresso.linear.grouped.two_stage import Stage, floors_of, independent, triangle_with_centre, two_stage


@dataclass
class Within:
    """A fit to the rows of `training`, whose columns, target and weights are those that `coded_of` gives.

    `R` has the cross products of what is left of `[X, y] - absorbed.shift`, about the `centre`.
    """

    layout: Layout
    training: Training
    coded_of: Callable[[Rows], Coded]
    absorbed: Absorbed
    cells: Cells | None
    R: np.ndarray
    centre: np.ndarray

    @classmethod
    def of(cls, layout: Layout, training: Training, coded_of: Callable[[Rows], Coded]) -> "Within":
        formula, width, cells = layout.task.written, layout.target + 1, None
        shift = coded_of(training.sample).data.pilot * formula.intercept
        if formula.absorbed:
            absorbed, cells = absorb(
                lambda work: training.reduce(lambda rows: work(coded_of(rows))), layout.coder.edges, shift
            )
        else:
            absorbed = Absorbed(shift, np.empty((0, width)), np.zeros(width))
        parts = training.parts.map(lambda rows: absorbed.within(coded_of(rows)) if rows.count else None)
        data = PartedData(parts, training.count, training.count, width, 0)
        R, centre = triangle_with_centre(data, formula.intercept and not formula.absorbed)
        if not np.isfinite(R).all():
            raise DataError("The columns are too large to multiply. Change their units.")
        return cls(layout, training, coded_of, absorbed, cells, R, centre)

    @property
    def has_intercept(self) -> bool:
        """Is one reported? Absorbed effects hold a constant of their own."""
        return self.layout.task.written.intercept and self.cells is None

    @cached_property
    def weight(self) -> float:
        return float(self.cells.weights.sum()) if self.cells else float(self.training.count)

    @cached_property
    def floors(self) -> np.ndarray:
        rounding = MEAN_ROUNDING * self.weight**0.5 * np.abs(self.absorbed.shift)
        return np.maximum(floors_of(self.R, self.absorbed.lengths), rounding)

    @cached_property
    def is_absorbed(self) -> np.ndarray:
        """The columns of which the effects, or the intercept, leave nothing."""
        return column_norms(self.R) <= self.floors

    @cached_property
    def regressors(self) -> np.ndarray:
        """Those that are kept. Of some that depend on each other, a chosen reference or else the last is left out."""
        return np.sort(independent(self.R, np.argsort(self.layout.is_reference, kind="stable"), self.floors))

    @cached_property
    def exogenous(self) -> np.ndarray:
        return self.regressors[~self.layout.is_endogenous[self.regressors]]

    @cached_property
    def endogenous(self) -> np.ndarray:
        return self.regressors[self.layout.is_endogenous[self.regressors]]

    @cached_property
    def instruments(self) -> np.ndarray:
        """The exogenous regressors, and then the columns that only the first stage has."""
        return independent(
            self.R, np.append(self.exogenous, np.arange(self.layout.width, self.layout.target)), self.floors
        )

    @cached_property
    def stage(self) -> Stage:
        if found := two_stage(self.R, self.layout.target, self.regressors, self.instruments):
            return found
        labels, extra = self.layout.labels, len(self.instruments) - len(self.exogenous)
        names = listing(labels[at] for at in self.endogenous)
        if extra >= len(self.endogenous):
            raise DataError(f"The instruments say nothing of {names} that the other terms do not.")
        idle = [
            labels[at] for at in range(self.layout.width, self.layout.target) if at not in self.instruments
        ]
        raise DataError(
            f"There must be an instrument for each of {names}, and the model has {counted(extra, 'instrument')}."
            + f" The other terms and any fixed effects leave nothing of {listing(idle)}." * bool(idle)
        )

    @cached_property
    def coef(self) -> np.ndarray:
        """With zero for a column that was left out."""
        return -self.stage.combination[: self.layout.width] + 0.0

    @property
    def constant(self) -> float:
        """What the fit adds to the regressors and the `level_effects`."""
        return float(self.absorbed.shift @ self.stage.combination + self.centre @ self.stage.combination)

    @property
    def level_effects(self) -> np.ndarray:
        return self.absorbed.effects @ self.stage.combination

    def residuals_of(self, stage: Stage) -> Callable[[Coded], np.ndarray]:
        """It holds no rows."""
        absorbed, combination, constant = self.absorbed, stage.combination, self.centre @ stage.combination

        def of_part(part: Coded) -> np.ndarray:
            residuals = absorbed.residuals(part, combination)
            return residuals - constant if constant else residuals

        return of_part
