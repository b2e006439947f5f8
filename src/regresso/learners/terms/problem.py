"""What is to be fitted: terms, rows, a target on some scale, and an objective."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from regresso.data.designs import design_of
from regresso.data.rows import Response, Rows
from regresso.data.training import Training
from regresso.learners.terms.model_term import ModelTerm
from regresso.linalg.dataset import Data, Dataset
from regresso.linalg.designs.layered import LayeredDesign
from regresso.linalg.designs.terms import TermDesign
from regresso.linear.smoothing.reml import slices_of
from regresso.objectives.objective import Objective
from regresso.objectives.residual import LeastSquares
from regresso.predictors.transform import TargetTransform
from regresso.terms.term import Term


@dataclass
class Problem:
    """Fine terms are put last. `reweighted` replaces the response of the `transform` by one with other weights."""

    training: Training
    terms: list[ModelTerm]
    objective: Objective = field(default_factory=LeastSquares)
    transform: TargetTransform = field(default_factory=TargetTransform)
    intercept: bool = True
    reweighted: Response | None = None

    def __post_init__(self) -> None:
        self.terms = sorted(self.terms, key=lambda term: term.is_fine)
        self.columns = slices_of([term.term.size for term in self.terms])
        self.response: Response = self.reweighted or self.transform.response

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
        return Dataset(self.design, *self.response(self.training.sample))

    @property
    def dataset_of(self) -> Callable[[Rows], Dataset]:
        """The same on any rows. It holds none itself, so it can be sent to where a part lies."""
        terms, response = self.dense_terms, self.response
        return lambda rows: Dataset(design_of(rows, terms), *response(rows))

    def layered_of(self, response: Response) -> Callable[[Rows], Dataset]:
        """As `dataset_of`, with the fine columns beside the dense ones."""
        dense, fine = self.dense_terms, self.fine_terms
        return lambda rows: Dataset(
            LayeredDesign(design_of(rows, dense), design_of(rows, fine)), *response(rows)
        )

    @cached_property
    def data(self) -> Data:
        return self.training.data(self.sample, self.dataset_of)
