"""`PoissonRegressor`, `GammaRegressor` and `TweedieRegressor`."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from regresso.checks import check_choice, check_number
from regresso.errors import DataError, counted, listing
from regresso.estimators.base import LinearRegressor
from regresso.linalg.dataset import Data, Dataset, check_weights
from regresso.linalg.designs.design import DenseDesign
from regresso.linear.glm.fit import fit_family
from regresso.linear.solution import Solution
from regresso.objectives.families import Gamma, Poisson, Tweedie
from regresso.objectives.family import Family
from regresso.runtime.devices import device_of, to_host
from regresso.runtime.parts import is_dask

SCIKIT_LEARN_SOLVERS = ("lbfgs", "newton-cholesky", "newton-cg")


def _checked_offset(offset: Any, n_rows: int) -> np.ndarray:
    values = np.asarray(to_host(offset), dtype=np.float64)
    if values.shape not in [(), (n_rows,)]:
        raise DataError(f"offset has shape {values.shape}, but one value per row, ({n_rows},), is needed.")
    values = np.broadcast_to(values, n_rows)
    DenseDesign(values[:, None]).require_finite("offset")
    return values


def tweedie_family(power: Any, link: Any) -> Tweedie:
    """From scikit-learn's arguments. A `power` of None is estimated."""
    if power is not None:
        check_number("power", power, -np.inf)
    check_choice("link", link, ("auto", "identity", "log"))
    if link == "auto":
        link = "identity" if power is not None and power <= 0 else "log"
    return Tweedie(power, link_name=link)


class FamilyRegressor(LinearRegressor):
    """A regressor that predicts `family_.mean(X @ coef_ + intercept_ + offset)`."""

    fit_intercept: bool
    max_iter: int
    family_: Family

    def _family(self) -> Family:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        power = getattr(self, "power", 1)
        tags.target_tags.positive_only = not (isinstance(power, int | float) and power <= 0)
        return tags

    def _family_data(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Data, Any]:
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_number("max_iter", self.max_iter, 1, whole=True)
        data, y = self._data(X, y, sample_weight, in_parts=not self._family().needs_estimate)
        if offset is None:
            return data, y
        values = _checked_offset(offset, data.n_rows)

        def with_offset(part: Dataset) -> Dataset:
            own = values[part.start :][: part.n_rows]
            return Dataset(part.design, part.targets, part.weights, part.start, offset=own)

        return data.map(with_offset), y

    def _keep_fit(self, solution: Solution, family: Family, y: Any) -> None:
        self._keep(solution, y)
        self.family_, self.n_iter_ = family, max(1, solution.evidence.iterations)
        if separation := solution.evidence.separation:
            names = self._feature_names()
            involved = [
                *(names[column] for column in separation.columns),
                *["intercept"] * separation.intercept,
            ]
            warnings.warn(
                f"{type(self).__name__} found no finite best value for {listing(involved)}, as they can bring "
                f"the means of {counted(separation.rows, 'row')} ever nearer to zero. They stand where the fit "
                "stopped; a penalty gives columns a best value.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The means. `offset` is added before the link is undone, so under a log link it is the exposure's log."""
        fitted, family = super().predict(X), vars(self).get("family_") or self._family()
        # As in scikit-learn, the identity link's predictions are not held within the family's range.
        is_log = family.link_name == "log"
        if is_dask(fitted) and offset is None:
            return np.exp(fitted) if is_log else fitted
        values = np.asarray(to_host(fitted))
        if offset is not None:
            values = values + _checked_offset(offset, len(values))
        return device_of(fitted).put(family.mean(values) if is_log else values)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """D², the share of the deviance about the targets' mean that the predictions explain."""
        means = np.asarray(to_host(self.predict(X, offset)))
        weights = check_weights(sample_weight, len(means))
        rows = Dataset(means[:, None], self._targets(y, len(means)).astype(np.float64), weights)
        family, y = vars(self).get("family_") or self._family(), rows.targets[:, 0]
        rows.require_finite()
        family.require_in_range(rows)
        left = family.mean_loss(y, means, weights)
        whole = family.mean_loss(y, np.full(len(y), np.average(y, weights=weights)), weights)
        return 1 - left / whole if whole > 0 else float(left <= 0)


class _PenalisedRegressor(FamilyRegressor):
    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        solver: str = "lbfgs",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        positive: bool = False,
        penalty_factor: Any = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.verbose = verbose
        self.positive = positive
        self.penalty_factor = penalty_factor

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """`offset` is added to each row's `X @ coef_ + intercept_`."""
        check_number("alpha", self.alpha)
        check_number("l1_ratio", self.l1_ratio, 0.0, 1.0)
        check_choice("solver", self.solver, SCIKIT_LEARN_SOLVERS)
        check_choice("positive", self.positive, (True, False))
        data, y = self._family_data(X, y, sample_weight, offset)
        solution, family = fit_family(
            self._family(), data, self.alpha, self.l1_ratio, factors=to_host(self.penalty_factor),
            intercept=self.fit_intercept, positive=self.positive, max_iter=self.max_iter,
        )  # fmt: skip
        self._keep_fit(solution, family, y)
        return self


class PoissonRegressor(_PenalisedRegressor):
    """For counts and rates, under a log link. It minimises

    `sum(w * deviance) / (2 * sum(w)) + alpha * sum(l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2)`.

    As in scikit-learn `alpha` is 1 by default; pass `alpha=0` for maximum likelihood. `penalty_factor` and
    `positive` are as in `ElasticNet`. `solver`, `tol`, `warm_start` and `verbose` are accepted for scikit-learn's
    sake: the fit always runs to the minimum. Attributes beyond scikit-learn's: `family_` and `evidence_`.
    """

    def _family(self) -> Family:
        return Poisson()


class GammaRegressor(_PenalisedRegressor):
    """For positive amounts whose spread grows in step with their mean. Otherwise as `PoissonRegressor`."""

    def _family(self) -> Family:
        return Gamma()


class TweedieRegressor(_PenalisedRegressor):
    """For targets whose variance grows as `mean**power`. Otherwise as `PoissonRegressor`.

    A power between 1 and 2 suits amounts with exact zeros, and None estimates one there, as `family_.power`.
    The `link` "auto" is the identity for a power of 0 or less, and otherwise the log.
    """

    def __init__(
        self,
        *,
        power: float | None = 0.0,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        link: str = "auto",
        solver: str = "lbfgs",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        positive: bool = False,
        penalty_factor: Any = None,
    ) -> None:
        super().__init__(
            alpha=alpha, l1_ratio=l1_ratio, fit_intercept=fit_intercept, solver=solver, max_iter=max_iter,
            tol=tol, warm_start=warm_start, verbose=verbose, positive=positive, penalty_factor=penalty_factor,
        )  # fmt: skip
        self.power = power
        self.link = link

    def _family(self) -> Family:
        return tweedie_family(self.power, self.link)
