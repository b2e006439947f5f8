"""Splitting a table, and curves of error against rows, degree or penalty."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from regresso.assess.learning import learning
from regresso.errors import DataError, RegressoError
from regresso.model.job import Job, open_job
from regresso.model.request import Request
from regresso.tables import ReadOptions, open_table
from regresso.validation.curves import Curve
from regresso.validation.folds import split_rows

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class ErrorCurve:
    """Training and validation error along one setting."""

    curve: Curve

    @property
    def table(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame(self.curve.columns())

    @property
    def chosen(self) -> float | None:
        return self.curve.chosen

    def plot(self) -> "Figure":
        from regresso.report.figures import plot_curves

        return plot_curves([self.curve])

    def __repr__(self) -> str:
        return repr(self.table)


def split(
    data: Any,
    shares: Sequence[float] = (0.6, 0.2, 0.2),
    *,
    group: str | None = None,
    time: str | None = None,
    seed: int = 0,
    **reading: Any,
) -> list[np.ndarray]:
    """The row numbers of each share: by default training, validation and test.

    A `group` stays whole, and with `time` earlier shares come first.
    """
    table = open_table(data, ReadOptions.of(reading)).read(dict.fromkeys(filter(None, [group, time])))
    for name, column in table.columns.items():
        if column.missing().any() or (name == time and column.kind == "text"):
            raise DataError(
                f"To split by `{name}`, every row needs a value there, and a time must be a date or number."
            )
    groups, times = (table.columns[name].values if name else None for name in (group, time))
    return split_rows(table.n_rows, shares, seed, groups, times)


def _open(data: Any, target: str | None, options: dict[str, Any]) -> Job:
    request = Request.of(target, **options)
    if request.options.folds == "none" or request.options.stderr or request.options.by:
        raise RegressoError(
            "A curve shows held-out errors alone, so it takes no `stderr` or `by`, nor `folds` of `none`."
        )
    return open_job(data, request)


def validation_curve(
    data: Any, target: str | None = None, *, over: str | None = None, **options: Any
) -> ErrorCurve:
    """Error against the `"degree"` of a `poly(x)`, or the `"penalty"` of ridge or the lasso. `options` are `fit`'s."""
    job = _open(data, target, options)
    curves = job.learn(job.training).details().curves if job.request.entry.fits_formula else []
    for curve in curves:
        if over in (None, curve.setting, curve.over):
            return ErrorCurve(curve)
    raise RegressoError(
        f"This model has no {over or 'degree or penalty'} to vary. "
        "Use `poly(x)` without a degree, or the ridge or lasso model."
    )


def learning_curve(
    data: Any, target: str | None = None, *, sizes: int | Sequence[int] = 6, **options: Any
) -> ErrorCurve:
    """Error against the number of training rows, every choice being made anew. `options` are `fit`'s.

    `sizes` is a list of row counts, or how many to spread out. Under `time` the latest rows are used.
    """
    job = _open(data, target, options)
    chosen = job.request.options
    if chosen.folds == "loo":
        raise RegressoError("A learning curve takes a number of `folds`, not `loo`.")
    folds = None if chosen.folds is None else int(chosen.folds)
    return ErrorCurve(learning(job.learn, job.task.measure, job.training, sizes, folds))
