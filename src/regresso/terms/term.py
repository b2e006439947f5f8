"""A term is a product of factors, and a factor is a basis applied to expressions."""

import math
from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import islice

import numpy as np

from regresso.bases import Basis, Levels, Spline
from regresso.linalg import extended
from regresso.linalg.designs.design import RowIndex
from regresso.linalg.designs.terms import Values
from regresso.records import Record, require
from regresso.terms.expression import Expression, Inputs

# By `Factor.key`, the factors that several terms need on the same rows, with their values once those are known.
Shared = dict[Hashable, Values | None]


class Factor(Record, frozen=True):
    """`fills` stand in for missing arguments, for a basis that has no place of its own for them."""

    arguments: tuple[Expression, ...]
    basis: Basis
    fills: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require(len(self.arguments) == self.basis.arity, "a basis has the wrong number of arguments")
        require(len(self.fills) in (0, len(self.arguments)), "a basis has the wrong number of fills")
        require(all(argument.columns() for argument in self.arguments), "an argument uses no column")

    @cached_property
    def key(self) -> Hashable:
        """Equal for equal splines or levels, which a model's terms often have in common."""
        if isinstance(basis := self.basis, Levels):
            columns = basis.values.tobytes(), basis.missing, basis.reference, basis.omitted
            return self.arguments, self.fills, columns
        if not isinstance(basis, Spline):
            return object()
        return self.arguments, self.fills, basis.knots.tobytes(), basis.degree, basis.cyclic, basis.missing

    def inputs(self, inputs: Inputs, rows: RowIndex = slice(None)) -> list[np.ndarray]:
        columns = [argument.evaluate(inputs, rows) for argument in self.arguments]
        for at, fill in enumerate(self.fills):
            if (gaps := np.isnan(columns[at])).any():
                columns[at] = np.where(gaps, fill, columns[at])
        return columns

    def values(self, inputs: Inputs, rows: RowIndex = slice(None), shared: Shared | None = None) -> Values:
        if not shared or self.key not in shared:
            return self.basis.evaluate(*self.inputs(inputs, rows))
        values = shared[self.key] = shared[self.key] or self.values(inputs, rows)
        return values

    def rounding(self, inputs: Inputs, rows: RowIndex) -> np.ndarray | None:
        """The exact columns less those of `values`, where that is known."""
        if self.basis.tracks_rounding:
            return self.basis.rounding(*self.inputs(inputs, rows))
        exact = self.arguments[0].rounding(inputs, rows) if self.basis.is_unscaled else None
        return None if exact is None else exact[None]


class Term(Record, frozen=True):
    """Its columns are all products of one column from each factor, the last factor's running fastest.

    `name` is a label for people to read. Nothing about the term may be inferred from it.
    """

    name: str
    factors: tuple[Factor, ...]

    def __post_init__(self) -> None:
        require(self.factors, "a term has no factors")

    @cached_property
    def size(self) -> int:
        return math.prod(factor.basis.size for factor in self.factors)

    @cached_property
    def width(self) -> int:
        return math.prod(factor.basis.width for factor in self.factors)

    @cached_property
    def arguments(self) -> list[Expression]:
        return [argument for factor in self.factors for argument in factor.arguments]

    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for argument in self.arguments for name in argument.columns()))

    def values(self, inputs: Inputs, rows: RowIndex = slice(None), shared: Shared | None = None) -> Values:
        if len(self.factors) == 1:
            return self.factors[0].values(inputs, rows, shared)
        return self._product(factor.values(inputs, rows, shared) for factor in self.factors)

    def at(self, arguments: list[np.ndarray]) -> Values:
        """The columns at these values of the arguments."""
        remaining = iter(arguments)
        return self._product(
            factor.basis.evaluate(*islice(remaining, factor.basis.arity)) for factor in self.factors
        )

    def _product(self, margins: Iterable[Values]) -> Values:
        values, *others = margins
        for other, factor in zip(others, self.factors[1:]):
            values = values.times(other, factor.basis.size)
        return values

    @cached_property
    def has_levels(self) -> bool:
        return any(factor.basis.shape == "levels" for factor in self.factors)

    def gaps(self, inputs: Inputs, every: bool = False, rows: RowIndex = slice(None)) -> np.ndarray | bool:
        """The rows with a missing argument for which this term has no coefficient; with `every`, with any."""
        arguments = [
            a for factor in self.factors if every or not factor.basis.missing for a in factor.arguments
        ]
        if not arguments:
            return False
        return np.any([np.isnan(argument.evaluate(inputs, rows)) for argument in arguments], axis=0)

    def unseen(
        self, inputs: Inputs, rows: RowIndex = slice(None), shared: Shared | None = None
    ) -> np.ndarray | bool:
        """The rows that hold a level which this term has not met."""
        unseen: np.ndarray | bool = False
        for factor in self.factors:
            if not isinstance(factor.basis, Levels):
                continue
            if shared and factor.key in shared and not factor.basis.reference:
                # Every known level has a column, so only an unknown one gives a row of zeros.
                unseen = unseen | (factor.values(inputs, rows, shared).value[0] == 0)
            else:
                unseen = unseen | (factor.basis.positions(factor.inputs(inputs, rows)[0]) < 0)
        return unseen


class BoundTerm:
    """A term on particular rows, for a `TermDesign`. `keep` stores its values for repeated passes."""

    def __init__(self, term: Term, inputs: Inputs, keep: bool = False) -> None:
        self.term = term
        self.inputs = inputs
        self.size = term.size
        self.width = term.width
        self._kept = term.values(inputs) if keep else None

    def values(self, rows: RowIndex) -> Values:
        return self.term.values(self.inputs, rows) if self._kept is None else self._kept.take(rows)

    def rounding(self, rows: RowIndex) -> np.ndarray | None:
        factors = self.term.factors
        if len(factors) == 2 and self.size == 1:
            left, right = (factor.values(self.inputs, rows).value for factor in factors)
            return extended.two_product(left, right)[1]
        return factors[0].rounding(self.inputs, rows) if len(factors) == 1 else None
