"""The warning that a grid of penalties may have missed the best one."""

import warnings
from typing import Any

import numpy as np


def warn_at_end(
    estimator: Any, alphas: np.ndarray, losses: np.ndarray, is_empty: bool = False, stacklevel: int = 3
) -> None:
    """Warn if the least of the `losses`, or of any column of them, is at an end of the user's `alphas`.

    Nothing lies below a penalty of zero, and a larger one changes nothing if the model `is_empty` already.
    """
    least, most = alphas.min(), alphas.max()
    is_best = (losses == losses.min(axis=0)).reshape(len(alphas), -1)
    if least == most:
        return
    if least > 0 and is_empty and is_best.all():
        warnings.warn(
            f"{type(estimator).__name__} keeps no column at any of `alphas`, the smallest of which is {least:g}. "
            "Give smaller ones, or leave `alphas` out for a grid that suits the data.",
            stacklevel=stacklevel,
        )
        return
    if least > 0 and is_best[alphas == least].any():
        where = f"smallest of `alphas` ({least:g}), so a smaller"
    elif not is_empty and is_best[alphas == most].any():
        where = f"largest of `alphas` ({most:g}), so a larger"
    else:
        return
    warnings.warn(
        f"{type(estimator).__name__} found the best penalty at the end of the grid: it is the {where} one may be "
        "better. Extend `alphas`, or leave it out for a grid that suits the data.",
        stacklevel=stacklevel,
    )
