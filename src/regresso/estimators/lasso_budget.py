"""Saying that an iterative fit ran out of its budget."""

import warnings

from sklearn.exceptions import ConvergenceWarning


def warn_if_unfinished(name: str, converged: bool, max_iter: int) -> None:
    if not converged:
        warnings.warn(
            f"{name} did not converge within max_iter={max_iter}, so its coefficients are not the best ones; "
            "raise `max_iter`.",
            ConvergenceWarning,
            stacklevel=3,
        )
