"""What every basis offers to the code that fits, reports, draws and exports terms.

To add a basis, subclass `BaseBasis` with a new `tag`, and give it `size`, `evaluate` and `export_columns`. Then list
it in the `Basis` union, so that model files may hold it, and in `terms.formula.BASES`, so that formulas may name it.
The defaults suit a dense curve of one argument whose coefficients are reported as they are.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import numpy as np

from regresso.bases.modes import Modes
from regresso.bases.tails import Tail
from regresso.errors import RegressoError
from regresso.linalg.designs.terms import Values
from regresso.records import Record

if TYPE_CHECKING:
    from regresso.graph import Node, Quantity, WeightedLookup

Shape = Literal["line", "curve", "cycle", "levels"]


class BaseBasis(Record, frozen=True):
    """Turns `arity` arguments into `size` columns. A subclass may replace a property by a constant or a field."""

    # Evaluation.

    @property
    def arity(self) -> int:
        return 1

    @property
    def size(self) -> int:
        raise NotImplementedError

    @property
    def width(self) -> int:
        """The most columns that are non-zero in one row."""
        return self.size

    @property
    def shape(self) -> Shape:
        return "curve"

    @property
    def missing(self) -> bool:
        """Whether a missing value has a column of its own."""
        return False

    @property
    def degrees(self) -> np.ndarray:
        """Each column's total degree if the basis is a polynomial, and otherwise zeros."""
        return np.zeros(self.size, dtype=np.intp)

    def evaluate(self, x: np.ndarray, /) -> Values:
        """The columns at these values. A basis of several arguments takes an array for each."""
        raise NotImplementedError

    # Extended precision, which iterative refinement uses to keep the digits of ill-conditioned fits.

    @property
    def is_unscaled(self) -> bool:
        """Whether the only column is the argument in its own units, and so shares the argument's rounding error."""
        return False

    @property
    def tracks_rounding(self) -> bool:
        """Whether the basis has `rounding`."""
        return False

    def rounding(self, *columns: np.ndarray) -> np.ndarray:
        """The exact values less those of `evaluate`."""
        raise NotImplementedError

    # The prior and extrapolation of a penalised term.

    def modes(self, means: np.ndarray | None, alone: bool) -> Modes:
        """The prior on the coefficients. By default they are independent, as in ridge regression.

        Given `means`, those of the columns, a basis that spans the constant makes every mode average zero, so that
        an interaction holds no main effect. `alone` says that the basis is its term's only factor.
        """
        return Modes.independent(np.eye(self.size))

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The range beyond which the columns no longer change, if there is one."""
        return self.span

    @property
    def span(self) -> tuple[float, float] | None:
        """The ends of a smooth curve that is level beyond them. When penalised, it reports its average slope."""
        return None

    def tails(self, coef: np.ndarray) -> tuple[Tail, ...]:
        """What to add, past the training range, to the curve with these coefficients."""
        return ()

    # Reporting.

    @property
    def has_coefficients(self) -> bool:
        """Whether single coefficients mean enough to a reader to be reported."""
        return True

    def labels(self, *names: str) -> list[str]:
        """A label for each reported coefficient, given the arguments' names."""
        return [f"{', '.join(names)}[{number}]" for number in range(1, self.size + 1)]

    def conversion(self) -> tuple[np.ndarray, np.ndarray]:
        """From fitted coefficients to reported ones: a matrix or its diagonal, and a row for the intercept's part."""
        return np.ones(self.size), np.zeros(self.size)

    def grid(self, low: float, high: float, points: int) -> np.ndarray:
        """About `points` values at which to tabulate or draw the basis, given its argument's training range."""
        return np.linspace(low, high, points)

    # Only for a basis whose shape is "levels".

    @property
    def levels(self) -> np.ndarray:
        """A value of the argument for each level, and NaN last if a missing value is a level too."""
        raise NotImplementedError

    @property
    def level_of_column(self) -> np.ndarray:
        """For each column, its place among the `levels`. A reference level has no column."""
        return np.arange(len(self.levels))[-self.size :]

    def positions(self, x: np.ndarray) -> np.ndarray:
        """Each value's place among the `levels`, or -1 if it belongs to none."""
        raise NotImplementedError

    def level_labels(self, describe: Callable[[float], str]) -> list[str]:
        """A label for each of the `levels`. `describe` writes one value of the argument as people read it."""
        return [describe(value) for value in self.levels.tolist()]

    def export_codes(self, code: "Node", values: np.ndarray) -> "WeightedLookup":
        """`export_factor` for an argument that is known to equal `values[code]`, as a text column is."""
        raise NotImplementedError

    # Export. These methods import `regresso.graph` when called, so that fitting does not load it.

    def export_columns(self, *arguments: "Node") -> "list[Node]":
        """Every column, as arithmetic on one row."""
        raise RegressoError(f"A term with a {type(self).__name__} basis cannot be exported.")

    def export_factor(self, *arguments: "Quantity") -> "WeightedLookup":
        """The row's non-zero columns and where they stand. A sparse basis overrides this, not `export_columns`."""
        from regresso.graph import WeightedLookup

        return WeightedLookup(self.export_columns(*(x.value for x in arguments)), np.arange(self.size))

    def export_sum(self, coef: np.ndarray, *arguments: "Quantity") -> "Node | None":
        """The value of a term with this factor alone, if there is a shorter way to it than `export_factor`."""
        return None
