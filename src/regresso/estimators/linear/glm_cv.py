"""`PoissonRegressorCV`, `GammaRegressorCV` and `TweedieRegressorCV`."""

from typing import Any, ClassVar, Self

from regresso.checks import check_choice
from regresso.estimators.inputs.folds import folds_of
from regresso.estimators.linear.glm import FamilyRegressor, tweedie_family
from regresso.estimators.linear.lasso import check_alphas
from regresso.estimators.linear.lasso_cv import SearchedPath, check_ratios
from regresso.linear.glm.search import cross_validated_family
from regresso.objectives.families import Gamma, Poisson
from regresso.objectives.family import Family
from regresso.runtime.devices import to_host


class _SearchingRegressor(SearchedPath, FamilyRegressor):
    __metadata_request__fit: ClassVar = {"groups": True}  # As in RidgeCV.
    _measure = "mean deviance"

    def __init__(
        self,
        *,
        l1_ratio: Any = 1.0,
        alphas: Any = 100,
        eps: float | None = None,
        cv: Any = None,
        fit_intercept: bool = True,
        max_iter: int = 100,
        positive: bool = False,
        penalty_factor: Any = None,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.alphas = alphas
        self.eps = eps
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.positive = positive
        self.penalty_factor = penalty_factor

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None) -> Self:
        """`offset` is added to each row's `X @ coef_ + intercept_`, and `groups` goes to the splitter in `cv`."""
        check_choice("positive", self.positive, (True, False))
        ratios = check_ratios(self.l1_ratio)
        alphas = check_alphas(self.alphas, 1.0 if self.eps is None else self.eps)
        data, y = self._family_data(X, y, sample_weight, offset)
        search = cross_validated_family(
            self._family(), data, folds_of(self.cv, data.n_rows, y, groups), to_host(self.penalty_factor),
            l1_ratios=ratios, alphas=alphas, eps=self.eps, intercept=self.fit_intercept,
            positive=self.positive, max_iter=self.max_iter,
        )  # fmt: skip
        self._keep_fit(search.solution, search.family, y)
        self._keep_search(search, ratios, alphas)
        self.deviance_path_ = search.errors if len(ratios) > 1 else search.errors[0]
        self.intercept_path_ = search.path.intercepts
        return self


class PoissonRegressorCV(_SearchingRegressor):
    """`PoissonRegressor` with `alpha`, and `l1_ratio` if it is a list, chosen by the held-out deviance.

    The default is the lasso, and an `l1_ratio` of 0 is ridge. `alphas` is a list of penalties, or the length of a
    grid from the one that empties the model down to `eps` times that: by default 1e-4, or 1e-2 with no more rows
    than columns.

    The attributes are those of `ElasticNetCV`, with `deviance_path_` for `mse_path_`, and `intercept_path_`.
    """

    def _family(self) -> Family:
        return Poisson()


class GammaRegressorCV(_SearchingRegressor):
    """`GammaRegressor` with its penalty chosen as in `PoissonRegressorCV`."""

    def _family(self) -> Family:
        return Gamma()


class TweedieRegressorCV(_SearchingRegressor):
    """`TweedieRegressor` with its penalty chosen as in `PoissonRegressorCV`."""

    def __init__(
        self,
        *,
        power: float | None = 0.0,
        link: str = "auto",
        l1_ratio: Any = 1.0,
        alphas: Any = 100,
        eps: float | None = None,
        cv: Any = None,
        fit_intercept: bool = True,
        max_iter: int = 100,
        positive: bool = False,
        penalty_factor: Any = None,
    ) -> None:
        super().__init__(
            l1_ratio=l1_ratio, alphas=alphas, eps=eps, cv=cv, fit_intercept=fit_intercept, max_iter=max_iter,
            positive=positive, penalty_factor=penalty_factor,
        )  # fmt: skip
        self.power = power
        self.link = link

    def _family(self) -> Family:
        return tweedie_family(self.power, self.link)
