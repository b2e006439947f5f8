"""All that a learner is told, other than the rows."""

from collections.abc import Mapping
from dataclasses import dataclass

from regresso.data.schema import ColumnSchema
from regresso.learners.options import Options
from regresso.objectives.objective import Objective
from regresso.predictors.transform import TargetTransform
from regresso.terms.formula import Formula


@dataclass(frozen=True)
class Task:
    """`schemas` describes each predictor. `formula` is the user's, if there is one.

    The user's weights were divided by `unit_weight`.
    """

    target: str
    schemas: Mapping[str, ColumnSchema]
    options: Options
    formula: Formula | None = None
    unit_weight: float = 1.0

    @property
    def transform(self) -> TargetTransform:
        formula = self.formula
        return TargetTransform.named(formula.transform, formula.shift) if formula else TargetTransform()

    @property
    def written(self) -> Formula:
        """The user's formula, or else a line in every predictor."""
        reserved = (*self.options.held_out_groups, self.options.by)
        return self.formula or Formula.linear(
            self.target, [name for name in self.schemas if name not in reserved]
        )

    @property
    def known_noise(self) -> float | None:
        """The deviation of a row of average weight, if the user gave each row's."""
        return self.unit_weight**-0.5 if self.options.known_errors else None

    @property
    def measure(self) -> Objective:
        """The objective, as it scores held-out predictions."""
        return self.options.objective.as_measure(self.transform.forward)
