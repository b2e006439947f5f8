"""Estimates with their tests and intervals."""

import numpy as np

from regresso.errors import RegressoError
from regresso.records import Record, require

# With this many degrees of freedom, Student's t is the normal distribution to all digits. JSON has no infinity.
NORMAL_DOF = 1e18


class Coefficients(Record, frozen=True):
    """A standard error or variance inflation that is undefined is None. `dof` is that of the t distribution.

    `method` names the kind of standard errors, and is None for a model that has none. An intercept comes first.
    """

    terms: tuple[str, ...]
    estimates: tuple[float, ...]
    stderrs: tuple[float | None, ...]
    dof: float
    method: str | None
    has_intercept: bool
    inflation: tuple[float | None, ...] = ()

    def __post_init__(self) -> None:
        require(len(self.terms) == len(self.estimates) == len(self.stderrs), "the coefficients are ragged")
        require(len(self.inflation) in (0, len(self.terms)), "the variance inflation factors are ragged")
        require(self.terms or not self.has_intercept, "the intercept is missing")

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

    def columns(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """NaN stands for undefined."""
        from scipy.special import stdtr, stdtrit

        estimate, stderr = np.array(self.estimates), np.array(self.stderrs, dtype=np.float64)
        with np.errstate(invalid="ignore", divide="ignore"):
            p_value = 2 * stdtr(self.dof, -np.abs(estimate / stderr))
        reach = stderr * stdtrit(self.dof, (1 + check_level(level)) / 2)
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
