"""The columns of a formula that has absorbed effects or instruments, and a way to them on any rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import cast

import numpy as np

from regresso.bases import Levels
from regresso.data.designs import design_of
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.learners.formula.builder import Builder
from regresso.learners.structured.groupings import Coder, factors_of
from regresso.learners.task import Task
from regresso.learners.terms.coefficients import conversion_of
from regresso.learners.terms.effects import labels_of
from regresso.learners.terms.model_term import ModelTerm
from regresso.learners.terms.problem import Aim
from regresso.linear.grouped.parts import Coded
from regresso.linear.smoothing.reml import slices_of
from regresso.terms.formula import Formula, Piece, Product, grouping_name
from regresso.terms.term import Term


def plain_terms(formula: Formula, task: Task, training: Training) -> list[ModelTerm]:
    """Each is known by the set of its pieces."""
    return [
        ModelTerm(term, None, frozenset(product), ":".join(piece.spelled_out() for piece in product))
        for product, term in Builder(formula, task.schemas, training).terms({})
    ]


def labelled(terms: list[ModelTerm]) -> list[Term]:
    """No two have the same name."""
    labels = labels_of(terms)
    return [Term(labels[own.identity], own.term.factors) for own in terms]


def coded_of(terms: list[Term], aim: Aim, coder: Coder) -> Callable[[Rows], Coded]:
    """It holds no rows, so it can be sent to where a part lies."""
    return lambda rows: Coded(aim(design_of(rows, terms), rows), coder.codes(rows))


def _is_endogenous(term: ModelTerm, formula: Formula) -> bool:
    """A margin that came along with an instrumented term is instrumented too, unless its pieces stand elsewhere."""
    written = set(map(frozenset, formula.endogenous))
    exogenous = {
        piece for product in formula.products if frozenset(product) not in written for piece in product
    }
    own = {piece for product in written for piece in product} - exogenous
    return term.identity in written or (isinstance(term.identity, frozenset) and bool(term.identity & own))


@dataclass(frozen=True)
class Layout:
    """The design has the `regressors` and then the `instruments`, and the target is a last column.

    The absorbed factors have the most levels first, and `order` has the place in `coder` of each as it was written.
    """

    task: Task
    regressors: list[ModelTerm]
    instruments: list[ModelTerm]
    coder: Coder
    order: list[int]

    @classmethod
    def of(cls, task: Task, training: Training) -> "Layout":
        formula = task.written
        regressors, instruments = plain_terms(formula, task, training), []
        if formula.endogenous:
            exogenous: list[Product] = [own for own in formula.products if own not in formula.endogenous]
            first_stage = replace(formula, products=(*exogenous, *formula.instruments))
            known = {term.identity for term in regressors}
            instruments = [
                term for term in plain_terms(first_stage, task, training) if term.identity not in known
            ]
        factors = factors_of(formula.absorbed, training) if formula.absorbed else []
        by_size = sorted(range(len(factors)), key=lambda at: -factors[at].basis.size)
        found = cls(
            task,
            regressors,
            instruments,
            Coder([factors[at] for at in by_size]),
            np.argsort(by_size).tolist(),
        )
        found.coder.require_room(found.target + 1)
        return found

    @cached_property
    def terms(self) -> list[Term]:
        return [own.term for own in (*self.regressors, *self.instruments)]

    @cached_property
    def columns(self) -> list[slice]:
        return slices_of([term.size for term in self.terms])

    @property
    def target(self) -> int:
        return sum(term.size for term in self.terms)

    @property
    def width(self) -> int:
        """The number of the regressors' columns."""
        return sum(own.term.size for own in self.regressors)

    @cached_property
    def is_endogenous(self) -> np.ndarray:
        """For each of the regressors' columns."""
        marks = [_is_endogenous(own, self.task.written) for own in self.regressors]
        return np.repeat(np.array(marks, dtype=bool), [own.term.size for own in self.regressors])

    @cached_property
    def is_reference(self) -> np.ndarray:
        """For each of the regressors' columns: is it that of a chosen reference, in a product that has every level?"""
        found = [np.zeros(0, dtype=bool)]
        for own in self.regressors:
            chosen = {
                piece.arguments
                for piece in cast(frozenset[Piece], own.factors)
                if piece.basis == "C" and piece.options
            }
            marks = [
                np.arange(f.basis.size)
                == (
                    f.basis.omitted
                    if isinstance(f.basis, Levels) and not f.basis.reference and f.arguments in chosen
                    else -1
                )
                for f in own.term.factors
            ]
            found.append(reduce(np.logical_or.outer, marks).ravel())
        return np.concatenate(found)

    @cached_property
    def labels(self) -> list[str]:
        """Of the design's columns."""
        return [
            label
            for term in self.terms
            for label in conversion_of(term, self.task.schemas, {}, None, False).labels
        ]

    @cached_property
    def predictor_terms(self) -> list[Term]:
        """The regressors, and then the absorbed factors as they were written."""
        names = [grouping_name(grouping) for grouping in self.task.written.absorbed]
        absorbed = [
            ModelTerm(Term(name, (self.coder.factors[at],)), long_name=f"| {name}")
            for name, at in zip(names, self.order)
        ]
        return labelled([*self.regressors, *absorbed])
