"""What a formula asks for. `parser.py` reads one from text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from regresso.bases.polynomial import MOST_DEGREE
from regresso.terms.expression import OPERATORS, Expression, column, exact_number

# The bases whose smoothness REML chooses.
PENALISED = ("s", "te", "rbf")
# What a smooth may be held to: the derivative that is bounded, and its sign.
SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}
# The most functions of a spline, and the most bins of a cut.
MOST_KNOTS = 1000

Option = float | str | tuple[float | str, ...]


@dataclass(frozen=True)
class Signature:
    """How many columns a basis takes, and its options in the order in which they may be given without names.

    An option is a number within bounds, which is whole if they are; or a "flag", "shape", "level", "levels",
    "numbers" or "column".
    """

    least: int
    most: int
    options: dict[str, tuple[float, float] | str] = field(default_factory=dict)
    defaults: dict[str, float] = field(default_factory=dict)


_KNOTTED: dict[str, tuple[float, float] | str] = {"df": (1, MOST_KNOTS), "knots": "numbers"}
BASES = {
    "C": Signature(1, 1, {"ref": "level", "levels": "levels", "place": (1, 10**9), "omit": "flag"}),
    "poly": Signature(1, 1000, {"degree": (1, MOST_DEGREE), "raw": "flag"}),
    "s": Signature(1, 1, {"k": (4, MOST_KNOTS), "shape": "shape", "by": "column"}, {"k": 20}),
    "offset": Signature(1, 1),
    "te": Signature(2, 3, {"k": (4, 50), "by": "column"}, {"k": 8}),
    "fourier": Signature(1, 1, {"period": (1e-300, 1e300), "order": (1, 1000)}, {"order": 3}),
    "rbf": Signature(1, 1000, {"k": (1, 2000), "width": (1e-3, 1e3)}, {"k": 50, "width": 1}),
    "bs": Signature(1, 1, {**_KNOTTED, "degree": (1, 5), "Boundary.knots": "numbers"}, {"degree": 3}),
    "ns": Signature(1, 1, {**_KNOTTED, "Boundary.knots": "numbers"}),
    "cut": Signature(
        1,
        1,
        {"breaks": "numbers", "labels": "levels", "right": "flag", "include.lowest": "flag"},
        {"right": 1},
    ),
}


def _spelled(option: Option) -> str:
    if isinstance(option, tuple):
        return f"c({', '.join(map(_spelled, option))})"
    return f'"{option}"' if isinstance(option, str) else exact_number(option)


@dataclass(frozen=True)
class Piece:
    """One factor as written: a name from `BASES`, or "" for an expression as it stands.

    `options` are kept sorted, and without those at their defaults, so that pieces which mean the same are equal.
    """

    basis: str
    arguments: tuple[Expression, ...]
    options: tuple[tuple[str, Option], ...] = ()

    def __post_init__(self) -> None:
        if self.options:
            defaults = BASES[self.basis].defaults
            changed = sorted((name, value) for name, value in self.options if value != defaults.get(name))
            object.__setattr__(self, "options", tuple(changed))

    def given(self, name: str) -> Option | None:
        return dict(self.options).get(name)

    def option(self, name: str, fallback: float = 0) -> float:
        """The number as written, or else its default, or else `fallback`."""
        if isinstance(value := self.given(name), int | float):
            return value
        return (BASES[self.basis].defaults if self.basis else {}).get(name, fallback)

    def numbers(self, name: str) -> list[float]:
        return [float(value) for value in values] if isinstance(values := self.given(name), tuple) else []

    @property
    def shape(self) -> str | None:
        return shape if isinstance(shape := self.given("shape"), str) else None

    def __str__(self) -> str:
        """A short label, which different pieces may share."""
        names = ", ".join(map(str, self.arguments))
        return f"{self.basis}({names})" if self.basis else names

    def spelled_out(self) -> str:
        """A label that no different piece has, and that a formula would read as this piece."""
        parts = [argument.spelled_out() for argument in self.arguments]
        if not self.basis:
            first = self.arguments[0]
            is_arithmetic = first.operation in (*OPERATORS, "negative", "not") and not first.label
            return f"I({parts[0]})" if is_arithmetic else parts[0]
        given = dict(self.options)
        parts += [f"{name}={_spelled(given[name])}" for name in BASES[self.basis].options if name in given]
        return f"{self.basis}({', '.join(parts)})"


Product = tuple[Piece, ...]
# Expressions whose combinations of values are the groups, as in `firm^year` or `school:class`.
Grouping = tuple[Expression, ...]


def grouping_name(grouping: Grouping) -> str:
    return ":".join(map(str, grouping))


@dataclass(frozen=True)
class Random:
    """`(intercept + products | grouping)`. With `||`, the terms' effects are not `correlated`."""

    products: tuple[Product, ...]
    intercept: bool
    grouping: Grouping
    correlated: bool = True


