"""A term as it enters a fit: with its prior, if it is penalised."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from regresso.bases.modes import product_components
from regresso.data.training import Training
from regresso.linear.smoothing.fine import FinePrior
from regresso.linear.smoothing.reml import Prior
from regresso.terms.term import Term

# A prior is centred on this many rows. What they miss of the true means, the intercept takes up.
CENTRING_ROWS = 25_000


@dataclass(eq=False)
class ModelTerm:
    """A fit tunes the `prior` in place. Terms with the same `identity` are layers of one term, and share a label.

    `long_name` stands in for the term's name if another term has the same.
    """

    term: Term
    prior: Prior | FinePrior | None = None
    identity: Hashable = None
    long_name: str = ""

    def __post_init__(self) -> None:
        self.identity = self.term if self.identity is None else self.identity

    @property
    def factors(self) -> frozenset[Hashable]:
        """A formula's term is known by the set of its pieces, which tells which other terms hold it."""
        return self.identity if isinstance(self.identity, frozenset) else frozenset([self.identity])

    @property
    def is_fine(self) -> bool:
        return isinstance(self.prior, FinePrior)

    @property
    def variances(self) -> dict[str, float]:
        """Of the prior's components, in units of the noise."""
        if isinstance(self.prior, FinePrior):
            return {"fine": self.prior.variance}
        return dict(self.prior.variances) if self.prior else {}

    def untuned(self) -> "ModelTerm":
        if isinstance(self.prior, FinePrior):
            return replace(self, prior=FinePrior(self.term.size))
        return replace(self, prior=self.prior and Prior(self.prior.matrix, self.prior.components))


def smoothness_prior(term: Term, training: Training, centre_levels: bool = True) -> Prior:
    """The product of its factors' priors. Without `centre_levels`, each level of a product has its own whole curve."""
    sample, alone = training.rows(CENTRING_ROWS), len(term.factors) == 1
    if alone and term.factors[0].basis.shape == "line":  # It needs no centring, and there may be thousands.
        modes = term.factors[0].basis.modes(None, alone)
        return Prior(modes.matrix, modes.components)
    shares, margins = sample.shares(), []
    for factor in term.factors:
        centred = centre_levels or alone or factor.basis.shape != "levels"
        means = factor.values(sample.inputs).column_sums(shares, factor.basis.size) if centred else None
        margins.append(factor.basis.modes(means, alone))
    matrix, components = reduce(np.kron, [margin.matrix for margin in margins]), product_components(margins)
    if "line" in components and "smooth" in components:
        # The other modes are made to hold no slope, so that the line alone answers for it.
        values = term.values(sample.inputs)
        overlaps = values.column_sums(shares * values.combine(matrix[:, 0]), term.size) @ matrix
        matrix[:, 1:] -= np.outer(matrix[:, 0], overlaps[1:] / (overlaps[0] or 1.0))
    return Prior(matrix, components)
