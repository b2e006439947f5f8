"""`regresso.fit`: from a table to a validated model."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from regresso.assess.learning import learning
from regresso.data.training import Training
from regresso.errors import RegressoError
from regresso.model.job import open_job
from regresso.model.model import Model
from regresso.model.request import Request
from regresso.model.running import run_job
from regresso.objectives import Loss
from regresso.objectives.objective import Objective
from regresso.present.training_rows import TrainingRows
from regresso.runtime.cluster import client_of, run_on
from regresso.runtime.parts import Runner
from regresso.tables.sources.opening import for_workers

# The learning curve's rows are kept in memory: up to so many cells, within these bounds on the rows.
LEARNING_CELLS, LEARNING_ROWS = 2_000_000, (1000, 20_000)


def fit(
    data: Any,
    target: str | None = None,
    *,
    formula: str | None = None,
    start: Mapping[str, float] | str | None = None,
    bounds: Mapping[str, Any] | str | None = None,
    drop: Iterable[str] = (),
    model: str = "auto",
    loss: str | Loss | Objective = "squared",
    family: str | None = None,
    link: str | None = None,
    exposure: str | None = None,
    increasing: Iterable[str] = (),
    decreasing: Iterable[str] = (),
    weights: str | None = None,
    sigma: str | None = None,
    time: str | None = None,
    group: str | Sequence[str] | None = None,
    by: str | None = None,
    incomplete: str | None = None,
    interactions: int | str = "auto",
    penalty: float | None = None,
    folds: int | str | None = None,
    one_se: bool = False,
    stderr: str | None = None,
    keep_extremes: bool = False,
    seed: int = 0,
    scheduler: Any = None,
    **reading: Any,
) -> Model:
    """Fit, tune and validate a model of `target`, or the one that `formula` describes.

    `data` is a path, a pattern or a list of them, or a Polars, pandas, Arrow or Dask table. A long one is streamed;
    `scheduler`, a Dask scheduler's address, a client or "local", runs the fit on a cluster.

    `model` is "auto" (curves, levels and interactions),
    "linear", "ridge", "lasso", "tree", "forest", "knn", "local", "gaussian" or "blend". `loss` is "squared",
    "huber", "absolute" or "quantile:0.9"; or a smooth `regresso.objectives.Loss`, in the units of what is
    fitted: the target, or the left side of the formula.

    With `start`, such as `{"top": 1, "half": 1}`, those names are parameters and the formula is arithmetic:
    `y ~ top * x / (half + x)`. `logistic4(x)`, `michaelis_menten(x)`, `exp_decay(x)` and `power_law(x)` need none.
    `bounds` gives a parameter `(lower, upper)`, where None is no bound, or one number that fixes it. `sigma` names a
    column of known standard deviations, which then set the standard errors.

    `family` is "normal", "poisson", "negative-binomial", "gamma", "tweedie", "tweedie:1.5" or "binomial"; the
    automatic model chooses it by default. `link` is "identity", "log" or "logit". With an `exposure` column, the
    target and each prediction are totals over that exposure. The prediction only rises with the columns that are
    `increasing`, and only falls with those that are `decreasing`.

    `weights`, `time` and `group` name columns. With `time`, validation goes forward and each series is forecast;
    with `group`, it holds out whole groups. `folds` is a count, "loo" or "none", and `one_se` picks the simplest
    degree or largest penalty within a standard error of the best. `stderr` is "classical", "hc1", "hc3",
    "hac", "hac:4" or "cluster", and two groups cluster both ways. `by` fits each level of a column separately.
    `incomplete` is "drop" or "fill", for rows with a missing predictor; formulas and the linear model drop them.
    `keep_extremes` says that values far outside all others in their column, such as -999, are real,
    and so are odd rows at the end of a curve.
    `reading` takes `sheet`, `encoding`, `delimiter`, `decimal`, `date_order`, `categorical`, `dates`, `missing`,
    `header` and `skip`.
    """
    request = Request.of(
        target, formula, drop, loss, model=model, interactions=interactions, penalty=penalty, folds=folds,
        one_se=one_se, stderr=stderr, weights=weights, time=time, group=group, keep_extremes=keep_extremes,
        family=family, link=link, exposure=exposure, increasing=increasing, decreasing=decreasing, seed=seed,
        by=by, incomplete=incomplete, start=start, bounds=bounds, sigma=sigma,
        **reading,
    )  # fmt: skip
    streams = request.entry.streams
    if scheduler := scheduler or (client_of(data) if streams else None):
        if not streams:
            raise RegressoError("A cluster fits the auto, linear, ridge and lasso models, and formulas.")
        shared = for_workers(data)
        return Model(run_on(scheduler, lambda runner: run_job(open_job(shared, request, runner))))
    job = open_job(data, request, Runner())
    record = run_job(job)
    rows = TrainingRows.of(job.prepared)
    if record.validation is None or record.groups:
        return Model(record, rows=rows)
    # A copy of some rows waits in memory, never in the file, in case a report asks for the learning curve.
    training = job.training
    most = int(np.clip(LEARNING_CELLS // (1 + len(training.sample.inputs)), *LEARNING_ROWS))
    copy = Training.in_memory(training.sample.take(training.positions(most)), training.seed)
    learn = partial(job.learn, near=curve.values) if (curve := record.predictor.curve) else job.learn  # type: ignore[call-arg]
    return Model(record, partial(learning, learn, job.task.measure, copy), rows)
