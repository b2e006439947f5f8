"""A fitted model that is a sum of terms: what the automatic, formula and linear models all come to."""

from functools import cached_property

import numpy as np

from regresso.linalg.designs.design import Rows
from regresso.predictors.transform import TargetTransform
from regresso.records import Record, require
from regresso.runtime.threads import map_pieces
from regresso.terms.expression import Inputs
from regresso.terms.term import Factor, Term

PIECE_ROWS = 16_384


class Tail(Record, frozen=True):
    """Past `edge` a curve moves by `step`, then runs with `slope` as far as `limit`, and is level after that.

    The share `doubt` of what it adds counts as the uncertainty of that guess.
    """

    edge: float
    limit: float
    slope: float
    step: float = 0.0
    doubt: float = 0.5

    def extra(self, x: np.ndarray) -> np.ndarray:
        beyond = np.nan_to_num(np.clip(x, min(self.edge, self.limit), max(self.edge, self.limit)) - self.edge)
        return self.slope * beyond + self.step * (beyond != 0)


class Effect(Record, frozen=True):
    """A term with its coefficients.

    `mean` is its average over the training rows, which a level that it has not met takes; `unseen_variance` is
    how far off such a row, or one with a gap, may then be. `variances` are a penalised term's prior's,
    in units of the noise.
    """

    term: Term
    coef: np.ndarray
    mean: float = 0.0
    tails: tuple[Tail, ...] = ()
    unseen_variance: float = 0.0
    variances: dict[str, float] = {}  # noqa: RUF012 (msgspec copies it)

    def __post_init__(self) -> None:
        require(self.coef.shape == (self.term.size,), "a term has the wrong number of coefficients")
        require(self.unseen_variance >= 0, "a variance is negative")

    def beyond(self, inputs: Inputs, rows: Rows = slice(None)) -> np.ndarray | float:
        """What the tails add."""
        if not self.tails:
            return 0.0
        x = self.term.arguments[0].evaluate(inputs, rows)
        return sum(
            (tail.extra(x) for tail in self.tails if ((x - tail.edge) * (tail.limit - tail.edge) > 0).any()),
            0.0,
        )

    def values(self, inputs: Inputs, rows: Rows = slice(None)) -> np.ndarray:
        values = self.term.values(inputs, rows)
        result = values.combine(self.coef) + self.beyond(inputs, rows)
        if self.mean and self.term.has_levels:
            result[self.term.unseen(inputs, rows)] = self.mean
        return result


class Additive(Record, frozen=True, tag="additive"):
    intercept: float
    effects: tuple[Effect, ...]
    transform: TargetTransform

    @cached_property
    def named(self) -> dict[str, list[Effect]]:
        """Effects by name: a curve or surface may have a second, finer layer."""
        named: dict[str, list[Effect]] = {}
        for effect in self.effects:
            named.setdefault(effect.term.name, []).append(effect)
        return named

    def factors(self) -> list[Factor]:
        return [factor for effect in self.effects for factor in effect.term.factors]

    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for effect in self.effects for name in effect.term.columns()))

    def total(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """The sum of the terms, on the transform's scale."""
        total = np.full(n_rows, self.intercept)

        def add(rows: slice) -> None:
            for effect in self.effects:
                total[rows] += effect.values(inputs, rows)

        widths = [effect.term.width for effect in self.effects]
        map_pieces(add, n_rows, min(PIECE_ROWS, 64 + 2**21 // max(widths, default=1)), 4 * sum(widths))
        return total

    def predict(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        return self.transform.predict(self.total(inputs, n_rows))

    def extra_variance(self, inputs: Inputs, n_rows: int) -> np.ndarray:
        """What unseen levels, gaps, and curves continued past their data, add to each row's uncertainty."""
        variance = np.zeros(n_rows)
        for effect in self.effects:
            if effect.unseen_variance:
                variance += effect.unseen_variance * (effect.term.unseen(inputs) | effect.term.gaps(inputs))
            for tail in effect.tails:
                variance += np.square(tail.doubt * tail.extra(effect.term.arguments[0].evaluate(inputs)))
        return variance

    def explain(self, inputs: Inputs, n_rows: int) -> tuple[float, dict[str, np.ndarray]]:
        """The prediction with every term at its average, and each term's share of the rest, in the target's units."""
        shifts = {
            name: sum(e.values(inputs) - e.mean for e in effects) for name, effects in self.named.items()
        }
        centre = np.array([self.intercept + sum(effect.mean for effect in self.effects)])
        base, moved = self.transform.predict(centre), sum(shifts.values(), np.zeros(n_rows))
        if self.transform.function == "identity" and self.transform.correction is None:
            return float(base[0]), shifts  # type: ignore[return-value]
        least = 1e-9 * (abs(centre[0]) + self.transform.noise**0.5 + 1e-280)
        moved = np.where(np.abs(moved) < least, least, moved)
        rate = (self.transform.predict(centre + moved) - base) / moved
        return float(base[0]), {name: shift * rate for name, shift in shifts.items()}
