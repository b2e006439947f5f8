"""Levels whose every target is at an end of the family's range, such as a region without a single claim."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from regresso import notes
from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.learners.terms.fit import TermFit
from regresso.objectives.family import Family
from regresso.terms.labels import level_labels
from regresso.terms.term import Factor

# Under a penalty such a level is only worth telling of if an average one of its size would have had so many rows
# that are not at that end.
LEAST_EXPECTED = 5


def _counts(family: Family, factors: list[Factor], rows: Rows) -> np.ndarray:
    """For the levels of all factors in turn: the rows at the lower end, between the ends, and at the upper."""
    sides, found = family.limit_side(rows.target).astype(np.intp) + 1, []
    for factor in factors:
        places = factor.basis.positions(factor.inputs(rows.inputs)[0])
        found.append(np.bincount((3 * places + sides)[places >= 0], minlength=3 * len(factor.basis.levels)))
    return np.concatenate(found).reshape(-1, 3)


def one_sided_notes(fit: TermFit, schemas: Mapping[str, ColumnSchema]) -> list[notes.Note]:
    family, training = fit.problem.aim.family, fit.problem.training
    factors = [t.term.factors[0] for t in fit.problem.terms if len(t.term.factors) == 1 and t.term.has_levels]
    # A fit without priors has already found whether there is any.
    if not (family and factors and (fit.is_penalised or fit.solution.evidence.separation)):
        return []
    counts, found = training.reduce(partial(_counts, family, factors)), []
    sizes, shares = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    least = 0 if fit.solution.evidence.separation else LEAST_EXPECTED
    for side, end in [(0, 0), (2, 1)]:
        if (is_met := (counts[:, side] == sizes) & (sizes * (1 - shares[side]) > least)).any():
            names = [f"{f.arguments[0]}[{label}]" for f in factors for label in level_labels(f, schemas)]
            found.append(notes.one_sided([names[at] for at in is_met.nonzero()[0]], end))
    return found
