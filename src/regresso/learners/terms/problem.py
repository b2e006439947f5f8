"""What is to be fitted: terms, rows, a target on some scale, and an objective."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from regresso.data.designs import design_of
from regresso.data.rows import Response, Rows
from regresso.data.training import Training
from regresso.learners.terms.model_term import ModelTerm
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.design import Design
from regresso.linalg.designs.layered import LayeredDesign
from regresso.linalg.designs.terms import TermDesign
from regresso.linear.smoothing.reml import slices_of
from regresso.objectives.families import NegativeBinomial
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective
from regresso.objectives.residual import LeastSquares
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import Expression
from regresso.terms.term import Term


@dataclass(frozen=True)
class Aim:
    """What the terms are fitted to on any rows. It holds none itself, so it can be sent to where a part lies.

    A `family` takes the `offset` along with the target; otherwise it is taken from the target. The weights are
    divided by `unit`.
    """

    response: Response
    offset: Expression | None = None
    family: Family | None = None
    unit: float = 1.0

    def __call__(self, design: Design | np.ndarray, rows: Rows) -> Dataset:
        target, weights = self.response(rows)
        offset = self.offset.evaluate(rows.inputs) if self.offset else None
        if not self.family:
            return Dataset(design, target if offset is None else target - offset, weights)
        # Theta belongs to a row's whole count, so this family cannot take a rate with its exposure as a weight.
        if isinstance(self.family, NegativeBinomial) and rows.exposures is not None:
            target, weights = rows.as_totals(target), rows.weights_of_totals()
            offset = np.log(rows.exposures) + (0.0 if offset is None else offset)
        if self.unit != 1:
            weights = np.full(rows.count, 1 / self.unit) if weights is None else weights / self.unit
        return Dataset(design, target, weights, offset=offset)


@dataclass
class Problem:
    """Fine terms are put last. `reweighted` replaces the response of the `transform` by one with other weights.

    In choosing smoothness, the rows are worth their number over the `design_effect`.
    """

    training: Training
    terms: list[ModelTerm]
    objective: Objective = field(default_factory=LeastSquares)
    transform: TargetTransform = field(default_factory=TargetTransform)
    intercept: bool = True
    reweighted: Response | None = None
    offset: Expression | None = None
    design_effect: float = 1.0

    def __post_init__(self) -> None:
        self.terms = sorted(self.terms, key=lambda term: term.is_fine)
        self.columns = slices_of([term.term.size for term in self.terms])
        self.response: Response = self.reweighted or self.transform.response
        family, unit = self.objective if isinstance(self.objective, Family) else None, 1.0
        if family and any(term.prior for term in self.terms):
            # Priors are in units of an average row's noise, so the working weights should average about 1.
            mean = family.safe_mean(float(self.training.sample.shares() @ self.training.sample.target))
            unit = float(family.information(family.link(np.array([mean])))[0])
        self.aim = Aim(self.response, self.offset, family, unit)

    @property
    def dense_terms(self) -> list[Term]:
        return [term.term for term in self.terms if not term.is_fine]

    @property
    def fine_terms(self) -> list[Term]:
        return [term.term for term in self.terms if term.is_fine]

    @cached_property
    def design(self) -> TermDesign:
        """Of the dense terms, on the sample."""
        return self.training.designs.design(self.dense_terms)

    @cached_property
    def sample(self) -> Dataset:
        return self.aim(self.design, self.training.sample)

    @property
    def dataset_of(self) -> Callable[[Rows], Dataset]:
        """The same on any rows. It holds none itself, so it can be sent to where a part lies."""
        terms, aim = self.dense_terms, self.aim
        return lambda rows: aim(design_of(rows, terms), rows)

    def layered_of(self, aim: Aim) -> Callable[[Rows], Dataset]:
        """As `dataset_of`, with the fine columns beside the dense ones."""
        dense, fine = self.dense_terms, self.fine_terms
        return lambda rows: aim(LayeredDesign(design_of(rows, dense), design_of(rows, fine)), rows)

    @cached_property
    def data(self) -> Data:
        return self.training.data(self.sample, self.dataset_of)
