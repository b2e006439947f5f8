"""A fitted model, as users hold it."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from regresso.errors import RegressoError, printable
from regresso.inference.coefficients import check_level
from regresso.model import contents as storage
from regresso.model.additive import Additive
from regresso.model.contents import Contents
from regresso.model.flags import flag_masks, flag_texts
from regresso.model.intervals import bounds
from regresso.model.prepare import usable_rows
from regresso.model.rows import Rows
from regresso.model.schema import inputs_of
from regresso.model.summary import Summary, summarise, tree_rules
from regresso.tables import ReadOptions, Source, open_table
from regresso.validation.curves import Curve
from regresso.validation.scores import score

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


@dataclass
class Scoring:
    """New rows, read once, and everything that a model can say of them."""

    contents: Contents
    inputs: dict[str, np.ndarray]
    n_rows: int
    notes: tuple[str, ...] = ()

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.contents.predictor.predict(self.inputs, self.n_rows)

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """NaN if the model had too few rows to tell."""
        check_level(level)
        if self.contents.intervals is None:
            return np.full(self.n_rows, np.nan), np.full(self.n_rows, np.nan)
        return bounds(self.contents.intervals, self.contents.predictor, self.inputs, self.predictions, level)

    @cached_property
    def flagged(self) -> dict[str, np.ndarray]:
        return flag_masks(self.contents, self.inputs, self.predictions)

    def flags(self) -> list[str]:
        return flag_texts(self.flagged, self.n_rows)

    def explanation(self) -> dict[str, np.ndarray]:
        base, shares = self.contents.additive("Explanations").explain(self.inputs, self.n_rows)
        return {"baseline": np.full(self.n_rows, base)} | {
            f"effect of {t.name}": shares[t.name] for t in self.contents.terms
        }


def _frame(columns: dict[str, Any]) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(columns).cast({pl.Null: pl.String}).fill_nan(None)


class Model:
    """What `regresso.fit` and `regresso.load` return.

    Methods that take `data` take what `fit` does, with the same reading options. Columns match by name. In the
    frames that come back, null stands for a figure that is undefined.
    """

    def __init__(self, contents: Contents, learning: Callable[[], Curve] | None = None) -> None:
        self.contents, self._learning = contents, learning

    def __reduce__(self) -> tuple[type["Model"], tuple[Contents]]:
        return Model, (self.contents,)

    def scoring(self, source: Source) -> Scoring:
        """Read an opened table for prediction."""
        columns = self.contents.columns
        table = source.read([column.name for column in columns], known={c.name: c.type for c in columns})
        return Scoring(self.contents, inputs_of(columns, table), table.n_rows, table.notes)

    def _scoring(self, data: Any, reading: dict[str, Any]) -> Scoring:
        return self.scoring(open_table(data, ReadOptions.of(reading)))

    def _rows(self, data: Any, reading: dict[str, Any]) -> tuple[Rows, np.ndarray, int]:
        """The rows that have a target, their positions, and how many rows there are in all."""
        source, contents = open_table(data, ReadOptions.of(reading)), self.contents
        weights = contents.weights if contents.weights in source.names else None
        known = {column.name: column.type for column in (contents.target, *contents.columns)}
        numeric = [weights] if weights else []
        whole = source.read(dict.fromkeys([*known, *numeric]), numeric=numeric, known=known)
        table, kept, _ = usable_rows(whole, contents.target.name, weights)
        target = table.columns[contents.target.name].values.astype(np.float64)
        scaled = (
            table.columns[weights].values / table.columns[weights].values.mean(dtype=np.float64)
            if weights
            else None
        )
        return Rows(inputs_of(contents.columns, table), target, scaled), kept.nonzero()[0], whole.n_rows

    def predict(self, data: Any, **reading: Any) -> np.ndarray:
        """One prediction per row, in the target's units."""
        return self._scoring(data, reading).predictions

    def predict_interval(
        self, data: Any, level: float = 0.9, **reading: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds that should hold `level` of new targets."""
        return self._scoring(data, reading).interval(level)

    def flags(self, data: Any, **reading: Any) -> list[str]:
        """For each row, its unseen levels and its values outside the training range; empty if there are none."""
        return self._scoring(data, reading).flags()

    def explain(self, data: Any, **reading: Any) -> "pl.DataFrame":
        """A baseline and each term's contribution, in the target's units. Each row sums to its prediction."""
        return _frame(self._scoring(data, reading).explanation())

    def evaluate(self, data: Any, level: float = 0.9, **reading: Any) -> dict[str, Any]:
        """`rows`, `rmse`, `mae`, `r2` and the `coverage` of the intervals, over the rows that have a target."""
        rows = self._rows(data, reading)[0]
        scoring = Scoring(self.contents, rows.inputs, rows.count)
        found, (lower, upper) = (
            score(rows.target, rows.target - scoring.predictions, rows.weights),
            scoring.interval(level),
        )
        inside = float(np.average((lower <= rows.target) & (rows.target <= upper), weights=rows.weights))
        coverage = inside if self.contents.intervals else None
        return {
            "rows": found.rows,
            "rmse": found.rmse,
            "mae": found.mae,
            "r2": found.r2,
            "coverage": coverage,
        }

    def diagnostics(self, data: Any, **reading: Any) -> "pl.DataFrame":
        """`residual`, `leverage`, `studentized` and `cooks_distance` for each row of the training table."""
        from regresso.model.diagnostics import diagnose

        rows, kept, count = self._rows(data, reading)
        if rows.count != self.contents.statistics.rows:
            raise RegressoError(
                f"Diagnostics describe the training table, which had {self.contents.statistics.rows:,} usable rows; "
                f"this one has {rows.count:,}. For new rows use `evaluate`."
            )
        columns = {}
        for name, values in diagnose(self.contents, rows).items():
            columns[name] = np.full(count, np.nan)
            columns[name][kept] = values
        return _frame(columns)

    @property
    def target(self) -> str:
        return self.contents.target.name

    @property
    def notes(self) -> list[str]:
        """What was done to the data, and what to distrust."""
        return list(self.contents.notes)

    @property
    def outliers(self) -> list[str]:
        """Under a robust loss, where the training rows are that were treated as outliers."""
        return list(self.contents.outliers)

    @property
    def coefficients(self) -> "pl.DataFrame":
        """`term`, `estimate`, `stderr`, `p_value` and the 95% bounds `lower` and `upper`, in the columns' units."""
        return self.coefficient_table()

    def coefficient_table(self, level: float = 0.95) -> "pl.DataFrame":
        """`coefficients`, with bounds at another level."""
        return _frame(
            {"term": list(self.contents.coefficients.terms), **self.contents.coefficients.columns(level)}
        )

    @property
    def variance_inflation(self) -> "pl.DataFrame":
        """`term` and `vif`, for plain least squares."""
        found = self.contents.coefficients
        values = np.array(found.inflation or [None] * len(found.terms), dtype=np.float64)
        return _frame({"term": list(found.terms), "vif": values})[int(found.has_intercept) :]

    @property
    def terms(self) -> "pl.DataFrame":
        """`term`, `shape`, `importance` and effective degrees of freedom `dof`, most important first."""
        terms = self.contents.terms
        numbers = {
            name: np.array([getattr(t, name) for t in terms], dtype=np.float64)
            for name in ("importance", "dof")
        }
        return _frame(
            {"term": [term.name for term in terms], "shape": [term.shape for term in terms], **numbers}
        )

    @property
    def statistics(self) -> dict[str, Any]:
        """`rows`, `skipped_rows`, `dof`, `r2`, `adjusted_r2` and `residual_sd` of the training fit."""
        return msgspec.structs.asdict(self.contents.statistics)

    @property
    def validation(self) -> dict[str, Any] | None:
        """The held-out `rmse`, `rmse_stderr`, `mae` and `r2`, with `baseline_rmse`, `rows` and the `method`."""
        found = self.contents.validation
        return found and {
            "method": found.method,
            **msgspec.structs.asdict(found.scores),
            "baseline_rmse": found.baseline_rmse,
            "share_below": found.share_below,
        }  # type: ignore[return-value]

    @property
    def validation_curves(self) -> dict[str, "pl.DataFrame"]:
        """For each degree or penalty that was tuned: the errors and the coefficients' size along it."""
        return {curve.over: _frame(curve.columns()) for curve in self.contents.curves}

    def effect(self, term: str, level: float = 0.95) -> "pl.DataFrame":
        """A term of one variable as `value`, `effect`, `lower` and `upper`, on the scale where terms add."""
        from regresso.model.views import effect_curve

        return _frame(effect_curve(self.contents, term, check_level(level)))

    def plot(self, what: str = "effects") -> "Figure":
        """A Matplotlib figure of the `"effects"` with their bands, or of the `"validation"` curves."""
        from regresso.model.plots import plot_model

        return plot_model(self.contents, what)

    def rules(self) -> Summary:
        """A tree model as nested conditions."""
        return Summary(printable(tree_rules(self.contents)))

    def summary(self) -> Summary:
        """A short account of the model, as text."""
        return summarise(self.contents)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page. The first call after fitting also computes the learning curve."""
        from regresso.report import write_report

        if self._learning:
            self.contents, self._learning = (
                msgspec.structs.replace(self.contents, learning=self._learning()),
                None,
            )
        write_report(self.contents, path)

    def export(self, to: str, path: str | os.PathLike[str] | None = None, table: str = "data") -> str | None:
        """The model as `"sql"`, `"python"` or `"excel"`: written to `path`, or without one returned as text."""
        from regresso.export import export

        return export(self.contents, to, path, table)

    def _repr_html_(self) -> str:
        from regresso.report import notebook_html

        return notebook_html(self.contents)

    def describe(self) -> dict[str, Any]:
        """The summary as plain data, ready for JSON."""
        contents = self.contents
        return {
            "target": self.target,
            "model": contents.family,
            "formula": contents.formula,
            "loss": contents.loss,
            "scale": contents.predictor.link.describe(self.target)
            if isinstance(contents.predictor, Additive)
            else self.target,
            "rows": contents.statistics.rows,
            "validation": self.validation,
            "statistics": self.statistics,
            "terms": self.terms.to_dicts(),
            "coefficients": self.coefficients.to_dicts(),
            "outliers": self.outliers,
            "notes": self.notes,
            "evidence": asdict(contents.evidence),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. A failure leaves any earlier file whole."""
        storage.save(self.contents, path)

    def __repr__(self) -> str:
        return self.summary()


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` or `regresso fit --out` wrote."""
    return Model(storage.read(path))
