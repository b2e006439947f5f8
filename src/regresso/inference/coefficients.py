"""Estimates with their tests and intervals."""

import numpy as np
from msgspec.structs import replace

from regresso.errors import RegressoError
from regresso.inference.profiles import ParameterProfile
from regresso.linalg.factor import triangle
from regresso.records import Record, require
from regresso.runtime.threads import map_pieces

# The covariance of more coefficients would swell the model file, so that of the widest terms is left out.
MOST_CORRELATED = 600
# The tail of a t distribution takes as long as this many cells of arithmetic, so those of many groups are threaded.
CELLS_PER_TAIL, PIECE_ROWS = 100, 4096


class Coefficients(Record, frozen=True):
    """A standard error or variance inflation that is undefined is None. `dof` is that of the t distribution.

    `method` names the kind of standard errors, and is None for a model that has none. An intercept comes first.
    `root @ root.T` is the covariance of the coefficients at the places `correlated`. `dofs` replace `dof` where each
    has its own. `p_values` replace, by place, those of coefficients that stand for a whole curve.
    A nonlinear curve's parameters take their intervals from their `profiles`, and bounds hold those that are `fixed`.
    """

    terms: tuple[str, ...]
    estimates: tuple[float, ...]
    stderrs: tuple[float | None, ...]
    dof: float
    method: str | None
    has_intercept: bool
    inflation: tuple[float | None, ...] = ()
    root: np.ndarray | None = None
    correlated: tuple[int, ...] = ()
    dofs: tuple[float, ...] = ()
    p_values: dict[int, float | None] = {}  # noqa: RUF012 (msgspec copies it)
    profiles: tuple[ParameterProfile | None, ...] = ()
    fixed: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(len(self.profiles) in (0, len(self.terms)), "the profiles are ragged")
        require(len(self.terms) == len(self.estimates) == len(self.stderrs), "the coefficients are ragged")
        require(len(self.inflation) in (0, len(self.terms)), "the variance inflation factors are ragged")
        require(self.terms or not self.has_intercept, "the intercept is missing")
        require(len(self.dofs) in (0, len(self.terms)), "the degrees of freedom are ragged")
        require(
            all(0 <= at < len(self.terms) for at in (*self.correlated, *self.p_values)),
            "a coefficient is unknown",
        )
        is_whole = (
            not self.correlated if self.root is None else self.root.shape[:-1] == (len(self.correlated),)
        )
        require(is_whole, "the coefficients' covariance is ragged")

    @classmethod
    def of(
        cls,
        terms: list[str],
        estimates: np.ndarray,
        stderrs: np.ndarray,
        dof: float,
        method: str | None,
        has_intercept: bool,
        inflation: np.ndarray | None = None,
    ) -> "Coefficients":
        def defined(values: np.ndarray) -> tuple[float | None, ...]:
            return tuple(value if np.isfinite(value) else None for value in values.tolist())

        return cls(
            tuple(terms),
            tuple(estimates.tolist()),
            defined(stderrs),
            float(dof),
            method,
            has_intercept,
            () if inflation is None else defined(inflation),
        )

    def with_root(self, root: np.ndarray, widths: np.ndarray) -> "Coefficients":
        """`root` has a row for each coefficient, and `widths` the number of coefficients that its term has."""
        defined = np.array(
            [at for at, stderr in enumerate(self.stderrs) if stderr is not None], dtype=np.intp
        )
        narrowest = defined[np.argsort(widths[defined], kind="stable")]
        kept = np.sort(narrowest[np.arange(len(narrowest)) < MOST_CORRELATED])
        if len(kept) < len(defined):  # A wide term is left out whole.
            widest = widths[narrowest[MOST_CORRELATED]]
            kept = kept[widths[kept] < widest] if widest > 1 else kept
        if not len(kept):
            return self
        root = root[kept]
        if root.shape[1] > len(kept) + 1:
            root = triangle(root.T).T
        return replace(self, root=root, correlated=tuple(kept.tolist()))

    @property
    def each_dof(self) -> np.ndarray:
        return np.array(self.dofs) if self.dofs else np.full(len(self.terms), self.dof)

    def columns(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """NaN stands for undefined."""
        estimate, stderr = np.array(self.estimates), np.array(self.stderrs, dtype=np.float64)
        found = t_columns(estimate, stderr, np.array(self.dofs) if self.dofs else self.dof, level)
        found["p_value"][list(self.p_values)] = np.array(list(self.p_values.values()), dtype=np.float64)
        for at, profile in enumerate(self.profiles):
            for side, branch in zip(("lower", "upper"), profile or ()):
                found[side][at] = branch.at(level, self.dof)
        return found


def t_columns(
    estimate: np.ndarray, stderr: np.ndarray, dof: np.ndarray | float, level: float
) -> dict[str, np.ndarray]:
    from scipy.special import stdtr, stdtrit

    with np.errstate(invalid="ignore", divide="ignore"):
        sizes, dofs = np.broadcast_arrays(-np.abs(estimate / stderr), dof)
    tails = map_pieces(
        lambda at: stdtr(dofs[at], sizes[at]), len(sizes), PIECE_ROWS, CELLS_PER_TAIL * sizes[:1].size
    )
    p_value = 2 * np.concatenate(tails) if tails else sizes
    distinct, places = np.unique(dof, return_inverse=True)
    reach = stderr * stdtrit(distinct, (1 + check_level(level)) / 2)[places].reshape(np.shape(dof))
    return {
        "estimate": estimate,
        "stderr": stderr,
        "p_value": p_value,
        "lower": estimate - reach,
        "upper": estimate + reach,
    }


def check_level(level: float) -> float:
    if not 0 < level < 1:
        raise RegressoError(f"The level must lie between 0 and 1, such as 0.9 for 90%; got {level}.")
    return level
