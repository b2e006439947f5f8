"""Fine terms, which have too many coefficients to factorise, and the sums over rows that fitting them needs.

In this file `X` is a part's dense columns, `F` its fine ones and `W` its weights. A pass works on the values
`v = F @ b`, plus `y - level` unless `level` is None.
"""

from dataclasses import dataclass, field

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.designs.layered import LayeredDesign
from regresso.linalg.designs.terms import TermDesign
from regresso.runtime.threads import blas_for_vectors


@dataclass(eq=False)
class FinePrior:
    """Independent coefficients with one `variance`, in units of the noise. A fit updates every field.

    `is_tuned` says that the variance is no longer a first guess, `freedom` is the term's estimated degrees of
    freedom, and `coef` is where the next fit starts.
    """

    size: int
    variance: float = 0.05
    is_tuned: bool = False
    freedom: float = 0.0
    coef: np.ndarray = field(default_factory=lambda: np.empty(0))


def layers(part: Dataset) -> LayeredDesign:
    assert isinstance(part.design, LayeredDesign)
    return part.design


def dense_layer(part: Dataset) -> Dataset:
    return Dataset(layers(part).dense, part.targets, part.weights)


def _values(part: Dataset, b: np.ndarray, level: float | None) -> np.ndarray:
    if level is None:
        return layers(part).fine.matvec(b)
    centred = part.targets[:, 0] - level
    return centred + layers(part).fine.matvec(b) if b.any() else centred


def dense_products(part: Dataset, b: np.ndarray, level: float | None) -> np.ndarray:
    """`[X, 1, v].T @ W @ v`."""
    values = _values(part, b, level)
    weighted = part.weighted(values)
    with blas_for_vectors(part.n_rows):
        return np.append(layers(part).dense.rmatvec(weighted), [weighted.sum(), values @ weighted])


def fine_products(
    part: Dataset, b: np.ndarray, level: float | None, coef: np.ndarray, constant: float
) -> np.ndarray:
    """`F.T @ W @ (v - X @ coef - constant)`."""
    left = _values(part, b, level) - layers(part).dense.matvec(coef) - constant
    return layers(part).fine.rmatvec(part.weighted(left))


def fine_sums(part: Dataset) -> np.ndarray:
    """The weighted sums of the fine columns, and of their squares."""
    design, weights, found = layers(part).fine, part.weighted(np.ones(part.n_rows)), []
    assert isinstance(design, TermDesign)
    for term in design.terms:
        values = term.values(slice(None))
        found.append([own.column_sums(weights, term.size) for own in (values, values.squared())])
    return np.hstack(found)
