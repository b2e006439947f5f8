"""Grades of detail: how many coefficients a curve or an interaction gets, and the term that makes."""

import math
from dataclasses import dataclass
from functools import lru_cache

from regresso.data.training import Training
from regresso.learners.auto.variables import Variable
from regresso.learners.terms.model_term import ModelTerm, smoothness_prior
from regresso.linear.smoothing.fine import FinePrior
from regresso.linear.smoothing.reml import Prior
from regresso.terms.term import Term

Group = tuple[Variable, ...]
Slot = tuple[Group, bool]  # A model holds one choice for each group, and one more that is fine.

# The last grade is a second layer, of independent coefficients, that is too large to factorise.
FINE = 3
# A column with more levels than this is fine. Once the others together pass the second figure they are crowded, and
# each must earn its place, unless it has as few as the third.
MOST_DENSE_LEVELS, DENSE_LEVELS_IN_ALL, ALWAYS_DENSE_LEVELS = 300, 1500, 8
# A table is wide if a curve for every column would take more coefficients than this, and slow every later fit.
WIDE_COEFFICIENTS = 1000
# By the number of variables: the coefficients at each grade, and the cells in which to look for that much detail.
SIZES = {1: (1, 20, 64, 1024), 2: (49, 144, 400, 10_000), 3: (100, 340, 0, 0)}
CELLS = {1: (0, 6, 40, 1024), 2: (16, 100, 360, 4000), 3: (40, 250, 0, 0)}


def share_out(group: Group, training: Training, budget: int) -> list[int]:
    """Sizes whose product is near `budget`: equal, but for variables that need more or can use fewer."""
    counts = [
        2 if v.kind == "trend" and len(group) > 1 else min(v.distinct(training), v.most_knots or 2**62)
        for v in group
    ]
    return _shared(tuple((v.kind != "levels", count) for v, count in zip(group, counts)), budget)


@lru_cache(maxsize=4096)
def _shared(margins: tuple[tuple[bool, int], ...], budget: int) -> list[int]:
    sizes, left = [distinct for _, distinct in margins], float(budget)
    for done, at in enumerate(sorted(range(len(margins)), key=margins.__getitem__)):
        if margins[at][0]:
            sizes[at] = min(sizes[at], max(2, round(left ** (1 / (len(margins) - done)))))
        left /= sizes[at]
    return sizes


@dataclass(frozen=True)
class Choice:
    """Some variables at one grade of detail."""

    group: Group
    grade: int

    @property
    def slot(self) -> Slot:
        return self.group, self.grade == FINE

    @property
    def budget(self) -> int:
        return SIZES[len(self.group)][self.grade]

    def can_bend(self, training: Training) -> bool:
        """Is it more than a line or a set of levels?"""
        return len(self.group) > 1 or bool(self.grade and self.group[0].can_bend(training))

    def size(self, training: Training) -> int:
        return math.prod(share_out(self.group, training, self.budget)) if self.budget > 1 else self.budget

    def grid(self, training: Training) -> list[tuple[Variable, int]]:
        return list(zip(self.group, share_out(self.group, training, CELLS[len(self.group)][self.grade])))

    def term(self, training: Training, like: ModelTerm | None = None) -> ModelTerm:
        """The term on these rows, starting from the smoothness of `like`."""
        if self.budget == 1:
            factors = [self.group[0].line(training)]
        else:
            degree = 3 if len(self.group) == 1 and self.grade < FINE else 1
            factors = [
                v.line(training)
                if v.kind == "trend" and len(self.group) > 1
                else v.factor(training, size, degree)
                for v, size in zip(self.group, share_out(self.group, training, self.budget))
            ]
        name = (
            " × ".join(v.label for v in self.group) if len(self.group) > 1 else str(self.group[0].expression)
        )
        term = Term(name, tuple(factors))
        long_name = " × ".join(variable.expression.spelled_out() for variable in self.group)
        earlier = like.prior if like else None
        if self.grade == FINE:
            fine = FinePrior(term.size)
            if isinstance(earlier, FinePrior):
                fine = FinePrior(term.size, earlier.variance, earlier.is_tuned, earlier.freedom)
            return ModelTerm(term, fine, self.group, long_name)
        prior = smoothness_prior(term, training)
        if isinstance(earlier, Prior):
            prior.variances = {name: v for name, v in earlier.variances.items() if name in prior.components}
        return ModelTerm(term, prior, self.group, long_name)


def opening_choices(variables: list[Variable], training: Training, room: int) -> list[Choice]:
    """A curve or a set of levels for each variable. A wide table starts from lines, and earns its curves."""
    wide = sum(v.can_bend(training) for v in variables) * SIZES[1][1] > min(room, WIDE_COEFFICIENTS)

    def grade(variable: Variable) -> int:
        if variable.kind == "levels":
            return FINE if variable.distinct(training) > MOST_DENSE_LEVELS else 1
        return 0 if variable.kind == "curve" and (wide or not variable.can_bend(training)) else 1

    return [Choice((variable,), grade(variable)) for variable in variables]


def crowded_levels(variables: list[Variable], training: Training) -> list[Variable]:
    """The columns of levels that are too many to factorise together, if there are such."""
    counts = {v: v.distinct(training) for v in variables if v.kind == "levels"}
    counts = {v: count for v, count in counts.items() if count <= MOST_DENSE_LEVELS}
    is_crowded = sum(counts.values()) > DENSE_LEVELS_IN_ALL
    return [v for v, count in counts.items() if is_crowded and count > ALWAYS_DENSE_LEVELS]
