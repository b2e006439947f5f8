"""Wald's test that some combinations of the coefficients are zero, and a table of such tests for a model's terms."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, null_space

from regresso.linalg.cholesky import solve_upper
from regresso.records import Record

# With this many degrees of freedom, Student's t is the normal distribution to all digits. JSON has no infinity.
NORMAL_DOF = 1e18
# Up to so many combinations are decomposed as they stand, which keeps all digits. More go by their cross products.
MOST_DECOMPOSED = 100
# A combination depends on the others if they leave under this share of its standard error: by each of those ways.
LEAST_SHARE, LEAST_SHARE_BY_PRODUCTS = 1e-11, 1e-6
# A test of more coefficients at once would take longer than the fit.
MOST_TESTED = 2000


class Test(Record, frozen=True):
    """`statistic` is F on `df` and `dof` degrees of freedom; or chi-squared, if `dof` is that of the normal.

    A figure that is undefined is None.
    """

    __test__ = False

    term: str
    df: float
    dof: float
    statistic: float | None = None
    p_value: float | None = None

    @classmethod
    def of(cls, term: str, squares: float, df: float, dof: float) -> "Test":
        """`squares` would be chi-squared on `df` degrees of freedom, were the covariance known."""
        if not (df > 0 and dof > 0 and np.isfinite(squares)):
            return cls(term, float(df), float(dof))
        squares = max(float(squares), 0.0)
        statistic = squares if dof >= NORMAL_DOF else squares / df
        return cls(term, float(df), float(dof), statistic, float(upper_tail(squares, df, dof)))

    @property
    def distribution(self) -> str:
        return "chi2" if self.dof >= NORMAL_DOF else "F"


def upper_tail(squares: np.ndarray | float, df: np.ndarray | float, dof: float) -> np.ndarray:
    from scipy.special import chdtrc, fdtrc

    return chdtrc(df, squares) if dof >= NORMAL_DOF else fdtrc(df, dof, squares / df)


def wald(values: np.ndarray, root: np.ndarray) -> float:
    """`values @ inv(root @ root.T) @ values`. It is NaN if that covariance is singular, as with too few clusters."""
    if not len(values):
        return 0.0
    stderrs = np.hypot.reduce(root, axis=1, initial=0.0)
    if len(values) > min(root.shape[1], MOST_TESTED) or not (np.isfinite(stderrs).all() and stderrs.all()):
        return np.nan
    with np.errstate(over="ignore", invalid="ignore"):
        values, root = values / stderrs, root / stderrs[:, None]
        if len(values) == 1:
            return float(values[0] ** 2)
        if len(values) <= MOST_DECOMPOSED:
            vectors, lengths, _ = np.linalg.svd(root, full_matrices=False)
            return float(np.square(values @ vectors / lengths).sum()) if lengths[-1] > LEAST_SHARE else np.nan
        R, order, rank, _ = lapack.dpstrf(root @ root.T, tol=LEAST_SHARE_BY_PRODUCTS**2)
        return (
            float(np.square(solve_upper(R, values[order - 1], True)).sum()) if rank == len(values) else np.nan
        )


def relatives_of(identities: Sequence[frozenset[Hashable]]) -> list[list[int]]:
    """For each term, given as the set of its factors, the terms that hold all of them and more."""
    holders: dict[Hashable, set[int]] = {}
    for at, identity in enumerate(identities):
        for factor in identity:
            holders.setdefault(factor, set()).add(at)
    return [
        sorted(set.intersection(*(holders[factor] for factor in own)) - {at})
        for at, own in enumerate(identities)
    ]


@dataclass(frozen=True)
class Estimates:
    """Coefficients with a `root` of their covariance and the degrees of freedom of each one's t distribution.

    The rows cannot tell the coefficients from any that differ by a column of `null`.
    """

    values: np.ndarray
    root: np.ndarray
    dofs: np.ndarray
    null: np.ndarray | None = None

    def _squares(self, columns: np.ndarray) -> tuple[float, int]:
        """Of all that the rows can tell about these coefficients alone, and how much that is."""
        values, root = self.values[columns], self.root[columns]
        if self.null is not None and (is_tied := self.null[columns].any(axis=1)).any():
            known = null_space(self.null[columns[is_tied]].T, rcond=LEAST_SHARE_BY_PRODUCTS).T
            values = np.append(values[~is_tied], known @ values[is_tied])
            root = np.vstack([root[~is_tied], known @ root[is_tied]])
        return wald(values, root), len(values)

    def test(self, name: str, columns: np.ndarray, higher: np.ndarray | None = None) -> Test:
        """That these coefficients are zero, in the model that lacks the `higher` ones."""
        lower, spent = (0.0, 0) if higher is None else self._squares(higher)
        squares, df = self._squares(columns if higher is None else np.append(columns, higher))
        return Test.of(name, squares - lower, df - spent, float(self.dofs[columns].min(initial=NORMAL_DOF)))

    def of_terms(
        self, names: Sequence[str], identities: Sequence[frozenset[Hashable]], columns: Sequence[slice]
    ) -> tuple[Test, ...]:
        """Type II: each term is tested beside all others but those that hold it."""
        places = [np.arange(at.start, at.stop) for at in columns]
        return tuple(
            self.test(name, own, np.concatenate([places[at] for at in higher]) if higher else None)
            for name, own, higher in zip(names, places, relatives_of(identities))
        )