@dataclass(frozen=True)
class Formula:
    """The terms add up to `transform(target + shift)`. A target that is no column is worked out by `response`.

    The `endogenous` terms are among the `products`, and the `instruments` are not.
    """

    target: str
    transform: str | None
    products: tuple[Product, ...]
    intercept: bool = True
    offset: Expression | None = None
    shift: float = 0.0
    response: Expression | None = None
    absorbed: tuple[Grouping, ...] = ()
    endogenous: tuple[Product, ...] = ()
    instruments: tuple[Product, ...] = ()
    random: tuple[Random, ...] = ()

    @property
    def pieces(self) -> list[Piece]:
        products = (*self.products, *self.instruments, *(p for own in self.random for p in own.products))
        return list(dict.fromkeys(piece for product in products for piece in product))

    @property
    def groupings(self) -> list[Grouping]:
        return list(dict.fromkeys([*self.absorbed, *(own.grouping for own in self.random)]))

    @property
    def is_structured(self) -> bool:
        return bool(self.absorbed or self.endogenous or self.random)

    @property
    def penalised(self) -> bool:
        return any(piece.basis in PENALISED for piece in self.pieces)

    @property
    def open_polynomials(self) -> list[Piece]:
        """Those whose degree is left to cross-validation."""
        return [piece for piece in self.pieces if piece.basis == "poly" and piece.given("degree") is None]

    def columns(self) -> list[str]:
        """Those of the right-hand side."""
        arguments = [
            *(x for piece in self.pieces for x in piece.arguments),
            *(x for grouping in self.groupings for x in grouping),
            *filter(None, [self.offset]),
        ]
        return list(dict.fromkeys(name for argument in arguments for name in argument.columns()))

    def rewritten(
        self,
        change: Callable[[Expression], Expression],
        finish: Callable[[Piece], Piece] = lambda piece: piece,
    ) -> "Formula":
        """With `change` applied to every part of the right-hand side, and then `finish` to every piece."""
        pieces = {
            piece: finish(replace(piece, arguments=tuple(x.rewritten(change) for x in piece.arguments)))
            for piece in self.pieces
        }

        def products(given: tuple[Product, ...]) -> tuple[Product, ...]:
            return tuple(tuple(pieces[piece] for piece in product) for product in given)

        def grouping(given: Grouping) -> Grouping:
            return tuple(x.rewritten(change) for x in given)

        return replace(
            self,
            products=products(self.products),
            offset=self.offset and self.offset.rewritten(change),
            absorbed=tuple(map(grouping, self.absorbed)),
            endogenous=products(self.endogenous),
            instruments=products(self.instruments),
            random=tuple(
                replace(own, products=products(own.products), grouping=grouping(own.grouping))
                for own in self.random
            ),
        )

    @classmethod
    def linear(cls, target: str, names: Sequence[str]) -> "Formula":
        return cls(target, None, tuple((Piece("", (column(name),)),) for name in names))
