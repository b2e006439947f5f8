"""From a parsed formula to terms, with knots, levels and scales taken from the rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from regresso.bases import Fourier, Levels, Line, Polynomial, Radial
from regresso.bases.polynomial import count_monomials
from regresso.data.census import Check
from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.errors import FormulaError
from regresso.tables import Table
from regresso.terms.expression import CALENDAR, Expression, column
from regresso.terms.formula import PENALISED, Formula, Piece, Product
from regresso.terms.term import Factor, Term
from regresso.validation.scores import Spread

MOST_COLUMNS = 10_000
MOST_PENALISED_COLUMNS = 6_000
DEFAULT_SIZES = {"s": 20, "te": 8, "rbf": 50}


def formula_checks(formula: Formula, table: Table) -> list[Check]:
    """Refuse arithmetic on text, and give the checks for functions that are undefined on some row."""
    kinds, functions = {name: column.kind for name, column in table.columns.items()}, []
    for piece in formula.pieces:
        for argument in piece.arguments:
            plain = argument.operation == "column"
            for name in argument.columns():
                if kinds[name] == "text" and not (plain and piece.basis in ("", "C", "s")):
                    raise FormulaError(
                        f"`{piece}` needs numbers, but `{name}` holds text. Use it as `{name}` alone."
                    )
                if argument.operation in CALENDAR and kinds[name] != "date":
                    raise FormulaError(
                        f"`{argument}` needs dates, but `{name}` holds numbers. Name it in --dates."
                    )
            functions += [] if plain else [argument]

    def message(function: Expression, rows: str, first: str) -> str:
        return (
            f"`{function}` is undefined or infinite in {rows} of {source} (first at {first}). "
            "Change the term, or drop those rows."
        )

    source = table.source
    return [Check(function.undefined, partial(message, function)) for function in functions]


def is_open(piece: Piece) -> bool:
    """Is it a polynomial whose degree is left to cross-validation?"""
    return piece.basis == "poly" and not piece.option("degree", 0)


@dataclass
class Builder:
    """`shrunk` terms are for ridge and the lasso: scaled alike, and with a column for every level."""

    formula: Formula
    known: Mapping[str, ColumnSchema]
    rows: Rows
    shrunk: bool = False

    def _is_levels(self, piece: Piece) -> bool:
        name = piece.arguments[0].name
        return piece.basis == "C" or (bool(name) and self.known[name].type.kind == "text")

    @cached_property
    def _spreads(self) -> dict[Expression, Spread]:
        """Of the numeric arguments. A long table's are its sample's, unless they affect the fit."""
        numbers = list(
            {a: None for piece in self.formula.pieces if not self._is_levels(piece) for a in piece.arguments}
        )
        exact = self.shrunk or any(
            self.known[name].gaps for argument in numbers for name in argument.columns()
        )
        found = self.rows.reduce(lambda part: part.spreads(numbers)) if exact else self.rows.spreads(numbers)
        return dict(zip(numbers, found))

    def products(self) -> list[Product]:
        """A smooth holds no constant and a surface no main effect, so each brings its lower terms along."""
        found: dict[frozenset[Piece], Product] = {}

        written = {frozenset(product) for product in self.formula.products}

        def add(product: Product) -> None:
            for at, piece in enumerate(product):
                others = product[:at] + product[at + 1 :]
                if piece.basis == "te":
                    for gone in reversed(range(len(piece.arguments))):
                        left = piece.arguments[:gone] + piece.arguments[gone + 1 :]
                        add(
                            (*others, Piece("te", left, piece.options) if len(left) > 1 else Piece("s", left))
                        )
                elif piece.basis == "s" and others:
                    add(others)
            # With none of its margins a table of levels would hold the constant twice; one margin cures that.
            levels = [piece for piece in product if self._is_levels(piece)]
            rest = frozenset(product) - set(levels)
            margins = (frozenset(product) - {piece} in written for piece in levels)
            if len(levels) > 1 and (rest in written if rest else self.formula.intercept) and not any(margins):
                add(tuple(piece for piece in product if piece != levels[0]))
            found.setdefault(frozenset(product), product)

        for product in self.formula.products:
            if sum(len(piece.arguments) for piece in product if piece.basis in ("s", "te")) > 3:
                raise FormulaError(
                    f"`{':'.join(map(str, product))}` smooths over more than three columns; use `rbf`."
                )
            add(product)
        return list(found.values())

    def terms(self, degrees: Mapping[Piece, int]) -> list[tuple[Product, Term]]:
        products = self.products()
        self._require_room(products, degrees)
        spanned: set[frozenset[Piece]] = {frozenset(product) for product in products} | (
            {frozenset()} if self.formula.intercept else set()
        )
        terms = []
        for product in products:
            factors = []
            for piece in product:
                # A factor may leave out its constant only if the rest of the term is in the model without it.
                covered = (rest := frozenset(product) - {piece}) in spanned
                smooth = any(other.basis in PENALISED for other in product)
                factors += self._factors(
                    piece, degrees, covered and not smooth, covered and len(product) == 1
                )
                if self._is_levels(piece):
                    spanned.add(rest)
            terms.append((product, Term(":".join(map(str, product)), tuple(factors))))
        # Missing numbers are filled with the mean; an indicator lets those rows differ.
        numbers = (a for piece in self.formula.pieces if not self._is_levels(piece) for a in piece.arguments)
        for name in dict.fromkeys(name for argument in numbers for name in argument.columns()):
            if self.known[name].gaps:
                gap = Expression("missing", (column(name),))
                terms.append(((Piece("", (gap,)),), Term(str(gap), (Factor((gap,), Line()),))))
        return terms

    def _size(self, piece: Piece, degrees: Mapping[Piece, int]) -> int:
        if self._is_levels(piece):
            return len(self.rows.distribution(piece.arguments[0], every_value=True).values)
        if piece.basis == "poly":
            return count_monomials(len(piece.arguments), degrees.get(piece) or int(piece.option("degree", 1)))
        if piece.basis == "fourier":
            return 2 * int(piece.option("order", 3))
        size = int(piece.option("k", DEFAULT_SIZES.get(piece.basis, 1)))
        return size ** len(piece.arguments) if piece.basis == "te" else size

    def _require_room(self, products: list[Product], degrees: Mapping[Piece, int]) -> None:
        sizes = [math.prod(self._size(piece, degrees) for piece in product) for product in products]
        most = MOST_PENALISED_COLUMNS if self.formula.penalised else MOST_COLUMNS
        if sum(sizes) > most:
            largest = ":".join(map(str, products[sizes.index(max(sizes))]))
            raise FormulaError(
                f"The model would have {sum(sizes):,} columns, {max(sizes):,} of them from `{largest}`, and the limit "
                f"is {most:,}. Make it smaller, or use the automatic model, which takes far more levels."
            )

    def _factors(
        self, piece: Piece, degrees: Mapping[Piece, int], reference: bool, centred: bool
    ) -> list[Factor]:
        arguments, rows = piece.arguments, self.rows
        if self._is_levels(piece):
            spread = rows.distribution(arguments[0], every_value=True)
            values = spread.values if len(spread.values) else np.zeros(1)
            return [Factor(arguments, Levels(values, spread.missing, reference and not self.shrunk))]
        fills = tuple(self._spreads[argument].mean for argument in arguments)
        size = int(piece.option("k", DEFAULT_SIZES.get(piece.basis, 1)))
        if piece.basis in ("s", "te"):
            return [
                Factor(
                    (argument,),
                    spread.spline(size, gaps=False) if len(spread.values) > 1 else Line(fill),
                    (fill,),
                )
                for argument, spread, fill in zip(arguments, map(rows.distribution, arguments), fills)
            ]
        if piece.basis == "fourier":
            return [
                Factor(arguments, Fourier(piece.option("period", 1), int(piece.option("order", 3))), fills)
            ]
        if not piece.basis:
            return [
                Factor(
                    arguments,
                    Line(scale=(self.shrunk and self._spreads[arguments[0]].deviation) or 1.0),
                    fills,
                )
            ]
        sample = rows.sample(50_000).inputs
        columns = [
            np.nan_to_num(argument.evaluate(sample), nan=fill) for argument, fill in zip(arguments, fills)
        ]
        if piece.basis == "rbf":
            return [Factor(arguments, Radial.of(columns, size, piece.option("width", 1)), fills)]
        degree = degrees.get(piece) or int(piece.option("degree", 1))
        orthogonal = centred and not self.shrunk
        return [
            Factor(
                arguments,
                Polynomial.orthogonal(columns, degree)
                if orthogonal
                else Polynomial.powers(columns, degree, centred),
                fills,
            )
        ]
