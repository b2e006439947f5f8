"""Problems for the families' solvers, and the conditions that their minima meet."""

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.parted import PartedData
from tests.objectives.draws import draw


def problem(family, n=400, p=4, seed=0):
    """Columns in very different units, weights of which some are zero, and an offset."""
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(size=(n, p)), rng.uniform(-0.5, 0.5, n)
    fitted = 0.5 + X[:, :3] @ [0.5, -0.3, 0.2] + offset
    y = draw(family.fixed(), family.mean(fitted), rng)
    X[:, :2] = X[:, :2] * [100, 0.1] + [500, 0]
    return Dataset(X, y, rng.integers(0, 8, n) / 2, offset=offset)


class Listed:
    def __init__(self, parts):
        self.parts = parts

    def map(self, change):
        return Listed([change(part) for part in self.parts])

    def reduce(self, work, merge=lambda a, b: a + b):
        first, *rest = (found for part in self.parts if (found := work(part)) is not None)
        for found in rest:
            first = merge(first, found)
        return first


def rows_of(data, rows):
    weights, offset = (None if values is None else values[rows] for values in (data.weights, data.offset))
    start = rows.start if isinstance(rows, slice) else 0
    return Dataset(data.design.block(rows), data.targets[rows], weights, start, offset=offset)


def streamed(data):
    """The same rows in three parts, and a sample of them."""
    ends = np.linspace(0, data.n_rows, 4).astype(int).tolist()
    parts = [rows_of(data, slice(ends[i], ends[i + 1])) for i in range(3)]
    stream = PartedData(Listed(parts), data.n_rows, data.count, data.n_features)
    return stream, rows_of(data, np.arange(0, data.n_rows, 2))


def violation(X, y, coef, intercept, power, alpha, l1_ratio, weights=None, offset=0.0):
    """How far a Tweedie fit under the log link is from optimal, in each column's own units."""
    weights = np.ones(len(y)) if weights is None else weights
    mean = np.exp(X @ coef + intercept + offset)
    scores = weights * (y - mean) * mean ** (1 - power) / weights.sum()
    slope = X.T @ scores - alpha * (1 - l1_ratio) * coef
    left = np.where(
        coef, slope - alpha * l1_ratio * np.sign(coef), np.maximum(abs(slope) - alpha * l1_ratio, 0)
    )
    sizes = np.sqrt((X * X).sum(axis=0) / len(y))
    return max(abs(scores.sum()), (abs(left) / np.where(sizes, sizes, 1)).max())
