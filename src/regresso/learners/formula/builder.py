"""From a parsed formula to terms, with knots, levels and scales taken from the rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from regresso.bases import Fourier, Levels, Line, Polynomial, Radial, RegressionSpline
from regresso.bases.polynomial import count_monomials
from regresso.data.derived import are_truths, place_of
from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.data.training import Training
from regresso.errors import FormulaError, listing, suggest
from regresso.runtime.threads import map_columns
from regresso.terms.expression import Expression, column
from regresso.terms.formula import PENALISED, Formula, Piece, Product
from regresso.terms.labels import value_label
from regresso.terms.term import Factor, Term
from regresso.validation.scores import Spread

# A factor of this order takes 800 MB. Choosing smoothness holds several, so a penalised model has fewer columns.
MOST_COLUMNS = 10_000
MOST_PENALISED_COLUMNS = 6_000
# A polynomial's recurrence and the centres of radial bumps are placed on this many rows.
PLACING_ROWS = 50_000
# A product of more smooth margins has more coefficients than rows can support.
MOST_MARGINS = 3


def _spreads(expressions: list[Expression], rows: Rows) -> np.ndarray:
    """A `Spread` of the values that each expression has on these rows."""

    def of(expression: Expression) -> Spread:
        x, weights = np.ascontiguousarray(expression.evaluate(rows.inputs)), rows.weights
        if (gaps := np.isnan(x)).any():
            x, weights = x[~gaps], None if weights is None else weights[~gaps]
        return Spread.of(x, weights)

    return np.array(map_columns(of, expressions, rows.count), dtype=object)


@dataclass
class Builder:
    """`shrunk` terms are for ridge and the lasso: scaled alike, and with a column for every level."""

    formula: Formula
    schemas: Mapping[str, ColumnSchema]
    training: Training
    shrunk: bool = False

    def _is_levels(self, piece: Piece) -> bool:
        x = piece.arguments[0]
        if x.operation == "column":
            return piece.basis == "C" or self.schemas[x.name].type.kind == "text"
        return piece.basis == "C" or (not piece.basis and bool(x.levels or x.is_truth))

    def _reference(self, piece: Piece, values: np.ndarray, must_exist: bool = False) -> int:
        """The place of the level that was chosen. It is the first if none was, or if these rows lack that one."""
        listed, x, ref = piece.given("levels"), piece.arguments[0], piece.given("ref")
        wanted = [own for own in (ref, *(listed if isinstance(listed, tuple) else ())) if own is not None]
        if not wanted:
            return 0
        if 0 < piece.option("place") <= len(values):
            return int(piece.option("place")) - 1
        labels = [value_label(x, value, self.schemas) for value in values.tolist()]
        truths = {0.0: "false", 1.0: "true"} if are_truths(labels) else {}
        texts = [truths.get(own, f"{own:.15g}") if isinstance(own, float) else str(own) for own in wanted]
        places = [place_of(text, labels) for text in texts]
        if must_exist and ref is not None and places[0] is None:
            raise FormulaError(
                f"`{x}` has no level `{texts[0]}` among the rows that are fitted. {suggest(texts[0], labels)}"
            )
        if must_exist and listed and (unlisted := set(range(len(labels))) - set(places)):
            raise FormulaError(
                f"The `levels` of `{x}` leave out {listing(labels[at] for at in sorted(unlisted))}."
            )
        return next((place for place in places if place is not None), 0)

    def require_references(self) -> None:
        """For the whole table. A fold or a group may lack a level."""
        for piece in (own for own in self.formula.pieces if own.basis == "C" and own.options):
            self._reference(
                piece, self.training.distribution(piece.arguments[0], every_value=True).values, True
            )

    @cached_property
    def _spreads(self) -> dict[Expression, Spread]:
        """Of the numeric arguments. A long table's are its sample's, unless they affect the fit."""
        numbers = list(
            {a: None for piece in self.formula.pieces if not self._is_levels(piece) for a in piece.arguments}
        )
        exact = self.shrunk or any(
            self.schemas[name].gaps for argument in numbers for name in argument.columns()
        )
        of_rows = partial(_spreads, numbers)
        found = self.training.reduce(of_rows) if exact else of_rows(self.training.sample)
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
            if sum(len(piece.arguments) for piece in product if piece.basis in ("s", "te")) > MOST_MARGINS:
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
            if self.schemas[name].gaps:
                gap = Expression("missing", (column(name),))
                terms.append(((Piece("", (gap,)),), Term(str(gap), (Factor((gap,), Line()),))))
        return terms

    def _size(self, piece: Piece, degrees: Mapping[Piece, int]) -> int:
        if self._is_levels(piece):
            return len(self.training.distribution(piece.arguments[0], every_value=True).values)
        if piece.basis == "poly":
            return count_monomials(len(piece.arguments), degrees.get(piece) or int(piece.option("degree", 1)))
        if piece.basis == "fourier":
            return 2 * int(piece.option("order"))
        if piece.basis in ("bs", "ns"):
            return len(piece.numbers("knots")) + int(piece.option("degree", 1))
        size = int(piece.option("k", 1))
        return size ** len(piece.arguments) if piece.basis == "te" else size

    def _require_room(self, products: list[Product], degrees: Mapping[Piece, int]) -> None:
        sizes = [math.prod(self._size(piece, degrees) for piece in product) for product in products]
        most = MOST_PENALISED_COLUMNS if self.formula.penalised else MOST_COLUMNS
        if sum(sizes) > most:
            largest = ":".join(map(str, products[sizes.index(max(sizes))]))
            raise FormulaError(
                f"The model would have {sum(sizes):,} columns, {max(sizes):,} of them from `{largest}`, and the limit "
                f"is {most:,}. Make it smaller, absorb a column of many levels, as in `y ~ x | firm`, "
                "or use the automatic model."
            )

    def _factors(
        self, piece: Piece, degrees: Mapping[Piece, int], reference: bool, centred: bool
    ) -> list[Factor]:
        arguments, training = piece.arguments, self.training
        if self._is_levels(piece):
            spread = training.distribution(arguments[0], every_value=True)
            values = spread.values if len(spread.values) else np.zeros(1)
            omitted = self._reference(piece, values)
            has_reference = (reference or bool(piece.option("omit"))) and not self.shrunk
            if self.shrunk and piece.options:
                raise FormulaError(
                    f"Ridge and the lasso shrink all levels alike, so `{piece}` takes no reference."
                )
            return [Factor(arguments, Levels(values, spread.missing, has_reference, omitted))]
        fills = tuple(self._spreads[argument].mean for argument in arguments)
        size = int(piece.option("k", 1))
        if piece.basis in ("s", "te"):
            return [
                Factor(
                    (argument,),
                    spread.spline(size, gaps=False) if len(spread.values) > 1 else Line(fill),
                    (fill,),
                )
                for argument, spread, fill in zip(arguments, map(training.distribution, arguments), fills)
            ]
        if piece.basis == "fourier":
            return [Factor(arguments, Fourier(piece.option("period", 1), int(piece.option("order"))), fills)]
        if piece.basis in ("bs", "ns"):
            low, high = piece.numbers("Boundary.knots")
            degree = int(piece.option("degree", 3))
            return [
                Factor(
                    arguments,
                    RegressionSpline.of(piece.basis, piece.numbers("knots"), low, high, degree),
                    fills,
                )
            ]
        if not piece.basis:
            return [
                Factor(
                    arguments,
                    Line(scale=(self.shrunk and self._spreads[arguments[0]].deviation) or 1.0),
                    fills,
                )
            ]
        sample = training.rows(PLACING_ROWS).inputs
        columns = [
            np.nan_to_num(argument.evaluate(sample), nan=fill) for argument, fill in zip(arguments, fills)
        ]
        if piece.basis == "rbf":
            return [Factor(arguments, Radial.of(columns, size, piece.option("width")), fills)]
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
