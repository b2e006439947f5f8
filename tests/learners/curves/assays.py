"""A small dose response that the tests of curves share."""

import numpy as np

import regresso
from benchmarks.curves import CURVES

DOSES = np.repeat([0, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100], 3)
TRUTH = np.array([1, 10, 2, 1.3])


def logistic(x, *theta):
    with np.errstate(all="ignore"):
        return CURVES["logistic4"](x, *theta)


def assay(seed=0, x=DOSES, noise=0.3):
    rng = np.random.default_rng(seed)
    sigma = noise * rng.uniform(0.5, 2, len(x))
    y = logistic(x, *TRUTH) + sigma * rng.standard_normal(len(x))
    return {"x": x, "y": y, "sigma": sigma, "w": sigma**-2, "run": np.arange(len(x)) % 9}


def fitted(table, formula="y ~ logistic4(x)", folds="none", **options):
    return regresso.fit(table, formula=formula, folds=folds, **options)


def column(model, name="estimate", level=0.95):
    return model.coefficient_table(level)[name].to_numpy()


def jacobian(x, theta):
    """By complex steps, which lose no digits."""
    return np.column_stack(
        [logistic(np.maximum(x, 1e-30), *(theta + step)).imag / 1e-30 for step in 1e-30j * np.eye(4)]
    )


def warnings_of(model):
    return [note for note in model.record.notes if note.is_warning and note.kind != "not validated"]
