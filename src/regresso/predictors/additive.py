"""A fitted model that is a sum of terms: what the automatic, formula and linear models all come to."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cached_property, partial

import numpy as np

from regresso.bases import Line
from regresso.bases.tails import Gap, Tail
from regresso.linalg.designs.design import RowIndex
from regresso.linalg.designs.terms import TermDesign
from regresso.predictors.base import BasePredictor
from regresso.predictors.transform import TargetTransform
from regresso.records import Record, require
from regresso.runtime.threads import map_pieces
from regresso.terms.expression import Expression, Inputs
from regresso.terms.term import BoundTerm, Factor, Shared, Term

# Predictions are made this many rows at a time, so that a term's temporary arrays stay small.
PIECE_ROWS = 16_384
# A wide term takes fewer rows, so as to hold about this many values at once.
PIECE_CELLS = 2**21
# It takes at least this many, or the time would go on calls.
LEAST_PIECE_ROWS = 64
# `explain` divides by the distance from the average prediction, which it takes to be at least this, relatively.
LEAST_DISTANCE = 1e-9


class Effect(Record, frozen=True):
    """A term with its coefficients.

    `mean` is the effect's average over the training rows, and its value for a level that it has not met.
    `unseen_variance` is the variance of the error in such a row, or in one with a missing argument. `variances` are
    the components of a penalised term's prior, in units of the noise's variance. Within an `Additive`, effects
    with the same `term_id` are layers of one term: a curve or surface may have a second, finer one. A term whose
    argument was `seldom_missing` has a coefficient for that, but knows little more than one that has none.
    `deviations` are the coefficients' standard errors were the other terms known, so they are large where rows are few.
    """

    term: Term
    coef: np.ndarray
    mean: float = 0.0
    tails: tuple[Tail, ...] = ()
    unseen_variance: float = 0.0
    variances: dict[str, float] = {}  # noqa: RUF012 (msgspec copies it)
    term_id: int = 0
    gaps: tuple[Gap, ...] = ()
    seldom_missing: bool = False
    deviations: np.ndarray | None = None

    def __post_init__(self) -> None:
        shapes = {own.shape for own in (self.coef, self.deviations) if own is not None}
        require(shapes == {(self.term.size,)}, "a term has the wrong number of coefficients")
        require(self.unseen_variance >= 0, "a variance is negative")

    @property
    def is_fine(self) -> bool:
        """Are its coefficients independent, with one variance, and left out of the factorisation?"""
        return "fine" in self.variances

    def beyond(self, inputs: Inputs, rows: RowIndex = slice(None)) -> np.ndarray | float:
        """What the tails add."""
        if not self.tails:
            return 0.0
        x = self.term.arguments[0].evaluate(inputs, rows)
        return sum((tail.extra(x) for tail in self.passed_tails(x)), 0.0)

    def passed_tails(self, x: np.ndarray) -> list[Tail]:
        """Those that some of `x` lie in."""
        return [tail for tail in self.tails if ((x - tail.edge) * (tail.limit - tail.edge) > 0).any()]

    def values(
        self, inputs: Inputs, rows: RowIndex = slice(None), shared: Shared | None = None
    ) -> np.ndarray:
        values = self.term.values(inputs, rows, shared)
        result = values.combine(self.coef) + self.beyond(inputs, rows)
        if self.mean and self.term.has_levels:
            result[self.term.unseen(inputs, rows, shared)] = self.mean
        return result


class Additive(BasePredictor, frozen=True, tag="additive"):
    """`holes` add nothing to a prediction. Their values are the variance of combinations that were never seen.

    An `offset` is added to the terms as it stands. `forecast_variance` has that of a level, and then of its noise.
    """

    intercept: float
    effects: tuple[Effect, ...]
    transform: TargetTransform
    holes: tuple[Effect, ...] = ()
    offset: Expression | None = None
    forecast_variance: tuple[Effect, ...] = ()

    def __post_init__(self) -> None:
        pairs = {(effect.term_id, effect.term.name) for effect in self.effects}
        require(len({term_id for term_id, _ in pairs}) == len(pairs), "a term has two labels")
        require(len({name for _, name in pairs}) == len(pairs), "two terms have the same label")
        for hole in (*self.holes, *self.forecast_variance):
            require(
                hole.coef.min() >= 0 and set(hole.term.columns()) <= set(self.columns()), "a hole is damaged"
            )

    @property
    def additive(self) -> "Additive":
        return self

    @property
    def readable_part(self) -> "Additive":
        return self

    @cached_property
    def layers(self) -> dict[int, list[Effect]]:
        """Each term's effects, by its id."""
        layers: dict[int, list[Effect]] = {}
        for effect in self.effects:
            layers.setdefault(effect.term_id, []).append(effect)
        return layers

    @cached_property
    def named(self) -> dict[str, list[Effect]]:
        """Each term's effects, by its label."""
        return {effects[0].term.name: effects for effects in self.layers.values()}

    def span_of(self, name: str) -> slice:
        """Where the first layer of a term lies among all coefficients."""
        at = [effect.term.name for effect in self.effects].index(name)
        start = sum(effect.term.size for effect in self.effects[:at])
        return slice(start, start + self.effects[at].term.size)

    def main_effect(self, argument: Expression) -> list[Effect]:
        """The effects of the first term whose only argument this is, or none."""
        return next(
            (effects for effects in self.layers.values() if effects[0].term.arguments == [argument]), []
        )

    def factors(self) -> list[Factor]:
        own = [factor for effect in self.effects for factor in effect.term.factors]
        return [*own, Factor((self.offset,), Line())] if self.offset else own

    def term_columns(self) -> dict[str, list[str]]:
        return {name: effects[0].term.columns() for name, effects in self.named.items()}

    def fitted_scale(self, inputs: Inputs, target: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        if self.transform.is_link:
            return target, self.predict(inputs, n_rows)
        return self.transform.forward(target), self.total(inputs, n_rows)

    def total(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """The sum of the terms, on the transform's scale."""
        total = np.full(n_rows, self.intercept)
        if self.offset:
            total += self.offset.evaluate(inputs)

        def add(rows: slice, shared: Shared) -> None:
            for effect in self.effects:
                total[rows] += effect.values(inputs, rows, shared)

        self._in_pieces(add, n_rows)
        return total

    def design(self, inputs: Inputs, n_rows: int) -> TermDesign:
        """The columns that the covariance is of. Fine terms are not among them."""
        return TermDesign([BoundTerm(e.term, inputs) for e in self.effects if not e.is_fine], n_rows)

    @cached_property
    def _repeated_factors(self) -> list[Hashable]:
        uses = Counter(factor.key for e in (*self.effects, *self.holes) for factor in e.term.factors)
        return [key for key, count in uses.items() if count > 1]

    def _in_pieces(self, work: Callable[[slice, Shared], None], n_rows: int) -> None:
        widths = [effect.term.width for effect in self.effects]
        map_pieces(
            lambda rows: work(rows, dict.fromkeys(self._repeated_factors)),
            n_rows,
            min(PIECE_ROWS, LEAST_PIECE_ROWS + PIECE_CELLS // max(widths, default=1)),
            4 * sum(widths),
        )

    def predict(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        return self.transform.predict(self.total(inputs, n_rows))

    def extra_variance(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        variance = np.zeros(n_rows)

        def add(rows: slice, shared: Shared) -> None:
            for hole in (*self.holes, *self.forecast_variance):
                variance[rows] += hole.values(inputs, rows, shared)
            for effect in self.effects:
                if effect.deviations is not None:
                    values = effect.term.values(inputs, rows, shared)
                    variance[rows] += np.square(values.combine(effect.deviations))
            self._add_unknown(variance, inputs, rows, shared)

        self._in_pieces(add, n_rows)
        return variance

    def in_holes(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """For each hole, the rows that lie in it."""
        found = np.empty((len(self.holes), n_rows), dtype=bool)

        def fill(rows: slice, shared: Shared) -> None:
            for own, hole in zip(found, self.holes):
                own[rows] = hole.values(inputs, rows, shared) > 0

        self._in_pieces(fill, n_rows)
        return found

    def unknown_variance(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """The part of the extra variance that the coefficients' covariance does not hold."""
        variance = np.zeros(n_rows)
        self._in_pieces(partial(self._add_unknown, variance, inputs), n_rows)
        return variance

    def _add_unknown(self, variance: np.ndarray, inputs: Inputs, rows: slice, shared: Shared) -> None:
        for effect in self.effects:
            term = effect.term
            if effect.unseen_variance:
                is_unknown = term.unseen(inputs, rows, shared) | term.gaps(
                    inputs, effect.seldom_missing, rows
                )
                variance[rows] += effect.unseen_variance * is_unknown
            if effect.tails or effect.gaps:
                x = term.arguments[0].evaluate(inputs, rows)
                variance[rows] += sum(
                    np.square(tail.doubt * tail.extra(x)) for tail in effect.passed_tails(x)
                )
                variance[rows] += sum(gap.variance * gap.depth(x) for gap in effect.gaps)

    def explain(self, inputs: Inputs, n_rows: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The prediction with every term at its average, and each term's share of the rest, in the target's units.

        The first is one value, or with an offset one for each row.
        """
        shifts = {
            name: sum(e.values(inputs) - e.mean for e in effects) for name, effects in self.named.items()
        }
        centre = np.array([self.intercept + sum(effect.mean for effect in self.effects)])
        centre = centre + self.offset.evaluate(inputs) if self.offset else centre
        transform = self.transform
        base, moved = transform.predict(centre), sum(shifts.values(), np.zeros(n_rows))
        is_plain = transform.function == "identity" and transform.correction is None
        if is_plain and np.array_equal(transform.predict(centre + moved), centre + moved):
            return base, shifts  # type: ignore[return-value]
        # The secant of the back-transform converts every shift alike, so the shares still add up to the prediction.
        least = LEAST_DISTANCE * (np.abs(centre) + transform.noise**0.5 + 1e-280)
        moved = np.where(np.abs(moved) < least, least, moved)
        rate = (transform.predict(centre + moved) - base) / moved
        return base, {name: shift * rate for name, shift in shifts.items()}
