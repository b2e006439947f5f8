"""`ConstrainedRegression`."""

import math
from typing import Any, Self

from regresso.checks import check_choice, check_number
from regresso.estimators.inputs.folds import folds_of
from regresso.estimators.linear.lasso import SparseRegressor
from regresso.linear.constrained import cross_validated_l1, cross_validated_l2, within_l1, within_l2


class ConstrainedRegression(SparseRegressor):
    """Minimises `sum(w * (y - intercept - X @ coef)**2)` subject to `norm(coef) <= radius`.

    `norm` is `"l1"` or `"l2"`. `radius="cv"` takes the radius of the penalised fit that does best on the
    folds of `cv`, and keeps the curve in `radii_` and `mse_path_`.

    `radius_` is the radius used. `alpha_` is the equivalent penalty: `Lasso(alpha_)` for `"l1"`, or
    `Ridge(alpha_)` for `"l2"`, gives the same fit. It is 0 when least squares lies inside the ball.
    """

    def __init__(
        self,
        norm: str = "l2",
        radius: float | str = "cv",
        *,
        fit_intercept: bool = True,
        cv: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self.norm = norm
        self.radius = radius
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` goes to the splitter in `cv`."""
        self._check_options()
        check_choice("norm", self.norm, ("l1", "l2"))
        if isinstance(self.radius, str):
            check_choice("radius", self.radius, ("cv",))
        elif self.radius != math.inf:
            check_number("radius", self.radius)
        data, y = self._dataset(X, y, sample_weight)
        is_l1 = self.norm == "l1"
        options: dict[str, Any] = {"intercept": self.fit_intercept} | (
            {"max_iter": self.max_iter} if is_l1 else {}
        )
        if isinstance(self.radius, str):
            fit = (cross_validated_l1 if is_l1 else cross_validated_l2)(
                data, folds_of(self.cv, data.n_rows, y, groups), **options
            )
        else:
            fit = (within_l1 if is_l1 else within_l2)(data, float(self.radius), **options)
        self._keep(fit.solution, y)
        self.radius_, self.alpha_, self.radii_, self.mse_path_ = fit.radius, fit.alpha, fit.radii, fit.errors
        self.n_iter_ = max(1, self.evidence_.iterations)
        return self
