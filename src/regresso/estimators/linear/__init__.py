"""The estimators that predict `X @ coef_ + intercept_`."""
