"""From a table to a tuned, validated, readable regression model; fast and exact regressors."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Each name loads its module on first use, so that `import regresso` costs nothing.
_HOMES = {
    "DataError": "errors",
    "FormulaError": "errors",
    "ModelFileError": "errors",
    "RegressoError": "errors",
    "LinearModel": "estimators.linear.linear_model",
    "anova": "model.model",
    "table": "model.results.side_by_side",
    "compare": "model.comparison",
    "fit": "model.fitting",
    "load": "model.model",
    "Model": "model.model",
    "learning_curve": "model.studies",
    "split": "model.studies",
    "validation_curve": "model.studies",
    "AdditiveRegressor": "estimators.additive",
    "FourierBasis": "estimators.bases",
    "PolynomialBasis": "estimators.bases",
    "RadialBasis": "estimators.bases",
    "SplineBasis": "estimators.bases",
    "LinearRegression": "estimators.linear.least_squares",
    "Ridge": "estimators.linear.least_squares",
    "RidgeCV": "estimators.linear.ridge_cv",
    "SGDRegressor": "estimators.linear.sgd",
    "Lasso": "estimators.linear.lasso",
    "ElasticNet": "estimators.linear.lasso",
    "lasso_path": "estimators.linear.lasso",
    "enet_path": "estimators.linear.lasso",
    "LassoCV": "estimators.linear.lasso_cv",
    "ElasticNetCV": "estimators.linear.lasso_cv",
    "plot_path": "estimators.linear.path_plots",
    "ConstrainedRegression": "estimators.linear.constrained",
    "HuberRegressor": "estimators.linear.robust",
    "QuantileRegressor": "estimators.linear.robust",
    "PoissonRegressor": "estimators.linear.glm",
    "GammaRegressor": "estimators.linear.glm",
    "TweedieRegressor": "estimators.linear.glm",
    "PoissonRegressorCV": "estimators.linear.glm_cv",
    "GammaRegressorCV": "estimators.linear.glm_cv",
    "TweedieRegressorCV": "estimators.linear.glm_cv",
    "KNeighborsRegressor": "estimators.neighbours",
    "KernelRegressor": "estimators.local",
    "LocalRegressor": "estimators.local",
    "lowess": "local.lowess",
    "TreeRegressor": "estimators.trees.regressors",
    "ForestRegressor": "estimators.trees.regressors",
    "DecisionTreeRegressor": "estimators.trees.regressors",
    "RandomForestRegressor": "estimators.trees.regressors",
    "plot_tree": "estimators.trees.drawing",
    "export_graphviz": "estimators.trees.drawing",
    "export_text": "estimators.trees.drawing",
    "GaussianMixtureRegressor": "estimators.mixture",
    "BlendRegressor": "estimators.blend",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("objectives", "optimize"):
        return import_module(f"regresso.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'regresso' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"regresso.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
